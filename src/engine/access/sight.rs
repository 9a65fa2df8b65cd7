//! What a trace may show its caller: what that could read in another way.

use super::guard::{TIMERS, TRANSACTIONS};
use crate::access::Action::Read;
use crate::access::Identity;
use crate::engine::Core;
use crate::engine::answer::Caller;
use crate::engine::state::{Role, TopicId, User};

/// Something that holds messages.
pub enum Sight<'a> {
    Topic(TopicId),
    Subject(&'a str),
    Timers,
    Transactions,
    /// Whatever it is.
    Everything,
}

impl Core {
    pub fn may_see(&self, caller: Caller, sight: Sight<'_>) -> bool {
        let Some(rights) = &self.connections[caller.connection].visitor.rights else { return true };
        match sight {
            Sight::Topic(id) => match &self.state.topics[id] {
                topic if matches!(topic.role, Role::Filter(_)) => {
                    topic.captures().iter().all(|filter| rights.subscribe(filter).is_ok())
                }
                topic => rights.on(Read, "queue", &topic.name).is_ok(),
            },
            Sight::Subject(subject) => rights.subscribe(subject).is_ok(),
            Sight::Timers => rights.oversee(Read, TIMERS).is_ok(),
            Sight::Transactions => rights.oversee(Read, TRANSACTIONS).is_ok(),
            Sight::Everything => false,
        }
    }

    /// Those who monitor see all connections and sessions, and others their own.
    pub fn may_see_client(&self, caller: Caller, owner: Option<&Identity>) -> bool {
        let Some(asker) = &self.connections[caller.connection].visitor.identity else {
            return self.state.is_open();
        };
        let user = self.state.users.get(&asker.user);
        user.is_some_and(User::monitors) || owner.is_some_and(|owner| owner.name == asker.name)
    }

    pub fn has_limited_sight(&self, caller: Caller) -> bool {
        !self.may_see(caller, Sight::Everything) || !self.may_see_client(caller, None)
    }
}
