//! Watches the room on the disk, names the largest backlogs, and decides which publishes wait.
//!
//! | Free room, less than | Pressure |
//! |---|---|
//! | three times the reserved room, or a quarter of the log | low: the backlogs are named |
//! | twice the reserved room | short: publishes that feed the largest wait |
//! | the reserved room | full: all that would be stored wait |

use std::cmp::Reverse;

use braidmq_model::{Message, Publish, Qos, Timestamp};

use super::alarms::Alarm;
use super::answer::tolerate;
use super::quarantine::Holder;
use super::state::{Role, TopicId, VhostId};
use super::{Core, Stored};
use crate::store::{Position, Room};

const CALM_INTERVAL_MS: u64 = 1_000;
const PRESSED_INTERVAL_MS: u64 = 250;
const WARNING_INTERVAL_MS: u64 = 60_000;
/// The room is measured again once the log has grown by this part of the reserved room.
const STRIDE_DIVISOR: u64 = 16;
/// A backlog is among the largest if it has this part of the very largest, and of the reserved room.
const LARGE_DIVISOR: u64 = 4;
const NAMED_BACKLOGS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Pressure {
    #[default]
    Calm,
    Low,
    Short,
    Full,
}

impl Pressure {
    fn of(free: u64, Room { reserved, used, .. }: Room) -> Self {
        match free / reserved {
            0 => Self::Full,
            1 => Self::Short,
            2 => Self::Low,
            _ if free < used / 4 => Self::Low,
            _ => Self::Calm,
        }
    }
}

/// Why a publish waits.
#[derive(Clone, Copy)]
pub enum Lack {
    Full,
    Backlog(TopicId),
}

#[derive(Default)]
pub struct Gauge {
    /// Commands are looked at if they may take the log beyond this position.
    pub watch_from: Position,
    room: Room,
    measured_at: Position,
    pressure: Pressure,
    /// Sorted.
    largest: Vec<TopicId>,
    warned: Option<(Pressure, Timestamp)>,
}

impl Gauge {
    /// The free room as it was last measured, and whether publishes may have to wait for more.
    pub fn reading(&self) -> (u64, bool) {
        (self.room.free, self.pressure >= Pressure::Short)
    }
}

impl Core {
    /// Measures the room, and lets the publishes go that need wait no longer.
    pub fn tend_room(&mut self) -> Stored {
        self.measure_room()?;
        let pressure = self.gauge.pressure;
        if pressure >= Pressure::Short {
            self.find_largest();
        }
        let interval_ms = match self.release_held()? {
            false => 1,
            true if pressure > Pressure::Calm => PRESSED_INTERVAL_MS,
            true => CALM_INTERVAL_MS,
        };
        self.alarms.set(Alarm::Room, self.now.after(interval_ms));
        Ok(())
    }

    /// Whether a publish must wait for room, and why.
    pub fn lack_for(
        &mut self,
        vhost: VhostId,
        publish: &Publish,
        message: Message<'_>,
    ) -> Stored<Option<Lack>> {
        let Gauge { room: Room { free, reserved, .. }, pressure, .. } = self.gauge;
        let length = u64::from(publish.length);
        let outsized = length > reserved / STRIDE_DIVISOR && free < reserved + length;
        // A publish that is refused takes no room.
        if (pressure < Pressure::Short && !outsized)
            || tolerate(self.route(vhost, message))?.is_err()
        {
            return Ok(None);
        }
        let mut queued = self.routes.topics().iter().copied().filter(|&id| {
            let topic = &self.state.topics[id];
            !matches!(topic.role, Role::Filter(_))
                || (message.qos() > Qos::AtMostOnce
                    && self.state.queues[topic.queues[0]].readers > 0)
        });
        if pressure < Pressure::Full && !outsized {
            return Ok(queued
                .find(|id| self.gauge.largest.binary_search(id).is_ok())
                .map(Lack::Backlog));
        }
        let is_retained = message.retain() && !message.body().is_empty();
        let is_stored = publish.staged || is_retained || message.delay_ms() > 0;
        Ok((is_stored || queued.next().is_some()).then_some(Lack::Full))
    }

    pub fn explain(&self, lack: Lack) -> String {
        match lack {
            Lack::Full => "the disk is full".to_owned(),
            Lack::Backlog(id) => {
                let holder = self.state.name_of(Holder::Topic(id));
                format!("the disk is nearly full, and {holder} has one of the largest backlogs")
            }
        }
    }

    /// Measures the room if the log has grown enough to matter.
    pub fn follow_room(&mut self) -> Stored {
        if self.store.log.end() >= self.next_measurement() { self.measure_room() } else { Ok(()) }
    }

    fn next_measurement(&self) -> Position {
        Position(self.gauge.measured_at.0 + self.gauge.room.reserved / STRIDE_DIVISOR)
    }

    fn measure_room(&mut self) -> Stored {
        let (room, before) = (self.store.measure_room()?, self.gauge.pressure);
        // It eases only with a margin, so that publishers are not stopped and started all the time.
        let eased = Pressure::of(room.free.saturating_sub(room.reserved / 2), room);
        let pressure = before.clamp(Pressure::of(room.free, room), eased);
        let gauge = &mut self.gauge;
        (gauge.room, gauge.pressure, gauge.measured_at) = (room, pressure, self.store.log.end());
        let is_watching = pressure >= Pressure::Short || !self.held.is_empty();
        self.gauge.watch_from = if is_watching { Position(0) } else { self.next_measurement() };
        if pressure >= Pressure::Short && before < Pressure::Short {
            self.find_largest();
        } else if pressure < Pressure::Short && before >= Pressure::Short {
            tracing::info!("the disk has room again, and publishers go on");
        }
        let is_news = self.gauge.warned.is_none_or(|(worst, at)| {
            pressure > worst || self.now.0.abs_diff(at.0) >= WARNING_INTERVAL_MS
        });
        if pressure > Pressure::Calm && is_news {
            self.warn_of_room();
        }
        Ok(())
    }

    /// The topics that hold anything, with about how many bytes, the largest first.
    fn backlogs(&self) -> Vec<(TopicId, u64)> {
        let sizes = self.state.topics.iter().map(|(id, topic)| {
            let indexes = topic.queues.iter().map(|&queue| &self.state.queues[queue].index);
            (id, indexes.map(|index| index.message_bytes()).sum())
        });
        let mut sizes: Vec<_> = sizes.filter(|&(_, bytes)| bytes > 0).collect();
        sizes.sort_by_key(|&(_, bytes)| Reverse(bytes));
        sizes
    }

    fn find_largest(&mut self) {
        let backlogs = self.backlogs();
        let most = backlogs.first().map_or(0, |&(_, bytes)| bytes);
        let least = most.max(self.gauge.room.reserved) / LARGE_DIVISOR;
        let large = backlogs.into_iter().take_while(|&(_, bytes)| bytes >= least);
        self.gauge.largest = large.map(|(id, _)| id).collect();
        self.gauge.largest.sort_unstable();
    }

    fn warn_of_room(&mut self) {
        let mebibytes = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        let named = self.backlogs().into_iter().take(NAMED_BACKLOGS).map(|(id, bytes)| {
            format!("{} ({})", self.state.name_of(Holder::Topic(id)), mebibytes(bytes))
        });
        let named = Some(named.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty());
        let consequence = match self.gauge.pressure {
            Pressure::Full => "all publishers are held back",
            Pressure::Short => "the publishers of the largest backlogs are held back",
            Pressure::Low | Pressure::Calm => "publishers may soon be held back",
        };
        let (free, named) = (mebibytes(self.gauge.room.free), named.as_deref().unwrap_or("none"));
        tracing::warn!("the disk has {free} left, so {consequence}; the largest are: {named}");
        self.gauge.warned = Some((self.gauge.pressure, self.now));
    }
}
