//! Shared subscriptions.

use mqtt_proto::v5::*;

use super::{RESTARTS, park, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

fn member(broker: &Broker, client_id: &str, receive_maximum: u16, qos: u8) -> Client {
    let connect = with_receive_maximum(lasting(client_id, 600), receive_maximum);
    let mut member = Client::with(broker, connect);
    member.subscribe("$share/g/t", qos);
    member
}

fn publish(broker: &Broker, count: usize) {
    Client::connect(broker, "p")
        .publish_all(numbers(0..count).iter().map(|it| message("t", it, 1)));
}

#[test]
fn each_group_gets_each_message_once_and_its_members_take_turns() {
    for level in 0..3 {
        let broker = Broker::start();
        let mut members = ["a", "b"].map(|client_id| member(&broker, client_id, 100, level));
        let others = ["$share/other/t", "$share/g/#", "t"];
        let mut others = others.map(|filter| Client::subscriber(&broker, filter, level));
        let mut publisher = Client::connect(&broker, "p");
        numbers(0..10).iter().for_each(|payload| publisher.publish("t", payload, level));
        let mut got = members.each_mut().map(|member| member.take_texts(5)).concat();
        got.sort();
        assert_eq!(got, numbers(0..10));
        members.iter_mut().for_each(Client::assert_quiet);
        others.iter_mut().for_each(|other| assert_eq!(other.take_texts(10), numbers(0..10)));
    }
}

#[test]
fn a_member_without_room_is_passed_over() {
    let broker = Broker::start();
    let (mut stuck, mut keen) = (member(&broker, "stuck", 1, 1), member(&broker, "keen", 1, 1));
    publish(&broker, 20);
    let held = stuck.hold();
    let mut expected = numbers(0..20);
    expected.retain(|payload| payload != text(&held));
    assert_eq!(keen.take_texts(19), expected);
}

#[test]
fn messages_do_not_wait_for_an_offline_member() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("away", 600), "$share/g/t", 1);
        publish(&broker, 5);
        restart(&mut broker);
        let mut joiner = member(&broker, "joiner", 100, 1);
        assert_eq!(joiner.take_texts(5), numbers(0..5));
        joiner.ping();
        Client::resume(&broker, "away").assert_quiet();
    }
}

#[test]
fn qos_1_in_flight_moves_to_another_member_when_a_session_expires() {
    let broker = Broker::start();
    let mut first = Client::with(&broker, lasting("first", 1));
    first.subscribe("$share/g/t", 1);
    publish(&broker, 3);
    assert_eq!(text(&first.hold()), "0");
    let mut second = member(&broker, "second", 100, 1);
    drop(first);
    assert_eq!(second.take_texts(3), numbers(0..3));
}

/// MQTT 5: 4.8.2-4
#[test]
fn qos_2_in_flight_stays_with_its_member() {
    for restart in [|_: &mut Broker| {}, RESTARTS[0], RESTARTS[1]] {
        let mut broker = Broker::start();
        let mut first = member(&broker, "first", 100, 2);
        Client::connect(&broker, "p").publish("t", "once", 2);
        let held = first.hold();
        drop(first);
        restart(&mut broker);
        let mut second = member(&broker, "second", 100, 2);
        second.assert_quiet();
        assert_eq!(Client::resume(&broker, "first").take(), Publish { dup: true, ..held });
        second.assert_quiet();
    }
}

/// MQTT 5: 4.8.2-5
#[test]
fn qos_2_in_flight_ends_with_its_members_session() {
    let broker = Broker::start();
    let mut first = member(&broker, "first", 100, 2);
    let mut publisher = Client::connect(&broker, "p");
    ["received", "only sent"].into_iter().for_each(|payload| publisher.publish("t", payload, 2));
    let [id, _] = [(); 2].map(|()| first.hold().qos_pid.pid().unwrap());
    first.send(Pubrec::new_success(id));
    answer!(first, Pubrel);
    let mut second = member(&broker, "second", 100, 2);
    Client::connect(&broker, "first").leave();
    second.assert_quiet();
}

/// MQTT 5: 4.4.0-2, 4.8.2-6
#[test]
fn a_message_that_a_member_refuses_goes_to_no_other() {
    let broker = Broker::start();
    let mut first = member(&broker, "first", 100, 2);
    let mut publisher = Client::connect(&broker, "p");
    (1..3).for_each(|level| publisher.publish("t", "unwanted", level));
    let ids = [(); 2].map(|()| first.hold().qos_pid.pid().unwrap());
    let mut second = member(&broker, "second", 100, 2);
    first.send(Puback::new(ids[0], PubackReasonCode::UnspecifiedError));
    first.send(Pubrec::new(ids[1], PubrecReasonCode::UnspecifiedError));
    first.leave();
    second.assert_quiet();
    Client::resume(&broker, "first").assert_quiet();
}

#[test]
fn a_group_gets_no_retained_messages_and_ends_with_its_last_member() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    publisher.publish_with(retained("t", "kept", 1));
    let mut only = member(&broker, "only", 1, 1);
    publish(&broker, 3);
    let held = only.hold();
    assert_eq!(text(&held), "0");
    assert!(only.unsubscribe("$share/g/t"));
    only.acknowledge(&held);
    only.ping();
    member(&broker, "next", 100, 1).assert_quiet();
}
