//! AMQP queues. A stream queue is a native topic.

use braidmq_model::{
    ConnectionId, Durability, QueueKind, QueueSettings, RefusalKind, Reply, TopicSettings, subject,
};
use foldhash::HashSet;

use super::{Comparison, check_unreserved};
use crate::engine::answer::{Answer, Caller, Refusable, refuse};
use crate::engine::memory::Usage;
use crate::engine::state::{Record, Role, TopicId, TopicRecord};
use crate::engine::tuning::Thing;
use crate::engine::{Core, DropReason, Stored};

impl Core {
    /// The queue or topic of that name, unless another connection owns it.
    fn find_queue(&self, caller: Caller, name: &str) -> Refusable<Option<TopicId>> {
        let Some(&id) = self.state.vhosts[caller.vhost].topics.get(name) else { return Ok(None) };
        match self.state.topics[id].work().and_then(|work| work.owner) {
            Some(owner) if owner != caller.connection => self.locked(caller, name),
            _ => Ok(Some(id)),
        }
    }

    pub fn usable_queue(&self, caller: Caller, name: &str) -> Refusable<TopicId> {
        self.find_queue(caller, name)?.map_or_else(|| self.missing(caller.vhost, "queue", name), Ok)
    }

    fn locked<T>(&self, caller: Caller, name: &str) -> Refusable<T> {
        let queue = self.describe(caller.vhost, "queue", name);
        refuse(
            RefusalKind::Locked,
            format!(
                "cannot obtain exclusive access to locked {queue}: another connection declared it, or its exclusive property differs"
            ),
        )
    }

    /// How many messages wait in a queue or lie in a stream, and how many consumers it has.
    pub fn occupancy(&self, id: TopicId) -> (u64, u32) {
        let topic = &self.state.topics[id];
        let messages = match topic.work() {
            Some(work) => self.state.backlog(work.group),
            None => topic
                .queues
                .iter()
                .map(|&queue| self.state.queues[queue].offsets())
                .map(|held| held.end - held.start)
                .sum(),
        };
        let consumers =
            topic.groups().into_iter().map(|group| self.state.groups[group].live.consumers.len());
        (messages, consumers.sum::<usize>() as u32)
    }

    pub(super) fn declare_queue(
        &mut self,
        caller: Caller,
        name: &str,
        generated: bool,
        settings: Option<&QueueSettings>,
    ) -> Refusable<Answer> {
        let id = match (self.find_queue(caller, name)?, settings) {
            (None, None) => return self.missing(caller.vhost, "queue", name),
            (Some(id), None) => id,
            (Some(id), Some(settings)) => self.compare_queue(caller, id, settings).map(|()| id)?,
            (None, Some(settings)) => {
                if !generated {
                    check_unreserved("queue", name)?;
                }
                self.check_new_queue(caller.vhost, name, Usage::of_queue(settings))?;
                self.add_queue(caller, name, settings)?
            }
        };
        if let Some(work) = self.state.topics[id].work() {
            self.state.groups[work.group].live.used_at = self.now;
        }
        let (messages, consumers) = self.occupancy(id);
        self.vouch_if(self.state.topics[id].is_durable(), Reply::Queue { messages, consumers })
    }

    fn add_queue(
        &mut self,
        caller: Caller,
        name: &str,
        settings: &QueueSettings,
    ) -> Stored<TopicId> {
        let (vhost, id) = (caller.vhost, self.state.topics.next_id());
        self.write(Record::Topic(match settings.kind {
            QueueKind::Stream(retention) => {
                let (captures, durability) = (Some(Vec::new()), settings.durability);
                let settings = TopicSettings { queues: 1, captures, retention, durability };
                TopicRecord::PutStream(vhost, name.into(), Box::new(settings))
            }
            _ => TopicRecord::AddQueue(vhost, name.into(), Box::new(settings.clone())),
        }))?;
        self.retune(Thing::Topic(id))?;
        if let Role::Work(work) = &mut self.state.topics[id].role {
            if settings.exclusive {
                work.owner = Some(caller.connection);
                self.connections[caller.connection]
                    .belongings
                    .get_or_insert_default()
                    .exclusive
                    .insert(id);
            }
            let group = work.group;
            self.wake_group(group);
        }
        Ok(id)
    }

    fn compare_queue(&self, caller: Caller, id: TopicId, new: &QueueSettings) -> Refusable {
        let topic = &self.state.topics[id];
        let comparison = Comparison(|| self.describe(caller.vhost, "queue", &topic.name));
        let same_durability = |old: Option<Durability>| {
            let [new, old] = [new.durability, old].map(|each| each.map(Durability::name));
            comparison.same_optional("x-durability", &new, &old)
        };
        let Some(old) = topic.work().map(|work| work.settings.declared()) else {
            comparison.same("x-queue-type", &new.kind.name(), &"stream")?;
            let old = topic.stream().and_then(|stream| stream.settings.declared().durability);
            same_durability(old)?;
            if let (QueueKind::Stream(new), Some(stream)) = (new.kind, topic.stream()) {
                let old = stream.settings.declared().retention;
                comparison.same_optional("x-max-length-bytes", &new.bytes, &old.bytes)?;
                comparison.same_optional("x-max-age", &new.age_ms, &new.age_ms.and(old.age_ms))?;
            }
            return Ok(());
        };
        if new.exclusive != old.exclusive {
            return self.locked(caller, &topic.name);
        }
        if !new.exclusive {
            comparison.same("durable", &new.durable, &old.durable)?;
        }
        comparison.same("auto_delete", &new.auto_delete, &old.auto_delete)?;
        comparison.same("x-queue-type", &new.kind.name(), &old.kind.name())?;
        comparison.same_optional("x-message-ttl", &new.message_ttl_ms, &old.message_ttl_ms)?;
        comparison.same_optional("x-expires", &new.expires_ms, &old.expires_ms)?;
        comparison.same_optional("x-max-length", &new.max_length, &old.max_length)?;
        comparison.same_optional("x-max-length-bytes", &new.max_bytes, &old.max_bytes)?;
        comparison.same("x-overflow", &new.overflow.name(), &old.overflow.name())?;
        comparison.same_optional(
            "x-dead-letter-exchange",
            &new.dead_letter_exchange,
            &old.dead_letter_exchange,
        )?;
        let [new_key, old_key] =
            [new, old].map(|each| each.dead_letter_subject.as_deref().map(subject::swapped));
        comparison.same_optional("x-dead-letter-routing-key", &new_key, &old_key)?;
        comparison.same("x-max-priority", &new.max_priority, &old.max_priority)?;
        comparison.same_optional("x-delivery-limit", &new.delivery_limit, &old.delivery_limit)?;
        comparison.same(
            "x-single-active-consumer",
            &new.single_active_consumer,
            &old.single_active_consumer,
        )?;
        comparison.same_optional(
            "x-consumer-timeout",
            &new.consumer_timeout_ms,
            &old.consumer_timeout_ms,
        )?;
        same_durability(old.durability)?;
        let [new_waits, old_waits] = [new, old].map(|each| each.retry.as_ref().map(|it| &it.0));
        comparison.same_optional("x-retry", &new_waits, &old_waits)
    }

    pub(super) fn delete_queue(
        &mut self,
        caller: Caller,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Refusable<Answer> {
        let Some(id) = self.find_queue(caller, name)? else { return self.vouch(Reply::Count(0)) };
        let (messages, consumers) = self.occupancy(id);
        for (refused, state) in
            [(if_unused && consumers > 0, "in use"), (if_empty && messages > 0, "not empty")]
        {
            if refused {
                return refuse(
                    RefusalKind::Conflict,
                    format!("{} {state}", self.describe(caller.vhost, "queue", name)),
                );
            }
        }
        let durable = self.state.topics[id].is_durable();
        self.counters.count_drops(DropReason::Purged, messages);
        // The caller hears of the deletion before it hears that its own consumers are cancelled,
        // as on RabbitMQ. py-amqp raises an error on a notice that comes while it awaits a reply.
        self.write_untold(Record::Topic(TopicRecord::Remove(id)))?;
        let answer = self.vouch_if(durable, Reply::Count(messages));
        self.reply(caller, answer)?;
        self.dismiss_members();
        Ok(Answer::Arranged)
    }

    pub(super) fn purge(&mut self, caller: Caller, name: &str) -> Refusable<Answer> {
        let id = self.usable_queue(caller, name)?;
        let Some(group) = self.state.topics[id].work().map(|work| work.group) else {
            let queue = self.describe(caller.vhost, "queue", name);
            return refuse(
                RefusalKind::Unsupported,
                format!("queue.purge not supported by stream {queue}"),
            );
        };
        let count = self.state.backlog(group);
        let mut doomed = Vec::new();
        for lane in &self.state.groups[group].lanes {
            let singles = lane.returned.keys().chain(lane.waiting.keys());
            doomed.extend(singles.map(|&offset| (lane.number, offset..offset + 1)));
            let (mut start, end) =
                (lane.settled.skip(lane.next), self.state.queues[lane.queue].offsets().end);
            for spared in lane.condemned.range(start..).map(|(&offset, _)| offset).chain([end]) {
                doomed.extend((start < spared).then_some((lane.number, start..spared)));
                start = spared + 1;
            }
        }
        for (lane, offsets) in doomed {
            self.settle_soon(group, lane, offsets)?;
        }
        self.counters.count_drops(DropReason::Purged, count);
        self.vouch_if(self.state.topics[id].is_durable(), Reply::Count(count))
    }

    pub fn remove_exclusive_queues(
        &mut self,
        owner: ConnectionId,
        made: HashSet<TopicId>,
    ) -> Stored {
        let mut made = Vec::from_iter(made);
        made.sort_unstable();
        for id in made {
            if self.state.topics.get(id).and_then(|topic| topic.work()?.owner) == Some(owner) {
                self.drop_queue(id)?;
            }
        }
        Ok(())
    }

    /// Deletes a queue that nobody uses any more, and counts the messages that wait in it.
    pub fn drop_queue(&mut self, id: TopicId) -> Stored {
        self.flush_settles()?;
        self.counters.count_drops(DropReason::Purged, self.occupancy(id).0);
        self.write(Record::Topic(TopicRecord::Remove(id)))
    }
}
