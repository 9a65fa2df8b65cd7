//! A group's task: retries, deliveries, expiry, length limits and its own idleness.

use braidmq_model::{Overflow, Timestamp};

use crate::engine::alarms::Alarm;
use crate::engine::state::{Death, GroupId, GroupKind, GroupRecord, Record, TopicId, is_expired};
use crate::engine::tasks::Task;
use crate::engine::{Core, Stored, limits};
use crate::store::Entry;

impl Core {
    pub fn serve_group(&mut self, id: GroupId) -> Stored {
        let Some(group) = self.state.groups.get_mut(id) else { return Ok(()) };
        let retries = group.lanes.iter_mut().map(|lane| lane.promote_retries(self.now));
        let mut next = retries.min().unwrap_or(Timestamp::NEVER);
        let (topic, counts_bytes) = (group.topic, group.rules.counts_bytes);
        if counts_bytes {
            self.weigh_backlog(id)?;
        }
        self.dispatch(id)?;
        if self.state.topics[topic].work().is_some() {
            next = next.min(self.expire_entries(id)?);
            self.drop_overflow(id, topic)?;
        }
        let buried = self.dead_letter(id)?;
        match self.idle_until(id) {
            until if until <= self.now && buried => return self.remove_idle(id),
            until if until > self.now => next = next.min(until),
            _ => {}
        }
        self.alarms.set(Alarm::Group(id), next);
        Ok(())
    }

    fn head_of(&mut self, id: GroupId, lane: usize) -> Stored<Option<(u64, Entry)>> {
        let lane = &mut self.state.groups[id].lanes[lane];
        lane.head(&self.state.queues[lane.queue].index, false, &mut self.store.pages)
    }

    /// Discards an AMQP queue's expired messages, and returns when the next one expires.
    fn expire_entries(&mut self, id: GroupId) -> Stored<Timestamp> {
        let (mut next, mut budget) = (Timestamp::NEVER, limits::SLICE_ENTRIES);
        for index in 0..self.state.groups[id].lanes.len() {
            while let Some((offset, entry)) = self.head_of(id, index)? {
                if !is_expired(&entry, self.now) || budget == 0 {
                    next = next.min(entry.expires);
                    break;
                }
                budget -= 1;
                self.state.groups[id].lanes[index].take(offset);
                self.discard(id, index as u8, offset, Death::Expired)?;
            }
            self.flush_settles()?;
            while let lane = &mut self.state.groups[id].lanes[index]
                && let Some(&(expires, offset)) = lane.early.first()
            {
                if expires >= self.now || budget == 0 {
                    next = next.min(expires);
                    break;
                }
                budget -= 1;
                lane.early.pop_first();
                if lane.is_backlog(offset) {
                    self.discard(id, index as u8, offset, Death::Expired)?;
                }
            }
            self.flush_settles()?;
        }
        Ok(next.after(1))
    }

    /// How many messages, and how many bytes of bodies, wait in an AMQP queue.
    fn waiting(&self, id: GroupId) -> (u64, u64) {
        let lanes = self.state.groups[id].lanes.iter();
        let bytes = lanes.map(|lane| lane.bytes.unwrap_or(0).saturating_sub(lane.leased_bytes));
        (self.state.backlog(id), bytes.sum())
    }

    fn limits_of(&self, topic: TopicId) -> Option<(GroupId, Overflow, u64, u64)> {
        let work = self.state.topics[topic].work()?;
        let (length, bytes) = (work.settings.max_length, work.settings.max_bytes);
        length.or(bytes)?;
        Some((
            work.group,
            work.settings.overflow,
            length.unwrap_or(u64::MAX),
            bytes.unwrap_or(u64::MAX),
        ))
    }

    /// Whether a queue takes so many more messages and bytes without turning any away.
    pub fn has_room_for(&mut self, topic: TopicId, messages: u64, bytes: u64) -> Stored<bool> {
        let limits = self.limits_of(topic).filter(|limits| limits.1 != Overflow::DropHead);
        let Some((group, _, max_length, max_bytes)) = limits else { return Ok(true) };
        let fits = |(length, size): (u64, u64)| {
            length + messages <= max_length && size + bytes <= max_bytes
        };
        self.flush_settles()?;
        if fits(self.waiting(group)) {
            return Ok(true);
        }
        // Messages for which a consumer has room do not count, though they have yet to be sent.
        self.dispatch(group)?;
        Ok(fits(self.waiting(group)))
    }

    fn drop_overflow(&mut self, id: GroupId, topic: TopicId) -> Stored {
        let Some((_, Overflow::DropHead, max_length, max_bytes)) = self.limits_of(topic) else {
            return Ok(());
        };
        let (mut length, mut bytes) = self.waiting(id);
        // The oldest entries are weighed last, and they are the ones to go.
        if self.state.groups[id].lanes.iter().any(|lane| lane.unweighed > 0) {
            bytes = 0;
        }
        // More than a turn can add, but a limit that was just lowered may leave far more to drop.
        let mut budget = limits::SLICE_DELIVERIES;
        for index in 0..self.state.groups[id].lanes.len() {
            while (length > max_length || bytes > max_bytes)
                && let Some((offset, entry)) = self.head_of(id, index)?
            {
                if budget == 0 {
                    self.postpone(Task::Group(id));
                    return self.flush_settles();
                }
                budget -= 1;
                self.state.groups[id].lanes[index].take(offset);
                self.discard(id, index as u8, offset, Death::Overflowed)?;
                (length, bytes) = (length - 1, bytes.saturating_sub(entry.body_length.into()));
            }
        }
        self.flush_settles()
    }

    /// When a group is deleted if nobody uses it.
    fn idle_until(&self, id: GroupId) -> Timestamp {
        let group = &self.state.groups[id];
        let idle_ms = match group.kind {
            _ if group.live.senior().is_some() => None,
            GroupKind::Private => group.live.leaving.is_empty().then_some(0),
            _ if group.is_template() && self.family_of(id).len() > 1 => None,
            _ => group.rules.idle_ms,
        };
        idle_ms.map_or(Timestamp::NEVER, |ms| group.live.used_at.after(ms))
    }

    fn remove_idle(&mut self, id: GroupId) -> Stored {
        let topic = self.state.groups[id].topic;
        if self.state.topics[topic].work().is_some() {
            return self.drop_queue(topic);
        }
        if let Some(&template) = self.family_of(id).first() {
            self.wake(Task::Group(template));
        }
        self.write(Record::Group(id, GroupRecord::Remove))
    }
}
