//! The web console: how long each page waits for its calls, on a broker with very many things.

use std::time::{Duration, Instant};

use braidmq::cli::bench::Result;
use futures_util::future::try_join_all;

use crate::broker::Broker;
use crate::figures::{many, spread};
use crate::setup::Setup;
use crate::{amqp, http, mqtt};

/// What each page asks for at once as it opens. `PAGE` is its first page of rows, and `QUEUE` and
/// `CLIENT` are names.
const PAGES: &[(&str, &[&str])] = &[
    (
        "overview",
        &[
            "overview",
            "rates",
            "queues?PAGE&sort=messages_ready&sort_reverse=true",
            "groups?PAGE&sort=lag&sort_reverse=true",
        ],
    ),
    ("routes", &["routes/%2F?PAGE"]),
    ("reports", &["reports", "reports/hour/now"]),
    ("topics", &["topics/%2F?PAGE"]),
    ("groups", &["groups/%2F?PAGE&sort=name"]),
    ("queues", &["queues/%2F?PAGE"]),
    ("a search of queues", &["queues/%2F?PAGE&name=777"]),
    (
        "a queue",
        &["queues/%2F/QUEUE", "queues/%2F/QUEUE/bindings?PAGE", "queues/%2F/QUEUE/messages"],
    ),
    ("exchanges", &["exchanges/%2F?PAGE"]),
    ("an exchange", &["exchanges/%2F/amq.topic", "exchanges/%2F/amq.topic/bindings/source?PAGE"]),
    ("subjects", &["subjects/%2F"]),
    ("browse", &["queues/%2F?PAGE&sort=messages&sort_reverse=true"]),
    ("a trace by key", &["trace/%2F?key=none"]),
    ("a trace by id", &["trace/%2F?id=1"]),
    ("timers", &["timers/%2F"]),
    ("transactions", &["transactions/%2F"]),
    ("dead letters", &["groups/%2F?PAGE&sort=dead_letters&sort_reverse=true"]),
    ("connections", &["vhosts/%2F/connections?PAGE&sort=connected_at&sort_reverse=true"]),
    ("sessions", &["sessions/%2F?PAGE"]),
    ("a search of sessions", &["sessions/%2F?PAGE&name=777"]),
    ("a session", &["sessions/%2F/CLIENT"]),
    ("history", &["history/%2F?PAGE&sort=connects&sort_reverse=true"]),
    ("users", &["users?PAGE"]),
    ("audit trail", &["audit?limit=25"]),
];

pub async fn pages(setup: &Setup) -> Result<String> {
    let broker = Broker::start(setup)?;
    let (queues, sessions) = (setup.count(100_000, 100), setup.count(1_000_000, 100));
    let plan = broker.plan("--wildcards")?;
    amqp::make_queues(&broker, queues).await?;
    mqtt::park(&plan, sessions, |device| device).await?;

    let (queue, client) = (format!("{}-0", broker.name), plan.subscriber_name(0));
    let visits = async {
        let mut times = Vec::new();
        for (page, paths) in PAGES {
            let began = Instant::now();
            let calls = paths.iter().map(async |path| {
                let path = path.replace("PAGE", "page=1&page_size=25");
                let path = path.replace("QUEUE", &queue).replace("CLIENT", &client);
                http::fetch(&broker, &format!("/api/{path}")).await
            });
            try_join_all(calls).await?;
            times.push((began.elapsed(), page));
        }
        Result::<Vec<(Duration, _)>>::Ok(times)
    };
    let (mut times, live) = broker.with_live_traffic(visits).await?;
    times.sort_unstable_by(|a, b| b.cmp(a));
    let times: Vec<_> =
        times.iter().map(|(time, page)| format!("{page} {} ms", time.as_millis())).collect();
    Ok(format!(
        "with {} queues and {} sessions: {}; live traffic {}",
        many(queues),
        many(sessions),
        times.join(", "),
        spread(live)?
    ))
}
