//! Runs one two-way stream between a client and the engine.
//!
//! - Requests are read even while the client reads no responses, until a window is full.
//! - Events are encoded as they come, so a slow client pins none of the log's memory.
//! - A delivery's credit goes back only when the transport has taken it.
//! - However the stream ends, the answers that the engine still owes are sent before its status.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use braidmq_model::limits::LOGIN_MS;
use braidmq_model::{ChannelId, Command, Commands, Event, Events, Request, Turn};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::codegen::http::Response;
use tonic::{Code, Status};

use super::caller::{Caller, stopping};
use super::{Call, Engine, Link};
use crate::limits::FULL_BATCH_BYTES;
use crate::v1::Error;
use crate::wire::Frame;
use crate::wire::framing::{self, Incoming};

/// The channel that a stream works on.
pub(super) const CHANNEL: ChannelId = ChannelId(1);

/// With this many full batches unsent, a client counts as not reading. Deliveries alone stay
/// below it, so a member that is merely slow can always settle.
const BACKLOG_BATCHES: usize = 256;

/// A delivery of this size goes into a new batch rather than make the open one grow, and move.
const LARGE_BYTES: usize = 32 << 10;

/// Room for a delivery's encoding to be larger than its cost.
const SLACK_BYTES: usize = 128;

/// The protocol state of one kind of stream. An error from either method ends the stream.
pub trait Conversation: Default + Send + 'static {
    /// Turns a request into commands. Those that it has sent before an error are carried out.
    fn receive(&mut self, request: &[u8], turn: &mut Turn<'_>) -> Result<(), Error>;

    /// Appends what the client should hear of an event to the next response.
    fn handle(&mut self, event: &Event, events: &Events, turn: &mut Turn<'_>) -> Result<(), Error>;

    /// Follows the client's last request.
    fn finish(&mut self, _: &mut Turn<'_>) {}

    /// Whether, after that, its connection may be closed.
    fn is_finished(&self) -> bool {
        true
    }

    /// Whether it takes another request.
    fn has_room(&self) -> bool;
}

/// Answers a call whose requests may each take `limit_bytes`.
pub(super) fn start<C: Conversation>(
    engine: &Arc<dyn Engine>,
    call: Call,
    limit_bytes: usize,
) -> Result<Response<Body>, Status> {
    let request = tonic::Request::from_http(call);
    let caller = Caller::of(&request)?;
    let link = engine.link().ok_or_else(stopping)?;
    let (responses, receiver) = mpsc::channel(1);
    let stream = Stream {
        conversation: C::default(),
        engine: engine.clone(),
        link,
        responses,
        full: VecDeque::new(),
        filling: Batch::default(),
    };
    tokio::spawn(stream.run(caller, Incoming::new(request.into_inner(), limit_bytes)));
    Ok(framing::respond(ReceiverStream::new(receiver)))
}

/// A response, and the credit that its deliveries used.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    cost: u32,
}

struct Stream<C> {
    conversation: C,
    engine: Arc<dyn Engine>,
    link: Link,
    responses: mpsc::Sender<Result<Frame, Status>>,
    full: VecDeque<Batch>,
    filling: Batch,
}

enum Ending {
    /// The client ended it or is at fault, or the broker is about to stop.
    /// The engine may still owe answers.
    Orderly(Option<Error>),
    /// The engine refused something or stopped.
    Abrupt(Error),
}

impl<C: Conversation> Stream<C> {
    async fn run(mut self, caller: Caller, mut requests: Incoming) {
        let Err(ending) = self.converse(caller, &mut requests).await;
        let error = match ending {
            Ending::Abrupt(error) => {
                self.link.close(&error.text).await;
                Some(error)
            }
            Ending::Orderly(error) => {
                self.link.close(error.as_ref().map_or("the stream ended", |e| &e.text)).await;
                // What the engine refuses now was sent before the client's own fault.
                self.drain().await.err().or(error)
            }
        };
        let Self { link, responses, full, filling, .. } = self;
        drop(link);
        let batches = full.into_iter().chain([filling]).filter(|batch| !batch.bytes.is_empty());
        let frames = batches.map(|batch| Ok(Frame(batch.bytes.into())));
        for item in frames.chain(error.map(|error| Err(error.into()))) {
            if responses.send(item).await.is_err() {
                break;
            }
        }
    }

    async fn converse(
        &mut self,
        caller: Caller,
        requests: &mut Incoming,
    ) -> Result<std::convert::Infallible, Ending> {
        caller.open(&mut self.link, CHANNEL, Request::OpenChannel).await.map_err(Ending::Abrupt)?;
        let first = tokio::time::timeout(Duration::from_millis(LOGIN_MS), requests.message()).await;
        let late = |_| Error::invalid(format!("no request came within {LOGIN_MS} ms"));
        let first = first.map_err(|elapsed| Ending::Orderly(Some(late(elapsed))))?;
        let responses = self.responses.clone();
        let mut commands = Commands::default();
        let mut ending = self.receive(first, &mut commands);
        loop {
            if !commands.list.is_empty() {
                let sent = self.link.send(mem::take(&mut commands)).await;
                sent.ok_or_else(|| Ending::Orderly(Some(stopping())))?;
            }
            if let Some(ending) = ending.take_if(|_| self.conversation.is_finished()) {
                return Err(ending);
            }
            let has_output = !self.full.is_empty() || !self.filling.bytes.is_empty();
            let has_room = self.full.len() < BACKLOG_BATCHES && self.conversation.has_room();
            tokio::select! {
                events = self.link.events.recv() => {
                    let events = events.ok_or_else(stopping).map_err(Ending::Abrupt)?;
                    self.handle(&events, &mut commands).map_err(Ending::Abrupt)?;
                }
                permit = responses.reserve(), if has_output => {
                    let batch = self.full.pop_front();
                    let batch = batch.unwrap_or_else(|| mem::take(&mut self.filling));
                    permit.map_err(|_| Ending::Orderly(None))?.send(Ok(Frame(batch.bytes.into())));
                    if batch.cost > 0 {
                        commands.list.push((self.link.connection, Command::Credit(batch.cost)));
                    }
                }
                request = requests.message(), if has_room && ending.is_none() => {
                    ending = self.receive(request, &mut commands);
                }
                () = responses.closed() => return Err(Ending::Orderly(None)),
            }
        }
    }

    /// Returns how the stream is to end, if this is its last request.
    fn receive(
        &mut self,
        request: Result<Option<Frame>, Status>,
        commands: &mut Commands,
    ) -> Option<Ending> {
        let (connection, output) = (self.link.connection, &mut self.filling.bytes);
        let mut turn = Turn { now: self.engine.now(), connection, commands, output };
        let error = match request {
            Ok(Some(Frame(request))) => Some(self.conversation.receive(&request, &mut turn).err()?),
            Ok(None) => None,
            Err(status) => (status.code() != Code::Cancelled).then(|| status.into()),
        };
        self.conversation.finish(&mut turn);
        Some(Ending::Orderly(error))
    }

    fn handle(&mut self, events: &Events, commands: &mut Commands) -> Result<(), Error> {
        let (now, connection) = (self.engine.now(), self.link.connection);
        for (index, (_, event)) in events.list.iter().enumerate() {
            match event {
                Event::Delivery(delivery) => {
                    self.make_room(delivery.cost() as usize, events.list.len() - index);
                    self.filling.cost += delivery.cost();
                }
                Event::Revoked(refusal) => return Err((**refusal).clone().into()),
                // The engine asks again, so checks need not pile up for a client that is stuck.
                Event::Check(..) if self.full.len() >= BACKLOG_BATCHES => continue,
                _ => {}
            }
            let mut turn = Turn { now, connection, commands, output: &mut self.filling.bytes };
            self.conversation.handle(event, events, &mut turn)?;
            if self.filling.bytes.len() >= FULL_BATCH_BYTES {
                self.full.push_back(mem::take(&mut self.filling));
            }
        }
        Ok(())
    }

    /// Prepares for a delivery of this cost, which is the first of up to `count`.
    #[inline]
    fn make_room(&mut self, cost: usize, count: usize) {
        let (bytes, needed) = (&self.filling.bytes, cost + SLACK_BYTES);
        if cost >= LARGE_BYTES && !bytes.is_empty() && bytes.capacity() - bytes.len() < needed {
            self.full.push_back(mem::take(&mut self.filling));
        }
        if self.filling.cost == 0 {
            let room = if cost < FULL_BATCH_BYTES { FULL_BATCH_BYTES + needed } else { needed };
            self.filling.bytes.reserve(room.min(needed * count));
        }
    }

    /// Takes the last answers of a closed connection. Its leases have gone back, so deliveries
    /// that were on their way are left out.
    async fn drain(&mut self) -> Result<(), Error> {
        loop {
            let mut events = self.link.events.recv().await.ok_or_else(stopping)?;
            events.list.retain(|(_, event)| !matches!(event, Event::Delivery(_)));
            self.handle(&events, &mut Commands::default())?;
            if matches!(events.list.last(), Some((_, Event::Released))) {
                return Ok(());
            }
        }
    }
}
