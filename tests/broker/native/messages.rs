//! What a message carries, and what is refused.

use braidmq_client::{Delay, ErrorKind, Message, Outcome, Property, Value};

use super::rig::*;

#[tokio::test]
async fn every_field_arrives_as_it_was_sent() {
    let rig = Rig::start().await;
    let properties = [
        Property::new("text", "é"),
        Property::new("integer", i64::MIN),
        Property::new("real", 1.5),
        Property::new("boolean", false),
        Property::new("binary", &[0xff_u8, 0][..]),
        Property::new("null", Value::Null),
        Property::new("text", "again"),
    ];
    let message = Message {
        content_type: "text/plain",
        content_encoding: "identity",
        reply_to: "replies/7",
        correlation_id: &[1, 0xfe],
        message_id: "order-7",
        ..Message::new("orders", &[0, 0xff, 7]).with_key("table-4").with_tag("paid")
    };
    let message = message.with_subject("shop/v1.2/orders").with_properties(&properties);
    let receipt = rig.send(message).await;
    assert_eq!((receipt.sequence, receipt.outcome()), (1, Outcome::Accepted));

    let from_memory = next(&mut rig.join("orders", "live").await).await;
    let rig = rig.crash().await;
    let from_disk = next(&mut rig.join("orders", "later").await).await;
    for delivery in [from_memory, from_disk] {
        assert_eq!(delivery.message(), message);
        assert_eq!((delivery.id, delivery.offset, delivery.failures), (receipt.id, 0, 0));
    }
}

#[tokio::test]
async fn the_subject_defaults_to_the_topic_and_the_tag() {
    let rig = Rig::start().await;
    rig.send(Message::new("orders", "")).await;
    rig.send(Message::new("orders", "").with_tag("paid")).await;
    let mut consumer = rig.join("orders", "g").await;
    assert_eq!(next(&mut consumer).await.message().subject, "orders");
    assert_eq!(next(&mut consumer).await.message().subject, "orders/paid");
    assert_eq!(rig.count("orders").await, 2);
}

#[tokio::test]
async fn a_message_that_nothing_takes_is_reported_as_unrouted() {
    let rig = Rig::start().await;
    let receipt = rig.send(Message::new("", "").with_subject("nobody/listens")).await;
    assert_eq!(receipt.outcome(), Outcome::Unrouted);
}

#[tokio::test]
async fn a_client_cannot_claim_an_mqtt_client_id() {
    let rig = Rig::start().await;
    let properties = [Property::new("x-mqtt-client-id", "boss"), Property::new("kept", 1)];
    rig.send(Message::new("orders", "").with_properties(&properties)).await;
    let delivery = next(&mut rig.join("orders", "g").await).await;
    assert_eq!(delivery.message().properties, properties[1..].into());
}

#[tokio::test]
async fn an_expired_message_is_not_delivered_and_the_others_show_what_is_left() {
    let rig = Rig::start().await;
    rig.send(Message::new("orders", "brief").with_ttl(ms(50))).await;
    rig.send(Message::new("orders", "lasting").with_ttl(ms(600_000))).await;
    pause(200).await;
    let delivery = next(&mut rig.join("orders", "g").await).await;
    assert_eq!(body(&delivery), "lasting");
    assert!((1..=599_850).contains(&delivery.message().ttl_ms.unwrap()));
}

#[tokio::test]
async fn the_largest_body_passes_and_one_byte_more_does_not() {
    let rig = Rig::start().await;
    let mut large = b"0123456789abcde".repeat((64 << 20) / 15 + 1);
    large.truncate((64 << 20) + 1);
    refused(rig.producer.send(Message::new("big", &large)), ErrorKind::Invalid, "the body").await;
    rig.send(Message::new("big", &large[1..])).await;
    let delivery = next(&mut rig.join("big", "g").await).await;
    assert!(delivery.message().body == &large[1..]);
}

#[tokio::test]
async fn a_refused_message_names_its_fault_and_holds_up_no_other() {
    let rig = Rig::start().await;
    let (long, qos) = ("x".repeat(256), [Property::new("x-mqtt-qos", 3)]);
    let plain = Message::new("orders", "bad");
    let faults = [
        (Message::new("", ""), ErrorKind::Invalid, "needs a topic or a subject"),
        (Message::new(&long[..128], ""), ErrorKind::Invalid, "127 bytes"),
        (Message::new(&long, ""), ErrorKind::Invalid, "the topic's name"),
        (plain.with_key(&long), ErrorKind::Invalid, "the key"),
        (plain.with_tag(&long), ErrorKind::Invalid, "the tag"),
        (plain.with_subject("$SYS/load"), ErrorKind::Denied, "$SYS"),
        (plain.with_properties(&qos), ErrorKind::Invalid, "x-mqtt-qos"),
        (plain.with_delay(Delay::Level(19)), ErrorKind::Invalid, "level 19"),
        (plain.with_delay(Delay::ForMs(u64::MAX)), ErrorKind::Invalid, "ten years"),
    ];
    let mut pending = Vec::new();
    for (number, (message, ..)) in faults.iter().enumerate() {
        rig.producer.enqueue(Message::new("orders", &number.to_string())).await.unwrap();
        pending.push(rig.producer.enqueue(*message).await.unwrap());
    }
    for (pending, (_, kind, words)) in pending.iter().zip(faults) {
        refused(pending.receipt(), kind, words).await;
    }
    refused(rig.producer.flush(), ErrorKind::Invalid, "needs a topic").await;
    assert_eq!(rig.contents("orders").await, numbers(0..faults.len() as u64));
}

#[tokio::test]
async fn messages_are_found_by_id_and_by_key() {
    let mut rig = Rig::start().await;
    let first = rig.send(Message::new("orders", "1").with_key("a")).await;
    rig.send(Message::new("orders", "2").with_key("b")).await;
    rig.send(Message::new("orders", "3").with_key("a")).await;
    let foreign = rig.send(Message::new("other", "4").with_key("a")).await;
    for _ in 0..2 {
        let found = rig.admin.find_by_id("orders", first.id).await.unwrap().unwrap();
        assert_eq!(found.message.unwrap().body, b"1");
        for id in [foreign.id, first.id + 1, u64::MAX] {
            assert_eq!(rig.admin.find_by_id("orders", id).await, Ok(None));
        }
        let found = rig.admin.find_by_key("orders", "a", 10).await.unwrap();
        let bodies: Vec<_> = found.into_iter().map(|found| found.message.unwrap().body).collect();
        assert_eq!(bodies, [b"1", b"3"]);
        assert_eq!(rig.admin.find_by_key("orders", "a", 1).await.unwrap().len(), 1);
        assert_eq!(rig.admin.find_by_key("orders", "c", 10).await, Ok(vec![]));
        rig = rig.crash().await;
    }
}
