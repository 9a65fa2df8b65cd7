//! A gRPC service's way to the engine.

use braidmq_model::{
    ChannelId, Command, Commands, ConnectionId, Event, Events, Farewell, Peer, Refusal, Reply,
    Request, Timestamp,
};
use tokio::sync::mpsc;

/// The line to the engine is long for the sake of small batches. One of this size joins it only
/// behind a few others, which bounds the line's memory.
const LARGE_BATCH_BYTES: usize = 128 << 10;
const AHEAD_OF_LARGE: usize = 3;

/// Hands out connections to the engine.
pub trait Engine: Send + Sync + 'static {
    /// A new connection, unless the broker is stopping or has no room for one.
    /// Its holder must end it with [`Command::Close`].
    fn link(&self) -> Option<Link>;

    /// The time that the engine goes by.
    fn now(&self) -> Timestamp;

    /// The nodes that serve clients, if the broker is a cluster.
    fn nodes(&self) -> Vec<Node> {
        Vec::new()
    }
}

/// A node of a cluster.
#[derive(Debug)]
pub struct Node {
    /// The host and port of its gRPC listener without TLS.
    pub address: Option<String>,
    /// And with TLS.
    pub tls_address: Option<String>,
    /// Whether it leads.
    pub is_leader: bool,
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
    /// Passes commands on. `None` means that the broker has stopped.
    pub async fn send(&self, commands: Commands) -> Option<()> {
        send_on(&self.commands, commands).await
    }

    /// Says who is at the other end. `None` means that the broker has stopped.
    pub async fn arrive(&self, peer: Peer) -> Option<()> {
        let list = vec![(self.connection, Command::Arrive(Box::new(peer)))];
        self.send(Commands { list, ..Commands::default() }).await
    }

    /// Gets the reply to a request, and drops any other event that comes meanwhile. `None` means
    /// that the broker has stopped, or had ended the connection before.
    pub async fn ask(&mut self, on: ChannelId, request: Request) -> Option<Result<Reply, Refusal>> {
        self.ask_all([(on, request)]).await
    }

    /// Like [`ask`](Self::ask), with the first refusal or the last reply.
    pub async fn ask_all<const COUNT: usize>(
        &mut self,
        requests: [(ChannelId, Request); COUNT],
    ) -> Option<Result<Reply, Refusal>> {
        let list = requests.map(|(on, ask)| (self.connection, Command::Request(on, Box::new(ask))));
        self.send(Commands { list: list.into(), ..Commands::default() }).await?;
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

    /// Ends the connection.
    pub async fn close(&self, reason: &str) {
        let farewell = Farewell { reason: reason.into(), ..Farewell::default() };
        let list = vec![(self.connection, Command::Close(Box::new(farewell)))];
        // An engine that has stopped has ended the connection itself.
        self.send(Commands { list, ..Commands::default() }).await;
    }
}

/// [`Link::send`], for one who waits for the link's events meanwhile.
pub async fn send_on(line: &mpsc::Sender<Commands>, commands: Commands) -> Option<()> {
    let places = match commands.messages.len() {
        ..LARGE_BATCH_BYTES => 1,
        _ => line.max_capacity().saturating_sub(AHEAD_OF_LARGE).max(1),
    };
    line.reserve_many(places).await.ok()?.next()?.send(commands);
    Some(())
}

/// Who is at the other end of a call.
pub fn peer_of<T>(call: &tonic::Request<T>) -> Peer {
    call.extensions().get().cloned().unwrap_or_default()
}
