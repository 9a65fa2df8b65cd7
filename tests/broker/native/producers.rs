//! Broken connections, and producers that store each message once in spite of them.

use braidmq_client::{
    Client, ClientOptions, ConsumerOptions, ErrorKind, Message, Outcome, ProducerOptions,
    Transaction, TransactionState,
};

use super::relay::Relay;
use super::rig::*;
use crate::amqp::client as amqp;

async fn relayed(rig: &Rig) -> (Relay, Client) {
    let relay = Relay::to(rig.broker.native).await;
    let client = Client::connect(relay.address).await.unwrap();
    (relay, client)
}

#[tokio::test]
async fn what_lost_its_answer_is_sent_again_and_stored_once() {
    let rig = Rig::start().await;
    let (relay, client) = relayed(&rig).await;
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    let mut transaction = Transaction::new("t");
    transaction.send(Message::new("orders", "2"));
    relay.mute();
    let pending = producer.enqueue(Message::new("orders", "1")).await.unwrap();
    let (state, ()) = tokio::join!(soon(producer.execute(&transaction)), async {
        eventually("both are stored", async || rig.count("orders").await == 2).await;
        relay.cut(rig.broker.native);
    });
    assert_eq!(state, Ok(TransactionState::Committed));
    assert_eq!(soon(pending.receipt()).await.unwrap().outcome(), Outcome::Duplicate);
    producer.send(Message::new("orders", "3")).await.unwrap();
    assert_eq!(rig.contents("orders").await, numbers(1..=3));
}

#[tokio::test]
async fn a_stream_of_messages_is_stored_once_and_in_order_across_crashes() {
    let mut rig = Rig::start().await;
    let (relay, client) = relayed(&rig).await;
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    for round in 0..3 {
        let mut pending = Vec::new();
        for number in round * 10_000..(round + 1) * 10_000 {
            let body = number.to_string();
            pending.push(producer.enqueue(Message::new("orders", &body)).await.unwrap());
            if number % 500 == 0 {
                tokio::task::yield_now().await;
            }
        }
        soon(pending[0].receipt()).await.unwrap();
        rig = rig.crash_and(|_| relay.mute()).await;
        relay.cut(rig.broker.native);
    }
    soon(producer.flush()).await.unwrap();
    assert!(rig.contents("orders").await == numbers(0..30_000));
}

#[tokio::test]
async fn a_named_producers_numbers_outlast_its_process_and_the_brokers() {
    let mut rig = Rig::start().await;
    for (stored, rows) in [(0, [10, 20, 30]), (30, [20, 30, 40])] {
        let producer = rig.client.producer(ProducerOptions::default().id("feed")).await.unwrap();
        assert_eq!(producer.stored_sequence(), stored);
        for row in rows {
            let body = row.to_string();
            let pending = producer.enqueue_numbered(row, Message::new("orders", &body)).await;
            let outcome = soon(pending.unwrap().receipt()).await.unwrap().outcome();
            assert_eq!(outcome == Outcome::Duplicate, row <= stored);
        }
        let backwards = producer.enqueue_numbered(5, Message::new("orders", ""));
        refused(backwards, ErrorKind::Invalid, "sequence number 5").await;
        rig = rig.crash().await;
    }
    let producer = rig.client.producer(ProducerOptions::default().id("feed")).await.unwrap();
    assert_eq!(producer.send(Message::new("orders", "41")).await.unwrap().sequence, 41);
    assert_eq!(rig.contents("orders").await, numbers([10, 20, 30, 40, 41]));
}

#[tokio::test]
async fn a_newer_producer_with_the_same_id_shuts_out_the_older_for_good() {
    let rig = Rig::start().await;
    let open = async || rig.client.producer(ProducerOptions::default().id("feed")).await.unwrap();
    let (older, newer) = (open().await, open().await);
    for _ in 0..2 {
        refused(older.send(Message::new("orders", "old")), ErrorKind::Locked, "producer").await;
        newer.send(Message::new("orders", "new")).await.unwrap();
    }
    assert_eq!(rig.contents("orders").await, ["new", "new"]);
}

#[tokio::test]
async fn what_a_dropped_producer_had_enqueued_is_still_sent() {
    let rig = Rig::start().await;
    let producer = rig.client.producer(ProducerOptions::default()).await.unwrap();
    let pending = producer.enqueue(Message::new("orders", "last words")).await.unwrap();
    drop(producer);
    soon(pending.receipt()).await.unwrap();
    assert_eq!(rig.contents("orders").await, ["last words"]);
}

#[tokio::test]
async fn a_consumer_joins_again_and_an_old_lease_settles_nothing() {
    let rig = Rig::start().await;
    let (relay, client) = relayed(&rig).await;
    rig.fill("orders", 0..2).await;
    let options = ConsumerOptions::new("orders", "g").prefetch(1);
    let mut consumer = client.consumer(options).await.unwrap();
    let stale = next(&mut consumer).await;
    relay.cut(rig.broker.native);
    let fresh = next(&mut consumer).await;
    stale.acknowledge();
    consumer.flush().await.unwrap();
    assert_eq!(rig.admin.group("orders", "g").await.unwrap().lag, 2);

    relay.cut(rig.broker.native);
    fresh.acknowledge();
    refused(consumer.flush(), ErrorKind::Unavailable, "").await;
    assert_eq!(sorted(take(&mut consumer, 2).await), ["0", "1"]);
}

#[tokio::test]
async fn patience_ends_with_a_retryable_error_and_the_client_recovers() {
    let mut rig = Rig::start().await;
    let relay = Relay::to(rig.broker.native).await;
    let options = ClientOptions { patience: ms(200), ..ClientOptions::default() };
    let client = Client::connect_with(relay.address, options).await.unwrap();
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    let mut consumer = client.consumer(ConsumerOptions::new("orders", "g")).await.unwrap();
    rig.broker.kill();
    refused(producer.send(Message::new("orders", "lost")), ErrorKind::Unavailable, "").await;
    refused(consumer.receive(), ErrorKind::Unavailable, "").await;

    rig.broker.restart();
    relay.cut(rig.broker.native);
    eventually("a send succeeds", async || {
        producer.send(Message::new("orders", "on")).await.is_ok()
    })
    .await;
    assert_eq!(take(&mut consumer, 1).await, ["on"]);
}

#[tokio::test]
async fn an_older_producer_cannot_take_its_id_back_by_reconnecting_even_after_a_crash() {
    let rig = Rig::start().await;
    let (relay, client) = relayed(&rig).await;
    let options = ProducerOptions::default().id("feed");
    let older = client.producer(options.clone()).await.unwrap();
    let newer = rig.client.producer(options).await.unwrap();
    newer.send(Message::new("orders", "new")).await.unwrap();
    let rig = rig.crash().await;
    relay.cut(rig.broker.native);
    refused(older.send(Message::new("orders", "old")), ErrorKind::Locked, "newer producer").await;
    assert_eq!(rig.contents("orders").await, ["new"]);
}

#[tokio::test]
async fn what_a_full_queue_turns_away_is_in_no_topic_so_a_retry_doubles_nothing() {
    for (overflow, dead_letters) in [("reject-publish", 0), ("reject-publish-dlx", 2)] {
        let rig = Rig::start().await;
        let client = amqp::Client::connect(&rig.broker).await;
        let limit = [("x-max-length", 1.into()), ("x-overflow", amqp::text(overflow))];
        client.mortal_queue("small", &limit).await;
        client.bind("small", "amq.topic", "orders.#", &[]).await.unwrap();
        client.bound_queue("large", "amq.topic", "orders.#").await;
        let producer = rig.client.producer(ProducerOptions::default()).await.unwrap();
        let send = async |body| soon(producer.send(Message::new("orders", body))).await;
        send("1").await.unwrap();
        assert_eq!(send("2").await.unwrap_err().kind(), ErrorKind::Limit);
        let by_subject = producer.send(Message::new("", "2").with_subject("orders/x"));
        assert_eq!(soon(by_subject).await.unwrap_err().kind(), ErrorKind::Limit);
        assert_eq!(client.drain("small").await, ["1"]);
        send("2").await.unwrap();
        assert_eq!(rig.contents("orders").await, ["1", "2"]);
        assert_eq!(client.drain("large").await, ["1", "2"]);
        eventually("it is dead", async || client.count("dead").await == dead_letters).await;
    }
}

#[tokio::test]
async fn a_resend_of_what_a_full_queue_turned_away_is_no_duplicate() {
    let mut rig = Rig::start().await;
    let arguments = [("x-max-length", 1.into()), ("x-overflow", amqp::text("reject-publish"))];
    amqp::Client::connect(&rig.broker).await.queue("small", &arguments).await;
    for taken in [Outcome::Accepted, Outcome::Duplicate] {
        let producer = rig.client.producer(ProducerOptions::default().id("feed")).await.unwrap();
        let mut answers = Vec::new();
        for (row, topic) in (1..).zip(["small", "small", "small", "orders", "small"]) {
            let pending = producer.enqueue_numbered(row, Message::new(topic, "")).await.unwrap();
            let answer = soon(pending.receipt()).await;
            answers.push(answer.map(|receipt| receipt.outcome()).map_err(|error| error.kind()));
        }
        let full = Err(ErrorKind::Limit);
        assert_eq!(answers, [Ok(taken), full, full, Ok(taken), full]);
        rig = rig.crash().await;
    }
}
