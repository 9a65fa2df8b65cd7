//! A worker's sockets, and how its one task learns which of them are ready.
//!
//! The runtime watches only the worker's own poll. Watching each socket there would take 300 bytes
//! more for each connection, and two locks for each read.
//!
//! The poll reports changes, so a socket remembers what it was told until a call proves otherwise.

use std::io;
use std::net::Shutdown;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Token};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::unix::AsyncFd;

/// The most sockets that one look reports. The rest are reported by the next.
const LOOK_EVENTS: usize = 1024;

/// Watches a worker's sockets.
pub struct Watch {
    poll: AsyncFd<mio::Poll>,
    events: mio::Events,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let (poll, interest) = (mio::Poll::new()?, tokio::io::Interest::READABLE);
        // SAFETY: the poll owns its descriptor, and is never replaced.
        let poll = unsafe { AsyncFd::register_with_interest(poll, interest) }?;
        Ok(Self { poll, events: mio::Events::with_capacity(LOOK_EVENTS) })
    }

    /// Watches `stream`, which is in non-blocking mode, until it is dropped.
    pub fn add(&self, stream: std::net::TcpStream, slot: usize) -> io::Result<Socket> {
        let mut stream = mio::net::TcpStream::from_std(stream);
        let interests = Interest::READABLE | Interest::WRITABLE;
        self.poll.get_ref().registry().register(&mut stream, Token(slot), interests)?;
        Ok(Socket { stream, is_readable: false, is_writable: true, has_hung_up: false })
    }

    /// The slots whose sockets have changed. The task is woken when more have.
    pub fn look(&mut self, context: &mut Context<'_>) -> impl Iterator<Item = (usize, &Event)> {
        self.events.clear();
        if let Poll::Ready(Ok(mut ready)) = self.poll.poll_read_ready_mut(context) {
            let looked = ready.get_inner_mut().poll(&mut self.events, Some(Duration::ZERO));
            if looked.is_ok() && self.events.iter().count() < LOOK_EVENTS {
                ready.clear_ready();
            }
            if self.poll.poll_read_ready(context).is_ready() {
                wake_after_io(context.waker());
            }
        }
        self.events.iter().map(|event| (event.token().0, event))
    }
}

/// A client's socket. It makes no system call that is known to be in vain.
pub struct Socket {
    stream: mio::net::TcpStream,
    is_readable: bool,
    is_writable: bool,
    has_hung_up: bool,
}

impl Socket {
    #[inline]
    pub fn note(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Whether the client has closed it, though some of its input may be unread.
    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    /// Reads once, and returns how much came, or `None` at the end of the stream.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        if !self.is_readable {
            return Some(0);
        }
        let read_bytes = match rustix::net::recv(&self.stream, &mut *buffer, RecvFlags::empty()) {
            Ok((read_bytes @ 1.., _)) => read_bytes,
            Err(Errno::AGAIN) => 0,
            _ => return None,
        };
        // A short read has emptied it, but for an end that was reported along with these bytes.
        self.is_readable = read_bytes == buffer.len() || (self.has_hung_up && read_bytes > 0);
        Some(read_bytes)
    }

    /// Writes once, and returns how much was taken, or `None` if the socket is broken.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Option<usize> {
        if !self.is_writable {
            return Some(0);
        }
        let sent_bytes = match rustix::net::send(&self.stream, bytes, SendFlags::empty()) {
            Err(Errno::AGAIN) => 0,
            sent => sent.ok()?,
        };
        self.is_writable = sent_bytes == bytes.len();
        Some(sent_bytes)
    }

    /// Tells the client that no more is coming.
    pub fn shut(&self) -> io::Result<()> {
        self.stream.shutdown(Shutdown::Write)
    }
}

/// Wakes `waker` once the runtime has asked the system about all other sockets.
///
/// Unlike awaiting `yield_now`, this is not cut short when the engine wakes the same task.
pub fn wake_after_io(waker: &Waker) {
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}
