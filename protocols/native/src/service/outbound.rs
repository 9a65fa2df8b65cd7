//! Writes a stored message as a native one. This cannot fail, whichever protocol it came by:
//! where the schema wants a string, bytes that are not UTF-8 are percent-escaped.

use braidmq_grpc::crossing::{SENDER, amqp_name, escaped, json};
use braidmq_model::{Address, Delivery, Key, Kind, Message, Timestamp, Value, subject};
use prost::Message as _;

use crate::v1;
use crate::wire::field::{consume_response, delivery, message as field};
use crate::wire::{self, put_bytes, put_nested, put_number, put_varint_field};

/// Appends a delivery to a consume response.
#[inline(always)]
pub(super) fn put_delivery(out: &mut Vec<u8>, of: &Delivery, message: Message<'_>, now: Timestamp) {
    let expected_bytes = message.as_bytes().len();
    put_nested(out, consume_response::DELIVERIES, expected_bytes, |out| {
        put_number(out, delivery::LEASE, of.tag);
        put_number(out, delivery::ID, of.id.0);
        put_number(out, delivery::QUEUE, of.queue.into());
        put_number(out, delivery::OFFSET, of.offset);
        put_number(out, delivery::FAILURES, of.failures.into());
        put_number(out, delivery::REDELIVERED, of.redelivered.into());
        put_number(out, delivery::TIME_MS, message.time().0);
        put_nested(out, delivery::MESSAGE, expected_bytes, |out| put_fields(out, message, now));
    });
}

/// The message in its generated form, for answers that are not on the data path.
pub(super) fn generated(encoded: &[u8], now: Timestamp) -> v1::Message {
    let mut fields = Vec::new();
    put_fields(&mut fields, Message::new(encoded), now);
    v1::Message::decode(&fields[..]).expect("put_fields follows the schema")
}

#[inline]
fn put_fields(out: &mut Vec<u8>, message: Message<'_>, now: Timestamp) {
    if let Address::Topic(topic) = message.address() {
        put_text(out, field::TOPIC, topic);
    }
    put_text(out, field::SUBJECT, message.subject());
    if let Some(remaining_ms) = message.remaining_ms(now) {
        put_varint_field(out, field::TTL_MS, remaining_ms);
    }
    for property in message.properties() {
        let (value, bytes) = (property.value, property.value.bytes);
        match property.key {
            Key::Header if property.name == SENDER.as_bytes() => {}
            Key::Header => put_property(out, &escaped(property.name), value),
            Key::MessageKey => put_text(out, field::KEY, bytes),
            Key::Tag => put_text(out, field::TAG, bytes),
            Key::ContentType => put_text(out, field::CONTENT_TYPE, bytes),
            Key::ContentEncoding => put_text(out, field::CONTENT_ENCODING, bytes),
            Key::MessageId => put_text(out, field::MESSAGE_ID, bytes),
            Key::Correlation => put_bytes(out, field::CORRELATION_ID, bytes),
            Key::ReplySubject => put_text(out, field::REPLY_TO, bytes),
            Key::ReplyQueue => {
                put_text(out, field::REPLY_TO, &[subject::QUEUE_PREFIX.as_bytes(), bytes].concat());
            }
            other => amqp_name(other).into_iter().for_each(|name| put_property(out, name, value)),
        }
    }
    if !message.sender().is_empty() {
        put_property(out, SENDER, Value::text(message.sender()));
    }
    // It comes last, so that a buffer that has to grow does not move it.
    put_bytes(out, field::BODY, message.body());
}

#[inline(always)]
fn put_text(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    if bytes.is_ascii() {
        put_bytes(out, number, bytes);
    } else {
        put_bytes(out, number, escaped(bytes).as_bytes());
    }
}

fn put_property(out: &mut Vec<u8>, name: &str, value: Value<'_>) {
    let nested;
    let value = if matches!(value.kind, Kind::Array | Kind::Table) {
        nested = json(value).to_string();
        wire::Value::Text(&nested)
    } else {
        scalar(value)
    };
    wire::Property { name, value }.put(out);
}

fn scalar(value: Value<'_>) -> wire::Value<'_> {
    let binary = wire::Value::Binary(value.bytes);
    match value.kind {
        Kind::Text => str::from_utf8(value.bytes).map_or(binary, wire::Value::Text),
        Kind::Binary => binary,
        _ => (value.as_integer().map(wire::Value::Integer))
            .or_else(|| value.as_float().map(wire::Value::Real))
            .or_else(|| value.as_bool().map(wire::Value::Boolean))
            .unwrap_or_default(),
    }
}
