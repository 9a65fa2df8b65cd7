//! One level of the tree that the subjects of retained messages form.
//!
//! The subjects are kept in order, so all below one branch is passed over in a single step.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::Inspector;

/// How many subjects below a branch are counted.
pub const COUNTED_SUBJECTS: usize = 100;

/// A subject, or the beginning of some, or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Its last level.
    pub word: String,
    /// Whether a message is retained on it.
    pub is_retained: bool,
    /// How many are retained below it, up to [`COUNTED_SUBJECTS`].
    pub below: usize,
}

/// Some of the branches of a level.
#[derive(Default)]
pub struct Level {
    /// In order, each with the `after` that resumes behind it.
    pub branches: Vec<(Branch, String)>,
    /// The `after` of the rest, if there may be more.
    pub next: Option<String>,
}

impl Inspector<'_> {
    /// The branches whose subjects begin with `prefix`, which is empty or ends in `/`.
    pub fn subjects(self, vhost: &str, prefix: &str, after: Option<&str>, limit: usize) -> Level {
        let Some(id) = self.0.state.vhost_named(vhost) else { return Level::default() };
        level(&self.0.state.vhosts[id].retained.messages, prefix, after, limit)
    }
}

fn level<V>(
    subjects: &BTreeMap<Arc<[u8]>, V>,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Level {
    let starting = |from: &str| {
        subjects.range::<[u8], _>((Included(from.as_bytes()), Unbounded)).map(|(it, _)| it)
    };
    // A place is a word, or with a `/` all below that word. In order, `0` follows `/`.
    let behind = |place: &str| match place.strip_suffix('/') {
        Some(word) => format!("{prefix}{word}0"),
        None => format!("{prefix}{place}\0"),
    };
    let (mut branches, mut place) = (Vec::new(), after.map(String::from));
    for _ in 0..2 * limit {
        let from = place.as_deref().map_or_else(|| prefix.into(), behind);
        let rest = starting(&from).next().and_then(|it| it.strip_prefix(prefix.as_bytes()));
        let Some(rest) = rest.map(String::from_utf8_lossy) else {
            return Level { branches, next: None };
        };
        let reached = rest.split_inclusive('/').next().unwrap_or_default();
        let word = reached.trim_end_matches('/');
        let is_retained = subjects.contains_key(format!("{prefix}{word}").as_bytes());
        // `a` and `a/b` may have `a-` between them, and `a` has stood for both.
        if !(is_retained && reached.ends_with('/')) {
            let inner = format!("{prefix}{word}/");
            let below = starting(&inner).take_while(|it| it.starts_with(inner.as_bytes()));
            let below = below.take(COUNTED_SUBJECTS).count();
            branches.push((Branch { word: word.into(), is_retained, below }, reached.to_owned()));
        }
        place = Some(reached.into());
        if branches.len() == limit {
            break;
        }
    }
    Level { branches, next: place }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_level_read_in_parts_has_each_branch_once() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut name = || {
                let words =
                    (0..rng.usize(1..4)).map(|_| ["a", "a-", "a0", "", "é"][rng.usize(..5)]);
                words.collect::<Vec<_>>().join("/")
            };
            let names: BTreeSet<_> = (0..30).map(|_| name()).collect();
            let subjects: BTreeMap<Arc<[u8]>, ()> =
                names.iter().map(|name| (name.as_bytes().into(), ())).collect();
            for prefix in ["", "/", "a/", "a/a-/"] {
                let words =
                    names.iter().filter_map(|it| it.strip_prefix(prefix)?.split('/').next());
                let expected = BTreeSet::from_iter(words).into_iter().map(|word| Branch {
                    word: word.into(),
                    is_retained: names.contains(&format!("{prefix}{word}")),
                    below: names
                        .iter()
                        .filter(|it| it.starts_with(&format!("{prefix}{word}/")))
                        .count(),
                });
                let (mut found, mut after) = (Vec::new(), None);
                loop {
                    let part = level(&subjects, prefix, after.as_deref(), 1 + seed as usize % 3);
                    found.extend(part.branches.into_iter().map(|(branch, _)| branch));
                    after = part.next;
                    if after.is_none() {
                        break;
                    }
                }
                found.sort_by(|a, b| a.word.cmp(&b.word));
                assert_eq!(found, expected.collect::<Vec<_>>(), "{seed} {prefix:?}");
            }
        }
    }
}
