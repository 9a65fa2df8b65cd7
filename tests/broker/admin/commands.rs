//! The commands that use the API.

use std::io::Write;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use braidmq_model::{AccessRequest, Reply, Scheme};
use mqtt_proto::Pid;
use mqtt_proto::v5::{ConnectReasonCode, Packet, Subscribe};
use ring::digest::{SHA512, digest};
use serde_json::{Value, json};

use super::http::*;
use crate::access::inside::Inside;
use crate::harness::mqtt::{Client, as_user, clean, options};
use crate::harness::{Broker, braidmq, outcome};

/// Runs a command whose words have spaces between them, and returns its output or its error.
fn try_run(broker: &Broker, line: &str, input: &str) -> Result<String, String> {
    let mut command = braidmq();
    command.args(line.split(' ')).args(["--http", &broker.http.to_string()]);
    command.env("BRAIDMQ_PASSWORD", "root-secret").stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    outcome(child.wait_with_output().unwrap())
}

#[track_caller]
pub fn run(broker: &Broker, line: &str) -> String {
    try_run(broker, line, "").unwrap()
}

#[test]
fn queues_are_tables_for_people_and_json_for_scripts() {
    let broker = Broker::start();
    for line in [
        "queues declare a/b -a x-max-length=5",
        "exchanges declare x --type topic",
        "bindings add x a/b k.#",
        "exchanges publish x k.1 red\u{1b}[31m --header n=1",
    ] {
        run(&broker, line);
    }
    let table = "NAME  TYPE     MESSAGES  READY  UNACKNOWLEDGED  CONSUMERS\n\
                 a/b   classic  1         1      0               0\n";
    assert_eq!(run(&broker, "queues list"), table);
    assert!(run(&broker, "queues peek a/b").ends_with("red\\u{1b}[31m\n"));
    let queue: Value = serde_json::from_str(&run(&broker, "queues show a/b --json")).unwrap();
    assert_eq!(queue["arguments"]["x-max-length"], 5);
    let refusal = try_run(&broker, "queues delete a/b --if-empty", "").unwrap_err();
    assert_eq!(refusal, "error: queue 'a/b' in vhost '/' not empty\n");
    for line in ["bindings remove x a/b k.#", "queues purge a/b", "queues delete a/b --if-empty"] {
        assert_eq!(run(&broker, line), "");
    }
}

#[test]
fn every_kind_of_thing_can_be_listed_after_the_first_user_is_made() {
    let broker = Broker::start();
    try_run(&broker, "users set root --tags administrator --password-stdin", "root-secret\r\n")
        .unwrap();
    assert!(try_run(&broker, "status", "").unwrap_err().contains("give --user"));
    let root = |line: &str| run(&broker, &format!("{line} --user root --vhost v"));
    for line in [
        "vhosts add v",
        "users set ann",
        "permissions set ann ^a ^b ^c",
        "subject-rules set ann --read a/# --deny a/b",
        "topics set t --queues 2 --retention 1h",
        "groups set t g --ladder 1s,1m --paused true",
        "groups seek t g 2030-01-01T08:00:00Z",
    ] {
        assert_eq!(root(line), "");
    }
    for (line, words) in [
        ("status", "object_totals.groups"),
        ("users list", "root  administrator  true"),
        ("vhosts list", "NAME\n/\nv\n"),
        ("permissions list", "ann   ^a         ^b     ^c"),
        ("subject-rules list", "a/#"),
        ("topics show t", "3600000"),
        ("topics list --top messages --page 1", "t     2"),
        ("topics peek t --key k", "OFFSET"),
        ("groups show t g", "[1000,60000]"),
        ("groups list t", "shared"),
        ("dead-letters list t g", "REASON"),
        ("dead-letters redrive t g", "count  0"),
        ("timers list", "DUE"),
        ("transactions list", "STATE"),
        ("exchanges list", "amq.topic"),
        ("bindings list", "SOURCE"),
        ("connections list", "PROTOCOL"),
        ("connections channels", "PREFETCH"),
        ("connections consumers", "ACTIVE"),
        ("sessions list", "CLIENT_ID"),
        ("retained list a/#", "SUBJECT"),
        ("export", "\"lease_ms\": 60000"),
    ] {
        let output = root(line);
        assert!(output.contains(words), "{line}: {output}");
    }
}

#[test]
fn completions_name_the_commands() {
    let output = braidmq().args(["completions", "bash"]).output();
    assert!(String::from_utf8(output.unwrap().stdout).unwrap().contains("dead-letters"));
}

#[test]
fn mosquittos_users_keep_their_passwords_and_their_acl() {
    let (broker, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    let root = Api::root(&broker);
    let hash = BASE64_STANDARD.encode(digest(&SHA512, b"ann-secretsalt"));
    let [passwords, acl] = ["passwords", "acl"].map(|name| folder.path().join(name));
    let import = |users: &str, rules: &str| {
        std::fs::write(&passwords, users).and(std::fs::write(&acl, rules)).unwrap();
        let (passwords, acl) = (passwords.display(), acl.display());
        try_run(
            &broker,
            &format!("import --user root --mosquitto-passwords {passwords} --mosquitto-acl {acl}"),
            "",
        )
    };
    let refusal = import("ann:plain-secret\n", "").unwrap_err();
    assert!(refusal.contains("line 1") && !refusal.contains("plain-secret"), "{refusal}");
    assert!(import("", "").unwrap_err().contains("no user"));
    let users = format!("\u{feff}# devices\r\nann:$6$c2FsdA==${hash}\r\n");
    assert!(import(&users, "user ann\ntopic reed a").unwrap_err().contains("line 2"));
    let report = import(&users, "user ann\ntopic deny a/#/b\n").unwrap_err();
    assert!(report.contains("held back"), "{report}");
    assert_eq!(root.read("/api/users/ann/permissions"), json!([]));

    let report = import(&format!("root:$6$c2FsdA==${hash}\n"), "").unwrap_err();
    assert!(report.contains("user 'root': an operator"), "{report}");
    assert_eq!(root.read("/api/permissions/%2F/root")["configure"], ".*");

    let rules = "user ann\r\ntopic read my room/#\r\n\r\npattern of/%u/%c\r\n";
    assert_eq!(import(&users, rules).unwrap(), "imported 3\n");
    let mut ann = Client::with(&broker, as_user("ann", "ann-secret", clean("7")));
    assert_eq!(ann.connack.reason_code, ConnectReasonCode::Success);
    for (filter, is_granted) in [("my room/1", true), ("of/ann/7", true), ("of/ann/8", false)] {
        ann.send(Subscribe::new(Pid::default(), vec![(filter.try_into().unwrap(), options(1))]));
        let Packet::Suback(answer) = ann.answer() else { panic!("no SUBACK") };
        assert_eq!(answer.topics[0] as u8 == 1, is_granted, "{filter}");
    }
}

#[test]
fn a_user_can_be_given_a_hash_for_scram() {
    let mut broker = Broker::start();
    let line = "users set root --tags administrator --password-stdin --scram";
    try_run(&broker, line, "root-secret\n").unwrap();
    broker.stop();
    let mut inside = Inside::open(&broker.data_dir());
    let Ok(Reply::Users(users)) = inside.administer(AccessRequest::User("root".into())) else {
        panic!("no user");
    };
    assert!(matches!(users[0].password.as_ref().unwrap().scheme, Scheme::Scram(_)));
}
