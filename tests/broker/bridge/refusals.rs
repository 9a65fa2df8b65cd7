//! Messages that one side will not take, for now or for good.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::mock::{Answer, Mock, PACKET_BYTES};
use super::rig::*;
use crate::harness::mqtt::property;

/// Sends `bad` amid others to a mock, and checks that it alone becomes a dead letter.
fn assert_set_aside(bad: &str, answer: fn() -> Answer, words: &str) {
    let mock = Mock::start(&[], move |it| if it == "bad" { answer() } else { Answer::Puback(0) });
    let near = Broker::start();
    let api = Api::of(&near);
    start(&api, Over::Mqtt5.to(mock.address, json!({ "out": subjects("#") })));
    publish(&near, "a/b", [numbers(0..5), vec![bad.into()], numbers(5..60)].concat());
    assert_dead(&api, "bad", "a/b", words);
    assert_eq!(await_status(&api, "/out/lag", 0)["out"]["dead_lettered"], 1);
    let taken = mock.taken();
    assert!(numbers(0..60).iter().all(|number| taken.contains(number)), "{taken:?}");
}

#[test]
fn a_forbidden_message_is_a_dead_letter() {
    assert_set_aside("bad", || Answer::Puback(0x87), "0x87, not authorized");
}

#[test]
fn a_message_over_the_maximum_packet_size_is_a_dead_letter() {
    assert_set_aside(&"bad".repeat(PACKET_BYTES), || Answer::HangUp, "takes 4096 bytes");
}

#[test]
fn a_message_that_is_turned_away_for_ever_is_a_dead_letter() {
    assert_set_aside("bad", || Answer::Puback(0x80), "while others were taken");
}

#[test]
fn a_message_that_ends_the_connection_is_a_dead_letter() {
    assert_set_aside("bad", || Answer::Disconnect(0x95), "0x95, too large");
    assert_set_aside("bad", || Answer::HangUp, "while others were taken");
}

#[test]
fn a_refusal_of_everything_waits_unless_patience_is_limited() {
    let (mock, near) = (Mock::start(&[], |_| Answer::Puback(0x97)), Broker::start());
    let (api, mut definition) = (Api::of(&near), json!({ "out": subjects("#") }));
    start(&api, Over::Mqtt5.to(mock.address, definition.clone()));
    publish(&near, "t", numbers(0..3));
    assert_eq!(await_status(&api, "/state", "blocked")["out"]["lag"], 3);
    await_error(&api, "quota exceeded");
    definition["give_up_after_ms"] = 20.into();
    api.put(BRIDGE, Over::Mqtt5.to(mock.address, definition)).is(204);
    assert_eq!(Vec::from_iter(dead_letters(&api, 3).into_iter().map(|it| it.0)), numbers(0..3));
}

#[test]
fn what_is_no_valid_message_here_is_a_dead_letter_and_is_acknowledged_in_turn() {
    let three = b"\x32\x07\0\x01t\0\x01\0a\x32\x07\0\x01\x07\0\x02\0b\x32\x07\0\x01t\0\x03\0c";
    let (mock, near) = (Mock::start(three, |_| Answer::HangUp), Broker::start());
    let (api, mut reader) = (Api::of(&near), Client::subscriber(&near, "t", 1));
    start(&api, Over::Mqtt5.to(mock.address, json!({ "in": subjects("#") })));
    assert_eq!(reader.take_texts(2), ["a", "c"]);
    assert_dead(&api, "b", "\u{7}", "control character");
    wait_until("all are acknowledged", || mock.taken() == ["PUBACK 1", "PUBACK 2", "PUBACK 3"]);
}

#[test]
fn skipped_messages_behind_one_that_waits_are_not_gathered_without_bound() {
    const COUNT: usize = 130_000;
    let wanted = b"\x32\x0d\0\x01t\0\x01\x07\x26\0\x01a\0\x01b";
    let greeting = [wanted.to_vec(), b"\x30\x08\0\x01t\0skip".repeat(COUNT)].concat().leak();
    let (mock, near) = (Mock::start(greeting, |_| Answer::HangUp), Broker::start());
    let api = Api::of(&near);
    declare(&api, "q", json!({ "x-max-length": 0, "x-overflow": "reject-publish" }));
    let inward = json!({ "subjects": ["t"], "to_queue": "q", "filter": "a = 'b'" });
    api.put(BRIDGE, Over::Mqtt5.to(mock.address, json!({ "in": inward }))).is(201);
    let lag = || api.read(BRIDGE)["status"]["in"]["lag"].as_u64().unwrap();
    wait_until("it holds all that it may", || lag() >= 1 << 16);
    std::thread::sleep(Duration::from_millis(500));
    assert!(lag() < COUNT as u64);
}

#[test]
fn hang_ups_that_pass_during_a_pause_keep_the_order() {
    // It recovers a while after its fourth hang-up on the first message.
    let hang_ups = Mutex::new(Vec::<Instant>::new());
    let mock = Mock::start(&[], move |payload| {
        let mut times = hang_ups.lock().unwrap();
        let is_late = times.get(3).is_some_and(|at| at.elapsed() > Duration::from_millis(700));
        times.extend((payload == "0").then(Instant::now));
        if is_late || times.len() > 4 { Answer::Puback(0) } else { Answer::HangUp }
    });
    let near = Broker::start();
    let api = Api::of(&near);
    start(&api, Over::Mqtt5.to(mock.address, json!({ "out": subjects("t") })));
    publish(&near, "t", numbers(0..5));
    await_status(&api, "/out/forwarded", 5);
    assert_eq!(mock.taken(), numbers(0..5));
}

#[test]
fn a_limit_that_closes_the_channel_is_waited_for() {
    let pair = Pair::start();
    let (far, limit) = (Api::of(&pair.far), "/api/vhost-limits/%2F/max-byte-rate");
    pair.bridge(Over::Amqp, json!({ "out": { "subjects": ["t"], "to_queue": "q" } }));
    far.put(limit, json!({ "value": 1, "excess": "refuse" })).is(204);
    publish(&pair.near, "t", vec!["x".repeat(100); 5]);
    await_error(&pair.api, "max-byte-rate");
    let connects = || pair.api.read(BRIDGE)["status"]["connects"].as_u64().unwrap();
    wait_until("it has tried four times", || connects() >= 4);
    far.delete(limit).is(204);
    assert_eq!(await_status(&pair.api, "/out/lag", 0)["out"]["forwarded"], 5);
    dead_letters(&pair.api, 0);
}

fn bind(api: &Api, exchange: &str, queue: &str, binding: Value) {
    api.post(&format!("/api/bindings/%2F/e/{exchange}/q/{queue}"), binding).is(201);
}

#[test]
fn exactly_the_messages_with_no_route_are_dead_letters() {
    let pair = Pair::start();
    let far = Api::of(&pair.far);
    declare(&far, "q", json!({}));
    bind(&far, "amq.direct", "q", json!({ "routing_key": "known" }));
    pair.bridge(Over::Amqp, json!({ "out": { "subjects": ["#"], "to_exchange": "amq.direct" } }));
    let key = |number: usize| if number % 10 == 7 { "lost" } else { "known" };
    let all = (0..300).map(|number| message(key(number), number.to_string(), 1));
    Client::connect(&pair.near, "").publish_all(all);
    let dead = dead_letters(&pair.api, 30);
    let lost = (7..300).step_by(10).map(|number| number.to_string());
    assert!(dead.iter().map(|it| it.0.clone()).eq(lost), "{dead:?}");
    assert!(dead[0].1["x-bridge-reason"].to_string().contains("NO_ROUTE"));
    await_status(&pair.api, "/out/forwarded", 270);
}

#[test]
fn a_message_that_closes_the_channel_or_is_always_nacked_is_a_dead_letter() {
    for (header, words) in [("x-mqtt-qos", "406"), ("kind", "basic.nack")] {
        let pair = Pair::start();
        let far = Api::of(&pair.far);
        declare(&far, "good", json!({}));
        declare(&far, "bad", json!({ "x-max-length": 0, "x-overflow": "reject-publish" }));
        for queue in ["good", "bad"] {
            bind(&far, "amq.headers", queue, json!({ "arguments": { "kind": queue } }));
        }
        pair.bridge(
            Over::Amqp,
            json!({ "out": { "subjects": ["#"], "to_exchange": "amq.headers" } }),
        );
        let all = (0..60).map(|number| {
            let mut publish = message("t", number.to_string(), 1);
            let own = if number == 3 { property(header, "bad") } else { property("kind", "good") };
            publish.properties.user_properties = vec![own];
            publish
        });
        Client::connect(&pair.near, "").publish_all(all);
        assert_dead(&pair.api, "3", "t", words);
        await_status(&pair.api, "/out/forwarded", 59);
    }
}

#[test]
fn a_full_queue_on_either_side_is_waited_for() {
    let pair = Pair::start();
    let cases = [(Over::Amqp, "out"), (Over::Mqtt5, "out"), (Over::Amqp, "in")];
    for (number, (over, direction)) in cases.into_iter().enumerate() {
        let (from, to) =
            if direction == "out" { (&pair.near, &pair.far) } else { (&pair.far, &pair.near) };
        let (queue, api) = (format!("q{number}"), Api::of(to));
        declare(&api, &queue, json!({ "x-max-length": 5, "x-overflow": "reject-publish" }));
        pair.bridge(
            over,
            json!({ direction: { "subjects": ["t"], "to_queue": queue }, "window": 1 }),
        );
        publish(from, "t", numbers(0..30));
        let status = await_status(&pair.api, "/state", "blocked");
        assert_eq!(waiting(&api, &queue), json!(numbers(0..5)), "{status}");
        let mut reader = Client::subscriber(to, &format!("$queue/{queue}"), 1);
        assert_eq!(reader.take_texts(30), numbers(0..30));
        await_status(&pair.api, &format!("/{direction}/lag"), 0);
    }
    dead_letters(&pair.api, 0);
}

#[test]
fn a_queue_that_is_deleted_is_declared_again() {
    let pair = Pair::start();
    let far = Api::of(&pair.far);
    pair.bridge(Over::Amqp, json!({ "out": { "subjects": ["t"], "to_queue": "q" } }));
    far.delete("/api/queues/%2F/q").is(204);
    publish(&pair.near, "t", numbers(0..20));
    await_status(&pair.api, "/out/forwarded", 20);
    assert_eq!(waiting(&far, "q"), json!(numbers(0..20)));

    pair.api.delete("/api/queues/%2F/bridge.b").is(204);
    await_status(&pair.api, "/connects", 3);
    publish(&pair.near, "t", numbers(20..21));
    await_status(&pair.api, "/out/forwarded", 21);
}
