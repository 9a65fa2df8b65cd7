//! Rate limits and quotas. `docs/limits.md` is the manual.
//!
//! - The limits are durable. What has been used of them is not: a start begins with full bursts.
//! - Publishes are judged on the way that [holds](super::holding) them, which is taken only while
//!   some limit on publishes is set.
//! - A lowered limit ends nothing that exists.

mod bucket;
mod counts;
mod publishes;

use braidmq_model::{Allowance, Limit, Limited, Refusal, RefusalKind, Reply};
use serde_json::json;

pub use self::counts::Seats;
pub use self::publishes::{Breach, Meters, Ticket};
use super::access::check_name;
use super::alarms::Alarm;
use super::answer::{Answer, Caller, Refusable, invalid, refuse};
use super::audit::Deed;
use super::state::{AccessRecord, Bearer, Record, VhostId};
use super::{Core, limits};

/// Thousandths of this fit 64 bits, and JSON's numbers hold it exactly.
const LARGEST_VALUE: u64 = 1 << 50;

impl Core {
    /// Sets a limit, or with `None` removes it if it is set.
    pub fn put_limit(
        &mut self,
        caller: Caller,
        limited: &Limited,
        limit: Limit,
        allowance: Option<Allowance>,
    ) -> Refusable<Answer> {
        let bearer = self.bearer(limited)?;
        check(limited, limit, allowance).map_err(invalid)?;
        let all = self.state.quotas.all();
        if allowance.is_some() && all.len() >= limits::LIMITED && !all.contains_key(&bearer) {
            let text = format!("at most {} things have limits", limits::LIMITED);
            return refuse(RefusalKind::Invalid, text);
        }
        let before = self.state.quotas.get(&bearer, limit);
        if before != allowance {
            self.write(Record::Access(AccessRecord::PutLimit(bearer, limit, allowance)))?;
            self.audit(self.actor(caller.connection), deed(limited, limit, before, allowance))?;
            self.held.forget_tickets();
            self.meters.forget_tickets();
            self.watch_commands();
            self.alarms.set(Alarm::Room, self.now);
        }
        // RabbitMQ's API does not tell a new limit from a changed one.
        self.vouch(Reply::Done)
    }

    fn bearer(&self, limited: &Limited) -> Result<Bearer, Refusal> {
        Ok(match limited {
            Limited::Vhost(vhost) => Bearer::Vhost(self.vhost(vhost)?),
            Limited::User(name) => self.user(name).map(|_| Bearer::User(name.as_str().into()))?,
            Limited::Client(vhost, id) => Bearer::Client(self.vhost(vhost)?, id.as_str().into()),
            Limited::Topic(vhost, name) => Bearer::Topic(self.vhost(vhost)?, name.as_str().into()),
        })
    }

    pub fn limited(&self, bearer: &Bearer) -> Limited {
        let vhost = |id: &VhostId| self.state.vhosts[*id].name.to_string();
        match bearer {
            Bearer::Vhost(id) => Limited::Vhost(vhost(id)),
            Bearer::User(name) => Limited::User(name.to_string()),
            Bearer::Client(id, name) => Limited::Client(vhost(id), name.to_string()),
            Bearer::Topic(id, name) => Limited::Topic(vhost(id), name.to_string()),
        }
    }

    /// What a client is told of a limit that it has met.
    fn name_limit(&self, bearer: &Bearer, limit: Limit, value: u64) -> String {
        format!("the {limit} of {value} for {} is reached", self.limited(bearer))
    }

    fn count_hit(&mut self, bearer: &Bearer, limit: Limit, refuses: bool) {
        *self.counters.limit_hits.entry((bearer.kind(), limit, refuses)).or_default() += 1;
    }
}

fn deed(
    limited: &Limited,
    limit: Limit,
    before: Option<Allowance>,
    after: Option<Allowance>,
) -> Deed {
    let name = match limited {
        Limited::Vhost(_) => limit.to_string(),
        Limited::User(name) | Limited::Client(_, name) | Limited::Topic(_, name) => {
            format!("{limit} of {} {name}", limited.kind())
        }
    };
    let action = if after.is_some() { "set" } else { "delete" };
    let vhost = limited.vhost().map(|vhost| vhost.as_str().into());
    Deed { kind: "limit", action, vhost, name, before: json!(before), after: json!(after) }
}

fn check(limited: &Limited, limit: Limit, allowance: Option<Allowance>) -> Result<(), String> {
    if let Limited::Client(_, name) | Limited::Topic(_, name) = limited {
        check_name(limited.kind(), name)?;
    }
    if !limited.limits().contains(&limit) {
        let known = Vec::from_iter(limited.limits().iter().map(Limit::to_string)).join(", ");
        return Err(format!("a {} has no {limit}, only {known}", limited.kind()));
    }
    let Some(Allowance { value, burst, refuses }) = allowance else { return Ok(()) };
    let range = u64::from(limit.is_rate())..=LARGEST_VALUE;
    if burst.is_some() && !limit.is_rate() {
        Err(format!("{limit} is no rate, so it has no burst"))
    } else if !refuses && !limit.is_on_publishes() {
        Err(format!("{limit} can only refuse"))
    } else if !range.contains(&value) || burst.is_some_and(|burst| !range.contains(&burst)) {
        Err(format!("{limit} takes numbers from {} to {}", range.start(), range.end()))
    } else {
        Ok(())
    }
}
