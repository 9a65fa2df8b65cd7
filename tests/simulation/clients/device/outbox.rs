//! What a device publishes. It resends at QoS 2 only, so no message of its own is ever doubled.

use braidmq_model::{Assurance, Command, Outcome, Packet, Publish, Qos, Receipt, Step};

use super::{Ask, QOS};
use crate::letter::Serial;
use crate::network::Link;
use crate::scene::Scene;

/// So few that each is soon used again.
const PACKET_IDS: u16 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Published,
    Received,
    Released,
}

#[derive(Debug)]
struct Flight {
    id: u16,
    serial: Serial,
    qos: Qos,
    phase: Phase,
    /// Whether it went out on an earlier connection too.
    resent: bool,
}

pub struct Outbox {
    client: usize,
    /// Oldest first.
    flights: Vec<Flight>,
}

fn send(id: u16, serial: Serial, link: &Link<Ask>, scene: &mut Scene) {
    let letter = scene.ledger.letter(serial);
    let assurance = [Assurance::None, Assurance::Receipt, Assurance::Once][letter.qos as usize];
    link.publish(
        &mut scene.network,
        letter,
        Publish { token: id.into(), assurance, ..Publish::default() },
    );
}

fn send_release(id: u16, link: &Link<Ask>, scene: &mut Scene) {
    link.send(&mut scene.network, Command::Packet(Packet { id, step: Step::Release }));
}

impl Outbox {
    pub fn new(client: usize) -> Self {
        Self { client, flights: Vec::new() }
    }

    pub(super) fn publish(&mut self, link: &Link<Ask>, scene: &mut Scene) {
        let is_free = |id: &u16| self.flights.iter().all(|flight| flight.id != *id);
        let Some(id) = (1..=PACKET_IDS).find(is_free) else { return };
        let qos = scene.pick(&QOS);
        let mut letter = scene.compose(qos);
        letter.retain = scene.one_in(5);
        if letter.retain && scene.one_in(6) {
            letter.words = 0;
        }
        let serial = scene.post(letter, self.client);
        send(id, serial, link, scene);
        if qos > Qos::AtMostOnce {
            self.flights.push(Flight { id, serial, qos, phase: Phase::Published, resent: false });
        }
    }

    pub(super) fn resume(&mut self, resumed: bool, link: &Link<Ask>, scene: &mut Scene) {
        self.flights.retain(|flight| resumed && flight.qos == Qos::ExactlyOnce);
        for flight in &mut self.flights {
            flight.resent = true;
            match flight.phase {
                Phase::Published => send(flight.id, flight.serial, link, scene),
                Phase::Received => {}
                Phase::Released => send_release(flight.id, link, scene),
            }
        }
    }

    pub fn take_receipt(&mut self, receipt: &Receipt, scene: &mut Scene) {
        let index = self.flights.iter().position(|flight| flight.phase == Phase::Published);
        let index = index.expect("a receipt answers a publish");
        let flight = &mut self.flights[index];
        let fits = match receipt.outcome {
            Outcome::Accepted | Outcome::Unrouted => true,
            Outcome::Duplicate => flight.resent,
            Outcome::Full => false,
        };
        assert!(fits && receipt.token == u64::from(flight.id), "{flight:?} gets {receipt:?}");
        scene.ledger.acknowledge(scene.ledger.deal_of(flight.serial));
        flight.phase = Phase::Received;
        if flight.qos == Qos::AtLeastOnce {
            self.flights.remove(index);
        }
    }

    pub(super) fn release(&mut self, link: &Link<Ask>, scene: &mut Scene) {
        for flight in self.flights.iter_mut().filter(|flight| flight.phase == Phase::Received) {
            flight.phase = Phase::Released;
            send_release(flight.id, link, scene);
        }
    }

    pub fn take_complete(&mut self, id: u16) {
        let index = self
            .flights
            .iter()
            .position(|flight| (flight.id, flight.phase) == (id, Phase::Released));
        self.flights.remove(index.expect("PUBCOMP answers PUBREL"));
    }

    pub fn conclude(&self) {
        assert!(self.flights.is_empty(), "publishes are left waiting: {:?}", self.flights);
    }
}
