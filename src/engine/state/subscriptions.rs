//! MQTT subscriptions.
//!
//! All subscriptions to one filter share one queue, and each is only an offset into it. So a
//! publish costs the same however many sessions are offline.

use std::sync::Arc;

use braidmq_model::{Feed, Qos, SubscriptionOptions};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    FilterSpec, Flight, GroupKind, Manner, MemberId, Name, QueueId, Role, Rules, SessionId, State,
    SubscriptionId, TopicId, VhostId,
};
use crate::engine::Stored;
use crate::store::{Pages, Position};

#[derive(Debug, Serialize, Deserialize)]
pub enum SubscriptionRecord {
    /// The next `count` entries go to the session, numbered from `number`. With several
    /// subscriptions, those entries are the same messages in each.
    Send {
        subscriptions: SmallVec<[SubscriptionId; 2]>,
        count: u32,
        number: u64,
    },
    /// The subscription passes over entries, up to this offset.
    Skip(SubscriptionId, u64),
    /// Retained messages up to this subject have been sent; with none, all have.
    Scanned(SubscriptionId, Option<Arc<[u8]>>),
    /// Adds a subscription, or changes the options of one with the same name and selector.
    Put(Box<NewSubscription>),
    Remove(SubscriptionId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewSubscription {
    pub session: SessionId,
    pub name: Name,
    pub feed: Feed,
    pub selector: Option<String>,
    pub options: SubscriptionOptions,
    pub scans_retained: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Subscription {
    pub session: SessionId,
    pub name: Name,
    pub options: SubscriptionOptions,
    pub reading: Reading,
    pub scan: Option<Box<Scan>>,
    #[serde(skip)]
    pub presence: Presence,
}

#[derive(Serialize, Deserialize)]
pub enum Reading {
    /// Its filter's queue, from `next` on. A QoS 0 subscription has no place while it is offline.
    Own { topic: TopicId, queue: QueueId, next: Option<u64> },
    /// A shared subscription's topic, as a member of its group.
    Share(TopicId),
    /// A queue or a consumer group, found by name whenever the session connects.
    Named(Box<(Feed, Option<String>)>),
}

/// How far a subscription has come through the retained messages.
#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub after: Option<Arc<[u8]>>,
    /// Messages retained from here on reach it live.
    pub before: Position,
}

/// How a connected session's subscription hears of messages.
#[derive(Clone, Copy, Default)]
pub enum Presence {
    #[default]
    Absent,
    /// It is at `index` among its queue's watchers, and perhaps among its session's `ready`.
    Watching {
        index: u32,
        ready: bool,
    },
    Member(MemberId),
}

impl Subscription {
    pub fn topic(&self) -> Option<TopicId> {
        match self.reading {
            Reading::Own { topic, .. } | Reading::Share(topic) => Some(topic),
            Reading::Named(_) => None,
        }
    }
}

impl State {
    #[inline]
    pub(super) fn apply_subscription(
        &mut self,
        position: Position,
        record: SubscriptionRecord,
        pages: &mut Pages,
    ) -> Stored {
        match record {
            SubscriptionRecord::Send { subscriptions, count, mut number } => {
                let manner = self.manner(&subscriptions);
                let (queue, unread) = self.unread(subscriptions[0]);
                let session = self.subscriptions[subscriptions[0]].session;
                if manner.qos > Qos::AtMostOnce {
                    for offset in unread.take(count as usize) {
                        let entry = self.entry(queue, offset, pages)?;
                        if entry.qos > Qos::AtMostOnce {
                            self.sessions[session].send(number, Flight::new(&entry, &manner));
                            number += 1;
                        }
                    }
                }
                for id in subscriptions {
                    self.advance(id, self.unread(id).1.start + u64::from(count), pages);
                }
            }
            SubscriptionRecord::Skip(id, offset) => self.advance(id, offset, pages),
            SubscriptionRecord::Scanned(id, after) => {
                let scan = &mut self.subscriptions[id].scan;
                match (scan.as_mut(), after) {
                    (Some(scan), after @ Some(_)) => scan.after = after,
                    _ => *scan = None,
                }
            }
            SubscriptionRecord::Put(new) => self.put_subscription(position, *new, pages),
            SubscriptionRecord::Remove(id) => self.remove_subscription(id, pages),
        }
        Ok(())
    }

    pub fn manner(&self, subscriptions: &[SubscriptionId]) -> Manner {
        Manner::of(subscriptions.iter().map(|&id| self.subscriptions[id].options))
    }

    /// The queue of a connected subscription to a plain filter, and what it has yet to read there.
    #[inline]
    pub fn unread(&self, id: SubscriptionId) -> (QueueId, std::ops::Range<u64>) {
        let Reading::Own { queue, next: Some(next), .. } = self.subscriptions[id].reading else {
            unreachable!("the subscription reads a queue of its own");
        };
        let held = self.queues[queue].offsets();
        (queue, next.max(held.start)..held.end)
    }

    pub fn subscription_named(&self, session: SessionId, name: &Name) -> Option<SubscriptionId> {
        self.subscribed.get(&(session, name.clone())).copied()
    }

    pub fn subscriptions_of(&self, session: SessionId) -> SmallVec<[SubscriptionId; 4]> {
        let all = self.subscribed.range((session, Name::default())..);
        all.take_while(|((owner, _), _)| *owner == session).map(|(_, &id)| id).collect()
    }

    /// The SQL condition that a subscription was made with.
    pub fn selector_of(&self, id: SubscriptionId) -> Option<&str> {
        match &self.subscriptions[id].reading {
            Reading::Own { topic, .. } | Reading::Share(topic) => {
                self.topics[*topic].name.split_once('\0').map(|(_, sql)| sql)
            }
            Reading::Named(named) => named.1.as_deref(),
        }
    }

    fn advance(&mut self, id: SubscriptionId, to: u64, pages: &mut Pages) {
        if let Reading::Own { queue, next: Some(next), .. } = &mut self.subscriptions[id].reading {
            let (queue, from) = (*queue, std::mem::replace(next, to));
            self.move_floor(queue, from, to, pages);
        }
    }

    fn put_subscription(&mut self, position: Position, new: NewSubscription, pages: &mut Pages) {
        let NewSubscription { session, name, feed, selector, options, scans_retained } = new;
        let id = match self.subscription_named(session, &name) {
            Some(id) => {
                self.drop_claim(id);
                self.subscriptions[id].options = options;
                id
            }
            None => {
                let reading = self.reading(self.sessions[session].vhost, &name, feed, selector);
                let presence = Presence::Absent;
                let id = self.subscriptions.insert(Subscription {
                    session,
                    name,
                    options,
                    reading,
                    scan: None,
                    presence,
                });
                self.index_subscription(id);
                id
            }
        };
        if scans_retained {
            self.subscriptions[id].scan = Some(Box::new(Scan { after: None, before: position }));
        }
        self.make_claim(id);
        self.trim_for(id, pages);
    }

    /// Finds or makes what a new subscription reads.
    fn reading(
        &mut self,
        vhost: VhostId,
        name: &Name,
        feed: Feed,
        selector: Option<String>,
    ) -> Reading {
        let shared_filter = match feed {
            Feed::Subjects => None,
            Feed::Shared { filter } => Some(filter.len()),
            named => return Reading::Named(Box::new((named, selector))),
        };
        let key = FilterSpec::key(name, selector.as_deref());
        let topic = self.vhosts[vhost].filters.get(&key).copied().unwrap_or_else(|| {
            let start = name.len() - shared_filter.unwrap_or(name.len());
            let share = shared_filter.map(|_| self.groups.next_id());
            let spec = FilterSpec {
                filter: start as u32..name.len() as u32,
                share,
                ..FilterSpec::default()
            };
            let topic = self.add_topic(vhost, key, Role::Filter(spec), 1);
            if share.is_some() {
                self.add_group(topic, GroupKind::Sole, Rules::default(), &[]);
            }
            topic
        });
        match shared_filter {
            Some(_) => Reading::Share(topic),
            None => Reading::Own { topic, queue: self.topics[topic].queues[0], next: None },
        }
    }

    pub(super) fn remove_subscription(&mut self, id: SubscriptionId, pages: &mut Pages) {
        self.drop_claim(id);
        self.trim_for(id, pages);
        let subscription = self.subscriptions.remove(id);
        let session = &mut self.sessions[subscription.session];
        session.subscriptions -= 1;
        session.filter_bytes -= subscription.name.len() as u32;
        if let Some(topic) = subscription.topic() {
            let spec = self.filter_mut(topic);
            spec.subscriptions -= 1;
            if spec.subscriptions == 0 {
                self.remove_topic(topic, pages);
            }
        }
        self.subscribed.remove(&(subscription.session, subscription.name));
    }

    pub(super) fn restore_subscriptions(&mut self) {
        for id in self.subscriptions.ids(|_| true) {
            self.index_subscription(id);
            self.make_claim(id);
        }
    }

    fn index_subscription(&mut self, id: SubscriptionId) {
        if let Some(topic) = self.subscriptions[id].topic() {
            self.filter_mut(topic).subscriptions += 1;
            let (shared, own) = (&self.topics[topic].name, &mut self.subscriptions[id].name);
            if shared == own {
                *own = shared.clone();
            }
        }
        let subscription = &self.subscriptions[id];
        let session = &mut self.sessions[subscription.session];
        session.subscriptions += 1;
        session.filter_bytes += subscription.name.len() as u32;
        self.subscribed.insert((subscription.session, subscription.name.clone()), id);
    }

    /// Registers what a subscription keeps alive, as its session and options now stand.
    pub(super) fn make_claim(&mut self, id: SubscriptionId) {
        let subscription = &mut self.subscriptions[id];
        let online = self.sessions[subscription.session].offline_since.is_none();
        let reads = online || subscription.options.qos > Qos::AtMostOnce;
        if let Reading::Own { queue, next, .. } = &mut subscription.reading {
            *next = reads.then(|| next.unwrap_or(self.queues[*queue].offsets().end));
            if let (queue, Some(floor)) = (*queue, *next) {
                self.add_floor(queue, floor);
            }
        }
        if let Some(topic) = self.durable_claim(id) {
            self.filter_mut(topic).durable += 1;
        }
    }

    /// Undoes [`make_claim`](Self::make_claim), before the session or the options change.
    pub(super) fn drop_claim(&mut self, id: SubscriptionId) {
        if let Reading::Own { queue, next: Some(floor), .. } = self.subscriptions[id].reading {
            self.remove_floor(queue, floor);
        }
        if let Some(topic) = self.durable_claim(id) {
            self.filter_mut(topic).durable -= 1;
        }
    }

    pub(super) fn trim_for(&mut self, id: SubscriptionId, pages: &mut Pages) {
        if let Reading::Own { queue, .. } = self.subscriptions[id].reading {
            self.trim_read(queue, pages);
        }
    }

    fn durable_claim(&self, id: SubscriptionId) -> Option<TopicId> {
        let subscription = &self.subscriptions[id];
        let durable = self.sessions[subscription.session].is_durable();
        subscription.topic().filter(|_| durable && subscription.options.qos > Qos::AtMostOnce)
    }

    fn filter_mut(&mut self, topic: TopicId) -> &mut FilterSpec {
        let Role::Filter(spec) = &mut self.topics[topic].role else {
            unreachable!("a subscription's topic is a filter");
        };
        spec
    }
}
