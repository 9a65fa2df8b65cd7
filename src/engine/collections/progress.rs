//! Which offsets are settled: all below a floor, and disjoint ranges above it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    floor: u64,
    /// Start to end. No range touches another or the floor.
    above: BTreeMap<u64, u64>,
    count_above: u64,
}

impl Progress {
    pub fn at(floor: u64) -> Self {
        Self { floor, ..Self::default() }
    }

    /// The lowest unsettled offset.
    #[inline]
    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// How many offsets below `end`, which lies above all settled ones, are unsettled.
    #[inline]
    pub fn unsettled(&self, end: u64) -> u64 {
        end - self.floor - self.count_above
    }

    /// The lowest unsettled offset that is not below `offset`.
    #[inline]
    pub fn skip(&self, offset: u64) -> u64 {
        let offset = offset.max(self.floor);
        if self.count_above == 0 {
            return offset;
        }
        self.above.range(..=offset).next_back().map_or(offset, |(_, &end)| end.max(offset))
    }

    #[inline]
    pub fn contains(&self, offset: u64) -> bool {
        self.skip(offset) != offset
    }

    /// The settled ranges above the floor, in order.
    pub fn above(&self) -> impl Iterator<Item = Range<u64>> {
        self.above.iter().map(|(&start, &end)| start..end)
    }

    pub fn insert(&mut self, range: Range<u64>) {
        let (mut start, mut end) = (range.start.max(self.floor), range.end);
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.above.range(..=end).next_back()
            && other_end >= start
        {
            self.above.remove(&other_start);
            self.count_above -= other_end - other_start;
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        if start == self.floor {
            self.floor = end;
        } else {
            self.above.insert(start, end);
            self.count_above += end - start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut progress, mut settled) = (Progress::default(), [false; 71]);
            for _ in 0..40 {
                let start = rng.usize(..64);
                let end = start + rng.usize(..6);
                progress.insert(start as u64..end as u64);
                settled[start..end].fill(true);
                for offset in 0..70 {
                    let next = (offset..).find(|&at| !settled[at]).unwrap();
                    assert_eq!(progress.skip(offset as u64), next as u64, "seed {seed}");
                }
                let open = settled.iter().filter(|&&done| !done).count();
                assert_eq!(progress.unsettled(71), open as u64, "seed {seed}");
            }
        }
    }
}
