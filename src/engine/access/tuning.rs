//! What policies and overrides need: all that a declaration of the same settings would, on every
//! name that they can ever reach.

use braidmq_model::{ApplyTo, GroupName, Overridden, Policy, Refusal, SettingsRequest, subject};

use crate::access::Action::{Configure, Read, Write};
use crate::access::Rights;
use crate::engine::Core;
use crate::engine::state::VhostId;
use crate::policy::{self, DEAD_LETTER_KEY, Sort};

impl Core {
    pub(super) fn may_tune(
        &self,
        rights: &mut Rights,
        vhost: VhostId,
        request: &SettingsRequest,
    ) -> Result<(), Refusal> {
        let may_remove = |rights: &Rights, kind, name| {
            let old = self.state.vhosts[vhost].policies.get(kind, name);
            old.map_or(Ok(()), |old| may_configure(rights, &old.policy).map(drop))
        };
        match request {
            SettingsRequest::PutPolicy { policy, .. } => {
                may_remove(rights, policy.kind, &policy.name)?;
                may_set(rights, policy)
            }
            SettingsRequest::DeletePolicy(kind, name) => may_remove(rights, *kind, name),
            SettingsRequest::Override {
                of: Overridden::Group(GroupName { topic, .. }), ..
            } => rights.on(Configure, "topic", topic),
            SettingsRequest::Override { of: Overridden::Topic(name), definition, .. } => {
                rights.on(Configure, "queue", name)?;
                policy::forwarding(definition).try_for_each(|(exchange, key)| {
                    rights.on(Read, "queue", name)?;
                    rights.forward_to(exchange, key.map(subject::swapped).as_deref())
                })
            }
        }
    }
}

/// Returns how every name begins that the policy reaches.
fn may_configure(rights: &Rights, policy: &Policy) -> Result<String, Refusal> {
    let prefix = policy::common_prefix(&policy.pattern);
    rights.on_all(Configure, &prefix)?;
    // The prefix may run on from a topic's name into that of its group.
    if let (ApplyTo::Groups, Some((topic, _))) = (policy.apply_to, prefix.rsplit_once('/')) {
        rights.on(Configure, "topic", topic)?;
    }
    Ok(prefix)
}

fn may_set(rights: &mut Rights, new: &Policy) -> Result<(), Refusal> {
    let prefix = may_configure(rights, new)?;
    // The key also steers queues that name a dead-letter exchange of their own, which may be any.
    if new.definition.contains_key(DEAD_LETTER_KEY) {
        rights.on_all(Write, "")?;
        rights.forward_to(subject::EXCHANGE, None)?;
    }
    for (exchange, _) in policy::forwarding(&new.definition) {
        rights.on_all(Read, &prefix)?;
        rights.forward_to(exchange, None)?;
        let reaches_exchanges = policy::reach(new.apply_to).contains(&Sort::Exchange);
        if reaches_exchanges && subject::EXCHANGE.starts_with(&prefix) {
            rights.subscribe("#")?;
        }
    }
    Ok(())
}
