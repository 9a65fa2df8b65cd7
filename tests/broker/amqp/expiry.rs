//! Messages and queues with a time to live.

use super::client::*;
use crate::harness::Broker;

#[test]
fn the_shorter_of_a_queues_and_a_messages_time_to_live_holds() {
    run(async |_, client| {
        for (queue, queue_ms, message_ms) in [("a", 50, HOUR_MS), ("b", HOUR_MS, 50)] {
            client.mortal_queue(queue, &[("x-message-ttl", queue_ms.into())]).await;
            client.publish("", queue, expiring(message_ms), queue).await;
            let dead = client.take("dead").await;
            assert_eq!(body(&dead), queue);
            assert_eq!(header(&dead, "x-first-death-reason"), Some(&text("expired")));
            assert_eq!(client.count(queue).await, 0);
        }
    });
}

#[test]
fn an_expired_message_does_not_wait_behind_a_live_one() {
    run(async |_, client| {
        client.mortal_queue("q", &[]).await;
        client.publish("", "q", expiring(HOUR_MS), "live").await;
        client.publish("", "q", expiring(50), "brief").await;
        assert_eq!(body(&client.take("dead").await), "brief");
        assert_eq!(client.count("q").await, 1);
        assert_eq!(client.drain("q").await, ["live"]);
    });
}

#[test]
fn expiry_goes_on_after_a_message_that_has_none() {
    run(async |_, client| {
        client.mortal_queue("q", &[]).await;
        client.send("q", "lasting").await;
        client.publish("", "q", expiring(200), "brief").await;
        client.ack(&client.take("q").await).await;
        assert_eq!(body(&client.take("dead").await), "brief");
    });
}

#[test]
fn a_time_to_live_of_zero_reaches_only_a_waiting_consumer() {
    run(async |_, client| {
        client.mortal_queue("q", &[("x-message-ttl", 0.into())]).await;
        client.send("q", "missed").await;
        assert_eq!(body(&client.take("dead").await), "missed");
        let mut consumer = client.consume("q", &[]).await;
        client.send("q", "caught").await;
        assert_eq!(bodies(&mut consumer, 1).await, ["caught"]);
    });
}

#[test]
fn a_held_message_expires_only_once_it_is_returned() {
    run(async |_, client| {
        client.mortal_queue("q", &[]).await;
        let mut consumer = client.consume("q", &[]).await;
        client.publish("", "q", expiring(500), "a").await;
        let held = next(&mut consumer).await;
        sleep_ms(700).await;
        assert_eq!(client.count("dead").await, 0);
        client.reject(&held, true).await;
        assert_eq!(body(&client.take("dead").await), "a");
    });
}

#[test]
fn a_queue_expires_only_while_it_is_unused() {
    run_on(Broker::start_unsynced(), async |_, mut client| {
        client.queue("q", &[("x-expires", 1000.into())]).await;
        let consumer = client.consume("q", &[]).await;
        sleep_ms(1300).await;
        assert_eq!(client.inspect("q").await.unwrap().consumer_count(), 1);
        client.cancel(&consumer).await;
        // A declare would count as a use. A publish does not.
        while client.offer("", "q", plain(), "").await.unwrap().take_message().is_none() {
            pause().await;
        }
        client.await_deletion("q").await;
    });
}
