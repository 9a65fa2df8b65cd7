//! What a producer has taken on and the broker has not answered.
//!
//! - A batch holds entries of one kind, already encoded, and the broker answers each kind in order.
//! - Messages and transactions keep their order. A decision may pass either.
//! - A batch stays until all of it is answered, so a new stream can send the rest again.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use braidmq_native::limits::{BATCH_ENTRIES, FULL_BATCH_BYTES, WINDOW_BYTES, WINDOW_ENTRIES};
use braidmq_native::wire::field::produce_request::FIRST_SEQUENCE;
use braidmq_native::wire::{Fields, put_number};
use bytes::Bytes;
use tokio::sync::SetOnce;

use crate::{Error, Receipt, TransactionState};

/// With this many batches unanswered, the next one waits until it is full. So a lone message goes
/// at once, and batches grow with the load.
const EAGER_BATCHES: usize = 8;

/// Room for a batch to be a little larger than expected, without being moved.
const SLACK_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Message,
    Transaction,
    Decision,
}

/// The broker's answer to an entry: the receipt of a message, or else the state of a transaction.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Answer {
    pub(super) receipt: Receipt,
    pub(super) state: TransactionState,
}

/// The answers to a batch, once all have come.
pub(super) type Answers = Arc<SetOnce<Vec<Result<Answer, Error>>>>;

/// An entry that is about to be added.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) kind: Kind,
    /// A message's sequence number, or else zero.
    pub(super) sequence: u64,
    /// What it counts for against [`BATCH_ENTRIES`].
    pub(super) weight: usize,
    /// Nearly all of its size.
    pub(super) bytes: usize,
}

#[derive(Debug)]
struct Batch {
    kind: Kind,
    first_sequence: u64,
    entries: usize,
    weight: usize,
    /// The request, while it takes entries.
    open: Vec<u8>,
    /// The request, once it has been sent.
    sealed: Bytes,
    answered: Vec<Result<Answer, Error>>,
    answers: Answers,
}

impl Batch {
    #[inline]
    fn takes(&self, entry: Entry) -> bool {
        self.kind == entry.kind
            && self.sealed.is_empty()
            && self.open.len() + entry.bytes <= FULL_BATCH_BYTES
            && self.weight + entry.weight <= BATCH_ENTRIES
            && (self.kind != Kind::Message
                || entry.sequence == self.first_sequence + self.entries as u64)
    }

    /// A request with the entries that have no answer.
    fn request(&mut self) -> Bytes {
        if self.sealed.is_empty() {
            self.sealed = mem::take(&mut self.open).into();
        }
        if self.answered.is_empty() {
            return self.sealed.clone();
        }
        let (mut request, mut fields) = (Vec::new(), Fields::new(&self.sealed));
        if self.kind == Kind::Message {
            fields.next();
            let first = self.first_sequence + self.answered.len() as u64;
            put_number(&mut request, FIRST_SEQUENCE, first);
        }
        fields.nth(self.answered.len() - 1);
        request.extend_from_slice(fields.rest());
        request.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    sent: VecDeque<Batch>,
    unsent: VecDeque<Batch>,
    entries: usize,
    bytes: usize,
    /// The size of the last request. A batch is expected to be as large as the one before it.
    sent_bytes: usize,
    /// The first error that no flush has reported.
    pub(super) failure: Option<Error>,
}

impl Outbox {
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.entries < WINDOW_ENTRIES && self.bytes < WINDOW_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries == 0
    }

    /// Adds the entry that `write` encodes. Returns where its answer will be; an index of zero
    /// means that it began a batch.
    #[inline]
    pub(super) fn add(
        &mut self,
        entry: Entry,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> (Answers, usize) {
        let is_decision = entry.kind == Kind::Decision;
        let mut latest = self.unsent.iter_mut().rev().take(2);
        let latest = latest.find(|batch| (batch.kind == Kind::Decision) == is_decision);
        let batch = match latest.filter(|batch| batch.takes(entry)) {
            Some(batch) => batch,
            None => {
                let before = self.unsent.back().map_or(self.sent_bytes, |batch| batch.open.len());
                let expected = before.min(FULL_BATCH_BYTES).max(entry.bytes);
                let mut open = Vec::with_capacity(expected + SLACK_BYTES);
                put_number(&mut open, FIRST_SEQUENCE, entry.sequence);
                self.bytes += open.len();
                self.unsent.push_back_mut(Batch {
                    kind: entry.kind,
                    first_sequence: entry.sequence,
                    entries: 0,
                    weight: 0,
                    open,
                    sealed: Bytes::new(),
                    answered: Vec::new(),
                    answers: Answers::default(),
                })
            }
        };
        let before = batch.open.len();
        write(&mut batch.open);
        self.bytes += batch.open.len() - before;
        self.entries += 1;
        batch.weight += entry.weight;
        batch.entries += 1;
        (batch.answers.clone(), batch.entries - 1)
    }

    /// The next request, if one is due.
    pub(super) fn next_request(&mut self) -> Option<Bytes> {
        if self.sent.len() >= EAGER_BATCHES && self.unsent.len() <= 1 {
            return None;
        }
        let mut batch = self.unsent.pop_front()?;
        let request = batch.request();
        batch.answered.reserve(batch.entries - batch.answered.len());
        self.sent_bytes = request.len();
        self.sent.push_back(batch);
        Some(request)
    }

    /// Answers the oldest entry of its kind that was sent. Returns whether there was one.
    #[inline]
    pub(super) fn answer(&mut self, kind: Kind, answer: Result<Answer, Error>) -> bool {
        let Some(index) = self.sent.iter().position(|batch| batch.kind == kind) else {
            return false;
        };
        if let (Err(error), None) = (&answer, &self.failure) {
            self.failure = Some(error.clone());
        }
        let batch = &mut self.sent[index];
        batch.answered.push(answer);
        if batch.answered.len() == batch.entries
            && let Some(batch) = self.sent.remove(index)
        {
            self.finish(batch);
        }
        true
    }

    /// Makes all that has no answer due again, for a new stream.
    pub(super) fn rewind(&mut self) {
        self.sent.append(&mut self.unsent);
        mem::swap(&mut self.sent, &mut self.unsent);
    }

    /// Gives up on all that has no answer.
    pub(super) fn fail(&mut self, error: &Error) {
        self.rewind();
        while let Some(mut batch) = self.unsent.pop_front() {
            self.failure.get_or_insert_with(|| error.clone());
            batch.answered.resize(batch.entries, Err(error.clone()));
            self.finish(batch);
        }
    }

    /// Where the answers to all that is here now will be.
    pub(super) fn awaited(&self) -> Vec<Answers> {
        self.sent.iter().chain(&self.unsent).map(|batch| batch.answers.clone()).collect()
    }

    fn finish(&mut self, batch: Batch) {
        self.entries -= batch.entries;
        self.bytes -= batch.open.len() + batch.sealed.len();
        batch.answers.set(batch.answered).expect("a batch is finished once");
    }
}

#[cfg(test)]
mod tests {
    use braidmq_native::v1::ProduceRequest;
    use braidmq_native::wire::field::produce_request::MESSAGES;
    use prost::Message as _;

    use super::*;
    use crate::Message;

    #[test]
    fn each_message_keeps_its_number_and_gets_its_answer_however_streams_break() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut outbox, mut tickets, mut on_the_wire) =
            (Outbox::default(), vec![], VecDeque::new());
        let mut sequence = 0;
        while sequence < 5000 || !outbox.is_empty() {
            match random.u32(..20) {
                0 => {
                    outbox.rewind();
                    on_the_wire.clear();
                }
                1..=4 => {
                    let Some(request) = outbox.next_request() else { continue };
                    let request = ProduceRequest::decode(request).unwrap();
                    for (message, number) in request.messages.iter().zip(request.first_sequence..) {
                        assert_eq!(message.body, number.to_le_bytes());
                        on_the_wire.push_back(number);
                    }
                }
                5..=12 => {
                    let Some(sequence) = on_the_wire.pop_front() else { continue };
                    let receipt = Receipt { sequence, ..Receipt::default() };
                    assert!(
                        outbox.answer(Kind::Message, Ok(Answer { receipt, ..Answer::default() }))
                    );
                }
                _ if sequence < 5000 => {
                    sequence += 1 + u64::from(random.u32(..30) == 0);
                    let entry = Entry { kind: Kind::Message, sequence, weight: 1, bytes: 8 };
                    let body = sequence.to_le_bytes();
                    let ticket =
                        outbox.add(entry, |out| Message::new("t", &body).put(out, MESSAGES));
                    tickets.push((sequence, ticket));
                }
                _ => {}
            }
        }
        assert_eq!(outbox.bytes, 0);
        for (sequence, (answers, index)) in tickets {
            assert_eq!(answers.get().unwrap()[index].as_ref().unwrap().receipt.sequence, sequence);
        }
    }
}
