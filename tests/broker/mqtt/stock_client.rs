//! Versions 3.1.1 and 5 through `rumqttc`.

use rumqttc::{Connection, Event, Incoming, LastWill, MqttOptions, QoS, v5};

use super::crash;
use crate::harness::mqtt::{Client, be_patient, numbers, text};
use crate::harness::{Broker, PATIENCE};

fn options(broker: &Broker, client_id: &str, clean_session: bool) -> MqttOptions {
    let mut options = MqttOptions::new(client_id, broker.mqtt.ip().to_string(), broker.mqtt.port());
    options.set_clean_session(clean_session);
    options
}

/// Runs the client until `pick` wants a packet.
fn until<T>(connection: &mut Connection, mut pick: impl FnMut(Incoming) -> Option<T>) -> T {
    be_patient(&mut connection.eventloop);
    loop {
        if let Event::Incoming(packet) = connection.recv_timeout(PATIENCE).unwrap().unwrap()
            && let Some(picked) = pick(packet)
        {
            return picked;
        }
    }
}

fn next_publish(connection: &mut Connection) -> rumqttc::Publish {
    until(connection, |packet| if let Incoming::Publish(it) = packet { Some(it) } else { None })
}

fn await_suback(connection: &mut Connection) {
    until(connection, |packet| matches!(packet, Incoming::SubAck(_)).then_some(()));
}

/// MQTT 3.1.1: 4.1.0-2, 4.6.0-5, 4.6.0-6, 7.0.0-2, 7.1.1-1
#[test]
fn version_3_1_1_carries_a_stream_in_order_at_every_qos() {
    let broker = Broker::start();
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let (client, mut connection) = rumqttc::Client::new(options(&broker, "c", true), 501);
        client.subscribe("t/+", qos).unwrap();
        numbers(0..500).into_iter().for_each(|it| client.publish("t/1", qos, false, it).unwrap());
        for payload in numbers(0..500) {
            let got = next_publish(&mut connection);
            assert_eq!((got.payload, got.qos), (payload.into(), qos));
        }
    }
}

/// MQTT 3.1.1: 3.1.2-4, 4.1.0-1
#[test]
fn version_3_1_1_has_lasting_sessions_and_wills() {
    let mut broker = Broker::start();
    let mut watcher = Client::subscriber(&broker, "gone", 1);
    let mut first = options(&broker, "device", false);
    first.set_last_will(LastWill::new("gone", "device", QoS::AtLeastOnce, false));
    let (client, mut connection) = rumqttc::Client::new(first, 1);
    client.subscribe("cmd", QoS::AtLeastOnce).unwrap();
    await_suback(&mut connection);
    drop(connection);
    assert_eq!(text(&watcher.take()), "device");
    watcher.publish("cmd", "reboot", 1);
    crash(&mut broker);

    let (_client, mut connection) = rumqttc::Client::new(options(&broker, "device", false), 1);
    assert!(matches!(until(&mut connection, Some), Incoming::ConnAck(it) if it.session_present));
    assert_eq!(next_publish(&mut connection).payload, "reboot");
}

/// MQTT 5: 4.2.0-1
#[test]
fn version_5_carries_a_request_with_its_properties() {
    use v5::mqttbytes::QoS::ExactlyOnce;
    use v5::mqttbytes::v5::PublishProperties;

    let broker = Broker::start();
    let mut options = v5::MqttOptions::new("c", broker.mqtt.ip().to_string(), broker.mqtt.port());
    options.set_connection_timeout(PATIENCE.as_secs());
    let (client, mut connection) = v5::Client::new(options, 2);
    let properties = PublishProperties {
        response_topic: Some("reply/c".into()),
        correlation_data: Some("42".into()),
        user_properties: vec![("unit".into(), "°C".into())],
        ..PublishProperties::default()
    };
    client.subscribe("ask", ExactlyOnce).unwrap();
    client
        .publish_with_properties("ask", ExactlyOnce, false, "how warm?", properties.clone())
        .unwrap();
    let got = loop {
        let event = connection.recv_timeout(PATIENCE).unwrap().unwrap();
        if let v5::Event::Incoming(v5::Incoming::Publish(publish)) = event {
            break publish;
        }
    };
    assert_eq!((got.payload, got.properties), ("how warm?".into(), Some(properties)));
}
