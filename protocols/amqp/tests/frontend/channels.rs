//! The order of a channel's answers, and how a channel ends.

use braidmq_amqp::limits::UNANSWERED_REQUESTS;
use braidmq_model::*;

use crate::frames::*;
use crate::rig::*;

fn sent<const N: usize>(methods: [AMQPClass; N]) -> Vec<u8> {
    methods.map(|method| on(1, method)).concat()
}

#[test]
fn each_method_gets_its_answer_in_order() {
    let q = || "q".into();
    let (asked, answers): (Vec<_>, Vec<_>) = [
        (method!(access::Request), method!(access::RequestOk)),
        (method!(channel::Flow { active: true }), method!(channel::FlowOk { active: true })),
        (method!(exchange::Declare { kind: "topic".into() }), method!(exchange::DeclareOk)),
        (method!(exchange::Bind), method!(exchange::BindOk)),
        (method!(exchange::Unbind), method!(exchange::UnbindOk)),
        (method!(exchange::Delete), method!(exchange::DeleteOk)),
        (
            method!(queue::Declare { queue: q() }),
            method!(queue::DeclareOk { queue: q(), message_count: 3, consumer_count: 2 }),
        ),
        (method!(queue::Bind), method!(queue::BindOk)),
        (method!(queue::Unbind), method!(queue::UnbindOk)),
        (method!(queue::Purge), method!(queue::PurgeOk { message_count: 3 })),
        (method!(basic::Qos), method!(basic::QosOk)),
        (
            method!(basic::Consume { consumer_tag: q() }),
            method!(basic::ConsumeOk { consumer_tag: q() }),
        ),
        (
            method!(basic::Cancel { consumer_tag: q() }),
            method!(basic::CancelOk { consumer_tag: q() }),
        ),
        (
            method!(basic::Cancel { consumer_tag: q() }),
            method!(basic::CancelOk { consumer_tag: q() }),
        ),
        (method!(basic::Get), method!(basic::GetEmpty)),
        (method!(basic::Recover { requeue: true }), method!(basic::RecoverOk)),
        (method!(queue::Delete), method!(queue::DeleteOk { message_count: 3 })),
        (method!(tx::Select), method!(tx::SelectOk)),
        (method!(tx::Commit), method!(tx::CommitOk)),
        (method!(tx::Rollback), method!(tx::RollbackOk)),
        (method!(channel::Close), method!(channel::CloseOk)),
        (method!(channel::Open), method!(channel::OpenOk)),
        (method!(confirm::Select), method!(confirm::SelectOk)),
    ]
    .into_iter()
    .map(|(asked, answer)| (on(1, asked), AMQPFrame::Method(1, answer)))
    .unzip();
    assert_eq!(Rig::open().exchange(&asked.concat()), answers);
}

#[test]
fn nowait_methods_are_carried_out_in_silence() {
    let mut rig = Rig::open();
    let input = sent([
        method!(exchange::Declare { kind: "topic".into(), nowait: true }),
        method!(queue::Declare { queue: "q".into(), nowait: true }),
        method!(queue::Bind { nowait: true }),
        method!(queue::Purge { nowait: true }),
        method!(basic::Consume { nowait: true }),
        method!(basic::Cancel { nowait: true }),
        method!(basic::RecoverAsync { requeue: true }),
        method!(confirm::Select { nowait: true }),
    ]);
    assert_eq!((rig.exchange(&input), rig.take_commands().len()), (vec![], 8));
}

#[test]
fn a_soft_error_follows_earlier_answers_and_the_channel_opens_again() {
    let mut rig = Rig::open();
    let input = sent([method!(basic::Qos), method!(tx::Commit), method!(tx::Select)]);
    let frames = rig.exchange(&[input, publish("", "q", plain(), b"x")].concat());
    assert_eq!(frames[..frames.len() - 1], methods([method!(basic::QosOk)]));
    assert_closed(&frames, 1, 406, (90, 20), "not transactional");
    assert!(rig.commands.messages.is_empty());
    let again = sent([method!(channel::CloseOk), method!(channel::Open)]);
    assert_eq!(rig.exchange(&again), methods([method!(channel::OpenOk)]));
}

#[test]
fn the_engines_refusals_have_rabbitmqs_codes() {
    use RefusalKind::*;
    for (kind, code) in [(NotFound, 404), (Locked, 405), (Denied, 403), (Conflict, 406)] {
        let mut rig = Rig::open();
        rig.feed(&sent([method!(queue::Declare), method!(basic::Get)]));
        assert_closed(&rig.events([refusal(ONE, kind)]), 1, code, (50, 10), "the cause");
        assert_eq!(rig.status(), Status::Reading, "the get will never be answered");
    }
    let mut rig = Rig::open();
    rig.request(method!(basic::Get { queue: "stream".into() }));
    rig.handle(&[], [refusal(ONE, Unsupported)]);
    assert_closed(&rig.exchange(&[]), 0, 540, (60, 70), "the cause");
}

#[test]
fn a_failure_blames_the_method_that_caused_it() {
    let settle = |verdict| {
        Cause::Settle(Settle { channel: ONE, tag: 9, multiple: false, verdict, staged: false })
    };
    for (cause, ids) in [
        (Cause::Publish(0), (60, 40)),
        (settle(Verdict::Acknowledge), (60, 80)),
        (settle(Verdict::Retry), (60, 120)),
        (Cause::Timeout, (0, 0)),
    ] {
        let refusal = Refusal::new(RefusalKind::Conflict, "a\nb".repeat(200));
        let failure = Event::Failed(Box::new(Failure { channel: ONE, cause, refusal }));
        assert_closed(&Rig::open().events([failure]), 1, 406, ids, "a\u{fffd}b");
    }
}

#[test]
fn a_refused_reject_is_not_taken_for_a_nack() {
    let mut rig = Rig::open();
    let reject = on(1, method!(basic::Reject { delivery_tag: 9 }));
    let Command::Settle(settle) = rig.command(&reject) else { panic!() };
    let refusal = Refusal::new(RefusalKind::Conflict, "unknown");
    let failure = Failure { channel: ONE, cause: Cause::Settle(settle), refusal };
    assert_closed(&rig.events([Event::Failed(Box::new(failure))]), 1, 406, (60, 90), "unknown");
}

#[test]
fn closes_that_cross_are_both_answered() {
    let mut rig = Rig::open();
    let frames = rig.exchange(&sent([method!(tx::Commit), method!(channel::Close)]));
    assert_closed(&frames[..1], 1, 406, (90, 20), "");
    assert_eq!(frames[1..], methods([method!(channel::CloseOk)]));
    let again = sent([method!(channel::CloseOk), method!(channel::Open)]);
    assert_eq!(rig.exchange(&again), methods([method!(channel::OpenOk)]));
}

#[test]
fn confirms_and_transactions_exclude_each_other() {
    let frames = Rig::open().exchange(&sent([method!(tx::Select), method!(confirm::Select)]));
    assert_closed(&frames, 1, 406, (85, 10), "from tx to confirm");
    let frames = Rig::open().exchange(&sent([method!(confirm::Select), method!(tx::Select)]));
    assert_closed(&frames, 1, 406, (90, 10), "from confirm to tx");
}

#[test]
fn the_channel_limit_counts_channels_and_not_their_numbers() {
    let mut rig = Rig::tuned(2, 0, 0);
    let opened = AMQPFrame::Method(3000, method!(channel::OpenOk));
    assert_eq!(rig.exchange(&on(3000, method!(channel::Open))), [opened]);
    assert_closed(&rig.exchange(&on(2, method!(channel::Open))), 0, 530, (20, 10), "limit of 2");
}

#[test]
fn input_waits_while_too_many_requests_are_unanswered() {
    let mut rig = Rig::open();
    rig.feed(&on(1, method!(basic::Qos)).repeat(UNANSWERED_REQUESTS + 5));
    assert_eq!((rig.status(), rig.commands.list.len()), (Status::Paused, UNANSWERED_REQUESTS));
    assert_eq!(rig.exchange(&[]).len(), UNANSWERED_REQUESTS + 5);
}
