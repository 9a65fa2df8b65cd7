//! A compiled condition, and its evaluation in three-valued logic, with `None` for unknown.
//!
//! The parser's limits bound the height of the tree, and so the recursion here.

use std::cmp::Ordering;

use braidmq_model::{Key, Message};

use super::pattern::Pattern;
use super::scalar::{Arithmetic, Number, Scalar};

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Literal),
    Field(Field),
    Calculate(Arithmetic, Box<[Expression; 2]>),
    Compare(Comparison, Box<[Expression; 2]>),
    /// The operand, then its lower and upper bounds.
    Between(Box<[Expression; 3]>),
    In(Box<Expression>, Vec<Literal>),
    Fits(Box<Expression>, Pattern),
    IsNull(Box<Expression>),
    Not(Box<Expression>),
    And(Vec<Expression>),
    Or(Vec<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Bool(bool),
    Number(Number),
    Text(Box<str>),
}

/// A part of a message.
#[derive(Debug)]
pub(super) enum Field {
    Property(Box<str>),
    Tag,
    Key,
    Subject,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Expression {
    /// Its value as a condition.
    pub fn truth(&self, message: Message<'_>) -> Option<bool> {
        match self {
            Self::Compare(comparison, operands) => {
                let [left, right] = &**operands;
                let (value, other) = (left.value(message), right.value(message));
                let order = || order((left, value), (right, other));
                match comparison {
                    Comparison::Equal => value.equals(other),
                    Comparison::NotEqual => value.equals(other).map(|equal| !equal),
                    Comparison::Less => order().map(Ordering::is_lt),
                    Comparison::LessOrEqual => order().map(Ordering::is_le),
                    Comparison::Greater => order().map(Ordering::is_gt),
                    Comparison::GreaterOrEqual => order().map(Ordering::is_ge),
                }
            }
            Self::Between(operands) => {
                let [operand, low, high] =
                    operands.each_ref().map(|operand| (operand, operand.value(message)));
                let within =
                    [(low, operand), (operand, high)].map(|(below, above)| order(below, above));
                decide(false, within.into_iter().map(|order| order.map(Ordering::is_le)))
            }
            Self::In(operand, list) => {
                let value = operand.value(message);
                decide(true, list.iter().map(|item| value.equals(item.value())))
            }
            Self::Fits(operand, pattern) => match operand.value(message) {
                Scalar::Text(text) => Some(pattern.fits(text)),
                _ => None,
            },
            Self::IsNull(operand) => Some(matches!(operand.value(message), Scalar::Null)),
            Self::Not(operand) => operand.truth(message).map(|truth| !truth),
            Self::And(terms) => decide(false, terms.iter().map(|term| term.truth(message))),
            Self::Or(terms) => decide(true, terms.iter().map(|term| term.truth(message))),
            Self::Literal(_) | Self::Field(_) | Self::Calculate(..) => self.value(message).truth(),
        }
    }

    /// Its value as an operand. Most operands are leaves, which cost no call.
    #[inline(always)]
    fn value<'a>(&'a self, message: Message<'a>) -> Scalar<'a> {
        match self {
            Self::Literal(literal) => literal.value(),
            Self::Field(field) => field.value(message),
            Self::Calculate(operator, operands) => {
                calculate(*operator, operands, message).map_or(Scalar::Null, Scalar::Number)
            }
            _ => self.truth(message).map_or(Scalar::Null, Scalar::Bool),
        }
    }
}

impl Literal {
    #[inline]
    fn value(&self) -> Scalar<'_> {
        match self {
            Self::Bool(truth) => Scalar::Bool(*truth),
            Self::Number(number) => Scalar::Number(*number),
            Self::Text(text) => Scalar::Text(text.as_bytes()),
        }
    }
}

impl Field {
    #[inline]
    fn value<'a>(&self, message: Message<'a>) -> Scalar<'a> {
        let text = |key| message.properties().get(key).map(|value| Scalar::Text(value.bytes));
        match self {
            Self::Property(name) => message.properties().header(name.as_bytes()).map(Scalar::of),
            Self::Tag => text(Key::Tag),
            Self::Key => text(Key::MessageKey),
            Self::Subject => Some(Scalar::Text(message.subject())),
        }
        .unwrap_or(Scalar::Null)
    }
}

fn calculate(
    operator: Arithmetic,
    [left, right]: &[Expression; 2],
    message: Message<'_>,
) -> Option<Number> {
    left.value(message).number()?.apply(operator, right.value(message).number()?)
}

/// The order of two operands, each given with its value. Between two fields no literal tells the
/// type, so they are ordered as numbers if both spell one: `used > quota` works on MQTT's text.
#[inline]
fn order(left: (&Expression, Scalar<'_>), right: (&Expression, Scalar<'_>)) -> Option<Ordering> {
    if let (Expression::Field(_), Expression::Field(_)) = (left.0, right.0)
        && let (Some(left), Some(right)) = (left.1.number(), right.1.number())
    {
        return left.compare(right);
    }
    left.1.compare(right.1)
}

/// `OR` if `decisive` is true, else `AND`: one such term settles it, whatever else is unknown.
#[inline]
fn decide(decisive: bool, terms: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for term in terms {
        match term {
            Some(truth) if truth == decisive => return term,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
