//! Properties that hold for all input, tried on seeded samples.

use amq_protocol::types::DecimalValue;
use braidmq_amqp::limits::{LATEST_TIME_MS, LATEST_TIME_S};
use braidmq_model::*;
use fastrand::Rng;

use crate::frames::*;
use crate::rig::*;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..=most)];
    rng.fill(&mut bytes);
    bytes
}

/// Text that fits a short string, and may look like something that the broker made.
fn word(rng: &mut Rng) -> String {
    let start = pick(rng, &["", "", "", "amq.subject.", "amq.base64.", "$"]);
    let length = pick(rng, &[0, 1, 2, 5, 80]);
    (0..length)
        .fold(start.into(), |word: String, _| word + pick(rng, &["a", "w", "_", ".", "/", "€"]))
}

fn value(rng: &mut Rng, depth: u32) -> AMQPValue {
    match rng.u8(..if depth == 0 { 15 } else { 17 }) {
        0 => rng.bool().into(),
        1 => rng.i8(..).into(),
        2 => rng.u8(..).into(),
        3 => rng.i16(..).into(),
        4 => rng.u16(..).into(),
        5 => rng.i32(..).into(),
        6 => rng.u32(..).into(),
        7 => rng.i64(..).into(),
        8 => rng.f32().into(),
        9 => rng.f64().into(),
        10 => DecimalValue { scale: rng.u8(..), value: rng.u16(..).into() }.into(),
        11 => AMQPValue::Timestamp(rng.u64(..=LATEST_TIME_S)),
        12 => AMQPValue::Void,
        13 => AMQPValue::LongString(bytes(rng, 300).into()),
        14 => AMQPValue::ByteArray(bytes(rng, 300).into()),
        15 => array(&(0..rng.u8(..3)).map(|_| value(rng, depth - 1)).collect::<Vec<_>>()),
        _ => fields(rng, &[], depth - 1).into(),
    }
}

/// A table, some of whose names are out of `special`.
fn fields(rng: &mut Rng, special: &[&str], depth: u32) -> FieldTable {
    let mut table = FieldTable::default();
    for _ in 0..rng.u8(..5) {
        let name =
            special.get(rng.usize(..=special.len())).map_or_else(|| word(rng), |&it| it.into());
        table.insert(name.into(), value(rng, depth));
    }
    table
}

/// Headers that the broker reads and passes on as they are.
const KEPT: [&str; 4] = ["x-key", "x-tag", "x-correlation-id", "x-reply-to-topic"];

fn properties(rng: &mut Rng, special: &[&str]) -> AMQPProperties {
    (0..14).fold(plain(), |so_far, field| match field {
        _ if rng.bool() => so_far,
        0 => so_far.with_content_type(word(rng).into()),
        1 => so_far.with_content_encoding(word(rng).into()),
        2 => so_far.with_headers(fields(rng, special, 2)),
        3 => so_far.with_delivery_mode(rng.u8(..)),
        4 => so_far.with_priority(rng.u8(..)),
        5 => so_far.with_correlation_id(word(rng).into()),
        6 => so_far.with_reply_to(word(rng).into()),
        7 => so_far.with_expiration(rng.u32(..).to_string().into()),
        8 => so_far.with_message_id(word(rng).into()),
        9 => so_far.with_timestamp(rng.u64(..=LATEST_TIME_MS)),
        10 => so_far.with_type(word(rng).into()),
        11 => so_far.with_user_id("guest".into()),
        12 => so_far.with_app_id(word(rng).into()),
        _ => so_far.with_cluster_id(word(rng).into()),
    })
}

/// One step of a client that is careless but writes valid frames.
fn step(rng: &mut Rng) -> Vec<u8> {
    let special =
        ["x-message-ttl", "x-max-age", "x-retry", "x-stream-offset", "x-match", "CC", "x-delay"];
    let arguments = if rng.u8(..4) == 0 { fields(rng, &special, 1) } else { table(&[]) };
    let queue =
        pick(rng, &["q", "q", "", "amq.rabbitmq.reply-to", "amq.rabbitmq.reply-to.x"]).into();
    let (nowait, consumer_tag) = (rng.bool(), pick(rng, &["", "", "c"]).into());
    let method = match rng.u8(..20) {
        0 => method!(queue::Declare { queue, nowait, arguments }),
        1 => method!(queue::Bind { queue, nowait, arguments }),
        2 => method!(exchange::Declare { kind: "topic".into(), nowait, arguments }),
        3 => method!(basic::Consume { queue, consumer_tag, no_ack: true, nowait, arguments }),
        4 => method!(basic::Cancel { consumer_tag, nowait }),
        5 => method!(basic::Get { queue }),
        6 => method!(basic::Nack { delivery_tag: rng.u64(..), multiple: rng.bool() }),
        7 => method!(confirm::Select { nowait }),
        8 => pick(rng, &[method!(tx::Select), method!(tx::Commit)]),
        9 => return raw(8, 0, &[]),
        10..=12 => {
            return [method!(channel::Close), method!(channel::Open)].map(|it| on(1, it)).concat();
        }
        _ => {
            let most = pick(rng, &[10, 10, 9000]);
            return publish("x", &word(rng), properties(rng, &special), &bytes(rng, most));
        }
    };
    on(1, method)
}

/// A conversation, which for odd seeds has some bytes changed.
fn conversation(seed: u64, rng: &mut Rng) -> Vec<u8> {
    let mut steps = vec![handshake(0, 0, 0), on(1, method!(channel::Open))];
    steps.extend((0..20).map(|_| step(rng)));
    for _ in 0..seed % 2 * 2 {
        let step = &mut steps[rng.usize(..22)];
        let place = rng.usize(..step.len().min(100));
        step[place] = pick(rng, &[0, 1, 2, 3, 255, step[place] ^ 1, step[place].wrapping_add(7)]);
    }
    steps.concat()
}

/// What `pieces` lead to. The engine answers only when the connection waits for it.
fn outcome<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> (String, Vec<u8>, Vec<u8>) {
    let mut rig = Rig::new();
    for piece in pieces {
        rig.feed(piece);
        while rig.status() == Status::Paused {
            rig.answer();
        }
    }
    rig.turn(|connection, turn| connection.interrupt(Interruption::Lost, turn));
    rig.serve();
    assert!(!rig.farewell().is_empty());
    assert_eq!(rig.connection.partial_bytes(), 0);
    (format!("{:?}", rig.commands.list), rig.commands.messages, rig.output)
}

#[test]
fn any_split_of_any_input_gives_the_same_result() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let input = conversation(seed, &mut rng);
        let whole = outcome([&input[..]].into_iter());
        decode(&whole.2);
        let (mut rest, most) = (&input[..], pick(&mut rng, &[3, 50, 5000]));
        let pieces = std::iter::from_fn(|| {
            let length = rng.usize(1..=most).min(rest.len());
            rest.split_off(..length).filter(|piece| !piece.is_empty())
        });
        assert!(outcome(pieces) == whole, "seed {seed}");
    }
}

#[test]
fn what_an_amqp_client_sent_comes_out_byte_for_byte() {
    let mut rig = Rig::open().consuming();
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (key, sent, body) = (word(rng), properties(rng, &KEPT), bytes(rng, 100));
        let frames = publish("x", &key, sent.clone(), &body);
        let stored = rig.store(&frames);
        rig.handle(&stored, [delivery(&stored, Delivery::default())]);
        let content_frames = &frames[encode(&decode(&frames)[0]).len()..];
        assert!(rig.output.ends_with(content_frames), "seed {seed}: {sent:?}");
        let (consumer_tag, exchange, routing_key) = ("c".into(), "x".into(), key.into());
        let deliver = method!(basic::Deliver { consumer_tag, exchange, routing_key });
        assert_eq!(rig.written()[..1], methods([deliver]));
    }
}

/// A message of another protocol, with parts far larger than AMQP has room for.
fn foreign_message(rng: &mut Rng) -> Vec<u8> {
    use Key::*;
    let long = |rng: &mut Rng| word(rng).repeat(pick(rng, &[0, 1, 1, 2, 30, 250]));
    let (subject, sender, name) = (long(rng), long(rng), word(rng));
    let name = name.as_bytes();
    let envelope = Envelope {
        origin: pick(rng, &[Origin::Mqtt, Origin::Native, Origin::Broker]),
        address: pick(rng, &[Address::Subjects, Address::Exchange(name), Address::Topic(name)]),
        sender: sender.as_bytes(),
        ttl_ms: pick(rng, &[None, Some(0), Some(u64::MAX - 1)]),
        delay_ms: pick(rng, &[0, limits::DELAY_MS]),
        ..foreign(subject.as_bytes())
    };
    let mut out = Vec::new();
    let mut writer = MessageWriter::new(&mut out, &envelope);
    for _ in 0..rng.u8(..20) {
        let (name, words, data) = (long(rng), long(rng), bytes(rng, 400));
        let keys = [
            ContentType,
            ContentEncoding,
            ReplyQueue,
            ReplySubject,
            MessageId,
            Type,
            AppId,
            MessageKey,
            Tag,
        ];
        writer.property(match rng.u8(..6) {
            0 => Property::new(Correlation, Value::new(Kind::Binary, &data)),
            1 => Property::new(pick(rng, &[Priority, PayloadFormat]), Value::new(Kind::U8, &[1])),
            2 => Property::header(&name, Value::text(&words)),
            _ => Property::new(pick(rng, &keys), Value::text(&words)),
        });
    }
    writer.finish(&bytes(rng, 9000));
    out
}

#[test]
fn every_stored_message_converts_within_the_frame_limit() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let stored = match seed % 3 {
            0 => Rig::open().store(&publish("x", "k", properties(rng, &KEPT), &bytes(rng, 9000))),
            _ => foreign_message(rng),
        };
        let frame_max = pick(rng, &[4096, 131_072]);
        let mut rig = Rig::tuned(0, frame_max, 0).consuming();
        let details = Delivery { failures: rng.u8(..2), ..Delivery::default() };
        rig.handle(&stored, [delivery(&stored, details)]);
        let mut rest = &rig.output[..];
        while let Some(&[_, _, _, size @ ..]) = rest.first_chunk::<7>() {
            let frame_bytes = u32::from_be_bytes(size) + 8;
            assert!(frame_bytes <= frame_max, "seed {seed}");
            rest = &rest[frame_bytes as usize..];
        }
        assert_eq!(content(&rig.written()).1, Message::new(&stored).body(), "seed {seed}");
    }
}
