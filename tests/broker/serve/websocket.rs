//! MQTT over WebSocket.

use std::io::{Read, Write};
use std::net::TcpStream;

use mqtt_proto::v5::{Connect, LastWill, Packet, Subscribe};
use mqtt_proto::{Pid, QoS};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use crate::harness::Broker;
use crate::harness::mqtt::*;

fn start(more: &[&str]) -> Broker {
    Broker::start_with(&[&["--mqtt-ws", "127.0.0.1:0"], more].concat())
}

struct Page {
    websocket: WebSocket<TcpStream>,
    unread: Vec<u8>,
}

impl Page {
    fn upgrade(broker: &Broker, preamble: &[u8]) -> Self {
        let address = broker.address("mqtt-ws");
        let mut socket = socket(address);
        socket.write_all(preamble).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://{address}/mqtt").parse().unwrap());
        let request = request.with_sub_protocol("mqttv3.1").with_sub_protocol("mqtt");
        let (websocket, response) = tungstenite::client(request, socket).unwrap();
        assert_eq!(response.headers()["Sec-WebSocket-Protocol"], "mqtt");
        Self { websocket, unread: Vec::new() }
    }

    fn open(broker: &Broker, preamble: &[u8], connect: Connect) -> Self {
        let mut page = Self::upgrade(broker, preamble);
        page.send(&bytes(connect));
        assert!(matches!(page.receive(), Packet::Connack(it) if it.reason_code as u8 == 0));
        page
    }

    fn send(&mut self, bytes: &[u8]) {
        self.websocket.send(Message::binary(bytes.to_vec())).unwrap();
    }

    fn receive(&mut self) -> Packet {
        loop {
            if let Some(packet) = Packet::decode(&self.unread).unwrap() {
                self.unread.drain(..packet.encode_len().unwrap());
                return packet;
            }
            let Message::Binary(bytes) = self.websocket.read().unwrap() else { panic!("not data") };
            self.unread.extend_from_slice(&bytes);
        }
    }

    fn close_code(&mut self) -> CloseCode {
        let Ok(Message::Close(Some(frame))) = self.websocket.read() else { panic!("not closed") };
        frame.code
    }
}

/// The status of the answer to an upgrade request with these further headers.
fn status(broker: &Broker, headers: &str) -> u16 {
    let (mut socket, mut start) = (socket(broker.address("mqtt-ws")), [0; 12]);
    let request = format!(
        "GET /any/path HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{headers}\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// MQTT 5: 6.0.0-1, 6.0.0-4
#[test]
fn messages_of_any_size_pass_between_websocket_and_tcp() {
    let broker = start(&[]);
    let mut device = Client::subscriber(&broker, "down", 0);
    let mut page = Page::open(&broker, b"", clean("page"));
    let topics = vec![("up".try_into().unwrap(), options(0))];
    page.send(&bytes(Subscribe::new(Pid::default(), topics)));
    assert!(matches!(page.receive(), Packet::Suback(_)));
    for size in [0, 125, 70_000, 3_000_001] {
        let payload: Vec<_> = (0..size).map(|index| index as u8).collect();
        page.send(&bytes(message("down", &payload, 0)));
        assert!(device.take().payload == payload);
        device.publish("up", &payload, 0);
        assert!(matches!(page.receive(), Packet::Publish(it) if it.payload == payload));
    }
}

/// MQTT 5: 6.0.0-2
#[test]
fn packets_need_not_line_up_with_frames() {
    let broker = start(&[]);
    let mut device = Client::subscriber(&broker, "t", 0);
    let mut page = Page::open(&broker, b"", clean("page"));
    let stream: Vec<_> = numbers(0..30).iter().flat_map(|it| bytes(message("t", it, 0))).collect();
    stream[..100].chunks(3).for_each(|piece| page.send(piece));
    page.send(&stream[100..]);
    assert_eq!(device.take_texts(30), numbers(0..30));
}

#[test]
fn a_ping_is_answered_and_a_close_without_disconnect_leaves_the_will() {
    let broker = start(&[]);
    let mut watcher = Client::subscriber(&broker, "gone", 0);
    let will = LastWill::new(QoS::Level0, "gone".try_into().unwrap(), "page".into());
    let mut page = Page::open(&broker, b"", Connect { last_will: Some(will), ..clean("page") });
    page.websocket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(page.websocket.read().unwrap(), Message::Pong("there?".into()));
    page.websocket.close(None).unwrap();
    assert_eq!(page.close_code(), CloseCode::Normal);
    assert_eq!(text(&watcher.take()), "page");
}

/// MQTT 5: 6.0.0-1
#[test]
fn a_text_frame_or_a_bad_packet_closes_the_websocket() {
    let broker = start(&[]);
    let mut page = Page::open(&broker, b"", clean("page"));
    page.websocket.send(Message::text("hello")).unwrap();
    assert_eq!(page.close_code(), CloseCode::Unsupported);

    let mut page = Page::open(&broker, b"", clean("page"));
    page.send(b"\x30\xFF\xFF\xFF\x7F");
    assert!(matches!(page.receive(), Packet::Disconnect(it) if it.reason_code as u8 == 0x95));
    assert_eq!(page.close_code(), CloseCode::Normal);
}

/// MQTT 3.1.1: 6.0.0-1, 6.0.0-2, 6.0.0-4
#[test]
fn version_3_1_1_takes_binary_frames_of_any_cut_and_no_text() {
    let broker = start(&[]);
    let mut device = Client::subscriber(&broker, "t", 0);
    let mut page = Page::upgrade(&broker, b"");
    page.send(b"\x10\x0C\x00\x04MQ");
    page.send(b"TT\x04\x02\x00\x00\x00\x00\x30\x04\x00\x01t1\x30\x04\x00\x01t2");
    assert_eq!(page.websocket.read().unwrap(), Message::binary(&b"\x20\x02\x00\x00"[..]));
    assert_eq!(device.take_texts(2), ["1", "2"]);
    page.websocket.send(Message::text("hello")).unwrap();
    assert_eq!(page.close_code(), CloseCode::Unsupported);
}

#[test]
fn only_pages_of_listed_sites_get_in() {
    let broker = start(&["--mqtt-ws-origin", "https://app.example,http://localhost:3000"]);
    for (host, origin, expected) in [
        ("localhost:9001", "https://app.example", 101),
        ("localhost:9001", "http://localhost:3000", 101),
        ("localhost:9001", "http://localhost:9001", 101), // as Paho for Python sends
        ("localhost:9001", "http://localhost:3001", 403),
        ("localhost:9001", "http://app.example", 403),
        ("localhost:9001", "https://app.example.other.example", 403),
        ("localhost:9001", "null", 403),
        ("rebound.example:9001", "http://rebound.example:9001", 403),
    ] {
        let headers = format!("Sec-WebSocket-Protocol: mqtt\r\nHost: {host}\r\nOrigin: {origin}");
        assert_eq!(status(&broker, &headers), expected, "{origin}");
    }
}

#[test]
fn by_default_no_page_gets_in() {
    let headers =
        "Sec-WebSocket-Protocol: mqtt\r\nHost: localhost:9001\r\nOrigin: http://localhost";
    assert_eq!(status(&start(&[]), headers), 403);
}

/// MQTT 5: 6.0.0-3
/// MQTT 3.1.1: 6.0.0-3
#[test]
fn the_client_must_offer_an_mqtt_subprotocol() {
    let broker = start(&[]);
    assert_eq!(status(&broker, "Sec-WebSocket-Protocol: chat, mqtt"), 101);
    assert_eq!(status(&broker, "Sec-WebSocket-Protocol: mqttv3.1"), 101);
    assert_eq!(status(&broker, "Sec-WebSocket-Protocol: chat"), 400);
    assert_eq!(status(&broker, "Host: localhost"), 400);
}

#[test]
fn a_proxy_header_may_come_before_the_upgrade() {
    let broker = start(&["--proxy-protocol", "mqtt-ws"]);
    let connect = as_user("admin", &broker.admin_password(), clean("page"));
    let mut page = Page::open(&broker, super::proxy::VERSION_1, connect);
    page.send(&bytes(Packet::Pingreq));
    assert_eq!(page.receive(), Packet::Pingresp);
}
