//! `kill -9` at seeded points, while stock MQTT and AMQP clients publish, consume and declare.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rumqttc::{AsyncClient, Event, EventLoop, Incoming, MqttOptions, QoS, SubscribeReasonCode};

use crate::amqp::client::{self as amqp, Client, Confirmation, plain};
use crate::harness::{Broker, PATIENCE, mqtt};

const ROUNDS: usize = 4;
const WINDOW: usize = 64;
/// The most queues, and the most subscriptions, that one run makes.
const DECLARATIONS: usize = 300;
const PUBLISHERS: [&str; 2] = ["mqtt", "amqp"];

#[derive(Default)]
struct Publisher {
    sent: usize,
    acknowledged: Vec<usize>,
    /// What the MQTT subscriber and the AMQP consumer have seen of it.
    seen: [BTreeSet<usize>; 2],
}

/// What the clients have sent and been told, over all rounds.
#[derive(Default)]
struct Books {
    publishers: [RefCell<Publisher>; 2],
    queues: Cell<usize>,
    subscriptions: Cell<usize>,
}

fn payload(publisher: usize, number: usize) -> String {
    let padding = if number.is_multiple_of(50) { 5000 } else { number % 100 };
    format!("{publisher} {number} {}", "x".repeat(padding))
}

impl Books {
    /// A new message's number and payload.
    fn compose(&self, publisher: usize) -> (usize, String) {
        let mut book = self.publishers[publisher].borrow_mut();
        book.sent += 1;
        (book.sent, payload(publisher, book.sent))
    }

    /// A message may come again after a crash, but none comes first after a later one.
    fn see(&self, consumer: usize, body: &[u8]) {
        let text = str::from_utf8(body).unwrap();
        let mut numbers = text.split(' ').map(|word| word.parse::<usize>().unwrap());
        let (publisher, number) = (numbers.next().unwrap(), numbers.next().unwrap());
        assert_eq!(text, payload(publisher, number));
        let seen = &mut self.publishers[publisher].borrow_mut().seen[consumer];
        let overtaken = seen.insert(number) && seen.last() != Some(&number);
        assert!(!overtaken, "consumer {consumer} gets {number} of {} late", PUBLISHERS[publisher]);
    }

    fn acknowledged(&self) -> [usize; 2] {
        self.publishers.each_ref().map(|book| book.borrow().acknowledged.len())
    }

    fn consumers_are_level(&self) -> bool {
        self.publishers.iter().all(|book| {
            let book = book.borrow();
            book.seen.iter().all(|seen| seen.last() >= book.acknowledged.last())
        })
    }

    /// The first acknowledged message that a consumer lacks: consumer, publisher and number.
    fn missing(&self) -> Option<(usize, &str, usize)> {
        self.publishers.iter().zip(PUBLISHERS).find_map(|(book, publisher)| {
            let book = book.borrow();
            book.seen.iter().enumerate().find_map(|(consumer, seen)| {
                let number = book.acknowledged.iter().find(|number| !seen.contains(number))?;
                Some((consumer, publisher, *number))
            })
        })
    }
}

fn mqtt_client(address: SocketAddr, client_id: &str, clean: bool) -> (AsyncClient, EventLoop) {
    let mut options = MqttOptions::new(client_id, address.ip().to_string(), address.port());
    options.set_clean_session(clean).set_manual_acks(true);
    AsyncClient::new(options, u16::MAX.into())
}

async fn next_packet(events: &mut EventLoop) -> Incoming {
    loop {
        if let Event::Incoming(packet) = events.poll().await.unwrap() {
            return packet;
        }
    }
}

async fn publish_by_mqtt(address: SocketAddr, books: &Books) {
    let (client, mut events) = mqtt_client(address, "publisher", true);
    let mut unacknowledged = VecDeque::new();
    loop {
        while unacknowledged.len() < WINDOW {
            let (number, payload) = books.compose(0);
            client.try_publish("load/mqtt", QoS::AtLeastOnce, false, payload).unwrap();
            unacknowledged.push_back(number);
        }
        if let Incoming::PubAck(_) = next_packet(&mut events).await {
            books.publishers[0].borrow_mut().acknowledged.extend(unacknowledged.pop_front());
        }
    }
}

async fn publish_by_amqp(url: &str, books: &Books) {
    let client = Client::at(url).await.unwrap();
    let mut unconfirmed = VecDeque::new();
    loop {
        while unconfirmed.len() < WINDOW {
            let (number, payload) = books.compose(1);
            let (exchange, key, options) =
                ("amq.topic".into(), "load.amqp".into(), Default::default());
            let sent = client.basic_publish(exchange, key, options, payload.as_bytes(), plain());
            unconfirmed.push_back((number, sent.await.unwrap()));
        }
        let (number, confirm) = unconfirmed.pop_front().unwrap();
        assert!(confirm.await.unwrap().is_ack());
        books.publishers[1].borrow_mut().acknowledged.push(number);
    }
}

async fn consume_by_mqtt(address: SocketAddr, books: &Books) {
    let (client, mut events) = mqtt_client(address, "subscriber", false);
    loop {
        match next_packet(&mut events).await {
            Incoming::ConnAck(connack) => assert!(connack.session_present),
            Incoming::Publish(publish) => {
                books.see(0, &publish.payload);
                client.try_ack(&publish).unwrap();
            }
            _ => {}
        }
    }
}

async fn consume_by_amqp(url: &str, books: &Books) {
    let client = Client::at(url).await.unwrap();
    client.prefetch(WINDOW as u16).await;
    let mut consumer = client.consume("load", &[]).await;
    loop {
        let delivery = amqp::next(&mut consumer).await;
        books.see(1, &delivery.data);
        client.ack(&delivery).await;
    }
}

async fn declare(url: &str, books: &Books) {
    let client = Client::at(url).await.unwrap();
    for number in books.queues.get()..DECLARATIONS {
        client.bound_queue(&format!("queue-{number}"), "amq.direct", &number.to_string()).await;
        books.queues.set(number + 1);
    }
    pending().await
}

async fn subscribe(address: SocketAddr, books: &Books) {
    let (client, mut events) = mqtt_client(address, "collector", false);
    for number in books.subscriptions.get()..DECLARATIONS {
        client.try_subscribe(format!("extra/{number}"), QoS::AtLeastOnce).unwrap();
        let suback = loop {
            if let Incoming::SubAck(suback) = next_packet(&mut events).await {
                break suback;
            }
        };
        assert_eq!(suback.return_codes, [SubscribeReasonCode::Success(QoS::AtLeastOnce)]);
        books.subscriptions.set(number + 1);
    }
    pending().await
}

/// Runs `load` until `done` holds, and tells whether that came in time.
async fn run_until(load: impl Future, mut done: impl FnMut() -> bool) -> bool {
    let watch = async {
        while !done() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        _ = load => unreachable!("the clients go on until they are dropped"),
        watched = tokio::time::timeout(PATIENCE, watch) => watched.is_ok(),
    }
}

/// Kills the broker under load. In some rounds nobody consumes, so that a backlog is recovered.
async fn crash_under_load(broker: &mut Broker, books: &Books, rng: &mut Rng) {
    let (address, url, consuming) = (broker.mqtt, broker.amqp_url(), rng.u8(..3) > 0);
    let targets = books.acknowledged().map(|count| count + rng.usize(1..600));
    let lead = Duration::from_micros(rng.u64(..2000));
    let consume = async {
        if consuming {
            tokio::join!(consume_by_mqtt(address, books), consume_by_amqp(&url, books));
        }
    };
    let load = async {
        let (by_mqtt, by_amqp) = (publish_by_mqtt(address, books), publish_by_amqp(&url, books));
        tokio::join!(by_mqtt, by_amqp, consume, declare(&url, books), subscribe(address, books))
    };
    let killed = run_until(load, || {
        let is_due =
            books.acknowledged().iter().zip(targets).all(|(&count, target)| count >= target);
        if is_due {
            std::thread::sleep(lead);
            broker.kill();
        }
        is_due
    });
    assert!(killed.await, "publishers stall at {:?}", books.acknowledged());
    broker.restart();
}

async fn check_nothing_is_lost(broker: &Broker, books: &Books) {
    let url = broker.amqp_url();
    let load =
        async { tokio::join!(consume_by_mqtt(broker.mqtt, books), consume_by_amqp(&url, books)) };
    run_until(load, || books.consumers_are_level()).await;
    assert_eq!(books.missing(), None);

    let client = Client::connect(broker).await;
    for key in amqp::numbers(books.queues.get()) {
        let confirmation = client.offer("amq.direct", &key, plain(), "probe").await.unwrap();
        assert!(matches!(confirmation, Confirmation::Ack(None)), "binding {key} is lost");
    }
    let numbers = mqtt::numbers(0..books.subscriptions.get());
    let probes = numbers.iter().map(|number| mqtt::message(&format!("extra/{number}"), number, 1));
    mqtt::Client::connect(broker, "").publish_all(probes);
    assert_eq!(mqtt::Client::resume(broker, "collector").take_texts(numbers.len()), numbers);
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_order_holds() {
    let seeds = std::env::var("BRAIDMQ_CRASH_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut broker, books, mut rng) =
            (Broker::start(), Books::default(), Rng::with_seed(seed));
        Client::connect(&broker).await.bound_queue("load", "amq.topic", "load.*").await;
        mqtt::Client::resume(&broker, "subscriber").subscribe("load/+", 1);
        for _ in 0..ROUNDS {
            crash_under_load(&mut broker, &books, &mut rng).await;
        }
        check_nothing_is_lost(&broker, &books).await;
    }
}
