//! Wills.

use std::time::{Duration, Instant};

use braidmq::engine::limits::WILL_GRACE_MS;
use mqtt_proto::QoS;
use mqtt_proto::v5::DisconnectReasonCode::*;
use mqtt_proto::v5::*;

use super::{RESTARTS, crash, let_pass, park};
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// Adds a will to `gone`, whose payload is the client id.
fn with_will(connect: Connect, delay_s: u32) -> Connect {
    let payload = connect.client_id.as_bytes().to_vec().into();
    let mut will = LastWill::new(QoS::Level1, "gone".try_into().unwrap(), payload);
    will.properties.delay_interval = Some(delay_s);
    Connect { last_will: Some(will), ..connect }
}

/// MQTT 5: 3.1.2-8, 3.1.2-10, 3.1.2-14, 3.1.2-22, 3.14.4-3
#[test]
fn every_end_but_a_normal_disconnect_publishes_the_will() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 1);
    let connect = |client_id| Client::with(&broker, with_will(clean(client_id), 0));
    connect("polite").leave();
    drop(connect("lost"));
    assert_eq!(text(&watcher.take()), "lost");
    connect("asked").leave_with(Disconnect::new(DisconnectWithWillMessage));
    assert_eq!(text(&watcher.take()), "asked");
    connect("faulty").send_bytes(b"\x00\x00");
    assert_eq!(text(&watcher.take()), "faulty");
    let _silent = Client::with(&broker, with_will(Connect { keep_alive: 1, ..clean("silent") }, 0));
    assert_eq!(text(&watcher.take()), "silent");
    watcher.assert_quiet();
    Client::subscriber(&broker, "gone", 1).assert_quiet();
}

/// MQTT 5: 3.1.2-9, 3.1.2-15, 3.1.3-10
#[test]
fn a_will_keeps_its_qos_retain_flag_and_properties() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 2);
    let properties = WillProperties {
        delay_interval: None,
        payload_is_utf8: Some(true),
        message_expiry_interval: Some(600),
        content_type: Some("text/plain".into()),
        response_topic: Some("reply".try_into().unwrap()),
        correlation_data: Some("7".into()),
        user_properties: vec![property("a", "1"), property("a", "2")],
    };
    let will = LastWill::new(QoS::Level2, "gone".try_into().unwrap(), "bye".into());
    let last_will = Some(LastWill { retain: true, properties: properties.clone(), ..will });
    drop(Client::with(&broker, Connect { last_will, ..clean("device") }));
    for got in [watcher.take(), Client::subscriber(&broker, "gone", 2).take()] {
        assert_eq!((text(&got), qos(&got)), ("bye", 2));
        let got = got.properties;
        assert!((500..=600).contains(&got.message_expiry_interval.unwrap()));
        assert_eq!(
            (got.payload_is_utf8, &got.content_type),
            (Some(true), &properties.content_type)
        );
        assert_eq!(got.response_topic, properties.response_topic);
        assert_eq!(got.correlation_data, properties.correlation_data);
        assert_eq!(got.user_properties, properties.user_properties);
    }
}

#[test]
fn a_takeover_publishes_the_will_unless_it_is_delayed_and_the_session_goes_on() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 1);
    for (client_id, delay_s, clean_start) in
        [("spared", 600, false), ("prompt", 0, false), ("ended", 600, true)]
    {
        let old = Client::with(&broker, with_will(lasting(client_id, 600), delay_s));
        Client::with(&broker, Connect { clean_start, ..lasting(client_id, 0) }).leave();
        old.assert_dismissed(SessionTakenOver);
    }
    assert_eq!(watcher.take_texts(2), ["prompt", "ended"]);
    watcher.assert_quiet();
}

/// MQTT 5: 3.1.2-8, 3.1.3-9
#[test]
fn a_delayed_will_waits_and_a_return_withdraws_it() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 1);
    drop(Client::with(&broker, with_will(lasting("back", 600), 2)));
    let _back = Client::resume(&broker, "back");
    let began = Instant::now();
    drop(Client::with(&broker, with_will(lasting("away", 600), 2)));
    assert_eq!(text(&watcher.take()), "away");
    assert!(began.elapsed() >= Duration::from_millis(1_900));
    watcher.assert_quiet();
}

/// MQTT 5: 3.1.2-8
#[test]
fn the_end_of_the_session_cuts_the_delay_short() {
    let broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 1);
    for expiry_s in [0, 1] {
        drop(Client::with(&broker, with_will(lasting("device", expiry_s), 600)));
        assert_eq!(text(&watcher.take()), "device");
    }
}

/// MQTT 5: 3.1.2-7, 3.1.2-10
#[test]
fn a_delayed_will_is_published_once_across_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        park(&broker, lasting("watcher", 600), "gone", 1);
        let device = Client::with(&broker, with_will(lasting("device", 600), 2));
        device.leave_with(Disconnect::new(DisconnectWithWillMessage));
        restart(&mut broker);
        let mut watcher = Client::resume(&broker, "watcher");
        assert_eq!(text(&watcher.take()), "device");
        watcher.ping();
        restart(&mut broker);
        let_pass(300);
        Client::resume(&broker, "watcher").assert_quiet();
    }
}

#[test]
fn after_a_stop_or_a_crash_only_the_devices_that_stay_away_get_their_wills_published() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let connects = [lasting("back", 600), lasting("away", 600), clean("hasty"), clean("clean")];
        let _devices = connects.map(|connect| Client::with(&broker, with_will(connect, 0)));
        Client::with(&broker, with_will(lasting("left", 600), 0)).leave();
        park(&broker, lasting("watcher", 600), "gone", 1);
        restart(&mut broker);
        let _back = [Client::resume(&broker, "back"), Client::connect(&broker, "hasty")];
        let mut watcher = Client::resume(&broker, "watcher");
        let mut got = watcher.take_texts(2);
        got.sort();
        assert_eq!(got, ["away", "clean"]);
        watcher.assert_quiet();
    }
}

#[test]
fn the_time_to_return_does_not_run_while_the_broker_is_down() {
    let mut broker = Broker::start();
    park(&broker, lasting("watcher", 600), "gone", 1);
    let _device = Client::with(&broker, with_will(lasting("device", 600), 0));
    crash(&mut broker);
    broker.stop();
    let_pass(WILL_GRACE_MS + 500);
    broker.restart();
    let _back = Client::resume(&broker, "device");
    Client::resume(&broker, "watcher").assert_quiet();
}
