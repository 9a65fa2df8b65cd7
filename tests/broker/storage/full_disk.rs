//! A broker on a small real file system, which it mounts in a namespace of its own.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use braidmq_client::{Message, ProducerOptions};
use mqtt_proto::QoS;
use mqtt_proto::v5::{Connect, LastWill, PubackReasonCode};
use tempfile::NamedTempFile;
use tokio::time::timeout;

use super::tools::padded;
use crate::amqp::client::*;
use crate::harness::mqtt::{self, answer};
use crate::harness::{Broker, WHOLE_TEST, wait_until};

const BODY_BYTES: usize = 64 << 10;
const MOUNT: &str = r#"mkdir "$1" && mount -t tmpfs -o size=48m tmpfs "$1" && log=$2 && shift 2 &&
    exec "$@" 2>>"$log""#;

struct Cramped {
    broker: Broker,
    log: NamedTempFile,
}

impl Cramped {
    /// Runs `test`. Where the system lets nobody mount, that fails in CI, and is announced elsewhere.
    fn run(test: impl AsyncFnOnce(&mut Self)) {
        let probe =
            Command::new("unshare").args(["-Urm", "mount", "-t", "tmpfs", "none", "/tmp"]).status();
        if !probe.is_ok_and(|status| status.success()) {
            let thread = std::thread::current();
            let notice = format!("NOT RUN: {} needs `unshare -Urm`", thread.name().unwrap());
            assert!(std::env::var_os("CI").is_none(), "{notice}");
            // Unlike `eprintln!`, this is shown though the test passes.
            return std::io::stderr().write_all(format!("{notice}\n").as_bytes()).unwrap();
        }
        let log = NamedTempFile::new().unwrap();
        let broker = Broker::launch(&[], |serve| {
            let mut command = Command::new("unshare");
            command.args(["-Urm", "sh", "-c", MOUNT, "sh"]).arg(serve.get_args().nth(2).unwrap());
            command.arg(log.path()).arg(serve.get_program()).args(serve.get_args());
            command
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut cramped = Self { broker, log };
        let ended = runtime.block_on(async { timeout(WHOLE_TEST, test(&mut cramped)).await });
        assert!(ended.is_ok() && cramped.broker.is_running(), "{}", cramped.logged());
    }

    fn logged(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Takes all free room with a file of another program's.
    fn fill_up(&self) -> PathBuf {
        let (pid, folder) = (self.broker.pid(), self.broker.data_dir());
        let path = PathBuf::from(format!("/proc/{pid}/root{}/other", folder.display()));
        let mut file = File::create(&path).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        wait_until("the broker notices", || self.logged().contains("all publishers are held back"));
        path
    }
}

/// Publishes until the connection is blocked. Returns how many, and the confirm of the last.
async fn flood(
    client: &Client,
    queue: &str,
    properties: lapin::BasicProperties,
) -> (usize, lapin::PublisherConfirm) {
    for number in 0.. {
        let (body, options) = (padded(number, BODY_BYTES), Default::default());
        let sent = client.basic_publish(
            "".into(),
            queue.into(),
            options,
            body.as_bytes(),
            properties.clone(),
        );
        let mut confirm = sent.await.unwrap();
        while timeout(Duration::from_millis(20), &mut confirm).await.is_err() {
            if client.connection.status().blocked() {
                return (number + 1, confirm);
            }
        }
    }
    unreachable!()
}

#[test]
fn the_largest_backlog_is_named_and_its_publishers_wait_until_it_drains() {
    Cramped::run(async |cramped| {
        let broker = &cramped.broker;
        let (hog, other) = (Client::connect(broker).await, Client::connect(broker).await);
        hog.queue("hog", &[]).await;
        other.queue("small", &[]).await;
        let (count, confirm) = flood(&hog, "hog", plain()).await;
        assert!(count * BODY_BYTES > 24 << 20);
        let logged = cramped.logged();
        let first = logged.lines().find(|line| line.contains("the disk has")).unwrap();
        assert!(first.contains("may soon") && first.contains(r#"queue "hog""#), "{logged}");

        // More than the disk holds passes through another queue meanwhile.
        for number in 0..60 {
            other.send("small", &padded(number, 1 << 20)).await;
            other.ack(&other.take("small").await).await;
        }

        for number in 0..count {
            let delivery = other.take("hog").await;
            assert!(body(&delivery) == padded(number, BODY_BYTES));
            other.ack(&delivery).await;
        }
        assert!(confirm.await.unwrap().is_ack());
        hog.send("hog", "again").await;
        assert!(!hog.connection.status().blocked());
        assert_eq!(other.drain("hog").await, ["again"]);
    });
}

#[test]
fn delayed_and_retained_messages_are_backlogs_too() {
    Cramped::run(async |cramped| {
        let broker = &cramped.broker;
        let (hog, other) = (Client::connect(broker).await, Client::connect(broker).await);
        other.queue("jobs", &[]).await;
        let states =
            (0..32).map(|n| mqtt::retained(&format!("s/{}", n % 16), padded(n, BODY_BYTES), 1));
        mqtt::Client::connect(broker, "device").publish_all(states);
        let _held = flood(&hog, "jobs", headers(&[("x-delay", HOUR_MS.into())])).await;
        other.send("jobs", "prompt").await;
        let logged = cramped.logged();
        assert!(logged.contains("the largest are: the delayed messages"), "{logged}");
        assert!(logged.contains(r#"the retained messages in vhost "/" (1.0 MiB)"#), "{logged}");
    });
}

#[test]
fn a_held_publisher_is_still_heard_and_can_free_the_room_itself() {
    Cramped::run(async |cramped| {
        let mut device = mqtt::Client::resume(&cramped.broker, "device");
        device.subscribe("n", 1);
        let messages = |numbers: std::ops::Range<usize>| {
            numbers.map(|number| mqtt::message("n", padded(number, BODY_BYTES), 1))
        };
        device.publish_all(messages(0..400));
        cramped.fill_up();

        messages(400..403).for_each(|message| device.send(message));
        device.ping();
        device.publish("$queue/none", "not stored", 0);
        let expected = (0..403).map(|number| padded(number, BODY_BYTES));
        assert!(device.take_texts(403).into_iter().eq(expected));
        for _ in 0..3 {
            assert_eq!(answer!(device, Puback).reason_code, PubackReasonCode::Success);
        }
    });
}

#[test]
fn floods_wait_whole_while_another_program_has_the_disk_and_resume_when_it_lets_go() {
    Cramped::run(async |cramped| {
        const COUNT: usize = 120;
        let broker = &cramped.broker;
        let client = Client::connect(broker).await;
        client.queue("jobs", &[]).await;
        let mut device = mqtt::Client::connect(broker, "device");
        let native = braidmq_client::Client::connect(broker.native).await.unwrap();
        let producer = native.producer(ProducerOptions::default()).await.unwrap();
        let other = cramped.fill_up();

        // It is more than the broker keeps for one client, so it stops reading.
        let messages = (0..COUNT).map(|n| mqtt::message("$queue/jobs", padded(n, BODY_BYTES), 1));
        let flood = std::thread::spawn(move || device.publish_all(messages));
        let pending = producer.enqueue(Message::new("events", b"native")).await.unwrap();
        assert!(timeout(Duration::from_secs(1), pending.receipt()).await.is_err());
        assert_eq!(client.count("jobs").await, 0);

        fs::remove_file(other).unwrap();
        pending.receipt().await.unwrap();
        flood.join().unwrap();
        assert!(
            client.drain("jobs").await.into_iter().eq((0..COUNT).map(|n| padded(n, BODY_BYTES)))
        );
    });
}

#[test]
fn a_client_that_is_no_longer_read_is_seen_to_hang_up() {
    Cramped::run(async |cramped| {
        let broker = &cramped.broker;
        Client::connect(broker).await.queue("jobs", &[]).await;
        let mut watcher = mqtt::Client::subscriber(broker, "gone", 0);
        let will = LastWill::new(QoS::Level0, "gone".try_into().unwrap(), "lost".into());
        let connect = Connect { last_will: Some(will), ..mqtt::clean("device") };
        let mut device = mqtt::Client::with(broker, connect);
        cramped.fill_up();

        // The last of these is just more than the broker keeps for one client.
        (0..64).for_each(|n| device.send(mqtt::message("$queue/jobs", padded(n, BODY_BYTES), 1)));
        sleep_ms(500).await;
        drop(device);
        assert_eq!(mqtt::text(&watcher.take()), "lost");
    });
}
