//! What the engine hands over. Its size goes by the number of runs, not of messages.

use std::net::SocketAddr;
use std::ops::AddAssign;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::access::GUEST;

/// Longer names and reasons are cut.
const TEXT_BYTES: usize = 255;

/// The traffic of about a second, all of it within one minute.
#[derive(Default)]
pub struct Batch {
    /// The time that it covers, in milliseconds since 1970.
    pub from: u64,
    pub until: u64,
    pub traffic: Traffic,
    pub acknowledged: u64,
    pub dropped: u64,
    pub notes: Vec<Note>,
    pub events: Vec<(Happening, u64)>,
    pub clients: Vec<(Client, Traffic)>,
    pub visits: Vec<Visit>,
    pub health: Health,
}

/// What became of a run of messages.
pub enum Note {
    Traffic(Arc<Name>, Traffic),
    Latency(Latency),
    Failures { stage: Stage, protocol: Option<Protocol>, source: Option<Arc<Source>>, count: u64 },
    Problem { kind: ProblemKind, name: Arc<Name>, count: u64, samples: SmallVec<[u64; 3]> },
}

/// So many messages took equally long. It counts for the whole broker if it has a protocol.
pub struct Latency {
    pub stage: Stage,
    pub protocol: Option<Protocol>,
    pub source: Option<Arc<Source>>,
    pub micros: u64,
    pub count: u64,
    /// The id of one of them, if it has a source.
    pub sample: u64,
}

/// A kind of event and its reason, such as `("timer", "fired")`.
pub type Happening = (&'static str, &'static str);

/// A part of a message's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Sync,
    Delivery,
    Acknowledgement,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Sync, Self::Delivery, Self::Acknowledgement];
}

/// What went wrong with a message.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    SlowSync,
    SlowDelivery,
    SlowAcknowledgement,
    Refused,
    Retry,
    DeadLetter,
    Drop,
    Damaged,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub enum Protocol {
    Mqtt,
    Amqp,
    Native,
    #[default]
    Http,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Mqtt, Self::Amqp, Self::Native, Self::Http];

    pub fn name(self) -> &'static str {
        ["mqtt", "amqp", "native", "http"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Topic,
    Queue,
    Filter,
    Group,
    Client(Protocol),
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Queue => "queue",
            Self::Filter => "filter",
            Self::Group => "group",
            Self::Client(protocol) => protocol.name(),
        }
    }
}

/// What a row of a report is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub kind: Kind,
    pub vhost: Arc<str>,
    pub name: Arc<str>,
}

impl Name {
    pub fn new(kind: Kind, vhost: &Arc<str>, name: &Arc<str>) -> Arc<Self> {
        let name = if name.len() > TEXT_BYTES { clip(name).into() } else { name.clone() };
        Arc::new(Self { kind, vhost: vhost.clone(), name })
    }
}

/// As much of a client's text as is kept.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}

/// Where messages wait: a topic, queue or filter, and perhaps one of its named groups.
#[derive(PartialEq, Eq)]
pub struct Source {
    pub topic: Arc<Name>,
    pub group: Option<Arc<Name>>,
}

impl Source {
    pub fn names(&self) -> impl Iterator<Item = &Arc<Name>> {
        std::iter::once(&self.topic).chain(&self.group)
    }

    /// The name that says most.
    pub fn closest(&self) -> &Arc<Name> {
        self.group.as_ref().unwrap_or(&self.topic)
    }
}

/// Who is behind a connection.
#[derive(Clone)]
pub struct Client {
    pub protocol: Protocol,
    pub vhost: Arc<str>,
    pub client_id: Option<Arc<str>>,
    /// `None` in open mode.
    pub user: Option<Arc<str>>,
    pub address: Option<SocketAddr>,
}

impl Client {
    /// A name that is the same at its next connect: its client id, or else `USER@HOST`.
    pub fn name(&self) -> Arc<Name> {
        let name = self.client_id.clone().unwrap_or_else(|| {
            let host = self.address.map(|address| address.ip().to_canonical().to_string());
            format!("{}@{}", self.user.as_deref().unwrap_or(GUEST), host.unwrap_or_default()).into()
        });
        Name::new(Kind::Client(self.protocol), &self.vhost, &name)
    }
}

/// A connection that has ended.
#[derive(Clone)]
pub struct Visit {
    pub client: Client,
    pub since: u64,
    pub until: u64,
    pub reason: Box<str>,
}

/// Messages, and their size as stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub published: u64,
    pub published_bytes: u64,
    pub delivered: u64,
    pub delivered_bytes: u64,
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.published_bytes += other.published_bytes;
        self.delivered += other.delivered;
        self.delivered_bytes += other.delivered_bytes;
    }
}

/// The broker's own figures. Over a time, each is the worst that was seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub connections: u64,
    pub sessions: u64,
    pub subscriptions: u64,
    pub retained: u64,
    pub open_transactions: u64,
    pub unsynced_bytes: u64,
    /// Resident memory, where the system tells it.
    pub memory_bytes: u64,
    pub disk_free_bytes: u64,
    pub disk_alarm: bool,
    /// How often the engine started.
    pub starts: u64,
}
