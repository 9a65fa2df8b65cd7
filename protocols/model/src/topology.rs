//! Exchanges, queues and bindings, as AMQP clients declare them.
//!
//! Keys here are spelled as subjects: the front-end swaps `/` and `.`. Names are left alone.

use serde::{Deserialize, Serialize};

use crate::{Durability, Ladder, Retention};

/// A change to exchanges, queues or bindings, or a question about them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopologyRequest {
    /// Makes an exchange, or checks that it has these settings.
    DeclareExchange {
        /// Its name.
        name: String,
        /// Its settings; with none, it must exist.
        settings: Option<ExchangeSettings>,
    },
    /// Deletes an exchange and its bindings, if it exists.
    DeleteExchange {
        /// Its name.
        name: String,
        /// Refuse if it has bindings.
        if_unused: bool,
    },
    /// Makes a queue, or checks that it has these settings.
    /// Gets [`Reply::Queue`](crate::Reply::Queue).
    DeclareQueue {
        /// Its name.
        name: String,
        /// Whether the front-end made up the name, which may then start with `amq.`.
        generated: bool,
        /// Its settings; with none, it must exist.
        settings: Option<QueueSettings>,
    },
    /// Deletes a queue, if it exists. Gets [`Reply::Count`](crate::Reply::Count).
    DeleteQueue {
        /// Its name.
        name: String,
        /// Refuse if it has consumers.
        if_unused: bool,
        /// Refuse if it has messages.
        if_empty: bool,
    },
    /// Drops the messages that wait in a queue. Gets [`Reply::Count`](crate::Reply::Count).
    Purge {
        /// Its name.
        name: String,
    },
    /// Adds a binding, unless it exists.
    Bind(Binding),
    /// Removes a binding, if it exists.
    Unbind(Binding),
}

/// How an exchange picks among its bindings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    /// Those whose key is the subject.
    #[default]
    Direct,
    /// All.
    Fanout,
    /// Those whose key matches the subject, with `*` for one level and `#` for any number.
    Topic,
    /// Those whose arguments match the headers, as their `x-match` says.
    Headers,
    /// One, by a hash of the subject. Each binding's key is its weight.
    ConsistentHash,
}

impl ExchangeKind {
    /// What AMQP calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }
}

/// The settings of an exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSettings {
    /// How it routes.
    pub kind: ExchangeKind,
    /// Whether it was declared as `x-delayed-message`. Any exchange honours a delay.
    pub delayed: bool,
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    pub internal: bool,
    /// The exchange that gets what this one cannot route.
    pub alternate: Option<String>,
    /// The header that a consistent-hash exchange hashes in place of the subject.
    pub hash_header: Option<String>,
}

impl ExchangeSettings {
    /// The type that it was declared with.
    pub fn type_name(&self) -> &'static str {
        if self.delayed { "x-delayed-message" } else { self.kind.name() }
    }
}

/// The `x-queue-type` of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    /// A queue whose entries go once they are settled.
    #[default]
    Classic,
    /// The same queue under another name.
    Quorum,
    /// A native topic of one queue that captures no subjects.
    Stream(Retention),
}

impl QueueKind {
    /// Its value of `x-queue-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream(_) => "stream",
        }
    }
}

/// What a queue at its limit does with one more message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    /// Drops or dead-letters the oldest.
    #[default]
    DropHead,
    /// Turns the new one away.
    Reject,
    /// Turns the new one away and dead-letters it.
    RejectAndDeadLetter,
}

impl Overflow {
    /// Its value of `x-overflow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DropHead => "drop-head",
            Self::Reject => "reject-publish",
            Self::RejectAndDeadLetter => "reject-publish-dlx",
        }
    }
}

/// The settings of a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSettings {
    /// Its type.
    pub kind: QueueKind,
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it belongs to the declaring connection and ends with it.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// How long a message may wait.
    pub message_ttl_ms: Option<u64>,
    /// How long the queue may go unused.
    pub expires_ms: Option<u64>,
    /// The most messages that may wait.
    pub max_length: Option<u64>,
    /// The most bytes of bodies that may wait.
    pub max_bytes: Option<u64>,
    /// What happens at either limit.
    pub overflow: Overflow,
    /// The exchange that gets rejected, expired and overflowing messages.
    pub dead_letter_exchange: Option<String>,
    /// The subject that they get there, in place of their own.
    pub dead_letter_subject: Option<String>,
    /// The highest priority; zero for a plain queue.
    pub max_priority: u8,
    /// How many deliveries of a message may fail before the next failure dead-letters it.
    pub delivery_limit: Option<u32>,
    /// Whether only one consumer at a time gets deliveries.
    pub single_active_consumer: bool,
    /// How long a consumer may hold a delivery before its channel is closed.
    pub consumer_timeout_ms: Option<u64>,
    /// How long a returned message waits, if not redelivered at once.
    pub retry: Option<Ladder>,
    /// What its confirms and deliveries wait for, unless that is left to a policy or the broker.
    pub durability: Option<Durability>,
}

/// What a binding leads to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    /// A queue.
    Queue(String),
    /// Another exchange.
    Exchange(String),
}

/// A route out of an exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The exchange.
    pub source: String,
    /// Where it leads.
    pub destination: Destination,
    /// The binding key.
    pub key: String,
    /// Encoded [headers](crate::Property::header), sorted by name.
    pub arguments: Vec<u8>,
}
