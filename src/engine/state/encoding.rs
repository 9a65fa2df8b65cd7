//! Records as bytes.
//!
//! A record is in postcard, except for the one that almost every message needs: its entry into one
//! queue, with no overlay and no time to live. That has a fixed layout, which costs far less.
//!
//! ```text
//! 0      1          9        13            17    21    23    24      28
//! | 0xFF | position | length | body length | key | tag | QoS | queue |      (little-endian)
//! ```

use braidmq_model::Qos;
use smallvec::smallvec;

use super::{QueueId, Record, Reference};
use crate::store::{Location, Position};

/// In postcard this would begin the number of a variant above 126.
const PLAIN_ENQUEUE: u8 = 0xFF;
const PLAIN_ENQUEUE_BYTES: usize = 28;

impl Record {
    pub fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a record serializes");
    }

    /// The short form of [`Record::Enqueue`], if it has one.
    #[inline(always)]
    pub fn plain_enqueue(
        reference: &Reference,
        queues: &[QueueId],
    ) -> Option<[u8; PLAIN_ENQUEUE_BYTES]> {
        let (
            &Reference { message, overlay: None, body_length, ttl_ms: None, key, tag, qos },
            &[queue],
        ) = (reference, queues)
        else {
            return None;
        };
        let mut bytes = [PLAIN_ENQUEUE; PLAIN_ENQUEUE_BYTES];
        bytes[1..9].copy_from_slice(&message.position.0.to_le_bytes());
        bytes[9..13].copy_from_slice(&message.length.to_le_bytes());
        bytes[13..17].copy_from_slice(&body_length.to_le_bytes());
        bytes[17..21].copy_from_slice(&key.to_le_bytes());
        bytes[21..23].copy_from_slice(&tag.to_le_bytes());
        bytes[23] = qos as u8;
        bytes[24..].copy_from_slice(&queue.0.to_le_bytes());
        Some(bytes)
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let [PLAIN_ENQUEUE, fields @ ..] = bytes else { return postcard::from_bytes(bytes) };
        // Postcard stores an array of bytes as it is.
        let (position, length, body_length, key, tag, qos, queue) = postcard::from_bytes(fields)?;
        let reference = Reference {
            message: Location {
                position: Position(u64::from_le_bytes(position)),
                length: u32::from_le_bytes(length),
            },
            overlay: None,
            body_length: u32::from_le_bytes(body_length),
            ttl_ms: None,
            key: u32::from_le_bytes(key),
            tag: u16::from_le_bytes(tag),
            qos: Qos::from_level(qos).ok_or(postcard::Error::DeserializeBadEnum)?,
        };
        Ok(Self::Enqueue(reference, smallvec![QueueId(u32::from_le_bytes(queue))]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_form_reads_back_as_the_same_record() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..100 {
            let reference = Reference {
                message: Location { position: Position(rng.u64(..)), length: rng.u32(..) },
                body_length: rng.u32(..),
                key: rng.u32(..),
                tag: rng.u16(..),
                qos: Qos::from_level(rng.u8(..3)).unwrap(),
                ..Reference::default()
            };
            let queue = QueueId(rng.u32(..));
            let short = Record::plain_enqueue(&reference, &[queue]).unwrap();
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            Record::Enqueue(reference, smallvec![queue]).encode(&mut expected);
            Record::decode(&short).unwrap().encode(&mut found);
            assert_eq!(found, expected);
            assert!(
                Record::plain_enqueue(&Reference { ttl_ms: Some(1), ..reference }, &[queue])
                    .is_none()
            );
        }
    }
}
