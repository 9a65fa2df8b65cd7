//! A worker's link to the engine, on the same thread or on another.
//!
//! - A worker fills one open batch of commands, and at most two more are with the engine. When the
//!   open batch [is full](EnginePort::is_full) the worker takes no more input from its clients.
//!   That is the back-pressure, and what bounds the channels here.
//! - A worker always takes its events, and gives each batch back: the engine slows down while too
//!   many are out.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use braidmq_model::{Commands, Events};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Clock, Look};
use crate::access::Verdict;
use crate::engine::WorkerKind;

const MOST_UNSPENT_BATCHES: usize = 2;
const FULL_BATCH_BYTES: usize = 1 << 20;
const FULL_BATCH_COMMANDS: usize = 16 << 10;

/// What the engine's side of the ports receives.
#[derive(Debug)]
pub enum ToEngine {
    /// A batch to execute, from the worker with this index.
    Commands(usize, Commands),
    /// A batch that the worker with this index has handled.
    Handled(usize, Events),
    /// Whether a worker on the engine's own thread has more input at hand than it has sent.
    Pressed(bool),
    /// A login is verified.
    Verdict(Box<Verdict>),
    /// The disk has finished something.
    Disk,
    /// Something to read of the engine.
    Look(Look),
    /// All workers have stopped.
    Stop,
    /// A majority of the cluster has synced all below this position.
    Committed(u64),
    /// Until then, no other node can come to lead.
    Lease(Instant),
    /// A worker of another node takes this index, and is reached by this sender.
    Attach(usize, WorkerKind, UnboundedSender<FromEngine>),
    /// So many QoS 0 messages were not sent to a node that is behind.
    Dropped(u64),
    /// This node no longer leads, so the engine ends as it is.
    Resign,
}

/// What the engine's side sends to one port.
#[derive(Debug)]
pub enum FromEngine {
    /// An executed batch, emptied for reuse.
    Spent(Commands),
    /// Events for the worker's connections.
    Events(Events),
}

/// What [`EnginePort::receive`] yields.
#[derive(Debug)]
pub enum Arrival {
    /// The engine has executed a batch, so [`EnginePort::submit`] can send another.
    Room,
    /// Events to handle in order, and then to [recycle](EnginePort::recycle).
    Events(Events),
}

/// A worker's link to the engine.
///
/// The worker's loop: add to [`commands`](Self::commands), call [`submit`](Self::submit), and wait
/// for [`receive`](Self::receive) or, unless the batch [is full](Self::is_full), for its clients.
#[derive(Debug)]
pub struct EnginePort {
    worker: usize,
    clock: Clock,
    open: Commands,
    spare: Vec<Commands>,
    unspent: usize,
    /// What the engine was last told, if it is told.
    is_pressed: Option<bool>,
    to_engine: UnboundedSender<ToEngine>,
    from_engine: UnboundedReceiver<FromEngine>,
}

impl EnginePort {
    /// The port of the worker with index `worker`, and the sender by which the engine reaches it.
    pub fn new(
        worker: usize,
        clock: Clock,
        to_engine: UnboundedSender<ToEngine>,
    ) -> (Self, UnboundedSender<FromEngine>) {
        let (sender, from_engine) = unbounded_channel();
        let (open, spare) = Default::default();
        (
            Self {
                worker,
                clock,
                open,
                spare,
                unspent: 0,
                is_pressed: None,
                to_engine,
                from_engine,
            },
            sender,
        )
    }

    /// Notes that the worker and the engine share a thread.
    pub fn share_thread(&mut self) {
        self.is_pressed = Some(false);
    }

    /// The worker's index, for [`ConnectionId::new`](braidmq_model::ConnectionId::new).
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The clock that the engine goes by.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The open batch. It takes commands even when it is full.
    #[inline]
    pub fn commands(&mut self) -> &mut Commands {
        &mut self.open
    }

    /// Whether the worker must stop taking input until [`submit`](Self::submit) has sent the batch.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.open.messages.len() >= FULL_BATCH_BYTES || self.open.list.len() >= FULL_BATCH_COMMANDS
    }

    /// Sends the open batch, if it holds a command and the engine has room. Otherwise the batch
    /// stays open; try again after [`Arrival::Room`].
    pub fn submit(&mut self) {
        if self.open.list.is_empty() || self.unspent == MOST_UNSPENT_BATCHES {
            return;
        }
        self.unspent += 1;
        let batch = std::mem::replace(&mut self.open, self.spare.pop().unwrap_or_default());
        self.send(ToEngine::Commands(self.worker, batch));
    }

    /// Tells the engine whether more input is at hand, if the two share a thread.
    pub fn set_pressed(&mut self, is_pressed: bool) {
        if self.is_pressed == Some(!is_pressed) {
            self.is_pressed = Some(is_pressed);
            self.send(ToEngine::Pressed(is_pressed));
        }
    }

    /// Waits for the engine; `None` means that it has stopped. Safe to cancel.
    pub async fn receive(&mut self) -> Option<Arrival> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// [`receive`](Self::receive), for a worker that is written as a poll function.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Option<Arrival>> {
        Poll::Ready(ready!(self.from_engine.poll_recv(context)).map(|arrival| match arrival {
            FromEngine::Events(events) => Arrival::Events(events),
            FromEngine::Spent(batch) => {
                self.unspent -= 1;
                // A batch that one huge message stretched is not worth its memory.
                if batch.messages.capacity() <= 4 * FULL_BATCH_BYTES {
                    self.spare.push(batch);
                }
                Arrival::Room
            }
        }))
    }

    /// Gives a handled batch back.
    pub fn recycle(&mut self, events: Events) {
        self.send(ToEngine::Handled(self.worker, events));
    }

    fn send(&self, message: ToEngine) {
        // If the engine has stopped, `receive` says so.
        let _ = self.to_engine.send(message);
    }
}
