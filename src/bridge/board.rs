//! Where running bridges post their state, and the API asks for changes to take effect.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use braidmq_model::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::engine::inspect::BridgeFacts;

/// What a bridge is doing.
#[derive(Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "BridgeState")]
pub enum State {
    #[default]
    Connecting,
    Running,
    /// It is connected, but one side takes no messages for now.
    Blocked,
    Paused,
}

/// How a bridge fares.
#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(rename = "BridgeStatus")]
pub struct Status {
    pub state: State,
    /// When it entered that state.
    pub since: u64,
    /// The address in use.
    pub remote: Option<String>,
    /// It stays after the bridge has recovered.
    pub last_error: Option<LastError>,
    /// How often it has connected.
    pub connects: u64,
    pub out: Option<Figures>,
    #[serde(rename = "in")]
    pub inward: Option<Figures>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "BridgeError")]
pub struct LastError {
    pub time: u64,
    pub text: String,
}

/// The messages of one direction.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
#[schemars(rename = "BridgeFigures")]
pub struct Figures {
    /// Those that wait or are under way.
    pub lag: u64,
    pub forwarded: u64,
    /// Those that a filter passed over, or that had crossed this bridge before.
    pub skipped: u64,
    pub dead_lettered: u64,
}

impl Status {
    pub fn enter(&mut self, state: State, now: Timestamp) {
        if self.state != state || self.since == 0 {
            (self.state, self.since) = (state, now.0);
        }
    }
}

/// One bridge's status.
#[derive(Clone, Default)]
pub struct Notice(Arc<Mutex<Status>>);

impl Notice {
    pub fn edit(&self) -> MutexGuard<'_, Status> {
        self.0.lock().expect("no holder of a status panics")
    }
}

/// Is answered once the bridges that run are those that the engine has.
pub type Nudge = oneshot::Sender<()>;

pub struct Board {
    /// By the bridge's id.
    notices: Mutex<HashMap<u64, Notice>>,
    nudges: mpsc::UnboundedSender<Nudge>,
    /// Whether a file rules the bridges that came from one.
    pub has_file: bool,
}

impl Board {
    pub(super) fn new(nudges: mpsc::UnboundedSender<Nudge>, has_file: bool) -> Self {
        Self { notices: Mutex::default(), nudges, has_file }
    }

    pub(super) fn notices(&self) -> MutexGuard<'_, HashMap<u64, Notice>> {
        self.notices.lock().expect("no holder of the notices panics")
    }

    /// Returns once the changes so far have taken effect, or the broker stops.
    pub async fn refresh(&self) {
        let (nudge, done) = oneshot::channel();
        if self.nudges.send(nudge).is_ok() {
            let _ = done.await;
        }
    }

    pub fn status(&self, facts: &BridgeFacts) -> Status {
        let notice = self.notices().get(&facts.stored.id).cloned();
        let mut status = notice.map(|it| it.edit().clone()).unwrap_or_default();
        let definition = &facts.stored.definition;
        let out = Figures { lag: facts.lag, ..status.out.unwrap_or_default() };
        status.out = definition.out.as_ref().map(|_| out);
        status.inward = definition.inward.as_ref().map(|_| status.inward.unwrap_or_default());
        status
    }
}
