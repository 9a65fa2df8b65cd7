//! Links that are cut, and brokers that die.

use serde_json::json;

use super::rig::*;
use crate::cluster::rig::Cluster;

#[test]
fn what_the_other_side_has_not_confirmed_is_sent_again_in_order() {
    for over in ALL {
        let mut pair = Pair::start();
        let link = Link::to(over.listener(&pair.far));
        Client::resume(&pair.far, "reader").subscribe("t", 1);
        start(&pair.api, over.to(link.0.address, json!({ "out": subjects("t") })));
        publish(&pair.near, "t", numbers(0..300));
        await_status(&pair.api, "/out/lag", 0);

        link.0.mute();
        publish(&pair.near, "t", numbers(300..600));
        assert_eq!(pair.api.read(BRIDGE)["status"]["out"]["lag"], 300);
        pair.far.kill();
        await_status(&pair.api, "/state", "connecting");
        publish(&pair.near, "t", numbers(600..900));
        pair.near.kill();
        pair.near.restart();
        pair.far.restart();
        link.0.cut(over.listener(&pair.far));
        publish(&pair.near, "t", numbers(900..1200));
        link.0.cut(over.listener(&pair.far));
        assert_arrive(&mut Client::resume(&pair.far, "reader"), 1200);
        await_status(&Api::of(&pair.near), "/out/lag", 0);
    }
}

#[test]
fn what_this_broker_has_not_synced_is_fetched_again_in_order() {
    for over in ALL {
        let mut pair = Pair::start();
        let link = Link::to(over.listener(&pair.far));
        Client::resume(&pair.near, "reader").subscribe("t", 1);
        start(&pair.api, over.to(link.0.address, json!({ "in": subjects("t"), "window": 50 })));
        publish(&pair.far, "t", numbers(0..500));
        pair.near.kill();
        publish(&pair.far, "t", numbers(500..1000));
        pair.near.restart();
        publish(&pair.far, "t", numbers(1000..1500));
        link.0.cut(over.listener(&pair.far));
        assert_arrive(&mut Client::resume(&pair.near, "reader"), 1500);
    }
}

#[test]
fn a_standby_takes_over() {
    let (mut pair, standby) = (Pair::start(), Broker::start());
    let remote = [&pair.far, &standby].map(|broker| format!("amqp://{}", broker.amqp));
    start(&pair.api, json!({ "remote": remote, "out": subjects("t") }));
    await_status(&pair.api, "/remote", remote[0].as_str());
    let mut reader = Client::subscriber(&standby, "t", 1);
    pair.far.kill();
    publish(&pair.near, "t", numbers(0..100));
    assert_arrive(&mut reader, 100);
    assert_has(
        &await_status(&pair.api, "/state", "running"),
        json!({ "remote": remote[1], "connects": 2 }),
    );
}

#[test]
fn a_pause_or_a_stop_sends_nothing_twice() {
    // A bridge that ends waits only a second for its last confirms.
    let mut pair = Pair::with_far(Broker::start_unsynced());
    pair.bridge(Over::Amqp, json!({ "out": subjects("t") }));
    let mut reader = Client::subscriber(&pair.far, "t", 1);
    publish(&pair.near, "t", numbers(0..500));
    pair.api.post(&format!("{BRIDGE}/pause"), json!({})).is(204);
    let paused = pair.api.read(BRIDGE)["status"].take();
    assert_has(&paused, json!({ "state": "paused", "remote": null }));
    publish(&pair.near, "t", numbers(500..1000));
    assert_eq!(pair.api.read(BRIDGE)["status"]["out"]["forwarded"], paused["out"]["forwarded"]);
    pair.api.post(&format!("{BRIDGE}/resume"), json!({})).is(204);
    assert_eq!(reader.take_texts(1), ["0"]);
    pair.near.restart();
    assert_eq!(reader.take_texts(999), numbers(1..1000));
}

#[test]
fn a_cluster_runs_a_bridge_once_and_the_next_leader_takes_it_over() {
    let (mut cluster, far) = (Cluster::start(), Broker::start());
    let [leader, follower, _] = cluster.roles();
    let api = Api::of(&cluster.nodes[follower]);
    let both = json!({ "out": subjects("up"), "in": subjects("down") });
    start(&api, Over::Amqp.to(far.amqp, both));
    assert_eq!(Api::of(&far).read("/api/connections").as_array().unwrap().len(), 2);
    Client::resume(&cluster.nodes[follower], "device").subscribe("down", 1);
    let mut centre = Client::subscriber(&far, "up", 1);
    publish(&far, "down", numbers(0..500));
    publish(&cluster.nodes[follower], "up", numbers(0..500));
    cluster.nodes[leader].kill();
    publish(&far, "down", numbers(500..1000));
    let node = cluster.leader();
    publish(&cluster.nodes[node], "up", numbers(500..1000));
    assert_arrive(&mut centre, 1000);
    assert_arrive(&mut Client::resume(&cluster.nodes[node], "device"), 1000);
    await_status(&api, "/out/lag", 0);
}
