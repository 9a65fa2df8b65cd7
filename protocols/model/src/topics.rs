//! Native topics, consumer groups, look-ups and timers.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{MessageId, Timestamp};

const SECOND_MS: u64 = 1000;
const MINUTE_MS: u64 = 60 * SECOND_MS;
const HOUR_MS: u64 = 60 * MINUTE_MS;

/// RocketMQ's 18 delay levels, in milliseconds. Level 1 is first.
pub const DELAY_LEVELS_MS: [u64; 18] = {
    let (s, m, h) = (SECOND_MS, MINUTE_MS, HOUR_MS);
    [
        s,
        5 * s,
        10 * s,
        30 * s,
        m,
        2 * m,
        3 * m,
        4 * m,
        5 * m,
        6 * m,
        7 * m,
        8 * m,
        9 * m,
        10 * m,
        20 * m,
        30 * m,
        h,
        2 * h,
    ]
};

/// A request about topics, groups or timers. Each may take a while, so a front-end sends nothing
/// else on the channel until its reply has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicRequest {
    /// Makes a topic or changes its settings; its queues can only grow in number.
    /// Gets [`Reply::Topics`](crate::Reply::Topics) with that topic.
    PutTopic {
        /// Its name.
        name: String,
        /// Its settings.
        settings: TopicSettings,
        /// The version that the client saw, which is zero for no topic. With any other version the
        /// request is refused, unless it changes nothing.
        version: Option<u64>,
    },
    /// Deletes a topic with its groups.
    DeleteTopic(String),
    /// Gets [`Reply::Topics`](crate::Reply::Topics) with the named topic, or with all.
    Topics(Option<String>),
    /// Makes a group or changes its settings, though not its mode.
    /// Gets [`Reply::Groups`](crate::Reply::Groups) with that group.
    PutGroup {
        /// The group.
        name: GroupName,
        /// Its settings.
        settings: GroupSettings,
        /// Where it begins, if it is new.
        start: Start,
        /// The version that the client saw, or zero to make the group. With any other version
        /// the request is refused, unless it changes nothing.
        version: u64,
    },
    /// Deletes a group.
    DeleteGroup(GroupName),
    /// Gets [`Reply::Groups`](crate::Reply::Groups) with the named group of a topic, or with all.
    Groups {
        /// The topic.
        topic: String,
        /// The group.
        group: Option<String>,
    },
    /// Moves a group, and forgets its leases and retries.
    Seek(GroupName, Start),
    /// Sends up to so many of a group's dead letters back to that group alone, oldest first.
    /// Gets [`Reply::Count`](crate::Reply::Count).
    Redrive(GroupName, u64),
    /// Looks up messages that a topic holds. Gets [`Reply::Found`](crate::Reply::Found).
    Find {
        /// The topic.
        topic: String,
        /// What to look for.
        query: Query,
        /// The most messages to return.
        limit: u32,
    },
    /// Lists delayed messages. Gets [`Reply::Timers`](crate::Reply::Timers).
    Timers {
        /// The last timer of the page before.
        after: Option<TimerId>,
        /// The most timers to return.
        limit: u32,
    },
    /// Withdraws a delayed message that is not yet due.
    CancelTimer(TimerId),
}

/// How long a topic keeps messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// The age at which they go.
    pub age_ms: Option<u64>,
    /// The size above which the oldest go.
    pub bytes: Option<u64>,
    /// Whether they go even if a group has yet to read them.
    pub drop_unread: bool,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age_ms: Some(72 * HOUR_MS), bytes: None, drop_unread: false }
    }
}

/// What answers and deliveries wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// The sync of all that they vouch for.
    Sync,
    /// Nothing. A crash takes back the end of the log, answered or not.
    Async,
}

impl Durability {
    /// Its name in a setting.
    pub fn name(self) -> &'static str {
        ["sync", "async"][self as usize]
    }
}

impl std::str::FromStr for Durability {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Sync, Self::Async]
            .into_iter()
            .find(|it| it.name() == name)
            .ok_or("expected sync or async")
    }
}

/// The settings of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    /// How many queues it has, from 1 to 255. A message's key picks its queue.
    pub queues: u16,
    /// The MQTT filters of the subjects that it captures; with `None`, `NAME/#`.
    pub captures: Option<Vec<String>>,
    /// How long it keeps messages.
    pub retention: Retention,
    /// What its receipts and deliveries wait for, unless that is left to a policy or the broker.
    pub durability: Option<Durability>,
}

impl Default for TopicSettings {
    fn default() -> Self {
        Self { queues: 1, captures: None, retention: Retention::default(), durability: None }
    }
}

/// A topic as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its own settings. A policy or an override may put others in force.
    pub settings: TopicSettings,
    /// Starts at 1 and rises with each change of those.
    pub version: u64,
    /// The offsets that each of its queues holds.
    pub queues: Vec<std::ops::Range<u64>>,
    /// The size of the bodies that it holds.
    pub bytes: u64,
}

/// Names a consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupName {
    /// The topic that it reads.
    pub topic: String,
    /// Its name within the topic.
    pub group: String,
}

impl GroupName {
    /// The topic that takes the group's dead letters.
    pub fn dead_letter_topic(&self) -> String {
        format!("$dead/{}/{}", self.topic, self.group)
    }
}

/// How a group spreads messages over its members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupMode {
    /// Each message goes to one member.
    #[default]
    Shared,
    /// Each member gets every message.
    Broadcast,
    /// As `Shared`, but a message waits until the one before it with the same key is settled.
    Ordered,
}

/// Which messages a reader wants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// Those with one of these tags, written `a || b`; or all, written `*`.
    Tags(String),
    /// Those for which this SQL92 condition is true.
    Sql(String),
}

/// How long a message waits after its first, second and later failures. The last step repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ladder(pub Vec<u64>);

impl Ladder {
    /// The wait after failure number `failures`, counted from 1.
    pub fn wait_ms(&self, failures: u32) -> u64 {
        let step = self.0.get(failures.saturating_sub(1) as usize);
        step.or(self.0.last()).copied().unwrap_or(0)
    }
}

impl Default for Ladder {
    /// Sixteen steps, from 10 seconds to 2 hours.
    fn default() -> Self {
        Self(DELAY_LEVELS_MS[2..].to_vec())
    }
}

/// The settings of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSettings {
    /// How it spreads messages.
    pub mode: GroupMode,
    /// Which messages it wants.
    pub filter: Option<Filter>,
    /// How long a failed message waits.
    pub ladder: Ladder,
    /// How often a message is tried again before it is dead-lettered.
    pub retries: u32,
    /// How long a member may hold a delivery before that counts as a failure.
    pub lease_ms: u64,
    /// How long it may have no members before it is deleted. In a broadcast group this applies to
    /// each member's progress as well, and there `None` means a day.
    pub idle_ms: Option<u64>,
    /// Whether deliveries are suspended.
    pub paused: bool,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            mode: GroupMode::Shared,
            filter: None,
            ladder: Ladder::default(),
            retries: 16,
            lease_ms: MINUTE_MS,
            idle_ms: None,
            paused: false,
        }
    }
}

/// A consumer group as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupInfo {
    /// Its name.
    pub name: GroupName,
    /// Its own settings. A policy or an override may put others in force.
    pub settings: GroupSettings,
    /// Starts at 1 and rises with each change of settings.
    pub version: u64,
    /// Its connected members.
    pub members: u32,
    /// Messages that it has not settled, less those that its filter is known to skip.
    pub lag: u64,
    /// Of those, the ones that members hold.
    pub leased: u64,
    /// Of those, the ones that wait for a retry.
    pub retrying: u64,
}

/// A place in a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The oldest message held.
    #[default]
    First,
    /// The newest message held.
    Newest,
    /// Just after the newest: only what arrives from now on.
    Last,
    /// This offset, or the nearest one held, in every queue.
    Offset(u64),
    /// The first message enqueued at or after this time.
    Time(Timestamp),
}

/// What a look-up looks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// The message with this id.
    Id(MessageId),
    /// Messages with this key.
    Key(Vec<u8>),
}

/// A message that a look-up found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Its id.
    pub id: MessageId,
    /// Its queue.
    pub queue: u8,
    /// Its place there.
    pub offset: u64,
    /// The encoded message.
    pub message: Bytes,
}

/// Names a delayed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimerId {
    /// When it is due: its envelope's time plus its delay.
    pub due: Timestamp,
    /// The id in its receipt.
    pub message: MessageId,
}

/// A delayed message that is not yet due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerInfo {
    /// Its name.
    pub id: TimerId,
    /// Its encoded head.
    pub head: Bytes,
}
