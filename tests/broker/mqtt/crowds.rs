//! Many subscriptions, or many members of a group, that come and go at once.

use mqtt_proto::v5::*;

use super::with_receive_maximum;
use crate::harness::Broker;
use crate::harness::mqtt::*;

fn subscribe(client: &mut Client, filters: impl Iterator<Item = String>) {
    let topics = filters.map(|filter| (filter.as_str().try_into().unwrap(), options(1))).collect();
    client.send(Subscribe { pid: Default::default(), properties: Default::default(), topics });
    let Packet::Suback(suback) = client.answer() else { panic!("no SUBACK") };
    assert!(suback.topics.iter().all(|&code| code as u8 == 1));
}

fn unsubscribe(client: &mut Client, filters: impl Iterator<Item = String>) {
    let topics = filters.map(|filter| filter.as_str().try_into().unwrap()).collect();
    client.send(Unsubscribe::new(Default::default(), topics));
    let Packet::Unsuback(unsuback) = client.answer() else { panic!("no UNSUBACK") };
    assert!(unsuback.topics.iter().all(|&code| code as u8 == 0));
}

/// A client with no room until it acknowledges the delivery that is returned with it.
fn stalled(broker: &Broker) -> (Client, Publish) {
    let mut client = Client::with(broker, with_receive_maximum(clean("stalled"), 1));
    client.subscribe("plug", 1);
    Client::connect(broker, "plug").publish("plug", "", 1);
    let held = client.hold();
    (client, held)
}

fn topic(number: usize) -> String {
    format!("t/{number}")
}

#[test]
fn the_filters_that_remain_of_thousands_get_their_retained_messages_and_backlog_in_order() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    let (all, stays) = (0..9_999, |number: &usize| number.is_multiple_of(1_000));
    publisher.publish_all(all.clone().map(|it| retained(&topic(it), format!("kept {it}"), 1)));
    let (mut client, held) = stalled(&broker);
    subscribe(&mut client, all.clone().rev().map(topic));
    publisher.publish_all(all.clone().map(|it| message(&topic(it), format!("live {it}"), 1)));
    unsubscribe(&mut client, all.clone().filter(|it| !stays(it)).map(topic));
    client.acknowledge(&held);
    let kept = all.clone().rev().filter(stays).map(|it| format!("kept {it}"));
    let live = all.filter(stays).map(|it| format!("live {it}"));
    assert_eq!(client.take_texts(20), kept.chain(live).collect::<Vec<_>>());
    client.assert_quiet();
}

#[test]
fn subscriptions_that_follow_removed_ones_get_only_their_own_messages_once() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    let mut publish = |numbers: std::ops::Range<usize>| {
        publisher.publish_all(numbers.map(|it| message(&topic(it), it.to_string(), 1)));
    };
    let mut other = Client::connect(&broker, "other");
    let (mut client, held) = stalled(&broker);
    subscribe(&mut client, (0..10).map(topic));
    publish(0..10);
    unsubscribe(&mut client, (0..4).map(topic));
    subscribe(&mut client, (10..12).map(topic));
    subscribe(&mut other, (12..13).map(topic));
    publish(10..13);
    client.acknowledge(&held);
    assert_eq!(client.take_texts(8), numbers(4..12));
    assert_eq!(other.take_texts(1), ["12"]);
    client.assert_quiet();
}

#[test]
fn the_shared_subscriptions_that_remain_of_many_without_room_are_served() {
    let broker = Broker::start();
    let shared = |number| format!("$share/g/{}", topic(number));
    let (mut client, held) = stalled(&broker);
    subscribe(&mut client, (0..1_000).map(shared));
    let all = (0..1_000).map(|it| message(&topic(it), it.to_string(), 1));
    Client::connect(&broker, "p").publish_all(all);
    unsubscribe(&mut client, (0..500).chain(505..1_000).map(shared));
    client.acknowledge(&held);
    let mut got = client.take_texts(5);
    got.sort();
    assert_eq!(got, numbers(500..505));
    client.assert_quiet();
}

#[test]
fn the_members_that_remain_of_a_large_group_take_turns() {
    let broker = Broker::start();
    let mut members: Vec<_> =
        (0..100).map(|_| Client::subscriber(&broker, "$share/g/t", 1)).collect();
    let mut seats = 0_u32..;
    members
        .retain_mut(|member| seats.next().unwrap() % 30 == 7 || !member.unsubscribe("$share/g/t"));
    let mut publisher = Client::connect(&broker, "p");
    for qos in [0, 1] {
        for (number, member) in members.iter_mut().enumerate() {
            publisher.publish("t", number.to_string(), qos);
            assert_eq!(text(&member.take()), number.to_string());
        }
    }
}
