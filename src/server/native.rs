//! The gRPC listener, and the hub that makes all of its streams one worker of the engine.
//!
//! - Each stream or call is a connection of its own. Its slot is free again once it is released.
//! - Streams wait for the hub while the engine is behind. The hub never waits for a stream.
//! - On a stop, what the streams have sent is carried out and answered before they end.

use std::convert::Infallible;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use braidmq_model::{Command, Commands, ConnectionId, Event, Events, Farewell, Span, Timestamp};
use braidmq_native::service::{self, Engine, Link, Node};
use futures_util::StreamExt;
use tokio::sync::{mpsc, watch};
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use super::listener::{Listener, Seated, Seats};
use super::{Arrival, Clock, EnginePort, Service};
use crate::cluster::{Cluster, Role};

/// How many batches may wait for the hub, beside one in the hands of each stream.
const WAITING_BATCHES: usize = 256;
/// A batch with this many bytes of messages goes to the engine apart if it can, and is not copied.
const LARGE_BYTES: usize = 64 << 10;

/// How long clients get to read their last answers when the broker stops.
const FAREWELL: Duration = Duration::from_secs(1);

/// Serves gRPC clients on `listener` until `stop` is true, and their connections are released.
pub(super) async fn serve(
    listener: Listener,
    seats: Seats,
    port: EnginePort,
    cluster: Option<Arc<Cluster>>,
    stop: watch::Receiver<bool>,
) {
    let (links, hub) = hub(port, cluster, stop.clone());
    let rocketmq = braidmq_rocketmq::Service::new(links.clone());
    let routes = service::routes(links).await.add_service(rocketmq.route()).prepare();
    // The short way wants RocketMQ's own headers, which a page cannot send either.
    let services = rocketmq.before(InterceptedService::new(service::bounded(routes), refuse_pages));
    let incoming = Seated::incoming(listener, &seats, |_| Some(()));
    let incoming = incoming.map(|(client, ())| Ok::<_, Infallible>(client));
    let server = service::server().serve_with_incoming_shutdown(services, incoming, stopped(stop));
    let mut server = tokio::spawn(server);

    hub.await;
    match tokio::time::timeout(FAREWELL, &mut server).await {
        Ok(Ok(Err(error))) => tracing::error!(%error, "the gRPC listener failed"),
        _ => server.abort(),
    }
}

/// Over TLS a browser speaks HTTP/2 too, so any web page can have it post a call, even with the
/// operator's certificate. But gRPC's content type takes a preflight, and none succeeds.
fn refuse_pages(call: Request<()>) -> Result<Request<()>, Status> {
    let kind = call.metadata().get("content-type");
    match kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        true => Ok(call),
        false => Err(Status::invalid_argument("a call needs the content-type application/grpc")),
    }
}

/// Hands out connections to the engine behind `port`, which the task serves until `stop` is true.
pub(super) fn hub(
    port: EnginePort,
    cluster: Option<Arc<Cluster>>,
    stop: watch::Receiver<bool>,
) -> (Arc<dyn Engine>, impl Future<Output = ()>) {
    let (commands, inbox) = mpsc::channel(WAITING_BATCHES);
    let (worker, clock) = (port.worker(), port.clock().clone());
    let links = Arc::new(Links { worker, clock, cluster, commands, slots: Mutex::default() });
    (links.clone(), async move {
        Hub { port, links: links.clone(), addressed: Vec::new() }.run(inbox, stop).await;
        // Should the engine have stopped first, this ends the streams.
        links.slots().list.clear();
    })
}

async fn stopped(mut stop: watch::Receiver<bool>) {
    // A sender that is gone means a stop too.
    let _ = stop.wait_for(|&stop| stop).await;
}

/// What the service sees of the hub.
struct Links {
    worker: usize,
    clock: Clock,
    cluster: Option<Arc<Cluster>>,
    commands: mpsc::Sender<Commands>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    list: Vec<Option<Slot>>,
    free: Vec<usize>,
}

struct Slot {
    stream: mpsc::UnboundedSender<Events>,
    /// Its share of the batch that the hub is dealing out.
    share: Events,
    /// Which of that batch's chunks is the last of the share's.
    last_chunk: Option<u32>,
    closed: bool,
}

impl Links {
    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().expect("no holder of the slots panics")
    }
}

impl Engine for Links {
    fn link(&self) -> Option<Link> {
        let mut slots = self.slots();
        let index = slots.free.last().copied().unwrap_or(slots.list.len());
        if self.commands.is_closed() || index == ConnectionId::SLOTS {
            return None;
        }
        if slots.free.pop().is_none() {
            slots.list.push(None);
        }
        let (stream, events) = mpsc::unbounded_channel();
        let slot = Slot { stream, share: Events::default(), last_chunk: None, closed: false };
        slots.list[index] = Some(slot);
        let connection = ConnectionId::new(self.worker, index);
        Some(Link { connection, commands: self.commands.clone(), events })
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn nodes(&self) -> Vec<Node> {
        let nodes = self.cluster.iter().flat_map(|cluster| cluster.status().nodes);
        let serving = nodes.filter(|node| node.is_live && !node.endpoints.is_empty());
        let shown = serving.map(|node| {
            let [address, tls_address] =
                Service::Native.listeners().map(|name| node.listener(name));
            Node { address, tls_address, is_leader: node.role == Role::Leader }
        });
        shown.collect()
    }
}

struct Hub {
    port: EnginePort,
    links: Arc<Links>,
    /// The slots that have a share.
    addressed: Vec<usize>,
}

impl Hub {
    async fn run(mut self, mut inbox: mpsc::Receiver<Commands>, stop: watch::Receiver<bool>) {
        let mut stop = std::pin::pin!(stopped(stop));
        let mut drained = false;
        while !drained || self.has_connections() {
            tokio::select! {
                biased;
                () = &mut stop, if !inbox.is_closed() => inbox.close(),
                arrival = self.port.receive() => match arrival {
                    Some(Arrival::Events(events)) => self.deal_out(events),
                    Some(Arrival::Room) => {}
                    None => return,
                },
                batch = inbox.recv(), if !drained && !self.port.is_full() => match batch {
                    Some(batch) => self.take(batch),
                    None => {
                        drained = true;
                        self.close_all();
                    }
                },
            }
            while !self.port.is_full()
                && let Ok(batch) = inbox.try_recv()
            {
                self.take(batch);
            }
            self.port.submit();
        }
    }

    fn has_connections(&self) -> bool {
        let slots = self.links.slots();
        slots.free.len() < slots.list.len()
    }

    /// Adds one stream's commands to the open batch.
    fn take(&mut self, mut batch: Commands) {
        if let Some((connection, Command::Close(_))) = batch.list.last()
            && let Some(slot) = &mut self.links.slots().list[connection.slot()]
        {
            slot.closed = true;
        }
        if batch.messages.len() >= LARGE_BYTES {
            self.port.submit();
        }
        let open = self.port.commands();
        if open.messages.is_empty() && !batch.messages.is_empty() {
            open.messages = batch.messages;
        } else if !batch.messages.is_empty() {
            for (_, command) in &mut batch.list {
                if let Command::Publish(publish) = command {
                    publish.start += open.messages.len() as u32;
                }
            }
            open.messages.extend_from_slice(&batch.messages);
        }
        open.list.append(&mut batch.list);
    }

    fn close_all(&mut self) {
        for (index, slot) in self.links.slots().list.iter().enumerate() {
            if slot.as_ref().is_some_and(|slot| !slot.closed) {
                let farewell =
                    Farewell { reason: "the broker stops".into(), ..Farewell::default() };
                let connection = ConnectionId::new(self.links.worker, index);
                self.port.commands().list.push((connection, Command::Close(Box::new(farewell))));
            }
        }
    }

    /// Gives each stream its events as one batch, which holds only the chunks that they use.
    fn deal_out(&mut self, mut events: Events) {
        let slots = &mut *self.links.slots();
        let mut left = events.list.len();
        for (connection, mut event) in events.list.drain(..) {
            left -= 1;
            let Some(Some(slot)) = slots.list.get_mut(connection.slot()) else { continue };
            if slot.share.list.is_empty() {
                // Mostly one busy stream has all of a batch.
                slot.share.list.reserve(if self.addressed.is_empty() { left + 1 } else { 1 });
                self.addressed.push(connection.slot());
            }
            if let Some(Span { chunk, .. }) = event.span_mut() {
                if slot.last_chunk.replace(*chunk) != Some(*chunk) {
                    slot.share.chunks.push(events.chunks[*chunk as usize].clone());
                }
                *chunk = slot.share.chunks.len() as u32 - 1;
            }
            slot.share.list.push((connection, event));
        }
        for index in self.addressed.drain(..) {
            let Some(slot) = &mut slots.list[index] else { continue };
            let released = matches!(slot.share.list.last(), Some((_, Event::Released)));
            slot.last_chunk = None;
            // A stream that has ended wants no more events.
            let _ = slot.stream.send(mem::take(&mut slot.share));
            if released {
                slots.list[index] = None;
                slots.free.push(index);
            }
        }
        self.port.recycle(events);
    }
}
