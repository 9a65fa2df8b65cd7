//! `kill -9` at seeded points, while stock MQTT and AMQP clients publish, consume and declare.

use std::cell::Cell;
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rumqttc::{Incoming, QoS, SubscribeReasonCode};

use crate::amqp::client::{self as amqp, Client, Confirmation, plain};
use crate::harness::{Broker, PATIENCE, mqtt};
use crate::history::stock::*;
use crate::history::{Books, Ended, Lost, Publisher, QUEUE, Reader};

const ROUNDS: usize = 4;
const WINDOW: usize = 64;
/// The most queues, and the most subscriptions, that one run makes.
const DECLARATIONS: usize = 300;

/// What the clients have sent and been told, over all rounds.
struct History {
    books: Books,
    queues: Cell<usize>,
    subscriptions: Cell<usize>,
}

impl History {
    fn acknowledged(&self) -> [usize; 2] {
        [Publisher::Mqtt, Publisher::Amqp].map(|publisher| self.books.acknowledged(publisher))
    }

    fn missing(&self) -> Option<String> {
        self.books.missing(&[Reader::Mqtt, Reader::Amqp], Default::default()..self.books.mark())
    }
}

async fn consume(address: SocketAddr, url: &str, books: &Books) -> Ended {
    tokio::try_join!(consume_by_mqtt(address, books), consume_by_amqp(url, books))
        .map(|ends| ends.0)
}

async fn declare(url: &str, history: &History) -> Ended {
    let client = Client::at(url).await?;
    for number in history.queues.get()..DECLARATIONS {
        client.bound_queue(&format!("queue-{number}"), "amq.direct", &number.to_string()).await;
        history.queues.set(number + 1);
    }
    pending().await
}

async fn subscribe(address: SocketAddr, history: &History) -> Ended {
    let (client, mut events) = mqtt_client(address, "collector", false);
    for number in history.subscriptions.get()..DECLARATIONS {
        client.try_subscribe(format!("extra/{number}"), QoS::AtLeastOnce).unwrap();
        let suback = loop {
            if let Incoming::SubAck(suback) = next_packet(&mut events).await? {
                break suback;
            }
        };
        assert_eq!(suback.return_codes, [SubscribeReasonCode::Success(QoS::AtLeastOnce)]);
        history.subscriptions.set(number + 1);
    }
    pending().await
}

/// Runs `load` until `done` holds, which is asked after each `pause`, and tells whether that came in
/// time.
async fn run_until<T>(
    load: impl Future<Output = Result<T, Lost>>,
    pause: Duration,
    mut done: impl FnMut() -> bool,
) -> bool {
    let watch = async {
        while !done() {
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! {
        ended = load => panic!("a client has failed: {:?}", ended.err()),
        watched = tokio::time::timeout(PATIENCE, watch) => watched.is_ok(),
    }
}

/// Kills the broker under load. In some rounds nobody consumes, so that a backlog is recovered.
async fn crash_under_load(broker: &mut Broker, history: &History, rng: &mut Rng) {
    let (address, url, consuming) = (broker.mqtt, broker.amqp_url(), rng.u8(..3) > 0);
    let targets = history.acknowledged().map(|count| count + rng.usize(1..600));
    let lead = Duration::from_micros(rng.u64(..2000));
    let books = &history.books;
    let consume =
        async { if consuming { consume(address, &url, books).await } else { pending().await } };
    let load = async {
        let (by_mqtt, by_amqp) = (publish_by_mqtt(address, books), publish_by_amqp(&url, books));
        tokio::try_join!(
            by_mqtt,
            by_amqp,
            consume,
            declare(&url, history),
            subscribe(address, history)
        )
    };
    let killed = run_until(load, Duration::from_millis(1), || {
        let is_due =
            history.acknowledged().iter().zip(targets).all(|(&count, target)| count >= target);
        if is_due {
            std::thread::sleep(lead);
            broker.kill();
        }
        is_due
    });
    assert!(killed.await, "publishers stall at {:?}", history.acknowledged());
    broker.restart();
}

async fn check_nothing_is_lost(broker: &Broker, history: &History) {
    let url = broker.amqp_url();
    // Each look goes through every message, on the consumers' own thread.
    let (load, pause) = (consume(broker.mqtt, &url, &history.books), Duration::from_millis(200));
    run_until(load, pause, || history.missing().is_none()).await;
    assert_eq!(history.books.breach().or(history.missing()), None);

    let client = Client::connect(broker).await;
    for key in amqp::numbers(history.queues.get()) {
        let confirmation = client.offer("amq.direct", &key, plain(), "probe").await.unwrap();
        assert!(matches!(confirmation, Confirmation::Ack(None)), "binding {key} is lost");
    }
    let numbers = mqtt::numbers(0..history.subscriptions.get());
    let probes = numbers.iter().map(|number| mqtt::message(&format!("extra/{number}"), number, 1));
    mqtt::Client::connect(broker, "").publish_all(probes);
    assert_eq!(mqtt::Client::resume(broker, "collector").take_texts(numbers.len()), numbers);
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_order_holds() {
    let seeds = std::env::var("BRAIDMQ_CRASH_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut broker, mut rng) = (Broker::start(), Rng::with_seed(seed));
        let books = Books::new(WINDOW, Duration::ZERO);
        let history = History { books, queues: 0.into(), subscriptions: 0.into() };
        Client::connect(&broker).await.bound_queue(QUEUE, "amq.topic", "load.*").await;
        mqtt::Client::resume(&broker, SUBSCRIBER).subscribe("load/+", 1);
        for _ in 0..ROUNDS {
            crash_under_load(&mut broker, &history, &mut rng).await;
        }
        check_nothing_is_lost(&broker, &history).await;
    }
}
