//! Listening sockets, and the way from there to a worker.
//!
//! What comes before the protocol's first byte is read here, in layers: the PROXY header, TLS's
//! handshake, then the WebSocket upgrade. A layer reads no byte of the next, and leaves a
//! [`Transport`] for the worker.

mod line;
mod origin;
mod preamble;
mod seated;
mod seats;
mod shares;
mod sockets;
mod upgrade;

use std::io;
use std::sync::Arc;

use braidmq_model::Peer;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::line::Line;
pub use self::origin::Origin;
pub use self::seated::Seated;
pub use self::seats::Seats;
pub use self::shares::Shares;
use self::sockets::{Client, in_time};
pub use self::sockets::{Listener, claim};
use super::Security;
use super::transport::Transport;
use super::worker::{Newcomer, Protocol};

/// How a listener's clients come in.
pub struct Door {
    /// What they speak.
    pub protocol: Protocol,
    /// If they use WebSocket, the sites whose pages may.
    pub websocket: Option<Vec<Origin>>,
}

impl Door {
    /// Hands the clients of `listener` to the `workers` in turn, until this is dropped.
    pub async fn serve(
        self,
        listener: Listener,
        seats: Seats,
        workers: Vec<mpsc::Sender<Newcomer>>,
    ) {
        let (door, mut clients) = (Arc::new(self), listener.clients(&seats));
        let mut greetings = JoinSet::new();
        for worker in workers.iter().cycle() {
            // Nobody is accepted faster than the workers take them on.
            if worker.reserve().await.is_err() {
                return;
            }
            let client = clients.next().await.expect("a listener goes on for ever");
            let has_preamble = client.endpoint.is_proxied
                || client.endpoint.security != Security::Plain
                || door.websocket.is_some();
            let admission = door.clone().admit(client, worker.clone());
            if has_preamble {
                greetings.spawn(admission);
                while greetings.try_join_next().is_some() {}
            } else {
                admission.await;
            }
        }
    }

    async fn admit(self: Arc<Self>, client: Client, worker: mpsc::Sender<Newcomer>) {
        if let Some(newcomer) = in_time(client.address, self.greet(client)).await {
            // A worker that has stopped takes nobody, and the socket closes.
            let _ = worker.send(newcomer).await;
        }
    }

    async fn greet(&self, mut client: Client) -> io::Result<Newcomer> {
        if client.endpoint.is_proxied {
            let source = preamble::read_proxy_header(&mut client.socket).await?;
            client.address = source.unwrap_or(client.address);
        }
        let tls = client.tls().await?;
        let Client { socket, address, seat, endpoint, .. } = client;
        let mut line = match &tls {
            Some(tls) => {
                let handshake = |config| Line::secure(socket, config);
                tls.shake_hands(endpoint.service, address, handshake).await?
            }
            None => Line { socket, tls: None },
        };
        if let Some(origins) = &self.websocket {
            upgrade::accept(&mut line, origins).await?;
        }
        tracing::debug!(peer = %address, "accepted a client");
        let certified = tls.zip(line.tls.as_ref()).and_then(|(tls, it)| tls.certified(it.state()));
        Ok(Newcomer {
            socket: line.socket.into_std()?,
            transport: Transport::new(line.tls, self.websocket.is_some()),
            protocol: self.protocol,
            peer: Box::new(Peer { address: Some(address), certified }),
            permit: seat,
        })
    }
}
