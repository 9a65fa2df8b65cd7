//! Policies and overrides: taking them, and putting them in force.
//!
//! Whatever makes an exchange, queue, topic or group, or changes what it declares, then calls
//! [`Core::retune`]. A change of policy reaches what exists through a [sweep].

mod layering;
mod sweep;

use braidmq_model::{
    Definition, Overridden, Policy, PolicyKind, RefusalKind, Reply, SettingsRequest,
};
use serde_json::{Value, json};

pub use self::layering::Thing;
pub use self::sweep::Sweep;
use super::access::check_name;
use super::answer::{Answer, Caller, Refusable, invalid, refuse};
use super::errands::Errand;
use super::state::{Record, TuningRecord, VhostId};
use super::{Core, limits};
use crate::policy::{self, Origin, Pattern, Sort};

impl Core {
    pub fn settings_request(
        &mut self,
        caller: Caller,
        request: &SettingsRequest,
    ) -> Refusable<Answer> {
        let reply = match request {
            SettingsRequest::PutPolicy { policy, version } => {
                Reply::Put { created: self.put_policy(caller, policy, *version)? }
            }
            SettingsRequest::DeletePolicy(kind, name) => {
                self.delete_policy(caller, *kind, name)?;
                Reply::Done
            }
            SettingsRequest::Override { of, definition, version } => {
                self.put_overrides(caller, of, definition, *version)?;
                return self.vouch(Reply::Done);
            }
        };
        self.run_errand(caller, Errand::Sweep(reply))
    }

    /// Returns whether it is new.
    fn put_policy(&mut self, caller: Caller, new: &Policy, seen: Option<u64>) -> Refusable<bool> {
        check_policy(new).map_err(invalid)?;
        let (policies, kind) = (&self.state.vhosts[caller.vhost].policies, policy::noun(new.kind));
        let old = policies.get(new.kind, &new.name).cloned();
        if old.as_ref().is_some_and(|old| old.policy == *new) {
            return Ok(false);
        }
        let version = old.as_ref().map_or(0, |old| old.version);
        check_version(&self.describe(caller.vhost, kind, &new.name), version, seen)?;
        if old.is_none() && policies.count() >= limits::POLICIES {
            let text = format!("a virtual host has at most {} policies", limits::POLICIES);
            return refuse(RefusalKind::Conflict, text);
        }
        self.write(Record::Tuning(TuningRecord::PutPolicy(caller.vhost, Box::new(new.clone()))))?;
        self.begin_sweep(caller.vhost);
        let before = json!(old.as_ref().map(|old| policy::show_policy(&old.policy)));
        self.note_change(caller, (kind, "set"), &new.name, [before, policy::show_policy(new)])?;
        Ok(old.is_none())
    }

    fn delete_policy(&mut self, caller: Caller, kind: PolicyKind, name: &str) -> Refusable {
        let Some(old) = self.state.vhosts[caller.vhost].policies.get(kind, name) else {
            return self.missing(caller.vhost, policy::noun(kind), name);
        };
        let before = policy::show_policy(&old.policy);
        self.write(Record::Tuning(TuningRecord::RemovePolicy(caller.vhost, kind, name.into())))?;
        self.begin_sweep(caller.vhost);
        self.note_change(caller, (policy::noun(kind), "delete"), name, [before, Value::Null])
    }

    fn put_overrides(
        &mut self,
        caller: Caller,
        of: &Overridden,
        new: &Definition,
        seen: Option<u64>,
    ) -> Refusable {
        let (things, sort, name) = self.things_named(caller.vhost, of)?;
        policy::check(new, Origin::Override, &[sort]).map_err(invalid)?;
        let old = self.layers_of(things[0]).cloned().unwrap_or_default();
        if old.overrides == *new {
            return Ok(());
        }
        check_version(&format!("the set of overrides of '{name}'"), old.version, seen)?;
        for thing in things {
            self.relayer(thing, Some(new))?;
        }
        let kind = match sort {
            Sort::Group => "group",
            Sort::Topic => "topic",
            _ => "queue",
        };
        let sides = [&old.overrides, new].map(|side| policy::show(side).into());
        self.note_change(caller, (kind, "override"), &name, sides)
    }

    /// A broadcast group is one thing for its template, and one for each member.
    fn things_named(
        &self,
        vhost: VhostId,
        of: &Overridden,
    ) -> Refusable<(Vec<Thing>, Sort, String)> {
        match of {
            Overridden::Topic(name) => match self.state.vhosts[vhost].topics.get(name.as_str()) {
                Some(&id) => Ok((vec![Thing::Topic(id)], self.sort_of(id), name.clone())),
                None => self.missing(vhost, "queue or topic", name),
            },
            Overridden::Group(name) => {
                let family = self.family_of(self.named_group_of(vhost, name)?);
                let things = family.into_iter().map(Thing::Group).collect();
                Ok((things, Sort::Group, format!("{}/{}", name.topic, name.group)))
            }
        }
    }
}

fn check_policy(new: &Policy) -> Result<(), String> {
    check_name("policy", &new.name)?;
    Pattern::compile(&new.pattern)?;
    policy::check(&new.definition, Origin::Policy(new.kind), policy::reach(new.apply_to))
}

/// Refuses a change that was made for another version than the `current` one.
pub fn check_version(what: &str, current: u64, seen: Option<u64>) -> Refusable {
    match seen {
        Some(seen) if seen != current => refuse(
            RefusalKind::Conflict,
            format!("{what} is at version {current}, but the change is for version {seen}"),
        ),
        _ => Ok(()),
    }
}
