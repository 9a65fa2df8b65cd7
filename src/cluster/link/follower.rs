//! The end of a link on a node that does not lead. To the node's workers it stands for the engine.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use braidmq_model::Commands;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::frames::{self, Down, Up};
use super::{PULSE, Welcome};
use crate::cluster::Cluster;
use crate::cluster::network::{Incoming, Outgoing, PATIENCE, Question, Wire};
use crate::cluster::types::{Address, Metrics, io_error};
use crate::server::{FromEngine, ToEngine};

/// How many batches of events may wait for workers. Beyond that, the leader's end holds them.
const UNHANDLED_BATCHES: usize = 64;

/// A link that the leader has accepted.
pub struct Link {
    cluster: Arc<Cluster>,
    wire: Wire,
    leader: Address,
    term: u64,
}

/// What the two directions share.
struct Flow {
    /// For each worker, the emptied batches that it gets back once the engine has executed them.
    sent: Vec<Mutex<VecDeque<Commands>>>,
    room: Semaphore,
}

impl Link {
    /// Links to the node at `address`, or else to the one that it takes for the leader.
    pub(in crate::cluster) async fn open(
        cluster: &Arc<Cluster>,
        mut address: Address,
    ) -> io::Result<Self> {
        for _ in 0..2 {
            let mut wire = Wire::connect(&cluster.keys, &address).await?;
            match wire.ask(&Question::Link(cluster.hello()), PATIENCE).await? {
                Welcome::Linked(term, status) => {
                    cluster.heard.send_replace(status);
                    return Ok(Self { cluster: cluster.clone(), wire, leader: address, term });
                }
                Welcome::Elsewhere(Some(other)) if other != cluster.settings.address => {
                    address = other
                }
                Welcome::Elsewhere(_) => break,
            }
        }
        Err(io_error("it has no leader"))
    }

    /// The leader's address.
    pub fn leader(&self) -> &str {
        &self.leader
    }

    /// Serves the workers behind `ports` until the link ends, and returns why it did.
    pub async fn run(
        mut self,
        inbox: UnboundedReceiver<ToEngine>,
        ports: Vec<UnboundedSender<FromEngine>>,
    ) -> String {
        let sent = ports.iter().map(|_| Mutex::default()).collect();
        let flow = Flow { sent, room: Semaphore::new(UNHANDLED_BATCHES) };
        let (wait, term) = (self.cluster.raft.wait(None), self.term);
        let is_outdated =
            move |now: &Metrics| now.current_term > term && now.current_leader.is_some();
        let Err(cause) = tokio::select! {
            failed = flow.write(&mut self.wire.outgoing, inbox) => failed,
            failed = flow.read(&self.cluster, &mut self.wire.incoming, &ports) => failed,
            _ = wait.metrics(is_outdated, "a new leader") => Err(io_error("another node has taken over")),
        };
        cause.to_string()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cluster.heard.send_modify(|status| status.leader = None);
    }
}

impl Flow {
    async fn write(
        &self,
        outgoing: &mut Outgoing,
        mut inbox: UnboundedReceiver<ToEngine>,
    ) -> io::Result<Infallible> {
        let mut pulse = tokio::time::interval(PULSE);
        pulse.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let message = tokio::select! {
                message = inbox.recv() => message,
                _ = pulse.tick() => {
                    outgoing.send(&Up::Pulse).await?;
                    continue;
                }
            };
            match message {
                Some(ToEngine::Commands(worker, mut commands)) => {
                    let frame = frames::commands_frame(worker, &mut commands);
                    self.sent[worker].lock().expect("no holder panics").push_back(commands);
                    outgoing.send_frame(&frame).await?;
                }
                Some(ToEngine::Handled(..)) => self.room.add_permits(1),
                Some(ToEngine::Stop) | None => return Err(io_error("this node stops")),
                // Only the leader can look at the engine.
                Some(_) => {}
            }
        }
    }

    async fn read(
        &self,
        cluster: &Cluster,
        incoming: &mut Incoming,
        ports: &[UnboundedSender<FromEngine>],
    ) -> io::Result<Infallible> {
        loop {
            match incoming.receive_with_tail(PATIENCE).await? {
                (Down::Pulse(status), _) => drop(cluster.heard.send_replace(status)),
                (Down::Spent(worker), _) => {
                    let spent = self.sent[worker].lock().expect("no holder panics").pop_front();
                    // A worker that has stopped needs no more room.
                    let _ = ports[worker].send(FromEngine::Spent(spent.unwrap_or_default()));
                }
                (Down::Events(worker, list, identifiers), tail) => {
                    let permit = self.room.acquire().await.map_err(io_error)?;
                    let events = frames::events(worker, list, identifiers, tail);
                    if ports[worker].send(FromEngine::Events(events)).is_ok() {
                        permit.forget();
                    }
                }
            }
        }
    }
}
