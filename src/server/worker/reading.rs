//! A connection's input.
//!
//! - Bytes are read into the worker's buffer. A connection keeps only those that its front-end did
//!   not take, and the work of gathering a packet is linear in its size.
//! - Partly received input counts against the worker's budget. Beyond it, large packets are
//!   gathered one at a time while small ones flow as before.
//! - A client that holds such input has to make progress, or it is disconnected.

use std::collections::VecDeque;
use std::ops::Range;

use braidmq_model::{Frontend, Interruption, Status, Turn};

use super::Shared;
use super::connection::{Connection, Phase};
use crate::server::transport::RECORD_BYTES;

const READ_BYTES: usize = 256 << 10;
/// What a transport may make of a read.
const FRESH_BYTES: usize = READ_BYTES + RECORD_BYTES;
/// The room for leftovers in front of a read.
const CARRIED_BYTES: usize = FRESH_BYTES;
pub const BUFFER_BYTES: usize = CARRIED_BYTES + FRESH_BYTES;

/// Input of such a size grows fivefold, and so is moved less often. Huge pages can make the spare
/// room resident, so that is done only while the budget could hold it.
const LEAPING_BYTES: Range<usize> = 128 << 10..1 << 20;

const BUDGET_BYTES: usize = 256 << 20;
/// What any connection may hold, and read at once, when the budget is spent.
const ALLOWANCE_BYTES: usize = 16 << 10;

/// Within this time a client must finish a packet, or send `PROGRESS_BYTES` more of it.
const PROGRESS_MS: u64 = 30_000;
const PROGRESS_BYTES: usize = 16 << 10;

/// A worker's account of partly received input.
pub struct InputBudget {
    most_bytes: usize,
    held_bytes: usize,
    /// The one slot that may gather beyond the budget, and the steady time at which it began to.
    overdraft: Option<(usize, u64)>,
    waiting: VecDeque<usize>,
}

impl InputBudget {
    pub fn within(bytes: u64) -> Self {
        let most_bytes = bytes.min(BUDGET_BYTES as u64) as usize;
        Self { most_bytes, held_bytes: 0, overdraft: None, waiting: VecDeque::new() }
    }

    /// Puts the slots that can go on now back in line.
    pub fn resume_waiting(&mut self, line: &mut VecDeque<usize>) {
        if !self.is_spent() {
            self.overdraft = None;
            line.append(&mut self.waiting);
        } else if self.overdraft.is_none() {
            line.extend(self.waiting.pop_front());
        }
    }

    fn is_spent(&self) -> bool {
        self.held_bytes >= self.most_bytes
    }

    /// How much `slot` may read. If nothing, it waits to be resumed.
    fn grant(&mut self, slot: usize, held_bytes: usize, steady_ms: u64) -> Option<usize> {
        if !self.is_spent() {
            Some(READ_BYTES)
        } else if held_bytes < ALLOWANCE_BYTES {
            Some(ALLOWANCE_BYTES)
        } else if self.overdraft.get_or_insert((slot, steady_ms)).0 == slot {
            Some(READ_BYTES)
        } else {
            self.waiting.push_back(slot);
            None
        }
    }

    fn end_overdraft(&mut self, slot: usize) {
        self.overdraft.take_if(|(holder, _)| *holder == slot);
    }
}

/// A connection's partly received input.
#[derive(Default)]
pub struct Partial {
    bytes: Vec<u8>,
    /// How much of `bytes` the front-end has taken.
    taken_bytes: usize,
    /// Whether the front-end paused, so that whole packets may be left.
    unoffered: bool,
    /// What the budget holds for these bytes and for the front-end's own.
    charged_bytes: usize,
    progress_ms: u64,
    bytes_since_progress: usize,
}

impl Partial {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.taken_bytes..]
    }

    fn append(&mut self, fresh: &[u8], budget: &InputBudget) {
        let length = self.bytes.len();
        if self.bytes.capacity() - length < fresh.len()
            && LEAPING_BYTES.contains(&length)
            && budget.held_bytes < budget.most_bytes / 8
        {
            self.bytes.reserve_exact(4 * length + fresh.len());
        }
        self.bytes.extend_from_slice(fresh);
    }

    fn advance(&mut self, taken_bytes: usize) {
        self.taken_bytes += taken_bytes;
        if self.taken_bytes > self.bytes.len() / 2 {
            (self.bytes, self.taken_bytes) = (self.rest().to_vec(), 0);
        }
    }
}

impl Connection {
    pub fn join_line(&mut self, shared: &mut Shared) {
        self.held_back = false;
        if !std::mem::replace(&mut self.in_line, true) {
            shared.line.push_back(self.id.slot());
        }
    }

    pub fn takes_input(&self, shared: &Shared) -> bool {
        self.frontend.status() == Status::Reading && !self.lacks_room && !self.is_clogged(shared)
    }

    /// Whether the client's silence may be the broker's doing. One that leaves its replies unread
    /// has no such excuse: it is heard only when it takes some.
    pub fn is_kept_waiting(&self) -> bool {
        self.in_line || self.held_back && self.backlog.is_none()
    }

    /// Restarts the deadlines on the client's input.
    pub fn hear(&mut self, shared: &Shared) {
        self.heard_ms = shared.moment.steady_ms;
        if let Some(partial) = &mut self.partial {
            partial.progress_ms = self.heard_ms;
        }
    }

    /// Gives the front-end one read's worth of input, and returns the size of that read.
    pub fn read(&mut self, shared: &mut Shared) -> usize {
        self.in_line = false;
        if self.phase == Phase::Lingering {
            return self.read_socket(READ_BYTES, shared);
        }
        if !self.takes_input(shared) {
            self.held_back = true;
            return 0;
        }
        if self.partial.as_ref().is_some_and(|partial| partial.unoffered) {
            self.offer(0, shared);
            self.join_line(shared);
            return 0;
        }
        let (slot, steady_ms) = (self.id.slot(), shared.moment.steady_ms);
        let held_bytes = self.partial.as_ref().map_or(0, |partial| partial.charged_bytes);
        let Some(granted_bytes) = shared.input_budget.grant(slot, held_bytes, steady_ms) else {
            self.in_line = true;
            return 0;
        };
        let read_bytes = self.read_socket(granted_bytes, shared);
        if read_bytes > 0 {
            // Messages take their time from it, and delays count from that. One read before the
            // socket could be earlier than their sending.
            shared.moment = shared.port.clock().read();
            self.heard_ms = steady_ms;
            let buffer = &mut shared.input[CARRIED_BYTES..];
            let fresh_bytes =
                self.transport.decode(buffer, read_bytes, &mut shared.scratch, &mut shared.output);
            self.send_raw(shared);
            self.offer(fresh_bytes, shared);
        }
        self.input_ended |= self.transport.has_ended();
        if self.input_ended {
            if self.frontend.status() == Status::Paused {
                // The packets that came with the end of the stream are still to be handled.
                self.held_back = true;
            } else {
                self.interrupt(Interruption::Lost, shared);
            }
        }
        read_bytes
    }

    /// Reads once into the worker's buffer, and gets back in line if there is more.
    fn read_socket(&mut self, most_bytes: usize, shared: &mut Shared) -> usize {
        if self.input_ended {
            return 0;
        }
        let read_bytes = self.socket.read(&mut shared.input[CARRIED_BYTES..][..most_bytes]);
        self.input_ended = read_bytes.is_none();
        if self.socket.is_readable() && !self.input_ended {
            self.join_line(shared);
        }
        read_bytes.unwrap_or(0)
    }

    /// Offers the front-end the leftovers, and after them the fresh bytes in the worker's buffer.
    fn offer(&mut self, fresh_bytes: usize, shared: &mut Shared) {
        let Shared { port, input, output, moment, input_budget: budget, .. } = shared;
        let commands_before = port.commands().list.len();
        let mut turn =
            Turn { now: moment.now, connection: self.id, commands: port.commands(), output };
        let end = CARRIED_BYTES + fresh_bytes;
        let mut partial = self.partial.take();
        match &mut partial {
            // The shorter of the two is copied to the other.
            Some(partial) if partial.rest().len() >= fresh_bytes => {
                partial.append(&input[CARRIED_BYTES..end], budget);
                let taken_bytes = self.frontend.receive(partial.rest(), &mut turn);
                partial.advance(taken_bytes);
            }
            _ => {
                let carried = partial.as_deref().map_or(&[][..], Partial::rest);
                let start = CARRIED_BYTES - carried.len();
                input[start..CARRIED_BYTES].copy_from_slice(carried);
                let taken_bytes = self.frontend.receive(&input[start..end], &mut turn);
                let rest = &input[start + taken_bytes..end];
                if partial.is_some() || !rest.is_empty() || self.frontend.partial_bytes() > 0 {
                    let fresh = || Partial { progress_ms: moment.steady_ms, ..Partial::default() };
                    let partial = partial.get_or_insert_with(|| Box::new(fresh()));
                    (partial.bytes, partial.taken_bytes) = (rest.to_vec(), 0);
                }
            }
        }
        let Some(mut partial) = partial else { return };

        let held_bytes = partial.rest().len() + self.frontend.partial_bytes();
        budget.held_bytes = budget.held_bytes - partial.charged_bytes + held_bytes;
        if held_bytes < partial.charged_bytes {
            budget.end_overdraft(self.id.slot());
        }
        partial.charged_bytes = held_bytes;
        partial.bytes_since_progress += fresh_bytes;
        if partial.bytes_since_progress >= PROGRESS_BYTES
            || port.commands().list.len() > commands_before
        {
            (partial.progress_ms, partial.bytes_since_progress) = (moment.steady_ms, 0);
        }
        partial.unoffered = self.frontend.status() == Status::Paused && !partial.rest().is_empty();
        self.held_back = partial.unoffered;
        self.partial = (held_bytes > 0).then_some(partial);
        if held_bytes > BUDGET_BYTES {
            self.interrupt(Interruption::Overdue, shared);
        }
    }

    pub fn check_input_progress(&mut self, shared: &mut Shared) {
        let Some(partial) = &self.partial else { return };
        let waited_ms = match shared.input_budget.overdraft {
            Some((slot, began_ms)) if slot == self.id.slot() => shared.since(began_ms),
            _ if self.held_back => 0,
            _ => shared.since(partial.progress_ms),
        };
        if waited_ms >= PROGRESS_MS {
            self.interrupt(Interruption::Overdue, shared);
        }
    }

    pub fn forget_input(&mut self, shared: &mut Shared) {
        let Some(partial) = self.partial.take() else { return };
        let budget = &mut shared.input_budget;
        budget.held_bytes -= partial.charged_bytes;
        budget.end_overdraft(self.id.slot());
        if let Some(place) = budget.waiting.iter().position(|&slot| slot == self.id.slot()) {
            shared.line.extend(budget.waiting.remove(place));
        }
    }
}
