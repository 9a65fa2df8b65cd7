//! A page: consecutive entries of one index, written once.
//!
//! It is a series of postcard-encoded [`Delta`]s with no header. Its size and checksum are in the
//! reference to it, so a write that was lost or misplaced is caught too.

use braidmq_model::{Qos, Timestamp};
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::store::disk::File;
use crate::store::error::Result;
use crate::store::format::checksum;
use crate::store::{Location, Position};

pub const PAGE_FILE_PREFIX: &str = "pages-";

pub fn page_file_name(file: u64) -> String {
    format!("{PAGE_FILE_PREFIX}{file:08}")
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Address {
    pub file: u64,
    pub offset: u64,
}

/// A reference to a page.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Page {
    pub address: Address,
    pub bytes: u32,
    pub checksum: u32,
    /// The offset of its first entry.
    pub first: u64,
    /// The lowest and the highest position of a message or an overlay that it refers to.
    pub low: u64,
    pub high: u64,
}

/// An entry, with its large numbers as differences, which makes most of them a byte or two.
#[derive(Serialize, Deserialize)]
struct Delta {
    /// These three count from the entry before, or from 0 in the first.
    enqueued: u64,
    time: u64,
    expires: i64,
    /// Counts back from `enqueued`.
    message: i64,
    length: u32,
    overlay: Location,
    body_length: u32,
    key: u32,
    tag: u16,
    qos: Qos,
}

impl Delta {
    fn between(before: &Entry, entry: &Entry) -> Self {
        Self {
            enqueued: entry.enqueued.0.wrapping_sub(before.enqueued.0),
            time: entry.time.0.wrapping_sub(before.time.0),
            expires: entry.expires.0.wrapping_sub(before.expires.0) as i64,
            message: entry.enqueued.0.wrapping_sub(entry.message.position.0) as i64,
            length: entry.message.length,
            overlay: entry.overlay,
            body_length: entry.body_length,
            key: entry.key,
            tag: entry.tag,
            qos: entry.qos,
        }
    }

    fn after(self, before: &Entry) -> Entry {
        let Self { length, overlay, body_length, key, tag, qos, .. } = self;
        let enqueued = Position(before.enqueued.0.wrapping_add(self.enqueued));
        let time = Timestamp(before.time.0.wrapping_add(self.time));
        let expires = Timestamp(before.expires.0.wrapping_add_signed(self.expires));
        let position = Position(enqueued.0.wrapping_sub(self.message as u64));
        let message = Location { position, length };
        Entry { enqueued, time, expires, message, overlay, body_length, key, tag, qos }
    }
}

impl Page {
    /// More than the longest encoding of a [`Delta`].
    const ENTRY_BYTES: usize = 96;

    /// Appends to `out` the page of `entries`, which will lie at `address`.
    pub fn encode<'a>(
        entries: impl ExactSizeIterator<Item = &'a Entry>,
        first: u64,
        address: Address,
        out: &mut Vec<u8>,
    ) -> Self {
        let (start, mut end) = (out.len(), out.len());
        out.resize(start + entries.len() * Self::ENTRY_BYTES, 0);
        let (mut before, mut low, mut high) = (&Entry::default(), u64::MAX, 0);
        for entry in entries {
            let delta = Delta::between(before, entry);
            end += postcard::to_slice(&delta, &mut out[end..]).expect("room for an entry").len();
            for location in [entry.message, entry.overlay] {
                if location.length > 0 {
                    (low, high) = (low.min(location.position.0), high.max(location.position.0));
                }
            }
            before = entry;
        }
        out.truncate(end);
        let (bytes, checksum) = ((end - start) as u32, checksum([&out[start..]]));
        Self { address, bytes, checksum, first, low, high }
    }

    /// The entries in `bytes`, if those are this page.
    pub fn decode(&self, mut bytes: &[u8]) -> Option<Vec<Entry>> {
        if checksum([bytes]) != self.checksum {
            return None;
        }
        // An entry takes at least a byte for each of its 11 numbers.
        let (mut entries, mut entry) = (Vec::with_capacity(bytes.len() / 11), Entry::default());
        while !bytes.is_empty() {
            let delta: Delta;
            (delta, bytes) = postcard::take_from_bytes(bytes).ok()?;
            entry = delta.after(&entry);
            entries.push(entry);
        }
        Some(entries)
    }

    pub fn read(&self, file: &File) -> Result<Vec<Entry>> {
        let (mut bytes, offset) = (vec![0; self.bytes as usize], self.address.offset);
        let length = file.read(offset, &mut bytes)?;
        self.decode(&bytes[..length]).ok_or_else(|| {
            file.damaged(format_args!("the index page at byte {offset} fails its checksum"))
        })
    }
}
