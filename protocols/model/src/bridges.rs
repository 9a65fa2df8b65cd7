//! Changes to the bridges of a virtual host.

use serde::{Deserialize, Serialize};

use crate::Secret;

/// A change to a bridge. It takes an administrator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BridgeRequest {
    /// Makes or replaces one, with the queues and bindings that it needs.
    /// Gets [`Reply::Put`](crate::Reply::Put).
    Put(Box<NewBridge>),
    /// Pauses or resumes the one of this name.
    Pause(String, bool),
    /// Deletes the one of this name.
    Delete(String),
}

/// A bridge to store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewBridge {
    /// Its name.
    pub name: String,
    /// A random number that tells it from the bridges of other brokers, if it is new.
    pub id: u64,
    /// Its definition as JSON, with passwords.
    pub definition: Secret,
    /// The shovel that it was made from, as JSON without passwords.
    pub shovel: Option<String>,
    /// Whether it comes from the file of bridges.
    pub from_file: bool,
}
