//! Topics, groups, dead letters, timers and transactions.

use std::time::Duration;

use braidmq_client::{Message, Transaction};
use serde_json::json;

use super::http::*;
use crate::harness::wait_until;
use crate::native::rig::*;

const GROUP: &str = "/api/groups/%2F/orders/g";

#[tokio::test]
async fn a_change_keeps_the_settings_that_it_leaves_out() {
    let rig = Rig::start().await;
    let (api, topic) = (Api::of(&rig.broker), "/api/topics/%2F/orders");
    api.put(topic, json!({ "queues": 2, "retention_bytes": 1000 })).is(201);
    api.put(topic, json!({ "retention_ms": null })).is(204);
    assert_has(
        &api.read(topic)["settings"],
        json!({ "queues": 2, "retention_bytes": 1000, "retention_ms": null }),
    );
    api.put(topic, json!({ "queus": 3 })).fails(400, "unknown field");

    api.put(GROUP, json!({ "mode": "ordered", "filter": { "sql": "n > 1" } })).is(201);
    api.put(GROUP, json!({ "paused": true, "version": 1 })).is(204);
    api.put(GROUP, json!({ "retries": 1, "version": 1 })).fails(400, "version 2");
    let settings =
        json!({ "mode": "ordered", "filter": { "sql": "n > 1" }, "paused": true, "retries": 16 });
    assert_has(&api.read(GROUP)["settings"], settings);
    for path in [GROUP, topic] {
        api.delete(path).is(204);
        api.get(path).is(404);
    }
}

#[tokio::test]
async fn messages_are_found_by_id_or_key_and_a_seek_moves_the_lag() {
    let rig = Rig::start().await;
    let (api, messages) = (Api::of(&rig.broker), "/api/topics/%2F/orders/messages");
    api.put(GROUP, json!({})).is(201);
    for (key, body) in [("k", "a"), ("other", "b"), ("k", "c")] {
        rig.send(Message::new("orders", body).with_key(key)).await;
    }
    assert_eq!(api.column(&format!("{messages}?key=k"), "payload"), json!(["a", "c"]));
    let id = &api.follow(&format!("{messages}?limit=2"), "id")[1];
    assert_eq!(api.column(&format!("{messages}?id={id}"), "key"), json!(["other"]));
    for (to, lag) in [(json!("last"), 0), (json!({ "offset": 2 }), 1), (json!({ "time": 0 }), 3)] {
        api.post(&format!("{GROUP}/seek"), json!({ "to": to })).is(204);
        assert_eq!(api.column("/api/groups", "lag"), json!([lag]));
    }
}

#[tokio::test]
async fn dead_letters_are_listed_until_they_are_sent_back() {
    let rig = Rig::start().await;
    let (api, dead) = (Api::of(&rig.broker), format!("{GROUP}/dead-letters"));
    api.put(GROUP, json!({ "retries": 0 })).is(201);
    assert_eq!(api.column(&dead, "payload"), json!([]));
    rig.fill("orders", ["a", "b"]).await;
    let mut consumer = rig.join("orders", "g").await;
    assert_eq!(api.column("/api/consumers", "group"), json!(["g"]));
    for _ in 0..2 {
        next(&mut consumer).await.retry();
    }
    consumer.close().await.unwrap();
    wait_until("both are dead", || api.read(GROUP)["dead_letters"] == 2);
    assert_eq!(api.column(&dead, "payload"), json!(["a", "b"]));
    assert_eq!(api.post(&format!("{GROUP}/redrive"), json!({ "count": 1 })).is(200)["count"], 1);
    assert_eq!(api.column(&dead, "payload"), json!(["b"]));
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["a"]);
}

#[tokio::test]
async fn timers_are_cancelled_and_transactions_decided() {
    let rig = Rig::start().await;
    let api = Api::of(&rig.broker);
    for (key, hours) in [("late", 2), ("soon", 1)] {
        let mut message = Message::new("orders", "").with_key(key);
        message.delay = Some(Duration::from_hours(hours).into());
        rig.send(message).await;
    }
    assert_eq!(api.follow("/api/timers/%2F?limit=1", "key"), json!(["soon", "late"]));
    let timer = api.column("/api/timers/%2F", "name")[0].as_str().unwrap().to_owned();
    for status in [204, 404] {
        api.delete(&format!("/api/timers/%2F/{timer}")).is(status);
    }

    for id in ["kept", "undone"] {
        let mut transaction = Transaction::new(id);
        transaction.send(Message::new("orders", id));
        rig.producer.prepare(&transaction).await.unwrap();
    }
    assert_eq!(api.follow("/api/transactions/%2F?limit=1", "id"), json!(["kept", "undone"]));
    api.post("/api/transactions/%2F/kept/commit", json!({})).is(204);
    api.post("/api/transactions/%2F/undone/rollback", json!({})).is(204);
    api.post("/api/transactions/%2F/undone/commit", json!({})).fails(400, "rolled back");
    assert_eq!(rig.crash().await.contents("orders").await, ["kept"]);
}
