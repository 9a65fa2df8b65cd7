//! AMQP: many queues and bindings, priorities, transactions, RPC and large messages.
//! Queues are durable and messages persistent, except in RPC.

use std::time::{Duration, Instant};

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{AMQPClass, basic, queue};
use braidmq::cli::bench::amqp::{self, call, method, send};
use braidmq::cli::bench::{Plan, Result, Wire};
use braidmq_model::subject::EXCHANGE;
use futures_util::future::try_join_all;

use crate::broker::Broker;
use crate::figures::{many, measured, mib, rate, rate_of};
use crate::load::crowd;
use crate::setup::Setup;

/// The connections in scenarios where each waits for one answer at a time.
const CLIENTS: u32 = 50;
const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub fn declare(queue: &str) -> AMQPClass {
    method!(Queue, queue::Declare { queue: queue.into(), durable: true, ..Default::default() })
}

/// Binds a queue to `amq.topic`, by a filter as MQTT spells it.
pub fn bind(queue: &str, filter: &str) -> AMQPClass {
    let (queue, exchange, routing_key) = (queue.into(), EXCHANGE.into(), amqp::key(filter).into());
    method!(Queue, queue::Bind { queue, exchange, routing_key, ..Default::default() })
}

pub fn consume(queue: &str, no_ack: bool) -> AMQPClass {
    method!(Basic, basic::Consume { queue: queue.into(), no_ack, ..Default::default() })
}

pub fn delete(queue: &str) -> AMQPClass {
    method!(Queue, queue::Delete { queue: queue.into(), ..Default::default() })
}

pub async fn queues(setup: &Setup) -> Result<String> {
    let (broker, count) = (Broker::start(setup)?, setup.count(100_000, 100));
    let began = Instant::now();
    make_queues(&broker, count).await?;
    let (time, heap) = (began.elapsed(), mib(broker.heap_bytes()?));
    Ok(format!("{} bound queues in {heap} of heap, made in {time:.2?}", many(count)))
}

pub async fn make_queues(broker: &Broker<'_>, count: u32) -> Result {
    let plan = broker.plan("--wildcards")?;
    crowd(CLIENTS, async |client| {
        let (mut wire, _) = amqp::connect(&plan).await?;
        for number in (client..count).step_by(CLIENTS as usize) {
            let queue = format!("{}-{number}", broker.name);
            call(&mut wire, declare(&queue)).await?;
            call(&mut wire, bind(&queue, &plan.topic_name(number))).await?;
        }
        amqp::close(wire).await
    })
    .await
    .map(drop)
}

pub async fn churn(setup: &Setup) -> Result<String> {
    let broker = Broker::start(setup)?;
    let plan = broker.plan("")?;
    let wires = crowd(CLIENTS, async |_| Ok(amqp::connect(&plan).await?.0)).await?;
    let rate = repeat(wires, setup.duration(4), async |wire| {
        let queue = format!("{}-{:x}", broker.name, fastrand::u64(..));
        for step in [declare(&queue), bind(&queue, &queue), delete(&queue)] {
            call(wire, step).await?;
        }
        Ok(())
    });
    Ok(format!("{} rounds of declare, bind and delete, on {CLIENTS} connections", rate.await?))
}

pub async fn priority(setup: &Setup) -> Result<String> {
    let options =
        format!("--in amqp --persistent --priorities 10 --publishers 10 {}", setup.lasting(4));
    let report = Broker::start(setup)?.load(&options).await?;
    Ok(format!("{} through a queue with 10 priorities", rate(report.delivered)?))
}

pub async fn tx(setup: &Setup) -> Result<String> {
    let options = format!(
        "--in amqp --persistent --transaction 1 --publishers {CLIENTS} {}",
        setup.lasting(4)
    );
    let report = Broker::start(setup)?.load(&options).await?;
    Ok(format!("{} commits of one message, on {CLIENTS} connections", rate(report.transactions)?))
}

/// Callers use direct reply-to, and wait for each answer before they call again.
pub async fn rpc(setup: &Setup) -> Result<String> {
    let broker = Broker::start(setup)?;
    let (plan, queue) = (broker.plan("")?, broker.name.as_str());
    let (mut worker, _) = amqp::connect(&plan).await?;
    let exclusive = queue::Declare { queue: queue.into(), exclusive: true, ..Default::default() };
    call(&mut worker, method!(Queue, queue::Declare { ..exclusive })).await?;
    call(&mut worker, consume(queue, false)).await?;
    let calling = async {
        let together = call_worker(&plan, queue, CLIENTS, setup.duration(3)).await?;
        let alone = call_worker(&plan, queue, 1, setup.duration(2)).await?;
        Ok(format!("{together} calls by {CLIENTS} callers, {alone} by one"))
    };
    tokio::select! {
        line = calling => line,
        failed = answer(&mut worker) => failed,
    }
}

async fn call_worker(plan: &Plan, queue: &str, callers: u32, time: Duration) -> Result<String> {
    let wires = crowd(callers, async |_| {
        let (mut wire, _) = amqp::connect(plan).await?;
        call(&mut wire, consume(REPLY_TO, true)).await?;
        Ok(wire)
    });
    repeat(wires.await?, time, async |wire| {
        let id = fastrand::u64(..).to_string();
        let properties = AMQPProperties::default().with_reply_to(REPLY_TO.into());
        let properties = properties.with_correlation_id(id.as_str().into());
        amqp::publish(wire, ("", queue), properties, &[0; 128])?;
        match amqp::receive(wire).await?.properties.correlation_id() {
            Some(answered) if answered.as_str() == id => Ok(()),
            _ => Err("a caller got the answer to another call".into()),
        }
    })
    .await
}

/// Ends only with an error.
async fn answer(wire: &mut Wire) -> Result<String> {
    loop {
        let amqp::Delivery { tag, properties, body } = amqp::receive(wire).await?;
        let request = properties.reply_to().as_ref().zip(properties.correlation_id().clone());
        let (caller, id) = request.ok_or("a call lost its properties")?;
        let properties = AMQPProperties::default().with_correlation_id(id);
        amqp::publish(wire, ("", caller.as_str()), properties, &body)?;
        send(wire, method!(Basic, basic::Ack { delivery_tag: tag, multiple: false }))?;
    }
}

/// Traffic goes by 100 patterns in turn. The rest are their siblings, and lead to idle queues.
pub async fn routing(setup: &Setup) -> Result<String> {
    const USED: u32 = 100;
    let (broker, bindings) = (Broker::start(setup)?, setup.count(100_000, 1000));
    let options = format!("--in amqp --persistent --wildcards --topics {USED} --window 10000");
    let (plan, began) = (broker.plan(&options)?, Instant::now());
    let idle = crowd(CLIENTS, async |client| {
        let (mut wire, _) = amqp::connect(&plan).await?;
        let queue = format!("{}-idle{client}", broker.name);
        call(&mut wire, declare(&queue)).await?;
        for topic in (USED + client..bindings).step_by(CLIENTS as usize) {
            call(&mut wire, bind(&queue, &plan.filter_name(topic))).await?;
        }
        Ok((wire, queue))
    });
    let (idle, binding) = (idle.await?, began.elapsed());
    let report = broker.load(&format!("{options} {}", setup.lasting(4))).await?;
    for (mut wire, queue) in idle {
        call(&mut wire, delete(&queue)).await?;
        amqp::close(wire).await?;
    }
    let rate = rate(report.delivered)?;
    Ok(format!("{rate} routed over {} bindings, which were made in {binding:.2?}", many(bindings)))
}

pub async fn large(setup: &Setup) -> Result<String> {
    let (broker, size) = (Broker::start(setup)?, setup.count(64 << 20, 2 << 20));
    let quiet = broker.live_traffic_alone().await?;
    let options = format!("--in amqp --persistent --size {size} --count 3 --rate 1");
    let (report, busy) = broker.with_live_traffic(broker.load(&options)).await?;
    Ok(format!(
        "others wait at most {:.1} ms beside messages of {}, {:.1} ms without; those take {:.0} ms",
        measured(busy)?.max,
        mib(size.into()),
        measured(quiet)?.max,
        measured(report.latency_ms)?.p50
    ))
}

/// Has each connection do `round` again and again for `time`, and returns the rate of them all.
async fn repeat(
    mut wires: Vec<Wire>,
    time: Duration,
    round: impl AsyncFn(&mut Wire) -> Result,
) -> Result<String> {
    let (began, round) = (Instant::now(), &round);
    let counts = wires.iter_mut().map(|wire| async move {
        let mut count = 0_u64;
        while began.elapsed() < time {
            round(wire).await?;
            count += 1;
        }
        Result::Ok(count)
    });
    let rate = rate_of(try_join_all(counts).await?.iter().sum::<u64>(), began.elapsed());
    try_join_all(wires.into_iter().map(amqp::close)).await?;
    Ok(rate)
}
