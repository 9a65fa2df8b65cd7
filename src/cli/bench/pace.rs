//! The timetable of a run with a fixed rate. It depends on nothing that the broker does, so a
//! stall shows in the latency of every message that it held up.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::Plan;

const SECOND_NS: u128 = 1_000_000_000;

/// Bursts that fall due closer together than this share a wake-up.
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);

/// Bursts are evenly spaced, and publishers take turns at them.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    rate: u32,
    burst: u64,
}

impl Pace {
    pub fn of(plan: &Plan) -> Option<Self> {
        plan.rate.map(|rate| Self { rate, burst: plan.burst() })
    }

    #[inline]
    pub fn due_ns(self, turn: u64) -> u64 {
        (u128::from(turn * self.burst) * SECOND_NS / u128::from(self.rate)) as u64
    }

    /// Rings each publisher's alarm at its turns, until the returned value is dropped. This takes
    /// a thread, because tokio's timers would add up to two milliseconds to every latency.
    pub fn ring(self, start: Instant, alarms: Arc<[Notify]>) -> impl Sized {
        let (guard, dropped) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let mut turn = 0;
            loop {
                let (first, now_ns) = (turn, start.elapsed().as_nanos() as u64);
                while self.due_ns(turn) <= now_ns {
                    turn += 1;
                }
                for turn in (first..turn).take(alarms.len()) {
                    alarms[(turn % alarms.len() as u64) as usize].notify_one();
                }
                let sleep = Duration::from_nanos(self.due_ns(turn)).saturating_sub(start.elapsed());
                let woken = dropped.recv_timeout(sleep.max(SHORTEST_SLEEP));
                if woken != Err(mpsc::RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        guard
    }
}
