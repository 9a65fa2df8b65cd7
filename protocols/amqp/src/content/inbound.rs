//! `basic.publish` and its content header, as the head of a stored message.

use braidmq_model::limits::{BODY_BYTES, PROPERTIES_BYTES};
use braidmq_model::subject::{self, REPLY_PREFIX};
use braidmq_model::{
    Address, Envelope, Key, Kind, MessageWriter, Origin, Property, Qos, Timestamp, Value,
};

use super::{BASIC_CLASS, FIELDS, Flags, correlation, derived, is_time_within, not_text, table};
use crate::fault::{Code, Fault};
use crate::frame::{SHORT_BYTES, is_text, take_long, take_short};
use crate::limits::{FRAME_BYTES, LATEST_TIME_MS, TTL_MS};
use crate::method::Method;
use crate::names::REPLY_TO;

// A header grows from two bytes to five at worst, and one that sets a property is stored twice.
const _: () = assert!(4 * FRAME_BYTES as usize <= PROPERTIES_BYTES);

/// The fields of `basic.publish`.
#[derive(Clone, Copy)]
pub(crate) struct PublishMethod<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

impl<'a> PublishMethod<'a> {
    #[inline(always)]
    pub fn parse(method: Method<'a>) -> Result<Self, Fault> {
        let mut rest = method.fields().get(2..).unwrap_or_default();
        match (take_short(&mut rest), take_short(&mut rest), rest) {
            (Some(exchange), Some(routing_key), [bits]) if bits & 2 == 0 => {
                Ok(Self { exchange, routing_key, mandatory: bits & 1 != 0 })
            }
            (Some(_), Some(_), [_]) => {
                Err(Fault::new(Code::NotImplemented, "immediate=true").during(method.id))
            }
            _ => Err(method.malformed()),
        }
    }

    /// Where the message goes, and with which routing key.
    #[inline]
    fn destination(self) -> (Address<'a>, &'a [u8]) {
        if self.exchange == subject::EXCHANGE.as_bytes() {
            (Address::Subjects, self.routing_key)
        } else if self.exchange.is_empty()
            && let Some(key) = self.routing_key.strip_prefix(REPLY_PREFIX.as_bytes())
        {
            (Address::Subjects, key)
        } else {
            (Address::Exchange(self.exchange), self.routing_key)
        }
    }
}

/// Who publishes, and when.
#[derive(Clone, Copy)]
pub(crate) struct Publisher<'a> {
    pub user: &'a [u8],
    /// The queue of the channel's direct reply-to consumer.
    pub reply_queue: Option<&'a str>,
    pub now: Timestamp,
}

/// The payload of a content header frame, with its properties not yet checked.
#[derive(Clone, Copy)]
pub(crate) struct ContentHeader<'a> {
    pub body_bytes: usize,
    flags: Flags,
    fields: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Fault> {
        let Some((&[a, b, _, _, ref size @ .., high, low], fields)) =
            payload.split_first_chunk::<14>()
        else {
            return Err(malformed());
        };
        if [a, b] != BASIC_CLASS {
            let class = u16::from_be_bytes([a, b]);
            let text = format!("expected content header for class 60, got one for class {class}");
            return Err(Fault::new(Code::UnexpectedFrame, text));
        }
        let (size, flags) = (u64::from_be_bytes(*size), u16::from_be_bytes([high, low]));
        if flags & Flags::UNUSED != 0 {
            return Err(malformed());
        }
        if size > BODY_BYTES as u64 {
            let text = format!("message size {size} is larger than max size {BODY_BYTES}");
            return Err(Fault::precondition(text));
        }
        Ok(Self { body_bytes: size as usize, flags: Flags(flags), fields })
    }

    /// Whether only the sizes of their bodies may differ.
    #[inline(always)]
    pub fn has_properties_of(self, other: Self) -> bool {
        self.flags.0 == other.flags.0 && self.fields == other.fields
    }

    /// Appends the head of the message to `out`; its body is to follow. A fault appends nothing.
    #[inline(always)]
    pub fn store(
        self,
        method: PublishMethod<'_>,
        publisher: Publisher<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let (address, routing_key) = method.destination();
        if !is_text(routing_key) {
            return Err(not_text("routing key", routing_key));
        }
        let mut buffer = [0; SHORT_BYTES];
        let mut envelope = Envelope {
            origin: Origin::Amqp,
            address,
            subject: swapped(routing_key, &mut buffer),
            qos: Qos::AtLeastOnce,
            time: publisher.now,
            ..Envelope::default()
        };
        let mut fields = self;
        for (key, value) in &mut fields {
            inspect(key, value, publisher, &mut envelope)?;
        }
        if fields.flags.0 != 0 || !fields.fields.is_empty() {
            return Err(malformed());
        }

        let mut writer = MessageWriter::new(out, &envelope);
        let mut derived_bits = 0;
        for (key, value) in self {
            let property = match key {
                Key::HeaderTable => {
                    derived_bits = table::store(value, self.flags, &mut writer);
                    continue;
                }
                Key::Correlation => match correlation::unescape(value.bytes, &mut buffer) {
                    Some(data) => Property::new(key, Value::new(Kind::Binary, data)),
                    None => Property::new(key, value),
                },
                Key::ReplyQueue => {
                    let reply_key = value.bytes.strip_prefix(REPLY_PREFIX.as_bytes());
                    match (reply_key, publisher.reply_queue) {
                        (Some(reply_key), _) if derived_bits & derived::REPLY_SUBJECT == 0 => {
                            let subject = swapped(reply_key, &mut buffer);
                            Property::new(Key::ReplySubject, Value::text(subject))
                        }
                        (_, Some(queue)) if value.bytes == REPLY_TO.as_bytes() => {
                            Property::new(key, Value::text(queue))
                        }
                        _ => Property::new(key, value),
                    }
                }
                _ => Property::new(key, value),
            };
            writer.property(property);
        }
        writer.finish(&[]);
        Ok(())
    }
}

/// Yields the properties. It ends early, with flags left, at one that is cut short.
impl<'a> Iterator for ContentHeader<'a> {
    type Item = (Key, Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut flags = self.flags;
        let (key, kind) = FIELDS[flags.next()?];
        let bytes = match kind {
            Kind::Text => take_short(&mut self.fields)?,
            Kind::Table => take_long(&mut self.fields)?,
            _ => self.fields.split_off(..kind.width()?)?,
        };
        self.flags = flags;
        Some((key, Value::new(kind, bytes)))
    }
}

/// Checks one property, and sets what it says of the envelope.
#[inline(always)]
fn inspect(
    key: Key,
    value: Value<'_>,
    publisher: Publisher<'_>,
    envelope: &mut Envelope<'_>,
) -> Result<(), Fault> {
    match key {
        Key::HeaderTable => table::inspect(value, envelope),
        Key::Expiration => {
            let ttl_ms = str::from_utf8(value.bytes).ok().and_then(|text| text.parse().ok());
            envelope.ttl_ms = Some(ttl_ms.filter(|&ms| ms <= TTL_MS).ok_or_else(|| {
                Fault::precondition(format!(
                    "invalid expiration '{}': expected milliseconds from 0 to {TTL_MS}",
                    value.bytes.escape_ascii(),
                ))
            })?);
            Ok(())
        }
        Key::Timestamp if !is_time_within(value, LATEST_TIME_MS) => {
            Err(Fault::precondition(format!(
                "invalid timestamp {}: expected seconds or milliseconds, up to {LATEST_TIME_MS}",
                value.as_integer().unwrap_or_default().cast_unsigned(),
            )))
        }
        Key::UserId if value.bytes != publisher.user => Err(Fault::precondition(format!(
            "user_id property set to '{}' but authenticated user was '{}'",
            String::from_utf8_lossy(value.bytes),
            String::from_utf8_lossy(publisher.user),
        ))),
        Key::ReplyQueue
            if publisher.reply_queue.is_none() && value.bytes == REPLY_TO.as_bytes() =>
        {
            Err(Fault::precondition("fast reply consumer does not exist"))
        }
        // Applications do put raw bytes in a correlation id, and expect them back.
        _ if value.kind == Kind::Text && key != Key::Correlation && !is_text(value.bytes) => {
            Err(not_text(&format!("property {key:?}"), value.bytes))
        }
        _ => Ok(()),
    }
}

/// The subject of a routing key.
#[inline]
fn swapped<'a>(routing_key: &[u8], buffer: &'a mut [u8; SHORT_BYTES]) -> &'a [u8] {
    let subject = &mut buffer[..routing_key.len()];
    for (to, &from) in subject.iter_mut().zip(routing_key) {
        *to = subject::swap(from);
    }
    subject
}

#[cold]
fn malformed() -> Fault {
    Fault::new(Code::FrameError, "the content header does not match its property flags")
}
