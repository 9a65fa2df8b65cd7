//! When a checkpoint is worth its cost.

use braidmq_model::Timestamp;

use crate::store::Options;

/// The log grows by at least this many times the state's size between checkpoints.
const LOG_PER_STATE: u64 = 8;
/// Each so many bytes of state put off a checkpoint by time for another millisecond.
const STATE_BYTES_PER_MS: u64 = 4 << 10;
/// How long a checkpoint waits while the disk is nearly full.
const HURRIED_MS: u64 = 200;

pub struct Schedule {
    /// While the disk is nearly full, how far the log may grow between checkpoints.
    pub hurried_bytes: Option<u64>,
    /// Whether compaction needs more checkpoints.
    unfinished: bool,
    interval_bytes: u64,
    interval_ms: u64,
    /// The positions of the last two checkpoints begun.
    older: u64,
    newer: u64,
    state_bytes: u64,
    under_way: usize,
    /// The first tick after the last checkpoint.
    resting_since: Option<Timestamp>,
}

impl Schedule {
    pub fn new(position: u64, state_bytes: usize, options: &Options) -> Self {
        Self {
            interval_bytes: options.checkpoint_bytes as u64,
            interval_ms: options.checkpoint_ms,
            hurried_bytes: None,
            unfinished: false,
            older: 0,
            newer: position,
            state_bytes: state_bytes as u64,
            under_way: 0,
            resting_since: None,
        }
    }

    /// By time, checkpoints are due until both generations cover all of the log's content, since
    /// only then is every dead file gone.
    #[inline]
    pub fn is_due(&self, now: Timestamp, content_end: u64) -> bool {
        let (bytes, ms) = match self.hurried_bytes {
            None => (self.interval_bytes.max(self.state_bytes * LOG_PER_STATE), self.interval_ms),
            Some(bytes) => (bytes.max(self.state_bytes), HURRIED_MS),
        };
        let ms = ms + self.state_bytes / STATE_BYTES_PER_MS;
        let waited = self.resting_since.is_some_and(|since| now.since(since) >= ms);
        !self.is_under_way()
            && (content_end >= self.newer + bytes
                || waited && (content_end > self.older || self.unfinished))
    }

    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.under_way > 0
    }

    pub fn state_bytes(&self) -> u64 {
        self.state_bytes
    }

    pub fn tick(&mut self, now: Timestamp) {
        if !self.is_under_way() {
            // The clock may have been set back.
            self.resting_since = Some(self.resting_since.map_or(now, |since| since.min(now)));
        }
    }

    pub fn begin(&mut self, position: u64, state_bytes: usize) {
        (self.older, self.newer) = (self.newer, position);
        self.state_bytes = state_bytes as u64;
        self.under_way += 1;
        self.resting_since = None;
    }

    pub fn finish(&mut self, unfinished: bool) {
        self.unfinished = unfinished;
        self.under_way -= 1;
    }
}
