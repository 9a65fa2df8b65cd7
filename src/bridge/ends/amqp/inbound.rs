//! Consuming from the other broker.

use std::sync::atomic::Ordering;
use std::time::Duration;

use braidmq_amqp::relay;
use braidmq_model::Timestamp;
use braidmq_model::subject::swapped;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};

use super::connection::{Connection, count};
use crate::bridge::Leg;
use crate::bridge::ends::{Arrivals, Failure, Report, Reports, cost};
use crate::bridge::remote::Remote;
use crate::bridge::runner::Job;

/// How often the length of the queue is asked for.
const COUNTING: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 1 << 20;
/// AMQP limits only the count of deliveries, and lapin reads all that come. Beyond this the bridge
/// connects again with a lower count.
const MOST_HELD_BYTES: usize = 256 << 20;

pub struct Inbound<'a> {
    job: &'a Job,
    pub connection: Connection,
    channel: Channel,
    consumer: Consumer,
    counts: BoxStream<'static, lapin::Result<u64>>,
    /// The last delivery tag that was settled.
    settled: u64,
    /// The count and the size of the deliveries after it.
    held: (usize, usize),
    header: Vec<u8>,
}

/// No failure here is the fault of a message that goes out.
fn innocent(error: lapin::Error) -> Failure {
    Failure::innocent(Failure::from(error).text)
}

fn routing_key(filter: &str) -> ShortString {
    swapped(&Leg::binding_key(filter)).into()
}

impl<'a> Inbound<'a> {
    pub async fn open(job: &'a Job, leg: &Leg, remote: &Remote) -> Result<Self, Failure> {
        let connection = Connection::open(job, remote, "in").await?;
        let own = || format!("braidmq.{}.{}", job.name, job.stored.shown_id());
        let queue = leg.queue.clone().unwrap_or_else(own);
        let channel = connection.channel_with(&queue).await?;
        let (name, none) = (|| ShortString::from(queue.as_str()), FieldTable::default);
        for (exchange, filter) in leg.sources() {
            let key = routing_key(&filter);
            channel.queue_bind(name(), exchange.into(), key, Default::default(), none()).await?;
        }
        let counter = connection.lapin.create_channel().await?;
        for (exchange, filter) in job.stored.retired.iter().filter(|_| leg.queue.is_none()) {
            // The bridge may have lost the right to that exchange, which is no reason to stop.
            let spare = connection.lapin.create_channel().await?;
            let (exchange, key) = (exchange.as_str().into(), routing_key(filter));
            let _ = spare.queue_unbind(name(), exchange, key, none()).await;
        }
        channel.basic_qos(job.prefetch.load(Ordering::Relaxed), Default::default()).await?;
        let consumer = channel.basic_consume(name(), "".into(), Default::default(), none()).await?;
        let start = (counter, queue, Duration::ZERO);
        let counts = stream::unfold(start, |(counter, queue, pause)| async move {
            tokio::time::sleep(pause).await;
            Some((count(&counter, &queue).await, (counter, queue, COUNTING)))
        });
        let (counts, header) = (counts.boxed(), Vec::new());
        Ok(Self { job, connection, channel, consumer, counts, settled: 0, held: (0, 0), header })
    }

    /// Waits for deliveries, and reports all that have come. It may be cancelled.
    pub async fn step(&mut self, reports: &Reports) -> Result<(), Failure> {
        let mut next = tokio::select! {
            next = self.consumer.next() => Some(next),
            Some(count) = self.counts.next() => {
                reports.send(Report::Backlog(count.map_err(innocent)?));
                None
            }
        };
        let (now, mut arrivals) = (self.job.engine.now(), Arrivals::default());
        while let Some(delivery) = next {
            let delivery =
                delivery.ok_or_else(|| Failure::innocent("it cancelled the consumer"))?;
            self.take(&delivery.map_err(innocent)?, now, &mut arrivals);
            let has_room = arrivals.bytes.len() < BATCH_BYTES;
            next = has_room.then(|| self.consumer.next().now_or_never()).flatten();
        }
        let arrivals = arrivals.take();
        self.held.0 += arrivals.len();
        self.held.1 += arrivals.iter().map(|arrival| cost(&arrival.message)).sum::<usize>();
        if self.held.1 > MOST_HELD_BYTES && self.held.0 > 1 {
            let window = self.job.stored.definition.window;
            let prefetch = (self.held.0 / 4).clamp(1, window.into()) as u16;
            self.job.prefetch.store(prefetch, Ordering::Relaxed);
            let text =
                format!("its messages are large, so {prefetch} are taken at a time from now on");
            return Err(Failure::innocent(text));
        }
        reports.send(Report::Arrived(arrivals));
        Ok(())
    }

    fn take(
        &mut self,
        Delivery { routing_key, properties, data, .. }: &Delivery,
        now: Timestamp,
        arrivals: &mut Arrivals,
    ) {
        let parts = (routing_key.as_str(), properties, &data[..]);
        if let Err(reason) = arrivals.add(|out| relay::store(parts, now, &mut self.header, out)) {
            let subject = swapped(routing_key.as_str());
            arrivals.add_unfit([subject.as_bytes(), &self.header, data], reason, now);
        }
    }

    /// lapin queues the frame when it is first polled, so nothing waits for it to be written.
    pub fn settle(&mut self, count: usize, bytes: usize) -> Result<(), Failure> {
        self.held = (self.held.0 - count, self.held.1 - bytes);
        if count == 0 {
            return Ok(());
        }
        self.settled += count as u64;
        let ack = self.channel.basic_ack(self.settled, BasicAckOptions { multiple: true });
        ack.now_or_never().unwrap_or(Ok(())).map_err(innocent)
    }
}
