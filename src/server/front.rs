//! All that faces the clients of one engine: listeners, workers and the HTTP API.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use braidmq_model::ConnectionId;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::listener::{Door, Listener, Seats};
use super::threads::Placement;
use super::worker::{self, Newcomer, Protocol};
use super::{
    Clock, Config, Desk, EnginePort, FromEngine, Lookout, Origin, Service, ToEngine, http, native,
};
use crate::bridge::Supervisor;
use crate::cluster::Cluster;

/// How long the workers get to end their connections.
pub const STOPPING: Duration = Duration::from_secs(6);
/// How many newcomers may wait for one worker. The rest wait in the system's queue.
const WAITING_NEWCOMERS: usize = 256;

/// What is the same for every front of a process.
pub struct Layout {
    pub cores: usize,
    pub placement: Placement,
    pub workers: usize,
    pub clock: Clock,
    seats: Seats,
    mqtt: Protocol,
    origins: Vec<Origin>,
    memory_bytes: u64,
    bridge_file: Option<PathBuf>,
}

/// A front that is open. If the engine's side of its ports is dropped, its connections end.
pub struct Front {
    /// The HTTP API.
    pub router: Router,
    /// They are to be started if the engine is in this process.
    pub bridges: Supervisor,
    listeners: JoinSet<()>,
    workers: JoinSet<()>,
    entrances: Vec<mpsc::Sender<Newcomer>>,
    stop: watch::Sender<bool>,
}

impl Layout {
    pub fn new(config: &Config) -> Self {
        let cores = config.core_count();
        Self {
            cores,
            placement: if cores == 1 { Placement::Together } else { Placement::Apart },
            // The engine has a core to itself if there are two, and gRPC and HTTP are two more workers.
            workers: (cores - 1).clamp(1, ConnectionId::WORKERS - 2) + 2,
            clock: Clock::start(),
            seats: Seats::for_clients(config.most_connections),
            mqtt: Protocol::Mqtt {
                longest_keep_alive_s: config.longest_keep_alive_s,
                longest_session_expiry_s: config
                    .engine
                    .longest_session_expiry_s
                    .unwrap_or(u32::MAX),
            },
            origins: config.origins.clone(),
            memory_bytes: config.engine.memory_bytes(),
            bridge_file: config.bridges.clone(),
        }
    }

    /// Serves the clients of `sockets`. Also returns the engine's way to each worker.
    pub fn open(
        &self,
        sockets: Vec<Listener>,
        to_engine: &UnboundedSender<ToEngine>,
        cluster: Option<Arc<Cluster>>,
    ) -> io::Result<(Front, Vec<UnboundedSender<FromEngine>>)> {
        let (mut ports, from_engine): (Vec<_>, Vec<_>) = (0..self.workers)
            .map(|worker| EnginePort::new(worker, self.clock.clone(), to_engine.clone()))
            .unzip();
        let (mut workers, mut listeners, mut entrances) =
            (JoinSet::new(), JoinSet::new(), Vec::new());
        let (stop, stopping) = watch::channel(false);
        let (links, hub) =
            native::hub(ports.pop().expect("a port for HTTP"), None, stopping.clone());
        workers.spawn(hub);
        let lookout = Lookout { to_engine: to_engine.clone(), clock: self.clock.clone() };
        let file = self.bridge_file.clone();
        let bridges = Supervisor::new(links.clone(), lookout.clone(), file, self.cores);
        let router =
            crate::admin::router(Desk(links), lookout, cluster.clone(), bridges.board.clone());

        let mut native_port = ports.pop();
        let input_bytes = self.memory_bytes / 4 / ports.len() as u64;
        for mut port in ports {
            if let Placement::Together = self.placement {
                port.share_thread();
            }
            let (entrance, newcomers) = mpsc::channel(WAITING_NEWCOMERS);
            let name = format!("worker-{}", port.worker());
            self.placement.start(&mut workers, &name, worker::run(port, newcomers, input_bytes))?;
            entrances.push(entrance);
        }
        for socket in sockets {
            let (protocol, websocket) = match socket.service {
                Service::Mqtt => (self.mqtt, None),
                Service::MqttWs => (self.mqtt, Some(self.origins.clone())),
                Service::Amqp => (Protocol::Amqp, None),
                Service::Http => {
                    listeners.spawn(http::serve(socket, router.clone()));
                    continue;
                }
                Service::Native => {
                    let port = native_port.take().expect("there is one gRPC listener");
                    let task = native::serve(
                        socket,
                        self.seats.clone(),
                        port,
                        cluster.clone(),
                        stopping.clone(),
                    );
                    self.placement.start(&mut workers, "native", task)?;
                    continue;
                }
            };
            let door = Door { protocol, websocket };
            listeners.spawn(door.serve(socket, self.seats.clone(), entrances.clone()));
        }
        Ok((Front { router, bridges, listeners, workers, entrances, stop }, from_engine))
    }
}

impl Front {
    /// Waits for a worker to end, which happens only after the engine has, or by a fault that has
    /// been logged.
    pub async fn broken(&mut self) {
        self.workers.join_next().await.expect("there are workers").expect("no worker panics");
    }

    /// Stops listening, and then ends the connections.
    pub async fn close(mut self) {
        self.listeners.shutdown().await;
        self.bridges.stop().await;
        drop(self.entrances);
        self.stop.send_replace(true);
        if tokio::time::timeout(STOPPING, self.workers.join_all()).await.is_err() {
            tracing::warn!("some connections did not end in time");
        }
    }
}
