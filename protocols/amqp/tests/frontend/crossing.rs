//! Messages from and for other protocols.

use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

#[test]
fn a_devices_message_shows_its_sender_qos_and_remaining_life() {
    let mut rig = Rig::open().consuming();
    let envelope = Envelope { sender: b"dev7", ttl_ms: Some(5000), ..foreign(b"fw/1.2") };
    let properties = [
        Property::new(Key::ContentType, Value::text("text/plain")),
        Property::header("unit", Value::text("C")),
    ];
    rig.now = START.after(1200);
    let frames = rig.deliver(&message(envelope, &properties, b"x"), Delivery::default());
    let (consumer_tag, exchange, routing_key) = ("c".into(), "amq.topic".into(), "fw.1/2".into());
    let deliver = method!(basic::Deliver { consumer_tag, exchange, routing_key });
    assert_eq!(frames[..1], methods([deliver]));
    let expected = headers(&[("unit", text("C")), ("x-mqtt-client-id", text("dev7"))])
        .with_content_type("text/plain".into())
        .with_delivery_mode(2)
        .with_expiration("3800".into());
    assert_eq!(content(&frames).0, expected);

    let casual = message(Envelope { qos: Qos::AtMostOnce, ..foreign(b"t") }, &[], b"");
    assert_eq!(rig.show(&casual), plain().with_delivery_mode(1));
}

#[test]
fn no_client_forges_the_sender() {
    let mut rig = Rig::open().consuming();
    let stored = rig.store(&publish("", "q", headers(&[("x-mqtt-client-id", text("dev7"))]), b""));
    assert_eq!(Message::new(&stored).properties().header("x-mqtt-client-id"), None);
    let forged = [Property::header("x-mqtt-client-id", Value::text("dev7"))];
    let shown = rig.show(&message(Envelope { sender: b"me", ..foreign(b"t") }, &forged, b""));
    assert_eq!(shown, headers(&[("x-mqtt-client-id", text("me"))]).with_delivery_mode(2));
}

#[test]
fn a_long_topic_is_cut_at_a_character_and_shown_whole_in_a_header() {
    let topic = "é".repeat(200);
    let stored = message(foreign(topic.as_bytes()), &[], b"");
    let frames = Rig::open().consuming().deliver(&stored, Delivery::default());
    let (consumer_tag, exchange) = ("c".into(), "amq.topic".into());
    let deliver =
        method!(basic::Deliver { consumer_tag, exchange, routing_key: topic[..254].into() });
    assert_eq!(frames[..1], methods([deliver]));
    assert_eq!(
        content(&frames).0,
        headers(&[("x-mqtt-topic", text(&topic))]).with_delivery_mode(2)
    );
}

#[test]
fn a_stock_workers_reply_goes_to_the_subject_with_the_same_correlation_data() {
    for data in [&b"plain"[..], b"\xff\0\x01", b"amq.base64._w", b""] {
        let mut rig = Rig::open().consuming();
        let request = [
            Property::new(Key::ReplySubject, Value::text("reply/v1.0")),
            Property::new(Key::Correlation, Value::new(Kind::Binary, data)),
        ];
        let shown = rig.show(&message(foreign(b"ask"), &request, b""));
        let properties = plain().with_correlation_id(shown.correlation_id().clone().unwrap());
        let key = shown.reply_to().as_ref().unwrap().as_str();
        let stored = rig.store(&publish("", key, properties, b""));
        let reply = Message::new(&stored);
        assert_eq!((reply.address(), reply.subject()), (Address::Subjects, &b"reply/v1.0"[..]));
        assert_eq!(reply.properties().get(Key::Correlation).unwrap().bytes, data);
    }
}

#[test]
fn headers_set_what_other_protocols_see() {
    let properties = headers(&[
        ("x-correlation-id", text("7")),
        ("x-key", 42.into()),
        ("x-mqtt-qos", 0.into()),
        ("x-mqtt-retain", true.into()),
        ("x-reply-to-topic", text("a.b")),
        ("x-tag", text("red")),
    ]);
    let mut rig = Rig::open().consuming();
    let stored = rig.store(&publish("amq.topic", "t", properties.clone(), b""));
    let view = Message::new(&stored);
    assert_eq!((view.qos(), view.retain()), (Qos::AtMostOnce, true));
    let set = [Key::Correlation, Key::MessageKey, Key::ReplySubject, Key::Tag]
        .map(|key| view.properties().get(key).unwrap().bytes);
    assert_eq!(set, ["7", "42", "a/b", "red"].map(str::as_bytes));
    assert_eq!(rig.show(&stored), properties);
}

#[test]
fn headers_that_outgrow_the_frame_are_left_out_and_counted() {
    let (large, long_name) = ("x".repeat(5000), "n".repeat(256));
    let properties = [
        Property::header("large", Value::text(&large)),
        Property::header("small", Value::text("s")),
        Property::header(&long_name, Value::text("")),
    ];
    let shown = Rig::tuned(0, 4096, 0).consuming().show(&message(foreign(b"t"), &properties, b""));
    let expected = headers(&[("small", text("s")), ("x-omitted-count", 2i64.into())]);
    assert_eq!(shown, expected.with_delivery_mode(2));
}

#[test]
fn a_number_that_clients_cannot_decode_is_left_out_and_counted() {
    let bytes = f64::NAN.to_be_bytes();
    let properties = [Property::header("reading", Value::new(Kind::F64, &bytes))];
    let shown = Rig::open().consuming().show(&message(foreign(b"t"), &properties, b""));
    assert_eq!(shown, headers(&[("x-omitted-count", 1i64.into())]).with_delivery_mode(2));
}
