//! A cluster of nodes on openraft, with the commit log as its log. `docs/cluster.md` is the manual.
//!
//! ```text
//!  clients    workers --link--> workers --> engine --batches--> Raft --> the log of each member
//!           (any node)         (the leader)    ^------committed---'
//! ```
//!
//! - The engine runs on the leader alone, for one [`office`] at a time. Other members apply what is
//!   committed to a state of their own, so that any voter can take over at once.
//! - A node's clients stay connected for one [`Duty`]. To them its end is like a broker's restart.

mod changes;
mod duty;
mod formation;
mod link;
mod machine;
mod mending;
mod network;
mod office;
mod relay;
mod start;
mod status;
mod steward;
mod storage;
mod types;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Mutex, mpsc, watch};

pub use self::changes::ChangeError;
pub use self::duty::Duty;
use self::formation::Standing;
use self::link::Hello;
use self::machine::Machine;
use self::network::Keys;
use self::office::Office;
pub use self::relay::Relayed;
pub use self::start::Node;
pub use self::status::{Role, Status};
use self::storage::{DataFolder, RaftLog};
pub use self::storage::{belongs_to_cluster, leave_cluster};
use self::types::{Address, Metrics, Raft, io_error};
use crate::store::StoreError;

/// A follower that hears nothing stands for election after this, and a random time between the two.
const LONGEST_ELECTION_WAIT: Duration = Duration::from_millis(600);
const SHORTEST_ELECTION_WAIT: Duration = Duration::from_millis(300);

/// How a node finds its cluster.
#[derive(Clone)]
pub struct Settings {
    /// The host and port by which other nodes reach this one.
    pub address: String,
    /// Where it listens for them, if not at `address`.
    pub listen: Option<String>,
    /// The first voters, in order, or some members for a node that comes later.
    pub peers: Vec<String>,
    /// What all nodes share.
    pub secret: String,
    /// How much of the log is kept for members that fall behind.
    pub kept_log_bytes: u64,
}

/// Why a node did not start, or did not go on.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// Its address is taken, or is not this machine's.
    #[error("cannot listen for the cluster on {0}: {1}")]
    Listen(String, io::Error),
    /// A node that comes later must start empty.
    #[error(
        "{0} holds a single node's data: empty it, or list this node in --peers to found a cluster on it"
    )]
    HasData(PathBuf),
    /// Its disk has failed, or holds what this build cannot read.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Raft has stopped.
    #[error("this node cannot go on: {0}")]
    Stopped(#[from] io::Error),
}

/// This node's part in its cluster.
pub struct Cluster {
    settings: Settings,
    keys: Keys,
    folder: DataFolder,
    log: RaftLog,
    machine: Machine,
    raft: Raft,
    /// Set before the first duty.
    hello: OnceLock<Hello>,
    /// Set while the engine runs here and takes commands.
    office: watch::Sender<Option<Arc<Office>>>,
    /// What the leader said last.
    heard: watch::Sender<Status>,
    relayed: mpsc::Sender<Relayed>,
    /// Held during a change of members.
    changing: Mutex<()>,
    /// Held while a snapshot comes in. It counts those in a row that were refused as damaged.
    receiving: Mutex<u32>,
}

impl Cluster {
    /// Whether the engine runs on this node.
    pub fn leads(&self) -> bool {
        self.office().is_some()
    }

    /// Whether this node's clients reach an engine that has a majority behind it.
    pub fn is_ready(&self) -> bool {
        match self.office() {
            Some(office) => office.has_lease(&self.metrics()),
            None => self.heard.borrow().leader.is_some(),
        }
    }

    fn office(&self) -> Option<Arc<Office>> {
        self.office.borrow().clone()
    }

    fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    fn hello(&self) -> Hello {
        self.hello.get().cloned().unwrap_or_default()
    }

    async fn standing(&self) -> io::Result<Standing> {
        Ok(Standing {
            id: self.log.node,
            is_empty: !self.raft.is_initialized().await.map_err(io_error)?,
            was_damaged: !self.folder.damaged_copies().map_err(io_error)?.is_empty(),
            peers: self.settings.peers.clone(),
            members: self.metrics().membership_config.nodes().map(|(id, _)| *id).collect(),
        })
    }

    fn other_members(&self) -> Vec<Address> {
        let all: BTreeSet<_> =
            self.metrics().membership_config.nodes().map(|(_, at)| at.clone()).collect();
        all.into_iter().filter(|address| *address != self.settings.address).collect()
    }

    /// The leader by what Raft has heard.
    fn likely_leader(&self) -> Option<Address> {
        let metrics = self.metrics();
        metrics.membership_config.get_node(&metrics.current_leader?).cloned()
    }
}
