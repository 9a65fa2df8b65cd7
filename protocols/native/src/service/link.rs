//! The service's way to the engine.

use braidmq_model::{
    ChannelId, Command, Commands, ConnectionId, Event, Events, Farewell, Reply, Request, Timestamp,
};
use tokio::sync::mpsc;
use tonic::metadata::MetadataMap;

use crate::VHOST_KEY;
use crate::v1::{Error, ErrorKind};

/// Hands out connections to the engine.
pub trait Engine: Send + Sync + 'static {
    /// A new connection, unless the broker is stopping or has no room for one.
    /// Its holder must end it with [`Command::Close`].
    fn link(&self) -> Option<Link>;

    /// The time that the engine goes by.
    fn now(&self) -> Timestamp;
}

/// One connection to the engine. Both of its queues close when the broker stops.
#[derive(Debug)]
pub struct Link {
    /// The id that its commands carry.
    pub connection: ConnectionId,
    /// Takes its commands, and makes it wait while the engine is behind.
    pub commands: mpsc::Sender<Commands>,
    /// Its events. They answer its commands or use its credit, which is what bounds them.
    pub events: mpsc::UnboundedReceiver<Events>,
}

impl Link {
    pub(super) async fn send(&self, commands: Commands) -> Result<(), Error> {
        self.commands.send(commands).await.map_err(|_| stopping())
    }

    /// Enters `vhost` and gets the reply to one request, which must cause no other event.
    pub(super) async fn open(
        &mut self,
        vhost: String,
        channel: ChannelId,
        request: Request,
    ) -> Result<Reply, Error> {
        let requests = [(ChannelId::CONNECTION, Request::Open { vhost }), (channel, request)];
        let list = requests.map(|(on, ask)| (self.connection, Command::Request(on, Box::new(ask))));
        self.send(Commands { list: list.into(), ..Commands::default() }).await?;
        let mut admitted = false;
        loop {
            for (_, event) in self.events.recv().await.ok_or_else(stopping)?.list {
                if let Event::Reply(_, reply) = event {
                    let reply = (*reply)?;
                    if std::mem::replace(&mut admitted, true) {
                        return Ok(reply);
                    }
                }
            }
        }
    }

    pub(super) async fn close(&self, reason: &str) {
        let farewell = Farewell { reason: reason.into(), ..Farewell::default() };
        let list = vec![(self.connection, Command::Close(Box::new(farewell)))];
        // An engine that has stopped has ended the connection itself.
        self.send(Commands { list, ..Commands::default() }).await.ok();
    }
}

pub(super) fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker is stopping")
}

/// The virtual host that a call's metadata names.
pub(super) fn vhost(metadata: &MetadataMap) -> Result<String, Error> {
    let name = metadata.get(VHOST_KEY).map_or(&b"/"[..], |value| value.as_encoded_bytes());
    String::from_utf8(name.into()).map_err(|_| Error::invalid(format!("{VHOST_KEY} is not UTF-8")))
}
