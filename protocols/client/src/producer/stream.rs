//! Keeps a produce stream open: feeds it from the outbox, and opens another when it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use braidmq_native::PRODUCE_PATH;
use braidmq_native::v1::{self, error::Refused};
use braidmq_native::wire::field::produce_response as field;
use braidmq_native::wire::framing::Incoming;
use braidmq_native::wire::{Fields, Frame, read_receipt};
use prost::Message as _;
use tokio::sync::mpsc;
use tokio_stream::Stream;

use super::Shared;
use super::checker::Checker;
use super::outbox::{Answer, Kind};
use crate::client::ended_early;
use crate::{Check, Client, Error, ErrorKind, Outcome};

/// Opens the first stream and leaves a task to run it. Returns the stored sequence number.
pub(super) async fn start(
    client: Client,
    open: v1::Open,
    shared: Arc<Shared>,
    checker: Option<Checker>,
) -> Result<u64, Error> {
    let checks = checker.map(|checker| checker.start(shared.clone()));
    let mut driver = Driver { client, open, shared, checks, stored_sequence: 0 };
    let responses = driver.connect().await?;
    let stored_sequence = driver.stored_sequence;
    tokio::spawn(driver.run(responses));
    Ok(stored_sequence)
}

struct Driver {
    client: Client,
    open: v1::Open,
    shared: Arc<Shared>,
    checks: Option<mpsc::Sender<Check>>,
    stored_sequence: u64,
}

/// However the task ends, nobody is left waiting for it.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.shared.state();
        let closed = || Error::new(ErrorKind::Unavailable, "the producer has stopped");
        let error = state.fatal.get_or_insert_with(closed).clone();
        state.outbox.fail(&error);
        state.stream += 1;
        state.wake_stream();
        self.shared.room.notify_waiters();
    }
}

impl Driver {
    async fn run(mut self, mut responses: Incoming) {
        loop {
            let ending = loop {
                if let Err(error) = self.read(&mut responses).await {
                    break error;
                }
            };
            match self.reconnect(ending).await {
                Ok(next) => responses = next,
                Err(error) => return self.shared.state().fatal = Some(error),
            }
        }
    }

    async fn connect(&mut self) -> Result<Incoming, Error> {
        let open = v1::ProduceRequest { open: Some(self.open.clone()), ..Default::default() };
        let stream = self.shared.state().stream;
        let requests =
            Requests { open: Some(Frame::of(&open)), shared: self.shared.clone(), stream };
        let mut responses = self.client.stream(PRODUCE_PATH, requests).await?;
        self.read(&mut responses).await?;
        Ok(responses)
    }

    /// The next stream, or the error that ends the producer.
    async fn reconnect(&mut self, mut error: Error) -> Result<Incoming, Error> {
        let mut outage = self.client.outage();
        self.shared.hold.send_if_modified(|hold| hold.take().is_some());
        loop {
            let blamed = {
                let mut state = self.shared.state();
                // The stream that took the id may be a late one of this producer. Opening tells.
                let displaced = error.kind() == ErrorKind::Locked && error.refused.is_some();
                let blamed = match error.refused {
                    _ if displaced => None,
                    Some(Refused::Sequence(_)) => Some(Kind::Message),
                    Some(Refused::TransactionId(_)) => Some(Kind::Transaction),
                    None => None,
                };
                // All before the refused entry has been answered, so it is the oldest of its kind.
                let blamed =
                    blamed.is_some_and(|kind| state.outbox.answer(kind, Err(error.clone())));
                state.stream += 1;
                state.wake_stream();
                state.outbox.rewind();
                if !blamed && outage.is_too_long() {
                    state.outbox.fail(&error);
                }
                self.shared.room.notify_waiters();
                if !(blamed || displaced || error.retryable)
                    || state.dropped && state.outbox.is_empty()
                {
                    return Err(error);
                }
                blamed
            };
            if !blamed {
                outage.pause().await;
            }
            match self.connect().await {
                Ok(responses) => return Ok(responses),
                Err(next) => error = next,
            }
        }
    }

    async fn read(&mut self, responses: &mut Incoming) -> Result<(), Error> {
        let Frame(response) = responses.message().await?.ok_or_else(ended_early)?;
        let mut state = self.shared.state();
        for found in Fields::new(&response) {
            let found = found?;
            let (kind, answer) = match found.number {
                field::RECEIPTS => (Kind::Message, receipt(found.bytes()?)?),
                field::TRANSACTIONS => (Kind::Transaction, result(found.bytes()?)?),
                field::DECISIONS => (Kind::Decision, result(found.bytes()?)?),
                field::OPENED => {
                    let opened = v1::Opened::decode(found.bytes()?)?;
                    (self.stored_sequence, self.open.epoch) = (opened.last_sequence, opened.epoch);
                    continue;
                }
                field::HOLDS => {
                    let v1::Hold { reason } = v1::Hold::decode(found.bytes()?)?;
                    self.shared.hold.send_replace(Some(reason).filter(|it| !it.is_empty()));
                    continue;
                }
                field::CHECKS => {
                    if let Some(checks) = &self.checks {
                        let _ = checks.try_send(Check::decode(found.bytes()?)?);
                    }
                    continue;
                }
                _ => continue,
            };
            if !state.outbox.answer(kind, answer) {
                return Err(Error::invalid("the broker answered what was not sent"));
            }
        }
        state.wake_stream();
        self.shared.room.notify_waiters();
        Ok(())
    }
}

#[inline]
fn receipt(encoded: &[u8]) -> Result<Result<Answer, Error>, Error> {
    let receipt = read_receipt(encoded)?;
    Ok(match receipt.outcome() {
        Outcome::Full => Err(Error::new(ErrorKind::Limit, "a full queue turned the message away")),
        _ => Ok(Answer { receipt, ..Answer::default() }),
    })
}

fn result(encoded: &[u8]) -> Result<Result<Answer, Error>, Error> {
    let result = v1::TransactionResult::decode(encoded)?;
    let answer = Answer { state: result.state(), ..Answer::default() };
    Ok(result.error.map_or(Ok(answer), Err))
}

/// The requests of one stream. A batch fills until the transport asks for it.
struct Requests {
    open: Option<Frame>,
    shared: Arc<Shared>,
    stream: u64,
}

impl Stream for Requests {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        if let Some(open) = self.open.take() {
            return Poll::Ready(Some(open));
        }
        let mut state = self.shared.state();
        if state.stream != self.stream || state.dropped && state.outbox.is_empty() {
            return Poll::Ready(None);
        }
        if let Some(request) = state.outbox.next_request() {
            return Poll::Ready(Some(Frame(request)));
        }
        state.stream_waker = Some(context.waker().clone());
        Poll::Pending
    }
}
