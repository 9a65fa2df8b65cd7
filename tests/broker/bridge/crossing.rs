//! What arrives on the other side, and what does not come back.

use mqtt_proto::v5::Publish;
use serde_json::json;

use super::rig::*;
use crate::harness::mqtt::{property, retained};
use crate::tls::rig::{Authority, named};

#[test]
fn both_directions_rewrite_their_prefixes_and_keep_the_order() {
    for over in ALL {
        let pair = Pair::start();
        let out = json!({ "subjects": ["up/+/t"], "add_prefix": "edge.7/" });
        let inward = json!({ "subjects": ["edge.7/down/#"], "strip_prefix": "edge.7/" });
        pair.bridge(over, json!({ "out": out, "in": inward }));
        let mut centre = Client::subscriber(&pair.far, "edge.7/up/a/t", 1);
        let mut device = Client::subscriber(&pair.near, "down/x", 1);
        publish(&pair.near, "up/a/other", numbers(0..3));
        publish(&pair.near, "up/a/t", numbers(0..700));
        publish(&pair.far, "edge.7/down/x", numbers(0..700));
        assert_eq!(centre.take_texts(700), numbers(0..700), "{over:?}");
        assert_eq!(device.take_texts(700), numbers(0..700), "{over:?}");
        for direction in ["out", "in"] {
            let all = json!({ "lag": 0, "forwarded": 700, "skipped": 0, "dead_lettered": 0 });
            await_status(&pair.api, &format!("/{direction}"), all);
        }
    }
}

#[test]
fn a_two_way_bridge_sends_nothing_back() {
    for over in ALL {
        let pair = Pair::start();
        pair.bridge(over, json!({ "out": subjects("#"), "in": subjects("#") }));
        let brokers = [&pair.near, &pair.far];
        let mut readers = brokers.map(|broker| Client::subscriber(broker, "#", 1));
        // Equal messages from both sides must not be taken for echoes either.
        for payload in ["same", "same", "last"] {
            for broker in brokers {
                Client::connect(broker, "").publish("t", payload, 1);
                readers
                    .iter_mut()
                    .for_each(|it| assert_eq!(it.take_texts(1), [payload], "{over:?}"));
            }
        }
        await_status(&pair.api, "/out/skipped", 3);
        await_status(&pair.api, "/in/skipped", if over == Over::Mqtt5 { 0 } else { 3 });
        readers.iter_mut().for_each(Client::assert_quiet);
    }
}

#[test]
fn a_ring_of_bridges_ends_where_it_began() {
    let pair = Pair::start();
    pair.bridge(Over::Amqp, json!({ "out": subjects("#") }));
    start(&Api::of(&pair.far), Over::Mqtt5.to(pair.near.mqtt, json!({ "out": subjects("#") })));
    publish(&pair.near, "t", numbers(0..10));
    let all = json!({ "lag": 0, "forwarded": 10, "skipped": 10, "dead_lettered": 0 });
    await_status(&pair.api, "/out", all);
}

#[test]
fn a_reply_that_copies_the_headers_of_its_request_crosses() {
    let pair = Pair::start();
    pair.bridge(Over::Mqtt5, json!({ "out": subjects("ask"), "in": subjects("answer") }));
    let mut worker = Client::subscriber(&pair.far, "ask", 1);
    let mut asker = Client::subscriber(&pair.near, "answer", 1);
    asker.publish("ask", "question", 1);
    let properties = worker.take().properties;
    for body in ["reply", "question"] {
        let properties = properties.clone();
        worker.publish_with(Publish { properties, ..message("answer", body, 1) });
        assert_eq!(asker.take_texts(1), [body]);
    }
}

#[test]
fn a_ring_that_changes_the_subject_each_time_ends_too() {
    let pair = Pair::start();
    pair.bridge(Over::Mqtt5, json!({ "out": { "subjects": ["#"], "add_prefix": "a/" } }));
    let back = json!({ "out": { "subjects": ["#"], "add_prefix": "b/" } });
    start(&Api::of(&pair.far), Over::Mqtt5.to(pair.near.mqtt, back));
    publish(&pair.near, "t", numbers(0..10));
    let all = json!({ "lag": 0, "forwarded": 20, "skipped": 10, "dead_lettered": 0 });
    await_status(&pair.api, "/out", all);
}

#[test]
fn two_bridges_with_no_headers_do_not_loop() {
    let pair = Pair::start();
    pair.bridge(Over::Mqtt3, json!({ "out": subjects("#") }));
    let back = Over::Mqtt3.to(pair.far.mqtt, json!({ "in": subjects("t") }));
    let other = "/api/bridges/%2F/back";
    pair.api.put(other, back).is(201);
    wait_until("both run", || pair.api.read(other)["status"]["state"] == "running");
    publish(&pair.near, "t", numbers(0..10));
    let all = json!({ "lag": 0, "forwarded": 10, "skipped": 10, "dead_lettered": 0 });
    await_status(&pair.api, "/out", all);
}

#[test]
fn mqtt_properties_and_retained_messages_cross() {
    let pair = Pair::start();
    Client::connect(&pair.far, "").publish_with(retained("down/state", "old", 1));
    pair.bridge(Over::Mqtt5, json!({ "out": subjects("up/#"), "in": subjects("down/#") }));
    let mut sent = retained("up/state", "on", 0);
    sent.properties.content_type = Some("text/plain".into());
    sent.properties.correlation_data = Some(vec![0xFF, 0].into());
    sent.properties.user_properties = vec![property("a", "1"), property("a", "2")];
    Client::connect(&pair.near, "").publish_with(sent.clone());
    await_status(&pair.api, "/out/forwarded", 1);
    await_status(&pair.api, "/in/forwarded", 1);

    let mut got = Client::subscriber(&pair.far, "up/#", 1).take();
    assert_eq!(&*got.properties.user_properties.pop().unwrap().name, "x-bridge-path");
    assert_eq!((got.retain, got.properties), (true, sent.properties));
    assert_eq!(Client::subscriber(&pair.near, "down/#", 1).take_texts(1), ["old"]);
}

#[test]
fn amqp_properties_cross_from_queue_to_queue_and_back() {
    let pair = Pair::start();
    let out = json!({ "queue": "a", "to_queue": "there" });
    pair.bridge(Over::Amqp, json!({ "out": out, "in": { "queue": "there", "to_queue": "z.z" } }));
    let mut properties = json!({
        "headers": { "n": 7, "list": [true, "x"] }, "correlation_id": "c", "reply_to": "r",
        "delivery_mode": 2, "priority": 3, "message_id": "m", "expiration": "600000", "user_id": "guest",
    });
    let sent = json!({ "routing_key": "a", "payload": "p", "properties": properties });
    pair.api.post("/api/exchanges/%2F/amq.default/publish", sent).is(200);
    await_status(&pair.api, "/in/forwarded", 1);
    properties.as_object_mut().unwrap().remove("user_id");
    let got = pair.api.read("/api/queues/%2F/z.z/messages");
    assert_has(&got["items"][0], json!({ "payload": "p", "properties": properties }));
}

#[test]
fn a_topic_is_read_from_its_start_through_a_filter() {
    let pair = Pair::start();
    pair.api.put("/api/topics/%2F/orders", json!({})).is(201);
    let mut shop = Client::connect(&pair.near, "");
    for total in ["5", "500", "7"] {
        let mut order = message("orders/new", total, 1);
        order.properties.user_properties = vec![property("total", total)];
        shop.publish_with(order);
    }
    declare(&Api::of(&pair.far), "large", json!({}));
    let out = json!({ "topic": "orders", "filter": "total > 100", "to_queue": "large" });
    pair.bridge(Over::Mqtt5, json!({ "out": out }));
    await_status(
        &pair.api,
        "/out",
        json!({ "lag": 0, "forwarded": 1, "skipped": 2, "dead_lettered": 0 }),
    );
    assert_eq!(waiting(&Api::of(&pair.far), "large"), json!(["500"]));
    pair.api.delete(BRIDGE).is(204);
    assert_eq!(pair.api.read("/api/groups/%2F"), json!([]));
}

#[test]
fn messages_larger_than_any_buffer_cross_both_ways() {
    for over in [Over::Amqp, Over::Mqtt5] {
        let pair = Pair::start();
        let out = json!({ "subjects": ["a"], "to_subject": "b" });
        pair.bridge(over, json!({ "out": out, "in": subjects("c") }));
        let large = "x".repeat(17 << 20);
        for (from, to, sent, got) in
            [(&pair.near, &pair.far, "a", "b"), (&pair.far, &pair.near, "c", "c")]
        {
            let mut reader = Client::subscriber(to, got, 1);
            publish(from, sent, vec![large.clone(), "after".into()]);
            assert!(reader.take_texts(2) == [large.as_str(), "after"]);
        }
    }
}

#[test]
fn tls_verifies_the_other_broker_and_logs_in_by_certificate() {
    let (authority, near) = (Authority::new(), Broker::start());
    let far = authority.broker(&["--tls-client-ca", &authority.path("ca.crt")]);
    let (api, root) = (Api::of(&near), Api::root(&far));
    root.user("edge", "");
    root.permit("edge", "%2F", ".*");
    declare(&root, "q", json!({}));
    let own = authority.issue(&named("edge"));
    let ca = |authority: &Authority| std::fs::read_to_string(authority.path("ca.crt")).unwrap();
    for (scheme, listener) in [("amqps", "amqp-tls"), ("mqtts", "mqtt-tls")] {
        let mut definition = json!({
            "remote": format!("{scheme}://{}", far.address(listener)),
            "tls": { "ca": ca(&Authority::new()), "cert": own.certificate, "key": own.key },
            "out": { "queue": "q", "to_queue": "q" },
        });
        assert!(api.put(BRIDGE, definition.clone()).status < 300);
        await_error(&api, "certificate");
        assert!(!api.get(BRIDGE).text.contains("PRIVATE"));
        definition["tls"] =
            json!({ "ca": format!("\u{feff}{}", ca(&authority)), "cert": own.certificate });
        start(&api, definition);
        api.publish("q", scheme);
        await_status(&api, "/out/lag", 0);
    }
    assert_eq!(waiting(&root, "q"), json!(["amqps", "mqtts"]));
}
