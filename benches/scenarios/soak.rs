//! Paced, mixed load for a long time, under which nothing may grow.

use std::time::{Duration, Instant};

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{basic, queue};
use amq_protocol::types::{AMQPValue, FieldTable};
use braidmq::cli::bench::amqp::{self, call, method, send};
use braidmq::cli::bench::mqtt::{self, Session};
use braidmq::cli::bench::{Plan, Result};
use braidmq_client::{Client, TopicSettings};
use braidmq_model::subject::EXCHANGE;
use futures_util::future::try_join_all;
use tokio::time::{MissedTickBehavior, interval};

use crate::amqp::{consume, declare, delete};
use crate::broker::Broker;
use crate::figures::{many, measured};
use crate::load::crowd;
use crate::setup::Setup;

/// What flows all the time, on connections that stay.
const STEADY: [&str; 8] = [
    "--in mqtt --out amqp --persistent --rate 100 --size 2000",
    "--in amqp --out mqtt --persistent --rate 100 --properties 3",
    "--qos 2 --persistent --shared --subscribers 2 --rate 20",
    "--qos 0 --wildcards --topics 100 --rate 100",
    "--in amqp --persistent --transaction 5 --rate 50",
    "--in native --rate 100",
    "--in native --transaction 5 --rate 50",
    "--in native --delay 2s --rate 50",
];
/// Native topics keep what has been read for this long.
const RETENTION_MS: u64 = 5000;
const ROUND: Duration = Duration::from_secs(1);
const VISITORS: u32 = 10;
const DEAD_LETTERS: u64 = 20;
const MIB: u64 = 1 << 20;

struct Gauge {
    name: &'static str,
    unit: u64,
    /// It is flat if it grows by no more than this and a tenth.
    slack: u64,
    read: fn(&Broker<'_>) -> Result<u64>,
}

const GAUGES: [Gauge; 3] = [
    Gauge { name: "MiB resident", unit: MIB, slack: 4 * MIB, read: |it| it.resident_bytes() },
    Gauge { name: "descriptors", unit: 1, slack: 4, read: |it| it.descriptors() },
    // The folder grows and shrinks by whole segments.
    Gauge { name: "MiB on disk", unit: MIB, slack: 64 * MIB, read: |it| it.folder_bytes() },
];

pub async fn soak(setup: &Setup) -> Result<String> {
    let (broker, time) = (Broker::start(setup)?, setup.soak_time());
    let steady = STEADY.iter().enumerate().map(async |(number, options)| {
        let options = format!("{options} --name steady{number} --duration {}ms", time.as_millis());
        if options.contains("native") {
            limit_retention(&broker, &options).await?;
        }
        Result::Ok(measured(broker.load(&options).await?.delivered)?.count)
    });
    let (delivered, samples) = tokio::try_join!(try_join_all(steady), churn(&broker, time))?;
    let (mut parts, mut growing) = (Vec::new(), Vec::new());
    for (Gauge { name, unit, slack, .. }, samples) in GAUGES.iter().zip(&samples) {
        let [first, second, last] = medians_by_thirds(samples);
        let [a, b, c] = [first, second, last].map(|median| median.div_ceil(*unit));
        let peak = samples.iter().max().unwrap_or(&0).div_ceil(*unit);
        parts.push(format!("{a}, {b}, {c} {name} (peak {peak})"));
        growing.extend((last > first.min(second) * 11 / 10 + slack).then_some(*name));
    }
    let line = format!(
        "by thirds of {time:.0?}: {}; {} steady deliveries, {} rounds, {:.0}% of a core",
        parts.join("; "),
        many(delivered.iter().sum::<u64>()),
        many(samples[0].len() as u64),
        100.0 * broker.processor_time()?.div_duration_f64(time)
    );
    if growing.is_empty() {
        Ok(line)
    } else {
        Err(format!("not flat in {growing:?}: {line}").into())
    }
}

fn medians_by_thirds(samples: &[u64]) -> [u64; 3] {
    std::array::from_fn(|third| {
        let mut part = samples[third * samples.len() / 3..(third + 1) * samples.len() / 3].to_vec();
        part.sort_unstable();
        part[part.len() / 2]
    })
}

async fn limit_retention(broker: &Broker<'_>, options: &str) -> Result {
    let client = Client::connect(broker.listener("native")?).await?;
    let settings = TopicSettings { retention_ms: Some(RETENTION_MS), ..TopicSettings::default() };
    client.admin().put_topic(&broker.plan(options)?.topic_name(0), settings).await?;
    Ok(())
}

/// Plays rounds in which all is made under a new name and then removed. Returns what each gauge
/// showed between them.
async fn churn(broker: &Broker<'_>, time: Duration) -> Result<[Vec<u64>; GAUGES.len()]> {
    let (began, mut pace) = (Instant::now(), interval(ROUND));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut samples = GAUGES.map(|_| Vec::new());
    while began.elapsed() < time || samples[0].len() < 3 {
        pace.tick().await;
        let round = samples[0].len();
        let (name, protocol) = (format!("round{round}"), ["mqtt", "amqp", "native"][round % 3]);
        // Subscribers go offline, a backlog builds up, and they come back for it.
        for phase in ["fill", "drain"] {
            let options = format!("--in {protocol} --subscribers 3 --count 100 --name {name}");
            broker.load(&format!("{options} --phase {phase}")).await?;
        }
        let plan = broker.plan(&format!("--name {name}"))?;
        visit_retained(&plan, &name).await?;
        bury(&plan, &name).await?;
        for (gauge, samples) in GAUGES.iter().zip(&mut samples) {
            samples.push((gauge.read)(broker)?);
        }
    }
    Ok(samples)
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    fields.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

/// Clients come for a retained message and hang up without a word. It is then removed.
async fn visit_retained(plan: &Plan, subject: &str) -> Result {
    let retain = async |body: &[u8]| {
        let (mut wire, _) = amqp::connect(plan).await?;
        let headers = table([("x-mqtt-retain", true.into())]);
        amqp::publish(
            &mut wire,
            (EXCHANGE, subject),
            AMQPProperties::default().with_headers(headers),
            body,
        )?;
        amqp::close(wire).await
    };
    retain(b"on").await?;
    crowd(VISITORS, async |visitor| {
        let (mut wire, _) =
            mqtt::connect(plan, plan.subscriber_name(visitor), Session::Clean).await?;
        mqtt::subscribe(plan, &mut wire, [subject.to_owned()]).await?;
        mqtt::next_delivery(&mut wire).await
    })
    .await?;
    retain(b"").await
}

/// Messages expire in one queue, and are consumed as dead letters from another.
async fn bury(plan: &Plan, name: &str) -> Result {
    let (mut wire, _) = amqp::connect(plan).await?;
    let (mortal, dead) = (format!("{name}-mortal"), format!("{name}-dead"));
    let arguments = table([
        ("x-message-ttl", 10.into()),
        ("x-dead-letter-exchange", AMQPValue::LongString("".into())),
        ("x-dead-letter-routing-key", AMQPValue::LongString(dead.as_str().into())),
    ]);
    let queue = mortal.as_str().into();
    let expiring =
        method!(Queue, queue::Declare { queue, durable: true, arguments, ..Default::default() });
    for step in [declare(&dead), expiring, consume(&dead, false)] {
        call(&mut wire, step).await?;
    }
    for _ in 0..DEAD_LETTERS {
        amqp::publish(&mut wire, ("", &mortal), AMQPProperties::default(), &[0; 128])?;
    }
    for _ in 0..DEAD_LETTERS {
        let delivery_tag = amqp::receive(&mut wire).await?.tag;
        send(&mut wire, method!(Basic, basic::Ack { delivery_tag, multiple: false }))?;
    }
    amqp::close(wire).await?;
    // On a connection of its own, which hears of no cancelled consumer.
    let (mut wire, _) = amqp::connect(plan).await?;
    for queue in [mortal, dead] {
        call(&mut wire, delete(&queue)).await?;
    }
    amqp::close(wire).await
}
