//! The produce stream: messages, transactions and decisions in; answers and checks out.
//!
//! Messages and transactions go on the stream's channel, where a refusal voids all that follows.
//! Decisions go on the connection itself, where it does not. Each keeps its own order.

use std::collections::VecDeque;

use braidmq_model::{
    Assurance, Cause, ChannelId, Command, Consumed, Event, Events, Failure, GroupName, Outcome,
    Prepare, Publish, Receipt, Refusal, Reply, Request, Timestamp, TransactionRequest, Turn,
};
use prost::Message as _;

use super::stream::{CHANNEL, Conversation};
use super::{inbound, outbound, settings};
use crate::limits::{BATCH_ENTRIES, NAME_BYTES, WINDOW_BYTES, WINDOW_ENTRIES};
use crate::v1::{self, Error, error::Refused};
use crate::wire::field::{produce_request as request, produce_response as response, transaction};
use crate::wire::{self, Fields, Malformed, put_message};

/// The token of a staged message, which no sequence number has.
const STAGED: u64 = 0;

/// The protocol state of a produce stream.
#[derive(Default)]
pub struct Producer {
    open: Option<v1::Open>,
    last_sequence: u64,
    /// What the channel's unanswered requests were.
    awaited: VecDeque<Awaited>,
    /// The ids in unanswered decisions.
    decisions: VecDeque<String>,
    /// The sequence numbers of unanswered delayed messages, and when they are due.
    delayed: VecDeque<(u64, Timestamp)>,
    window: Window,
    /// Why its messages wait, as it was last told.
    hold: v1::Hold,
    scratch: Vec<u8>,
}

enum Awaited {
    Opening,
    /// A request whose reply the client does not get.
    Silent,
    Transaction(String),
}

/// The requests that are not wholly answered.
#[derive(Default)]
struct Window {
    /// The unanswered entries and the size of each.
    requests: VecDeque<(usize, usize)>,
    entries: usize,
    bytes: usize,
}

impl Window {
    fn add(&mut self, entries: usize, bytes: usize) {
        if entries > 0 {
            self.requests.push_back((entries, bytes));
            self.entries += entries;
            self.bytes += bytes;
        }
    }

    #[inline]
    fn answer(&mut self) {
        let Some((entries, bytes)) = self.requests.front_mut() else { return };
        self.entries -= 1;
        *entries -= 1;
        if *entries == 0 {
            self.bytes -= *bytes;
            self.requests.pop_front();
        }
    }
}

/// What one pass over a request finds, before any of it is carried out.
#[derive(Default)]
struct Outline {
    open: Option<v1::Open>,
    first_sequence: u64,
    messages: usize,
    transactions: usize,
    decisions: usize,
}

impl Outline {
    fn read(encoded: &[u8]) -> Result<Self, Error> {
        let mut outline = Self::default();
        let mut nested = 0;
        for field in Fields::new(encoded) {
            let field = field?;
            match field.number {
                request::OPEN => outline.open.get_or_insert_default().merge(field.bytes()?)?,
                request::FIRST_SEQUENCE => outline.first_sequence = field.varint()?,
                request::MESSAGES => outline.messages += field.bytes().map(|_| 1)?,
                request::DECISIONS => outline.decisions += field.bytes().map(|_| 1)?,
                request::TRANSACTIONS => {
                    outline.transactions += 1;
                    for part in Fields::new(field.bytes()?) {
                        let number = part?.number;
                        let counts = [transaction::MESSAGES, transaction::ACKNOWLEDGE];
                        nested += usize::from(counts.contains(&number));
                    }
                }
                _ => {}
            }
            if outline.answers() + nested > BATCH_ENTRIES {
                return Err(Error::invalid(format!("a batch holds over {BATCH_ENTRIES} entries")));
            }
        }
        Ok(outline)
    }

    fn answers(&self) -> usize {
        self.messages + self.transactions + self.decisions
    }
}

impl Conversation for Producer {
    fn receive(&mut self, encoded: &[u8], turn: &mut Turn<'_>) -> Result<(), Error> {
        let mut outline = Outline::read(encoded)?;
        match (&self.open, outline.open.take()) {
            (None, open) => self.open(open.unwrap_or_default(), turn)?,
            (Some(_), Some(_)) => return Err(Error::invalid("the stream is open already")),
            (Some(_), None) => {}
        }
        self.window.add(outline.answers(), encoded.len());
        turn.commands.list.reserve(outline.answers());
        let entries = |number, count| Fields::new(encoded).repeated(number).take(count);
        if outline.messages > 0 {
            // The model's form has a fixed part, and spells out the default subject.
            turn.commands.messages.reserve(encoded.len() + 32 * outline.messages + 2 * NAME_BYTES);
            let (first, assurance) = self.numbering(&outline)?;
            for (index, message) in entries(request::MESSAGES, outline.messages).enumerate() {
                let token = first + index as u64;
                let publish = Publish { token, assurance, ..Publish::default() };
                let due = self.publish(message, publish, turn);
                if let Some(due) = due.map_err(|error| error.about(Refused::Sequence(token)))? {
                    self.delayed.push_back((token, due));
                }
                self.last_sequence = token;
            }
        }
        for transaction in entries(request::TRANSACTIONS, outline.transactions) {
            self.prepare(transaction, turn)?;
        }
        for decision in entries(request::DECISIONS, outline.decisions) {
            let v1::Decision { id, commit } = v1::Decision::decode(decision)?;
            v1::Decision::check_id(&id)?;
            self.decisions.push_back(id.clone());
            let decide = TransactionRequest::Decide { id, commit };
            turn.request(ChannelId::CONNECTION, Request::Transaction(decide));
        }
        Ok(())
    }

    #[inline]
    fn handle(&mut self, event: &Event, _: &Events, turn: &mut Turn<'_>) -> Result<(), Error> {
        match event {
            Event::Receipt(receipt) => self.receipt(receipt, turn.output),
            Event::Reply(ChannelId::CONNECTION, reply) => self.decided(reply, turn.output),
            Event::Reply(_, reply) => self.replied(reply, turn.output)?,
            Event::Failed(failure) => return Err(self.failed(failure)),
            Event::Check(_, check) => {
                let message = check.head.as_ref().map(|head| outbound::generated(head, turn.now));
                let check = v1::Check { id: check.id.clone(), checks: check.checks, message };
                put_message(turn.output, response::CHECKS, &check);
            }
            Event::Held(hold) => {
                let reason = hold.as_ref().map_or("", |hold| &hold.reason);
                if reason != self.hold.reason {
                    self.hold.reason = reason.into();
                    put_message(turn.output, response::HOLDS, &self.hold);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Messages that the engine holds back would be dropped by a close. A barrier waits behind them.
    fn finish(&mut self, turn: &mut Turn<'_>) {
        self.awaited.push_back(Awaited::Silent);
        turn.request(CHANNEL, Request::Barrier);
    }

    fn is_finished(&self) -> bool {
        self.awaited.is_empty()
    }

    fn has_room(&self) -> bool {
        self.window.entries < WINDOW_ENTRIES && self.window.bytes < WINDOW_BYTES
    }
}

impl Producer {
    fn open(&mut self, open: v1::Open, turn: &mut Turn<'_>) -> Result<(), Error> {
        Error::check_size("the producer's id", open.producer_id.len(), NAME_BYTES)?;
        Error::check_size("the producer group", open.producer_group.len(), NAME_BYTES)?;
        if open.answers_checks && open.producer_group.is_empty() {
            return Err(Error::invalid("a stream that answers checks needs a producer group"));
        }
        self.awaited.push_back(Awaited::Opening);
        let opening = match open.producer_id.clone() {
            id if id.is_empty() => Request::Barrier,
            id => Request::Transaction(TransactionRequest::OpenProducer {
                id,
                epoch: Some(open.epoch).filter(|&epoch| epoch > 0),
            }),
        };
        turn.request(CHANNEL, opening);
        if open.answers_checks {
            self.awaited.push_back(Awaited::Silent);
            let group = open.producer_group.clone();
            turn.request(CHANNEL, Request::Transaction(TransactionRequest::AnswerChecks { group }));
        }
        self.open = Some(open);
        Ok(())
    }

    /// The sequence number of a request's first message, and what its messages are promised.
    fn numbering(&self, outline: &Outline) -> Result<(u64, Assurance), Error> {
        let named = self.open.as_ref().is_some_and(|open| !open.producer_id.is_empty());
        let last = self.last_sequence;
        let first = match outline.first_sequence {
            0 if !named => last + 1,
            first => first,
        };
        if first <= last || first.checked_add(outline.messages as u64).is_none() {
            let text =
                format!("first_sequence is {first}, but must be above {last} and leave room");
            return Err(Error::invalid(text));
        }
        Ok((first, if named { Assurance::Once } else { Assurance::Receipt }))
    }

    #[inline]
    fn publish(
        &mut self,
        encoded: &[u8],
        publish: Publish,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Timestamp>, Error> {
        let out = &mut turn.commands.messages;
        let start = out.len();
        let due = inbound::put(&wire::Message::read(encoded)?, turn.now, &mut self.scratch, out)?;
        let (start, length) = (start as u32, (out.len() - start) as u32);
        turn.command(Command::Publish(Publish { channel: CHANNEL, start, length, ..publish }));
        Ok(due)
    }

    /// After an error the stream ends, and with it goes what this has staged.
    fn prepare(&mut self, encoded: &[u8], turn: &mut Turn<'_>) -> Result<(), Error> {
        let mut id = "";
        for field in Fields::new(encoded) {
            let field = field?;
            if field.number == transaction::ID {
                id = field.text()?;
            }
        }
        v1::Decision::check_id(id)?;
        let prepare = self.stage(id, encoded, turn);
        let prepare = prepare.map_err(|error| error.about(Refused::TransactionId(id.into())))?;
        self.awaited.push_back(Awaited::Transaction(id.into()));
        turn.request(CHANNEL, Request::Transaction(TransactionRequest::Prepare(prepare)));
        Ok(())
    }

    fn stage(&mut self, id: &str, encoded: &[u8], turn: &mut Turn<'_>) -> Result<Prepare, Error> {
        let mut prepare = Prepare {
            id: id.into(),
            group: self.open.as_ref().map(|open| open.producer_group.clone()).unwrap_or_default(),
            check_after_ms: None,
            acknowledge: Vec::new(),
            commit: false,
        };
        for field in Fields::new(encoded) {
            let field = field?;
            match field.number {
                transaction::MESSAGES => {
                    let staged = Publish { token: STAGED, staged: true, ..Publish::default() };
                    self.publish(field.bytes()?, staged, turn)?;
                }
                transaction::ACKNOWLEDGE => prepare.acknowledge.push(consumed(field.bytes()?)?),
                transaction::COMMIT => prepare.commit = field.varint()? != 0,
                transaction::CHECK_AFTER_MS => {
                    prepare.check_after_ms = Some(field.varint()?).filter(|&ms| ms > 0);
                }
                _ => {}
            }
        }
        Ok(prepare)
    }

    #[inline]
    fn receipt(&mut self, receipt: &Receipt, out: &mut Vec<u8>) {
        let outcome = match receipt.outcome {
            Outcome::Accepted => v1::Outcome::Accepted,
            Outcome::Unrouted => v1::Outcome::Unrouted,
            Outcome::Duplicate => v1::Outcome::Duplicate,
            Outcome::Full => v1::Outcome::Full,
        };
        let (sequence, id) = (receipt.token, receipt.id.0);
        let due = self.delayed.pop_front_if(|(delayed, _)| *delayed == sequence);
        let due_ms = due.filter(|_| id != 0).map_or(0, |(_, due)| due.0);
        wire::put_receipt(out, v1::Receipt { sequence, id, outcome: outcome.into(), due_ms });
        self.window.answer();
    }

    fn decided(&mut self, reply: &Result<Reply, Refusal>, out: &mut Vec<u8>) {
        let id = self.decisions.pop_front().unwrap_or_default();
        let result = match reply {
            Ok(reply) => settings::transaction_result(id, reply),
            Err(refusal) => {
                v1::TransactionResult { id, state: 0, error: Some(refusal.clone().into()) }
            }
        };
        put_message(out, response::DECISIONS, &result);
        self.window.answer();
    }

    fn replied(&mut self, reply: &Result<Reply, Refusal>, out: &mut Vec<u8>) -> Result<(), Error> {
        match (self.awaited.pop_front(), reply) {
            (Some(Awaited::Transaction(id)), Ok(reply)) => {
                put_message(out, response::TRANSACTIONS, &settings::transaction_result(id, reply));
                self.window.answer();
            }
            (Some(Awaited::Transaction(id)), Err(refusal)) => {
                return Err(Error::from(refusal.clone()).about(Refused::TransactionId(id)));
            }
            (_, Err(refusal)) => return Err(refusal.clone().into()),
            (Some(Awaited::Opening), Ok(reply)) => {
                let (last_sequence, epoch) = match *reply {
                    Reply::Producer { last_sequence, epoch } => (last_sequence, epoch),
                    _ => (0, 0),
                };
                let (window_entries, window_bytes) = (WINDOW_ENTRIES as u32, WINDOW_BYTES as u32);
                let opened = v1::Opened { last_sequence, window_entries, window_bytes, epoch };
                put_message(out, response::OPENED, &opened);
            }
            (Some(Awaited::Silent) | None, Ok(_)) => {}
        }
        Ok(())
    }

    fn failed(&mut self, failure: &Failure) -> Error {
        let error = Error::from(failure.refusal.clone());
        match (failure.cause, self.awaited.pop_front()) {
            (Cause::Publish(STAGED), Some(Awaited::Transaction(id))) => {
                error.about(Refused::TransactionId(id))
            }
            (Cause::Publish(sequence @ 1..), _) => error.about(Refused::Sequence(sequence)),
            _ => error,
        }
    }
}

fn consumed(encoded: &[u8]) -> Result<Consumed, Error> {
    let v1::Consumed { topic, group, member, queue, offset } = v1::Consumed::decode(encoded)?;
    let queue = u8::try_from(queue).map_err(|_| Malformed::OutOfRange)?;
    Ok(Consumed { group: GroupName { topic, group }, member, queue, offset })
}
