//! Exchanges, queues and bindings.

use serde_json::json;

use super::http::*;
use crate::amqp::client::{plain, run, text};
use crate::harness::Broker;

#[test]
fn what_the_api_declares_is_what_amqp_declares_and_outlives_a_crash() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    let arguments = json!({
        "x-queue-type": "quorum", "x-message-ttl": 5000, "x-max-length": 9, "x-retry": [1, 2],
        "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "a.b/c",
    });
    for status in [201, 204] {
        api.put("/api/queues/%2F/a%2Fb%20c", json!({ "arguments": arguments })).is(status);
        api.put("/api/exchanges/%2F/x", json!({ "type": "topic", "internal": true })).is(status);
    }
    api.post("/api/bindings/%2F/e/x/q/a%2Fb%20c", json!({ "routing_key": "k.#" })).is(201);
    broker.kill();
    broker.restart();

    let api = Api::of(&broker);
    let queue = json!({
        "name": "a/b c",
        "vhost": "/",
        "type": "quorum",
        "durable": true,
        "arguments": arguments,
    });
    assert_has(&api.read("/api/queues/%2F/a%2Fb%20c"), queue);
    assert_has(&api.read("/api/exchanges/%2F/x"), json!({ "type": "topic", "internal": true }));
    assert_eq!(
        api.column("/api/queues/%2F/a%2Fb%20c/bindings", "routing_key"),
        json!(["a/b c", "k.#"])
    );
    api.delete("/api/exchanges/%2F/x?if-unused=true").fails(400, "in use");
    for status in [204, 404] {
        api.delete("/api/queues/%2F/a%2Fb%20c").is(status);
        api.delete("/api/exchanges/%2F/x").is(status);
    }
}

#[test]
fn bindings_with_one_key_are_told_apart_by_their_arguments() {
    run(async |broker, client| {
        let (api, path) = (Api::of(broker), "/api/bindings/%2F/e/amq.headers/q/q");
        client.queue("q", &[("x-max-length", 5.into())]).await;
        api.put("/api/queues/%2F/q", json!({ "arguments": { "x-max-length": 5 } })).is(204);
        client
            .bind("q", "amq.headers", "", &[("size", 3.into()), ("x-match", text("any"))])
            .await
            .unwrap();
        api.post(path, json!({ "arguments": { "colour": "red" } })).is(201);
        api.post(path, json!({})).is(201);
        let keys = api.column(path, "properties_key");
        assert_eq!(keys.as_array().unwrap().len(), 3);
        for key in keys.as_array().unwrap() {
            api.delete(&format!("{path}/{}", key.as_str().unwrap())).is(204);
        }
        assert_eq!(api.read(path), json!([]));
        client.publish("amq.headers", "", plain(), "lost").await;
        assert_eq!(client.count("q").await, 0);
    });
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("/api/queues/%2F/q", json!({})).is(201);
    let long = "n".repeat(256);
    let publish = |message| api.post("/api/exchanges/%2F/amq.default/publish", message);
    for (answer, cause) in [
        (api.put("/api/queues/%2F/q", json!({ "durable": false })), "inequivalent arg 'durable'"),
        (api.put("/api/queues/%2F/r", json!({ "arguments": { "x-expires": "1" } })), "x-expires"),
        (api.put(&format!("/api/queues/%2F/{long}"), json!({})), "255 bytes"),
        (api.put("/api/queues/%2F/a%0Ab", json!({})), "line break"),
        (api.put("/api/exchanges/%2F/x", json!({})), "missing field `type`"),
        (api.put("/api/exchanges/%2F/x", json!({ "type": "nope" })), "unknown exchange type"),
        (api.send("PUT", "/api/queues/%2F/r", "{"), "line 1"),
        (api.get("/api/queues/%2F/%FF"), "UTF-8"),
        (api.get("/api/queues?page=0"), "count from 1"),
        (api.get("/api/queues?name=(&use_regex=true"), "'name'"),
        (api.get("/api/queues/%2F/q/messages?after=x"), "'after'"),
        (api.get("/api/retained/%2F?filter=a%23"), "topic filter"),
        (
            api.post("/api/bindings/%2F/e/amq.direct/q/q", json!({ "routing_key": long })),
            "255 bytes",
        ),
        (publish(json!({ "routing_key": long, "payload": "" })), "255 bytes"),
        (publish(json!({ "payload": "?", "payload_encoding": "base64" })), "base 64"),
        (publish(json!({ "payload": "", "properties": { "priority": 256 } })), "0 to 255"),
        (publish(json!({ "payload": "", "properties": { "type": long } })), "255 bytes"),
        (publish(json!({ "payload": "", "properties": { "colour": "red" } })), "no property"),
        (publish(json!({ "payload": "", "properties": { "user_id": "ann" } })), "user_id"),
    ] {
        answer.fails(400, cause);
    }
    api.put("/api/queues/nowhere/q", json!({})).fails(404, "no vhost");
    api.post("/api/exchanges/%2F/none/publish", json!({ "payload": "" })).fails(404, "no exchange");
}
