//! QoS 0 to connected subscribers, which skips the log.

use braidmq_model::{ConnectionId, Delivery, Message, SubscriptionOptions};
use bytes::Bytes;

use crate::engine::Core;
use crate::engine::groups::Taker;
use crate::engine::state::{GroupId, Manner, QueueId};

impl Core {
    /// Sends one copy to each connection that watches any of the queues. It is a part of `owner`.
    #[inline]
    pub fn fan_out(&mut self, queues: &[QueueId], message: Message<'_>, owner: &Bytes) {
        if let [queue] = *queues {
            let watchers = std::mem::take(&mut self.state.queues[queue].watchers);
            for watcher in &watchers {
                self.send_with(watcher.connection, watcher.options, message, owner);
            }
            self.state.queues[queue].watchers = watchers;
            return;
        }
        let mut watchers = std::mem::take(&mut self.routes.watchers);
        watchers.extend(queues.iter().flat_map(|&queue| &self.state.queues[queue].watchers));
        watchers.sort_unstable_by_key(|watcher| (watcher.connection, watcher.subscription));
        for same in watchers.chunk_by(|a, b| a.connection == b.connection) {
            if let [only] = same {
                self.send_with(only.connection, only.options, message, owner);
                continue;
            }
            let manner = Manner::of(same.iter().map(|watcher| watcher.options));
            let delivery = Delivery {
                no_local: manner.no_local,
                retain: manner.shows_retain && message.retain(),
                ..Delivery::default()
            };
            self.send_live(same[0].connection, message, owner, manner.identifiers(), delivery);
        }
        watchers.clear();
        self.routes.watchers = watchers;
    }

    /// Sends the message to the next connected member of a shared subscription, if it has any.
    pub fn share_direct(&mut self, group: GroupId, message: Message<'_>, owner: &Bytes) {
        let live = &mut self.state.groups[group].live;
        let turn = live.rotation;
        live.rotation += 1;
        if let Some(index) = turn.checked_rem(live.consumers.len())
            && let member = &self.members[live.consumers[index]]
            && let Some(Taker::Subscription(id)) = member.taker
        {
            self.send_with(
                member.caller.connection,
                self.state.subscriptions[id].options,
                message,
                owner,
            );
        }
    }

    #[inline]
    pub(super) fn send_with(
        &mut self,
        to: ConnectionId,
        options: SubscriptionOptions,
        message: Message<'_>,
        owner: &Bytes,
    ) {
        let identifiers = &[options.identifier][..usize::from(options.identifier != 0)];
        let delivery = Delivery {
            no_local: options.no_local,
            retain: options.retain_as_published && message.retain(),
            ..Delivery::default()
        };
        self.send_live(to, message, owner, identifiers, delivery);
    }

    #[inline]
    fn send_live(
        &mut self,
        to: ConnectionId,
        message: Message<'_>,
        owner: &Bytes,
        identifiers: &[u32],
        delivery: Delivery,
    ) {
        match self.connections[to].scanning {
            true => self.hold_back(to, message, identifiers, delivery),
            false => self.send_direct(to, message.as_bytes(), owner, identifiers, delivery),
        }
    }
}
