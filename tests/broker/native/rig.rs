//! A broker with a client, and shorthands for what most tests do.

use std::time::{Duration, Instant};

use braidmq_client::{
    Admin, Client, Consumer, ConsumerOptions, Delivery, Error, ErrorKind, Group, GroupSettings,
    Message, Producer, ProducerOptions, Start,
};

use crate::harness::{Broker, PATIENCE};

/// How long a test listens for something that must not come.
const QUIET: Duration = Duration::from_millis(300);

pub struct Rig {
    pub broker: Broker,
    pub client: Client,
    pub admin: Admin,
    pub producer: Producer,
}

impl Rig {
    pub async fn start() -> Self {
        Self::around(Broker::start()).await
    }

    /// See [`Broker::start_unsynced`].
    pub async fn start_unsynced() -> Self {
        Self::around(Broker::start_unsynced()).await
    }

    pub async fn around(broker: Broker) -> Self {
        let client = Client::connect(broker.native).await.unwrap();
        let producer = soon(client.producer(ProducerOptions::default())).await.unwrap();
        Self { broker, admin: client.admin(), client, producer }
    }

    /// Stops the broker, and starts it again.
    pub async fn restart(self) -> Self {
        let Self { mut broker, .. } = self;
        broker.restart();
        Self::around(broker).await
    }

    /// Kills the broker, and starts it again.
    pub async fn crash(self) -> Self {
        self.crash_and(|_| {}).await
    }

    /// Kills the broker, does something while it is down, and starts it again.
    pub async fn crash_and(self, meanwhile: impl FnOnce(&mut Broker)) -> Self {
        let Self { mut broker, .. } = self;
        broker.kill();
        meanwhile(&mut broker);
        broker.restart();
        Self::around(broker).await
    }

    pub async fn send(&self, message: Message<'_>) -> braidmq_client::Receipt {
        soon(self.producer.send(message)).await.unwrap()
    }

    /// Stores a message for each body.
    pub async fn fill(&self, topic: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        for body in bodies {
            soon(self.producer.enqueue(Message::new(topic, &body.to_string()))).await.unwrap();
        }
        soon(self.producer.flush()).await.unwrap();
    }

    pub async fn group(&self, topic: &str, group: &str, settings: GroupSettings) -> Group {
        soon(self.admin.create_group(topic, group, settings, Start::FIRST)).await.unwrap()
    }

    pub async fn join(&self, topic: &str, group: &str) -> Consumer {
        self.join_with(ConsumerOptions::new(topic, group)).await
    }

    pub async fn join_with(&self, options: ConsumerOptions) -> Consumer {
        soon(self.client.consumer(options)).await.unwrap()
    }

    /// How many messages a topic holds.
    pub async fn count(&self, topic: &str) -> u64 {
        match soon(self.admin.topic(topic)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            topic => topic.unwrap().messages(),
        }
    }

    /// The bodies of all that a topic holds.
    pub async fn contents(&self, topic: &str) -> Vec<String> {
        let group = format!("reader-{}", fastrand::u64(..));
        let mut reader = self.join_with(ConsumerOptions::new(topic, &group).prefetch(8192)).await;
        let bodies = take(&mut reader, self.count(topic).await as usize).await;
        soon(reader.close()).await.unwrap();
        soon(self.admin.delete_group(topic, &group)).await.unwrap();
        bodies
    }
}

/// Fails the test if `future` hangs.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("an answer comes")
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        pause(20).await;
    }
}

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn pause(count_ms: u64) {
    tokio::time::sleep(ms(count_ms)).await;
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    soon(consumer.receive()).await.unwrap()
}

pub fn body(delivery: &Delivery) -> String {
    String::from_utf8(delivery.message().body.into()).unwrap()
}

/// Receives and acknowledges so many messages, and returns their bodies.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        bodies.push(body(&delivery));
        delivery.acknowledge();
    }
    bodies
}

pub async fn assert_quiet(consumer: &mut Consumer) {
    let heard = tokio::time::timeout(QUIET, consumer.receive()).await;
    assert!(heard.is_err(), "nothing should come, but this did: {heard:?}");
}

pub fn numbers(range: impl IntoIterator<Item = u64>) -> Vec<String> {
    range.into_iter().map(|number| number.to_string()).collect()
}

pub fn sorted(mut numbers: Vec<String>) -> Vec<String> {
    numbers.sort_by_key(|number| number.parse::<u64>().unwrap());
    numbers
}

/// Asserts that a call fails with an error of that kind, whose text has `words`.
pub async fn refused<T: std::fmt::Debug>(
    call: impl Future<Output = Result<T, Error>>,
    kind: ErrorKind,
    words: &str,
) {
    let error = soon(call).await.expect_err("the call is refused");
    assert!(error.kind() == kind && error.text.contains(words), "{kind:?}, {words:?}: {error:?}");
    assert_eq!(error.retryable, matches!(kind, ErrorKind::Limit | ErrorKind::Unavailable));
}
