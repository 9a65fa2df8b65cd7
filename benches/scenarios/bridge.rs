//! Bridges, and RabbitMQ's shovel: how fast a backlog moves from one broker's queue to another's.
//!
//! The source has the broker's cores. The destination has those of the load, which only looks on.

use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, queue};
use braidmq::cli::bench::amqp::{self, call};
use braidmq::cli::bench::{Result, grouped};
use serde_json::{Value, json};

use crate::amqp::{declare, delete};
use crate::broker::Broker;
use crate::figures::{many, measured};
use crate::http::request;
use crate::setup::Setup;

/// A bare consumer and the shovel get each of these in turn, and the best counts.
const PREFETCHES: [u32; 3] = [1000, 5000, 30_000];
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// One backlog's move.
struct Move {
    per_second: u64,
    /// The part of a core that each broker used meanwhile, as text.
    shares: String,
}

/// Compares a bridge that drains a queue with a consumer that only acknowledges.
pub async fn drain(setup: &Setup) -> Result<String> {
    let (source, backlog) = (Broker::start(setup)?, Backlog::new(setup));
    let (prefetch, bare) = best(async |prefetch| {
        backlog.fill(&source).await?;
        let watch = Watch::start(&[("source", &source)]);
        let report = source.load(&backlog.options(&format!("drain --prefetch {prefetch}"))).await?;
        Ok(Move { per_second: measured(report.delivered)?.per_second, shares: watch.shares() })
    })
    .await?;

    let (destination, queue) = (Broker::start_beside_load(setup, &source)?, queue_of(&source));
    let remote = format!("amqp://guest:guest@{}", source.listener("amqp")?);
    let bridge = json!({"remote": [remote], "in": {"queue": queue, "to_queue": queue}});
    let bridged = backlog.carry(&source, &destination, (&destination, "bridges", bridge)).await?;
    Ok(format!(
        "{} messages: {}/s by a bridge ({}), {}/s by a bare consumer with a prefetch of {} ({})",
        many(backlog.count),
        grouped(bridged.per_second),
        bridged.shares,
        grouped(bare.per_second),
        many(prefetch),
        bare.shares
    ))
}

/// The source sends, and settles each message once the destination has confirmed it.
pub async fn forward(setup: &Setup) -> Result<String> {
    if !setup.starts_broker() {
        return shovel(setup).await;
    }
    let (backlog, mut figures) = (Backlog::new(setup), Vec::new());
    for protocol in ["mqtt", "amqp"] {
        let source = Broker::start(setup)?;
        let (destination, queue) = (Broker::start_beside_load(setup, &source)?, queue_of(&source));
        let remote = format!("{protocol}://{}", destination.listener(protocol)?);
        let bridge = json!({"remote": [remote], "out": {"queue": queue, "to_queue": queue}});
        let Move { per_second, shares } =
            backlog.carry(&source, &destination, (&source, "bridges", bridge)).await?;
        figures.push(format!("{}/s over {protocol} ({shares})", grouped(per_second)));
    }
    Ok(format!("{} messages: {}", many(backlog.count), figures.join(", ")))
}

async fn shovel(setup: &Setup) -> Result<String> {
    let (source, backlog) = (Broker::start(setup)?, Backlog::new(setup));
    let (destination, queue) = (Broker::far(setup, &source)?, queue_of(&source));
    let (prefetch, Move { per_second, shares }) = best(async |prefetch| {
        let shovel = json!({"value": {
            "src-uri": "amqp://",
            "src-queue": queue,
            "src-prefetch-count": prefetch,
            "dest-uri": format!("amqp://guest:guest@{}", destination.listener("amqp")?),
            "dest-queue": queue,
            "ack-mode": "on-confirm",
        }});
        backlog.carry(&source, &destination, (&source, "parameters/shovel", shovel)).await
    })
    .await?;
    let (count, rate, prefetch) = (many(backlog.count), grouped(per_second), many(prefetch));
    Ok(format!("{count} messages: {rate}/s by a shovel with a prefetch of {prefetch} ({shares})"))
}

async fn best(attempt: impl AsyncFn(u32) -> Result<Move>) -> Result<(u32, Move)> {
    let mut all = Vec::new();
    for prefetch in PREFETCHES {
        all.push((prefetch, attempt(prefetch).await?));
    }
    measured(all.into_iter().max_by_key(|(_, it)| it.per_second))
}

/// The load tool's name for the queue of its one subscriber.
fn queue_of(broker: &Broker<'_>) -> String {
    format!("{}-q0", broker.name)
}

struct Backlog {
    count: u32,
}

impl Backlog {
    /// Of a size that takes the source some seconds.
    fn new(setup: &Setup) -> Self {
        Self { count: setup.count(if setup.starts_broker() { 1_000_000 } else { 200_000 }, 1000) }
    }

    fn options(&self, phase: &str) -> String {
        format!("--in amqp --count {} --phase {phase}", self.count)
    }

    async fn fill(&self, source: &Broker<'_>) -> Result {
        source.load(&self.options("fill --window 5000")).await.map(drop)
    }

    /// Fills the source, and times a carrier from its making until the destination has it all.
    /// The carrier is given as its broker, its kind's path in the API, and its definition.
    async fn carry(
        &self,
        source: &Broker<'_>,
        destination: &Broker<'_>,
        (host, kind, definition): (&Broker<'_>, &str, Value),
    ) -> Result<Move> {
        self.fill(source).await?;
        let (queue, path) = (queue_of(source), format!("/api/{kind}/%2F/{}", source.name));
        let (mut wire, _) = amqp::connect(&destination.plan("")?).await?;
        let mut waiting = async || match call(&mut wire, declare(&queue)).await? {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(it)) => Result::Ok(it.message_count),
            other => Err(format!("a declaration was answered with {other:?}").into()),
        };
        waiting().await?;

        let watch = Watch::start(&[("source", source), ("destination", destination)]);
        request(host, "PUT", &path, &definition.to_string()).await?;
        while waiting().await? < self.count {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let per_second = (f64::from(self.count) / watch.began.elapsed().as_secs_f64()) as u64;
        let shares = watch.shares();

        request(host, "DELETE", &path, "").await?;
        amqp::close(wire).await?;
        // This fails unless each message is there.
        destination.load(&self.options("drain")).await?;
        let (mut wire, _) = amqp::connect(&source.plan("")?).await?;
        call(&mut wire, delete(&queue)).await?;
        amqp::close(wire).await?;
        Ok(Move { per_second, shares })
    }
}

/// The processor time of some brokers from a moment on. One whose process is unknown is left out.
struct Watch<'a> {
    began: Instant,
    brokers: Vec<(&'static str, &'a Broker<'a>, Duration)>,
}

impl<'a> Watch<'a> {
    fn start(brokers: &[(&'static str, &'a Broker<'a>)]) -> Self {
        let known =
            brokers.iter().filter_map(|&(role, it)| Some((role, it, it.processor_time().ok()?)));
        Self { brokers: known.collect(), began: Instant::now() }
    }

    fn shares(&self) -> String {
        let shares = self.brokers.iter().filter_map(|(role, broker, before)| {
            let used = broker.processor_time().ok()? - *before;
            Some(format!("{role} {:.0}%", 100.0 * used.div_duration_f64(self.began.elapsed())))
        });
        match shares.collect::<Vec<_>>().join(", ") {
            shares if shares.is_empty() => "CPU unknown".into(),
            shares => format!("CPU: {shares}"),
        }
    }
}
