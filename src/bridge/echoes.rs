//! Tells a bridge's own messages when an MQTT 3.1.1 broker sends them back.
//!
//! If somebody else's equal message is taken for the echo, the echo then passes in its place.

use std::time::{Duration, Instant};

use braidmq_model::{Message, subject};
use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A message is remembered for one to two generations.
const GENERATION: Duration = Duration::from_secs(30);
const GENERATION_MESSAGES: usize = 200_000;

pub struct Echoes {
    /// What the bridge subscribes to.
    filters: Vec<String>,
    /// How many echoes are awaited, by fingerprint. The older generation is first.
    awaited: [HashMap<u64, u32>; 2],
    begun: Instant,
}

fn fingerprint(message: Message<'_>) -> u64 {
    xxh3_64_with_seed(message.body(), xxh3_64(message.subject()))
}

impl Echoes {
    pub fn new(filters: Vec<String>, now: Instant) -> Self {
        Self { filters, awaited: Default::default(), begun: now }
    }

    /// Forgets what is too old or too much. It is called once for each batch.
    pub fn age(&mut self, now: Instant) {
        let age = now - self.begun;
        if age >= GENERATION || self.awaited[1].len() >= GENERATION_MESSAGES {
            let newer = std::mem::take(&mut self.awaited[1]);
            self.awaited[0] = if age < 2 * GENERATION { newer } else { HashMap::default() };
            self.begun = now;
        }
    }

    /// Notes a message as it is sent.
    pub fn expect(&mut self, message: Message<'_>) {
        if self.filters.iter().any(|filter| subject::matches(filter, message.subject())) {
            *self.awaited[1].entry(fingerprint(message)).or_default() += 1;
        }
    }

    /// Whether a message that has come is an echo, which is then awaited no more.
    pub fn take(&mut self, message: Message<'_>) -> bool {
        let print = fingerprint(message);
        self.awaited.iter_mut().any(|awaited| match awaited.get_mut(&print) {
            None => false,
            Some(1) => awaited.remove(&print).is_some(),
            Some(count) => {
                *count -= 1;
                true
            }
        })
    }
}
