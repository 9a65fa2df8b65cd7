//! MQTT sessions, with their wills and unacknowledged packets.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use braidmq_model::{Qos, SESSION_NEVER_EXPIRES, SubscriptionOptions, Timestamp, Will};
use serde::{Deserialize, Serialize};

use super::{Name, SessionId, State, VhostId};
use crate::access::Identity;
use crate::engine::collections::Window;
use crate::engine::sessions::Link;
use crate::store::{Entry, Location, Pages};

/// How many packet ids there are. Deliveries are numbered without end, and take the ids in turn.
pub const PACKET_IDS: u64 = 65_535;

#[derive(Debug, Serialize, Deserialize)]
pub enum SessionRecord {
    /// These deliveries are complete.
    Acknowledge(SessionId, RangeInclusive<u64>),
    /// The client has this QoS 2 delivery, so only its PUBREL is ever sent again.
    Release(SessionId, u64),
    /// The session takes over a delivery that did not come from a queue of its own.
    Send(SessionId, u64, Flight),
    /// A QoS 2 packet id from the client is now in use, or free again.
    Inbound(SessionId, u16, bool),
    /// Makes or resumes a session.
    Connect {
        vhost: VhostId,
        client_id: Name,
        expiry_s: u32,
        will: Option<Box<Will>>,
        owner: Option<Arc<Identity>>,
    },
    Disconnect {
        session: SessionId,
        expiry_s: u32,
    },
    DropWill(SessionId),
    /// Ends a session. It lingers, empty, while it has a will.
    End(SessionId),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    pub vhost: VhostId,
    pub client_id: Name,
    /// Who connected to it last, unless that was in open mode.
    pub owner: Option<Arc<Identity>>,
    pub expiry_s: u32,
    pub offline_since: Option<Timestamp>,
    pub will: Option<Box<PendingWill>>,
    pub flights: Window<Flight>,
    /// The number of the next delivery. Leases use numbers too, and leave no record of it.
    pub next_number: u64,
    pub inbound: BTreeSet<u16>,
    #[serde(skip)]
    pub subscriptions: u32,
    #[serde(skip)]
    pub filter_bytes: u32,
    #[serde(skip)]
    pub link: Option<Box<Link>>,
}

#[derive(Serialize, Deserialize)]
pub struct PendingWill {
    pub will: Will,
    pub due: Timestamp,
    /// Whether it was the broker that went down. Any return of the client then withdraws the will.
    pub blameless: bool,
}

/// A delivery that the session owns until the client acknowledges it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flight {
    pub message: Location,
    pub overlay: Location,
    pub manner: Manner,
    pub released: bool,
}

impl Flight {
    #[inline(always)]
    pub fn new(entry: &Entry, manner: &Manner) -> Self {
        let manner = Manner { qos: manner.qos.min(entry.qos), ..manner.clone() };
        Self { message: entry.message, overlay: entry.overlay, manner, released: false }
    }
}

/// How a session gets a message: the options of all its subscriptions that match, as one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manner {
    pub qos: Qos,
    pub no_local: bool,
    /// Whether a message that was published with RETAIN shows it.
    pub shows_retain: bool,
    pub identifiers: Option<Arc<[u32]>>,
}

impl Manner {
    pub fn of(options: impl Iterator<Item = SubscriptionOptions>) -> Self {
        let mut manner = Self { no_local: true, ..Self::default() };
        let mut identifiers = Vec::new();
        for options in options {
            manner.qos = manner.qos.max(options.qos);
            manner.no_local &= options.no_local;
            manner.shows_retain |= options.retain_as_published;
            identifiers.extend((options.identifier != 0).then_some(options.identifier));
        }
        manner.identifiers = (!identifiers.is_empty()).then(|| identifiers.into());
        manner
    }

    #[inline]
    pub fn identifiers(&self) -> &[u32] {
        self.identifiers.as_deref().unwrap_or_default()
    }
}

impl Session {
    /// Whether it outlives its connection, and so a restart.
    #[inline]
    pub fn is_durable(&self) -> bool {
        self.expiry_s > 0
    }

    pub fn will_due(&self) -> Timestamp {
        self.will.as_ref().map_or(Timestamp::NEVER, |will| will.due)
    }

    pub fn expires_at(&self) -> Timestamp {
        let since = self.offline_since.filter(|_| self.expiry_s != SESSION_NEVER_EXPIRES);
        since.map_or(Timestamp::NEVER, |since| since.after(u64::from(self.expiry_s) * 1000))
    }

    /// Whether it outlived its connection, and its time is up.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.is_durable() && self.expires_at() <= now
    }

    #[inline(always)]
    pub(super) fn send(&mut self, number: u64, flight: Flight) {
        self.flights.insert(number, flight);
        self.next_number = number + 1;
    }

    fn go_offline(&mut self, now: Timestamp) {
        self.offline_since = Some(now);
        if let Some(pending) = &mut self.will {
            let delay_ms = u64::from(pending.will.delay_s.min(self.expiry_s)) * 1000;
            pending.due = now.after(delay_ms);
        }
    }
}

impl State {
    #[inline]
    pub(super) fn apply_session(&mut self, record: SessionRecord, pages: &mut Pages) {
        let now = self.clock;
        match record {
            SessionRecord::Acknowledge(id, numbers) => {
                self.sessions[id].flights.drain(numbers, |_, _| {})
            }
            SessionRecord::Release(id, number) => {
                self.sessions[id].flights.get_mut(number).expect("a flight").released = true;
            }
            SessionRecord::Send(id, number, flight) => self.sessions[id].send(number, flight),
            SessionRecord::Inbound(id, packet, true) => {
                _ = self.sessions[id].inbound.insert(packet)
            }
            SessionRecord::Inbound(id, packet, false) => {
                _ = self.sessions[id].inbound.remove(&packet)
            }
            SessionRecord::Connect { vhost, client_id, expiry_s, will, owner } => {
                let id =
                    *self.vhosts[vhost].sessions.entry(client_id.clone()).or_insert_with(|| {
                        self.sessions.insert(Session { vhost, client_id, ..Session::default() })
                    });
                self.change_session(id, pages, |session| {
                    (session.expiry_s, session.offline_since) = (expiry_s, None);
                    session.owner = owner;
                    session.will = will.map(|will| {
                        Box::new(PendingWill {
                            will: *will,
                            due: Timestamp::NEVER,
                            blameless: false,
                        })
                    });
                });
            }
            SessionRecord::Disconnect { session, expiry_s } => {
                self.change_session(session, pages, |session| {
                    session.expiry_s = expiry_s;
                    session.go_offline(now);
                });
            }
            SessionRecord::DropWill(id) => self.sessions[id].will = None,
            SessionRecord::End(id) => self.end_session(id, pages),
        }
    }

    /// Takes the sessions that were connected when the broker went down offline.
    pub(super) fn interrupt_sessions(&mut self, pages: &mut Pages) {
        let now = self.clock;
        for id in self.sessions.ids(|session| session.offline_since.is_none()) {
            self.change_session(id, pages, |session| {
                session.go_offline(now);
                session.will.iter_mut().for_each(|will| will.blameless = true);
            });
            if !self.sessions[id].is_durable() {
                self.end_session(id, pages);
            }
        }
    }

    pub(super) fn restore_sessions(&mut self) {
        for (id, session) in self.sessions.iter() {
            self.vhosts[session.vhost].sessions.insert(session.client_id.clone(), id);
        }
        self.restore_subscriptions();
    }

    /// Changes what the claims of a session's subscriptions depend on.
    fn change_session(
        &mut self,
        id: SessionId,
        pages: &mut Pages,
        change: impl FnOnce(&mut Session),
    ) {
        let subscriptions = self.subscriptions_of(id);
        subscriptions.iter().for_each(|&subscription| self.drop_claim(subscription));
        change(&mut self.sessions[id]);
        for subscription in subscriptions {
            self.make_claim(subscription);
            self.trim_for(subscription, pages);
        }
    }

    fn end_session(&mut self, id: SessionId, pages: &mut Pages) {
        for subscription in self.subscriptions_of(id) {
            self.remove_subscription(subscription, pages);
        }
        let session = &mut self.sessions[id];
        if session.will.is_some() {
            (session.flights, session.inbound, session.expiry_s) = Default::default();
        } else {
            self.vhosts[session.vhost].sessions.remove(&session.client_id);
            self.sessions.remove(id);
        }
    }
}
