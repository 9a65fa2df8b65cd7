//! Puts a [`Mender`] between the socket and lapin, which takes only the stream type of a reactor.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use braidmq_amqp::relay::Mender;
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::Stream;
use lapin::AsyncTcpStream;

type Socket = AsyncTcpStream<Compat<tokio::net::TcpStream>>;

pub struct Mended {
    socket: Socket,
    mender: Mender,
    ready: Vec<u8>,
    /// How much of `ready` has been read.
    given: usize,
}

impl Mended {
    pub fn new(socket: Socket) -> Self {
        Self { socket, mender: Mender::default(), ready: Vec::new(), given: 0 }
    }
}

impl AsyncRead for Mended {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, mender, ready, given } = self.get_mut();
        while *given == ready.len() {
            ready.clear();
            *given = 0;
            match ready!(Pin::new(&mut *socket).poll_read(context, buffer))? {
                0 => return Poll::Ready(Ok(0)),
                count => mender.mend(&buffer[..count], ready),
            }
        }
        let count = io::Read::read(&mut &ready[*given..], buffer)?;
        *given += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Mended {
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
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, parts)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}

/// A reactor with tokio's timers. It opens no socket, since lapin is handed one.
#[derive(Clone, Debug)]
pub struct Timers(Tokio);

pub fn runtime() -> Runtime<RuntimeParts<Tokio, Timers>> {
    Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())))
}

impl Reactor for Timers {
    type TcpStream = Mended;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, pause: Duration) -> Self::Sleep {
        self.0.sleep(pause)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Mended, _>(ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Mended>> + Send + 'static {
        std::future::ready(Err(ErrorKind::Unsupported.into()))
    }
}
