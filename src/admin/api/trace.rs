//! Where a message is.

use braidmq_model::{
    Message, MessageId, Origin, OversightRequest, PlaceKind, Reply, Request, Sought, Standing,
    Timestamp, Traced,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::messages::Head;
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::output::Json;
use crate::admin::routes::Routes;

const USUAL_MESSAGES: u32 = 20;
const MOST_MESSAGES: u32 = 100;

const GONE: &str = "Nothing holds a message with this id. Either all that got it have settled it, \
                    or it was dropped, or there never was one. The broker keeps no record of which.";
const DAMAGED: &str = "The message is damaged on disk, so only its places are known.";
const FORGOTTEN: &str = "Queues and sessions that are done with it keep no record of it, and a \
                         group forgets the attempts of what it has settled.";
const NAMELESS: &str = "Only MQTT messages name their sender. The property `user_id`, where there \
                        is one, is the login that an AMQP publisher had.";
const MORE: &str = "It has more places than are listed.";
const CUT_SHORT: &str = "Some queues were too long to look through. What is older by key, or came \
                         late from a timer, a transaction or a death, may be missing.";
const LIMITED: &str = "What you may not read, and other users' clients unless you monitor them, \
                       are left out.";
const KEYS: &str = "A key is found only in native topics, their dead letters and undecided \
                    transactions, so not while its message waits for a timer.";

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/trace/{vhost}?id&key&topic&limit", "Where a message is", trace);
}

/// The messages that were found, newest first.
#[derive(Serialize, JsonSchema)]
struct Traces {
    items: Vec<Trace>,
    /// What the search could not cover.
    notes: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
struct Trace {
    id: u64,
    message: Option<Sent>,
    places: Vec<Place>,
    /// What is no longer known.
    notes: Vec<&'static str>,
}

/// A message as it came in.
#[derive(Serialize, JsonSchema)]
struct Sent {
    #[serde(flatten)]
    head: Head,
    /// `mqtt`, `amqp`, `native` or `broker`.
    protocol: &'static str,
    /// The MQTT client id of its publisher.
    sender: Option<String>,
    payload_bytes: u32,
    traceparent: Option<String>,
}

/// One thing that holds a message.
#[derive(Serialize, JsonSchema)]
struct Place {
    #[schemars(with = "String")]
    kind: PlaceKind,
    name: String,
    /// The group, or the session's client id.
    reader: Option<String>,
    queue: Option<u8>,
    offset: Option<u64>,
    #[schemars(with = "String")]
    state: Standing,
    /// How many deliveries have failed, where that is counted.
    attempts: Option<u32>,
    /// When it came there.
    time: Option<u64>,
    /// When its retry or its timer is due, or its lease runs out.
    until: Option<u64>,
    /// The client id or the connection that has it.
    holder: Option<String>,
    /// Why it died.
    detail: Option<String>,
}

impl From<braidmq_model::Place> for Place {
    fn from(place: braidmq_model::Place) -> Self {
        let braidmq_model::Place { kind, name, reader, state, attempts, holder, detail, .. } =
            place;
        let ((queue, offset), [time, until]) =
            (place.slot.unzip(), [place.time, place.until].map(|it| it.map(|time| time.0)));
        Self { kind, name, reader, queue, offset, state, attempts, time, until, holder, detail }
    }
}

fn those_that_hold<const COUNT: usize>(notes: [(bool, &'static str); COUNT]) -> Vec<&'static str> {
    notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
}

impl Trace {
    fn new(trace: braidmq_model::Trace, is_whole: bool, now: Timestamp) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let head = trace.head.as_deref().map(Message::new);
        let message = head.map(|head| Sent {
            head: Head::new(trace.id, head, now),
            protocol: ["mqtt", "amqp", "native", "broker"][head.origin() as usize],
            sender: Some(text(head.sender())).filter(|sender| !sender.is_empty()),
            payload_bytes: trace.body_length,
            traceparent: head.properties().header("traceparent").map(|value| text(value.bytes)),
        });
        let is_held = !trace.places.is_empty();
        let notes = those_that_hold([
            (!is_held && is_whole, GONE),
            (!is_held && !is_whole, "It was not found in what was looked through."),
            (is_held && head.is_none(), DAMAGED),
            (head.is_some_and(|it| matches!(it.origin(), Origin::Amqp | Origin::Native)), NAMELESS),
            (trace.has_more, MORE),
            (is_held, FORGOTTEN),
        ]);
        let places = trace.places.into_iter().map(Place::from).collect();
        Self { id: trace.id.0, message, places, notes }
    }
}

async fn trace(mut call: Call) -> Outcome<Json<Traces>> {
    let limit = call.query("limit")?.unwrap_or(USUAL_MESSAGES);
    if !(1..=MOST_MESSAGES).contains(&limit) {
        return Err(Fault::invalid(format!("the parameter 'limit' is from 1 to {MOST_MESSAGES}")));
    }
    let sought = match (call.query("id")?, call.query::<String>("key")?) {
        (Some(id), None) => Sought::Id(MessageId(id)),
        (None, Some(key)) => Sought::Key { key: key.into(), topic: call.query("topic")?, limit },
        _ => return Err(Fault::invalid("a trace is either by `id` or by `key`")),
    };
    let (admin, is_by_key) = (call.admin.clone(), matches!(sought, Sought::Key { .. }));
    let _turn = admin.traces.acquire().await;
    let Traced { messages, is_cut_short, is_limited } =
        match call.ask(Request::Oversight(OversightRequest::Trace(sought))).await? {
            Reply::Traced(traced) => traced,
            other => return Err(Fault::unexpected(other)),
        };
    let (is_whole, now) = (!is_cut_short && !is_limited, call.now());
    let notes = those_that_hold([
        (is_cut_short, CUT_SHORT),
        (is_limited, LIMITED),
        (is_by_key && messages.is_empty(), KEYS),
    ]);
    let show = move |trace| Trace::new(trace, is_whole, now);
    Ok(Json(Traces { items: aside(move || messages.into_iter().map(show).collect()).await, notes }))
}
