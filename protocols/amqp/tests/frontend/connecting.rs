//! How a connection begins, stays alive and ends.

use braidmq_model::limits::LOGIN_MS;
use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

fn login(mechanism: &str, response: &[u8]) -> Vec<AMQPFrame> {
    let mut rig = Rig::new();
    rig.exchange(GREETING);
    rig.exchange(&start_ok(mechanism, response))
}

#[test]
fn the_handshake_names_the_product_and_its_limits() {
    let frames = Rig::new().exchange(&handshake(0, 0, 0));
    let AMQPFrame::Method(0, AMQPClass::Connection(connection::AMQPMethod::Start(start))) =
        &frames[0]
    else {
        panic!("{frames:?}")
    };
    assert_eq!(start.server_properties.inner()["product"], text("BraidMQ"));
    let tune = method!(connection::Tune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 });
    let rest = [tune, method!(connection::OpenOk)].map(|method| AMQPFrame::Method(0, method));
    assert_eq!(frames[1..], rest);
}

#[test]
fn external_is_offered_only_to_a_client_with_a_certificate() {
    for is_certified in [false, true] {
        let mut rig = Rig::new();
        rig.connection = braidmq_amqp::Connection::new(START, 1).with_certificate(is_certified);
        let frames = rig.exchange(GREETING);
        let AMQPFrame::Method(0, AMQPClass::Connection(connection::AMQPMethod::Start(start))) =
            &frames[0]
        else {
            panic!("{frames:?}")
        };
        assert_eq!(start.mechanisms.to_string().contains("EXTERNAL"), is_certified);
    }
}

#[test]
fn every_mechanism_hands_its_credentials_to_the_engine() {
    let amqplain =
        |password: &[u8]| [b"\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05", password].concat();
    let tune = login("PLAIN", b"\0guest\0guest");
    assert_eq!(login("AMQPLAIN", &amqplain(b"guest")), tune);
    assert_eq!(login("ANONYMOUS", b""), tune);
    assert_closed(&login("AMQPLAIN", &amqplain(b"wrong")), 0, 403, (0, 0), "AMQPLAIN");
    for response in [&b"\0guest\0wrong"[..], b"\0bob\0guest", b"guest", b""] {
        assert_closed(&login("PLAIN", response), 0, 403, (0, 0), "ACCESS_REFUSED - ");
    }
    assert_eq!(login("EXTERNAL", b""), tune);
    assert_closed(&login("GSSAPI", b""), 0, 503, (0, 0), "GSSAPI");
}

#[test]
fn another_protocol_is_answered_with_our_header() {
    for greeting in [&b"AMQP\0\x01\0\0"[..], b"G"] {
        let mut rig = Rig::new();
        rig.feed(greeting);
        rig.serve();
        assert_eq!(rig.output, GREETING);
        assert!(rig.farewell().reason.contains("protocol header"));
    }
}

#[test]
fn limits_beyond_the_brokers_are_refused() {
    for (channels, frame, word) in [(2048, 0, "2048"), (0, 4095, "4095"), (0, 1 << 20, "frame_max")]
    {
        assert_closed(&Rig::new().exchange(&handshake(channels, frame, 0)), 0, 530, (10, 31), word);
    }
}

#[test]
fn a_refused_virtual_host_closes_the_connection() {
    let mut rig = Rig::new();
    rig.feed(&handshake(0, 0, 0));
    rig.answer();
    assert_eq!(rig.status(), Status::Paused);
    rig.take_commands();
    let frames = rig.events([refusal(ChannelId::CONNECTION, RefusalKind::NotFound)]);
    assert_closed(&frames, 0, 530, (10, 40), "the cause");
    assert_eq!(rig.exchange(&on(0, method!(connection::CloseOk))), []);
    assert!(rig.farewell().reason.contains("the cause"));
}

#[test]
fn a_login_is_bounded_in_time_and_size() {
    let mut rig = Rig::new();
    rig.tick(LOGIN_MS - 1, START);
    assert_eq!(rig.status(), Status::Reading);
    rig.tick(1, START);
    assert_eq!(rig.farewell().reason, "login timed out");

    let flood = [GREETING, &raw(8, 0, &[]).repeat(9000)].concat();
    assert_closed(&Rig::new().exchange(&flood), 0, 530, (0, 0), "before login");
}

#[test]
fn heartbeats_are_sent_and_two_silent_intervals_end_the_connection() {
    let mut rig = Rig::tuned(0, 0, 2);
    assert_eq!(rig.tick(999, START), []);
    assert_eq!(rig.tick(1, START), [AMQPFrame::Heartbeat]);
    assert_eq!(rig.tick(3000, START), [AMQPFrame::Heartbeat]);
    assert_eq!(rig.tick(1, START), []);
    assert_eq!(rig.farewell().reason, "missed heartbeats");
    assert_eq!(Rig::open().tick(1_000_000, START), []);
}

#[test]
fn close_ok_waits_for_the_engine_and_follows_the_last_confirm() {
    let mut rig = Rig::open();
    rig.call(method!(confirm::Select));
    rig.feed(&[publish("", "q", plain(), b"x"), on(0, method!(connection::Close))].concat());
    assert_eq!((rig.written(), &*rig.farewell().reason), (vec![], "closed by the client"));
    let ack = AMQPFrame::Method(1, method!(basic::Ack { delivery_tag: 1 }));
    assert_eq!(rig.exchange(&[]), [ack, AMQPFrame::Method(0, method!(connection::CloseOk))]);
}

#[test]
fn a_hard_error_follows_earlier_answers_and_waits_a_while_for_close_ok() {
    let mut rig = Rig::open();
    let input =
        [on(1, method!(basic::Qos)), on(1, method!(channel::Flow)), on(1, method!(tx::Select))];
    let frames = rig.exchange(&input.concat());
    assert_eq!(frames[..frames.len() - 1], methods([method!(basic::QosOk)]));
    assert_closed(&frames, 0, 540, (20, 20), "active=false");
    assert_eq!(rig.status(), Status::Reading);
    assert_eq!(rig.tick(1000, START), []);
    assert!(rig.farewell().reason.contains("active=false"));
}

#[test]
fn hard_errors_have_rabbitmqs_codes() {
    let consume = on(1, method!(basic::Consume { queue: "q".into(), consumer_tag: "c".into() }));
    let begun = on(1, method!(basic::Publish));
    let sized = [begun.clone(), header(1, 2, plain())].concat();
    for (input, code, ids, word) in [
        (consume.repeat(2), 530, (60, 20), "reuse consumer tag 'c'"),
        (on(1, method!(basic::Publish { immediate: true })), 540, (60, 40), "immediate"),
        (raw(1, 1, &[0, 60, 0, 10, 0, 0, 0, 1, 0, 0, 0]), 540, (60, 10), "prefetch_size"),
        (on(1, method!(basic::Recover)), 540, (60, 110), "requeue=false"),
        (on(1, method!(channel::Open)), 504, (20, 10), "second"),
        (on(2, method!(tx::Select)), 504, (90, 10), "expected 'channel.open'"),
        (raw(1, 0, &[0, 90, 0, 10]), 504, (90, 10), "channel"),
        (raw(3, 1, b"x"), 505, (0, 0), "expected method frame"),
        (begun.repeat(2), 505, (60, 40), "header"),
        ([&sized[..], &begun].concat(), 505, (60, 40), "body"),
        ([sized, raw(3, 1, b"xyz")].concat(), 501, (60, 40), "3 bytes"),
        (publish_raw(0x8000, &[]), 501, (60, 40), "property flags"),
        (publish_raw(0x2000, b"\0\0\0\x03\x01a?"), 501, (60, 40), "field type"),
        (vec![2, 0, 1, 0, 3, 0, 0], 501, (0, 0), "frame_too_large"),
        (vec![1, 0, 1, 0, 0, 0, 0, 0], 501, (0, 0), "ends with"),
        (raw(7, 1, &[]), 501, (0, 0), "type 7"),
        (raw(8, 1, &[]), 501, (0, 0), "heartbeat"),
        (raw(1, 1, &[0, 99, 0, 1]), 501, (99, 1), "unknown"),
        (on(1, method!(basic::QosOk)), 503, (60, 11), "not expected"),
    ] {
        assert_closed(&Rig::open().exchange(&input), 0, code, ids, word);
    }
}

#[test]
fn an_interruption_says_why_if_the_client_is_there() {
    for (why, code) in [
        (Interruption::Shutdown, Some(320)),
        (Interruption::Overdue, Some(506)),
        (Interruption::Lost, None),
    ] {
        let mut rig = Rig::open();
        rig.turn(|connection, turn| connection.interrupt(why, turn));
        rig.turn(|connection, turn| connection.interrupt(Interruption::Lost, turn));
        assert!(!rig.farewell().reason.is_empty());
        match (rig.exchange(&[]), code) {
            (frames, Some(code)) => assert_closed(&frames, 0, code, (0, 0), " - "),
            (frames, None) => assert_eq!(frames, []),
        }
    }
}

#[test]
fn blocking_is_announced_once_per_change() {
    let mut rig = Rig::open();
    for reason in [None, Some("disk"), Some("disk"), None, None] {
        let hold = reason.map(|reason| Hold { reason: reason.into(), ..Hold::default() });
        rig.handle(&[], [Event::Held(hold.map(Box::new))]);
    }
    let notices =
        [method!(connection::Blocked { reason: "disk".into() }), method!(connection::Unblocked)];
    assert_eq!(rig.written(), notices.map(|method| AMQPFrame::Method(0, method)));
}
