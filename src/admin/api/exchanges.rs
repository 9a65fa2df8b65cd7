//! Exchanges.

use std::sync::Arc;

use braidmq_amqp::management;
use braidmq_model::{ExchangeSettings, Request, TopologyRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::overrides::Applied;
use super::yes;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::{Table, encode_table, present};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::inspect::ExchangeFacts;

/// What a path calls the exchange with the empty name.
const DEFAULT: &str = "amq.default";

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/exchanges", "Exchanges", list);
    routes.add("GET /api/exchanges/{vhost}", "The exchanges of a virtual host", list);
    routes.add("GET /api/exchanges/{vhost}/{name}", "An exchange", show);
    routes.add_json("PUT /api/exchanges/{vhost}/{name}", "Declares an exchange", declare);
    routes.add("DELETE /api/exchanges/{vhost}/{name}?if-unused", "Deletes an exchange", delete);
}

/// The exchange that a part of a path stands for.
pub fn named(part: String) -> String {
    if part == DEFAULT { String::new() } else { part }
}

/// The settings of an exchange, as AMQP declares them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExchangeDeclaration {
    /// `direct`, `fanout`, `topic`, `headers`, `x-consistent-hash` or `x-delayed-message`.
    #[serde(rename = "type")]
    kind: String,
    #[serde(default = "yes")]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    internal: bool,
    #[serde(default)]
    arguments: Option<Table>,
}

/// An exchange.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    #[serde(default)]
    pub vhost: String,
    pub name: String,
    #[serde(flatten)]
    pub declaration: ExchangeDeclaration,
}

/// An exchange, with its policy.
#[derive(Serialize, JsonSchema)]
struct ExchangeInUse {
    #[serde(flatten)]
    exchange: Exchange,
    #[serde(flatten)]
    applied: Applied,
}

impl Row for ExchangeInUse {
    fn key(&self) -> [&str; 3] {
        [&self.exchange.vhost, &self.exchange.name, ""]
    }
}

impl From<ExchangeFacts> for ExchangeInUse {
    fn from(facts: ExchangeFacts) -> Self {
        Self { applied: Applied::of(facts.tuning.as_deref()), exchange: facts.into() }
    }
}

impl From<ExchangeFacts> for Exchange {
    fn from(ExchangeFacts { vhost, name, settings, .. }: ExchangeFacts) -> Self {
        let ExchangeSettings { delayed, durable, auto_delete, internal, .. } = settings;
        let kind = settings.type_name().into();
        let arguments = Some(present([
            ("alternate-exchange", json!(settings.alternate)),
            ("hash-header", json!(settings.hash_header)),
            ("x-delayed-type", json!(delayed.then_some(settings.kind.name()))),
        ]));
        let declaration = ExchangeDeclaration { kind, durable, auto_delete, internal, arguments };
        Self { vhost: vhost.to_string(), name: name.to_string(), declaration }
    }
}

impl ExchangeDeclaration {
    pub fn request(self, name: String) -> Outcome<Request> {
        let arguments = encode_table(&self.arguments.unwrap_or_default())?;
        let flags = [self.durable, self.auto_delete, self.internal];
        let settings = management::exchange_settings(&name, &self.kind, flags, &arguments);
        let settings = Some(settings.map_err(Fault::invalid)?);
        Ok(Request::Topology(TopologyRequest::DeclareExchange { name, settings }))
    }
}

fn default_exchange(vhost: &str) -> ExchangeInUse {
    let settings = ExchangeSettings { durable: true, ..ExchangeSettings::default() };
    ExchangeFacts { vhost: vhost.into(), name: Arc::default(), settings, tuning: None }.into()
}

async fn list(mut call: Call) -> Outcome<Listing<ExchangeInUse>> {
    let mut listing = call.list::<ExchangeFacts, _>().await?;
    call.scope().await?.vhosts.iter().for_each(|vhost| listing.push(default_exchange(vhost)));
    Ok(listing)
}

async fn show(mut call: Call) -> Outcome<Json<ExchangeInUse>> {
    if call.part("name") == DEFAULT {
        return call.scope().await.map(|_| Json(default_exchange(&call.part("vhost"))));
    }
    call.show::<ExchangeFacts, _>().await
}

async fn declare(mut call: Call, declaration: ExchangeDeclaration) -> Outcome<Done> {
    let is_new = call.find::<ExchangeFacts>().await?.is_none();
    call.ask(declaration.request(call.part("name"))?).await?;
    Ok(Done::put(is_new))
}

async fn delete(mut call: Call) -> Outcome<Done> {
    call.require::<ExchangeFacts>().await?;
    let (name, if_unused) = (call.part("name"), call.flag("if-unused")?);
    call.ask(Request::Topology(TopologyRequest::DeleteExchange { name, if_unused })).await?;
    Ok(Done::Changed)
}
