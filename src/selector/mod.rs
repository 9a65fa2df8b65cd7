//! Filters that run in the broker: lists of tags, and SQL92 conditions on a message's properties.
//!
//! - All that can be wrong with a filter is found when it is compiled, with its position.
//! - Matching reads only a message's head, does not allocate and cannot fail: what cannot be
//!   computed is unknown, and only a true condition selects.
//! - Each operator takes time linear in the size of the head.
//! - [`Selector::rejects_tag`] never rules out a message that [`Selector::matches`] would select.
//!
//! The parser is our own. The grammar is small, and a general SQL parser would still need a pass
//! that refuses the rest of SQL, has no `STARTSWITH`, and keeps no position for an operator.
//! `docs/filters.md` describes the language.

mod expression;
mod lexer;
mod parser;
mod pattern;
mod scalar;
mod tags;
#[cfg(test)]
mod tests;

use braidmq_model::{Filter, Message, Refusal, RefusalKind};

use self::expression::Expression;

/// The longest filter.
const LENGTH_BYTES: usize = 8192;

/// The deepest nesting of parentheses, `NOT` and signs.
const DEPTH: usize = 32;

/// The most names, literals and operators in a condition. The list of an `IN` is not counted.
const NODES: usize = 512;

/// The longest pattern of a `LIKE`, not counting `%` and escape characters.
const PATTERN_BYTES: usize = u128::BITS as usize - 1;

/// A compiled [`Filter`].
#[derive(Debug)]
pub struct Selector {
    condition: Expression,
    /// The hashes, sorted, of which a selected message's tag has one, if the condition says so.
    tag_hashes: Option<Vec<u16>>,
}

impl Selector {
    /// Compiles `filter`, or refuses it as [`RefusalKind::Invalid`] with the fault's position.
    pub fn compile(filter: &Filter) -> Result<Self, Refusal> {
        let (Filter::Tags(source) | Filter::Sql(source)) = filter;
        let parsed = match filter {
            _ if source.len() > LENGTH_BYTES => Err(Fault::new(
                source.floor_char_boundary(LENGTH_BYTES),
                format!("a filter has at most {LENGTH_BYTES} bytes"),
            )),
            Filter::Tags(_) => tags::parse(source),
            Filter::Sql(_) => parser::parse(source),
        };
        let condition = parsed.map_err(|fault| fault.into_refusal(source))?;
        Ok(Self { tag_hashes: tags::required_hashes(&condition), condition })
    }

    /// Whether the filter selects `message`, of which the head is enough.
    #[inline]
    pub fn matches(&self, message: Message<'_>) -> bool {
        self.condition.truth(message) == Some(true)
    }

    /// Whether a message is ruled out by its [`tag_hash`] alone, which is 0 if it has no tag.
    /// Hashes collide, so a message that is not ruled out must still [match](Self::matches).
    #[inline]
    pub fn rejects_tag(&self, tag_hash: u16) -> bool {
        self.tag_hashes.as_ref().is_some_and(|hashes| hashes.binary_search(&tag_hash).is_err())
    }
}

/// The low half of a tag's CRC-32C, with 1 in place of 0, which stands for no tag.
/// It is stored, so it can never change.
#[inline]
pub fn tag_hash(tag: &[u8]) -> u16 {
    (crc_fast::crc32_iscsi(tag) as u16).max(1)
}

/// A message key's CRC-32C, with 1 in place of 0, which stands for no key.
/// It is stored, so it can never change.
#[inline]
pub fn key_hash(key: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(key).max(1)
}

/// What is wrong with a filter, and where.
struct Fault {
    offset_bytes: usize,
    cause: String,
}

impl Fault {
    fn new(offset_bytes: usize, cause: impl Into<String>) -> Self {
        Self { offset_bytes, cause: cause.into() }
    }

    fn into_refusal(self, source: &str) -> Refusal {
        let position = source[..self.offset_bytes].chars().count() + 1;
        let text = format!("invalid filter at position {position}: {}", self.cause);
        Refusal::new(RefusalKind::Invalid, text)
    }
}
