//! Connections for the gRPC and HTTP servers, each of which keeps its seat while it is open.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use braidmq_model::Peer;
use futures_util::stream::{BoxStream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

use super::{Client, Listener, Seats, in_time};

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A connection, plain or TLS, and its seat.
pub struct Seated {
    /// Who is at its other end.
    pub peer: Peer,
    socket: Box<dyn Socket>,
    _seat: OwnedSemaphorePermit,
}

impl Seated {
    /// The clients of `listener`, as seats become free and handshakes end. Each comes with what
    /// `admit` made of its address before the handshake, and is closed if that is `None`.
    pub fn incoming<T: Send + 'static>(
        listener: Listener,
        seats: &Seats,
        mut admit: impl FnMut(IpAddr) -> Option<T> + Send + 'static,
    ) -> BoxStream<'static, (Self, T)> {
        let greetings = listener.clients(seats).map(move |client| {
            let admitted = admit(client.address.ip());
            in_time(client.address, async {
                let admitted =
                    admitted.ok_or_else(|| io::Error::other("its address has too many"))?;
                Ok((Self::greet(client).await?, admitted))
            })
        });
        // The seats are what bounds them.
        greetings.buffer_unordered(usize::MAX).filter_map(std::future::ready).boxed()
    }

    async fn greet(client: Client) -> io::Result<Self> {
        let tls = client.tls().await?;
        let Client { socket, address, seat, endpoint, .. } = client;
        let mut peer = Peer { address: Some(address), certified: None };
        let Some(tls) = tls else {
            return Ok(Self { peer, socket: Box::new(socket), _seat: seat });
        };
        let handshake = |config| TlsAcceptor::from(config).accept(socket);
        let socket = tls.shake_hands(endpoint.service, address, handshake).await?;
        peer.certified = tls.certified(socket.get_ref().1);
        Ok(Self { peer, socket: Box::new(socket), _seat: seat })
    }
}

impl Connected for Seated {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Seated {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Seated {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
