//! What the broker sends once per message: receipts and deliveries.

use super::field::{delivery, produce_response, receipt};
use super::{Fields, Malformed, put_nested, put_number};
use crate::v1::Receipt;

/// Appends a receipt to a produce response.
#[inline]
pub fn put_receipt(out: &mut Vec<u8>, value: Receipt) {
    put_nested(out, produce_response::RECEIPTS, 0, |out| {
        put_number(out, receipt::SEQUENCE, value.sequence);
        put_number(out, receipt::ID, value.id);
        put_number(out, receipt::OUTCOME, value.outcome as u64);
        put_number(out, receipt::DUE_MS, value.due_ms);
    });
}

/// Reads an encoded receipt.
#[inline]
pub fn read_receipt(encoded: &[u8]) -> Result<Receipt, Malformed> {
    let mut read = Receipt::default();
    for field in Fields::new(encoded) {
        let field = field?;
        match field.number {
            receipt::SEQUENCE => read.sequence = field.varint()?,
            receipt::ID => read.id = field.varint()?,
            receipt::OUTCOME => read.outcome = field.varint()? as i32,
            receipt::DUE_MS => read.due_ms = field.varint()?,
            _ => {}
        }
    }
    Ok(read)
}

/// The schema's `Delivery`, borrowed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delivery<'a> {
    /// The number that settles it on its stream.
    pub lease: u64,
    /// The message's id in the broker.
    pub id: u64,
    /// Which of the topic's queues it is from.
    pub queue: u32,
    /// Its place in that queue.
    pub offset: u64,
    /// How many of its deliveries to this group have failed or timed out, up to 255.
    pub failures: u32,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// When the broker took it in, in milliseconds since the Unix epoch.
    pub time_ms: u64,
    /// The message, for [`Message::read`](super::Message::read).
    pub message: &'a [u8],
}

impl<'a> Delivery<'a> {
    /// Reads an encoded delivery, without looking into its message.
    #[inline]
    pub fn read(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let mut read = Self::default();
        for field in Fields::new(encoded) {
            let field = field?;
            match field.number {
                delivery::LEASE => read.lease = field.varint()?,
                delivery::ID => read.id = field.varint()?,
                delivery::QUEUE => read.queue = field.varint()? as u32,
                delivery::OFFSET => read.offset = field.varint()?,
                delivery::FAILURES => read.failures = field.varint()? as u32,
                delivery::REDELIVERED => read.redelivered = field.varint()? != 0,
                delivery::TIME_MS => read.time_ms = field.varint()?,
                delivery::MESSAGE if read.message.is_empty() => read.message = field.bytes()?,
                delivery::MESSAGE => return Err(Malformed::Repeated(field.number)),
                _ => {}
            }
        }
        Ok(read)
    }
}
