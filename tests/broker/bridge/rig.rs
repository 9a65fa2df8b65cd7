//! Two brokers, and the bridge `b` of the near one.

use std::collections::HashSet;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub use crate::admin::http::{Api, assert_has};
pub use crate::harness::mqtt::{Client, message, numbers, text};
pub use crate::harness::{Broker, wait_until};
use crate::native::relay::Relay;

pub const BRIDGE: &str = "/api/bridges/%2F/b";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Over {
    Amqp,
    Mqtt5,
    Mqtt3,
}

pub const ALL: [Over; 3] = [Over::Amqp, Over::Mqtt5, Over::Mqtt3];

impl Over {
    pub fn listener(self, broker: &Broker) -> SocketAddr {
        if self == Self::Amqp { broker.amqp } else { broker.mqtt }
    }

    /// `definition` with the way to `address`, which may start with a login.
    pub fn to(self, address: impl std::fmt::Display, mut definition: Value) -> Value {
        let scheme = if self == Self::Amqp { "amqp" } else { "mqtt" };
        definition["remote"] = format!("{scheme}://{address}").into();
        if self == Self::Mqtt3 {
            definition["mqtt_version"] = "3.1.1".into();
        }
        definition
    }
}

pub struct Pair {
    pub near: Broker,
    pub far: Broker,
    pub api: Api,
}

impl Pair {
    pub fn start() -> Self {
        Self::with_far(Broker::start())
    }

    pub fn with_far(far: Broker) -> Self {
        let near = Broker::start();
        Self { api: Api::of(&near), near, far }
    }

    /// Sets the bridge, and waits until it runs.
    pub fn bridge(&self, over: Over, definition: Value) {
        start(&self.api, over.to(over.listener(&self.far), definition));
    }
}

/// A lasting address in front of a listener, with a thread of its own.
pub struct Link(pub Relay, #[expect(dead_code, reason = "it runs the relay")] Runtime);

impl Link {
    pub fn to(address: SocketAddr) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self(runtime.block_on(Relay::to(address)), runtime)
    }
}

#[track_caller]
pub fn start(api: &Api, definition: Value) {
    let answer = api.put(BRIDGE, definition);
    assert!(answer.status < 300, "{answer:?}");
    await_status(api, "/state", "running");
}

/// Waits until a part of the bridge's status is `value`, and returns all of it.
#[track_caller]
pub fn await_status(api: &Api, pointer: &str, value: impl Into<Value>) -> Value {
    let (value, mut status) = (value.into(), Value::Null);
    wait_until(&format!("{pointer} is {value}"), || {
        status = api.get(BRIDGE).json()["status"].take();
        status.pointer(pointer) == Some(&value)
    });
    status
}

#[track_caller]
pub fn await_error(api: &Api, words: &str) {
    wait_until(&format!("the last error has {words:?}"), || {
        api.read(BRIDGE)["status"]["last_error"]["text"]
            .as_str()
            .is_some_and(|it| it.contains(words))
    });
}

pub fn subjects(filter: &str) -> Value {
    json!({ "subjects": [filter] })
}

pub fn publish(broker: &Broker, topic: &str, payloads: Vec<String>) {
    Client::connect(broker, "").publish_all(payloads.iter().map(|it| message(topic, it, 1)));
}

/// Asserts that the numbers below `count` come, each for the first time in order.
#[track_caller]
pub fn assert_arrive(client: &mut Client, count: usize) {
    let (mut seen, mut firsts) = (HashSet::new(), Vec::new());
    while firsts.len() < count {
        let payload = text(&client.take()).to_owned();
        firsts.extend(seen.insert(payload.clone()).then_some(payload));
    }
    assert!(firsts == numbers(0..count), "{firsts:?}");
}

/// Waits for `count` dead letters, and returns their payloads and headers.
#[track_caller]
pub fn dead_letters(api: &Api, count: usize) -> Vec<(String, Value)> {
    let mut items = Vec::new();
    wait_until("the dead letters are there", || {
        let page = api.read("/api/topics/%2F/bridge.b.dead/messages?truncate=16");
        items = page["items"].as_array().unwrap().clone();
        items.len() >= count
    });
    assert_eq!(items.len(), count, "{items:?}");
    let parts =
        |it: &Value| (it["payload"].as_str().unwrap().into(), it["properties"]["headers"].clone());
    items.iter().map(parts).collect()
}

/// Waits for just one dead letter, and checks it.
#[track_caller]
pub fn assert_dead(api: &Api, payload: &str, subject: &str, words: &str) {
    let (found, headers) = dead_letters(api, 1).remove(0);
    assert!(found.starts_with(payload), "{found}");
    assert_eq!(headers["x-bridge-subject"], subject);
    assert!(headers["x-bridge-reason"].as_str().unwrap().contains(words), "{headers}");
}

pub fn declare(api: &Api, queue: &str, arguments: Value) {
    api.put(&format!("/api/queues/%2F/{queue}"), json!({ "arguments": arguments })).is(201);
}

/// The payloads that wait in a queue.
pub fn waiting(api: &Api, queue: &str) -> Value {
    api.column(&format!("/api/queues/%2F/{queue}/messages?limit=1000"), "payload")
}
