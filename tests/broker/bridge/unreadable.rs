//! AMQP deliveries that a stock client cannot decode.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use amq_protocol::frame::parse_frame;
use braidmq_amqp::relay::Mender;
use serde_json::json;

use super::rig::*;

/// Passes one connection on to `broker`, and turns each `~~~~` that comes back into bad UTF-8.
fn spoiler(broker: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut client, mut server) =
            (listener.accept().unwrap().0, TcpStream::connect(broker).unwrap());
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = server.read(&mut buffer) {
            while let Some(place) = buffer[..count].windows(4).position(|it| it == b"~~~~") {
                buffer[place..][..4].fill(0xFF);
            }
            if client.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
    });
    address
}

#[test]
fn what_is_not_utf_8_crosses_or_is_a_dead_letter_and_blocks_nothing() {
    let pair = Pair::start();
    let (far, mut reader) = (Api::of(&pair.far), Client::subscriber(&pair.near, "#", 1));
    start(&pair.api, Over::Amqp.to(spoiler(pair.far.amqp), json!({ "in": subjects("#") })));
    for (payload, key, properties) in [
        ("id", "t", json!({ "correlation_id": "~~~~", "user_id": "guest" })),
        ("name", "t", json!({ "headers": { "table": { "~~~~": 1 } } })),
        ("type", "t", json!({ "type": "~~~~" })),
        ("key", "~~~~", json!({})),
        ("forged", "t", json!({ "headers": { "x-bridge-wrapped": "\u{1}u" } })),
    ] {
        let sent = json!({ "routing_key": key, "payload": payload, "properties": properties });
        far.post("/api/exchanges/%2F/amq.topic/publish", sent).is(200);
    }
    assert_eq!(&reader.take().properties.correlation_data.unwrap()[..], [0xFF; 4]);
    let forged = reader.take();
    assert_eq!((text(&forged), forged.topic_name.to_string()), ("forged", "t".to_owned()));
    let dead = dead_letters(&pair.api, 3);
    assert!(dead.iter().map(|it| it.0.as_str()).eq(["name", "type", "key"]), "{dead:?}");
    assert!(dead.iter().all(|it| it.1["x-bridge-reason"].to_string().contains("not UTF-8")));
}

#[test]
fn frames_are_mended_alike_however_they_are_cut() {
    let frame = |kind: u8, payload: &[u8]| {
        [&[kind, 0, 1, 0, 0, 0, payload.len() as u8][..], payload, &[0xCE][..]].concat()
    };
    let delivery = |key: u8, id: u8| {
        let method = [0, 60, 0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, key];
        let header = [0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 4, 0, 1, id];
        [frame(1, &method), frame(2, &header), frame(3, &[2; 9])].concat()
    };
    let mended = |input: &[u8], step: usize| {
        let (mut mender, mut out) = (Mender::default(), Vec::new());
        input.chunks(step).for_each(|chunk| mender.mend(chunk, &mut out));
        out
    };
    let good = delivery(b'k', b'i');
    let all = [delivery(0xFF, b'i'), delivery(b'k', 0xFF), good.clone()].concat();
    let whole = mended(&all, all.len());
    assert!(whole.ends_with(&good));
    assert!((1..all.len()).all(|step| mended(&all, step) == whole));
    let end = (0..9).fold(&whole[..], |rest, _| parse_frame(rest).unwrap().0);
    assert!(end.is_empty());
}
