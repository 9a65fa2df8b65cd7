//! CONNECT, its answers, and Keep Alive.

use mqtt_proto::v5::{Connect, ConnectReasonCode, DisconnectReasonCode};

use super::let_pass;
use crate::harness::Broker;
use crate::harness::mqtt::*;

/// MQTT 5: 3.1.3-2, 3.1.3-6, 3.1.3-7, 3.2.2-16
#[test]
fn a_client_without_an_id_is_given_one_that_names_its_session() {
    let broker = Broker::start();
    let [first, second] = [(); 2].map(|()| Client::with(&broker, lasting("", 60)).connack);
    let client_id = first.properties.assigned_client_id.unwrap();
    assert_ne!(client_id, second.properties.assigned_client_id.unwrap());
    assert!(Client::resume(&broker, &client_id).connack.session_present);
}

/// MQTT 5: 3.1.4-5
#[test]
fn a_wrong_login_or_an_unknown_virtual_host_is_refused() {
    let broker = Broker::start();
    for (user, password, code) in [
        ("guest", "guest", ConnectReasonCode::Success),
        ("guest", "other", ConnectReasonCode::BadUserNameOrPassword),
        ("nowhere:guest", "guest", ConnectReasonCode::NotAuthorized),
    ] {
        let mut client = Client::over(socket(broker.mqtt));
        client.send(Connect {
            username: Some(user.into()),
            password: Some(password.into()),
            ..clean("c")
        });
        assert_eq!(answer!(client, Connack).reason_code, code);
    }
}

#[test]
fn packets_may_follow_the_connect_without_waiting_for_its_answer() {
    let broker = Broker::start();
    let mut subscriber = Client::subscriber(&broker, "t", 1);
    let mut client = Client::over(socket(broker.mqtt));
    client.send_bytes(&[bytes(clean("hasty")), bytes(message("t", "last words", 0))].concat());
    drop(client);
    assert_eq!(text(&subscriber.take()), "last words");
}

#[test]
fn response_information_is_a_topic_that_works() {
    let broker = Broker::start();
    let mut connect = clean("asker");
    connect.properties.request_response_info = Some(true);
    let mut client = Client::with(&broker, connect);
    let topic = client.connack.properties.response_info.clone().unwrap();
    client.subscribe(&topic, 1);
    Client::connect(&broker, "p").publish(&topic, "answer", 1);
    assert_eq!(text(&client.take()), "answer");
}

/// MQTT 5: 3.2.2-22, 3.12.4-1
#[test]
fn pings_keep_a_connection_and_silence_ends_it() {
    let broker = Broker::start();
    let mut client = Client::with(&broker, Connect { keep_alive: 2, ..clean("c") });
    for _ in 0..8 {
        let_pass(500);
        client.ping();
    }
    client.assert_dismissed(DisconnectReasonCode::KeepAliveTimeout);
}

#[test]
fn the_server_keep_alive_is_announced_and_enforced() {
    let broker = Broker::start_with(&["--max-keep-alive", "1"]);
    let client = Client::with(&broker, Connect { keep_alive: 600, ..clean("c") });
    assert_eq!(client.connack.properties.server_keep_alive, Some(1));
    client.assert_dismissed(DisconnectReasonCode::KeepAliveTimeout);
}

#[test]
fn a_client_of_version_3_1_meets_one_of_version_5() {
    let broker = Broker::start();
    let mut old = Client::over(socket(broker.mqtt));
    old.send_bytes(b"\x10\x11\x00\x06MQIsdp\x03\x02\x00\x00\x00\x03old");
    assert_eq!(old.frame().unwrap(), b"\x20\x02\x00\x00");
    old.send_bytes(b"\x82\x06\x00\x01\x00\x01t\x00");
    assert_eq!(old.frame().unwrap(), b"\x90\x03\x00\x01\x00");

    let mut new = Client::subscriber(&broker, "u", 1);
    let mut publish = message("t", "hi", 1);
    publish.properties.user_properties = vec![property("left", "out")];
    new.publish_with(publish);
    assert_eq!(old.frame().unwrap(), b"\x30\x05\x00\x01thi");
    old.send_bytes(b"\x32\x07\x00\x01u\x00\x09ho");
    assert_eq!(old.frame().unwrap(), b"\x40\x02\x00\x09");
    assert_eq!(text(&new.take()), "ho");
}
