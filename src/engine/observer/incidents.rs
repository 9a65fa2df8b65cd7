//! Failures and problems, each with the ids of a few of its messages.

use std::sync::Arc;

use braidmq_model::{ConnectionId, Verdict};

use super::{Observer, Reader};
use crate::engine::groups::{Ending, Lease};
use crate::engine::state::{Death, GroupId};
use crate::engine::{Core, DropReason, Stored};
use crate::reports::{Name, Note, ProblemKind, Protocol, Source, Stage};
use crate::store::Location;

/// A note is added to one like it, if that is among so many of the latest.
const LOOK_BACK: usize = 6;

impl Observer {
    fn fail(&mut self, at: Stage, by: Option<Protocol>, of: Option<Arc<Source>>, more: u64) {
        for note in self.batch.notes.iter_mut().rev().take(LOOK_BACK) {
            if let Note::Failures { stage, protocol, source, count } = note
                && (*stage, *protocol, &*source) == (at, by, &of)
            {
                return *count += more;
            }
        }
        self.batch.notes.push(Note::Failures { stage: at, protocol: by, source: of, count: more });
    }

    fn trouble(&mut self, what: ProblemKind, of: &Arc<Name>, more: u64, message: Option<Location>) {
        let sample = message.map(|message| message.position.0).filter(|&id| id != 0);
        for note in self.batch.notes.iter_mut().rev().take(LOOK_BACK) {
            if let Note::Problem { kind, name, count, samples } = note
                && (*kind, &*name) == (what, of)
            {
                let has_room = samples.len() < samples.inline_size();
                samples.extend(sample.filter(|_| has_room));
                return *count += more;
            }
        }
        let samples = sample.into_iter().collect();
        self.batch.notes.push(Note::Problem { kind: what, name: of.clone(), count: more, samples });
    }
}

impl Core {
    /// A publish was refused, or turned away by a full queue.
    #[cold]
    pub fn observe_refusal(&mut self, from: ConnectionId) {
        if self.observer.on {
            let client = self.client_of(from);
            self.observer.fail(Stage::Sync, Some(client.protocol), None, 1);
            self.observer.trouble(ProblemKind::Refused, &client.name(), 1, None);
        }
    }

    /// QoS 0 messages were dropped, because their subscriber does not keep up.
    #[cold]
    pub fn observe_overrun(&mut self, of: ConnectionId, count: u64) {
        if self.observer.on && self.connections[of].vhost.is_some() {
            let client = self.client_of(of);
            self.observer.fail(Stage::Delivery, Some(client.protocol), None, count);
            self.observer.trouble(ProblemKind::Drop, &client.name(), count, None);
        }
    }

    /// Leases of one member have ended.
    #[inline]
    pub fn observe_ending(&mut self, group: GroupId, leases: &[Lease], ending: Ending) {
        let failed = !matches!(ending, Ending::Judged(Verdict::Acknowledge) | Ending::Forgotten);
        if failed && self.observer.on {
            let holder = &self.connections[self.members[leases[0].member].caller.connection];
            let source = self.observer.sources.of(&self.state, Reader::Group(group));
            let (protocol, count) = (Some(holder.observed.protocol), leases.len() as u64);
            self.observer.fail(Stage::Acknowledgement, protocol, Some(source), count);
        }
    }

    /// A message will be delivered again. That its holder has left is no problem of the message.
    pub fn observe_retry(&mut self, group: GroupId, at: (u8, u64), ending: Ending) -> Stored {
        let is_returned = ending == Ending::Returned;
        self.observer.count(("retry", if is_returned { "returned" } else { "failed" }), 1);
        if self.observer.on && !is_returned {
            let message = self.message_at(group, at)?;
            self.observe_problem(ProblemKind::Retry, Reader::Group(group), 1, message);
        }
        Ok(())
    }

    /// A group drops a message that it has yet to settle.
    pub fn observe_discard(&mut self, group: GroupId, at: (u8, u64), death: Death) -> Stored {
        if self.observer.on {
            let message = self.message_at(group, at)?;
            self.observe_death(ProblemKind::Drop, group, message, death);
        }
        Ok(())
    }

    pub fn observe_dead_letter(&mut self, group: GroupId, message: Location, death: Death) {
        if self.observer.on {
            self.observer.count(("dead_letter", DropReason::from(death).name()), 1);
            self.observe_death(ProblemKind::DeadLetter, group, Some(message), death);
        }
    }

    /// Messages will never be delivered: they expired, found no room, or are damaged.
    #[cold]
    pub fn observe_loss(
        &mut self,
        kind: ProblemKind,
        reader: Reader,
        count: u64,
        message: Option<Location>,
    ) {
        if self.observer.on && count > 0 {
            let source = self.observe_problem(kind, reader, count, message);
            self.observer.fail(Stage::Delivery, None, Some(source), count);
        }
    }

    /// A death at a consumer's hands has counted as a failed acknowledgement already.
    fn observe_death(
        &mut self,
        kind: ProblemKind,
        id: GroupId,
        it: Option<Location>,
        death: Death,
    ) {
        match death {
            Death::Expired | Death::Overflowed => self.observe_loss(kind, Reader::Group(id), 1, it),
            Death::Rejected | Death::TooManyFailures => {
                self.observe_problem(kind, Reader::Group(id), 1, it);
            }
        }
    }

    fn observe_problem(
        &mut self,
        kind: ProblemKind,
        reader: Reader,
        count: u64,
        message: Option<Location>,
    ) -> Arc<Source> {
        let source = self.observer.sources.of(&self.state, reader);
        self.observer.trouble(kind, source.closest(), count, message);
        source
    }

    fn message_at(&mut self, id: GroupId, (lane, offset): (u8, u64)) -> Stored<Option<Location>> {
        let lane = self.state.groups[id].lane(lane);
        let (queue, is_settled) = (lane.queue, lane.settled.contains(offset));
        if is_settled || !self.state.queues[queue].offsets().contains(&offset) {
            return Ok(None);
        }
        Ok(Some(self.state.entry(queue, offset, &mut self.store.pages)?.message))
    }
}
