//! Definitions: all that is declared, in the layout of RabbitMQ's `definitions.json`.

mod export;
mod import;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::export::export;
use self::import::import;
use super::bindings::Binding;
use super::bridges::Given;
use super::exchanges::Exchange;
use super::groups::GroupOptions;
use super::limits::Limits;
use super::overview::Vhost;
use super::permissions::{Granted, Patterns, Rules};
use super::policies::Policy;
use super::queues::QueueDeclaration;
use super::topics::TopicOptions;
use super::users::UserOptions;
use crate::admin::fields::Table;
use crate::admin::routes::Routes;

/// The component under which RabbitMQ keeps operator policies among its parameters.
const OPERATOR_POLICY: &str = "operator_policy";

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/definitions", "All definitions, without passwords", export);
    routes.add("GET /api/definitions/{vhost}", "The definitions of a virtual host", export);
    routes.add_json("POST /api/definitions", "Imports definitions", import);
    routes.add_json("POST /api/definitions/{vhost}", "Imports into a virtual host", import);
}

/// All that is declared and outlives a restart.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Definitions {
    vhosts: Vec<Vhost>,
    users: Vec<UserDefinition>,
    permissions: Vec<Granted<Patterns>>,
    subject_rules: Vec<Granted<Rules>>,
    policies: Vec<Policy>,
    parameters: Vec<Parameter>,
    exchanges: Vec<Exchange>,
    queues: Vec<QueueDefinition>,
    bindings: Vec<Binding>,
    topics: Vec<TopicDefinition>,
    groups: Vec<GroupDefinition>,
    /// Each with its `vhost` and `name`.
    bridges: Vec<Given>,
    /// Rate limits too.
    quotas: Vec<Limits>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct UserDefinition {
    name: String,
    #[serde(flatten)]
    options: UserOptions,
    #[serde(default, skip_serializing)]
    limits: Option<BTreeMap<String, i64>>,
}

/// One of RabbitMQ's runtime parameters.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Parameter {
    #[serde(default)]
    vhost: String,
    component: String,
    name: String,
    // It may hold a password, so no report quotes one of an unknown component.
    value: Value,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct QueueDefinition {
    #[serde(default)]
    vhost: String,
    name: String,
    #[serde(flatten)]
    declaration: QueueDeclaration,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    overrides: Table,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct TopicDefinition {
    #[serde(default)]
    vhost: String,
    name: String,
    settings: TopicOptions,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    overrides: Table,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct GroupDefinition {
    #[serde(default)]
    vhost: String,
    topic: String,
    name: String,
    settings: GroupOptions,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    overrides: Table,
}
