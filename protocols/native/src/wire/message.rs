//! The schema's `Message`, borrowed.

use std::time::{Duration, SystemTime};

use super::field::message as field;
use super::{
    Fields, Malformed, Properties, Property, Value, put_bytes, put_nested, put_varint_field,
};

/// How long a message is held back: at most ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// For this many milliseconds.
    ForMs(u64),
    /// Until this many milliseconds after the Unix epoch.
    UntilMs(u64),
    /// For one of RocketMQ's levels, from 1 (a second) to 18 (two hours).
    Level(u32),
}

/// A duration in milliseconds, rounded up so that nothing happens early.
pub fn whole_ms(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl From<Duration> for Delay {
    fn from(duration: Duration) -> Self {
        Self::ForMs(whole_ms(duration))
    }
}

impl From<SystemTime> for Delay {
    fn from(time: SystemTime) -> Self {
        Self::UntilMs(time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, whole_ms))
    }
}

/// A message, as it is sent and as it is delivered. It borrows all of its parts, and an empty
/// part counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Message<'a> {
    /// The topic to store it in. Without one, it goes only to its subject.
    pub topic: &'a str,
    /// The payload, of at most 64 MiB.
    pub body: &'a [u8],
    /// Picks the topic's queue, orders deliveries in ordered groups, and finds the message again.
    pub key: &'a str,
    /// What tag filters select by.
    pub tag: &'a str,
    /// What MQTT and AMQP subscribers match: by default `topic`, or `topic/tag`.
    pub subject: &'a str,
    /// What SQL filters select by.
    pub properties: Properties<'a>,
    /// How long it may wait to be consumed after its delay; on delivery, the time that is left.
    pub ttl_ms: Option<u64>,
    /// How long it is held back. Never set on delivery.
    pub delay: Option<Delay>,
    /// The body's media type.
    pub content_type: &'a str,
    /// How the body is compressed.
    pub content_encoding: &'a str,
    /// The subject on which a reply is awaited.
    pub reply_to: &'a str,
    /// Matches a reply to its request.
    pub correlation_id: &'a [u8],
    /// The publisher's own name for the message.
    pub message_id: &'a str,
}

impl<'a> Message<'a> {
    /// A message for `topic`.
    #[inline]
    pub fn new(topic: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { topic, body: body.as_ref(), ..Self::default() }
    }

    /// The reply to this message, addressed to its [`reply_to`](Self::reply_to).
    pub fn reply(&self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { subject: self.reply_to, correlation_id: self.correlation_id, ..Self::new("", body) }
    }

    /// Sets the [`key`](Self::key).
    #[inline]
    pub fn with_key(self, key: &'a str) -> Self {
        Self { key, ..self }
    }

    /// Sets the [`tag`](Self::tag).
    #[inline]
    pub fn with_tag(self, tag: &'a str) -> Self {
        Self { tag, ..self }
    }

    /// Sets the [`subject`](Self::subject).
    #[inline]
    pub fn with_subject(self, subject: &'a str) -> Self {
        Self { subject, ..self }
    }

    /// Sets the [`properties`](Self::properties).
    #[inline]
    pub fn with_properties(self, properties: &'a [Property<'a>]) -> Self {
        Self { properties: properties.into(), ..self }
    }

    /// Lets the message expire if it waits for longer than `ttl`.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: Some(whole_ms(ttl)), ..self }
    }

    /// Holds the message back for a [`Duration`], until a [`SystemTime`], or by a [`Delay`].
    pub fn with_delay(self, delay: impl Into<Delay>) -> Self {
        Self { delay: Some(delay.into()), ..self }
    }

    /// Reads and checks an encoded message.
    #[inline(always)]
    pub fn read(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let mut read = Self::default();
        for found in Fields::new(encoded) {
            let found = found?;
            match found.number {
                field::TOPIC => read.topic = found.text()?,
                field::BODY => read.body = found.bytes()?,
                field::KEY => read.key = found.text()?,
                field::TAG => read.tag = found.text()?,
                field::SUBJECT => read.subject = found.text()?,
                field::PROPERTIES => {
                    Property::read(found.bytes()?)?;
                    read.properties = Properties::of_message(encoded);
                }
                field::TTL_MS => read.ttl_ms = Some(found.varint()?),
                field::DELAY_MS => read.delay = Some(Delay::ForMs(found.varint()?)),
                field::DELIVER_AT_MS => read.delay = Some(Delay::UntilMs(found.varint()?)),
                field::DELAY_LEVEL => read.delay = Some(Delay::Level(found.varint()? as u32)),
                field::CONTENT_TYPE => read.content_type = found.text()?,
                field::CONTENT_ENCODING => read.content_encoding = found.text()?,
                field::REPLY_TO => read.reply_to = found.text()?,
                field::CORRELATION_ID => read.correlation_id = found.bytes()?,
                field::MESSAGE_ID => read.message_id = found.text()?,
                _ => {}
            }
        }
        Ok(read)
    }

    /// A bound on the size of its encoding, and a close one.
    #[inline]
    pub fn most_bytes(&self) -> usize {
        const FRAMING_BYTES: usize = 96;
        const PROPERTY_FRAMING_BYTES: usize = 20;
        let texts = [self.topic, self.key, self.tag, self.subject, self.reply_to, self.message_id];
        let texts = texts.iter().chain([&self.content_type, &self.content_encoding]);
        let properties = self.properties.iter().map(|Property { name, value }| {
            let value_bytes = match value {
                Value::Text(text) => text.len(),
                Value::Binary(bytes) => bytes.len(),
                _ => 0,
            };
            PROPERTY_FRAMING_BYTES + name.len() + value_bytes
        });
        let parts = texts.map(|text| text.len()).sum::<usize>() + properties.sum::<usize>();
        FRAMING_BYTES + self.body.len() + self.correlation_id.len() + parts
    }

    /// Appends the message as field `number` of another.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, number: u32) {
        put_nested(out, number, self.body.len(), |out| {
            put_bytes(out, field::TOPIC, self.topic.as_bytes());
            put_bytes(out, field::BODY, self.body);
            put_bytes(out, field::KEY, self.key.as_bytes());
            put_bytes(out, field::TAG, self.tag.as_bytes());
            put_bytes(out, field::SUBJECT, self.subject.as_bytes());
            if !self.properties.is_empty() {
                self.properties.iter().for_each(|property| property.put(out));
            }
            if let Some(ttl_ms) = self.ttl_ms {
                put_varint_field(out, field::TTL_MS, ttl_ms);
            }
            match self.delay {
                None => {}
                Some(Delay::ForMs(ms)) => put_varint_field(out, field::DELAY_MS, ms),
                Some(Delay::UntilMs(ms)) => put_varint_field(out, field::DELIVER_AT_MS, ms),
                Some(Delay::Level(n)) => put_varint_field(out, field::DELAY_LEVEL, n.into()),
            }
            put_bytes(out, field::CONTENT_TYPE, self.content_type.as_bytes());
            put_bytes(out, field::CONTENT_ENCODING, self.content_encoding.as_bytes());
            put_bytes(out, field::REPLY_TO, self.reply_to.as_bytes());
            put_bytes(out, field::CORRELATION_ID, self.correlation_id);
            put_bytes(out, field::MESSAGE_ID, self.message_id.as_bytes());
        });
    }
}
