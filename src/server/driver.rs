//! The task that owns the engine, and gives it a turn whenever it has a cause for one.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use braidmq_model::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep};

use super::{Clock, FromEngine, Moment, ToEngine};
use crate::access::Verifier;
use crate::engine::Engine;
use crate::store::StoreError;

/// The longest that a step of the wall clock goes unnoticed.
const LONGEST_SLEEP_MS: u64 = 1_000;

/// Runs `engine` for the workers behind `ports` until [`ToEngine::Stop`], and then shuts it down.
/// With a `lease`, it takes turns only until then, or until the time of a later lease.
pub async fn drive(
    mut engine: Engine,
    clock: Clock,
    mut inbox: UnboundedReceiver<ToEngine>,
    mut ports: Vec<UnboundedSender<FromEngine>>,
    verifier: Arc<Verifier>,
    mut lease: Option<std::time::Instant>,
) -> Result<(), StoreError> {
    let mut alarm = pin!(sleep(Duration::ZERO));
    let mut alarm_time = Timestamp::NEVER;
    loop {
        let moment @ Moment { now, .. } = clock.read();
        let may_turn = lease.is_none_or(|until| std::time::Instant::now() < until);
        if may_turn {
            turn(&mut engine, moment, &ports)?;
        }
        while let Some(attempt) = engine.take_attempt() {
            verifier.submit(attempt);
        }

        let next_turn = if may_turn { engine.next_turn() } else { Timestamp::NEVER };
        let next_turn = next_turn.min(now.after(LONGEST_SLEEP_MS));
        let mut due = next_turn <= now;
        if due {
            tokio::task::yield_now().await;
        } else if next_turn < alarm_time {
            // Setting the alarm may cost a system call, so one that is early is left to ring.
            alarm.as_mut().reset(Instant::now() + Duration::from_millis(next_turn.since(now)));
            alarm_time = next_turn;
        }
        loop {
            let message = match inbox.try_recv() {
                Ok(message) => message,
                Err(_) if due => break,
                Err(_) => tokio::select! {
                    biased;
                    message = inbox.recv() => message.unwrap_or(ToEngine::Stop),
                    () = &mut alarm => {
                        alarm_time = Timestamp::NEVER;
                        break;
                    }
                },
            };
            match message {
                ToEngine::Commands(worker, commands) => {
                    engine.submit(worker, commands);
                    due = true;
                }
                ToEngine::Handled(worker, events) => {
                    due |= engine.is_throttled();
                    engine.recycle(worker, events);
                }
                ToEngine::Pressed(is_pressed) => {
                    engine.set_pressed(is_pressed);
                    due |= !is_pressed;
                }
                ToEngine::Verdict(verdict) => {
                    engine.submit_verdict(*verdict);
                    due = true;
                }
                ToEngine::Look(look) => {
                    (look.0)(engine.inspect());
                    // However many of these come, alarms get their turn.
                    due = true;
                }
                ToEngine::Disk => due = true,
                ToEngine::Committed(end) => {
                    engine.commit(end);
                    due = true;
                }
                ToEngine::Lease(until) => {
                    lease = Some(until);
                    due |= !may_turn;
                }
                ToEngine::Attach(worker, kind, port) => {
                    engine.add_worker(worker, kind);
                    ports.resize(ports.len().max(worker + 1), port.clone());
                    ports[worker] = port;
                }
                ToEngine::Dropped(messages) => engine.count_unsent(messages),
                ToEngine::Resign => return Ok(()),
                ToEngine::Stop => return engine.shut_down(clock.now()),
            }
        }
    }
}

fn turn(
    engine: &mut Engine,
    moment: Moment,
    ports: &[UnboundedSender<FromEngine>],
) -> Result<(), StoreError> {
    engine.turn_at(moment.now, moment.micros)?;
    for (worker, port) in ports.iter().enumerate() {
        while let Some(commands) = engine.take_spent(worker) {
            // A worker that has stopped needs no more room.
            let _ = port.send(FromEngine::Spent(commands));
        }
        while let Some(events) = engine.take_events(worker) {
            if let Err(unsent) = port.send(FromEngine::Events(events))
                && let FromEngine::Events(events) = unsent.0
            {
                engine.recycle(worker, events);
            }
        }
    }
    Ok(())
}
