//! Looking at messages: in queues and topics, among dead letters, and retained. None of it is a
//! delivery.

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_amqp::management;
use braidmq_model::subject::swapped;
use braidmq_model::{
    Address, Browsed, Found, Key, MessageId, OversightRequest, Query, Reply, Request, Timestamp,
    TopicRequest, subject,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::groups;
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::{self, Table};
use crate::admin::listing::Run;
use crate::admin::output::Json;
use crate::admin::routes::Routes;
use crate::engine::limits::FOUND_BYTES;

const SHOWN_BYTES: usize = 64 << 10;

pub fn add(routes: &mut Routes) {
    let paged = "after&limit&truncate";
    let (queue, topic) = ("/api/queues/{vhost}/{name}", "/api/topics/{vhost}/{name}");
    routes.add(&format!("GET {queue}/messages?{paged}"), "The messages that wait", of_queue);
    routes.add(&format!("GET {topic}/messages?id&key&{paged}"), "A topic's messages", of_topic);
    routes.add(&format!("GET {}/dead-letters?{paged}", groups::PATH), "Dead letters", dead_letters);
    routes.add(
        &format!("GET /api/retained/{{vhost}}?filter&{paged}"),
        "Retained messages",
        retained,
    );
}

/// All of a message but its body.
#[derive(Serialize, JsonSchema)]
pub struct Head {
    /// The broker's id for it.
    id: u64,
    /// When it came in, in milliseconds since 1970.
    time: u64,
    /// Its MQTT topic.
    subject: String,
    exchange: String,
    routing_key: String,
    key: Option<String>,
    tag: Option<String>,
    qos: u8,
    /// As an AMQP consumer would get them.
    properties: Table,
}

/// A message.
#[derive(Serialize, JsonSchema)]
pub struct Message {
    #[serde(flatten)]
    head: Head,
    /// Which of its topic's queues holds it, or its priority.
    queue: u8,
    offset: u64,
    redelivered: bool,
    /// The start of its body.
    payload: String,
    /// `string` or `base64`.
    payload_encoding: &'static str,
    /// The size of the whole body.
    payload_bytes: usize,
}

/// How bodies are shown.
#[derive(Clone, Copy)]
pub struct Style {
    pub most_bytes: usize,
    pub always_base64: bool,
    pub now: Timestamp,
}

impl Head {
    pub fn new(id: MessageId, message: braidmq_model::Message<'_>, now: Timestamp) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let own = |key| message.properties().get(key).map(|value| text(value.bytes));
        let mut properties = Table::new();
        management::show(message, now, |name, value| {
            properties.insert(name.into(), fields::show(value));
        });
        let subject = text(message.subject());
        Self {
            id: id.0,
            time: message.time().0,
            exchange: match message.address() {
                Address::Exchange(name) => text(name),
                Address::Subjects | Address::Topic(_) => subject::EXCHANGE.into(),
            },
            routing_key: swapped(&subject),
            subject,
            key: own(Key::MessageKey),
            tag: own(Key::Tag),
            qos: message.qos() as u8,
            properties,
        }
    }
}

impl Style {
    pub fn of(call: &Call) -> Outcome<Self> {
        let most_bytes = call.query("truncate")?.unwrap_or(SHOWN_BYTES);
        Ok(Self { most_bytes, always_base64: false, now: call.now() })
    }

    pub fn show(self, Browsed { found, redelivered }: Browsed) -> Message {
        let message = braidmq_model::Message::new(&found.message);
        let body = message.body();
        let (payload, payload_encoding) = match str::from_utf8(body) {
            Ok(text) if !self.always_base64 => {
                (text[..text.floor_char_boundary(self.most_bytes)].into(), "string")
            }
            _ => (BASE64_STANDARD.encode(&body[..body.len().min(self.most_bytes)]), "base64"),
        };
        Message {
            head: Head::new(found.id, message, self.now),
            queue: found.queue,
            offset: found.offset,
            redelivered,
            payload,
            payload_encoding,
            payload_bytes: body.len(),
        }
    }
}

pub async fn look(call: &mut Call, request: OversightRequest) -> Outcome<Vec<Browsed>> {
    match call.ask(Request::Oversight(request)).await? {
        Reply::Browsed(messages) => Ok(messages),
        other => Err(Fault::unexpected(other)),
    }
}

/// `cursor` names a message's place, if the list can go on from there.
async fn page(
    call: &Call,
    messages: Vec<Browsed>,
    cursor: fn(&Found) -> Option<String>,
) -> Outcome<Json<Run<Message>>> {
    let bytes: usize = messages.iter().map(|it| it.found.message.len()).sum();
    let is_full = messages.len() == call.limit()? as usize || bytes >= FOUND_BYTES;
    let next = messages.last().filter(|_| is_full).and_then(|last| cursor(&last.found));
    let style = Style::of(call)?;
    let items = aside(move || messages.into_iter().map(|it| style.show(it)).collect()).await;
    Ok(Json(Run { items, next }))
}

async fn browse(call: &mut Call, name: String) -> Outcome<Json<Run<Message>>> {
    let after = call.cursor()?;
    let messages =
        look(call, OversightRequest::Browse { name, after, limit: call.limit()? }).await?;
    page(call, messages, |found| Some(format!("{}-{}", found.queue, found.offset))).await
}

async fn of_queue(mut call: Call) -> Outcome<Json<Run<Message>>> {
    let name = call.part("name");
    browse(&mut call, name).await
}

async fn of_topic(mut call: Call) -> Outcome<Json<Run<Message>>> {
    let query = match (call.query("id")?, call.query::<String>("key")?) {
        (None, None) => return of_queue(call).await,
        (Some(id), None) => Query::Id(MessageId(id)),
        (None, Some(key)) => Query::Key(key.into()),
        _ => return Err(Fault::invalid("a look-up is by `id` or by `key`, not both")),
    };
    let request = TopicRequest::Find { topic: call.part("name"), query, limit: call.limit()? };
    match call.ask(Request::Topic(request)).await? {
        Reply::Found(found) => {
            let messages = found.into_iter().map(|found| Browsed { found, redelivered: false });
            page(&call, messages.collect(), |_| None).await
        }
        other => Err(Fault::unexpected(other)),
    }
}

async fn dead_letters(mut call: Call) -> Outcome<Json<Run<Message>>> {
    let group = groups::require(&mut call).await?;
    if group.dead_letters == 0 {
        return Ok(Json(Run { items: Vec::new(), next: None }));
    }
    browse(&mut call, group.info.name.dead_letter_topic()).await
}

async fn retained(mut call: Call) -> Outcome<Json<Run<Message>>> {
    let request = OversightRequest::Retained {
        filter: call.query("filter")?.unwrap_or_else(|| "#".into()),
        after: call.query::<String>("after")?.map(Vec::from),
        limit: call.limit()?,
    };
    let messages = look(&mut call, request).await?;
    let subject = |found: &Found| {
        Some(String::from_utf8_lossy(braidmq_model::Message::new(&found.message).subject()).into())
    };
    page(&call, messages, subject).await
}
