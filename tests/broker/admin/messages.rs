//! Publishing, browsing and taking messages, and retained ones.

use serde_json::{Value, json};

use super::http::*;
use crate::amqp::client::{body, header, plain, run, text};
use crate::harness::Broker;
use crate::harness::mqtt::{Client, retained};

#[test]
fn browsing_changes_nothing_and_shows_only_what_waits() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.queue("q", &[("x-queue-type", text("quorum"))]).await;
        client.send("q", "a b c d").await;
        let held = client.take("q").await;
        let sent = api.read("/api/overview")["message_stats"]["deliver_get"].clone();
        assert_eq!(
            api.follow("/api/queues/%2F/q/messages?limit=2", "payload"),
            json!(["b", "c", "d"])
        );
        for mode in ["ack_requeue_true", "reject_requeue_true"] {
            let got =
                api.post("/api/queues/%2F/q/get", json!({ "count": 1, "ackmode": mode })).is(200);
            assert_has(
                &got[0],
                json!({ "payload": "b", "redelivered": false, "message_count": 2 }),
            );
        }
        assert_eq!(api.read("/api/overview")["message_stats"]["deliver_get"], sent);
        let counts = json!({ "messages": 4, "messages_ready": 3, "messages_unacknowledged": 1 });
        assert_has(&api.read("/api/queues/%2F/q"), counts);
        let next = client.take("q").await;
        assert_eq!(
            (body(&next), next.redelivered, header(&next, "x-delivery-count")),
            ("b", false, None)
        );

        client.reject(&held, true).await;
        client.count("q").await;
        assert_eq!(
            api.column("/api/queues/%2F/q/messages", "redelivered"),
            json!([true, false, false])
        );
    });
}

#[test]
fn a_priority_queue_is_browsed_in_the_order_of_delivery_also_from_the_disk() {
    run(async |broker, client| {
        client.queue("q", &[("x-max-priority", 3.into())]).await;
        for (priority, body) in [(0, "d"), (3, "a"), (1, "c"), (3, "b")] {
            client.publish("", "q", plain().with_priority(priority), body).await;
        }
        broker.restart();
        for limit in [1, 3, 100] {
            let path = format!("/api/queues/%2F/q/messages?limit={limit}");
            assert_eq!(Api::of(broker).follow(&path, "payload"), json!(["a", "b", "c", "d"]));
        }
    });
}

#[test]
fn a_published_message_keeps_its_properties_and_can_be_taken_or_rejected() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.mortal_queue("q", &[]).await;
        let properties = json!({
            "content_type": "a/b",
            "delivery_mode": 2,
            "timestamp": 1_700_000_000,
            "correlation_id": "7",
            "headers": { "n": -1, "nested": { "list": [true, "x", 1.5] } },
        });
        let message = json!({
            "routing_key": "q",
            "properties": properties,
            "payload": "/wAB",
            "payload_encoding": "base64",
        });
        api.post("/api/exchanges/%2F/amq.default/publish", message).is(200);
        for body in ["héllo", "third", "fourth"] {
            api.publish("q", body);
        }
        let get = |mode: &str, count: u32| {
            api.post(
                "/api/queues/%2F/q/get",
                json!({ "count": count, "ackmode": mode, "truncate": 2 }),
            )
            .is(200)
        };
        let got = get("ack_requeue_false", 2);
        let first = json!({
            "properties": properties,
            "payload": "/wA=",
            "payload_encoding": "base64",
            "payload_bytes": 3,
        });
        assert_has(&got[0], first);
        assert_has(
            &got[1],
            json!({
                "payload": "h",
                "payload_encoding": "string",
                "routing_key": "q",
                "exchange": "",
            }),
        );
        assert_eq!(get("reject_requeue_false", 5).as_array().unwrap().len(), 2);
        assert_eq!(body(&client.take("dead").await), "third");
        assert_eq!(api.read("/api/queues/%2F/q")["messages"], 0);
        let lost = api.post("/api/exchanges/%2F/amq.direct/publish", json!({ "payload": "" }));
        assert_eq!(lost.is(200), json!({ "routed": false }));
    });
}

#[test]
fn retained_messages_are_listed_by_filter_and_removed() {
    let mut broker = Broker::start();
    let subjects = ["a", "a/1/t", "a/2/t", "a/2/u", "b"];
    Client::connect(&broker, "p")
        .publish_all(subjects.map(|subject| retained(subject, subject, 1)));
    broker.restart();
    let api = Api::of(&broker);
    let listed =
        |filter: &str| api.follow(&format!("/api/retained/%2F?limit=1&filter={filter}"), "payload");
    assert_eq!(listed("%23"), json!(subjects));
    assert_eq!(listed("a/%23"), json!(subjects[..4]));
    assert_eq!(listed("a/%2B/t"), json!(["a/1/t", "a/2/t"]));
    api.delete("/api/retained/%2F/a%2F%23").is(400);
    for status in [204, 404] {
        api.delete("/api/retained/%2F/a%2F1%2Ft").is(status);
    }
    assert_eq!(listed("a/%2B/t"), Value::from(["a/2/t"]));
}
