//! The expiry of sessions and of messages.

use mqtt_proto::v5::{Disconnect, Publish, Pubrel};

use super::{RESTARTS, let_pass, park, with_receive_maximum};
use crate::harness::Broker;
use crate::harness::mqtt::*;

fn expiring(mut publish: Publish, seconds: u32) -> Publish {
    publish.properties.message_expiry_interval = Some(seconds);
    publish
}

fn is_present(broker: &Broker, client_id: &str) -> bool {
    Client::resume(broker, client_id).connack.session_present
}

/// MQTT 5: 4.1.0-1, 4.1.0-2
#[test]
fn a_session_expires_only_while_it_is_offline() {
    let broker = Broker::start();
    park(&broker, lasting("away", 1), "t", 1);
    park(&broker, lasting("back", 1), "t", 1);
    let _back = Client::with(&broker, lasting("back", 1));
    let_pass(2_000);
    assert_eq!(["away", "back"].map(|it| is_present(&broker, it)), [false, true]);
}

#[test]
fn a_restart_does_not_forget_when_sessions_expire() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("short", 2), "t", 1);
        park(&broker, lasting("long", 600), "t", 1);
        let _connected = Client::with(&broker, lasting("connected", 2));
        restart(&mut broker);
        let_pass(3_000);
        let present = ["short", "long", "connected"].map(|it| is_present(&broker, it));
        assert_eq!(present, [false, true, false]);
    }
}

#[test]
fn a_disconnect_may_change_the_expiry() {
    let broker = Broker::start();
    for (client_id, first_s, last_s) in [("ended", 600, 0), ("extended", 1, 600)] {
        let mut disconnect = Disconnect::new_normal();
        disconnect.properties.session_expiry_interval = Some(last_s);
        Client::with(&broker, lasting(client_id, first_s)).leave_with(disconnect);
    }
    let_pass(2_000);
    assert_eq!(["ended", "extended"].map(|it| is_present(&broker, it)), [false, true]);
}

#[test]
fn the_longest_session_expiry_is_announced_and_enforced() {
    let broker = Broker::start_with(&["--max-session-expiry", "1"]);
    let client = Client::with(&broker, lasting("device", u32::MAX));
    assert_eq!(client.connack.properties.session_expiry_interval, Some(1));
    let mut disconnect = Disconnect::new_normal();
    disconnect.properties.session_expiry_interval = Some(600);
    client.leave_with(disconnect);
    let_pass(2_000);
    assert!(!is_present(&broker, "device"));
}

/// MQTT 5: 3.3.2-5, 3.3.2-6
#[test]
fn a_message_that_expires_behind_a_full_window_is_not_sent() {
    let broker = Broker::start();
    let mut device = Client::with(&broker, with_receive_maximum(clean("device"), 1));
    device.subscribe("t", 1);
    let all = [("first", 600), ("second", 1), ("third", 600)];
    device.publish_all(all.map(|(payload, seconds)| expiring(message("t", payload, 1), seconds)));
    let first = device.hold();
    let_pass(2_100);
    device.acknowledge(&first);
    let third = device.take();
    assert_eq!([text(&first), text(&third)], ["first", "third"]);
    assert!((500..=598).contains(&third.properties.message_expiry_interval.unwrap()));
}

#[test]
fn queued_and_retained_messages_expire_across_a_restart() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("device", 600), "#", 1);
        let all = [("short", 1), ("long", 600)];
        let all = all.map(|(topic, seconds)| expiring(retained(topic, topic, 1), seconds));
        Client::connect(&broker, "p").publish_all(all);
        restart(&mut broker);
        let_pass(2_100);
        for mut client in [Client::resume(&broker, "device"), Client::subscriber(&broker, "#", 1)] {
            let got = client.take();
            assert_eq!(text(&got), "long");
            assert!((500..=598).contains(&got.properties.message_expiry_interval.unwrap()));
            client.assert_quiet();
        }
    }
}

/// MQTT 5: 4.3.3-7, 4.3.3-13
#[test]
fn expiry_does_not_end_a_qos_2_exchange_that_has_begun() {
    let broker = Broker::start();
    let mut device = Client::resume(&broker, "device");
    device.subscribe("t", 2);
    let mut publisher = Client::connect(&broker, "p");
    publisher.send(expiring(message("t", "begun", 2), 2));
    let (id, first) = (answer!(publisher, Pubrec).pid, device.hold());
    drop(device);
    let_pass(2_500);
    publisher.send(Pubrel::new_success(id));
    assert_eq!(answer!(publisher, Pubcomp).pid, id);
    let again = Client::resume(&broker, "device").take();
    assert_eq!((text(&again), again.qos_pid, again.dup), ("begun", first.qos_pid, true));
}
