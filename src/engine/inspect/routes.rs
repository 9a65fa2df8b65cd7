//! Where messages end up: each queue, topic and MQTT filter, with its ways in and its readers.

use std::collections::VecDeque;
use std::sync::Arc;

use braidmq_model::{Filter, subject};

use super::{BindingFacts, Cursor, Inspector, Mention, Scope, Slice};
use crate::engine::collections::Id;
use crate::engine::state::{Role, Target, TopicId};

/// How many bindings and how many groups one destination shows.
const SHOWN: usize = 12;

/// What a destination is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DestinationKind {
    /// A native topic, or an AMQP stream.
    Topic,
    /// An AMQP queue.
    Queue,
    /// What all MQTT subscriptions to one filter share.
    Subscription,
}

/// Something that messages are routed to.
#[derive(Clone, Debug)]
pub struct DestinationFacts {
    /// Its virtual host.
    pub vhost: Arc<str>,
    /// Its name, or the subscriptions' filter.
    pub name: String,
    /// What it is.
    pub kind: DestinationKind,
    /// The SQL condition of the subscriptions.
    pub condition: Option<String>,
    /// How many messages it holds.
    pub messages: u64,
    /// Its consumers, or its subscriptions.
    pub readers: u64,
    /// The filters of the subjects that it takes without a binding.
    pub captures: Vec<String>,
    /// The bindings that lead to it, also by way of other exchanges, nearest first.
    pub bindings: Vec<BindingFacts>,
    /// Its consumer groups: name, filter, members and lag.
    pub groups: Vec<(String, Option<Filter>, u32, u64)>,
    /// Where its dead letters go.
    pub dead_letter_exchange: Option<String>,
    /// Whether it has more captures, bindings or groups than these.
    pub is_partial: bool,
}

impl Inspector<'_> {
    /// Lists the names of destinations. Filters belong to no one user, so a scope with a user has none.
    pub fn destination_names(self, scope: &Scope, from: &Cursor) -> Slice<Mention> {
        self.walk((&self.0.state.topics, |vhost| &vhost.topics), scope, from, |id, topic, items| {
            let rank = match &topic.role {
                Role::Stream(it) if topic.holds_dead_letters() && it.groups.is_empty() => {
                    return None;
                }
                Role::Filter(_) if scope.user.is_some() => return None,
                Role::Stream(_) => 0,
                Role::Work(_) => 1,
                Role::Filter(_) => 2,
            };
            let (vhost, name) = (self.vhost_in(scope, topic.vhost)?, topic.name.clone());
            items.push(Mention { vhost, name, rank: Some(rank), index: id.index() as u32 });
            None
        })
    }

    /// The destination that was listed, if it is still there.
    pub fn destination(self, scope: &Scope, mention: &Mention) -> Option<DestinationFacts> {
        let (state, id) = (&self.0.state, TopicId::new(mention.index));
        let topic = state.topics.get(id).filter(|topic| Arc::ptr_eq(&topic.name, &mention.name))?;
        let (messages, consumers) = self.0.occupancy(id);
        let (kind, readers) = match &topic.role {
            Role::Stream(_) => (DestinationKind::Topic, consumers),
            Role::Work(_) => (DestinationKind::Queue, consumers),
            Role::Filter(filter) => (DestinationKind::Subscription, filter.subscriptions),
        };
        let named = topic.stream().into_iter().flat_map(|stream| &stream.groups);
        let groups = named.filter(|((_, member), _)| member.is_empty()).map(|(_, &group)| {
            let info = self.0.group_info(group);
            (info.name.group, info.settings.filter, info.members, info.lag)
        });
        let mut groups: Vec<_> = groups.take(SHOWN + 1).collect();
        let (mut captures, mut bindings) = (topic.captures(), self.upstream(scope, id));
        let is_partial = groups.len().max(captures.len()).max(bindings.len()) > SHOWN;
        groups.truncate(SHOWN);
        captures.truncate(SHOWN);
        bindings.truncate(SHOWN);
        let mut parts = topic.name.splitn(2, '\0').map(String::from);
        Some(DestinationFacts {
            vhost: mention.vhost.clone(),
            name: parts.next()?,
            kind,
            condition: parts.next(),
            messages,
            readers: readers.into(),
            captures,
            bindings,
            groups,
            dead_letter_exchange: topic
                .work()
                .and_then(|it| it.settings.dead_letter_exchange.clone()),
            is_partial,
        })
    }

    fn upstream(self, scope: &Scope, topic: TopicId) -> Vec<BindingFacts> {
        let state = &self.0.state;
        let (mut found, mut seen) = (Vec::new(), Vec::new());
        let mut targets = VecDeque::from([Target::Topic(topic)]);
        while let Some(target) = targets.pop_front() {
            for route in state.bindings.leading_to(target).take(SHOWN + 1 - found.len()) {
                found.extend(self.binding(scope, route));
                // All that feeds the subjects would be shown for each of their readers.
                let is_subjects = *state.exchanges[route.source].name == *subject::EXCHANGE;
                if !is_subjects && !seen.contains(&route.source) {
                    seen.push(route.source);
                    targets.push_back(Target::Exchange(route.source));
                }
            }
        }
        found
    }
}
