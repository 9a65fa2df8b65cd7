//! Queues from MQTT, delays, and what waits across a crash.

use std::time::{Duration, Instant};

use lapin::types::AMQPValue;

use super::Backend;
use crate::amqp::client::{self as amqp, headers, table};
use crate::harness::Broker;
use crate::harness::mqtt::*;

#[test]
fn what_was_acknowledged_waits_for_the_other_protocol_across_a_crash() {
    let mut broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.bind("readings", "up.#");
    let mut device = Client::resume(&broker, "device");
    device.subscribe("down/#", 1);
    device.publish_all(numbers(0..100).iter().map(|payload| message("up/1", payload, 1)));
    device.leave();
    numbers(0..100).iter().for_each(|body| backend.publish("down.1", body));
    broker.kill();
    broker.restart();

    assert_eq!(Client::resume(&broker, "device").take_texts(100), numbers(0..100));
    let backend = Backend::connect(&broker);
    let mut consumer = backend.consume("readings");
    numbers(0..100)
        .iter()
        .for_each(|it| assert_eq!(backend.next(&mut consumer).data, it.as_bytes()));
}

#[test]
fn a_device_publishes_to_a_queue_by_name() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.declare("jobs.eu/1");
    Client::connect(&broker, "device").publish("$queue/jobs.eu/1", "job", 1);
    let job = backend.next(&mut backend.consume("jobs.eu/1"));
    assert_eq!((job.exchange.as_str(), job.routing_key.as_str()), ("", "jobs.eu/1"));
    assert_eq!(job.data, b"job");
}

#[test]
fn a_device_consumes_from_a_queue_and_what_it_leaves_unacknowledged_goes_back() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.declare("jobs");
    for body in ["done", "dropped"] {
        assert!(backend.send("", "jobs", body, Default::default()));
    }
    let mut device = Client::subscriber(&broker, "$queue/jobs", 1);
    assert_eq!(&*device.take().topic_name, "$queue/jobs");
    assert_eq!(text(&device.hold()), "dropped");
    device.leave();
    let returned = backend.next(&mut backend.consume("jobs"));
    assert_eq!((&returned.data[..], returned.redelivered), (&b"dropped"[..], true));
}

#[test]
fn a_subscription_to_a_missing_queue_is_refused() {
    let broker = Broker::start();
    let mut device = Client::connect(&broker, "device");
    let topics = vec![("$queue/missing".try_into().unwrap(), options(1))];
    device.send(mqtt_proto::v5::Subscribe::new(Default::default(), topics));
    let suback = answer!(device, Suback);
    assert_eq!(suback.topics[0] as u8, 0x8F);
    assert!(suback.properties.reason_string.unwrap().contains("missing"));
}

#[test]
fn devices_join_consumer_groups_of_a_stream() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    backend.declare_with("log", table(&[("x-queue-type", amqp::text("stream"))]));
    let mut devices = ["$group/a/log", "$group/b/log"].map(|it| Client::subscriber(&broker, it, 1));
    numbers(0..3).iter().for_each(|it| assert!(backend.send("", "log", it, Default::default())));
    devices.iter_mut().for_each(|device| assert_eq!(device.take_texts(3), numbers(0..3)));
}

#[test]
fn a_delayed_message_is_routed_when_it_is_due_also_after_a_crash() {
    let mut broker = Broker::start();
    let (mut device, backend) = (Client::resume(&broker, "device"), Backend::connect(&broker));
    let began = Instant::now();
    let mut publish = message("t", "property", 1);
    publish.properties.user_properties = vec![property("x-delay", "5000")];
    device.publish_all([message("$delayed/5/t", "topic", 1), publish]);
    let delayed = headers(&[("x-delay", AMQPValue::LongInt(5_000))]);
    backend.publish_with("t", "header", delayed);
    // The routes come after the messages, but before a restart that may outlast the delay.
    device.subscribe("t", 1);
    backend.bind("t", "t");
    broker.kill();
    broker.restart();

    let mut device = Client::resume(&broker, "device");
    let backend = Backend::connect(&broker);
    let mut consumer = backend.consume("t");
    for body in ["topic", "property", "header"] {
        assert_eq!(text(&device.take()), body);
        assert!(began.elapsed() >= Duration::from_millis(4_900));
        assert_eq!(backend.next(&mut consumer).data, body.as_bytes());
    }
}

#[test]
fn a_queue_collects_the_connects_and_disconnects_of_devices() {
    let broker = Broker::start();
    let backend = Backend::connect(&broker);
    let mut events = backend.subscribe("$SYS.events.#");
    Client::connect(&broker, "device").leave();
    for key in ["$SYS.events.connected.device", "$SYS.events.disconnected.device"] {
        let event = backend.next(&mut events);
        assert_eq!(event.routing_key.as_str(), key);
        assert_eq!(*event.properties.content_type(), Some("application/json".into()));
    }
}
