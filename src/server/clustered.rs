//! The life of a cluster's node: one front for each of its duties, behind the same sockets.
//!
//! Between two duties, new clients wait in the system's queue for a moment, and are then turned
//! away, so that they try another node. The HTTP listener answers throughout.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::front::{Layout, STOPPING};
use super::lifecycle::{Signals, ensure_user, prepare_engine, start_verifier};
use super::listener::{self, Listener};
use super::{Config, Endpoint, FromEngine, ServeError, Service, ToEngine, driver, gateway, http};
use crate::access::Verifier;
use crate::cluster::{self, Cluster, ClusterError, Duty, Node};
use crate::engine::Settings;
use crate::store::{FileDisk, StoreError};

/// How long new clients wait for a leader. An election takes less.
pub const CLIENTS_WAIT: Duration = Duration::from_secs(2);
const MOST_THREADS: usize = 4;

struct Server {
    config: Config,
    engine: Settings,
    layout: Layout,
    sockets: Vec<Listener>,
    signals: Signals,
    /// Where Raft and the links run, so that no client's work delays a heartbeat.
    runtime: Handle,
    node: Node,
    verifier: Arc<Verifier>,
    /// The way to the engine of the present duty.
    to_engine: watch::Sender<UnboundedSender<ToEngine>>,
    /// The HTTP API of the present duty.
    router: watch::Sender<Option<Router>>,
}

/// Runs a node until SIGINT or SIGTERM. `announce` is called once it first serves clients.
pub async fn serve(
    config: Config,
    settings: cluster::Settings,
    announce: impl FnOnce(&[Endpoint]),
) -> Result<(), ServeError> {
    let layout = Layout::new(&config);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(layout.cores.div_ceil(2).min(MOST_THREADS)).thread_name("cluster");
    let runtime = builder.enable_all().build()?;
    let served = run(config, layout, settings, runtime.handle().clone(), announce).await;
    runtime.shutdown_background();
    served
}

async fn run(
    config: Config,
    layout: Layout,
    settings: cluster::Settings,
    runtime: Handle,
    announce: impl FnOnce(&[Endpoint]),
) -> Result<(), ServeError> {
    let claims = listener::claim(&config)?;
    let (to_engine, current) = watch::channel(mpsc::unbounded_channel().0);
    let verifier =
        start_verifier(&config, layout.cores, move |told| drop(current.borrow().send(told)))?;
    let disk = FileDisk::open(&config.data_dir).map_err(ServeError::Folder)?;
    let (engine, reports) = prepare_engine(&config, &layout)?;
    let starting = Node::start(settings, disk, engine.store_options(), layout.clock.clone());
    let (node, relayed) = runtime.spawn(starting).await.expect("the start does not panic")?;

    let (signals, mut sockets) = (Signals::watch()?, claims.open()?);
    let endpoints: Vec<_> = sockets.iter().flat_map(Listener::endpoints).collect();
    let named = |at: &Endpoint| {
        at.names().into_iter().map(|name| (name.into(), at.address)).collect::<Vec<_>>()
    };
    let is_exposed = endpoints.iter().any(Endpoint::is_exposed);
    node.cluster.introduce(layout.workers, endpoints.iter().flat_map(named).collect(), is_exposed);

    let (router, mut gateways) = (watch::Sender::new(None), JoinSet::new());
    gateways.spawn(gateway::serve_relayed(relayed, router.subscribe()));
    for socket in sockets.extract_if(.., |socket| socket.service == Service::Http) {
        gateways
            .spawn(http::serve(socket, gateway::router(node.cluster.clone(), router.subscribe())));
    }
    let mut server = Server {
        config,
        engine,
        layout,
        sockets,
        signals,
        runtime,
        node,
        verifier,
        to_engine,
        router,
    };
    let mut announce = Some(|| announce(&endpoints));
    while server.do_duty(|| announce.take().into_iter().for_each(|announce| announce())).await? {}
    reports.save(STOPPING);
    Ok(server.runtime.spawn(server.node.stop()).await.expect("the stop does not panic")?)
}

/// Logs why a duty has ended. Returns that the node goes on.
fn tell_end(led: bool, cause: &str) -> bool {
    let ended = if led { "this node no longer leads" } else { "the leader is lost" };
    tracing::warn!("{ended} ({cause}); letting the clients go");
    true
}

impl Server {
    /// Waits for a duty, and serves clients until it ends. Returns whether the node goes on.
    async fn do_duty(&mut self, on_open: impl FnOnce()) -> Result<bool, ServeError> {
        let (to_engine, inbox) = mpsc::unbounded_channel();
        let Some(duty) = self.await_duty(to_engine.clone()).await? else { return Ok(false) };
        let (cluster, leads) = (self.node.cluster.clone(), matches!(duty, Duty::Lead(..)));
        let sockets = self.sockets.iter().map(Listener::try_clone).collect::<io::Result<_>>()?;
        let (mut front, ports) = self.layout.open(sockets, &to_engine, Some(cluster.clone()))?;
        self.to_engine.send_replace(to_engine.clone());
        let (mut course, mut driver) = (JoinSet::new(), JoinSet::new());
        let news = match &duty {
            Duty::Lead(..) => "leading".to_owned(),
            Duty::Forward(link) => format!("serving clients through the leader, {}", link.leader()),
        };
        self.begin(duty, (inbox, ports), &mut course, &mut driver)?;
        if leads {
            front.bridges.start();
        }
        self.router.send_replace(Some(front.router.clone()));
        tracing::info!("{news}");
        on_open();

        let goes_on = tokio::select! {
            biased;
            () = self.signals.next() => false,
            failure = self.node.failure() => return Err(failure.into()),
            Some(cause) = course.join_next() => tell_end(leads, &cause.expect("no duty panics")),
            () = front.broken() => {
                // The workers may notice the end of a duty before its cause has come back.
                let cause = tokio::time::timeout(CLIENTS_WAIT / 4, course.join_next()).await;
                let cause = cause.ok().flatten().map(|cause| cause.expect("no duty panics"));
                tell_end(leads, cause.as_deref().unwrap_or("a worker has ended"))
            }
        };
        self.router.send_replace(None);
        if goes_on {
            tokio::spawn(front.close());
        } else if leads {
            tracing::info!("handing over, and stopping");
            self.on_runtime(|cluster| async move { cluster.hand_over().await }).await;
            let _ = to_engine.send(ToEngine::Resign);
            front.close().await;
        } else {
            tracing::info!("stopping");
            front.close().await;
        }
        // The engine goes first, so that nothing more is proposed once the office has ended.
        let _ = to_engine.send(ToEngine::Resign);
        driver
            .join_all()
            .await
            .into_iter()
            .try_for_each(|ended| ended.map_err(ClusterError::from))?;
        course.shutdown().await;
        if leads && goes_on {
            let left = self.on_runtime(|cluster| async move { cluster.leave_office().await }).await;
            left.map_err(ClusterError::from)?;
        }
        Ok(goes_on)
    }

    /// `None` if the node is to stop.
    async fn await_duty(
        &mut self,
        to_engine: UnboundedSender<ToEngine>,
    ) -> Result<Option<Duty>, ServeError> {
        let (cluster, mut search) = (self.node.cluster.clone(), JoinSet::new());
        search.spawn_on(async move { cluster.next_duty(&to_engine).await }, &self.runtime);
        let mut turn_away_at = tokio::time::Instant::now() + CLIENTS_WAIT;
        loop {
            tokio::select! {
                () = self.signals.next() => return Ok(None),
                failure = self.node.failure() => return Err(failure.into()),
                Some(duty) = search.join_next() => return Ok(Some(duty.expect("the search does not panic"))),
                () = tokio::time::sleep_until(turn_away_at) => {
                    self.sockets.iter().for_each(Listener::turn_away);
                    turn_away_at = tokio::time::Instant::now() + CLIENTS_WAIT / 20;
                }
            }
        }
    }

    /// Starts what takes the workers' commands. `course` ends with the duty, and tells why.
    fn begin(
        &self,
        duty: Duty,
        (inbox, ports): (UnboundedReceiver<ToEngine>, Vec<UnboundedSender<FromEngine>>),
        course: &mut JoinSet<String>,
        driver: &mut JoinSet<Result<(), StoreError>>,
    ) -> Result<(), ServeError> {
        let (tenure, inheritance) = match duty {
            Duty::Lead(tenure, inheritance) => (tenure, inheritance),
            Duty::Forward(link) => {
                course.spawn_on(link.run(inbox, ports), &self.runtime);
                return Ok(());
            }
        };
        // Once the office has ended, nothing is committed and so nothing is answered.
        let propose = move |batch| drop(inheritance.proposals.send(batch));
        let engine =
            inheritance.replica.lead(self.engine.clone(), self.layout.clock.now(), propose);
        let mut engine = engine.map_err(ClusterError::from)?;
        ensure_user(&mut engine, &self.config)?;
        let (clock, lease) = (self.layout.clock.clone(), Some(std::time::Instant::now()));
        let driving = driver::drive(engine, clock, inbox, ports, self.verifier.clone(), lease);
        self.layout.placement.start(driver, "engine", driving)?;
        course.spawn_on(tenure.hold(), &self.runtime);
        Ok(())
    }

    async fn on_runtime<F>(&self, work: impl FnOnce(Arc<Cluster>) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.runtime
            .spawn(work(self.node.cluster.clone()))
            .await
            .expect("the cluster does not panic")
    }
}
