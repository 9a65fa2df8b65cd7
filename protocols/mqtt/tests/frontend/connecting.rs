//! CONNECT and CONNACK.

use std::num::NonZeroU16;

use braidmq_model::*;
use braidmq_mqtt::{Connection, limits};

use crate::packets::*;
use crate::rig::*;

fn asked(packet: &[u8]) -> Connect {
    let mut rig = Rig::new();
    let mut request = rig.request(packet);
    if let Request::Login(_) = request {
        rig.reply(Ok(Reply::LoggedIn(Account::default())));
        request = rig.request(&[]);
    }
    match request {
        Request::Connect(connect) => connect,
        other => panic!("{other:?}"),
    }
}

/// What a refused CONNECT is answered with. The engine must hear only of the close.
fn refusal(packet: &[u8]) -> Vec<u8> {
    let mut rig = Rig::new();
    let written = rig.exchange(packet);
    rig.farewell();
    assert_eq!(rig.commands.list.len(), 1);
    written
}

/// MQTT 3.1.1: 3.1.4-4, 3.2.0-1
#[test]
fn input_waits_for_the_connack() {
    let mut rig = Rig::new();
    rig.feed(&[&connect(4, 0, &[], &[&counted("me")]), PING].concat());
    assert_eq!((rig.status(), &rig.unread[..], rig.output.len()), (Status::Paused, PING, 0));
    assert_eq!(rig.reply(Ok(Reply::Connected { resumed: true })), hex("2002 0100"));
    assert_eq!((rig.status(), rig.connection.client_id()), (Status::Reading, "me"));
}

#[test]
fn clean_session_decides_the_expiry_before_version_5() {
    for level in [3, 4] {
        let expiry = |flags| asked(&connect(level, flags, &[], &[&counted("a")])).session_expiry_s;
        assert_eq!((expiry(2), expiry(0)), (0, SESSION_NEVER_EXPIRES));
    }
    assert_eq!(asked(&connect(5, 0, &[], &[&counted("a")])).session_expiry_s, 0);
}

#[test]
fn version_3_1_ignores_unused_flags_and_has_no_session_present() {
    let mut rig = Rig::new();
    rig.request(&connect(3, 0b0010_1001, &[], &[&counted("me")]));
    assert_eq!(rig.reply(Ok(Reply::Connected { resumed: true })), hex("2002 0000"));
    assert_eq!(rig.exchange(&hex("6A02 0001")), hex("7002 0001"));
}

#[test]
fn properties_and_will_reach_the_engine() {
    let will = block(&[&hex("18 00000005  02 0000003C"), &user("a", "b")]);
    let payload = [&counted("me")[..], &will, &counted("gone/me"), &counted("bye")];
    let connect = asked(&connect(5, 0b0011_0110, &hex("11 00000078  21 0003"), &payload));
    assert_eq!((connect.session_expiry_s, connect.receive_maximum), (120, 3));
    assert_eq!((&*connect.vhost, &*connect.client_id, connect.clean_start), ("/", "me", true));

    let will = connect.will.unwrap();
    let envelope = Envelope {
        subject: b"gone/me",
        sender: b"me",
        qos: Qos::ExactlyOnce,
        retain: true,
        time: START,
        ttl_ms: Some(60_000),
        ..Envelope::default()
    };
    assert_eq!(will.delay_s, 5);
    assert_eq!(will.message, message(envelope, &[Property::header("a", Value::text("b"))], b"bye"));
}

/// MQTT 5: 3.1.3-7
/// MQTT 3.1.1: 3.1.3-6, 3.1.3-7, 3.1.3-8, 3.1.3-9
#[test]
fn an_empty_client_id_is_assigned_where_the_version_allows() {
    let empty = |level, flags| connect(level, flags, &[], &[&counted("")]);
    let assigned = asked(&empty(5, 0)).client_id;
    let connack = only!(Connack, Rig::new().exchange(&empty(5, 0)));
    assert_eq!(connack.properties.assigned_client_id.as_deref(), Some("auto-0000000000000abc"));
    assert_eq!(asked(&empty(4, 2)).client_id, assigned);
    assert_eq!(refusal(&empty(4, 0)), hex("2002 0002"));
    assert_eq!(refusal(&empty(3, 2)), hex("2002 0002"));
}

#[test]
fn the_login_comes_before_the_session_and_the_user_name_picks_the_virtual_host() {
    let login = |level, name: &str, password: &str| {
        connect(level, 0xC2, &[], &[&counted("me"), &counted(name), &counted(password)])
    };
    assert_eq!(asked(&login(5, "shop:", "")).vhost, "shop");
    for (name, vhost) in [("ann", "/"), ("a:b:ann", "a:b")] {
        let mut rig = Rig::new();
        let credentials = Credentials::Password { user: "ann".into(), password: "x".into() };
        assert_eq!(rig.request(&login(4, name, "x")), Request::Login(credentials));
        assert!(rig.reply(Ok(Reply::LoggedIn(Account::default()))).is_empty());
        assert!(matches!(rig.request(&[]), Request::Connect(connect) if connect.vhost == vhost));
    }
    let refused = |level| {
        let mut rig = Rig::new();
        rig.request(&login(level, "ann", "x"));
        rig.reply(Err(Refusal::new(RefusalKind::Unauthenticated, "wrong")))
    };
    assert_eq!(refused(4), hex("2002 0004"));
    assert_eq!(only!(Connack, refused(5)).reason_code as u8, 0x86);
}

/// MQTT 5: 3.2.0-2, 3.14.0-1
#[test]
fn a_refusal_by_the_engine_is_a_connack_with_no_disconnect() {
    let mut rig = Rig::new();
    rig.request(&connect(5, 2, &[], &[&counted("me")]));
    let connack = only!(Connack, rig.reply(Err(Refusal::new(RefusalKind::NotFound, "no\0host"))));
    assert_eq!(connack.reason_code as u8, 0x87);
    assert_eq!(connack.properties.reason_string.as_deref(), Some("no?host"));
    assert!(rig.serve().is_empty());
    rig.farewell();
}

/// MQTT 5: 3.1.2-3, 3.1.2-11, 3.1.2-12, 3.1.2-13, 3.1.4-1, 3.2.2-8, 4.12.0-1
#[test]
fn a_bad_version_5_connect_gets_its_reason_code() {
    let id = counted("me");
    let will = |topic: &str| [&id[..], &[0], &counted(topic), &counted("")].concat();
    for (code, flags, properties, payload) in [
        (0x81, 0x03, "", id.clone()),
        (0x81, 0x0A, "", id.clone()),
        (0x81, 0x22, "", id.clone()),
        (0x81, 0x1E, "", will("t")),
        (0x90, 0x06, "", will("$delayed/x/t")),
        (0x81, 0x02, "23 0001", id.clone()),
        (0x82, 0x02, "21 0000", id.clone()),
        (0x82, 0x02, "27 00000000", id.clone()),
        (0x82, 0x02, "17 02", id.clone()),
        (0x82, 0x02, "21 0001 21 0001", id.clone()),
        (0x82, 0x02, "16 0000", id.clone()),
        (0x8C, 0x02, "15 0001 61", id.clone()),
        (0x83, 0x02, "27 00000008", id.clone()),
    ] {
        let packet = connect(5, flags, &hex(properties), &[&payload]);
        assert_eq!(only!(Connack, refusal(&packet)).reason_code as u8, code, "{packet:02x?}");
    }
}

/// MQTT 5: 3.1.3-8
#[test]
fn a_bad_string_in_the_payload_gets_its_reason_code() {
    let (id, bad) = (counted("me"), counted("a\0"));
    for (code, flags, payload) in [
        (0x81, 0x02, bad.clone()),
        (0x81, 0x82, [&id[..], &bad].concat()),
        (0x81, 0x82, id.clone()),
        (0x81, 0xC2, id.repeat(2)),
        (0x81, 0x02, id.repeat(2)),
        (0x81, 0x06, [&id[..], &[0], &counted("t/#"), &counted("")].concat()),
        (0x82, 0x06, [&id[..], &[0], &counted(""), &counted("")].concat()),
        (0x81, 0x06, [&id[..], &[0], &counted("t")].concat()),
    ] {
        let connack = only!(Connack, refusal(&connect(5, flags, &[], &[&payload])));
        assert_eq!(connack.reason_code as u8, code, "{payload:02x?}");
    }
}

/// MQTT 5: 3.1.0-1, 3.1.2-1, 3.1.2-2
/// MQTT 3.1.1: 3.1.0-1, 3.1.2-1, 3.1.2-2, 3.1.2-22
#[test]
fn an_unknown_version_is_told_and_other_bad_beginnings_are_not() {
    assert_eq!(refusal(&connect(6, 2, &[], &[&counted("me")])), hex("2002 0001"));
    let password_alone = connect(4, 0x42, &[], &[&counted("me"), &counted("")]);
    let unknown_name = packet(0x10, &[&counted("HTTP"), &hex("04 02 0000 0000")]);
    let others = ["47", "C000", "10 FFFFFFFF", "10 808004"].map(hex);
    for bytes in [password_alone, unknown_name].into_iter().chain(others) {
        assert!(refusal(&bytes).is_empty());
    }
}

#[test]
fn an_oversized_connect_is_refused_before_it_is_gathered() {
    let connack = only!(Connack, refusal(&hex("10 808004 0004 4D515454 05")));
    assert_eq!(connack.reason_code as u8, 0x95);
}

/// MQTT 5: 3.1.2-28, 3.2.2-1, 4.12.0-6
#[test]
fn the_connack_states_the_limits_and_answers_only_what_was_asked() {
    let terms = |properties: &str| {
        let packet = connect(5, 2, &hex(properties), &[&counted("a+b")]);
        only!(Connack, Rig::new().exchange(&packet)).properties
    };
    let expected = mqtt_proto::v5::ConnackProperties {
        topic_alias_max: Some(limits::INBOUND_ALIASES),
        max_packet_size: Some(limits::PUBLISH_BYTES as u32),
        ..Default::default()
    };
    assert_eq!(terms(""), expected);
    assert_eq!(terms("19 01").response_info.as_deref(), Some("reply/a%2Bb"));
    assert_eq!(terms("19 01  27 00000010"), expected);
}

/// MQTT 5: 3.1.2-22, 3.2.2-22
#[test]
fn server_keep_alive_replaces_none_or_a_longer_one() {
    for (asked_s, given_s) in [(0, Some(4)), (5, Some(4)), (4, None)] {
        let mut rig = Rig::new();
        rig.connection =
            Connection::new(START, 0).with_longest_keep_alive(NonZeroU16::new(4).unwrap());
        let packet = packet(0x10, &[&counted("MQTT"), &[5, 2, 0, asked_s, 0], &counted("me")]);
        assert_eq!(only!(Connack, rig.exchange(&packet)).properties.server_keep_alive, given_s);
        rig.now = START.after(6000);
        rig.turn(|connection, turn| connection.tick(START, turn));
        assert_eq!(only!(Disconnect, rig.serve()).reason_code as u8, 0x8D);
    }
}

/// MQTT 5: 3.1.3-1, 3.1.3-5
/// MQTT 3.1.1: 3.1.3-1, 3.1.3-5
#[test]
fn the_fields_are_read_in_their_order_and_any_portable_client_id_is_taken() {
    let alphabet = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (level, will_properties) in [(4, &[][..]), (5, &[0])] {
        for client_id in alphabet.chunks(23).chain(alphabet.chunks(1)) {
            let rest = ["topic", "payload", "shop:guest", "guest"].map(counted).concat();
            let got =
                asked(&connect(level, 0xC6, &[], &[&counted(client_id), will_properties, &rest]));
            assert_eq!((got.client_id.as_bytes(), &*got.vhost), (client_id, "shop"));
            let will = got.will.unwrap().message;
            let will = Message::new(&will);
            assert_eq!((will.subject(), will.body()), (&b"topic"[..], &b"payload"[..]));
        }
    }
}

/// MQTT 5: 3.1.2-9, 3.1.2-16, 3.1.2-17, 3.1.2-18, 3.1.2-19, 3.1.3-3, 3.1.3-4, 3.1.3-11, 3.1.3-12
/// MQTT 5: 3.1.4-1
/// MQTT 3.1.1: 3.1.2-9, 3.1.2-11, 3.1.2-18, 3.1.2-19, 3.1.2-20, 3.1.2-21, 3.1.3-3, 3.1.3-4
/// MQTT 3.1.1: 3.1.3-10, 3.1.3-11, 3.1.4-1
#[test]
fn a_payload_that_is_not_what_the_flags_promise_is_refused() {
    let (id, good, bad) = (&counted("me")[..], &counted("guest")[..], &counted([0xFF])[..]);
    for (level, will_properties) in [(4, &[][..]), (5, &[0])] {
        for (flags, payload, what) in [
            (0x02, vec![], "no client id"),
            (0x02, vec![bad], "client id not UTF-8"),
            (0x02, vec![id, will_properties, good, good], "will without its flag"),
            (0x06, vec![id], "no will"),
            (0x06, vec![id, will_properties, good], "no will payload"),
            (0x06, vec![id, will_properties, bad, good], "will topic not UTF-8"),
            (0x02, vec![id, good], "user name without its flag"),
            (0x82, vec![id], "no user name"),
            (0x82, vec![id, bad], "user name not UTF-8"),
            (0x82, vec![id, good, good], "password without its flag"),
            (0xC2, vec![id, good], "no password"),
        ] {
            let written = refusal(&connect(level, flags, &[], &payload));
            let is_told = || level == 5 && only!(Connack, written).reason_code as u8 == 0x81;
            assert!(written.is_empty() || is_told(), "{what}");
        }
    }
}

/// MQTT 3.1.1: 3.1.2-3, 3.1.2-11, 3.1.2-13, 3.1.2-14, 3.1.2-15, 3.1.4-1, 3.2.2-6
#[test]
fn bad_flags_get_no_connack_in_version_3_1_1() {
    let (id, will) = (counted("me"), [counted("t"), counted("")].concat());
    for (flags, rest) in [(0x03, &[][..]), (0x0A, &[]), (0x12, &[]), (0x22, &[]), (0x1E, &will)] {
        assert!(refusal(&connect(4, flags, &[], &[&id, rest])).is_empty(), "{flags:#x}");
    }
}

/// MQTT 5: 3.1.4-2, 3.1.4-6, 3.2.2-1, 3.2.2-6, 3.2.2-7, 4.13.2-1
/// MQTT 3.1.1: 3.1.4-5, 3.2.2-4, 3.2.2-5
#[test]
fn nothing_that_follows_a_refused_connect_is_acted_on() {
    for level in [4, 5] {
        let mut rig = Rig::new();
        let first = connect(level, 0, &[], &[&counted("me")]);
        rig.request(&[&first, &publish(level, 1, "t", &[], b""), PING].concat());
        let written = rig.reply(Err(Refusal::new(RefusalKind::Denied, "no")));
        let (kind, body) = take_frame(&mut &written[..]).unwrap();
        assert_eq!((kind, &body[..2]), (0x20, &[0, if level == 5 { 0x87 } else { 5 }][..]));
        assert!(rig.exchange(PING).is_empty());
        rig.farewell();
        assert_eq!(rig.commands.list.len(), 1);
    }
}
