//! How many of a listener's seats one machine may hold.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use crate::access::source_of;

/// Counts the connections of each machine. It suits a listener with few seats.
pub struct Shares {
    most: usize,
    held: HashMap<IpAddr, Weak<()>>,
}

/// Counts as one of its machine's connections until it is dropped.
pub struct Share(Arc<()>);

impl Shares {
    /// Allows each machine `most` connections.
    pub fn new(most: usize) -> Self {
        Self { most, held: HashMap::new() }
    }

    /// One more for the machine at `address`, unless it has all that it may.
    pub fn take(&mut self, address: IpAddr) -> Option<Share> {
        self.held.retain(|_, held| held.strong_count() > 0);
        let held = self.held.entry(source_of(address)).or_default();
        if held.strong_count() >= self.most {
            return None;
        }
        let share = held.upgrade().unwrap_or_default();
        *held = Arc::downgrade(&share);
        Some(Share(share))
    }
}

impl Share {
    /// How many connections its machine has.
    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}
