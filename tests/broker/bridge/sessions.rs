//! What an MQTT broker keeps and sends, with the test as that broker.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::rig::*;
use crate::harness::PATIENCE;

const SUBSCRIBE: u8 = 0x82;
const PINGREQ: u8 = 0xC0;

/// A broker with a bridge over MQTT 3.1.1 to a port of the test's.
struct Stage {
    near: Broker,
    api: Api,
    listener: TcpListener,
}

impl Stage {
    fn start(definition: Value) -> Self {
        let (near, listener) = (Broker::start(), TcpListener::bind("127.0.0.1:0").unwrap());
        let api = Api::of(&near);
        declare(&api, "small", json!({ "x-max-length": 1, "x-overflow": "reject-publish" }));
        api.put(BRIDGE, Over::Mqtt3.to(listener.local_addr().unwrap(), definition)).is(201);
        Self { near, api, listener }
    }

    fn accept(&self, has_session: bool) -> Client {
        let (socket, _) = self.listener.accept().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut bridge = Client::over(socket);
        bridge.frame().expect("a CONNECT");
        bridge.send_bytes(&[0x20, 2, has_session.into(), 0]);
        bridge
    }

    /// Accepts it, and grants the subscription that it must ask for.
    fn grant(&self, has_session: bool) -> Client {
        let mut bridge = self.accept(has_session);
        let subscribe = bridge.frame().unwrap();
        assert_eq!(subscribe[0], SUBSCRIBE);
        bridge.send_bytes(&[0x90, 3, subscribe[2], subscribe[3], 1]);
        bridge
    }
}

/// Its next packet that is no ping.
fn next(bridge: &mut Client) -> Option<Vec<u8>> {
    std::iter::from_fn(|| bridge.frame()).find(|frame| frame[0] != PINGREQ)
}

/// Sends a PUBLISH at QoS 1 to the topic `t`.
fn send(bridge: &mut Client, id: u8, payload: &[u8]) {
    let length = 5 + payload.len();
    let [a, b, c, d] = [0, 7, 14, 21].map(|shift| (length >> shift) as u8 & 127);
    bridge.send_bytes(&[0x32, a | 128, b | 128, c | 128, d, 0, 1, b't', 0, id]);
    bridge.send_bytes(payload);
}

#[test]
fn a_session_that_may_lack_the_subscriptions_gets_them_again() {
    let stage = Stage::start(json!({ "in": subjects("t") }));
    let first = stage.grant(false);
    await_status(&stage.api, "/connects", 1);
    drop(first);
    // This makes a new session, and ends before that has a subscription.
    assert_eq!(stage.accept(false).frame().unwrap()[0], SUBSCRIBE);
    stage.near.wait_for_log("has lost the bridge's session");
    let _third = stage.grant(true);
    await_status(&stage.api, "/connects", 2);
}

#[test]
fn a_message_at_qos_2_from_an_inherited_session_is_taken() {
    let stage = Stage::start(json!({ "in": subjects("t") }));
    let (mut reader, mut bridge) = (Client::subscriber(&stage.near, "t", 1), stage.grant(true));
    bridge.send_bytes(b"\x34\x06\0\x01t\0\x09a");
    assert_eq!(next(&mut bridge).unwrap(), [0x50, 2, 0, 9]);
    bridge.send_bytes(&[0x62, 2, 0, 9]);
    assert_eq!(next(&mut bridge).unwrap(), [0x70, 2, 0, 9]);
    assert_eq!(reader.take_texts(1), ["a"]);
}

#[test]
fn a_suback_that_leaves_out_a_filter_is_a_refusal() {
    let stage = Stage::start(json!({ "in": { "subjects": ["a", "b"] } }));
    let _bridge = stage.grant(false);
    stage.near.wait_for_log("leaves out some of the filters");
}

#[test]
fn a_message_too_large_for_this_broker_is_a_dead_letter_in_parts() {
    let stage = Stage::start(json!({ "in": subjects("t") }));
    let (mut reader, mut bridge) = (Client::subscriber(&stage.near, "t", 1), stage.grant(false));
    let mut large = vec![b'x'; 64 << 20];
    large.extend_from_slice(b"tail");
    send(&mut bridge, 1, &large);
    send(&mut bridge, 2, b"after");
    assert_eq!(next(&mut bridge).unwrap(), [0x40, 2, 0, 1]);
    assert_eq!(reader.take_texts(1), ["after"]);
    let dead = |field| stage.api.follow("/api/topics/%2F/bridge.b.dead/messages?truncate=4", field);
    assert_eq!(dead("payload"), json!(["xxxx", "tail"]));
    let properties = dead("properties");
    assert_eq!(
        [0_usize, 1].map(|it| properties[it]["headers"]["x-bridge-part"].clone()),
        ["1/2", "2/2"]
    );
}

#[test]
fn out_goes_on_while_in_has_no_room_and_in_loses_nothing() {
    let inward = json!({ "subjects": ["t"], "to_queue": "small" });
    let stage = Stage::start(json!({ "in": inward, "out": subjects("up") }));
    let mut bridge = stage.grant(false);
    send(&mut bridge, 1, b"fills the queue");
    assert_eq!(next(&mut bridge).unwrap(), [0x40, 2, 0, 1]);
    send(&mut bridge, 2, b"waits");
    send(&mut bridge, 3, &vec![b'x'; 17 << 20]);
    await_status(&stage.api, "/in/lag", 2);
    send(&mut bridge, 4, b"passed over");

    publish(&stage.near, "up", numbers(0..1));
    let sent = next(&mut bridge).unwrap();
    bridge.send_bytes(&[0x40, 2, sent[6], sent[7]]);
    await_status(&stage.api, "/out/forwarded", 1);

    wait_until("the queue has taken all", || {
        stage.api.delete("/api/queues/%2F/small/contents").is(204);
        stage.api.read(BRIDGE)["status"]["in"]["forwarded"] == 3
    });
    let rest = Vec::from_iter(std::iter::from_fn(|| next(&mut bridge)));
    assert_eq!(rest, [vec![0x40, 2, 0, 2], vec![0x40, 2, 0, 3], vec![0xE0, 0]]);
    drop(bridge);
    let mut bridge = stage.accept(true);
    send(&mut bridge, 4, b"passed over");
    stage.api.delete("/api/queues/%2F/small/contents").is(204);
    assert_eq!(next(&mut bridge).unwrap(), [0x40, 2, 0, 4]);
}
