//! Storing bridges, with the queues, bindings and groups that they need.
//!
//! All of that is made in the batch that stores the bridge, so it collects from its reply on.
//! Moving messages is the work of [`crate::bridge`], through a connection like any other.

use std::sync::Arc;

use braidmq_model::limits::DELAY_MS;
use braidmq_model::{
    ADMINISTRATOR, Binding, BridgeRequest, ConnectionId, Destination, GroupName, GroupSettings,
    NewBridge, QueueSettings, RefusalKind, Reply, Retention, Start, TopicRequest, TopicSettings,
    TopologyRequest,
};
use serde_json::{Value, json};

use super::answer::{Answer, Caller, Refusable, invalid, refuse};
use super::state::{Name, Record, TopicId, TopicRecord, VhostId};
use super::{Core, limits};
use crate::bridge::{self, Definition, Leg, StoredBridge, Target};

/// How many subjects that `in` no longer reads are still withdrawn at the other broker.
const RETIRED_SUBJECTS: usize = 256;

/// The bindings of a bridge's own queue.
pub fn bindings(name: &str, definition: &Definition) -> Vec<Binding> {
    let sources = definition.out.iter().flat_map(Leg::sources);
    let bindings = sources.map(|(source, filter)| Binding {
        source,
        destination: Destination::Queue(bridge::buffer_name(name)),
        key: Leg::binding_key(&filter),
        arguments: Vec::new(),
    });
    bindings.collect()
}

fn group(name: &str, definition: &Definition) -> Option<GroupName> {
    let topic = definition.out.as_ref()?.topic.clone()?;
    Some(GroupName { topic, group: bridge::buffer_name(name) })
}

/// What the audit trail shows of a bridge.
fn picture(stored: Option<&StoredBridge>) -> Value {
    let Some(stored) = stored else { return Value::Null };
    let mut picture = json!(stored.definition.shown());
    picture["owner"] = json!(stored.owner.as_ref().map(|owner| &owner.name));
    picture
}

impl Core {
    pub fn bridge_request(&mut self, caller: Caller, request: &BridgeRequest) -> Refusable<Answer> {
        if let Some(identity) = &self.connections[caller.connection].visitor.identity
            && !self.user(&identity.user)?.is_administrator()
        {
            return refuse(RefusalKind::Denied, format!("only an {ADMINISTRATOR} may do that"));
        }
        let reply = match request {
            BridgeRequest::Put(new) => self.put_bridge(caller, new)?,
            BridgeRequest::Pause(name, paused) => {
                let mut changed = StoredBridge::clone(&*self.bridge(caller.vhost, name)?);
                changed.definition.paused = *paused;
                let action = if *paused { "pause" } else { "resume" };
                self.store_bridge(caller, action, name, Some(changed))?;
                Reply::Done
            }
            BridgeRequest::Delete(name) => {
                let old = self.bridge(caller.vhost, name)?;
                self.dismantle(caller, name, &old.definition, None)?;
                self.store_bridge(caller, "delete", name, None)?;
                Reply::Done
            }
        };
        self.vouch(reply)
    }

    fn bridge(&self, vhost: VhostId, name: &str) -> Refusable<Arc<StoredBridge>> {
        let found = self.state.vhosts[vhost].bridges.get(name).cloned();
        found.map_or_else(|| self.missing(vhost, "bridge", name), Ok)
    }

    fn put_bridge(&mut self, caller: Caller, new: &NewBridge) -> Refusable<Reply> {
        let (name, old) = (&new.name, self.bridge(caller.vhost, &new.name).ok());
        bridge::check_name(name).map_err(invalid)?;
        let mut definition: Definition = serde_json::from_str(&new.definition.0)
            .map_err(|_| invalid("that is no definition of a bridge".into()))?;
        if let Some(old) = old.as_ref().filter(|_| !new.from_file) {
            definition.inherit_secrets(&old.definition);
        }
        definition.check().map_err(invalid)?;
        let count: usize = self.state.vhosts.iter().map(|(_, vhost)| vhost.bridges.len()).sum();
        if old.is_none() && count >= limits::BRIDGES {
            return refuse(RefusalKind::Conflict, format!("there are {count} bridges already"));
        }
        self.authorize_bridge(caller, name, &definition)?;
        self.furnish(caller, name, &definition)?;

        let mut retired = Vec::new();
        if let Some(old) = &old {
            self.dismantle(caller, name, &old.definition, Some(&definition))?;
            let kept: Vec<_> = definition.inward.iter().flat_map(Leg::sources).collect();
            retired.extend(old.definition.inward.iter().flat_map(Leg::sources));
            retired.extend(old.retired.iter().cloned());
            retired.retain(|source| !kept.contains(source));
            retired.truncate(RETIRED_SUBJECTS);
        }
        let stored = StoredBridge {
            id: old.as_ref().map_or(new.id, |old| old.id),
            revision: old.as_ref().map_or(0, |old| old.revision),
            owner: self.connections[caller.connection].visitor.identity.clone(),
            from_file: new.from_file,
            shovel: new.shovel.clone(),
            retired,
            definition,
        };
        self.store_bridge(caller, "set", name, Some(stored))?;
        Ok(Reply::Put { created: old.is_none() })
    }

    /// Writes a change with the next revision and its audit entry, unless it changes nothing.
    fn store_bridge(
        &mut self,
        caller: Caller,
        action: &'static str,
        name: &str,
        mut new: Option<StoredBridge>,
    ) -> Refusable {
        let old = self.bridge(caller.vhost, name).ok();
        if old.as_deref() == new.as_ref() {
            return Ok(());
        }
        new.iter_mut().for_each(|new| new.revision += 1);
        let (before, mut after) = (picture(old.as_deref()), picture(new.as_ref()));
        if let (Some(old), Some(new)) = (&old, &new)
            && old.definition != new.definition
            && old.definition.shown() == new.definition.shown()
        {
            after["password_changed"] = true.into();
        }
        self.write(Record::Bridge(caller.vhost, name.into(), new.map(Arc::new)))?;
        self.note_change(caller, ("bridge", action), name, [before, after])
    }

    /// Admits a bridge's own connection, or with no bridge one of the broker's.
    pub fn open_as_bridge(
        &mut self,
        caller: Caller,
        vhost: &str,
        bridge: Option<&(String, u64)>,
    ) -> Refusable<Answer> {
        let (id, caller) = (caller.connection, Caller { vhost: self.vhost(vhost)?, ..caller });
        if !self.is_api_call(id) || self.connections[id].visitor.identity.is_some() {
            return refuse(RefusalKind::Denied, "only the broker runs bridges");
        }
        let Some((name, revision)) = bridge else {
            self.let_in(id, caller.vhost);
            return Answer::at_once(Reply::Done);
        };
        let stored = self.bridge(caller.vhost, name)?;
        if stored.revision != *revision {
            return refuse(RefusalKind::Conflict, "the bridge has been changed");
        }
        self.connections[id].visitor.identity = stored.owner.clone();
        match stored.owner {
            Some(_) => drop(self.admit(id, vhost, None)?),
            None => self.let_in(id, caller.vhost),
        }
        self.connections[id].belongings.get_or_insert_default().bridge = Some(Name::from(&**name));
        self.authorize_bridge(caller, name, &stored.definition)?;
        self.furnish(caller, name, &stored.definition)?;
        self.vouch(Reply::Done)
    }

    /// Whether a connection, if it is a bridge's, still has all the permissions that the bridge needs.
    pub fn may_keep_bridging(&mut self, connection: ConnectionId) -> bool {
        let found = &self.connections[connection];
        let name = found.belongings.as_ref().and_then(|it| it.bridge.clone());
        let (Some(name), Some(vhost)) = (name, found.vhost) else { return true };
        let caller = Caller { connection, channel: Default::default(), vhost };
        let stored = self.bridge(vhost, &name).ok();
        stored.is_some_and(|it| self.authorize_bridge(caller, &name, &it.definition).is_ok())
    }

    fn topic_named(&self, vhost: VhostId, name: &str) -> Option<TopicId> {
        self.state.vhosts[vhost].topics.get(name).copied()
    }

    /// Makes what a bridge needs and is missing. What can be refused for its kind is judged first.
    fn furnish(&mut self, caller: Caller, name: &str, definition: &Definition) -> Refusable {
        let (vhost, bindings) = (caller.vhost, bindings(name, definition));
        let target = definition.inward.as_ref().map(Leg::target);
        let sources = bindings.iter().map(|binding| binding.source.as_str());
        let exchanges = sources.chain(target.and_then(|target| match target {
            Target::Exchange(exchange) => Some(exchange),
            _ => None,
        }));
        for exchange in exchanges {
            if !self.state.vhosts[vhost].exchanges.contains_key(exchange) {
                return self.missing(vhost, "exchange", exchange);
            }
        }
        let mut queues = Vec::from_iter(source_queue(name, definition));
        let source = queues.first().and_then(|queue| self.topic_named(vhost, queue));
        if source.is_some_and(|id| self.state.topics[id].work().is_none()) {
            let text = format!("'{}' is a stream or topic, so read it as 'topic'", queues[0]);
            return refuse(RefusalKind::Conflict, text);
        }
        if let Some(name) = group(name, definition)
            && self.named_group_of(vhost, &name).is_err()
        {
            // A lease lasts through any outage, so that nothing is delivered out of order.
            let settings = GroupSettings { lease_ms: DELAY_MS, ..GroupSettings::default() };
            let put = TopicRequest::PutGroup { name, settings, start: Start::First, version: 0 };
            self.topic_request(caller, &put)?;
        }
        if let Some(Target::Queue(queue)) = target {
            queues.push(queue.into());
        }
        for name in queues {
            if self.topic_named(vhost, &name).is_none() {
                let settings = Some(QueueSettings { durable: true, ..QueueSettings::default() });
                let declare = TopologyRequest::DeclareQueue { name, generated: false, settings };
                self.topology_request(caller, &declare)?;
            }
        }
        let name = bridge::dead_letter_name(name);
        if self.topic_named(vhost, &name).is_none() {
            let retention = Retention { age_ms: None, ..Retention::default() };
            let settings =
                TopicSettings { captures: Some(Vec::new()), retention, ..Default::default() };
            self.topic_request(caller, &TopicRequest::PutTopic { name, settings, version: None })?;
        }
        for binding in bindings {
            self.topology_request(caller, &TopologyRequest::Bind(binding))?;
        }
        Ok(())
    }

    /// Removes what `old` needed and `new` does not. No message goes with it.
    fn dismantle(
        &mut self,
        caller: Caller,
        name: &str,
        old: &Definition,
        new: Option<&Definition>,
    ) -> Refusable {
        let (bound, kept) = (bindings(name, old), new.map(|new| bindings(name, new)));
        let kept = kept.unwrap_or_default();
        for binding in bound.iter().filter(|binding| !kept.contains(binding)) {
            self.topology_request(caller, &TopologyRequest::Unbind(binding.clone()))?;
        }
        if let Some(gone) = group(name, old)
            && new.and_then(|new| group(name, new)).as_ref() != Some(&gone)
            && self.named_group_of(caller.vhost, &gone).is_ok()
        {
            self.topic_request(caller, &TopicRequest::DeleteGroup(gone))?;
        }
        let buffer = (!bound.is_empty() && kept.is_empty()).then(|| bridge::buffer_name(name));
        let unused =
            buffer.into_iter().chain(new.is_none().then(|| bridge::dead_letter_name(name)));
        for name in unused {
            let Some(id) = self.topic_named(caller.vhost, &name) else { continue };
            let work = self.state.topics[id].work();
            if work.map_or_else(|| self.occupancy(id).0, |work| self.lag(work.group)) == 0 {
                self.write(Record::Topic(TopicRecord::Remove(id)))?;
            }
        }
        Ok(())
    }

    /// How many messages a bridge has yet to send or to settle.
    pub fn bridge_lag(&self, vhost: VhostId, name: &str, definition: &Definition) -> u64 {
        let queue = source_queue(name, definition).and_then(|it| self.topic_named(vhost, &it));
        let of_queue = queue.and_then(|id| Some(self.state.topics[id].work()?.group));
        let of_topic = || self.named_group_of(vhost, &group(name, definition)?).ok();
        of_queue.or_else(of_topic).map_or(0, |group| self.lag(group))
    }
}

/// The queue that `out` consumes, unless it reads a topic.
pub fn source_queue(name: &str, definition: &Definition) -> Option<String> {
    let leg = definition.out.as_ref().filter(|leg| leg.topic.is_none())?;
    Some(leg.queue.clone().unwrap_or_else(|| bridge::buffer_name(name)))
}
