//! The header table of a published message: what it asks of the broker, and how it is stored.

use braidmq_model::limits::DELAY_MS;
use braidmq_model::{BadValue, Envelope, Key, Kind, MessageWriter, Property, Qos, Value, subject};
use smallvec::SmallVec;

use super::{Flags, derived, header, not_text, unreadable};
use crate::fault::{Code, Fault};
use crate::frame::is_text;

/// The most bytes in a subject or in correlation data.
const NAME_BYTES: usize = u16::MAX as usize;

/// A few subjects, on the stack.
type Subjects = SmallVec<[u8; 512]>;

/// Checks `table`, and sets what its headers say of the envelope. Of repeats, the last counts.
pub(super) fn inspect(table: Value<'_>, envelope: &mut Envelope<'_>) -> Result<(), Fault> {
    table.validate().map_err(|bad| {
        let hard = bad != BadValue::TooDeep;
        let code = if hard { Code::FrameError } else { Code::PreconditionFailed };
        Fault::new(code, format!("invalid message headers: {bad}"))
    })?;
    for (name, value) in table.fields() {
        check_readable(name, value)?;
        let invalid = |expected: &str| {
            let text = value.to_text().map(|text| format!(" '{text}'")).unwrap_or_default();
            let (name, kind) = (name.escape_ascii(), value.kind);
            Fault::precondition(format!(
                "invalid message: header '{name}' must be {expected} but is {kind:?}{text}"
            ))
        };
        match name {
            header::CC | header::BCC if value.kind != Kind::Array => {
                return Err(invalid("an array"));
            }
            header::DELAY => {
                envelope.delay_ms = delay_ms(value).unwrap_or(0);
                if envelope.delay_ms > DELAY_MS {
                    return Err(invalid(&format!("at most {DELAY_MS}")));
                }
            }
            header::QOS => {
                let level = integer(value).and_then(|level| u8::try_from(level).ok());
                envelope.qos =
                    level.and_then(Qos::from_level).ok_or_else(|| invalid("0, 1 or 2"))?;
            }
            header::RETAIN => {
                envelope.retain = boolean(value).ok_or_else(|| invalid("true or false"))?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks that any client can decode a validated header, and all that is nested in it.
pub(crate) fn check_readable(name: &[u8], value: Value<'_>) -> Result<(), Fault> {
    if !is_text(name) {
        return Err(not_text("header name", name));
    }
    match value.kind {
        Kind::Table => value.fields().try_for_each(|(name, inner)| check_readable(name, inner)),
        Kind::Array => value.items().try_for_each(|inner| check_readable(name, inner)),
        _ => unreadable(value).map_or(Ok(()), |what| {
            let name = name.escape_ascii();
            Err(Fault::precondition(format!("invalid message: header '{name}' has {what}")))
        }),
    }
}

/// Stores the headers of an inspected `table`, and the properties that they set. `flags` are those
/// of its content header. Returns the [`derived`] bits.
pub(super) fn store(table: Value<'_>, flags: Flags, writer: &mut MessageWriter<'_>) -> u8 {
    let (mut key, mut tag, mut correlation, mut reply_key) = (None, None, None, None);
    let mut extra_subjects = Subjects::new();
    for (name, value) in table.fields() {
        let is_name = matches!(value.kind, Kind::Text | Kind::Binary)
            && (1..=NAME_BYTES).contains(&value.bytes.len());
        match name {
            header::CLIENT_ID => continue,
            header::CC | header::BCC => {
                put_subjects(value, &mut extra_subjects);
                if name == header::BCC {
                    continue;
                }
            }
            header::DELAY => {
                if let Some(delay_ms) = delay_ms(value) {
                    store_spent_delay(value.kind, delay_ms, writer);
                    continue;
                }
            }
            header::KEY => key = value.to_text(),
            header::TAG => tag = value.to_text(),
            header::CORRELATION if is_name && !flags.has(Key::Correlation) => {
                correlation = Some(value.bytes);
            }
            header::REPLY_TOPIC if is_name => reply_key = Some(value.bytes),
            _ => {}
        }
        writer.property(Property::header(name, value));
    }

    for (key, text) in [(Key::MessageKey, key), (Key::Tag, tag)] {
        if let Some(text) = text {
            writer.property(Property::new(key, Value::text(&*text)));
        }
    }
    if !extra_subjects.is_empty() {
        writer
            .property(Property::new(Key::ExtraSubjects, Value::new(Kind::Array, &extra_subjects)));
    }
    let mut bits = 0;
    if let Some(data) = correlation {
        writer.property(Property::new(Key::Correlation, Value::new(Kind::Binary, data)));
        bits |= derived::CORRELATION;
    }
    if let Some(key) = reply_key {
        let subject: Subjects = key.iter().copied().map(subject::swap).collect();
        writer.property(Property::new(Key::ReplySubject, Value::text(&subject)));
        bits |= derived::REPLY_SUBJECT;
    }
    let marker = [bits];
    let marker =
        if bits == 0 { Value::new(Kind::Void, &[]) } else { Value::new(Kind::U8, &marker) };
    writer.property(Property::new(Key::HeaderTable, marker));
    bits
}

/// Appends the routing keys in `array` as subjects. As in RabbitMQ, other items are ignored.
fn put_subjects(array: Value<'_>, out: &mut Subjects) {
    for key in array.items().filter(|key| key.kind == Kind::Text && key.bytes.len() <= NAME_BYTES) {
        out.push(Kind::Text as u8);
        out.extend_from_slice(&(key.bytes.len() as u32).to_be_bytes());
        out.extend(key.bytes.iter().copied().map(subject::swap));
    }
}

/// Stores `x-delay` negated, so that publishing the message again does not delay it again.
/// A signed integer keeps its type.
fn store_spent_delay(kind: Kind, delay_ms: u64, writer: &mut MessageWriter<'_>) {
    let kind = match kind {
        Kind::I8 | Kind::I16 | Kind::I32 | Kind::StrictI64 => kind,
        _ => Kind::I64,
    };
    let bytes = delay_ms.wrapping_neg().to_be_bytes();
    let bytes = &bytes[bytes.len() - kind.width().unwrap_or(bytes.len())..];
    writer.property(Property::header(header::DELAY, Value::new(kind, bytes)));
}

/// The delay that `value` asks for, if it is a positive number.
fn delay_ms(value: Value<'_>) -> Option<u64> {
    let number = integer(value).or_else(|| Some(value.as_float()? as i64))?;
    u64::try_from(number).ok().filter(|&delay_ms| delay_ms > 0)
}

/// An integer, or its digits: some clients can only send text.
fn integer(value: Value<'_>) -> Option<i64> {
    match value.kind {
        Kind::Text => str::from_utf8(value.bytes).ok()?.parse().ok(),
        _ => value.as_integer(),
    }
}

fn boolean(value: Value<'_>) -> Option<bool> {
    match (integer(value), value.bytes) {
        (Some(number @ (0 | 1)), _) => Some(number == 1),
        (None, b"true") => Some(true),
        (None, b"false") => Some(false),
        _ => value.as_bool(),
    }
}
