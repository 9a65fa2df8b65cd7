//! Constructors and accessors for generated types that are clumsy to spell out.

use std::time::SystemTime;

use crate::limits::NAME_BYTES;
use crate::v1::{
    Decision, Error, Filter, Receipt, Start, TimerId, Topic, filter::Kind, start::Place,
};

impl Filter {
    /// Messages with one of these tags, written `a || b`; or all, written `*`.
    pub fn tags(tags: impl Into<String>) -> Self {
        Self { kind: Some(Kind::Tags(tags.into())) }
    }

    /// Messages for which this SQL92 condition on their properties is true.
    pub fn sql(condition: impl Into<String>) -> Self {
        Self { kind: Some(Kind::Sql(condition.into())) }
    }
}

impl Start {
    /// The oldest message held.
    pub const FIRST: Self = Self { place: None };

    /// Just after the newest message: only what arrives from now on.
    pub const LAST: Self = Self { place: Some(Place::Last(true)) };

    /// This offset, or the nearest one held, in every queue.
    pub fn offset(offset: u64) -> Self {
        Self { place: Some(Place::Offset(offset)) }
    }

    /// The first message enqueued at or after `time`.
    pub fn time(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { place: Some(Place::TimeMs(since_epoch.as_millis().try_into().unwrap_or(u64::MAX))) }
    }
}

impl Decision {
    /// Refuses an id that no transaction can have.
    pub fn check_id(id: &str) -> Result<(), Error> {
        if id.is_empty() {
            return Err(Error::invalid("a transaction needs an id"));
        }
        Error::check_size("the transaction's id", id.len(), NAME_BYTES)
    }
}

impl Receipt {
    /// The message's timer, if this send stored it with a delay.
    pub fn timer(&self) -> Option<TimerId> {
        (self.due_ms != 0).then_some(TimerId { due_ms: self.due_ms, id: self.id })
    }
}

impl Topic {
    /// How many messages its queues hold.
    pub fn messages(&self) -> u64 {
        self.queues.iter().map(|queue| queue.next - queue.first).sum()
    }
}
