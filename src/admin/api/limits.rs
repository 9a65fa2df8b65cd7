//! Rate limits and quotas. Those of virtual hosts and users have RabbitMQ's paths and fields.

use std::collections::BTreeMap;

use braidmq_model::{AccessRequest, Allowance, Limit, Limited, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::aside;
use crate::admin::call::{Call, Tag};
use crate::admin::fault::{Fault, Outcome};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::Done;
use crate::admin::routes::Routes;

pub fn add(routes: &mut Routes) {
    add_kind::<0>(routes, &["vhost"]);
    add_kind::<1>(routes, &["user"]);
    add_kind::<2>(routes, &["vhost", "client"]);
    add_kind::<3>(routes, &["vhost", "topic"]);
}

const KINDS: [&str; 4] = ["vhost", "user", "client", "topic"];

fn add_kind<const KIND: usize>(routes: &mut Routes, parts: &[&str]) {
    let kind = KINDS[KIND];
    let (mut path, summary) = (format!("/api/{kind}-limits"), format!("The limits of {kind}s"));
    routes.tag = if kind == "user" { Tag::Administrator } else { Tag::Management };
    routes.add(&format!("GET {path}"), &summary, list::<KIND>);
    for part in parts {
        path += &format!("/{{{part}}}");
        routes.add(&format!("GET {path}"), &format!("{summary}, for one {part}"), list::<KIND>);
    }
    routes.tag = Tag::Administrator;
    routes.add_json(&format!("PUT {path}/{{limit}}"), &format!("Sets a limit on a {kind}"), put);
    routes.add(&format!("DELETE {path}/{{limit}}"), "Removes that limit", delete);
}

/// What becomes of a publish that goes beyond a limit.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Excess {
    Pace,
    Refuse,
}

/// A limit to set.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LimitSetting {
    /// The most, or the most per second. As in RabbitMQ, a negative one means no limit.
    value: i64,
    /// How much of a rate may come at once, by default one second's worth.
    burst: Option<u64>,
    /// By default a publish is paced.
    excess: Option<Excess>,
}

/// How a limit on publishes works.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LimitOptions {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    burst: Option<u64>,
    excess: Option<Excess>,
}

/// The limits of one virtual host, user, client or topic.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    /// By the name of the limit.
    value: BTreeMap<String, i64>,
    /// The same, for the limits on publishes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    options: BTreeMap<String, LimitOptions>,
}

impl Row for Limits {
    fn key(&self) -> [&str; 3] {
        let names = [&self.client, &self.topic, &self.user, &self.vhost];
        let name = names.into_iter().find_map(Option::as_deref);
        [self.vhost.as_deref().unwrap_or_default(), name.unwrap_or_default(), ""]
    }
}

impl From<(Limited, BTreeMap<Limit, Allowance>)> for Limits {
    fn from((limited, allowances): (Limited, BTreeMap<Limit, Allowance>)) -> Self {
        let mut all = Self { vhost: limited.vhost().cloned(), ..Self::default() };
        match limited {
            Limited::Vhost(_) => {}
            Limited::User(name) => all.user = Some(name),
            Limited::Client(_, name) => all.client = Some(name),
            Limited::Topic(_, name) => all.topic = Some(name),
        }
        for (limit, Allowance { value, burst, refuses }) in allowances {
            all.value.insert(limit.to_string(), value.cast_signed());
            if limit.is_on_publishes() {
                let excess = Some(if refuses { Excess::Refuse } else { Excess::Pace });
                all.options.insert(limit.to_string(), LimitOptions { burst, excess });
            }
        }
        all
    }
}

impl Limits {
    /// Limits as RabbitMQ's definitions hold them.
    pub fn plain(
        vhost: Option<String>,
        user: Option<String>,
        value: BTreeMap<String, i64>,
    ) -> Self {
        Self { vhost, user, value, ..Self::default() }
    }

    fn in_path(call: &Call) -> Self {
        let [vhost, user, client, topic] = KINDS.map(|kind| call.segment(kind));
        Self { vhost, user, client, topic, ..Self::default() }
    }

    fn limited(&self) -> Outcome<Limited> {
        match [&self.vhost, &self.user, &self.client, &self.topic].map(Clone::clone) {
            [Some(vhost), None, None, None] => Ok(Limited::Vhost(vhost)),
            [None, Some(user), None, None] => Ok(Limited::User(user)),
            [Some(vhost), None, Some(client), None] => Ok(Limited::Client(vhost, client)),
            [Some(vhost), None, None, Some(topic)] => Ok(Limited::Topic(vhost, topic)),
            _ => {
                Err(Fault::invalid("it must name a user, or a vhost and at most a client or topic"))
            }
        }
    }

    fn request(&self, name: &str, value: i64, options: LimitOptions) -> Outcome<AccessRequest> {
        let limit: Limit = name.parse().map_err(Fault::invalid)?;
        let refuses = options.excess.map_or(!limit.is_on_publishes(), |it| it == Excess::Refuse);
        let allowance = |value| Allowance { value, burst: options.burst, refuses };
        Ok(AccessRequest::PutLimit(
            self.limited()?,
            limit,
            u64::try_from(value).ok().map(allowance),
        ))
    }

    /// The requests that set them, each after what it is about.
    pub fn steps(&self) -> impl Iterator<Item = (String, Outcome<Request>)> {
        let of = self.limited().map(|limited| format!(" of {limited}")).unwrap_or_default();
        let stray = self.options.keys().filter(|name| !self.value.contains_key(*name));
        let stray = stray.map(|name| (name, Err(Fault::invalid("it has options but no value"))));
        let set = self.value.iter().map(|(name, &value)| {
            let options = self.options.get(name).copied().unwrap_or_default();
            (name, self.request(name, value, options).map(Request::Access))
        });
        set.chain(stray).map(move |(name, request)| (format!("the limit '{name}'{of}"), request))
    }
}

/// The limits that the caller may see, of one kind or of all, narrowed to what the path names.
pub async fn found(call: &mut Call, kind: Option<&str>) -> Outcome<Vec<Limits>> {
    let (scope, path) = (call.scope().await?, Limits::in_path(call));
    if path.user.is_some() {
        call.users().await?;
    }
    let named = path.limited().ok().filter(|limited| Some(limited.kind()) == kind);
    let mut all = call.admin.look(|inspector| inspector.limits()).await?;
    all.retain(|(limited, _)| {
        let is_seen = limited.vhost().map_or(path.vhost.is_none(), |it| scope.vhosts.contains(it));
        is_seen
            && kind.is_none_or(|kind| kind == limited.kind())
            && named.as_ref().is_none_or(|named| named == limited)
    });
    Ok(aside(|| all.into_iter().map(Limits::from).collect()).await)
}

async fn list<const KIND: usize>(mut call: Call) -> Outcome<Listing<Limits>> {
    let found = found(&mut call, Some(KINDS[KIND])).await?;
    Listing::of(&call, found).await
}

async fn put(mut call: Call, LimitSetting { value, burst, excess }: LimitSetting) -> Outcome<Done> {
    let options = LimitOptions { burst, excess };
    let request = Limits::in_path(&call).request(&call.part("limit"), value, options)?;
    call.change(request).await
}

async fn delete(call: Call) -> Outcome<Done> {
    put(call, LimitSetting { value: -1, burst: None, excess: None }).await
}
