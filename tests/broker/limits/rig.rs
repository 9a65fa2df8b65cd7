//! An engine under a clock and a memory gauge that the test moves, and shorthands for clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use braidmq::engine::{MemoryBudget, MemoryGauge, Settings};
use braidmq::store::{FaultyDisk, Options};
use braidmq_model::*;
use mqtt_proto::v5;
use serde_json::Value;

use crate::access::inside::Inside;
use crate::admin::http::Api;
use crate::harness::mqtt::{Client, answer};

pub const BUDGET_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Dial {
    pub percent: AtomicU64,
    /// What counts as used until it is given back.
    pub freed_percent: AtomicU64,
}

impl MemoryGauge for Dial {
    fn used_bytes(&self) -> u64 {
        let parts = [&self.percent, &self.freed_percent].map(|it| it.load(Ordering::Relaxed));
        ((parts[0] + parts[1]) * BUDGET_BYTES).div_ceil(100)
    }

    fn give_back(&self) {
        self.freed_percent.store(0, Ordering::Relaxed);
    }
}

pub struct Rig {
    pub inside: Inside,
    pub dial: Arc<Dial>,
    operator: ConnectionId,
}

impl Rig {
    /// With the queues `a` and `b`.
    pub fn new() -> Self {
        Self::with_budget(BUDGET_BYTES)
    }

    /// The dial still counts in percent of the usual budget.
    pub fn with_budget(bytes: u64) -> Self {
        let dial = Arc::new(Dial::default());
        let memory = Some(MemoryBudget { bytes, gauge: dial.clone() });
        let settings = Settings { memory, store: Options::tiny(), ..Settings::default() };
        let mut inside = Inside::with(Arc::new(FaultyDisk::new(1)), settings);
        let operator = inside.arrive(None);
        inside.ask(operator, Request::Open { vhost: "/".into() }).unwrap();
        let mut rig = Self { inside, dial, operator };
        ["a", "b"].into_iter().for_each(|name| rig.declare(name).unwrap());
        rig
    }

    pub fn client(&mut self) -> ConnectionId {
        let id = self.inside.arrive(None);
        self.inside.ask(id, Request::Open { vhost: "/".into() }).unwrap();
        id
    }

    pub fn declare(&mut self, name: &str) -> Result<(), Refusal> {
        let settings = Some(QueueSettings { durable: true, ..QueueSettings::default() });
        self.arrange(TopologyRequest::DeclareQueue {
            name: name.into(),
            generated: false,
            settings,
        })
    }

    pub fn arrange(&mut self, request: TopologyRequest) -> Result<(), Refusal> {
        self.inside.ask(self.operator, Request::Topology(request)).map(drop)
    }

    pub fn limit(&mut self, on: Limited, limit: Limit, allowance: Option<Allowance>) {
        let request = Request::Access(AccessRequest::PutLimit(on, limit, allowance));
        self.inside.ask(self.operator, request).unwrap();
    }

    pub fn use_memory(&mut self, percent: u64) {
        self.dial.percent.store(percent, Ordering::Relaxed);
        self.wait(1000);
    }

    pub fn wait(&mut self, ms: u64) {
        let end = self.inside.now.after(ms);
        while self.inside.now < end {
            self.inside.now = self.inside.engine.next_turn().min(end);
            self.inside.settle();
        }
    }

    /// Sends one message for each token, all at once.
    pub fn send(
        &mut self,
        id: ConnectionId,
        envelope: Envelope<'_>,
        pattern: Publish,
        tokens: std::ops::Range<u64>,
    ) {
        let mut messages = Vec::new();
        let envelope = Envelope { qos: Qos::AtLeastOnce, time: self.inside.now, ..envelope };
        MessageWriter::new(&mut messages, &envelope).finish(&[0; 100]);
        let length = messages.len() as u32;
        let list = tokens.map(|token| (id, Command::Publish(Publish { token, length, ..pattern })));
        self.inside.engine.submit(0, Commands { list: list.collect(), messages });
        self.inside.settle();
    }

    pub fn publish(&mut self, id: ConnectionId, to: Envelope<'_>, tokens: std::ops::Range<u64>) {
        self.send(id, to, Publish { assurance: Assurance::Receipt, ..Publish::default() }, tokens);
    }

    /// What a connection has heard since the last call: tokens, and words for all else.
    pub fn heard(&mut self, id: ConnectionId) -> Vec<String> {
        let words = self.inside.heard(id).into_iter().map(|event| match event {
            Event::Receipt(receipt) => receipt.token.to_string(),
            Event::Held(Some(hold)) => format!("held: {}", hold.reason),
            Event::Held(None) => "released".into(),
            Event::Failed(failure) => format!("refused: {}", failure.refusal),
            other => format!("{other:?}"),
        });
        words.collect()
    }

    pub fn receipts(&mut self, id: ConnectionId) -> Vec<u64> {
        self.heard(id).iter().filter_map(|it| it.parse().ok()).collect()
    }
}

pub fn to(queue: &str) -> Envelope<'_> {
    Envelope { address: Address::Exchange(b""), subject: queue.as_bytes(), ..Envelope::default() }
}

#[track_caller]
pub fn set(api: &Api, path: &str, body: Value) {
    api.put(&format!("/api/{path}"), body).is(204);
}

/// The code and the reason of the next PUBACK.
pub fn puback(client: &mut Client) -> (u8, String) {
    let v5::Puback { reason_code, properties, .. } = answer!(client, Puback);
    (
        reason_code as u8,
        properties.reason_string.as_deref().map(|it| it.to_string()).unwrap_or_default(),
    )
}

#[track_caller]
pub fn assert_metric(api: &Api, line: &str) {
    let text = api.get("/metrics").text;
    assert!(text.lines().any(|it| it == line), "{line} in {text}");
}
