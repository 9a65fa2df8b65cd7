//! Routes, sends, recalls and transactions.

use braidmq_rocketmq::Frame;
use braidmq_rocketmq::v2::decision_request::Resolution;
use braidmq_rocketmq::v2::settings::Client;
use braidmq_rocketmq::v2::*;
use futures_util::future::join_all;
use serde_json::json;

use super::rig::*;
use crate::admin::http::Api;
use crate::harness::Broker;
use crate::native::rig::{Rig, pause};

#[tokio::test]
async fn a_route_names_the_address_by_which_the_client_came() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let route = async |topic, endpoints: &'static [u8]| {
        let call = sdk.call(RouteRequest { topic: named(topic), endpoints: endpoints.into() });
        sdk.stub().query_route(call).await.unwrap().into_inner()
    };
    let by_name = b"\x08\x03\x12\x09\x0a\x05proxy\x10\x50";
    assert_eq!(
        route(TOPIC, by_name).await.queues[0].broker.as_ref().unwrap().endpoints,
        by_name[..]
    );
    assert_status(&route(TOPIC, b"").await.status, Code::IllegalAccessPoint, "no endpoints");
    assert_status(&route("a b", by_name).await.status, Code::IllegalTopic, "has ' '");
}

#[tokio::test]
async fn a_bad_send_gets_its_code_and_harms_no_other() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let long = || Some("x".repeat(256));
    let with = |system| message("m", system);
    let to = |topic| Message { topic: named(topic), ..plain("m") };
    let property = |name: &str, value: String| Message {
        properties: [(name.into(), value)].into(),
        ..plain("m")
    };
    let cases = [
        (to(""), Code::IllegalTopic, "is empty"),
        (to("a%23"), Code::IllegalTopic, "must not contain '#'"),
        (to("%DLQ%kitchen%orders"), Code::Forbidden, "only the broker"),
        (plain(""), Code::IllegalMessageId, "no id"),
        (with(System { tag: long(), ..Default::default() }), Code::IllegalMessageTag, "256 bytes"),
        (
            with(System { keys: Vec::from_iter(long()), ..Default::default() }),
            Code::IllegalMessageKey,
            "256",
        ),
        (
            with(System { r#type: 2, ..Default::default() }),
            Code::IllegalMessageGroup,
            "needs a group",
        ),
        (with(System { r#type: 6, ..Default::default() }), Code::Unsupported, "only normal"),
        (with(System { encoding: 2, ..Default::default() }), Code::MessageCorrupted, "inflate"),
        (
            with(System { due: due_in(1 << 40), ..Default::default() }),
            Code::IllegalDeliveryTime,
            "ten years",
        ),
        (property("", "v".into()), Code::IllegalMessagePropertyKey, "no name"),
        (property("p", "v".repeat(1 << 18)), Code::MessagePropertiesTooLarge, "the limit is"),
        (
            Message { body: vec![0; (4 << 20) + 1].into(), ..plain("m") },
            Code::MessageBodyTooLarge,
            "4194305",
        ),
    ];
    join_all(cases.into_iter().map(async |(message, code, words)| {
        let (bad, _) = tokio::join!(sdk.offer([message]), sdk.send(plain("good")));
        assert_status(&bad.status, code, words);
    }))
    .await;
    assert_status(&sdk.offer([]).await.status, Code::BadRequest, "1 to 1024");
    let nameless = sdk.with("x-mq-client-id", "").offer([plain("m")]).await;
    assert_status(&nameless.status, Code::ClientIdRequired, "x-mq-client-id");
    let elsewhere = sdk.with("x-mq-namespace", "mars").offer([plain("m")]).await;
    assert_status(&elsewhere.status, Code::NotFound, "vhost 'mars'");

    let mixed = sdk.offer([to("a%23"), plain("good")]).await;
    assert_status(&mixed.status, Code::MultipleResults, "");
    assert_status(&mixed.entries[1].status, Code::Ok, "");
    let (_, all) = sdk.poll(ReceiveRequest { batch_size: 100, ..simple() }).await;
    assert_eq!(all.iter().map(seen).collect::<Vec<_>>(), [("good", 1); 14]);
}

#[tokio::test]
async fn a_known_clients_send_is_the_same_however_its_frames_come() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    sdk.send(plain("known")).await;
    let request = |body: &str| Frame::of(&SendRequest { messages: vec![plain(body)] });
    let (late, twice) = (request("late"), request("twice"));
    let late_end = futures_util::stream::unfold(Some(late), async |left| match left {
        Some(frame) => Some((frame, None)),
        None => {
            pause(100).await;
            None
        }
    });
    assert_status(&sdk.send_frames(late_end).await.unwrap().status, Code::Ok, "");
    let two = futures_util::stream::iter([twice.clone(), twice]);
    assert!(sdk.send_frames(two).await.is_err());
    sdk.send(Message { body: vec![0; 1 << 20].into(), ..plain("large") }).await;
    assert_eq!(Rig::around(broker).await.count(TOPIC).await, 3);
}

#[tokio::test]
async fn what_is_not_served_says_so() {
    let broker = Broker::start_with(&["--auto-create-topics", "false"]);
    let sdk = Sdk::of(&broker);
    let mut pulled = sdk.stub().pull_message(sdk.call(Unread {})).await.unwrap().into_inner();
    assert_status(
        &pulled.message().await.unwrap().unwrap().status,
        Code::NotImplemented,
        "PullMessage",
    );
    let answer = sdk.stub().get_offset(sdk.call(Unread {})).await.unwrap().into_inner();
    assert_status(&answer.status, Code::NotImplemented, "GetOffset");
    assert_status(
        &sdk.telemetry(Client::Unspecified).await.1.status,
        Code::UnrecognizedClientType,
        "only",
    );
    assert_status(&sdk.offer([plain("m")]).await.status, Code::TopicNotFound, "orders");
    assert_status(&sdk.offer([half("m", 0)]).await.status, Code::TopicNotFound, "orders");
    assert_status(&sdk.poll(simple()).await.0, Code::TopicNotFound, "orders");
}

#[tokio::test]
async fn a_recall_handle_serves_once_even_after_a_crash() {
    let mut broker = Broker::start();
    let later = message("later", System { due: due_in(3_600_000), ..System::default() });
    let recall_handle = Sdk::of(&broker).send(later).await.recall_handle;
    broker.kill();
    broker.restart();
    let sdk = Sdk::of(&broker);
    let recall = async |handle: &str| {
        let call = sdk.call(RecallRequest { recall_handle: handle.into() });
        sdk.stub().recall_message(call).await.unwrap().into_inner()
    };
    assert_eq!(recall(&recall_handle).await.message_id, "later");
    assert_status(&recall(&recall_handle).await.status, Code::NotFound, "no delayed message");
    assert_status(&recall("made up").await.status, Code::BadRequest, "recall handle");
}

fn half(body: &str, check_after_ms: u64) -> Message {
    let (kind, check_after) = (MessageType::Transaction.into(), Some(Time::of(check_after_ms)));
    message(body, System { r#type: kind, check_after, ..System::default() })
}

#[tokio::test]
async fn a_transaction_is_stored_once_and_its_first_decision_is_final() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let id = sdk.send(half("kept", 0)).await.transaction_id;
    assert_eq!(sdk.send(half("kept", 0)).await.transaction_id, id);
    let dropped = sdk.send(half("dropped", 0)).await.transaction_id;
    assert_status(&sdk.decide(&id, Resolution::Unknown).await, Code::Ok, "");
    sdk.assert_quiet(simple()).await;

    let other = sdk.with("x-mq-client-id", "other");
    assert_status(&other.decide(&dropped, Resolution::Rollback).await, Code::Ok, "");
    let late = sdk.offer([half("dropped", 0)]).await;
    assert_status(&late.status, Code::PreconditionFailed, "rolled back already");
    assert_status(&other.decide(&id, Resolution::Commit).await, Code::Ok, "");
    assert_status(
        &sdk.decide(&id, Resolution::Rollback).await,
        Code::PreconditionFailed,
        "committed",
    );
    assert_status(
        &sdk.decide("none", Resolution::Commit).await,
        Code::InvalidTransactionId,
        "none",
    );
    assert_eq!(seen(&sdk.take(ReceiveRequest { batch_size: 10, ..simple() }).await), ("kept", 1));
}

#[tokio::test]
async fn transactions_whose_message_ids_clash_stay_apart() {
    let broker = Broker::start();
    let (sdk, other) = (Sdk::of(&broker), Sdk::of(&broker).with("x-mq-client-id", "other"));
    let longest_id = "i".repeat(110);
    let topic = "t".repeat(127);
    for (sender, body) in [(&sdk, "a"), (&sdk, "b"), (&other, "b")] {
        let sent = Message { topic: named(&topic), body: body.into(), ..half(&longest_id, 0) };
        let id = sender.send(sent).await.transaction_id;
        assert_status(&sender.decide(&id, Resolution::Commit).await, Code::Ok, "");
        assert_eq!(seen(&sdk.take(from(&topic)).await), (body, 1));
    }
}

#[tokio::test]
async fn after_a_restart_any_producer_of_the_topic_is_asked_with_the_whole_message() {
    let mut broker = Broker::start();
    let id = Sdk::of(&broker).send(half("in doubt", 500)).await.transaction_id;
    broker.restart();
    let sdk = Sdk::of(&broker).with("x-mq-client-id", "other");
    let (mut signals, first) = sdk.telemetry(Client::Producer).await;
    assert_eq!(first.settings.unwrap().publishing.unwrap().body_bytes, 4 << 20);
    let check = next(&mut signals).await.check.unwrap();
    assert_eq!((&check.transaction_id, seen(&check.message.unwrap()).0), (&id, "in doubt"));

    // The stream goes on when its client's session has ended, and another has begun.
    sdk.stub().notify_client_termination(sdk.call(Unread {})).await.unwrap();
    let second = sdk.send(half("second", 500)).await.transaction_id;
    while next(&mut signals).await.check.unwrap().transaction_id != second {}
    assert_status(&sdk.decide(&id, Resolution::Commit).await, Code::Ok, "");
    assert_eq!(seen(&sdk.take(simple()).await), ("in doubt", 1));
}

#[tokio::test]
async fn a_new_telemetry_stream_is_asked_about_what_its_client_sent_before() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let id = sdk.send(Message { topic: named("unlisted"), ..half("m", 500) }).await.transaction_id;
    for _ in 0..2 {
        let (mut signals, _) = sdk.telemetry(Client::Producer).await;
        assert_eq!(next(&mut signals).await.check.unwrap().transaction_id, id);
    }
}

#[tokio::test]
async fn a_client_has_only_so_many_telemetry_streams() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let open = join_all((0..8).map(|_| sdk.telemetry(Client::Producer))).await;
    open.iter().for_each(|(_, first)| assert_status(&first.status, Code::Ok, ""));
    let (_, refusal) = sdk.telemetry(Client::Producer).await;
    assert_status(&refusal.status, Code::TooManyRequests, "8 telemetry streams");
}

#[tokio::test]
async fn a_telemetry_stream_ends_well_with_its_engine_so_that_the_client_opens_another() {
    let mut broker = Broker::start();
    let (mut telemetry, _) = Sdk::of(&broker).telemetry(Client::Producer).await;
    let stopped = tokio::task::spawn_blocking(move || broker.stop());
    assert_eq!(telemetry.signals.message().await.unwrap(), None);
    stopped.await.unwrap();
}

#[tokio::test]
async fn a_rate_paces_a_clients_sends_and_each_client_counts_as_a_connection() {
    let broker = Broker::start();
    let (sdk, api) = (Sdk::of(&broker), Api::of(&broker));
    for (limit, body) in [
        ("max-message-rate", json!({ "value": 20, "burst": 1 })),
        ("max-connections", json!({ "value": 1 })),
    ] {
        assert!(api.put(&format!("/api/vhost-limits/%2F/{limit}"), body).status < 300);
    }
    join_all((0..3).map(async |_| {
        for _ in 0..3 {
            sdk.send(plain("paced")).await;
        }
    }))
    .await;
    let second = sdk.with("x-mq-client-id", "second").offer([plain("m")]).await;
    assert_status(&second.status, Code::TooManyRequests, "max-connections");
}
