//! Topics and routing keys.

use mqtt_proto::v5::DisconnectReasonCode::MalformedPacket;

use super::Backend;
use crate::amqp::client::{self as amqp, header};
use crate::harness::Broker;
use crate::harness::mqtt::*;

#[test]
fn slashes_and_dots_swap_places_in_both_directions() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut consumer = backend.subscribe("#");
    let mut device = Client::subscriber(&broker, "#", 1);
    for (topic, key) in [("fw/1.2.3/status", "fw.1/2/3.status"), ("/a//é/", ".a..é."), (".", "/")]
    {
        device.publish(topic, "up", 1);
        backend.publish(key, "down");
        for body in ["up", "down"] {
            let (delivery, publish) = (backend.next(&mut consumer), device.take());
            assert_eq!(
                (delivery.exchange.as_str(), delivery.routing_key.as_str()),
                ("amq.topic", key)
            );
            assert_eq!((&*publish.topic_name, text(&publish)), (topic, body));
            assert_eq!(delivery.data, body.as_bytes());
        }
    }
}

#[test]
fn a_dot_in_a_level_is_no_separator() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    ["dev.*", "dev.10.5", "dev.10/5"].into_iter().for_each(|key| backend.bind(key, key));
    let [mut wild, mut split] = ["dev/+", "dev/10/5"].map(|it| Client::subscriber(&broker, it, 1));
    Client::connect(&broker, "p").publish("dev/10.5", "", 1);
    assert_eq!(&*wild.take().topic_name, "dev/10.5");
    split.assert_quiet();
    assert_eq!(["dev.*", "dev.10.5", "dev.10/5"].map(|queue| backend.declare(queue)), [1, 0, 1]);
}

#[test]
fn retained_and_live_copies_have_the_same_name() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    publisher.publish_with(retained("p/a.b", "kept", 1));
    let [mut exact, mut other] = ["p/a.b", "p/a/b"].map(|it| Client::subscriber(&broker, it, 1));
    publisher.publish("p/a.b", "live", 1);
    for payload in ["kept", "live"] {
        let got = exact.take();
        assert_eq!((&*got.topic_name, text(&got)), ("p/a.b", payload));
    }
    other.assert_quiet();
}

#[test]
fn a_long_topic_is_routed_whole_and_its_key_is_cut_at_a_character() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut consumer = backend.subscribe("*.end");
    let topic = format!("{}/end", "é".repeat(200));
    Client::connect(&broker, "p").publish(&topic, "", 1);
    let delivery = backend.next(&mut consumer);
    assert_eq!(delivery.routing_key.as_str(), "é".repeat(127));
    assert_eq!(header(&delivery, "x-mqtt-topic"), Some(&amqp::text(&topic)));
}

#[test]
fn what_mqtt_forbids_in_a_topic_is_escaped() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut device = Client::subscriber(&broker, "#", 1);
    for (key, topic) in [("c++.#1", "c%2B%2B/%231"), ("a\tb", "a%09b"), ("", "%")] {
        backend.publish(key, "");
        assert_eq!(&*device.take().topic_name, topic);
    }
}

#[test]
fn a_leading_wildcard_matches_no_dollar_subject_in_either_protocol() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let patterns = ["#", "*.x", "#.x", "$app.#"];
    patterns.into_iter().for_each(|pattern| backend.bind(pattern, pattern));
    let mut device = Client::subscriber(&broker, "#", 1);
    backend.publish("$app.x", "");
    Client::connect(&broker, "p").publish("$app/x", "", 1);
    assert_eq!(patterns.map(|queue| backend.declare(queue)), [0, 0, 0, 2]);
    device.assert_quiet();
}

#[test]
fn no_client_publishes_to_sys() {
    let broker = Broker::start();
    let mut device = Client::subscriber(&broker, "$SYS/forged", 1);
    device.send(message("$SYS/forged", "", 1));
    assert_eq!(answer!(device, Puback).reason_code as u8, 0x87);
    for (exchange, key) in [("amq.topic", "$SYS.forged"), ("", "amq.subject.$SYS.forged")] {
        assert!(!Backend::connect(&broker).send(exchange, key, "", Default::default()));
    }
    device.assert_quiet();
}

#[test]
fn a_topic_that_is_not_utf_8_never_enters_a_queue() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.bind("all", "#");
    let mut bad = Client::connect(&broker, "bad");
    bad.send_bytes(b"\x32\x08\x00\x02a\xC0\x00\x01\x00x");
    bad.assert_dismissed(MalformedPacket);
    Client::connect(&broker, "good").publish("a", "good", 1);
    assert_eq!(backend.declare("all"), 1);
    assert_eq!(backend.next(&mut backend.consume("all")).data, b"good");
}
