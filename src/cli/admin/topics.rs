//! `braidmq topics`, `groups`, `dead-letters`, `timers` and `transactions`.

use std::time::SystemTime;

use clap::{ArgAction, Args, Subcommand};
use serde_json::{Value, json};

use super::order::{Order, Run, Search, given, milliseconds, milliseconds_or_none};
use super::policies::Terms;
use super::{Fallible, Verb};
use crate::cli::units;

const MESSAGES: &str = "id queue offset time key tag bytes=payload_bytes payload";

#[derive(Subcommand)]
pub enum Topics {
    /// List topics
    List(Search),
    /// Show a topic
    Show { topic: String },
    /// Make a topic, or change the settings that are given
    Set {
        topic: String,
        /// How many queues it has. They can only grow in number
        #[arg(long, value_name = "COUNT")]
        queues: Option<u16>,
        /// An MQTT filter of subjects that it takes [default: TOPIC/#]
        #[arg(long = "capture", value_name = "FILTER")]
        captures: Option<Vec<String>>,
        /// The age at which messages go, such as 7d, or none
        #[arg(long, value_name = "DURATION", value_parser = milliseconds_or_none)]
        retention: Option<Value>,
        /// The size above which the oldest go, such as 10GiB, or none
        #[arg(long, value_name = "SIZE", value_parser = bytes_or_none)]
        retention_bytes: Option<Value>,
        /// Whether they go even if a group has yet to read them
        #[arg(long, value_name = "BOOL", action = ArgAction::Set)]
        drop_unread: Option<bool>,
        /// With async, receipts wait for no sync; with default, a policy or the broker decides
        #[arg(long, value_name = "MODE", value_parser = ["sync", "async", "default"])]
        durability: Option<String>,
        /// Refuse unless this is its version
        #[arg(long, value_name = "NUMBER")]
        if_version: Option<u64>,
    },
    /// Replace the settings that beat its own and its policy; with none, remove them
    Override {
        topic: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Show a topic's messages, or look some up
    Peek {
        topic: String,
        /// Only the message with this id
        #[arg(long, conflicts_with_all = ["key", "after"])]
        id: Option<u64>,
        /// Only the messages with this key
        #[arg(long, conflicts_with = "after")]
        key: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Delete a topic with its messages and groups
    Delete { topic: String },
}

fn bytes_or_none(text: &str) -> Result<Value, String> {
    if text == "none" { Ok(Value::Null) } else { units::size(text).map(Value::from) }
}

impl Verb for Topics {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(search) => {
                let columns = "name queues=settings.queues messages bytes=message_bytes";
                search.of(Order::list(["topics", vhost], columns))
            }
            Self::Show { topic } => Order::show(["topics", vhost, &topic]),
            Self::Set {
                topic,
                queues,
                captures,
                retention,
                retention_bytes,
                drop_unread,
                durability,
                if_version,
            } => {
                let settings = given([
                    ("queues", queues.map(Value::from)),
                    ("captures", captures.map(Value::from)),
                    ("retention_ms", retention),
                    ("retention_bytes", retention_bytes),
                    ("drop_unread", drop_unread.map(Value::from)),
                    ("durability", durability.map(|it| json!((it != "default").then_some(it)))),
                    ("version", if_version.map(Value::from)),
                ]);
                Order::put(["topics", vhost, &topic], settings)
            }
            Self::Override { topic, terms } => terms.overriding(["topics", vhost, &topic]),
            Self::Peek { topic, id, key, run } => {
                let order = Order::list(["topics", vhost, &topic, "messages"], MESSAGES);
                run.of(order).with("id", id).with("key", key)
            }
            Self::Delete { topic } => Order::delete(["topics", vhost, &topic]),
        })
    }
}

#[derive(Args)]
pub struct Group {
    topic: String,
    group: String,
}

impl Group {
    fn path<'a>(&'a self, vhost: &'a str, last: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        ["groups", vhost, &self.topic, &self.group].into_iter().chain(last)
    }
}

#[derive(Subcommand)]
pub enum Groups {
    /// List groups, with their lag
    List {
        /// Only those of this topic
        topic: Option<String>,
        #[command(flatten)]
        search: Search,
    },
    /// Show a group
    Show(Group),
    /// Make a group, or change the settings that are given
    Set {
        #[command(flatten)]
        name: Group,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Replace the settings that beat its own and its policy; with none, remove them
    Override {
        #[command(flatten)]
        name: Group,
        #[command(flatten)]
        terms: Terms,
    },
    /// Move a group, and forget its leases and retries
    Seek {
        #[command(flatten)]
        name: Group,
        /// first, last, an offset, or a time such as 2030-01-01T08:00:00Z
        #[arg(value_parser = place)]
        place: Value,
    },
    /// Delete a group
    Delete(Group),
}

#[derive(Args)]
pub struct Settings {
    /// How it spreads messages over its members. It cannot change
    #[arg(long, value_parser = ["shared", "broadcast", "ordered"])]
    mode: Option<String>,
    /// Only messages for which this SQL92 condition is true
    #[arg(long, value_name = "CONDITION")]
    filter: Option<String>,
    /// Only messages with one of these tags, written 'a || b'; or all, written '*'
    #[arg(long, conflicts_with = "filter")]
    tags: Option<String>,
    /// How long a message waits after each failure, such as 1s,10s,5m
    #[arg(long, value_name = "DURATION,...", value_delimiter = ',', value_parser = milliseconds)]
    ladder: Option<Vec<Value>>,
    /// How often a message is tried again before it is dead-lettered
    #[arg(long, value_name = "COUNT")]
    retries: Option<u32>,
    /// How long a member may hold a delivery
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    lease: Option<Value>,
    /// How long it may have no members before it is deleted, or none
    #[arg(long, value_name = "DURATION", value_parser = milliseconds_or_none)]
    idle: Option<Value>,
    /// Whether deliveries are suspended
    #[arg(long, value_name = "BOOL", action = ArgAction::Set)]
    paused: Option<bool>,
    /// Where a new group begins, as for seek [default: first]
    #[arg(long, value_name = "PLACE", value_parser = place)]
    start: Option<Value>,
    /// Refuse unless this is its version
    #[arg(long, value_name = "NUMBER")]
    if_version: Option<u64>,
}

fn place(text: &str) -> Result<Value, &'static str> {
    let time = || humantime::parse_rfc3339(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    match (text, text.parse::<u64>()) {
        ("first" | "last", _) => Ok(text.into()),
        (_, Ok(offset)) => Ok(json!({ "offset": offset })),
        _ => (time().map(|time| json!({ "time": time.as_millis() as u64 })))
            .ok_or("expected first, last, an offset, or a time such as 2030-01-01T08:00:00Z"),
    }
}

impl Settings {
    fn into_json(self) -> Value {
        let sql = self.filter.map(|sql| json!({ "sql": sql }));
        given([
            ("mode", self.mode.map(Value::from)),
            ("filter", sql.or(self.tags.map(|tags| json!({ "tags": tags })))),
            ("ladder_ms", self.ladder.map(Value::from)),
            ("retries", self.retries.map(Value::from)),
            ("lease_ms", self.lease),
            ("idle_ms", self.idle),
            ("paused", self.paused.map(Value::from)),
            ("start", self.start),
            ("version", self.if_version.map(Value::from)),
        ])
    }
}

impl Verb for Groups {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List { topic, search } => {
                let columns = "topic name mode=settings.mode members lag leased retrying \
                               dead_letters paused=settings.paused";
                search
                    .of(Order::list(["groups", vhost].into_iter().chain(topic.as_deref()), columns))
            }
            Self::Show(name) => Order::show(name.path(vhost, None)),
            Self::Set { name, settings } => {
                Order::put(name.path(vhost, None), settings.into_json())
            }
            Self::Override { name, terms } => terms.overriding(name.path(vhost, None)),
            Self::Seek { name, place } => {
                Order::post(name.path(vhost, Some("seek")), json!({ "to": place }))
            }
            Self::Delete(name) => Order::delete(name.path(vhost, None)),
        })
    }
}

#[derive(Subcommand)]
pub enum DeadLetters {
    /// List a group's dead letters
    List {
        #[command(flatten)]
        name: Group,
        #[command(flatten)]
        run: Run,
    },
    /// Send them back to that group alone, oldest first
    Redrive {
        #[command(flatten)]
        name: Group,
        /// How many [default: up to 100000]
        #[arg(long, short = 'n')]
        count: Option<u64>,
    },
}

impl Verb for DeadLetters {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List { name, run } => {
                let columns = "id time key reason=properties.headers.x-last-death-reason payload";
                run.of(Order::list(name.path(vhost, Some("dead-letters")), columns))
            }
            Self::Redrive { name, count } => {
                Order::post(name.path(vhost, Some("redrive")), json!({ "count": count }))
            }
        })
    }
}

#[derive(Subcommand)]
pub enum Timers {
    /// List delayed messages, soonest first
    List(Run),
    /// Withdraw one, by its name in the list
    Cancel { timer: String },
}

impl Verb for Timers {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(run) => run.of(Order::list(["timers", vhost], "name due subject key")),
            Self::Cancel { timer } => Order::delete(["timers", vhost, &timer]),
        })
    }
}

#[derive(Subcommand)]
pub enum Transactions {
    /// List undecided transactions
    List(Run),
    /// Commit one
    Commit { id: String },
    /// Roll one back
    Rollback { id: String },
}

impl Verb for Transactions {
    fn order(self, vhost: &str) -> Fallible<Order> {
        Ok(match self {
            Self::List(run) => {
                let columns = "id group state prepared_at checks messages";
                run.of(Order::list(["transactions", vhost], columns))
            }
            Self::Commit { id } => Order::post(["transactions", vhost, &id, "commit"], json!({})),
            Self::Rollback { id } => {
                Order::post(["transactions", vhost, &id, "rollback"], json!({}))
            }
        })
    }
}
