//! The two kinds of exchange that weigh every binding: headers and consistent hash.

use std::collections::BTreeSet;
use std::sync::Arc;

use braidmq_model::{Kind, Message, Properties, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::collections::Id;
use crate::engine::state::{Route, Target};

/// A binding's `x-match`.
#[derive(Clone, Copy)]
pub struct HeaderMatch {
    any: bool,
    /// Whether arguments that start with `x-` are compared too.
    with_x: bool,
}

impl HeaderMatch {
    /// What the arguments of a binding ask for, unless that is invalid.
    pub fn of(arguments: &[u8]) -> Option<Self> {
        let (any, with_x) =
            match Properties::new(arguments).header("x-match").map(|value| value.bytes) {
                None | Some(b"all") => (false, false),
                Some(b"any") => (true, false),
                Some(b"all-with-x") => (false, true),
                Some(b"any-with-x") => (true, true),
                Some(_) => return None,
            };
        Some(Self { any, with_x })
    }
}

pub fn headers_match(arguments: &[u8], message: Message<'_>) -> bool {
    let Some(HeaderMatch { any, with_x }) = HeaderMatch::of(arguments) else { return false };
    let mut results = Properties::new(arguments)
        .filter(|wanted| wanted.name != b"x-match" && (with_x || !wanted.name.starts_with(b"x-")))
        .map(|wanted| {
            let header = message.properties().header(wanted.name);
            header.is_some_and(|value| {
                wanted.value.kind == Kind::Void || is_same(value, wanted.value)
            })
        });
    if any { results.any(|found| found) } else { results.all(|found| found) }
}

/// Clients differ in the width that they give a number, and in whether a string is text or bytes.
fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    let is_string = |value: Value<'_>| matches!(value.kind, Kind::Text | Kind::Binary);
    a == b
        || (is_string(a) && is_string(b) && a.bytes == b.bytes)
        || a.as_integer().is_some_and(|number| b.as_integer() == Some(number))
        || a.as_float().is_some_and(|number| b.as_float() == Some(number))
}

/// Weighted rendezvous hashing: a change of bindings moves only the keys that it must.
pub fn pick_by_hash(
    routes: &BTreeSet<Arc<Route>>,
    header: Option<&str>,
    message: Message<'_>,
) -> Option<Target> {
    let key = match header {
        Some(name) => message.properties().header(name).map_or(&[][..], |value| value.bytes),
        None => message.subject(),
    };
    let score = |route: &Route| {
        let seed = match route.target {
            Target::Topic(id) => 2 * id.index(),
            Target::Exchange(id) => 2 * id.index() + 1,
        };
        let uniform =
            ((xxh3_64_with_seed(key, seed as u64) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
        route.key.parse::<f64>().unwrap_or(0.0) / -uniform.ln()
    };
    let scores = routes.iter().map(|route| (score(route), route.target));
    scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, target)| target)
}
