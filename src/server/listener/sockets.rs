//! The listening sockets of each service, and the clients that they accept.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use braidmq_model::limits::LOGIN_MS;
use futures_util::stream::{self, Stream, StreamExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::OwnedSemaphorePermit;

use super::Seats;
use crate::server::tls::Tls;
use crate::server::{Config, Endpoint, Security, ServeError, Service};

/// How many clients may wait to be accepted. The system cuts this to its own limit.
const QUEUE_LENGTH: u32 = 65_535;
/// The first byte of TLS (RFC 8446, 5.1), and of none of the broker's protocols.
const HANDSHAKE: u8 = 22;

/// Addresses that are bound, but take no connections yet.
pub struct Claims {
    sockets: Vec<(Endpoint, TcpSocket)>,
    tls: Option<Arc<Tls>>,
}

/// Binds the addresses of `config`, and loads its certificates.
pub fn claim(config: &Config) -> Result<Claims, ServeError> {
    let bind = |endpoint: Endpoint| {
        let is_v4 = endpoint.address.is_ipv4();
        let socket = if is_v4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(endpoint.address)?;
        Ok((Endpoint { address: socket.local_addr()?, ..endpoint }, socket))
    };
    let sockets = (config.endpoints.iter())
        .map(|&endpoint| bind(endpoint).map_err(|cause| ServeError::Listen { endpoint, cause }));
    let start = |settings| Tls::start(settings, config.core_count());
    let tls = config.tls.as_ref().map(start).transpose()?.map(Arc::new);
    Ok(Claims { sockets: sockets.collect::<Result<_, _>>()?, tls })
}

impl Claims {
    /// Starts to listen.
    pub fn open(self) -> Result<Vec<Listener>, ServeError> {
        let mut listeners = Vec::<Listener>::new();
        for (endpoint, socket) in self.sockets {
            let listening = socket.listen(QUEUE_LENGTH).and_then(TcpListener::into_std);
            let socket = listening.map_err(|cause| ServeError::Listen { endpoint, cause })?;
            match listeners.iter_mut().find(|listener| listener.service == endpoint.service) {
                Some(listener) => listener.sockets.push((endpoint, socket)),
                None => listeners.push(Listener {
                    service: endpoint.service,
                    sockets: vec![(endpoint, socket)],
                    tls: self.tls.clone(),
                }),
            }
        }
        Ok(listeners)
    }
}

/// The sockets of one service, plain and TLS. It belongs to no runtime yet.
pub struct Listener {
    /// What is served.
    pub service: Service,
    sockets: Vec<(Endpoint, std::net::TcpListener)>,
    tls: Option<Arc<Tls>>,
}

/// A client that has just been accepted.
pub(super) struct Client {
    pub socket: TcpStream,
    pub address: SocketAddr,
    pub seat: OwnedSemaphorePermit,
    pub endpoint: Endpoint,
    tls: Option<Arc<Tls>>,
}

impl Listener {
    /// Where it listens, with the ports that were picked.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.sockets.iter().map(|(endpoint, _)| *endpoint)
    }

    /// Another handle on the same sockets.
    pub fn try_clone(&self) -> io::Result<Self> {
        let sockets = self.sockets.iter().map(|(at, socket)| Ok((*at, socket.try_clone()?)));
        let sockets = sockets.collect::<io::Result<_>>()?;
        Ok(Self { service: self.service, sockets, tls: self.tls.clone() })
    }

    /// Closes the connections that wait to be accepted.
    pub fn turn_away(&self) {
        for (_, socket) in &self.sockets {
            socket.incoming().take(QUEUE_LENGTH as usize).map_while(Result::ok).for_each(drop);
        }
    }

    /// Its clients, as seats become free. The caller's runtime watches their sockets.
    pub(super) fn clients(self, seats: &Seats) -> impl Stream<Item = Client> + Unpin + use<> {
        stream::select_all(self.sockets.into_iter().map(|(endpoint, socket)| {
            let socket = TcpListener::from_std(socket).expect("a runtime can watch one socket");
            let state = (socket, seats.clone(), self.tls.clone());
            stream::unfold(state, move |(listener, mut seats, tls)| async move {
                let (socket, address, seat) = seats.accept(&listener).await;
                // This fails only if the client has gone, which the first read tells.
                let _ = socket.set_nodelay(true);
                let client = Client { socket, address, seat, endpoint, tls: tls.clone() };
                Some((client, (listener, seats, tls)))
            })
            .boxed()
        }))
    }
}

impl Client {
    /// What to shake hands with, if the client is to use TLS. That waits for its first byte.
    pub async fn tls(&self) -> io::Result<Option<Arc<Tls>>> {
        if self.endpoint.security == Security::Plain {
            return Ok(None);
        }
        let mut first = [0];
        match (self.socket.peek(&mut first).await?, first, self.endpoint.security) {
            (0, ..) => Err(io::ErrorKind::UnexpectedEof.into()),
            (_, [HANDSHAKE], _) => Ok(Some(self.tls.clone().expect("TLS has its settings"))),
            (.., Security::Either) => Ok(None),
            _ => Err(io::Error::other("it did not begin with TLS")),
        }
    }
}

/// Limits all that comes before the protocol's first byte, and logs why it failed.
pub(super) async fn in_time<T>(
    peer: SocketAddr,
    greeting: impl Future<Output = io::Result<T>>,
) -> Option<T> {
    let greeted = tokio::time::timeout(Duration::from_millis(LOGIN_MS), greeting).await;
    let greeted = greeted.unwrap_or_else(|late| Err(late.into()));
    greeted.inspect_err(|cause| tracing::debug!(%peer, %cause, "turned a client away")).ok()
}
