//! The engine: commands and the time go in; records and events come out.
//!
//! - It has one owner, takes no lock and reads no clock.
//! - Durable state changes only by applying records; see `state`.
//! - No event leaves before the records that it vouches for are synced; see `outbox`.
//! - A batch of the log ends only between two commands or tasks, so whatever one of them writes
//!   stands or falls whole.
//! - It never waits for a message on disk: the work is put aside; see `tasks`.

mod access;
mod alarms;
mod answer;
mod audit;
mod bridges;
mod collections;
mod connections;
mod counters;
mod errands;
mod groups;
mod holding;
pub mod inspect;
mod inspection;
mod intake;
mod journal;
pub mod limits;
mod memory;
mod observer;
mod outbox;
mod quarantine;
mod quotas;
mod replica;
mod room;
mod routing;
mod sessions;
mod state;
mod stopped;
mod tasks;
mod timers;
mod topics;
mod topology;
mod trace;
mod transactions;
mod tuning;

use std::sync::{Arc, Weak};

pub use braidmq_model::Durability;
use braidmq_model::{Commands, Events, PasswordHash, Timestamp};

use self::access::Gate;
use self::alarms::Alarm;
use self::collections::{Alarms, Table};
use self::connections::Connections;
pub use self::connections::WorkerKind;
pub use self::counters::{Counters, DropReason};
use self::errands::Errands;
use self::groups::Member;
use self::holding::Held;
pub use self::holding::Shortage;
pub use self::inspection::{Finding, inspect};
use self::intake::Intake;
use self::journal::Journal;
use self::memory::Memory;
pub use self::memory::{MemoryBudget, MemoryFacts, MemoryGauge};
use self::observer::Observer;
use self::outbox::Outbox;
use self::quotas::{Meters, Seats};
pub use self::replica::Replica;
use self::room::Gauge;
use self::routing::Routes;
use self::sessions::DirectRun;
use self::state::{MemberId, State};
pub use self::stopped::Stopped;
use self::tasks::Tasks;
use self::transactions::Checkers;
use self::tuning::Sweep;
use crate::access::{Attempt, Verdict};
use crate::reports::Reports;
use crate::store::{self, Disk, Runner, Store, StoreError};

/// A result whose only failure is the store's, which stops the broker.
type Stored<T = ()> = Result<T, StoreError>;

/// What an operator can choose about the engine.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many workers send commands.
    pub workers: usize,
    /// Whether a native topic is made on first use.
    pub auto_create_topics: bool,
    /// The longest that an MQTT session outlives its connection.
    pub longest_session_expiry_s: Option<u32>,
    /// The most messages that wait for an MQTT subscription. Beyond it the oldest are dropped.
    pub largest_subscription_backlog: Option<u64>,
    /// What answers and deliveries wait for.
    pub durability: Durability,
    /// Where its traffic is reported.
    pub reports: Option<Reports>,
    /// How much memory the broker may use. The store's caches shrink to fit it.
    pub memory: Option<MemoryBudget>,
    /// The store's own settings.
    pub store: store::Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 1,
            auto_create_topics: true,
            longest_session_expiry_s: None,
            largest_subscription_backlog: None,
            durability: Durability::Sync,
            reports: None,
            memory: None,
            store: store::Options::default(),
        }
    }
}

impl Settings {
    /// What the store is opened with.
    pub fn store_options(&self) -> store::Options {
        self.store.clone().within_memory(self.memory_bytes())
    }

    /// The memory budget, or the largest number if there is none.
    pub fn memory_bytes(&self) -> u64 {
        self.memory.as_ref().map_or(u64::MAX, |budget| budget.bytes)
    }
}

/// All of the broker but its sockets. After an error it must be dropped.
pub struct Engine(Box<Core>);

/// The engine's insides. Each module adds the methods for its own concern.
struct Core {
    settings: Settings,
    store: Store,
    state: State,
    now: Timestamp,
    started: Timestamp,
    /// When recovery was over, and clients could come back.
    first_turn: Timestamp,
    journal: Journal,
    intake: Intake,
    outbox: Outbox,
    connections: Connections,
    members: Table<MemberId, Member>,
    routes: Routes,
    direct_run: DirectRun,
    tasks: Tasks,
    errands: Errands,
    sweep: Sweep,
    alarms: Alarms<Alarm>,
    checkers: Checkers,
    gate: Gate,
    counters: Counters,
    observer: Observer,
    gauge: Gauge,
    memory: Memory,
    meters: Meters,
    seats: Seats,
    held: Held,
    statistics: sessions::Statistics,
}

impl Engine {
    /// Recovers the state that `disk` holds, and ends all that belonged to connections.
    pub fn open(
        disk: Arc<dyn Disk>,
        runner: Runner,
        settings: Settings,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        Self::recover(disk, runner, settings, now)?.begin()
    }

    fn begin(mut self) -> Stored<Self> {
        self.0.begin_epoch()?;
        self.0.arm_alarms();
        self.0.resume_sweeps();
        Ok(self)
    }

    fn recover(
        disk: Arc<dyn Disk>,
        runner: Runner,
        settings: Settings,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        let (store, state) = journal::recover(disk, runner, settings.store_options())?;
        Self::assemble(store, state, settings, now)
    }

    fn assemble(store: Store, state: State, settings: Settings, now: Timestamp) -> Stored<Self> {
        let mut core = Box::new(Core {
            observer: Observer::new(settings.reports.clone(), now),
            intake: Intake::new(settings.workers),
            outbox: Outbox::new(settings.workers),
            connections: Connections::new(settings.workers),
            settings,
            store,
            state,
            now,
            started: now,
            first_turn: Timestamp::NEVER,
            journal: Journal::default(),
            members: Table::default(),
            routes: Routes::default(),
            direct_run: DirectRun::default(),
            tasks: Tasks::default(),
            errands: Errands::default(),
            sweep: Sweep::default(),
            alarms: Alarms::default(),
            checkers: Checkers::default(),
            gate: Gate::default(),
            counters: Counters::default(),
            gauge: Gauge::default(),
            memory: Memory::default(),
            meters: Meters::default(),
            seats: Seats::default(),
            held: Held::default(),
            statistics: sessions::Statistics::default(),
        });
        if core.settings.durability == Durability::Async {
            core.outbox.stop_waiting();
        }
        Ok(Self(core))
    }

    /// Queues a batch for the coming turns.
    pub fn submit(&mut self, worker: usize, commands: Commands) {
        self.0.intake.submit(worker, commands);
    }

    /// Does a bounded amount of work: what the disk has finished, what is due, and commands.
    pub fn turn(&mut self, now: Timestamp) -> Result<(), StoreError> {
        self.turn_at(now, 0)
    }

    /// A [turn](Self::turn) that begins `micros` into its millisecond, which only reports heed.
    pub fn turn_at(&mut self, now: Timestamp, micros: u16) -> Result<(), StoreError> {
        let core = &mut *self.0;
        core.now = now;
        core.first_turn = core.first_turn.min(now);
        core.observe_turn(micros);
        core.poll_store()?;
        core.finish_logins()?;
        core.ring_alarms()?;
        core.resume_tasks()?;
        core.execute_commands()?;
        core.run_tasks()?;
        core.end_turn()?;
        core.outbox.release(core.store.log.committed());
        core.outbox.finish();
        core.observe_end_of_turn();
        Ok(())
    }

    /// Says whether more input waits for the engine's own thread, so that a sync can wait for it.
    pub fn set_pressed(&mut self, is_pressed: bool) {
        self.0.journal.is_pressed = is_pressed;
    }

    /// The next credentials for the [verifier](crate::access::Verifier).
    pub fn take_attempt(&mut self) -> Option<Weak<Attempt>> {
        self.0.gate.attempts.pop_front()
    }

    /// Queues the verifier's answer for the next turn.
    pub fn submit_verdict(&mut self, verdict: Verdict) {
        self.0.gate.verdicts.push(verdict);
    }

    /// Whether no user has ever been made, so that clients get in with no login.
    pub fn is_open(&self) -> bool {
        self.0.state.is_open()
    }

    /// Makes an administrator with every permission, and syncs that. It is for an engine that
    /// [is open](Self::is_open) and has taken no commands yet.
    pub fn add_first_administrator(&mut self, name: &str, password: PasswordHash) -> Stored {
        self.0.add_first_administrator(name, password)
    }

    /// An executed batch of `worker`, emptied for reuse.
    pub fn take_spent(&mut self, worker: usize) -> Option<Commands> {
        self.0.intake.take_spent(worker)
    }

    /// The next events for `worker`.
    pub fn take_events(&mut self, worker: usize) -> Option<Events> {
        self.0.outbox.take(worker)
    }

    /// Takes handled events back, in the order in which they were taken.
    pub fn recycle(&mut self, worker: usize, events: Events) {
        self.0.outbox.recycle(worker, events);
    }

    /// Whether work waits, perhaps for events to be [recycled](Self::recycle).
    pub fn is_throttled(&self) -> bool {
        self.0.intake.is_waiting() || self.0.tasks.is_waiting()
    }

    /// When the next turn is due, unless a batch or the disk calls for one sooner.
    pub fn next_turn(&self) -> Timestamp {
        let core = &*self.0;
        let has_commands = core.intake.is_waiting() && core.takes_commands();
        let has_tasks = core.tasks.is_waiting() && core.runs_tasks();
        if has_commands || has_tasks || core.store.awaits_changes() {
            return core.now;
        }
        core.alarms.next().min(core.next_seal())
    }

    /// Executes and syncs all that was submitted, and leaves a checkpoint, so that the next start
    /// replays nothing. No more events come.
    pub fn shut_down(&mut self, now: Timestamp) -> Result<(), StoreError> {
        let core = &mut *self.0;
        core.now = now;
        loop {
            core.seal()?;
            core.store.drain()?;
            if !core.intake.is_waiting() {
                break;
            }
            core.outbox.discard();
            core.execute_commands()?;
        }
        core.checkpoint()?;
        core.store.drain()
    }

    /// What has passed through since the start.
    pub fn counters(&self) -> &Counters {
        &self.0.counters
    }

    /// Under [`Runner::Manual`], does one piece of disk work. See [`Store::step`].
    pub fn step_disk(&mut self, choice: u64) -> bool {
        self.0.store.step(choice)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.0.hand_over_batch();
    }
}

impl Core {
    /// Whether more commands may be executed just now.
    #[inline]
    fn takes_commands(&self) -> bool {
        self.outbox.weight() < limits::EVENT_BYTES
            && self.store.log.uncommitted_bytes() < limits::UNSYNCED_BYTES
    }

    /// Whether more tasks may run just now. They get more room than commands, so that publishers
    /// cannot starve consumers.
    #[inline]
    fn runs_tasks(&self) -> bool {
        self.outbox.weight() < 2 * limits::EVENT_BYTES
    }
}
