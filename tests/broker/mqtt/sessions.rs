//! Sessions that outlive connections and the process.

use mqtt_proto::v5::*;

use super::{RESTARTS, park, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// MQTT 5: 3.1.2-5, 3.1.2-6, 3.1.2-23, 3.2.2-3, 4.3.2-4, 4.5.0-1
#[test]
fn a_command_waits_for_an_offline_device_across_a_restart() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("device", 600), "cmd/+", 1);
        Client::connect(&broker, "p").publish("cmd/1", "before", 1);
        restart(&mut broker);
        Client::connect(&broker, "p").publish("cmd/2", "after", 1);
        let mut device = Client::resume(&broker, "device");
        assert!(device.connack.session_present);
        assert_eq!(device.take_texts(2), ["before", "after"]);
        device.ping();
        restart(&mut broker);
        Client::resume(&broker, "device").assert_quiet();
    }
}

/// MQTT 5: 3.3.1-1, 4.3.2-3, 4.4.0-1
#[test]
fn unacknowledged_messages_come_again_with_their_ids_in_order() {
    for restart in [|_: &mut Broker| {}, RESTARTS[0], RESTARTS[1]] {
        let mut broker = Broker::start();
        let mut device = Client::resume(&broker, "device");
        ["a", "b"].into_iter().for_each(|filter| device.subscribe(filter, 1));
        let all = (0..10).map(|number| message(["a", "b"][number % 2], number.to_string(), 1));
        Client::connect(&broker, "p").publish_all(all);
        let mut held: Vec<_> = (0..10).map(|_| device.hold()).collect();
        for index in [7, 4, 0] {
            device.acknowledge(&held.remove(index));
        }
        device.ping();
        restart(&mut broker);
        let mut device = Client::resume(&broker, "device");
        for first in held {
            assert_eq!(device.take(), Publish { dup: true, ..first });
        }
        device.assert_quiet();
    }
}

/// MQTT 5: 3.3.4-9
#[test]
fn resends_keep_to_a_smaller_receive_maximum() {
    let broker = Broker::start();
    let mut device = Client::resume(&broker, "device");
    device.subscribe("t", 1);
    device.publish_all(numbers(0..3).iter().map(|payload| message("t", payload, 1)));
    assert_eq!([(); 3].map(|()| device.hold().dup), [false; 3]);
    let mut device = Client::with(&broker, with_receive_maximum(lasting("device", 600), 1));
    for payload in numbers(0..3) {
        let held = device.hold();
        assert_eq!(text(&held), payload);
        device.assert_quiet();
        device.acknowledge(&held);
    }
}

/// MQTT 5: 3.1.2-4, 3.1.4-4, 3.2.2-2
#[test]
fn a_clean_start_discards_subscriptions_and_messages() {
    let broker = Broker::start();
    park(&broker, lasting("device", 600), "t", 1);
    let mut publisher = Client::connect(&broker, "p");
    publisher.publish("t", "old", 1);
    let mut device = Client::with(&broker, Connect { clean_start: true, ..lasting("device", 600) });
    assert!(!device.connack.session_present);
    publisher.publish("t", "new", 1);
    device.assert_quiet();
}

/// MQTT 5: 3.2.2-3
#[test]
fn a_session_without_an_expiry_ends_with_its_connection_or_the_process() {
    let mut broker = Broker::start();
    park(&broker, clean("left"), "t", 1);
    assert!(!Client::resume(&broker, "left").connack.session_present);
    for (restart, client_id) in RESTARTS.into_iter().zip(["stopped", "crashed"]) {
        let mut client = Client::connect(&broker, client_id);
        client.subscribe("t", 1);
        Client::resume(&broker, "p").publish("t", "on disk", 1);
        restart(&mut broker);
        let mut client = Client::resume(&broker, client_id);
        assert!(!client.connack.session_present);
        client.assert_quiet();
    }
}

/// MQTT 5: 3.1.4-3
#[test]
fn a_takeover_moves_the_session_and_tells_the_old_connection() {
    let broker = Broker::start_with(&["--cores", "3"]);
    let mut old = Client::resume(&broker, "device");
    old.subscribe("t", 1);
    let mut new = Client::resume(&broker, "device");
    old.assert_dismissed(DisconnectReasonCode::SessionTakenOver);
    assert!(new.connack.session_present);
    Client::connect(&broker, "p").publish("t", "moved", 1);
    assert_eq!(text(&new.take()), "moved");
}

#[test]
fn the_end_of_an_evicted_connection_leaves_its_successor_alone() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker, "p");
    let mut current = Client::connect(&broker, "device");
    for payload in numbers(0..50) {
        current = Client::connect(&broker, "device");
        current.subscribe("t", 1);
        publisher.publish("t", &payload, 1);
        assert_eq!(text(&current.hold()), payload);
    }
    current.assert_quiet();
}

/// MQTT 5: 3.10.4-3
#[test]
fn a_message_in_flight_outlives_its_subscription() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let mut device = Client::resume(&broker, "device");
        device.subscribe("t", 1);
        device.publish("t", "in flight", 1);
        let first = device.hold();
        assert!(device.unsubscribe("t"));
        restart(&mut broker);
        Client::connect(&broker, "p").publish("t", "unwanted", 1);
        let mut device = Client::resume(&broker, "device");
        assert_eq!(device.take(), Publish { dup: true, ..first });
        device.assert_quiet();
    }
}

/// MQTT 5: 3.8.4-4
#[test]
fn subscribing_again_loses_and_repeats_nothing() {
    let broker = Broker::start();
    let mut device = Client::with(&broker, with_receive_maximum(clean("device"), 1));
    device.subscribe("t", 1);
    device.publish_all(numbers(0..5).iter().map(|payload| message("t", payload, 1)));
    device.subscribe("t", 2);
    assert_eq!(device.take_texts(5), numbers(0..5));
    device.assert_quiet();
}

#[test]
fn sessions_on_one_filter_each_get_what_came_after_they_subscribed() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        for name in numbers(0..4) {
            park(&broker, lasting(&name, 600), "t", 1);
            Client::connect(&broker, "p").publish("t", &name, 1);
        }
        restart(&mut broker);
        for first in [2, 0, 3, 1] {
            let mut device = Client::resume(&broker, &first.to_string());
            assert_eq!(device.take_texts(4 - first), numbers(first..4));
        }
    }
}

#[test]
fn each_subscription_with_a_limited_backlog_keeps_its_newest_messages() {
    let broker = Broker::start_with(&["--max-subscription-backlog", "5"]);
    park(&broker, lasting("device", 600), "rare", 1);
    let mut device = Client::resume(&broker, "device");
    device.subscribe("busy", 1);
    device.leave();
    let topic = |number| if number < 7 { "rare" } else { "busy" };
    Client::connect(&broker, "p")
        .publish_all((0..20).map(|it| message(topic(it), it.to_string(), 1)));
    let mut device = Client::resume(&broker, "device");
    assert_eq!(device.take_texts(10), [numbers(2..7), numbers(15..20)].concat());
    device.assert_quiet();
}

#[test]
fn no_acknowledged_message_is_lost_or_reordered_by_repeated_crashes() {
    let mut broker = Broker::start();
    park(&broker, lasting("device", 600), "t/#", 1);
    let mut random = fastrand::Rng::with_seed(4);
    let (mut sent, mut received) = (0, 0);
    for _ in 0..8 {
        let fresh = sent..sent + random.usize(1..400);
        sent = fresh.end;
        let all = fresh.map(|number| message(&format!("t/{}", number % 3), number.to_string(), 1));
        Client::connect(&broker, "p").publish_all(all);
        let mut device = Client::resume(&broker, "device");
        let count = random.usize(..=sent - received);
        assert_eq!(device.take_texts(count), numbers(received..received + count));
        received += count;
        device.ping();
        RESTARTS[usize::from(random.u8(..4) > 0)](&mut broker);
    }
    let mut device = Client::resume(&broker, "device");
    assert_eq!(device.take_texts(sent - received), numbers(received..sent));
    device.assert_quiet();
}
