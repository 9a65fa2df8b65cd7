//! Setting, listing, exporting and importing limits.

use serde_json::json;

use super::rig::*;
use crate::admin::http::Api;
use crate::harness::{Broker, braidmq, outcome};

#[test]
fn limits_have_rabbitmqs_fields_outlast_a_crash_and_go_with_their_bearer() {
    let mut broker = Broker::start();
    let root = Api::root(&broker);
    root.put("/api/vhosts/shop", json!({})).is(201);
    let ann = root.user("ann", "management");
    set(&root, "vhost-limits/shop/max-queues", json!({ "value": 5 }));
    set(&root, "user-limits/ann/max-channels", json!({ "value": 0 }));
    set(&root, "topic-limits/shop/t/max-byte-rate", json!({ "value": 9, "burst": 90 }));
    assert_eq!(ann.read("/api/vhost-limits"), json!([]));

    broker.kill();
    broker.restart();
    let root = Api::of(&broker).as_user("root");
    let listed = |kind| root.read(&format!("/api/{kind}"));
    assert_eq!(
        listed("vhost-limits/shop"),
        json!([{ "vhost": "shop", "value": { "max-queues": 5 } }])
    );
    assert_eq!(
        listed("user-limits/ann"),
        json!([{ "user": "ann", "value": { "max-channels": 0 } }])
    );
    assert_eq!(
        listed("topic-limits")[0]["options"]["max-byte-rate"],
        json!({ "burst": 90, "excess": "pace" })
    );
    assert_eq!(listed("topic-limits/shop/other"), json!([]));

    assert_eq!(root.column("/api/audit?kind=limit", "name")[1], "max-channels of user ann");

    root.delete("/api/vhosts/shop").is(204);
    root.delete("/api/users/ann").is(204);
    root.put("/api/vhosts/next", json!({})).is(201);
    assert_eq!(root.read("/api/definitions")["quotas"], json!([]));
}

#[test]
fn a_limit_that_makes_no_sense_is_refused_with_the_cause() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (path, body, status, words) in [
        ("vhost-limits/%2F/max-rate", json!({ "value": 1 }), 400, "max-message-rate"),
        (
            "vhost-limits/%2F/max-channels",
            json!({ "value": 1 }),
            400,
            "a vhost has no max-channels",
        ),
        ("vhost-limits/%2F/max-byte-rate", json!({ "value": 0 }), 400, "from 1 to"),
        ("vhost-limits/%2F/max-byte-rate", json!({ "value": 1, "burst": u64::MAX }), 400, "from 1"),
        ("vhost-limits/%2F/max-byte-rate", json!({ "value": 1, "brust": 2 }), 400, "brust"),
        ("vhost-limits/%2F/max-queues", json!({ "value": 1, "burst": 2 }), 400, "no burst"),
        (
            "vhost-limits/%2F/max-queues",
            json!({ "value": 1, "excess": "pace" }),
            400,
            "only refuse",
        ),
        ("vhost-limits/none/max-queues", json!({ "value": 1 }), 404, "none"),
        ("user-limits/nobody/max-channels", json!({ "value": 1 }), 404, "nobody"),
    ] {
        api.put(&format!("/api/{path}"), body).fails(status, words);
    }
}

#[test]
fn rabbitmqs_limits_import_after_what_they_would_refuse_and_all_survive_an_export() {
    let (source, target) = (Broker::start(), Broker::start());
    let limits = json!({ "max-queues": 1, "max-connections": -1 });
    let definitions = json!({
        "users": [{ "name": "root", "password": "root-secret", "tags": ["administrator"], "limits": { "max-channels": 7 } }],
        "queues": [{ "name": "a", "durable": true }, { "name": "b", "durable": true }],
        "parameters": [{ "component": "vhost-limits", "vhost": "/", "name": "limits", "value": limits }],
    });
    assert_eq!(
        Api::of(&source).post("/api/definitions", definitions).is(200)["skipped"],
        json!([])
    );
    let api = Api::of(&source).as_user("root");
    set(&api, "client-limits/%2F/*/max-message-rate", json!({ "value": 3, "excess": "refuse" }));
    let exported = api.read("/api/definitions");
    assert_eq!(exported["quotas"].as_array().unwrap().len(), 3, "{exported}");

    let api = Api::root(&target);
    assert_eq!(api.post("/api/definitions", exported.clone()).is(200)["skipped"], json!([]));
    assert_eq!(api.read("/api/definitions")["quotas"], exported["quotas"]);
}

#[test]
fn the_command_sets_lists_and_clears_limits() {
    let broker = Broker::start();
    let run = |line: &str| {
        let mut command = braidmq();
        command.arg("limits").args(line.split(' ')).args(["--http", &broker.http.to_string()]);
        outcome(command.output().unwrap()).unwrap()
    };
    run("set max-byte-rate 2KiB --burst 1MB --refuse --on-client *");
    run("set max-queues 10");
    let listed = run("list clients");
    let shown = [r#""max-byte-rate":2048"#, r#""burst":1000000"#, "refuse"];
    assert!(shown.iter().all(|it| listed.contains(it)), "{listed}");
    run("clear max-queues");
    assert_eq!(run("list --json"), "[]\n");
}
