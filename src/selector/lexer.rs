//! Splits a condition into tokens, each with its place in the source.

use super::Fault;
use super::expression::{Comparison, Literal};
use super::scalar::{Arithmetic, Number};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    QuotedName(Box<str>),
    Literal(Literal),
    Comparison(Comparison),
    Arithmetic(Arithmetic),
    Open,
    Close,
    Comma,
    End,
}

/// Longer symbols come before those that they start with.
const SYMBOLS: [(&str, Token<'_>); 15] = [
    ("<>", Token::Comparison(Comparison::NotEqual)),
    ("!=", Token::Comparison(Comparison::NotEqual)),
    ("<=", Token::Comparison(Comparison::LessOrEqual)),
    (">=", Token::Comparison(Comparison::GreaterOrEqual)),
    ("=", Token::Comparison(Comparison::Equal)),
    ("<", Token::Comparison(Comparison::Less)),
    (">", Token::Comparison(Comparison::Greater)),
    ("+", Token::Arithmetic(Arithmetic::Add)),
    ("-", Token::Arithmetic(Arithmetic::Subtract)),
    ("*", Token::Arithmetic(Arithmetic::Multiply)),
    ("/", Token::Arithmetic(Arithmetic::Divide)),
    ("%", Token::Arithmetic(Arithmetic::Remainder)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

pub(super) struct Lexer<'a> {
    source: &'a str,
    rest: &'a str,
    /// Where the latest token starts.
    pub start: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, rest: source, start: 0 }
    }

    /// The latest token as it was written.
    pub fn spelling(&self) -> &'a str {
        &self.source[self.start..self.source.len() - self.rest.len()]
    }

    pub fn next_token(&mut self) -> Result<Token<'a>, Fault> {
        self.skip_blanks()?;
        match self.rest.as_bytes() {
            [] => return Ok(Token::End),
            [b'\'', ..] => return Ok(Token::Literal(Literal::Text(self.quoted('\'')?))),
            [b'"', ..] => return Ok(Token::QuotedName(self.quoted('"')?)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => return self.number(),
            _ => {}
        }
        for (symbol, token) in SYMBOLS {
            if let Some(rest) = self.rest.strip_prefix(symbol) {
                self.rest = rest;
                return Ok(token);
            }
        }
        match self.take_while(is_in_word) {
            "" => {
                let stray = self.rest.chars().next().unwrap_or_default();
                Err(Fault::new(self.start, format!("{stray:?} has no meaning outside quotes")))
            }
            word if word.eq_ignore_ascii_case("TRUE") => Ok(Token::Literal(Literal::Bool(true))),
            word if word.eq_ignore_ascii_case("FALSE") => Ok(Token::Literal(Literal::Bool(false))),
            word => Ok(Token::Word(word)),
        }
    }

    fn skip_blanks(&mut self) -> Result<(), Fault> {
        loop {
            self.rest = self.rest.trim_start();
            self.start = self.source.len() - self.rest.len();
            if self.rest.starts_with("--") {
                self.take_while(|character| character != '\n');
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                let unclosed = || Fault::new(self.start, "this comment is never closed");
                self.rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
            } else {
                return Ok(());
            }
        }
    }

    /// Text between quotes, in which a doubled quote stands for one.
    fn quoted(&mut self, quote: char) -> Result<Box<str>, Fault> {
        let mut parts = Vec::new();
        while let Some(inside) = self.rest.strip_prefix(quote) {
            let unclosed = || Fault::new(self.start, "this quote is never closed");
            let (part, rest) = inside.split_once(quote).ok_or_else(unclosed)?;
            parts.push(part);
            self.rest = rest;
        }
        Ok(parts.join(&quote.to_string()).into())
    }

    fn number(&mut self) -> Result<Token<'a>, Fault> {
        let mut previous = '0';
        let spelling = self.take_while(|character| {
            let exponent_sign = matches!((previous, character), ('e' | 'E', '+' | '-'));
            previous = character;
            is_in_word(character) || character == '.' || exponent_sign
        });
        // JMS and RocketMQ allow Java's suffix for a long integer.
        let number = match spelling.strip_suffix(['l', 'L']) {
            Some(digits) => digits.parse().ok().map(Number::Integer),
            None => Number::spelled_by(spelling.as_bytes()),
        };
        let invalid = || Fault::new(self.start, "this is not a finite decimal number");
        Ok(Token::Literal(Literal::Number(number.ok_or_else(invalid)?)))
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let length = self.rest.find(|character| !wanted(character)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}
