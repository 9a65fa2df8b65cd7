//! A transaction that is being put together.

use std::time::Duration;

use braidmq_native::wire::field::{produce_request, transaction as field};
use braidmq_native::wire::{put_bytes, put_message, put_nested, put_number, whole_ms};

use crate::{Delivery, Message};

/// Messages to store and deliveries to acknowledge, all or nothing. Nothing is sent until a
/// producer [prepares](crate::Producer::prepare) or [executes](crate::Producer::execute) it.
#[derive(Clone, Debug)]
pub struct Transaction {
    id: String,
    parts: usize,
    encoded: Vec<u8>,
}

impl Transaction {
    /// An empty transaction. Its id, of 1 to 255 bytes, names it in the virtual host; choose one
    /// that a [checker](crate::ProducerOptions::checker) can look up, such as an order's number.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), parts: 0, encoded: Vec::new() }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds a message. A delayed one arrives at the later of its time and the commit.
    pub fn send(&mut self, message: Message<'_>) -> &mut Self {
        self.parts += 1;
        self.encoded.reserve(message.most_bytes());
        message.put(&mut self.encoded, field::MESSAGES);
        self
    }

    /// Adds the acknowledgement of a delivery, which must not be settled in any other way.
    pub fn acknowledge(&mut self, delivery: &Delivery) -> &mut Self {
        self.parts += 1;
        put_message(&mut self.encoded, field::ACKNOWLEDGE, &delivery.consumed());
        self
    }

    /// Sets how long the broker waits for a decision before it asks, and between its questions.
    pub fn check_after(&mut self, wait: Duration) -> &mut Self {
        put_number(&mut self.encoded, field::CHECK_AFTER_MS, whole_ms(wait));
        self
    }

    pub(super) fn weight(&self) -> usize {
        1 + self.parts
    }

    pub(super) fn bytes(&self) -> usize {
        self.id.len() + self.encoded.len()
    }

    /// Appends it to a produce request.
    pub(super) fn put(&self, out: &mut Vec<u8>, commit: bool) {
        put_nested(out, produce_request::TRANSACTIONS, self.bytes(), |out| {
            put_bytes(out, field::ID, self.id.as_bytes());
            out.extend_from_slice(&self.encoded);
            put_number(out, field::COMMIT, commit.into());
        });
    }
}
