//! What a checkpoint's state refers to, and so which files it needs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::store::disk::Folder;
use crate::store::error::Result;
use crate::store::index::{Page, PageFiles};
use crate::store::log::{Segment, holder};
use crate::store::{Entry, Location};

/// The messages and index pages that must outlive a checkpoint.
///
/// It lists what the state holds in memory, so its size follows the state's and not the backlog's.
#[derive(Default)]
pub struct Pins {
    pub(in crate::store) messages: Vec<Location>,
    pub(in crate::store) pages: Vec<PinnedPage>,
    pub(in crate::store) page_files: BTreeSet<u64>,
}

/// A page with at least one live entry.
pub struct PinnedPage {
    pub page: Page,
    /// The offsets of its entries that nobody will read, in order.
    dead: Vec<Range<u64>>,
}

impl Pins {
    /// Keeps the message at `location`. A length of 0 is ignored.
    #[inline]
    pub fn pin(&mut self, location: Location) {
        if location.length > 0 {
            self.messages.push(location);
        }
    }

    #[inline]
    pub(in crate::store) fn pin_entry(&mut self, entry: &Entry) {
        self.pin(entry.message);
        self.pin(entry.overlay);
    }

    pub(in crate::store) fn pin_page(&mut self, page: Page, dead: Vec<Range<u64>>) {
        self.page_files.insert(page.address.file);
        self.pages.push(PinnedPage { page, dead });
    }

    /// Which of `segments` are needed, now that all pinned positions are committed and all pinned
    /// pages written.
    ///
    /// A page that spans segments is read only if one of them is needed by nothing else. That one
    /// is then found needed, or soon removed, so a standing backlog costs few reads.
    pub(super) fn resolve(&self, segments: &[Arc<Segment>], folder: &Folder) -> Result<Vec<bool>> {
        let mut needed = vec![false; segments.len()];
        let mark = |needed: &mut [bool], locations: &[Location]| {
            let places = locations.iter().filter_map(|at| holder(segments, at.position.0));
            places.for_each(|place| needed[place] = true);
        };
        mark(&mut needed, &self.messages);
        let spans = || self.pages.iter().map(|pinned| (pinned, pinned.span(segments)));
        spans().filter(|(_, span)| span.len() == 1).for_each(|(_, span)| needed[span].fill(true));
        let mut files = PageFiles::new(folder.clone());
        for (pinned, span) in spans() {
            if needed[span.clone()].contains(&false) {
                match pinned.locations(&mut files)? {
                    Some(locations) => mark(&mut needed, &locations),
                    None => needed[span].fill(true),
                }
            }
        }
        Ok(needed)
    }
}

impl PinnedPage {
    pub fn is_whole(&self) -> bool {
        self.dead.is_empty()
    }

    /// The places of the segments that its entries may refer to.
    pub fn span(&self, segments: &[Arc<Segment>]) -> Range<usize> {
        match holder(segments, self.page.high) {
            Some(last) => holder(segments, self.page.low).unwrap_or(0)..last + 1,
            None => 0..0,
        }
    }

    /// What its live entries refer to, unless the page is damaged.
    pub fn locations(&self, files: &mut PageFiles) -> Result<Option<Vec<Location>>> {
        let Some(entries) = files.entries(&self.page)? else { return Ok(None) };
        let live = live_entries(self.page.first, &entries, &self.dead);
        let locations = live.flat_map(|entry| [entry.message, entry.overlay]);
        Ok(Some(locations.filter(|location| location.length > 0).collect()))
    }
}

/// Those of `entries`, which start at the offset `first`, that lie in none of the ordered ranges.
pub fn live_entries<'a>(
    first: u64,
    entries: impl IntoIterator<Item = &'a Entry>,
    mut dead: &'a [Range<u64>],
) -> impl Iterator<Item = &'a Entry> {
    (first..).zip(entries).filter_map(move |(offset, entry)| {
        while dead.first().is_some_and(|range| range.end <= offset) {
            dead = &dead[1..];
        }
        dead.first().is_none_or(|range| offset < range.start).then_some(entry)
    })
}
