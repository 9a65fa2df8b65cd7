//! The PROXY protocol.

use std::io::{Read, Write};

use crate::harness::Broker;
use crate::harness::mqtt::*;

pub const VERSION_1: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 1883\r\n";
const VERSION_2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x10\
                           \xC0\x00\x02\x01\xC0\x00\x02\x02\xC3\x50\x07\x5B\x04\x00\x01\x00";
const HEALTH_CHECK: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\x00\x00\x00";

#[test]
fn both_versions_are_read_however_they_are_cut() {
    let broker = Broker::start_with(&["--proxy-protocol", "mqtt"]);
    let connect = bytes(as_user("admin", &broker.admin_password(), clean("c")));
    for header in [VERSION_1, b"PROXY UNKNOWN\r\n", VERSION_2, HEALTH_CHECK] {
        for piece_bytes in [1, 7, 1000] {
            let mut client = Client::over(socket(broker.mqtt));
            for piece in [header, &connect].concat().chunks(piece_bytes) {
                client.send_bytes(piece);
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            assert_eq!(answer!(client, Connack).reason_code as u8, 0);
        }
    }
}

#[test]
fn a_listener_that_asks_for_the_header_closes_without_a_valid_one() {
    let broker = Broker::start_with(&["--proxy-protocol", "mqtt"]);
    for header in [&b""[..], b"PROXY TCP4 here there 1 2\r\n", &[b'P'; 200]] {
        let mut client = Client::over(socket(broker.mqtt));
        client.send_bytes(&[header, &bytes(clean("c"))].concat());
        assert_eq!(client.frame(), None);
    }
}

#[test]
fn only_the_listeners_that_ask_take_the_header() {
    let broker = Broker::start_with(&["--proxy-protocol", "amqp"]);
    let (mut amqp, mut start) = (socket(broker.amqp), [0; 11]);
    amqp.write_all(&[VERSION_1, b"AMQP\x00\x00\x09\x01"].concat()).unwrap();
    amqp.read_exact(&mut start).unwrap();
    assert_eq!(start[7..], [0, 10, 0, 10], "connection.start");

    let mut client = Client::over(socket(broker.mqtt));
    client.send_bytes(&[VERSION_1, &bytes(clean("c"))].concat());
    assert_eq!(client.frame(), None);
    Client::with(&broker, as_user("admin", &broker.admin_password(), clean("c"))).ping();
}
