//! All durable state, and the records that alone change it.
//!
//! [`State::apply`] is the same code for live traffic and for recovery. It decides nothing, reads
//! no message and asks no clock: a record holds the decision, and [`Record::Clock`] the time.
//!
//! A checkpoint is the state serialized, except for the parts that may be large, which `saving`
//! saves item by item. All other fields marked `serde(skip)` are either *derived*, rebuilt by
//! [`State::restore`] and kept up by `apply`, or *live*: they concern connections, and the rest of
//! the engine changes them freely.
//!
//! The order of fields and variants here, and in the model's types that they hold, is the format
//! on disk.

mod access;
mod audit;
mod encoding;
mod exchanges;
mod groups;
mod lanes;
mod quotas;
mod retained;
mod saving;
mod sessions;
mod subscriptions;
mod timers;
mod topics;
mod transactions;
mod tuning;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use braidmq_model::{Qos, Timestamp};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(super) use self::access::*;
pub use self::audit::AuditEntry;
use self::audit::Trail;
pub(super) use self::exchanges::*;
pub(super) use self::groups::*;
pub(super) use self::lanes::*;
pub(super) use self::quotas::*;
pub(super) use self::retained::*;
use self::saving::Edits;
pub(super) use self::sessions::*;
pub(super) use self::subscriptions::*;
pub(super) use self::timers::*;
pub(super) use self::topics::*;
pub(super) use self::transactions::*;
pub use self::tuning::StoredPolicy;
pub(super) use self::tuning::{Layered, Layers, Policies, TuningRecord};
use super::Stored;
use super::collections::{Id, Table, Tracked};
use crate::bridge::StoredBridge;
use crate::store::{Entry, Location, Pages, Position};

pub type Name = Arc<str>;

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(index: u32) -> Self {
                Self(index)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    VhostId,
    ExchangeId,
    TopicId,
    QueueId,
    GroupId,
    MemberId,
    SessionId,
    SubscriptionId,
    ProducerId
);

/// One decision, as the log holds it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// The time of the records that follow.
    Clock(Timestamp),
    /// The broker has started, so all that belonged to a connection ends.
    Epoch,
    AddVhost(Name),
    Enqueue(Reference, SmallVec<[QueueId; 4]>),
    Exchange(ExchangeRecord),
    Topic(TopicRecord),
    Group(GroupId, GroupRecord),
    Session(SessionRecord),
    Subscription(SubscriptionRecord),
    Retained(VhostId, RetainedRecord),
    Timer(VhostId, TimerRecord),
    Transaction(VhostId, TransactionRecord),
    Access(AccessRecord),
    Audit(Arc<AuditEntry>),
    Tuning(TuningRecord),
    /// A channel has staged a message, after the one at this position or as its first.
    Stage(Position, Location),
    /// It no longer has those messages staged.
    Unstage(Position),
    /// Stores or removes a bridge.
    Bridge(VhostId, Name, Option<Arc<StoredBridge>>),
}

/// A stored message, with what an index must know of it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reference {
    pub message: Location,
    /// A head that stands in for the message's own.
    pub overlay: Option<Location>,
    pub body_length: u32,
    pub ttl_ms: Option<u64>,
    pub key: u32,
    pub tag: u16,
    pub qos: Qos,
}

impl Reference {
    /// Refers to the message of `entry` anew, with no expiry.
    pub fn to(entry: &Entry) -> Self {
        let &Entry { message, overlay, body_length, key, tag, qos, .. } = entry;
        let overlay = (overlay.length > 0).then_some(overlay);
        Self { message, overlay, body_length, ttl_ms: None, key, tag, qos }
    }

    #[inline(always)]
    fn entry(&self, enqueued: Position, time: Timestamp) -> Entry {
        let &Self { message, body_length, key, tag, qos, .. } = self;
        let expires = self.ttl_ms.map_or(Timestamp::NEVER, |ttl| time.after(ttl));
        let overlay = self.overlay.unwrap_or_default();
        Entry { enqueued, time, expires, message, overlay, body_length, key, tag, qos }
    }
}

/// A namespace for everything else.
#[derive(Default, Serialize, Deserialize)]
pub struct Vhost {
    pub name: Name,
    #[serde(skip)]
    pub retained: Retained,
    #[serde(skip)]
    pub timers: Timers,
    pub transactions: Transactions,
    pub policies: Policies,
    pub bridges: BTreeMap<Name, Arc<StoredBridge>>,
    /// The exchange `amq.topic`, whose trie also holds subscriptions and captures.
    #[serde(skip)]
    pub subjects: ExchangeId,
    #[serde(skip)]
    pub exchanges: HashMap<Name, ExchangeId>,
    /// AMQP queues and native topics, which share their names.
    #[serde(skip)]
    pub topics: HashMap<Name, TopicId>,
    /// The topics behind MQTT subscriptions, by [`FilterSpec::key`].
    #[serde(skip)]
    pub filters: HashMap<Name, TopicId>,
    #[serde(skip)]
    pub sessions: HashMap<Name, SessionId>,
    #[serde(skip)]
    pub producers: HashMap<Name, ProducerId>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub clock: Timestamp,
    pub vhosts: Table<VhostId, Vhost>,
    #[serde(skip)]
    pub exchanges: Tracked<ExchangeId, Exchange>,
    #[serde(skip)]
    pub bindings: Bindings,
    #[serde(skip)]
    pub topics: Tracked<TopicId, Topic>,
    #[serde(skip)]
    pub queues: Tracked<QueueId, Queue>,
    #[serde(skip)]
    pub groups: Tracked<GroupId, Group>,
    #[serde(skip)]
    pub sessions: Tracked<SessionId, Session>,
    #[serde(skip)]
    pub subscriptions: Tracked<SubscriptionId, Subscription>,
    #[serde(skip)]
    pub producers: Tracked<ProducerId, Producer>,
    pub users: BTreeMap<Name, User>,
    /// A checkpoint holds its entries as items.
    #[serde(skip)]
    pub trail: Trail,
    /// The messages that each channel has staged, by the first. A node that only follows must know
    /// to keep them.
    staged: BTreeMap<Position, Vec<Location>>,
    pub access_keys: BTreeMap<Name, (braidmq_model::AccessKey, braidmq_model::Secret)>,
    pub quotas: Quotas,
    /// How many readers of a queue stand at each floor. The lowest says what may be trimmed.
    #[serde(skip)]
    floors: BTreeMap<(QueueId, u64), u32>,
    #[serde(skip)]
    subscribed: BTreeMap<(SessionId, Name), SubscriptionId>,
    #[serde(skip)]
    edits: Edits,
    /// The lanes whose queues are yet to learn of what was settled out of order.
    #[serde(skip)]
    holed: VecDeque<(GroupId, u8)>,
    /// The queues that have grown since the engine last looked.
    #[serde(skip)]
    pub grown: Vec<QueueId>,
    /// The members of the groups that were removed since the engine last looked.
    #[serde(skip)]
    pub dissolved: Vec<MemberId>,
    /// Rises whenever a message might route differently.
    #[serde(skip)]
    pub routes_version: u64,
}

impl State {
    /// Carries out the record that lies at `position`.
    #[inline]
    pub fn apply(&mut self, position: Position, record: Record, pages: &mut Pages) -> Stored {
        match record {
            Record::Clock(now) => self.clock = now,
            Record::Stage(first, message) => self.staged.entry(first).or_default().push(message),
            Record::Unstage(first) => drop(self.staged.remove(&first)),
            Record::Epoch => {
                self.staged.clear();
                self.interrupt_sessions(pages);
                self.remove_transient_topics(pages);
                self.remove_transient_exchanges();
            }
            Record::AddVhost(name) => self.add_vhost(name),
            Record::Enqueue(reference, queues) => {
                self.apply_enqueue(position, &reference, &queues, pages)
            }
            Record::Exchange(record) => self.apply_exchange(record),
            Record::Topic(record) => self.apply_topic(record, pages)?,
            Record::Group(group, record) => self.apply_group(group, record, pages)?,
            Record::Session(record) => self.apply_session(record, pages),
            Record::Subscription(record) => self.apply_subscription(position, record, pages)?,
            Record::Retained(vhost, record) => {
                let edits = &mut self.edits;
                self.vhosts[vhost].retained.apply(position, self.clock, record, edits.of(vhost));
            }
            Record::Timer(vhost, record) => {
                self.edits.of(vhost).timer(&record);
                self.vhosts[vhost].timers.apply(record);
            }
            Record::Transaction(vhost, record) => self.apply_transaction(vhost, record),
            Record::Access(record) => self.apply_access(record, pages),
            Record::Audit(entry) => {
                self.edits.audit(entry.id, Some(&entry));
                self.trail.add(entry, |dropped| self.edits.audit(dropped, None));
            }
            Record::Tuning(record) => self.apply_tuning(record, pages)?,
            Record::Bridge(vhost, name, bridge) => drop(match bridge {
                Some(bridge) => self.vhosts[vhost].bridges.insert(name, bridge),
                None => self.vhosts[vhost].bridges.remove(&name),
            }),
        }
        Ok(())
    }

    /// Carries out a [`Record::Enqueue`].
    #[inline(always)]
    pub fn apply_enqueue(
        &mut self,
        position: Position,
        reference: &Reference,
        queues: &[QueueId],
        pages: &mut Pages,
    ) {
        for &queue in queues {
            self.enqueue(queue, reference.entry(position, self.clock), pages);
        }
    }

    /// Rebuilds the derived fields of a state that was just read from a checkpoint.
    fn restore(&mut self, pages: &mut Pages) {
        self.restore_exchanges();
        self.restore_topics(pages);
        self.restore_groups();
        self.restore_sessions();
        self.restore_producers();
    }

    pub fn vhost_named(&self, name: &str) -> Option<VhostId> {
        self.vhosts.iter().find(|(_, it)| *it.name == *name && !it.is_vacant()).map(|(id, _)| id)
    }
}
