//! A producer's calls: sending, deciding a transaction, and recalling a delayed message.
//!
//! A transaction's id and a recall handle name only what is in the log, so they serve through any
//! node and after a restart.

use braidmq_grpc::protobuf::Fields;
use braidmq_model::{
    self as model, ChannelId, Envelope, MessageId, Prepare, Receipt, Reply, Request, TimerId,
    Timestamp, TopicRequest, TransactionRequest, TransactionState,
};

use crate::connection::{Fault, Pending};
use crate::inbound::Sent;
use crate::limits::{BATCH_MESSAGES, NAME_BYTES, PRODUCER_TOPICS, SEND_BYTES};
use crate::sessions::Session;
use crate::status::{Outcome, check_size};
use crate::v2::decision_request::Resolution;
use crate::v2::send_answer::Entry;
use crate::v2::{Code, DecisionRequest, MessageType, RecallRequest, SendAnswer, Status};

/// The number of a send's one field.
const MESSAGES: u32 = 1;

/// A message that is with the engine.
enum Storing {
    /// With the time at which it is due, if it is delayed.
    Published(Pending<Receipt>, Option<Timestamp>),
    /// With the id of its transaction.
    Prepared(Pending<Reply>, String),
}

/// Hands the messages of a send to the engine at once, and answers when they are stored. If any is
/// malformed, none is stored.
pub fn send(
    session: &Session,
    encoded: &[u8],
    now: Timestamp,
) -> impl Future<Output = SendAnswer> + use<> {
    let begin = |message: &Sent<'_>| (message.id.to_owned(), store(session, message));
    let storing = read(encoded, now).map(|messages| Vec::from_iter(messages.iter().map(begin)));
    async move {
        let storing = match storing {
            Ok(storing) => storing,
            Err(status) => return SendAnswer { status: Some(status), entries: Vec::new() },
        };
        let mut entries = Vec::with_capacity(storing.len());
        for (message_id, storing) in storing {
            let mut entry = Entry { message_id, ..Entry::default() };
            entry.status = Some(Status::of(finish(storing, &mut entry).await));
            entries.push(entry);
        }
        let status = Status::of_all(entries.iter().map(|entry| &entry.status));
        SendAnswer { status: Some(status), entries }
    }
}

fn read(encoded: &[u8], now: Timestamp) -> Outcome<Vec<Sent<'_>>> {
    let (mut messages, mut room) = (Vec::with_capacity(1), SEND_BYTES);
    for field in Fields::new(encoded) {
        let field = field?;
        if field.number == MESSAGES && messages.len() <= BATCH_MESSAGES {
            messages.push(Sent::read(field.bytes()?, now, &mut room)?);
        }
    }
    if !(1..=BATCH_MESSAGES).contains(&messages.len()) {
        let text = format!("a send has 1 to {BATCH_MESSAGES} messages");
        return Err(Status::new(Code::BadRequest, text));
    }
    Ok(messages)
}

fn store(session: &Session, message: &Sent<'_>) -> Result<Storing, Fault> {
    if message.kind != MessageType::Transaction {
        let Envelope { time, delay_ms, .. } = message.envelope;
        let receipt = session.connection.publish(|out| message.put(out))?;
        return Ok(Storing::Published(receipt, (delay_ms > 0).then(|| time.after(delay_ms))));
    }
    let id = message.transaction_id(&session.name);
    let (channel, _) = session.connection.open()?;
    channel.stage(|out| message.put(out))?;
    let transacted = &mut session.state().transacted;
    if !transacted.contains(message.written_topic) && transacted.len() < PRODUCER_TOPICS {
        transacted.insert(message.written_topic.into());
    }
    let prepare = Prepare {
        id: id.clone(),
        // There are no producer groups: any producer of the topic may be asked.
        group: message.topic.to_string(),
        check_after_ms: message.check_after_ms,
        acknowledge: Vec::new(),
        commit: false,
    };
    let reply = channel.ask(Request::Transaction(TransactionRequest::Prepare(prepare)));
    Ok(Storing::Prepared(reply, id))
}

async fn finish(storing: Result<Storing, Fault>, entry: &mut Entry) -> Outcome {
    let status = |fault: Fault| fault.status(Code::TopicNotFound, Code::IllegalTopic);
    let (Receipt { id, outcome, .. }, due) = match storing.map_err(status)? {
        Storing::Published(receipt, due) => (receipt.get().await.map_err(status)?, due),
        Storing::Prepared(reply, id) => {
            // On success the producer would do its own part, for a message that nobody will get.
            if let Reply::Transaction(TransactionState::RolledBack) =
                reply.get().await.map_err(status)?
            {
                let text = "the message's transaction is rolled back already";
                return Err(Status::new(Code::PreconditionFailed, text));
            }
            entry.transaction_id = id;
            return Ok(());
        }
    };
    if outcome == model::Outcome::Full {
        return Err(Status::new(Code::TooManyRequests, "a queue that the message goes to is full"));
    }
    entry.offset = id.0 as i64;
    if let Some(due) = due {
        entry.recall_handle = format!("{:x}-{:x}-{}", due.0, id.0, entry.message_id);
    }
    Ok(())
}

pub async fn decide(session: &Session, request: DecisionRequest) -> Outcome {
    let commit = match request.resolution() {
        Resolution::Commit => true,
        Resolution::Rollback => false,
        // That is how Python answers a check that it cannot decide yet.
        Resolution::Unknown => return Ok(()),
    };
    let (id, code) = (request.transaction_id, Code::InvalidTransactionId);
    check_size(code, "the transaction id", id.len(), NAME_BYTES)?;
    let decide = Request::Transaction(TransactionRequest::Decide { id, commit });
    let reply = session.connection.ask(ChannelId::CONNECTION, decide).get().await;
    reply.map(drop).map_err(|fault| fault.status(code, code))
}

/// Returns the message's id.
pub async fn recall(session: &Session, request: RecallRequest) -> Outcome<String> {
    let Some((timer, id)) = read_recall_handle(&request.recall_handle) else {
        return Err(Status::new(Code::BadRequest, "the recall handle is none that a send gave"));
    };
    let cancel = Request::Topic(TopicRequest::CancelTimer(timer));
    session.connection.ask(ChannelId::CONNECTION, cancel).get().await?;
    Ok(id.into())
}

fn read_recall_handle(handle: &str) -> Option<(TimerId, &str)> {
    let mut parts = handle.splitn(3, '-');
    let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
    let timer = TimerId { due: Timestamp(number()?), message: MessageId(number()?) };
    Some((timer, parts.next()?))
}
