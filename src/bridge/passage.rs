//! What becomes of a message as it crosses a bridge, or becomes a dead letter.

use braidmq_model::subject::{self, REPLY_HEADER};
use braidmq_model::{
    Address, Envelope, Key, Message, MessageWriter, Origin, Property, Qos, Timestamp, Value,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Leg, StoredBridge, Target};
use crate::selector::Selector;

/// The header with a mark for each bridge that a message has crossed, between spaces.
const PATH: &[u8] = b"x-bridge-path";
const MARK_BYTES: usize = 12;
/// The path keeps so many of the latest marks.
const PATH_BYTES: usize = 64 * (MARK_BYTES + 1) - 1;
const REASON_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Out,
    In,
}

pub enum Crossing {
    /// The message for the other side was written.
    Carried,
    Skipped,
    Impossible(&'static str),
}

/// One direction's rules.
pub struct Passage {
    leg: Leg,
    direction: Direction,
    selector: Option<Selector>,
    /// The bridge's id, if it marks messages.
    seed: Option<u64>,
    skips_marked: bool,
    subject: Vec<u8>,
    path: Vec<u8>,
}

impl Passage {
    pub fn new(bridge: &StoredBridge, leg: &Leg, direction: Direction) -> Result<Self, String> {
        let mut legs = bridge.definition.out.iter().chain(&bridge.definition.inward);
        Ok(Self {
            leg: leg.clone(),
            direction,
            selector: leg.selector()?,
            seed: legs.any(|leg| !leg.consumes()).then_some(bridge.id),
            skips_marked: !leg.consumes(),
            subject: Vec::new(),
            path: Vec::new(),
        })
    }

    /// Appends the message as the other side is to get it, if it is.
    pub fn carry(&mut self, message: Message<'_>, out: &mut Vec<u8>) -> Crossing {
        let is_marked = self.extend_path(message);
        if (is_marked && self.skips_marked)
            || self.selector.as_ref().is_some_and(|selector| !selector.matches(message))
        {
            return Crossing::Skipped;
        }
        let Leg { to_subject, strip_prefix, add_prefix, .. } = &self.leg;
        let target = self.leg.target();
        self.subject.clear();
        match (target, to_subject) {
            (Target::Queue(name), _) => subject::put_swapped(name.as_bytes(), &mut self.subject),
            (_, Some(subject)) => self.subject.extend_from_slice(subject.as_bytes()),
            (_, None) => {
                let whole = message.subject();
                self.subject.extend_from_slice(add_prefix.as_bytes());
                self.subject.extend(whole.strip_prefix(strip_prefix.as_bytes()).unwrap_or(whole));
            }
        }
        if self.subject.len() > u16::MAX.into() {
            return Crossing::Impossible("with its prefix the subject has over 65,535 bytes");
        }
        let old = message.envelope();
        let envelope = Envelope {
            address: match target {
                Target::Subjects => Address::Subjects,
                Target::Exchange(name) => Address::Exchange(name.as_bytes()),
                Target::Queue(_) => Address::Exchange(b""),
            },
            subject: &self.subject,
            qos: if self.direction == Direction::Out { Qos::AtLeastOnce } else { old.qos },
            // A delay has been served, and the time to live counts from its end.
            time: old.time.after(if self.direction == Direction::Out { old.delay_ms } else { 0 }),
            delay_ms: 0,
            ..old
        };
        let mut writer = MessageWriter::new(out, &envelope);
        for property in message.properties() {
            let is_replaced = property.name == PATH && self.seed.is_some();
            if !is_replaced && travels(property) {
                writer.property(property);
            }
        }
        if self.seed.is_some() {
            writer.property(Property::header(PATH, Value::text(&self.path)));
        }
        writer.finish(message.body());
        Crossing::Carried
    }

    /// Leaves the message's next path in `path`. Returns whether it has this bridge's mark already.
    fn extend_path(&mut self, message: Message<'_>) -> bool {
        let Some(seed) = self.seed else { return false };
        let hash = xxh3_64_with_seed(message.body(), seed);
        let mark: [u8; MARK_BYTES] =
            std::array::from_fn(|place| b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15]);
        let old = message.properties().header(PATH).map(|value| value.bytes);
        let old = old.filter(|path| path.iter().all(|&it| it.is_ascii_hexdigit() || it == b' '));
        let old = old.unwrap_or_default();
        let is_marked = old.split(|&byte| byte == b' ').any(|each| each == mark);
        old.clone_into(&mut self.path);
        if !is_marked {
            self.path.extend((!old.is_empty()).then_some(b' '));
            self.path.extend_from_slice(&mark);
        }
        self.path.drain(..self.path.len().saturating_sub(PATH_BYTES));
        is_marked
    }

    /// A message that is given up, for the topic `topic`. It came with the subject `subject`.
    pub fn dead_letter(
        &self,
        (message, subject): (Message<'_>, &[u8]),
        reason: &str,
        topic: &str,
        now: Timestamp,
    ) -> Vec<u8> {
        let (mut key, mut out) = (Vec::new(), Vec::new());
        subject::put_swapped(topic.as_bytes(), &mut key);
        // The default exchange reaches that topic alone, so no bridge collects the dead letter.
        let envelope = Envelope {
            origin: Origin::Native,
            address: Address::Exchange(b""),
            subject: &key,
            sender: message.sender(),
            qos: Qos::AtLeastOnce,
            time: now,
            ..Envelope::default()
        };
        let mut writer = MessageWriter::new(&mut out, &envelope);
        for property in message.properties().filter(|&it| travels(it)) {
            // The owner may lack the right to name that reply address, which would stop the bridge.
            let asks_reply = matches!(property.key, Key::ReplyQueue | Key::ReplySubject)
                || property.name == REPLY_HEADER;
            if asks_reply {
                writer.property(Property::header("x-bridge-reply-to", property.value));
            } else if property.key != Key::Expiration && property.name != PATH {
                writer.property(property);
            }
        }
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES)];
        let direction = if self.direction == Direction::Out { "out" } else { "in" };
        writer.property(Property::header("x-bridge-reason", Value::text(reason)));
        writer.property(Property::header("x-bridge-direction", Value::text(direction)));
        let subject = String::from_utf8_lossy(subject);
        writer.property(Property::header("x-bridge-subject", Value::text(&*subject)));
        writer.finish(message.body());
        out
    }
}

/// A broker takes `user_id` only from that user, and would route by `CC` a second time.
fn travels(property: Property<'_>) -> bool {
    !matches!(property.key, Key::UserId | Key::ExtraSubjects) && property.name != b"CC"
}
