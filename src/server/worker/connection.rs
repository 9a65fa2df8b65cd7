//! One client's socket and front-end, from its first byte to its last.
//!
//! A connection ends in steps, so that the client gets the reason. The front-end sends `Close`, the
//! engine answers `Released`, the backlog drains, and the socket is shut for writing. It is then
//! read until the client closes it, because closing over unread input would reset the connection
//! and discard what the system has not sent yet.

use std::io;
use std::ops::ControlFlow;

use braidmq_model::{Command, ConnectionId, Events, Frontend, Interruption, Status, Timestamp};
use tokio::sync::OwnedSemaphorePermit;

use super::backlog::Backlog;
use super::protocol::AnyFrontend;
use super::reading::Partial;
use super::sockets::{Socket, Watch};
use super::window::Window;
use super::{Newcomer, Shared};
use crate::server::transport::Transport;

/// How long a connection that is over waits for its client to take more of its backlog.
const FLUSHING_MS: u64 = 10_000;
/// How long it then waits for the client to close.
const LINGERING_MS: u64 = 2_000;
/// The same, while the broker stops.
const LAST_LINGERING_MS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The front-end is in charge.
    Open,
    /// The engine has sent its last event.
    Released,
    /// Nothing more is written, and the backlog drains.
    Flushing,
    /// The socket is shut for writing, since `heard_ms`.
    Lingering,
}

pub(super) struct Connection {
    pub id: ConnectionId,
    pub socket: Socket,
    pub transport: Transport,
    pub frontend: AnyFrontend,
    pub phase: Phase,
    /// The steady time at which the client last sent something, or was last kept waiting.
    pub heard_ms: u64,
    pub partial: Option<Box<Partial>>,
    pub backlog: Option<Box<Backlog>>,
    /// Events that wait for memory to be encoded in.
    pub parked: Option<Box<Events>>,
    pub window: Window,
    /// Direct deliveries that were dropped and not reported yet.
    pub dropped: u32,
    /// Whether the worker will come back to read without a wake-up from the socket.
    pub in_line: bool,
    /// Whether reading stopped for a cause of the connection's own.
    pub held_back: bool,
    /// Whether the engine holds all that it will of its input, until some of that can go on.
    pub lacks_room: bool,
    /// Whether that input waits only for a rate, so that the rest will be read in time.
    pub is_paced: bool,
    pub input_ended: bool,
    pub output_ended: bool,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(
        newcomer: Newcomer,
        slot: usize,
        watch: &Watch,
        shared: &mut Shared,
    ) -> io::Result<Box<Self>> {
        let mut connection = Box::new(Self {
            id: ConnectionId::new(shared.port.worker(), slot),
            socket: watch.add(newcomer.socket, slot)?,
            transport: newcomer.transport,
            frontend: AnyFrontend::new(
                newcomer.protocol,
                newcomer.peer.certified.is_some(),
                shared.moment.now,
            ),
            phase: Phase::Open,
            heard_ms: shared.moment.steady_ms,
            partial: None,
            backlog: None,
            parked: None,
            window: Window::INITIAL,
            dropped: 0,
            in_line: false,
            held_back: false,
            lacks_room: false,
            is_paced: false,
            input_ended: false,
            output_ended: false,
            _permit: newcomer.permit,
        });
        shared.turn(connection.id).command(Command::Arrive(newcomer.peer));
        connection.join_line(shared);
        Ok(connection)
    }

    pub fn is_closing(&self) -> bool {
        self.frontend.status() == Status::Closing
    }

    pub fn interrupt(&mut self, why: Interruption, shared: &mut Shared) {
        if !self.is_closing() {
            self.frontend.interrupt(why, &mut shared.turn(self.id));
        }
    }

    /// Keeps the deadlines.
    pub fn tick(&mut self, shared: &mut Shared) {
        match self.phase {
            Phase::Open => {
                if self.is_kept_waiting() {
                    self.hear(shared);
                }
                if self.lacks_room && self.output_ended {
                    // No read will tell of it, and its leases may be what fills the disk.
                    self.interrupt(Interruption::Lost, shared);
                }
                if self.lacks_room && !self.is_paced && self.socket.has_hung_up() {
                    // Its end lies behind the rest of its input, which can no longer grow.
                    self.lacks_room = false;
                }
                self.check_input_progress(shared);
                self.check_output_progress(shared);
                // Silence is measured in steady time, so a step of the wall clock adds none.
                let silence_ms = shared.since(self.heard_ms);
                let heard = Timestamp(shared.moment.now.0.saturating_sub(silence_ms));
                self.frontend.tick(heard, &mut shared.turn(self.id));
            }
            Phase::Released | Phase::Flushing => {
                if self.stalled_ms(shared) >= FLUSHING_MS {
                    self.end_output(shared);
                }
            }
            Phase::Lingering => {
                let stopping = shared.stopping_ms.is_some();
                let patience_ms = if stopping { LAST_LINGERING_MS } else { LINGERING_MS };
                self.input_ended |= shared.since(self.heard_ms) >= patience_ms;
            }
        }
    }

    /// Follows every action: sends its output and moves on what it has unblocked. A break means
    /// that the connection is over and holds nothing of the worker's budgets.
    pub fn settle(&mut self, shared: &mut Shared) -> ControlFlow<()> {
        if self.parked.is_some() {
            self.unpark(shared);
        }
        self.send(shared);
        if self.is_closing() {
            return self.settle_closing(shared);
        }
        self.report(shared);
        if self.held_back && self.takes_input(shared) {
            self.join_line(shared);
        }
        ControlFlow::Continue(())
    }

    #[cold]
    fn settle_closing(&mut self, shared: &mut Shared) -> ControlFlow<()> {
        self.forget_input(shared);
        if self.phase == Phase::Released {
            self.transport.finish(&mut shared.output, &mut shared.scratch);
            self.send_raw(shared);
            self.phase = Phase::Flushing;
        }
        if self.phase == Phase::Flushing && self.backlog.is_none() {
            // Some clients report an end of input that comes with the last word, and not the word.
            if shared.stopping_ms.is_none() {
                self.output_ended |= self.socket.shut().is_err();
            }
            self.phase = Phase::Lingering;
            self.heard_ms = shared.moment.steady_ms;
            self.join_line(shared);
        }
        if self.phase == Phase::Lingering && (self.input_ended || self.output_ended) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
