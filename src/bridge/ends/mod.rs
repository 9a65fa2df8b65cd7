//! The two brokers of a bridge, behind one interface.
//!
//! An end is a task that lasts for one connection. It is the source of one direction and the sink
//! of the other. Orders and reports are whole batches, and the windows bound both queues.

pub mod amqp;
pub mod local;
pub mod mqtt;

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use braidmq_model::{Envelope, Kind, MessageWriter, Origin, Property, Timestamp, Value};
use bytes::Bytes;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

/// A source gives messages while it holds fewer bytes than this.
const HELD_BYTES: usize = 16 << 20;
/// How long the other broker gets to let the bridge in, and to see it off.
const GREETING: Duration = Duration::from_secs(10);
const FAREWELL: Duration = Duration::from_secs(1);
/// How long it may stay silent.
const SILENCE: Duration = Duration::from_secs(30);

/// What a message uses of [`HELD_BYTES`], as [`braidmq_model::Delivery::cost`] counts it.
pub fn cost(message: &[u8]) -> usize {
    message.len() + 64
}

pub enum Order {
    /// Begin to give messages. Only the local end waits for this.
    Start,
    /// Messages, each after the number that its verdict is to have.
    Send(Vec<(u64, Bytes)>),
    /// The oldest `count` messages that it gave are done with, and `bytes` are no longer held.
    Settle { count: usize, bytes: usize },
}

pub enum Report {
    /// An MQTT broker has accepted the socket, and may now begin a new session.
    Reached,
    /// It takes messages, up to so many unanswered.
    Ready(usize),
    Arrived(Vec<Arrival>),
    Verdicts(Vec<(u64, Verdict)>),
    /// Why the broker holds publishes back, or that it no longer does.
    Held(Option<String>),
    /// How many messages wait at the source.
    Backlog(u64),
    /// Its last report.
    Ended(Failure),
}

pub struct Arrival {
    pub message: Bytes,
    /// Why it can only become a dead letter.
    pub unfit: Option<String>,
}

pub enum Verdict {
    Taken,
    /// Not now, and why.
    Later(Doubt, String),
    /// Never, and why.
    Refused(String),
}

/// Which other messages, by being taken, would show that a refusal is the message's own fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    /// None: it is known to pass.
    Passing,
    /// Those with the same subject, since its queue may be full.
    SameSubject,
    AnySubject,
    /// Any, and it came as the end of the connection.
    HungUp,
}

/// Whether an unanswered message ended the connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    Innocent,
    Possible,
    Certain,
}

pub struct Failure {
    pub text: String,
    pub blame: Blame,
}

impl Failure {
    pub fn new(blame: Blame, text: impl Display) -> Self {
        Self { text: text.to_string(), blame }
    }

    pub fn innocent(text: impl Display) -> Self {
        Self::new(Blame::Innocent, text)
    }
}

/// A runner's hold on an end.
pub struct End {
    orders: UnboundedSender<Order>,
    reports: UnboundedReceiver<Report>,
    task: JoinHandle<()>,
}

/// The end's own side of that.
pub struct Port {
    orders: UnboundedReceiver<Order>,
    reports: Reports,
}

#[derive(Clone)]
struct Reports(UnboundedSender<Report>);

impl Reports {
    fn send(&self, report: Report) {
        let is_empty = match &report {
            Report::Arrived(arrivals) => arrivals.is_empty(),
            Report::Verdicts(verdicts) => verdicts.is_empty(),
            _ => false,
        };
        if !is_empty {
            // A runner that is closing the end wants no more reports.
            let _ = self.0.send(report);
        }
    }
}

impl End {
    /// `serve` is to take its leave of the broker and return once no more orders can come.
    pub fn start<F>(serve: impl FnOnce(Port) -> F) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let ((orders, inbox), (outbox, reports)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let outbox = Reports(outbox);
        let serving = serve(Port { orders: inbox, reports: outbox.clone() });
        let task = tokio::spawn(async move {
            if let Err(failure) = serving.await {
                outbox.send(Report::Ended(failure));
            }
        });
        Self { orders, reports, task }
    }

    pub fn order(&self, order: Order) {
        // An end that has failed reports that by itself.
        let _ = self.orders.send(order);
    }

    pub fn send(&self, messages: Vec<(u64, Bytes)>) {
        if !messages.is_empty() {
            self.order(Order::Send(messages));
        }
    }

    pub async fn report(&mut self) -> Report {
        let gone = || Report::Ended(Failure::innocent("the connection has ended"));
        self.reports.recv().await.unwrap_or_else(gone)
    }

    /// Lets it carry out the orders that it has, and waits for it to end.
    pub async fn close(self) {
        drop(self.orders);
        self.task.await.expect("no end panics");
    }
}

impl Port {
    /// Runs `work`, before which no order comes, unless the end is closed meanwhile.
    async fn unless_closed<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.orders.recv() => None,
        }
    }

    /// The same for connecting to the other broker, which gets [`GREETING`].
    async fn greet<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<Option<T>, Failure> {
        let greeted = self.unless_closed(tokio::time::timeout(GREETING, work)).await;
        greeted.map(|greeted| greeted.unwrap_or_else(|_| Err(ungreeted()))).transpose()
    }
}

fn ungreeted() -> Failure {
    Failure::innocent(format_args!("no answer within {} seconds", GREETING.as_secs()))
}

/// Gathers what has come from the other broker into one buffer.
#[derive(Default)]
struct Arrivals {
    bytes: Vec<u8>,
    list: Vec<(Range<usize>, Option<String>)>,
}

impl Arrivals {
    /// `store` appends a message, or says why it cannot.
    fn add(
        &mut self,
        store: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
    ) -> Result<(), String> {
        let start = self.bytes.len();
        store(&mut self.bytes)?;
        self.list.push((start..self.bytes.len(), None));
        Ok(())
    }

    /// Adds what is no valid message here. `raw` is what could not be read of it.
    fn add_unfit(&mut self, [subject, raw, body]: [&[u8]; 3], reason: String, now: Timestamp) {
        let envelope =
            Envelope { origin: Origin::Native, subject, time: now, ..Envelope::default() };
        let mut writer = MessageWriter::new(&mut self.bytes, &envelope);
        if !raw.is_empty() {
            writer.property(Property::header("x-bridge-properties", Value::new(Kind::Binary, raw)));
        }
        let start = writer.finish(body);
        self.list.push((start..self.bytes.len(), Some(reason)));
    }

    fn take(&mut self) -> Vec<Arrival> {
        let bytes = Bytes::from(std::mem::take(&mut self.bytes));
        let all = self.list.drain(..);
        all.map(|(range, unfit)| Arrival { message: bytes.slice(range), unfit }).collect()
    }
}
