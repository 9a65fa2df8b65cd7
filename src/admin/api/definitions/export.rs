//! Gathers the definitions. They hold no password, and nothing that a restart ends.

use braidmq_model::{GroupName, PolicyKind, QueueKind, UserInfo};

use super::{
    Definitions, GroupDefinition, OPERATOR_POLICY, Parameter, QueueDefinition, TopicDefinition,
    UserDefinition,
};
use crate::admin::api::bridges::Given;
use crate::admin::api::groups::GroupOptions;
use crate::admin::api::overview::Vhost;
use crate::admin::api::permissions::granted;
use crate::admin::api::policies::Policy;
use crate::admin::api::queues::QueueDeclaration;
use crate::admin::api::topics::TopicOptions;
use crate::admin::api::users::UserOptions;
use crate::admin::api::{limits, overrides};
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::Outcome;
use crate::admin::output::Json;
use crate::engine::inspect::{
    BindingFacts, BridgeFacts, ExchangeFacts, GroupFacts, PolicyFacts, QueueFacts, TopicFacts,
};

pub(super) async fn export(mut call: Call) -> Outcome<Json<Definitions>> {
    let (scope, mut all) = (call.scope().await?, Definitions::default());
    if call.segment("vhost").is_none() {
        all.vhosts = call.vhosts().await?.into_iter().map(|name| Vhost { name }).collect();
        let users = call.users().await?;
        all = aside(move || all.with_users(users)).await;
    }
    all = call.fold(&scope, all, Definitions::add_policy).await?;
    all = call.fold(&scope, all, Definitions::add_exchange).await?;
    all = call.fold(&scope, all, Definitions::add_queue).await?;
    all = call.fold(&scope, all, Definitions::add_binding).await?;
    all = call.fold(&scope, all, Definitions::add_topic).await?;
    all = call.fold(&scope, all, Definitions::add_group).await?;
    all = call.fold(&scope, all, Definitions::add_bridge).await?;
    all.quotas = limits::found(&mut call, None).await?;
    all.others.insert("product_name".into(), "BraidMQ".into());
    all.others.insert("product_version".into(), env!("CARGO_PKG_VERSION").into());
    Ok(Json(all))
}

impl Definitions {
    fn with_users(self, users: Vec<UserInfo>) -> Self {
        let (permissions, subject_rules) = (granted(&users), granted(&users));
        let users = users.into_iter().map(|user| UserDefinition {
            name: user.name,
            options: UserOptions::of(user.tags),
            limits: None,
        });
        Self { users: users.collect(), permissions, subject_rules, ..self }
    }

    fn add_policy(&mut self, facts: PolicyFacts) {
        let (kind, mut policy) = (facts.stored.policy.kind, Policy::from(facts));
        policy.version = None;
        if kind == PolicyKind::Regular {
            return self.policies.push(policy);
        }
        let (vhost, name) = (std::mem::take(&mut policy.vhost), std::mem::take(&mut policy.name));
        let (component, value) = (OPERATOR_POLICY.into(), serde_json::json!(policy));
        self.parameters.push(Parameter { vhost, component, name, value });
    }

    fn add_exchange(&mut self, facts: ExchangeFacts) {
        if facts.settings.durable && !facts.name.starts_with("amq.") {
            self.exchanges.push(facts.into());
        }
    }

    fn add_queue(&mut self, QueueFacts { vhost, name, settings, tuning, .. }: QueueFacts) {
        // AMQP cannot declare a stream that keeps unread messages. It is among the topics.
        let is_topic = matches!(settings.kind, QueueKind::Stream(it) if !it.drop_unread);
        if settings.durable && !settings.exclusive && !is_topic && !name.starts_with("amq.") {
            let (vhost, name) = (vhost.to_string(), name.to_string());
            self.queues.push(QueueDefinition {
                vhost,
                name,
                declaration: QueueDeclaration::of(&settings),
                overrides: overrides::shown(tuning.as_deref()),
            });
        }
    }

    fn add_binding(&mut self, facts: BindingFacts) {
        if facts.durable {
            self.bindings.push(facts.into());
        }
    }

    fn add_topic(&mut self, TopicFacts { vhost, info, tuning }: TopicFacts) {
        if !info.name.starts_with("$dead/") {
            let (vhost, settings) = (vhost.to_string(), TopicOptions::of(info.settings));
            let overrides = overrides::shown(tuning.as_deref());
            self.topics.push(TopicDefinition { vhost, name: info.name, settings, overrides });
        }
    }

    fn add_group(&mut self, GroupFacts { vhost, info, tuning, .. }: GroupFacts) {
        let (GroupName { topic, group: name }, settings) =
            (info.name, GroupOptions::of(info.settings));
        let (vhost, overrides) = (vhost.to_string(), overrides::shown(tuning.as_deref()));
        self.groups.push(GroupDefinition { vhost, topic, name, settings, overrides });
    }

    fn add_bridge(&mut self, facts: BridgeFacts) {
        self.bridges.extend((!facts.stored.from_file).then(|| Given::exported(&facts)));
    }
}
