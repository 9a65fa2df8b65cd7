//! A socket worker: one task that serves many connections.
//!
//! - A turn writes the engine's events, reads the sockets that are ready, and submits one batch of
//!   commands. It reads the clock once for all of that, and once after each read.
//! - A ready socket gets one read, and then goes to the back of the line.
//! - An idle connection has no task, timer or buffer. Bytes pass through the worker's two buffers,
//!   and a connection keeps only what is left over.

mod backlog;
mod connection;
mod grouping;
mod protocol;
mod reading;
mod sockets;
mod window;
mod writing;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use braidmq_model::{ConnectionId, Events, Interruption, Peer, Turn};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Interval, MissedTickBehavior};

use self::backlog::Load;
use self::connection::Connection;
use self::grouping::Grouping;
pub use self::protocol::Protocol;
use self::reading::InputBudget;
use self::sockets::{Watch, wake_after_io};
use super::transport::Transport;
use super::{Arrival, EnginePort, Moment};

const TICK: Duration = Duration::from_millis(250);
/// How long connections get to take their last bytes when the broker stops.
const STOPPING_MS: u64 = 5_000;

/// How many newcomers join per batch of commands. This paces a reconnect storm by the engine's own
/// speed, and leaves most of each batch to the clients that are connected.
const BATCH_NEWCOMERS: usize = 64;

// What one turn takes on. The rest waits for the next, after the engine has had its own.
const TURN_EVENT_BATCHES: usize = 64;
const TURN_READS: usize = 512;
const TURN_READ_BYTES: usize = 512 << 10;
const TURN_TICKS: usize = 1024;

/// A client that a listener hands to a worker.
pub struct Newcomer {
    /// Its socket, in non-blocking mode.
    pub socket: std::net::TcpStream,
    /// How bytes are carried on that socket.
    pub transport: Transport,
    /// What it speaks.
    pub protocol: Protocol,
    /// Its address, and the name in its certificate.
    pub peer: Box<Peer>,
    /// Its place under the limit on connections.
    pub permit: OwnedSemaphorePermit,
}

/// Serves clients until `newcomers` is closed, and then ends their connections. `input_bytes` is
/// the worker's part of the memory budget for partly received input.
pub async fn run(port: EnginePort, newcomers: mpsc::Receiver<Newcomer>, input_bytes: u64) {
    let mut watch = match Watch::new() {
        Ok(watch) => watch,
        Err(error) => return tracing::error!(%error, "cannot watch sockets"),
    };
    let mut ticker = tokio::time::interval(TICK);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut worker = Worker {
        connections: Vec::new(),
        free_slots: Vec::new(),
        shared: Shared::new(port, InputBudget::within(input_bytes)),
        newcomers,
        admitted: 0,
        batches: Vec::new(),
        grouping: Grouping::default(),
        ticker,
        unticked: 0,
    };
    // A turn has limits of its own. The runtime's budget would cut it after 128 system calls.
    tokio::task::unconstrained(poll_fn(|context| worker.turn(&mut watch, context))).await;
}

/// What all connections of a worker use.
struct Shared {
    port: EnginePort,
    moment: Moment,
    input: Box<[u8]>,
    /// Output of the connection that is being served. Empty between connections.
    output: Vec<u8>,
    /// Where a transport works on the input or the output.
    scratch: Vec<u8>,
    load: Load,
    /// The slots that wait for a read, in order.
    line: VecDeque<usize>,
    /// The slots whose backlogs have had their share of a turn, though their sockets take more.
    draining: Vec<usize>,
    input_budget: InputBudget,
    /// The size of all backlogs.
    unsent_bytes: usize,
    /// The steady time at which the broker began to stop.
    stopping_ms: Option<u64>,
}

impl Shared {
    fn new(port: EnginePort, input_budget: InputBudget) -> Self {
        Self {
            moment: port.clock().read(),
            port,
            input: vec![0; reading::BUFFER_BYTES].into(),
            output: Vec::new(),
            scratch: Vec::new(),
            load: Load::default(),
            line: VecDeque::new(),
            draining: Vec::new(),
            input_budget,
            unsent_bytes: 0,
            stopping_ms: None,
        }
    }

    #[inline]
    fn turn(&mut self, connection: ConnectionId) -> Turn<'_> {
        let (commands, output) = (self.port.commands(), &mut self.output);
        Turn { now: self.moment.now, connection, commands, output }
    }

    /// The steady time since `earlier_ms`.
    fn since(&self, earlier_ms: u64) -> u64 {
        self.moment.steady_ms - earlier_ms
    }
}

struct Worker {
    connections: Vec<Option<Box<Connection>>>,
    free_slots: Vec<usize>,
    shared: Shared,
    newcomers: mpsc::Receiver<Newcomer>,
    /// The newcomers since the last batch left.
    admitted: usize,
    batches: Vec<Events>,
    grouping: Grouping,
    ticker: Interval,
    /// The slots below this one have not had the current tick.
    unticked: usize,
}

impl Worker {
    fn turn(&mut self, watch: &mut Watch, context: &mut Context<'_>) -> Poll<()> {
        self.shared.moment = self.shared.port.clock().read();
        if !self.take_arrivals(context) {
            // Clients are told that the broker has gone, as far as their sockets take it at once.
            self.begin_to_stop();
            return Poll::Ready(());
        }
        // The engine may have made room for a batch that was full.
        if self.shared.port.is_full() {
            self.submit(context);
        }
        self.drain();
        self.deliver();
        self.admit(watch, context);
        self.take_ready(watch, context);
        self.read();
        self.tick(context);
        self.shared.input_budget.resume_waiting(&mut self.shared.line);
        self.shared.port.set_pressed(!self.shared.line.is_empty());
        self.submit(context);

        if let Some(began_ms) = self.shared.stopping_ms
            && (self.free_slots.len() == self.connections.len()
                || self.shared.since(began_ms) >= STOPPING_MS)
        {
            return Poll::Ready(());
        }
        let may_read = !self.shared.line.is_empty() && !self.shared.port.is_full();
        if may_read || !self.shared.draining.is_empty() {
            wake_after_io(context.waker());
        }
        Poll::Pending
    }

    fn submit(&mut self, context: &Context<'_>) {
        self.shared.port.submit();
        if self.shared.port.commands().list.is_empty()
            && std::mem::take(&mut self.admitted) == BATCH_NEWCOMERS
        {
            wake_after_io(context.waker());
        }
    }

    /// Returns whether the engine still runs.
    fn take_arrivals(&mut self, context: &mut Context<'_>) -> bool {
        while self.batches.len() < TURN_EVENT_BATCHES {
            match self.shared.port.poll_receive(context) {
                Poll::Ready(Some(Arrival::Events(events))) => self.batches.push(events),
                Poll::Ready(Some(Arrival::Room)) => {}
                Poll::Ready(None) => return false,
                Poll::Pending => return true,
            }
        }
        wake_after_io(context.waker());
        true
    }

    fn deliver(&mut self) {
        if self.batches.is_empty() {
            return;
        }
        let mut grouping = std::mem::take(&mut self.grouping);
        let mut batches = std::mem::take(&mut self.batches);
        grouping.sort(&batches, self.connections.len());
        for (slot, runs) in grouping.groups() {
            self.serve(slot, |connection, shared| {
                for run in runs {
                    connection.deliver(&mut batches[run.batch()], run.range(), shared);
                }
                connection.end_delivery(shared);
            });
        }
        for events in batches.drain(..) {
            self.shared.port.recycle(events);
        }
        (self.grouping, self.batches) = (grouping, batches);
    }

    fn admit(&mut self, watch: &Watch, context: &mut Context<'_>) {
        if self.shared.stopping_ms.is_some() {
            return;
        }
        if self.newcomers.is_closed() {
            return self.begin_to_stop();
        }
        // While the engine is behind, newcomers wait in the listener's queue.
        while self.admitted < BATCH_NEWCOMERS && !self.shared.port.is_full() {
            match self.newcomers.poll_recv(context) {
                Poll::Ready(Some(newcomer)) => self.add(newcomer, watch),
                Poll::Ready(None) => return self.begin_to_stop(),
                Poll::Pending => return,
            }
            self.admitted += 1;
        }
    }

    fn add(&mut self, newcomer: Newcomer, watch: &Watch) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        match Connection::new(newcomer, slot, watch, &mut self.shared) {
            Ok(connection) => self.connections[slot] = Some(connection),
            Err(error) => {
                tracing::warn!(%error, "cannot watch a new client's socket");
                self.free_slots.push(slot);
            }
        }
    }

    fn begin_to_stop(&mut self) {
        self.shared.stopping_ms = Some(self.shared.moment.steady_ms);
        for slot in 0..self.connections.len() {
            self.serve(slot, |connection, shared| {
                connection.interrupt(Interruption::Shutdown, shared);
            });
        }
    }

    fn drain(&mut self) {
        for slot in std::mem::take(&mut self.shared.draining) {
            self.serve(slot, Connection::resume_draining);
        }
    }

    fn take_ready(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        for (slot, event) in watch.look(context) {
            let Some(connection) = &mut self.connections[slot] else { continue };
            connection.socket.note(event);
            connection.join_line(&mut self.shared);
            if connection.backlog.as_ref().is_some_and(|backlog| !backlog.is_listed) {
                self.serve(slot, Connection::drain_backlog);
            }
        }
    }

    fn read(&mut self) {
        let mut read_bytes = 0;
        for _ in 0..self.shared.line.len().min(TURN_READS) {
            if read_bytes >= TURN_READ_BYTES || self.shared.port.is_full() {
                return;
            }
            let slot = self.shared.line.pop_front().expect("the line was counted");
            self.serve(slot, |connection, shared| read_bytes += connection.read(shared));
        }
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        while self.unticked == 0 && self.ticker.poll_tick(context).is_ready() {
            self.unticked = self.connections.len();
        }
        if self.unticked == 0 {
            return;
        }
        let slots = self.unticked.saturating_sub(TURN_TICKS)..self.unticked;
        self.unticked = slots.start;
        for slot in slots {
            self.serve(slot, Connection::tick);
        }
        wake_after_io(context.waker());
    }

    /// Lets the connection in `slot`, if there is one, do something, and sends what that wrote.
    #[inline]
    fn serve(&mut self, slot: usize, action: impl FnOnce(&mut Connection, &mut Shared)) {
        let Some(connection) = &mut self.connections[slot] else { return };
        action(connection, &mut self.shared);
        if connection.settle(&mut self.shared).is_break() {
            self.connections[slot] = None;
            self.free_slots.push(slot);
        }
    }
}
