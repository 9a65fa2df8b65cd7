//! Groups, filters and delays as MQTT and AMQP clients reach them.

use std::time::Instant;

use braidmq_client::{GroupSettings, Message, Property, Transaction, Value};
use mqtt_proto::v5::{SubscribeProperties, SubscribeReasonCode};

use super::rig::*;
use crate::amqp::client::{self as amqp, AMQPValue};
use crate::harness::mqtt::{self, answer};

fn x_filter(condition: &str) -> SubscribeProperties {
    let user_properties = vec![mqtt::property("x-filter", condition)];
    SubscribeProperties { user_properties, ..SubscribeProperties::default() }
}

async fn send_prices(rig: &Rig, prices: &[i64]) {
    for price in prices {
        let (body, properties) = (price.to_string(), [Property::new("price", *price)]);
        rig.send(Message::new("orders", &body).with_properties(&properties)).await;
    }
}

#[tokio::test]
async fn a_group_reads_mqtt_telemetry_and_can_answer_the_device() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("telemetry", "g").await;
    let mut device = mqtt::Client::connect(&rig.broker, "probe-1");
    device.subscribe("answers/1", 1);
    let mut reading = mqtt::message("telemetry/v1.2/level", "0.7", 0);
    reading.properties.user_properties = vec![mqtt::property("x-key", "tank")];
    reading.properties.response_topic = Some("answers/1".try_into().unwrap());
    reading.properties.correlation_data = Some(vec![0xff, 1].into());
    device.publish_with(reading);

    let delivery = next(&mut consumer).await;
    let message = delivery.message();
    assert_eq!((message.subject, message.key), ("telemetry/v1.2/level", "tank"));
    assert_eq!(message.properties.get("x-mqtt-client-id"), Some(Value::Text("probe-1")));
    rig.send(message.reply("thanks")).await;
    let answer = device.take();
    assert_eq!(mqtt::text(&answer), "thanks");
    assert_eq!(answer.properties.correlation_data.unwrap()[..], [0xff, 1]);
}

#[tokio::test]
async fn an_mqtt_member_shares_a_groups_place_with_native_members() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..3).await;
    let mut device = mqtt::Client::subscriber(&rig.broker, "$group/g/orders", 1);
    assert_eq!(device.take_texts(2), ["0", "1"]);
    assert_eq!(mqtt::text(&device.hold()), "2");
    device.ping();
    let group = rig.admin.group("orders", "g").await.unwrap();
    assert_eq!((group.members, group.lag, group.leased), (1, 1, 1));
    device.leave();
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["2"]);
}

#[tokio::test]
async fn what_an_mqtt_member_holds_too_long_is_dead_lettered_unseen_by_wildcards() {
    let rig = Rig::start().await;
    let strict = GroupSettings { lease_ms: 100, retries: Some(0), ..GroupSettings::default() };
    rig.group("orders", "g", strict).await;
    rig.fill("orders", ["held"]).await;
    let mut watcher = mqtt::Client::subscriber(&rig.broker, "#", 1);
    let mut device = mqtt::Client::subscriber(&rig.broker, "$group/g/orders", 1);
    device.hold();
    assert_eq!(take(&mut rig.join("$dead/orders/g", "g").await, 1).await, ["held"]);
    watcher.assert_quiet();
}

#[tokio::test]
async fn an_mqtt_filter_applies_to_a_subscription_and_to_a_group() {
    let rig = Rig::start().await;
    let mut devices = ["orders/#", "$group/g/orders"].map(|filter| {
        let mut device = mqtt::Client::connect(&rig.broker, "");
        device.subscribe_with(filter, mqtt::options(1), x_filter("price > 10"));
        device
    });
    send_prices(&rig, &[5, 50, 7, 70]).await;
    for device in &mut devices {
        assert_eq!(device.take_texts(2), ["50", "70"]);
    }
    for condition in ["price > 20", "price >"] {
        let topics = vec![("$group/g/orders".try_into().unwrap(), mqtt::options(1))];
        let (pid, properties) = (Default::default(), x_filter(condition));
        devices[0].send(mqtt_proto::v5::Subscribe { pid, properties, topics });
        assert_ne!(answer!(devices[0], Suback).topics, [SubscribeReasonCode::GrantedQoS1]);
    }
}

#[tokio::test]
async fn an_amqp_consumer_reads_a_topic_through_a_filter() {
    let rig = Rig::start().await;
    send_prices(&rig, &[5, 50, 7, 70]).await;
    let client = amqp::Client::connect(&rig.broker).await;
    let arguments =
        [("x-stream-offset", amqp::text("first")), ("x-filter", amqp::text("price > 10"))];
    let mut consumer = client.consume("orders", &arguments).await;
    assert_eq!(soon(amqp::bodies(&mut consumer, 2)).await, ["50", "70"]);
}

#[tokio::test]
async fn mqtt_and_amqp_delays_are_timers_like_any_other() {
    let rig = Rig::start().await;
    rig.group("orders", "g", GroupSettings::default()).await;
    let (mut device, sent_at) = (mqtt::Client::connect(&rig.broker, ""), Instant::now());
    device.publish("$delayed/3600/orders/late", "late", 1);
    device.publish("$delayed/1/orders/a", "1", 1);
    let mut delayed = mqtt::message("orders/b", "2", 1);
    delayed.properties.user_properties = vec![mqtt::property("x-delay", "1000")];
    device.publish_with(delayed);
    let properties = amqp::headers(&[("x-delay", AMQPValue::LongInt(1000))]);
    amqp::Client::connect(&rig.broker)
        .await
        .publish("amq.topic", "orders.c", properties, "3")
        .await;

    let rig = rig.crash().await;
    let mut consumer = rig.join("orders", "g").await;
    for expected in ["orders/a", "orders/b", "orders/c"] {
        assert_eq!(next(&mut consumer).await.message().subject, expected);
        assert!(sent_at.elapsed() >= ms(1000));
    }
    let timers = rig.admin.timers(None, 10).await.unwrap();
    assert_eq!((timers.len(), &*timers[0].message.as_ref().unwrap().subject), (1, "orders/late"));
    rig.admin.cancel_timer(timers[0].id.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_delayed_message_is_routed_when_it_is_due() {
    let rig = Rig::start_unsynced().await;
    rig.send(Message::new("", "open").with_subject("valves/1").with_delay(ms(2000))).await;
    assert_eq!(mqtt::Client::subscriber(&rig.broker, "valves/+", 1).take_texts(1), ["open"]);
}

#[tokio::test]
async fn one_transaction_reaches_a_device_and_an_amqp_queue() {
    let rig = Rig::start().await;
    let client = amqp::Client::connect(&rig.broker).await;
    client.queue("jobs.eu", &[]).await;
    let mut device = mqtt::Client::subscriber(&rig.broker, "valves/+", 1);
    let mut transaction = Transaction::new("7");
    transaction.send(Message::new("", "open").with_subject("valves/1"));
    transaction.send(Message::new("", "bill").with_subject("$queue/jobs.eu"));
    rig.producer.prepare(&transaction).await.unwrap();
    device.assert_quiet();
    assert_eq!(client.count("jobs.eu").await, 0);
    rig.producer.commit("7").await.unwrap();
    assert_eq!(device.take_texts(1), ["open"]);
    assert_eq!(client.count("jobs.eu").await, 1);
}

#[tokio::test]
async fn amqp_headers_keep_their_types_and_tables_become_json() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    let nested = AMQPValue::FieldTable(amqp::table(&[("a", AMQPValue::Boolean(true))]));
    let properties = amqp::headers(&[("count", AMQPValue::ShortInt(-3)), ("nested", nested)]);
    let client = amqp::Client::connect(&rig.broker).await;
    client.publish("amq.topic", "orders.eu", properties.with_reply_to("r".into()), "").await;
    let delivery = next(&mut consumer).await;
    let expected = [Property::new("count", -3), Property::new("nested", r#"{"a":true}"#)];
    assert_eq!(delivery.message().properties, expected[..].into());
    assert_eq!(delivery.message().reply_to, "$queue/r");
}
