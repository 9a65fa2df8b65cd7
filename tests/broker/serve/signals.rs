//! Stopping.

use mqtt_proto::v5::DisconnectReasonCode::ServerShuttingDown;
use mqtt_proto::v5::Publish;
use mqtt_proto::{Pid, QosPid};
use rustix::process::Signal;

use crate::harness::Broker;
use crate::harness::mqtt::*;

#[test]
fn both_signals_tell_the_clients_and_exit_with_zero() {
    for (signal, cores) in [(Signal::INT, "1"), (Signal::TERM, "1"), (Signal::INT, "3")] {
        let mut broker = Broker::start_with(&["--cores", cores]);
        let client = Client::connect(&broker, "c");
        let _silent = [broker.mqtt, broker.amqp, broker.native, broker.http].map(socket);
        assert_eq!(broker.signal(signal).code(), Some(0));
        client.assert_dismissed(ServerShuttingDown);
    }
}

#[test]
fn what_was_acknowledged_before_a_signal_is_there_after_it() {
    let mut broker = Broker::start();
    let mut device = Client::resume(&broker, "device");
    device.subscribe("t", 1);
    device.leave();
    let mut publisher = Client::connect(&broker, "p");
    let payloads = numbers(0..5_000);
    let all = (1..).zip(&payloads).flat_map(|(id, payload)| {
        let qos_pid = QosPid::Level1(Pid::try_from(id).unwrap());
        bytes(Publish { qos_pid, ..message("t", payload, 1) })
    });
    publisher.send_bytes(&all.collect::<Vec<_>>());
    answer!(publisher, Puback);
    broker.stop();
    let answers = std::iter::from_fn(|| publisher.frame());
    let acknowledged = 1 + answers.filter(|frame| frame[0] == 0x40).count();
    broker.restart();
    assert_eq!(
        Client::resume(&broker, "device").take_texts(acknowledged),
        payloads[..acknowledged]
    );
}

#[test]
fn a_client_that_does_not_read_cannot_keep_the_broker_from_stopping() {
    let mut broker = Broker::start();
    let _deaf = Client::subscriber(&broker, "t", 0);
    let mut publisher = Client::connect(&broker, "p");
    (0..20).for_each(|_| publisher.publish("t", vec![0; 1 << 20], 0));
    assert_eq!(broker.signal(Signal::TERM).code(), Some(0));
}

#[test]
fn a_hangup_does_not_end_a_broker_without_tls() {
    let mut broker = Broker::start();
    broker.notify(Signal::HUP);
    assert_serves(&broker);
    broker.stop();
}

#[test]
fn the_same_ports_can_be_used_again_at_once() {
    let mut broker = Broker::start();
    let _client = Client::connect(&broker, "c");
    broker.stop();
    assert_serves(&Broker::start_with(&["--mqtt", &broker.mqtt.to_string()]));
}
