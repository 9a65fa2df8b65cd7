//! What all the clients of a run share: its stage, its clock and its measurements.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use hdrhistogram::Histogram;
use tokio::sync::{Notify, watch};

use super::Plan;
use super::seen::Seen;

/// How far the run has come. It never goes back.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Connecting,
    Publishing,
    /// Publishers send nothing new.
    Finishing,
    /// Subscribers leave.
    Stopping,
}

pub(super) struct Run {
    pub plan: Plan,
    pub stage: watch::Sender<Stage>,
    /// When the measurement began.
    pub start: Cell<Instant>,
    /// For each publisher, the signal that a message is due or the stage has changed.
    pub alarms: Arc<[Notify]>,
    /// For each publisher, how far its messages have been delivered. Only `--ahead` keeps it.
    pub reaches: Box<[Reach]>,
    pub tally: RefCell<Tally>,
    /// What each audience has had of each stream.
    seen: RefCell<HashMap<(u32, u32), SharedSeen>>,
}

/// How far a publisher's messages have come.
#[derive(Default)]
pub(super) struct Reach {
    /// How many it had sent with the latest one that a subscriber has had.
    pub messages: Cell<u64>,
    /// Whether it waits for this to grow.
    pub is_awaited: Cell<bool>,
}

pub(super) type SharedSeen = Rc<RefCell<Seen>>;

impl Run {
    pub fn new(plan: Plan) -> Self {
        Self {
            stage: watch::Sender::new(Stage::Connecting),
            start: Cell::new(Instant::now()),
            alarms: (0..plan.publishers).map(|_| Notify::new()).collect(),
            reaches: (0..plan.publishers).map(|_| Reach::default()).collect(),
            tally: RefCell::default(),
            seen: RefCell::default(),
            plan,
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.start.get().elapsed().as_nanos() as u64
    }

    pub fn enter(&self, stage: Stage) {
        self.stage.send_replace(stage);
        self.alarms.iter().for_each(Notify::notify_one);
    }

    pub async fn reached(&self, stage: Stage) {
        // It fails only without a sender, which `self` holds.
        let _ = self.stage.subscribe().wait_for(|&current| current >= stage).await;
    }

    /// Says that something was made or deleted, so the broker is not silent.
    pub fn note_step(&self) {
        self.tally.borrow_mut().steps += 1;
    }

    /// Notes the delivery of a stream's message, and lets its publisher go on if that waits.
    #[inline]
    pub fn extend_reach(&self, stream: u32, sequence: u64) {
        let (publisher, turn) = (stream % self.plan.publishers, stream / self.plan.publishers);
        let streams = self.plan.streams_of(publisher).len() as u64;
        let reach = &self.reaches[publisher as usize];
        reach.messages.update(|known| known.max(sequence * streams + u64::from(turn) + 1));
        if reach.is_awaited.take() {
            self.alarms[publisher as usize].notify_one();
        }
    }

    pub fn seen(&self, audience: u32, stream: u32) -> SharedSeen {
        self.seen.borrow_mut().entry((audience, stream)).or_default().clone()
    }
}

/// All that is counted.
#[derive(Default)]
pub(super) struct Tally {
    /// Clients that have connected and, if they are subscribers, subscribed.
    pub ready: u32,
    /// Clients that have done their part and left.
    pub finished: u32,
    /// Steps of setting up and cleaning up.
    pub steps: u64,
    pub sent: u64,
    /// Messages that are acknowledged, or sent if they need no acknowledgement.
    pub published: Flow,
    /// The deliveries owed for the messages of finished publishers.
    pub expected: u64,
    /// First deliveries.
    pub delivered: Flow,
    pub duplicates: u64,
    pub out_of_order: u64,
    pub unexpected: u64,
    pub early: u64,
    pub send_lag: Times,
    pub acknowledgement: Times,
    pub delivery: Times,
    /// The share of a core that this process took while messages flowed.
    pub busy: Option<f64>,
}

/// A count of messages, and the time of the last.
#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    pub messages: u64,
    pub last_ns: u64,
}

impl Flow {
    #[inline]
    pub fn add(&mut self, messages: u64, now_ns: u64) {
        *self = Self { messages: self.messages + messages, last_ns: now_ns };
    }
}

/// Nanoseconds, to three significant digits.
pub(super) struct Times(pub Histogram<u64>);

impl Times {
    #[inline]
    pub fn record(&mut self, time_ns: u64, messages: u64) {
        self.0.saturating_record_n(time_ns, messages);
    }
}

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new_with_max(u64::MAX / 4, 3).expect("the bounds are valid"))
    }
}
