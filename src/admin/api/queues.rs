//! AMQP queues and streams.

use braidmq_amqp::management;
use braidmq_model::subject::swapped;
use braidmq_model::{Overflow, QueueKind, QueueSettings, Request, TopologyRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::overrides::Layers;
use super::{NODE, yes};
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::{Table, encode_table, present};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::inspect::QueueFacts;

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/queues", "Queues", list);
    routes.add("GET /api/queues/{vhost}", "The queues of a virtual host", list);
    routes.add("GET /api/queues/{vhost}/{name}", "A queue", show);
    routes.add_json("PUT /api/queues/{vhost}/{name}", "Declares a queue", declare);
    routes.add("DELETE /api/queues/{vhost}/{name}?if-empty&if-unused", "Deletes a queue", delete);
    routes.add("DELETE /api/queues/{vhost}/{name}/contents", "Drops the messages that wait", purge);
}

/// The settings of a queue, as AMQP declares them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueDeclaration {
    #[serde(default = "yes")]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    /// Those that have an effect. Others are not kept.
    #[serde(default)]
    arguments: Option<Table>,
}

/// An AMQP queue or stream.
#[derive(Serialize, JsonSchema)]
struct Queue {
    vhost: String,
    name: String,
    /// `classic`, `quorum` or `stream`.
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    declaration: QueueDeclaration,
    #[serde(flatten)]
    layers: Layers,
    /// The arguments that are in force, under its policies and overrides.
    effective_arguments: Option<Table>,
    exclusive: bool,
    node: &'static str,
    state: &'static str,
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    consumers: u64,
}

impl Row for Queue {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.name, ""]
    }

    fn figure(&self, field: &str) -> Option<u64> {
        match field {
            "messages" => Some(self.messages),
            "messages_ready" => Some(self.messages_ready),
            "messages_unacknowledged" => Some(self.messages_unacknowledged),
            "consumers" => Some(self.consumers),
            _ => None,
        }
    }
}

impl From<QueueFacts> for Queue {
    fn from(facts: QueueFacts) -> Self {
        let in_force = facts.tuning.as_ref().map_or(&facts.settings, |tuning| &tuning.in_force);
        Self {
            vhost: facts.vhost.to_string(),
            name: facts.name.to_string(),
            kind: facts.settings.kind.name(),
            declaration: QueueDeclaration::of(&facts.settings),
            layers: Layers::of(facts.tuning.as_deref()),
            effective_arguments: QueueDeclaration::of(in_force).arguments,
            exclusive: facts.settings.exclusive,
            node: NODE,
            state: "running",
            messages: facts.ready + facts.unacknowledged,
            messages_ready: facts.ready,
            messages_unacknowledged: facts.unacknowledged,
            consumers: facts.consumers,
        }
    }
}

impl QueueDeclaration {
    pub fn of(settings: &QueueSettings) -> Self {
        let (age_ms, max_bytes) = match settings.kind {
            QueueKind::Stream(retention) => (retention.age_ms, retention.bytes),
            _ => (None, settings.max_bytes),
        };
        let overflow = (settings.overflow != Overflow::DropHead).then(|| settings.overflow.name());
        let dead_letter_key = settings.dead_letter_subject.as_deref().map(swapped);
        let arguments = present([
            ("x-queue-type", json!(settings.kind.name())),
            ("x-message-ttl", json!(settings.message_ttl_ms)),
            ("x-expires", json!(settings.expires_ms)),
            ("x-max-length", json!(settings.max_length)),
            ("x-max-length-bytes", json!(max_bytes)),
            ("x-max-age", json!(age_ms.map(|ms| format!("{}s", ms.div_ceil(1000))))),
            ("x-overflow", json!(overflow)),
            ("x-dead-letter-exchange", json!(settings.dead_letter_exchange)),
            ("x-dead-letter-routing-key", json!(dead_letter_key)),
            ("x-max-priority", json!(Some(settings.max_priority).filter(|&most| most > 0))),
            ("x-delivery-limit", json!(settings.delivery_limit)),
            ("x-single-active-consumer", json!(settings.single_active_consumer.then_some(true))),
            ("x-consumer-timeout", json!(settings.consumer_timeout_ms)),
            ("x-retry", json!(settings.retry)),
            ("x-durability", json!(settings.durability)),
        ]);
        Self {
            durable: settings.durable,
            auto_delete: settings.auto_delete,
            arguments: Some(arguments),
        }
    }

    pub fn request(self, name: String) -> Outcome<Request> {
        let arguments = encode_table(&self.arguments.unwrap_or_default())?;
        let settings =
            management::queue_settings(&name, [self.durable, self.auto_delete], &arguments);
        let settings = Some(settings.map_err(Fault::invalid)?);
        Ok(Request::Topology(TopologyRequest::DeclareQueue { name, generated: false, settings }))
    }
}

async fn list(mut call: Call) -> Outcome<Listing<Queue>> {
    call.list::<QueueFacts, _>().await
}

async fn show(mut call: Call) -> Outcome<Json<Queue>> {
    call.show::<QueueFacts, _>().await
}

async fn declare(mut call: Call, declaration: QueueDeclaration) -> Outcome<Done> {
    let is_new = call.find::<QueueFacts>().await?.is_none();
    call.ask(declaration.request(call.part("name"))?).await?;
    Ok(Done::put(is_new))
}

async fn delete(mut call: Call) -> Outcome<Done> {
    call.require::<QueueFacts>().await?;
    let (if_unused, if_empty) = (call.flag("if-unused")?, call.flag("if-empty")?);
    let request = TopologyRequest::DeleteQueue { name: call.part("name"), if_unused, if_empty };
    call.ask(Request::Topology(request)).await.map(|_| Done::Changed)
}

async fn purge(mut call: Call) -> Outcome<Done> {
    let request = TopologyRequest::Purge { name: call.part("name") };
    call.ask(Request::Topology(request)).await.map(|_| Done::Changed)
}
