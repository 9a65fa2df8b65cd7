//! A broker's start and stop.
//!
//! - Addresses are claimed first, so that a mistake shows at once, but open only after recovery.
//! - One that other machines can reach opens only once the broker has a user.
//! - It stops from the outside in: listeners, then connections, then the engine and its store.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::front::{Layout, STOPPING};
use super::listener::{self, Listener};
use super::{Clock, Config, Endpoint, ToEngine, clustered, driver, threads};
use crate::access::{FIRST_USER, Tokens, Verifier, write_first_password};
use crate::bridge;
use crate::cluster::{ClusterError, belongs_to_cluster};
use crate::engine::{Engine, Settings};
use crate::reports::Reports;
use crate::store::{FileDisk, Runner, StoreError};

/// Why a broker did not start, or did not go on.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The keys for tokens or for TLS cannot be read.
    #[error("{0}")]
    Keys(String),
    /// The file of bridges has a fault.
    #[error("{0}")]
    Bridges(String),
    /// The first administrator's password cannot be stored.
    #[error("cannot write the first password to {}: {cause}", path.display())]
    FirstPassword {
        /// The data folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An address is taken, or is not this machine's.
    #[error("cannot listen for {} on {}: {cause}", endpoint.names()[0], endpoint.address)]
    Listen {
        /// The address.
        endpoint: Endpoint,
        /// What the system said.
        cause: io::Error,
    },
    /// The data folder is locked or unwritable.
    #[error(transparent)]
    Folder(StoreError),
    /// What it holds is damaged, or its disk has failed.
    #[error("cannot use the data folder {}: {cause}", path.display())]
    Store {
        /// The folder.
        path: PathBuf,
        /// What the store said.
        cause: StoreError,
    },
    /// Serving it alone would make it differ from the other nodes'.
    #[error(
        "{0} belongs to a cluster's node: give --cluster, or see `braidmq store detach --help`"
    )]
    NotAlone(PathBuf),
    /// This node of a cluster has failed.
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    /// The system would not provide a thread or a signal handler.
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Runs a broker until SIGINT or SIGTERM. `announce` is called once clients can connect.
pub fn run(config: Config, announce: impl FnOnce(&[Endpoint])) -> Result<(), ServeError> {
    config.bridges.as_deref().map(bridge::file::read).transpose().map_err(ServeError::Bridges)?;
    let runtime = threads::runtime()?;
    // SIGHUP renews certificates, and must not end a broker that has none or is still recovering.
    let _hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    match config.cluster.clone() {
        Some(cluster) => runtime.block_on(clustered::serve(config, cluster, announce)),
        None => runtime.block_on(serve(config, announce)),
    }
}

async fn serve(config: Config, announce: impl FnOnce(&[Endpoint])) -> Result<(), ServeError> {
    let (layout, claims) = (Layout::new(&config), listener::claim(&config)?);
    let store_error = |cause| ServeError::Store { path: config.data_dir.clone(), cause };
    let (to_engine, inbox) = mpsc::unbounded_channel();
    let verdicts = to_engine.clone();
    let verifier = start_verifier(&config, layout.cores, move |told| drop(verdicts.send(told)))?;

    let disk = FileDisk::open(&config.data_dir).map_err(ServeError::Folder)?;
    if belongs_to_cluster(&config.data_dir) {
        return Err(ServeError::NotAlone(config.data_dir));
    }
    let (settings, reports) = prepare_engine(&config, &layout)?;
    let mut engine = recover(disk, settings, &layout.clock, &to_engine).map_err(store_error)?;
    ensure_user(&mut engine, &config)?;

    let (mut signals, sockets) = (Signals::watch()?, claims.open()?);
    let endpoints: Vec<_> = sockets.iter().flat_map(Listener::endpoints).collect();
    let ((mut front, ports), mut drivers) =
        (layout.open(sockets, &to_engine, None)?, JoinSet::new());
    let driving = driver::drive(engine, layout.clock.clone(), inbox, ports, verifier, None);
    layout.placement.start(&mut drivers, "engine", driving)?;
    front.bridges.start();
    if config.bridges.is_some() {
        // The file's bridges collect all that is published once the broker is ready.
        front.bridges.board.refresh().await;
    }
    announce(&endpoints);

    tokio::select! {
        () = signals.next() => {}
        () = front.broken() => {}
    }
    tracing::info!("stopping");
    front.close().await;
    // If the engine has failed, its result says why.
    let _ = to_engine.send(ToEngine::Stop);
    let ended = drivers.join_all().await;
    reports.save(STOPPING);
    ended.into_iter().try_for_each(|result| result.map_err(store_error))
}

/// The settings of each engine of this process, and the reports that outlive those engines.
pub fn prepare_engine(config: &Config, layout: &Layout) -> io::Result<(Settings, Reports)> {
    let (folder, clock) = (config.data_dir.join("reports"), layout.clock.clone());
    let reports = Reports::start(config.keeps_reports.then_some(folder), move || clock.now())?;
    let (workers, engine) = (layout.workers, config.engine.clone());
    Ok((Settings { workers, reports: Some(reports.clone()), ..engine }, reports))
}

/// The signals that stop a broker.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn watch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// `tell` reaches the engine, unless that has stopped and needs no verdict.
pub fn start_verifier(
    config: &Config,
    cores: usize,
    tell: impl Fn(ToEngine) + Send + Sync + 'static,
) -> Result<Arc<Verifier>, ServeError> {
    let tokens = config.tokens.clone().map(Tokens::open).transpose().map_err(ServeError::Keys)?;
    let report = move |verdict| tell(ToEngine::Verdict(Box::new(verdict)));
    Ok(Arc::new(Verifier::start(cores, tokens, report)?))
}

/// Makes the first user of a new engine, if other machines can reach it.
pub fn ensure_user(engine: &mut Engine, config: &Config) -> Result<(), ServeError> {
    if engine.is_open() && config.endpoints.iter().any(Endpoint::is_exposed) {
        let path = || config.data_dir.clone();
        let (file, password) = write_first_password(&config.data_dir)
            .map_err(|cause| ServeError::FirstPassword { path: path(), cause })?;
        let added = engine.add_first_administrator(FIRST_USER, password);
        added.map_err(|cause| ServeError::Store { path: path(), cause })?;
        // This is told at any log level, and the file is there whether or not anybody reads it.
        let file = file.display();
        let _ = writeln!(io::stderr(), "made the user `{FIRST_USER}`, whose password is in {file}");
    }
    Ok(())
}

fn recover(
    disk: FileDisk,
    settings: Settings,
    clock: &Clock,
    to_engine: &mpsc::UnboundedSender<ToEngine>,
) -> Result<Engine, StoreError> {
    let to_engine = to_engine.clone();
    let runner = Runner::Threads(Arc::new(move || {
        // An engine that has stopped needs no turn.
        let _ = to_engine.send(ToEngine::Disk);
    }));
    Engine::open(Arc::new(disk), runner, settings, clock.now())
}
