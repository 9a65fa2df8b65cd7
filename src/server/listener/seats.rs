//! The limit on connections. Clients beyond it wait in the system's queue.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braidmq_model::ConnectionId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Open files that clients leave to the store and the other listeners, unless that is over half.
const RESERVED_FILES: u64 = 1024;
const RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Room for a number of connections, which its clones share.
#[derive(Clone)]
pub struct Seats {
    free: Arc<Semaphore>,
    count: usize,
    warned: Option<Instant>,
}

impl Seats {
    fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), count, warned: None }
    }

    /// Room for `wanted` clients, or as many as the limit on open files allows once it is raised.
    pub fn for_clients(wanted: Option<usize>) -> Self {
        let files = most_files();
        let allowed = (files - reserved(files)).min(ConnectionId::SLOTS as u64);
        if wanted.is_some_and(|wanted| wanted as u64 > allowed) {
            tracing::warn!("the limit of {files} open files allows only {allowed} connections");
        }
        Self::new(wanted.unwrap_or(usize::MAX).min(allowed as usize))
    }

    /// Room for HTTP: half of the files that other clients leave.
    pub fn for_http() -> Self {
        Self::new(reserved(most_files()) as usize / 2)
    }

    /// How many there are, free or not.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the next client has to wait.
    pub fn are_taken(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// The next client of `listener`, its address and its seat.
    pub async fn accept(
        &mut self,
        listener: &TcpListener,
    ) -> (TcpStream, SocketAddr, OwnedSemaphorePermit) {
        // The client comes first, so that a quiet listener holds no seat that a busy one needs.
        let (socket, peer) = loop {
            match listener.accept().await {
                Ok(client) => break client,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.warn(&format!("cannot accept clients: {error}"));
                    tokio::time::sleep(RETRY).await;
                }
            }
        };
        if self.are_taken() {
            self.warn(&format!("new clients wait: all {} connections are in use", self.count));
        }
        let seat = self.free.clone().acquire_owned().await.expect("the seats are never closed");
        (socket, peer, seat)
    }

    /// Logs a warning, unless it has just logged one.
    pub fn warn(&mut self, text: &str) {
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!("{text}");
        }
    }
}

/// The limit on open files, raised as far as it goes.
fn most_files() -> u64 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn reserved(files: u64) -> u64 {
    RESERVED_FILES.min(files / 2)
}
