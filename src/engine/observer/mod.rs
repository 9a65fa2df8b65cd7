//! Sums up the engine's traffic for the [reports](crate::reports).
//!
//! - It only watches: nothing that the engine decides depends on it.
//! - A message adds to the counts of a *run*, which is what shares a turn, a place and so a latency.
//!   Only a run takes a look-up, a name or a note.
//! - Time is that of the turn, to the microsecond. A wait for a sync ends when the
//!   [outbox](super::outbox) frees the stage, so it is the wait that clients get.

mod clients;
mod deliveries;
mod incidents;
mod placements;
mod settlements;
mod sources;
mod turns;

use std::collections::BTreeMap;

use braidmq_model::{ConnectionId, Timestamp};

pub use self::clients::Observed;
use self::clients::Publishing;
use self::deliveries::{Handing, Run};
use self::placements::Placements;
use self::settlements::{Departure, Settling, Tag};
pub use self::sources::Reader;
use self::sources::Sources;
use self::turns::Turns;
use super::inspect::Inspector;
use super::{Core, Counters, DropReason};
use crate::reports::{
    Batch, Happening, Health, Latency, MINUTE_MS, Note, Protocol, Reports, Traffic,
};

const SECOND_MS: u64 = 1_000;
/// An engine that had no turn for longer was not running.
const LONGEST_REST_MS: u64 = 5_000;
/// A batch with so many items does not wait for the end of its second.
const FULL_BATCH_ITEMS: usize = 4096;
/// A client needs a new row in each batch, so a batch should hold all that are active.
const CLIENTS_AN_ITEM: usize = 4;

/// A run whose latency ends when a stage of the outbox is freed.
struct Waiting {
    stage: u64,
    since_us: u64,
    latency: Latency,
    departure: Option<Tag>,
}

#[derive(Default)]
pub struct Observer {
    reports: Option<Reports>,
    /// Whether messages are measured.
    on: bool,
    now_us: u64,
    batch: Batch,
    /// When the batch is handed over.
    due: Timestamp,
    /// The counters as they were when it began.
    counted: Counters,
    /// The connections that have a row among its clients.
    listed: Vec<ConnectionId>,
    connections: u64,
    sources: Sources,
    turns: Turns,
    publishing: Publishing,
    placements: Placements,
    /// The publishes since the last seal that wait for a sync, by protocol.
    unsynced: [u64; Protocol::ALL.len()],
    handing: Handing,
    runs: Vec<Run>,
    waiting: Vec<Waiting>,
    /// The first stage of the outbox when `waiting` was last looked over.
    freed: u64,
    /// The runs that are yet to be settled, by their last tag.
    departures: BTreeMap<Tag, Departure>,
    settling: Settling,
}

impl Observer {
    pub fn new(reports: Option<Reports>, now: Timestamp) -> Self {
        let health = Health { starts: 1, ..Health::default() };
        Self {
            on: reports.as_ref().is_some_and(Reports::measures),
            due: reports.as_ref().map_or(Timestamp::NEVER, |_| end_of(now.0, SECOND_MS)),
            batch: Batch { from: now.0, health, ..Batch::default() },
            now_us: now.0.saturating_mul(1000),
            reports,
            ..Self::default()
        }
    }

    /// Counts an event.
    pub fn count(&mut self, happening: Happening, count: u64) {
        if self.on && count > 0 {
            match self.batch.events.iter_mut().find(|(known, _)| *known == happening) {
                Some((_, sum)) => *sum += count,
                None => self.batch.events.push((happening, count)),
            }
        }
    }

    /// Notes the latencies that have ended with the stages before `first`, or with it.
    fn free(&mut self, first: u64) {
        if std::mem::replace(&mut self.freed, first) == first {
            return;
        }
        for waiting in self.waiting.extract_if(.., |waiting| waiting.stage <= first) {
            let micros = self.now_us.saturating_sub(waiting.since_us);
            self.batch.notes.push(Note::Latency(Latency { micros, ..waiting.latency }));
            if let Some(departure) = waiting.departure.and_then(|at| self.departures.get_mut(&at)) {
                departure.left_us = departure.left_us.min(self.now_us);
            }
        }
    }
}

fn end_of(time: u64, unit_ms: u64) -> Timestamp {
    Timestamp(time - time % unit_ms).after(unit_ms)
}

impl Inspector<'_> {
    /// The node's reports, if the engine was given any.
    pub fn reports(self) -> Option<Reports> {
        self.0.observer.reports.clone()
    }
}

impl Core {
    /// `micros` is how far into its millisecond the turn begins.
    pub fn observe_turn(&mut self, micros: u16) {
        if self.now >= self.observer.due {
            self.hand_over_batch();
        }
        let observer = &mut self.observer;
        if observer.on {
            let now_us = self.now.0.saturating_mul(1000).saturating_add(micros.into());
            observer.now_us = observer.now_us.max(now_us);
            observer.turns.begin(self.store.log.end(), observer.now_us);
        }
    }

    /// The open batch of the log is about to end, and no run may reach into the next.
    pub fn observe_seal(&mut self) {
        if self.observer.on {
            self.end_placements();
            self.observer.turns.begin(self.store.log.end(), self.observer.now_us);
        }
    }

    pub fn observe_end_of_turn(&mut self) {
        if self.observer.on {
            self.end_runs();
            self.end_placements();
            self.observer.free(self.outbox.stages().start);
        }
        let Batch { notes, clients, visits, .. } = &self.observer.batch;
        if notes.len() + clients.len() / CLIENTS_AN_ITEM + visits.len() >= FULL_BATCH_ITEMS {
            self.hand_over_batch();
        }
    }

    /// Ends the runs that belong to connections.
    fn end_runs(&mut self) {
        self.end_publishing();
        self.observer.end_deliveries();
        self.observer.end_settling();
    }

    /// Hands over all that was observed, and begins the next batch.
    #[cold]
    pub fn hand_over_batch(&mut self) {
        self.end_runs();
        let (vitals, observer, now) = (Inspector(self).vitals(), &mut self.observer, self.now.0);
        let (before, after) = (std::mem::take(&mut observer.counted), vitals.counters);
        for (reason, name) in DropReason::ALL {
            observer.count(("drop", name), after.dropped(reason) - before.dropped(reason));
        }
        let (from, due) = (observer.batch.from, observer.due.0);
        let (until, next) = match now.checked_sub(due) {
            None => (now, now),
            Some(0..LONGEST_REST_MS) => {
                let until = (now - now % SECOND_MS).min(end_of(from, MINUTE_MS).0);
                (until, until)
            }
            Some(_) => (due, now),
        };
        let mut batch = std::mem::take(&mut observer.batch);
        (batch.until, observer.batch.from) = (until, next);
        observer.batch.notes.reserve(batch.notes.len());
        batch.traffic = Traffic {
            published: after.received - before.received,
            published_bytes: after.received_bytes - before.received_bytes,
            delivered: after.sent - before.sent,
            delivered_bytes: after.sent_bytes - before.sent_bytes,
        };
        batch.dropped = after.all_dropped() - before.all_dropped();
        batch.health = Health {
            connections: observer.connections,
            sessions: vitals.sessions,
            subscriptions: vitals.subscriptions,
            retained: vitals.retained,
            open_transactions: vitals.transactions,
            unsynced_bytes: vitals.unsynced_bytes,
            disk_free_bytes: vitals.free_bytes,
            disk_alarm: vitals.disk_alarm,
            ..batch.health
        };
        observer.counted = after;
        if from / MINUTE_MS != now / MINUTE_MS {
            observer.sources = Sources::default();
        }
        for id in std::mem::take(&mut observer.listed) {
            self.connections[id].observed.forget_row();
        }
        if let Some(reports) = &observer.reports {
            observer.due = end_of(now, SECOND_MS);
            reports.submit(batch);
        }
    }
}
