//! A queue's index: references into the log, the newest in memory and the rest in pages.
//!
//! An index is never synced for an acknowledgement. A checkpoint holds it as it was, and the
//! records after that checkpoint rebuild the rest.

mod files;
mod page;
mod pages;
mod saving;

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use braidmq_model::{Qos, Timestamp};
use serde::{Deserialize, Serialize};

pub(super) use self::files::{COPIES, PageFile, PageFiles, PageWriter};
pub(super) use self::page::{Address, Page};
pub(super) use self::pages::PageWrite;
pub use self::pages::Pages;
pub use self::saving::MovedPage;
pub(super) use self::saving::owner_key;
use super::checkpoint::live_entries;
use super::error::Result;
use super::{Location, Offset, Position};

/// How many pages ahead of a reader the disk is read, so that the reader need not wait for it.
const LEAD_PAGES: usize = 8;

/// A message's place in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The record that put it in the queue. It never falls within an index.
    pub enqueued: Position,
    /// When it was put there. It never falls within an index.
    pub time: Timestamp,
    /// When it expires.
    pub expires: Timestamp,
    /// The message, which may be far older than the entry.
    pub message: Location,
    /// A head that stands in for the message's own, unless its length is 0.
    pub overlay: Location,
    /// The size of the message's body.
    pub body_length: u32,
    /// A hash of the message's key.
    pub key: u32,
    /// A hash of the message's tag.
    pub tag: u16,
    /// The quality of service that it was published with.
    pub qos: Qos,
}

static BLANK: Entry = Entry {
    enqueued: Position(0),
    time: Timestamp(0),
    expires: Timestamp(0),
    message: Location::LOST,
    overlay: Location::LOST,
    body_length: 0,
    key: 0,
    tag: 0,
    qos: Qos::AtMostOnce,
};

/// The entries from [`first`](Self::first) to [`end`](Self::end). An empty index owns no heap.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index {
    first: u64,
    /// The offset of the first entry in `recent`.
    recent_first: u64,
    recent: VecDeque<Entry>,
    /// The entries from `first` to `recent_first`, if there are any, less the pages that
    /// hold only settled ones. They are [saved](Self::save) apart.
    #[serde(skip)]
    spilled: Option<Box<Spilled>>,
}

#[derive(Debug, Default)]
struct Spilled {
    pages: VecDeque<Page>,
    last_read: Cell<Hint>,
    /// The pages from this offset on have not been saved.
    saved_end: u64,
    /// The first offsets of the pages that have moved since they were saved.
    moved: Vec<u64>,
}

impl Spilled {
    fn new() -> Box<Self> {
        Box::new(Self { pages: VecDeque::with_capacity(1), ..Self::default() })
    }
}

/// A page, and where the cache had it.
#[derive(Clone, Copy, Debug, Default)]
struct Hint {
    address: Address,
    first: u64,
    slot: usize,
}

impl Index {
    /// The offset of the oldest entry, or [`end`](Self::end) if there is none.
    #[inline]
    pub fn first(&self) -> Offset {
        Offset(self.first)
    }

    /// The offset that the next entry gets.
    #[inline]
    pub fn end(&self) -> Offset {
        Offset(self.recent_first + self.recent.len() as u64)
    }

    /// Adds an entry at the end.
    #[inline(always)]
    pub fn push(&mut self, entry: Entry, pages: &mut Pages) {
        if self.recent.len() == self.recent.capacity() {
            self.make_room(pages);
        }
        // `push_back` is not inlined, and would reload the entry from the stack in wider pieces
        // than it was stored in. Such a load waits for all earlier stores, and those to the log miss
        // the cache. The blank is hidden so that it too is copied whole, not stored field by field.
        *self.recent.push_back_mut(*std::hint::black_box(&BLANK)) = entry;
    }

    /// The entry at `offset`. A page that is not cached is read on the caller's thread. If it is
    /// damaged, the entry's message is [lost](Location::LOST).
    ///
    /// # Panics
    /// If the index does not hold `offset`.
    #[inline(always)]
    pub fn get(&self, offset: Offset, pages: &mut Pages) -> Result<Entry> {
        // Both ways give a reference, so that the caller loads only the fields that it uses.
        Ok(*match self.recent.get(offset.0.wrapping_sub(self.recent_first) as usize) {
            Some(entry) => entry,
            None => self.paged(offset.0, pages)?,
        })
    }

    /// Forgets the entries below `floor`. Trim an index to its end before dropping it.
    pub fn trim(&mut self, floor: Offset, pages: &mut Pages) {
        self.first = floor.0.clamp(self.first, self.end().0);
        if self.first >= self.recent_first {
            self.spilled = None;
            self.recent.drain(..(self.first - self.recent_first) as usize);
            self.recent_first = self.first;
            if self.recent.len() * 8 < self.recent.capacity() {
                self.resize(self.recent.len() * 2, pages);
            }
        } else if let Some(spilled) = &mut self.spilled {
            while spilled.pages.pop_front_if(|page| page.end() <= self.first).is_some() {}
        }
    }

    /// About how much of the log its entries refer to, less those in the ordered `settled` ranges.
    pub fn message_bytes(&self, settled: &[Range<u64>]) -> u64 {
        let pages = self.spilled.iter().flat_map(|spilled| &spilled.pages).map(|page| {
            let held = page.first.max(self.first)..page.end();
            let dead = overlapping(settled, held.clone());
            let dead: u64 = dead.map(|it| it.end.min(held.end) - it.start.max(held.start)).sum();
            page.message_bytes * (held.end - held.start - dead) / u64::from(page.entries)
        });
        let recent = live_entries(self.recent_first, &self.recent, settled);
        pages.chain(recent.map(|entry| u64::from(entry.message.length))).sum()
    }

    /// Counts an index that was just deserialized against the budget.
    pub fn restore(&mut self, pages: &mut Pages) {
        pages.resident += self.recent.capacity();
    }

    /// Whether it has memory that a [spill](Self::spill) would free.
    pub fn can_spill(&self) -> bool {
        self.recent.capacity() > 0
    }

    /// Writes out the entries that are in memory, and frees it.
    pub fn spill(&mut self, pages: &mut Pages) {
        while !self.recent.is_empty() {
            self.write_page(pages);
        }
        self.resize(0, pages);
    }

    /// Grows for a reader that may yet keep up. Behind a backlog, one page in memory is enough.
    #[cold]
    fn make_room(&mut self, pages: &mut Pages) {
        let (length, page) = (self.recent.len(), pages.options.page_entries);
        let limit = if self.spilled.is_some() { page } else { pages.options.resident_entries };
        if length < limit {
            let factor = if length < page { 4 } else { 2 };
            return self.resize((length * factor).clamp(1, limit), pages);
        }
        while !self.recent.is_empty() {
            self.write_page(pages);
        }
        self.resize(page, pages);
    }

    fn resize(&mut self, capacity: usize, pages: &mut Pages) {
        pages.resident = pages.resident.saturating_sub(self.recent.capacity());
        self.recent.shrink_to(capacity);
        self.recent.reserve_exact(capacity - self.recent.len());
        pages.resident += self.recent.capacity();
    }

    fn write_page(&mut self, pages: &mut Pages) {
        let count = self.recent.len().min(pages.options.page_entries);
        let page = pages.write(self.recent.range(..count), self.recent_first);
        self.spilled.get_or_insert_with(Spilled::new).pages.push_back(page);
        self.recent.drain(..count);
        self.recent_first += count as u64;
    }

    #[inline(never)]
    fn paged<'a>(&self, offset: u64, pages: &'a mut Pages) -> Result<&'a Entry> {
        if let Some(spilled) = &self.spilled
            && let Hint { address, first, slot } = spilled.last_read.get()
            && let place = offset.wrapping_sub(first) as usize
            && pages.cached(slot, address).is_some_and(|entries| place < entries.len())
            && offset >= self.first
        {
            return Ok(&pages.cached(slot, address).expect("it was just found")[place]);
        }
        self.fetch(offset, pages)
    }

    #[cold]
    fn fetch<'a>(&self, offset: u64, pages: &'a mut Pages) -> Result<&'a Entry> {
        let held = self.first..self.end().0;
        assert!(held.contains(&offset), "offset {offset} is outside the index, {held:?}");
        let spilled = self.spilled.as_ref().expect("pages for the entries not in memory");
        let place = spilled.pages.partition_point(|page| page.first <= offset) - 1;
        let page = &spilled.pages[place];
        let (slot, entries) = pages.fetch(page, spilled.pages.get(place + LEAD_PAGES))?;
        spilled.last_read.set(Hint { address: page.address, first: page.first, slot });
        Ok(&entries[(offset - page.first) as usize])
    }
}

/// Those of the ordered `ranges` that share an offset with `offsets`.
fn overlapping(ranges: &[Range<u64>], offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let near = &ranges[ranges.partition_point(|range| range.end <= offsets.start)..];
    near.iter().take_while(move |range| range.start < offsets.end).cloned()
}
