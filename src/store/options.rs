//! The store's sizes and intervals.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// How many segments a disk should hold at least.
const LEAST_SEGMENTS: u64 = 32;

/// Sizes and intervals. None is part of the format, so a folder opens under any of them.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of a segment file. A larger batch gets a larger one.
    pub segment_bytes: usize,
    /// How many dead segment files a busy log keeps for reuse.
    pub spare_segments: usize,
    /// The size of one buffer of the log. One read from it has half as much.
    pub buffer_bytes: usize,
    /// How much of the committed log stays in memory for readers that keep up.
    pub tail_bytes: usize,
    /// How much that was loaded from disk stays in memory.
    pub read_cache_bytes: usize,
    /// The most entries in an index page.
    pub page_entries: usize,
    /// How many entries an index holds in memory before it starts to write pages.
    pub resident_entries: usize,
    /// The memory of all indexes together, above which they should spill.
    pub index_bytes: usize,
    /// The memory for index pages that were read back.
    pub page_cache_bytes: usize,
    /// The size at which a file of pages is closed.
    pub page_file_bytes: usize,
    /// The size of a page of the engine's state, unless one item is larger.
    pub leaf_bytes: usize,
    /// How much of its state the engine saves in one turn, besides what it changes.
    pub slice_bytes: usize,
    /// How much the log grows between checkpoints of a small state.
    pub checkpoint_bytes: usize,
    /// How long a small state that has changed waits for its checkpoint.
    pub checkpoint_ms: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 * MIB,
            spare_segments: 6,
            buffer_bytes: 2 * MIB,
            tail_bytes: 48 * MIB,
            read_cache_bytes: 64 * MIB,
            page_entries: 1024,
            resident_entries: 32 * 1024,
            index_bytes: 48 * MIB,
            page_cache_bytes: 16 * MIB,
            page_file_bytes: 16 * MIB,
            leaf_bytes: 32 * KIB,
            slice_bytes: 128 * KIB,
            checkpoint_bytes: 128 * MIB,
            checkpoint_ms: 3000,
        }
    }
}

impl Options {
    /// Makes the files smaller if a disk of `total_bytes` would hold too few of them.
    pub(super) fn fitted_to(mut self, total_bytes: u64) -> Self {
        let fitting = usize::try_from(total_bytes / LEAST_SEGMENTS).unwrap_or(usize::MAX);
        // A power of two, so that the size does not follow a disk whose own size wavers.
        let fitting = 1 << fitting.max(MIB).ilog2();
        if fitting < self.segment_bytes {
            self.segment_bytes = fitting;
            self.page_file_bytes = self.page_file_bytes.min(fitting / 4);
            self.checkpoint_bytes = self.checkpoint_bytes.min(2 * fitting);
        }
        self
    }

    /// Makes the caches smaller if they would take over a quarter of a memory budget.
    pub fn within_memory(mut self, budget_bytes: u64) -> Self {
        // The log keeps up to half as much as its tail in buffers that wait to be used again.
        let spare_bytes = self.tail_bytes / 2;
        let caches = [
            &mut self.tail_bytes,
            &mut self.read_cache_bytes,
            &mut self.index_bytes,
            &mut self.page_cache_bytes,
        ];
        let total = (caches.iter().map(|bytes| **bytes).sum::<usize>() + spare_bytes) as u64;
        for bytes in caches.into_iter().filter(|_| total > budget_bytes / 4) {
            *bytes = (*bytes as u64 * (budget_bytes / 4) / total) as usize;
        }
        self
    }

    /// Sizes so small that a short test reaches every path.
    pub fn tiny() -> Self {
        Self {
            segment_bytes: 64 * KIB,
            spare_segments: 3,
            buffer_bytes: 16 * KIB,
            tail_bytes: 32 * KIB,
            read_cache_bytes: 16 * KIB,
            page_entries: 8,
            resident_entries: 16,
            index_bytes: 8 * KIB,
            page_cache_bytes: 2 * KIB,
            page_file_bytes: KIB,
            leaf_bytes: 512,
            slice_bytes: 128,
            checkpoint_bytes: 96 * KIB,
            checkpoint_ms: 1000,
        }
    }
}
