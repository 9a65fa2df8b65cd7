//! `$SYS`: statistics, connects and disconnects.

use std::collections::HashMap;

use serde_json::Value;

use super::{RESTARTS, park};
use crate::harness::Broker;
use crate::harness::mqtt::*;

#[test]
fn a_new_subscriber_gets_the_statistics_under_mosquittos_names() {
    let broker = Broker::start();
    park(&broker, lasting("away", 600), "t", 1);
    let mut client = Client::connect(&broker, "c");
    client.publish_with(retained("t", "kept", 1));
    client.subscribe("$share/g/u", 0);
    client.subscribe("$SYS/broker/#", 0);
    let mut expected = HashMap::from([
        ("version", concat!("BraidMQ version ", env!("CARGO_PKG_VERSION"))),
        ("clients/connected", "1"),
        ("clients/disconnected", "1"),
        ("clients/total", "2"),
        ("publish/messages/received", "1"),
        ("retained messages/count", "1"),
        ("subscriptions/count", "3"),
        ("shared_subscriptions/count", "1"),
        ("store/messages/count", "2"),
        ("clients/expired", "0"),
        ("publish/bytes/sent", "0"),
        ("load/publish/sent/15min", "0.00"),
    ]);
    while !expected.is_empty() {
        let got = client.take();
        if let Some(value) = expected.remove(got.topic_name.strip_prefix("$SYS/broker/").unwrap()) {
            assert_eq!((text(&got), got.retain), (value, true), "{}", got.topic_name);
        }
    }
}

#[test]
fn the_statistics_are_published_again_as_time_passes() {
    let broker = Broker::start();
    let mut client = Client::subscriber(&broker, "$SYS/broker/clients/connected", 0);
    assert_eq!(text(&client.take()), "1");
    let _other = Client::connect(&broker, "other");
    while text(&client.take()) != "2" {}
}

#[test]
fn expired_sessions_and_the_load_are_counted() {
    let broker = Broker::start();
    park(&broker, lasting("brief", 1), "t", 1);
    Client::connect(&broker, "clean").leave();
    let mut expired = Client::subscriber(&broker, "$SYS/broker/clients/expired", 0);
    let mut load = Client::subscriber(&broker, "$SYS/broker/load/connections/1min", 0);
    let mut counts = std::iter::repeat_with(|| text(&expired.take()).to_owned());
    assert_eq!(counts.find(|count| count != "0").unwrap(), "1");
    while text(&load.take()).parse::<f64>().unwrap() == 0.0 {}
}

#[test]
fn connects_and_disconnects_are_published_with_the_reason() {
    let broker = Broker::start();
    let mut watcher = Client::connect(&broker, "watcher");
    let client_id = "a\"b";
    watcher.subscribe(&format!("$SYS/events/+/{client_id}"), 1);
    let mut assert_event = |event: &str, reason: Option<&str>| {
        let got = watcher.take();
        assert_eq!(*got.topic_name, format!("$SYS/events/{event}/{client_id}"));
        let body: Value = serde_json::from_slice(&got.payload).unwrap();
        let fields = ["event", "client_id", "reason"].map(|name| body[name].as_str());
        assert_eq!(fields, [Some(event), Some(client_id), reason]);
    };
    let _first = Client::connect(&broker, client_id);
    assert_event("connected", None);
    Client::connect(&broker, client_id).leave();
    assert_event("disconnected", Some("taken over"));
    assert_event("connected", None);
    assert_event("disconnected", Some("the client disconnected"));
    drop(Client::connect(&broker, client_id));
    assert_event("connected", None);
    assert_event("disconnected", Some("the connection was lost"));
}

#[test]
fn a_client_id_with_wildcards_still_makes_a_valid_topic() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "$SYS/events/connected/#", 1);
    let _client = Client::connect(&broker, "a+#");
    assert_eq!(&*watcher.take().topic_name, "$SYS/events/connected/a%2B%23");
}

#[test]
fn a_stop_or_a_crash_counts_as_one_disconnect() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("watcher", 600), "$SYS/events/disconnected/device", 1);
        let _device = Client::resume(&broker, "device");
        restart(&mut broker);
        let mut watcher = Client::resume(&broker, "watcher");
        let body: Value = serde_json::from_slice(&watcher.take().payload).unwrap();
        assert_eq!(body["reason"], "the broker went down");
        watcher.assert_quiet();
    }
}

/// MQTT 5: 4.7.2-1
#[test]
fn a_leading_wildcard_gets_none_of_the_brokers_own_traffic() {
    let broker = Broker::start();
    let mut all = ["#", "+/#", "$share/g/#"].map(|filter| Client::subscriber(&broker, filter, 1));
    let mut watcher = Client::subscriber(&broker, "$SYS/events/#", 1);
    let mut other = Client::connect(&broker, "other");
    other.publish("$delayed/600/t", "later", 1);
    other.leave();
    assert_eq!(watcher.take_texts(2).len(), 2);
    all.iter_mut().for_each(Client::assert_quiet);
}
