//! Looks at stored messages. It moves no cursor, grants no lease and counts no delivery.

use std::sync::Arc;

use braidmq_model::{Browsed, Found, MessageId, RefusalKind, Reply, subject};

use crate::engine::answer::{Caller, Refusable, refuse};
use crate::engine::errands::Attempt;
use crate::engine::outbox::assemble;
use crate::engine::quarantine::is_damaged;
use crate::engine::state::{Role, is_expired};
use crate::engine::tasks::ReadAhead;
use crate::engine::{Core, limits};
use crate::store::Entry;

/// A page of messages that is being put together.
pub struct Browsing {
    /// A queue or topic, or the filter of retained messages.
    name: String,
    /// What was looked at last.
    place: Place,
    limit: usize,
    found: Vec<Browsed>,
    bytes: usize,
}

#[derive(Clone)]
enum Place {
    Entry(Option<(u8, u64)>),
    Subject(Option<Arc<[u8]>>),
}

/// One slice's worth of what comes next.
#[derive(Default)]
struct Ahead {
    /// Each with whether it may have been delivered before.
    entries: Vec<(Place, Entry, bool)>,
    /// Where the slice ended, if more may follow.
    stop: Option<Place>,
}

impl Browsing {
    pub(super) fn of_topic(name: &str, after: Option<(u8, u64)>, limit: u32) -> Self {
        Self::new(name, Place::Entry(after), limit)
    }

    pub(super) fn of_retained(filter: &str, after: Option<&[u8]>, limit: u32) -> Refusable<Self> {
        if !subject::is_filter(filter) {
            return refuse(RefusalKind::Invalid, format!("{filter:?} is not an MQTT topic filter"));
        }
        Ok(Self::new(filter, Place::Subject(after.map(Arc::from)), limit))
    }

    fn new(name: &str, place: Place, limit: u32) -> Self {
        let limit = limit.min(limits::PAGE_ITEMS) as usize;
        Self { name: name.to_owned(), place, limit, found: Vec::new(), bytes: 0 }
    }

    fn is_full(&self) -> bool {
        self.found.len() >= self.limit || self.bytes >= limits::FOUND_BYTES
    }
}

impl Core {
    pub fn browse(&mut self, caller: Caller, browsing: &mut Browsing) -> Refusable<Attempt> {
        let wanted = browsing.limit - browsing.found.len();
        let Ahead { entries, stop } = match &browsing.place {
            Place::Entry(after) => self.entries_after(caller, &browsing.name, *after, wanted)?,
            Place::Subject(after) => {
                self.retained_after(caller, &browsing.name, after.as_deref(), wanted)
            }
        };
        let log = &self.store.log;
        for (index, (place, entry, redelivered)) in entries.iter().enumerate() {
            if browsing.is_full() {
                break;
            }
            let Some(message) = assemble(log, entry.message, entry.overlay) else {
                if is_damaged(log, entry.message, entry.overlay) {
                    browsing.place = place.clone();
                    continue;
                }
                let mut cold = ReadAhead::default();
                entries[index..].iter().all(|(_, it, _)| cold.add(log, it.message, it.overlay));
                return Ok(Attempt::Cold(cold));
            };
            let (queue, offset) = if let Place::Entry(Some(at)) = place { *at } else { (0, 0) };
            (browsing.place, browsing.bytes) = (place.clone(), browsing.bytes + message.len());
            let found = Found { id: MessageId(entry.message.position.0), queue, offset, message };
            browsing.found.push(Browsed { found, redelivered: *redelivered });
        }
        if let Some(stop) = stop.filter(|_| !browsing.is_full()) {
            browsing.place = stop;
            return Ok(Attempt::Unfinished);
        }
        self.vouch(Reply::Browsed(std::mem::take(&mut browsing.found))).map(Attempt::Done)
    }

    /// An AMQP queue goes from its highest priority down, and a topic queue by queue.
    fn entries_after(
        &mut self,
        caller: Caller,
        name: &str,
        after: Option<(u8, u64)>,
        wanted: usize,
    ) -> Refusable<Ahead> {
        let id = self.usable_queue(caller, name)?;
        let (state, mut ahead, mut budget) = (&self.state, Ahead::default(), limits::SLICE_ENTRIES);
        let topic = &state.topics[id];
        let mut queues: Vec<_> = (0..=u8::MAX).zip(topic.queues.iter().copied()).collect();
        if topic.work().is_some() {
            queues.reverse();
        }
        let is_passed = |&(number, _): &(u8, _)| after.is_some_and(|(last, _)| last != number);
        for (number, queue) in queues.into_iter().skip_while(is_passed) {
            let held = state.queues[queue].offsets();
            let resumed = after.filter(|&(last, _)| last == number);
            let mut next = held.start.max(resumed.map_or(0, |(_, last)| last.saturating_add(1)));
            let lane =
                topic.work().map(|work| &state.groups[work.group].lanes[usize::from(number)]);
            if let (Role::Stream(stream), 0) = (&topic.role, number) {
                next = next.max(stream.redriven);
            }
            while let offset = lane.map_or(next, |lane| lane.settled.skip(next))
                && offset < held.end
            {
                let place = Place::Entry(Some((number, offset)));
                if lane.is_none_or(|lane| lane.is_backlog(offset)) {
                    let entry = state.entry(queue, offset, &mut self.store.pages)?;
                    let redelivered =
                        lane.is_some_and(|lane| offset < lane.next.max(lane.recovered_end));
                    if lane.is_none() || !is_expired(&entry, self.now) {
                        ahead.entries.push((place.clone(), entry, redelivered));
                    }
                }
                (next, budget) = (offset + 1, budget - 1);
                if budget == 0 || ahead.entries.len() >= wanted {
                    return Ok(Ahead { stop: Some(place), ..ahead });
                }
            }
        }
        Ok(ahead)
    }

    fn retained_after(
        &self,
        caller: Caller,
        filter: &str,
        after: Option<&[u8]>,
        wanted: usize,
    ) -> Ahead {
        let mut ahead = Ahead::default();
        let candidates = self.state.vhosts[caller.vhost].retained.candidates(filter, after);
        for (looked, (name, entry)) in (1..).zip(candidates) {
            let place = || Place::Subject(Some(name.clone()));
            if subject::matches(filter, name) && !is_expired(entry, self.now) {
                ahead.entries.push((place(), *entry, false));
            }
            if looked == limits::SLICE_ENTRIES || ahead.entries.len() >= wanted {
                return Ahead { stop: Some(place()), ..ahead };
            }
        }
        ahead
    }
}
