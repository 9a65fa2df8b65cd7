//! The store: a huge backlog, a huge state, and a log that a few old messages would pin.

use std::time::{Duration, Instant};

use amq_protocol::protocol::basic;
use amq_protocol::types::{AMQPValue, FieldTable};
use braidmq::cli::bench::amqp::{self, call, method, send};
use braidmq::cli::bench::mqtt::{self, Session};
use braidmq::cli::bench::{Result, Wire};
use braidmq_client::{Client, Message, ProducerOptions};
use braidmq_model::subject::EXCHANGE;

use crate::amqp::{bind, consume, declare, make_queues};
use crate::broker::Broker;
use crate::figures::{many, measured, mib, rate, spread};
use crate::load::{PATIENCE, WIDE_OPEN, wait_until};
use crate::mqtt::park;
use crate::setup::Setup;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// One of so many messages is left unread, which is one in each 40 MiB: in every segment.
const UNREAD_EVERY: u32 = 10_000;
const MESSAGE_BYTES: u32 = 4096;
const SMALL_FOLDER_BYTES: u64 = 1 << 30;
const SHRINK_TIME: Duration = Duration::from_secs(20);

pub async fn backlog(setup: &Setup) -> Result<String> {
    let (small, _) = fill_crash_and_drain(setup, setup.count(10_000_000, 1000)).await?;
    let (large, line) = fill_crash_and_drain(setup, setup.count(100_000_000, 10_000)).await?;
    let share = large as f64 / small as f64 * 100.0;
    Ok(format!(
        "{line}; a tenth of it drains at {}/s, and the whole at {share:.0}% of that",
        many(small)
    ))
}

/// Returns the rate of the drain, and all the figures.
async fn fill_crash_and_drain(setup: &Setup, count: u32) -> Result<(u64, String)> {
    let mut broker = Broker::start(setup)?;
    let options = format!("--in amqp {WIDE_OPEN} --count {count} --phase");
    broker.load(&format!("{options} fill")).await?;
    let heap = mib(broker.heap_bytes()?);
    let restart = broker.crash()?;
    let (drain, live) = broker.with_live_traffic(broker.load(&format!("{options} drain"))).await?;
    let line = format!(
        "{} queued in {heap} of heap; restart in {restart:.2?}; cold drain at {} beside live traffic with {}",
        many(count),
        rate(drain.delivered)?,
        spread(live)?
    );
    Ok((measured(drain.delivered)?.per_second, line))
}

/// Measures live traffic through several checkpoints, while messages go to each queue in turn.
pub async fn checkpoints(setup: &Setup) -> Result<String> {
    let mut broker = Broker::start(setup)?;
    let [queues, devices, timers] = [100_000, 1_000_000, 10_000_000].map(|n| setup.count(n, 100));
    make_queues(&broker, queues).await?;
    park(&broker.plan("--wildcards")?, devices, |device| device).await?;
    retain(&broker, devices).await?;
    let far = "--name far --subscribers 0 --delay 1h --phase fill";
    broker.load(&format!("--in native {WIDE_OPEN} {far} --count {timers}")).await?;

    let topics = format!("--wildcards --topics {queues} --subscribers 0");
    let options = format!("{topics} --rate 5000 {}", setup.lasting(30));
    let (_, live) = broker.with_live_traffic(broker.load(&options)).await?;
    let heap = mib(broker.heap_bytes()?);
    let restart = broker.crash()?;

    let plan = broker.plan("--qos 0")?;
    let (mut wire, _) = mqtt::connect(&plan, "reader".into(), Session::Clean).await?;
    mqtt::subscribe(&plan, &mut wire, [format!("retained/{}", devices - 1)]).await?;
    let retained = tokio::time::timeout(PATIENCE, mqtt::next_delivery(&mut wire));
    retained.await.map_err(|_| "a retained message is missing")??;
    Ok(format!(
        "live traffic with {} beside {} queues, {} each of sessions and retained messages, and {} \
         timers, in {heap} of heap; restart in {restart:.2?}",
        spread(live)?,
        many(queues),
        many(devices),
        many(timers)
    ))
}

async fn retain(broker: &Broker<'_>, count: u32) -> Result {
    let (mut wire, _) = amqp::connect(&broker.plan("")?).await?;
    let mut headers = FieldTable::default();
    headers.insert("x-mqtt-retain".into(), AMQPValue::Boolean(true));
    let properties = basic::AMQPProperties::default().with_headers(headers);
    for number in 0..count {
        let key = format!("retained.{number}");
        amqp::publish(&mut wire, (EXCHANGE, &key), properties.clone(), &[0; 128])?;
        // The answer comes once all before it is stored.
        if number % 5000 == 0 || number + 1 == count {
            call(&mut wire, declare("retained")).await?;
        }
    }
    amqp::close(wire).await
}

pub async fn compaction(setup: &Setup) -> Result<String> {
    let mut broker = Broker::start(setup)?;
    let count = setup.count(20 * ((1 << 30) / MESSAGE_BYTES), 2 * UNREAD_EVERY);
    let producer = native(&broker).await?.producer(ProducerOptions::default()).await?;
    let timer = producer.send(Message::new("far", "next year").with_delay(YEAR)).await?.timer();
    drop(producer);

    // The publisher takes its topics in turn, and the first of them leads to both queues.
    let topics = format!("--wildcards --topics {UNREAD_EVERY} --subscribers 0");
    let options = format!("--in amqp --persistent {topics} --size {MESSAGE_BYTES} --count {count}");
    let plan = broker.plan(&options)?;
    let (mut wire, _) = amqp::connect(&plan).await?;
    for (queue, filter) in [("through", "#"), ("unread", &plan.filter_name(0))] {
        call(&mut wire, declare(queue)).await?;
        call(&mut wire, bind(queue, filter)).await?;
    }
    let (_, copies) =
        tokio::try_join!(broker.load(&options), read(wire, "through", count, UNREAD_EVERY))?;

    let began = Instant::now();
    wait_until(SHRINK_TIME, || Ok(broker.folder_bytes()? < SMALL_FOLDER_BYTES)).await?;
    let (waited, folder) = (began.elapsed().as_secs_f64(), mib(broker.folder_bytes()?));

    broker.crash()?;
    let (wire, _) = amqp::connect(&broker.plan("")?).await?;
    let unread = tokio::time::timeout(PATIENCE, read(wire, "unread", copies.len() as u32, 1));
    if unread.await.map_err(|_| "unread messages are missing")?? != copies {
        return Err("the unread messages have changed".into());
    }
    let timers = native(&broker).await?.admin().timers(None, 2).await?;
    if !timers.iter().map(|listed| listed.id).eq([timer]) {
        return Err("the timer is gone".into());
    }
    Ok(format!(
        "{folder} on disk {waited:.1} s after {} passed; {} unread messages and the timer are intact",
        mib(u64::from(count) * u64::from(MESSAGE_BYTES)),
        copies.len()
    ))
}

/// Consumes `count` messages, and returns the bodies of the first and then one in `every`.
async fn read(mut wire: Wire, queue: &str, count: u32, every: u32) -> Result<Vec<Vec<u8>>> {
    call(&mut wire, method!(Basic, basic::Qos { prefetch_count: 4000, global: false })).await?;
    call(&mut wire, consume(queue, false)).await?;
    let mut bodies = Vec::new();
    for number in 0..count {
        let amqp::Delivery { tag, body, .. } = amqp::receive(&mut wire).await?;
        if number % every == 0 {
            bodies.push(body);
        }
        if number % 500 == 0 || number + 1 == count {
            send(&mut wire, method!(Basic, basic::Ack { delivery_tag: tag, multiple: true }))?;
        }
    }
    amqp::close(wire).await.map(|()| bodies)
}

async fn native(broker: &Broker<'_>) -> Result<Client> {
    Ok(Client::connect(broker.listener("native")?).await?)
}
