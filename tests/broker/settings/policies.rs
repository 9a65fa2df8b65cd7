//! What policies do to queues, exchanges, topics and groups.

use serde_json::json;

use super::{in_force, put_policy};
use crate::admin::http::*;
use crate::amqp::client::*;
use crate::harness::{Broker, mqtt, wait_until};
use crate::native::rig::{self, Rig};

#[test]
fn removing_a_limit_live_takes_effect_on_an_open_channel() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.queue("q", &[]).await;
        put_policy(&api, "cap", "^q$", json!({ "max-length": 2, "overflow": "reject-publish" }))
            .is(201);
        client.send("q", "a b").await;
        assert!(client.offer("", "q", plain(), "c").await.unwrap().is_nack());
        api.delete("/api/policies/%2F/cap").is(204);
        client.send("q", "d").await;
        assert_eq!(client.drain("q").await, ["a", "b", "d"]);
        let none = json!({ "policy": null, "effective_policy_definition": {} });
        assert_has(&api.read("/api/queues/%2F/q"), none);
    });
}

#[test]
fn the_highest_policy_combines_with_arguments_and_a_redeclare_compares_what_was_declared() {
    run(async |broker, mut client| {
        let api = Api::of(broker);
        let own = [
            ("x-max-length", 5.into()),
            ("x-message-ttl", 9000.into()),
            ("x-dead-letter-exchange", text("own")),
        ];
        client.queue("old", &own).await;
        put_policy(&api, "low", "", json!({ "expires": HOUR_MS })).is(201);
        let definition =
            json!({ "max-length": 7, "message-ttl": 8000, "dead-letter-exchange": "x" });
        let high = json!({ "pattern": "^(?!plain)", "priority": 1, "apply-to": "queues", "definition": definition });
        api.put("/api/policies/%2F/high", high).is(201);
        let bound =
            json!({ "pattern": "new", "definition": { "max-length": 6, "message-ttl": 9999 } });
        api.put("/api/operator-policies/%2F/bound", bound).is(201);
        client.queue("new", &[]).await;
        client.queue("plain", &[]).await;
        client.queue("old", &own).await;
        let as_in_force = [("x-max-length", 6.into())];
        client
            .refuses(406, "x-max-length", async |it| {
                it.declare("new", QueueDeclareOptions::durable(), &as_in_force).await
            })
            .await;

        for end in [Broker::kill, Broker::stop] {
            end(broker);
            broker.restart();
            let api = Api::of(broker);
            assert_eq!(api.column("/api/queues", "policy"), json!(["high", "high", "low"]));
            let arguments =
                ["x-max-length", "x-message-ttl", "x-dead-letter-exchange", "x-expires"];
            assert_eq!(
                json!(arguments.map(|it| in_force(&api, "old", it))),
                json!([5, 8000, "own", null])
            );
            assert_eq!(
                json!(arguments.map(|it| in_force(&api, "new", it))),
                json!([6, 8000, "x", null])
            );
            let shown = json!({
                "operator_policy": "bound",
                "arguments": { "x-queue-type": "classic" },
                "effective_policy_definition": { "max-length": 6, "message-ttl": 8000, "dead-letter-exchange": "x" },
            });
            assert_has(&api.read("/api/queues/%2F/new"), shown);
        }
    });
}

#[test]
fn a_new_limit_on_bytes_counts_what_waits_already_also_after_a_crash() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.queue("dead", &[]).await;
        client.queue("q", &[]).await;
        client.fill("q", 9000).await;
        let held = client.take("q").await;
        let definition = json!({ "max-length-bytes": 12, "dead-letter-exchange": "", "dead-letter-routing-key": "dead" });
        put_policy(&api, "small", "^q", definition).is(201);
        wait_until("the rest is dead", || api.read("/api/queues/%2F/dead")["messages"] == 8996);
        client.ack(&held).await;
        client.send("q", "four").await;
        broker.kill();
        broker.restart();
        let client = Client::connect(broker).await;
        client.send("q", "five").await;
        assert_eq!(client.drain("q").await, ["8999", "four", "five"]);
    });
}

#[test]
fn a_consumer_timeout_that_is_removed_spares_the_deliveries_that_are_out() {
    run_on(Broker::start_unsynced(), async |broker, client| {
        let api = Api::of(broker);
        client.queue("q", &[]).await;
        client.send("q", "a").await;
        put_policy(&api, "brief", "", json!({ "consumer-timeout": 1500 })).is(201);
        let held = client.take("q").await;
        api.delete("/api/policies/%2F/brief").is(204);
        sleep_ms(1600).await;
        client.ack(&held).await;
        assert_eq!(client.count("q").await, 0);
    });
}

#[test]
fn an_alternate_exchange_comes_and_goes_and_gets_no_subject_with_a_dollar() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.bound_queue("rest", "amq.fanout", "").await;
        client.exchange("x", "direct", &[]).await;
        client.publish("x", "k", plain(), "before").await;
        put_policy(&api, "ae", "", json!({ "alternate-exchange": "amq.fanout" })).is(201);
        client.exchange("x", "direct", &[]).await;
        client.publish("x", "k", plain(), "during").await;
        let mut device = mqtt::Client::connect(broker, "device");
        device.publish("$private", "hidden", 1);
        device.publish("a", "unheard", 1);
        assert_eq!(api.read("/api/exchanges/%2F/x")["policy"], "ae");
        api.delete("/api/policies/%2F/ae").is(204);
        client.publish("x", "k", plain(), "after").await;
        assert_eq!(client.drain("rest").await, ["during", "unheard"]);
    });
}

#[tokio::test]
async fn policies_reach_topics_and_groups_but_a_wide_one_spares_dead_letters() {
    let rig = Rig::start().await;
    let (api, group) = (Api::of(&rig.broker), "/api/groups/%2F/orders/g");
    rig.group("orders", "g", Default::default()).await;
    put_policy(&api, "all", "", json!({ "max-length-bytes": 1, "expires": 1 })).is(201);
    let strict = json!({ "pattern": "^orders/g$", "apply-to": "groups", "definition": { "delivery-limit": 0 } });
    api.put("/api/policies/%2F/strict", strict).is(201);
    rig.fill("orders", ["aa", "bb", "c"]).await;
    let mut consumer = rig.join("orders", "g").await;
    for _ in 0..3 {
        rig::next(&mut consumer).await.retry();
    }
    consumer.close().await.unwrap();
    wait_until("retention acts", || api.read("/api/topics/%2F/orders")["messages"] == 1);
    assert_eq!(api.column("/api/topics", "policy"), json!([null, "all"]));

    api.put(group, json!({ "retries": 5 })).is(204);
    let shown = api.read(group);
    assert_eq!([&shown["settings"]["retries"], &shown["effective_settings"]["retries"]], [5, 0]);
    assert_has(&shown, json!({ "policy": "strict", "dead_letters": 3 }));
    api.delete("/api/policies/%2F/strict").is(204);
    assert_eq!(api.read(group)["effective_settings"]["retries"], 5);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_so_is_a_stale_write() {
    let broker = Broker::start();
    let (api, path) = (Api::of(&broker), "/api/policies/%2F/p");
    for (definition, words) in [
        (json!({ "ha-mode": "all" }), "'ha-mode' is not supported"),
        (json!({ "max-lenght": 1 }), "did you mean 'max-length'"),
        (json!({ "max-length": "1" }), "'max-length' takes an integer"),
        (json!({ "max-length": null }), "'max-length' takes an integer"),
        (json!({ "expires": 0 }), "from 1 to"),
        (json!({ "max-age": "1 day" }), "one of Y, M, D"),
    ] {
        put_policy(&api, "p", "", definition).fails(400, words);
    }
    put_policy(&api, "p", "(", json!({})).fails(400, "pattern");
    let with = |field: &str, value| {
        let mut policy = json!({ "pattern": "", "definition": { "retry": true } });
        policy[field] = value;
        policy
    };
    api.put(path, with("apply-to", json!("streams"))).fails(400, "no effect on streams");
    api.put(path, with("apply-to", json!("queue"))).fails(400, "one of all, exchanges");
    api.put("/api/operator-policies/%2F/p", with("priority", json!(0)))
        .fails(400, "operator policy");
    api.delete(path).is(404);

    api.put(path, with("version", json!(0))).is(201);
    let mut seen = api.read(path);
    seen["priority"] = 1.into();
    api.put(path, seen.clone()).is(204);
    api.put(path, seen.clone()).is(204);
    seen["priority"] = 2.into();
    api.put(path, seen).fails(400, "is at version 2, but the change is for version 1");
    let changes = api.read("/api/audit?kind=policy")["items"].clone();
    assert_eq!([&changes[0]["before"]["priority"], &changes[0]["after"]["priority"]], [0, 1]);
    assert_eq!(changes.as_array().unwrap().len(), 2);
}
