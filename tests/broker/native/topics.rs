//! Topics: their queues, captures and retention.

use std::collections::{HashMap, HashSet};

use braidmq_client::{
    Captures, Client, ClientOptions, ConsumerOptions, ErrorKind, GroupMode, GroupSettings, Message,
    Start, TopicSettings,
};

use super::rig::*;
use crate::harness::Broker;

fn queues(queues: u32) -> TopicSettings {
    TopicSettings { queues, ..TopicSettings::default() }
}

#[tokio::test]
async fn a_topic_is_made_on_first_use_and_keeps_messages_for_72_hours() {
    let rig = Rig::start().await;
    rig.fill("orders", ["abc"]).await;
    let topics = rig.admin.topics().await.unwrap();
    assert_eq!((topics.len(), &*topics[0].name, topics[0].bytes), (1, "orders", 3));
    let defaults = TopicSettings { retention_ms: Some(72 * 3_600_000), ..queues(1) };
    assert_eq!(topics[0].settings, Some(defaults));
}

#[tokio::test]
async fn making_topics_on_first_use_can_be_switched_off() {
    let rig = Rig::around(Broker::start_with(&["--auto-create-topics", "false"])).await;
    refused(rig.producer.send(Message::new("orders", "0")), ErrorKind::NotFound, "orders").await;
    let join = rig.client.consumer(ConsumerOptions::new("orders", "g"));
    refused(join, ErrorKind::NotFound, "orders").await;
    rig.admin.put_topic("orders", queues(1)).await.unwrap();
    rig.send(Message::new("orders", "1")).await;
    assert_eq!(rig.contents("orders").await, ["1"]);
}

#[tokio::test]
async fn a_key_picks_the_queue_and_keeps_its_order() {
    let rig = Rig::start().await;
    rig.admin.put_topic("orders", queues(8)).await.unwrap();
    for number in 0..400 {
        let (body, key) = (number.to_string(), (number % 40).to_string());
        rig.producer.enqueue(Message::new("orders", &body).with_key(&key)).await.unwrap();
    }
    let (mut consumer, mut latest) = (rig.join("orders", "g").await, HashMap::new());
    for _ in 0..400 {
        let delivery = next(&mut consumer).await;
        let number: u32 = body(&delivery).parse().unwrap();
        if let Some(before) = latest.insert(number % 40, (delivery.queue, number)) {
            assert_eq!(before, (delivery.queue, number - 40));
        }
        delivery.acknowledge();
    }
    assert!(latest.values().map(|(queue, _)| queue).collect::<HashSet<_>>().len() > 4);
}

#[tokio::test]
async fn queues_can_be_added_under_a_running_group_but_not_removed() {
    let rig = Rig::start().await;
    let mut consumer = rig.join("orders", "g").await;
    rig.admin.put_topic("orders", queues(255)).await.unwrap();
    rig.fill("orders", 0..600).await;
    assert_eq!(sorted(take(&mut consumer, 600).await), numbers(0..600));
    refused(rig.admin.put_topic("orders", queues(2)), ErrorKind::Conflict, "queues").await;
    refused(rig.admin.put_topic("orders", queues(256)), ErrorKind::Invalid, "255").await;
}

#[tokio::test]
async fn names_have_limits_within_which_dead_letters_still_work() {
    let rig = Rig::start().await;
    let (topic, group) = ("t".repeat(128), "g".repeat(121));
    refused(rig.admin.put_topic(&topic, queues(1)), ErrorKind::Invalid, "127").await;
    refused(rig.admin.put_topic("", queues(1)), ErrorKind::Invalid, "name").await;
    let create = rig.admin.create_group("t", &group, GroupSettings::default(), Start::FIRST);
    refused(create, ErrorKind::Invalid, "120").await;
    refused(rig.client.consumer(ConsumerOptions::new("t", "")), ErrorKind::Invalid, "name").await;

    let (topic, group) = (&topic[1..], &group[1..]);
    rig.fill(topic, ["poison"]).await;
    let mut consumer = rig.join(topic, group).await;
    next(&mut consumer).await.reject();
    consumer.flush().await.unwrap();
    let dead = rig.admin.group(topic, group).await.unwrap().dead_letter_topic;
    assert_eq!(take(&mut rig.join(&dead, group).await, 1).await, ["poison"]);
}

#[tokio::test]
async fn a_topic_stores_what_its_captures_match_once() {
    let rig = Rig::start().await;
    let capturing = |filters: &[&str]| {
        let filters = filters.iter().map(|&filter| filter.into()).collect();
        TopicSettings { captures: Some(Captures { filters }), ..queues(1) }
    };
    rig.admin.put_topic("alarms", capturing(&["plant/+/alarm", "plant/7/#"])).await.unwrap();
    for subject in ["plant/1/alarm", "plant/1/level", "plant/7/alarm", "alarms/own"] {
        rig.send(Message::new("", subject).with_subject(subject)).await;
    }
    assert_eq!(rig.contents("alarms").await, ["plant/1/alarm", "plant/7/alarm"]);
    refused(rig.admin.put_topic("alarms", capturing(&["a/#/b"])), ErrorKind::Invalid, "a/#/b")
        .await;
}

#[tokio::test]
async fn age_removes_only_what_every_group_has_read() {
    let rig = Rig::start().await;
    let brief = TopicSettings { retention_ms: Some(100), ..queues(1) };
    for topic in ["awaited", "ignored"] {
        rig.admin.put_topic(topic, brief.clone()).await.unwrap();
    }
    rig.group("awaited", "slow", GroupSettings::default()).await;
    rig.fill("awaited", 0..10).await;
    rig.fill("ignored", 0..10).await;
    eventually("old messages go", async || rig.count("ignored").await == 0).await;
    let mut consumer = rig.join("awaited", "slow").await;
    assert_eq!(take(&mut consumer, 10).await, numbers(0..10));
    eventually("read messages go", async || rig.count("awaited").await == 0).await;
}

#[tokio::test]
async fn a_broadcast_group_keeps_only_what_one_of_its_members_has_yet_to_read() {
    let rig = Rig::start().await;
    let brief = TopicSettings { retention_ms: Some(1), ..queues(1) };
    rig.admin.put_topic("orders", brief).await.unwrap();
    let broadcast = GroupSettings { mode: GroupMode::Broadcast.into(), ..Default::default() };
    rig.group("orders", "g", broadcast).await;
    let (mut quick, mut slow) = (rig.join("orders", "g").await, rig.join("orders", "g").await);
    rig.fill("orders", 0..10).await;
    take(&mut quick, 10).await;
    take(&mut slow, 4).await;
    eventually("what both have read goes", async || rig.count("orders").await == 6).await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 6).await, numbers(4..10));
}

#[tokio::test]
async fn size_removes_unread_messages_only_where_that_was_asked_for() {
    let rig = Rig::start().await;
    for (topic, drop_unread) in [("kept", false), ("dropped", true)] {
        let settings = TopicSettings { retention_bytes: 30, drop_unread, ..queues(1) };
        rig.admin.put_topic(topic, settings).await.unwrap();
        rig.group(topic, "slow", GroupSettings::default()).await;
        rig.fill(topic, 100..200).await;
    }
    eventually("the oldest go", async || rig.count("dropped").await == 10).await;
    assert_eq!(take(&mut rig.join("dropped", "slow").await, 10).await, numbers(190..200));
    assert_eq!(take(&mut rig.join("kept", "slow").await, 100).await, numbers(100..200));
}

#[tokio::test]
async fn deleting_a_topic_ends_its_members_and_forgets_its_messages() {
    let rig = Rig::start().await;
    rig.fill("orders", ["old"]).await;
    let mut consumer = rig.join("orders", "g").await;
    let held = next(&mut consumer).await;
    rig.admin.delete_topic("orders").await.unwrap();
    held.acknowledge();
    refused(consumer.receive(), ErrorKind::NotFound, "deleted").await;
    refused(rig.admin.topic("orders"), ErrorKind::NotFound, "orders").await;
    rig.fill("orders", ["new"]).await;
    assert_eq!(take(&mut rig.join("orders", "g").await, 1).await, ["new"]);
}

#[tokio::test]
async fn an_unknown_virtual_host_is_named() {
    let rig = Rig::start().await;
    let options = ClientOptions { vhost: "elsewhère".into(), ..ClientOptions::default() };
    let client = Client::connect_with(rig.broker.native, options).await.unwrap();
    refused(client.admin().topics(), ErrorKind::NotFound, "elsewhère").await;
    refused(client.producer(Default::default()), ErrorKind::NotFound, "elsewhère").await;
}

#[tokio::test]
async fn an_ordered_key_goes_on_once_retention_takes_the_message_that_held_it_up() {
    let rig = Rig::start().await;
    let mut ordered = GroupSettings::default();
    ordered.set_mode(GroupMode::Ordered);
    rig.group("orders", "g", ordered).await;
    for name in ["a1", "a2"] {
        rig.send(Message::new("orders", name).with_key("a")).await;
    }
    let mut consumer = rig.join("orders", "g").await;
    let _held = next(&mut consumer).await;
    let settings = TopicSettings { retention_bytes: 2, drop_unread: true, ..queues(1) };
    rig.admin.put_topic("orders", settings).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, ["a2"]);
}

#[tokio::test]
async fn a_topic_of_dead_letters_keeps_the_one_queue_that_is_sent_back() {
    let rig = Rig::start().await;
    rig.fill("orders", ["bad"]).await;
    let mut consumer = rig.join("orders", "g").await;
    next(&mut consumer).await.reject();
    eventually("it is dead-lettered", async || rig.count("$dead/orders/g").await == 1).await;
    let growth = rig.admin.put_topic("$dead/orders/g", queues(2));
    refused(growth, ErrorKind::Conflict, "dead letters").await;
    rig.admin.put_topic("$dead/orders/g", queues(1)).await.unwrap();
}
