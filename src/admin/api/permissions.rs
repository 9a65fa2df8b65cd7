//! What each user may do in each virtual host: permissions, and subject rules.

use braidmq_model::{AccessRequest, Grant, GrantName, Permissions, SubjectRule, UserInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;

pub fn add(routes: &mut Routes) {
    add_part::<Patterns>(routes, "permissions");
    add_part::<Rules>(routes, "subject-rules");
}

fn add_part<P: Part>(routes: &mut Routes, word: &str) {
    let (one, kind) = (format!("/api/{word}/{{vhost}}/{{user}}"), P::KIND);
    routes.add(&format!("GET /api/{word}"), &format!("All {kind}"), list::<P>);
    routes.add(&format!("GET /api/users/{{user}}/{word}"), &format!("A user's {kind}"), list::<P>);
    let summary = format!("The {kind} in a virtual host");
    routes.add(&format!("GET /api/vhosts/{{vhost}}/{word}"), &summary, list::<P>);
    routes.add(&format!("GET {one}"), &format!("A user's {kind} in a virtual host"), show::<P>);
    routes.add_json(&format!("PUT {one}"), &format!("Sets {kind}"), put::<P>);
    routes.add(&format!("DELETE {one}"), &format!("Removes {kind}"), delete::<P>);
}

/// One of the two halves of a [`Grant`].
pub trait Part: Serialize + for<'de> Deserialize<'de> + JsonSchema + Send + Sync + 'static {
    const KIND: &str;
    const DELETE: fn(GrantName) -> AccessRequest;

    fn of(grant: &Grant) -> Option<Self>;
    fn put(self, name: GrantName) -> AccessRequest;
}

/// Regular expressions over the names of exchanges, queues and topics.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Patterns {
    configure: String,
    write: String,
    read: String,
}

impl Part for Patterns {
    const KIND: &str = "permissions";
    const DELETE: fn(GrantName) -> AccessRequest = AccessRequest::DeletePermissions;

    fn of(grant: &Grant) -> Option<Self> {
        let Permissions { configure, write, read } = grant.permissions.clone()?;
        Some(Self { configure, write, read })
    }

    fn put(self, name: GrantName) -> AccessRequest {
        let Self { configure, write, read } = self;
        AccessRequest::PutPermissions(name, Permissions { configure, write, read })
    }
}

/// With rules, even with none, a subject that no rule allows is denied.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    rules: Vec<Rule>,
}

/// Allows or denies subjects. A denial wins.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rule {
    allow: bool,
    read: bool,
    write: bool,
    /// An MQTT topic filter, which may hold `${username}` and `${client_id}`.
    filter: String,
}

impl Part for Rules {
    const KIND: &str = "subject rules";
    const DELETE: fn(GrantName) -> AccessRequest = AccessRequest::DeleteSubjectRules;

    fn of(grant: &Grant) -> Option<Self> {
        let rule = |SubjectRule { allow, read, write, filter }| Rule { allow, read, write, filter };
        Some(Self { rules: grant.subject_rules.clone()?.into_iter().map(rule).collect() })
    }

    fn put(self, name: GrantName) -> AccessRequest {
        let rule = |Rule { allow, read, write, filter }| SubjectRule { allow, read, write, filter };
        AccessRequest::PutSubjectRules(name, self.rules.into_iter().map(rule).collect())
    }
}

/// What one user has in one virtual host.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Granted{P}")]
pub struct Granted<P> {
    pub user: String,
    pub vhost: String,
    #[serde(flatten)]
    pub part: P,
}

impl<P: Part> Row for Granted<P> {
    fn key(&self) -> [&str; 3] {
        [&self.vhost, &self.user, ""]
    }
}

pub fn granted<P: Part>(users: &[UserInfo]) -> Vec<Granted<P>> {
    let grants = users.iter().flat_map(|user| user.grants.iter().map(move |it| (user, it)));
    let granted = grants.filter_map(|(user, (vhost, grant))| {
        Some(Granted { part: P::of(grant)?, user: user.name.clone(), vhost: vhost.clone() })
    });
    granted.collect()
}

async fn found<P: Part>(call: &mut Call) -> Outcome<Vec<Granted<P>>> {
    let (scope, users) = (call.scope().await?, call.users().await?);
    let mut found = aside(move || granted::<P>(&users)).await;
    found.retain(|it| scope.vhosts.contains(&it.vhost));
    Ok(found)
}

fn named(call: &Call) -> GrantName {
    GrantName { user: call.part("user"), vhost: call.part("vhost") }
}

async fn list<P: Part>(mut call: Call) -> Outcome<Listing<Granted<P>>> {
    let found = found::<P>(&mut call).await?;
    Listing::of(&call, found).await
}

async fn show<P: Part>(mut call: Call) -> Outcome<Json<Granted<P>>> {
    let found = found(&mut call).await?.pop();
    found.map(Json).ok_or_else(|| Fault::missing(&format!("{} of", P::KIND), &call.part("user")))
}

async fn put<P: Part>(mut call: Call, part: P) -> Outcome<Done> {
    call.change(part.put(named(&call))).await
}

async fn delete<P: Part>(mut call: Call) -> Outcome<Done> {
    call.change(P::DELETE(named(&call))).await
}
