//! The leases of a stream that its client has not settled.
//!
//! Knowing them turns a range from the client into no more work than it has deliveries, and into
//! a single command when nothing older is still held.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::limits::PREFETCH;

/// Leases that time out, or end in a transaction, may never be settled by number. Beyond this
/// many, the oldest are forgotten.
const REMEMBERED: u64 = 16 * PREFETCH as u64;

#[derive(Default)]
pub(super) struct Leases {
    /// Runs of unsettled leases before `newest`: the start of each, by its end.
    older: BTreeMap<u64, u64>,
    /// The run that deliveries extend.
    newest: Range<u64>,
    count: u64,
    /// Whether a forgotten lease may still be held.
    forgetful: bool,
}

impl Leases {
    /// Adds a lease that is above all earlier ones.
    #[inline]
    pub(super) fn grant(&mut self, lease: u64) {
        if lease != self.newest.end {
            self.retire_newest();
            self.newest.start = lease;
        }
        self.newest.end = lease + 1;
        self.count += 1;
        if self.count > REMEMBERED {
            self.forget_oldest();
        }
    }

    /// Removes the leases in `range`, and passes on each run of them, with whether it is known
    /// that no older lease is held.
    pub(super) fn settle(&mut self, range: Range<u64>, mut each: impl FnMut(Range<u64>, bool)) {
        if range.is_empty() {
            return;
        }
        self.retire_newest();
        while let Some((&end, &start)) = self.older.range(range.start + 1..).next()
            && start < range.end
        {
            let run = start.max(range.start)..end.min(range.end);
            self.older.remove(&end);
            for rest in [start..run.start, run.end..end].into_iter().filter(|r| !r.is_empty()) {
                self.older.insert(rest.end, rest.start);
            }
            self.count -= run.end - run.start;
            let oldest = self.older.first_key_value().is_none_or(|(_, &first)| first >= run.end);
            each(run, oldest && !self.forgetful);
        }
    }

    fn retire_newest(&mut self) {
        if !self.newest.is_empty() {
            let start = self.older.remove(&self.newest.start).unwrap_or(self.newest.start);
            self.older.insert(self.newest.end, start);
            self.newest.start = self.newest.end;
        }
    }

    #[cold]
    fn forget_oldest(&mut self) {
        self.retire_newest();
        self.forgetful = true;
        if let Some((_, &start)) = self.older.first_key_value() {
            self.settle(start..start + u64::from(PREFETCH), |_, _| {});
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn settles_what_a_plain_set_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut leases, mut held, mut next) = (Leases::default(), BTreeSet::new(), 1);
            for _ in 0..100 {
                for _ in 0..random.u32(..5) {
                    leases.grant(next);
                    held.insert(next);
                    next += 1;
                }
                let start = random.u64(..next + 3);
                let range = start..start + random.u64(..12);
                leases.settle(range.clone(), |run, oldest| {
                    assert_eq!(oldest, held.first() == Some(&run.start));
                    assert!(range.start <= run.start && run.end <= range.end);
                    assert!(run.into_iter().all(|lease| held.remove(&lease)));
                });
                assert_eq!(held.range(range).count(), 0);
                assert_eq!(leases.count, held.len() as u64);
            }
        }
    }

    #[test]
    fn leases_that_are_never_settled_are_forgotten_but_not_acknowledged() {
        let mut leases = Leases::default();
        (1..=2 * REMEMBERED).for_each(|lease| leases.grant(lease));
        let mut settled = 0;
        leases.settle(0..u64::MAX, |run, oldest| {
            assert!(!oldest);
            settled += run.end - run.start;
        });
        assert!((REMEMBERED / 2..=REMEMBERED).contains(&settled));
    }
}
