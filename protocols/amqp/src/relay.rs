//! The front-end's rules for messages, for a caller that is a client of another broker.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
use braidmq_model::{ChannelId, Message, Timestamp, subject};

use crate::content::{BASIC_CLASS, Content, ContentHeader, Progress, PublishMethod, Publisher};
use crate::frame::{FRAMING_BYTES, cut_short};

/// What precedes the property flags in a content header: its class, weight and body size.
const PREAMBLE_BYTES: usize = 12;

/// The routing key and the properties that an AMQP consumer would see on a message, in a header
/// frame of at most `frame_max` bytes. `scratch` is only room to work in.
pub fn to_publish(
    message: Message<'_>,
    frame_max: usize,
    now: Timestamp,
    scratch: &mut Vec<u8>,
) -> Result<(String, BasicProperties), &'static str> {
    let mut key = Vec::new();
    subject::put_swapped(cut_short(message.subject()), &mut key);
    let key = String::from_utf8(key).map_err(|_| "the routing key is not UTF-8")?;
    let message = Message::new(message.head());
    scratch.clear();
    let content = Content { message, progress: Progress::default(), now };
    content.write(ChannelId::CONNECTION, frame_max, scratch);
    let parsed = parse_properties(&scratch[FRAMING_BYTES - 1 + PREAMBLE_BYTES..]);
    let (_, properties) = parsed.map_err(|_| "a property, such as correlation_id, is not UTF-8")?;
    Ok((key, properties))
}

/// Appends the stored form of a delivery, and leaves its content header in `header`. An error
/// appends nothing, and is what a client of this broker would have been told.
pub fn store(
    (routing_key, properties, body): (&str, &BasicProperties, &[u8]),
    now: Timestamp,
    header: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    header.clear();
    header.extend_from_slice(&BASIC_CLASS);
    header.resize(PREAMBLE_BYTES, 0);
    let written = gen_properties(properties)(std::mem::take(header).into());
    *header = written.map_err(|error| format!("the properties have no encoding: {error}"))?.write;

    let (exchange, routing_key) = (subject::EXCHANGE.as_bytes(), routing_key.as_bytes());
    let method = PublishMethod { exchange, routing_key, mandatory: false };
    let user = properties.user_id().as_ref().map_or("", |user| user.as_str()).as_bytes();
    let publisher = Publisher { user, reply_queue: None, now };
    let stored = ContentHeader::parse(header).and_then(|it| it.store(method, publisher, out));
    stored.map_err(|fault| fault.text().to_owned())?;
    out.extend_from_slice(body);
    Ok(())
}
