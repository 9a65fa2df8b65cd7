//! Length limits, priorities and retry ladders.

use super::client::*;
use crate::admin::http::Api;

#[test]
fn a_full_queue_drops_its_oldest_by_count_or_by_bytes() {
    run(async |_, client| {
        for (name, limit) in [("x-max-length", 2), ("x-max-length-bytes", 5)] {
            client.mortal_queue(name, &[(name, limit.into())]).await;
            client.send(name, "aa bb cc dd").await;
            assert_eq!(client.drain(name).await, ["cc", "dd"]);
            for expected in ["aa", "bb"] {
                let dead = client.take("dead").await;
                assert_eq!(body(&dead), expected);
                assert_eq!(header(&dead, "x-first-death-reason"), Some(&text("maxlen")));
            }
        }
    });
}

#[test]
fn a_full_queue_can_turn_publishes_away_until_it_has_room() {
    run(async |_, client| {
        for overflow in ["reject-publish", "reject-publish-dlx"] {
            let arguments = [("x-max-length", 2.into()), ("x-overflow", text(overflow))];
            client.mortal_queue(overflow, &arguments).await;
            client.send(overflow, "a b").await;
            assert!(client.offer("", overflow, plain(), overflow).await.unwrap().is_nack());
            // An unacknowledged message does not count.
            client.take(overflow).await;
            client.send(overflow, "c").await;
            assert_eq!(client.drain(overflow).await, ["b", "c"]);
        }
        assert_eq!(body(&client.take("dead").await), "reject-publish-dlx");
    });
}

#[test]
fn higher_priorities_go_first_and_equal_ones_keep_their_order() {
    run(async |_, client| {
        client.queue("q", &[("x-max-priority", 5.into())]).await;
        client.send("q", "none").await;
        for (priority, body) in
            [(1, "low"), (5, "top"), (200, "capped"), (0, "zero"), (3, "middle")]
        {
            client.publish("", "q", plain().with_priority(priority), body).await;
        }
        client.reject(&client.take("q").await, true).await;
        assert_eq!(client.drain("q").await, ["top", "capped", "middle", "low", "none", "zero"]);
    });
}

#[test]
fn a_retry_ladder_makes_a_returned_message_wait_while_others_go_on() {
    run(async |_, client| {
        client.queue("q", &[("x-retry", array(&[50.into(), HOUR_MS.into()]))]).await;
        client.send("q", "a").await;
        client.reject(&client.take("q").await, true).await;
        let again = client.take("q").await;
        assert!(again.redelivered);
        client.reject(&again, true).await;
        client.send("q", "b").await;
        assert_eq!(client.drain("q").await, ["b"]);
    });
}

#[test]
fn a_redeclare_with_another_retry_ladder_names_the_argument_and_both_ladders() {
    run(async |_, client| {
        client.queue("q", &[("x-retry", array(&[50.into(), 60.into()]))]).await;
        let other = [("x-retry", array(&[70.into()]))];
        let error = client.declare("q", QueueDeclareOptions::durable(), &other).await.unwrap_err();
        assert_error(&error, 406, "'x-retry' for queue 'q'");
        assert_error(&error, 406, "received '[70]' but current is '[50, 60]'");
    });
}

#[test]
fn a_queue_with_a_single_active_consumer_takes_no_exclusive_one() {
    run(async |_, client| {
        client.queue("q", &[("x-single-active-consumer", true.into())]).await;
        let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
        assert_error(&client.try_consume("q", exclusive, &[]).await.unwrap_err(), 403, "exclusive");
    });
}

#[test]
fn what_waits_in_a_queue_that_ends_by_itself_is_counted_as_purged() {
    run(async |broker, mut other| {
        let owner = Client::connect(broker).await;
        owner.declare("exclusive", QueueDeclareOptions::exclusive(), &[]).await.unwrap();
        owner.send("exclusive", "a b").await;
        owner.declare("auto", QueueDeclareOptions::default().auto_delete(), &[]).await.unwrap();
        owner.send("auto", "delivered c d e").await;
        owner.prefetch(1).await;
        let mut consumer = owner.consume("auto", &[]).await;
        assert_eq!(bodies(&mut consumer, 1).await, ["delivered"]);
        owner.leave().await;
        other.await_deletion("exclusive").await;
        let metrics = Api::of(broker).get("/metrics").text;
        assert!(metrics.contains("dropped_total{reason=\"purged\"} 5\n"), "{metrics}");
    });
}
