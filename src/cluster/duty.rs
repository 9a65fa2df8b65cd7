//! Finding out where this node's clients are served: by an engine of its own, or by the leader's.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, select_ok};
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver as _;
use tokio::sync::mpsc::UnboundedSender;

use super::Cluster;
use super::link::{Hello, Link};
use super::office::{Inheritance, Tenure};
use super::types::{Metrics, io_error};
use crate::server::ToEngine;

const BETWEEN_TRIES: Duration = Duration::from_millis(50);
/// How often a node that finds no leader says why.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// How a node serves its clients, until that ends.
pub enum Duty {
    /// It runs the engine. Once that is dropped, it must call [`Cluster::leave_office`].
    Lead(Box<Tenure>, Inheritance),
    /// It passes commands and events on.
    Forward(Box<Link>),
}

impl Cluster {
    /// Says what serves this node's clients: so many workers, behind these listeners.
    pub fn introduce(
        &self,
        workers: usize,
        endpoints: BTreeMap<String, SocketAddr>,
        is_exposed: bool,
    ) {
        let (id, address) = (self.log.node, self.settings.address.clone());
        self.hello.get_or_init(|| Hello { id, address, workers, endpoints, is_exposed });
    }

    /// Waits until this node leads, or has a link to the one that does.
    pub async fn next_duty(self: &Arc<Self>, to_engine: &UnboundedSender<ToEngine>) -> Duty {
        let mut warned = Instant::now() - BETWEEN_WARNINGS / 2;
        loop {
            let seen = self.metrics();
            if seen.state.is_leader()
                && let Some((tenure, inheritance)) = Tenure::begin(self, to_engine.clone()).await
            {
                return Duty::Lead(Box::new(tenure), inheritance);
            }
            let wait = self.raft.wait(None);
            let is_news = |now: &Metrics| {
                // A new leader is refused its first write until a majority has answered it.
                let is_backed =
                    now.state.is_leader() && now.last_quorum_acked != seen.last_quorum_acked;
                is_backed || now.current_leader.is_some() && now.vote != seen.vote
            };
            let failure = tokio::select! {
                linked = self.link() => match linked {
                    Ok(link) => return Duty::Forward(Box::new(link)),
                    Err(failure) => failure,
                },
                // Whoever is slow to answer no longer matters.
                Ok(_) = wait.metrics(is_news, "a new leader") => continue,
            };
            if warned.elapsed() >= BETWEEN_WARNINGS {
                tracing::warn!("this node has no leader, and serves no clients; {failure}");
                warned = Instant::now();
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }

    /// Waits until this node [is ready](Self::is_ready).
    pub async fn ready(&self) {
        let (mut heard, mut office) = (self.heard.subscribe(), self.office.subscribe());
        let mut metrics = self.raft.metrics();
        while !self.is_ready() {
            tokio::select! {
                _ = heard.changed() => {}
                _ = office.changed() => {}
                Ok(()) = metrics.changed() => {}
            }
        }
    }

    /// Rebuilds the state from what is committed.
    pub async fn leave_office(&self) -> io::Result<()> {
        self.machine.leave_office().await
    }

    /// Tries the leader that Raft has just heard from, or else every node that is known.
    async fn link(self: &Arc<Self>) -> io::Result<Link> {
        let contact = self.metrics().last_leader_contact;
        let is_fresh =
            contact.is_some_and(|at| at.into_inner().elapsed() < super::SHORTEST_ELECTION_WAIT);
        let mut known: BTreeSet<_> = self.likely_leader().into_iter().collect();
        if !is_fresh || known.is_empty() {
            known.extend(self.other_members().into_iter().chain(self.settings.peers.clone()));
            known.extend(self.heard.borrow().nodes.iter().map(|node| node.address.clone()));
        }
        known.remove(&self.settings.address);
        if known.is_empty() {
            return Err(io_error("it knows no other node"));
        }
        let open = |address: String| async move {
            let opened = Link::open(self, address.clone()).await;
            opened.map_err(|error| io_error(format!("{address}: {error}")))
        };
        Ok(select_ok(known.into_iter().map(|address| open(address).boxed())).await?.0)
    }
}
