//! Native consumer groups: making, changing, joining, moving and deleting them.

use std::collections::BTreeSet;

use braidmq_model::limits::LADDER_STEPS;
use braidmq_model::{
    Filter, GroupInfo, GroupMode, GroupName, GroupSettings, RefusalKind, Reply, Start,
};
use smallvec::smallvec;

use super::check_name;
use crate::engine::answer::{Refusable, refuse};
use crate::engine::groups::Ending;
use crate::engine::state::{
    GroupId, GroupKind, GroupRecord, Name, Named, NewGroup, REDRIVE_LANE, Record, Reference, Rules,
    TopicId, TopicRecord, VhostId,
};
use crate::engine::tuning::Thing;
use crate::engine::{Core, Stored, limits};
use crate::selector::Selector;

impl Core {
    pub fn add_group(
        &mut self,
        topic: TopicId,
        kind: GroupKind,
        rules: Rules,
        floors: Vec<u64>,
    ) -> Stored<GroupId> {
        let id = self.state.groups.next_id();
        self.write(Record::Group(
            id,
            GroupRecord::Add(Box::new(NewGroup { topic, kind, rules, floors })),
        ))?;
        self.wake_group(id);
        Ok(id)
    }

    fn add_named(&mut self, topic: TopicId, named: Named, floors: Vec<u64>) -> Stored<GroupId> {
        let rules = Rules::of_group(&named);
        let id = self.add_group(topic, GroupKind::Named(Box::new(named)), rules, floors)?;
        self.retune(Thing::Group(id)).map(|()| id)
    }

    fn find_group(&self, topic: TopicId, group: &str, member: &str) -> Option<GroupId> {
        self.state.topics[topic].stream()?.groups.get(&(group.into(), member.into())).copied()
    }

    pub fn named_group_of(&self, vhost: VhostId, name: &GroupName) -> Refusable<GroupId> {
        let found = self.find_group(self.stream(vhost, &name.topic)?, &name.group, "");
        found.map_or_else(
            || self.missing(vhost, &format!("group '{}' of topic", name.group), &name.topic),
            Ok,
        )
    }

    /// The group that holds a member's progress, if it exists.
    pub fn progress_of(
        &self,
        vhost: VhostId,
        topic: &str,
        group: &str,
        member: &str,
    ) -> Option<GroupId> {
        let topic = *self.state.vhosts[vhost].topics.get(topic)?;
        let id = self.find_group(topic, group, "")?;
        if self.state.groups[id].is_template() {
            self.find_group(topic, group, member).filter(|&own| own != id)
        } else {
            Some(id)
        }
    }

    /// A named group, followed by its members' own groups if it broadcasts.
    pub fn family_of(&self, id: GroupId) -> Vec<GroupId> {
        let group = &self.state.groups[id];
        let (Some(named), Some(stream)) = (group.named(), self.state.topics[group.topic].stream())
        else {
            return Vec::new();
        };
        let from_here = stream.groups.range((named.name.clone(), Name::default())..);
        from_here.take_while(|((name, _), _)| *name == named.name).map(|(_, &id)| id).collect()
    }

    fn named(&self, id: GroupId) -> &Named {
        self.state.groups[id].named().expect("a named group")
    }

    pub(super) fn put_group(
        &mut self,
        vhost: VhostId,
        name: &GroupName,
        settings: &GroupSettings,
        start: Start,
        version: u64,
    ) -> Refusable<GroupId> {
        let settings = checked(&name.group, settings)?;
        let topic = if version == 0 {
            self.stream_for_use(vhost, &name.topic)?
        } else {
            self.stream(vhost, &name.topic)?
        };
        if version == 0 && self.find_group(topic, &name.group, "").is_none() {
            let floors = self.floors_at(topic, start)?;
            let named = Named {
                name: name.group.as_str().into(),
                member: Name::default(),
                settings: settings.into(),
                version: 1,
            };
            return Ok(self.add_named(topic, named, floors)?);
        }
        let id = self.named_group_of(vhost, name)?;
        let (current, group) = (self.named(id), &name.group);
        if *current.settings.declared() == settings {
            return Ok(id);
        }
        if current.version != version {
            let text = format!(
                "group '{group}' is at version {} with other settings, but the change is for version {version}",
                current.version
            );
            return refuse(RefusalKind::Conflict, text);
        }
        if current.settings.mode != settings.mode {
            return refuse(
                RefusalKind::Conflict,
                format!(
                    "group '{group}' is {:?}, and its mode cannot change",
                    current.settings.mode
                ),
            );
        }
        for each in self.family_of(id) {
            self.write(Record::Group(each, GroupRecord::Configure(Box::new(settings.clone()))))?;
            self.retune(Thing::Group(each))?;
            self.wake_group(each);
        }
        Ok(id)
    }

    pub fn group_to_join(
        &mut self,
        vhost: VhostId,
        topic: &str,
        group: &str,
        member: &str,
        filter: Option<&Filter>,
        start: Start,
    ) -> Refusable<GroupId> {
        let id = match self
            .find_stream(vhost, topic)?
            .and_then(|topic| self.find_group(topic, group, ""))
        {
            Some(id) => id,
            None => {
                let name = GroupName { topic: topic.into(), group: group.into() };
                self.put_group(
                    vhost,
                    &name,
                    &GroupSettings { filter: filter.cloned(), ..GroupSettings::default() },
                    start,
                    0,
                )?
            }
        };
        let (template, named) = (&self.state.groups[id], self.named(id));
        if let Some(filter) =
            filter.filter(|&filter| !agrees(filter, named.settings.filter.as_ref()))
        {
            let text = format!(
                "group '{group}' has the filter {}, but the member asks for {}",
                show(named.settings.filter.as_ref()),
                show(Some(filter))
            );
            return refuse(RefusalKind::Conflict, text);
        }
        if named.settings.mode != GroupMode::Broadcast {
            return Ok(id);
        }
        if member.is_empty() {
            return refuse(
                RefusalKind::Invalid,
                format!("a member of the broadcast group '{group}' needs a name"),
            );
        }
        if let Some(own) = self.find_group(template.topic, group, member) {
            return Ok(own);
        }
        let floors = template.lanes.iter().map(|lane| lane.settled.floor()).collect();
        Ok(self.add_named(
            template.topic,
            Named { member: member.into(), ..named.clone() },
            floors,
        )?)
    }

    pub(super) fn delete_group(&mut self, vhost: VhostId, name: &GroupName) -> Refusable<Reply> {
        for id in self.family_of(self.named_group_of(vhost, name)?) {
            self.write(Record::Group(id, GroupRecord::Remove))?;
        }
        Ok(Reply::Done)
    }

    pub(super) fn list_groups(
        &self,
        vhost: VhostId,
        topic: &str,
        group: Option<&str>,
    ) -> Refusable<Reply> {
        let ids =
            match group {
                Some(group) => vec![self.named_group_of(
                    vhost,
                    &GroupName { topic: topic.into(), group: group.into() },
                )?],
                None => {
                    let groups = self.state.topics[self.stream(vhost, topic)?]
                        .stream()
                        .into_iter()
                        .flat_map(|stream| &stream.groups);
                    groups.filter(|((_, member), _)| member.is_empty()).map(|(_, &id)| id).collect()
                }
            };
        Ok(Reply::Groups(ids.into_iter().map(|id| self.group_info(id)).collect()))
    }

    pub fn lag(&self, id: GroupId) -> u64 {
        let lanes = self.state.groups[id].lanes.iter();
        lanes.map(|lane| lane.settled.unsettled(self.state.queues[lane.queue].offsets().end)).sum()
    }

    pub fn group_info(&self, id: GroupId) -> GroupInfo {
        let Named { name, settings, version, .. } = self.named(id);
        let (settings, version) = (settings.declared().clone(), *version);
        let name = GroupName {
            topic: self.state.topics[self.state.groups[id].topic].name.to_string(),
            group: name.to_string(),
        };
        let mut info =
            GroupInfo { name, settings, version, members: 0, lag: 0, leased: 0, retrying: 0 };
        for id in self.family_of(id) {
            let group = &self.state.groups[id];
            if !group.is_template() {
                info.members += group.live.consumers.len() as u32;
                info.lag += self.lag(id);
                info.leased += group.lanes.iter().map(|lane| lane.leased).sum::<u64>();
                info.retrying +=
                    group.lanes.iter().map(|lane| lane.waiting.len() as u64).sum::<u64>();
            }
        }
        info
    }

    pub(super) fn seek(
        &mut self,
        vhost: VhostId,
        name: &GroupName,
        start: Start,
    ) -> Refusable<Reply> {
        let id = self.named_group_of(vhost, name)?;
        let floors = self.floors_at(self.state.groups[id].topic, start)?;
        for id in self.family_of(id) {
            let leases = self.leases_of(id).filter(|(_, _, lease)| lease.lane != REDRIVE_LANE);
            for (caller, tag) in leases.map(|(caller, tag, _)| (caller, tag)).collect::<Vec<_>>() {
                self.revoke(caller, tag, Ending::Forgotten)?;
            }
            self.write(Record::Group(id, GroupRecord::Seek(floors.clone())))?;
            self.wake_group(id);
        }
        Ok(Reply::Done)
    }

    pub(super) fn redrive(
        &mut self,
        vhost: VhostId,
        name: &GroupName,
        count: u64,
    ) -> Refusable<Reply> {
        let id = self.named_group_of(vhost, name)?;
        if self.state.groups[id].is_template() {
            let text = format!(
                "group '{}' broadcasts, so a dead letter has no one member to go back to",
                name.group
            );
            return refuse(RefusalKind::Unsupported, text);
        }
        let Some(dead) = self.find_stream(vhost, &name.dead_letter_topic())? else {
            return Ok(Reply::Count(0));
        };
        let (source, done) = (
            self.state.topics[dead].queues[0],
            self.state.topics[dead].stream().map_or(0, |stream| stream.redriven),
        );
        let held = self.state.queues[source].offsets();
        let start = held.start.max(done);
        let end = held.end.min(start + count.min(limits::REDRIVEN));
        if self.state.groups[id].lane(REDRIVE_LANE).number != REDRIVE_LANE {
            self.write(Record::Group(id, GroupRecord::AddRedriveLane))?;
        }
        let queue = self.state.groups[id].lane(REDRIVE_LANE).queue;
        for offset in start..end {
            let entry = self.state.entry(source, offset, &mut self.store.pages)?;
            self.write(Record::Enqueue(Reference::to(&entry), smallvec![queue]))?;
        }
        self.write(Record::Topic(TopicRecord::Redriven(dead, end)))?;
        self.apply_retention(dead)?;
        Ok(Reply::Count(end - start))
    }
}

/// The filter, unless it selects everything.
fn selective(filter: &Filter) -> Option<Filter> {
    Some(filter)
        .filter(|filter| !matches!(filter, Filter::Tags(tags) if matches!(tags.trim(), "*" | "")))
        .cloned()
}

/// Whether a member's filter is its group's. A list of tags may differ in order and spacing.
fn agrees(asked: &Filter, stored: Option<&Filter>) -> bool {
    fn tags(list: &str) -> BTreeSet<&str> {
        list.split("||").map(str::trim).collect()
    }
    match (selective(asked).as_ref(), stored) {
        (Some(Filter::Tags(asked)), Some(Filter::Tags(stored))) => tags(asked) == tags(stored),
        (asked, stored) => asked == stored,
    }
}

fn show(filter: Option<&Filter>) -> String {
    filter.map_or_else(
        || "\"*\"".to_owned(),
        |(Filter::Tags(text) | Filter::Sql(text))| format!("{text:?}"),
    )
}

fn checked(name: &str, settings: &GroupSettings) -> Refusable<GroupSettings> {
    check_name("group", name, limits::GROUP_NAME_BYTES, &['/'])?;
    if let Some(filter) = &settings.filter {
        Selector::compile(filter)?;
    }
    if settings.ladder.0.len() > LADDER_STEPS {
        return refuse(
            RefusalKind::Invalid,
            format!("a retry ladder has at most {LADDER_STEPS} steps"),
        );
    }
    if settings.lease_ms == 0 {
        return refuse(RefusalKind::Invalid, "a lease lasts at least 1 ms");
    }
    Ok(GroupSettings { filter: settings.filter.as_ref().and_then(selective), ..settings.clone() })
}
