//! Our reader of RocketMQ's messages. A refusal has a cause. What it takes, `prost` reads the same
//! way, and every protocol delivers.

use braidmq_rig::mqtt::{self, samples::word};
use braidmq_rocketmq::v2::{self, Code, system::Encoding};
use braidmq_rocketmq::{Sent, delivered};
use fastrand::Rng;
use prost::Message as _;

use crate::crossing;

/// An empty body, as zlib writes it.
const DEFLATED: &[u8] = &[0x78, 0x9C, 3, 0, 0, 0, 0, 1];
const INFLATED_BYTES: usize = 1 << 20;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let time = |rng: &mut Rng| v2::Time { seconds: rng.i64(0..5000), nanos: 7 };
    let (kind, is_compressed) = (rng.i32(0..5), rng.u8(..4) == 0);
    let system = v2::System {
        id: word(rng),
        tag: rng.bool().then(|| word(rng)),
        group: rng.bool().then(|| word(rng)),
        trace_context: rng.bool().then(|| word(rng)),
        keys: (0..rng.u8(..3)).map(|_| word(rng)).collect(),
        due: rng.bool().then(|| time(rng)),
        check_after: rng.bool().then(|| time(rng)),
        encoding: if is_compressed { Encoding::Gzip } else { Encoding::Identity }.into(),
        r#type: kind,
        ..Default::default()
    };
    let names = ["a", "x-mqtt-qos", "x-mqtt-retain", "x-content-type", "x-subject", "x-death"];
    let property = |_| (rng.choice(names).unwrap().into(), "1".into());
    v2::Message {
        properties: (0..2).map(property).collect(),
        topic: Some(v2::Resource { name: "t%2E1".into(), ..Default::default() }),
        system: Some(system),
        body: if is_compressed { DEFLATED.into() } else { word(rng).into() },
    }
    .encode_to_vec()
}

pub fn check(input: &[u8]) {
    let sent = match Sent::read(input, mqtt::START, &mut { INFLATED_BYTES }) {
        Ok(sent) => sent,
        Err(status) => {
            return assert!(status.code >= Code::BadRequest.into() && !status.text.is_empty());
        }
    };
    let mut stored = Vec::new();
    sent.put(&mut stored);
    crossing::deliver(&stored);

    // Our reader passes over fields that it has no use for, and `prost` may refuse those.
    let Ok(theirs) = v2::Message::decode(input) else { return };
    let ours = delivered(&stored.into(), Default::default(), "t");
    let (system, our_system) = (theirs.system.unwrap(), ours.system.unwrap());
    assert!(system.encoding() == Encoding::Gzip || ours.body == theirs.body);
    assert_eq!((our_system.tag(), &our_system.id), (system.tag(), &system.id));
}
