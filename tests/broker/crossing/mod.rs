//! Messages between MQTT and AMQP.

mod names;
mod properties;
mod queues;
mod replies;
mod stock_clients;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, Consumer};
use tokio::runtime::{Builder, Runtime};

use crate::harness::{Broker, PATIENCE};

/// A `lapin` channel with confirms, behind blocking calls.
struct Backend {
    channel: Channel,
    _connection: Connection,
    runtime: Runtime,
}

impl Backend {
    fn connect(broker: &Broker) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (channel, _connection) = runtime.block_on(async {
            let connection =
                Connection::connect(&broker.amqp_url(), Default::default()).await.unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(Default::default()).await.unwrap();
            (channel, connection)
        });
        Self { channel, _connection, runtime }
    }

    fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.unwrap() })
    }

    /// Declares a durable queue, and returns how many messages wait in it.
    fn declare(&self, queue: &str) -> u32 {
        self.declare_with(queue, FieldTable::default())
    }

    fn declare_with(&self, queue: &str, arguments: FieldTable) -> u32 {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.run(self.channel.queue_declare(queue.into(), options, arguments))
            .unwrap()
            .message_count()
    }

    /// Declares a queue, and binds it to `amq.topic`.
    fn bind(&self, queue: &str, pattern: &str) {
        self.declare(queue);
        let (options, arguments) = Default::default();
        let (queue, exchange) = (queue.into(), "amq.topic".into());
        self.run(self.channel.queue_bind(queue, exchange, pattern.into(), options, arguments))
            .unwrap();
    }

    fn consume(&self, queue: &str) -> Consumer {
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let consumer =
            self.channel.basic_consume(queue.into(), "".into(), options, Default::default());
        self.run(consumer).unwrap()
    }

    /// Consumes from a new queue that is named after its `pattern`.
    fn subscribe(&self, pattern: &str) -> Consumer {
        self.bind(pattern, pattern);
        self.consume(pattern)
    }

    fn next(&self, consumer: &mut Consumer) -> Delivery {
        self.run(consumer.next()).unwrap().unwrap()
    }

    /// Publishes, and returns whether that was confirmed.
    fn send(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> bool {
        self.run(async {
            let (exchange, key, body) = (exchange.into(), key.into(), body.as_bytes());
            let sent =
                self.channel.basic_publish(exchange, key, Default::default(), body, properties);
            let confirmation = sent.await.unwrap();
            confirmation.await.is_ok_and(|confirmation| confirmation.is_ack())
        })
    }

    fn publish_with(&self, key: &str, body: &str, properties: BasicProperties) {
        assert!(self.send("amq.topic", key, body, properties));
    }

    fn publish(&self, key: &str, body: &str) {
        self.publish_with(key, body, BasicProperties::default());
    }
}
