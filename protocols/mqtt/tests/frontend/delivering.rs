//! PUBLISH to a client.

use braidmq_model::*;
use mqtt_proto::v5;

use crate::packets::*;
use crate::rig::*;

fn shown(envelope: Envelope<'_>, properties: &[Property<'_>]) -> v5::Publish {
    only!(Publish, Rig::connected(5, &[]).show(&message(envelope, properties, b"")))
}

fn at(qos: Qos) -> Delivery {
    Delivery { qos, tag: 0x0102, ..Delivery::default() }
}

fn steps(rig: &mut Rig) -> Vec<(u16, Step)> {
    let step = |command| match command {
        Command::Packet(Packet { id, step }) => (id, step),
        other => panic!("{other:?}"),
    };
    rig.take_commands().into_iter().map(step).collect()
}

/// MQTT 3.1.1: 2.3.1-5, 3.3.1-2
#[test]
fn the_delivery_sets_flags_packet_id_and_identifiers() {
    let stored = message(foreign(b"t"), &[], b"!");
    for (level, qos, expected) in [
        (4, Qos::AtMostOnce, "3104 000174 21"),
        (4, Qos::AtLeastOnce, "3B06 000174 0102 21"),
        (5, Qos::ExactlyOnce, "3D0C 000174 0102 05 0B01 0B8001 21"),
    ] {
        let delivery = Delivery { redelivered: true, retain: true, ..at(qos) };
        assert_eq!(Rig::connected(level, &[]).deliver(&stored, delivery, &[1, 128]), hex(expected));
    }
}

/// MQTT 5: 3.3.2-2, 4.7.3-3
/// MQTT 3.1.1: 3.3.2-2, 4.7.3-3
#[test]
fn any_subject_becomes_a_valid_topic_in_every_version() {
    let (long, cut) = ("é#".repeat(21_000), "é%23".repeat(13_107));
    for (subject, topic) in [
        (&b""[..], "%"),
        (b"a/+/#", "a/%2B/%23"),
        (b"a\0\n\xFF", "a%00%0A%FF"),
        ("50%/é\u{FFFF}".as_bytes(), "50%/é%EF%BF%BF"),
        (long.as_bytes(), &cut),
    ] {
        for level in [4, 5] {
            let written = Rig::connected(level, &[]).show(&message(foreign(subject), &[], b"!"));
            assert_eq!(written, publish(level, 0, topic, &[], b"!"));
        }
    }
}

#[test]
fn a_queues_name_round_trips_through_its_topic() {
    let name = b"amq.gen-a+b/100%";
    let reply = shown(foreign(b"t"), &[Property::new(Key::ReplyQueue, Value::text(name))]);
    let topic = reply.properties.response_topic.unwrap();
    assert_eq!(&*topic, "$queue/amq.gen-a%2Bb/100%25");

    let (mut rig, packet) = (Rig::connected(4, &[]), publish(4, 0, &topic, &[], b""));
    let stored = rig.store(&packet);
    assert_eq!(Message::new(&stored).subject(), name.map(subject::swap));
    assert_eq!(rig.show(&stored), packet);
}

#[test]
fn scalars_become_text_and_what_mqtt_cannot_say_is_left_out() {
    let huge = vec![b'a'; 65_536];
    let properties = [
        Property::header("number", Value::new(Kind::I32, &[255; 4])),
        Property::header("table", Value::new(Kind::Table, &[])),
        Property::header("nul", Value::text("a\0")),
        Property::header(b"\xFF", Value::text("name")),
        Property::header("huge", Value::text(&huge)),
        Property::header("x-delay", Value::new(Kind::U8, &[5])),
        Property::header("x-key", Value::text("k")),
        Property::new(Key::MessageKey, Value::text("k")),
        Property::new(Key::Tag, Value::text("red")),
        Property::new(Key::ContentType, Value::text(b"\xFF")),
        Property::new(Key::Correlation, Value::text(&huge)),
        Property::new(Key::ReplySubject, Value::text("r/#")),
        Property::new(Key::ReplyQueue, Value::text("second")),
        Property::new(Key::ExtraSubjects, Value::new(Kind::Array, &[])),
    ];
    let got = shown(foreign(b"t"), &properties).properties;
    assert_eq!(pairs(&got.user_properties), [("number", "-1"), ("x-key", "k"), ("x-tag", "red")]);
    assert_eq!((got.content_type, got.correlation_data), (None, None));
    assert_eq!(got.response_topic.as_deref(), Some("r/%23"));
}

#[test]
fn expiry_is_what_remains_rounded_up() {
    for (ttl_ms, waited_ms, seconds) in
        [(0, 0, 0), (1, 0, 1), (10_000, 0, 10), (60_000, 3_500, 57), (u64::MAX - 1, 0, u32::MAX)]
    {
        let time = Timestamp(START.0 - waited_ms);
        let got = shown(Envelope { ttl_ms: Some(ttl_ms), time, ..foreign(b"t") }, &[]);
        assert_eq!(got.properties.message_expiry_interval, Some(seconds));
    }
}

#[test]
fn no_local_skips_only_the_clients_own_messages() {
    let mut rig = Rig::connected(5, &[]);
    let mut offer = |sender: &str, qos| {
        let stored = message(Envelope { sender: sender.as_bytes(), ..foreign(b"t") }, &[], b"");
        !rig.deliver(&stored, Delivery { no_local: true, ..at(qos) }, &[]).is_empty()
    };
    assert!(offer("other", Qos::AtLeastOnce));
    assert!(!offer("me", Qos::AtMostOnce) && !offer("me", Qos::AtLeastOnce));
    assert_eq!(steps(&mut rig), [(0x0102, Step::Skip)]);
}

/// MQTT 5: 3.1.2-24
#[test]
fn a_packet_over_the_clients_maximum_is_reported_and_not_sent() {
    let mut rig = Rig::connected(5, &hex("27 00000014"));
    let sized = |body_bytes| message(foreign(b"t"), &[], &vec![0; body_bytes]);
    assert_eq!(rig.show(&sized(14)).len(), 20);
    assert!(rig.deliver(&sized(15), at(Qos::AtMostOnce), &[]).is_empty());
    assert!(rig.deliver(&sized(13), at(Qos::ExactlyOnce), &[]).is_empty());
    assert_eq!(steps(&mut rig), [(0, Step::TooLarge), (0x0102, Step::TooLarge)]);

    rig.event(Event::Evicted);
    rig.show(&sized(15));
    rig.farewell();
}

#[test]
fn aliases_stay_within_the_clients_maximum_and_are_set_only_when_sent() {
    let mut rig = Rig::connected(5, &hex("22 0002  27 00000014"));
    let mut show = |subject: &str, body_bytes| {
        let written = rig.show(&message(foreign(subject.as_bytes()), &[], &vec![0; body_bytes]));
        let got = (!written.is_empty()).then(|| only!(Publish, written))?;
        Some((got.topic_name.to_string(), got.properties.topic_alias))
    };
    assert_eq!(show("a", 99), None);
    for (subject, body_bytes, topic, alias) in [
        ("a", 14, "a", None),
        ("a", 0, "a", Some(1)),
        ("a", 0, "", Some(1)),
        ("b", 0, "b", Some(2)),
        ("c", 0, "c", Some(1)),
        ("b", 0, "", Some(2)),
        ("a", 0, "a", Some(2)),
        ("a", 14, "a", None),
    ] {
        assert_eq!(show(subject, body_bytes), Some((topic.to_owned(), alias)));
    }
}
