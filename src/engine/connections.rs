//! Connections and their channels. None of this is durable.

use std::ops::{Index, IndexMut};

use braidmq_model::limits::INITIAL_CREDIT_BYTES;
use braidmq_model::{
    Cause, ChannelId, Connect, ConnectionId, ConsumerId, Event, Failure, Farewell, Refusal, Reply,
    Timestamp,
};
use foldhash::{HashMap, HashSet};

use super::access::Visitor;
use super::answer::{Answer, Caller, Refusable};
use super::collections::Window;
use super::groups::Lease;
use super::observer::Observed;
use super::state::{MemberId, Name, ProducerId, SessionId, TopicId, VhostId};
use super::transactions::Staging;
use super::{Core, Stored};
use crate::store::Position;

#[derive(Default)]
pub struct Connection {
    /// Set from its admission until it is closed or evicted.
    pub vhost: Option<VhostId>,
    /// When it was admitted.
    pub since: Timestamp,
    pub session: Option<SessionId>,
    /// The [outbox](super::outbox)'s stage that holds its latest event.
    pub stage: u64,
    pub credit: i64,
    /// No durable change made for it, such as an acknowledgement, lies after this.
    pub unsynced: Position,
    /// Whether its session is being sent retained messages, which live ones must not overtake.
    pub scanning: bool,
    pub visitor: Visitor,
    pub observed: Observed,
    /// Most MQTT clients have none.
    pub belongings: Option<Box<Belongings>>,
}

#[derive(Default)]
pub struct Belongings {
    /// The open ones, by id. That of [`ChannelId::CONNECTION`] is made on first use.
    channels: Vec<Option<Box<Channel>>>,
    /// Its members that wait for room that they share with others.
    pub blocked: Vec<MemberId>,
    /// The exclusive queues that it made. Some may be gone.
    pub exclusive: HashSet<TopicId>,
    /// What its client says of itself.
    pub introduction: Box<[u8]>,
    /// The bridge whose connection it is.
    pub bridge: Option<Name>,
}

#[derive(Default)]
pub struct Channel {
    pub last_tag: u64,
    /// By delivery tag, or in a session by the delivery's number.
    pub leases: Window<Lease>,
    /// When its leases are next looked over, if any can run out.
    pub lease_check: Option<Timestamp>,
    /// Whether a lease may end without the client's knowledge, so that an unknown tag is no fault.
    pub lenient: bool,
    /// If it is lenient, the highest tag that its client has settled, and when it last settled any.
    pub reached: (u64, Timestamp),
    pub consumers: HashMap<ConsumerId, MemberId>,
    /// The member that held the lease of its latest get.
    pub getter: MemberId,
    pub prefetch: u32,
    pub shared_prefetch: u32,
    pub staging: Staging,
    pub producer: Option<ProducerId>,
    /// The producer group whose checks it answers.
    pub answers_checks: Option<Name>,
}

impl Connection {
    #[inline(always)]
    pub fn channel(&self, id: ChannelId) -> Option<&Channel> {
        self.belongings.as_ref()?.channels.get(usize::from(id.0))?.as_deref()
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.belongings.iter().flat_map(|each| each.channels.iter().filter_map(Option::as_deref))
    }

    pub fn numbered_channels(&self) -> impl Iterator<Item = (ChannelId, &Channel)> {
        let slots = self.belongings.iter().flat_map(|each| (0..=u16::MAX).zip(&each.channels));
        slots.filter_map(|(id, slot)| Some((ChannelId(id), slot.as_deref()?)))
    }

    /// The channel, which is opened if need be.
    #[inline(always)]
    fn channel_mut(&mut self, id: ChannelId) -> &mut Channel {
        if self.channel(id).is_none() {
            return self.open_channel(id);
        }
        let belongings = self.belongings.as_mut().expect("an open channel");
        belongings.channels[usize::from(id.0)].as_mut().expect("an open channel")
    }

    #[cold]
    fn open_channel(&mut self, id: ChannelId) -> &mut Channel {
        let channels = &mut self.belongings.get_or_insert_default().channels;
        if channels.len() <= usize::from(id.0) {
            channels.resize_with(usize::from(id.0) + 1, || None);
        }
        channels[usize::from(id.0)].get_or_insert_default()
    }
}

/// What a worker's connections are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerKind {
    /// MQTT and AMQP clients.
    Sockets,
    /// gRPC's streams and calls.
    Grpc,
    /// Calls of the HTTP API.
    Http,
}

impl WorkerKind {
    /// The kind of the worker at `place` among the `workers` of one node.
    pub fn at(place: usize, workers: usize) -> Self {
        match workers - place {
            1 => Self::Http,
            2 => Self::Grpc,
            _ => Self::Sockets,
        }
    }
}

pub struct Connections {
    /// By worker, then by slot.
    slots: Vec<Vec<Connection>>,
    /// By worker.
    pub kinds: Vec<WorkerKind>,
}

impl Connections {
    pub fn new(workers: usize) -> Self {
        let kinds = (0..workers).map(|place| WorkerKind::at(place, workers)).collect();
        Self { slots: (0..workers).map(|_| Vec::new()).collect(), kinds }
    }

    pub fn add_worker(&mut self, worker: usize, kind: WorkerKind) {
        let workers = self.slots.len().max(worker + 1);
        self.slots.resize_with(workers, Vec::new);
        self.kinds.resize(workers, kind);
        self.kinds[worker] = kind;
    }

    /// Makes sure that `id` can be used as an index.
    #[inline]
    pub fn reserve(&mut self, id: ConnectionId) {
        let slots = &mut self.slots[id.worker()];
        if slots.len() <= id.slot() {
            slots.resize_with(id.slot() + 1, Connection::default);
        }
    }

    /// How many of a worker's slots can be used as an index.
    pub fn slots(&self, worker: usize) -> usize {
        self.slots.get(worker).map_or(0, Vec::len)
    }

    /// Who a command is from, unless it is to be ignored.
    #[inline(always)]
    pub fn caller(&self, connection: ConnectionId, channel: ChannelId) -> Option<Caller> {
        let found = &self[connection];
        let open = channel == ChannelId::CONNECTION || found.channel(channel).is_some();
        Some(Caller { connection, channel, vhost: found.vhost.filter(|_| open)? })
    }

    #[inline(always)]
    pub fn channel(&mut self, caller: Caller) -> &mut Channel {
        self[caller.connection].channel_mut(caller.channel)
    }

    /// The ids of the connections that `wanted` picks.
    pub fn ids(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<ConnectionId> {
        let all = self.slots.iter().enumerate().flat_map(|(worker, slots)| {
            slots
                .iter()
                .enumerate()
                .map(move |(slot, each)| (ConnectionId::new(worker, slot), each))
        });
        all.filter(|(_, each)| wanted(each)).map(|(id, _)| id).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }
}

impl Index<ConnectionId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnectionId) -> &Connection {
        &self.slots[id.worker()][id.slot()]
    }
}

impl IndexMut<ConnectionId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: ConnectionId) -> &mut Connection {
        &mut self.slots[id.worker()][id.slot()]
    }
}

impl Core {
    pub fn admit(
        &mut self,
        id: ConnectionId,
        vhost: &str,
        connect: Option<&Connect>,
    ) -> Refusable<VhostId> {
        let found = self.authorize_entry(id, vhost, connect)?;
        self.count_entry(id, found, connect)?;
        self.let_in(id, found);
        Ok(found)
    }

    /// Admits a connection that has been judged.
    pub fn let_in(&mut self, id: ConnectionId, vhost: VhostId) {
        let connection = &mut self.connections[id];
        (connection.vhost, connection.since) = (Some(vhost), self.now);
        connection.credit += i64::from(INITIAL_CREDIT_BYTES);
    }

    pub fn add_credit(&mut self, id: ConnectionId, bytes: u32) {
        let connection = &mut self.connections[id];
        let was_starved = connection.credit <= 0;
        connection.credit += i64::from(bytes);
        if was_starved {
            self.unblock(id);
        }
    }

    /// Lets all that waited for room on a connection try again.
    #[inline]
    pub fn unblock(&mut self, id: ConnectionId) {
        if let Some(session) = self.connections[id].session {
            self.nudge_session(session);
        }
        self.unblock_members(id);
    }

    /// A reply that follows all earlier events, and vouches for the connection's acknowledgements.
    pub fn barrier(&mut self, id: ConnectionId) -> Refusable<Answer> {
        Ok(Answer::Reply(Reply::Done, self.last_change(id)?))
    }

    fn last_change(&mut self, id: ConnectionId) -> Stored<Position> {
        self.flush_settles()?;
        Ok(self.connections[id].unsynced.min(self.journal.last))
    }

    /// Refuses a command that is no request.
    #[cold]
    pub fn fail(&mut self, caller: Caller, cause: Cause, refusal: Refusal) -> Stored {
        let failure = Failure { channel: caller.channel, cause, refusal };
        self.emit(caller.connection, self.journal.vouched, Event::Failed(Box::new(failure)));
        self.end_after_refusal(caller)
    }

    pub fn end_after_refusal(&mut self, caller: Caller) -> Stored {
        if caller.channel == ChannelId::CONNECTION { Ok(()) } else { self.close_channel(caller) }
    }

    pub fn close_channel(&mut self, caller: Caller) -> Stored {
        self.errands.cancel(caller);
        if self.connections[caller.connection].channel(caller.channel).is_none() {
            return Ok(());
        }
        self.seats.close_channel(caller);
        self.roll_back(caller);
        self.release_producer(caller);
        self.stop_answering_checks(caller);
        let mut consumers: Vec<_> = self.connections.channel(caller).consumers.drain().collect();
        consumers.sort_unstable();
        for (_, member) in consumers {
            self.leave(member)?;
        }
        self.return_leases(caller)?;
        if let Some(belongings) = &mut self.connections[caller.connection].belongings {
            belongings.channels[usize::from(caller.channel.0)] = None;
        }
        Ok(())
    }

    /// Ends all that a connection holds. From then on its commands are ignored.
    pub fn expel(&mut self, id: ConnectionId, farewell: &Farewell) -> Stored {
        let Some(vhost) = self.connections[id].vhost else { return Ok(()) };
        let own_farewell = self.held.leaving.get(&id).cloned();
        let farewell = own_farewell.as_deref().unwrap_or(farewell);
        self.observe_farewell(id, farewell);
        self.forget_held(id);
        self.seats.leave(id);
        let session = self.connections[id].session;
        if let Some(session) = session {
            self.unlink_session(session)?;
        }
        let belongings = self.connections[id].belongings.as_ref();
        for channel in 0..belongings.map_or(1, |belongings| belongings.channels.len().max(1)) {
            self.close_channel(Caller {
                connection: id,
                channel: ChannelId(channel as u16),
                vhost,
            })?;
        }
        let connection = &mut self.connections[id];
        (connection.vhost, connection.session) = (None, None);
        if let Some(belongings) = connection.belongings.take() {
            self.remove_exclusive_queues(id, belongings.exclusive)?;
        }
        match session {
            Some(session) => self.disconnect_session(id, session, farewell),
            None => Ok(()),
        }
    }

    pub fn close(&mut self, id: ConnectionId, farewell: &Farewell) -> Stored {
        self.expel(id, farewell)?;
        self.held.leaving.remove(&id);
        let wait = self.last_change(id)?;
        self.emit(id, wait, Event::Released);
        self.connections[id] = Connection::default();
        Ok(())
    }
}
