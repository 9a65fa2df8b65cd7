//! The start of every body, and messages that are encoded once and stamped for each sending.
//!
//! ```text
//! due: u64, in nanoseconds since the run began | sequence: u40 | stream: u24    (little-endian)
//! ```

use bytes::BytesMut;

use super::plan::SUBTOPIC_DIGITS;
use super::{Plan, Result};

/// Says which message this is, and when it was meant to be sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub due_ns: u64,
    pub sequence: u64,
    pub stream: u32,
}

impl Stamp {
    pub const BYTES: usize = 16;
    pub const SEQUENCES: u64 = 1 << 40;

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*body.first_chunk()?);
        let sequence = (bits >> 64) as u64 % Self::SEQUENCES;
        Some(Self { due_ns: bits as u64, sequence, stream: (bits >> 104) as u32 })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let id = self.sequence + u64::from(self.stream) * Self::SEQUENCES;
        (u128::from(id) << 64 | u128::from(self.due_ns)).to_le_bytes()
    }
}

/// A body with room for a stamp. It is noise, so that compression gains a broker nothing.
pub(super) fn body(plan: &Plan) -> Vec<u8> {
    let mut body = vec![0; plan.size as usize];
    fastrand::fill(&mut body);
    body
}

/// A message as it goes on the wire.
pub(super) struct Template {
    pub bytes: Vec<u8>,
    pub stamp_offset: usize,
    /// Where its topic or routing key ends.
    pub topic_end: usize,
}

impl Template {
    /// Appends a copy with `stamp` and the subtopic whose turn it is, and returns the copy.
    #[inline]
    pub fn put<'a>(&self, plan: &Plan, stamp: Stamp, output: &'a mut BytesMut) -> &'a mut [u8] {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        let copy = &mut output[start..];
        copy[self.stamp_offset..][..Stamp::BYTES].copy_from_slice(&stamp.to_bytes());
        if let Some(subtopics) = plan.subtopics {
            let mut number = (stamp.sequence % u64::from(subtopics)) as u32;
            for digit in copy[self.topic_end - SUBTOPIC_DIGITS..self.topic_end].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        }
        copy
    }
}

/// One stream's messages, in whatever form a protocol prepares them.
pub(super) struct Variants<T> {
    wanted: T,
    unwanted: Option<T>,
}

impl<T> Variants<T> {
    /// `prepare` is told whether the filter is to select the message.
    pub fn new(plan: &Plan, mut prepare: impl FnMut(bool) -> Result<T>) -> Result<Self> {
        Ok(Self {
            wanted: prepare(true)?,
            unwanted: plan.filter.map(|_| prepare(false)).transpose()?,
        })
    }

    #[inline]
    pub fn pick(&self, plan: &Plan, sequence: u64) -> &T {
        self.unwanted
            .as_ref()
            .filter(|_| plan.wanted_rank(sequence).is_none())
            .unwrap_or(&self.wanted)
    }
}
