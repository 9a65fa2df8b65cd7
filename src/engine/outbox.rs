//! Holds events back until what they vouch for is on disk.
//!
//! Events wait in a line of *stages*. The first is free to leave, the last belongs to the log's
//! open batch, and each between belongs to a batch that is being synced. An event joins the earliest
//! stage that covers the position that it waits for, but none before its connection's latest. So a
//! connection's events keep their order, and no connection waits for another's sync.

use std::collections::VecDeque;
use std::ops::Range;

use braidmq_model::{ConnectionId, Delivery, Event, Events, Message, MessageId, Span};
use bytes::Bytes;

use super::Core;
use super::sessions::{DirectManner, DirectMessage};
use super::state::Manner;
use crate::store::{Location, Log, Position};

/// What an event waits for if it vouches for nothing.
pub const AT_ONCE: Position = Position(0);
/// What an event waits for if its record is about to be written.
pub const OPEN_BATCH: Position = Position(u64::MAX - 1);

pub const ONE_EVENT_BYTES: usize = size_of::<(ConnectionId, Event)>();
const SPARE_BATCHES: usize = 8;

/// One worker's events in one stage.
#[derive(Default)]
struct Batch {
    events: Events,
    /// The size of the events and of the messages that they carry.
    weight: usize,
    /// The positions that the chunk at `run_chunk` covers.
    run: Range<u64>,
    run_chunk: u32,
}

impl Batch {
    /// Refers to a message in the log's memory.
    #[inline(always)]
    fn stored(&mut self, location: Location, log: &Log) -> Span {
        let Location { position, length } = location;
        if position.0 < self.run.start || position.0 + u64::from(length) > self.run.end {
            let chunk = log.chunk(location).expect("a message in memory");
            self.run = chunk.start.0..chunk.start.0 + chunk.bytes.len() as u64;
            self.run_chunk = self.events.chunks.len() as u32;
            self.events.chunks.push(chunk.bytes);
        }
        Span { chunk: self.run_chunk, start: (position.0 - self.run.start) as u32, length }
    }

    /// Refers to `message`, which is a part of `owner`.
    #[inline]
    fn borrowed(&mut self, message: &[u8], owner: &Bytes) -> Span {
        let chunks = &mut self.events.chunks;
        if chunks.last().is_none_or(|last| last.as_ptr_range() != owner.as_ptr_range()) {
            chunks.push(owner.clone());
        }
        let start = (message.as_ptr().addr() - owner.as_ptr().addr()) as u32;
        Span { chunk: chunks.len() as u32 - 1, start, length: message.len() as u32 }
    }

    #[inline(always)]
    fn identifiers(&mut self, identifiers: &[u32]) -> u32 {
        if identifiers.is_empty() {
            return 0;
        }
        let all = &mut self.events.identifiers;
        all.push(identifiers.len() as u32);
        all.extend_from_slice(identifiers);
        (all.len() - identifiers.len()) as u32
    }
}

struct Stage {
    /// The last record of its batch of the log.
    last: Position,
    batches: Vec<Batch>,
}

#[derive(Default)]
struct Finished {
    batches: VecDeque<Events>,
    /// Of those batches, and before them of the ones that the worker has taken.
    weights: VecDeque<usize>,
}

pub struct Outbox {
    stages: VecDeque<Stage>,
    /// The number of the first stage. Stages are numbered without end.
    first: u64,
    committed: Position,
    finished: Vec<Finished>,
    spare: Vec<Events>,
    weight: usize,
}

impl Outbox {
    pub fn new(workers: usize) -> Self {
        let mut outbox = Self {
            stages: VecDeque::new(),
            first: 0,
            committed: Position(1),
            finished: (0..workers).map(|_| Finished::default()).collect(),
            spare: Vec::new(),
            weight: 0,
        };
        outbox.open_stage();
        outbox.open_stage();
        outbox
    }

    pub fn add_worker(&mut self, worker: usize) {
        let workers = self.finished.len().max(worker + 1);
        self.finished.resize_with(workers, Finished::default);
        self.stages.iter_mut().for_each(|stage| stage.batches.resize_with(workers, Batch::default));
    }

    /// From now on, takes every position for committed.
    pub fn stop_waiting(&mut self) {
        self.committed = Position(u64::MAX);
    }

    /// The size of all events that workers have yet to give back.
    #[inline]
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Makes room for one event that carries a message of `bytes`. `stage` is the connection's.
    #[inline(always)]
    fn admit(
        &mut self,
        to: ConnectionId,
        stage: &mut u64,
        wait: Position,
        bytes: usize,
    ) -> &mut Batch {
        let mut index = stage.saturating_sub(self.first) as usize;
        if wait >= self.committed {
            index = index.max(1);
            while self.stages[index].last < wait {
                index += 1;
            }
            *stage = self.first + index as u64;
        }
        let batch = &mut self.stages[index].batches[to.worker()];
        if batch.weight == 0
            && let Some(spare) = self.spare.pop()
        {
            batch.events = spare;
        }
        batch.weight += ONE_EVENT_BYTES + bytes;
        self.weight += ONE_EVENT_BYTES + bytes;
        batch
    }

    /// The numbers of the stages. The first is free, and the last waits for the open batch.
    #[inline]
    pub fn stages(&self) -> Range<u64> {
        self.first..self.first + self.stages.len() as u64
    }

    /// Whether any event waits for the open batch.
    pub fn awaits_seal(&self) -> bool {
        self.stages[self.stages.len() - 1].batches.iter().any(|batch| batch.weight > 0)
    }

    /// Notes that the open batch has ended with the record at `last`.
    pub fn close_stage(&mut self, last: Position) {
        self.stages.back_mut().expect("an open stage").last = last;
        self.open_stage();
    }

    fn open_stage(&mut self) {
        let batches = self.finished.iter().map(|_| Batch::default()).collect();
        self.stages.push_back(Stage { last: OPEN_BATCH, batches });
    }

    /// Frees the stages whose batches are synced.
    pub fn release(&mut self, committed: Position) {
        self.committed = self.committed.max(committed);
        while self.stages[1].last < committed {
            self.finish();
            self.stages.pop_front();
            self.first += 1;
        }
    }

    /// Hands the free events to their workers.
    pub fn finish(&mut self) {
        for (batch, finished) in self.stages[0].batches.iter_mut().zip(&mut self.finished) {
            if batch.weight > 0 {
                let batch = std::mem::take(batch);
                finished.batches.push_back(batch.events);
                finished.weights.push_back(batch.weight);
            }
        }
    }

    pub fn take(&mut self, worker: usize) -> Option<Events> {
        self.finished[worker].batches.pop_front()
    }

    pub fn recycle(&mut self, worker: usize, mut events: Events) {
        self.weight -= self.finished[worker].weights.pop_front().expect("a batch that was taken");
        if self.spare.len() < SPARE_BATCHES {
            events.list.clear();
            events.chunks.clear();
            events.identifiers.clear();
            self.spare.push(events);
        }
    }

    /// Forgets all events, once no worker is left to take them.
    pub fn discard(&mut self) {
        let first = self.first + self.stages.len() as u64;
        *self = Self { first, ..Self::new(self.finished.len()) };
    }

    /// Gives back the memory of a burst, a little at each call.
    pub fn shrink(&mut self) {
        if !self.spare.is_empty() {
            self.spare.remove(0);
        }
    }
}

/// The head that a stored message shows, if all of the message is in memory.
#[inline(always)]
pub fn view_head(log: &Log, message: Location, overlay: Location) -> Option<Message<'_>> {
    let own = log.view(message)?;
    Some(Message::new(if overlay.length == 0 { own } else { log.view(overlay)? }))
}

/// A stored message as its readers see it, if it is in memory.
pub fn assemble(log: &Log, message: Location, overlay: Location) -> Option<Bytes> {
    if overlay.length == 0 {
        let chunk = log.chunk(message)?;
        let start = (message.position.0 - chunk.start.0) as usize;
        return Some(chunk.bytes.slice(start..start + message.length as usize));
    }
    Some([log.view(overlay)?, Message::new(log.view(message)?).body()].concat().into())
}

impl Core {
    #[inline(always)]
    pub fn emit(&mut self, to: ConnectionId, wait: Position, event: Event) {
        let batch = self.outbox.admit(to, &mut self.connections[to].stage, wait, 0);
        batch.events.list.push((to, event));
    }

    /// Emits an event about `message`, which is a part of `owner`.
    pub fn emit_with(
        &mut self,
        to: ConnectionId,
        message: &[u8],
        owner: &Bytes,
        event: impl FnOnce(Span) -> Event,
    ) {
        let batch = self.outbox.admit(to, &mut self.connections[to].stage, AT_ONCE, message.len());
        let span = batch.borrowed(message, owner);
        batch.events.list.push((to, event(span)));
    }

    /// Delivers at QoS 0 messages that skip the log. They are parts of `owner`, of `bytes` in all.
    #[inline]
    pub fn send_direct(
        &mut self,
        to: ConnectionId,
        (owner, messages, bytes): (&Bytes, &[DirectMessage], usize),
        manner: DirectManner<'_>,
    ) {
        let weight = bytes + (messages.len() - 1) * ONE_EVENT_BYTES;
        let batch = self.outbox.admit(to, &mut self.connections[to].stage, AT_ONCE, weight);
        let (chunk, identifiers) =
            (batch.borrowed(owner, owner).chunk, batch.identifiers(manner.identifiers));
        batch.events.list.extend(messages.iter().map(
            |&DirectMessage { start, length, retain }| {
                let (message, retain) =
                    (Span { chunk, start, length }, retain && manner.shows_retain);
                (
                    to,
                    Event::Delivery(Delivery {
                        message,
                        identifiers,
                        retain,
                        no_local: manner.no_local,
                        ..Delivery::default()
                    }),
                )
            },
        ));
        self.counters.sent += messages.len() as u64;
        self.counters.sent_bytes += bytes as u64;
        self.observe_sent(to, messages.len() as u64, bytes as u64);
    }

    /// Delivers a stored message that is in memory, and takes its cost from the connection's
    /// credit. Returns whether any is left. A session's delivery has a `manner`.
    #[inline(always)]
    pub fn send_stored(
        &mut self,
        to: ConnectionId,
        wait: Position,
        (message, overlay): (Location, Location),
        manner: Option<&Manner>,
        mut delivery: Delivery,
    ) -> bool {
        let (connection, log) = (&mut self.connections[to], &self.store.log);
        let bytes = (message.length + overlay.length) as usize;
        // In a cluster nobody sees what a new leader might not have, however short-lived the queue.
        let wait = if wait == AT_ONCE && log.is_replicated() { self.journal.last } else { wait };
        let batch = self.outbox.admit(to, &mut connection.stage, wait, bytes);
        delivery.id = MessageId(message.position.0);
        delivery.message = if overlay.length == 0 {
            batch.stored(message, log)
        } else {
            let whole = assemble(log, message, overlay).expect("a message in memory");
            batch.borrowed(&whole, &whole)
        };
        if let Some(manner) = manner {
            delivery.no_local = manner.no_local;
            delivery.retain =
                manner.shows_retain && batch.events.message(delivery.message).retain();
            delivery.identifiers = batch.identifiers(manner.identifiers());
        }
        connection.credit -= i64::from(delivery.cost());
        batch.events.list.push((to, Event::Delivery(delivery)));
        self.counters.sent += 1;
        self.counters.sent_bytes += bytes as u64;
        connection.credit > 0
    }
}
