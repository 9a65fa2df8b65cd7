//! Receiving, leases and their handles, retries, order and dead letters.

use braidmq_rocketmq::v2::settings::Client;
use braidmq_rocketmq::v2::*;
use serde_json::json;

use super::rig::*;
use crate::admin::http::Api;
use crate::harness::Broker;
use crate::native::rig::eventually;

const DEAD_LETTERS: &str = "%DLQ%kitchen%orders";

#[tokio::test]
async fn a_receive_leases_no_more_than_it_asked_for_and_nothing_once_it_is_given_up() {
    let broker = Broker::start();
    let (sdk, api) = (Sdk::of(&broker), Api::of(&broker));
    sdk.assert_quiet(simple()).await;
    tokio::select! {
        polled = sdk.poll(simple()) => panic!("{polled:?}"),
        () = eventually("it waits", async || api.read(GROUP_PATH)["members"] == 1) => {}
    }
    eventually("the member leaves", async || api.read(GROUP_PATH)["members"] == 0).await;
    sdk.offer(["a", "b", "c"].map(plain)).await;
    let (_, two) = sdk.poll(ReceiveRequest { batch_size: 2, ..simple() }).await;
    assert_eq!(two.iter().map(seen).collect::<Vec<_>>(), [("a", 1), ("b", 1)]);
    assert_status(&sdk.ack(&two[1]).await, Code::Ok, "");
    assert_eq!(seen(&sdk.with("x-mq-client-id", "other").take(simple()).await), ("c", 1));
    assert_status(&sdk.ack(&two[1]).await, Code::InvalidReceiptHandle, "settled");
    assert_status(&sdk.ack(&two[0]).await, Code::Ok, "");
}

#[tokio::test]
async fn credit_comes_back_so_that_large_messages_keep_coming() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    for _ in 0..3 {
        sdk.send(Message { body: vec![1; 4 << 20].into(), ..plain("large") }).await;
        assert_eq!(sdk.take(simple()).await.body.len(), 4 << 20);
    }
}

#[tokio::test]
async fn a_hidden_message_returns_when_its_time_is_over_whatever_the_ladder() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    Api::of(&broker).put(GROUP_PATH, json!({ "ladder_ms": [3_600_000], "retries": 2 })).is(201);
    sdk.send(plain("m")).await;
    let first = sdk.take(ReceiveRequest { invisible: Some(Time::of(50)), ..simple() }).await;
    let second = sdk.take(simple()).await;
    assert_status(&sdk.ack(&first).await, Code::InvalidReceiptHandle, "time is over");
    assert_status(&sdk.hide(&first, 1000).await, Code::InvalidReceiptHandle, "time is over");
    assert_status(&sdk.hide(&second, 13 * 3_600_000).await, Code::IllegalInvisibleTime, "12 hours");
    assert_status(&sdk.hide(&second, 0).await, Code::Ok, "");
    let third = sdk.take(simple()).await;
    assert_eq!([&first, &second, &third].map(seen), [("m", 1), ("m", 2), ("m", 3)]);
    sdk.hide(&third, 0).await;
    assert_eq!(
        sdk.take(from(DEAD_LETTERS)).await.properties["x-last-death-reason"],
        "delivery_limit"
    );
}

#[tokio::test]
async fn a_handle_from_before_a_crash_settles_nothing_and_an_acknowledgement_lasts() {
    let mut broker = Broker::start();
    let sdk = Sdk::of(&broker);
    sdk.offer(["held", "done"].map(plain)).await;
    let held = sdk.take(simple()).await;
    assert_status(&sdk.ack(&sdk.take(simple()).await).await, Code::Ok, "");
    broker.kill();
    broker.restart();
    let sdk = Sdk::of(&broker);
    let again = sdk.take(ReceiveRequest { batch_size: 10, ..simple() }).await;
    assert_eq!(seen(&again), ("held", 1));
    assert_status(&sdk.ack(&held).await, Code::InvalidReceiptHandle, "run of the broker");
    assert_status(&sdk.reject(&held).await, Code::Ok, "run of the broker");
    assert_status(&sdk.reject(&again).await, Code::Ok, "");
    assert_eq!(sdk.take(from(DEAD_LETTERS)).await.properties["x-last-death-reason"], "rejected");
}

#[tokio::test]
async fn a_push_consumers_failure_waits_for_the_ladder_and_holds_up_only_its_message_group() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    let settings = json!({ "mode": "ordered", "ladder_ms": [1, 3_600_000], "lease_ms": 5000 });
    Api::of(&broker).put(GROUP_PATH, settings).is(201);
    let in_group =
        |body: &str| message(body, System { group: Some(body[..1].into()), ..Default::default() });
    sdk.offer(["a1", "a2"].map(in_group)).await;
    assert_eq!(seen(&sdk.take(push("lost")).await), ("a1", 1));
    // The same attempt again means that its answer was lost.
    let again = sdk.take(push("lost")).await;
    assert_eq!(seen(&again), ("a1", 2));
    assert_status(&sdk.hide(&again, 0).await, Code::Ok, "");
    sdk.assert_quiet(push("next")).await;
    sdk.send(in_group("b1")).await;
    assert_eq!(seen(&sdk.take(push("last")).await), ("b1", 1));
}

#[tokio::test]
async fn a_consumer_that_goes_gives_back_what_was_pushed_but_not_what_it_hid() {
    let broker = Broker::start();
    let (sdk, other) = (Sdk::of(&broker), Sdk::of(&broker).with("x-mq-client-id", "other"));
    sdk.offer(["hidden", "pushed"].map(plain)).await;
    let (signals, _) = sdk.telemetry(Client::PushConsumer).await;
    sdk.take(simple()).await;
    sdk.take(push("first")).await;
    drop(signals);
    assert_eq!(seen(&sdk.take(push("second")).await), ("pushed", 1));
    sdk.stub().notify_client_termination(sdk.call(Unread {})).await.unwrap();
    assert_eq!(
        seen(&other.take(ReceiveRequest { batch_size: 10, ..simple() }).await),
        ("pushed", 1)
    );
}

#[tokio::test]
async fn the_end_of_a_stream_that_was_replaced_takes_nothing_from_a_push_consumer() {
    let broker = Broker::start();
    let (sdk, other) = (Sdk::of(&broker), Sdk::of(&broker).with("x-mq-client-id", "other"));
    sdk.send(plain("m")).await;
    let (old, _) = sdk.telemetry(Client::PushConsumer).await;
    let (new, _) = sdk.telemetry(Client::PushConsumer).await;
    sdk.take(push("first")).await;
    drop(old);
    other.assert_quiet(simple()).await;
    drop(new);
    assert_eq!(seen(&other.take(simple()).await), ("m", 1));
}

#[tokio::test]
async fn a_bad_receive_gets_its_code() {
    let broker = Broker::start();
    let sdk = Sdk::of(&broker);
    sdk.assert_quiet(sql("a = 1")).await;
    let negative = Some(Time { seconds: -1, nanos: 0 });
    for (request, code, words) in [
        (sql("a = "), Code::IllegalFilterExpression, ""),
        (sql("a = 2"), Code::IllegalFilterExpression, r#"has the filter "a = 1""#),
        (from("%DLQ%none%orders"), Code::TopicNotFound, "group 'none'"),
        (ReceiveRequest { group: named("a/b"), ..simple() }, Code::IllegalConsumerGroup, "'/'"),
        (ReceiveRequest { batch_size: 0, ..simple() }, Code::BadRequest, "batch size"),
        (ReceiveRequest { invisible: None, ..simple() }, Code::IllegalInvisibleTime, "1 ms"),
        (ReceiveRequest { wait: negative, ..simple() }, Code::IllegalPollingTime, "negative"),
    ] {
        assert_status(&sdk.poll(request).await.0, code, words);
    }
    sdk.assert_quiet(sql("a = 1")).await;
}
