//! Bridges, of which there is a [bounded](crate::engine::limits::BRIDGES) number.

use std::sync::Arc;

use super::{Cursor, Inspector, Scope, Slice};
use crate::bridge::StoredBridge;

/// A bridge, with its secrets.
#[derive(Clone, Debug)]
pub struct BridgeFacts {
    /// Its virtual host.
    pub vhost: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
    /// What is stored of it.
    pub stored: Arc<StoredBridge>,
    /// How many messages it has yet to send, or to have confirmed.
    pub lag: u64,
}

impl Inspector<'_> {
    /// The bridges of all virtual hosts.
    pub fn all_bridges(self) -> Vec<BridgeFacts> {
        let all = self.0.state.vhosts.iter().flat_map(|(id, vhost)| {
            vhost.bridges.iter().map(move |(name, stored)| BridgeFacts {
                vhost: vhost.name.clone(),
                name: name.clone(),
                stored: stored.clone(),
                lag: self.0.bridge_lag(id, name, &stored.definition),
            })
        });
        all.collect()
    }

    /// Lists bridges.
    pub fn bridges(self, scope: &Scope, _: &Cursor) -> Slice<BridgeFacts> {
        let mut items = self.all_bridges();
        items.retain(|it| scope.vhosts.contains(&*it.vhost));
        items.retain(|it| scope.name.as_ref().is_none_or(|name| **name == *it.name));
        Slice { items, next: None }
    }
}
