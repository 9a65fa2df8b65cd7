//! Exporting and importing definitions.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::http::*;
use crate::harness::Broker;

/// A user as RabbitMQ exports it.
fn user(name: &str, tags: &[&str]) -> Value {
    let hash = digest(&SHA256, format!("salt{name}-secret").as_bytes());
    let hash = BASE64_STANDARD.encode([b"salt", hash.as_ref()].concat());
    let algorithm = "rabbit_password_hashing_sha256";
    json!({
        "name": name,
        "password_hash": hash,
        "hashing_algorithm": algorithm,
        "tags": tags,
        "limits": {},
    })
}

fn all(user: &str, vhost: &str) -> Value {
    json!({ "user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*" })
}

#[test]
fn an_import_keeps_passwords_names_what_it_skips_and_widens_nobodys_rights() {
    let broker = Broker::start();
    let definitions = json!({
        "rabbit_version": "4.2.5",
        "users": [user("ann", &["management"]), user("root", &["administrator"])],
        "vhosts": [{ "name": "shop", "tags": [] }],
        "permissions": [all("root", "shop"), all("ann", "shop"), all("ann", "/")],
        "topic_permissions": [{
            "user": "ann",
            "vhost": "/",
            "exchange": "amq.topic",
            "write": "^a",
            "read": "^a",
        }],
        "parameters": [],
        "queues": [
            {
                "name": "q",
                "vhost": "shop",
                "durable": true,
                "auto_delete": false,
                "arguments": {},
            },
            { "name": "mqtt-subscription-device-qos1", "vhost": "shop" },
            { "name": "bad", "vhost": "shop", "arguments": { "x-queue-type": "other" } },
        ],
        "exchanges": [
            { "name": "x", "vhost": "shop", "type": "fanout" },
            { "name": "amq.rabbitmq.log", "vhost": "/", "type": "topic" },
        ],
        "bindings": [{
            "source": "x",
            "vhost": "shop",
            "destination": "q",
            "destination_type": "queue",
        }],
    });
    let report = Api::of(&broker).post("/api/definitions", definitions.clone()).is(200);
    let skipped = report["skipped"].as_array().unwrap();
    assert_eq!((&report["imported"], skipped.len()), (&json!(8), 4), "{report}");
    for (line, words) in skipped.iter().zip([
        "'topic_permissions'",
        "MQTT session",
        "queue 'bad'",
        "user 'ann' in vhost '/'",
    ]) {
        assert!(line.as_str().unwrap().contains(words), "{line}");
    }
    let ann = Api::of(&broker).as_user("ann");
    assert_eq!(ann.column("/api/vhosts", "name"), json!(["shop"]));
    assert_eq!(
        ann.post("/api/exchanges/shop/x/publish", json!({ "payload": "" })).is(200)["routed"],
        true
    );
    assert_eq!(ann.as_user("root").post("/api/definitions", definitions).is(200), report);
}

#[test]
fn an_export_rebuilds_the_same_definitions_on_another_broker() {
    let brokers = [Broker::start(), Broker::start()];
    let [from, to] = brokers.each_ref().map(Api::root);
    from.put("/api/vhosts/v", json!({})).is(201);
    let stream = json!({ "x-queue-type": "stream", "x-max-age": "2h" });
    let delayed =
        json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "headers" } });
    let rules =
        json!({ "rules": [{ "allow": true, "read": true, "write": false, "filter": "a/#" }] });
    from.user("ann", "");
    for (path, body) in [
        ("queues/v/stream", json!({ "arguments": stream })),
        (
            "queues/v/q",
            json!({ "arguments": { "x-max-priority": 4, "x-single-active-consumer": true } }),
        ),
        ("exchanges/v/x", delayed),
        ("topics/v/t", json!({ "queues": 3, "captures": ["s/+"] })),
        ("groups/v/t/g", json!({ "filter": { "tags": "a || b" }, "ladder_ms": [5] })),
        ("subject-rules/v/ann", rules),
    ] {
        from.put(&format!("/api/{path}"), body).is(201);
    }
    from.post("/api/bindings/v/e/x/q/q", json!({ "arguments": { "x-match": "any", "n": 1 } }))
        .is(201);
    from.post("/api/bindings/v/e/amq.topic/e/x", json!({ "routing_key": "a.*" })).is(201);
    from.put("/api/queues/v/transient", json!({ "durable": false })).is(201);

    let exported = from.read("/api/definitions");
    assert_eq!(to.post("/api/definitions", exported.clone()).is(200)["skipped"], json!([]));
    assert_eq!(to.column("/api/queues", "name"), json!(["q", "stream"]));
    assert_eq!(to.read("/api/definitions"), exported);
}

#[test]
fn a_field_of_the_wrong_type_is_named_by_its_path() {
    let broker = Broker::start();
    let queues = json!({ "queues": [{ "name": "a" }, { "name": null }] });
    Api::of(&broker).post("/api/definitions/%2F", queues).fails(400, "queues[1].name");
}
