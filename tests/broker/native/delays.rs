//! Delayed messages.

use std::time::{Duration, Instant, SystemTime};

use braidmq_client::{Delay, ErrorKind, Message, TopicSettings};

use super::rig::*;

const TEN_YEARS: Duration = Duration::from_secs(3652 * 24 * 3600);

#[tokio::test]
async fn a_delay_a_time_and_a_level_are_never_early() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    let in_300_ms = || Delay::from(SystemTime::now() + ms(300));
    let delays: [(u64, &dyn Fn() -> Delay); 4] = [
        (1, &|| ms(1).into()),
        (150, &|| ms(150).into()),
        (300, &in_300_ms),
        (1000, &|| Delay::Level(1)),
    ];
    for (wait_ms, delay) in delays {
        let sent_at = Instant::now();
        rig.send(Message::new("orders", &wait_ms.to_string()).with_delay(delay())).await;
        assert_eq!(take(&mut consumer, 1).await, [wait_ms.to_string()]);
        assert!(sent_at.elapsed() >= ms(wait_ms));
    }
}

#[tokio::test]
async fn a_time_that_has_passed_is_no_delay() {
    let rig = Rig::start().await;
    let receipt = rig.send(Message::new("orders", "").with_delay(SystemTime::UNIX_EPOCH)).await;
    assert_eq!((receipt.timer(), rig.count("orders").await), (None, 1));
}

#[tokio::test]
async fn timers_are_listed_by_the_page_and_can_be_cancelled() {
    let rig = Rig::start().await;
    let mut timers = Vec::new();
    for (tag, delay) in [("last", TEN_YEARS), ("first", ms(600_000)), ("second", ms(900_000))] {
        let message = Message::new("orders", "body").with_tag(tag).with_delay(delay);
        timers.push(rig.send(message).await.timer().unwrap());
    }
    let page = rig.admin.timers(None, 2).await.unwrap();
    let tags: Vec<_> = page.iter().map(|timer| &timer.message.as_ref().unwrap().tag).collect();
    assert_eq!(tags, ["first", "second"]);
    let rest = rig.admin.timers(page[1].id, 2).await.unwrap();
    assert_eq!((rest.len(), rest[0].id), (1, Some(timers[0])));

    rig.admin.cancel_timer(timers[1]).await.unwrap();
    let rig = rig.crash().await;
    refused(rig.admin.cancel_timer(timers[1]), ErrorKind::NotFound, "").await;
    let left = rig.admin.timers(None, 10).await.unwrap();
    let left: Vec<_> = left.iter().map(|timer| timer.id.unwrap()).collect();
    assert_eq!(left, [timers[2], timers[0]]);
}

#[tokio::test]
async fn a_cancelled_message_never_arrives() {
    let rig = Rig::start_unsynced().await;
    let due = SystemTime::now() + ms(3000);
    let cancelled = rig.send(Message::new("orders", "cancelled").with_delay(due)).await;
    rig.admin.cancel_timer(cancelled.timer().unwrap()).await.unwrap();
    let kept = rig.send(Message::new("orders", "kept").with_delay(due)).await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["kept"]);
    refused(rig.admin.cancel_timer(kept.timer().unwrap()), ErrorKind::NotFound, "").await;
    assert_eq!(rig.count("orders").await, 1);
}

#[tokio::test]
async fn the_time_to_live_begins_when_the_delay_ends() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    rig.send(Message::new("orders", "").with_delay(ms(2500)).with_ttl(ms(2400))).await;
    assert!(next(&mut consumer).await.message().ttl_ms.unwrap() <= 2400);
}

#[tokio::test]
async fn retention_does_not_take_a_message_that_is_not_yet_due() {
    let rig = Rig::start().await;
    let brief = TopicSettings { retention_ms: Some(1), ..TopicSettings::default() };
    for topic in ["orders", "filler"] {
        rig.admin.put_topic(topic, brief.clone()).await.unwrap();
    }
    // Once the message is due, it is the group that keeps it.
    rig.group("orders", "g", Default::default()).await;
    rig.send(Message::new("orders", "late").with_delay(ms(8000))).await;
    let filler = vec![7; 1 << 20];
    for _ in 0..150 {
        rig.producer.enqueue(Message::new("filler", &filler)).await.unwrap();
    }
    rig.producer.flush().await.unwrap();
    eventually("the filler goes", async || rig.count("filler").await == 0).await;
    let rig = rig.restart().await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["late"]);
}
