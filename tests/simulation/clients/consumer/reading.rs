//! The deliveries of one channel, from their arrival until they are settled.

use std::collections::BTreeMap;
use std::mem::take;

use braidmq_model::{
    Command, Consumed, ConsumerRequest, Delivery, GroupName, Message, Publish, Request, Settle,
    Source, TransactionRequest, Verdict,
};

use super::{Ask, CHANNEL};
use crate::catalogue::Readable;
use crate::clients::entry_of;
use crate::ledger::{Arrival, DealId, Ledger, SinkId};
use crate::letter::Serial;
use crate::network::Link;
use crate::scene::Scene;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intake {
    Push,
    Pull,
    Ended,
}

struct Held {
    sink: SinkId,
    serial: Serial,
    lane: u8,
    offset: u64,
}

pub struct Reading {
    pub source: Source,
    pub sink: SinkId,
    /// Whether the sink ends with this consumer.
    pub owns_sink: bool,
    pub intake: Intake,
    pub no_ack: bool,
    pub transactional: bool,
    pub prefetch: u32,
    /// The settles that no reply has vouched for.
    pub unconfirmed: Vec<(SinkId, Serial)>,
    last_tag: u64,
    held: BTreeMap<u64, Held>,
    staged: Vec<(u64, Held, Verdict)>,
    deal: Option<DealId>,
    /// The offset of the latest first delivery from each lane.
    frontiers: BTreeMap<u8, u64>,
}

impl Reading {
    pub fn new(readable: &Readable) -> Self {
        Self {
            source: readable.source.clone(),
            sink: readable.sink,
            owns_sink: false,
            intake: Intake::Push,
            no_ack: false,
            transactional: false,
            prefetch: 0,
            unconfirmed: Vec::new(),
            last_tag: 0,
            held: BTreeMap::new(),
            staged: Vec::new(),
            deal: None,
            frontiers: BTreeMap::new(),
        }
    }

    /// A delivery is `recovered` if a request that returns its lease is under way.
    pub fn take_delivery(
        &mut self,
        delivery: &Delivery,
        message: Message<'_>,
        recovered: bool,
        scene: &mut Scene,
    ) {
        let (serial, &Delivery { queue: lane, offset, .. }) = (scene.recognize(message), delivery);
        self.last_tag += 1;
        assert_eq!(delivery.tag, self.last_tag, "tags count deliveries");
        if recovered {
            return;
        }
        let (ledger, place) = (&mut scene.ledger, entry_of(delivery));
        let traits = ledger[self.sink].traits;
        let died_in = message
            .properties()
            .header("x-first-death-queue")
            .filter(|_| matches!(self.source, Source::Queue(_)));
        let sink = died_in.map_or(self.sink, |queue| ledger.bury(queue.bytes, serial));
        let claims_first = !delivery.redelivered && place.is_some();
        let arrival =
            Arrival { place, synced: traits.durable, claims_first, sorted: died_in.is_none() };
        ledger.arrive(sink, serial, arrival);
        if !traits.lapses && !ledger[self.sink].retired {
            let name = &ledger[self.sink].name;
            if claims_first && !traits.ordered {
                let before = self.frontiers.insert(lane, offset);
                assert!(before < Some(offset), "{name} sends offset {offset} after {before:?}");
            }
            let limited = self.prefetch > 0 && self.intake != Intake::Pull;
            assert!(
                !limited || self.held.len() < self.prefetch as usize,
                "{name} ignores prefetch"
            );
        }
        if self.no_ack {
            ledger.settle(sink, serial, Verdict::Acknowledge, None);
        } else {
            self.held.insert(delivery.tag, Held { sink, serial, lane, offset });
        }
    }

    /// Settles one delivery, or all up to it.
    pub fn settle_some(&mut self, verdict: Verdict, link: &Link<Ask>, scene: &mut Scene) {
        let Some(&tag) = scene.rng.choice(self.held.keys()) else { return };
        let is_final =
            matches!(self.source, Source::Group { .. }) && !scene.ledger[self.sink].traits.redrives;
        let verdict = if is_final && verdict == Verdict::Reject { Verdict::Retry } else { verdict };
        let (multiple, staged) = (scene.one_in(3), self.transactional);
        let settle = Settle { channel: CHANNEL, tag, multiple, verdict, staged };
        link.send(&mut scene.network, Command::Settle(settle));
        let first = if multiple { 0 } else { tag };
        for (tag, held) in self.held.extract_if(first..=tag, |_, _| true) {
            if staged {
                self.staged.push((tag, held, verdict));
            } else if scene.ledger.settle(held.sink, held.serial, verdict, None) {
                self.unconfirmed.push((held.sink, held.serial));
            }
        }
    }

    pub fn extend(&self, link: &mut Link<Ask>, scene: &mut Scene) {
        if scene.ledger[self.sink].traits.lapses {
            let (tags, lease_ms) = (self.held.keys().copied().collect(), scene.wait_ms());
            let request = Request::Consumer(ConsumerRequest::Extend { tags, lease_ms });
            link.tell(&mut scene.network, CHANNEL, request);
        }
    }

    /// Hands a few deliveries over to a prepared transaction.
    pub fn take_claims(&mut self, scene: &mut Scene) -> Vec<(Consumed, (SinkId, Serial))> {
        let (Source::Group { topic, group, member }, traits) =
            (&self.source, scene.ledger[self.sink].traits)
        else {
            return Vec::new();
        };
        let count = if traits.lapses || traits.lossy { 0 } else { scene.rng.usize(..3) };
        let claimed = std::iter::from_fn(|| self.held.pop_first()).take(count);
        let claims = claimed.map(|(_, Held { sink, serial, lane: queue, offset })| {
            let group = GroupName { topic: topic.clone(), group: group.clone() };
            (Consumed { group, member: member.clone(), queue, offset }, (sink, serial))
        });
        claims.collect()
    }

    pub fn stage_letter(&mut self, link: &Link<Ask>, scene: &mut Scene) {
        let deal = *self.deal.get_or_insert_with(|| scene.ledger.open_deal());
        let letter = scene.compose_for_any();
        let serial = scene.stage(letter, deal);
        let publish = Publish { channel: CHANNEL, staged: true, ..Publish::default() };
        link.publish(&mut scene.network, scene.ledger.letter(serial), publish);
    }

    pub fn end_transaction(&mut self, link: &mut Link<Ask>, scene: &mut Scene) {
        if !scene.one_in(4) {
            return self.commit(link, scene);
        }
        self.deal = None;
        self.held.extend(self.staged.drain(..).map(|(tag, held, _)| (tag, held)));
        // What comes back to the table may exceed the prefetch.
        self.prefetch = 0;
        link.tell(&mut scene.network, CHANNEL, Request::Transaction(TransactionRequest::Rollback));
    }

    fn commit(&mut self, link: &mut Link<Ask>, scene: &mut Scene) {
        let ledger = &mut scene.ledger;
        let deal = self.deal.take().unwrap_or_else(|| ledger.open_deal());
        ledger.propose(deal);
        let ended = self.staged.drain(..).filter_map(|(_, Held { sink, serial, .. }, verdict)| {
            ledger.settle(sink, serial, verdict, Some(deal)).then_some((sink, serial))
        });
        let why = Ask::Vouch(ended.collect(), Some(deal));
        link.ask(
            &mut scene.network,
            CHANNEL,
            Request::Transaction(TransactionRequest::Commit),
            why,
        );
    }

    /// Acknowledges all that it holds.
    pub fn finish(&mut self, link: &mut Link<Ask>, scene: &mut Scene) {
        while !self.held.is_empty() {
            self.settle_some(Verdict::Acknowledge, link, scene);
        }
        if !self.staged.is_empty() {
            self.commit(link, scene);
        }
    }

    pub fn release_all(&mut self, ledger: &mut Ledger) {
        let staged = self.staged.drain(..).map(|(_, held, _)| held);
        for held in take(&mut self.held).into_values().chain(staged) {
            ledger.release(held.sink, held.serial);
        }
    }

    pub fn end(mut self, ledger: &mut Ledger) {
        self.release_all(ledger);
        if self.owns_sink {
            ledger.retire(self.sink);
        }
    }
}
