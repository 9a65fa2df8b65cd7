//! The engine alone, and how the broker's work divides among its threads.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braidmq::access::Verifier;
use braidmq::cli::bench::{Result, grouped};
use braidmq::engine::{Engine, Settings};
use braidmq::reports::Reports;
use braidmq::server::{Arrival, Clock, EnginePort, ToEngine, drive};
use braidmq::store::{FileDisk, Runner};
use braidmq_model::{
    Assurance, ChannelId, Command, Connect, ConnectionId, Envelope, Event, Feed, MessageWriter,
    Outcome, Packet, Publish, Qos, Request, SESSION_NEVER_EXPIRES, SendRetained, Step, Subscribe,
    SubscriptionOptions,
};
use tokio::sync::mpsc::unbounded_channel;

use crate::broker::{Broker, thread_times};
use crate::figures::{measured, rate, rate_of};
use crate::load::{PAIRS, PATIENCE};
use crate::setup::{Setup, pin};

const PAIR_COUNT: usize = 16;
const BODY: [u8; 128] = [0xb7; 128];
/// Unacknowledged messages of each client, as in `braidmq bench`.
const WINDOW: u16 = 1000;
/// What a subscriber has room for, beyond the credit that it starts with.
const CREDIT_BYTES: u32 = 1 << 20;
/// The size of the machine for which a ceiling is estimated.
const CORES: f64 = 16.0;

/// The engine and its store on the broker's cores, with this thread in the place of a worker.
pub async fn alone(setup: &Setup) -> Result<String> {
    let folder = tempfile::tempdir_in(&setup.scratch)?;
    let (mut port, ended) = start_engine(setup, folder.path())?;
    let pid = std::process::id();
    let measuring = async {
        let mut clients = Clients::connect(&mut port).await?;
        let (before, began) = (Work::of(pid)?, Instant::now());
        let count = clients.exchange(setup.duration(5)).await?;
        let (rate, cost) = (rate_of(count, began.elapsed()), Work::of(pid)?.each(before, count));
        Ok(format!(
            "{rate} published, delivered and acknowledged; each takes {:.0} ns in the engine and \
             {:.0} ns in the log's thread",
            cost.engine_ns, cost.log_ns
        ))
    };
    let line = measuring.await;
    ended().and(line)
}

/// Returns a port to a new engine, and a function that stops that engine.
fn start_engine(setup: &Setup, folder: &Path) -> Result<(EnginePort, impl FnOnce() -> Result)> {
    let (clock, (to_engine, inbox)) = (Clock::start(), unbounded_channel());
    let (port, to_port) = EnginePort::new(0, clock.clone(), to_engine.clone());
    let (cores, folder, disk) = (setup.broker_cores.clone(), folder.to_owned(), to_engine.clone());
    let thread = std::thread::Builder::new().name("engine".into()).spawn(move || -> Result {
        // The store's threads inherit these cores.
        let own_folder = std::fs::read_link("/proc/thread-self")?;
        pin("-pc", &cores, &own_folder.file_name().unwrap_or_default().to_string_lossy())?;
        let time = clock.clone();
        let reports = Some(Reports::start(Some(folder.join("reports")), move || time.now())?);
        let runner = Runner::Threads(Arc::new(move || drop(disk.send(ToEngine::Disk))));
        let settings = Settings { reports, ..Settings::default() };
        let engine =
            Engine::open(Arc::new(FileDisk::open(&folder)?), runner, settings, clock.now())?;
        let verifier = Arc::new(Verifier::start(1, None, drop)?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(drive(engine, clock, inbox, vec![to_port], verifier, None))?)
    })?;
    Ok((port, move || {
        // If the engine has failed, its result says why.
        let _ = to_engine.send(ToEngine::Stop);
        thread.join().map_err(|_| "the engine panicked")?
    }))
}

/// Pairs of MQTT clients at QoS 1, as the engine sees them. Publishers have the first slots.
struct Clients<'a> {
    port: &'a mut EnginePort,
    pairs: [Pair; PAIR_COUNT],
    replies: usize,
    delivered: u64,
}

#[derive(Default)]
struct Pair {
    message: Vec<u8>,
    sent: u64,
    receipts: u64,
    owed_credit: u32,
}

impl<'a> Clients<'a> {
    async fn connect(port: &'a mut EnginePort) -> Result<Self> {
        let mut clients = Self { port, pairs: Default::default(), replies: 0, delivered: 0 };
        let time = clients.port.clock().now();
        let mut ask = |slot, request| {
            let command = Command::Request(ChannelId::CONNECTION, Box::new(request));
            clients.port.commands().list.push((ConnectionId::new(0, slot), command));
        };
        for (index, pair) in clients.pairs.iter_mut().enumerate() {
            let [subject, publisher, subscriber] =
                ["", "p", "s"].map(|kind| format!("bench-{kind}{index}"));
            let (sender, qos) = (publisher.as_bytes(), Qos::AtLeastOnce);
            let envelope =
                Envelope { subject: subject.as_bytes(), sender, qos, time, ..Default::default() };
            MessageWriter::new(&mut pair.message, &envelope).finish(&BODY);
            pair.owed_credit = CREDIT_BYTES;
            ask(index, connect(publisher, 0));
            ask(PAIR_COUNT + index, connect(subscriber, SESSION_NEVER_EXPIRES));
            ask(PAIR_COUNT + index, subscribe(subject));
        }
        while clients.replies < 3 * PAIR_COUNT {
            clients.take_turn().await?;
        }
        Ok(clients)
    }

    /// Publishes for so long, and returns how many messages that were once all have come.
    async fn exchange(&mut self, duration: Duration) -> Result<u64> {
        let (end, mut sent) = (Instant::now() + duration, 0);
        while Instant::now() < end {
            sent += self.publish();
            self.take_turn().await?;
        }
        while self.delivered < sent || self.pairs.iter().any(|pair| pair.receipts < pair.sent) {
            self.take_turn().await?;
        }
        if self.delivered == sent { Ok(sent) } else { Err("a message came twice".into()) }
    }

    /// Fills each publisher's window, and returns how many messages that took.
    fn publish(&mut self) -> u64 {
        let mut count = 0;
        for (slot, pair) in self.pairs.iter_mut().enumerate() {
            while pair.sent < pair.receipts + u64::from(WINDOW) && !self.port.is_full() {
                let batch = self.port.commands();
                let publish = Publish {
                    start: batch.messages.len() as u32,
                    length: pair.message.len() as u32,
                    token: pair.sent % u64::from(u16::MAX) + 1,
                    assurance: Assurance::Receipt,
                    ..Publish::default()
                };
                batch.messages.extend_from_slice(&pair.message);
                batch.list.push((ConnectionId::new(0, slot), Command::Publish(publish)));
                (pair.sent, count) = (pair.sent + 1, count + 1);
            }
        }
        count
    }

    /// Sends the open batch, and answers what comes next.
    async fn take_turn(&mut self) -> Result {
        for (index, pair) in self.pairs.iter_mut().enumerate().filter(|it| it.1.owed_credit > 0) {
            let credit = Command::Credit(std::mem::take(&mut pair.owed_credit));
            self.port.commands().list.push((ConnectionId::new(0, PAIR_COUNT + index), credit));
        }
        self.port.submit();
        let arrival = tokio::time::timeout(PATIENCE, self.port.receive()).await?;
        let Arrival::Events(events) = arrival.ok_or("the engine has stopped")? else {
            return Ok(());
        };
        for (connection, event) in &events.list {
            let pair = &mut self.pairs[connection.slot() % PAIR_COUNT];
            match event {
                Event::Receipt(receipt) if receipt.outcome == Outcome::Accepted => {
                    pair.receipts += 1;
                }
                Event::Delivery(delivery) => {
                    let packet = Packet { id: delivery.tag as u16, step: Step::Acknowledge };
                    self.port.commands().list.push((*connection, Command::Packet(packet)));
                    pair.owed_credit += delivery.cost();
                    self.delivered += 1;
                }
                Event::Reply(_, reply) if reply.is_ok() => self.replies += 1,
                other => return Err(format!("the engine sent {other:?}").into()),
            }
        }
        self.port.recycle(events);
        Ok(())
    }
}

fn connect(client_id: String, session_expiry_s: u32) -> Request {
    let (vhost, receive_maximum) = ("/".into(), WINDOW);
    let connect = Connect { vhost, client_id, session_expiry_s, ..Connect::default() };
    Request::Connect(Connect { receive_maximum, ..connect })
}

fn subscribe(name: String) -> Request {
    let options = SubscriptionOptions { qos: Qos::AtLeastOnce, ..Default::default() };
    let (feed, retained) = (Feed::Subjects, SendRetained::Always);
    Request::Subscribe(vec![Subscribe { name, feed, options, retained, selector: None }])
}

pub async fn share_in_mqtt(setup: &Setup) -> Result<String> {
    share(setup, "mqtt").await
}

pub async fn share_in_amqp(setup: &Setup) -> Result<String> {
    share(setup, "amqp").await
}

/// With `--cores 2` the engine and a worker have a thread each, whatever cores those may use.
async fn share(setup: &Setup, protocol: &str) -> Result<String> {
    let broker = Broker::start_with(setup, &["--cores=2"])?;
    let before = Work::of(broker.pid()?)?;
    let options = format!("--in {protocol} --persistent {PAIRS} --ahead 4000 {}", setup.lasting(5));
    let delivered = broker.load(&options).await?.delivered;
    let Work { engine_ns, log_ns, workers_ns, others_ns } =
        Work::of(broker.pid()?)?.each(before, measured(delivered)?.count);

    let total_ns = engine_ns + log_ns + workers_ns + others_ns;
    let bounds = [
        (engine_ns, "the engine"),
        (log_ns, "the log's thread"),
        (total_ns / CORES, "all the cores"),
    ];
    let (least_ns, bound) = bounds.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("three");
    Ok(format!(
        "at {} a message takes {engine_ns:.0} ns in the engine, {log_ns:.0} in the log's thread, \
         {workers_ns:.0} in workers and {others_ns:.0} elsewhere; {:.0}% spreads over cores; on \
         {CORES} at most {}/s, bound by {bound}",
        rate(delivered)?,
        100.0 * workers_ns / total_ns,
        grouped((1e9 / least_ns) as u64),
    ))
}

/// Processor time, by the kind of thread.
#[derive(Clone, Copy, Default)]
struct Work {
    engine_ns: f64,
    log_ns: f64,
    workers_ns: f64,
    others_ns: f64,
}

impl Work {
    fn of(pid: u32) -> Result<Self> {
        let mut work = Self::default();
        for (name, time) in thread_times(pid)? {
            let sum = match name.as_str() {
                "engine" => &mut work.engine_ns,
                "store-log" => &mut work.log_ns,
                _ if name.starts_with("worker-") => &mut work.workers_ns,
                _ => &mut work.others_ns,
            };
            *sum += time.as_nanos() as f64;
        }
        Ok(work)
    }

    /// What each of so many messages has added since `before`.
    fn each(self, before: Self, messages: u64) -> Self {
        let each = |now: f64, then: f64| (now - then).max(0.0) / messages as f64;
        Self {
            engine_ns: each(self.engine_ns, before.engine_ns),
            log_ns: each(self.log_ns, before.log_ns),
            workers_ns: each(self.workers_ns, before.workers_ns),
            others_ns: each(self.others_ns, before.others_ns),
        }
    }
}
