//! Exchanges and bindings.

use std::sync::Arc;

use braidmq_model::{
    Binding, Destination, ExchangeKind, ExchangeSettings, Properties, RefusalKind, Reply, Value,
};

use super::{Comparison, RESERVED_PREFIX, check_unreserved};
use crate::engine::Core;
use crate::engine::answer::{Answer, Caller, Fault, Refusable, refuse};
use crate::engine::memory::Usage;
use crate::engine::routing::HeaderMatch;
use crate::engine::state::{ExchangeId, ExchangeRecord, Record, Route, Target, VhostId};
use crate::engine::tuning::Thing;

impl Core {
    fn find_exchange(&self, vhost: VhostId, name: &str) -> Refusable<Option<ExchangeId>> {
        if name.is_empty() {
            return refuse(RefusalKind::Denied, "operation not permitted on the default exchange");
        }
        Ok(self.state.vhosts[vhost].exchanges.get(name).copied())
    }

    fn exchange(&self, vhost: VhostId, name: &str) -> Refusable<ExchangeId> {
        self.find_exchange(vhost, name)?.map_or_else(|| self.missing(vhost, "exchange", name), Ok)
    }

    pub(super) fn declare_exchange(
        &mut self,
        vhost: VhostId,
        name: &str,
        settings: Option<&ExchangeSettings>,
    ) -> Refusable<Answer> {
        let Some(new) = settings else {
            let id = self.exchange(vhost, name)?;
            return self.vouch_if(self.state.exchanges[id].settings.durable, Reply::Done);
        };
        if let Some(id) = self.find_exchange(vhost, name)? {
            let old = self.state.exchanges[id].settings.declared();
            let comparison = Comparison(|| self.describe(vhost, "exchange", name));
            comparison.same("type", &new.type_name(), &old.type_name())?;
            comparison.same("x-delayed-type", &new.kind.name(), &old.kind.name())?;
            comparison.same("durable", &new.durable, &old.durable)?;
            comparison.same("auto_delete", &new.auto_delete, &old.auto_delete)?;
            comparison.same("internal", &new.internal, &old.internal)?;
            comparison.same_optional("alternate-exchange", &new.alternate, &old.alternate)?;
            comparison.same_optional("hash-header", &new.hash_header, &old.hash_header)?;
        } else {
            check_unreserved("exchange", name)?;
            self.check_memory(vhost, Usage::Topology)?;
            self.write(Record::Exchange(ExchangeRecord::Add(
                vhost,
                name.into(),
                Box::new(new.clone()),
            )))?;
            self.retune(Thing::Exchange(self.state.vhosts[vhost].exchanges[name]))?;
        }
        self.vouch_if(new.durable, Reply::Done)
    }

    pub(super) fn delete_exchange(
        &mut self,
        vhost: VhostId,
        name: &str,
        if_unused: bool,
    ) -> Refusable<Answer> {
        let exchange = || self.describe(vhost, "exchange", name);
        if name.starts_with(RESERVED_PREFIX) {
            return refuse(
                RefusalKind::Denied,
                format!("deletion of system {} not allowed", exchange()),
            );
        }
        let Some(id) = self.find_exchange(vhost, name)? else { return self.vouch(Reply::Done) };
        if if_unused && self.state.bindings.out_of(id).next().is_some() {
            return refuse(RefusalKind::Conflict, format!("{} in use", exchange()));
        }
        let durable = self.state.exchanges[id].settings.durable;
        self.write(Record::Exchange(ExchangeRecord::Remove(id)))?;
        self.vouch_if(durable, Reply::Done)
    }

    /// The route that a binding stands for, and whether it outlives a restart.
    fn route_of(&self, vhost: VhostId, binding: &Binding) -> Refusable<(Arc<Route>, bool)> {
        if let Destination::Exchange(name) = &binding.destination {
            self.find_exchange(vhost, name)?;
        }
        let source = self.exchange(vhost, &binding.source)?;
        let (target, durable) = match &binding.destination {
            Destination::Queue(name) => {
                let Some(&topic) = self.state.vhosts[vhost].topics.get(name.as_str()) else {
                    return self.missing(vhost, "queue", name);
                };
                (Target::Topic(topic), self.state.topics[topic].is_durable())
            }
            Destination::Exchange(name) => {
                let id = self.exchange(vhost, name)?;
                (Target::Exchange(id), self.state.exchanges[id].settings.durable)
            }
        };
        let (key, arguments) = (binding.key.as_str().into(), binding.arguments.as_slice().into());
        let durable = durable && self.state.exchanges[source].settings.durable;
        Ok((Arc::new(Route { source, target, key, arguments }), durable))
    }

    pub fn is_bound(&self, vhost: VhostId, binding: &Binding) -> bool {
        self.route_of(vhost, binding).is_ok_and(|(route, _)| self.state.bindings.contains(&route))
    }

    /// Only its owner changes the bindings of an exclusive queue.
    fn check_unlocked(&self, caller: Caller, binding: &Binding) -> Refusable {
        match &binding.destination {
            Destination::Queue(name) => self.usable_queue(caller, name).map(drop),
            Destination::Exchange(_) => Ok(()),
        }
    }

    pub(super) fn bind(&mut self, caller: Caller, binding: &Binding) -> Refusable<Answer> {
        let (route, durable) = self.route_of(caller.vhost, binding)?;
        self.check_unlocked(caller, binding)?;
        match self.state.exchanges[route.source].settings.kind {
            ExchangeKind::Headers if HeaderMatch::of(&route.arguments).is_none() => {
                let mode = Properties::new(&route.arguments).header("x-match");
                let text = format!(
                    "Invalid x-match field value '{}' for {}: expected all, any, all-with-x or any-with-x",
                    mode.and_then(Value::to_text).unwrap_or_default(),
                    self.describe(caller.vhost, "exchange", &binding.source),
                );
                return refuse(RefusalKind::Conflict, text);
            }
            ExchangeKind::ConsistentHash if route.key.parse::<std::num::NonZeroU32>().is_err() => {
                let text = format!("the binding key '{}' is not a weight above zero", route.key);
                return refuse(RefusalKind::Conflict, text);
            }
            _ => {}
        }
        if !self.state.bindings.contains(&route) {
            self.check_memory(caller.vhost, self.usage_of_binding(route.target))?;
            self.write(Record::Exchange(ExchangeRecord::Bind(route)))?;
        }
        self.vouch_if(durable, Reply::Done)
    }

    pub(super) fn unbind(&mut self, caller: Caller, binding: &Binding) -> Refusable<Answer> {
        let (route, durable) = match self.route_of(caller.vhost, binding) {
            Err(Fault::Refused(refusal)) if refusal.kind == RefusalKind::NotFound => {
                return self.vouch(Reply::Done);
            }
            found => found?,
        };
        if self.state.bindings.contains(&route) {
            self.check_unlocked(caller, binding)?;
            self.write(Record::Exchange(ExchangeRecord::Unbind(route)))?;
        }
        self.vouch_if(durable, Reply::Done)
    }
}
