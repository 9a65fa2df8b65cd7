//! Names and arguments, on their way to the engine.

use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

fn declare(arguments: &[(&str, AMQPValue)]) -> AMQPClass {
    method!(queue::Declare { queue: "q".into(), durable: true, arguments: table(arguments) })
}

fn topology(rig: &mut Rig, method: AMQPClass) -> TopologyRequest {
    match rig.request(method) {
        Request::Topology(request) => request,
        other => panic!("{other:?}"),
    }
}

fn settings(arguments: &[(&str, AMQPValue)]) -> QueueSettings {
    match topology(&mut Rig::open(), declare(arguments)) {
        TopologyRequest::DeclareQueue { settings, .. } => settings.unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn queue_arguments_become_settings() {
    let given = settings(&[
        ("x-queue-type", text("quorum")),
        ("x-message-ttl", 134_217_728_000i64.into()),
        ("x-expires", 7u8.into()),
        ("x-max-length", 2i16.into()),
        ("x-max-length-bytes", 3.into()),
        ("x-overflow", text("reject-publish-dlx")),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("a.b/c")),
        ("x-dead-letter-strategy", text("at-least-once")),
        ("x-max-priority", 9.into()),
        ("x-delivery-limit", 4.into()),
        ("x-single-active-consumer", true.into()),
        ("x-consumer-timeout", 5.into()),
        ("x-retry", array(&[10.into(), 20.into()])),
        ("x-unheard-of", AMQPValue::Void),
    ]);
    let expected = QueueSettings {
        kind: QueueKind::Quorum,
        durable: true,
        message_ttl_ms: Some(134_217_728_000),
        expires_ms: Some(7),
        max_length: Some(2),
        max_bytes: Some(3),
        overflow: Overflow::RejectAndDeadLetter,
        dead_letter_exchange: Some(String::new()),
        dead_letter_subject: Some("a/b.c".into()),
        max_priority: 9,
        delivery_limit: Some(4),
        single_active_consumer: true,
        consumer_timeout_ms: Some(5),
        retry: Some(Ladder(vec![10, 20])),
        ..QueueSettings::default()
    };
    assert_eq!(given, expected);
    assert_eq!(settings(&[("x-queue-type", text("classic"))]), settings(&[]));
}

#[test]
fn a_streams_limits_are_its_retention() {
    let stream = ("x-queue-type", text("stream"));
    let given = settings(&[stream, ("x-max-age", text("2h")), ("x-max-length-bytes", 9.into())]);
    let retention = Retention { age_ms: Some(7_200_000), bytes: Some(9), drop_unread: true };
    assert_eq!((given.kind, given.max_bytes), (QueueKind::Stream(retention), None));
}

#[test]
fn a_bad_queue_argument_is_named_with_its_queue() {
    for (name, value) in [
        ("x-message-ttl", (-1).into()),
        ("x-message-ttl", text("5")),
        ("x-expires", 0.into()),
        ("x-max-priority", 256.into()),
        ("x-overflow", text("explode")),
        ("x-queue-type", text("fast")),
        ("x-dead-letter-routing-key", text("k")),
        ("x-dead-letter-exchange", text(&"x".repeat(256))),
        ("x-max-age", text("1D")),
        ("x-retry", array(&[])),
        ("x-single-active-consumer", 1.into()),
    ] {
        let frames = Rig::open().call(declare(&[(name, value)]));
        assert_closed(&frames, 1, 406, (50, 10), &format!("'{name}' for queue 'q'"));
    }
    let arguments = table(&[("x-queue-type", text("quorum"))]);
    let frames = Rig::open().call(method!(queue::Declare { arguments }));
    assert_closed(&frames, 1, 406, (50, 10), "non-durable");
}

#[test]
fn a_bad_exchange_is_named() {
    let declare = |kind: &str| method!(exchange::Declare { kind: kind.into() });
    assert_closed(&Rig::open().call(declare("nope")), 1, 406, (40, 10), "type 'nope'");
    let frames = Rig::open().call(declare("x-delayed-message"));
    assert_closed(&frames, 1, 406, (40, 10), "x-delayed-type");
}

#[test]
fn an_empty_name_is_generated_and_then_stands_for_the_last_queue() {
    assert_closed(&Rig::open().call(method!(basic::Get)), 1, 404, (60, 70), "no previously");

    let mut rig = Rig::open();
    let TopologyRequest::DeclareQueue { name, generated: true, .. } =
        topology(&mut rig, method!(queue::Declare))
    else {
        panic!("the name is not marked as generated")
    };
    assert_eq!(name.strip_prefix("amq.gen-").map(str::len), Some(22));
    let binding = Binding {
        source: "x".into(),
        key: name.replace('.', "/"),
        destination: Destination::Queue(name),
        arguments: Vec::new(),
    };
    let bind = method!(queue::Bind { exchange: "x\n".into() });
    assert_eq!(topology(&mut rig, bind), TopologyRequest::Bind(binding));
}
