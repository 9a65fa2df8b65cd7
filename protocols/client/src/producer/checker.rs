//! Answers the broker's questions about undecided transactions.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Shared;
use crate::Check;

const RUNNING_CHECKS: usize = 64;

/// A check beyond this many is dropped, and the broker asks again.
const WAITING_CHECKS: usize = 1 << 16;

/// What a [checker](crate::ProducerOptions::checker) knows of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// The work that it belongs to was done.
    Commit,
    /// That work was not done, and never will be.
    Rollback,
    /// It is too early to say. The broker asks again.
    Unknown,
}

type Resolving = Pin<Box<dyn Future<Output = Resolution> + Send>>;

#[derive(Clone)]
pub(super) struct Checker(Arc<dyn Fn(Check) -> Resolving + Send + Sync>);

impl fmt::Debug for Checker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Checker")
    }
}

impl Checker {
    pub(super) fn new<F>(resolve: impl Fn(Check) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Resolution> + Send + 'static,
    {
        Self(Arc::new(move |check| Box::pin(resolve(check))))
    }

    /// Answers checks until the returned sender is dropped.
    pub(super) fn start(self, shared: Arc<Shared>) -> mpsc::Sender<Check> {
        let (sender, mut checks) = mpsc::channel(WAITING_CHECKS);
        tokio::spawn(async move {
            let mut running = JoinSet::new();
            while let Some(check) = checks.recv().await {
                if running.len() == RUNNING_CHECKS {
                    running.join_next().await;
                }
                running.spawn(self.clone().answer(check, shared.clone()));
            }
        });
        sender
    }

    async fn answer(self, check: Check, shared: Arc<Shared>) {
        let id = check.id.clone();
        let resolution = self.0(check).await;
        if resolution != Resolution::Unknown {
            // If this is lost the broker asks again, and if it is refused another decision stands.
            let _ = shared.decide(&id, resolution == Resolution::Commit).await;
        }
    }
}
