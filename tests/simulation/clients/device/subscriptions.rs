//! The subscriptions that a device may have. Each one's identifier tells what a delivery is from.

use braidmq_model::{Feed, Filter, Qos, Request, SendRetained, Subscribe, SubscriptionOptions};

use super::{Ask, CHANNEL, QOS};
use crate::catalogue::{SHARED_GROUP, WORK_QUEUE};
use crate::ledger::{Ledger, RouteId, SinkId};
use crate::letter::{Pattern, Selection};
use crate::network::Link;
use crate::scene::Scene;

#[derive(Clone, Copy)]
enum Offer {
    Own(&'static str, Selection),
    /// Share 0 is read at QoS 1. Share 1 is read at QoS 2, and only by steady devices.
    Share(usize, &'static str),
    Queue,
    Group,
}

const OFFERS: [Offer; 9] = [
    Offer::Own("a/#", Selection::All),
    Offer::Own("+/x", Selection::All),
    Offer::Own("#", Selection::All),
    Offer::Own("d/#", Selection::All),
    Offer::Own("+/+", Selection::HighDigits),
    Offer::Share(0, "+/y"),
    Offer::Share(1, "d/#"),
    Offer::Queue,
    Offer::Group,
];

impl Offer {
    fn name(self) -> String {
        match self {
            Self::Own(filter, _) => filter.into(),
            Self::Share(share, filter) => format!("$share/{share}/{filter}"),
            Self::Queue => format!("$queue/{WORK_QUEUE}"),
            Self::Group => format!("$group/{SHARED_GROUP}/a"),
        }
    }
}

/// What a delivery is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Own(SinkId),
    Share(SinkId),
    Named(SinkId),
}

pub struct Subscriptions {
    own: SinkId,
    shares: [SinkId; 2],
    /// For each offer, the route that may exist.
    routes: [Option<RouteId>; OFFERS.len()],
}

impl Subscriptions {
    pub fn new(own: SinkId, shares: [SinkId; 2]) -> Self {
        Self { own, shares, routes: [None; OFFERS.len()] }
    }

    pub(super) fn subscribe(&mut self, steady: bool, link: &mut Link<Ask>, scene: &mut Scene) {
        let which = scene.rng.usize(..OFFERS.len());
        let (feed, qos, route) = match OFFERS[which] {
            Offer::Own(filter, selection) => (
                Feed::Subjects,
                scene.pick(&QOS),
                Some((self.own, Pattern::subjects(filter, selection))),
            ),
            Offer::Share(share, filter) if steady || share == 0 => {
                let route = (self.shares[share], Pattern::subjects(filter, Selection::All));
                (Feed::Shared { filter: filter.into() }, QOS[1 + share], Some(route))
            }
            Offer::Queue if scene.catalogue.founded => {
                (Feed::Queue(WORK_QUEUE.into()), Qos::AtLeastOnce, None)
            }
            Offer::Group if scene.catalogue.founded => (
                Feed::Group { topic: "a".into(), group: SHARED_GROUP.into() },
                Qos::AtLeastOnce,
                None,
            ),
            _ => return,
        };
        let mut selector = None;
        if let Some((sink, pattern)) = route {
            selector =
                pattern.selection.filter().map(|(Filter::Sql(text) | Filter::Tags(text))| text);
            let route =
                *self.routes[which].get_or_insert_with(|| scene.ledger.add_route(sink, pattern));
            if qos == Qos::AtMostOnce {
                scene.ledger.unsubscribe(route);
            }
        }
        let subscribe = Subscribe {
            name: OFFERS[which].name(),
            feed,
            options: SubscriptionOptions {
                qos,
                identifier: which as u32 + 1,
                ..Default::default()
            },
            retained: scene.pick(&[SendRetained::Always, SendRetained::IfNew, SendRetained::Never]),
            selector,
        };
        link.ask(
            &mut scene.network,
            CHANNEL,
            Request::Subscribe(vec![subscribe]),
            Ask::Subscribe(which, qos),
        );
    }

    pub fn granted(&self, which: usize, qos: Qos, ledger: &mut Ledger) {
        if let Some(route) = self.routes[which].filter(|_| qos > Qos::AtMostOnce) {
            ledger.make_firm(route);
        }
    }

    pub(super) fn unsubscribe(&self, link: &mut Link<Ask>, scene: &mut Scene) {
        let which = scene.rng.usize(..OFFERS.len());
        let known = self.routes[which].is_some_and(|route| scene.ledger.is_firm(route));
        self.routes[which].into_iter().for_each(|route| scene.ledger.unsubscribe(route));
        let request = Request::Unsubscribe(vec![OFFERS[which].name()]);
        link.ask(&mut scene.network, CHANNEL, request, Ask::Unsubscribe(which, known));
    }

    pub fn removed(&mut self, which: usize, ledger: &mut Ledger) {
        self.routes[which].take().into_iter().for_each(|route| ledger.close_route(route));
    }

    /// The session may end.
    pub fn loosen(&self, ledger: &mut Ledger) {
        self.routes.into_iter().flatten().for_each(|route| ledger.unsubscribe(route));
    }

    /// The session has ended.
    pub fn clear(&mut self, ledger: &mut Ledger) {
        self.loosen(ledger);
        (0..OFFERS.len()).for_each(|which| self.removed(which, ledger));
        ledger.forget(self.own);
    }

    pub fn sink_of(&self, identifiers: &[u32], scene: &mut Scene) -> Origin {
        let mut named = |name| Origin::Named(scene.catalogue.item(name).unwrap().sink());
        match OFFERS[identifiers[0] as usize - 1] {
            Offer::Own(..) => Origin::Own(self.own),
            Offer::Share(share, _) => Origin::Share(self.shares[share]),
            Offer::Queue => named(WORK_QUEUE),
            Offer::Group => named(SHARED_GROUP),
        }
    }
}
