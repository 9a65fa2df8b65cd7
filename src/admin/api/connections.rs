//! Connections, their channels, and the consumers on those.

use braidmq_model::{Kind, OversightRequest, Request, Value};
use schemars::JsonSchema;
use serde::Serialize;

use super::NODE;
use crate::access::GUEST;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::{Table, show_table};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::inspect::{ChannelFacts, ClientKind, ConnectionFacts, Scope};

const REASON_BYTES: usize = 200;

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/connections", "Connections", list);
    routes.add("GET /api/vhosts/{vhost}/connections", "The connections of a virtual host", list);
    routes.add("GET /api/connections/{name}", "A connection", show);
    routes.add("DELETE /api/connections/{name}", "Ends a connection; see X-Reason", close);
    routes.add("GET /api/channels", "Channels", channels);
    routes.add("GET /api/vhosts/{vhost}/channels", "The channels of a virtual host", channels);
    routes.add("GET /api/connections/{name}/channels", "The channels of a connection", channels);
    routes.add("GET /api/channels/{channel}", "A channel", channel);
    routes.add("GET /api/consumers", "Consumers", consumers);
    routes.add("GET /api/consumers/{vhost}", "The consumers of a virtual host", consumers);
}

/// Where a connection comes from.
#[derive(Clone, Serialize, JsonSchema)]
struct Endpoint {
    name: String,
    peer_host: Option<String>,
    peer_port: Option<u16>,
}

/// A connection of any protocol. In gRPC each producer and consumer counts as one.
#[derive(Serialize, JsonSchema)]
struct Connection {
    #[serde(flatten)]
    endpoint: Endpoint,
    vhost: String,
    user: String,
    /// `MQTT`, `AMQP 0-9-1` or `gRPC`.
    protocol: &'static str,
    /// Its MQTT session.
    client_id: Option<String>,
    /// What an AMQP client says of itself in text, such as its `connection_name`.
    client_properties: Table,
    /// In milliseconds since 1970.
    connected_at: u64,
    channels: usize,
    node: &'static str,
    /// `running`; `flow` while a rate limit paces it; `blocked` while it is held for another cause.
    state: &'static str,
    /// Why its publishes wait, as it was told.
    held_reason: Option<String>,
}

/// A channel.
#[derive(Clone, Serialize, JsonSchema)]
struct Channel {
    name: String,
    number: u16,
    vhost: String,
    user: String,
    connection_details: Endpoint,
    consumer_count: usize,
    messages_unacknowledged: u64,
    prefetch_count: u32,
    global_prefetch_count: u32,
    node: &'static str,
    state: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct QueueName {
    vhost: String,
    name: String,
}

/// A consumer.
#[derive(Serialize, JsonSchema)]
struct Consumer {
    /// The broker's name for it, not the client's.
    consumer_tag: String,
    /// The queue or topic that it reads.
    queue: QueueName,
    /// Its native group.
    group: Option<String>,
    channel_details: Channel,
    ack_required: bool,
    exclusive: bool,
    active: bool,
    prefetch_count: u32,
    messages_unacknowledged: u64,
}

impl Row for Connection {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.endpoint.name, ""]
    }

    fn aliases(&self) -> impl Iterator<Item = &str> {
        let chosen = self.client_properties.get("connection_name").and_then(|it| it.as_str());
        let (client_id, host) = (self.client_id.as_deref(), self.endpoint.peer_host.as_deref());
        [client_id, chosen, host, Some(self.user.as_str())].into_iter().flatten()
    }
}

impl Row for Channel {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.name, ""]
    }
}

impl Row for Consumer {
    fn key(&self) -> [&str; 3] {
        [&self.queue.vhost, &self.queue.name, &self.consumer_tag]
    }
}

impl From<ConnectionFacts> for Connection {
    fn from(facts: ConnectionFacts) -> Self {
        let introduction =
            Value::new(Kind::Table, facts.introduction.as_deref().unwrap_or_default());
        Self {
            endpoint: endpoint(&facts),
            vhost: facts.vhost.to_string(),
            user: user(&facts),
            protocol: match facts.kind {
                ClientKind::Mqtt => "MQTT",
                ClientKind::Amqp => "AMQP 0-9-1",
                ClientKind::Native => "gRPC",
            },
            client_id: facts.client_id.as_deref().map(String::from),
            client_properties: show_table(introduction.fields()),
            connected_at: facts.name.since.0,
            channels: facts.channels.len(),
            node: NODE,
            state: match &facts.hold {
                None => "running",
                Some(hold) if hold.is_pace => "flow",
                Some(_) => "blocked",
            },
            held_reason: facts.hold.as_ref().map(|hold| hold.reason.clone()),
        }
    }
}

fn user(facts: &ConnectionFacts) -> String {
    facts.user.as_deref().unwrap_or(GUEST).into()
}

fn endpoint(facts: &ConnectionFacts) -> Endpoint {
    Endpoint {
        name: facts.name.to_string(),
        peer_host: facts.address.map(|address| address.ip().to_string()),
        peer_port: facts.address.map(|address| address.port()),
    }
}

impl Channel {
    fn new(connection: &ConnectionFacts, facts: &ChannelFacts) -> Self {
        Self {
            name: format!("{} ({})", connection.name, facts.id.0),
            number: facts.id.0,
            vhost: connection.vhost.to_string(),
            user: user(connection),
            connection_details: endpoint(connection),
            consumer_count: facts.consumers.len(),
            messages_unacknowledged: facts.unacknowledged,
            prefetch_count: facts.prefetch,
            global_prefetch_count: facts.shared_prefetch,
            node: NODE,
            state: "running",
        }
    }
}

async fn list(mut call: Call) -> Outcome<Listing<Connection>> {
    call.list::<ConnectionFacts, _>().await
}

async fn show(mut call: Call) -> Outcome<Json<Connection>> {
    call.show::<ConnectionFacts, _>().await
}

async fn close(mut call: Call) -> Outcome<Done> {
    let ConnectionFacts { name, vhost, .. } = call.require().await?;
    let given = call.headers.get("x-reason").and_then(|reason| reason.to_str().ok());
    let reason = given.unwrap_or("an operator closed the connection");
    let request = OversightRequest::Disconnect(name, reason.chars().take(REASON_BYTES).collect());
    call.ask_in(&vhost, Request::Oversight(request)).await.map(|_| Done::Changed)
}

async fn channels(mut call: Call) -> Outcome<Listing<Channel>> {
    if call.segment("name").is_some() {
        call.require::<ConnectionFacts>().await?;
    }
    let (scope, listing) = (call.scope().await?, Listing::new(&call)?);
    let add = |listing: &mut Listing<_>, connection: ConnectionFacts| {
        connection.channels.iter().for_each(|it| listing.push(Channel::new(&connection, it)));
    };
    call.fold(&scope, listing, add).await
}

async fn channel(mut call: Call) -> Outcome<Json<Channel>> {
    let wanted = call.part("channel");
    let scope = Scope { name: wanted.split(' ').next().map(String::from), ..call.scope().await? };
    let found = call.collect::<ConnectionFacts>(&scope).await?;
    let mut channels =
        found.iter().flat_map(|owner| owner.channels.iter().map(|it| Channel::new(owner, it)));
    channels
        .find(|it| it.name == wanted)
        .map(Json)
        .ok_or_else(|| Fault::missing("channel", &wanted))
}

async fn consumers(mut call: Call) -> Outcome<Listing<Consumer>> {
    let (scope, listing) = (call.scope().await?, Listing::new(&call)?);
    call.fold(&scope, listing, add_consumers).await
}

fn add_consumers(listing: &mut Listing<Consumer>, connection: ConnectionFacts) {
    for facts in &connection.channels {
        let channel = Channel::new(&connection, facts);
        for consumer in &facts.consumers {
            listing.push(Consumer {
                consumer_tag: format!("{}.{}.{}", connection.name, channel.number, consumer.id.0),
                queue: QueueName { vhost: channel.vhost.clone(), name: consumer.queue.to_string() },
                group: consumer.group.as_deref().map(String::from),
                channel_details: channel.clone(),
                ack_required: !consumer.no_ack,
                exclusive: consumer.exclusive,
                active: consumer.active,
                prefetch_count: facts.prefetch,
                messages_unacknowledged: consumer.unacknowledged,
            });
        }
    }
}
