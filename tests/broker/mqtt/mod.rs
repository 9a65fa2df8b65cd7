//! MQTT, from the socket to the disk and back.

mod connecting;
mod crowds;
mod delivery;
mod exactly_once;
mod expiry;
mod options;
mod retained;
mod sessions;
mod shared;
mod stock_client;
mod system;
mod version_3_1_1;
mod wills;

use std::time::Duration;

use mqtt_proto::v5::Connect;

use crate::harness::Broker;
use crate::harness::mqtt::Client;

/// The two ways to go down and come back: from a checkpoint, and from the log.
const RESTARTS: [fn(&mut Broker); 2] = [Broker::restart, crash];

fn crash(broker: &mut Broker) {
    broker.kill();
    broker.restart();
}

/// Leaves a session behind that has subscribed to `filter`.
fn park(broker: &Broker, connect: Connect, filter: &str, qos: u8) {
    let mut client = Client::with(broker, connect);
    client.subscribe(filter, qos);
    client.leave();
}

fn with_receive_maximum(mut connect: Connect, count: u16) -> Connect {
    connect.properties.receive_max = Some(count);
    connect
}

/// Lets a time pass that the protocol counts.
fn let_pass(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}
