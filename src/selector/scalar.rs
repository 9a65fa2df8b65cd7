//! The values that a condition computes with, and how they convert and compare.
//!
//! MQTT has only text, so text stands for the number or boolean that it spells wherever one is
//! needed. Everywhere here, `None` is SQL's unknown.

use std::cmp::Ordering;

use braidmq_model::{Kind, Value};

/// An operand.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a [u8]),
    /// An array or a table: it is not null, but nothing compares with it.
    Nested,
}

impl<'a> Scalar<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Self {
        let known = match value.kind {
            Kind::Text | Kind::Binary => return Self::Text(value.bytes),
            Kind::Array | Kind::Table => return Self::Nested,
            Kind::Bool => value.as_bool().map(Self::Bool),
            Kind::F32 | Kind::F64 | Kind::Decimal => {
                value.as_float().map(Number::Float).map(Self::Number)
            }
            _ => value.as_integer().map(Number::Integer).map(Self::Number),
        };
        known.unwrap_or(Self::Null)
    }

    #[inline]
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => Number::spelled_by(text),
            _ => None,
        }
    }

    pub fn truth(self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(truth),
            Self::Text(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
            _ => None,
        }
    }

    #[inline]
    pub fn equals(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            _ => self.compare(other).map(Ordering::is_eq),
        }
    }

    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => Some(self.truth()?.cmp(&other.truth()?)),
            _ => self.number()?.compare(other.number()?),
        }
    }
}

/// An exact or an approximate number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

/// An operator on two numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Number {
    /// The finite number that all of `text` spells in decimal.
    pub fn spelled_by(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        text.parse().map(Self::Integer).ok().or_else(|| Self::finite(text.parse().ok()?))
    }

    /// Integers stay integers unless they overflow. A result that is not finite is unknown.
    pub fn apply(self, operator: Arithmetic, other: Self) -> Option<Self> {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other) {
            let exact = match operator {
                Arithmetic::Add => left.checked_add(right),
                Arithmetic::Subtract => left.checked_sub(right),
                Arithmetic::Multiply => left.checked_mul(right),
                Arithmetic::Divide => left.checked_div(right),
                Arithmetic::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
            };
            if let Some(exact) = exact {
                return Some(Self::Integer(exact));
            }
        }
        let (left, right) = (self.to_float(), other.to_float());
        Self::finite(match operator {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
            Arithmetic::Remainder => left % right,
        })
    }

    /// Exact, even for an integer that no float can hold.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        // Rounding keeps order, so only a tie needs a closer look, and then the float is whole.
        let mixed = |integer: i64, float: f64| {
            let rounded = (integer as f64).partial_cmp(&float)?;
            Some(rounded.then_with(|| i128::from(integer).cmp(&(float as i128))))
        };
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
            (Self::Integer(left), Self::Float(right)) => mixed(left, right),
            (Self::Float(left), Self::Integer(right)) => mixed(right, left).map(Ordering::reverse),
        }
    }

    fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}
