//! The service's way to the engine.

use braidmq_model::{
    ChannelId, Command, Commands, ConnectionId, Credentials, Event, Events, Farewell, Peer,
    Refusal, Reply, Request, Timestamp,
};
use tokio::sync::mpsc;

use crate::v1::{Error, ErrorKind};
use crate::{VHOST_KEY, authorization};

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

    /// Says who is at the other end. `None` means that the broker has stopped.
    pub async fn arrive(&self, peer: Peer) -> Option<()> {
        let list = vec![(self.connection, Command::Arrive(Box::new(peer)))];
        self.send(Commands { list, ..Commands::default() }).await.ok()
    }

    /// Gets the reply to a request, and drops any other event that comes meanwhile. `None` means
    /// that the broker has stopped, or had ended the connection before.
    pub async fn ask(&mut self, on: ChannelId, request: Request) -> Option<Result<Reply, Refusal>> {
        self.ask_all([(on, request)]).await
    }

    /// The first refusal, or the last reply.
    async fn ask_all<const COUNT: usize>(
        &mut self,
        requests: [(ChannelId, Request); COUNT],
    ) -> Option<Result<Reply, Refusal>> {
        let list = requests.map(|(on, ask)| (self.connection, Command::Request(on, Box::new(ask))));
        self.send(Commands { list: list.into(), ..Commands::default() }).await.ok()?;
        let (mut replies, mut outcome) = (0, None);
        while outcome.is_none() {
            for (_, event) in self.events.recv().await?.list {
                match event {
                    Event::Reply(_, reply) => {
                        replies += 1;
                        if replies == COUNT || reply.is_err() {
                            outcome.get_or_insert(*reply);
                        }
                    }
                    Event::Revoked(refusal) => {
                        // The engine ignores it from now on, so nobody must wait for it again.
                        self.events.close();
                        outcome.get_or_insert(Err(*refusal));
                    }
                    _ => {}
                }
            }
        }
        outcome
    }

    /// Logs in, enters the virtual host, and gets the reply to one request, which must cause no
    /// other event.
    pub(super) async fn open(
        &mut self,
        Caller { peer, credentials, vhost }: Caller,
        channel: ChannelId,
        request: Request,
    ) -> Result<Reply, Error> {
        self.arrive(peer).await.ok_or_else(stopping)?;
        if credentials != Credentials::None {
            let login = self.ask(ChannelId::CONNECTION, Request::Login(credentials));
            login.await.ok_or_else(stopping)??;
        }
        let requests = [(ChannelId::CONNECTION, Request::Open { vhost }), (channel, request)];
        Ok(self.ask_all(requests).await.ok_or_else(stopping)??)
    }

    /// Ends the connection.
    pub async fn close(&self, reason: &str) {
        let farewell = Farewell { reason: reason.into(), ..Farewell::default() };
        let list = vec![(self.connection, Command::Close(Box::new(farewell)))];
        // An engine that has stopped has ended the connection itself.
        self.send(Commands { list, ..Commands::default() }).await.ok();
    }
}

pub(super) fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker is stopping")
}

/// Who makes a call, and in which virtual host.
pub(super) struct Caller {
    peer: Peer,
    credentials: Credentials,
    vhost: String,
}

impl Caller {
    pub(super) fn of<T>(call: &tonic::Request<T>) -> Result<Self, Error> {
        let header = |key| call.metadata().get(key).map(|value| value.as_encoded_bytes());
        let vhost = String::from_utf8(header(VHOST_KEY).unwrap_or(b"/").into());
        Ok(Self {
            peer: Peer { address: call.remote_addr(), certified: None },
            credentials: authorization::read(header(authorization::KEY))?,
            vhost: vhost.map_err(|_| Error::invalid(format!("{VHOST_KEY} is not UTF-8")))?,
        })
    }
}
