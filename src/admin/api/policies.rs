//! Policies and operator policies.

use braidmq_model::{Definition, PolicyKind, Reply, Request, SettingsRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::aside;
use crate::admin::call::{Call, Tag};
use crate::admin::fault::{Fault, Outcome};
use crate::admin::fields::Table;
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::inspect::PolicyFacts;
use crate::policy::{self, APPLY_TO, Origin};

pub fn add(routes: &mut Routes) {
    add_kind::<false>(routes, "policies", Tag::Policymaker);
    add_kind::<true>(routes, "operator-policies", Tag::Administrator);
}

fn add_kind<const OPERATOR: bool>(routes: &mut Routes, word: &str, changer: Tag) {
    let (all, noun) = (format!("/api/{word}"), policy::noun(kind(OPERATOR)));
    let one = format!("{all}/{{vhost}}/{{name}}");
    routes.tag = Tag::Management;
    routes.add(&format!("GET {all}"), &format!("All {word}"), list::<OPERATOR>);
    let summary = format!("The {word} of a virtual host");
    routes.add(&format!("GET {all}/{{vhost}}"), &summary, list::<OPERATOR>);
    routes.add(&format!("GET {one}"), &format!("One {noun}"), show::<OPERATOR>);
    routes.tag = changer;
    routes.add_json(&format!("PUT {one}"), &format!("Sets one {noun}"), put::<OPERATOR>);
    routes.add(&format!("DELETE {one}"), &format!("Deletes one {noun}"), delete::<OPERATOR>);
}

fn kind(is_operators: bool) -> PolicyKind {
    if is_operators { PolicyKind::Operator } else { PolicyKind::Regular }
}

/// Settings for everything whose name matches a pattern.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// In a PUT, the path's counts.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vhost: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// A regular expression. It matches anywhere in a name unless it is anchored.
    pattern: String,
    /// `all` (the default), `exchanges`, `queues`, `classic_queues`, `quorum_queues`, `streams`,
    /// `topics` or `groups`.
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
    /// Of the policies that match, only the highest applies.
    #[serde(default)]
    priority: i64,
    definition: Table,
    /// If a PUT gives it, the change is refused unless the policy has it. A new one has 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

impl Row for Policy {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.name, ""]
    }
}

impl From<PolicyFacts> for Policy {
    fn from(PolicyFacts { vhost, stored }: PolicyFacts) -> Self {
        Self {
            vhost: vhost.to_string(),
            name: stored.policy.name.clone(),
            pattern: stored.policy.pattern.clone(),
            apply_to: Some(policy::word_for(stored.policy.apply_to).into()),
            priority: stored.policy.priority,
            definition: policy::show(&stored.policy.definition),
            version: Some(stored.version),
        }
    }
}

impl Policy {
    /// The request for the keys that can be honoured, and why each of the others cannot.
    pub fn request(self, kind: PolicyKind) -> Outcome<(Request, Vec<String>)> {
        let Self { name, pattern, priority, version, .. } = self;
        let word = self.apply_to.as_deref().unwrap_or("all");
        let Some(&(_, apply_to)) = APPLY_TO.iter().find(|known| known.0 == word) else {
            let words = APPLY_TO.map(|known| known.0).join(", ");
            return Err(Fault::invalid(format!("'apply-to' is one of {words}")));
        };
        let (mut definition, mut faults) = (Definition::new(), Vec::new());
        for (key, value) in self.definition {
            let checked = policy::parse_term(&key, &value).and_then(|term| {
                policy::check_term(&key, &term, Origin::Policy(kind), policy::reach(apply_to))?;
                Ok(term)
            });
            match checked {
                Ok(term) => drop(definition.insert(key, term)),
                Err(fault) => faults.push(fault),
            }
        }
        let policy = braidmq_model::Policy { kind, name, pattern, apply_to, priority, definition };
        Ok((Request::Settings(SettingsRequest::PutPolicy { policy, version }), faults))
    }
}

async fn found(call: &mut Call, kind: PolicyKind) -> Outcome<Vec<PolicyFacts>> {
    let scope = call.scope().await?;
    let mut found = call.collect::<PolicyFacts>(&scope).await?;
    found.retain(|it| it.stored.policy.kind == kind);
    Ok(found)
}

async fn list<const OPERATOR: bool>(mut call: Call) -> Outcome<Listing<Policy>> {
    let found = found(&mut call, kind(OPERATOR)).await?;
    Listing::of(&call, found).await
}

async fn show<const OPERATOR: bool>(mut call: Call) -> Outcome<Json<Policy>> {
    let found = found(&mut call, kind(OPERATOR)).await?.pop();
    let missing = || Fault::missing(policy::noun(kind(OPERATOR)), &call.part("name"));
    found.map(|it| Json(it.into())).ok_or_else(missing)
}

async fn put<const OPERATOR: bool>(mut call: Call, policy: Policy) -> Outcome<Done> {
    let policy = Policy { name: call.part("name"), ..policy };
    let (request, faults) = aside(|| policy.request(kind(OPERATOR))).await?;
    if !faults.is_empty() {
        return Err(Fault::invalid(faults.join(". ")));
    }
    Ok(Done::put(call.ask(request).await? == Reply::Put { created: true }))
}

async fn delete<const OPERATOR: bool>(mut call: Call) -> Outcome<Done> {
    let request = SettingsRequest::DeletePolicy(kind(OPERATOR), call.part("name"));
    call.ask(Request::Settings(request)).await.map(|_| Done::Changed)
}
