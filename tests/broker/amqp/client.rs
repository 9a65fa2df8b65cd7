//! A `lapin` channel, with short names for what most tests do.

use std::ops::Deref;
use std::time::Duration;

pub use braidmq_rig::amqp::frames::{array, headers, plain, table, text};
use futures_util::StreamExt;
pub use lapin::message::Delivery;
pub use lapin::options::*;
pub use lapin::types::{AMQPValue, FieldTable};
pub use lapin::{BasicProperties, Confirmation, Consumer};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind, Event, ExchangeKind};

use crate::harness::{Broker, WHOLE_TEST};

/// A time to live or a delay that no test outlasts.
pub const HOUR_MS: i32 = 3_600_000;

pub type Fields<'a> = &'a [(&'a str, AMQPValue)];

/// Runs a test with a new broker and a client of it, and fails it if it hangs.
pub fn run(test: impl AsyncFnOnce(&mut Broker, Client)) {
    run_on(Broker::start(), test);
}

pub fn run_on(mut broker: Broker, test: impl AsyncFnOnce(&mut Broker, Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let test = async {
        let client = Client::connect(&broker).await;
        test(&mut broker, client).await;
    };
    runtime
        .block_on(async { tokio::time::timeout(WHOLE_TEST, test).await })
        .expect("the test ends");
}

pub struct Client {
    pub connection: Connection,
    channel: Channel,
}

impl Deref for Client {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Client {
    /// A connection with one channel, in confirm mode.
    pub async fn connect(broker: &Broker) -> Self {
        Self::at(&broker.amqp_url()).await.unwrap()
    }

    pub async fn at(url: &str) -> lapin::Result<Self> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { connection, channel })
    }

    /// A connection with one channel, in transaction mode.
    pub async fn transactional(broker: &Broker) -> Self {
        let mut client = Self::connect(broker).await;
        client.channel = client.connection.create_channel().await.unwrap();
        client.tx_select().await.unwrap();
        client
    }

    /// Goes on with a new channel, in confirm mode.
    pub async fn reopen(&mut self) {
        self.channel = self.connection.create_channel().await.unwrap();
        self.confirm_select(Default::default()).await.unwrap();
    }

    /// Asserts that `action` makes the broker close the channel, and goes on with a new one.
    pub async fn refuses<T>(
        &mut self,
        code: u16,
        word: &str,
        action: impl AsyncFnOnce(&Self) -> T,
    ) {
        let mut events = Box::pin(self.connection.events_listener());
        let _held = action(self).await;
        loop {
            if let Event::Error(error) = events.next().await.unwrap() {
                assert_error(&error, code, word);
                break;
            }
        }
        self.reopen().await;
    }

    pub async fn declare(
        &self,
        name: &str,
        options: QueueDeclareOptions,
        arguments: Fields<'_>,
    ) -> lapin::Result<lapin::Queue> {
        self.queue_declare(name.into(), options, table(arguments)).await
    }

    /// Declares a durable queue.
    pub async fn queue(&self, name: &str, arguments: Fields<'_>) {
        self.declare(name, QueueDeclareOptions::durable(), arguments).await.unwrap();
    }

    /// Declares a durable queue whose dead letters go to the queue `dead`.
    pub async fn mortal_queue(&self, name: &str, arguments: Fields<'_>) {
        self.queue("dead", &[]).await;
        self.queue(name, &[arguments, &dead_letters_to("dead")].concat()).await;
    }

    /// Declares a queue passively.
    pub async fn inspect(&self, name: &str) -> lapin::Result<lapin::Queue> {
        self.declare(name, QueueDeclareOptions::default().passive(), &[]).await
    }

    /// How many messages wait in a queue.
    pub async fn count(&self, name: &str) -> u32 {
        self.inspect(name).await.unwrap().message_count()
    }

    /// Waits until a queue does not exist.
    pub async fn await_deletion(&mut self, name: &str) {
        loop {
            let Err(error) = self.inspect(name).await else {
                pause().await;
                continue;
            };
            self.reopen().await;
            if code(&error) != Some(405) {
                return assert_error(&error, 404, name);
            }
        }
    }

    pub async fn declare_exchange(
        &self,
        name: &str,
        kind: &str,
        options: ExchangeDeclareOptions,
        arguments: Fields<'_>,
    ) -> lapin::Result<()> {
        let kind = ExchangeKind::Custom(kind.into());
        self.exchange_declare(name.into(), kind, options, table(arguments)).await
    }

    /// Declares a durable exchange.
    pub async fn exchange(&self, name: &str, kind: &str, arguments: Fields<'_>) {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.declare_exchange(name, kind, options, arguments).await.unwrap();
    }

    /// Declares an exchange passively.
    pub async fn inspect_exchange(&self, name: &str) -> lapin::Result<()> {
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        self.declare_exchange(name, "", options, &[]).await
    }

    pub async fn bind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Fields<'_>,
    ) -> lapin::Result<()> {
        let (queue, exchange) = (queue.into(), exchange.into());
        self.queue_bind(queue, exchange, key.into(), Default::default(), table(arguments)).await
    }

    /// Declares a durable queue and binds it.
    pub async fn bound_queue(&self, queue: &str, exchange: &str, key: &str) {
        self.queue(queue, &[]).await;
        self.bind(queue, exchange, key, &[]).await.unwrap();
    }

    pub async fn bind_exchange(&self, destination: &str, source: &str, key: &str) {
        let (destination, source) = (destination.into(), source.into());
        self.exchange_bind(destination, source, key.into(), Default::default(), table(&[]))
            .await
            .unwrap();
    }

    /// Publishes a mandatory message, and awaits its confirm if there is to be one.
    pub async fn offer(
        &self,
        exchange: &str,
        key: &str,
        properties: BasicProperties,
        body: &str,
    ) -> lapin::Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (exchange, key) = (exchange.into(), key.into());
        self.basic_publish(exchange, key, options, body.as_bytes(), properties).await?.await
    }

    /// Publishes a message that must not be refused.
    pub async fn publish(
        &self,
        exchange: &str,
        key: &str,
        properties: BasicProperties,
        body: &str,
    ) {
        assert!(!self.offer(exchange, key, properties, body).await.unwrap().is_nack());
    }

    /// Publishes each word of `bodies` to a queue.
    pub async fn send(&self, queue: &str, bodies: &str) {
        for body in bodies.split(' ') {
            self.publish("", queue, plain(), body).await;
        }
    }

    /// Publishes the numbers below `count` to a queue, without waiting in between.
    pub async fn fill(&self, queue: &str, count: usize) {
        let mut confirms = Vec::new();
        for body in numbers(count) {
            let (exchange, options) = ("".into(), Default::default());
            let sent =
                self.basic_publish(exchange, queue.into(), options, body.as_bytes(), plain());
            confirms.push(sent.await.unwrap());
        }
        for confirm in confirms {
            assert!(!confirm.await.unwrap().is_nack());
        }
    }

    /// Waits for a queue's next message, and leaves it unacknowledged.
    pub async fn take(&self, queue: &str) -> Delivery {
        loop {
            match self.basic_get(queue.into(), Default::default()).await.unwrap() {
                Some(got) => return got.delivery,
                None => pause().await,
            }
        }
    }

    /// Removes all that waits in a queue, and returns the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let (mut bodies, options) = (Vec::new(), BasicGetOptions { no_ack: true });
        while let Some(got) = self.basic_get(queue.into(), options).await.unwrap() {
            bodies.push(body(&got.delivery).to_owned());
        }
        bodies
    }

    pub async fn try_consume(
        &self,
        queue: &str,
        options: BasicConsumeOptions,
        arguments: Fields<'_>,
    ) -> lapin::Result<Consumer> {
        self.basic_consume(queue.into(), "".into(), options, table(arguments)).await
    }

    /// Starts a consumer that acknowledges by hand. Dropping it cancels it.
    pub async fn consume(&self, queue: &str, arguments: Fields<'_>) -> Consumer {
        self.try_consume(queue, Default::default(), arguments).await.unwrap()
    }

    pub async fn cancel(&self, consumer: &Consumer) {
        self.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    }

    pub async fn prefetch(&self, count: u16) {
        self.basic_qos(count, Default::default()).await.unwrap();
    }

    pub async fn ack(&self, delivery: &Delivery) {
        self.basic_ack(delivery.delivery_tag, Default::default()).await.unwrap();
    }

    pub async fn reject(&self, delivery: &Delivery, requeue: bool) {
        self.basic_reject(delivery.delivery_tag, BasicRejectOptions { requeue }).await.unwrap();
    }

    /// Closes the connection.
    pub async fn leave(self) {
        self.connection.close(200, "OK".into()).await.unwrap();
    }
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    consumer.next().await.expect("the consumer runs").unwrap()
}

/// The bodies of a consumer's next deliveries, which stay unacknowledged.
pub async fn bodies(consumer: &mut Consumer, count: usize) -> Vec<String> {
    consumer.take(count).map(|delivery| body(&delivery.unwrap()).to_owned()).collect().await
}

pub fn body(delivery: &Delivery) -> &str {
    str::from_utf8(&delivery.data).unwrap()
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

pub fn expiring(ms: i32) -> BasicProperties {
    plain().with_expiration(ms.to_string().into())
}

pub fn dead_letters_to(queue: &str) -> [(&'static str, AMQPValue); 2] {
    [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))]
}

pub async fn sleep_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

/// The wait between two looks at something that must happen.
pub async fn pause() {
    sleep_ms(10).await;
}

pub fn code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(close) => Some(close.get_id()),
        _ => None,
    }
}

/// Asserts that the broker closed with this code, and with `word` in its text.
#[track_caller]
pub fn assert_error(error: &lapin::Error, expected: u16, word: &str) {
    assert_eq!(code(error), Some(expected), "{error}");
    assert!(error.to_string().contains(word), "'{word}' is not in: {error}");
}
