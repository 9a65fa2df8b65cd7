//! Consumers, gets, settles and direct reply-to.

use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn sample() -> Vec<u8> {
    Rig::open().store(&publish("x", "a.b", plain(), b"body"))
}

fn consume(arguments: &[(&str, AMQPValue)]) -> AMQPClass {
    let (queue, consumer_tag) = ("q".into(), "c".into());
    method!(basic::Consume { queue, consumer_tag, arguments: table(arguments) })
}

#[test]
fn settles_carry_their_verdict() {
    use Verdict::*;
    for (method, multiple, verdict) in [
        (method!(basic::Ack { delivery_tag: 7 }), false, Acknowledge),
        (method!(basic::Ack { delivery_tag: 7, multiple: true }), true, Acknowledge),
        (method!(basic::Nack { delivery_tag: 7, multiple: true }), true, Reject),
        (method!(basic::Nack { delivery_tag: 7, requeue: true }), false, Retry),
        (method!(basic::Reject { delivery_tag: 7, requeue: true }), false, Retry),
        (method!(basic::Reject { delivery_tag: 7 }), false, Reject),
    ] {
        let Command::Settle(settle) = Rig::open().command(&on(1, method)) else { panic!() };
        assert_eq!(settle, Settle { channel: ONE, tag: 7, multiple, verdict, staged: false });
    }
}

#[test]
fn a_get_holds_back_input_until_its_message_comes() {
    let (mut rig, stored) = (Rig::open(), sample());
    rig.feed(
        &[on(1, method!(basic::Get { queue: "q".into() })), on(1, method!(basic::Qos))].concat(),
    );
    assert_eq!((rig.status(), rig.take_commands().len()), (Status::Paused, 1));
    assert_eq!(rig.events([reply(ONE, Reply::Got { remaining: 4 })]), []);
    let frames = rig.deliver(&stored, Delivery { tag: 1, redelivered: true, ..Default::default() });
    let (exchange, routing_key) = ("x".into(), "a.b".into());
    let got = method!(basic::GetOk {
        delivery_tag: 1,
        redelivered: true,
        exchange,
        routing_key,
        message_count: 4
    });
    assert_eq!((&frames[0], content(&frames).1), (&AMQPFrame::Method(1, got), b"body".to_vec()));
    assert_eq!(rig.exchange(&[]), methods([method!(basic::QosOk)]));
}

#[test]
fn a_tag_is_free_at_once_while_its_old_deliveries_still_arrive() {
    let mut rig = Rig::open().consuming();
    rig.request(method!(basic::Cancel { consumer_tag: "c".into() }));
    let Request::Consumer(ConsumerRequest::Consume(second)) = rig.request(consume(&[])) else {
        panic!()
    };
    assert_ne!(second.id, ConsumerId(0));
    let (consumer_tag, exchange, routing_key) = ("c".into(), "x".into(), "a.b".into());
    let deliver = methods([method!(basic::Deliver { consumer_tag, exchange, routing_key })]);
    assert_eq!(rig.deliver(&sample(), Delivery::default())[..1], deliver);
    assert_eq!(rig.events([reply(ONE, Reply::Done), reply(ONE, Reply::Done)]).len(), 2);
    let details = Delivery { consumer: second.id, ..Delivery::default() };
    assert_eq!(rig.deliver(&sample(), details)[..1], deliver);
}

#[test]
fn a_deleted_queue_cancels_its_consumer_and_frees_the_tag() {
    let mut rig = Rig::open().consuming();
    let notice = method!(basic::Cancel { consumer_tag: "c".into(), nowait: true });
    assert_eq!(rig.events([Event::Cancelled(ONE, ConsumerId(0))]), methods([notice]));
    let consuming = method!(basic::ConsumeOk { consumer_tag: "c".into() });
    assert_eq!(rig.call(consume(&[])), methods([consuming]));
}

#[test]
fn a_stream_offset_picks_the_start_and_shows_on_deliveries() {
    for (value, start) in [
        (text("first"), Start::First),
        (text("last"), Start::Newest),
        (text("next"), Start::Last),
        (text("2m"), Start::Time(Timestamp(START.0 - 120_000))),
        (AMQPValue::Timestamp(5), Start::Time(Timestamp(5000))),
        (5.into(), Start::Offset(5)),
    ] {
        let mut rig = Rig::open();
        let request = rig.request(consume(&[("x-stream-offset", value)]));
        let Request::Consumer(ConsumerRequest::Consume(asked)) = request else { panic!() };
        assert_eq!(asked.start, Some(start));
        let frames = rig.deliver(&sample(), Delivery { offset: 8, ..Delivery::default() });
        assert_eq!(content(&frames).0, headers(&[("x-stream-offset", 8i64.into())]));
    }
    let frames = Rig::open().call(consume(&[("x-stream-offset", text("soon"))]));
    assert_closed(&frames, 1, 406, (60, 20), "'soon'");
}

#[test]
fn direct_reply_to_is_an_exclusive_queue_of_the_channel() {
    let request = publish("", "work", plain().with_reply_to(REPLY_TO.into()), b"");
    assert_closed(&Rig::open().exchange(&request), 1, 406, (60, 40), "does not exist");
    let frames = Rig::open().call(method!(basic::Consume { queue: REPLY_TO.into() }));
    assert_closed(&frames, 1, 406, (60, 20), "cannot acknowledge");

    let mut rig = Rig::open();
    assert_eq!(rig.call(method!(basic::Consume { queue: REPLY_TO.into(), no_ack: true })).len(), 1);
    let Command::Request(_, declare) = rig.take_commands().remove(0) else { panic!() };
    let Request::Topology(TopologyRequest::DeclareQueue { name, settings, .. }) = *declare else {
        panic!()
    };
    assert!(name.starts_with("amq.rabbitmq.reply-to.") && settings.unwrap().exclusive);
    let stored = rig.store(&request);
    assert_eq!(rig.show(&stored), plain().with_reply_to(name.into()));
}

#[test]
fn a_responder_can_ask_whether_its_caller_is_still_there() {
    let name = format!("{REPLY_TO}.x");
    let ask = |answer| {
        let mut rig = Rig::open();
        rig.feed(&on(1, method!(queue::Declare { queue: name.as_str().into(), passive: true })));
        rig.events([refusal(ChannelId::CONNECTION, answer), reply(ONE, Reply::Done)])
    };
    let there = method!(queue::DeclareOk { queue: name.as_str().into(), consumer_count: 1 });
    assert_eq!(ask(RefusalKind::Locked), methods([there]));
    assert_closed(&ask(RefusalKind::NotFound), 1, 404, (50, 10), &name);
}
