//! Seeded packets, mutations and messages, with `mqtt-proto` as the second opinion.

use std::collections::HashMap;

use braidmq_model::*;
use fastrand::Rng;
use mqtt_proto::{v3, v5};

use crate::packets::*;
use crate::rig::*;

fn word(rng: &mut Rng) -> String {
    let length = if rng.u8(..20) == 0 { rng.usize(100..200) } else { rng.usize(1..6) };
    (0..length).map(|_| rng.choice(['a', 'b', '/', '.', '%', ' ', 'é', '𪛔']).unwrap()).collect()
}

fn noise(rng: &mut Rng, longest: usize) -> Vec<u8> {
    (0..rng.usize(..=longest)).map(|_| rng.u8(..)).collect()
}

fn any_properties(rng: &mut Rng) -> Vec<u8> {
    let mut all = vec![
        hex("01 00"),
        [&[0x02][..], &rng.u32(..).to_be_bytes()].concat(),
        string_property(0x03, word(rng)),
        string_property(0x08, word(rng)),
        string_property(0x09, noise(rng, 8)),
    ];
    for name in ["a", "a", "", "x-key", "x-key", "x-tag"] {
        all.push(user(name, &word(rng)));
    }
    rng.shuffle(&mut all);
    all[..rng.usize(..all.len())].concat()
}

fn any_publish(rng: &mut Rng, level: u8) -> Vec<u8> {
    let longest = rng.choice([0, 10, 300]).unwrap();
    let mut packet =
        publish(level, rng.u8(..3), &word(rng), &any_properties(rng), &noise(rng, longest));
    packet[0] |= rng.u8(..2);
    packet
}

/// A whole conversation from a client.
fn any_conversation(rng: &mut Rng, level: u8) -> Vec<u8> {
    let will_properties = if level == 5 { block(&[&any_properties(rng)]) } else { Vec::new() };
    let guest = counted("guest");
    let payload = [&counted("me")[..], &will_properties, &counted("w"), &guest, &guest, &guest];
    let unsubscribe = if level == 5 { "A206 0001 00 000161" } else { "A205 0001 000161" };
    let mut middle = [
        any_publish(rng, level),
        publish(level, 1, "$delayed/1/$queue/a%2B", &hex("23 0001"), b""),
        subscribe(level, &hex("0B 01"), &[("a/#", 1), ("$share/g/+", 2), ("$group/g/t", 0)]),
        hex(unsubscribe),
        hex("4002 0001  5002 0002  6202 0007  7002 0002  C000"),
    ];
    rng.shuffle(&mut middle);
    [connect(level, 0xCE, &hex("11 00000001  19 01"), &payload), middle.concat(), hex("E000")]
        .concat()
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..5) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, b'#', b'/', b'$']).unwrap(),
        2 => bytes[at] = rng.u8(..),
        3 => bytes.insert(at, rng.u8(..)),
        _ => drop(bytes.remove(at)),
    }
}

/// All that the input in `pieces` leads to: output, commands and messages.
fn outcome<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, String, Vec<u8>) {
    let mut rig = Rig::new();
    let mut written: Vec<u8> = pieces.into_iter().flat_map(|piece| rig.exchange(piece)).collect();
    rig.turn(|connection, turn| connection.interrupt(Interruption::Lost, turn));
    written.extend(rig.serve());
    rig.farewell();
    (written, format!("{:?}", rig.commands.list), rig.commands.messages)
}

#[test]
fn every_split_of_the_input_has_the_same_outcome() {
    for (seed, level) in (0..).zip([3, 4, 5, 5, 5]) {
        let input = any_conversation(&mut Rng::with_seed(seed), level);
        let whole = outcome([&input[..]]);
        assert!(whole.1.contains("discard_will: true"), "seed {seed}: {}", whole.1);
        assert_eq!(outcome(input.chunks(1)), whole, "seed {seed}");
        for at in 0..input.len() {
            assert_eq!(outcome([&input[..at], &input[at..]]), whole, "seed {seed}, at {at}");
        }
    }
}

/// MQTT 5: 3.14.4-1
#[test]
fn a_mutated_conversation_closes_once_and_draws_only_valid_packets() {
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let level = rng.u8(4..=5);
        let mut input = any_conversation(rng, level);
        // The version stays, so that the answers can be read.
        let mut rest = input.split_off(10);
        (0..rng.u8(1..4)).for_each(|_| mutate(rng, &mut rest));
        input.extend(rest);

        let whole = outcome([&input[..]]);
        assert_eq!(outcome(input.chunks(rng.usize(1..40))), whole, "seed {seed}");
        if level == 4 {
            all_v3(&whole.0);
        } else if let [earlier @ .., _] = &all_v5(&whole.0)[..] {
            assert!(!earlier.iter().any(|it| matches!(it, v5::Packet::Disconnect(_))));
        }
    }
}

/// Delivers what `packet` stores, with the same flags and packet id.
fn echo(rig: &mut Rig, packet: &[u8]) -> Option<Vec<u8>> {
    rig.feed(packet);
    let Some(Command::Publish(publish)) = rig.take_commands().pop() else { return None };
    let stored = rig.message(&publish).to_vec();
    let message = Message::new(&stored);
    let delivery = Delivery {
        qos: message.qos(),
        retain: message.retain(),
        tag: publish.token & 0xFFFF,
        redelivered: packet[0] & 8 != 0,
        ..Delivery::default()
    };
    Some(rig.deliver(&stored, delivery, &[]))
}

/// MQTT 5: 2.2.1-2
#[test]
fn a_publish_is_taken_only_if_mqtt_proto_takes_it_and_comes_back_the_same() {
    let mut mutants_taken = 0;
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let (level, is_mutant) = (rng.u8(4..=5), rng.bool());
        let original = any_publish(rng, level);
        let (first, body) = take_frame(&mut &original[..]).unwrap();
        let mut body = body.to_vec();
        if is_mutant {
            mutate(rng, &mut body);
        }
        let sent = packet(first, &[&body]);
        let Some(echoed) = echo(&mut Rig::connected(level, &[]), &sent) else {
            assert!(is_mutant, "seed {seed}");
            continue;
        };
        mutants_taken += u32::from(is_mutant);
        if level == 4 {
            assert_eq!((all_v3(&sent).len(), echoed), (1, sent), "seed {seed}");
        } else {
            let mut expected = only!(Publish, sent);
            expected.properties.topic_alias = None;
            assert_eq!(only!(Publish, echoed), expected, "seed {seed}");
        }
    }
    assert!(mutants_taken > 1000);
}

/// MQTT 5: 3.4.2-1, 3.5.2-1, 3.6.2-1, 3.7.2-1
#[test]
fn acknowledgements_are_judged_as_mqtt_proto_judges_them() {
    let mut bodies = vec![hex(""), hex("00"), hex("0000"), hex("0102"), hex("0102 00 00 00")];
    for code in 0..=u8::MAX {
        bodies.extend([vec![1, 2, code], vec![1, 2, code, 4, 0x1F, 0, 1, b'a']]);
    }
    for first in [0x40, 0x41, 0x50, 0x58, 0x60, 0x62, 0x70, 0x72] {
        for body in &bodies {
            let takes = |level| {
                let command = Rig::connected(level, &[]).command(&packet(first, &[body]));
                matches!(command, Command::Packet(Packet { id: 0x0102, .. }))
            };
            assert_eq!(takes(4), decode::<v3::Header>(first, body).is_some(), "{first} {body:?}");
            assert_eq!(takes(5), decode::<v5::Header>(first, body).is_some(), "{first} {body:?}");
        }
    }
}

#[test]
fn any_stored_message_becomes_a_publish_that_a_strict_receiver_takes() {
    use Key::*;
    let keys = [Header, ContentType, Correlation, ReplyQueue, ReplySubject, MessageKey, Tag];
    let kinds = [Kind::Text, Kind::Binary, Kind::I16, Kind::F32, Kind::Decimal, Kind::Table];
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let mut any = || if rng.bool() { noise(rng, 5) } else { word(rng).into_bytes() };
        let parts: Vec<_> = (0..8).map(|_| (any(), any())).collect();
        let properties: Vec<_> = parts[1..rng.usize(1..=8)]
            .iter()
            .map(|(name, bytes)| {
                let value = Value::new(rng.choice(kinds).unwrap(), bytes);
                Property { key: rng.choice(keys).unwrap(), name, value }
            })
            .collect();
        let address = rng.choice([Address::Subjects, Address::Exchange(b""), Address::Topic(b"t")]);
        let origin = rng.choice([Origin::Mqtt, Origin::Amqp]).unwrap();
        let envelope = Envelope { origin, address: address.unwrap(), ..foreign(&parts[0].0) };
        let stored = message(envelope, &properties, &parts[0].1);

        assert_eq!(all_v3(&Rig::connected(4, &[]).show(&stored)).len(), 1, "seed {seed}");
        let mut rig = Rig::connected(5, &[]);
        let written = rig.show(&stored);
        assert_eq!(only!(Publish, written).payload, parts[0].1, "seed {seed}");
        assert!(matches!(rig.command(&written), Command::Publish(_)), "seed {seed}");
    }
}

/// MQTT 5: 3.1.2-26, 3.1.2-27, 3.3.2-8, 3.3.2-11
#[test]
fn a_client_that_follows_aliases_sees_every_topic_within_its_limits() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (alias_maximum, packet_bytes) = (rng.u8(..50), rng.u8(20..));
        let mut rig = Rig::connected(5, &[0x22, 0, alias_maximum, 0x27, 0, 0, 0, packet_bytes]);
        let (mut plain, mut aliases) = (Rig::connected(5, &[]), HashMap::new());
        for _ in 0..100 {
            let subject = rng.u8(..60).to_string();
            let stored = message(foreign(subject.as_bytes()), &[], &noise(rng, 200));
            let written = rig.show(&stored);
            assert!(written.len() <= packet_bytes.into(), "seed {seed}");
            if written.is_empty() {
                assert!(plain.show(&stored).len() > packet_bytes.into(), "seed {seed}");
                continue;
            }
            let mut got = only!(Publish, written);
            if let Some(alias) = got.properties.topic_alias {
                assert!((1..=alias_maximum.into()).contains(&alias), "seed {seed}");
                if !got.topic_name.is_empty() {
                    aliases.insert(alias, got.topic_name);
                }
                got.topic_name = aliases[&alias].clone();
            }
            assert_eq!(*got.topic_name, subject, "seed {seed}");
        }
    }
}
