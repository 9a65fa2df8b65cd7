//! Carries definitions over.
//!
//! An import goes on past what it cannot carry over, and names each such thing. Where that would
//! leave a user more than it had, the user's permissions are held back too.

use std::collections::{BTreeMap, HashSet};

use braidmq_model::{
    ADMINISTRATOR, AccessRequest, GrantName, GroupName, Overridden, PolicyKind, Request,
    TopicSettings,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Definitions, GroupDefinition, OPERATOR_POLICY, Parameter, QueueDefinition, TopicDefinition,
    UserDefinition,
};
use crate::admin::api::bridges::{self, SHOVEL};
use crate::admin::api::exchanges::Exchange;
use crate::admin::api::limits::Limits;
use crate::admin::api::overview::Vhost;
use crate::admin::api::permissions::{Granted, Part};
use crate::admin::api::policies::Policy;
use crate::admin::api::{overrides, users};
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::output::Json;
use crate::engine::inspect::BridgeFacts;

/// Sections that describe the file and define nothing.
const REMARKS: [&str; 11] = [
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "metadata",
    "global_parameters",
];

/// RabbitMQ exports each MQTT session as such a queue. Here nothing would ever read it.
const SESSION_QUEUE_PREFIX: &str = "mqtt-subscription-";

/// RabbitMQ 4 exports this exchange of its own, which no user has declared.
const LOG_EXCHANGE: &str = "amq.rabbitmq.log";

/// The virtual host that a thing goes into: the path's, or else its own, or else the default.
fn home(into: Option<&str>, own: &str) -> String {
    into.unwrap_or(if own.is_empty() { "/" } else { own }).to_owned()
}

impl Definitions {
    /// The step for each of its bridges and shovels, after its virtual host.
    fn take_bridges(
        &mut self,
        into: Option<&str>,
        may_change: impl Fn(&str, &str) -> Outcome<()>,
    ) -> Vec<(String, (String, Outcome<Request>))> {
        let shovels = self.parameters.extract_if(.., |it| it.component == SHOVEL);
        let shovels = shovels.map(|Parameter { vhost, name, value, .. }| {
            let vhost = home(into, &vhost);
            let request = bridges::shovel_request(&vhost, name.clone(), value);
            (vhost, SHOVEL, name, request)
        });
        let own = self.bridges.drain(..).map(|given| {
            let [vhost, name] =
                ["vhost", "name"].map(|it| given.0[it].as_str().unwrap_or_default());
            let (vhost, name) = (home(into, vhost), name.to_owned());
            (vhost, "bridge", name.clone(), given.request(name))
        });
        let steps = shovels.chain(own).map(|(vhost, kind, name, request)| {
            let what = format!("the {kind} '{name}' in vhost '{vhost}'");
            let request = may_change(&vhost, &name).and(request);
            (vhost, (what, request))
        });
        steps.collect()
    }

    /// The requests for its limits, of which RabbitMQ keeps some with users and some as parameters.
    fn take_limits(&mut self, into: Option<&str>) -> Steps {
        let mut all = std::mem::take(&mut self.quotas);
        for UserDefinition { name, limits, .. } in &mut self.users {
            all.extend(limits.take().map(|value| Limits::plain(None, Some(name.clone()), value)));
        }
        self.parameters.retain(|Parameter { vhost, component, value, .. }| {
            let value = BTreeMap::deserialize(value).ok().filter(|_| component == "vhost-limits");
            value.map(|value| all.push(Limits::plain(Some(vhost.clone()), None, value))).is_none()
        });
        // The export of one virtual host has its limits a second time.
        if !all.is_empty() {
            self.others.remove("limits");
        }
        for limits in all.iter_mut().filter(|limits| limits.user.is_none()) {
            limits.vhost = into.map(String::from).or(limits.vhost.take());
        }
        all.iter().flat_map(Limits::steps).collect()
    }

    /// The requests for each virtual host, in an order in which they can succeed.
    fn take_topology(&mut self, into: Option<&str>) -> BTreeMap<String, Steps> {
        let mut steps = BTreeMap::<String, Steps>::new();
        let mut add = |vhost: String, what: String, request| {
            let vhost = home(into, &vhost);
            let what = format!("{what} in vhost '{vhost}'");
            steps.entry(vhost).or_default().push((what, request));
        };
        let mut policies: Vec<_> =
            self.policies.drain(..).map(|it| (PolicyKind::Regular, it)).collect();
        for Parameter { vhost, component, name, value } in self.parameters.drain(..) {
            let parsed = match component.as_str() {
                OPERATOR_POLICY => {
                    serde_json::from_value::<Policy>(value).map_err(|it| it.to_string())
                }
                _ => Err("it is not supported".into()),
            };
            match parsed {
                Ok(mut policy) => {
                    (policy.vhost, policy.name) = (vhost, name);
                    policies.push((PolicyKind::Operator, policy));
                }
                Err(why) => {
                    add(vhost, format!("the {component} '{name}'"), Err(Fault::invalid(why)))
                }
            }
        }
        for (kind, mut policy) in policies {
            policy.version = None;
            let what = format!("{} '{}'", crate::policy::noun(kind), policy.name);
            let vhost = policy.vhost.clone();
            // Even with no key left, it still keeps policies of lower priority from applying.
            let request = policy.request(kind).map(|(request, faults)| {
                for fault in faults {
                    add(vhost.clone(), format!("a part of {what}"), Err(Fault::invalid(fault)));
                }
                request
            });
            add(vhost, what, request);
        }
        let mut overridden = Vec::new();
        self.exchanges.retain(|exchange| exchange.name != LOG_EXCHANGE);
        for Exchange { vhost, name, declaration } in self.exchanges.drain(..) {
            add(vhost, format!("exchange '{name}'"), declaration.request(name));
        }
        for QueueDefinition { vhost, name, declaration, overrides } in self.queues.drain(..) {
            let what = format!("queue '{name}'");
            overridden.push((
                vhost.clone(),
                what.clone(),
                Overridden::Topic(name.clone()),
                overrides,
            ));
            let request = match name.starts_with(SESSION_QUEUE_PREFIX) {
                true => Err(Fault::invalid("it is an MQTT session, which its client makes anew")),
                false => declaration.request(name),
            };
            add(vhost, what, request);
        }
        for TopicDefinition { vhost, name, settings, overrides } in self.topics.drain(..) {
            let what = format!("topic '{name}'");
            overridden.push((
                vhost.clone(),
                what.clone(),
                Overridden::Topic(name.clone()),
                overrides,
            ));
            add(vhost, what, Ok(settings.request(name, TopicSettings::default(), None)));
        }
        for GroupDefinition { vhost, topic, name, settings, overrides } in self.groups.drain(..) {
            let what = format!("group '{name}' of topic '{topic}'");
            let name = GroupName { topic, group: name };
            overridden.push((
                vhost.clone(),
                what.clone(),
                Overridden::Group(name.clone()),
                overrides,
            ));
            add(vhost, what, Ok(settings.request(name, None)));
        }
        for (vhost, what, of, terms) in overridden.into_iter().filter(|it| !it.3.is_empty()) {
            add(vhost, format!("the overrides of {what}"), overrides::request(of, terms, None));
        }
        self.bindings.retain(|binding| !binding.destination.starts_with(SESSION_QUEUE_PREFIX));
        for binding in self.bindings.drain(..) {
            let what =
                format!("the binding from '{}' to '{}'", binding.source, binding.destination);
            add(binding.vhost.clone(), what, binding.request());
        }
        steps
    }
}

/// Requests, each after what it is about.
type Steps = Vec<(String, Outcome<Request>)>;

/// What an import did.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Report {
    /// How many things are now as the definitions say.
    imported: usize,
    /// What is not, and why.
    skipped: Vec<String>,
}

impl Report {
    /// Returns whether it succeeded.
    fn note<T>(&mut self, what: &str, outcome: Outcome<T>) -> bool {
        match &outcome {
            Ok(_) => self.imported += 1,
            Err(fault) => self.skipped.push(format!("{what}: {}", fault.reason)),
        }
        outcome.is_ok()
    }

    /// Returns which steps succeeded.
    async fn run(&mut self, call: &mut Call, steps: Steps) -> Outcome<Vec<bool>> {
        let (mut checked, mut requests) = (Vec::new(), Vec::new());
        for (what, request) in steps {
            checked.push((what, request.map(|request| requests.push(request))));
        }
        let mut replies = call.ask_all(requests).await?.into_iter();
        let noted = checked.into_iter().map(|(what, checked)| {
            let reply = checked.and_then(|()| Ok(replies.next().ok_or_else(Fault::stopping)??));
            self.note(&what, reply)
        });
        Ok(noted.collect())
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    }
}

pub(super) async fn import(call: Call, all: Definitions) -> Outcome<Json<Report>> {
    bridges::put_in_force(call.admin.bridges.clone(), carry_over(call, all)).await.map(Json)
}

async fn carry_over(mut call: Call, mut all: Definitions) -> Outcome<Report> {
    let (mut report, into) = (Report::default(), call.segment("vhost"));
    let scope = call.scope().await?;
    let limits = all.take_limits(into.as_deref());
    let others =
        all.others.iter().filter(|(name, it)| !REMARKS.contains(&name.as_str()) && !is_empty(it));
    report
        .skipped
        .extend(others.map(|(name, _)| format!("the section '{name}': it is not supported")));
    let has_access =
        all.vhosts.len() + all.users.len() + all.permissions.len() + all.subject_rules.len() > 0;
    if into.is_some() && has_access {
        return Err(Fault::invalid("these are a whole broker's definitions, not a virtual host's"));
    }
    for Vhost { name } in std::mem::take(&mut all.vhosts) {
        report.note(&format!("vhost '{name}'"), users::put_vhost(&mut call, name).await);
    }
    let known = call.collect::<BridgeFacts>(&scope).await?;
    let bridges = all.take_bridges(into.as_deref(), |vhost, name| {
        let mut same = known.iter().filter(|it| *it.vhost == *vhost && *it.name == *name);
        same.try_for_each(|facts| bridges::check_changeable(&call, facts))
    });
    let (mut topology, all) = aside(move || (all.take_topology(into.as_deref()), all)).await;
    // Bridges follow the queues that they name, which they would declare with no arguments.
    for (vhost, step) in bridges {
        topology.entry(vhost).or_default().push(step);
    }
    for (vhost, steps) in topology {
        match call.enter(&vhost).await {
            Ok(()) => drop(report.run(&mut call, steps).await?),
            Err(fault) => report.skipped.push(format!("all in vhost '{vhost}': {}", fault.reason)),
        }
    }
    // Users come last, since the first ends open mode.
    call.log_in_again().await?;
    import_users(&mut call, all, &mut report).await?;
    // Limits follow, so that none refuses what the definitions hold.
    report.run(&mut call, limits).await?;
    Ok(report)
}

async fn import_users(call: &mut Call, mut all: Definitions, report: &mut Report) -> Outcome<()> {
    let is_administrator = |tags: Vec<String>| tags.iter().any(|tag| tag == ADMINISTRATOR);
    all.users.sort_by_cached_key(|user| !user.options.tags().is_some_and(is_administrator));
    let known = call.users().await?.into_iter().map(|user| (user.name, user.tags));
    let (known, mut steps) = (BTreeMap::from_iter(known), Steps::new());
    for UserDefinition { name, options, .. } in all.users {
        let tags = options.tags().or_else(|| known.get(&name).cloned()).unwrap_or_default();
        let (what, password) = (format!("user '{name}'"), options.password(call).await);
        let put = |password| Request::Access(AccessRequest::PutUser { name, password, tags });
        steps.push((what, password.map(put)));
    }
    report.run(call, steps).await?;

    // Those whom the definitions limit further than the broker now does.
    let limited =
        all.others.get("topic_permissions").and_then(Value::as_array).into_iter().flatten();
    let text = |entry: &Value, field| entry[field].as_str().unwrap_or_default().to_owned();
    let mut unguarded: HashSet<_> =
        limited.map(|it| (text(it, "user"), text(it, "vhost"))).collect();
    let names: Vec<_> =
        all.subject_rules.iter().map(|it| (it.user.clone(), it.vhost.clone())).collect();
    let done = report.run(call, grants(all.subject_rules, &HashSet::new())).await?;
    unguarded.extend(names.into_iter().zip(done).filter(|(_, done)| !done).map(|(name, _)| name));
    report.run(call, grants(all.permissions, &unguarded)).await.map(drop)
}

fn grants<P: Part>(granted: Vec<Granted<P>>, unguarded: &HashSet<(String, String)>) -> Steps {
    let steps = granted.into_iter().map(|Granted { user, vhost, part }| {
        let what = format!("the {} of user '{user}' in vhost '{vhost}'", P::KIND);
        if unguarded.contains(&(user.clone(), vhost.clone())) {
            let reason = "they are held back, since the limits on its topics were not carried over";
            return (what, Err(Fault::invalid(reason)));
        }
        (what, Ok(Request::Access(part.put(GrantName { user, vhost }))))
    });
    steps.collect()
}
