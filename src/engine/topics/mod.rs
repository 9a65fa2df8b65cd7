//! Native topics: making, changing, listing and deleting them.

mod groups;
mod retention;
mod search;

use braidmq_model::{
    GroupName, RefusalKind, Reply, Retention, Start, TopicInfo, TopicRequest, TopicSettings,
    subject,
};

pub use self::search::Search;
use super::answer::{Answer, Caller, Refusable, refuse};
use super::errands::Errand;
use super::memory::Usage;
use super::state::{Record, TopicId, TopicRecord, VhostId};
use super::timers::Listing;
use super::topology::check_unreserved;
use super::tuning::{Thing, check_version};
use super::{Core, Stored, limits};

impl Core {
    pub fn topic_request(&mut self, caller: Caller, request: &TopicRequest) -> Refusable<Answer> {
        let vhost = caller.vhost;
        let reply = match request {
            TopicRequest::PutTopic { name, settings, version } => {
                let id = self.put_topic(vhost, name, settings, *version)?;
                Reply::Topics(self.topic_info(id).into_iter().collect())
            }
            TopicRequest::DeleteTopic(name) => {
                self.write(Record::Topic(TopicRecord::Remove(self.stream(vhost, name)?)))?;
                Reply::Done
            }
            TopicRequest::Topics(Some(name)) => {
                Reply::Topics(self.topic_info(self.stream(vhost, name)?).into_iter().collect())
            }
            TopicRequest::Topics(None) => {
                let topics = self.state.vhosts[vhost].topics.values();
                let mut topics: Vec<_> = topics.filter_map(|&id| self.topic_info(id)).collect();
                topics.retain(|topic| self.may_see_topic(caller, &topic.name));
                topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                Reply::Topics(topics)
            }
            TopicRequest::PutGroup { name, settings, start, version } => {
                let id = self.put_group(vhost, name, settings, *start, *version)?;
                Reply::Groups(vec![self.group_info(id)])
            }
            TopicRequest::DeleteGroup(name) => self.delete_group(vhost, name)?,
            TopicRequest::Groups { topic, group } => {
                self.list_groups(vhost, topic, group.as_deref())?
            }
            TopicRequest::Seek(name, start) => self.seek(vhost, name, *start)?,
            TopicRequest::Redrive(name, count) => self.redrive(vhost, name, *count)?,
            TopicRequest::Find { topic, query, limit } => {
                return self.run_errand(caller, Errand::Find(Search::new(topic, query, *limit)));
            }
            TopicRequest::Timers { after, limit } => {
                return self.run_errand(caller, Errand::Timers(Listing::new(*after, *limit)));
            }
            TopicRequest::CancelTimer(id) => return self.cancel_timer(vhost, *id),
        };
        self.vouch(reply)
    }

    fn find_stream(&self, vhost: VhostId, name: &str) -> Refusable<Option<TopicId>> {
        match self.state.vhosts[vhost].topics.get(name) {
            Some(&id) if self.state.topics[id].stream().is_none() => refuse(
                RefusalKind::Conflict,
                format!("{} is an AMQP queue", self.describe(vhost, "topic", name)),
            ),
            found => Ok(found.copied()),
        }
    }

    fn stream(&self, vhost: VhostId, name: &str) -> Refusable<TopicId> {
        self.find_stream(vhost, name)?.map_or_else(|| self.missing(vhost, "topic", name), Ok)
    }

    /// The topic of that name, which is made if that is allowed. That of a group's dead letters
    /// always is, so a reader can wait for the first.
    fn stream_for_use(&mut self, vhost: VhostId, name: &str) -> Refusable<TopicId> {
        match self.find_stream(vhost, name)? {
            Some(id) => Ok(id),
            None if let Some(group) = source_of_dead_letters(name) => {
                self.named_group_of(vhost, &group)?;
                Ok(self.dead_letter_topic(vhost, &group)?)
            }
            None if self.settings.auto_create_topics => {
                self.put_topic(vhost, name, &TopicSettings::default(), None)
            }
            None => self.missing(vhost, "topic", name),
        }
    }

    /// Where a native message goes: a topic, or an AMQP queue of that name.
    pub fn topic_for_publish(&mut self, vhost: VhostId, name: &str) -> Refusable<TopicId> {
        match self.state.vhosts[vhost].topics.get(name) {
            _ if name.starts_with('$') => {
                refuse(RefusalKind::Denied, format!("only the broker publishes to topic '{name}'"))
            }
            Some(&id) => Ok(id),
            None => self.stream_for_use(vhost, name),
        }
    }

    /// The topic for a group's dead letters. They wait there for as long as it takes.
    pub fn dead_letter_topic(&mut self, vhost: VhostId, group: &GroupName) -> Stored<TopicId> {
        let name = group.dead_letter_topic();
        if !self.state.vhosts[vhost].topics.contains_key(name.as_str()) {
            let retention = Retention { age_ms: None, ..Retention::default() };
            let (id, captures) = (self.state.topics.next_id(), Some(Vec::new()));
            let settings = TopicSettings { captures, retention, ..TopicSettings::default() };
            self.write(Record::Topic(TopicRecord::PutStream(
                vhost,
                name.as_str().into(),
                Box::new(settings),
            )))?;
            self.retune(Thing::Topic(id))?;
        }
        Ok(self.state.vhosts[vhost].topics[name.as_str()])
    }

    fn put_topic(
        &mut self,
        vhost: VhostId,
        name: &str,
        settings: &TopicSettings,
        version: Option<u64>,
    ) -> Refusable<TopicId> {
        check_settings(settings)?;
        let found = self.find_stream(vhost, name)?;
        let old = found.and_then(|id| self.state.topics[id].stream());
        if let Some(id) = found.filter(|_| old.is_some_and(|it| it.settings.declared() == settings))
        {
            return Ok(id);
        }
        check_version(&format!("topic '{name}'"), old.map_or(0, |old| old.version), version)?;
        let id = match found {
            Some(id) => self.check_growth(id, settings.queues).map(|()| id)?,
            None => {
                check_name("topic", name, limits::TOPIC_NAME_BYTES, &['+', '#'])?;
                check_unreserved("topic", name)?;
                self.check_new_queue(vhost, name, Usage::Topology)?;
                self.state.topics.next_id()
            }
        };
        self.write(Record::Topic(TopicRecord::PutStream(
            vhost,
            name.into(),
            Box::new(settings.clone()),
        )))?;
        self.retune(Thing::Topic(id))?;
        self.watch_retention(id);
        Ok(id)
    }

    fn check_growth(&self, id: TopicId, queues: u16) -> Refusable {
        let topic = &self.state.topics[id];
        let (name, current) = (&topic.name, topic.queues.len());
        if usize::from(queues) < current {
            return refuse(
                RefusalKind::Conflict,
                format!("topic '{name}' has {current} queues, and cannot shrink to {queues}"),
            );
        }
        // Only those in its first queue would ever be sent back.
        if usize::from(queues) > current && topic.holds_dead_letters() {
            let text = format!("topic '{name}' holds dead letters, so it cannot get more queues");
            return refuse(RefusalKind::Conflict, text);
        }
        let mut ordered =
            topic.groups().into_iter().filter(|&group| self.state.groups[group].rules.ordered);
        if usize::from(queues) > current && ordered.any(|group| self.lag(group) > 0) {
            let text = format!(
                "topic '{name}' cannot grow while an ordered group lags: keys would change queues"
            );
            return refuse(RefusalKind::Conflict, text);
        }
        Ok(())
    }

    pub fn topic_info(&self, id: TopicId) -> Option<TopicInfo> {
        let topic = &self.state.topics[id];
        topic.stream().map(|stream| TopicInfo {
            name: topic.name.to_string(),
            settings: stream.settings.declared().clone(),
            version: stream.version,
            queues: topic.queues.iter().map(|&queue| self.state.queues[queue].offsets()).collect(),
            bytes: stream.bytes,
        })
    }

    /// The offset in each of a topic's queues at which a reader starts.
    pub fn floors_at(&mut self, topic: TopicId, start: Start) -> Stored<Vec<u64>> {
        let (state, pages) = (&self.state, &mut self.store.pages);
        let (mut floors, mut newest) = (Vec::new(), None);
        for &queue in &state.topics[topic].queues {
            let held = state.queues[queue].offsets();
            if start == Start::Newest && !held.is_empty() {
                newest = newest
                    .max(Some((state.entry(queue, held.end - 1, pages)?.enqueued, floors.len())));
            }
            floors.push(match start {
                Start::First => held.start,
                Start::Last | Start::Newest => held.end,
                Start::Offset(offset) => offset.clamp(held.start, held.end),
                Start::Time(time) => state.bisect(queue, pages, |entry| entry.time < time)?,
            });
        }
        if let Some((_, index)) = newest {
            floors[index] -= 1;
        }
        Ok(floors)
    }
}

/// The inverse of [`GroupName::dead_letter_topic`].
pub fn source_of_dead_letters(topic: &str) -> Option<GroupName> {
    let (topic, group) = topic.strip_prefix("$dead/")?.rsplit_once('/')?;
    Some(GroupName { topic: topic.into(), group: group.into() })
}

fn check_name(kind: &str, name: &str, most_bytes: usize, forbidden: &[char]) -> Refusable {
    let fault = if name.is_empty() || name.len() > most_bytes {
        format!("must have 1 to {most_bytes} bytes")
    } else if name.starts_with('$') {
        "must not start with '$'".to_owned()
    } else if let Some(bad) =
        name.chars().find(|each| each.is_control() || forbidden.contains(each))
    {
        format!("must not contain {bad:?}")
    } else {
        return Ok(());
    };
    refuse(
        RefusalKind::Invalid,
        format!("the {kind} name {:?} {fault}", &name[..name.floor_char_boundary(255)]),
    )
}

fn check_settings(settings: &TopicSettings) -> Refusable {
    let captures = settings.captures.as_deref().unwrap_or_default();
    let fault = if !(1..=limits::TOPIC_QUEUES).contains(&settings.queues) {
        format!("a topic has 1 to {} queues, not {}", limits::TOPIC_QUEUES, settings.queues)
    } else if captures.len() > limits::CAPTURES {
        format!("a topic captures at most {} filters", limits::CAPTURES)
    } else if let Some(bad) = captures.iter().find(|filter| !subject::is_filter(filter)) {
        format!("the capture {bad:?} is not an MQTT topic filter")
    } else {
        return Ok(());
    };
    refuse(RefusalKind::Invalid, fault)
}
