//! How the handling of a request ends.

use braidmq_model::{ChannelId, ConnectionId, Refusal, RefusalKind, Reply};

use super::Core;
use super::outbox::AT_ONCE;
use super::state::VhostId;
use crate::store::{Position, StoreError};

/// Who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub connection: ConnectionId,
    pub channel: ChannelId,
    pub vhost: VhostId,
}

pub enum Fault {
    /// The client's fault. Nothing that it asked for was done.
    Refused(Box<Refusal>),
    Store(StoreError),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub type Refusable<T = ()> = Result<T, Fault>;

#[cold]
pub fn refuse<T>(kind: RefusalKind, text: impl Into<String>) -> Refusable<T> {
    Err(Refusal::new(kind, text).into())
}

pub fn invalid(text: String) -> Refusal {
    Refusal::new(RefusalKind::Invalid, text)
}

/// Parts the two faults, for a caller that goes on after a refusal.
#[inline]
pub fn tolerate<T>(result: Refusable<T>) -> Result<Result<T, Refusal>, StoreError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused(refusal)) => Ok(Err(*refusal)),
        Err(Fault::Store(error)) => Err(error),
    }
}

pub enum Answer {
    /// The reply, which leaves once the position is synced.
    Reply(Reply, Position),
    /// The handler has replied, or an [errand](super::errands) will.
    Arranged,
}

impl Answer {
    /// A reply that vouches for nothing that outlives the process.
    pub fn at_once(reply: Reply) -> Refusable<Self> {
        Ok(Self::Reply(reply, AT_ONCE))
    }
}

impl Core {
    /// A reply that vouches for the state as it is now.
    pub fn vouch(&mut self, reply: Reply) -> Refusable<Answer> {
        self.vouch_if(true, reply)
    }

    pub fn vouch_if(&mut self, durable: bool, reply: Reply) -> Refusable<Answer> {
        self.flush_settles()?;
        if durable {
            self.journal.vouched = self.journal.last;
        }
        Ok(Answer::Reply(reply, self.journal.vouched))
    }

    /// An object's name as a refusal gives it: `queue 'q' in vhost '/'`.
    pub fn describe(&self, vhost: VhostId, kind: &str, name: &str) -> String {
        format!("{kind} '{name}' in vhost '{}'", self.state.vhosts[vhost].name)
    }

    #[cold]
    pub fn missing<T>(&self, vhost: VhostId, kind: &str, name: &str) -> Refusable<T> {
        refuse(RefusalKind::NotFound, format!("no {}", self.describe(vhost, kind, name)))
    }
}
