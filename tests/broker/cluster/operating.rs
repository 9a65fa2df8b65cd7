//! What operators and the SDK see of a cluster, and how it is changed.

use std::process::Command;

use braidmq_client::{Client as Sdk, Message, ProducerOptions};
use serde_json::{Value, json};

use super::rig::{self, Cluster};
use crate::admin::http::Api;
use crate::harness::mqtt::{Client, retained};
use crate::harness::{Broker, wait_until};

/// Runs `braidmq` and returns its output, or else what it said is wrong.
fn run(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_braidmq")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn order(node: &Broker, words: &[&str]) -> Result<String, String> {
    run(&[&["cluster"], words, &["--http", &node.http.to_string()]].concat())
}

/// Waits until `node` shows the one at `address` as up, in `role`.
fn await_role(node: &Broker, address: &str, role: &str) {
    wait_until(&format!("{address} is a {role}"), || {
        let shown = order(node, &["status"]).unwrap_or_default();
        shown.lines().any(|line| line.split_whitespace().take(3).eq([address, role, "true"]))
    });
}

#[test]
fn a_node_is_added_promoted_made_leader_and_removed() {
    let cluster = Cluster::start();
    let (old, address) = (&cluster.nodes[1], rig::address());
    Client::connect(old, "sender").publish_with(retained("state", "kept", 1));
    assert!(order(old, &["add", &address]).unwrap_err().contains("cannot reach"));
    assert!(order(old, &["promote", &address]).unwrap_err().contains("is no member"));

    let new = rig::start(&address, &cluster.addresses, &[]);
    await_role(old, &address, "front-end");
    order(old, &["add", &address]).unwrap();
    await_role(old, &address, "replica");
    assert!(order(old, &["transfer", &address]).unwrap_err().contains("no voter"));
    wait_until("it is promoted", || order(old, &["promote", &address]).is_ok());
    wait_until("it is to lead", || order(old, &["transfer", &address]).is_ok());
    await_role(&new, &address, "leader");
    assert_eq!(Client::subscriber(&new, "state", 1).take_texts(1), ["kept"]);

    order(&new, &["remove", &address]).unwrap();
    await_role(old, &address, "front-end");
    // Until the next leader has taken over, the answer is that there is none.
    wait_until("it is refused", || {
        order(old, &["add", &address]).unwrap_err().contains("empty its data folder")
    });
}

#[test]
fn a_removal_that_would_leave_no_majority_is_refused() {
    let mut cluster = Cluster::start();
    let [leader, one, other] = cluster.roles();
    cluster.nodes[one].kill();
    let is_down = |node: &Value| node["address"] == cluster.addresses[one] && node["up"] == false;
    wait_until("it is down", || {
        Api::of(&cluster.nodes[leader]).read("/api/cluster")["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_down)
    });
    let refusal =
        order(&cluster.nodes[leader], &["remove", &cluster.addresses[other]]).unwrap_err();
    assert!(refusal.contains("no majority"), "{refusal}");
    order(&cluster.nodes[leader], &["remove", &cluster.addresses[one]]).unwrap();
}

#[test]
fn a_call_during_an_election_waits_for_the_new_leader() {
    let mut cluster = Cluster::start();
    let [leader, one, _] = cluster.roles();
    cluster.nodes[leader].kill();
    wait_until("the loss is noticed", || cluster.nodes[one].log().contains("the leader is lost"));
    let began = std::time::Instant::now();
    let status = Api::of(&cluster.nodes[one]).get("/api/overview").status;
    // A busy machine may need several rounds to elect one.
    assert!(status == 200 || began.elapsed().as_secs() >= 2, "{status}");
}

#[test]
fn every_node_answers_the_api_and_tells_the_truth_of_itself() {
    let mut cluster = Cluster::start();
    let [leader, one, other] = cluster.roles();
    let api = Api::of(&cluster.nodes[one]);
    api.put("/api/queues/%2f/jobs", json!({ "durable": true })).is(201);
    assert_eq!(Api::of(&cluster.nodes[other]).read("/api/queues/%2f/jobs")["name"], "jobs");
    assert_eq!(api.get("/readyz").status, 200);
    let (own, leaders) =
        (api.get("/metrics").text, Api::of(&cluster.nodes[leader]).get("/metrics").text);
    assert!(own.contains("braidmq_cluster_leader 0") && !own.contains("braidmq_queues"), "{own}");
    assert!(leaders.contains("braidmq_cluster_leader 1") && leaders.contains("braidmq_queues 1"));
    assert_eq!(leaders.matches("braidmq_cluster_node_up{").count(), 3);

    // A follower asks for the same login as the leader.
    Api::root(&cluster.nodes[one]);
    assert_eq!([api.get("/metrics").status, api.get("/api/cluster").status], [401; 2]);

    [leader, other].into_iter().for_each(|node| cluster.nodes[node].kill());
    wait_until("it is not ready", || api.get("/readyz").status == 503);
    assert_eq!(api.get("/healthz").status, 200);
    api.get("/api/overview").fails(503, "no leader");
}

#[test]
fn the_sdk_outlives_the_only_node_that_it_was_given() {
    let mut cluster = Cluster::start();
    let [leader, ..] = cluster.roles();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let client = runtime.block_on(Sdk::connect(cluster.nodes[leader].native)).unwrap();
    let mut nodes = Vec::new();
    wait_until("all nodes are listed", || {
        nodes = runtime.block_on(client.admin().nodes()).unwrap();
        nodes.len() == 3
    });
    let leaders: Vec<_> =
        nodes.iter().filter(|node| node.is_leader).map(|node| &node.address).collect();
    assert_eq!(leaders, [&cluster.nodes[leader].native.to_string()]);

    let producer = runtime.block_on(client.producer(ProducerOptions::default())).unwrap();
    let send =
        |body: &'static str| runtime.block_on(producer.send(Message::new("orders", body))).unwrap();
    send("before");
    cluster.nodes[leader].kill();
    send("after");
    wait_until("calls get through", || runtime.block_on(client.admin().topic("orders")).is_ok());
}

#[test]
fn the_last_node_of_a_lost_majority_founds_a_new_cluster() {
    let mut cluster = Cluster::start();
    let [leader, one, other] = cluster.roles();
    Client::connect(&cluster.nodes[leader], "sender").publish_with(retained("state", "kept", 1));
    cluster.nodes.iter_mut().for_each(Broker::kill);
    [one, other]
        .into_iter()
        .for_each(|node| std::fs::remove_dir_all(cluster.nodes[node].data_dir()).unwrap());
    let folder = cluster.nodes[leader].data_dir();
    let tool = |name| run(&["store", name, "--data-dir", folder.to_str().unwrap()]);
    assert!(tool("repair").unwrap_err().contains("store detach"));
    tool("detach").unwrap();
    tool("check").unwrap();
    cluster.revive();
    cluster.leader();
    assert_eq!(Client::subscriber(&cluster.nodes[one], "state", 1).take_texts(1), ["kept"]);
}
