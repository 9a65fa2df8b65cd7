//! Bindings.

use braidmq_amqp::management;
use braidmq_model::subject::swapped;
use braidmq_model::{Destination, Properties, Request, TopologyRequest};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::exchanges;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::{Table, encode_table, show_table};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::inspect::{BindingFacts, ExchangeFacts, QueueFacts, Scope};

/// What is escaped in a `properties_key`, where `~` comes before the hash of the arguments.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/bindings", "Bindings", list);
    routes.add("GET /api/bindings/{vhost}", "The bindings of a virtual host", list);
    routes.add("GET /api/queues/{vhost}/{name}/bindings", "The bindings to a queue", of_queue);
    let exchange = "GET /api/exchanges/{vhost}/{name}/bindings";
    routes.add(&format!("{exchange}/source"), "The bindings out of an exchange", out_of_exchange);
    routes.add(&format!("{exchange}/destination"), "The bindings to an exchange", into_exchange);
    for to in ["q/{queue}", "e/{exchange}"] {
        let path = format!("/api/bindings/{{vhost}}/e/{{source}}/{to}");
        routes.add(&format!("GET {path}"), "The bindings between two things", between);
        routes.add_json(&format!("POST {path}"), "Adds a binding", bind);
        routes.add(&format!("GET {path}/{{properties_key}}"), "A binding", show);
        routes.add(&format!("DELETE {path}/{{properties_key}}"), "Removes a binding", unbind);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Queue,
    Exchange,
}

/// Which messages a binding takes.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Selection {
    #[serde(default)]
    routing_key: Option<String>,
    #[serde(default)]
    arguments: Option<Table>,
}

/// A binding.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Binding {
    #[serde(default)]
    pub vhost: String,
    pub source: String,
    pub destination: String,
    destination_type: DestinationType,
    #[serde(flatten)]
    selection: Selection,
    /// Tells it from the other bindings between the same two.
    #[serde(default)]
    properties_key: String,
}

impl Row for Binding {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.source, &self.destination]
    }

    fn aliases(&self) -> impl Iterator<Item = &str> {
        [self.destination.as_str()].into_iter().chain(self.selection.routing_key.as_deref())
    }

    fn tie_breaker(&self) -> &str {
        &self.properties_key
    }
}

impl From<BindingFacts> for Binding {
    fn from(BindingFacts { vhost, binding, .. }: BindingFacts) -> Self {
        let properties_key = properties_key(&binding);
        let (destination_type, destination) = match binding.destination {
            Destination::Queue(name) => (DestinationType::Queue, name),
            Destination::Exchange(name) => (DestinationType::Exchange, name),
        };
        let arguments = Properties::new(&binding.arguments).map(|it| (it.name, it.value));
        let selection = Selection {
            routing_key: Some(swapped(&binding.key)),
            arguments: Some(show_table(arguments)),
        };
        let (vhost, source) = (vhost.to_string(), binding.source);
        Self { vhost, source, destination, destination_type, selection, properties_key }
    }
}

impl Binding {
    pub fn request(self) -> Outcome<Request> {
        let destination = match self.destination_type {
            DestinationType::Queue => Destination::Queue(self.destination),
            DestinationType::Exchange => Destination::Exchange(self.destination),
        };
        Ok(Request::Topology(TopologyRequest::Bind(self.selection.bind(self.source, destination)?)))
    }
}

impl Selection {
    fn bind(self, source: String, destination: Destination) -> Outcome<braidmq_model::Binding> {
        let arguments = encode_table(&self.arguments.unwrap_or_default())?;
        let read = management::binding(&source, &self.routing_key.unwrap_or_default(), &arguments);
        let (key, arguments) = read.map_err(Fault::invalid)?;
        Ok(braidmq_model::Binding { source, destination, key, arguments })
    }
}

fn properties_key(binding: &braidmq_model::Binding) -> String {
    let key = utf8_percent_encode(&swapped(&binding.key), ESCAPED).to_string();
    match (key.as_str(), binding.arguments.as_slice()) {
        ("", []) => "~".into(),
        (_, []) => key,
        (_, arguments) => format!("{key}~{:016x}", xxh3_64(arguments)),
    }
}

/// The binding that every queue has from the default exchange.
fn implicit(QueueFacts { vhost, name, .. }: QueueFacts) -> Binding {
    let binding = braidmq_model::Binding {
        source: String::new(),
        destination: Destination::Queue(name.to_string()),
        key: swapped(&name),
        arguments: Vec::new(),
    };
    BindingFacts { vhost, binding, durable: false }.into()
}

async fn matching(
    call: &mut Call,
    wanted: impl Fn(&braidmq_model::Binding) -> bool + Clone + Send + 'static,
) -> Outcome<Vec<BindingFacts>> {
    let scope = Scope { name: None, ..call.scope().await? };
    let keep = move |found: &mut Vec<_>, facts: BindingFacts| {
        found.extend(Some(facts).filter(|facts| wanted(&facts.binding)));
    };
    call.fold(&scope, Vec::new(), keep).await
}

async fn list(mut call: Call) -> Outcome<Listing<Binding>> {
    let (listing, scope) = (call.list::<BindingFacts, _>().await?, call.scope().await?);
    call.fold(&scope, listing, |listing, queue| listing.push(implicit(queue))).await
}

async fn of_queue(mut call: Call) -> Outcome<Listing<Binding>> {
    let (queue, to) = (call.require().await?, Destination::Queue(call.part("name")));
    let found = matching(&mut call, move |binding| binding.destination == to).await?;
    let mut listing = Listing::of(&call, found).await?;
    listing.push(implicit(queue));
    Ok(listing)
}

async fn out_of_exchange(mut call: Call) -> Outcome<Listing<Binding>> {
    let source = exchanges::named(call.part("name"));
    if source.is_empty() {
        let (scope, listing) = (Scope { name: None, ..call.scope().await? }, Listing::new(&call)?);
        return call.fold(&scope, listing, |listing, queue| listing.push(implicit(queue))).await;
    }
    call.require::<ExchangeFacts>().await?;
    let (scope, listing) = (Scope { name: None, ..call.scope().await? }, Listing::new(&call)?);
    let add = move |listing: &mut Listing<_>, facts: BindingFacts| {
        if facts.binding.source == source {
            listing.push(facts.into());
        }
    };
    call.fold(&scope, listing, add).await
}

async fn into_exchange(mut call: Call) -> Outcome<Listing<Binding>> {
    let to = Destination::Exchange(call.part("name"));
    let found = matching(&mut call, move |binding| binding.destination == to).await?;
    Listing::of(&call, found).await
}

fn ends(call: &Call) -> (String, Destination) {
    let to_exchange = || Destination::Exchange(exchanges::named(call.part("exchange")));
    let destination = call.segment("queue").map_or_else(to_exchange, Destination::Queue);
    (exchanges::named(call.part("source")), destination)
}

async fn joining(call: &mut Call) -> Outcome<Vec<BindingFacts>> {
    let (source, to) = ends(call);
    matching(call, move |binding| binding.source == source && binding.destination == to).await
}

async fn between(mut call: Call) -> Outcome<Listing<Binding>> {
    let found = joining(&mut call).await?;
    Listing::of(&call, found).await
}

/// Many tools put a plain routing key where its `properties_key` belongs.
async fn one(call: &mut Call) -> Outcome<BindingFacts> {
    let (mut found, wanted) = (joining(call).await?, call.part("properties_key"));
    let key = swapped(&wanted);
    let place = (found.iter().position(|it| properties_key(&it.binding) == wanted)).or_else(|| {
        found.iter().position(|it| it.binding.key == key && it.binding.arguments.is_empty())
    });
    place.map(|place| found.swap_remove(place)).ok_or_else(|| Fault::missing("binding", &wanted))
}

async fn show(mut call: Call) -> Outcome<Json<Binding>> {
    Ok(Json(one(&mut call).await?.into()))
}

async fn bind(mut call: Call, selection: Selection) -> Outcome<Done> {
    let (source, destination) = ends(&call);
    let binding = selection.bind(source, destination)?;
    let (Destination::Queue(name) | Destination::Exchange(name)) = &binding.destination;
    let [name, key] =
        [name, &properties_key(&binding)].map(|it| utf8_percent_encode(it, ESCAPED).to_string());
    call.ask(Request::Topology(TopologyRequest::Bind(binding))).await?;
    Ok(Done::CreatedAt(format!("{name}/{key}")))
}

async fn unbind(mut call: Call) -> Outcome<Done> {
    let binding = one(&mut call).await?.binding;
    call.ask(Request::Topology(TopologyRequest::Unbind(binding))).await.map(|_| Done::Changed)
}
