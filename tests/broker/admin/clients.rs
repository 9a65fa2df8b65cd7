//! Connections, channels, consumers and sessions.

use mqtt_proto::v5::{Connect, LastWill};
use serde_json::json;

use super::http::*;
use crate::amqp::client::run;
use crate::harness::Broker;
use crate::harness::mqtt::{Client, as_user, lasting};

#[test]
fn a_connection_shows_its_channels_and_consumers_and_closing_it_returns_its_messages() {
    run(async |broker, client| {
        let api = Api::of(broker);
        client.queue("q", &[]).await;
        client.send("q", "a b").await;
        client.prefetch(1).await;
        let _consumer = client.consume("q", &[]).await;
        client.count("q").await;

        let connections = api.read("/api/connections");
        assert_eq!(connections.as_array().unwrap().len(), 1);
        let shown = json!({
            "protocol": "AMQP 0-9-1",
            "user": "guest",
            "peer_host": "127.0.0.1",
            "channels": 1,
        });
        assert_has(&connections[0], shown);
        assert_eq!(connections[0]["client_properties"]["platform"], "rust");
        let path = format!("/api/connections/{}", connections[0]["name"].as_str().unwrap());
        let channel = &api.read(&format!("{path}/channels"))[0];
        assert_has(
            channel,
            json!({ "prefetch_count": 1, "messages_unacknowledged": 1, "consumer_count": 1 }),
        );
        let name = channel["name"].as_str().unwrap().replace(' ', "%20");
        assert_eq!(&api.read(&format!("/api/channels/{name}")), channel);
        assert_eq!(
            api.column("/api/consumers/%2F", "queue"),
            json!([{ "name": "q", "vhost": "/" }])
        );

        for status in [204, 404] {
            api.delete(&path).is(status);
        }
        assert_has(&api.read("/api/queues/%2F/q"), json!({ "messages_ready": 2, "consumers": 0 }));
        assert!(client.inspect("q").await.is_err());
    });
}

#[test]
fn a_session_shows_its_backlog_and_ends_without_its_will() {
    let mut broker = Broker::start();
    let (api, path) = (Api::of(&broker), "/api/sessions/%2F/device");
    let mut device = Client::resume(&broker, "device");
    device.subscribe("t/#", 1);
    device.leave();
    let mut other = Client::subscriber(&broker, "will", 1);
    other.publish("t/1", "m", 1);
    let session = api.read(path);
    assert_has(&session, json!({ "connected": false, "messages_ready": 1, "expiry_s": 3600 }));
    assert_has(&session["subscriptions"][0], json!({ "filter": "t/#", "qos": 1 }));

    let will = LastWill::new(mqtt_proto::QoS::Level1, "will".try_into().unwrap(), "gone".into());
    let mut device =
        Client::with(&broker, Connect { last_will: Some(will), ..lasting("device", 3600) });
    api.delete(path).is(204);
    while device.frame().is_some() {}
    other.assert_quiet();
    broker.kill();
    broker.restart();
    Api::of(&broker).get(path).is(404);
}

#[test]
fn only_an_administrator_ends_what_is_another_users() {
    let broker = Broker::start();
    let root = Api::root(&broker);
    let (ann, watcher) = (root.user("ann", "management"), root.user("watcher", "monitoring"));
    for user in ["ann", "watcher"] {
        root.permit(user, "%2F", ".*");
    }
    let _clients = ["ann", "root"].map(|user| {
        Client::with(&broker, as_user(user, &format!("{user}-secret"), lasting(user, 60)))
    });
    for list in ["/api/connections", "/api/sessions"] {
        assert_eq!(ann.column(list, "user"), json!(["ann"]));
        assert_eq!(watcher.column(&format!("{list}?sort=user"), "user"), json!(["ann", "root"]));
    }
    let name = root.column("/api/connections?sort=user", "name")[1].as_str().unwrap().to_owned();
    for path in [format!("/api/connections/{name}"), "/api/sessions/%2F/root".into()] {
        ann.delete(&path).is(404);
        watcher.delete(&path).fails(403, "another user's");
        root.delete(&path).is(204);
    }
    ann.delete("/api/sessions/%2F/ann").is(204);
}
