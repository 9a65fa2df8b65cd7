//! A node that is damaged, far behind or asleep does no harm, and is made whole.

use std::fs;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;

use super::failover::{assert_messages, leave_messages};
use super::rig::Cluster;
use crate::admin::http::Api;
use crate::harness::mqtt::{Client, lasting, message, retained, socket};
use crate::harness::wait_until;
use crate::storage::tools::{dump, files, spoil};

/// Publishes what nobody keeps for long, until the leader has let go of the log so far.
fn pass_the_kept_log(cluster: &Cluster, leader: usize) {
    let node = &cluster.nodes[leader];
    // Only a purge changes this file while there is one leader and one segment.
    let memo = || fs::read(node.data_dir().join("raft")).unwrap();
    let mut sender = Client::connect(node, "filler");
    for _ in 0..2 {
        let before = memo();
        wait_until("the log is purged", || {
            sender.publish_with(retained("filler", "x", 1));
            memo() != before
        });
    }
}

/// Leaves a message that the nodes other than the one returned, which has stopped, have on disk alone.
fn leave_victim(cluster: &mut Cluster) -> usize {
    let leader = cluster.leader();
    leave_messages(cluster, leader, 0);
    Client::connect(&cluster.nodes[leader], "sender").publish("cmd", "the-victim", 1);
    pass_the_kept_log(cluster, leader);
    cluster.nodes[leader].stop();
    leader
}

#[test]
fn a_message_that_is_damaged_on_the_leader_comes_from_another_node() {
    let mut cluster = Cluster::start_with(&["--cluster-kept-log", "0"]);
    leave_victim(&mut cluster);
    cluster.revive();
    let leader = cluster.leader();
    spoil(&cluster.nodes[leader].data_dir(), "the-victim");
    assert_eq!(Client::resume(&cluster.nodes[leader], "device").take_texts(1), ["the-victim"]);
    cluster.nodes[leader].wait_for_log("1 of 1 damaged messages came from other nodes");
}

#[test]
fn a_damaged_message_waits_for_the_one_node_that_has_it() {
    let mut cluster = Cluster::start_with(&["--cluster-kept-log", "0"]);
    let holder = leave_victim(&mut cluster);
    let leader = cluster.leader();
    for node in (0..3).filter(|&node| node != holder) {
        spoil(&cluster.nodes[node].data_dir(), "the-victim");
    }
    let mut device = Client::resume(&cluster.nodes[leader], "device");
    cluster.nodes[leader].wait_for_log("fails its checksum");
    cluster.revive();
    assert_eq!(device.take_texts(1), ["the-victim"]);
}

#[test]
fn damage_does_not_spread_by_a_snapshot() {
    let mut cluster = Cluster::start_with(&["--cluster-kept-log", "0"]);
    leave_victim(&mut cluster);
    cluster.revive();
    let [damaged, empty, _] = cluster.roles();
    // Damage after its last checkpoint would end the node, and so the majority.
    let folder = cluster.nodes[damaged].data_dir();
    let checkpoints =
        || ["checkpoint-a", "checkpoint-b"].map(|name| fs::read(folder.join(name)).ok());
    let before = checkpoints();
    Client::resume(&cluster.nodes[damaged], "a-change-to-save");
    wait_until("there is a new checkpoint", || checkpoints() != before);
    spoil(&folder, "the-victim");
    cluster.nodes[empty].kill();
    fs::remove_dir_all(cluster.nodes[empty].data_dir()).unwrap();
    cluster.revive();
    cluster.nodes[damaged].wait_for_log("has found this node's data damaged");
    cluster.nodes[empty].wait_for_log("installed a snapshot");
    cluster.nodes[empty].stop();
    let held = dump(&cluster.nodes[empty].data_dir());
    assert!(held.iter().any(|(_, body)| body == "the-victim"), "{held:?}");
}

#[test]
fn a_leader_that_has_lost_a_page_of_an_index_leaves_its_entries_to_the_others() {
    const COUNT: usize = 34_000;
    let mut cluster = Cluster::start();
    let leader = cluster.leader();
    leave_messages(&cluster, leader, COUNT);
    cluster.nodes[leader].stop();
    cluster.revive();
    let leader = cluster.leader();
    let pages = || files(&cluster.nodes[leader].data_dir(), "pages-");
    wait_until("both copies of a page are written", || {
        pages().iter().filter(|path| path.metadata().unwrap().len() > 0).count() >= 2
    });
    for path in pages() {
        let file = fs::OpenOptions::new().write(true).open(path).unwrap();
        file.write_all_at(b"not what it was", 0).unwrap();
    }
    let mut device = Client::over(socket(cluster.nodes[leader].mqtt));
    device.send(lasting("device", 3600));
    wait_until("the leader stops", || !cluster.nodes[leader].is_running());
    cluster.nodes[leader].wait_for_log("other nodes have those entries");
    let heir = cluster.leader();
    assert_eq!(Client::resume(&cluster.nodes[heir], "device").take_texts(2), ["0", "1"]);
}

#[test]
fn a_follower_that_is_far_behind_gets_a_snapshot() {
    let mut cluster = Cluster::start_with(&["--cluster-kept-log", "0"]);
    let [leader, behind, other] = cluster.roles();
    cluster.nodes[behind].kill();
    leave_messages(&cluster, leader, 100);
    wait_until("the log that it lacks is purged", || {
        let status = Api::of(&cluster.nodes[leader]).read("/api/cluster");
        let mut nodes = status["nodes"].as_array().unwrap().iter();
        nodes
            .any(|node| node["address"] == cluster.addresses[behind] && node["lag_bytes"].is_null())
    });
    cluster.revive();
    cluster.nodes[behind].wait_for_log("installed a snapshot");
    // From here on nothing is acknowledged without it. In the end it alone has all, and must lead.
    cluster.nodes[other].kill();
    Client::connect(&cluster.nodes[leader], "sender").publish("cmd", "100", 1);
    cluster.nodes[leader].kill();
    cluster.nodes[other].restart();
    assert_eq!(cluster.leader(), behind);
    assert_messages(&cluster, behind, 101);
}

#[test]
fn a_paused_leader_acknowledges_nothing_once_another_is_elected() {
    let mut cluster = Cluster::start();
    let [leader, one, other] = cluster.roles();
    leave_messages(&cluster, leader, 3);
    let mut sender = Client::connect(&cluster.nodes[leader], "sender");
    cluster.nodes[leader].notify(Signal::STOP);
    sender.send(message("cmd", "never", 1));
    wait_until("another leads", || [one, other].into_iter().any(|node| cluster.leads(node)));
    cluster.nodes[leader].notify(Signal::CONT);
    while let Some(frame) = sender.frame() {
        assert_eq!(frame[0], 0xE0, "only a DISCONNECT comes");
    }
    cluster.leader();
    assert_messages(&cluster, leader, 3);
}
