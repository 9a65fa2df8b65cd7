//! What a checkpoint's state refers to, and so which files it needs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::store::disk::{Access, Folder};
use crate::store::error::Result;
use crate::store::index::{Page, page_file_name};
use crate::store::log::{Segment, holder};
use crate::store::{Entry, Location};

/// The messages and index pages that must outlive a checkpoint.
///
/// It keeps one position per segment, so its size does not follow the number of messages.
pub struct Pins {
    /// Where each segment starts, and last the committed position. Beyond that, the writer has
    /// yet to say which segment a position lies in.
    bounds: Vec<u64>,
    pinned: Vec<bool>,
    /// The segment of the last pin, where the next one likely is too.
    last: Range<u64>,
    positions: Vec<u64>,
    /// The pages that refer to more than one segment, and how many entries each has lost to trims.
    wide_pages: Vec<(Page, usize)>,
    pub(in crate::store) page_files: BTreeSet<u64>,
}

impl Pins {
    /// Keeps the message at `location`. A length of 0 is ignored.
    #[inline]
    pub fn pin(&mut self, location: Location) {
        if location.length > 0 {
            self.pin_position(location.position.0);
        }
    }

    pub(in crate::store) fn new(segments: &[Arc<Segment>], committed: u64) -> Self {
        let bases = segments.iter().map(|segment| segment.base).filter(|&base| base < committed);
        let bounds: Vec<u64> = bases.chain([committed]).collect();
        let (positions, wide_pages, page_files) = Default::default();
        let pinned = vec![false; bounds.len()];
        Self { bounds, pinned, last: 0..0, positions, wide_pages, page_files }
    }

    #[inline]
    pub(in crate::store) fn pin_entry(&mut self, entry: &Entry) {
        self.pin(entry.message);
        self.pin(entry.overlay);
    }

    pub(in crate::store) fn pin_page(&mut self, page: &Page, trimmed: usize) {
        self.page_files.insert(page.address.file);
        if page.low > page.high {
            return;
        }
        if self.segment_of(page.low).is_some_and(|(_, range)| range.contains(&page.high)) {
            self.pin_position(page.low);
        } else {
            self.wide_pages.push((*page, trimmed));
        }
    }

    #[inline]
    pub(in crate::store) fn pin_position(&mut self, position: u64) {
        if self.last.contains(&position) {
            return;
        }
        if let Some((place, range)) = self.segment_of(position) {
            self.last = range;
            if std::mem::replace(&mut self.pinned[place], true) {
                return;
            }
        }
        self.positions.push(position);
    }

    fn segment_of(&self, position: u64) -> Option<(usize, Range<u64>)> {
        let place = self.bounds.partition_point(|&bound| bound <= position).checked_sub(1)?;
        Some((place, self.bounds[place]..*self.bounds.get(place + 1)?))
    }

    /// Which of `segments` are needed, now that all pinned positions are committed and all pinned
    /// pages written.
    ///
    /// A wide page is read only if its span has a segment that nothing else needs. That segment
    /// is then found needed, or soon removed, so a standing backlog costs few reads.
    pub(super) fn resolve(&self, segments: &[Arc<Segment>], folder: &Folder) -> Result<Vec<bool>> {
        let mut needed = vec![false; segments.len()];
        let place = |position| holder(segments, position);
        self.positions
            .iter()
            .filter_map(|&position| place(position))
            .for_each(|at| needed[at] = true);
        for (page, trimmed) in &self.wide_pages {
            let Some(last) = place(page.high) else { continue };
            if !needed[place(page.low).unwrap_or(0)..=last].contains(&false) {
                continue;
            }
            let file = folder.file(&page_file_name(page.address.file), Access::Buffered)?;
            let entries = page.read(&file)?;
            let locations =
                entries[*trimmed..].iter().flat_map(|entry| [entry.message, entry.overlay]);
            let positions = locations.filter(|at| at.length > 0).map(|at| at.position.0);
            positions.filter_map(place).for_each(|at| needed[at] = true);
        }
        Ok(needed)
    }
}
