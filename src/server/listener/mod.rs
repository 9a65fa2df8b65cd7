//! Listening sockets, and the way from there to a worker.
//!
//! What comes before the protocol's first byte is read here, in layers: the PROXY header, then the
//! WebSocket upgrade. A layer reads no byte of the next, and leaves a [`Transport`] for the worker.

mod origin;
mod preamble;
mod seated;
mod seats;
mod upgrade;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use braidmq_model::Peer;
use braidmq_model::limits::LOGIN_MS;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;

pub use self::origin::Origin;
pub use self::seated::Seated;
pub use self::seats::Seats;
use super::transport::Transport;
use super::worker::{Newcomer, Protocol};
use super::{Endpoint, ServeError};

/// How many clients may wait to be accepted. The system cuts this to its own limit.
const QUEUE_LENGTH: u32 = 65_535;

/// An address that is bound, but takes no connections yet.
pub struct Claim(Endpoint, TcpSocket);

/// Binds the address of `endpoint`.
pub fn claim(&endpoint: &Endpoint) -> Result<Claim, ServeError> {
    let bind = || {
        let is_v4 = endpoint.address.is_ipv4();
        let socket = if is_v4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(endpoint.address)?;
        Ok(Claim(Endpoint { address: socket.local_addr()?, ..endpoint }, socket))
    };
    bind().map_err(|cause| ServeError::Listen { endpoint, cause })
}

impl Claim {
    /// Starts to listen. The endpoint has the port that was picked.
    pub fn open(self) -> Result<(Endpoint, TcpListener), ServeError> {
        let Self(endpoint, socket) = self;
        let listening = socket.listen(QUEUE_LENGTH);
        Ok((endpoint, listening.map_err(|cause| ServeError::Listen { endpoint, cause })?))
    }
}

/// How a listener's clients come in.
pub struct Door {
    /// What they speak.
    pub protocol: Protocol,
    /// Whether they begin with a PROXY header.
    pub is_proxied: bool,
    /// If they use WebSocket, the sites whose pages may.
    pub websocket: Option<Vec<Origin>>,
}

impl Door {
    /// Hands the clients of `listener` to the `workers` in turn, until this is dropped.
    pub async fn serve(
        self,
        listener: TcpListener,
        mut seats: Seats,
        workers: Vec<mpsc::Sender<Newcomer>>,
    ) {
        let has_preamble = self.is_proxied || self.websocket.is_some();
        let door = Arc::new(self);
        let mut greetings = JoinSet::new();
        for worker in workers.iter().cycle() {
            // Nobody is accepted faster than the workers take them on.
            if worker.reserve().await.is_err() {
                return;
            }
            let (socket, peer, seat) = seats.accept(&listener).await;
            let admission = door.clone().admit(socket, peer, seat, worker.clone());
            if has_preamble {
                greetings.spawn(admission);
                while greetings.try_join_next().is_some() {}
            } else {
                admission.await;
            }
        }
    }

    async fn admit(
        self: Arc<Self>,
        socket: TcpStream,
        mut peer: SocketAddr,
        permit: OwnedSemaphorePermit,
        worker: mpsc::Sender<Newcomer>,
    ) {
        let patience = Duration::from_millis(LOGIN_MS);
        let greeted = tokio::time::timeout(patience, self.greet(socket, &mut peer)).await;
        match greeted.unwrap_or_else(|late| Err(late.into())) {
            Ok((socket, transport)) => {
                tracing::debug!(%peer, "accepted a client");
                // A worker that has stopped takes nobody, and the socket closes.
                let peer = Box::new(Peer { address: Some(peer), certified: None });
                let newcomer =
                    Newcomer { socket, transport, protocol: self.protocol, peer, permit };
                let _ = worker.send(newcomer).await;
            }
            Err(cause) => tracing::debug!(%peer, %cause, "turned a client away"),
        }
    }

    async fn greet(
        &self,
        mut socket: TcpStream,
        peer: &mut SocketAddr,
    ) -> io::Result<(std::net::TcpStream, Transport)> {
        socket.set_nodelay(true)?;
        if self.is_proxied {
            *peer = preamble::read_proxy_header(&mut socket).await?.unwrap_or(*peer);
        }
        let mut transport = Transport::Plain;
        if let Some(origins) = &self.websocket {
            upgrade::accept(&mut socket, origins).await?;
            transport = Transport::WebSocket(Box::default());
        }
        Ok((socket.into_std()?, transport))
    }
}
