//! At most one wake-up time for each key.
//!
//! An alarm is only a hint to look: its handler checks the state and sets it again if need be.
//! So nothing has to cancel one, and a stale one is harmless.

use std::collections::BTreeSet;
use std::hash::Hash;

use braidmq_model::Timestamp;
use foldhash::HashMap;

pub struct Alarms<K> {
    by_time: BTreeSet<(Timestamp, K)>,
    by_key: HashMap<K, Timestamp>,
}

impl<K> Default for Alarms<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: HashMap::default() }
    }
}

impl<K: Clone + Ord + Hash> Alarms<K> {
    /// Makes `key` ring no later than `at`.
    pub fn set(&mut self, key: K, at: Timestamp) {
        if at == Timestamp::NEVER || self.by_key.get(&key).is_some_and(|&set| set <= at) {
            return;
        }
        self.clear(&key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    /// Frees the alarm of a key that will not be used again.
    pub fn clear(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub fn next(&self) -> Timestamp {
        self.by_time.first().map_or(Timestamp::NEVER, |(at, _)| *at)
    }

    /// Takes the earliest alarm that is due.
    pub fn pop(&mut self, now: Timestamp) -> Option<K> {
        if self.next() > now {
            return None;
        }
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_rings_once_at_its_earliest_time() {
        let mut alarms = Alarms::default();
        for (key, at) in [('a', 30), ('b', 20), ('a', 10), ('a', 40), ('c', 5)] {
            alarms.set(key, Timestamp(at));
        }
        alarms.clear(&'c');
        assert_eq!(alarms.pop(Timestamp(9)), None);
        let rung: Vec<_> = std::iter::from_fn(|| alarms.pop(Timestamp(99))).collect();
        assert_eq!(rung, ['a', 'b']);
    }
}
