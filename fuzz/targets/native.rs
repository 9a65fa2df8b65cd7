//! Our protobuf reader. The same bytes are offered as each thing that it reads. What it takes,
//! `prost` reads the same way; what a produce stream accepts can be delivered; and a consume stream
//! settles no lease that it does not hold.

use std::collections::BTreeSet;

use braidmq_model::{Command, Commands, ConnectionId, Delivery, Message, Turn};
use braidmq_native::service::{Conversation, Member, Producer};
use braidmq_native::v1::{self, message::Delay, property::Value};
use braidmq_native::wire::{self, field::produce_request::MESSAGES};
use braidmq_rig::{Transcript, mqtt};
use fastrand::Rng;
use prost::Message as _;

use crate::crossing;

const LEASES: u64 = 12;

pub fn turn<T>(act: impl FnOnce(&mut Turn<'_>) -> T) -> (T, Transcript) {
    let mut made = Transcript { commands: Commands::default(), output: Vec::new() };
    let (commands, output, connection) =
        (&mut made.commands, &mut made.output, ConnectionId::new(0, 0));
    (act(&mut Turn { now: mqtt::START, connection, commands, output }), made)
}

fn any_message(rng: &mut Rng) -> v1::Message {
    let text = |rng: &mut Rng| match rng.bool() {
        true => mqtt::samples::word(rng),
        false => rng.choice(["", "", "$queue/q", "$SYS/x"]).unwrap().into(),
    };
    let property = |rng: &mut Rng| {
        let name = rng.choice(["a", "x-mqtt-qos", "x-mqtt-retain", "x-mqtt-client-id", "x-death"]);
        let values = [
            Value::Text(text(rng)),
            Value::Integer(1),
            Value::Real(rng.f64()),
            Value::Boolean(true),
            Value::Binary(text(rng).into()),
        ];
        v1::Property { name: name.unwrap().into(), value: rng.choice(values) }
    };
    let delays = [Delay::DelayMs(5), Delay::DeliverAtMs(2_000_000), Delay::DelayLevel(3)];
    v1::Message {
        topic: text(rng),
        body: text(rng).into(),
        key: text(rng),
        tag: text(rng),
        subject: text(rng),
        properties: (0..rng.u8(..3)).map(|_| property(rng)).collect(),
        ttl_ms: rng.bool().then_some(9),
        delay: rng.choice(delays).filter(|_| rng.bool()),
        content_type: text(rng),
        content_encoding: text(rng),
        reply_to: text(rng),
        correlation_id: text(rng).into(),
        message_id: text(rng),
    }
}

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let message = any_message(rng);
    let leases = |rng: &mut Rng| vec![v1::Leases { first: rng.u64(1..9), last: rng.u64(..20) }];
    match rng.u8(..6) {
        0 => message.encode_to_vec(),
        1 => {
            v1::Delivery { lease: 1, message: Some(message), ..Default::default() }.encode_to_vec()
        }
        2 => {
            let (retry, reject, acknowledge) = (leases(rng), leases(rng), leases(rng));
            v1::ConsumeRequest { retry, reject, acknowledge, ..Default::default() }.encode_to_vec()
        }
        _ => v1::ProduceRequest {
            open: rng.bool().then(|| v1::Open { producer_id: "p".into(), ..Default::default() }),
            first_sequence: 1,
            transactions: Vec::from_iter(rng.bool().then(|| v1::Transaction {
                id: "t".into(),
                messages: vec![any_message(rng)],
                acknowledge: vec![v1::Consumed::default()],
                ..Default::default()
            })),
            messages: vec![message],
            decisions: vec![v1::Decision { id: "t".into(), commit: true }],
        }
        .encode_to_vec(),
    }
}

pub fn check(input: &[u8]) {
    check_message(input);
    check_answers(input);
    check_producer(input);
    check_member(input);
}

fn check_message(encoded: &[u8]) {
    let Ok(message) = wire::Message::read(encoded) else { return };
    let mut request = Vec::new();
    message.put(&mut request, MESSAGES);
    assert!(request.len() <= message.most_bytes());
    let ours = v1::ProduceRequest::decode(&request[..]).unwrap().messages.remove(0);
    // Encodings are compared, since a float may not equal itself.
    assert_eq!(ours.encode_to_vec(), v1::Message::decode(encoded).unwrap().encode_to_vec());
}

/// What the SDK reads of a broker's responses.
fn check_answers(encoded: &[u8]) {
    if let Ok(receipt) = wire::read_receipt(encoded) {
        assert_eq!(receipt, v1::Receipt::decode(encoded).unwrap());
    }
    if let Ok(ours) = wire::Delivery::read(encoded)
        && wire::Message::read(ours.message).is_ok()
    {
        let v1::Delivery { lease, id, queue, offset, failures, redelivered, time_ms, .. } =
            v1::Delivery::decode(encoded).unwrap();
        let theirs =
            wire::Delivery { lease, id, queue, offset, failures, redelivered, time_ms, ..ours };
        assert_eq!(ours, theirs);
    }
}

fn check_producer(encoded: &[u8]) {
    let (result, Transcript { commands, .. }) =
        turn(|turn| Producer::default().receive(encoded, turn));
    crossing::check(&commands);
    if result.is_ok() {
        let request = v1::ProduceRequest::decode(encoded).unwrap();
        let staged = request.transactions.iter().flat_map(|transaction| &transaction.messages);
        let stored = commands.list.iter().filter_map(|(_, command)| match command {
            Command::Publish(it) => {
                Some(&commands.messages[it.start as usize..][..it.length as usize])
            }
            _ => None,
        });
        let sent = request.messages.iter().chain(staged).map(|message| &message.body[..]);
        assert!(stored.map(|bytes| Message::new(bytes).body()).eq(sent));
    }
}

fn check_member(encoded: &[u8]) {
    let join = v1::ConsumeRequest { join: Some(v1::Join::default()), ..Default::default() };
    let stored = mqtt::message(mqtt::foreign(b"s"), &[], b"");
    let (_, Transcript { commands, .. }) = turn(|turn| {
        let mut member = Member::default();
        member.receive(&join.encode_to_vec(), turn).unwrap();
        for tag in 1..=LEASES {
            let (events, event) =
                mqtt::batch(&stored, Delivery { tag, ..Delivery::default() }, &[]);
            member.handle(&event, &events, turn).unwrap();
        }
        member.receive(encoded, turn)
    });
    let mut held = BTreeSet::from_iter(1..=LEASES);
    for (_, command) in &commands.list {
        if let Command::Settle(settle) = command {
            assert!(held.remove(&settle.tag), "{settle:?} is not held");
            held.retain(|&tag| !settle.multiple || tag > settle.tag);
        }
    }
}
