//! What survives the end of the process.

use super::client::*;
use crate::harness::Broker;

async fn crash(broker: &mut Broker) -> Client {
    broker.kill();
    broker.restart();
    Client::connect(broker).await
}

#[test]
fn confirmed_messages_survive_a_crash_whatever_their_delivery_mode() {
    run(async |broker, client| {
        client.queue("q", &[]).await;
        client.send("q", "acked held").await;
        client.ack(&client.take("q").await).await;
        client.take("q").await;
        for mode in [1, 2] {
            client.publish("", "q", plain().with_delivery_mode(mode), &mode.to_string()).await;
        }
        let client = crash(broker).await;
        let held = client.take("q").await;
        assert_eq!((body(&held), held.redelivered), ("held", true));
        assert_eq!(client.drain("q").await, ["1", "2"]);
    });
}

#[test]
fn durable_topology_survives_and_the_rest_does_not() {
    run(async |broker, client| {
        client.exchange("x", "topic", &[]).await;
        client.queue("q", &[("x-max-length", 1.into())]).await;
        client.bind("q", "x", "a.#", &[]).await.unwrap();
        client.declare_exchange("transient", "fanout", Default::default(), &[]).await.unwrap();
        client.declare("transient", Default::default(), &[]).await.unwrap();
        let exclusive = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::exclusive() };
        client.declare("exclusive", exclusive, &[]).await.unwrap();
        client.queue("deleted", &[]).await;
        client.queue_delete("deleted".into(), Default::default()).await.unwrap();

        let mut client = crash(broker).await;
        client.publish("x", "a.1", plain(), "a").await;
        client.publish("x", "a.2", plain(), "b").await;
        assert_eq!(client.drain("q").await, ["b"]);
        for name in ["transient", "exclusive", "deleted"] {
            client.refuses(404, name, async |it| it.inspect(name).await).await;
        }
        client.refuses(404, "transient", async |it| it.inspect_exchange("transient").await).await;
    });
}

#[test]
fn a_commit_survives_a_crash_and_an_open_transaction_does_not() {
    run(async |broker, _| {
        let client = Client::transactional(broker).await;
        client.queue("q", &[]).await;
        client.send("q", "a b").await;
        client.tx_commit().await.unwrap();
        client.ack(&client.take("q").await).await;
        client.send("q", "open").await;
        client.queue("synced", &[]).await;
        assert_eq!(crash(broker).await.drain("q").await, ["a", "b"]);
    });
}

#[test]
fn what_falls_due_during_downtime_arrives_afterwards() {
    run(async |broker, client| {
        client.mortal_queue("q", &[("x-message-ttl", 1000.into())]).await;
        client.queue("later", &[]).await;
        client.send("q", "expired").await;
        client.publish("", "later", headers(&[("x-delay", 1000.into())]), "delayed").await;
        broker.stop();
        sleep_ms(1200).await;
        broker.restart();
        let client = Client::connect(broker).await;
        assert_eq!(body(&client.take("dead").await), "expired");
        assert_eq!(body(&client.take("later").await), "delayed");

        let client = crash(broker).await;
        let dead = client.take("dead").await;
        assert_eq!(header(&dead, "x-first-death-reason"), Some(&text("expired")));
        assert_eq!(client.drain("later").await, ["delayed"]);
        assert_eq!((client.count("q").await, client.count("dead").await), (0, 0));
    });
}
