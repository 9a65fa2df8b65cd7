//! What the server needs from a protocol that speaks over a byte stream.

use crate::{ChannelId, Command, Commands, ConnectionId, Event, Events, Request, Timestamp};

/// What a front-end may touch during one call.
pub struct Turn<'a> {
    /// The time, read once per turn.
    pub now: Timestamp,
    /// The connection that the call is about.
    pub connection: ConnectionId,
    /// Where commands for the engine go.
    pub commands: &'a mut Commands,
    /// Where bytes for the client go. What it already holds is not the front-end's to change.
    pub output: &'a mut Vec<u8>,
}

impl Turn<'_> {
    /// Sends a command to the engine.
    #[inline(always)]
    pub fn command(&mut self, command: Command) {
        self.commands.list.push((self.connection, command));
    }

    /// Sends a request to the engine.
    pub fn request(&mut self, channel: ChannelId, request: Request) {
        self.command(Command::Request(channel, Box::new(request)));
    }
}

/// Whether a front-end takes input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It does.
    Reading,
    /// It awaits an event first. The server then offers the unconsumed input again.
    Paused,
    /// It has sent [`Command::Close`]. It still gets events, and may still write; after
    /// [`Event::Released`] the server sends what was written and closes the socket.
    Closing,
}

/// Why the server ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// The socket was closed or broke.
    Lost,
    /// The broker is stopping.
    Shutdown,
    /// The client took too long over one packet, or partly received input outgrew its budget.
    Overdue,
}

/// One client's protocol state. It has no socket, clock or store, and owns no buffer while idle.
///
/// A front-end sends [`Command::Close`] exactly once, whatever ends the connection.
pub trait Frontend {
    /// Handles the whole packets at the front of `input`, and returns how many bytes they took.
    /// It judges a packet's size by its header, so the server never gathers one that is too large.
    fn receive(&mut self, input: &[u8], turn: &mut Turn<'_>) -> usize;

    /// Handles one event out of `events`.
    fn handle(&mut self, event: &Event, events: &Events, turn: &mut Turn<'_>);

    /// Ends a run of events: writes what was held back to be merged, such as confirms.
    fn flush(&mut self, turn: &mut Turn<'_>);

    /// Keeps heartbeats and deadlines; called about four times a second. `heard` is when the client
    /// last sent a byte, or when the server last chose not to read from it.
    fn tick(&mut self, heard: Timestamp, turn: &mut Turn<'_>);

    /// Ends the connection at once, with a last word to the client where the protocol has one.
    /// The status becomes [`Status::Closing`].
    fn interrupt(&mut self, why: Interruption, turn: &mut Turn<'_>);

    /// Whether it takes input.
    fn status(&self) -> Status;

    /// The size of the partly received messages that it holds.
    fn partial_bytes(&self) -> usize;
}
