//! A TCP connection that reads while it writes, so that neither end can block the other.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::client::TlsStream;

use super::Result;
use super::websocket::{self, WebSocket};
use crate::cli::trust::Trust;

/// Reads start small, for the sake of runs with many quiet clients, and grow while they fill up.
const FIRST_READ_BYTES: usize = 2 << 10;
const LARGEST_READ_BYTES: usize = 512 << 10;

/// By itself, rustls reads 4 KiB at a time.
const SEALED_READ_BYTES: usize = 64 << 10;

const CLOSED: &str = "the broker closed the connection";

type Secure = TlsStream<BufReader<TcpStream>>;

enum Socket {
    Plain(TcpStream),
    Tls(Box<Secure>),
}

impl Socket {
    /// Writes some of `output` or reads into the room of `input`, and returns how much it read.
    async fn exchange(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> Result<usize> {
        let read = match self {
            Self::Plain(socket) => {
                let (mut reader, mut writer) = socket.split();
                tokio::select! {
                    written = writer.write_buf(output), if !output.is_empty() => written.map(|_| 0)?,
                    read = reader.read_buf(input) => Some(read?).filter(|&it| it > 0).ok_or(CLOSED)?,
                }
            }
            Self::Tls(socket) => {
                poll_fn(|context| exchange_sealed(socket, input, output, context)).await?
            }
        };
        if read == 0 {
            // A socket that is always writable must not keep subscribers from theirs.
            tokio::task::yield_now().await;
        }
        Ok(read)
    }
}

/// A connection to the broker, and its buffers.
pub struct Wire {
    input: BytesMut,
    pub(super) output: BytesMut,
    socket: Socket,
    websocket: Option<Box<WebSocket>>,
    read_bytes: usize,
}

impl Wire {
    pub(super) async fn connect(address: &str, trust: &Trust) -> Result<Self> {
        let failed = |error| format!("cannot connect to {address}: {error}");
        let socket = dial(address).await.map_err(failed)?;
        socket.set_nodelay(true)?;
        let socket = if trust.is_on() {
            let socket = BufReader::with_capacity(SEALED_READ_BYTES, socket);
            Socket::Tls(Box::new(trust.connect(address, socket).await.map_err(failed)?))
        } else {
            Socket::Plain(socket)
        };
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Ok(Self { input, output, socket, websocket: None, read_bytes: FIRST_READ_BYTES })
    }

    /// Makes it a WebSocket for MQTT.
    pub(super) async fn upgrade(&mut self, address: &str, path: &str) -> Result {
        let (request, key) = websocket::request(address, path)?;
        self.output.extend_from_slice(&request);
        let answer = self.frame(websocket::answer_length).await?;
        self.websocket = Some(Box::new(WebSocket::open(&answer, &key, self.input.split())?));
        Ok(())
    }

    /// Writes some of the output or reads more input. Nothing is lost if it is cancelled.
    pub(super) async fn exchange(&mut self) -> Result {
        let (input, output) = match self.websocket.as_deref_mut() {
            None => (&mut self.input, &mut self.output),
            Some(websocket) => {
                websocket.encode(&mut self.output);
                (&mut websocket.received, &mut websocket.unsent)
            }
        };
        input.reserve(self.read_bytes);
        let read = self.socket.exchange(input, output).await?;
        self.read_bytes = (2 * read).clamp(self.read_bytes, LARGEST_READ_BYTES);
        self.websocket.as_mut().map_or(Ok(()), |websocket| websocket.decode(&mut self.input))
    }

    /// Waits for a whole frame and takes it. `length` measures a frame from its first bytes.
    pub(super) async fn frame(
        &mut self,
        length: fn(&[u8]) -> Result<Option<usize>>,
    ) -> Result<BytesMut> {
        loop {
            match length(&self.input)? {
                Some(length) if length <= self.input.len() => {
                    return Ok(self.input.split_to(length));
                }
                _ => self.exchange().await?,
            }
        }
    }

    /// Takes all whole frames, and passes each to `handle` along with the output.
    #[inline]
    pub(super) fn frames(
        &mut self,
        length: impl Fn(&[u8]) -> Result<Option<usize>>,
        mut handle: impl FnMut(&[u8], &mut BytesMut) -> Result,
    ) -> Result {
        let mut rest = &self.input[..];
        while let Some(frame) = length(rest)?.and_then(|length| rest.split_off(..length)) {
            handle(frame, &mut self.output)?;
        }
        self.input.advance(self.input.len() - rest.len());
        Ok(())
    }

    /// Sends the rest of the output, which says goodbye, and waits for the broker to hang up.
    /// Closing first could reset the connection and discard what the broker has yet to read.
    pub(super) async fn close(mut self) -> Result {
        if let Some(mut websocket) = self.websocket {
            websocket.finish(&self.output);
            self.output = websocket.unsent;
        }
        match &mut self.socket {
            Socket::Plain(socket) => close(socket, &mut self.output).await,
            Socket::Tls(socket) => close(socket, &mut self.output).await,
        }
    }
}

async fn close(socket: &mut (impl AsyncRead + AsyncWrite + Unpin), rest: &mut BytesMut) -> Result {
    socket.write_all_buf(rest).await?;
    socket.flush().await?;
    // Whether it hangs up with a reset makes no difference by now.
    let _ = tokio::io::copy(socket, &mut tokio::io::sink()).await;
    Ok(())
}

/// Writes what it can, and reads the records that have come, until `input` is full. Once it has
/// done either, it returns how much it read.
fn exchange_sealed(
    socket: &mut Secure,
    input: &mut BytesMut,
    output: &mut BytesMut,
    context: &mut Context<'_>,
) -> Poll<Result<usize>> {
    let has_written =
        !output.is_empty() && pin!(socket.write_buf(output)).poll(context)?.is_ready();
    // Records that the socket would not take go when it wakes us.
    let _ = Pin::new(&mut *socket).poll_flush(context)?;
    let start = input.len();
    while input.len() < input.capacity() {
        let read = pin!(socket.read_buf(input)).poll(context);
        match read {
            Poll::Ready(Ok(1..)) => {}
            // What came before the end may give its reason.
            Poll::Ready(end) if input.len() == start => {
                return Poll::Ready(Err(end.err().map_or(CLOSED.into(), Into::into)));
            }
            _ => break,
        }
    }
    let read = input.len() - start;
    if has_written || read > 0 { Poll::Ready(Ok(read)) } else { Poll::Pending }
}

/// After some 14,000 connections from one address, Linux takes milliseconds to find each further
/// port, which would count against the broker. On loopback there are more addresses to come from.
async fn dial(address: &str) -> io::Result<TcpStream> {
    match address.parse::<SocketAddr>() {
        Ok(broker) if cfg!(target_os = "linux") && broker.ip() == Ipv4Addr::LOCALHOST => {
            let socket = TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, fastrand::u8(1..=16)], 0).into())?;
            socket.connect(broker).await
        }
        _ => TcpStream::connect(address).await,
    }
}
