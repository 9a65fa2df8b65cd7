//! What a node remembers of its own traffic. `docs/reports.md` is the manual.
//!
//! - The engine sums its traffic up in runs, and hands over a [`Batch`] each second. It never waits
//!   for this module: a batch that finds no room is dropped, and that is a fault like any other.
//! - One thread does all analysis and all file work, and answers questions between batches.
//! - Time comes with the batches, so a test's virtual clock drives periods too.
//! - None of this is state of the engine, so it goes on when an engine is rebuilt.

mod analyzers;
mod archive;
mod batch;
mod capped;
mod desk;
mod faults;
mod histogram;
mod history;
mod ledger;
mod period;
mod rates;
mod report;
pub(crate) mod view;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender, TrySendError};
use std::time::Duration;

use braidmq_model::Timestamp;

pub(crate) use self::batch::*;
pub use self::desk::Desk;
use self::faults::Faults;
pub(crate) use self::history::Past;
pub use self::period::Span;
pub(crate) use self::period::{MINUTE_MS, Period};
pub(crate) use self::rates::Sample;

/// How many batches may wait for the thread: at most a few minutes of traffic.
const WAITING_BATCHES: usize = 128;
/// How long the thread goes without a batch before it asks the clock.
const LONELY: Duration = Duration::from_secs(5);

enum Order {
    Digest(Box<Batch>),
    Ask(Box<dyn FnOnce(&mut Desk) + Send>),
}

/// A handle on a node's reports, rates and client history. Their thread ends with the last handle.
#[derive(Clone, Debug)]
pub struct Reports {
    orders: SyncSender<Order>,
    faults: Arc<Faults>,
    measures: bool,
}

impl Reports {
    /// Starts the thread. Reports are kept in `folder`; with none, there are only rates and the
    /// client history, which cost nothing per message. `clock` closes periods while no engine runs.
    pub fn start(
        folder: Option<PathBuf>,
        clock: impl Fn() -> Timestamp + Send + 'static,
    ) -> io::Result<Self> {
        let (orders, inbox) = mpsc::sync_channel(WAITING_BATCHES);
        let handle = Self { orders, faults: Arc::default(), measures: folder.is_some() };
        let faults = handle.faults.clone();
        std::thread::Builder::new().name("reports".into()).spawn(move || {
            let mut desk = Desk::open(folder, faults, clock().0);
            loop {
                match inbox.recv_timeout(LONELY) {
                    Ok(Order::Digest(batch)) => desk.digest(*batch),
                    Ok(Order::Ask(question)) => question(&mut desk),
                    Err(RecvTimeoutError::Timeout) => desk.advance(clock().0),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(handle)
    }

    /// Blocks until the thread has digested all batches so far and has run `question`.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Desk) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        let question = Box::new(move |desk: &mut Desk| drop(sender.send(question(desk))));
        self.orders.send(Order::Ask(question)).ok()?;
        answer.recv().ok()
    }

    /// Stores the minute in progress, for a process that is about to end. It gives up on a disk
    /// that does not answer within `patience`.
    pub fn save(&self, patience: Duration) {
        let (reports, (sender, saved)) = (self.clone(), mpsc::channel());
        let asked = std::thread::Builder::new().spawn(move || sender.send(reports.ask(Desk::save)));
        if asked.is_err() || saved.recv_timeout(patience).is_err() {
            tracing::warn!("the reports of the last minute were not stored in time");
        }
    }

    /// How often reports have been lost, or could not be stored or read.
    pub fn fault_count(&self) -> u64 {
        self.faults.count()
    }

    /// Whether the engine is to measure its messages.
    pub(crate) fn measures(&self) -> bool {
        self.measures
    }

    /// Hands over a batch without waiting.
    pub(crate) fn submit(&self, batch: Batch) {
        if let Err(TrySendError::Full(_)) = self.orders.try_send(Order::Digest(Box::new(batch))) {
            self.faults.lose_batch();
        }
    }
}
