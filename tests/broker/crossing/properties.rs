//! QoS, properties, expiry and the sender.

use lapin::BasicProperties;
use lapin::types::AMQPValue;

use super::Backend;
use crate::amqp::client::{self as amqp, header, headers};
use crate::harness::Broker;
use crate::harness::mqtt::*;

#[test]
fn qos_shows_as_the_delivery_mode() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut consumer = backend.subscribe("t");
    let mut device = Client::connect(&broker, "device");
    for (level, mode) in [(0, 1), (1, 2), (2, 2)] {
        device.publish("t", "", level);
        assert_eq!(*backend.next(&mut consumer).properties.delivery_mode(), Some(mode));
    }
}

#[test]
fn a_message_from_amqp_has_qos_1_unless_its_headers_say_otherwise() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut device = Client::subscriber(&broker, "t", 2);
    for mode in [1, 2] {
        backend.publish_with("t", "", BasicProperties::default().with_delivery_mode(mode));
        assert_eq!(qos(&device.take()), 1);
    }
    for level in 0..3 {
        backend.publish_with("t", "", headers(&[("x-mqtt-qos", AMQPValue::LongInt(level))]));
        assert_eq!(i32::from(qos(&device.take())), level);
    }
    backend.publish_with("t", "kept", headers(&[("x-mqtt-retain", AMQPValue::Boolean(true))]));
    let late = Client::subscriber(&broker, "t", 1).take();
    assert_eq!((text(&late), late.retain), ("kept", true));
}

#[test]
fn mqtt_properties_reach_amqp_alike_from_memory_and_from_disk() {
    let mut broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.bind("stored", "t");
    let mut consumer = backend.subscribe("t");
    let mut publish = message("t", "{}", 1);
    publish.properties.content_type = Some("application/json".into());
    publish.properties.message_expiry_interval = Some(600);
    publish.properties.user_properties = vec![property("room", "7")];
    Client::connect(&broker, "device").publish_with(publish);
    let live = backend.next(&mut consumer);
    broker.kill();
    broker.restart();
    let backend = Backend::connect(&broker);
    for delivery in [live, backend.next(&mut backend.consume("stored"))] {
        assert_eq!(*delivery.properties.content_type(), Some("application/json".into()));
        let expiration = delivery.properties.expiration().as_ref().unwrap();
        assert!((500_000..=600_000).contains(&expiration.as_str().parse::<u32>().unwrap()));
        assert_eq!(header(&delivery, "room"), Some(&amqp::text("7")));
        assert_eq!(header(&delivery, "x-mqtt-client-id"), Some(&amqp::text("device")));
    }
}

#[test]
fn amqp_scalars_become_text_alike_from_memory_and_from_disk() {
    let mut broker = Broker::start();
    let mut device = Client::resume(&broker, "device");
    device.subscribe("t", 1);
    let properties = headers(&[
        ("a", AMQPValue::Boolean(true)),
        ("b", AMQPValue::LongLongInt(-7)),
        ("c", AMQPValue::Double(1.5)),
        ("d", amqp::text("é")),
        ("e", AMQPValue::FieldTable(Default::default())),
    ]);
    Backend::connect(&broker).publish_with("t", "", properties.with_content_type("a/b".into()));
    let live = device.hold().properties;
    let expected = [("a", "true"), ("b", "-7"), ("c", "1.5"), ("d", "é")];
    assert_eq!(live.user_properties, expected.map(|(name, value)| property(name, value)));
    assert_eq!(live.content_type.as_deref(), Some("a/b"));
    broker.restart();
    assert_eq!(Client::resume(&broker, "device").take().properties, live);
}

#[test]
fn an_amqp_expiration_shows_as_the_seconds_that_remain() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut device = Client::subscriber(&broker, "t", 1);
    let mut old = Client::over(socket(broker.mqtt));
    old.send_bytes(b"\x10\x0C\x00\x04MQTT\x04\x02\x00\x00\x00\x00\x82\x06\x00\x01\x00\x01t\x00");
    assert_eq!([(); 2].map(|()| old.frame().unwrap()[0]), [0x20, 0x90]);
    for ms in ["0", "900", "100000"] {
        backend.publish_with("t", ms, BasicProperties::default().with_expiration(ms.into()));
    }
    // The first two may expire on the way.
    loop {
        let got = device.take();
        let seconds = got.properties.message_expiry_interval.unwrap();
        if text(&got) == "100000" {
            assert!((40..=100).contains(&seconds));
            break;
        }
        assert!(seconds <= 1);
    }
    assert!(std::iter::from_fn(|| old.frame()).any(|frame| frame == b"\x30\x09\x00\x01t100000"));
}

#[test]
fn no_client_can_forge_the_sender() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut consumer = backend.subscribe("t");
    let mut publish = message("t", "", 1);
    publish.properties.user_properties = vec![property("x-mqtt-client-id", "other")];
    Client::connect(&broker, "device").publish_with(publish);
    assert_eq!(
        header(&backend.next(&mut consumer), "x-mqtt-client-id"),
        Some(&amqp::text("device"))
    );
    backend.publish_with("t", "", headers(&[("x-mqtt-client-id", amqp::text("other"))]));
    assert_eq!(header(&backend.next(&mut consumer), "x-mqtt-client-id"), None);
}
