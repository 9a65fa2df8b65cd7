//! Keeps one runner for each bridge of an engine, and the engine in line with the file of bridges.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use braidmq_model::{BridgeRequest, ChannelId, Request};
use braidmq_native::service::Engine;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::board::{Board, Nudge, State};
use super::file::{self, Entry};
use super::passage::Sibling;
use super::runner::{self, Job};
use crate::engine::inspect::BridgeFacts;
use crate::server::Lookout;

/// How often the file is read, and the engine is asked what went with a virtual host.
const ROUND: Duration = Duration::from_secs(1);
/// How long the bridges get to finish what is under way when the broker stops.
const STOPPING: Duration = Duration::from_secs(3);
const MOST_THREADS: usize = 4;

/// The bridges of one engine. They run from [`start`](Self::start) until [`stop`](Self::stop).
pub struct Supervisor {
    pub board: Arc<Board>,
    idle: Option<Rounds>,
    running: Option<Task>,
}

/// A task that ends when it is told to, or when this is dropped.
struct Task(oneshot::Sender<()>, JoinHandle<()>);

impl Task {
    async fn stop(self) {
        drop(self.0);
        self.1.await.expect("no bridge panics");
    }
}

/// What a runner works from: its bridge's revision and siblings.
type Basis = (u64, Vec<Sibling>);

struct Rounds {
    engine: Arc<dyn Engine>,
    lookout: Lookout,
    board: Arc<Board>,
    nudges: mpsc::UnboundedReceiver<Nudge>,
    cores: usize,
    /// By the bridge's id: what it was started from, and its runner unless it is paused.
    runners: HashMap<u64, (Basis, Option<Task>)>,
    file: Option<PathBuf>,
    /// What the file held at the last reading. One that is being written differs at the next.
    last_read: Option<Vec<Entry>>,
    /// The faults of the last round, which are not logged again.
    faults: HashSet<String>,
}

impl Supervisor {
    pub fn new(
        engine: Arc<dyn Engine>,
        lookout: Lookout,
        file: Option<PathBuf>,
        cores: usize,
    ) -> Self {
        let (nudge, nudges) = mpsc::unbounded_channel();
        let board = Arc::new(Board::new(nudge, file.is_some()));
        let (runners, faults) = Default::default();
        let rounds = Rounds {
            engine,
            lookout,
            board: board.clone(),
            nudges,
            cores,
            runners,
            file,
            last_read: None,
            faults,
        };
        Self { board, idle: Some(rounds), running: None }
    }

    /// It is for an engine of this process, so in a cluster for the leader.
    pub fn start(&mut self) {
        if let Some(rounds) = self.idle.take() {
            let (stop, stopped) = oneshot::channel();
            self.running = Some(Task(stop, tokio::spawn(rounds.run(stopped))));
        }
    }

    pub async fn stop(&mut self) {
        if let Some(task) = self.running.take()
            && tokio::time::timeout(STOPPING, task.stop()).await.is_err()
        {
            tracing::warn!("some bridges did not end in time");
        }
    }
}

/// It is made for the first bridge and never shut down, since lapin's threads use its timers for a
/// moment after their connection has been dropped.
fn runtime(cores: usize) -> std::io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cores.div_ceil(2).min(MOST_THREADS)).thread_name("bridges");
    let runtime = builder.enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

impl Rounds {
    async fn run(mut self, stopped: oneshot::Receiver<()>) {
        tokio::select! {
            _ = stopped => {}
            _ = self.supervise() => {}
        }
        let runners = self.runners.into_values().filter_map(|(_, runner)| runner);
        futures_util::future::join_all(runners.map(Task::stop)).await;
    }

    /// Ends with the engine.
    async fn supervise(&mut self) -> Option<()> {
        let (mut nudge, mut next_round) = (None::<Nudge>, tokio::time::Instant::now());
        loop {
            if nudge.is_none() {
                self.follow_file().await?;
                next_round = tokio::time::Instant::now() + ROUND;
            }
            self.follow_engine().await?;
            drop(nudge);
            let has_rounds = self.file.is_some() || !self.runners.is_empty();
            nudge = tokio::select! {
                biased;
                () = tokio::time::sleep_until(next_round), if has_rounds => None,
                nudge = self.nudges.recv() => Some(nudge?),
            };
        }
    }

    async fn bridges(&self) -> Option<Vec<BridgeFacts>> {
        self.lookout.look(|inspector| inspector.all_bridges()).await
    }

    async fn follow_engine(&mut self) -> Option<()> {
        let bridges = self.bridges().await?;
        let basis = |BridgeFacts { vhost, stored, .. }: &BridgeFacts| -> Basis {
            let others =
                bridges.iter().filter(|it| stored.definition.speaks_v3() && it.vhost == *vhost);
            (stored.revision, others.filter_map(|it| Sibling::of(stored, &it.stored)).collect())
        };
        let mut bases: HashMap<_, _> = bridges.iter().map(|it| (it.stored.id, basis(it))).collect();
        // A runner gives its leases back before the next one starts, so that order holds.
        let outdated = self.runners.extract_if(|id, (ran, _)| bases.get(id) != Some(&*ran));
        let outdated: Vec<_> = outdated.filter_map(|(_, (_, runner))| runner).collect();
        futures_util::future::join_all(outdated.into_iter().map(Task::stop)).await;
        self.board.notices().retain(|id, _| bases.contains_key(id));

        for BridgeFacts { vhost, name, stored, .. } in bridges {
            let (id, is_paused) = (stored.id, stored.definition.paused);
            let Some(basis) = bases.remove(&id).filter(|_| !self.runners.contains_key(&id)) else {
                continue;
            };
            let notice = self.board.notices().entry(id).or_default().clone();
            let state = if is_paused { State::Paused } else { State::Connecting };
            notice.edit().enter(state, self.engine.now());
            notice.edit().last_error = None;
            let (engine, prefetch) = (self.engine.clone(), stored.definition.window.into());
            let job =
                Job { engine, vhost, name, stored, siblings: basis.1.clone(), notice, prefetch };
            let runner = match (!is_paused).then(|| runtime(self.cores)) {
                None => None,
                Some(Ok(runtime)) => {
                    let (stop, stopped) = oneshot::channel();
                    Some(Task(stop, runtime.spawn(runner::run(Arc::new(job), stopped))))
                }
                Some(Err(error)) => {
                    job.complain(format!("no thread for bridges: {error}"));
                    None
                }
            };
            self.runners.insert(id, (basis, runner));
        }
        Some(())
    }

    async fn follow_file(&mut self) -> Option<()> {
        let Some(path) = self.file.clone() else { return Some(()) };
        let mut faults = HashSet::new();
        match tokio::task::spawn_blocking(move || file::read(&path)).await.ok()? {
            Err(fault) => drop(faults.insert(fault)),
            Ok(entries) => {
                if self.last_read.replace(entries.clone()).is_some_and(|last| last != entries) {
                    return Some(());
                }
                for (vhost, name, request) in changes(entries, self.bridges().await?) {
                    if let Err(fault) = self.change(vhost, request).await? {
                        faults.insert(format!("bridge {name:?} of the file: {fault}"));
                    }
                }
            }
        }
        for fault in faults.difference(&self.faults) {
            tracing::warn!("{fault}; what it concerns stays as it was");
        }
        self.faults = faults;
        Some(())
    }

    async fn change(&self, vhost: String, request: Request) -> Option<Result<(), String>> {
        let mut link = self.engine.link()?;
        let open = Request::OpenAsBridge { vhost, bridge: None };
        let reply = link.ask_all([open, request].map(|it| (ChannelId::CONNECTION, it))).await;
        link.close("the change is made").await;
        Some(match reply {
            Some(reply) => reply.map(drop).map_err(|refusal| refusal.text),
            None => Err("the broker is stopping".into()),
        })
    }
}

/// The requests that make the stored bridges those of the file, each after its virtual host and name.
fn changes(entries: Vec<Entry>, mut stored: Vec<BridgeFacts>) -> Vec<(String, String, Request)> {
    stored.retain(|it| it.stored.from_file);
    let mut changes = Vec::new();
    for Entry { vhost, name, definition } in entries {
        let place = stored.iter().position(|it| *it.vhost == *vhost && *it.name == *name);
        if place.is_none_or(|place| stored.swap_remove(place).stored.definition != definition) {
            changes.push((vhost, name.clone(), definition.request(name, None, true)));
        }
    }
    changes.extend(stored.into_iter().map(|gone| {
        let request = Request::Bridge(BridgeRequest::Delete(gone.name.to_string()));
        (gone.vhost.to_string(), gone.name.to_string(), request)
    }));
    changes
}
