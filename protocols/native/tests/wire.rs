//! The borrowed reader and writer against the generated code.

use braidmq_native::v1::{self, message::Delay, property::Value};
use braidmq_native::wire::{self, field::produce_request::MESSAGES};
use fastrand::Rng;
use prost::Message as _;

/// Mostly short, and sometimes around a size at which a length takes another byte.
fn length(random: &mut Rng) -> usize {
    match random.u32(..40) {
        0 => (1 << 14) - 40 + random.usize(..80),
        1..=3 => 100 + random.usize(..60),
        4..=20 => 0,
        _ => random.usize(..12),
    }
}

fn text(random: &mut Rng) -> String {
    (0..length(random)).map(|index| if index == 3 { 'é' } else { random.alphanumeric() }).collect()
}

fn number(random: &mut Rng) -> u64 {
    random.u64(..).checked_shr(random.u32(..=64)).unwrap_or(0)
}

fn generated(random: &mut Rng) -> v1::Message {
    let property = |random: &mut Rng| {
        let values = [
            Value::Text(text(random)),
            Value::Integer((number(random) as i64).wrapping_mul(random.i64(-1..=1))),
            Value::Real(random.f64()),
            Value::Boolean(random.bool()),
            Value::Binary(text(random).into()),
        ];
        v1::Property { name: text(random), value: values.get(random.usize(..6)).cloned() }
    };
    let delays =
        [Delay::DelayMs(number(random)), Delay::DeliverAtMs(number(random)), Delay::DelayLevel(0)];
    v1::Message {
        topic: text(random),
        body: text(random).into(),
        key: text(random),
        tag: text(random),
        subject: text(random),
        properties: (0..random.u32(..4)).map(|_| property(random)).collect(),
        ttl_ms: random.bool().then(|| number(random)),
        delay: delays.get(random.usize(..5)).copied(),
        content_type: text(random),
        content_encoding: text(random),
        reply_to: text(random),
        correlation_id: text(random).into(),
        message_id: text(random),
    }
}

/// Writes a borrowed message, and reads that with the generated code.
fn rewritten(message: wire::Message<'_>) -> v1::Message {
    let mut request = Vec::new();
    message.put(&mut request, MESSAGES);
    assert!(request.len() <= message.most_bytes());
    v1::ProduceRequest::decode(&request[..]).unwrap().messages.remove(0)
}

#[test]
fn generated_messages_survive_the_borrowed_reader_and_writer() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        let message = generated(&mut random);
        assert_eq!(rewritten(wire::Message::read(&message.encode_to_vec()).unwrap()), message);
    }
}

#[test]
fn damaged_bytes_are_refused_or_read_as_the_generated_code_reads_them() {
    let mut random = Rng::with_seed(2);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut encoded = generated(&mut random).encode_to_vec();
        for _ in 0..random.u32(1..3).min(encoded.len() as u32) {
            let at = random.usize(..encoded.len().min(200));
            encoded[at] = random.u8(..);
        }
        match wire::Message::read(&encoded) {
            // Encodings are compared, since a damaged float may not equal itself.
            Ok(read) => assert_eq!(
                rewritten(read).encode_to_vec(),
                v1::Message::decode(&encoded[..]).unwrap().encode_to_vec()
            ),
            Err(_) => refused += 1,
        }
    }
    assert!((300..2700).contains(&refused));
}

#[test]
fn receipts_agree_with_the_generated_code() {
    let mut random = Rng::with_seed(3);
    for _ in 0..1000 {
        let [sequence, id, due_ms] = std::array::from_fn(|_| number(&mut random));
        let receipt = v1::Receipt { sequence, id, outcome: random.i32(0..4), due_ms };
        let mut response = Vec::new();
        wire::put_receipt(&mut response, receipt);
        assert_eq!(v1::ProduceResponse::decode(&response[..]).unwrap().receipts, [receipt]);
        assert_eq!(wire::read_receipt(&receipt.encode_to_vec()), Ok(receipt));
    }
}
