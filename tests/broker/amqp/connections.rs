//! Logins, heartbeats, and what the end of a connection takes with it.

use futures_util::StreamExt;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::client::*;
use crate::harness::Broker;

/// A client, and the relay that it talks through. Aborting the relay drops both sockets.
async fn through_relay(broker: &Broker) -> (Client, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let mut far = TcpStream::connect(broker.amqp).await.unwrap();
    let relay = tokio::spawn(async move {
        let mut near = listener.accept().await.unwrap().0;
        let _ = copy_bidirectional(&mut near, &mut far).await;
    });
    (Client::at(&url).await.unwrap(), relay)
}

#[test]
fn a_new_secret_changes_nothing_for_a_login_by_password() {
    run(async |_, client| {
        client.connection.update_secret("anything".into(), "rotation".into()).await.unwrap();
        client.queue("q", &[]).await;
        assert_eq!(client.count("q").await, 0);
    });
}

#[test]
fn a_login_needs_the_right_password_and_virtual_host() {
    run(async |broker, _| {
        let at = async |login: &str, rest: &str| {
            Client::at(&format!("amqp://{login}@{}/{rest}", broker.amqp)).await
        };
        for mechanism in ["plain", "amqplain", "anonymous"] {
            at("guest:guest", &format!("%2f?auth_mechanism={mechanism}")).await.unwrap();
        }
        assert_error(&at("guest:wrong", "%2f").await.err().unwrap(), 403, "refused");
        assert_error(&at("guest:guest", "nowhere").await.err().unwrap(), 530, "nowhere");
    });
}

#[test]
fn heartbeats_keep_an_idle_connection_open() {
    run(async |broker, _| {
        let client = Client::at(&format!("{}?heartbeat=2", broker.amqp_url())).await.unwrap();
        sleep_ms(5000).await;
        client.queue("q", &[]).await;
        assert!(client.connection.status().connected());
    });
}

#[test]
fn a_malformed_frame_ends_that_connection_alone() {
    run(async |broker, client| {
        let mut socket = TcpStream::connect(broker.amqp).await.unwrap();
        socket.write_all(b"AMQP\0\0\x09\x01\x01\0\0\xff\xff\xff\xff").await.unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).await.unwrap();
        assert!(String::from_utf8_lossy(&answer).contains("FRAME_ERROR - frame_too_large"));
        client.queue("q", &[]).await;
    });
}

#[test]
fn a_stopping_broker_tells_its_clients() {
    run(async |broker, client| {
        client.queue("q", &[]).await;
        let mut consumer = client.consume("q", &[]).await;
        // The client must go on running while the broker stops, to answer its close.
        broker.notify(Signal::TERM);
        assert_error(&consumer.next().await.unwrap().unwrap_err(), 320, "shutdown");
    });
}

#[test]
fn a_lost_connection_returns_its_deliveries() {
    run(async |broker, client| {
        client.queue("q", &[]).await;
        client.send("q", "a").await;
        let (doomed, relay) = through_relay(broker).await;
        assert!(!doomed.take("q").await.redelivered);
        relay.abort();
        assert!(client.take("q").await.redelivered);
    });
}

#[test]
fn an_exclusive_queue_belongs_to_its_connection_and_ends_with_it() {
    run(async |broker, mut other| {
        let mut owner = Client::connect(broker).await;
        owner.declare("mine", QueueDeclareOptions::exclusive(), &[]).await.unwrap();
        other.refuses(405, "mine", async |it| it.inspect("mine").await).await;
        other
            .refuses(405, "mine", async |it| it.try_consume("mine", Default::default(), &[]).await)
            .await;
        other
            .refuses(405, "mine", async |it| {
                it.queue_delete("mine".into(), Default::default()).await
            })
            .await;
        other.send("mine", "a").await;
        owner.reopen().await;
        assert_eq!(owner.drain("mine").await, ["a"]);
        owner.leave().await;
        other.refuses(404, "mine", async |it| it.inspect("mine").await).await;
    });
}

#[test]
fn an_old_connections_clean_up_spares_the_new_exclusive_queue() {
    async fn reconnect(broker: &Broker, name: String) {
        for _ in 0..5 {
            let (mut client, relay) = through_relay(broker).await;
            while let Err(error) =
                client.declare(&name, QueueDeclareOptions::exclusive(), &[]).await
            {
                assert_error(&error, 405, &name);
                client.reopen().await;
            }
            let mut consumer = client.consume(&name, &[]).await;
            client.send(&name, "a").await;
            assert_eq!(bodies(&mut consumer, 1).await, ["a"]);
            relay.abort();
        }
    }
    run(async |broker, _| {
        join_all(numbers(8).into_iter().map(|name| reconnect(broker, name))).await;
    });
}
