//! Paging, searching and sorting, over more items than the engine gives at once.

use serde_json::{Value, json};

use super::http::*;
use crate::harness::Broker;

const COUNT: usize = 2500;

#[test]
fn a_long_list_comes_whole_or_in_pages_and_in_order() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let names: Vec<_> = (0..COUNT).map(|number| format!("q{number:04}")).collect();
    let mut shuffled = names.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    let queues = Value::from_iter(shuffled.iter().map(|name| json!({ "name": name })));
    let bind =
        |name| json!({ "source": "amq.fanout", "destination": name, "destination_type": "queue" });
    let definitions =
        json!({ "queues": queues, "bindings": Value::from_iter(shuffled.iter().map(bind)) });
    assert_eq!(api.post("/api/definitions", definitions).is(200)["imported"], 2 * COUNT);

    assert_eq!(api.column("/api/queues", "name"), json!(names));
    assert_eq!(
        api.column("/api/exchanges/%2F/amq.fanout/bindings/source", "destination"),
        json!(names)
    );
    for (page, range) in [(1, 0..7), (200, 1393..1400), (358, 2499..2500), (359, 0..0)] {
        let path = format!("/api/queues?page={page}&page_size=7");
        assert_eq!(api.column(&path, "name"), json!(names[range]));
    }
    let page =
        api.read("/api/queues/%2F?page=2&page_size=3&name=Q001&sort_reverse=true&columns=name");
    let items = ["q0016", "q0015", "q0014"].map(|name| json!({ "name": name }));
    assert_has(
        &page,
        json!({ "items": items, "filtered_count": 10, "total_count": COUNT, "page_count": 4 }),
    );
    assert_eq!(
        api.column("/api/queues?name=^q.999&use_regex=true", "name"),
        json!(["q0999", "q1999"])
    );

    for queue in ["q1234", "q0007", "q1234"] {
        api.publish(queue, "");
    }
    let top = "/api/queues?sort=messages&sort_reverse=true&page=1&page_size=2";
    assert_eq!(api.column(top, "name"), json!(["q1234", "q0007"]));

    let metrics = api.get("/metrics").text;
    assert_eq!(metrics.lines().filter(|it| it.starts_with("braidmq_queue_consumers")).count(), 200);
    assert!(metrics.contains("braidmq_queue_messages_ready{vhost=\"/\",queue=\"q1234\"} 2\n"));
    assert!(metrics.contains(&format!("braidmq_queues {COUNT}\n")));
}
