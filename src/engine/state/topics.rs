//! Topics and their queues. Everything that a message can be routed to is a topic.

use std::collections::{BTreeMap, BTreeSet};

use braidmq_model::{
    ConnectionId, Durability, Filter, QueueSettings, SubscriptionOptions, Timestamp, TopicSettings,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    GroupId, GroupKind, Layered, Name, QueueId, Rules, State, SubscriptionId, Target, TopicId,
    VhostId,
};
use crate::engine::Stored;
use crate::engine::collections::Level;
use crate::selector::Selector;
use crate::store::{Entry, Index, Offset, Pages};

#[derive(Debug, Serialize, Deserialize)]
pub enum TopicRecord {
    AddQueue(VhostId, Name, Box<QueueSettings>),
    /// Makes a stream or changes its settings.
    PutStream(VhostId, Name, Box<TopicSettings>),
    Remove(TopicId),
    /// Drops a queue's entries below an offset, read or not. Their bodies add up to `bytes`.
    Trim {
        queue: QueueId,
        floor: u64,
        bytes: u64,
    },
    /// A dead-letter topic's messages below this offset have been sent back.
    Redriven(TopicId, u64),
}

#[derive(Serialize, Deserialize)]
pub struct Topic {
    pub vhost: VhostId,
    pub name: Name,
    pub queues: SmallVec<[QueueId; 4]>,
    pub role: Role,
    /// Of the messages routed here, it takes only those that pass.
    #[serde(skip)]
    pub selector: Option<Box<Selector>>,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// The one queue of all MQTT subscriptions to a filter. It ends with the last of them.
    Filter(FilterSpec),
    /// An AMQP queue: a queue for each priority, lowest first, read by one group.
    Work(Box<Work>),
    /// A native topic or an AMQP stream, kept by age and size for any number of groups.
    Stream(Box<Stream>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct FilterSpec {
    /// Where the filter lies in the topic's name.
    pub filter: std::ops::Range<u32>,
    /// The group of a shared subscription.
    pub share: Option<GroupId>,
    #[serde(skip)]
    pub subscriptions: u32,
    /// How many of those outlive a restart and want what arrives meanwhile.
    #[serde(skip)]
    pub durable: u32,
}

impl FilterSpec {
    /// The name of the topic behind a subscription. No filter holds a NUL.
    pub fn key(subscription: &Name, selector: Option<&str>) -> Name {
        selector.map_or_else(|| subscription.clone(), |sql| format!("{subscription}\0{sql}").into())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub settings: Layered<QueueSettings>,
    pub group: GroupId,
    #[serde(skip)]
    pub owner: Option<ConnectionId>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stream {
    pub settings: Layered<TopicSettings>,
    /// Rises with each change of the settings that it declares.
    pub version: u64,
    /// The size of the bodies that it holds.
    pub bytes: u64,
    pub redriven: u64,
    /// By group name and, for the members of a broadcast group, member name.
    #[serde(skip)]
    pub groups: BTreeMap<(Name, Name), GroupId>,
    /// The groups of consumers that read on their own.
    #[serde(skip)]
    pub private: BTreeSet<GroupId>,
    /// The queue that the next message without a key goes to.
    #[serde(skip)]
    pub turn: usize,
}

impl Stream {
    pub fn all_groups(&self) -> Vec<GroupId> {
        self.groups.values().chain(&self.private).copied().collect()
    }
}

impl Topic {
    /// Whether what it holds outlives a restart.
    #[inline]
    pub fn is_durable(&self) -> bool {
        match &self.role {
            Role::Filter(filter) => filter.durable > 0,
            Role::Work(work) => work.settings.durable && !work.settings.exclusive,
            Role::Stream(_) => true,
        }
    }

    /// Its name for people. That of a filter with a selector has both.
    pub fn shown_name(&self) -> Name {
        match (&self.role, self.name.split_once('\0')) {
            (Role::Filter(_), Some((filter, sql))) => format!("{filter} where {sql}").into(),
            _ => self.name.clone(),
        }
    }

    /// Whether what it takes is acknowledged and delivered only once that is synced.
    #[inline]
    pub fn is_synced(&self) -> bool {
        let durability = match &self.role {
            Role::Filter(_) => None,
            Role::Work(work) => work.settings.durability,
            Role::Stream(stream) => stream.settings.durability,
        };
        durability != Some(Durability::Async) && self.is_durable()
    }

    /// Whether it is what AMQP declares as a stream.
    pub fn is_amqp_stream(&self) -> bool {
        self.stream().is_some_and(|it| it.settings.captures.as_ref().is_some_and(Vec::is_empty))
            && self.queues.len() == 1
            && !self.holds_dead_letters()
    }

    /// Whether it is where a native group's dead letters go.
    pub fn holds_dead_letters(&self) -> bool {
        self.name.starts_with("$dead/")
    }

    pub fn work(&self) -> Option<&Work> {
        if let Role::Work(work) = &self.role { Some(work) } else { None }
    }

    pub fn stream(&self) -> Option<&Stream> {
        if let Role::Stream(stream) = &self.role { Some(stream) } else { None }
    }

    pub(super) fn stream_mut(&mut self) -> &mut Stream {
        let Role::Stream(stream) = &mut self.role else {
            unreachable!("the record names a stream")
        };
        stream
    }

    /// The groups that read it.
    pub fn groups(&self) -> Vec<GroupId> {
        match &self.role {
            Role::Filter(filter) => filter.share.into_iter().collect(),
            Role::Work(work) => vec![work.group],
            Role::Stream(stream) => stream.all_groups(),
        }
    }

    /// The filters of the subjects that it takes without a binding.
    pub fn captures(&self) -> Vec<String> {
        match &self.role {
            Role::Filter(FilterSpec { filter, .. }) => {
                vec![self.name[filter.start as usize..filter.end as usize].to_owned()]
            }
            Role::Work(_) => Vec::new(),
            Role::Stream(stream) => {
                stream.settings.captures.clone().unwrap_or_else(|| vec![format!("{}/#", self.name)])
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    pub topic: TopicId,
    pub index: Index,
    /// Whether entries stay until retention takes them. Otherwise they go once all have read them.
    pub retains: bool,
    /// Offsets above the floor that its one group had settled when a checkpoint began.
    #[serde(skip)]
    pub(super) settled: Option<Box<Holes>>,
    /// How many readers have a floor in it.
    #[serde(skip)]
    pub readers: u32,
    #[serde(skip)]
    pub grown: bool,
    /// The subscriptions to its filter that are connected.
    #[serde(skip)]
    pub watchers: SmallVec<[Watcher; 1]>,
}

pub(super) struct Holes(pub Vec<std::ops::Range<u64>>);

impl Holes {
    pub fn of(holes: &Option<Box<Self>>) -> &[std::ops::Range<u64>] {
        holes.as_ref().map_or(&[], |holes| &holes.0)
    }
}

impl Queue {
    /// About how much of the log it keeps.
    pub fn stored_bytes(&self) -> u64 {
        self.index.message_bytes(Holes::of(&self.settled))
    }

    #[inline]
    pub fn offsets(&self) -> std::ops::Range<u64> {
        self.index.first().0..self.index.end().0
    }
}

/// It holds all that a QoS 0 fan-out needs, so that this runs down one array.
#[derive(Clone, Copy)]
pub struct Watcher {
    pub subscription: SubscriptionId,
    pub connection: ConnectionId,
    pub options: SubscriptionOptions,
}

impl State {
    #[inline(always)]
    pub(super) fn enqueue(&mut self, id: QueueId, mut entry: Entry, pages: &mut Pages) {
        let queue = &mut self.queues[id];
        match &mut self.topics[queue.topic].role {
            Role::Filter(_) => {}
            Role::Work(work) => {
                if let Some(ttl) = work.settings.message_ttl_ms {
                    entry.expires = entry.expires.min(entry.time.after(ttl));
                }
                let mut lanes = self.groups[work.group].lanes.iter_mut();
                let lane = lanes.find(|lane| lane.queue == id).expect("a lane for each queue");
                lane.admit(queue.index.end().0, &entry);
            }
            Role::Stream(stream) if queue.retains => stream.bytes += u64::from(entry.body_length),
            Role::Stream(_) => {}
        }
        queue.index.push(entry, pages);
        if !std::mem::replace(&mut queue.grown, true) {
            self.grown.push(id);
        }
    }

    pub(super) fn apply_topic(&mut self, record: TopicRecord, pages: &mut Pages) -> Stored {
        match record {
            TopicRecord::AddQueue(vhost, name, settings) => {
                let (rules, lanes) =
                    (Rules::of_queue(&settings), usize::from(settings.max_priority));
                let work = Work {
                    settings: (*settings).into(),
                    group: self.groups.next_id(),
                    owner: None,
                };
                let topic = self.add_topic(vhost, name, Role::Work(Box::new(work)), lanes + 1);
                self.add_group(topic, GroupKind::Sole, rules, &[]);
            }
            TopicRecord::PutStream(vhost, name, settings) => {
                self.put_stream(vhost, name, *settings)
            }
            TopicRecord::Remove(id) => self.remove_topic(id, pages),
            TopicRecord::Trim { queue, floor, bytes } => {
                let (topic, first) = (self.queues[queue].topic, self.queues[queue].offsets().start);
                let number = self.topics[topic].queues.iter().position(|&other| other == queue);
                for group in self.topics[topic].groups() {
                    let number = number.expect("a queue of its topic") as u8;
                    self.settle(group, number, first..floor, pages)?;
                }
                if let Role::Stream(stream) = &mut self.topics[topic].role {
                    stream.bytes = stream.bytes.saturating_sub(bytes);
                }
                self.trim_to(queue, floor, pages);
            }
            TopicRecord::Redriven(topic, offset) => {
                self.topics[topic].stream_mut().redriven = offset
            }
        }
        Ok(())
    }

    fn put_stream(&mut self, vhost: VhostId, name: Name, settings: TopicSettings) {
        let queues = usize::from(settings.queues);
        let Some(&id) = self.vhosts[vhost].topics.get(&name) else {
            let stream = Stream { settings: settings.into(), version: 1, ..Stream::default() };
            self.add_topic(vhost, name, Role::Stream(Box::new(stream)), queues);
            return;
        };
        self.unindex_topic(id);
        let stream = self.topics[id].stream_mut();
        stream.settings.declare(settings);
        stream.version += 1;
        self.index_topic(id);
        while self.topics[id].queues.len() < queues {
            let queue = self.add_queue(id, true);
            self.topics[id].queues.push(queue);
            for group in self.topics[id].groups() {
                self.add_lane(group, (self.topics[id].queues.len() - 1) as u8, queue, 0);
            }
        }
    }

    pub(super) fn add_topic(
        &mut self,
        vhost: VhostId,
        name: Name,
        role: Role,
        queues: usize,
    ) -> TopicId {
        let (id, retains) = (self.topics.next_id(), matches!(role, Role::Stream(_)));
        let queues = (0..queues).map(|_| self.add_queue(id, retains)).collect();
        self.topics.insert(Topic { vhost, name, queues, role, selector: None });
        self.index_topic(id);
        id
    }

    pub(super) fn add_queue(&mut self, topic: TopicId, retains: bool) -> QueueId {
        let (index, watchers) = (Index::default(), SmallVec::new());
        self.queues.insert(Queue {
            topic,
            index,
            retains,
            settled: None,
            readers: 0,
            grown: false,
            watchers,
        })
    }

    pub(super) fn remove_topic(&mut self, id: TopicId, pages: &mut Pages) {
        for group in self.topics[id].groups() {
            self.remove_group(group, pages);
        }
        self.unindex_topic(id);
        self.unbind_topic(id);
        for queue in self.topics.remove(id).queues {
            self.remove_queue(queue, pages);
        }
    }

    pub(super) fn remove_queue(&mut self, id: QueueId, pages: &mut Pages) {
        self.trim_to(id, self.queues[id].offsets().end, pages);
        self.queues.remove(id);
    }

    pub(super) fn remove_transient_topics(&mut self, pages: &mut Pages) {
        for id in self.topics.ids(|topic| topic.work().is_some() && !topic.is_durable()) {
            self.remove_topic(id, pages);
        }
        for id in self.groups.ids(|group| matches!(group.kind, GroupKind::Private)) {
            self.remove_group(id, pages);
        }
    }

    pub(super) fn restore_topics(&mut self, pages: &mut Pages) {
        for (_, queue) in self.queues.iter_mut() {
            queue.index.restore(pages);
        }
        for id in self.topics.ids(|_| true) {
            self.index_topic(id);
        }
    }

    fn index_topic(&mut self, id: TopicId) {
        let topic = &mut self.topics[id];
        let vhost = &mut self.vhosts[topic.vhost];
        if let Role::Filter(_) = topic.role {
            vhost.filters.insert(topic.name.clone(), id);
            if let Some((_, sql)) = topic.name.split_once('\0') {
                topic.selector = Some(compile_stored(&Filter::Sql(sql.to_owned())));
            }
        } else {
            vhost.topics.insert(topic.name.clone(), id);
        }
        let (vhost, captures) = (topic.vhost, topic.captures());
        let subjects = self.subjects_mut(vhost);
        for filter in captures {
            subjects.insert(Level::parse(&filter, b'+'), Target::Topic(id));
        }
    }

    fn unindex_topic(&mut self, id: TopicId) {
        let topic = &self.topics[id];
        let vhost = &mut self.vhosts[topic.vhost];
        match topic.role {
            Role::Filter(_) => vhost.filters.remove(&topic.name),
            _ => vhost.topics.remove(&topic.name),
        };
        let (vhost, captures) = (topic.vhost, topic.captures());
        let subjects = self.subjects_mut(vhost);
        for filter in captures {
            subjects.remove(Level::parse(&filter, b'+'), Target::Topic(id));
        }
    }

    /// Registers a reader that has yet to read `queue` from `floor` on.
    pub(super) fn add_floor(&mut self, queue: QueueId, floor: u64) {
        self.queues[queue].readers += 1;
        *self.floors.entry((queue, floor)).or_default() += 1;
    }

    pub(super) fn remove_floor(&mut self, queue: QueueId, floor: u64) {
        self.queues[queue].readers -= 1;
        let count = self.floors.get_mut(&(queue, floor)).expect("a registered floor");
        *count -= 1;
        if *count == 0 {
            self.floors.remove(&(queue, floor));
        }
    }

    pub(super) fn move_floor(&mut self, queue: QueueId, from: u64, to: u64, pages: &mut Pages) {
        if from != to {
            self.add_floor(queue, to);
            self.remove_floor(queue, from);
            self.trim_read(queue, pages);
        }
    }

    /// The lowest offset that some reader of `queue` has yet to settle.
    pub fn lowest_floor(&self, queue: QueueId) -> u64 {
        let lowest = self.floors.range((queue, 0)..=(queue, u64::MAX)).next();
        lowest.map_or(self.queues[queue].offsets().end, |(&(_, floor), _)| floor)
    }

    /// Drops the entries that no reader needs, unless the queue retains them.
    pub(super) fn trim_read(&mut self, queue: QueueId, pages: &mut Pages) {
        if !self.queues[queue].retains {
            self.trim_to(queue, self.lowest_floor(queue), pages);
        }
    }

    fn trim_to(&mut self, queue: QueueId, floor: u64, pages: &mut Pages) {
        let index = &mut self.queues[queue].index;
        if floor > index.first().0 {
            index.trim(Offset(floor), pages);
        }
    }

    #[inline(always)]
    pub fn entry(&self, queue: QueueId, offset: u64, pages: &mut Pages) -> Stored<Entry> {
        self.queues[queue].index.get(Offset(offset), pages)
    }

    /// The first offset in `queue` whose entry is not `before` the one sought.
    pub fn bisect(
        &self,
        queue: QueueId,
        pages: &mut Pages,
        before: impl Fn(&Entry) -> bool,
    ) -> Stored<u64> {
        let mut range = self.queues[queue].offsets();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match before(&self.entry(queue, middle, pages)?) {
                true => range.start = middle + 1,
                false => range.end = middle,
            }
        }
        Ok(range.start)
    }
}

/// Compiles a filter that was checked before its record was written.
pub(super) fn compile_stored(filter: &Filter) -> Box<Selector> {
    Box::new(Selector::compile(filter).expect("a stored filter compiles"))
}

/// Whether an entry is past its time. One with no time to live at all still gets the turn in
/// which it arrives.
#[inline]
pub fn is_expired(entry: &Entry, now: Timestamp) -> bool {
    entry.expires < now
}
