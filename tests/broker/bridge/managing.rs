//! Making and changing bridges by the API, the command line, definitions and a file.

use serde_json::{Value, json};

use super::rig::*;
use crate::admin::commands::run;
use crate::harness::serve_command;

#[test]
fn a_bad_definition_is_refused_with_its_cause() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("/api/topics/%2F/log", json!({})).is(201);
    let (mqtt, amqp) = ("mqtt://127.0.0.1:1", "amqp://127.0.0.1:1");
    let cases: [(Value, &str); 20] = [
        (json!({ "remote": [] }), "1 to 8 addresses"),
        (json!({ "remote": "http://u:hush@127.0.0.1:1" }), "must start with"),
        (json!({ "remote": "amqp://localhost:1/hush@127.0.0.1:1" }), "percent-encoded"),
        (json!({ "remote": "amqp://u:hush@127.0.0.1:1?heartbeat=5" }), "'heartbeat'"),
        (json!({ "remote": [mqtt, amqp] }), "all AMQP or all MQTT"),
        (json!({ "password": "hush" }), "needs an address with a user"),
        (json!({ "tls": "hush" }), "'tls' must be"),
        (json!({ "tls": {} }), "mqtts://"),
        (
            json!({ "remote": "mqtts://127.0.0.1:1", "tls": { "ca": "hush" } }),
            "no whole CERTIFICATE",
        ),
        (json!({ "out": null }), "'out', 'in' or both"),
        (json!({ "window": 0 }), "'window' is from 1"),
        (json!({ "windw": 1 }), "unknown field `windw`"),
        (json!({ "out": { "queue": "q", "topic": "t" } }), "give one of"),
        (json!({ "out": subjects("a/*") }), "+ in place of *"),
        (json!({ "out": { "queue": "q", "filter": "a = 1" } }), "would lose"),
        (json!({ "out": { "topic": "t", "filter": "a =" } }), "position"),
        (json!({ "out": { "queue": "q", "to_exchange": "x" } }), "needs an AMQP broker"),
        (json!({ "out": { "queue": "log" } }), "read it as 'topic'"),
        (json!({ "in": { "queue": "q" } }), "MQTT has only 'subjects'"),
        (json!({ "in": subjects("a/#/b") }), "no MQTT filter"),
    ];
    for (fields, words) in cases {
        let mut definition = json!({ "remote": mqtt, "out": subjects("t"), "paused": true });
        definition.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let answer = api.put(BRIDGE, definition);
        assert!(!answer.text.contains("hush"), "{answer:?}");
        answer.fails(400, words);
    }
    let inward = json!({ "queue": "q", "to_exchange": "none" });
    api.put(BRIDGE, json!({ "remote": amqp, "in": inward })).fails(404, "no exchange 'none'");
    api.put("/api/bridges/%2F/a%2Fb", json!({ "remote": mqtt })).fails(400, "a bridge's name");
    api.delete(BRIDGE).fails(404, "no bridge 'b'");
    assert_eq!(api.read("/api/bridges"), json!([]));
    assert_eq!(api.column("/api/topics", "name"), json!(["log"]));
    assert_eq!(api.read("/api/queues"), json!([]));
}

#[test]
fn a_change_of_filters_takes_effect_on_both_sides() {
    for over in ALL {
        let pair = Pair::start();
        pair.bridge(over, json!({ "out": subjects("up/old"), "in": subjects("down/old") }));
        pair.bridge(over, json!({ "out": subjects("up/new"), "in": subjects("down/new") }));
        for (from, to, prefix) in [(&pair.near, &pair.far, "up"), (&pair.far, &pair.near, "down")] {
            let mut reader = Client::subscriber(to, &format!("{prefix}/#"), 1);
            for last in ["old", "new"] {
                publish(from, &format!("{prefix}/{last}"), vec![last.into()]);
            }
            assert_eq!(reader.take_texts(1), ["new"], "{over:?}");
        }
    }
}

#[test]
fn deleting_a_bridge_drops_no_message() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let definition =
        json!({ "remote": "mqtt://127.0.0.1:1", "out": subjects("t"), "paused": true });
    api.put(BRIDGE, definition.clone()).is(201);
    api.delete(BRIDGE).is(204);
    assert_eq!(api.read("/api/queues"), json!([]));

    api.put(BRIDGE, definition.clone()).is(201);
    publish(&broker, "t", numbers(0..2));
    api.put(BRIDGE, definition).is(204);
    api.delete(BRIDGE).is(204);
    publish(&broker, "t", numbers(2..4));
    assert_eq!(waiting(&api, "bridge.b"), json!(["0", "1"]));
    let actions = api.column("/api/audit?kind=bridge", "action");
    assert_eq!(actions, json!(["delete", "set", "delete", "set"]));
}

#[test]
fn a_bridge_ends_with_its_virtual_host() {
    let pair = Pair::start();
    let far = Api::of(&pair.far);
    pair.api.put("/api/vhosts/shop", json!({})).is(201);
    let definition = Over::Mqtt5.to(pair.far.mqtt, json!({ "out": subjects("t") }));
    pair.api.put("/api/bridges/shop/b", definition).is(201);
    wait_until("it connects", || far.read("/api/connections") != json!([]));
    pair.api.delete("/api/vhosts/shop").is(204);
    wait_until("it leaves", || far.read("/api/connections") == json!([]));
    assert_eq!(pair.api.read("/api/bridges"), json!([]));
}

#[test]
fn the_command_line_and_the_metrics_show_a_bridge() {
    let pair = Pair::start();
    let remote = format!("mqtt://{}", pair.far.mqtt);
    run(
        &pair.near,
        &format!("bridges set b --remote {remote} --out a/# --out b out.add_prefix=e/ window=9"),
    );
    await_status(&pair.api, "/state", "running");
    let out = json!({ "subjects": ["a/#", "b"], "add_prefix": "e/" });
    assert_has(&pair.api.read(BRIDGE), json!({ "remote": [remote], "out": out, "window": 9 }));
    publish(&pair.near, "b", numbers(0..2));
    await_status(&pair.api, "/out/lag", 0);
    run(&pair.near, "bridges pause b");
    publish(&pair.near, "b", numbers(0..3));
    let list = run(&pair.near, "bridges list");
    assert_eq!(
        Vec::from_iter(list.lines().nth(1).unwrap().split_whitespace()),
        ["b", "paused", &remote, "3"]
    );
    let metrics = pair.api.get("/metrics").text;
    for line in [
        r#"braidmq_bridge_up{vhost="/",bridge="b"} 0"#,
        r#"braidmq_bridge_lag{vhost="/",bridge="b",direction="out"} 3"#,
        r#"bridge="b",direction="out",outcome="forwarded"} 2"#,
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
    run(&pair.near, "bridges resume b");
    await_status(&pair.api, "/out/forwarded", 5);
    run(&pair.near, "bridges delete b");
    assert_eq!(pair.api.read("/api/bridges"), json!([]));
}

#[test]
fn exported_definitions_make_the_same_bridge() {
    let pair = Pair::start();
    let definition =
        json!({ "remote": "amqp://ann:hush@127.0.0.1:1/v", "out": subjects("t"), "paused": true });
    pair.api.put(BRIDGE, definition).is(201);
    let (exported, other) = (pair.api.read("/api/definitions"), Api::of(&pair.far));
    assert_eq!(exported["bridges"][0]["remote"], json!(["amqp://ann@127.0.0.1:1/v"]));
    for api in [&pair.api, &other] {
        assert_eq!(api.post("/api/definitions", exported.clone()).is(200)["skipped"], json!([]));
        assert_eq!(api.read("/api/definitions"), exported);
    }
    // The import kept the password, and so changed nothing.
    assert_eq!(pair.api.column("/api/audit?kind=bridge", "action"), json!(["set"]));
}

#[test]
fn a_file_makes_changes_and_deletes_bridges() {
    let (far, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    let (root, [file, password]) =
        (Api::root(&far), ["bridges.toml", "password"].map(|it| folder.path().join(it)));
    std::fs::write(&password, "\u{feff}root-secret\r\n").unwrap();
    let write = |more: &str| {
        let head =
            format!("[b]\nremote = 'amqp://root@{}'\npassword_file = {password:?}\n", far.amqp);
        std::fs::write(&file, head + more).unwrap();
    };
    let arguments = ["--bridges", file.to_str().unwrap()];
    write("password = hush");
    let refused = serve_command(&folder.path().join("data"), &arguments).output().unwrap();
    let error = String::from_utf8(refused.stderr).unwrap();
    assert!(
        !refused.status.success() && error.contains("line 4") && !error.contains("hush"),
        "{error}"
    );

    write("out = { subjects = ['t'], to_queue = 'first' }");
    let near = Broker::start_with(&arguments);
    let api = Api::of(&near);
    await_status(&api, "/state", "running");
    publish(&near, "t", numbers(0..1));
    await_status(&api, "/out/forwarded", 1);
    assert_eq!(waiting(&root, "first"), json!(["0"]));
    api.delete(BRIDGE).fails(400, "is changed in its file");

    write("out = { subjects = 7 }");
    near.wait_for_log("'out.subjects' must be");
    assert_has(&api.read(BRIDGE), json!({ "from_file": true, "owner": null }));
    write("out = { subjects = ['t'], to_queue = 'second' }");
    wait_until("it changes", || root.get("/api/queues/%2F/second").status == 200);
    std::fs::write(&file, "").unwrap();
    wait_until("it is deleted", || api.get(BRIDGE).status == 404);
}
