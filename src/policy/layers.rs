//! How a definition combines with the settings under it.
//!
//! | Definition | A limit | Any other key |
//! |---|---|---|
//! | Policy, on a queue or exchange | the lower | only where none was declared |
//! | Policy, on a topic or group | replaces | replaces |
//! | Override | replaces | replaces |
//! | Operator policy | the lower | replaces |
//!
//! As in RabbitMQ, a policy replaces the `overflow` and `expires` of a quorum queue. It never
//! replaces a declared `durability`.

use braidmq_amqp::management::{OVERFLOWS, interval_ms};
use braidmq_model::subject::swapped;
use braidmq_model::{
    Definition, Durability, ExchangeSettings, GroupSettings, Ladder, Overflow, PolicyKind,
    QueueKind, QueueSettings, Term, TopicSettings,
};

use super::keys::*;

/// Settings over which a definition can lie.
pub trait Tunable: Clone + PartialEq {
    /// Takes on the keys that concern it, of a definition that was [checked](super::check).
    fn lay(&mut self, definition: &Definition, origin: Origin);
}

struct Layer<'a> {
    definition: &'a Definition,
    lifts_limits: bool,
    replaces: bool,
}

impl<'a> Layer<'a> {
    /// One under which a policy gives way to what was declared.
    fn modest(definition: &'a Definition, origin: Origin) -> Self {
        let replaces = origin != Origin::Policy(PolicyKind::Regular);
        Self { definition, lifts_limits: origin == Origin::Override, replaces }
    }

    /// One under which it does not.
    fn firm(definition: &'a Definition, origin: Origin) -> Self {
        let lifts_limits = origin != Origin::Policy(PolicyKind::Operator);
        Self { definition, lifts_limits, replaces: true }
    }

    fn limit(&self, key: &str, own: Option<u64>) -> Option<u64> {
        match self.definition.get(key).map(amount) {
            Some(given) if self.lifts_limits => given,
            given => own.into_iter().chain(given.flatten()).min(),
        }
    }

    fn choice<T>(&self, key: &str, own: Option<T>, read: fn(&Term) -> Option<T>) -> Option<T> {
        match self.definition.get(key) {
            Some(term) if self.replaces || own.is_none() => read(term),
            _ => own,
        }
    }
}

/// The limit that a term sets. A negative number sets none.
fn amount(term: &Term) -> Option<u64> {
    match term {
        Term::Number(number) => u64::try_from(*number).ok(),
        term => interval_ms(text(term)?),
    }
}

fn name(term: &Term) -> Option<String> {
    text(term).map(str::to_owned)
}

fn durability(term: &Term) -> Option<Durability> {
    text(term)?.parse().ok()
}

fn overflow(term: &Term) -> Option<Overflow> {
    OVERFLOWS.iter().find(|known| Some(known.0) == text(term)).map(|known| known.1)
}

fn ladder(term: &Term) -> Option<Ladder> {
    match term {
        Term::Waits(waits) => Some(Ladder(waits.clone())),
        term => (*term == Term::Flag(true)).then(Ladder::default),
    }
}

impl Tunable for QueueSettings {
    fn lay(&mut self, definition: &Definition, origin: Origin) {
        let layer = Layer::modest(definition, origin);
        self.message_ttl_ms = layer.limit(MESSAGE_TTL, self.message_ttl_ms);
        self.max_length = layer.limit(MAX_LENGTH, self.max_length);
        self.max_bytes = layer.limit(MAX_BYTES, self.max_bytes);
        self.consumer_timeout_ms = layer.limit(CONSUMER_TIMEOUT, self.consumer_timeout_ms);
        let deliveries = layer.limit(DELIVERY_LIMIT, self.delivery_limit.map(u64::from));
        self.delivery_limit = deliveries.and_then(|limit| limit.try_into().ok());
        self.retry = layer.choice(RETRY, self.retry.take(), ladder);
        self.durability = layer.choice(DURABILITY, self.durability, durability);

        // An override was judged as a pair of exchange and key, so it inherits no other key.
        if origin == Origin::Override && definition.contains_key(DEAD_LETTER_EXCHANGE) {
            self.dead_letter_subject = None;
        }
        let (exchange, subject) =
            (self.dead_letter_exchange.take(), self.dead_letter_subject.take());
        self.dead_letter_exchange = layer.choice(DEAD_LETTER_EXCHANGE, exchange, name);
        let subject = layer.choice(DEAD_LETTER_KEY, subject, |term| text(term).map(swapped));
        self.dead_letter_subject = subject.filter(|_| self.dead_letter_exchange.is_some());

        let layer =
            if self.kind == QueueKind::Quorum { Layer::firm(definition, origin) } else { layer };
        self.expires_ms = layer.limit(EXPIRES, self.expires_ms);
        let own = Some(self.overflow).filter(|&own| own != Overflow::default());
        self.overflow = layer.choice(OVERFLOW, own, overflow).unwrap_or_default();
    }
}

impl Tunable for ExchangeSettings {
    fn lay(&mut self, definition: &Definition, origin: Origin) {
        let layer = Layer::modest(definition, origin);
        self.alternate = layer.choice(ALTERNATE_EXCHANGE, self.alternate.take(), name);
    }
}

impl Tunable for TopicSettings {
    fn lay(&mut self, definition: &Definition, origin: Origin) {
        let (layer, retention) = (Layer::firm(definition, origin), &mut self.retention);
        retention.age_ms = layer.limit(MAX_AGE, retention.age_ms);
        retention.bytes = layer.limit(MAX_BYTES, retention.bytes);
        if let Some(term) = definition.get(DROP_UNREAD) {
            retention.drop_unread = *term == Term::Flag(true);
        }
        let layer = Layer::modest(definition, origin);
        self.durability = layer.choice(DURABILITY, self.durability, durability);
    }
}

impl Tunable for GroupSettings {
    fn lay(&mut self, definition: &Definition, origin: Origin) {
        let layer = Layer::firm(definition, origin);
        let retries = layer.limit(DELIVERY_LIMIT, Some(self.retries.into()));
        self.retries = retries.and_then(|retries| retries.try_into().ok()).unwrap_or(u32::MAX);
        let lease_ms = layer.limit(CONSUMER_TIMEOUT, Some(self.lease_ms));
        self.lease_ms = lease_ms.unwrap_or_else(|| Self::default().lease_ms);
        self.idle_ms = layer.limit(EXPIRES, self.idle_ms);
        if let Some(term) = definition.get(RETRY) {
            self.ladder = ladder(term).unwrap_or_else(|| Ladder(vec![0]));
        }
    }
}

/// A policy and an operator policy as one: RabbitMQ's `effective_policy_definition`.
pub fn merge(regular: Option<&Definition>, operator: Option<&Definition>) -> Definition {
    let mut merged = regular.cloned().unwrap_or_default();
    for (key, bound) in operator.into_iter().flatten() {
        let own = merged.get(key).and_then(amount);
        if own.is_none_or(|own| amount(bound).is_some_and(|bound| bound < own)) {
            merged.insert(key.clone(), bound.clone());
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGULAR: Origin = Origin::Policy(PolicyKind::Regular);
    const OPERATOR: Origin = Origin::Policy(PolicyKind::Operator);

    #[test]
    fn a_queues_limit_is_the_lowest_unless_overridden_and_never_passes_the_operators() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let [own, policy, forced, bound] = [(); 4].map(|()| rng.bool().then(|| rng.u64(..9)));
            let definition = |limit: Option<u64>| {
                Definition::from_iter(limit.map(|it| (MAX_LENGTH.into(), Term::Number(it as i64))))
            };
            let mut settings = QueueSettings { max_length: own, ..QueueSettings::default() };
            for (limit, origin) in
                [(policy, REGULAR), (forced, Origin::Override), (bound, OPERATOR)]
            {
                settings.lay(&definition(limit), origin);
            }
            let lowest = |limits: [Option<u64>; 2]| limits.into_iter().flatten().min();
            assert_eq!(settings.max_length, lowest([forced.or(lowest([own, policy])), bound]));
            let merged = merge(Some(&definition(policy)), Some(&definition(bound)));
            assert_eq!(merged, definition(lowest([policy, bound])));
        }
    }

    #[test]
    fn a_declared_overflow_beats_a_policy_except_on_a_quorum_queue() {
        let definition = Definition::from([(OVERFLOW.into(), Term::Text("drop-head".into()))]);
        let found = [QueueKind::Classic, QueueKind::Quorum].map(|kind| {
            let mut settings =
                QueueSettings { kind, overflow: Overflow::Reject, ..Default::default() };
            settings.lay(&definition, REGULAR);
            settings.overflow
        });
        assert_eq!(found, [Overflow::Reject, Overflow::DropHead]);
    }
}
