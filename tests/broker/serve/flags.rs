//! Flags, the configuration file, and what a failed start says.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::mqtt::*;
use crate::harness::{Broker, PATIENCE, braidmq, serve_command};

/// Asserts that `command` fails with one line and opens no port, and that the line has `words`.
fn assert_fails(mut command: Command, words: &[&str]) {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
    assert!(output.stdout.is_empty());
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

fn assert_refuses(arguments: &[&str], words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(serve_command(folder.path(), arguments), words);
}

fn assert_cannot_use(data_dir: &Path) {
    assert_fails(serve_command(data_dir, &[""; 0]), &[data_dir.to_str().unwrap()]);
}

#[test]
fn the_help_shows_the_default_folder_and_ports() {
    let output = braidmq().args(["serve", "-h"]).output();
    let help = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(help.contains("[default: braidmq-data]"), "{help}");
    for (flag, port) in [("mqtt", 1883), ("amqp", 5672), ("native", 8081), ("http", 15672)] {
        let (_, rest) = help.split_once(&format!("--{flag} <ADDR>")).unwrap();
        let (_, default) = rest.split_once("[default: ").unwrap();
        assert!(default.starts_with(&format!("127.0.0.1:{port}]")), "{help}");
    }
}

#[test]
fn healthz_is_ok_and_other_paths_are_not_found() {
    let broker = Broker::start();
    for (path, status) in [("/healthz", "200"), ("/nowhere", "404")] {
        let (mut socket, mut response) = (socket(broker.http), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        socket.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
    }
}

#[test]
fn a_taken_port_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    for listener in ["mqtt", "mqtt-ws", "amqp", "native", "http"] {
        assert_refuses(&[&format!("--{listener}"), &address], &[listener, &address, "in use"]);
    }
}

#[test]
fn a_locked_data_folder_is_named_and_its_broker_goes_on() {
    let broker = Broker::start();
    assert_cannot_use(&broker.data_dir());
    assert_serves(&broker);
}

#[test]
fn a_data_folder_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_cannot_use(file.path());
    assert_cannot_use(&file.path().join("data"));
}

#[test]
fn websocket_settings_without_the_listener_are_refused() {
    assert_refuses(&["--mqtt-ws-origin", "https://app.example"], &["--mqtt-ws is"]);
    assert_refuses(&["--proxy-protocol", "mqtt-ws"], &["--mqtt-ws is"]);
}

#[test]
fn the_file_sets_flags_and_the_command_line_overrides_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = "mqtt-ws = 'localhost:0'\nmax-keep-alive = 30\nauto-create-topics = false\n\
                    mqtt-ws-origin = ['https://a.example', 'https://b.example']";
    std::fs::write(&file, settings).unwrap();
    let path = file.path().to_str().unwrap();
    for (more, granted) in [(&[][..], 30), (&["--max-keep-alive", "20"], 20)] {
        let broker = Broker::start_with(&[more, &["--config", path]].concat());
        assert!(broker.address("mqtt-ws").ip().is_loopback());
        let connack = Client::connect(&broker, "c").connack;
        assert_eq!(connack.properties.server_keep_alive, Some(granted));
    }
}

#[test]
fn a_fault_in_the_file_is_named_with_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    for (settings, cause) in [
        ("cores = 1\nmqtt = ", "line 2"),
        ("mqqt = 'x'", "mqqt"),
        ("cores = 0", "cores"),
        ("[mqtt]\nport = 1", "table"),
        ("config = 'other.toml'", "config"),
    ] {
        std::fs::write(&file, settings).unwrap();
        assert_refuses(&["--config", path], &[path, cause]);
    }
    assert_refuses(&["--config", &format!("{path}.gone")], &[".gone"]);
}

#[test]
fn clients_meet_on_any_number_of_cores() {
    for cores in ["1", "2", "4"] {
        let mut broker = Broker::start_with(&["--cores", cores]);
        let mut subscribers: Vec<_> =
            (0..6).map(|qos| Client::subscriber(&broker, "t", qos % 3)).collect();
        let payloads = numbers(0..200);
        Client::connect(&broker, "p").publish_all(payloads.iter().map(|it| message("t", it, 1)));
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.take_texts(200), payloads);
        }
        broker.stop();
    }
}

#[test]
fn a_client_beyond_the_limit_waits_until_another_leaves() {
    let broker = Broker::start_with(&["--max-connections", "2"]);
    let (first, mut second) = (Client::connect(&broker, "1"), Client::connect(&broker, "2"));
    let mut third = socket(broker.mqtt);
    third.write_all(&bytes(clean("3"))).unwrap();
    third.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(third.read(&mut [0]).is_err());
    second.ping();
    first.leave();
    third.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(answer!(Client::over(third), Connack).reason_code as u8, 0);
}
