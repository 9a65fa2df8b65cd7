//! Lists of tags, and what any condition demands of a message's tag.

use super::expression::{Comparison, Expression, Field, Literal};
use super::{Fault, tag_hash};

/// Reads `a || b` as `TAGS IN ('a', 'b')`, and `*` or nothing as `TRUE`.
pub(super) fn parse(source: &str) -> Result<Expression, Fault> {
    if matches!(source.trim(), "" | "*") {
        return Ok(Expression::Literal(Literal::Bool(true)));
    }
    let mut tags = Vec::new();
    let mut offset = 0;
    for part in source.split("||") {
        let tag = part.trim();
        let start = offset + part.len() - part.trim_start().len();
        if tag.is_empty() {
            return Err(Fault::new(start, "expected a tag"));
        } else if tag == "*" {
            return Err(Fault::new(start, "`*` selects every message, so it stands alone"));
        } else if let Some(bar) = tag.find('|') {
            return Err(Fault::new(start + bar, "tags are separated by `||`"));
        }
        tags.push(Literal::Text(tag.into()));
        offset += part.len() + "||".len();
    }
    Ok(Expression::In(Box::new(Expression::Field(Field::Tag)), tags))
}

/// The sorted hashes of the only tags for which `condition` can be true, if it names them.
pub(super) fn required_hashes(condition: &Expression) -> Option<Vec<u16>> {
    let hash = |literal: &Literal| match literal {
        // A number has many spellings, and an empty tag may be stored as none.
        Literal::Text(tag) if !tag.is_empty() => Some(tag_hash(tag.as_bytes())),
        _ => None,
    };
    let mut hashes = match condition {
        Expression::Compare(Comparison::Equal, operands) => match &**operands {
            [Expression::Field(Field::Tag), Expression::Literal(tag)]
            | [Expression::Literal(tag), Expression::Field(Field::Tag)] => vec![hash(tag)?],
            _ => return None,
        },
        Expression::In(operand, tags) if matches!(**operand, Expression::Field(Field::Tag)) => {
            tags.iter().map(hash).collect::<Option<_>>()?
        }
        Expression::Or(terms) => {
            terms.iter().map(required_hashes).collect::<Option<Vec<_>>>()?.concat()
        }
        Expression::And(terms) => {
            terms.iter().filter_map(required_hashes).reduce(|mut shared, hashes| {
                shared.retain(|hash| hashes.binary_search(hash).is_ok());
                shared
            })?
        }
        _ => return None,
    };
    hashes.sort_unstable();
    hashes.dedup();
    Some(hashes)
}
