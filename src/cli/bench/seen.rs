//! A set of sequence numbers that mostly arrive in order.

use std::collections::VecDeque;

/// The widest span that is tracked, at 16 MiB. What falls behind it counts as seen.
const MOST_WORDS: u64 = 1 << 21;

/// A bit for each number from the first that is missing.
#[derive(Default)]
pub(super) struct Seen {
    first_word: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Adds `number`, and returns whether it is new.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = (number / 64, 1 << (number % 64));
        if word < self.first_word {
            return false;
        }
        if word - self.first_word >= self.words.len() as u64 {
            self.extend_to(word);
        }
        let word = &mut self.words[(word - self.first_word) as usize];
        let new = *word & bit == 0;
        *word |= bit;
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.first_word += 1;
        }
        new
    }

    fn extend_to(&mut self, word: u64) {
        let excess = (word - self.first_word + 1).saturating_sub(MOST_WORDS);
        self.words.drain(..excess.min(self.words.len() as u64) as usize);
        self.first_word += excess;
        self.words.resize((word - self.first_word + 1) as usize, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set_and_forgets_what_is_complete() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut seen, mut plain) = (Seen::default(), std::collections::HashSet::new());
        for number in (0..10_000).map(|n| n + random.u64(..300)).chain(0..12_800) {
            assert_eq!(seen.insert(number), plain.insert(number), "{number}");
        }
        assert!(seen.words.is_empty());
    }

    #[test]
    fn a_wild_number_costs_bounded_memory() {
        let mut seen = Seen::default();
        assert!(seen.insert(1) && seen.insert(1 << 39) && !seen.insert(1 << 39));
        assert_eq!(seen.words.len() as u64, MOST_WORDS);
    }
}
