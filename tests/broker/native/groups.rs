//! Consumer groups: their modes, places and settings.

use std::collections::HashMap;
use std::time::SystemTime;

use braidmq_client::{ConsumerOptions, ErrorKind, GroupMode, GroupSettings, Message, Start};

use super::rig::*;

fn mode(mode: GroupMode) -> GroupSettings {
    GroupSettings { mode: mode.into(), ladder_ms: vec![1], ..GroupSettings::default() }
}

fn member(name: &str) -> ConsumerOptions {
    ConsumerOptions::new("orders", "g").member(name)
}

#[tokio::test]
async fn each_group_gets_every_message_and_keeps_its_place_across_a_crash() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..10).await;
    for (group, count) in [("a", 3), ("b", 7)] {
        let mut consumer = rig.join("orders", group).await;
        assert_eq!(take(&mut consumer, count).await, numbers(0..count as u64));
        consumer.flush().await.unwrap();
    }
    let rig = rig.crash().await;
    assert_eq!(take(&mut rig.join("orders", "a").await, 7).await, numbers(3..10));
    assert_eq!(take(&mut rig.join("orders", "b").await, 3).await, numbers(7..10));
}

#[tokio::test]
async fn members_share_messages_by_credit_and_inherit_what_a_leaver_held() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..20).await;
    let mut stuck = rig.join_with(member("stuck").prefetch(2)).await;
    let held = [next(&mut stuck).await, next(&mut stuck).await];
    assert_eq!(held.each_ref().map(body), ["0", "1"]);
    let mut busy = rig.join_with(member("busy")).await;
    assert_eq!(take(&mut busy, 18).await, numbers(2..20));
    busy.flush().await.unwrap();
    assert_quiet(&mut stuck).await;
    let group = rig.admin.group("orders", "g").await.unwrap();
    assert_eq!((group.members, group.lag, group.leased), (2, 2, 2));

    stuck.close().await.unwrap();
    let inherited = next(&mut busy).await;
    assert_eq!((&*body(&inherited), inherited.redelivered), ("0", true));
    assert_eq!(take(&mut busy, 1).await, ["1"]);
}

#[tokio::test]
async fn each_member_of_a_broadcast_group_gets_everything_and_keeps_its_own_place() {
    let rig = Rig::start().await;
    rig.group("orders", "g", mode(GroupMode::Broadcast)).await;
    let (mut a, mut b) = (rig.join_with(member("a")).await, rig.join_with(member("b")).await);
    rig.fill("orders", 0..6).await;
    assert_eq!(take(&mut a, 2).await, numbers(0..2));
    assert_eq!(take(&mut b, 5).await, numbers(0..5));
    a.close().await.unwrap();
    b.close().await.unwrap();
    let rig = rig.crash().await;
    assert_eq!(take(&mut rig.join_with(member("a")).await, 4).await, numbers(2..6));
    assert_eq!(take(&mut rig.join_with(member("b")).await, 1).await, ["5"]);
}

#[tokio::test]
async fn in_an_ordered_group_a_failing_key_holds_up_only_itself() {
    let rig = Rig::start().await;
    rig.group("orders", "g", mode(GroupMode::Ordered)).await;
    for name in ["a1", "a2", "b1", "b2", "b3"] {
        rig.send(Message::new("orders", name).with_key(&name[..1])).await;
    }
    let mut consumer = rig.join("orders", "g").await;
    let held = next(&mut consumer).await;
    assert_eq!(body(&held), "a1");
    assert_eq!(take(&mut consumer, 3).await, ["b1", "b2", "b3"]);
    assert_quiet(&mut consumer).await;
    held.retry();
    assert_eq!(take(&mut consumer, 2).await, ["a1", "a2"]);
}

#[tokio::test]
async fn an_ordered_group_keeps_each_keys_order_through_failures_and_a_crash() {
    let mut rig = Rig::start().await;
    rig.group("orders", "g", mode(GroupMode::Ordered)).await;
    for number in 0..600 {
        let (body, key) = ((number / 12).to_string(), (number % 12).to_string());
        rig.producer.enqueue(Message::new("orders", &body).with_key(&key)).await.unwrap();
    }
    rig.producer.flush().await.unwrap();
    let (mut random, mut done) = (fastrand::Rng::with_seed(5), HashMap::<String, u32>::new());
    for goal in [300, 600] {
        let (mut a, mut b) = (rig.join_with(member("a")).await, rig.join_with(member("b")).await);
        while done.values().sum::<u32>() < goal {
            let delivery = tokio::select! { one = next(&mut a) => one, one = next(&mut b) => one };
            let expected = done.entry(delivery.message().key.into()).or_default();
            assert_eq!(body(&delivery), expected.to_string());
            if random.u32(..5) == 0 {
                delivery.retry();
            } else {
                *expected += 1;
                delivery.acknowledge();
            }
        }
        a.flush().await.unwrap();
        b.flush().await.unwrap();
        rig = rig.crash().await;
    }
    assert_eq!(rig.admin.group("orders", "g").await.unwrap().lag, 0);
}

#[tokio::test]
async fn a_paused_group_delivers_nothing_until_it_is_resumed() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    let group = rig.admin.group("orders", "g").await.unwrap();
    let group = rig.admin.update_group(&group, |settings| settings.paused = true).await.unwrap();
    rig.fill("orders", ["waiting"]).await;
    assert_quiet(&mut consumer).await;
    rig.admin.update_group(&group, |settings| settings.paused = false).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["waiting"]);
}

#[tokio::test]
async fn settings_are_versioned_and_stored() {
    let rig = Rig::start().await;
    let first = rig.group("orders", "g", GroupSettings::default()).await;
    let defaults = first.settings.clone().unwrap();
    assert_eq!((first.version, defaults.retries, defaults.ladder_ms.len()), (1, Some(16), 16));
    assert_eq!((defaults.ladder_ms[0], defaults.ladder_ms[15]), (10_000, 7_200_000));
    assert_eq!(rig.group("orders", "g", GroupSettings::default()).await, first);

    let second = rig.admin.update_group(&first, |it| it.retries = Some(3)).await.unwrap();
    assert_eq!(second.version, 2);
    let stale = rig.admin.update_group(&first, |it| it.retries = Some(4));
    refused(stale, ErrorKind::Conflict, "version").await;
    let remodelled = rig.admin.update_group(&second, |it| it.set_mode(GroupMode::Ordered));
    refused(remodelled, ErrorKind::Conflict, "mode").await;
    assert_eq!(rig.crash().await.admin.groups("orders").await.unwrap(), [second]);
}

#[tokio::test]
async fn a_group_starts_and_seeks_at_first_last_an_offset_or_a_time() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..5).await;
    pause(250).await;
    let between = SystemTime::now();
    pause(250).await;
    rig.fill("orders", 5..10).await;
    rig.group("orders", "moved", GroupSettings::default()).await;
    let places = [(Start::offset(3), 3), (Start::time(between), 5), (Start::FIRST, 0)];
    for (place, first) in places.into_iter().chain([(Start::LAST, 10)]) {
        let options = ConsumerOptions::new("orders", format!("from-{first}")).start(place);
        let mut started = rig.join_with(options).await;
        rig.admin.seek("orders", "moved", place).await.unwrap();
        if place == Start::LAST {
            rig.fill("orders", [10]).await;
        }
        let mut moved = rig.join("orders", "moved").await;
        assert_eq!(take(&mut started, 1).await, [first.to_string()]);
        assert_eq!(take(&mut moved, 1).await, [first.to_string()]);
        moved.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_seek_under_a_running_member_voids_what_it_holds() {
    let rig = Rig::start().await;
    rig.fill("orders", 0..3).await;
    let mut consumer = rig.join_with(member("m").prefetch(1)).await;
    take(&mut consumer, 2).await;
    let held = next(&mut consumer).await;
    rig.admin.seek("orders", "g", Start::FIRST).await.unwrap();
    held.acknowledge();
    assert_eq!(take(&mut consumer, 3).await, numbers(0..3));
}

#[tokio::test]
async fn a_group_with_an_idle_time_goes_once_it_has_had_no_members_for_that_long() {
    let rig = Rig::start().await;
    let consumer = rig.join("orders", "brief").await;
    let group = rig.admin.group("orders", "brief").await.unwrap();
    rig.admin.update_group(&group, |settings| settings.idle_ms = 100).await.unwrap();
    rig.group("orders", "lasting", GroupSettings::default()).await;
    pause(1500).await;
    assert_eq!(rig.admin.groups("orders").await.unwrap().len(), 2);
    consumer.close().await.unwrap();
    eventually("the group goes", async || rig.admin.group("orders", "brief").await.is_err()).await;
    assert_eq!(rig.admin.groups("orders").await.unwrap()[0].name, "lasting");
}

#[tokio::test]
async fn a_broadcast_member_that_stays_away_stops_counting_as_lag() {
    let rig = Rig::start().await;
    let group = rig.group("orders", "g", mode(GroupMode::Broadcast)).await;
    let (mut here, gone) = (rig.join_with(member("a")).await, rig.join_with(member("b")).await);
    rig.admin.update_group(&group, |settings| settings.idle_ms = 300).await.unwrap();
    gone.close().await.unwrap();
    rig.fill("orders", 0..3).await;
    assert_eq!(take(&mut here, 3).await, numbers(0..3));
    eventually("no lag is left", async || rig.admin.group("orders", "g").await.unwrap().lag == 0)
        .await;
}

#[tokio::test]
async fn deleting_a_group_ends_its_members() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    rig.admin.delete_group("orders", "g").await.unwrap();
    refused(consumer.receive(), ErrorKind::NotFound, "was deleted").await;
    assert_eq!(rig.admin.groups("orders").await, Ok(vec![]));
}

#[tokio::test]
async fn a_member_that_stops_reading_holds_up_nobody() {
    let rig = Rig::start().await;
    let mut asleep = rig.join_with(ConsumerOptions::new("orders", "asleep").prefetch(65_536)).await;
    let mut awake = rig.join("orders", "awake").await;
    rig.fill("orders", (0..400).map(|number| format!("{number:<65535}"))).await;
    for consumer in [&mut awake, &mut asleep] {
        let bodies = take(consumer, 400).await;
        assert!(bodies.iter().map(|body| body.trim()).eq(&numbers(0..400)));
    }
}
