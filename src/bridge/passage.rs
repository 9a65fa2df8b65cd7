//! What becomes of a message as it crosses a bridge, or becomes a dead letter.

use braidmq_model::limits::BODY_BYTES;
use braidmq_model::subject::{self, REPLY_HEADER};
use braidmq_model::{
    Address, Envelope, Key, Message, MessageWriter, Origin, Property, Qos, Timestamp, Value,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::runner::Job;
use super::{Leg, StoredBridge, Target};
use crate::selector::Selector;

/// The header with a mark for each bridge that a message has crossed, between spaces.
const PATH: &[u8] = b"x-bridge-path";
/// A mark's first half stands for the bridge and the body, and its second for the subject too.
const MARK_BYTES: usize = 16;
/// How much of a subject counts, which is less than a routing key keeps.
const MARKED_SUBJECT_BYTES: usize = 240;
/// How often one body may cross a bridge, under other subjects: there and back.
const MOST_CROSSINGS: usize = 2;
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

/// Another bridge that fetches from the same broker over MQTT 3.1.1, where a mark does not travel.
/// What it has brought must not go out to where it would fetch it again.
#[derive(Clone, PartialEq)]
pub struct Sibling {
    id: u64,
    filters: Vec<String>,
}

impl Sibling {
    /// `other` as a sibling of `bridge`, if it is one.
    pub fn of(bridge: &StoredBridge, other: &StoredBridge) -> Option<Self> {
        let (own, others) = (&bridge.definition, &other.definition);
        let is_sibling = (own.speaks_v3() && others.speaks_v3())
            && (own.out.is_some() && bridge.id != other.id)
            && own.remote.iter().any(|address| others.remote.contains(address));
        let leg = others.inward.as_ref().filter(|_| is_sibling)?;
        Some(Self { id: other.id, filters: leg.subjects.clone() })
    }
}

type Mark = [u8; MARK_BYTES];

/// `body` is the hash of a body, seeded with a bridge's id.
fn mark(body: u64, subject: &[u8]) -> Mark {
    let both = xxh3_64_with_seed(&subject[..subject.len().min(MARKED_SUBJECT_BYTES)], body);
    let hash = (both << 32) | u64::from(body as u32);
    std::array::from_fn(|place| b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15])
}

/// One direction's rules.
pub struct Passage {
    leg: Leg,
    direction: Direction,
    selector: Option<Selector>,
    /// The bridge's id, if it marks messages.
    seed: Option<u64>,
    skips_marked: bool,
    siblings: Vec<Sibling>,
    subject: Vec<u8>,
    path: Vec<u8>,
}

impl Passage {
    pub fn new(job: &Job, leg: &Leg, direction: Direction) -> Result<Self, String> {
        let bridge = &job.stored;
        let mut legs = bridge.definition.out.iter().chain(&bridge.definition.inward);
        Ok(Self {
            leg: leg.clone(),
            direction,
            selector: leg.selector()?,
            seed: legs.any(|leg| !leg.consumes()).then_some(bridge.id),
            skips_marked: !leg.consumes(),
            siblings: if direction == Direction::Out { job.siblings.clone() } else { Vec::new() },
            subject: Vec::new(),
            path: Vec::new(),
        })
    }

    /// Appends the message as the other side is to get it, if it is.
    pub fn carry(&mut self, message: Message<'_>, out: &mut Vec<u8>) -> Crossing {
        if self.selector.as_ref().is_some_and(|selector| !selector.matches(message)) {
            return Crossing::Skipped;
        }
        let Leg { to_subject, strip_prefix, add_prefix, .. } = &self.leg;
        self.subject.clear();
        match (self.leg.target(), to_subject) {
            (Target::Queue(name), _) => subject::put_swapped(name.as_bytes(), &mut self.subject),
            (_, Some(subject)) => self.subject.extend_from_slice(subject.as_bytes()),
            (_, None) => {
                let whole = message.subject();
                self.subject.extend_from_slice(add_prefix.as_bytes());
                self.subject.extend(whole.strip_prefix(strip_prefix.as_bytes()).unwrap_or(whole));
            }
        }
        if self.extend_path(message) && self.skips_marked {
            return Crossing::Skipped;
        }
        if self.subject.len() > u16::MAX.into() {
            return Crossing::Impossible("with its prefix the subject has over 65,535 bytes");
        }
        let old = message.envelope();
        let envelope = Envelope {
            address: match self.leg.target() {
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

    /// Leaves the message's next path in `path`. Returns whether it is going round.
    fn extend_path(&mut self, message: Message<'_>) -> bool {
        let Some(seed) = self.seed else { return false };
        let hash = |seed| xxh3_64_with_seed(message.body(), seed);
        let old = message.properties().header(PATH).map(|value| value.bytes);
        let old = old.filter(|path| path.iter().all(|&it| it.is_ascii_hexdigit() || it == b' '));
        let old = old.unwrap_or_default();
        let marks = || old.split(|&byte| byte == b' ');
        let has = |mark: Mark| marks().any(|each| each == mark);
        let body = hash(seed);
        let new = mark(body, &self.subject);
        old.clone_into(&mut self.path);
        if !has(new) {
            self.path.extend((!old.is_empty()).then_some(b' '));
            self.path.extend_from_slice(&new);
        }
        self.path.drain(..self.path.len().saturating_sub(PATH_BYTES));

        let would_return = |Sibling { id, filters }: &Sibling| {
            filters.iter().any(|filter| subject::matches(filter, &self.subject))
                && has(mark(hash(*id), message.subject()))
        };
        let crossings = marks().filter(|each| each.starts_with(&new[..MARK_BYTES / 2]));
        !old.is_empty()
            && (has(new)
                || has(mark(body, message.subject()))
                || crossings.count() >= MOST_CROSSINGS
                || self.siblings.iter().any(would_return))
    }

    /// A message that is given up, for the topic `topic`. It came with the subject `subject`.
    /// There is one part, unless the body is more than a message can hold.
    pub fn dead_letter<'a>(
        &'a self,
        (message, subject): (Message<'a>, &'a [u8]),
        reason: &'a str,
        topic: &'a str,
        now: Timestamp,
    ) -> impl Iterator<Item = Vec<u8>> {
        let count = message.body().len().div_ceil(BODY_BYTES).max(1);
        (0..count).map(move |place| {
            self.dead_letter_part((message, subject), (place, count), reason, topic, now)
        })
    }

    fn dead_letter_part(
        &self,
        (message, subject): (Message<'_>, &[u8]),
        (place, count): (usize, usize),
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
        if count > 1 {
            let part = format!("{}/{count}", place + 1);
            writer.property(Property::header("x-bridge-part", Value::text(&part)));
        }
        writer.finish(message.body().chunks(BODY_BYTES).nth(place).unwrap_or_default());
        out
    }
}

/// A broker takes `user_id` only from that user, and would route by `CC` a second time.
fn travels(property: Property<'_>) -> bool {
    !matches!(property.key, Key::UserId | Key::ExtraSubjects) && property.name != b"CC"
}
