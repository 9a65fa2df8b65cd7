//! Retained messages.

use std::collections::BTreeSet;

use super::{RESTARTS, let_pass, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// MQTT 5: 3.3.1-5, 3.3.1-6, 3.3.1-7, 3.3.1-8
#[test]
fn the_last_one_is_kept_and_an_empty_one_clears_it_also_across_a_restart() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let mut live = Client::subscriber(&broker, "b", 1);
        Client::connect(&broker, "p").publish_all([
            retained("a", "old", 1),
            retained("a", "new", 1),
            message("a", "not retained", 1),
            retained("b", "cleared", 1),
            retained("b", "", 1),
        ]);
        assert_eq!(live.take_texts(2), ["cleared", ""]);
        for _ in 0..2 {
            let mut late = Client::subscriber(&broker, "#", 1);
            let got = late.take();
            assert_eq!((&*got.topic_name, text(&got), got.retain), ("a", "new", true));
            late.assert_quiet();
            restart(&mut broker);
        }
    }
}

#[test]
fn one_arrives_after_the_suback_at_the_lower_of_the_two_qos() {
    let broker = Broker::start();
    for sent in 0..3 {
        Client::connect(&broker, "p").publish_with(retained("t", [sent], sent));
        for granted in 0..3 {
            let mut client = Client::connect(&broker, "s");
            let topics = vec![("t".try_into().unwrap(), options(granted))];
            client.send(mqtt_proto::v5::Subscribe::new(Default::default(), topics));
            assert_eq!(client.frame().unwrap()[0], 0x90);
            let got = client.take();
            assert_eq!((got.payload[0], qos(&got)), (sent, sent.min(granted)));
        }
    }
}

/// MQTT 5: 3.3.1-9
#[test]
fn a_large_set_reaches_a_slow_reader_whole() {
    let broker = Broker::start();
    let names = numbers(0..100_000);
    let all = names.iter().map(|name| retained(&format!("r/{name}"), name, 1));
    Client::connect(&broker, "p").publish_all(all);
    let mut reader = Client::with(&broker, with_receive_maximum(clean("reader"), 500));
    reader.subscribe("#", 1);
    let_pass(500);
    assert!(BTreeSet::from_iter(reader.take_texts(names.len())) == BTreeSet::from_iter(names));
    reader.assert_quiet();
}

#[test]
fn no_retained_message_follows_a_live_one() {
    for level in [0, 1] {
        let broker = Broker::start();
        let mut publisher = Client::connect(&broker, "p");
        publisher.publish_all(numbers(0..500).iter().map(|it| retained(it, "old", 1)));
        let mut reader = Client::with(&broker, with_receive_maximum(clean("reader"), 1));
        reader.subscribe("#", 1);
        publisher.publish("499", "new", level);
        let mut expected = vec!["old"; 500];
        expected.push("new");
        assert_eq!(reader.take_texts(501), expected);
    }
}

#[test]
fn a_set_that_was_half_read_goes_on_after_a_restart() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let names = numbers(0..50);
        Client::connect(&broker, "p").publish_all(names.iter().map(|it| retained(it, it, 1)));
        let mut device = Client::with(&broker, with_receive_maximum(lasting("device", 600), 2));
        device.subscribe("#", 1);
        let mut got = device.take_texts(20);
        device.ping();
        restart(&mut broker);
        got.extend(Client::resume(&broker, "device").take_texts(30));
        assert_eq!(BTreeSet::from_iter(got), BTreeSet::from_iter(names));
    }
}
