//! RabbitMQ's shovel parameters.

use serde_json::json;

use super::rig::*;

const SHOVEL: &str = "/api/parameters/shovel/%2F/b";

#[test]
fn a_shovel_is_a_bridge_with_rabbitmqs_paths() {
    let pair = Pair::start();
    let (api, far) = (&pair.api, Api::of(&pair.far));
    let mut value = json!({
        "src-protocol": "amqp091", "src-uri": format!("amqp://guest:guest@{}/%2f", pair.far.amqp),
        "src-queue": "jobs", "src-prefetch-count": 100, "src-delete-after": "never",
        "dest-uri": "amqp://", "dest-queue": "jobs", "dest-add-forward-headers": false,
        "ack-mode": "on-confirm", "reconnect-delay": 5,
    });
    api.put(SHOVEL, json!({ "value": value })).is(201);
    await_status(api, "/state", "running");
    far.publish("jobs", "one");
    await_status(api, "/in/forwarded", 1);
    assert_eq!(waiting(api, "jobs"), json!(["one"]));

    value["src-uri"] = format!("amqp://guest@{}/%2f", pair.far.amqp).into();
    let shown = json!({ "vhost": "/", "name": "b", "component": "shovel", "value": value });
    assert_eq!(api.read(SHOVEL), shown);
    assert_eq!(api.read("/api/parameters/shovel"), json!([shown]));
    assert_has(
        &api.read("/api/shovels")[0],
        json!({ "name": "b", "state": "running", "forwarded": 1 }),
    );
    assert_eq!(api.read(BRIDGE)["window"], 100);
    api.delete(SHOVEL).is(204);
    api.get(SHOVEL).fails(404, "no shovel 'b'");
}

#[test]
fn an_import_makes_shovels_and_names_those_that_it_cannot() {
    let pair = Pair::start();
    let value = json!({
        "src-uri": "amqp:///%2F", "src-exchange": "events", "src-exchange-key": "*.paid",
        "dest-uri": [format!("amqp://{}", pair.far.amqp)], "dest-exchange": "amq.topic",
    });
    let definitions = json!({
        "exchanges": [{ "vhost": "/", "name": "events", "type": "topic", "durable": true }],
        "parameters": [
            { "vhost": "/", "component": "shovel", "name": "b", "value": value },
            { "vhost": "/", "component": "shovel", "name": "bad", "value": {} },
        ],
    });
    let report = pair.api.post("/api/definitions", definitions).is(200);
    assert_eq!(report["skipped"], json!(["the shovel 'bad' in vhost '/': 'src-uri' is missing"]));
    let mut reader = Client::subscriber(&pair.far, "#", 1);
    for key in ["order.made", "order.paid"] {
        let event = json!({ "routing_key": key, "payload": key });
        pair.api.post("/api/exchanges/%2F/events/publish", event).is(200);
    }
    assert_eq!(&*reader.take().topic_name, "order/paid");
}

#[test]
fn keys_that_cannot_be_honoured_are_refused_by_name() {
    let broker = Broker::start();
    for (key, given, words) in [
        ("src-delete-after", json!("queue-length"), "'src-delete-after' is supported only as"),
        ("dest-protocol", json!("amqp10"), "'dest-protocol' is supported only as"),
        ("dest-publish-properties", json!({}), "'dest-publish-properties' is not supported"),
        ("reconnect-delay", json!(0), "never gives up"),
        ("dest-uri", json!("amqp://"), "both this broker"),
        ("src-uri", json!("amqp://127.0.0.1:1"), "must be this broker"),
        ("src-uri", json!("amqp:///other"), "own virtual host"),
        ("dest-uri", json!("amqps://u:hush@127.0.0.1:1?cacertfile=/ca"), "'cacertfile'"),
        ("dest-exchange", json!("x"), "give 'dest-queue', or"),
    ] {
        let mut value = json!({
            "src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://127.0.0.1:1", "dest-queue": "b",
        });
        value[key] = given;
        let answer = Api::of(&broker).put(SHOVEL, json!({ "value": value }));
        assert!(!answer.text.contains("hush"));
        answer.fails(400, words);
    }
}
