//! One connection to the engine, which many calls share.
//!
//! - A call writes its commands straight into the open batch, so the sends that arrive together
//!   reach the engine together. One task passes batches on, and gives each event to its call.
//! - Nothing here waits while it holds the lock, and a call may be dropped at any point.
//! - A refusal ends its channel, so what must not harm other calls has a [`Channel`] of its own.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};

use braidmq_grpc::{Link, send_on};
use braidmq_model::{
    Assurance, Cause, ChannelId, Command, Commands, ConnectionId, Delivery, Event, Events, Publish,
    Receipt, Refusal, RefusalKind, Reply, Request, Settle, Verdict,
};
use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{Notify, mpsc, oneshot};

/// Logins go here, where they do not wait behind publishes that the engine holds back.
pub const LOGINS: ChannelId = ChannelId(1);

/// How many publishes, or requests of one channel, may be unanswered.
const UNANSWERED: usize = 1 << 16;
/// The size of the publishes that have yet to reach the engine, at which no more are taken.
const UNSENT_BYTES: usize = 32 << 20;
/// How many arrivals wait for one channel's reader. The engine repeats what is dropped beyond it.
const ARRIVALS: usize = 4096;

/// Why the engine did not do something.
#[derive(Clone, Debug)]
pub enum Fault {
    Refused(Refusal),
    /// The connection ended first, and the thing may or may not be done.
    Lost,
}

type Awaiter<T> = oneshot::Sender<Result<T, Fault>>;

/// An answer that is to come. The command is carried out whether or not anybody waits.
pub struct Pending<T>(oneshot::Receiver<Result<T, Fault>>);

impl<T> Pending<T> {
    pub async fn get(self) -> Result<T, Fault> {
        self.0.await.unwrap_or(Err(Fault::Lost))
    }
}

/// What comes to a channel unasked.
pub enum Arrival {
    Delivery(Delivery, Bytes),
    /// The id of a transaction that is in doubt.
    Check(String),
}

pub struct Connection {
    id: ConnectionId,
    state: Mutex<State>,
    /// Tells the task of new commands, or of the end.
    changed: Notify,
}

#[derive(Default)]
struct State {
    commands: Commands,
    last_token: u64,
    receipts: HashMap<u64, Awaiter<Receipt>>,
    /// By channel.
    lines: Vec<Line>,
    free: Vec<ChannelId>,
    /// Why the engine holds publishes back, unless it only paces a few.
    held: Option<String>,
    ended: Option<Fault>,
}

#[derive(Default)]
struct Line {
    awaited: VecDeque<Awaiter<Reply>>,
    arrivals: Option<mpsc::Sender<Arrival>>,
    /// What ended the channel. Only its closing is answered after that.
    refused: Option<Fault>,
    /// The credit that its deliveries have used.
    cost: u32,
}

fn busy(text: impl Into<String>) -> Fault {
    Fault::Refused(Refusal::new(RefusalKind::Limit, text))
}

impl Connection {
    pub fn new(id: ConnectionId) -> Self {
        let lines = (0..=LOGINS.0).map(|_| Line::default()).collect();
        Self { id, state: Mutex::new(State { lines, ..State::default() }), changed: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the state panics")
    }

    fn push(&self, state: &mut State, command: Command) {
        if state.ended.is_none() {
            if state.commands.list.is_empty() {
                self.changed.notify_one();
            }
            state.commands.list.push((self.id, command));
        }
    }

    /// Sends a command that has no answer.
    pub fn tell(&self, command: Command) {
        self.push(&mut self.state(), command);
    }

    pub fn ask(&self, on: ChannelId, request: Request) -> Pending<Reply> {
        let ((awaiter, pending), state) = (oneshot::channel(), &mut *self.state());
        let line = &mut state.lines[usize::from(on.0)];
        let full = (line.awaited.len() >= UNANSWERED).then(|| busy("too many calls wait"));
        match state.ended.clone().or_else(|| line.refused.clone()).or(full) {
            Some(fault) => _ = awaiter.send(Err(fault)),
            None => {
                line.awaited.push_back(awaiter);
                self.push(state, Command::Request(on, Box::new(request)));
            }
        }
        Pending(pending)
    }

    /// Publishes the message that `write` appends.
    #[inline]
    pub fn publish(&self, write: impl FnOnce(&mut Vec<u8>)) -> Result<Pending<Receipt>, Fault> {
        let ((awaiter, pending), state) = (oneshot::channel(), &mut *self.state());
        state.last_token += 1;
        let (token, assurance) = (state.last_token, Assurance::Receipt);
        self.put(state, Publish { token, assurance, ..Publish::default() }, write)?;
        state.receipts.insert(token, awaiter);
        Ok(Pending(pending))
    }

    #[inline]
    fn put(
        &self,
        state: &mut State,
        publish: Publish,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Fault> {
        // An SDK gives up on a send after seconds and repeats it, so none is kept waiting long.
        if let Some(fault) = state.ended.clone().or_else(|| state.held.as_ref().map(busy)) {
            return Err(fault);
        }
        let messages = &mut state.commands.messages;
        if state.receipts.len() >= UNANSWERED || messages.len() >= UNSENT_BYTES {
            return Err(busy("too many of the client's messages wait to be stored"));
        }
        let start = messages.len();
        write(messages);
        let (start, length) = (start as u32, (messages.len() - start) as u32);
        self.push(state, Command::Publish(Publish { start, length, ..publish }));
        Ok(())
    }

    /// A new channel, and what comes to it. That ends with the channel or its consumer.
    pub fn open(self: &Arc<Self>) -> Result<(Channel, mpsc::Receiver<Arrival>), Fault> {
        let (sender, arrivals) = mpsc::channel(ARRIVALS);
        let mut state = self.state();
        let id = match state.free.pop() {
            Some(id) => id,
            None => {
                let id = u16::try_from(state.lines.len());
                let id =
                    id.map_err(|_| busy("the client has too many batches and transactions open"))?;
                state.lines.push(Line::default());
                ChannelId(id)
            }
        };
        state.lines[usize::from(id.0)].arrivals = state.ended.is_none().then_some(sender);
        drop(state);
        self.ask(id, Request::OpenChannel);
        Ok((Channel { connection: self.clone(), id }, arrivals))
    }

    /// Why it has ended, if it has.
    pub fn ending(&self) -> Option<Fault> {
        self.state().ended.clone()
    }

    /// Ends it, and all that waits for it.
    pub fn end(&self, fault: Fault) {
        self.state().end(fault);
        self.changed.notify_one();
    }

    /// Passes commands and events on until it ends.
    pub async fn run(&self, mut link: Link) {
        // A broker that stops takes no more commands, but answers those that it has.
        let (mut takes_commands, mut is_released) = (true, false);
        let mut sending = None;
        let ending = loop {
            match &mut *self.state() {
                State { ended: Some(fault), .. } => break fault.clone(),
                State { commands, .. } if commands.list.is_empty() => {}
                State { commands, .. } if takes_commands && sending.is_none() => {
                    sending = Some(Box::pin(send_on(&link.commands, mem::take(commands))));
                }
                _ => {}
            }
            tokio::select! {
                events = link.events.recv() => match events {
                    Some(events) => is_released = self.deal_out(events),
                    None => self.end(Fault::Lost),
                },
                Some(sent) = async { Some(sending.as_mut()?.await) } => {
                    (takes_commands, sending) = (sent.is_some(), None);
                }
                () = self.changed.notified() => {}
            }
        };
        // It holds places in the line, which the farewell needs.
        drop(sending);
        match ending {
            _ if is_released => {}
            Fault::Refused(refusal) => link.close(&refusal.text).await,
            Fault::Lost => link.close("the client's session ended").await,
        }
    }

    /// Returns whether the engine has released the connection.
    fn deal_out(&self, events: Events) -> bool {
        let (state, mut is_released) = (&mut *self.state(), false);
        for (_, event) in events.list {
            is_released |= matches!(event, Event::Released);
            match event {
                _ if state.ended.is_some() => {}
                Event::Receipt(receipt) => state.receipt(receipt.token, Ok(receipt)),
                Event::Reply(on, reply) => self.reply(state, on, *reply),
                Event::Failed(failure) => match failure.cause {
                    Cause::Publish(token) if failure.channel == ChannelId::CONNECTION => {
                        state.receipt(token, Err(Fault::Refused(failure.refusal)));
                    }
                    _ => state.line(failure.channel).refuse(Fault::Refused(failure.refusal)),
                },
                Event::Delivery(delivery) => {
                    let (line, span) = (state.line(delivery.channel), delivery.message);
                    let range = span.start as usize..(span.start + span.length) as usize;
                    line.cost += delivery.cost();
                    let message = events.chunks[span.chunk as usize].slice(range);
                    line.pass_on(Arrival::Delivery(delivery, message));
                }
                Event::Check(on, check) => state.line(on).pass_on(Arrival::Check(check.id)),
                Event::Cancelled(on, _) => state.line(on).arrivals = None,
                Event::Held(hold) => {
                    let lasting = hold.filter(|hold| !hold.is_pace || hold.stops_input);
                    state.held = lasting.map(|hold| hold.reason);
                }
                Event::Revoked(refusal) => state.end(Fault::Refused(*refusal)),
                Event::Evicted | Event::Released => state.end(Fault::Lost),
                _ => {}
            }
        }
        is_released
    }

    fn reply(&self, state: &mut State, on: ChannelId, reply: Result<Reply, Refusal>) {
        let line = state.line(on);
        match reply {
            Err(refusal) if on > LOGINS => line.refuse(Fault::Refused(refusal)),
            reply => match line.awaited.pop_front() {
                Some(awaiter) => _ = awaiter.send(reply.map_err(Fault::Refused)),
                // Nobody awaits a channel's closing, which is the last that it is told of.
                None if on > LOGINS => {
                    let Line { cost, .. } = mem::take(line);
                    state.free.push(on);
                    if cost > 0 {
                        self.push(state, Command::Credit(cost));
                    }
                }
                None => {}
            },
        }
    }
}

impl State {
    fn line(&mut self, id: ChannelId) -> &mut Line {
        &mut self.lines[usize::from(id.0)]
    }

    fn receipt(&mut self, token: u64, result: Result<Receipt, Fault>) {
        if let Some(awaiter) = self.receipts.remove(&token) {
            _ = awaiter.send(result);
        }
    }

    fn end(&mut self, fault: Fault) {
        let fault = self.ended.get_or_insert(fault);
        self.receipts.drain().for_each(|(_, awaiter)| _ = awaiter.send(Err(fault.clone())));
        self.lines.iter_mut().for_each(|line| line.refuse(fault.clone()));
    }
}

impl Line {
    fn refuse(&mut self, fault: Fault) {
        self.awaited.drain(..).for_each(|awaiter| _ = awaiter.send(Err(fault.clone())));
        (self.arrivals, self.refused) = (None, Some(fault));
    }

    fn pass_on(&self, arrival: Arrival) {
        if let Some(arrivals) = &self.arrivals {
            _ = arrivals.try_send(arrival);
        }
    }
}

/// An open channel. Dropping it returns its leases, and forgets what it has staged.
pub struct Channel {
    connection: Arc<Connection>,
    id: ChannelId,
}

impl Channel {
    pub fn ask(&self, request: Request) -> Pending<Reply> {
        self.connection.ask(self.id, request)
    }

    /// Stages the message that `write` appends. A refusal comes as that of the next request.
    pub fn stage(&self, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), Fault> {
        let publish = Publish { channel: self.id, staged: true, ..Publish::default() };
        self.connection.put(&mut self.connection.state(), publish, write)
    }

    pub fn settle(&self, tag: u64, verdict: Verdict) {
        let settle = Settle { channel: self.id, tag, multiple: false, verdict, staged: false };
        self.connection.tell(Command::Settle(settle));
    }

    /// The credit that its deliveries have used so far.
    pub fn take_credit(&self) -> Credit {
        let bytes = mem::take(&mut self.connection.state().line(self.id).cost);
        Credit { connection: self.connection.clone(), bytes }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.connection.tell(Command::Request(self.id, Box::new(Request::CloseChannel)));
    }
}

/// Credit that goes back to the engine when this is dropped.
pub struct Credit {
    connection: Arc<Connection>,
    bytes: u32,
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.connection.tell(Command::Credit(self.bytes));
    }
}
