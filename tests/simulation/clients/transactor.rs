//! A consumer's prepared transactions, which publish messages and acknowledge deliveries.

use std::collections::BTreeMap;

use braidmq_model::{
    ChannelId, Check, Consumed, Prepare, Publish, Refusal, RefusalKind, Reply, Request,
    TransactionRequest, TransactionState,
};

use super::consumer::Ask;
use crate::ledger::{DealId, SinkId};
use crate::letter::Serial;
use crate::network::Link;
use crate::scene::Scene;

/// A refusal does not end this channel.
const CHANNEL: ChannelId = ChannelId::CONNECTION;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// A request about it is under way.
    Asked,
    /// It is decided when the client gets round to it.
    Undecided,
    /// It is decided only when the broker asks.
    Forgotten,
}

#[derive(Debug)]
struct Transaction {
    deal: DealId,
    commit: bool,
    claims: Vec<(SinkId, Serial)>,
    phase: Phase,
    prepared: bool,
}

pub struct Transactor {
    group: String,
    last_number: u32,
    open: BTreeMap<String, Transaction>,
}

impl Transactor {
    pub fn new(index: usize) -> Self {
        Self { group: format!("producers{index}"), last_number: 0, open: BTreeMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn connect(&mut self, link: &mut Link<Ask>, scene: &mut Scene) {
        let request = TransactionRequest::AnswerChecks { group: self.group.clone() };
        link.tell(&mut scene.network, CHANNEL, Request::Transaction(request));
        for open in self.open.values_mut().filter(|open| open.phase == Phase::Asked) {
            open.phase = Phase::Undecided;
        }
    }

    pub fn prepare(
        &mut self,
        consumed: Vec<(Consumed, (SinkId, Serial))>,
        link: &mut Link<Ask>,
        scene: &mut Scene,
    ) {
        let deal = scene.ledger.open_deal();
        for _ in 0..scene.rng.u8(..4) {
            let letter = scene.compose_for_any();
            let serial = scene.stage(letter, deal);
            let publish = Publish { channel: CHANNEL, staged: true, ..Publish::default() };
            link.publish(&mut scene.network, scene.ledger.letter(serial), publish);
        }
        let (acknowledge, claims): (_, Vec<_>) = consumed.into_iter().unzip();
        claims.iter().for_each(|&(sink, serial)| scene.ledger.release(sink, serial));
        let (commit, phase) = (!scene.one_in(4), Phase::Asked);
        let transaction = Transaction { deal, commit, claims, phase, prepared: false };
        self.last_number += 1;
        let id = format!("{}-{}", self.group, self.last_number);
        let prepare = Prepare {
            id: id.clone(),
            group: self.group.clone(),
            check_after_ms: Some(scene.rng.u64(1000..3000)),
            acknowledge,
            commit: commit && scene.one_in(3),
        };
        if prepare.commit {
            transaction.announce(scene);
        }
        let request = Request::Transaction(TransactionRequest::Prepare(prepare));
        link.ask(&mut scene.network, CHANNEL, request, Ask::Transaction(id.clone()));
        self.open.insert(id, transaction);
    }

    /// Decides up to `most` of the transactions that do not wait for a check.
    pub fn decide(&mut self, most: usize, link: &mut Link<Ask>, scene: &mut Scene) {
        let undecided = self.open.iter_mut().filter(|(_, open)| open.phase == Phase::Undecided);
        undecided.take(most).for_each(|(id, open)| open.decide(id, link, scene));
    }

    pub fn take_check(&mut self, check: &Check, link: &mut Link<Ask>, scene: &mut Scene) {
        let open = self.open.get_mut(&check.id);
        let open = open.unwrap_or_else(|| panic!("the decision on {} is lost", check.id));
        if open.phase != Phase::Asked {
            open.decide(&check.id, link, scene);
        }
    }

    pub fn take_reply(&mut self, id: &str, reply: &Result<Reply, Refusal>, scene: &mut Scene) {
        let (open, ledger) = (self.open.get_mut(id).unwrap(), &mut scene.ledger);
        match reply {
            Ok(Reply::Transaction(TransactionState::Prepared)) => {
                open.claims.iter().for_each(|&(sink, serial)| ledger.claim(sink, serial));
                open.prepared = true;
                open.phase = scene.pick(&[Phase::Undecided, Phase::Undecided, Phase::Forgotten]);
                return;
            }
            Ok(Reply::Transaction(TransactionState::Committed)) if open.commit => {
                open.claims.iter().for_each(|&(sink, serial)| ledger.confirm(sink, serial));
                ledger.acknowledge(open.deal);
            }
            Ok(Reply::Transaction(TransactionState::RolledBack)) if !open.commit => {}
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {
                assert!(!open.prepared, "the prepared transaction {id} is lost");
                ledger.void(open.deal);
            }
            Err(_) if open.claims.iter().any(|&(sink, _)| ledger[sink].retired) => {
                ledger.void(open.deal);
            }
            other => panic!("{open:?} is answered with {other:?}"),
        }
        self.open.remove(id);
    }
}

impl Transaction {
    /// Tells the ledger of the decision that is about to be sent.
    fn announce(&self, scene: &mut Scene) {
        if self.commit {
            scene.ledger.propose(self.deal);
        }
        for &(sink, serial) in &self.claims {
            match self.commit {
                true => scene.ledger.discharge(sink, serial),
                false => scene.ledger.release(sink, serial),
            }
        }
    }

    fn decide(&mut self, id: &str, link: &mut Link<Ask>, scene: &mut Scene) {
        self.announce(scene);
        self.phase = Phase::Asked;
        let decide = TransactionRequest::Decide { id: id.into(), commit: self.commit };
        link.ask(
            &mut scene.network,
            CHANNEL,
            Request::Transaction(decide),
            Ask::Transaction(id.into()),
        );
    }
}
