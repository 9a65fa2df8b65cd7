//! What an operator sees of the engine.
//!
//! - An [`Inspector`] only reads, and one call does a bounded amount of work. A long list is read
//!   in [slices](Slice), with turns between them, so it is no snapshot: what lasts throughout shows
//!   exactly once.
//! - It shows no message. Those, and all changes, take an [`OversightRequest`], which is judged by
//!   its sender's permissions like any other.

mod bridges;
mod browse;
mod clients;
mod removal;
mod routes;
mod subjects;
mod topology;
mod tuning;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use braidmq_model::{Allowance, Limit, Limited, OversightRequest, Timestamp};

pub use self::bridges::BridgeFacts;
pub use self::browse::Browsing;
pub use self::clients::{
    ChannelFacts, ClientKind, ConnectionFacts, ConsumerFacts, SessionFacts, SubscriptionFacts,
};
pub use self::routes::{DestinationFacts, DestinationKind};
pub use self::subjects::{Branch, COUNTED_SUBJECTS, Level};
pub use self::topology::{BindingFacts, ExchangeFacts, GroupFacts, QueueFacts, TopicFacts};
pub use self::tuning::{PolicyFacts, Tuning};
use super::answer::{Answer, Caller, Refusable};
use super::collections::{Id, Table};
use super::errands::Errand;
pub use super::state::{AuditEntry, StoredPolicy};
use super::state::{Name, Route, Vhost, VhostId};
use super::trace::Tracing;
use super::{Core, Counters, Engine, MemoryFacts};

/// A slice ends once it has looked at so many things.
const SLICE_ITEMS: usize = 1024;
/// So many things that are passed over count as one that is looked at.
const GLANCES: usize = 8;

/// Where a virtual host has one kind of thing by name.
type Names<I> = fn(&Vhost) -> &foldhash::HashMap<Name, I>;

/// A view of the engine between two turns.
#[derive(Clone, Copy)]
pub struct Inspector<'a>(pub(super) &'a Core);

/// What a list is limited to.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The virtual hosts.
    pub vhosts: HashSet<String>,
    /// The one exchange, queue, topic or session.
    pub name: Option<String>,
    /// The user whose connections and sessions show.
    pub user: Option<String>,
}

/// Where a list goes on. The default is its start.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    worker: usize,
    index: usize,
    route: Option<Arc<Route>>,
}

/// A part of a list, in no order.
pub struct Slice<T> {
    /// What it holds, which may be nothing.
    pub items: Vec<T>,
    /// Where the next part begins, unless this is the last.
    pub next: Option<Cursor>,
}

/// The name of an item, by which the rest of it can be asked for.
#[derive(Clone, Debug, Default)]
pub struct Mention {
    /// Its virtual host.
    pub vhost: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
    /// Where its kind comes, in a list of several kinds.
    pub rank: Option<u8>,
    index: u32,
}

/// The figures of the whole broker that take no search.
#[derive(Clone, Debug)]
pub struct Vitals {
    /// What has passed through.
    pub counters: Counters,
    /// When the engine started.
    pub started: Timestamp,
    /// The time of its latest turn.
    pub now: Timestamp,
    /// MQTT sessions, connected or not.
    pub sessions: u64,
    /// Their subscriptions.
    pub subscriptions: u64,
    /// Retained messages.
    pub retained: u64,
    /// Undecided transactions.
    pub transactions: u64,
    /// How much of the log has ever been synced.
    pub synced_bytes: u64,
    /// How much of it waits for a sync.
    pub unsynced_bytes: u64,
    /// The room that is left on the disk.
    pub free_bytes: u64,
    /// Whether publishers are held back for lack of it.
    pub disk_alarm: bool,
    /// The memory, and its budget.
    pub memory: MemoryFacts,
    /// The connections whose publishes wait, by [`Shortage`](super::Shortage).
    pub held_connections: [u64; 3],
    /// The size of what waits.
    pub held_bytes: u64,
}

impl Engine {
    /// A view of the state as it is now, some of which may not be synced yet.
    pub fn inspect(&self) -> Inspector<'_> {
        Inspector(&self.0)
    }
}

impl Inspector<'_> {
    /// Whether clients get in with no login.
    pub fn is_open(self) -> bool {
        self.0.state.is_open()
    }

    /// The figures of the whole broker.
    pub fn vitals(self) -> Vitals {
        let Core { state, store, .. } = self.0;
        let sum = |count: fn(&Vhost) -> usize| {
            state.vhosts.iter().map(|(_, vhost)| count(vhost) as u64).sum()
        };
        let (free_bytes, disk_alarm) = self.0.gauge.reading();
        Vitals {
            free_bytes,
            disk_alarm,
            memory: self.0.memory_facts(),
            held_connections: self.0.held.connections(),
            held_bytes: self.0.held.bytes() as u64,
            counters: self.0.counters.clone(),
            started: self.0.started,
            now: self.0.now,
            sessions: state.sessions.len() as u64,
            subscriptions: state.subscriptions.len() as u64,
            retained: sum(|vhost| vhost.retained.messages.len()),
            transactions: sum(|vhost| vhost.transactions.open.len()),
            synced_bytes: store.log.committed().0,
            unsynced_bytes: store.log.uncommitted_bytes() as u64,
        }
    }

    /// The audit trail's newest `limit` entries that are `wanted` and have an id under `below`.
    pub fn audit(
        self,
        below: u64,
        limit: usize,
        wanted: impl Fn(&AuditEntry) -> bool,
    ) -> Vec<Arc<AuditEntry>> {
        self.0.state.trail.page(below, limit, wanted)
    }

    /// All rate limits and quotas, of which there is a [bounded](super::limits::LIMITED) number.
    pub fn limits(self) -> Vec<(Limited, BTreeMap<Limit, Allowance>)> {
        let all = self.0.state.quotas.all().iter();
        all.map(|(bearer, allowances)| (self.0.limited(bearer), allowances.clone())).collect()
    }

    /// The name of a virtual host, if it is in scope.
    fn vhost_in(self, scope: &Scope, id: VhostId) -> Option<Name> {
        Some(&self.0.state.vhosts[id].name).filter(|name| scope.vhosts.contains(&***name)).cloned()
    }

    /// One slice of a table, or what `names` finds of the scope's one name. `visit` adds items, and
    /// returns how many more things it had to look at.
    fn walk<I: Id, V, T>(
        self,
        (table, names): (&Table<I, V>, Names<I>),
        scope: &Scope,
        from: &Cursor,
        mut visit: impl FnMut(I, &V, &mut Vec<T>) -> Option<usize>,
    ) -> Slice<T> {
        let (mut items, mut work) = (Vec::new(), 0);
        if let Some(name) = &scope.name {
            let vhosts = self.0.state.vhosts.iter();
            for &id in vhosts.filter_map(|(_, vhost)| names(vhost).get(name.as_str())) {
                visit(id, &table[id], &mut items);
            }
            return Slice { items, next: None };
        }
        for index in from.index..table.span() {
            if work + items.len() + (index - from.index) / GLANCES >= SLICE_ITEMS {
                return Slice { items, next: Some(Cursor { index, ..Cursor::default() }) };
            }
            let id = I::new(index as u32);
            work += table.get(id).and_then(|value| visit(id, value, &mut items)).unwrap_or(0);
        }
        Slice { items, next: None }
    }
}

impl Core {
    pub fn oversight_request(
        &mut self,
        caller: Caller,
        request: &OversightRequest,
    ) -> Refusable<Answer> {
        let browsing = match request {
            OversightRequest::Browse { name, after, limit } => {
                Browsing::of_topic(name, *after, *limit)
            }
            OversightRequest::Retained { filter, after, limit } => {
                Browsing::of_retained(filter, after.as_deref(), *limit)?
            }
            OversightRequest::Trace(sought) => {
                return self.run_errand(caller, Errand::Trace(Box::new(Tracing::new(sought))));
            }
            OversightRequest::Disconnect(name, why) => return self.disconnect(caller, *name, why),
            OversightRequest::EndSession(client_id) => return self.end_session(caller, client_id),
            OversightRequest::RemoveRetained(subject) => return self.unretain(caller, subject),
            OversightRequest::Discard(queue, settle) => {
                return self.discard_taken(caller, queue, settle);
            }
        };
        self.run_errand(caller, Errand::Browse(browsing))
    }
}
