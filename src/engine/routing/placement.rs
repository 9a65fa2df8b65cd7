//! Puts a routed message into its queues. However many there are, it is stored once.

use braidmq_model::{Address, Key, Message, MessageId, Origin, Outcome, Overflow, Qos};
use bytes::Bytes;

use super::Routes;
use crate::engine::answer::{Refusable, tolerate};
use crate::engine::observer::Reader;
use crate::engine::state::{Death, GroupRecord, Record, Reference, Role, TopicId, VhostId};
use crate::engine::{Core, DropReason, Stored};
use crate::reports::ProblemKind;
use crate::selector::{key_hash, tag_hash};
use crate::store::Location;

/// Where all of a message is. What is routed may be only its head.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    /// The message is whole, and a part of this buffer. It is stored if anything keeps it.
    Fresh(&'a Bytes),
    Stored {
        message: Location,
        body_length: u32,
    },
    /// The routed head is new, and stands in for that of the stored message.
    Overlaid {
        message: Location,
        body_length: u32,
    },
}

impl Body<'_> {
    #[inline(always)]
    fn length(self, message: Message<'_>) -> u32 {
        match self {
            Self::Fresh(_) => message.body().len() as u32,
            Self::Stored { body_length, .. } | Self::Overlaid { body_length, .. } => body_length,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Placed {
    pub outcome: Outcome,
    pub id: MessageId,
    /// Whether anything has it that outlives a restart and waits for syncs.
    pub durable: bool,
    /// Whether a topic or queue with async durability has it.
    pub hasty: bool,
}

/// What becomes of a message, topic by topic.
#[derive(Default)]
struct Plan {
    wanted: bool,
    turned_away: bool,
    durable: bool,
    hasty: bool,
    streamed: bool,
}

impl Core {
    /// Stores a delayed message, or routes and places any other.
    #[inline(always)]
    pub fn accept(
        &mut self,
        vhost: VhostId,
        message: Message<'_>,
        body: Body<'_>,
    ) -> Refusable<Placed> {
        self.route(vhost, message)?;
        if message.delay_ms() == 0 {
            return Ok(self.place_inline(vhost, message, body)?);
        }
        let location = self.store_message(message, body, false).message;
        self.add_timer(vhost, message.time().after(message.delay_ms()), location)?;
        let id = MessageId(location.position.0);
        Ok(Placed { outcome: Outcome::Accepted, id, durable: true, hasty: false })
    }

    /// Routes and places a message that no client waits for. If it cannot be routed, it is dropped.
    pub fn distribute(&mut self, vhost: VhostId, message: Message<'_>, body: Body<'_>) -> Stored {
        if tolerate(self.route(vhost, message))?.is_err() {
            self.counters.count_drops(DropReason::Unrouted, 1);
            return Ok(());
        }
        self.place(vhost, message, body).map(drop)
    }

    /// Places a message in the topics that were found for it last.
    #[inline(never)]
    pub fn place(
        &mut self,
        vhost: VhostId,
        message: Message<'_>,
        body: Body<'_>,
    ) -> Stored<Placed> {
        self.place_inline(vhost, message, body)
    }

    #[inline(always)]
    fn place_inline(
        &mut self,
        vhost: VhostId,
        message: Message<'_>,
        body: Body<'_>,
    ) -> Stored<Placed> {
        let mut plan = Plan::default();
        self.routes.queues.clear();
        self.routes.direct.clear();
        for index in 0..self.routes.topics.len() {
            self.plan_topic(self.routes.topics[index], message, body, &mut plan)?;
        }
        let is_refused = plan.turned_away && self.refuse_whole(message, body);
        if let (Body::Fresh(owner), false) = (body, self.routes.direct.is_empty()) {
            self.fan_out(message, owner);
        }
        let retains =
            message.retain() && !is_refused && !matches!(message.address(), Address::Exchange(_));
        let kept = retains && body.length(message) > 0;
        let mut id = MessageId::default();
        if kept || !self.routes.queues.is_empty() {
            let reference = self.store_message(message, body, plan.streamed);
            id = MessageId(reference.message.position.0);
            if kept {
                self.retain(vhost, message.subject(), Some(reference))?;
            }
            if !self.routes.queues.is_empty() {
                self.write_enqueue(&reference)?;
                self.observe_placed(reference.message, plan.durable);
            }
            while let Some((_, group, lane, offset)) = self.routes.overflowing.pop() {
                self.write(Record::Group(
                    group,
                    GroupRecord::Condemn(lane, offset, Death::Overflowed),
                ))?;
            }
        }
        if retains && !kept {
            self.retain(vhost, message.subject(), None)?;
        }
        let outcome = match (plan.turned_away, plan.wanted) {
            (true, _) => Outcome::Full,
            (_, true) => Outcome::Accepted,
            (_, false) => {
                self.counters.count_drops(DropReason::Unrouted, u64::from(!retains));
                Outcome::Unrouted
            }
        };
        Ok(Placed { outcome, id, durable: plan.durable || retains, hasty: plan.hasty })
    }

    /// A native or RocketMQ producer repeats what fails, so a message that a full queue turns away goes
    /// nowhere but to that queue's dead letters. Tells whether this is such a message.
    #[cold]
    fn refuse_whole(&mut self, message: Message<'_>, body: Body<'_>) -> bool {
        let (Origin::Native, Body::Fresh(_)) = (message.origin(), body) else { return false };
        let Routes { queues, direct, overflowing, .. } = &mut self.routes;
        queues.retain(|queue| overflowing.iter().any(|(overflowed, ..)| overflowed == queue));
        direct.clear();
        true
    }

    #[inline(always)]
    fn plan_topic(
        &mut self,
        id: TopicId,
        message: Message<'_>,
        body: Body<'_>,
        plan: &mut Plan,
    ) -> Stored {
        let topic = &mut self.state.topics[id];
        if topic.selector.as_ref().is_some_and(|selector| !selector.matches(message)) {
            return Ok(());
        }
        plan.wanted = true;
        let durable = topic.is_synced();
        let queue = match &mut topic.role {
            Role::Filter(filter) => {
                let queue = topic.queues[0];
                if let (Body::Fresh(owner), Qos::AtMostOnce) = (body, message.qos()) {
                    match filter.share {
                        Some(group) => self.share_direct(group, message, owner),
                        None => self.routes.direct.push(queue),
                    }
                    return Ok(());
                }
                if self.state.queues[queue].readers == 0 {
                    return Ok(());
                }
                queue
            }
            Role::Work(work) => {
                let lane = match work.settings.max_priority {
                    0 => 0,
                    highest => priority(message).min(highest),
                };
                let (queue, group) = (topic.queues[usize::from(lane)], work.group);
                let overflow = work.settings.overflow;
                if overflow != Overflow::DropHead
                    && !self.has_room_for(id, 1, body.length(message).into())?
                {
                    plan.turned_away = true;
                    if overflow == Overflow::Reject || !self.state.groups[group].rules.dead_letters
                    {
                        self.counters.count_drops(DropReason::Overflowed, 1);
                        self.observe_loss(ProblemKind::Drop, Reader::Topic(id), 1, None);
                        return Ok(());
                    }
                    self.routes.overflowing.push((
                        queue,
                        group,
                        lane,
                        self.state.queues[queue].offsets().end,
                    ));
                }
                queue
            }
            Role::Stream(stream) => {
                plan.streamed = true;
                match topic.queues[..] {
                    [only] => only,
                    ref queues => {
                        let pick = key_of(message).map(|key| key as usize).unwrap_or_else(|| {
                            stream.turn += 1;
                            stream.turn - 1
                        });
                        queues[pick % queues.len()]
                    }
                }
            }
        };
        self.routes.queues.push(queue);
        match durable {
            true => plan.durable = true,
            false => plan.hasty |= self.state.topics[id].is_durable(),
        }
        Ok(())
    }

    #[inline(always)]
    fn store_message(&mut self, message: Message<'_>, body: Body<'_>, streamed: bool) -> Reference {
        let log = &mut self.store.log;
        let (location, overlay) = match body {
            Body::Fresh(_) => (log.append_message(message.as_bytes()), None),
            Body::Stored { message, .. } => (message, None),
            Body::Overlaid { message: stored, .. } => {
                (stored, Some(log.append_message(message.head())))
            }
        };
        let mut reference = Reference {
            message: location,
            overlay,
            body_length: body.length(message),
            ttl_ms: message.ttl_ms(),
            qos: message.qos(),
            ..Reference::default()
        };
        if streamed {
            reference.key = key_of(message).unwrap_or(0);
            reference.tag = message.properties().get(Key::Tag).map_or(0, |tag| tag_hash(tag.bytes));
        }
        reference
    }
}

fn priority(message: Message<'_>) -> u8 {
    message
        .properties()
        .get(Key::Priority)
        .and_then(|value| value.bytes.first().copied())
        .unwrap_or(0)
}

fn key_of(message: Message<'_>) -> Option<u32> {
    message.properties().get(Key::MessageKey).map(|key| key_hash(key.bytes))
}
