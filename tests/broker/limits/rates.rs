//! Rate limits as the clients of each protocol meet them.

use braidmq_client::{ErrorKind, Message, ProducerOptions};
use serde_json::json;

use super::rig::*;
use crate::admin::http::{Api, assert_has};
use crate::amqp::client::*;
use crate::harness::mqtt::{self, Client as Device};
use crate::harness::{Broker, braidmq, wait_until};

/// One message of this size uses up a rate of one byte per second for longer than any test.
const LARGE: &str = match str::from_utf8(&[b'x'; 1000]) {
    Ok(text) => text,
    Err(_) => unreachable!(),
};

#[test]
fn a_paced_device_is_told_why_and_its_pings_and_acknowledgements_are_read() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let mut slow = Device::connect(&broker, "slow");
    slow.subscribe("$SYS/events/+/slow", 0);
    slow.subscribe("in", 2);
    let mut reader = Device::subscriber(&broker, "out", 1);
    set(&api, "client-limits/%2F/slow/max-byte-rate", json!({ "value": 1 }));
    slow.publish("out", LARGE, 1);
    slow.send(mqtt::message("out", "late", 1));
    let reason = r#"the max-byte-rate of 1 for client "slow" in vhost "/" is reached"#;
    let notice = serde_json::from_slice(&slow.take().payload).unwrap();
    assert_has(&notice, json!({ "event": "held", "reason": reason }));

    slow.ping();
    Device::connect(&broker, "quick").publish("in", "meanwhile", 2);
    assert_eq!(slow.take_texts(1), ["meanwhile"]);
    let connections = api.read("/api/connections");
    let paced = connections.as_array().unwrap().iter().find(|it| it["client_id"] == "slow");
    assert_has(paced.unwrap(), json!({ "state": "flow", "held_reason": reason }));
    assert_metric(&api, "braidmq_held_connections{cause=\"limit\"} 1");

    api.delete("/api/client-limits/%2F/slow/max-byte-rate").is(204);
    assert_eq!(puback(&mut slow), (0, format!("held back: {reason}")));
    assert_eq!(&*slow.take().topic_name, "$SYS/events/released/slow");
    assert_eq!(reader.take_texts(2), [LARGE, "late"]);
}

#[test]
fn a_refused_device_gets_quota_exceeded_even_after_a_reconnect_and_its_qos_0_is_counted() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    set(&api, "client-limits/%2F/*/max-byte-rate", json!({ "value": 1, "excess": "refuse" }));
    set(&api, "client-limits/%2F/own/max-byte-rate", json!({ "value": 1_000_000 }));
    for id in ["one", "two", "own", "own"] {
        Device::connect(&broker, id).publish("t", LARGE, 1);
    }
    let mut again = Device::connect(&broker, "one");
    again.send(mqtt::message("t", "", 1));
    let (code, reason) = puback(&mut again);
    assert!(code == 0x97 && reason.contains("max-byte-rate of 1 for each client"), "{reason}");
    again.publish("t", "", 0);
    assert_metric(&api, "braidmq_messages_dropped_total{reason=\"over_limit\"} 1");
    let hits = r#"braidmq_limit_hits_total{on="client",limit="max-byte-rate",excess="refuse"} 2"#;
    assert_metric(&api, hits);
}

#[test]
fn paced_qos_0_keeps_its_order_outlasts_a_disconnect_and_is_dropped_only_beyond_a_bound() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    set(&api, "vhost-limits/%2F/max-message-rate", json!({ "value": 200, "burst": 1 }));
    let (mut reader, mut sender) =
        (Device::subscriber(&broker, "t", 0), Device::connect(&broker, "s"));
    (0..40).for_each(|number| sender.send(mqtt::message("t", number.to_string(), 0)));
    sender.leave();
    assert_eq!(reader.take_texts(40), mqtt::numbers(0..40));

    set(&api, "vhost-limits/%2F/max-byte-rate", json!({ "value": 1 }));
    let mut flood = Device::connect(&broker, "flood");
    (0..40).for_each(|_| flood.send(mqtt::message("u", [0; 256 << 10], 0)));
    flood.ping();
    assert_metric(&api, "braidmq_messages_dropped_total{reason=\"over_limit\"} 35");
}

#[test]
fn an_amqp_publisher_is_paced_in_order_or_has_its_channel_closed() {
    run(async |broker, mut client| {
        let api = Api::of(broker);
        client.queue("q", &[]).await;
        set(&api, "topic-limits/%2F/q/max-message-rate", json!({ "value": 200, "burst": 1 }));
        client.fill("q", 30).await;
        assert_eq!(client.drain("q").await, numbers(30));

        set(&api, "topic-limits/%2F/q/max-byte-rate", json!({ "value": 1, "excess": "refuse" }));
        client.publish("", "q", plain(), LARGE).await;
        let offer = async |client: &Client| client.offer("", "q", plain(), "more").await;
        client.refuses(406, "max-byte-rate", offer).await;
        assert_eq!(client.drain("q").await, [LARGE]);
    });
}

#[test]
fn a_producer_sees_why_it_is_held_and_gets_no_new_burst_from_a_new_stream() {
    run(async |broker, _| {
        let (api, path) = (Api::of(broker), "client-limits/%2F/*/max-byte-rate");
        set(&api, path, json!({ "value": 1 }));
        let client = braidmq_client::Client::connect(broker.native).await.unwrap();
        let producer = client.producer(ProducerOptions::default()).await.unwrap();
        let (mut hold, message) = (producer.hold(), Message::new("t", LARGE.as_bytes()));
        producer.send(message).await.unwrap();
        let pending = producer.enqueue(message).await.unwrap();
        let reason = hold.wait_for(Option::is_some).await.unwrap().clone().unwrap();
        assert!(reason.contains("max-byte-rate of 1 for each client"), "{reason}");

        set(&api, path, json!({ "value": 1, "excess": "refuse" }));
        for error in [pending.receipt().await, producer.send(message).await].map(Result::unwrap_err)
        {
            assert_eq!((error.kind(), &error.text), (ErrorKind::Limit, &reason));
        }
        assert_eq!(*hold.borrow(), None);
        set(&api, path, json!({ "value": -1 }));
        producer.send(message).await.unwrap();
    });
}

#[test]
fn the_publish_command_says_why_it_waits_and_the_api_waits_its_turn() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    set(&api, "topic-limits/%2F/t/max-byte-rate", json!({ "value": 1 }));
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = braidmq();
    command.args(["publish", "t", LARGE, "late", "--native", &broker.native.to_string()]);
    let mut child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
    let said = || std::fs::read_to_string(log.path()).unwrap();
    wait_until("it says why", || said().contains("waiting: the max-byte-rate of 1 for topic"));
    api.delete("/api/topic-limits/%2F/t/max-byte-rate").is(204);
    assert!(child.wait().unwrap().success());

    set(&api, "topic-limits/%2F/t/max-message-rate", json!({ "value": 10, "burst": 1 }));
    (0..3).for_each(|_| api.publish("t", "paced"));
}
