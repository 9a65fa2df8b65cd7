//! A connection's output.
//!
//! - Events are encoded into the worker's buffer and written at once. A connection keeps only what
//!   its socket would not take.
//! - Credit goes back only for bytes that reached the socket, so a slow reader's messages wait in
//!   the log. Direct deliveries have no log to wait in, and are dropped when it is far behind.
//! - Backlogs count against the worker's budget. Beyond it, deliveries to the clients that are
//!   behind are parked unencoded, sharing one copy of each message.

use std::ops::Range;

use braidmq_model::{Command, Delivery, Event, Events, Frontend, Interruption, Span, limits};

use super::Shared;
use super::backlog::Backlog;
use super::connection::{Connection, Phase};
use super::sockets::Socket;
use super::window::Trend;

/// Output is written when this much has been encoded.
const PIECE_BYTES: usize = 256 << 10;
/// The most that one system call is offered, and about the most that a backlog sends in a turn.
const WRITE_BYTES: usize = 1 << 20;

/// Past this backlog direct deliveries are dropped; past this much in replies, reading stops.
const BEHIND_BYTES: usize = 16 << 20;
/// No mix of deliveries within credit and replies within their limit makes a backlog this large.
const CLOGGED_BYTES: usize = 3 * BEHIND_BYTES + 2 * limits::BODY_BYTES;
/// Reading stops at this many parked events.
const MOST_PARKED_EVENTS: usize = 1024;

/// Past this total, a backlog that is over the allowance takes no more deliveries.
const BUDGET_BYTES: usize = 128 << 20;
/// Past this total, no delivery may take a backlog over the allowance.
const CEILING_BYTES: usize = 2 * BUDGET_BYTES;
const ALLOWANCE_BYTES: usize = 64 << 10;
/// Past the ceiling, a client that is over the allowance and takes nothing for this long is cut off.
const STALLED_MS: u64 = 30_000;

impl Connection {
    /// Encodes some of the connection's events. [`end_delivery`](Self::end_delivery) follows.
    #[inline]
    pub fn deliver(&mut self, events: &mut Events, range: Range<usize>, shared: &mut Shared) {
        for index in range {
            if (shared.unsent_bytes >= BEHIND_BYTES || self.parked.is_some())
                && self.divert(events, index, shared)
            {
                continue;
            }
            let event = &events.list[index].1;
            let start = shared.output.len();
            self.frontend.handle(event, events, &mut shared.turn(self.id));
            match event {
                Event::Delivery(delivery) => {
                    shared.load.cost += delivery.cost();
                    shared.load.delivery_bytes += shared.output.len() - start;
                }
                Event::Held(hold) => {
                    self.lacks_room = hold.as_ref().is_some_and(|hold| hold.stops_input);
                    self.is_paced = hold.as_ref().is_some_and(|hold| hold.is_pace);
                }
                Event::Released => self.phase = Phase::Released,
                _ => {}
            }
            if shared.output.len() >= PIECE_BYTES {
                self.send(shared);
            }
        }
    }

    pub fn end_delivery(&mut self, shared: &mut Shared) {
        self.frontend.flush(&mut shared.turn(self.id));
    }

    /// Drops or parks an event if need be, and returns whether it did.
    #[cold]
    fn divert(&mut self, events: &mut Events, index: usize, shared: &Shared) -> bool {
        let event = &events.list[index].1;
        let waits = self.parked.is_some() || !self.has_room_for(event, shared);
        if matches!(event, Event::Delivery(delivery) if delivery.is_direct()) {
            let drops = waits || self.unsent_bytes() >= BEHIND_BYTES;
            self.dropped += u32::from(drops);
            return drops;
        }
        if waits {
            move_event(events, index, self.parked.get_or_insert_default());
        }
        waits
    }

    fn has_room_for(&self, event: &Event, shared: &Shared) -> bool {
        let Event::Delivery(Delivery { message, .. }) = event else { return true };
        let judged_bytes = match shared.unsent_bytes {
            ..BUDGET_BYTES => 0,
            BUDGET_BYTES..CEILING_BYTES => self.unsent_bytes(),
            CEILING_BYTES.. => self.unsent_bytes() + message.length as usize,
        };
        judged_bytes < ALLOWANCE_BYTES || self.is_closing()
    }

    #[cold]
    pub fn unpark(&mut self, shared: &mut Shared) {
        if self.parked.as_ref().is_some_and(|parked| self.has_room_for(&parked.list[0].1, shared))
            && let Some(mut parked) = self.parked.take()
        {
            let all = 0..parked.list.len();
            self.deliver(&mut parked, all, shared);
            self.end_delivery(shared);
        }
    }

    /// Sends what the front-end has written into the worker's buffer.
    pub fn send(&mut self, shared: &mut Shared) {
        if !self.transport.encode(&mut shared.output, &mut shared.scratch) {
            // The next read finds that the stream has ended.
            self.join_line(shared);
        }
        self.send_raw(shared);
    }

    /// Sends the worker's buffer as it is, and leaves it empty.
    pub fn send_raw(&mut self, shared: &mut Shared) {
        let load = std::mem::take(&mut shared.load);
        let mut sent_bytes = 0;
        if !shared.output.is_empty() && self.backlog.is_none() && !self.output_ended {
            match write(&mut self.socket, &shared.output) {
                Some(bytes) => sent_bytes = bytes,
                None => self.end_output(shared),
            }
        }
        if self.output_ended {
            // No credit goes back, so that the engine sends little more into the void.
        } else if sent_bytes == shared.output.len() {
            self.window.written(load.cost);
        } else {
            shared.unsent_bytes += shared.output.len();
            let fresh = || Box::new(Backlog::new(shared.moment.steady_ms));
            self.backlog.get_or_insert_with(fresh).push(&mut shared.output, sent_bytes, load);
            self.drain_later(shared);
        }
        shared.output.clear();
        shared.output.shrink_to(WRITE_BYTES);
    }

    pub fn drain_backlog(&mut self, shared: &mut Shared) {
        let Some(backlog) = &mut self.backlog else { return };
        let mut total_bytes = 0;
        while let Some(bytes) = backlog.front()
            && total_bytes < WRITE_BYTES
            && self.socket.is_writable()
        {
            let Some(sent_bytes) = write(&mut self.socket, bytes) else {
                return self.end_output(shared);
            };
            total_bytes += sent_bytes;
            shared.unsent_bytes -= backlog.held_bytes();
            self.window.written(backlog.advance(sent_bytes));
            shared.unsent_bytes += backlog.held_bytes();
        }
        if total_bytes > 0 {
            backlog.progress_ms = shared.moment.steady_ms;
            self.backlog.take_if(|backlog| backlog.front().is_none());
            if self.held_back {
                self.hear(shared);
            }
        }
        self.drain_later(shared);
    }

    /// Follows [`drain_later`](Self::drain_later).
    pub fn resume_draining(&mut self, shared: &mut Shared) {
        if let Some(backlog) = &mut self.backlog {
            backlog.is_listed = false;
        }
        self.drain_backlog(shared);
    }

    /// A socket that is not full reports nothing, so its backlog goes on in the next turn unasked.
    fn drain_later(&mut self, shared: &mut Shared) {
        if let Some(backlog) = &mut self.backlog
            && self.socket.is_writable()
            && !std::mem::replace(&mut backlog.is_listed, true)
        {
            shared.draining.push(self.id.slot());
        }
    }

    /// Gives up on writing. Reading goes on, as the client's last packets may not have been read.
    pub fn end_output(&mut self, shared: &mut Shared) {
        shared.unsent_bytes -= self.unsent_bytes();
        (self.backlog, self.output_ended) = (None, true);
    }

    /// Tells the engine of credit and of drops.
    pub fn report(&mut self, shared: &mut Shared) {
        let trend = match self.backlog {
            None => Trend::Grow,
            Some(_) if shared.unsent_bytes < BUDGET_BYTES => Trend::Hold,
            Some(_) => Trend::Shrink,
        };
        if let Some(credit) = self.window.take_credit(trend) {
            shared.turn(self.id).command(Command::Credit(credit));
        }
        if self.dropped > 0 {
            shared.turn(self.id).command(Command::Dropped(std::mem::take(&mut self.dropped)));
        }
    }

    /// Whether so many answers wait that the client should ask for no more.
    pub fn is_clogged(&self, shared: &Shared) -> bool {
        let spent = shared.unsent_bytes >= BUDGET_BYTES;
        let most_reply_bytes = if spent { ALLOWANCE_BYTES } else { BEHIND_BYTES };
        self.parked.as_ref().is_some_and(|parked| parked.list.len() >= MOST_PARKED_EVENTS)
            || self.backlog.as_ref().is_some_and(|backlog| {
                backlog.reply_bytes() >= most_reply_bytes || backlog.held_bytes() >= CLOGGED_BYTES
            })
    }

    pub fn check_output_progress(&mut self, shared: &mut Shared) {
        if shared.unsent_bytes >= CEILING_BYTES
            && self.unsent_bytes() >= ALLOWANCE_BYTES
            && self.stalled_ms(shared) >= STALLED_MS
        {
            self.end_output(shared);
            self.interrupt(Interruption::Overdue, shared);
        }
    }

    /// How long the client has left its backlog untouched.
    pub fn stalled_ms(&self, shared: &Shared) -> u64 {
        self.backlog.as_ref().map_or(0, |backlog| shared.since(backlog.progress_ms))
    }

    fn unsent_bytes(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| backlog.held_bytes())
    }
}

fn write(socket: &mut Socket, bytes: &[u8]) -> Option<usize> {
    socket.write(&bytes[..bytes.len().min(WRITE_BYTES)])
}

/// Moves an event to the end of `to`, along with what it points into.
fn move_event(from: &mut Events, index: usize, to: &mut Events) {
    let connection = from.list[index].0;
    let mut event = std::mem::replace(&mut from.list[index].1, Event::Evicted);
    let mut share = |span: &mut Span| {
        to.chunks.push(from.chunks[span.chunk as usize].clone());
        span.chunk = to.chunks.len() as u32 - 1;
    };
    match &mut event {
        Event::Returned(_, span) => share(span),
        Event::Delivery(delivery) => {
            share(&mut delivery.message);
            let identifiers = from.identifiers(delivery);
            to.identifiers.push(identifiers.len() as u32);
            if !identifiers.is_empty() {
                delivery.identifiers = to.identifiers.len() as u32;
                to.identifiers.extend_from_slice(identifiers);
            }
        }
        _ => {}
    }
    to.list.push((connection, event));
}
