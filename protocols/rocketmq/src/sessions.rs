//! Each client's session: its connection to the engine, its login, and its leases.
//!
//! A call enters a session only with a signature that the engine has verified. Signatures change
//! once a second, so the latest are remembered, and most calls need no word with the engine.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use braidmq_grpc::Engine;
use braidmq_model::limits::INITIAL_CREDIT_BYTES;
use braidmq_model::{
    ChannelId, Command, Commands, Credentials, Request, Signature, Timestamp, Value,
};
use foldhash::HashMap;
use tokio::sync::OwnedMutexGuard;

use crate::caller::{Caller, is_proof_of};
use crate::connection::{Channel, Connection, Fault, LOGINS};
use crate::leases::Leases;
use crate::limits::{SESSIONS, STREAMS};
use crate::status::Outcome;
use crate::v2::{Code, Status};

/// How long a client may make no call. The SDKs send a heartbeat at least twice a minute.
const SILENCE_MS: u64 = 120_000;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How many signatures are remembered, and for how long.
const SIGNATURES: usize = 4;
const SIGNATURE_MS: u64 = 2000;
/// How much may be on its way from the engine to the transport.
const CREDIT_BYTES: u32 = 4 << 20;

pub struct Sessions {
    pub engine: Arc<dyn Engine>,
    table: Mutex<HashMap<String, Arc<Session>>>,
}

pub struct Session {
    pub name: String,
    pub client_id: String,
    pub connection: Arc<Connection>,
    /// It closes when this node stops serving for its engine.
    pub to_engine: tokio::sync::mpsc::Sender<Commands>,
    /// Whether it has entered its virtual host. The lock lets one call log in at a time.
    is_open: Arc<tokio::sync::Mutex<bool>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// The newest is first. `None` admits the calls of a client that has no access key.
    verified: VecDeque<(Option<Signature>, Timestamp)>,
    heard: Timestamp,
    /// A gRPC connection is shown, and counts against limits, only if it has a channel.
    presence: Option<Channel>,
    pub leases: Leases,
    /// How many telemetry streams it has.
    streams: usize,
    /// The topics, as it writes them, to which it has sent transactions.
    pub transacted: BTreeSet<String>,
    /// Whether it has asked for a route since its telemetry stream last looked.
    pub has_asked_for_route: bool,
}

impl Sessions {
    pub fn new(engine: Arc<dyn Engine>) -> Arc<Self> {
        Arc::new(Self { engine, table: Mutex::default() })
    }

    fn table(&self) -> MutexGuard<'_, HashMap<String, Arc<Session>>> {
        self.table.lock().expect("no holder of the table panics")
    }

    /// The session of that name, if there is one that has logged in.
    pub fn find(&self, name: &str) -> Option<Arc<Session>> {
        self.table().get(name).filter(|session| !session.state().verified.is_empty()).cloned()
    }

    /// The caller's session and the time, if its signature needs no word with the engine.
    pub fn admitting(&self, caller: &Caller<'_>) -> Option<(Arc<Session>, Timestamp)> {
        let (session, now) = (self.table().get(&caller.session_name())?.clone(), self.engine.now());
        let is_live = session.connection.ending().is_none();
        (is_live && session.admits(caller.proof(), now)).then_some((session, now))
    }

    /// The session of a call's client, which is made if need be, and the time.
    pub async fn enter(self: &Arc<Self>, caller: Caller<'_>) -> Outcome<(Arc<Session>, Timestamp)> {
        let now = self.engine.now();
        let session = self.session_of(&caller, now)?;
        if !session.admits(caller.proof(), now) {
            // A call that is given up leaves nothing waiting for a turn, and no login half done.
            let turn = session.is_open.clone().lock_owned().await;
            let login = session.clone().log_in(turn, caller.signature(), caller.vhost.into(), now);
            tokio::spawn(login).await.unwrap_or(Err(Fault::Lost))?;
        }
        Ok((session, now))
    }

    fn session_of(self: &Arc<Self>, caller: &Caller<'_>, now: Timestamp) -> Outcome<Arc<Session>> {
        let (name, mut table) = (caller.session_name(), self.table());
        if let Some(session) = table.get(&name).filter(|it| it.connection.ending().is_none()) {
            return Ok(session.clone());
        }
        if table.len() >= SESSIONS {
            let text = format!("the broker has {SESSIONS} RocketMQ clients, which is the limit");
            return Err(Status::new(Code::TooManyRequests, text));
        }
        let link = self.engine.link().ok_or(Fault::Lost)?;
        let session = Arc::new(Session {
            name: name.clone(),
            client_id: caller.client_id.into(),
            connection: Arc::new(Connection::new(link.connection)),
            to_engine: link.commands.clone(),
            is_open: Arc::default(),
            state: Mutex::new(State { heard: now, ..State::default() }),
        });
        session
            .connection
            .tell(Command::Arrive(Box::new(caller.peer.cloned().unwrap_or_default())));
        table.insert(name, session.clone());
        let (sessions, own) = (self.clone(), session.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = own.connection.run(link) => {}
                () = own.keep_up(&*sessions.engine) => {}
            }
            let mut table = sessions.table();
            if table.get(&own.name).is_some_and(|current| Arc::ptr_eq(current, &own)) {
                table.remove(&own.name);
            }
        });
        Ok(session)
    }
}

impl Session {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the state panics")
    }

    /// Whether a signature with this `proof` was verified of late. If so, the client is heard.
    fn admits(&self, proof: Option<(&str, &str)>, now: Timestamp) -> bool {
        let mut state = self.state();
        let is_known = state.verified.iter().any(|(signature, at)| {
            (signature.is_none() || now.since(*at) < SIGNATURE_MS) && is_proof_of(signature, proof)
        });
        if is_known {
            state.heard = now;
        }
        is_known
    }

    async fn log_in(
        self: Arc<Self>,
        mut is_open: OwnedMutexGuard<bool>,
        signature: Option<Signature>,
        vhost: String,
        now: Timestamp,
    ) -> Result<(), Fault> {
        if self.admits(signature.as_ref().map(|it| (&*it.time, &*it.digest)), now) {
            return Ok(());
        }
        let login = async {
            if let Some(signature) = signature.clone() {
                let login = Request::Login(Credentials::Signed(signature));
                self.connection.ask(LOGINS, login).get().await?;
            }
            if *is_open { Ok(()) } else { self.open(vhost).await }
        };
        match login.await {
            Ok(()) => *is_open = true,
            Err(fault) => {
                if !*is_open {
                    self.connection.end(fault.clone());
                }
                return Err(fault);
            }
        }
        let mut state = self.state();
        state.verified.truncate(SIGNATURES - 1);
        state.verified.push_front((signature, now));
        state.heard = now;
        Ok(())
    }

    async fn open(&self, vhost: String) -> Result<(), Fault> {
        self.connection.ask(ChannelId::CONNECTION, Request::Open { vhost }).get().await?;
        let mut table = Vec::new();
        Value::text("RocketMQ SDK").put_named(b"product", &mut table);
        Value::text(&self.client_id).put_named(b"connection_name", &mut table);
        self.connection.tell(Command::Introduce(table.into()));
        self.connection.tell(Command::Credit(CREDIT_BYTES - INITIAL_CREDIT_BYTES));
        let (presence, _) = self.connection.open()?;
        presence.ask(Request::Barrier).get().await?;
        self.state().presence = Some(presence);
        Ok(())
    }

    pub fn add_stream(&self) -> Outcome {
        let mut state = self.state();
        if state.streams >= STREAMS {
            let text = format!("the client has {STREAMS} telemetry streams, which is the limit");
            return Err(Status::new(Code::TooManyRequests, text));
        }
        state.streams += 1;
        Ok(())
    }

    /// Only the end of its last stream shows that the client has gone. An older one may end long
    /// after the client has replaced it.
    pub fn remove_stream(&self) {
        let mut state = self.state();
        state.streams -= 1;
        if state.streams == 0 {
            state.leases.return_renewed();
        }
    }

    /// The client says that it has ended.
    pub fn terminate(&self, now: Timestamp) {
        self.state().heard = Timestamp::default();
        self.tend(now);
    }

    /// Never returns.
    async fn keep_up(&self, engine: &dyn Engine) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.tend(engine.now());
        }
    }

    /// A client that has gone keeps its session for as long as it has messages hidden.
    fn tend(&self, now: Timestamp) {
        let mut state = self.state();
        state.leases.forget_expired(now);
        if now.since(state.heard) >= SILENCE_MS {
            state.leases.return_renewed();
            if state.leases.is_empty() {
                self.connection.end(Fault::Lost);
            }
        }
    }
}
