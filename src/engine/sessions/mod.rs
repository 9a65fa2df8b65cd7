//! MQTT sessions: connecting, leaving, wills and expiry.

mod deliver;
mod direct;
mod load;
mod packets;
mod retained;
mod subscribe;
mod system;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use braidmq_model::{
    Connect, ConnectionId, Envelope, Event, Farewell, Message, MessageWriter, Reply,
};
use bytes::Bytes;

pub use self::direct::{DirectManner, DirectMessage, DirectRun};
use self::retained::Scans;
pub use self::system::Statistics;
use super::alarms::Alarm;
use super::answer::{Answer, Refusable, tolerate};
use super::outbox::AT_ONCE;
use super::routing::Body;
use super::state::{Record, SessionId, SessionRecord, SubscriptionId};
use super::tasks::{Activity, Task};
use super::{Core, DropReason, Stored, limits};
use crate::store::Position;

/// What a session has while it is connected.
pub struct Link {
    pub connection: ConnectionId,
    pub activity: Activity,
    /// The most deliveries that may be unacknowledged.
    window: u16,
    /// The flights from this number on have yet to be sent on this connection.
    resend: Option<u64>,
    /// The subscriptions with unread entries, by the position at which the first was enqueued.
    /// It may also name some that were removed, whose ids others may have taken since.
    ready: BinaryHeap<Reverse<(Position, SubscriptionId)>>,
    scans: Option<Box<Scans>>,
}

impl Core {
    #[inline]
    fn link(&mut self, id: SessionId) -> &mut Link {
        self.state.sessions[id].link.as_mut().expect("a connected session")
    }

    /// What an event waits for that vouches for the session as it is now.
    #[inline]
    pub fn session_wait(&self, id: SessionId) -> Position {
        if self.state.sessions[id].is_durable() { self.journal.last } else { AT_ONCE }
    }

    fn allowed_expiry_s(&self, wanted: u32) -> u32 {
        wanted.min(self.settings.longest_session_expiry_s.unwrap_or(u32::MAX))
    }

    pub fn connect(&mut self, connection: ConnectionId, connect: &Connect) -> Refusable<Answer> {
        let vhost = self.admit(connection, &connect.vhost, Some(connect))?;
        let find = |core: &Self| {
            core.state.vhosts[vhost].sessions.get(connect.client_id.as_str()).copied()
        };
        let expiry_s = self.allowed_expiry_s(connect.session_expiry_s);
        let mut durable = expiry_s > 0 || connect.will.is_some();
        if let Some(session) = find(self).map(|id| &self.state.sessions[id]) {
            durable |= session.is_durable() || session.will.is_some();
            // MQTT-3.1.4-3
            if let Some(holder) = session.link.as_ref().map(|link| link.connection) {
                self.emit(holder, AT_ONCE, Event::Evicted);
                self.expel(
                    holder,
                    &Farewell { reason: "taken over".into(), ..Farewell::default() },
                )?;
            }
        }
        if let Some(id) = find(self) {
            let session = &self.state.sessions[id];
            let ends =
                connect.clean_start || !session.is_durable() || session.expires_at() <= self.now;
            self.counters.expired_sessions += u64::from(session.has_expired(self.now));
            match &session.will {
                Some(pending) if pending.blameless => {
                    self.write(Record::Session(SessionRecord::DropWill(id)))?
                }
                // MQTT-3.1.3-9
                Some(pending) if ends || pending.due <= self.now => self.publish_will(id)?,
                _ => {}
            }
            if ends {
                self.write(Record::Session(SessionRecord::End(id)))?;
            }
        }
        let resumed = find(self).is_some();
        let (client_id, will) =
            (connect.client_id.as_str().into(), connect.will.clone().map(Box::new));
        let owner = self.connections[connection].visitor.identity.clone();
        let record = SessionRecord::Connect { vhost, client_id, expiry_s, will, owner };
        self.write(Record::Session(record))?;

        let id = find(self).expect("the session that was just made");
        self.alarms.clear(&Alarm::Session(id));
        self.connections[connection].session = Some(id);
        let session = &mut self.state.sessions[id];
        session.link = Some(Box::new(Link {
            connection,
            activity: Activity::Idle,
            window: connect.receive_maximum.clamp(1, limits::PACKETS_IN_FLIGHT as u16),
            resend: session.flights.first_tag(),
            ready: BinaryHeap::new(),
            scans: None,
        }));
        let counters = &mut self.counters;
        counters.connects += 1;
        counters.connected_sessions += 1;
        counters.most_connected_sessions =
            counters.most_connected_sessions.max(counters.connected_sessions);

        for subscription in self.forbidden_subscriptions(connection) {
            self.remove_subscription(subscription)?;
        }
        let answer = self.vouch_if(durable, Reply::Connected { resumed });
        self.reply(self.session_caller(id), answer)?;
        self.resend_releases(id);
        for subscription in self.state.subscriptions_of(id) {
            // A queue that it names may be gone. The subscription then waits for the next connect.
            let _ = tolerate(self.attach(subscription))?;
        }
        self.wake(Task::Session(id));
        self.announce_presence(id, None)?;
        Ok(Answer::Arranged)
    }

    /// Stops all deliveries to a session whose connection is ending.
    pub fn unlink_session(&mut self, id: SessionId) -> Stored {
        for subscription in self.state.subscriptions_of(id) {
            self.detach(subscription)?;
        }
        self.counters.connected_sessions -= 1;
        self.state.sessions[id].link = None;
        Ok(())
    }

    pub fn disconnect_session(
        &mut self,
        connection: ConnectionId,
        id: SessionId,
        farewell: &Farewell,
    ) -> Stored {
        if farewell.broker_stops {
            // In the log it stays connected, so its will and its expiry wait for the next epoch.
            return Ok(());
        }
        let session = &self.state.sessions[id];
        let durable = session.is_durable() || session.will.is_some();
        let expiry_s = self.allowed_expiry_s(farewell.session_expiry_s.unwrap_or(session.expiry_s));
        if farewell.discard_will && session.will.is_some() {
            self.write(Record::Session(SessionRecord::DropWill(id)))?;
        }
        self.write(Record::Session(SessionRecord::Disconnect { session: id, expiry_s }))?;
        self.announce_presence(id, Some(&farewell.reason))?;
        self.tend_session(id)?;
        if durable {
            self.connections[connection].unsynced = self.journal.last;
        }
        Ok(())
    }

    /// Publishes an offline session's will and ends the session, as each falls due.
    pub fn tend_session(&mut self, id: SessionId) -> Stored {
        let Some(session) = self.state.sessions.get(id) else { return Ok(()) };
        // The session's times count from the state's clock, which may be ahead.
        let now = self.now.max(self.state.clock);
        self.counters.expired_sessions += u64::from(session.has_expired(now));
        let (mut will_due, mut expires) = (session.will_due(), session.expires_at());
        if session.will.as_ref().is_some_and(|will| will.blameless) {
            will_due = will_due.max(self.first_turn.after(limits::WILL_GRACE_MS));
        }
        if will_due <= now {
            self.publish_will(id)?;
            will_due = braidmq_model::Timestamp::NEVER;
        }
        if expires <= now {
            self.write(Record::Session(SessionRecord::End(id)))?;
            expires = will_due;
        }
        self.alarms.set(Alarm::Session(id), will_due.min(expires));
        Ok(())
    }

    fn publish_will(&mut self, id: SessionId) -> Stored {
        let session = &self.state.sessions[id];
        let Some(pending) = &session.will else { return Ok(()) };
        let (vhost, will) = (session.vhost, Message::new(&pending.will.message));
        let mut bytes = Vec::new();
        let mut writer =
            MessageWriter::new(&mut bytes, &Envelope { time: self.now, ..will.envelope() });
        writer.properties(&will.properties());
        writer.finish(will.body());
        let bytes = Bytes::from(bytes);
        self.write(Record::Session(SessionRecord::DropWill(id)))?;
        let will = Message::new(&bytes);
        if !self.may_publish_will(id, will)
            || tolerate(self.accept(vhost, will, Body::Fresh(&bytes)))?.is_err()
        {
            self.counters.count_drops(DropReason::Unrouted, 1);
        }
        Ok(())
    }
}
