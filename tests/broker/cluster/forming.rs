//! How a cluster comes to be.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread;

use super::rig::{self, Cluster};
use crate::harness::mqtt::{Client, retained};
use crate::harness::{Broker, serve_command};

#[test]
fn a_single_node_grows_into_a_cluster_with_its_data() {
    let mut first = Broker::start();
    Client::connect(&first, "sender").publish_with(retained("state", "kept", 1));
    first.stop();
    let addresses: Vec<_> = (0..3).map(|_| rig::address()).collect();
    first.arguments = rig::arguments(&addresses[2], &addresses);
    let mut nodes: Vec<_> = thread::scope(|scope| {
        let others = [0, 1].map(|place| {
            let peers = &addresses;
            scope.spawn(move || rig::start(&peers[place], peers, &[]))
        });
        first.restart();
        others.map(|node| node.join().unwrap()).into()
    });
    nodes.push(first);
    let mut cluster = Cluster { addresses, nodes };
    // With the first gone, both others must have all of it.
    cluster.nodes[2].stop();
    let leader = cluster.leader();
    assert_eq!(Client::subscriber(&cluster.nodes[leader], "state", 1).take_texts(1), ["kept"]);
}

#[test]
fn a_node_that_is_no_member_serves_clients() {
    let mut cluster = Cluster::start();
    let [_, one, other] = cluster.roles();
    let front = rig::start(&rig::address(), &cluster.addresses[one..=one], &[]);
    let mut reader = Client::subscriber(&front, "news", 1);
    Client::connect(&cluster.nodes[other], "sender").publish("news", "hello", 1);
    assert_eq!(reader.take_texts(1), ["hello"]);
}

#[test]
fn a_members_folder_is_not_served_alone() {
    let address = rig::address();
    let mut node = rig::start(&address, std::slice::from_ref(&address), &[]);
    node.stop();
    let alone = serve_command(&node.data_dir(), &[""; 0]).output().unwrap();
    assert!(!alone.status.success());
    assert!(String::from_utf8_lossy(&alone.stderr).contains("belongs to a cluster's node"));
}

#[test]
fn a_node_with_another_secret_is_refused_and_says_so() {
    let (member, folder) = (rig::address(), tempfile::tempdir().unwrap());
    let _member = rig::start(&member, std::slice::from_ref(&member), &[]);
    let mut arguments = rig::arguments(&rig::address(), std::slice::from_ref(&member));
    *arguments.iter_mut().find(|it| *it == rig::SECRET).unwrap() =
        "not the secret of the others".into();
    let mut command = serve_command(folder.path(), &arguments);
    let mut stranger = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(stranger.stderr.take().unwrap()).lines().map(Result::unwrap);
    // On a busy machine an early warning may tell of a timeout.
    let mut warnings = lines.filter(|line| line.contains("leader")).take(3);
    let is_told =
        warnings.any(|it| it.contains(&format!("{member}: it has another cluster secret")));
    stranger.kill().unwrap();
    assert!(is_told);
    assert_eq!(stranger.wait_with_output().unwrap().stdout, b"");
}
