//! The lives of exchanges, queues and bindings, and the errors on the way.

use futures_util::StreamExt;

use super::client::*;

#[test]
fn a_redeclare_must_match_and_the_error_names_both_values() {
    run(async |_, mut client| {
        let (durable, ttl) =
            (QueueDeclareOptions::durable(), |ms: i32| [("x-message-ttl", ms.into())]);
        client.queue("q", &ttl(1234)).await;
        client.queue("q", &[("x-message-ttl", 1234i64.into()), ("x-other", 1.into())]).await;
        for word in ["x-message-ttl", "'q'", "1234", "5678"] {
            client.refuses(406, word, async |it| it.declare("q", durable, &ttl(5678)).await).await;
        }
        client
            .refuses(406, "durable", async |it| {
                it.declare("q", Default::default(), &ttl(1234)).await
            })
            .await;
        client.queue("quorum", &[("x-queue-type", text("quorum"))]).await;
        client
            .refuses(406, "x-queue-type", async |it| it.declare("quorum", durable, &[]).await)
            .await;

        client.exchange("amq.topic", "topic", &[]).await;
        client.declare_exchange("x", "direct", Default::default(), &[]).await.unwrap();
        for word in ["'x'", "direct", "topic"] {
            client
                .refuses(406, word, async |it| {
                    it.declare_exchange("x", "topic", Default::default(), &[]).await
                })
                .await;
        }
    });
}

#[test]
fn using_what_is_missing_names_it() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        let (queue, exchange) = ("no queue 'gone'", "no exchange 'gone'");
        client.refuses(404, queue, async |it| it.inspect("gone").await).await;
        client.refuses(404, queue, async |it| it.bind("gone", "amq.direct", "", &[]).await).await;
        client
            .refuses(404, queue, async |it| it.basic_get("gone".into(), Default::default()).await)
            .await;
        client
            .refuses(404, queue, async |it| it.queue_purge("gone".into(), Default::default()).await)
            .await;
        client
            .refuses(404, queue, async |it| it.try_consume("gone", Default::default(), &[]).await)
            .await;
        client.refuses(404, exchange, async |it| it.inspect_exchange("gone").await).await;
        client.refuses(404, exchange, async |it| it.bind("q", "gone", "", &[]).await).await;
        client.refuses(404, exchange, async |it| it.offer("gone", "", plain(), "").await).await;
    });
}

#[test]
fn removing_what_is_missing_is_no_error() {
    run(async |_, client| {
        assert_eq!(client.queue_delete("gone".into(), Default::default()).await.unwrap(), 0);
        client.exchange_delete("gone".into(), Default::default()).await.unwrap();
        client.queue_unbind("gone".into(), "gone".into(), "k".into(), table(&[])).await.unwrap();
        client.basic_cancel("gone".into(), Default::default()).await.unwrap();
        client.basic_ack(0, BasicAckOptions { multiple: true }).await.unwrap();
        client.queue("q", &[]).await;
    });
}

#[test]
fn the_brokers_own_names_are_reserved() {
    run(async |_, mut client| {
        for name in ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"] {
            client.inspect_exchange(name).await.unwrap();
            client
                .refuses(403, name, async |it| {
                    it.exchange_delete(name.into(), Default::default()).await
                })
                .await;
        }
        client
            .refuses(403, "amq.q", async |it| it.declare("amq.q", Default::default(), &[]).await)
            .await;
        for (name, word) in [("amq.x", "amq.x"), ("", "default exchange")] {
            client
                .refuses(403, word, async |it| {
                    it.declare_exchange(name, "direct", Default::default(), &[]).await
                })
                .await;
        }
        client.queue("q", &[]).await;
        client.refuses(403, "default exchange", async |it| it.bind("q", "", "k", &[]).await).await;
    });
}

#[test]
fn a_server_named_queue_takes_messages() {
    run(async |_, client| {
        let queue = client.declare("", QueueDeclareOptions::exclusive(), &[]).await.unwrap();
        assert!(queue.name().as_str().starts_with("amq.gen-"));
        client.send(queue.name().as_str(), "a").await;
        assert_eq!(client.drain("").await, ["a"]);
    });
}

#[test]
fn a_purge_spares_unacknowledged_messages() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.send("q", "a b c").await;
        let held = client.take("q").await;
        assert_eq!(client.queue_purge("q".into(), Default::default()).await.unwrap(), 2);
        client.reject(&held, true).await;
        assert_eq!(client.drain("q").await, ["a"]);
    });
}

#[test]
fn a_conditional_delete_spares_what_is_in_use() {
    run(async |broker, mut client| {
        client.exchange("x", "fanout", &[]).await;
        client.bound_queue("q", "x", "").await;
        client.send("q", "a b c").await;
        let reader = Client::connect(broker).await;
        reader.prefetch(1).await;
        let _consumer = reader.consume("q", &[]).await;
        for (if_unused, word) in [(true, "in use"), (false, "not empty")] {
            let options = QueueDeleteOptions { if_unused, if_empty: !if_unused, nowait: false };
            client.refuses(406, word, async |it| it.queue_delete("q".into(), options).await).await;
        }
        let unused = ExchangeDeleteOptions { if_unused: true, nowait: false };
        client
            .refuses(406, "in use", async |it| it.exchange_delete("x".into(), unused).await)
            .await;
        assert_eq!(client.queue_delete("q".into(), Default::default()).await.unwrap(), 2);
        client.exchange_delete("x".into(), unused).await.unwrap();
    });
}

#[test]
fn deleting_a_queue_cancels_its_consumers_and_leaves_nothing_to_its_successor() {
    run(async |_, client| {
        client.bound_queue("q", "amq.fanout", "").await;
        client.send("q", "old").await;
        let mut consumer = client.consume("q", &[]).await;
        let held = next(&mut consumer).await;
        client.queue_delete("q".into(), Default::default()).await.unwrap();
        assert!(consumer.next().await.is_none());
        client.queue("q", &[]).await;
        client.reject(&held, true).await;
        client.publish("amq.fanout", "", plain(), "unbound").await;
        client.send("q", "new").await;
        assert_eq!(client.drain("q").await, ["new"]);
    });
}

#[test]
fn auto_delete_follows_the_last_consumer_and_the_last_binding() {
    run(async |_, mut client| {
        let options = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
        client.declare_exchange("x", "fanout", options, &[]).await.unwrap();
        client.declare("q", QueueDeclareOptions::default().auto_delete(), &[]).await.unwrap();
        client.bind("q", "x", "", &[]).await.unwrap();
        let consumers = [client.consume("q", &[]).await, client.consume("q", &[]).await];
        client.cancel(&consumers[0]).await;
        assert_eq!(client.inspect("q").await.unwrap().consumer_count(), 1);
        client.cancel(&consumers[1]).await;
        client.await_deletion("q").await;
        client.refuses(404, "'x'", async |it| it.inspect_exchange("x").await).await;
    });
}
