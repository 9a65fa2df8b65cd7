//! One connection through lapin, on a socket of our own.

use std::net::Shutdown;
use std::sync::Mutex;

use async_compat::Compat;
use braidmq_amqp::relay;
use lapin::options::QueueDeclareOptions;
use lapin::tcp::RustlsConnector;
use lapin::types::FieldTable;
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo};
use lapin::{AsyncTcpStream, Channel, ConnectionProperties, ErrorKind};

use super::mended::{self, Mended};
use crate::bridge::ends::{Blame, FAREWELL, Failure, SILENCE};
use crate::bridge::remote::Remote;
use crate::bridge::runner::Job;

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;

/// Ends lapin's thread when it is dropped, even if the other broker has stopped reading.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        // It fails only if the connection has ended already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub struct Connection {
    pub lapin: lapin::Connection,
    _socket: Socket,
}

fn code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}

impl From<lapin::Error> for Failure {
    fn from(error: lapin::Error) -> Self {
        let blame = match (code(&error), error.kind()) {
            (_, ErrorKind::ProtocolError(it)) if relay::is_passing(it.get_message().as_str()) => {
                Blame::Innocent
            }
            (Some(PRECONDITION_FAILED), _) => Blame::Certain,
            // A missing permission may be for one routing key, or for all.
            (Some(ACCESS_REFUSED | 311 | 501..=505 | 540 | 541), _) => Blame::Possible,
            (Some(_), _) | (_, ErrorKind::MissingHeartbeatError) => Blame::Innocent,
            (None, _) => Blame::Possible,
        };
        match error.kind() {
            ErrorKind::ProtocolError(it) => {
                Self::new(blame, format_args!("{} {}", it.get_id(), it.get_message()))
            }
            ErrorKind::IOError(it) => Self::new(blame, it),
            // That error holds the bytes, which may be a message.
            ErrorKind::ParsingError(_) => Self::innocent("it sent what is not AMQP 0-9-1"),
            _ => Self::new(blame, error),
        }
    }
}

impl Connection {
    pub async fn open(job: &Job, remote: &Remote, direction: &str) -> Result<Self, Failure> {
        let split = async {
            let socket = remote.connect().await?.into_std()?;
            Ok((Socket(socket.try_clone()?), tokio::net::TcpStream::from_std(socket)?))
        };
        let split: std::io::Result<_> = split.await;
        let (socket, stream) = split.map_err(Failure::innocent)?;
        let mut stream = AsyncTcpStream::Plain(Compat::new(stream));
        if remote.is_secure {
            let connector = RustlsConnector::from(job.tls().map_err(Failure::innocent)?);
            stream =
                stream.into_rustls(&connector, remote.host()).await.map_err(Failure::innocent)?;
        }

        let tls = job.stored.definition.tls.as_ref();
        let has_user = !remote.user().is_empty();
        let is_certified = !has_user && tls.is_some_and(|tls| tls.cert.is_some());
        let login = AMQPUserInfo { username: remote.user(), password: remote.password() };
        let uri = AMQPUri {
            authority: AMQPAuthority {
                userinfo: if has_user { login } else { AMQPUserInfo::default() },
                host: remote.host().into(),
                port: remote.port,
            },
            vhost: remote.vhost(),
            query: AMQPQueryString {
                heartbeat: Some(SILENCE.as_secs() as u16 / 2),
                auth_mechanism: is_certified.then_some(lapin::uri::SASLMechanism::External),
                ..AMQPQueryString::default()
            },
            ..AMQPUri::default()
        };
        let name = format!("BraidMQ bridge {} ({direction})", job.name);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let stream = Mutex::new(Some(AsyncTcpStream::Plain(Mended::new(stream))));
        let hand_over = move |_, _| {
            let stream = stream.lock().ok().and_then(|mut stream| stream.take());
            let used = || std::io::Error::from(std::io::ErrorKind::ConnectionAborted).into();
            std::future::ready(stream.ok_or_else(used))
        };
        let runtime = mended::runtime();
        let lapin = lapin::Connection::connector(uri, runtime, hand_over, properties).await?;
        Ok(Self { lapin, _socket: socket })
    }

    /// A channel on which `queue` exists. One that was there keeps its type and arguments.
    pub async fn channel_with(&self, queue: &str) -> Result<Channel, Failure> {
        let channel = self.lapin.create_channel().await?;
        match count(&channel, queue).await {
            Err(error) if code(&error) == Some(NOT_FOUND) => {}
            found => return Ok(found.map(|_| channel)?),
        }
        let channel = self.lapin.create_channel().await?;
        let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        channel.queue_declare(queue.into(), options, FieldTable::default()).await?;
        Ok(channel)
    }

    pub async fn close(self) {
        // The bridge leaves whether or not the other broker hears of it.
        let _ =
            tokio::time::timeout(FAREWELL, self.lapin.close(200, "the bridge stops".into())).await;
    }
}

/// How many messages wait in a queue.
pub async fn count(channel: &Channel, queue: &str) -> lapin::Result<u64> {
    let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    let found = channel.queue_declare(queue.into(), options, FieldTable::default()).await?;
    Ok(found.message_count().into())
}
