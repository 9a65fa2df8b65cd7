//! Bridges, and RabbitMQ's paths for those that were made as shovels.

use std::sync::Arc;

use braidmq_model::{BridgeRequest, Reply, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::admin::call::{Call, Tag};
use crate::admin::fault::{Fault, Outcome};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::bridge::{Board, Definition, State, Status, shovel};
use crate::engine::inspect::BridgeFacts;

/// The component under which RabbitMQ keeps shovels among its parameters.
pub const SHOVEL: &str = "shovel";

pub fn add(routes: &mut Routes) {
    routes.tag = Tag::Monitoring;
    routes.add("GET /api/bridges", "All bridges", list);
    routes.add("GET /api/bridges/{vhost}", "The bridges of a virtual host", list);
    routes.add("GET /api/bridges/{vhost}/{name}", "One bridge", show);
    routes.add("GET /api/shovels", "The states of all shovels", states);
    routes.add("GET /api/shovels/{vhost}", "The states of a virtual host's shovels", states);
    routes.add("GET /api/parameters/shovel", "All shovels", shovels);
    routes.add("GET /api/parameters/shovel/{vhost}", "The shovels of a virtual host", shovels);
    routes.add("GET /api/parameters/shovel/{vhost}/{name}", "One shovel", show_shovel);
    routes.tag = Tag::Administrator;
    routes.add_json("PUT /api/bridges/{vhost}/{name}", "Makes or replaces a bridge", put);
    routes.add("DELETE /api/bridges/{vhost}/{name}", "Deletes a bridge", delete);
    routes.add("POST /api/bridges/{vhost}/{name}/pause", "Pauses a bridge", pause::<true>);
    routes.add("POST /api/bridges/{vhost}/{name}/resume", "Resumes a bridge", pause::<false>);
    let summary = "Makes or replaces a bridge, given as a shovel";
    routes.add_json("PUT /api/parameters/shovel/{vhost}/{name}", summary, put_shovel);
    routes.add("DELETE /api/parameters/shovel/{vhost}/{name}", "Deletes a shovel", delete_shovel);
}

/// A definition that is yet to be read. serde's own faults would quote its secrets.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Definition")]
pub struct Given(pub Value);

impl Given {
    /// An entry of exported definitions.
    pub fn exported(BridgeFacts { vhost, name, stored, .. }: &BridgeFacts) -> Self {
        let mut value = serde_json::json!(stored.definition.shown());
        (value["vhost"], value["name"]) = (vhost.to_string().into(), name.to_string().into());
        Self(value)
    }

    pub fn request(self, name: String) -> Outcome<Request> {
        Ok(Definition::from_json(self.0).map_err(Fault::invalid)?.request(name, None, false))
    }
}

pub fn shovel_request(vhost: &str, name: String, value: Value) -> Outcome<Request> {
    let (definition, shown) = shovel::convert(vhost, value).map_err(Fault::invalid)?;
    Ok(definition.request(name, Some(shown), false))
}

/// A bridge, without its passwords and key.
#[derive(Serialize, JsonSchema)]
struct Bridge {
    vhost: String,
    name: String,
    /// Tells it from the bridges of other brokers.
    id: String,
    /// The user whose permissions it has.
    owner: Option<String>,
    /// Whether it comes from the file of bridges.
    from_file: bool,
    #[serde(flatten)]
    definition: Definition,
    status: Status,
}

impl Bridge {
    fn of(call: &Call, facts: &BridgeFacts) -> Self {
        let BridgeFacts { vhost, name, stored, .. } = facts;
        Self {
            vhost: vhost.to_string(),
            name: name.to_string(),
            id: stored.shown_id(),
            owner: stored.owner.as_ref().map(|owner| owner.name.to_string()),
            from_file: stored.from_file,
            definition: stored.definition.shown(),
            status: call.admin.bridges.status(facts),
        }
    }
}

/// A shovel as it was given, without its passwords.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Shovel {
    #[serde(default)]
    vhost: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    component: String,
    value: Value,
}

impl Shovel {
    fn of(BridgeFacts { vhost, name, stored, .. }: &BridgeFacts) -> Option<Self> {
        let value = serde_json::from_str(stored.shovel.as_ref()?).ok()?;
        let (vhost, name) = (vhost.to_string(), name.to_string());
        Some(Self { vhost, name, component: SHOVEL.into(), value })
    }
}

/// How a shovel fares.
#[derive(Serialize, JsonSchema)]
struct ShovelState {
    vhost: String,
    name: String,
    node: &'static str,
    /// Always `dynamic`.
    r#type: &'static str,
    /// `starting`, `running`, or `terminated` after a failure or while it is paused.
    state: &'static str,
    /// `running` or `blocked`, while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_status: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    forwarded: u64,
    pending: u64,
}

impl ShovelState {
    fn of(Bridge { vhost, name, status, .. }: Bridge) -> Self {
        let (state, blocked_status, reason) = match (status.state, status.last_error) {
            (State::Running, _) => ("running", Some("running"), None),
            (State::Blocked, _) => ("running", Some("blocked"), None),
            (State::Paused, _) => ("terminated", None, Some("it is paused".into())),
            (State::Connecting, None) => ("starting", None, None),
            (State::Connecting, Some(error)) => ("terminated", None, Some(error.text)),
        };
        let figures = status.out.or(status.inward).unwrap_or_default();
        let (node, forwarded, pending) = (super::NODE, figures.forwarded, figures.lag);
        Self {
            vhost,
            name,
            node,
            r#type: "dynamic",
            state,
            blocked_status,
            reason,
            forwarded,
            pending,
        }
    }
}

macro_rules! rows {
    ($($row:ident),*) => {$(
        impl Row for $row {
            fn key(&self) -> [&str; 3] {
                [&self.vhost, &self.name, ""]
            }
        }
    )*};
}

rows!(Bridge, Shovel, ShovelState);

async fn listed<R: Row>(
    mut call: Call,
    row: fn(&Call, &BridgeFacts) -> Option<R>,
) -> Outcome<Listing<R>> {
    let scope = call.scope().await?;
    let found = call.collect::<BridgeFacts>(&scope).await?;
    let rows: Vec<R> = found.iter().filter_map(|facts| row(&call, facts)).collect();
    Listing::of(&call, rows).await
}

async fn list(call: Call) -> Outcome<Listing<Bridge>> {
    listed(call, |call, facts| Some(Bridge::of(call, facts))).await
}

async fn shovels(call: Call) -> Outcome<Listing<Shovel>> {
    listed(call, |_, facts| Shovel::of(facts)).await
}

async fn states(call: Call) -> Outcome<Listing<ShovelState>> {
    listed(call, |call, facts| {
        facts.stored.shovel.as_ref().map(|_| ShovelState::of(Bridge::of(call, facts)))
    })
    .await
}

async fn show(mut call: Call) -> Outcome<Json<Bridge>> {
    let facts = call.require().await?;
    Ok(Json(Bridge::of(&call, &facts)))
}

async fn shovel_named(call: &mut Call) -> Outcome<Shovel> {
    let found = call.find().await?.as_ref().and_then(Shovel::of);
    found.ok_or_else(|| Fault::missing(SHOVEL, &call.part("name")))
}

async fn show_shovel(mut call: Call) -> Outcome<Json<Shovel>> {
    shovel_named(&mut call).await.map(Json)
}

/// The file would undo a change to one of its bridges.
pub fn check_changeable(call: &Call, facts: &BridgeFacts) -> Outcome<()> {
    match facts.stored.from_file && call.admin.bridges.has_file {
        true => Err(Fault::invalid(format!("bridge '{}' is changed in its file", facts.name))),
        false => Ok(()),
    }
}

/// Runs `work`, which may change bridges, and returns once they have stopped doing what they did
/// before. Both happen even if the caller leaves, and the second even if `work` fails halfway.
pub async fn put_in_force<T: Send + 'static>(
    board: Arc<Board>,
    work: impl Future<Output = Outcome<T>> + Send + 'static,
) -> Outcome<T> {
    let changing = tokio::spawn(async move {
        let outcome = work.await;
        board.refresh().await;
        outcome
    });
    changing.await.map_err(|_| Fault::stopping())?
}

async fn change(mut call: Call, request: Request) -> Outcome<Done> {
    call.find().await?.iter().try_for_each(|facts| check_changeable(&call, facts))?;
    let board = call.admin.bridges.clone();
    let reply = put_in_force(board, async move { call.ask(request).await }).await?;
    Ok(Done::put(reply == Reply::Put { created: true }))
}

async fn put(call: Call, given: Given) -> Outcome<Done> {
    let request = given.request(call.part("name"))?;
    change(call, request).await
}

async fn put_shovel(call: Call, Shovel { value, .. }: Shovel) -> Outcome<Done> {
    let request = shovel_request(&call.part("vhost"), call.part("name"), value)?;
    change(call, request).await
}

async fn pause<const PAUSED: bool>(call: Call) -> Outcome<Done> {
    let request = Request::Bridge(BridgeRequest::Pause(call.part("name"), PAUSED));
    change(call, request).await
}

async fn delete(call: Call) -> Outcome<Done> {
    let request = Request::Bridge(BridgeRequest::Delete(call.part("name")));
    change(call, request).await
}

async fn delete_shovel(mut call: Call) -> Outcome<Done> {
    shovel_named(&mut call).await?;
    delete(call).await
}
