//! Publishes, confirms and returns.

use braidmq_model::limits::{BODY_BYTES, NESTING_DEPTH};
use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

#[test]
fn a_publish_is_stored_with_its_subject_and_timing() {
    let properties = headers(&[("x-delay", 50.into())]).with_expiration("7".into());
    let mut rig = Rig::open().consuming();
    let stored = rig.store(&publish("x", "fw.1/2", properties, b"body"));
    let expected = Envelope {
        origin: Origin::Amqp,
        address: Address::Exchange(b"x"),
        ttl_ms: Some(7),
        delay_ms: 50,
        ..foreign(b"fw/1.2")
    };
    assert_eq!(Message::new(&stored).envelope(), expected);
    assert_eq!(Message::new(&stored).body(), b"body");

    let shown = rig.show(&stored);
    assert_eq!(shown, headers(&[("x-delay", (-50).into())]).with_expiration("7".into()));
    assert_eq!(Message::new(&rig.store(&publish("x", "", shown, b""))).delay_ms(), 0);
}

#[test]
fn cc_and_bcc_add_subjects_and_bcc_is_hidden() {
    let cc = ("CC", array(&[text("a.b"), 5.into()]));
    let mut rig = Rig::open().consuming();
    let properties = headers(&[("BCC", array(&[text("c")])), cc.clone()]);
    let stored = rig.store(&publish("", "q", properties, b""));
    let extra = Message::new(&stored).properties().get(Key::ExtraSubjects).unwrap();
    assert_eq!(extra.items().collect::<Vec<_>>(), [Value::text("c"), Value::text("a/b")]);
    assert_eq!(rig.show(&stored), headers(&[cc]));
}

#[test]
fn frames_of_two_channels_interleave() {
    let mut rig = Rig::open();
    rig.exchange(&on(2, method!(channel::Open)));
    for channel in [1, 2] {
        rig.feed(&[on(channel, method!(basic::Publish)), header(channel, 2, plain())].concat());
    }
    rig.feed(&[raw(3, 1, b"a"), raw(8, 0, &[]), raw(3, 2, b"c")].concat());
    assert!(rig.connection.partial_bytes() > 0);
    assert_eq!(Message::new(&rig.store(&raw(3, 2, b"d"))).body(), b"cd");
    assert_eq!(Message::new(&rig.store(&raw(3, 1, b"b"))).body(), b"ab");
    assert_eq!(rig.connection.partial_bytes(), 0);
}

#[test]
fn a_bad_message_closes_its_channel_and_stores_nothing() {
    let with = |properties| publish("", "q", properties, b"x");
    let too_large = [on(1, method!(basic::Publish)), header(1, BODY_BYTES as u64 + 1, plain())];
    let bad_key = [raw(1, 1, b"\0\x3c\0\x28\0\0\0\x01\xff\0"), header(1, 0, plain())];
    let mut cases = vec![
        (too_large.concat(), "67108865"),
        (with(plain().with_user_id("bob".into())), "'bob' but authenticated user was 'guest'"),
        (with(headers(&[("CC", text("k"))])), "'CC' must be an array"),
        (with(headers(&[("x-mqtt-qos", 3.into())])), "x-mqtt-qos"),
        (with(headers(&[("x-mqtt-retain", text("yes"))])), "x-mqtt-retain"),
        (with(headers(&[("x-delay", i64::MAX.into())])), "x-delay"),
        (with(plain().with_timestamp(1_700_000_000_000_000)), "timestamp 1700000000000000"),
        (with(plain().with_timestamp(u64::MAX)), "timestamp 18446744073709551615"),
        (with(headers(&[("at", AMQPValue::Timestamp(253_402_300_800))])), "'at' has a timestamp"),
        (with(headers(&[("at", array(&[AMQPValue::Timestamp(u64::MAX)]))])), "'at' has a time"),
        (with(headers(&[("n", f64::NAN.into())])), "'n' has a number that is not finite"),
        (with(headers(&[("t", table(&[("n", f32::INFINITY.into())]).into())])), "not finite"),
        (publish_raw(0x2000, b"\0\0\0\x05\x01aU\0\x07"), "'a' has the field type 'U'"),
        (bad_key.concat(), "routing key '\\xff' is not UTF-8"),
        (publish_raw(0x8000, b"\x01\xff"), "ContentType"),
        (publish_raw(0x2000, b"\0\0\0\x03\x01\xffV"), "header name"),
        (publish_raw(0x2000, b"\0\0\0\x0f\x01aA\0\0\0\x08F\0\0\0\x03\x01\xffV"), "header name"),
    ];
    for expiration in ["abc", "", "-1", "1.5", "315360000001"] {
        cases.push((with(plain().with_expiration(expiration.into())), "invalid expiration"));
    }
    for (input, word) in cases {
        let mut rig = Rig::open();
        assert_closed(&rig.exchange(&input), 1, 406, (60, 40), word);
        assert!(rig.commands.messages.is_empty() && rig.connection.partial_bytes() == 0);
    }
}

#[test]
fn the_deepest_table_that_is_taken_can_be_read_by_a_client() {
    let nested = |depth| {
        let counted = |fields: &[u8]| [&(fields.len() as u32).to_be_bytes(), fields].concat();
        let table =
            (1..depth).fold(counted(&[]), |inner, _| counted(&[b"\x01aF", &*inner].concat()));
        publish_raw(0x2000, &table)
    };
    let mut rig = Rig::open().consuming();
    let stored = rig.store(&nested(NESTING_DEPTH));
    assert!(rig.show(&stored).headers().is_some());
    assert_closed(&rig.exchange(&nested(NESTING_DEPTH + 1)), 1, 406, (60, 40), "nest");
}

#[test]
fn confirms_merge_but_never_across_a_nack_or_a_return() {
    use Outcome::*;
    let mut rig = Rig::open();
    rig.call(method!(confirm::Select));
    let stored = rig.store(&publish("x", "k", plain(), b""));
    let mut events: Vec<_> = (1..)
        .zip([Accepted, Unrouted, Full, Accepted, Unrouted, Accepted])
        .map(|(token, outcome)| receipt(ONE, token, outcome))
        .collect();
    events.insert(4, Event::Returned(ONE, span(&stored)));
    rig.handle(&stored, events);
    let mut frames = rig.written();
    frames.retain(|frame| !frame.is_header());
    let (reply_text, exchange, routing_key) = ("NO_ROUTE".into(), "x".into(), "k".into());
    let expected = methods([
        method!(basic::Ack { delivery_tag: 2, multiple: true }),
        method!(basic::Nack { delivery_tag: 3 }),
        method!(basic::Ack { delivery_tag: 4 }),
        method!(basic::Return { reply_code: 312, reply_text, exchange, routing_key }),
        method!(basic::Ack { delivery_tag: 6, multiple: true }),
    ]);
    assert_eq!(frames, expected);
}

#[test]
fn a_transaction_stages_publishes_and_settles() {
    let mut rig = Rig::open();
    rig.call(method!(tx::Select));
    let published = rig.command(&publish("", "q", plain(), b""));
    assert!(matches!(published, Command::Publish(Publish { staged: true, .. })));
    let settled = rig.command(&on(1, method!(basic::Ack)));
    assert!(matches!(settled, Command::Settle(Settle { staged: true, .. })));
    assert_eq!(rig.request(method!(tx::Commit)), Request::Transaction(TransactionRequest::Commit));
}
