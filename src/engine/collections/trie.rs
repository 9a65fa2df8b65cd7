//! Matches a `/`-separated name against many patterns at once.
//!
//! A match walks all live branches in step, one level at a time, so its cost depends on the
//! patterns that could match and not on how many there are, and no pattern makes it backtrack.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

/// One level of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level<'a> {
    Word(&'a [u8]),
    /// Any one level.
    One,
    /// Any number of levels, or none.
    Many,
}

impl<'a> Level<'a> {
    /// The levels of a pattern in which `one` and `#` are the wildcards.
    pub fn parse(pattern: &'a str, one: u8) -> impl Iterator<Item = Self> {
        words(pattern.as_bytes()).map(move |word| match word {
            [b'#'] => Self::Many,
            [byte] if *byte == one => Self::One,
            _ => Self::Word(word),
        })
    }
}

/// The levels of a name. The empty name has none.
#[inline]
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').take(if name.is_empty() { 0 } else { usize::MAX })
}

/// The root is no node's child, so its index also stands for "no child".
const ROOT: u32 = 0;

struct Node<T> {
    parent: u32,
    one: u32,
    many: u32,
    /// How many children it has in [`Trie::edges`].
    words: u32,
    /// Set if the node stands for [`Level::Many`]: the last step at which it was live.
    live_at: Option<std::num::NonZeroU64>,
    word: SmallVec<[u8; 16]>,
    values: SmallVec<[T; 2]>,
}

impl<T> Node<T> {
    fn new(parent: u32, level: Level<'_>) -> Self {
        Self {
            parent,
            one: ROOT,
            many: ROOT,
            words: 0,
            live_at: (level == Level::Many).then_some(std::num::NonZeroU64::MIN),
            word: if let Level::Word(word) = level { word.into() } else { SmallVec::new() },
            values: SmallVec::new(),
        }
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.one == ROOT && self.many == ROOT && self.words == 0
    }
}

pub struct Trie<T> {
    nodes: Vec<Node<T>>,
    free: Vec<u32>,
    /// Every node reached by a word, hashed by its parent and that word.
    edges: HashTable<u32>,
    hasher: RandomState,
    step: std::num::NonZeroU64,
    live: [Vec<u32>; 2],
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self {
            nodes: vec![Node::new(ROOT, Level::One)],
            free: Vec::new(),
            edges: HashTable::new(),
            hasher: RandomState::default(),
            step: std::num::NonZeroU64::MIN,
            live: Default::default(),
        }
    }
}

impl<T: Copy + PartialEq> Trie<T> {
    /// Adds a value under a pattern, once more if it is there already.
    pub fn insert<'a>(&mut self, pattern: impl Iterator<Item = Level<'a>>, value: T) {
        let node = pattern.fold(ROOT, |parent, level| {
            self.child(parent, level).unwrap_or_else(|| self.add_child(parent, level))
        });
        self.nodes[node as usize].values.push(value);
    }

    /// Undoes one insert.
    pub fn remove<'a>(&mut self, mut pattern: impl Iterator<Item = Level<'a>>, value: T) {
        let Some(mut id) = pattern.try_fold(ROOT, |node, level| self.child(node, level)) else {
            return;
        };
        let values = &mut self.nodes[id as usize].values;
        if let Some(index) = values.iter().rposition(|&held| held == value) {
            values.swap_remove(index);
        }
        while let node = &mut self.nodes[id as usize]
            && id != ROOT
            && node.is_leaf()
            && node.values.is_empty()
        {
            let node = std::mem::replace(node, Node::new(ROOT, Level::One));
            let parent = &mut self.nodes[node.parent as usize];
            if parent.one == id {
                parent.one = ROOT;
            } else if parent.many == id {
                parent.many = ROOT;
            } else {
                parent.words -= 1;
                let hash = self.hasher.hash_one((node.parent, &node.word[..]));
                self.edges.find_entry(hash, |&edge| edge == id).expect("an edge").remove();
            }
            self.free.push(id);
            id = node.parent;
        }
    }

    /// Appends the values of all patterns that match `name`, some perhaps more than once.
    /// With `literal_start`, patterns that begin with a wildcard are left out.
    pub fn matches(&mut self, name: &[u8], literal_start: bool, found: &mut Vec<T>) {
        let [mut live, mut next] = std::mem::take(&mut self.live);
        let mut words = words(name);
        self.step = self.step.saturating_add(1);
        let start = match literal_start {
            true => words.next().and_then(|word| self.child(ROOT, Level::Word(word))),
            false => Some(ROOT),
        };
        if let Some(start) = start {
            self.enter(start, &mut live, found);
        }
        while !live.is_empty()
            && let Some(word) = words.next()
        {
            self.step = self.step.saturating_add(1);
            for id in live.drain(..) {
                let node = &self.nodes[id as usize];
                let (one, stays) = (node.one, node.live_at.is_some());
                if let Some(child) = self.child(id, Level::Word(word)) {
                    self.enter(child, &mut next, found);
                }
                if one != ROOT {
                    self.enter(one, &mut next, found);
                }
                if stays {
                    self.enter(id, &mut next, found);
                }
            }
            std::mem::swap(&mut live, &mut next);
        }
        for id in live.drain(..) {
            found.extend_from_slice(&self.nodes[id as usize].values);
        }
        self.live = [live, next];
    }

    /// Makes a node live, and with it the wildcards after it that may match nothing.
    #[inline]
    fn enter(&mut self, mut id: u32, live: &mut Vec<u32>, found: &mut Vec<T>) {
        loop {
            let node = &mut self.nodes[id as usize];
            if let Some(live_at) = &mut node.live_at {
                if std::mem::replace(live_at, self.step) == self.step {
                    return;
                }
                if node.is_leaf() {
                    return found.extend_from_slice(&node.values);
                }
            }
            live.push(id);
            id = node.many;
            if id == ROOT {
                return;
            }
        }
    }

    #[inline]
    fn child(&self, parent: u32, level: Level<'_>) -> Option<u32> {
        let node = &self.nodes[parent as usize];
        let child = match level {
            Level::One => node.one,
            Level::Many => node.many,
            Level::Word(_) if node.words == 0 => ROOT,
            Level::Word(word) => *self.edges.find(self.hasher.hash_one((parent, word)), |&id| {
                let child = &self.nodes[id as usize];
                child.parent == parent && *child.word == *word
            })?,
        };
        (child != ROOT).then_some(child)
    }

    fn add_child(&mut self, parent: u32, level: Level<'_>) -> u32 {
        let id = self.free.pop().unwrap_or(self.nodes.len() as u32);
        match self.nodes.get_mut(id as usize) {
            Some(slot) => *slot = Node::new(parent, level),
            None => self.nodes.push(Node::new(parent, level)),
        }
        let node = &mut self.nodes[parent as usize];
        match level {
            Level::One => node.one = id,
            Level::Many => node.many = id,
            Level::Word(_) => {
                node.words += 1;
                let hash = |&id: &u32| {
                    let node = &self.nodes[id as usize];
                    self.hasher.hash_one((node.parent, &node.word[..]))
                };
                self.edges.insert_unique(hash(&id), id, hash);
            }
        }
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plainly_matches(pattern: &[Level<'_>], name: &[&[u8]]) -> bool {
        match (pattern, name) {
            ([], _) => name.is_empty(),
            ([Level::Many, rest @ ..], _) => {
                (0..=name.len()).any(|skip| plainly_matches(rest, &name[skip..]))
            }
            (_, []) => false,
            ([level, rest @ ..], [word, others @ ..]) => {
                [Level::One, Level::Word(word)].contains(level) && plainly_matches(rest, others)
            }
        }
    }

    fn random(rng: &mut fastrand::Rng, choices: &[&str]) -> String {
        let levels = (0..rng.usize(..5)).map(|_| choices[rng.usize(..choices.len())]);
        levels.collect::<Vec<_>>().join("/")
    }

    #[test]
    fn agrees_with_a_plain_matcher_and_frees_its_nodes() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut trie, mut patterns) = (Trie::default(), Vec::<(String, u32)>::new());
            for value in 0..150 {
                patterns.push((random(&mut rng, &["a", "b", "", "*", "#"]), value));
                trie.insert(Level::parse(&patterns.last().unwrap().0, b'*'), value);
                if rng.u8(..3) == 0 {
                    let (pattern, value) = patterns.remove(rng.usize(..patterns.len()));
                    trie.remove(Level::parse(&pattern, b'*'), value);
                }
                let (name, literal_start) = (random(&mut rng, &["a", "b", "", "*"]), rng.bool());
                let mut found = Vec::new();
                trie.matches(name.as_bytes(), literal_start, &mut found);
                found.sort_unstable();
                found.dedup();
                let levels: Vec<_> = words(name.as_bytes()).collect();
                let expected = patterns.iter().filter(|(pattern, _)| {
                    let pattern: Vec<_> = Level::parse(pattern, b'*').collect();
                    (!literal_start || matches!(pattern[..], [Level::Word(_), ..]))
                        && plainly_matches(&pattern, &levels)
                });
                assert!(found.iter().eq(expected.map(|(_, value)| value)), "{seed}: {name:?}");
            }
            for (pattern, value) in patterns {
                trie.remove(Level::parse(&pattern, b'*'), value);
            }
            assert_eq!((trie.free.len() + 1, trie.edges.len()), (trie.nodes.len(), 0));
        }
    }

    #[test]
    fn many_wildcards_do_not_backtrack() {
        let mut trie = Trie::default();
        trie.insert(Level::parse(&format!("{}b", "#/a/".repeat(60)), b'*'), 1);
        let mut found = Vec::new();
        trie.matches("a/".repeat(127).as_bytes(), false, &mut found);
        assert!(found.is_empty());
        trie.matches(format!("{}b", "a/".repeat(127)).as_bytes(), false, &mut found);
        assert_eq!(found, [1]);
    }
}
