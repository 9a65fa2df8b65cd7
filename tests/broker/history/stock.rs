//! Stock MQTT and AMQP clients, which send nothing again.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::{Channel, PublisherConfirm};
use rumqttc::{AsyncClient, Event, EventLoop, Incoming, MqttOptions, QoS};

use super::{Books, Ended, Fate, Lost, PARTS, Publisher, QUEUE, Reader};
use crate::amqp::client::{BasicConsumeOptions, Client, plain};
use crate::harness::mqtt::be_patient;

/// The session of the MQTT reader, which must have subscribed before.
pub const SUBSCRIBER: &str = "subscriber";
/// The wait after each message of a held transaction. A checkpoint comes every three seconds.
const HOLD: Duration = Duration::from_millis(1500);
const PREFETCH: u16 = 64;

pub fn mqtt_client(address: SocketAddr, client_id: &str, clean: bool) -> (AsyncClient, EventLoop) {
    let mut options = MqttOptions::new(client_id, address.ip().to_string(), address.port());
    options.set_clean_session(clean).set_manual_acks(true);
    let (client, mut events) = AsyncClient::new(options, u16::MAX.into());
    be_patient(&mut events);
    (client, events)
}

pub async fn next_packet(events: &mut EventLoop) -> Result<Incoming, Lost> {
    loop {
        if let Event::Incoming(packet) = events.poll().await? {
            return Ok(packet);
        }
    }
}

pub async fn publish_by_mqtt(address: SocketAddr, books: &Books) -> Ended {
    let (client, mut events) = mqtt_client(address, "publisher", true);
    let (publisher, mut unacknowledged) = (Publisher::Mqtt, VecDeque::new());
    books.begin_connection(publisher);
    loop {
        while unacknowledged.len() < books.window {
            let number = books.compose(publisher);
            client.try_publish("load/mqtt", QoS::AtLeastOnce, false, publisher.payload(number))?;
            unacknowledged.push_back(number);
        }
        if let Incoming::PubAck(_) = next_packet(&mut events).await? {
            books.note(publisher, unacknowledged.pop_front().unwrap(), Fate::Acknowledged);
            books.rest().await;
        }
    }
}

pub async fn consume_by_mqtt(address: SocketAddr, books: &Books) -> Ended {
    let (client, mut events) = mqtt_client(address, SUBSCRIBER, false);
    loop {
        match next_packet(&mut events).await? {
            Incoming::ConnAck(connack) => assert!(connack.session_present),
            Incoming::Publish(publish) => {
                books.see(Reader::Mqtt, &publish.payload);
                client.try_ack(&publish)?;
            }
            _ => {}
        }
    }
}

async fn send(channel: &Channel, payload: String) -> lapin::Result<PublisherConfirm> {
    let (exchange, key, options) = ("amq.topic".into(), "load.amqp".into(), Default::default());
    channel.basic_publish(exchange, key, options, payload.as_bytes(), plain()).await
}

pub async fn publish_by_amqp(url: &str, books: &Books) -> Ended {
    let client = Client::at(url).await?;
    let (publisher, mut unconfirmed) = (Publisher::Amqp, VecDeque::new());
    books.begin_connection(publisher);
    loop {
        while unconfirmed.len() < books.window {
            let number = books.compose(publisher);
            unconfirmed.push_back((number, send(&client, publisher.payload(number)).await?));
        }
        let (number, confirm) = unconfirmed.pop_front().unwrap();
        if !confirm.await?.is_ack() {
            return Err("a message was not confirmed".into());
        }
        books.note(publisher, number, Fate::Acknowledged);
        books.rest().await;
    }
}

/// For [`Publisher::Transactions`] and [`Publisher::Held`].
pub async fn transact_by_amqp(url: &str, books: &Books, publisher: Publisher) -> Ended {
    let client = Client::at(url).await?;
    let channel = client.connection.create_channel().await?;
    channel.tx_select().await?;
    books.begin_connection(publisher);
    loop {
        let unit = books.compose_unit(publisher, PARTS, Fate::Staged);
        for number in unit.clone() {
            send(&channel, publisher.payload(number)).await?;
            match publisher {
                Publisher::Held => tokio::time::sleep(HOLD).await,
                _ => books.rest().await,
            }
        }
        books.note(publisher, unit.start, Fate::Unanswered);
        channel.tx_commit().await?;
        books.note(publisher, unit.start, Fate::Acknowledged);
    }
}

pub async fn consume_by_amqp(url: &str, books: &Books) -> Ended {
    let client = Client::at(url).await?;
    client.basic_qos(PREFETCH, Default::default()).await?;
    // Its last connection may not have ended yet, and hold earlier messages.
    let alone = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let mut consumer = client.try_consume(QUEUE, alone, &[]).await?;
    // Dropping a consumer cancels it, which would let the next one in before those are returned.
    let (channel, kept) = (Channel::clone(&client), consumer.clone());
    let (_stays, left) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let _ = left.await;
        let _ = client.connection.close(200, "OK".into()).await;
        drop((client, kept));
    });
    loop {
        let delivery = consumer.next().await.ok_or("the consumer has ended")??;
        books.see(Reader::Amqp, &delivery.data);
        channel.basic_ack(delivery.delivery_tag, Default::default()).await?;
    }
}
