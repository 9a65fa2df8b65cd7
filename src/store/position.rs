//! Places in the log and in an index.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A place in the log. It is logical, permanent and never 0, and later appends get higher ones.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Position(pub u64);

/// The number of an entry in its index, counted from 0.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Offset(pub u64);

/// Where a message lies in the log. A length of 0 stands for no message.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Location {
    /// The message's first byte.
    pub position: Position,
    /// Its size in bytes.
    pub length: u32,
}

impl Location {
    /// Stands for a message whose place is unknown, because its index page is damaged.
    pub const LOST: Self = Self { position: Position(0), length: 1 };

    #[inline]
    pub(super) fn end(self) -> u64 {
        self.position.0 + u64::from(self.length)
    }

    /// The message, if it lies within `bytes`, which begin at position `start`.
    #[inline]
    pub(super) fn within(self, start: u64, bytes: &[u8]) -> Option<&[u8]> {
        let at = usize::try_from(self.position.0.checked_sub(start)?).ok()?;
        bytes.get(at..)?.get(..self.length as usize)
    }
}

/// A run of the log in memory, in which position `p` lies at `p - start`.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// The position of the first byte.
    pub start: Position,
    /// The bytes, shared with the log.
    pub bytes: Bytes,
}

impl Chunk {
    /// The message at `location`, if this chunk holds it.
    #[inline]
    pub fn view(&self, location: Location) -> Option<&[u8]> {
        location.within(self.start.0, &self.bytes)
    }
}
