//! The end of the log in memory: the open batch, the uncommitted ones and the latest committed.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;

use super::buffer::{Buffer, blocks, huge_blocks};
use crate::store::disk::BLOCK;
use crate::store::{Chunk, Location, Options, Position};

/// How many sweeps a run stays for after the one in which it was last written.
const KEPT_SWEEPS: u64 = 3;
/// Under a light load each batch is one block and mostly padding, which is not worth the whole
/// budget. Touching that much new memory would also delay the messages in it.
const KEPT_BATCHES: usize = 1024;
/// Until the earlier runs would fill a usual buffer, new ones are smaller, and have no huge pages.
const QUIET_DIVISOR: usize = 4;

/// A buffer and the position of its first byte, which is the first of a block.
pub struct Run {
    /// How many batches end in it.
    pub batches: usize,
    pub start: u64,
    pub buffer: Buffer,
}

impl Run {
    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.buffer.filled().len() as u64
    }

    #[inline]
    pub fn view(&self, location: Location) -> Option<&[u8]> {
        location.within(self.start, self.buffer.filled())
    }

    pub fn chunk(&self) -> Chunk {
        let bytes = self.buffer.share(0..self.buffer.filled().len());
        Chunk { start: Position(self.start), bytes }
    }
}

/// Runs in order. An item never straddles two: a new run starts with a copy of the last one's
/// unfinished block, so positions do not depend on the sizes of buffers.
pub struct Tail {
    pub current: Run,
    /// Each with the sweep in which it was last written.
    earlier: VecDeque<(Run, u64)>,
    /// Where among them to look first.
    last_found: Cell<usize>,
    earlier_bytes: usize,
    earlier_batches: usize,
    free: Vec<Buffer>,
    sweeps: u64,
    buffer_bytes: usize,
    budget_bytes: usize,
}

impl Tail {
    pub fn new(start: u64, options: &Options) -> Self {
        let buffer_bytes = options.buffer_bytes.next_multiple_of(BLOCK);
        Self {
            current: Self::quiet_run(start, buffer_bytes),
            earlier: VecDeque::new(),
            last_found: Cell::new(0),
            earlier_bytes: 0,
            earlier_batches: 0,
            free: Vec::new(),
            sweeps: 0,
            buffer_bytes,
            budget_bytes: options.tail_bytes,
        }
    }

    /// A run for a log that may stay quiet: it takes memory page by page.
    fn quiet_run(start: u64, buffer_bytes: usize) -> Run {
        Run { batches: 0, start, buffer: Buffer::new(blocks(buffer_bytes / QUIET_DIVISOR)) }
    }

    /// The run that holds `location`.
    #[inline]
    pub fn find(&self, location: Location) -> Option<&Run> {
        let position = location.position.0;
        if position >= self.current.start {
            return Some(&self.current);
        }
        let holds = |place: usize| {
            let next = self.earlier.get(place + 1).map_or(&self.current, |(run, _)| run);
            self.earlier
                .get(place)
                .is_some_and(|(run, _)| (run.start..next.start).contains(&position))
        };
        if !holds(self.last_found.get()) {
            let after = self.earlier.partition_point(|(run, _)| run.start <= position);
            self.last_found.set(after.checked_sub(1)?);
        }
        Some(&self.earlier[self.last_found.get()].0)
    }

    /// Starts a run with room for `bytes` more, and returns the one before it.
    pub fn advance(&mut self, bytes: usize) -> &Run {
        let filled = self.current.buffer.filled();
        let (whole, unfinished) = filled.split_at(filled.len() / BLOCK * BLOCK);
        let needed = unfinished.len() + bytes;
        let reused = self.free.pop_if(|buffer| buffer.capacity() >= needed);
        let is_busy = self.earlier_bytes >= self.buffer_bytes;
        let mut buffer = reused.unwrap_or_else(|| match is_busy {
            true => Buffer::new(huge_blocks(needed.max(self.buffer_bytes))),
            false => Buffer::new(blocks(needed.max(self.buffer_bytes / QUIET_DIVISOR))),
        });
        buffer.append(unfinished);
        let run = Run { batches: 0, start: self.current.start + whole.len() as u64, buffer };
        let full = mem::replace(&mut self.current, run);
        self.earlier_bytes += full.buffer.capacity();
        self.earlier_batches += full.batches;
        self.earlier.push_back((full, self.sweeps));
        &self.earlier[self.earlier.len() - 1].0
    }

    /// Lets go of the committed runs that are too old or too many.
    pub fn trim(&mut self, committed: u64) {
        while let Some((Run { mut buffer, batches, .. }, _)) =
            self.earlier.pop_front_if(|(run, sweep)| {
                let surplus =
                    self.earlier_bytes > self.budget_bytes || self.earlier_batches > KEPT_BATCHES;
                run.end() <= committed && (surplus || self.sweeps - *sweep > KEPT_SWEEPS)
            })
        {
            self.earlier_bytes -= buffer.capacity();
            self.earlier_batches -= batches;
            let wanted = self.free.len() * self.buffer_bytes < self.budget_bytes / 2;
            if wanted && buffer.capacity() == self.buffer_bytes && buffer.clear() {
                self.free.push(buffer);
            }
        }
    }

    /// Ages the runs. The log has been unchanged and wholly committed for `quiet_sweeps`.
    pub fn sweep(&mut self, committed: u64, quiet_sweeps: u64) {
        self.sweeps += 1;
        self.trim(committed);
        if quiet_sweeps > KEPT_SWEEPS && self.earlier.is_empty() {
            self.free.clear();
            if !self.current.buffer.filled().is_empty() {
                self.current = Self::quiet_run(committed, self.buffer_bytes);
            }
        }
    }
}
