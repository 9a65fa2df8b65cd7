//! Matching, QoS, order, properties and flow control.

use mqtt_proto::v5::*;

use super::{RESTARTS, park, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// MQTT 5: 3.3.1-2, 3.3.4-1, 3.8.4-8, 4.3.1-1, 4.3.2-2, 4.3.3-2
#[test]
fn a_message_arrives_at_the_lower_of_the_two_qos() {
    let broker = Broker::start();
    let mut subscribers =
        [0, 1, 2].map(|granted| (granted, Client::subscriber(&broker, "t", granted)));
    let mut publisher = Client::connect(&broker, "p");
    for sent in 0..3 {
        publisher.publish("t", [sent], sent);
        for (granted, subscriber) in &mut subscribers {
            let got = subscriber.take();
            assert_eq!((got.payload[0], qos(&got), got.dup), (sent, sent.min(*granted), false));
        }
    }
}

/// MQTT 5: 3.3.2-3, 4.7.1-1, 4.7.1-2, 4.7.2-1
#[test]
fn live_and_retained_messages_match_the_same_filters() {
    let broker = Broker::start();
    let topics = ["a", "a/", "a/b", "a/b/c", "a//c", "/a", "A/b", "$app/b"];
    let cases: [(_, &[_]); 11] = [
        ("#", &topics[..7]),
        ("a/#", &topics[..5]),
        ("a/+", &["a/", "a/b"]),
        ("a/+/#", &["a/", "a/b", "a/b/c", "a//c"]),
        ("a/+/c", &["a/b/c", "a//c"]),
        ("+", &["a"]),
        ("+/+", &["a/", "a/b", "/a", "A/b"]),
        ("+/b", &["a/b", "A/b"]),
        ("/#", &["/a"]),
        ("a/b", &["a/b"]),
        ("$app/#", &["$app/b"]),
    ];
    let early = cases.map(|(filter, _)| Client::subscriber(&broker, filter, 1));
    Client::connect(&broker, "p").publish_all(topics.map(|topic| retained(topic, topic, 1)));
    for ((filter, expected), mut early) in cases.into_iter().zip(early) {
        assert_eq!(early.take_texts(expected.len()), expected, "{filter}");
        early.assert_quiet();
        let mut late = Client::subscriber(&broker, filter, 1);
        let (mut got, mut expected) = (late.take_texts(expected.len()), expected.to_vec());
        got.sort();
        expected.sort();
        assert_eq!(got, expected, "{filter}");
        late.assert_quiet();
    }
}

#[test]
fn the_publisher_learns_whether_anyone_subscribes() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 1);
    let mut publisher = Client::connect(&broker, "p");
    publisher.send(message("t", "1", 1));
    assert_eq!(answer!(publisher, Puback).reason_code, PubackReasonCode::Success);
    subscriber.take();
    assert!(subscriber.unsubscribe("t") && !subscriber.unsubscribe("t"));
    publisher.send(message("t", "2", 1));
    assert_eq!(answer!(publisher, Puback).reason_code, PubackReasonCode::NoMatchingSubscribers);
    subscriber.assert_quiet();
}

/// MQTT 5: 4.6.0-5, 4.6.0-6
#[test]
fn order_holds_across_the_filters_of_a_session() {
    let broker = Broker::start();
    let mut device = Client::resume(&broker, "device");
    ["a", "b/+", "c/#"].into_iter().for_each(|filter| device.subscribe(filter, 1));
    let (payloads, mut random) = (numbers(0..3_000), fastrand::Rng::with_seed(2));
    let mut publisher = Client::connect(&broker, "p");
    let mut publish = |payloads: &[String]| {
        let any = |payload| message(["a", "b/1", "c/1/2"][random.usize(..3)], payload, 1);
        publisher.publish_all(payloads.iter().map(any));
    };
    publish(&payloads[..1_000]);
    assert_eq!(device.take_texts(1_000), payloads[..1_000]);
    device.leave();
    publish(&payloads[1_000..]);
    assert_eq!(Client::resume(&broker, "device").take_texts(2_000), payloads[1_000..]);
}

/// MQTT 5: 3.1.2-27, 3.3.2-4, 3.3.2-15, 3.3.2-16, 3.3.2-17, 3.3.2-18, 3.3.2-20
#[test]
fn properties_arrive_unchanged_from_memory_and_from_disk() {
    let properties = PublishProperties {
        payload_is_utf8: Some(true),
        content_type: Some("text/plain".into()),
        response_topic: Some("reply/a.b".try_into().unwrap()),
        correlation_data: Some(vec![0, 255].into()),
        user_properties: vec![property("b", "1"), property("a", ""), property("b", "2")],
        ..PublishProperties::default()
    };
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("device", 600), "t", 1);
        let mut live = Client::subscriber(&broker, "t", 1);
        live.publish_with(Publish { properties: properties.clone(), ..message("t", "é", 1) });
        assert_eq!(live.take().properties, properties);
        restart(&mut broker);
        assert_eq!(Client::resume(&broker, "device").take().properties, properties);
    }
}

/// MQTT 5: 3.3.4-9, 3.3.4-10, 4.4.0-1, 4.6.0-6, 4.9.0-1, 4.9.0-2, 4.9.0-3
#[test]
fn a_full_window_holds_the_rest_back_and_skips_nothing() {
    for level in [1, 2] {
        let broker = Broker::start();
        let mut subscriber = Client::with(&broker, with_receive_maximum(clean("s"), 2));
        subscriber.subscribe("t", level);
        let mut publisher = Client::connect(&broker, "p");
        numbers(0..10).iter().for_each(|payload| publisher.publish("t", payload, level));
        for pair in numbers(0..10).chunks(2) {
            let held = [subscriber.hold(), subscriber.hold()];
            assert_eq!(held.each_ref().map(text), pair);
            subscriber.assert_quiet();
            held.iter().rev().for_each(|publish| subscriber.acknowledge(publish));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_broker_whose_clients_are_all_blocked_does_not_spin() {
    let broker = Broker::start();
    let mut full = Client::with(&broker, with_receive_maximum(clean("full"), 2));
    full.subscribe("t", 1);
    let _deaf = Client::subscriber(&broker, "t", 1);
    let mut publisher = Client::connect(&broker, "p");
    (0..20).for_each(|_| publisher.publish("t", vec![0; 1 << 20], 1));
    let cpu_ticks = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", broker.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    crate::harness::wait_until("the broker is idle for a second", || {
        let before = cpu_ticks();
        super::let_pass(1_000);
        cpu_ticks() - before <= 2
    });
}

/// MQTT 5: 2.2.1-4, 4.3.2-1
#[test]
fn packet_ids_wrap_around_but_wait_for_one_that_is_still_in_use() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 1);
    let payloads = numbers(0..66_000);
    Client::connect(&broker, "p").publish_all(payloads.iter().map(|it| message("t", it, 1)));
    let held = subscriber.hold();
    assert!(subscriber.take_texts(65_534) == payloads[1..65_535]);
    subscriber.assert_quiet();
    subscriber.acknowledge(&held);
    assert_eq!(subscriber.take_texts(465), payloads[65_535..]);
}

/// MQTT 5: 3.1.2-25
#[test]
fn a_message_too_large_for_a_client_is_skipped_and_frees_its_place() {
    let broker = Broker::start();
    let mut connect = with_receive_maximum(clean("small"), 1);
    connect.properties.max_packet_size = Some(100);
    let mut small = Client::with(&broker, connect);
    small.subscribe("t", 2);
    let mut publisher = Client::connect(&broker, "p");
    for level in 0..3 {
        publisher.publish("t", [0; 100], level);
        publisher.publish("t", "fits", level);
        assert_eq!(text(&small.take()), "fits");
    }
}

/// MQTT 5: 3.3.2-7
#[test]
fn a_clients_alias_stands_for_its_topic_until_the_connection_ends() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "long/topic", 0);
    let mut publisher = Client::resume(&broker, "p");
    let by_alias = b"\x30\x07\x00\x00\x03\x23\x00\x05y";
    let mut first = message("long/topic", "x", 0);
    first.properties.topic_alias = Some(5);
    publisher.send(first);
    publisher.send_bytes(by_alias);
    for payload in ["x", "y"] {
        assert_eq!(subscriber.take(), message("long/topic", payload, 0));
    }
    let mut publisher = Client::resume(&broker, "p");
    publisher.send_bytes(by_alias);
    publisher.assert_dismissed(DisconnectReasonCode::ProtocolError);
}

#[test]
fn a_client_that_takes_aliases_is_sent_each_topic_once() {
    let broker = Broker::start();
    let mut connect = clean("s");
    connect.properties.topic_alias_max = Some(1);
    let mut subscriber = Client::with(&broker, connect);
    subscriber.subscribe("#", 0);
    let mut publisher = Client::connect(&broker, "p");
    ["x", "y"].into_iter().for_each(|payload| publisher.publish("long/topic", payload, 0));
    let first = subscriber.take();
    assert_eq!((&*first.topic_name, first.properties.topic_alias), ("long/topic", Some(1)));
    assert_eq!(subscriber.frame().unwrap(), b"\x30\x07\x00\x00\x03\x23\x00\x01y");
}

/// MQTT 5: 3.3.1-3, 4.3.2-5, 4.3.3-12
#[test]
fn a_packet_id_that_was_acknowledged_names_a_new_message_and_dup_is_not_passed_on() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 2);
    let mut publisher = Client::connect(&broker, "p");
    for (level, dup) in [(1, false), (1, true), (2, false), (2, true)] {
        publisher.publish_with(Publish { dup, ..message("t", "new", level) });
        let got = subscriber.take();
        assert_eq!((qos(&got), got.dup), (level, false));
    }
}

/// MQTT 5: 1.5.4-3, 4.7.3-4
#[test]
fn topics_that_look_alike_are_kept_apart() {
    let broker = Broker::start();
    let topics = ["a", "A", "a ", "\u{FEFF}a", "%61", "\u{E9}", "e\u{301}"];
    let subscribers = topics.map(|filter| Client::subscriber(&broker, filter, 1));
    Client::connect(&broker, "p").publish_all(topics.map(|topic| message(topic, "", 1)));
    for (topic, mut subscriber) in topics.into_iter().zip(subscribers) {
        assert_eq!(&*subscriber.take().topic_name, topic);
        subscriber.assert_quiet();
    }
}
