//! Turns the text of a condition into an [`Expression`], by recursive descent.
//!
//! ```text
//! or        = and {OR and}
//! and       = not {AND not}
//! not       = NOT not | predicate
//! predicate = sum [comparison sum | IS [NOT] NULL | [NOT] test]
//! test      = BETWEEN sum AND sum | IN (literal {, literal}) | LIKE text [ESCAPE text]
//!           | CONTAINS text | STARTSWITH text | ENDSWITH text
//! sum       = product {(+ | -) product}
//! product   = factor {(* | / | %) factor}
//! factor    = (+ | -) factor | literal | name | (or)
//! ```
//!
//! A property's type is known only for a given message. All other types are checked here, so that
//! a mistake such as `a + 1` for a condition is refused instead of selecting nothing.

use super::expression::{Expression, Field, Literal};
use super::lexer::{Lexer, Token};
use super::pattern::{Like, Pattern};
use super::scalar::{Arithmetic, Number};
use super::{DEPTH, Fault, NODES};

const RESERVED: [&str; 8] = ["AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "OR"];

pub(super) fn parse(source: &str) -> Result<Expression, Fault> {
    let mut lexer = Lexer::new(source);
    let mut parser = Parser { token: lexer.next_token()?, lexer, depth: 0, nodes: 0 };
    let condition = parser.or()?;
    parser.expect(&Token::End, "an operator or the end")?;
    condition.into_type(Type::Condition)
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "text",
        }
    }
}

/// An expression, and where it starts in the source.
struct Term {
    start: usize,
    expression: Expression,
}

impl Term {
    fn known_type(&self) -> Option<Type> {
        match self.expression {
            Expression::Field(_) => None,
            Expression::Literal(Literal::Text(_)) => Some(Type::Text),
            Expression::Literal(Literal::Number(_)) | Expression::Calculate(..) => {
                Some(Type::Number)
            }
            _ => Some(Type::Condition),
        }
    }

    fn into_type(self, wanted: Type) -> Result<Expression, Fault> {
        match self.known_type() {
            Some(found) if found != wanted => {
                let cause = format!("expected {}, found {}", wanted.name(), found.name());
                Err(Fault::new(self.start, cause))
            }
            _ => Ok(self.expression),
        }
    }

    fn into_comparable_with(self, other: &Self) -> Result<Expression, Fault> {
        match other.known_type() {
            Some(wanted) => self.into_type(wanted),
            None => Ok(self.expression),
        }
    }
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Term, Fault>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token, not yet consumed.
    token: Token<'a>,
    depth: usize,
    nodes: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Result<Term, Fault> {
        self.junction("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Result<Term, Fault> {
        self.junction("AND", Self::not, Expression::And)
    }

    fn junction(
        &mut self,
        keyword: &str,
        rule: Rule<'a>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Term, Fault> {
        let first = rule(self)?;
        if !self.is_at(keyword) {
            return Ok(first);
        }
        let start = first.start;
        let mut terms = vec![first.into_type(Type::Condition)?];
        while self.take(keyword)? {
            terms.push(rule(self)?.into_type(Type::Condition)?);
        }
        self.node(start, join(terms))
    }

    fn not(&mut self) -> Result<Term, Fault> {
        if !self.is_at("NOT") {
            return self.predicate();
        }
        let start = self.lexer.start;
        let operand = self.nested(Self::not)?.into_type(Type::Condition)?;
        self.node(start, Expression::Not(Box::new(operand)))
    }

    fn predicate(&mut self) -> Result<Term, Fault> {
        let left = self.sum()?;
        let start = left.start;
        if let Token::Comparison(comparison) = self.token {
            self.advance()?;
            let right = self.sum()?.into_comparable_with(&left)?;
            return self
                .node(start, Expression::Compare(comparison, [left.expression, right].into()));
        }
        let is = self.take("IS")?;
        let negated = self.take("NOT")?;
        let test = if is {
            self.expect_keyword("NULL")?;
            Expression::IsNull(Box::new(left.expression))
        } else if self.take("BETWEEN")? {
            let low = self.sum()?.into_comparable_with(&left)?;
            self.expect_keyword("AND")?;
            let high = self.sum()?.into_comparable_with(&left)?;
            Expression::Between([left.expression, low, high].into())
        } else if self.take("IN")? {
            let list = self.list(&left)?;
            Expression::In(Box::new(left.expression), list)
        } else if let Some(pattern) = self.pattern()? {
            Expression::Fits(Box::new(left.into_type(Type::Text)?), pattern)
        } else if negated {
            return Err(self.unexpected("BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH"));
        } else {
            return Ok(left);
        };
        self.node(start, if negated { Expression::Not(Box::new(test)) } else { test })
    }

    fn list(&mut self, operand: &Term) -> Result<Vec<Literal>, Fault> {
        self.expect(&Token::Open, "`(`")?;
        let mut list = Vec::new();
        loop {
            let (start, nodes) = (self.lexer.start, self.nodes);
            match self.factor()?.into_comparable_with(operand)? {
                Expression::Literal(literal) => list.push(literal),
                _ => return Err(Fault::new(start, "the list of an IN holds only literals")),
            }
            self.nodes = nodes;
            if self.token != Token::Comma {
                self.expect(&Token::Close, "`,` or `)`")?;
                return Ok(list);
            }
            self.advance()?;
        }
    }

    fn pattern(&mut self) -> Result<Option<Pattern>, Fault> {
        Ok(Some(if self.take("CONTAINS")? {
            Pattern::part(&self.text()?)
        } else if self.take("STARTSWITH")? {
            Pattern::Prefix(self.text()?)
        } else if self.take("ENDSWITH")? {
            Pattern::Suffix(self.text()?)
        } else if self.take("LIKE")? {
            let start = self.lexer.start;
            let pattern = self.text()?;
            let escape = if self.take("ESCAPE")? { Some(self.character()?) } else { None };
            let like = Like::new(&pattern, escape).map_err(|cause| Fault::new(start, cause))?;
            Pattern::Like(Box::new(like))
        } else {
            return Ok(None);
        }))
    }

    fn text(&mut self) -> Result<Box<str>, Fault> {
        let Token::Literal(Literal::Text(text)) = self.token.clone() else {
            return Err(self.unexpected("text in single quotes"));
        };
        self.advance()?;
        Ok(text)
    }

    fn character(&mut self) -> Result<char, Fault> {
        let start = self.lexer.start;
        self.text()?.parse().map_err(|_| Fault::new(start, "expected exactly one character"))
    }

    fn sum(&mut self) -> Result<Term, Fault> {
        self.chain(&[Arithmetic::Add, Arithmetic::Subtract], Self::product)
    }

    fn product(&mut self) -> Result<Term, Fault> {
        self.chain(&[Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder], Self::factor)
    }

    fn chain(&mut self, operators: &[Arithmetic], rule: Rule<'a>) -> Result<Term, Fault> {
        let mut left = rule(self)?;
        while let Token::Arithmetic(operator) = self.token
            && operators.contains(&operator)
        {
            self.advance()?;
            let start = left.start;
            let operands = [left.into_type(Type::Number)?, rule(self)?.into_type(Type::Number)?];
            left = self.node(start, Expression::Calculate(operator, operands.into()))?;
        }
        Ok(left)
    }

    fn factor(&mut self) -> Result<Term, Fault> {
        let start = self.lexer.start;
        let leaf = match self.token.clone() {
            Token::Open => {
                let inner = self.nested(Self::or)?;
                self.expect(&Token::Close, "an operator or `)`")?;
                return Ok(Term { start, ..inner });
            }
            Token::Arithmetic(sign @ (Arithmetic::Add | Arithmetic::Subtract)) => {
                return self.signed(sign);
            }
            Token::Literal(literal) => Expression::Literal(literal),
            Token::QuotedName(name) => Expression::Field(Field::Property(name)),
            Token::Word(_) if self.is_at("NULL") => {
                return Err(Fault::new(start, "nothing equals NULL: use IS NULL or IS NOT NULL"));
            }
            Token::Word("TAGS") => Expression::Field(Field::Tag),
            Token::Word("KEYS") => Expression::Field(Field::Key),
            Token::Word("SUBJECT") => Expression::Field(Field::Subject),
            Token::Word(name) if !RESERVED.iter().any(|keyword| self.is_at(keyword)) => {
                Expression::Field(Field::Property(name.into()))
            }
            _ => return Err(self.unexpected("a name or a value")),
        };
        let leaf = self.node(start, leaf)?;
        self.advance()?;
        Ok(leaf)
    }

    /// Reads `-x` as `0 - x`, which is a literal again if `x` is one.
    fn signed(&mut self, sign: Arithmetic) -> Result<Term, Fault> {
        let start = self.lexer.start;
        let zero = Number::Integer(0);
        let operand = self.nested(Self::factor)?.into_type(Type::Number)?;
        if let Expression::Literal(Literal::Number(number)) = operand
            && let Some(number) = zero.apply(sign, number)
        {
            return Ok(Term { start, expression: Expression::Literal(Literal::Number(number)) });
        }
        let operands = [Expression::Literal(Literal::Number(zero)), operand];
        self.node(start, Expression::Calculate(sign, operands.into()))
    }

    /// Consumes the token that opens a level, and applies `rule` within that level.
    fn nested(&mut self, rule: Rule<'a>) -> Result<Term, Fault> {
        if self.depth == DEPTH {
            let cause = format!("a filter nests at most {DEPTH} deep");
            return Err(Fault::new(self.lexer.start, cause));
        }
        self.advance()?;
        self.depth += 1;
        let term = rule(self);
        self.depth -= 1;
        term
    }

    fn node(&mut self, start: usize, expression: Expression) -> Result<Term, Fault> {
        if self.nodes == NODES {
            let cause = format!("a filter has at most {NODES} names, values and operators");
            return Err(Fault::new(self.lexer.start, cause));
        }
        self.nodes += 1;
        Ok(Term { start, expression })
    }

    fn advance(&mut self) -> Result<(), Fault> {
        self.token = self.lexer.next_token()?;
        Ok(())
    }

    fn is_at(&self, keyword: &str) -> bool {
        matches!(self.token, Token::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    /// Consumes `keyword` if it comes next.
    fn take(&mut self, keyword: &str) -> Result<bool, Fault> {
        let found = self.is_at(keyword);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect_keyword(&mut self, keyword: &str) -> Result<(), Fault> {
        if self.is_at(keyword) { self.advance() } else { Err(self.unexpected(keyword)) }
    }

    fn expect(&mut self, token: &Token<'_>, wanted: &str) -> Result<(), Fault> {
        if self.token == *token { self.advance() } else { Err(self.unexpected(wanted)) }
    }

    fn unexpected(&self, wanted: &str) -> Fault {
        let cause = match self.token {
            Token::End => format!("expected {wanted}, found the end"),
            _ => {
                let found: String = self.lexer.spelling().chars().take(32).collect();
                format!("expected {wanted}, found {found:?}")
            }
        };
        Fault::new(self.lexer.start, cause)
    }
}
