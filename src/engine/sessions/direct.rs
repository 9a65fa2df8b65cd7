//! QoS 0 to connected subscribers, which skips the log.
//!
//! Consecutive messages for one filter are gathered into a run, and each subscriber gets the whole
//! run in turn. A worker then finds each connection's events side by side.

use braidmq_model::{ConnectionId, Message, SubscriptionOptions};
use bytes::Bytes;

use crate::engine::groups::Taker;
use crate::engine::outbox::ONE_EVENT_BYTES;
use crate::engine::state::{GroupId, Manner, QueueId};
use crate::engine::{Core, limits};

/// A run may reach this size even if all its copies together then weigh more than the engine's
/// limit on events, up to twice that. A shorter write to a socket costs mostly its system call.
const WORTH_A_WRITE_BYTES: usize = 64 << 10;

/// A message within a shared buffer.
#[derive(Clone, Copy)]
pub struct DirectMessage {
    pub start: u32,
    pub length: u32,
    pub retain: bool,
}

impl DirectMessage {
    #[inline]
    pub(super) fn within(message: Message<'_>, owner: &Bytes) -> Self {
        let bytes = message.as_bytes();
        let start = (bytes.as_ptr().addr() - owner.as_ptr().addr()) as u32;
        Self { start, length: bytes.len() as u32, retain: message.retain() }
    }
}

/// A borrowed [`Manner`], less its QoS.
#[derive(Clone, Copy)]
pub struct DirectManner<'a> {
    pub no_local: bool,
    pub shows_retain: bool,
    pub identifiers: &'a [u32],
}

impl<'a> From<&'a SubscriptionOptions> for DirectManner<'a> {
    #[inline]
    fn from(options: &'a SubscriptionOptions) -> Self {
        let identifiers =
            &std::slice::from_ref(&options.identifier)[..usize::from(options.identifier != 0)];
        Self { no_local: options.no_local, shows_retain: options.retain_as_published, identifiers }
    }
}

impl<'a> From<&'a Manner> for DirectManner<'a> {
    fn from(manner: &'a Manner) -> Self {
        Self {
            no_local: manner.no_local,
            shows_retain: manner.shows_retain,
            identifiers: manner.identifiers(),
        }
    }
}

/// Messages for the watchers of one queue that are yet to be sent.
#[derive(Default)]
pub struct DirectRun {
    queue: QueueId,
    owner: Bytes,
    messages: Vec<DirectMessage>,
    bytes: usize,
}

impl Core {
    /// Sends one copy to each connection that watches a filter planned for the message, which is a
    /// part of `owner`. It may wait for [`flush_direct`](Self::flush_direct).
    #[inline(always)]
    pub fn fan_out(&mut self, message: Message<'_>, owner: &Bytes) {
        let [queue] = self.routes.direct[..] else { return self.merge_and_send(message, owner) };
        let run = &self.direct_run;
        if run.queue != queue || run.owner.as_ptr() != owner.as_ptr() {
            self.flush_direct();
            (self.direct_run.queue, self.direct_run.owner) = (queue, owner.clone());
        }
        let run = &mut self.direct_run;
        run.messages.push(DirectMessage::within(message, owner));
        run.bytes += message.as_bytes().len();
        let weight = run.bytes + run.messages.len() * ONE_EVENT_BYTES;
        let copies = self.state.queues[queue].watchers.len();
        let limit = limits::EVENT_BYTES << usize::from(weight < WORTH_A_WRITE_BYTES);
        if weight * copies >= limit {
            self.flush_direct();
        }
    }

    pub fn flush_direct(&mut self) {
        if self.direct_run.messages.is_empty() {
            return;
        }
        let DirectRun { queue, owner, mut messages, bytes } = std::mem::take(&mut self.direct_run);
        // A filter that nobody watches may have gone with an expired session.
        let Some(watchers) = self.state.queues.get(queue).map(|it| it.watchers.len()) else {
            return;
        };
        self.observe_direct(queue, messages.len(), bytes, watchers);
        for index in 0..watchers {
            let watcher = self.state.queues[queue].watchers[index];
            self.send_live(
                watcher.connection,
                (&owner, &messages, bytes),
                (&watcher.options).into(),
            );
        }
        messages.clear();
        self.direct_run.messages = messages;
    }

    #[inline(never)]
    fn merge_and_send(&mut self, message: Message<'_>, owner: &Bytes) {
        for index in 0..self.routes.direct.len() {
            let queue = self.routes.direct[index];
            let copies = self.state.queues[queue].watchers.len();
            self.observe_direct(queue, 1, message.as_bytes().len(), copies);
        }
        let mut watchers = std::mem::take(&mut self.routes.watchers);
        watchers.extend(
            self.routes.direct.iter().flat_map(|&queue| &self.state.queues[queue].watchers),
        );
        watchers.sort_unstable_by_key(|watcher| (watcher.connection, watcher.subscription));
        for same in watchers.chunk_by(|a, b| a.connection == b.connection) {
            if let [only] = same {
                self.send_with(only.connection, (&only.options).into(), message, owner);
            } else {
                let manner = Manner::of(same.iter().map(|watcher| watcher.options));
                self.send_with(same[0].connection, (&manner).into(), message, owner);
            }
        }
        watchers.clear();
        self.routes.watchers = watchers;
    }

    /// Sends the message to the next connected member of a shared subscription, if it has any.
    pub fn share_direct(&mut self, group: GroupId, message: Message<'_>, owner: &Bytes) {
        if let Some(next) = self.state.groups[group].live.next_direct()
            && let member = &self.members[next]
            && let Some(Taker::Subscription(id)) = member.taker
        {
            let options = self.state.subscriptions[id].options;
            self.send_with(member.caller.connection, (&options).into(), message, owner);
            let queue = self.state.groups[group].lanes[0].queue;
            self.observe_direct(queue, 1, message.as_bytes().len(), 1);
        }
    }

    /// Sends one message to one connection, after the run before it.
    pub(super) fn send_with(
        &mut self,
        to: ConnectionId,
        manner: DirectManner<'_>,
        message: Message<'_>,
        owner: &Bytes,
    ) {
        self.flush_direct();
        let only = DirectMessage::within(message, owner);
        self.send_live(to, (owner, &[only], only.length as usize), manner);
    }

    #[inline]
    fn send_live(
        &mut self,
        to: ConnectionId,
        run: (&Bytes, &[DirectMessage], usize),
        manner: DirectManner<'_>,
    ) {
        if !self.connections[to].scanning {
            return self.send_direct(to, run, manner);
        }
        for message in run.1 {
            self.hold_back(to, &run.0[message.start as usize..][..message.length as usize], manner);
        }
    }
}
