//! `/metrics`.

use std::collections::HashSet;

use serde_json::json;

use super::http::*;
use crate::harness::Broker;
use crate::harness::mqtt::Client;

#[test]
fn metrics_count_traffic_and_forget_what_is_deleted() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for queue in ["q", "a%5Cb", "a%5C%5Cb", "a%5C%22%7D"] {
        api.put(&format!("/api/queues/%2F/{queue}"), json!({})).is(201);
    }
    let mut client = Client::subscriber(&broker, "heard", 1);
    for subject in ["heard", "unheard", "$queue/q"] {
        client.publish(subject, "m", 1);
    }
    client.take();

    let text = api.get("/metrics").text;
    for line in [
        "braidmq_messages_received_total 3",
        "braidmq_messages_sent_total 1",
        "braidmq_messages_dropped_total{reason=\"unrouted\"} 1",
        "braidmq_connections{protocol=\"mqtt\"} 1",
        "braidmq_connections{protocol=\"native\"} 0",
        "braidmq_subscriptions 1",
        "braidmq_queue_messages_ready{vhost=\"/\",queue=\"q\"} 1",
        r#"braidmq_queue_consumers{vhost="/",queue="a\\\"}"} 0"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} in {text}");
    }
    let mut series = HashSet::new();
    for line in text.lines().filter(|it| !it.is_empty() && !it.starts_with('#')) {
        assert!(
            line.starts_with("braidmq_") && series.insert(line.rsplit_once(' ').unwrap().0),
            "{line}"
        );
        let name = line.split(['{', ' ']).next().unwrap();
        assert!(text.contains(&format!("# HELP {name} ")), "{name}");
        assert!(include_str!("../../../docs/metrics.md").contains(&format!("`{name}`")), "{name}");
    }
    api.delete("/api/queues/%2F/q").is(204);
    assert!(!api.get("/metrics").text.contains("queue=\"q\""));
}
