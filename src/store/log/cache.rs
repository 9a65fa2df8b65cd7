//! Messages that were loaded from disk.

use std::cell::Cell;
use std::collections::VecDeque;

use crate::store::{Chunk, Location};

/// The most loads kept beyond the latest poll's, since a miss looks at each.
const KEPT_LOADS: usize = 256;
/// How many sweeps a load stays for.
const KEPT_SWEEPS: u64 = 5;

/// The outcome of one load.
pub struct Loaded {
    pub token: u64,
    /// In order, and not overlapping. Every message in them has been checked.
    pub chunks: Vec<Chunk>,
    /// The messages that failed, in order.
    pub damaged: Vec<Location>,
}

struct Kept {
    chunks: Vec<Chunk>,
    damaged: Vec<Location>,
    start: u64,
    end: u64,
    bytes: usize,
    sweep: u64,
}

/// Loads, which leave in the order in which they came.
pub struct Cache {
    loads: VecDeque<Kept>,
    /// How many of the newest loads came since the last trim, and so must stay.
    promised: usize,
    /// The load and the chunk of the last hit.
    hint: Cell<(usize, usize)>,
    /// Where the furthest load ends. A reader that works through a backlog misses beyond it.
    end: u64,
    bytes: usize,
    budget_bytes: usize,
    sweeps: u64,
}

impl Cache {
    pub fn new(budget_bytes: usize) -> Self {
        let (loads, hint) = Default::default();
        Self { loads, promised: 0, hint, end: 0, bytes: 0, budget_bytes, sweeps: 0 }
    }

    pub fn insert(&mut self, chunks: Vec<Chunk>, damaged: Vec<Location>) {
        let (start, end) = match (chunks.first(), chunks.last()) {
            (Some(first), Some(last)) => (first.start.0, last.start.0 + last.bytes.len() as u64),
            _ if damaged.is_empty() => return,
            _ => (0, 0),
        };
        let bytes = chunks.iter().map(|chunk| size_of::<Chunk>() + chunk.bytes.len()).sum();
        self.bytes += bytes;
        self.end = self.end.max(end);
        self.promised += 1;
        self.loads.push_back(Kept { chunks, damaged, start, end, bytes, sweep: self.sweeps });
    }

    pub fn find(&self, location: Location) -> Option<&Chunk> {
        if location.position.0 >= self.end {
            return None;
        }
        let hit = |load: usize, number: usize| {
            let chunk = self.loads.get(load)?.chunks.get(number)?;
            chunk.view(location)?;
            self.hint.set((load, number));
            Some(chunk)
        };
        let search = |(load, kept): (usize, &Kept)| {
            if !(kept.start..kept.end).contains(&location.position.0) {
                return None;
            }
            hit(load, kept.chunks.partition_point(|chunk| chunk.start <= location.position) - 1)
        };
        let (load, number) = self.hint.get();
        hit(load, number)
            .or_else(|| hit(load, number + 1))
            .or_else(|| self.loads.iter().enumerate().rev().find_map(search))
    }

    pub fn is_damaged(&self, location: Location) -> bool {
        self.loads.iter().any(|kept| kept.damaged.binary_search(&location).is_ok())
    }

    /// Ends the promise to the latest loads, and returns to the budget.
    #[inline]
    pub fn trim(&mut self) {
        self.promised = 0;
        while self.bytes > self.budget_bytes || self.loads.len() > KEPT_LOADS {
            self.evict();
        }
    }

    pub fn sweep(&mut self) {
        self.sweeps += 1;
        while self.loads.len() > self.promised && self.sweeps - self.loads[0].sweep > KEPT_SWEEPS {
            self.evict();
        }
    }

    fn evict(&mut self) {
        self.bytes -= self.loads.pop_front().map_or(0, |kept| kept.bytes);
        self.end = self.loads.iter().map(|kept| kept.end).max().unwrap_or(0);
    }
}
