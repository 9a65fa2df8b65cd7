//! The options of a run, and who publishes and subscribes to what.
//!
//! Publishers and topics are dealt round until each has a partner; so are subscribers and topics.
//! A *stream* is one publisher's messages to one topic, numbered from 0.

use std::time::Duration;

use braidmq_model::limits;
use clap::{Args, ValueEnum, value_parser};

use super::Result;
use super::stamp::Stamp;
use crate::cli::trust::Trust;
use crate::cli::units;

const MILLION: u64 = 1_000_000;
const MOST_CLIENTS: i64 = 1_000_000;

/// Every subtopic's number has this many digits, so that it can be written into a template.
pub(super) const SUBTOPIC_DIGITS: usize = 6;
const MOST_SUBTOPICS: i64 = 10_i64.pow(SUBTOPIC_DIGITS as u32);

/// The property, and its value or the tag, by which a filter knows what it wants.
pub(super) const MARK: &str = "mark";
pub(super) const WANTED: &str = "wanted";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Protocol {
    Mqtt,
    Amqp,
    Native,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum MqttVersion {
    #[value(name = "3.1.1", alias = "3")]
    V3,
    #[value(name = "5")]
    V5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Phase {
    /// Subscribe, go offline, publish, and leave the backlog
    Fill,
    /// Consume the backlog of a fill with the same options
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum FilterKind {
    Sql,
    Tags,
}

/// What `braidmq bench` is to do.
#[derive(Clone, Debug, Args)]
pub struct Plan {
    /// The publishers' protocol
    #[arg(long = "in", value_name = "PROTOCOL", default_value = "mqtt")]
    pub(super) input: Protocol,
    /// The subscribers' protocol [default: as --in]
    #[arg(long = "out", value_name = "PROTOCOL")]
    output: Option<Protocol>,
    /// Publishing connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MOST_CLIENTS))]
    pub(super) publishers: u32,
    /// Subscribing connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=MOST_CLIENTS))]
    pub(super) subscribers: u32,
    /// Topics, over which publishers and subscribers are spread evenly
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MOST_CLIENTS))]
    pub(super) topics: u32,
    /// A topic's subscribers divide its messages, instead of each getting all
    #[arg(long)]
    pub(super) shared: bool,
    /// Topics of four levels, and subscriptions with a wildcard (MQTT, AMQP)
    #[arg(long)]
    wildcards: bool,
    /// Give each topic this many last levels, which its messages take in turn. Implies --wildcards
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_SUBTOPICS))]
    pub(super) subtopics: Option<u32>,
    /// Persistent sessions for MQTT subscribers; durable AMQP queues and persistent messages
    #[arg(long)]
    pub(super) persistent: bool,
    /// MQTT's QoS; in AMQP, 0 turns off confirms and acknowledgements
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(..=2))]
    pub(super) qos: u8,
    /// The version of MQTT
    #[arg(long, value_name = "VERSION", default_value = "5")]
    pub(super) mqtt_version: MqttVersion,
    /// The x-queue-type of AMQP queues, such as quorum
    #[arg(long, value_name = "TYPE", requires = "persistent")]
    pub(super) queue_type: Option<String>,
    /// AMQP queues with this many priorities, over which publishers are spread evenly
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    pub(super) priorities: Option<u8>,

    /// The size of each body
    #[arg(long, value_name = "BYTES", default_value_t = 128, help_heading = "Messages")]
    #[arg(value_parser = value_parser!(u32).range(Stamp::BYTES as i64..=limits::BODY_BYTES as i64))]
    pub(super) size: u32,
    /// User properties on each message
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Messages")]
    properties: u8,
    /// Have the broker retain each message (MQTT)
    #[arg(long, help_heading = "Messages")]
    pub(super) retain: bool,
    /// Publish in transactions of this many messages (AMQP, native)
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), help_heading = "Messages")]
    pub(super) transaction: Option<u16>,
    /// Have the broker delay each message, and report lateness
    #[arg(long, value_name = "TIME", value_parser = units::duration, help_heading = "Messages")]
    delay: Option<Duration>,
    /// Give native subscribers a filter
    #[arg(long, value_name = "KIND", help_heading = "Messages")]
    pub(super) filter: Option<FilterKind>,
    /// The share of messages that the filter selects
    #[arg(
        long,
        value_name = "PERCENT",
        default_value_t = 1.0,
        requires = "filter",
        help_heading = "Messages"
    )]
    matching: f64,

    /// How long to publish
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    #[arg(help_heading = "Pace")]
    pub(super) duration: Duration,
    /// Publish this many messages in all, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "duration", help_heading = "Pace")]
    #[arg(value_parser = value_parser!(u64).range(1..Stamp::SEQUENCES))]
    pub(super) count: Option<u64>,
    /// Messages a second, of all publishers together [default: as fast as possible]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Pace")]
    pub(super) rate: Option<u32>,
    /// Unacknowledged messages for each publisher
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = "Pace")]
    pub(super) window: u16,
    /// Unacknowledged deliveries for each subscriber
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = "Pace")]
    pub(super) prefetch: u16,
    /// Undelivered messages for each publisher [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Pace")]
    #[arg(conflicts_with_all = ["rate", "phase", "delay", "filter", "transaction"])]
    pub(super) ahead: Option<u32>,
    /// Only build a backlog, or only consume one
    #[arg(long, requires = "count", help_heading = "Pace")]
    pub(super) phase: Option<Phase>,
    /// How long to wait while nothing happens; what has not come by then is lost
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    #[arg(help_heading = "Pace")]
    pub(super) timeout: Duration,

    /// The broker's MQTT listener
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:1883",
        help_heading = "Broker"
    )]
    pub(super) mqtt: String,
    /// That listener is a WebSocket's, at this path [default: /mqtt]
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = "/mqtt")]
    #[arg(help_heading = "Broker")]
    pub(super) websocket: Option<String>,
    /// The broker's AMQP listener
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:5672",
        help_heading = "Broker"
    )]
    pub(super) amqp: String,
    /// The broker's native listener
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:8081",
        help_heading = "Broker"
    )]
    pub(super) native: String,
    /// The user [default: none, or guest in AMQP]
    #[arg(long, requires = "password", help_heading = "Broker")]
    user: Option<String>,
    /// The user's password
    #[arg(long, requires = "user", help_heading = "Broker")]
    password: Option<String>,
    /// The start of the names of topics, queues and clients [default: a new one, unless --phase]
    #[arg(long, default_value = "", hide_default_value = true, help_heading = "Broker")]
    name: String,

    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,

    #[command(flatten)]
    pub(super) trust: Trust,
}

impl Plan {
    /// Refuses options that contradict each other, and fills in those that follow from others.
    pub(super) fn checked(mut self) -> Result<Self> {
        self.wildcards |= self.subtopics.is_some();
        let mqtt_in = self.input == Protocol::Mqtt;
        let has_mqtt = mqtt_in || self.output() == Protocol::Mqtt;
        let needs_properties = self.properties > 0 || self.delay.is_some() || self.filter.is_some();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let delays = Duration::from_millis(1)..=Duration::from_millis(limits::DELAY_MS);
        let faults = [
            (mqtt_in && self.transaction.is_some(), "MQTT has no transactions"),
            (
                mqtt_in && self.mqtt_version == MqttVersion::V3 && needs_properties,
                "--properties, --delay and --filter need MQTT 5",
            ),
            (self.qos == 2 && !has_mqtt, "only MQTT has --qos 2"),
            (self.retain && !mqtt_in, "--retain needs --in mqtt"),
            (self.websocket.is_some() && !has_mqtt, "only MQTT has --websocket"),
            (
                self.websocket.as_ref().is_some_and(|path| !path.starts_with('/')),
                "the path of --websocket starts with a slash",
            ),
            (self.ahead.is_some() && self.subscribers == 0, "--ahead needs a subscriber"),
            (
                self.filter.is_some() && self.output() != Protocol::Native,
                "--filter needs --out native",
            ),
            (
                self.filter == Some(FilterKind::Tags) && self.input != Protocol::Native,
                "--filter tags needs --in native",
            ),
            (
                self.wildcards && [self.input, self.output()].contains(&Protocol::Native),
                "--wildcards and --subtopics are for MQTT and AMQP",
            ),
            (
                self.priorities.is_some() && [self.input, self.output()] != [Protocol::Amqp; 2],
                "--priorities needs AMQP on both sides",
            ),
            (!(0.0..=100.0).contains(&self.matching), "--matching is from 0 to 100"),
            (self.delay.is_some_and(|delay| !delays.contains(&delay)), "--delay is 1ms to 10years"),
            (self.burst() > self.window.into(), "--transaction is at most --window"),
            (
                self.count.is_some_and(|count| count % self.burst() != 0),
                "--count must be a multiple of --transaction",
            ),
            (self.phase.is_some() && self.qos == 0, "--phase needs --qos 1 or 2"),
            (
                self.name.len() > 64 || !self.name.bytes().all(is_plain),
                "--name is at most 64 letters, digits, hyphens and underscores",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|&(found, _)| found) {
            return Err(fault.into());
        }
        self.persistent |= self.phase.is_some();
        if self.name.is_empty() {
            self.name = match self.phase {
                Some(_) => "braidmq-bench".into(),
                None => format!("bench-{:06x}", fastrand::u32(..1 << 24)),
            };
        }
        Ok(self)
    }

    pub(super) fn output(&self) -> Protocol {
        self.output.unwrap_or(self.input)
    }

    pub(super) fn login(&self) -> Option<(&str, &str)> {
        self.user.as_deref().zip(self.password.as_deref())
    }

    pub(super) fn delay_ms(&self) -> Option<u64> {
        self.delay.map(|delay| delay.as_millis() as u64)
    }

    /// Whether the broker acknowledges what is published.
    pub(super) fn is_acknowledged(&self) -> bool {
        self.qos > 0 || self.transaction.is_some() || self.input == Protocol::Native
    }

    /// How many messages are sent as one.
    pub(super) fn burst(&self) -> u64 {
        self.transaction.map_or(1, u64::from)
    }

    /// A topic, as MQTT spells it; or its first subtopic.
    pub fn topic_name(&self, topic: u32) -> String {
        self.subtopic_name(topic, 0)
    }

    pub(super) fn subtopic_name(&self, topic: u32, subtopic: u32) -> String {
        match self.subtopics {
            Some(_) => self.name_ending_in(topic, &format!("{subtopic:0SUBTOPIC_DIGITS$}")),
            None => self.name_ending_in(topic, "data"),
        }
    }

    /// The filter that matches this topic and no other, as MQTT spells it.
    pub fn filter_name(&self, topic: u32) -> String {
        self.name_ending_in(topic, "+")
    }

    fn name_ending_in(&self, topic: u32, last_level: &str) -> String {
        if self.wildcards {
            format!("{}/{}/{}/{last_level}", self.name, topic / 1000, topic % 1000)
        } else {
            format!("{}-{topic}", self.name)
        }
    }

    pub(super) fn publisher_name(&self, publisher: u32) -> String {
        format!("{}-p{publisher}", self.name)
    }

    /// The client id of a subscriber.
    pub fn subscriber_name(&self, subscriber: u32) -> String {
        format!("{}-s{subscriber}", self.name)
    }

    /// The name of a queue or group that gets each of a topic's messages once.
    pub(super) fn audience_name(&self, subscription: u32) -> String {
        format!("{}-q{}", self.name, self.audience(subscription))
    }

    pub(super) fn streams(&self) -> u32 {
        self.publishers.max(self.topics)
    }

    pub(super) fn streams_of(&self, publisher: u32) -> impl ExactSizeIterator<Item = u32> + use<> {
        (publisher..self.streams()).step_by(self.publishers as usize)
    }

    pub(super) fn subscriptions(&self) -> u32 {
        if self.subscribers == 0 { 0 } else { self.subscribers.max(self.topics) }
    }

    pub(super) fn subscriptions_of(&self, subscriber: u32) -> impl Iterator<Item = u32> + use<> {
        (subscriber..self.subscriptions()).step_by(self.subscribers as usize)
    }

    /// The topic of a stream or a subscription.
    pub(super) fn topic_of(&self, index: u32) -> u32 {
        index % self.topics
    }

    /// The first of the subscriptions that divide their messages with this one.
    pub(super) fn audience(&self, subscription: u32) -> u32 {
        if self.shared { self.topic_of(subscription) } else { subscription }
    }

    pub(super) fn audiences(&self) -> u32 {
        self.subscriptions().min(if self.shared { self.topics } else { u32::MAX })
    }

    /// How many messages a publisher sends, if there is a count.
    pub(super) fn quota(&self, publisher: u32) -> Option<u64> {
        let bursts = self.count? / self.burst();
        Some(dealt(bursts, self.publishers.into(), publisher.into()) * self.burst())
    }

    /// How many deliveries are owed once a publisher has sent so many messages.
    pub(super) fn deliveries(&self, publisher: u32, sent: u64) -> u64 {
        let streams = self.streams_of(publisher);
        let hands = streams.len() as u64;
        let owed = streams.zip(0..).map(|(stream, hand)| {
            let topic = self.topic_of(stream).into();
            let audiences = dealt(self.audiences().into(), self.topics.into(), topic);
            self.wanted_before(dealt(sent, hands, hand)) * audiences
        });
        owed.sum()
    }

    /// A message's number among the wanted ones of its stream, unless the filter skips it.
    #[inline]
    pub(super) fn wanted_rank(&self, sequence: u64) -> Option<u64> {
        let rank = self.wanted_before(sequence);
        (self.wanted_before(sequence + 1) > rank).then_some(rank)
    }

    #[inline]
    fn wanted_before(&self, sequence: u64) -> u64 {
        match self.filter {
            Some(_) => sequence * (self.matching * (MILLION / 100) as f64 + 0.5) as u64 / MILLION,
            None => sequence,
        }
    }

    /// The user properties of a message. The filter's comes last, where it costs most to find.
    pub(super) fn user_properties(&self, wanted: bool) -> Vec<(String, String)> {
        let filler = (0..self.properties).map(|n| (format!("name-{n}"), format!("value-{n}")));
        let mark =
            (self.filter == Some(FilterKind::Sql)).then(|| (MARK.into(), mark(wanted).into()));
        filler.chain(mark).collect()
    }
}

/// The value of [`MARK`], or the tag.
pub(super) fn mark(wanted: bool) -> &'static str {
    if wanted { WANTED } else { "unwanted" }
}

/// How many of `cards` a hand gets when they are dealt round.
fn dealt(cards: u64, hands: u64, hand: u64) -> u64 {
    cards / hands + u64::from(hand < cards % hands)
}
