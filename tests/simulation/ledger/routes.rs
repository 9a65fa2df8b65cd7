//! Routes, and the requests that excuse a sink from what it owes or make it owe more.

use std::mem::take;

use braidmq_model::Qos;

use super::{Ledger, Moment, NOT_YET, SinkId};
use crate::letter::{Pattern, Serial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteId(pub(super) usize);

pub(super) struct Route {
    pub sink: SinkId,
    pub pattern: Pattern,
    from: Moment,
    until: Moment,
}

impl Ledger {
    /// A route that a client is about to ask for.
    pub fn add_route(&mut self, sink: SinkId, pattern: Pattern) -> RouteId {
        let (id, from) = (RouteId(self.routes.len()), self.tick());
        self.routes.push(Route { sink, pattern, from, until: NOT_YET });
        self[sink].routes.push(id);
        id
    }

    /// The same for a reader of a topic, which may get older messages too.
    pub fn add_reader(&mut self, sink: SinkId, pattern: Pattern) -> RouteId {
        let id = self.add_route(sink, pattern);
        self.routes[id.0].from = 0;
        id
    }

    /// The broker has acknowledged the route.
    pub fn make_firm(&mut self, id: RouteId) {
        if !self[self.routes[id.0].sink].retired {
            self.firm.insert(id);
        }
    }

    pub fn is_firm(&self, id: RouteId) -> bool {
        self.firm.contains(&id)
    }

    /// The route may go, and what came by it with it.
    pub fn unsubscribe(&mut self, id: RouteId) {
        self.loosen(id, true);
    }

    /// The route may go, but what came by it stays.
    pub fn unbind(&mut self, id: RouteId) {
        self.loosen(id, false);
    }

    fn loosen(&mut self, id: RouteId, drops: bool) {
        self.firm.remove(&id);
        self.sinks[self.routes[id.0].sink.0].owed.retain(|&serial, routes| {
            if !routes.contains(&id) || !(drops || self.sent[serial].routed_by == NOT_YET) {
                return true;
            }
            routes.retain(|&other| other != id);
            !routes.is_empty()
        });
    }

    /// The broker says that the route is gone.
    pub fn close_route(&mut self, id: RouteId) {
        self.routes[id.0].until = self.tick();
    }

    pub(super) fn may_reach(&self, sink: SinkId, serial: Serial) -> bool {
        let sent = &self.sent[serial];
        self[sink].routes.iter().map(|id| &self.routes[id.0]).any(|route| {
            route.from <= sent.routed_by
                && route.until >= sent.sent_at
                && route.pattern.takes(&sent.letter)
        })
    }

    pub fn retire(&mut self, id: SinkId) {
        self.firm.retain(|route| self.routes[route.0].sink != id);
        let sink = &mut self[id];
        sink.retired = true;
        sink.owed.clear();
    }

    /// A purge, or a seek forward, is about to be sent.
    pub fn begin_emptying(&mut self, id: SinkId) {
        self[id].emptying = true;
        self[id].owed.clear();
    }

    /// It was answered, or the broker has stopped.
    pub fn end_emptying(&mut self, id: SinkId) {
        self[id].emptying = false;
    }

    /// A seek to the start of a topic that keeps everything is about to be sent.
    pub fn begin_rewind(&mut self, id: SinkId) {
        let lasts = |&serial: &Serial| {
            let letter = self.letter(serial);
            letter.ttl_ms.is_none() && letter.qos > Qos::AtMostOnce
        };
        self[id].rewound = self[id].copies.keys().copied().filter(lasts).collect();
    }

    pub fn end_rewind(&mut self, id: SinkId) {
        let sink = &mut self[id];
        sink.owed.extend(take(&mut sink.rewound).into_iter().map(|serial| (serial, Vec::new())));
    }
}
