//! PUBLISH from a client, and acknowledgements.

use braidmq_model::*;
use braidmq_mqtt::limits::{EXPANSION_BYTES, LEVELS};

use crate::packets::*;
use crate::rig::*;

fn stored(topic: &str, properties: &[u8]) -> Vec<u8> {
    Rig::connected(5, &[]).store(&publish(5, 1, topic, properties, b"body"))
}

fn sent(rig: &mut Rig, level: u8, qos: u8) -> Publish {
    match rig.command(&publish(level, qos, "t", &[], b"")) {
        Command::Publish(publish) => publish,
        other => panic!("{other:?}"),
    }
}

fn failed(token: u64, kind: RefusalKind) -> Event {
    let (cause, refusal) = (Cause::Publish(token), Refusal::new(kind, "because"));
    Event::Failed(Box::new(Failure { channel: ChannelId::CONNECTION, cause, refusal }))
}

#[test]
fn qos_decides_the_assurance_and_the_token_ends_in_the_packet_id() {
    let mut rig = Rig::connected(4, &[]);
    let all = [0, 1, 2].map(|qos| sent(&mut rig, 4, qos)).map(|it| (it.assurance, it.token as u16));
    assert_eq!(all, [(Assurance::None, 0), (Assurance::Receipt, 7), (Assurance::Once, 7)]);
    assert!(rig.output.is_empty());
}

/// MQTT 5: 2.2.1-5, 4.3.2-4
#[test]
fn a_receipt_becomes_the_acknowledgement_of_its_qos() {
    for (level, qos, outcome, expected) in [
        (4, 1, Outcome::Accepted, "4002 0007"),
        (4, 1, Outcome::Unrouted, "4002 0007"),
        (4, 2, Outcome::Duplicate, "5002 0007"),
        (5, 1, Outcome::Accepted, "4002 0007"),
        (5, 1, Outcome::Unrouted, "4003 0007 10"),
        (5, 2, Outcome::Unrouted, "5002 0007"),
        (5, 2, Outcome::Full, "5003 0007 97"),
    ] {
        let mut rig = Rig::connected(level, &hex("17 00"));
        let token = sent(&mut rig, level, qos).token;
        assert_eq!(rig.event(receipt(token, outcome)), hex(expected));
        assert_eq!(rig.status(), Status::Reading);
    }
}

/// MQTT 3.1.1: 3.3.5-2, 4.8.0-2
#[test]
fn version_3_1_1_never_acknowledges_what_was_not_stored() {
    for qos in [1, 2] {
        for is_full in [true, false] {
            let mut rig = Rig::connected(4, &[]);
            let token = sent(&mut rig, 4, qos).token;
            let event = match is_full {
                true => receipt(token, Outcome::Full),
                false => failed(token, RefusalKind::Denied),
            };
            assert!([rig.event(event), rig.serve()].concat().is_empty());
            rig.farewell();
        }
        let mut rig = Rig::connected(4, &[]);
        assert!(rig.exchange(&publish(4, qos, "$delayed/x", &[], b"")).is_empty());
        rig.farewell();
    }
}

/// MQTT 5: 3.1.2-29
#[test]
fn a_refusal_is_explained_only_if_the_client_wants_it_and_has_room() {
    for (properties, why) in [("", Some("because")), ("17 00", None), ("27 0000000F", None)] {
        let mut rig = Rig::connected(5, &hex(properties));
        let token = sent(&mut rig, 5, 1).token;
        let puback = only!(Puback, rig.event(failed(token, RefusalKind::Denied)));
        assert_eq!(puback.reason_code as u8, 0x87);
        assert_eq!(puback.properties.reason_string.as_deref(), why);
    }
}

#[test]
fn a_forbidden_qos_0_publish_is_dropped_and_a_senseless_one_ends_the_connection() {
    let mut rig = Rig::connected(5, &[]);
    let token = sent(&mut rig, 5, 0).token;
    assert!(rig.event(failed(token, RefusalKind::Denied)).is_empty());
    assert!(rig.exchange(&publish(5, 0, "$share/g/t", &[], b"")).is_empty());
    let disconnect = only!(Disconnect, rig.exchange(&publish(5, 0, "$delayed/t", &[], b"")));
    assert_eq!(disconnect.reason_code as u8, 0x90);
}

#[test]
fn the_front_ends_own_refusals_keep_their_place_and_store_nothing() {
    let long_name = format!("$queue/{}", "q".repeat(256));
    for (code, topic, properties) in [
        (0x90, "$delayed/5", vec![]),
        (0x90, "$delayed/5/", vec![]),
        (0x90, "$delayed/-5/t", vec![]),
        (0x90, "$delayed/5/$delayed/5/t", vec![]),
        (0x83, "$delayed/18446744073709551615/t", vec![]),
        (0x90, "$queue/", vec![]),
        (0x90, "$queue/100%", vec![]),
        (0x90, &long_name, vec![]),
        (0x87, "$delayed/5/$group/g/t", vec![]),
        (0x83, "t", user("x-delay", "soon")),
        (0x99, "t", hex("01 01")),
        (0x97, "t", user("k", &"v".repeat(60_000)).repeat(18)),
    ] {
        let mut rig = Rig::connected(5, &hex("17 00"));
        let (good, bad) = (publish(5, 2, "t", &[], b""), publish(5, 1, topic, &properties, &[255]));
        rig.feed(&good);
        let stored_bytes = rig.commands.messages.len();
        let written = rig.exchange(&[&bad, PING].concat());
        assert_eq!(written, [hex("5002 0007  4003 0007"), vec![code], hex("D000")].concat());
        assert_eq!(rig.commands.messages.len(), stored_bytes, "{topic}");
    }
}

#[test]
fn a_body_may_reach_the_limit_but_not_pass_it() {
    let mut rig = Rig::connected(5, &hex("17 00"));
    let body = vec![0; limits::BODY_BYTES + 1];
    assert_eq!(rig.exchange(&publish(5, 1, "t", &[], &body)), hex("4003 0007 97"));
    assert_eq!(rig.exchange(&publish(5, 1, "t", &[], &body[1..])), hex("4002 0007"));
}

#[test]
fn properties_are_stored_in_order_with_duplicates() {
    let properties = [
        user("a", "1"),
        string_property(0x08, "$queue/r.s"),
        user("x-key", "k"),
        user("a", "2"),
        user("x-key", "again"),
        user("x-tag", "red"),
        string_property(0x09, [0, 255]),
        string_property(0x03, "text/plain"),
        hex("01 01  02 00000002"),
    ];
    let stored = stored("dev/10.5", &properties.concat());
    let message = Message::new(&stored);
    assert_eq!((message.subject(), message.sender()), (&b"dev/10.5"[..], &b"me"[..]));
    assert_eq!((message.ttl_ms(), message.body()), (Some(2000), &b"body"[..]));
    let expected = [
        Property::header("a", Value::text("1")),
        Property::new(Key::ReplySubject, Value::text("$queue/r.s")),
        Property::new(Key::MessageKey, Value::text("k")),
        Property::header("a", Value::text("2")),
        Property::header("x-key", Value::text("again")),
        Property::new(Key::Tag, Value::text("red")),
        Property::new(Key::Correlation, Value::new(Kind::Binary, &[0, 255])),
        Property::new(Key::ContentType, Value::text("text/plain")),
        Property::new(Key::PayloadFormat, Value::new(Kind::U8, &[1])),
    ];
    assert_eq!(message.properties().collect::<Vec<_>>(), expected);
}

#[test]
fn prefixes_and_x_delay_set_the_address_and_the_delay() {
    let queue = Address::Exchange(b"");
    for (topic, properties, address, subject, delay_ms) in [
        ("$queue/a.b/c%2b%25", vec![], queue, "a/b.c+%", 0),
        ("$delayed/3/a/b", vec![], Address::Subjects, "a/b", 3000),
        ("$delayed/3/$queue/q", vec![], queue, "q", 3000),
        ("t", user("x-delay", "250"), Address::Subjects, "t", 250),
        ("t", user("x-delay", "-250"), Address::Subjects, "t", 0),
        ("$delayed/3/t", user("x-delay", "250"), Address::Subjects, "t", 3000),
        ("$other/%zz", vec![], Address::Subjects, "$other/%zz", 0),
    ] {
        let stored = stored(topic, &properties);
        let message = Message::new(&stored);
        assert_eq!((message.address(), message.subject()), (address, subject.as_bytes()));
        assert_eq!((message.delay_ms(), message.properties().count()), (delay_ms, 0));
    }
}

/// MQTT 5: 3.3.2-12
#[test]
fn an_alias_stands_for_its_latest_topic() {
    let mut rig = Rig::connected(5, &[]);
    for (topic, alias, subject) in
        [("a", 1, "a"), ("b", 64, "b"), ("", 1, "a"), ("$queue/c", 1, "c"), ("", 1, "c")]
    {
        let stored = rig.store(&publish(5, 0, topic, &[0x23, 0, alias], b""));
        assert_eq!(Message::new(&stored).subject(), subject.as_bytes());
    }
}

#[test]
fn aliased_topics_are_bounded_together() {
    let (mut rig, topic) = (Rig::connected(5, &[]), "t".repeat(60_000));
    let mut set = |alias| rig.exchange(&publish(5, 0, &topic, &[0x23, 0, alias], b""));
    assert!([set(1), set(2), set(1)].concat().is_empty());
    assert_eq!(only!(Disconnect, set(3)).reason_code as u8, 0x97);
}

#[test]
fn short_packets_for_a_long_topic_cannot_swell_a_batch() {
    let mut rig = Rig::connected(5, &[]);
    rig.feed(&publish(5, 0, &"t".repeat(60_000), &hex("23 0001"), b""));
    rig.feed(&publish(5, 1, "", &hex("23 0001"), b"").repeat(200));
    assert_eq!(rig.status(), Status::Paused);
    assert!(rig.commands.messages.len() < EXPANSION_BYTES + 200_000);
    assert_eq!(rig.serve(), hex("4002 0007").repeat(200));
}

#[test]
fn a_topic_has_a_limited_number_of_levels() {
    let mut rig = Rig::connected(5, &[]);
    let mut send = |levels: usize| rig.exchange(&publish(5, 1, &"/".repeat(levels - 1), &[], b""));
    assert_eq!(send(LEVELS), hex("4002 0007"));
    assert_eq!(only!(Disconnect, send(LEVELS + 1)).reason_code as u8, 0x90);
}

/// MQTT 5: 3.3.4-7
#[test]
fn passing_receive_maximum_ends_the_connection() {
    let mut rig = Rig::connected(5, &[]);
    let numbered = |id: u16| packet(0x34, &[&counted("t"), &id.to_be_bytes(), &[0]]);
    let window: Vec<u8> = (1..=u16::MAX).flat_map(numbered).collect();
    assert_eq!(rig.exchange(&window).len(), 4 * 65_535);
    assert_eq!(rig.exchange(&hex("6202 0001")), hex("7002 0001"));
    assert_eq!(rig.exchange(&numbered(1)), hex("5002 0001"));
    assert_eq!(only!(Disconnect, rig.exchange(&numbered(2))).reason_code as u8, 0x93);
}

#[test]
fn acknowledgements_become_steps_and_back() {
    let mut rig = Rig::connected(5, &[]);
    for (bytes, step) in [
        ("4003 0102 80", Step::Acknowledge),
        ("5003 0102 10", Step::Receive),
        ("5008 0102 97 04 1F000161", Step::Refuse),
        ("6202 0102", Step::Release),
        ("7004 0102 92 00", Step::Complete),
    ] {
        let expected = Packet { id: 0x0102, step };
        assert!(matches!(rig.command(&hex(bytes)), Command::Packet(got) if got == expected));
    }
    for (level, step, bytes) in [
        (5, Step::Release, "6202 0001"),
        (5, Step::Complete, "7002 0001"),
        (4, Step::Complete, "7002 0001"),
    ] {
        let written = Rig::connected(level, &[]).event(Event::Packet(Packet { id: 1, step }));
        assert_eq!(written, hex(bytes));
    }
}
