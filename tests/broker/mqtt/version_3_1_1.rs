//! What MQTT 3.1.1 asks of sessions, wills, retained messages and QoS, in its own packets.

use mqtt_proto::v3::*;
use mqtt_proto::{Pid, QoS, QosPid};

use super::let_pass;
use crate::harness::Broker;
use crate::harness::mqtt::{Client, socket};

/// A client that expects each packet in its turn.
struct Device(Client);

impl Device {
    fn with(broker: &Broker, connect: Connect, session_present: bool) -> Self {
        let mut device = Self(Client::over(socket(broker.mqtt)));
        device.ask(connect, Connack::new(session_present, ConnectReturnCode::Accepted));
        device
    }

    fn subscriber(broker: &Broker, filters: &[(&str, u8)]) -> Self {
        let mut device = Self::anonymous(broker);
        device.subscribe(filters);
        device
    }

    fn anonymous(broker: &Broker) -> Self {
        Self::with(broker, clean(""), false)
    }

    fn send(&mut self, packet: impl Into<Packet>) {
        self.0.send_bytes(packet.into().encode().unwrap().as_ref());
    }

    fn packet(&mut self) -> Packet {
        Packet::decode(&self.0.frame().expect("an open connection")).unwrap().unwrap()
    }

    fn ask(&mut self, packet: impl Into<Packet>, answer: impl Into<Packet>) {
        self.send(packet);
        assert_eq!(self.packet(), answer.into());
    }

    /// The next packet, a PUBLISH, which is left unacknowledged.
    fn hold(&mut self) -> Publish {
        match self.packet() {
            Packet::Publish(publish) => publish,
            other => panic!("expected a PUBLISH, got {other:?}"),
        }
    }

    /// Asserts that `expected` comes next, with any packet id.
    fn expect(&mut self, expected: Publish) {
        let got = self.hold();
        assert_eq!(got.qos_pid.qos(), expected.qos_pid.qos(), "{got:?}");
        assert_eq!(Publish { qos_pid: expected.qos_pid, ..got }, expected);
    }

    fn publish(&mut self, publish: Publish) {
        match publish.qos_pid {
            QosPid::Level0 => {
                self.send(publish);
                self.ask(Packet::Pingreq, Packet::Pingresp);
            }
            QosPid::Level1(id) => self.ask(publish, Packet::Puback(id)),
            QosPid::Level2(id) => {
                self.ask(publish, Packet::Pubrec(id));
                self.ask(Packet::Pubrel(id), Packet::Pubcomp(id));
            }
        }
    }

    fn subscribe(&mut self, filters: &[(&str, u8)]) {
        let topics = filters.iter().map(|&(name, qos)| (name.try_into().unwrap(), level(qos)));
        let granted = filters.iter().map(|&(_, qos)| level(qos).into());
        self.ask(Subscribe::new(id(), topics.collect()), Suback::new(id(), granted.collect()));
    }

    fn unsubscribe(&mut self, filters: &[&str]) {
        let topics = filters.iter().map(|&name| name.try_into().unwrap());
        self.ask(Unsubscribe::new(id(), topics.collect()), Packet::Unsuback(id()));
    }

    fn assert_quiet(&mut self) {
        let_pass(100);
        self.ask(Packet::Pingreq, Packet::Pingresp);
    }

    fn assert_closed(mut self) {
        assert_eq!(self.0.frame(), None);
    }

    fn leave(mut self) {
        self.send(Packet::Disconnect);
        self.assert_closed();
    }
}

fn id() -> Pid {
    Pid::try_from(0x0102).unwrap()
}

fn level(qos: u8) -> QoS {
    QoS::from_u8(qos).unwrap()
}

fn clean(client_id: &str) -> Connect {
    Connect { clean_session: true, ..Connect::new(client_id.into(), 0) }
}

fn lasting(client_id: &str) -> Connect {
    Connect { clean_session: false, ..clean(client_id) }
}

fn message(topic: &str, payload: &'static str, qos: u8) -> Publish {
    let qos_pid = [QosPid::Level0, QosPid::Level1(id()), QosPid::Level2(id())][usize::from(qos)];
    Publish::new(qos_pid, topic.try_into().unwrap(), payload.into())
}

fn retained(topic: &str, payload: &'static str, qos: u8) -> Publish {
    Publish { retain: true, ..message(topic, payload, qos) }
}

/// MQTT 3.1.1: 3.1.2-4, 3.1.2-5, 3.1.2-6, 3.1.3-2, 3.1.4-3, 3.2.2-1, 3.2.2-2, 3.2.2-3, 4.1.0-1
/// MQTT 3.1.1: 4.5.0-1
#[test]
fn clean_session_decides_whether_a_session_is_kept() {
    let broker = Broker::start();
    let mut publisher = Device::anonymous(&broker);
    let mut device = Device::with(&broker, lasting("device"), false);
    device.subscribe(&[("t", 2)]);
    device.leave();
    (1..3).for_each(|qos| publisher.publish(message("t", "waited", qos)));
    Device::with(&broker, lasting("other"), false).assert_quiet();
    let mut device = Device::with(&broker, lasting("device"), true);
    (1..3).for_each(|qos| device.expect(message("t", "waited", qos)));
    device.leave();

    let mut device = Device::with(&broker, clean("device"), false);
    publisher.publish(message("t", "unheard", 1));
    device.assert_quiet();
    device.subscribe(&[("t", 1)]);
    device.leave();
    publisher.publish(message("t", "unheard", 1));
    Device::with(&broker, lasting("device"), false).assert_quiet();
}

/// MQTT 3.1.1: 3.1.3-6, 3.1.4-2
#[test]
fn a_client_id_that_is_given_again_closes_the_first_connection_and_an_empty_one_does_not() {
    let broker = Broker::start();
    let [first, mut second] = [(); 2].map(|()| Device::with(&broker, clean("device"), false));
    first.assert_closed();
    second.assert_quiet();
    [(); 2].map(|()| Device::anonymous(&broker)).iter_mut().for_each(Device::assert_quiet);
}

/// MQTT 3.1.1: 3.1.2-8, 3.1.2-9, 3.1.2-10, 3.1.2-12, 3.1.2-16, 3.1.2-17, 3.14.4-3
#[test]
fn a_will_is_published_once_as_it_was_given_unless_the_client_disconnects() {
    let broker = Broker::start();
    let mut watcher = Device::subscriber(&broker, &[("#", 2)]);
    for (client_id, qos, retain) in [("a", 0, false), ("b", 1, true), ("c", 2, false)] {
        let will = LastWill::new(level(qos), client_id.try_into().unwrap(), "gone".into());
        let connect =
            Connect { last_will: Some(LastWill { retain, ..will }), ..lasting(client_id) };
        Device::with(&broker, connect.clone(), false).leave();
        watcher.assert_quiet();
        drop(Device::with(&broker, connect, true));
        watcher.expect(message(client_id, "gone", qos));
        drop(Device::with(&broker, lasting(client_id), true));
        watcher.assert_quiet();
    }
    let mut late = Device::subscriber(&broker, &[("#", 2)]);
    late.expect(retained("b", "gone", 1));
    late.assert_quiet();
}

/// MQTT 3.1.1: 3.1.2-24
#[test]
fn silence_counts_as_a_lost_connection() {
    let broker = Broker::start();
    let mut watcher = Device::subscriber(&broker, &[("t", 0)]);
    let last_will = Some(LastWill::new(level(0), "t".try_into().unwrap(), "gone".into()));
    Device::with(&broker, Connect { keep_alive: 1, last_will, ..clean("c") }, false)
        .assert_closed();
    watcher.expect(message("t", "gone", 0));
}

/// MQTT 3.1.1: 2.3.1-6, 3.3.1-3, 3.3.4-1, 3.8.4-6, 4.3.1-1, 4.3.2-1, 4.3.2-2, 4.3.3-1
#[test]
fn each_finished_publish_is_a_new_message_at_the_lower_qos_and_without_dup() {
    let broker = Broker::start();
    let mut subscribers = [0, 1, 2].map(|qos| (qos, Device::subscriber(&broker, &[("t", qos)])));
    let mut publisher = Device::anonymous(&broker);
    for (sent, dup) in [(0, false), (1, false), (1, true), (2, false), (2, true)] {
        publisher.publish(Publish { dup, ..message("t", "new", sent) });
        for (granted, subscriber) in &mut subscribers {
            subscriber.expect(message("t", "new", sent.min(*granted)));
        }
    }
}

/// MQTT 3.1.1: 4.3.3-2
#[test]
fn copies_before_the_pubrel_are_each_answered_and_delivered_once() {
    let broker = Broker::start();
    let mut subscriber = Device::subscriber(&broker, &[("t", 2)]);
    Device::with(&broker, lasting("p"), false).ask(message("t", "once", 2), Packet::Pubrec(id()));
    let mut publisher = Device::with(&broker, lasting("p"), true);
    publisher.publish(Publish { dup: true, ..message("t", "once", 2) });
    publisher.publish(message("t", "next", 2));
    ["once", "next"].into_iter().for_each(|payload| subscriber.expect(message("t", payload, 2)));
}

/// MQTT 3.1.1: 2.2.2-1, 2.3.1-4, 2.3.1-6, 3.3.1-1, 4.3.2-1, 4.3.3-1, 4.4.0-1, 4.6.0-6
#[test]
fn unfinished_deliveries_go_on_with_their_ids_in_order() {
    let broker = Broker::start();
    let mut device = Device::with(&broker, lasting("device"), false);
    device.subscribe(&[("t", 2)]);
    let mut publisher = Device::anonymous(&broker);
    let sent = [("a", 2), ("b", 1), ("c", 1), ("d", 2)].map(|(it, qos)| message("t", it, qos));
    sent.iter().for_each(|publish| publisher.publish(publish.clone()));
    let held = [(); 4].map(|()| device.hold());
    let ids = held.each_ref().map(|publish| publish.qos_pid.pid().unwrap());
    assert_eq!(std::collections::BTreeSet::from(ids.map(Pid::value)).len(), 4);
    device.ask(Packet::Pubrec(ids[0]), Packet::Pubrel(ids[0]));
    device.leave();

    let mut device = Device::with(&broker, lasting("device"), true);
    assert_eq!(device.packet(), Packet::Pubrel(ids[0]));
    for (first, sent) in held.into_iter().zip(sent).skip(1) {
        assert_eq!(device.hold(), Publish { dup: true, qos_pid: first.qos_pid, ..sent });
    }
    device.ask(Packet::Pubrec(ids[3]), Packet::Pubrel(ids[3]));
    [ids[0], ids[3]].into_iter().for_each(|id| device.send(Packet::Pubcomp(id)));
    [ids[1], ids[2]].into_iter().for_each(|id| device.send(Packet::Puback(id)));
    device.leave();
    Device::with(&broker, lasting("device"), true).assert_quiet();
}

/// MQTT 3.1.1: 3.1.2-7, 3.3.1-5, 3.3.1-6, 3.3.1-7, 3.3.1-8, 3.3.1-9, 3.3.1-10, 3.3.1-11, 3.3.1-12
#[test]
fn the_last_retained_message_of_a_topic_outlives_its_sender_until_an_empty_one() {
    let broker = Broker::start();
    let mut live = Device::subscriber(&broker, &[("#", 2)]);
    let mut publisher = Device::anonymous(&broker);
    for publish in [
        retained("a", "old", 1),
        retained("a", "new", 0),
        retained("b", "kept", 2),
        message("b", "not retained", 1),
        message("b", "", 1),
        retained("c", "cleared", 1),
        retained("c", "", 1),
    ] {
        publisher.publish(publish.clone());
        live.expect(Publish { retain: false, ..publish });
    }
    publisher.leave();
    let mut late = Device::subscriber(&broker, &[("#", 2)]);
    late.expect(retained("a", "new", 0));
    late.expect(retained("b", "kept", 2));
    late.assert_quiet();
}

/// MQTT 3.1.1: 1.5.3-3, 3.3.2-3, 4.7.1-2, 4.7.1-3, 4.7.2-1, 4.7.3-4
#[test]
fn filters_match_by_their_wildcards_and_otherwise_byte_for_byte() {
    let broker = Broker::start();
    let topics = ["a", "A", "\u{FEFF}a", "\u{E9}", "e\u{301}", "a/b", "a/b/c", "$app/b"];
    let cases: [(_, &[_]); 7] = [
        ("#", &topics[..7]),
        ("a/#", &["a", "a/b", "a/b/c"]),
        ("+/b", &["a/b"]),
        ("$app/+", &["$app/b"]),
        ("a", &["a"]),
        ("\u{FEFF}a", &["\u{FEFF}a"]),
        ("\u{E9}", &["\u{E9}"]),
    ];
    let subscribers = cases.map(|(filter, _)| Device::subscriber(&broker, &[(filter, 1)]));
    let mut publisher = Device::anonymous(&broker);
    topics.into_iter().for_each(|topic| publisher.publish(message(topic, "", 1)));
    for ((_, expected), mut subscriber) in cases.into_iter().zip(subscribers) {
        expected.iter().for_each(|topic| subscriber.expect(message(topic, "", 1)));
        subscriber.assert_quiet();
    }
}

/// MQTT 3.1.1: 3.3.5-1, 3.8.4-3, 3.8.4-4
#[test]
fn overlapping_filters_give_the_highest_qos_and_the_same_filter_replaces_it() {
    let broker = Broker::start();
    let mut device = Device::subscriber(&broker, &[("#", 0), ("t", 2), ("+", 1)]);
    let mut publisher = Device::anonymous(&broker);
    publisher.publish(retained("t", "first", 2));
    device.expect(message("t", "first", 2));
    device.subscribe(&[("t", 0)]);
    device.expect(retained("t", "first", 0));
    publisher.publish(message("t", "second", 2));
    device.expect(message("t", "second", 1));
    device.assert_quiet();
}

/// MQTT 3.1.1: 3.8.4-4, 3.10.4-1, 3.10.4-2, 3.10.4-3, 3.10.4-4, 3.10.4-5, 3.10.4-6
#[test]
fn unsubscribing_ends_exactly_the_named_filters_and_finishes_what_is_in_flight() {
    let broker = Broker::start();
    let mut device = Device::subscriber(&broker, &[("a", 2), ("b/+", 1), ("c/1", 1)]);
    let mut publisher = Device::anonymous(&broker);
    publisher.publish(message("a", "in flight", 2));
    let id = device.hold().qos_pid.pid().unwrap();
    device.unsubscribe(&["c/+"]);
    device.unsubscribe(&["a", "b/+"]);
    device.ask(Packet::Pubrec(id), Packet::Pubrel(id));
    ["a", "b/1", "c/1"].into_iter().for_each(|topic| publisher.publish(message(topic, "", 1)));
    device.expect(message("c/1", "", 1));
}
