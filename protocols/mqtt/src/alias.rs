//! Topic aliases (3.3.2.3.4). Each direction has its own, and they end with the connection.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::fault::{Fault, Reason, Result};
use crate::limits;

/// The aliases that the client has set.
#[derive(Debug, Default)]
pub(crate) struct Inbound {
    /// By alias, from 1. An empty topic is an alias that is not set.
    topics: Vec<Box<[u8]>>,
    total_bytes: usize,
}

impl Inbound {
    /// The topic of a PUBLISH that has `alias`, which is not zero. A `topic` that is not empty
    /// sets the alias.
    pub fn resolve(&mut self, alias: u16, topic: &[u8]) -> Result<&[u8]> {
        // MQTT-3.3.2-9
        if alias > limits::INBOUND_ALIASES {
            let text = format!("topic alias {alias} is above {}", limits::INBOUND_ALIASES);
            return Err(Fault::new(Reason::TOPIC_ALIAS_INVALID, text));
        }
        if self.topics.len() < alias.into() {
            self.topics.resize(alias.into(), Box::default());
        }
        let known = &mut self.topics[usize::from(alias) - 1];
        if !topic.is_empty() && **known != *topic {
            let total_bytes = self.total_bytes - known.len() + topic.len();
            if total_bytes > limits::INBOUND_ALIAS_BYTES {
                let text = format!("aliased topics pass {} bytes", limits::INBOUND_ALIAS_BYTES);
                return Err(Fault::new(Reason::QUOTA_EXCEEDED, text));
            }
            (*known, self.total_bytes) = (topic.into(), total_bytes);
        }
        // 3.3.4
        if known.is_empty() {
            return Err(Fault::protocol(format!("topic alias {alias} has not been set")));
        }
        Ok(known)
    }
}

/// The aliases that the broker has set. When all are taken, the oldest gives way.
#[derive(Debug)]
pub(crate) struct Outbound {
    /// By alias, from 1: the topic's hash, and the topic.
    topics: Vec<(u64, Vec<u8>)>,
    capacity: u16,
    next: u16,
}

impl Outbound {
    /// None if the client's Topic Alias Maximum is zero (MQTT-3.1.2-27).
    pub fn new(client_maximum: u16) -> Option<Box<Self>> {
        let capacity = client_maximum.min(limits::OUTBOUND_ALIASES);
        (capacity > 0).then(|| Box::new(Self { topics: Vec::new(), capacity, next: 0 }))
    }

    pub fn find(&self, topic: &[u8]) -> Option<u16> {
        let hash = FixedState::default().hash_one(topic);
        let index = self.topics.iter().position(|known| known.0 == hash && known.1 == topic)?;
        Some(index as u16 + 1)
    }

    /// Gives `topic` an alias, unless it is too long to keep. The caller must tell the client.
    pub fn assign(&mut self, topic: &[u8]) -> Option<u16> {
        if topic.len() > limits::OUTBOUND_ALIAS_BYTES {
            return None;
        }
        let index = self.next;
        self.next = (index + 1) % self.capacity;
        if self.topics.len() == usize::from(index) {
            self.topics.push(Default::default());
        }
        let (hash, known) = &mut self.topics[usize::from(index)];
        *hash = FixedState::default().hash_one(topic);
        topic.clone_into(known);
        Some(index + 1)
    }
}
