//! Groups at work: their members, deliveries, leases and dead letters.
//!
//! AMQP queues, native groups, stream consumers and shared subscriptions all run on this.

mod consumers;
mod dead_letters;
mod dispatch;
mod leases;
mod upkeep;

use braidmq_model::{ConnectionId, ConsumerId, Event};

pub use self::dispatch::Taken;
pub use self::leases::{Ending, Lease};
use super::answer::Caller;
use super::outbox::AT_ONCE;
use super::state::{GroupId, MemberId, Presence, SubscriptionId};
use super::{Core, Stored};

/// One taker of a group's messages. It outlives its consumer while it holds leases.
pub struct Member {
    /// `None` once the group is deleted.
    pub group: Option<GroupId>,
    pub caller: Caller,
    /// `None` once it takes nothing more.
    pub taker: Option<Taker>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i32,
    pub leases: u32,
    /// Its place among its group's `consumers`.
    seat: u64,
    /// Whether it is among its group's `ready`.
    ready: bool,
    /// Where it is among its connection's `blocked`.
    blocked: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Taker {
    Consumer(ConsumerId),
    Subscription(SubscriptionId),
}

impl Member {
    pub fn new(group: GroupId, caller: Caller, taker: Option<Taker>) -> Self {
        let (no_ack, exclusive, ready, blocked) = Default::default();
        Self {
            group: Some(group),
            caller,
            taker,
            no_ack,
            exclusive,
            priority: 0,
            leases: 0,
            seat: 0,
            ready,
            blocked,
        }
    }
}

impl Core {
    pub fn join(&mut self, group: GroupId, member: Member) -> MemberId {
        let live = &mut self.state.groups[group].live;
        let first = live.senior().map(|first| self.members[first].priority);
        live.ranked = first.is_some_and(|first| live.ranked || first != member.priority);
        let id = self.members.insert(Member { seat: live.next_seat, ..member });
        live.consumers.insert(live.next_seat, id);
        live.next_seat += 1;
        self.offer(id);
        id
    }

    /// Lets a member that may have room take part in its group's next deliveries.
    #[inline]
    pub fn offer(&mut self, id: MemberId) {
        let member = &mut self.members[id];
        if let (Some(group), Some(_), false) = (member.group, member.taker, member.ready) {
            member.ready = true;
            self.state.groups[group].live.ready.push_back(member.seat);
            self.wake_group(group);
        }
    }

    #[inline]
    pub fn unblock_members(&mut self, connection: ConnectionId) {
        let Some(belongings) = &mut self.connections[connection].belongings else { return };
        for id in std::mem::take(&mut belongings.blocked) {
            self.members[id].blocked = None;
            self.offer(id);
        }
    }

    /// Ends a member's deliveries. Its caller has forgotten it already.
    pub fn leave(&mut self, id: MemberId) -> Stored {
        self.stop_taking(id);
        let Some(group) = self.members[id].group else { return Ok(()) };
        let (topic, live) = (self.state.groups[group].topic, &mut self.state.groups[group].live);
        live.vacate(self.members[id].seat);
        live.leaving.insert(id);
        live.used_at = self.now;
        let successor = live.senior();
        self.retire_if_done(id);
        self.wake_group(group);
        match successor {
            Some(successor) => self.offer(successor),
            None if self.state.topics[topic]
                .work()
                .is_some_and(|work| work.settings.auto_delete) =>
            {
                self.drop_queue(topic)?;
            }
            None => {}
        }
        Ok(())
    }

    fn stop_taking(&mut self, id: MemberId) -> Option<Taker> {
        let member = &mut self.members[id];
        let taker = member.taker.take();
        if let Some(index) = member.blocked.take()
            && let Some(belongings) = &mut self.connections[member.caller.connection].belongings
        {
            belongings.blocked.swap_remove(index as usize);
            if let Some(&moved) = belongings.blocked.get(index as usize) {
                self.members[moved].blocked = Some(index);
            }
        }
        taker
    }

    #[inline]
    fn retire_if_done(&mut self, id: MemberId) {
        let member = &self.members[id];
        if member.taker.is_none()
            && member.leases == 0
            && let Some(group) = self.members.remove(id).group
        {
            self.state.groups[group].live.leaving.remove(&id);
            self.wake_group(group);
        }
    }

    /// Tells the members of the groups that the last record removed.
    #[cold]
    pub fn dismiss_members(&mut self) {
        while let Some(id) = self.state.dissolved.pop() {
            let caller = self.members[id].caller;
            self.members[id].group = None;
            match self.stop_taking(id) {
                Some(Taker::Consumer(consumer)) => {
                    self.connections.channel(caller).consumers.remove(&consumer);
                    self.emit(
                        caller.connection,
                        AT_ONCE,
                        Event::Cancelled(caller.channel, consumer),
                    );
                }
                Some(Taker::Subscription(subscription)) => {
                    self.state.subscriptions[subscription].presence = Presence::Absent;
                }
                None => {}
            }
            self.retire_if_done(id);
        }
    }
}
