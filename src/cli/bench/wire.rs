//! A TCP connection that reads while it writes, so that neither end can block the other.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::Result;

/// Reads start small, for the sake of runs with many quiet clients, and grow while they fill up.
const FIRST_READ_BYTES: usize = 2 << 10;
const LARGEST_READ_BYTES: usize = 512 << 10;

/// A connection to the broker, and its buffers.
pub struct Wire {
    input: BytesMut,
    pub(super) output: BytesMut,
    socket: TcpStream,
    read_bytes: usize,
}

impl Wire {
    pub(super) async fn connect(address: &str) -> Result<Self> {
        let connected = dial(address).await;
        let socket = connected.map_err(|error| format!("cannot connect to {address}: {error}"))?;
        socket.set_nodelay(true)?;
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Ok(Self { input, output, socket, read_bytes: FIRST_READ_BYTES })
    }

    /// Writes some of the output or reads more input. Nothing is lost if it is cancelled.
    pub(super) async fn exchange(&mut self) -> Result {
        let (mut reader, mut writer) = self.socket.split();
        self.input.reserve(self.read_bytes);
        tokio::select! {
            written = writer.write_buf(&mut self.output), if self.output.has_remaining() => {
                written?;
                // A socket that is always writable must not keep subscribers from theirs.
                tokio::task::yield_now().await;
            }
            read = reader.read_buf(&mut self.input) => match read? {
                0 => return Err("the broker closed the connection".into()),
                read => self.read_bytes = (2 * read).clamp(self.read_bytes, LARGEST_READ_BYTES),
            }
        }
        Ok(())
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
        self.socket.write_all_buf(&mut self.output).await?;
        // Whether it hangs up with a reset makes no difference by now.
        let _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
        Ok(())
    }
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
