//! One publisher's part in a run: which message goes when, and what is still unacknowledged.
//!
//! Messages go in bursts, which are transactions if there are any, and to the publisher's streams
//! in turn. An acknowledgement is taken to be for the oldest message in flight.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Result;
use super::pace::Pace;
use super::run::{Reach, Run, Stage};
use super::stamp::{Stamp, Variants};

/// About how much is sent before other clients get a turn.
const BATCH_BYTES: u64 = 128 << 10;

/// How long a publisher that is too far ahead waits for a delivery. QoS 0 may never bring one.
const LONGEST_HOLD: Duration = Duration::from_millis(250);

pub(super) struct Source {
    pub index: u32,
    run: Rc<Run>,
    streams: Vec<u32>,
    window: u64,
    /// How many messages it sends in all, and the time at which it stops regardless.
    quota: u64,
    end_ns: u64,
    sent: u64,
    /// When each unacknowledged message was due.
    in_flight: VecDeque<u64>,
}

impl Source {
    pub fn new(run: Rc<Run>, index: u32) -> Self {
        let plan = &run.plan;
        let duration_ns = plan.duration.as_nanos().try_into().ok().filter(|_| plan.count.is_none());
        Self {
            index,
            streams: plan.streams_of(index).collect(),
            window: plan.window.into(),
            quota: plan.quota(index).unwrap_or(Stamp::SEQUENCES),
            end_ns: duration_ns.unwrap_or(u64::MAX),
            sent: 0,
            in_flight: VecDeque::new(),
            run,
        }
    }

    /// Calls `prepare` with the topic of each kind of message, and whether it is a wanted one.
    pub fn prepare<T>(
        &self,
        prepare: impl Fn(&str, bool) -> Result<T>,
    ) -> Result<Vec<Variants<T>>> {
        let plan = &self.run.plan;
        let topics = self.streams.iter().map(|&stream| plan.topic_name(plan.topic_of(stream)));
        topics.map(|topic| Variants::new(plan, |wanted| prepare(&topic, wanted))).collect()
    }

    pub fn limit_window(&mut self, messages: u16) {
        self.window = self.window.min(messages.into());
    }

    /// Says that the publisher is connected, and waits until all are.
    pub async fn ready(&self) {
        self.run.tally.borrow_mut().ready += 1;
        self.run.reached(Stage::Publishing).await;
    }

    /// Passes a batch of the messages that may go now to `send`, and returns how many there were.
    #[inline]
    pub fn take<'a, T>(
        &mut self,
        prepared: &'a [Variants<T>],
        mut send: impl FnMut(&'a T, Stamp),
    ) -> u64 {
        let plan = &self.run.plan;
        let tally = &mut *self.run.tally.borrow_mut();
        let (now_ns, first) = (self.run.now_ns(), self.sent);
        let (pace, burst) = (Pace::of(plan), plan.burst());
        if *self.run.stage.borrow() > Stage::Publishing {
            self.quota = first;
        }
        let room = (self.window - self.in_flight.len() as u64).min(self.quota - first);
        let room = room.min(self.room_ahead());
        let bursts = (room / burst).min(BATCH_BYTES.div_ceil(u64::from(plan.size) * burst));
        let streams = self.streams.len() as u64;
        let (mut sequence, mut slot) = (first / streams, (first % streams) as usize);

        for own_turn in (first / burst..).take(bursts as usize) {
            let turn = own_turn * u64::from(plan.publishers) + u64::from(self.index);
            let due_ns = pace.map_or(now_ns, |pace| pace.due_ns(turn));
            if due_ns >= self.end_ns {
                self.quota = self.sent;
                break;
            } else if due_ns > now_ns {
                break;
            }
            for _ in 0..burst {
                let stamp = Stamp { due_ns, sequence, stream: self.streams[slot] };
                send(prepared[slot].pick(plan, sequence), stamp);
                slot += 1;
                if slot == self.streams.len() {
                    (sequence, slot) = (sequence + 1, 0);
                }
                if plan.is_acknowledged() {
                    self.in_flight.push_back(due_ns);
                }
            }
            self.sent += burst;
            if pace.is_some() {
                tally.send_lag.record(now_ns - due_ns, burst);
            }
        }

        let taken = self.sent - first;
        tally.sent += taken;
        if taken > 0 && !plan.is_acknowledged() {
            tally.published.add(taken, now_ns);
        }
        self.reach().is_awaited.set(self.room_ahead() == 0);
        taken
    }

    fn reach(&self) -> &Reach {
        &self.run.reaches[self.index as usize]
    }

    /// How many more messages `--ahead` allows.
    fn room_ahead(&self) -> u64 {
        let limit = |ahead| self.reach().messages.get() + u64::from(ahead);
        self.run.plan.ahead.map_or(u64::MAX, |ahead| limit(ahead).saturating_sub(self.sent))
    }

    /// Waits until [`take`](Self::take) may have more for a reason other than an acknowledgement.
    pub async fn alarm(&self) {
        let alarm = self.run.alarms[self.index as usize].notified();
        if !self.reach().is_awaited.get() {
            alarm.await;
        } else if tokio::time::timeout(LONGEST_HOLD, alarm).await.is_err() {
            self.reach().messages.set(self.sent);
        }
    }

    pub fn acknowledge(&mut self, messages: u64) -> Result {
        if messages > self.in_flight.len() as u64 {
            return Err("the broker acknowledged more than was sent".into());
        } else if messages > 0 {
            let (tally, now_ns) = (&mut *self.run.tally.borrow_mut(), self.run.now_ns());
            tally.published.add(messages, now_ns);
            for due_ns in self.in_flight.drain(..messages as usize) {
                tally.acknowledgement.record(now_ns - due_ns, 1);
            }
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.sent == self.quota && self.in_flight.is_empty()
    }

    /// Adds what subscribers are owed to the tally.
    pub fn finish(self) {
        self.run.tally.borrow_mut().expected += self.run.plan.deliveries(self.index, self.sent);
    }
}
