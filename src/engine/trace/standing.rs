//! How an entry stands with those who read its queue.

use braidmq_model::{ConnectionName, GroupName, Place, PlaceKind, Standing, Timestamp};

use super::Findings;
use super::queues::Hit;
use crate::engine::answer::Caller;
use crate::engine::groups::Lease;
use crate::engine::state::{GroupId, Lane, Role, is_expired};
use crate::engine::topics::source_of_dead_letters;
use crate::engine::{Core, DropReason, limits};

impl Core {
    pub(super) fn add_places(&self, caller: Caller, hit: Hit, found: &mut Findings) {
        let topic = &self.state.topics[self.state.queues[hit.queue].topic];
        let number = topic.queues.iter().position(|&queue| queue == hit.queue);
        let place = Place {
            name: topic.shown_name().to_string(),
            slot: number.map(|number| (number as u8, hit.offset)),
            time: Some(hit.entry.time),
            detail: hit.death.as_ref().map(|[place, reason]| format!("{reason} in {place}")),
            ..Place::default()
        };
        let (kind, stream) = match &topic.role {
            Role::Work(_) => (PlaceKind::Queue, None),
            Role::Filter(_) => (PlaceKind::Subscription, None),
            Role::Stream(stream) => (PlaceKind::Group, Some(stream)),
        };
        if let Some(group) = hit.owner {
            let place = self.in_group(caller, group, &hit, Place { kind, ..place }, found);
            place.into_iter().for_each(|place| _ = found.add(hit.which, place));
            return;
        }
        let Some(stream) = stream else {
            let (_, offsets) =
                found.filters.entry(hit.queue).or_insert((topic.name.clone(), vec![]));
            offsets.push((hit.offset, hit.which));
            found.add(hit.which, Place { kind, ..place });
            return;
        };
        let own = match source_of_dead_letters(&topic.name) {
            Some(GroupName { topic: name, group }) => Place {
                kind: PlaceKind::DeadLetter,
                name,
                reader: Some(group),
                state: if hit.offset < stream.redriven {
                    Standing::Redriven
                } else {
                    Standing::Dead
                },
                detail: hit.death.as_ref().map(|[_, reason]| reason.clone()),
                ..place.clone()
            },
            None => Place { kind: PlaceKind::Topic, ..place.clone() },
        };
        found.add(hit.which, own);
        for &group in stream.groups.values() {
            if let Some(place) =
                self.in_group(caller, group, &hit, Place { kind, ..place.clone() }, found)
                && !found.add(hit.which, place)
            {
                break;
            }
        }
    }

    fn in_group(
        &self,
        caller: Caller,
        id: GroupId,
        Hit { queue, offset, entry, .. }: &Hit,
        mut place: Place,
        found: &mut Findings,
    ) -> Option<Place> {
        found.spend(1);
        let group = Some(&self.state.groups[id]).filter(|group| !group.is_template())?;
        let lane = group.lanes.iter().find(|lane| lane.queue == *queue)?;
        place.reader = group.named().map(|named| match &*named.member {
            "" => named.name.to_string(),
            member => format!("{} ({member})", named.name),
        });
        if lane.settled.contains(*offset) {
            return Some(Place { state: Standing::Settled, ..place });
        }
        let failures = lane.failures.get(offset).map_or(0, |failures| failures.count);
        place.attempts = group.rules.counts_failures.then_some(failures);
        let retry_at = lane.waiting.get(offset).copied().filter(|&at| at > self.now);
        place.state = if let Some(&death) = lane.condemned.get(offset) {
            place.detail = Some(DropReason::from(death).name().into());
            Standing::Dying
        } else if lane.held.contains(offset) {
            Standing::Held
        } else if lane.is_backlog(*offset) && is_expired(entry, self.now) {
            Standing::Expired
        } else if retry_at.is_some() {
            place.until = retry_at;
            Standing::Retrying
        } else if lane.is_backlog(*offset) {
            Standing::Ready
        } else if lane.is_blocked(*offset, entry.key) {
            Standing::Blocked
        } else {
            if let Some((holder, lease)) = self.lease_on(id, lane, *offset, found) {
                place.until = Some(lease.deadline).filter(|&it| it != Timestamp::NEVER);
                place.holder = self.name_for(caller, holder);
            }
            Standing::Delivered
        };
        Some(place)
    }

    /// Leases are kept by their holders, so it gives up among very many.
    fn lease_on(
        &self,
        group: GroupId,
        lane: &Lane,
        offset: u64,
        found: &mut Findings,
    ) -> Option<(Caller, Lease)> {
        let mut left = if found.budget == 0 { 256 } else { 8 * limits::SLICE_ENTRIES };
        for member in self.state.groups[group].live.members() {
            let holder = self.members[member].caller;
            let channel = self.connections[holder.connection].channel(holder.channel);
            left = left.checked_sub(1)?;
            for (_, lease) in channel.iter().flat_map(|channel| channel.leases.iter_from(0)) {
                if (lease.member, lease.lane, lease.offset) == (member, lane.number, offset)
                    && !lease.void
                {
                    return Some((holder, *lease));
                }
                found.spend(1);
                left = left.checked_sub(1)?;
            }
        }
        None
    }

    /// The name of a client, if the caller may know it.
    fn name_for(&self, caller: Caller, client: Caller) -> Option<String> {
        let connection = &self.connections[client.connection];
        self.may_see_client(caller, connection.visitor.identity.as_deref()).then(
            || match connection.session {
                Some(session) => self.state.sessions[session].client_id.to_string(),
                None => {
                    ConnectionName { id: client.connection, since: connection.since }.to_string()
                }
            },
        )
    }
}
