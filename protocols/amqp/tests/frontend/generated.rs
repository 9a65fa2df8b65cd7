//! Properties that hold for all input, tried on seeded samples.

use braidmq_model::*;
use braidmq_rig::amqp::samples::*;
use fastrand::Rng;

use crate::frames::*;
use crate::rig::*;

#[test]
fn any_split_of_any_input_gives_the_same_result() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let input = conversation(seed, &mut rng);
        let whole = outcome([&input[..]]);
        decode(&whole.output);
        let (mut rest, most) = (&input[..], pick(&mut rng, &[3, 50, 5000]));
        let pieces = std::iter::from_fn(|| {
            let length = rng.usize(1..=most).min(rest.len());
            rest.split_off(..length).filter(|piece| !piece.is_empty())
        });
        assert!(outcome(pieces) == whole, "seed {seed}");
    }
}

#[test]
fn a_run_of_publishes_is_stored_as_each_would_be_alone() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (keys, kinds) = ([word(rng), word(rng)], [(); 2].map(|()| properties(rng, &KEPT)));
        let mut choice = [0, 0];
        let sent = [(); 12].map(|()| {
            choice = choice.map(|last| if rng.u8(..3) == 0 { 1 - last } else { last });
            publish("x", &keys[choice[0]], kinds[choice[1]].clone(), &bytes(rng, 100))
        });
        let (mut alone, mut together) = (Rig::open(), Rig::open());
        together.feed(&sent.concat());
        let commands = together.take_commands();
        assert_eq!(commands.len(), sent.len());
        for (command, frames) in commands.iter().zip(&sent) {
            let Command::Publish(publish) = command else { panic!("{command:?}") };
            assert_eq!(together.message(publish), alone.store(frames), "seed {seed}");
        }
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

#[test]
fn a_run_of_deliveries_is_written_as_each_would_be_alone() {
    let consuming = || {
        let mut rig = Rig::open();
        rig.exchange(&on(2, method!(channel::Open)));
        for (channel, tag) in [(1, "c"), (1, "cc"), (1, "d"), (2, "c")] {
            let consume = method!(basic::Consume { queue: "q".into(), consumer_tag: tag.into() });
            rig.exchange(&on(channel, consume));
        }
        rig
    };
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (keys, kinds) = ([word(rng), word(rng)], [(); 2].map(|()| properties(rng, &KEPT)));
        let (mut together, mut choices) = (consuming(), [0; 6]);
        for tag in 1..40 {
            choices[rng.usize(..6)] = rng.usize(..4);
            let [key, kind, body, reader, redelivered, failures] = choices;
            let body = vec![tag as u8; [0, 5, 6, 9000][body]];
            let frames = publish("x", &keys[key % 2], kinds[kind % 2].clone(), &body);
            let message = Rig::open().store(&frames);
            let (channel, consumer) = [(1, 0), (1, 1), (1, 2), (2, 0)][reader];
            let delivery = Delivery {
                message: span(&message),
                channel: ChannelId(channel),
                consumer: ConsumerId(consumer),
                tag,
                redelivered: redelivered == 3,
                failures: u8::from(failures == 3),
                ..Delivery::default()
            };
            let [written, expected] = [&mut together, &mut consuming()].map(|rig| {
                rig.handle(&message, [Event::Delivery(delivery)]);
                rig.written()
            });
            assert!(expected.len() >= 2 && written == expected, "seed {seed}, tag {tag}");
        }
    }
}
