//! Consumers, prefetch and acknowledgements.

use futures_util::StreamExt;

use super::client::*;

#[test]
fn a_get_tells_how_many_messages_remain() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.send("q", "a b").await;
        for (tag, remaining) in [(1, 1), (2, 0)] {
            let got = client.basic_get("q".into(), Default::default()).await.unwrap().unwrap();
            assert_eq!((got.delivery.delivery_tag, got.message_count), (tag, remaining));
        }
        assert!(client.drain("q").await.is_empty());
    });
}

#[test]
fn what_a_closed_channel_left_unsettled_returns_in_its_old_place() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        client.send("q", "a b c d e f").await;
        for _ in 0..5 {
            client.take("q").await;
        }
        client.basic_ack(2, BasicAckOptions { multiple: true }).await.unwrap();
        client.basic_reject(4, BasicRejectOptions { requeue: false }).await.unwrap();
        client.close(200, "OK".into()).await.unwrap();
        client.reopen().await;
        for expected in [("c", true), ("e", true), ("f", false)] {
            let delivery = client.take("q").await;
            assert_eq!((body(&delivery), delivery.redelivered), expected);
        }
    });
}

#[test]
fn nack_and_recover_deliver_again_in_order() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.send("q", "a b c").await;
        let mut consumer = client.consume("q", &[]).await;
        assert_eq!(bodies(&mut consumer, 3).await, ["a", "b", "c"]);
        client.basic_nack(2, BasicNackOptions { multiple: true, requeue: true }).await.unwrap();
        assert_eq!(bodies(&mut consumer, 2).await, ["a", "b"]);
        client.cancel(&consumer).await;
        client.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();
        assert_eq!(client.drain("q").await, ["a", "b", "c"]);
    });
}

#[test]
fn an_unknown_or_settled_tag_closes_the_channel() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        for multiple in [false, true] {
            let options = BasicAckOptions { multiple };
            client
                .refuses(406, "unknown delivery tag 99", async |it| it.basic_ack(99, options).await)
                .await;
            client.send("q", "a").await;
            client.ack(&client.take("q").await).await;
            client
                .refuses(406, "unknown delivery tag 1", async |it| it.basic_ack(1, options).await)
                .await;
        }
    });
}

#[test]
fn a_consumer_without_acknowledgements_ignores_prefetch_and_keeps_what_it_got() {
    run(async |broker, client| {
        client.queue("q", &[]).await;
        client.fill("q", 10).await;
        let reader = Client::connect(broker).await;
        reader.prefetch(1).await;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut consumer = reader.try_consume("q", no_ack, &[]).await.unwrap();
        assert_eq!(bodies(&mut consumer, 10).await, numbers(10));
        reader.leave().await;
        assert_eq!(client.count("q").await, 0);
    });
}

#[test]
fn prefetch_limits_a_consumer_and_a_change_applies_to_it_at_once() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.fill("q", 10).await;
        client.prefetch(2).await;
        let mut consumer = client.consume("q", &[]).await;
        assert_eq!(bodies(&mut consumer, 2).await, ["0", "1"]);
        assert_eq!(client.count("q").await, 8);
        client.basic_ack(1, Default::default()).await.unwrap();
        client.prefetch(4).await;
        assert_eq!(bodies(&mut consumer, 3).await, ["2", "3", "4"]);
        assert_eq!(client.count("q").await, 5);
    });
}

#[test]
fn a_global_prefetch_limits_the_sum_of_a_channels_consumers() {
    run(async |_, client| {
        client.basic_qos(2, BasicQosOptions { global: true }).await.unwrap();
        for queue in ["a", "b"] {
            client.queue(queue, &[]).await;
            client.send(queue, "1 2").await;
        }
        let mut first = client.consume("a", &[]).await;
        bodies(&mut first, 2).await;
        let mut second = client.consume("b", &[]).await;
        assert_eq!(client.count("b").await, 2);
        client.basic_ack(2, BasicAckOptions { multiple: true }).await.unwrap();
        assert_eq!(bodies(&mut second, 2).await, ["1", "2"]);
    });
}

#[test]
fn consumers_take_turns() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        let mut consumers = [client.consume("q", &[]).await, client.consume("q", &[]).await];
        client.send("q", "a b c d").await;
        let mut seen = [bodies(&mut consumers[0], 2).await, bodies(&mut consumers[1], 2).await];
        seen.sort();
        assert_eq!(seen, [["a", "c"], ["b", "d"]]);
    });
}

#[test]
fn a_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.prefetch(2).await;
        let mut low = client.consume("q", &[("x-priority", (-1).into())]).await;
        let mut high = client.consume("q", &[("x-priority", 5.into())]).await;
        client.send("q", "a b c").await;
        assert_eq!(bodies(&mut high, 2).await, ["a", "b"]);
        assert_eq!(bodies(&mut low, 1).await, ["c"]);
    });
}

#[test]
fn an_exclusive_consumer_is_alone_either_way_round() {
    run(async |broker, mut second| {
        let first = Client::connect(broker).await;
        first.queue("q", &[]).await;
        let options = |exclusive| BasicConsumeOptions { exclusive, ..Default::default() };
        for exclusive in [true, false] {
            let consumer = first.try_consume("q", options(exclusive), &[]).await.unwrap();
            second
                .refuses(403, "exclusive", async |it| {
                    it.try_consume("q", options(!exclusive), &[]).await
                })
                .await;
            first.cancel(&consumer).await;
        }
    });
}

#[test]
fn a_single_active_consumer_hands_over_when_it_leaves() {
    run(async |broker, client| {
        client.queue("q", &[("x-single-active-consumer", true.into())]).await;
        let first = Client::connect(broker).await;
        let mut active = first.consume("q", &[]).await;
        let mut waiting = client.consume("q", &[]).await;
        client.send("q", "a b c").await;
        assert_eq!(bodies(&mut active, 3).await, ["a", "b", "c"]);
        first.basic_ack(1, Default::default()).await.unwrap();
        first.leave().await;
        assert_eq!(bodies(&mut waiting, 2).await, ["b", "c"]);
    });
}

#[test]
fn a_consumer_that_holds_a_delivery_too_long_loses_its_channel() {
    run(async |_, mut client| {
        client.queue("q", &[("x-consumer-timeout", 1000.into())]).await;
        client.send("q", "a").await;
        client.refuses(406, "timed out", async |it| it.consume("q", &[]).await).await;
        assert!(client.take("q").await.redelivered);
    });
}

#[test]
fn deliveries_under_way_precede_cancel_ok_and_can_be_acknowledged() {
    run(async |_, mut client| {
        client.queue("q", &[]).await;
        client.fill("q", 3000).await;
        let mut consumer = client.consume("q", &[]).await;
        client.cancel(&consumer).await;
        let mut acknowledged = 0;
        while let Some(delivery) = consumer.next().await {
            client.ack(&delivery.unwrap()).await;
            acknowledged += 1;
        }
        assert_eq!(client.inspect("q").await.unwrap().consumer_count(), 0);
        client.close(200, "OK".into()).await.unwrap();
        client.reopen().await;
        assert_eq!(client.count("q").await, 3000 - acknowledged);
    });
}

#[test]
fn a_tag_can_be_used_again_while_its_deliveries_are_unacknowledged() {
    run(async |_, client| {
        client.queue("q", &[]).await;
        client.fill("q", 200).await;
        client.prefetch(7).await;
        let mut deliveries = Vec::new();
        while deliveries.len() < 200 {
            let consuming =
                client.basic_consume("q".into(), "c".into(), Default::default(), table(&[]));
            let mut consumer = consuming.await.unwrap();
            deliveries.push(next(&mut consumer).await);
            client.cancel(&consumer).await;
            deliveries.extend(consumer.map(Result::unwrap).collect::<Vec<_>>().await);
        }
        for delivery in &deliveries {
            client.ack(delivery).await;
        }
        assert_eq!(deliveries.iter().map(body).collect::<Vec<_>>(), numbers(200));
        client.basic_recover(BasicRecoverOptions { requeue: true }).await.unwrap();
        assert_eq!(client.count("q").await, 0);
    });
}
