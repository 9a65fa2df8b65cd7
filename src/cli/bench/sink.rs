//! One subscriber's part in a run: it judges each delivery.
//!
//! A delivery is exactly one of: the first to its audience, a duplicate, or unexpected. A first
//! delivery is also out of order if this subscriber has had a later one of the same stream.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;

use super::plan::Phase;
use super::run::{Run, SharedSeen, Stage};
use super::stamp::Stamp;

pub(super) struct Sink {
    pub index: u32,
    run: Rc<Run>,
    tracks: HashMap<u32, Track>,
    delay_ns: u64,
    now_ns: u64,
}

/// What has come of one stream.
struct Track {
    seen: SharedSeen,
    highest: u64,
}

impl Sink {
    pub fn new(run: Rc<Run>, index: u32) -> Self {
        let delay_ns = run.plan.delay_ms().unwrap_or(0) * 1_000_000;
        Self { index, run, tracks: HashMap::default(), delay_ns, now_ns: 0 }
    }

    /// Says that it has come closer to being [ready](Self::ready).
    pub fn note_step(&self) {
        self.run.note_step();
    }

    /// Says that the broker has confirmed all its subscriptions.
    pub fn ready(&self) {
        self.run.tally.borrow_mut().ready += 1;
    }

    /// Waits until it is time to leave.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let run = self.run.clone();
        async move { run.reached(Stage::Stopping).await }
    }

    /// Notes the time at which the next deliveries arrived.
    pub fn begin_batch(&mut self) {
        self.now_ns = self.run.now_ns();
    }

    /// Counts a delivery, by the stamp that its body has.
    #[inline]
    pub fn receive(&mut self, stamp: Option<Stamp>) {
        if stamp.and_then(|stamp| self.count(stamp)).is_none() {
            self.run.tally.borrow_mut().unexpected += 1;
        }
    }

    /// `None` if the message is not meant for this subscriber.
    #[inline]
    fn count(&mut self, Stamp { due_ns, sequence, stream }: Stamp) -> Option<()> {
        let plan = &self.run.plan;
        let rank = plan.wanted_rank(sequence).filter(|_| stream < plan.streams())?;
        let track = match self.tracks.entry(stream) {
            Entry::Occupied(track) => track.into_mut(),
            Entry::Vacant(vacancy) => {
                let topic = plan.topic_of(stream);
                let subscription = if plan.subscribers < plan.topics { topic } else { self.index };
                if subscription % plan.subscribers != self.index
                    || plan.topic_of(subscription) != topic
                {
                    return None;
                }
                let seen = self.run.seen(plan.audience(subscription), stream);
                vacancy.insert(Track { seen, highest: 0 })
            }
        };
        let tally = &mut *self.run.tally.borrow_mut();
        if !track.seen.borrow_mut().insert(rank) {
            tally.duplicates += 1;
            return Some(());
        }
        if plan.ahead.is_some() {
            self.run.extend_reach(stream, sequence);
        }
        tally.delivered.add(1, self.now_ns);
        tally.out_of_order += u64::from(rank < track.highest);
        track.highest = track.highest.max(rank);
        // In a drain, stamps are by the clock of another run.
        if plan.phase != Some(Phase::Drain) {
            let due_ns = due_ns.saturating_add(self.delay_ns);
            tally.early += u64::from(self.now_ns < due_ns);
            tally.delivery.record(self.now_ns.saturating_sub(due_ns), 1);
        }
        Some(())
    }
}
