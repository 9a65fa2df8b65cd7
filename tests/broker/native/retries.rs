//! Leases, the retry ladder and dead letters.

use std::collections::BTreeSet;
use std::time::Instant;

use braidmq_client::{ConsumerOptions, ErrorKind, GroupMode, GroupSettings, Message, Value};

use super::rig::*;

const DEAD: &str = "$dead/orders/g";

fn retrying(retries: u32, ladder_ms: &[u64]) -> GroupSettings {
    GroupSettings { retries: Some(retries), ladder_ms: ladder_ms.into(), ..Default::default() }
}

#[tokio::test]
async fn a_failing_message_climbs_the_ladder_and_is_then_dead_lettered_with_the_reason() {
    let rig = Rig::start().await;
    rig.group("orders", "g", retrying(3, &[50, 200])).await;
    rig.send(Message::new("orders", "poison").with_key("k").with_tag("paid")).await;
    let mut consumer = rig.join("orders", "g").await;
    let mut delivery = next(&mut consumer).await;
    for (failures, wait_ms) in [(1, 50), (2, 200), (3, 200)] {
        let failed_at = Instant::now();
        delivery.retry();
        delivery = next(&mut consumer).await;
        assert!(failed_at.elapsed() >= ms(wait_ms - 1));
        assert_eq!((delivery.failures, delivery.redelivered), (failures, true));
    }
    delivery.retry();

    let dead = next(&mut rig.join(DEAD, "g").await).await;
    let message = dead.message();
    assert_eq!((message.body, message.key, message.tag), (&b"poison"[..], "k", "paid"));
    assert_eq!(message.properties.get("x-first-death-reason"), Some(Value::Text("delivery_limit")));
    assert_eq!(rig.admin.group("orders", "g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_message_that_waits_for_its_retry_holds_up_no_other_and_waits_across_a_crash() {
    let rig = Rig::start().await;
    rig.group("orders", "g", retrying(1, &[3_600_000])).await;
    rig.fill("orders", 0..3).await;
    let mut consumer = rig.join_with(ConsumerOptions::new("orders", "g").prefetch(1)).await;
    next(&mut consumer).await.retry();
    assert_eq!(take(&mut consumer, 2).await, ["1", "2"]);
    consumer.close().await.unwrap();
    let rig = rig.crash().await;
    assert_quiet(&mut rig.join("orders", "g").await).await;
    let group = rig.admin.group("orders", "g").await.unwrap();
    assert_eq!((group.lag, group.leased, group.retrying), (1, 0, 1));
}

#[tokio::test]
async fn timeouts_and_failures_share_one_counter_that_survives_a_crash() {
    let rig = Rig::start().await;
    let group =
        rig.group("orders", "g", GroupSettings { lease_ms: 1000, ..retrying(2, &[1]) }).await;
    rig.fill("orders", ["poison"]).await;
    let group = rig.admin.update_group(&group, |it| it.lease_ms = 600_000).await.unwrap();
    let mut consumer = rig.join("orders", "g").await;
    let first = next(&mut consumer).await;
    assert_eq!((first.failures, group.version), (0, 2));
    // Only this lease runs out, however long the later steps take.
    first.extend(ms(1));
    let second = next(&mut consumer).await;
    assert_eq!(second.failures, 1);
    second.retry();
    assert_eq!(next(&mut consumer).await.failures, 2);

    let rig = rig.crash().await;
    let mut consumer = rig.join("orders", "g").await;
    let last = next(&mut consumer).await;
    assert_eq!(last.failures, 2);
    last.retry();
    assert_eq!(take(&mut rig.join(DEAD, "g").await, 1).await, ["poison"]);
}

#[tokio::test]
async fn with_no_retries_a_lease_that_runs_out_is_dead_lettered_once() {
    let rig = Rig::start().await;
    rig.group("orders", "g", GroupSettings { lease_ms: 100, ..retrying(0, &[1]) }).await;
    rig.fill("orders", ["held"]).await;
    let mut consumer = rig.join("orders", "g").await;
    let held = next(&mut consumer).await;
    eventually("it is dead-lettered", async || rig.count(DEAD).await > 0).await;
    held.reject();
    consumer.flush().await.unwrap();
    assert_quiet(&mut consumer).await;
    assert_eq!(rig.contents(DEAD).await, ["held"]);
}

#[tokio::test]
async fn an_ordered_group_moves_on_after_the_retry_limit() {
    let rig = Rig::start().await;
    let ordered = GroupSettings { mode: GroupMode::Ordered.into(), ..retrying(1, &[1]) };
    rig.group("orders", "g", ordered).await;
    for name in ["poison", "good"] {
        rig.send(Message::new("orders", name).with_key("k")).await;
    }
    let mut consumer = rig.join("orders", "g").await;
    for _ in 0..2 {
        let delivery = next(&mut consumer).await;
        assert_eq!(body(&delivery), "poison");
        delivery.retry();
    }
    assert_eq!(take(&mut consumer, 1).await, ["good"]);
    assert_eq!(rig.contents(DEAD).await, ["poison"]);
}

#[tokio::test]
async fn a_reader_can_wait_for_the_first_dead_letter_of_a_group_that_exists() {
    let rig = Rig::start().await;
    rig.fill("orders", ["poison"]).await;
    refused(rig.client.consumer(ConsumerOptions::new(DEAD, "r")), ErrorKind::NotFound, "'g'").await;
    let mut consumer = rig.join("orders", "g").await;
    refused(rig.producer.send(Message::new(DEAD, "forged")), ErrorKind::Denied, DEAD).await;
    let mut reader = rig.join(DEAD, "r").await;
    next(&mut consumer).await.reject();
    let dead = next(&mut reader).await;
    assert_eq!(dead.message().properties.get("x-last-death-reason"), Some(Value::Text("rejected")));
}

#[tokio::test]
async fn an_extended_lease_outlasts_its_neighbour() {
    let rig = Rig::start_unsynced().await;
    rig.group("orders", "g", GroupSettings { lease_ms: 2000, ..retrying(1, &[1]) }).await;
    rig.fill("orders", ["extended", "lapsed"]).await;
    let mut consumer = rig.join("orders", "g").await;
    let extended = next(&mut consumer).await;
    extended.extend(ms(600_000));
    next(&mut consumer).await;
    assert_eq!(take(&mut consumer, 1).await, ["lapsed"]);
    assert_quiet(&mut consumer).await;
    extended.acknowledge();
    consumer.flush().await.unwrap();
    assert_eq!(rig.admin.group("orders", "g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn dead_letters_go_back_to_their_own_group_alone_and_only_once() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..3).await;
    let (mut consumer, mut other) = (rig.join("orders", "g").await, rig.join("orders", "h").await);
    take(&mut other, 3).await;
    for _ in 0..3 {
        next(&mut consumer).await.reject();
    }
    eventually("all are dead-lettered", async || rig.count(DEAD).await == 3).await;
    assert_eq!(rig.admin.redrive("orders", "g", 2).await, Ok(2));
    assert_eq!(take(&mut consumer, 2).await, ["0", "1"]);
    consumer.close().await.unwrap();
    other.close().await.unwrap();

    let rig = rig.crash().await;
    assert_eq!(rig.admin.redrive("orders", "g", 0).await, Ok(1));
    assert_eq!(rig.admin.redrive("orders", "g", 0).await, Ok(0));
    let returned = next(&mut rig.join("orders", "g").await).await;
    assert_eq!((&*body(&returned), returned.failures), ("2", 0));
    assert_quiet(&mut rig.join("orders", "h").await).await;
}

#[tokio::test]
async fn the_rest_of_a_partly_acknowledged_batch_comes_again() {
    let rig = Rig::start().await;
    rig.group("orders", "g", GroupSettings { lease_ms: 100, ..retrying(1000, &[1]) }).await;
    let mut consumer = rig.join_with(ConsumerOptions::new("orders", "g").prefetch(32)).await;
    let (mut random, mut acknowledged) = (fastrand::Rng::with_seed(7), BTreeSet::new());
    for round in 0..20 {
        rig.fill("orders", round * 20..(round + 1) * 20).await;
        for _ in 0..20 {
            let delivery = next(&mut consumer).await;
            if random.bool() {
                acknowledged.insert(body(&delivery));
                delivery.acknowledge();
            }
        }
    }
    while acknowledged.len() < 400 {
        acknowledged.extend(take(&mut consumer, 1).await);
    }
    assert_eq!(acknowledged, numbers(0..400).into_iter().collect());
    assert_eq!(rig.count(DEAD).await, 0);
}

#[tokio::test]
async fn a_delivery_that_waits_behind_others_does_not_time_out_but_a_forgotten_one_does() {
    let rig = Rig::start_unsynced().await;
    rig.group("orders", "g", GroupSettings { lease_ms: 1500, ..retrying(0, &[1]) }).await;
    rig.fill("orders", 0..40).await;
    let mut consumer = rig.join("orders", "g").await;
    next(&mut consumer).await;
    for _ in 1..40 {
        let delivery = next(&mut consumer).await;
        pause(60).await;
        delivery.acknowledge();
    }
    consumer.flush().await.unwrap();
    eventually("one is dead-lettered", async || rig.count(DEAD).await > 0).await;
    assert_eq!(rig.contents(DEAD).await, ["0"]);
}
