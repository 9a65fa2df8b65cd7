//! A data folder of this format version, which every later build must read.
//!
//! After a change of the format that is meant, this writes it anew:
//! `BRAIDMQ_WRITE_SAMPLE=1 cargo test --test broker storage::sample`

use std::fs;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::mpsc;

use braidmq::engine::Settings;
use braidmq::server::{self, Config, Endpoint, Service};
use braidmq::store::Options;
use braidmq_client::{Message, ProducerOptions, Transaction};
use serde_json::json;

use super::tools::{braidmq, dump, files, padded};
use crate::admin::http::Api;
use crate::amqp::client::*;
use crate::harness::{mqtt, wait_until};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/storage/format-1");

/// Runs a broker with tiny files in this process, so that little traffic makes every kind of file.
async fn write_sample() {
    let folder = tempfile::tempdir().unwrap().keep();
    let endpoint = |service| Endpoint {
        service,
        address: ([127, 0, 0, 1], 0).into(),
        security: server::Security::Plain,
        is_proxied: false,
    };
    let config = Config {
        data_dir: folder.clone(),
        endpoints: [Service::Mqtt, Service::Amqp, Service::Native, Service::Http]
            .map(endpoint)
            .into(),
        tls: None,
        origins: Vec::new(),
        cores: Some(1),
        most_connections: None,
        longest_keep_alive_s: NonZeroU16::MAX,
        tokens: None,
        keeps_reports: false,
        bridges: None,
        cluster: None,
        engine: Settings { store: Options::tiny(), ..Settings::default() },
    };
    let (announce, announced) = mpsc::channel();
    std::thread::spawn(move || server::run(config, |at| announce.send(at.to_vec()).unwrap()));
    let endpoints: [Endpoint; 4] = announced.recv().unwrap().try_into().unwrap();
    let [mqtt, amqp, native, http] = endpoints.map(|endpoint| endpoint.address);

    let client = Client::at(&format!("amqp://{amqp}/%2f")).await.unwrap();
    client.exchange("work", "direct", &[]).await;
    client.mortal_queue("jobs", &[]).await;
    client.bind("jobs", "work", "job", &[]).await.unwrap();
    client.send("jobs", "rejected").await;
    client.reject(&client.take("jobs").await, false).await;
    client.fill("jobs", 40).await;
    let policy = json!({ "pattern": "^jobs$", "definition": { "max-length-bytes": 1000 } });
    Api::at(http).put("/api/policies/%2F/bounded", policy).is(201);
    Api::at(http).put("/api/vhost-limits/%2F/max-queues", json!({ "value": 50 })).is(204);
    let out = json!({ "subjects": ["far/#"] });
    let bridge = json!({ "remote": "mqtt://ann:secret@127.0.0.1:1", "out": out, "paused": true });
    Api::at(http).put("/api/bridges/%2F/edge", bridge).is(201);

    let mut device = mqtt::Client::over(mqtt::socket(mqtt));
    device.send(mqtt::lasting("device", u32::MAX));
    device.answer();
    device.subscribe("news/#", 1);
    device.publish("news/a", "in flight", 1);
    device.publish_with(mqtt::retained("state", "retained", 1));
    device.publish("$delayed/315360000/later", "delayed", 1);
    device.leave();

    let native = braidmq_client::Client::connect(native).await.unwrap();
    let producer = native.producer(ProducerOptions::default().group("shop")).await.unwrap();
    let mut transaction = Transaction::new("order-1");
    transaction.send(Message::new("orders", b"prepared"));
    producer.prepare(&transaction).await.unwrap();

    client.queue("busy", &[]).await;
    for number in 0..40 {
        client.send("busy", &padded(number, 8000)).await;
        client.drain("busy").await;
    }
    wait_until("a pack is made", || !files(&folder, "pack-").is_empty());
    client.publish("amq.topic", "news.b", plain(), "replayed").await;
    _ = fs::remove_dir_all(SAMPLE);
    braidmq(&["backup", SAMPLE], &folder, 0);
    fs::remove_file(Path::new(SAMPLE).join("lock")).unwrap();
}

#[test]
fn a_folder_of_this_format_version_is_read_whole() {
    run(async |broker, _| {
        if std::env::var_os("BRAIDMQ_WRITE_SAMPLE").is_some() {
            write_sample().await;
        }
        for kind in ["segment-", "pack-", "pages-", "state-", "checkpoint-"] {
            assert!(!files(Path::new(SAMPLE), kind).is_empty(), "{kind}");
        }
        broker.stop();
        fs::remove_dir_all(broker.data_dir()).unwrap();
        braidmq(&["restore", SAMPLE], &broker.data_dir(), 0);

        let mut expected = vec![(r#"queue "dead""#, "rejected".to_owned())];
        expected.extend(numbers(40).into_iter().map(|number| (r#"queue "jobs""#, number)));
        let others = [
            (r#"subscription "news/#""#, "replayed"),
            (r#"session "device""#, "in flight"),
            ("the delayed messages", "delayed"),
            ("the retained messages", "retained"),
            ("the prepared transactions", "prepared"),
        ];
        expected.extend(others.map(|(holder, body)| (holder, body.to_owned())));
        let in_vhost = |(holder, body)| (format!(r#"{holder} in vhost "/""#), body);
        assert_eq!(
            dump(&broker.data_dir()),
            expected.into_iter().map(in_vhost).collect::<Vec<_>>()
        );

        broker.restart();
        assert_eq!(Api::of(broker).read("/api/queues/%2F/jobs")["policy"], "bounded");
        assert_eq!(Api::of(broker).column("/api/audit?kind=policy", "name"), json!(["bounded"]));
        assert_eq!(Api::of(broker).read("/api/vhost-limits")[0]["value"]["max-queues"], 50);
        assert_eq!(Api::of(broker).column("/api/bridges", "name"), json!(["edge"]));
        let client = Client::connect(broker).await;
        client.publish("work", "job", plain(), "40").await;
        assert_eq!(client.drain("jobs").await, numbers(41));
        assert!(header(&client.take("dead").await, "x-death").is_some());
        assert_eq!(mqtt::Client::resume(broker, "device").take_texts(2), ["in flight", "replayed"]);
        assert_eq!(mqtt::Client::subscriber(broker, "state", 1).take_texts(1), ["retained"]);
    });
}
