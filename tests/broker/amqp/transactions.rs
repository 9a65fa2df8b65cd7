//! Class `tx`.

use super::client::*;

#[test]
fn publishes_show_at_the_commit_and_never_after_a_rollback() {
    run(async |broker, observer| {
        let client = Client::transactional(broker).await;
        client.queue("q", &[]).await;
        client.send("q", "undone").await;
        client.tx_rollback().await.unwrap();
        client.send("q", "a b").await;
        assert_eq!(client.count("q").await, 0);
        client.tx_commit().await.unwrap();
        client.tx_commit().await.unwrap();
        client.send("q", "abandoned").await;
        client.leave().await;
        assert_eq!(observer.drain("q").await, ["a", "b"]);
    });
}

#[test]
fn settles_take_effect_at_the_commit_alone() {
    run(async |broker, observer| {
        observer.mortal_queue("q", &[]).await;
        observer.send("q", "kept acked rejected").await;
        let client = Client::transactional(broker).await;
        let held = [client.take("q").await, client.take("q").await, client.take("q").await];
        client.ack(&held[0]).await;
        client.ack(&held[1]).await;
        client.tx_rollback().await.unwrap();
        client.ack(&held[1]).await;
        client.reject(&held[2], false).await;
        assert_eq!((client.count("q").await, client.count("dead").await), (0, 0));
        client.tx_commit().await.unwrap();
        client.leave().await;
        assert_eq!(observer.drain("q").await, ["kept"]);
        assert_eq!(body(&observer.take("dead").await), "rejected");
    });
}

#[test]
fn a_commit_that_overfills_a_queue_fails_and_changes_nothing() {
    run(async |broker, observer| {
        observer
            .queue("small", &[("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))])
            .await;
        observer.queue("other", &[]).await;
        observer.send("other", "held").await;
        for waiting in [0, 2] {
            observer.fill("small", waiting).await;
            let mut client = Client::transactional(broker).await;
            client.ack(&client.take("other").await).await;
            client.send("other", "new").await;
            client.send("small", "a b c").await;
            client.refuses(406, "small", async |it| it.tx_commit().await).await;
            assert_eq!(observer.count("small").await as usize, waiting);
        }
        assert_eq!(observer.drain("other").await, ["held"]);
    });
}

#[test]
fn an_unroutable_message_comes_back_at_the_commit() {
    run(async |broker, _| {
        let client = Client::transactional(broker).await;
        client.send("nowhere", "a").await;
        client.tx_commit().await.unwrap();
        let returned = client.wait_for_confirms().await.unwrap();
        assert_eq!(returned.iter().map(|it| body(&it.delivery)).collect::<Vec<_>>(), ["a"]);
    });
}

#[test]
fn a_delayed_message_in_a_transaction_keeps_its_delay() {
    run(async |broker, observer| {
        observer.queue("q", &[]).await;
        let client = Client::transactional(broker).await;
        client.publish("", "q", headers(&[("x-delay", HOUR_MS.into())]), "late").await;
        client.publish("", "q", headers(&[("x-delay", 50.into())]), "soon").await;
        client.tx_commit().await.unwrap();
        assert_eq!(body(&observer.take("q").await), "soon");
        assert_eq!(observer.count("q").await, 0);
    });
}

#[test]
fn a_transaction_past_its_size_limit_closes_the_channel_and_stores_nothing() {
    run(async |broker, observer| {
        observer.queue("q", &[]).await;
        let mut client = Client::transactional(broker).await;
        // These are mandatory, so their bodies count.
        let third = "x".repeat(43 << 20);
        client.send("q", &third).await;
        client.send("q", &third).await;
        assert_eq!(client.count("q").await, 0);
        let words = "a transaction holds at most 100000 messages, and 134217728 bytes";
        client.refuses(406, words, async |it| it.offer("", "q", plain(), &third).await).await;
        assert_eq!(observer.count("q").await, 0);
    });
}

#[test]
fn an_acknowledgement_frees_a_global_prefetch_only_at_the_commit() {
    run(async |broker, observer| {
        observer.queue("q", &[]).await;
        observer.send("q", "a").await;
        let client = Client::transactional(broker).await;
        client.basic_qos(1, BasicQosOptions { global: true }).await.unwrap();
        let mut consumer = client.consume("q", &[]).await;
        client.ack(&next(&mut consumer).await).await;
        // Setting it again makes the broker look for room.
        client.basic_qos(1, BasicQosOptions { global: true }).await.unwrap();
        observer.send("q", "b").await;
        assert_eq!(client.count("q").await, 1);
        client.tx_commit().await.unwrap();
        assert_eq!(bodies(&mut consumer, 1).await, ["b"]);
    });
}
