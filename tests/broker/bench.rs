//! `braidmq bench` against the broker: what it counts, never how fast.

use std::net::TcpListener;
use std::process::{Command, Output};

use serde_json::Value;

use crate::harness::{Broker, wait_until};

const PROTOCOLS: [&str; 3] = ["mqtt", "amqp", "native"];

fn run_at(addresses: [std::net::SocketAddr; 3], options: &str) -> Output {
    let listeners = PROTOCOLS.iter().zip(addresses).map(|(name, at)| format!("--{name}={at}"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_braidmq"));
    command.arg("bench").args(listeners).args(options.split_whitespace()).output().unwrap()
}

fn run(broker: &Broker, options: &str) -> Output {
    run_at([broker.mqtt, broker.amqp, broker.native], options)
}

fn complaint(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The report of a run in which nothing goes wrong.
fn report(broker: &Broker, options: &str) -> Value {
    let output = run(broker, &format!("--json --timeout 60s {options}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{options}: {errors}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    for fault in ["lost", "duplicates", "out_of_order", "unexpected"] {
        assert_eq!(report[fault].as_u64().unwrap_or(0), 0, "{options}: {report}");
    }
    report
}

fn counts(report: &Value) -> [u64; 2] {
    ["published", "delivered"].map(|flow| report[flow]["count"].as_u64().unwrap_or(0))
}

#[test]
fn every_message_is_counted_from_each_protocol_to_each() {
    let broker = Broker::start();
    for input in PROTOCOLS {
        for output in PROTOCOLS {
            let options = format!("--in {input} --out {output} --count 2500 --properties 2");
            let report = report(&broker, &options);
            assert_eq!(counts(&report), [2500, 2500], "{options}");
            assert!(report["latency_ms"]["p50"].as_f64() <= report["latency_ms"]["max"].as_f64());
        }
    }
}

#[test]
fn subscribers_each_get_a_copy_unless_they_share() {
    let broker = Broker::start();
    for protocol in PROTOCOLS {
        let delivered = |options: &str| {
            counts(&report(&broker, &format!("--in {protocol} --count 600 {options}")))[1]
        };
        assert_eq!(delivered("--publishers 3 --topics 2 --subscribers 6"), 1800, "{protocol}");
        assert_eq!(delivered("--topics 2 --subscribers 6 --shared"), 600, "{protocol}");
        assert_eq!(delivered("--topics 7 --subscribers 2 --persistent"), 600, "{protocol}");
    }
}

#[test]
fn each_kind_of_message_and_subscription_is_spoken() {
    let broker = Broker::start();
    for options in [
        "--qos 0",
        "--qos 2",
        "--qos 2 --mqtt-version 3.1.1",
        "--in amqp --qos 0",
        "--size 16",
        "--in amqp --out mqtt --wildcards --topics 5",
        "--out amqp --wildcards --topics 5",
        "--in amqp --subtopics 3 --topics 2",
        "--qos 0 --ahead 3 --publishers 2 --topics 5 --subscribers 2",
        "--in amqp --qos 0 --ahead 1",
        "--in native --ahead 2",
        "--in amqp --priorities 3 --publishers 4",
        "--in amqp --out native --size 300000",
        "--in native --out amqp --size 300000",
    ] {
        assert_eq!(counts(&report(&broker, &format!("--count 20 {options}"))), [20, 20]);
    }
}

#[test]
fn mqtt_goes_over_a_websocket_with_or_without_tls() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let pem = file.path().to_str().unwrap();
    let mut broker =
        Broker::start_with(&["--mqtt-ws=127.0.0.1:0", "--mqtt-wss=same", "--tls-cert", pem]);
    broker.mqtt = broker.address("mqtt-ws");
    for options in ["--qos 2", "--size 300000", &format!("/ws --size 70000 --tls-ca {pem}")] {
        let report = report(&broker, &format!("--count 20 --persistent --websocket {options}"));
        assert_eq!(counts(&report), [20, 20], "{options}");
    }
    broker.mqtt = broker.http;
    assert!(complaint(&run(&broker, "--websocket")).contains("refused a WebSocket"));
}

#[test]
fn each_subtopic_has_a_retained_message_until_the_run_is_over() {
    let broker = Broker::start();
    let subjects = || {
        let mut list = Command::new(env!("CARGO_BIN_EXE_braidmq"));
        list.args(["retained", "list", "--json", "--http", &broker.http.to_string()]);
        let list: Value = serde_json::from_slice(&list.output().unwrap().stdout).unwrap();
        Vec::from_iter(list["items"].as_array().unwrap().iter().map(|it| it["subject"].clone()))
    };
    for version in ["3.1.1", "5"] {
        let options = "--name r --retain --subtopics 12 --count 30 --mqtt-version";
        report(&broker, &format!("{options} {version} --phase fill"));
        assert_eq!(subjects(), Vec::from_iter((0..12).map(|n| format!("r/0/0/{n:06}"))));
        assert_eq!(counts(&report(&broker, &format!("{options} {version} --phase drain")))[1], 30);
        wait_until("none is retained", || subjects().is_empty());
    }
}

#[test]
fn transactions_are_counted_beside_their_messages() {
    let broker = Broker::start();
    for protocol in ["amqp", "native"] {
        let report = report(&broker, &format!("--in {protocol} --count 90 --transaction 3"));
        assert_eq!(counts(&report), [90, 90]);
        assert_eq!(report["transactions"]["count"], 30);
    }
}

#[test]
fn a_fixed_rate_sends_its_timetable_and_a_delay_is_reported_as_lateness() {
    let broker = Broker::start();
    for protocol in PROTOCOLS {
        let options = "--publishers 2 --rate 500 --duration 200ms --delay 50ms";
        let report = report(&broker, &format!("--in {protocol} {options}"));
        assert_eq!(counts(&report), [100, 100], "{protocol}");
        assert_eq!(report["early"], 0, "{protocol}");
        assert!(report["lateness_ms"].is_object() && report["latency_ms"].is_null());
    }
}

#[test]
fn a_filter_is_owed_only_its_share() {
    let broker = Broker::start();
    for kind in ["tags", "sql"] {
        let options = format!("--in native --count 2000 --filter {kind} --matching 5 --phase");
        report(&broker, &format!("{options} fill"));
        let report = report(&broker, &format!("{options} drain"));
        assert_eq!((counts(&report), &report["scanned"]["count"]), ([0, 100], &2000.into()));
    }
}

#[test]
fn a_backlog_is_drained_after_a_crash_and_then_deleted() {
    let mut broker = Broker::start();
    let options = |protocol| format!("--in {protocol} --name {protocol} --count 1500 --phase");
    for protocol in PROTOCOLS {
        assert_eq!(counts(&report(&broker, &format!("{} fill", options(protocol)))), [1500, 0]);
    }
    broker.kill();
    broker.restart();
    for protocol in PROTOCOLS {
        let drain = format!("{} drain", options(protocol));
        assert_eq!(counts(&report(&broker, &drain)), [0, 1500], "{protocol}");
        assert!(complaint(&run(&broker, &drain)).contains("subscriber 0"), "{protocol}");
    }
}

#[test]
fn lost_messages_are_reported_and_fail_the_run() {
    let broker = Broker::start_unsynced();
    report(&broker, "--count 60 --phase fill");
    let output = run(&broker, "--count 100 --phase drain --timeout 3s");
    assert!(complaint(&output).contains("40 lost"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("lost 40, duplicates 0"));
}

#[test]
fn a_refusal_or_a_silence_ends_the_run_with_its_cause() {
    let broker = Broker::start();
    for (options, cause) in [
        ("--user guest --password wrong", "BadUserNameOrPassword"),
        ("--in amqp --user guest --password wrong", "ACCESS_REFUSED"),
        ("--transaction 2", "MQTT has no transactions"),
        ("--filter sql", "--filter needs --out native"),
        ("--in amqp --retain", "--retain needs --in mqtt"),
        ("--in amqp --websocket", "only MQTT has --websocket"),
        ("--name a/b", "--name is at most 64"),
    ] {
        let complaint = complaint(&run(&broker, options));
        assert!(complaint.contains(cause), "{options}: {complaint}");
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for protocol in PROTOCOLS {
        let options = format!("--in {protocol} --timeout 100ms");
        let output = run_at([silent.local_addr().unwrap(); 3], &options);
        assert!(complaint(&output).contains("gave up after waiting 100ms"), "{protocol}");
    }
}
