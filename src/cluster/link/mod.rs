//! The link by which another node's workers reach the leader's engine.
//!
//! - It carries whole batches of commands and events. Each worker of the node is one more worker of
//!   the engine, so sockets, TLS and the protocols' encoding stay on the node.
//! - Nothing is sent twice. When a link ends, so do all of that node's connections, on both sides.
//! - The engine never waits for a link.

mod follower;
mod frames;
mod leader;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::follower::Link;
pub use self::leader::serve;
use super::Status;
use super::types::{Address, NodeId};

/// How often each side shows that it is there.
const PULSE: Duration = Duration::from_millis(500);

/// What a node tells the leader of itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hello {
    pub id: NodeId,
    pub address: Address,
    pub workers: usize,
    pub endpoints: BTreeMap<String, SocketAddr>,
    /// Whether other machines can reach any of those.
    pub is_exposed: bool,
}

/// The answer to a [`Hello`].
#[derive(Serialize, Deserialize)]
enum Welcome {
    /// It leads, in this term, and the cluster stands so.
    Linked(u64, Status),
    /// It does not, and this may be the node that does.
    Elsewhere(Option<Address>),
}
