//! From a message to the topics that get it.

mod matching;
mod placement;
mod publish;

use braidmq_model::{Address, ExchangeKind, Key, Message, Origin, RefusalKind, subject};
use foldhash::HashSet;

pub use self::matching::HeaderMatch;
pub use self::placement::{Body, Placed};
use super::Core;
use super::answer::{Refusable, refuse};
use super::state::{ExchangeId, GroupId, QueueId, Router, Target, TopicId, VhostId, Watcher};

/// The outcome of the latest [`Core::route`].
///
/// Publishers send runs of messages with one subject, so it is kept for the next message.
#[derive(Default)]
pub struct Routes {
    /// Sorted, with none twice.
    topics: Vec<TopicId>,
    /// The virtual host, kind of address and version of the routes for which `topics` holds.
    /// With `None` it depended on more than the address and the subject.
    valid: Option<(VhostId, u8, u64)>,
    address: Vec<u8>,
    subject: Vec<u8>,
    targets: Vec<Target>,
    visited: HashSet<ExchangeId>,
    /// The queue's name in a message for the default exchange.
    name: Vec<u8>,
    /// Of those topics, the queues that get the message that is being placed.
    queues: Vec<QueueId>,
    /// And the filters whose connected subscribers get it without the log.
    pub direct: Vec<QueueId>,
    /// Where it is to be dead-lettered as soon as it is in: group, lane and offset.
    overflowing: Vec<(QueueId, GroupId, u8, u64)>,
    /// Room for merging the subscribers of several filters.
    pub watchers: Vec<Watcher>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entrance {
    Public,
    Internal,
}

impl Routes {
    pub fn topics(&self) -> &[TopicId] {
        &self.topics
    }

    #[inline]
    pub fn queues(&self) -> &[QueueId] {
        &self.queues
    }

    /// The topics, to change them.
    pub fn edit(&mut self) -> &mut Vec<TopicId> {
        self.valid = None;
        &mut self.topics
    }
}

impl Core {
    /// Finds the topics for a message and leaves them in [`Routes`]. It may make a native topic.
    #[inline(always)]
    pub fn route(&mut self, vhost: VhostId, message: Message<'_>) -> Refusable {
        let (kind, address) = match message.address() {
            Address::Subjects => (u8::from(message.origin() == Origin::Broker), &[][..]),
            Address::Exchange(name) => (2, name),
            Address::Topic(name) => (3, name),
        };
        let plain = message.properties().get(Key::ExtraSubjects).is_none();
        let routes = &self.routes;
        if routes.valid == Some((vhost, kind, self.state.routes_version))
            && plain
            && routes.subject == message.subject()
            && routes.address.iter().eq(address)
        {
            return Ok(());
        }
        let by_name_alone = self.find_routes(vhost, message, Entrance::Public)?;
        let routes = &mut self.routes;
        if plain && by_name_alone {
            routes.valid = Some((vhost, kind, self.state.routes_version));
            address.clone_into(&mut routes.address);
            message.subject().clone_into(&mut routes.subject);
        }
        Ok(())
    }

    /// Like [`route`](Self::route), for a dead letter, which may enter an internal exchange.
    pub fn route_from_within(&mut self, vhost: VhostId, message: Message<'_>) -> Refusable {
        self.find_routes(vhost, message, Entrance::Internal).map(drop)
    }

    /// Returns whether the routes depended on nothing but the address and the subjects.
    #[inline(never)]
    fn find_routes(
        &mut self,
        vhost: VhostId,
        message: Message<'_>,
        entrance: Entrance,
    ) -> Refusable<bool> {
        self.routes.edit().clear();
        self.routes.targets.clear();
        self.routes.visited.clear();
        let mut by_name_alone = true;
        let mut next = self.first_exchange(vhost, message, entrance)?;
        while let Some(exchange) = next.take() {
            by_name_alone &= self.match_bindings(exchange, message)?;
            let Routes { topics, targets, visited, .. } = &mut self.routes;
            while next.is_none()
                && let Some(target) = targets.pop()
            {
                match target {
                    Target::Topic(topic) => topics.push(topic),
                    Target::Exchange(other) => {
                        visited.insert(exchange);
                        next = visited.insert(other).then_some(other);
                    }
                }
            }
        }
        self.routes.topics.sort_unstable();
        self.routes.topics.dedup();
        Ok(by_name_alone)
    }

    /// Adds the topics that a message names, and returns the exchange at which it starts.
    fn first_exchange(
        &mut self,
        vhost: VhostId,
        message: Message<'_>,
        entrance: Entrance,
    ) -> Refusable<Option<ExchangeId>> {
        let names = &self.state.vhosts[vhost];
        match message.address() {
            Address::Subjects => {}
            Address::Topic(name) => {
                let topic = self.topic_for_publish(vhost, &String::from_utf8_lossy(name))?;
                self.routes.topics.push(topic);
            }
            Address::Exchange([]) => {
                let Routes { topics, name, .. } = &mut self.routes;
                for key in subjects_of(message) {
                    name.clear();
                    subject::put_swapped(key, name);
                    topics
                        .extend(str::from_utf8(name).ok().and_then(|name| names.topics.get(name)));
                }
                return Ok(None);
            }
            Address::Exchange(name) => {
                let name = String::from_utf8_lossy(name);
                let Some(&id) = names.exchanges.get(&*name) else {
                    return self.missing(vhost, "exchange", &name);
                };
                if self.state.exchanges[id].settings.internal && entrance == Entrance::Public {
                    let exchange = self.describe(vhost, "exchange", &name);
                    return refuse(
                        RefusalKind::Denied,
                        format!("cannot publish to internal {exchange}"),
                    );
                }
                return Ok(Some(id));
            }
        }
        Ok(Some(self.state.vhosts[vhost].subjects))
    }

    /// Adds the targets that one exchange picks, and returns whether subjects alone decided that.
    fn match_bindings(&mut self, id: ExchangeId, message: Message<'_>) -> Refusable<bool> {
        let exchange = &mut self.state.exchanges[id];
        let (vhost, targets) = (&self.state.vhosts[exchange.vhost], &mut self.routes.targets);
        let (before, kind) = (targets.len(), exchange.settings.kind);
        match &mut exchange.router {
            Router::ByKey(map) => {
                targets.extend(subjects_of(message).filter_map(|key| map.get(key)).flatten());
            }
            Router::ByPattern(trie) => {
                let is_subjects = id == vhost.subjects;
                for key in subjects_of(message) {
                    if is_subjects
                        && subject::is_reserved(key)
                        && message.origin() != Origin::Broker
                    {
                        return refuse(RefusalKind::Denied, "only the broker publishes to $SYS");
                    }
                    trie.matches(key, is_subjects && key.starts_with(b"$"), targets);
                }
            }
            Router::All(routes) if kind == ExchangeKind::ConsistentHash => {
                let header = exchange.settings.hash_header.as_deref();
                targets.extend(matching::pick_by_hash(routes, header, message));
            }
            Router::All(routes) => {
                let matching = routes.iter().filter(|route| {
                    kind == ExchangeKind::Fanout
                        || matching::headers_match(&route.arguments, message)
                });
                targets.extend(matching.map(|route| route.target));
            }
        }
        if targets.len() == before
            && let Some(alternate) = &exchange.settings.alternate
            // Like a leading wildcard, it gets no subject that starts with `$`.
            && !(id == vhost.subjects && subjects_of(message).any(|key| key.starts_with(b"$")))
        {
            targets.extend(vhost.exchanges.get(&**alternate).map(|&id| Target::Exchange(id)));
        }
        Ok(kind != ExchangeKind::Headers && exchange.settings.hash_header.is_none())
    }
}

fn subjects_of(message: Message<'_>) -> impl Iterator<Item = &[u8]> {
    let extra = message.properties().get(Key::ExtraSubjects).into_iter();
    std::iter::once(message.subject())
        .chain(extra.flat_map(|array| array.items()).map(|key| key.bytes))
}
