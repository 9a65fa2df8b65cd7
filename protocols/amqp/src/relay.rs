//! The front-end's rules for messages, for a caller that is a client of another broker.

use amq_protocol::protocol::BasicProperties;
use amq_protocol::protocol::basic::{gen_properties, parse_properties};
use amq_protocol::types::AMQPValue;
use braidmq_model::limits::PROPERTIES_BYTES;
use braidmq_model::{ChannelId, Key, Kind, Message, Timestamp, subject};

use crate::content::{
    BASIC_CLASS, Content, ContentHeader, Progress, PublishMethod, Publisher, check_readable,
};
use crate::fault::NOT_NOW;
use crate::frame::{
    FRAMING_BYTES, Frame, FrameWriter, HEADER, METHOD, cut_short, is_text, take_short,
};
use crate::method::MethodId;

/// What precedes the property flags in a content header: its class, weight and body size.
const PREAMBLE_BYTES: usize = 12;

/// The only header of a delivery that a [`Mender`] has wrapped. It holds a short string, which is
/// the routing key if that was replaced, and then the content header as it came.
const WRAPPED: &str = "x-bridge-wrapped";

/// Whether the text of a 406 is BraidMQ's for a limit, and so says nothing against the message.
pub fn is_passing(text: &str) -> bool {
    text.split_once(" - ").is_some_and(|(_, reason)| reason.starts_with(NOT_NOW))
}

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
    let mut routing_key = routing_key.as_bytes();
    header.clear();
    let wrapped = properties.headers().as_ref().and_then(|table| table.inner().get(WRAPPED));
    if let Some(AMQPValue::LongString(wrapped)) = wrapped {
        let mut rest = wrapped.as_bytes();
        routing_key = take_short(&mut rest).filter(|key| !key.is_empty()).unwrap_or(routing_key);
        header.extend_from_slice(rest);
    } else {
        header.extend_from_slice(&BASIC_CLASS);
        header.resize(PREAMBLE_BYTES, 0);
        let written = gen_properties(properties)(std::mem::take(header).into());
        *header = written.map_err(|it| format!("the properties have no encoding: {it}"))?.write;
    }

    let exchange = subject::EXCHANGE.as_bytes();
    let method = PublishMethod { exchange, routing_key, mandatory: false };
    let stored = ContentHeader::parse(header).and_then(|parsed| {
        let user = { parsed }.find(|(key, _)| *key == Key::UserId).map(|(_, user)| user.bytes);
        let publisher = Publisher { user: user.unwrap_or_default(), reply_queue: None, now };
        parsed.store(method, publisher, out)
    });
    stored.map_err(|fault| fault.text().to_owned())?;
    out.extend_from_slice(body);
    Ok(())
}

/// Rewrites what a broker sends, so that amq-protocol can parse every delivery.
///
/// That parser fails on a short string that is not UTF-8, and would again on each redelivery. So
/// the properties of such a delivery, and of one that is too large, are wrapped for [`store`].
#[derive(Default)]
pub struct Mender {
    /// The start of a frame.
    held: Vec<u8>,
    /// How many more bytes go through as they are.
    passing: usize,
    /// The routing key that was replaced in the last delivery, until its content header has come.
    key: Vec<u8>,
}

impl Mender {
    /// Takes the next bytes, and appends those that are ready to `out`.
    pub fn mend(&mut self, input: &[u8], out: &mut Vec<u8>) {
        let mut held = std::mem::take(&mut self.held);
        held.extend_from_slice(input);
        let mut rest = &held[..];
        loop {
            let passed;
            (passed, rest) = rest.split_at(self.passing.min(rest.len()));
            out.extend_from_slice(passed);
            self.passing -= passed.len();
            let Some(&[kind, _, _, a, b, c, d]) = rest.first_chunk() else { break };
            let taken = matches!(kind, METHOD | HEADER)
                .then(|| Frame::take(&mut { rest }, PROPERTIES_BYTES));
            let frame_bytes = FRAMING_BYTES + u32::from_be_bytes([a, b, c, d]) as usize;
            match taken {
                Some(Ok(None)) => break,
                Some(Ok(Some(frame))) if self.rewrite(frame, out) => rest = &rest[frame_bytes..],
                _ => self.passing = frame_bytes,
            }
        }
        let used = held.len() - rest.len();
        held.drain(..used);
        self.held = held;
    }

    /// Appends a frame in the place of `frame` and returns true, if that is needed.
    fn rewrite(&mut self, Frame { kind, channel, payload }: Frame<'_>, out: &mut Vec<u8>) -> bool {
        if kind == METHOD {
            let Some(key) = delivery_key(payload).filter(|key| !is_text(key)) else { return false };
            let head = &payload[..payload.len() - key.len() - 1];
            let shown = String::from_utf8_lossy(key);
            FrameWriter::new(out, METHOD, channel).bytes(head).short(shown.as_bytes()).end();
            key.clone_into(&mut self.key);
            return true;
        }
        if payload.len() < PREAMBLE_BYTES || (self.key.is_empty() && is_readable(payload)) {
            return false;
        }
        const ONLY_HEADERS: [u8; 2] = [0x20, 0];
        let key = std::mem::take(&mut self.key);
        let value = [&[key.len() as u8][..], &key, payload].concat();
        let (name, length) = (WRAPPED.as_bytes(), (value.len() as u32).to_be_bytes());
        let table = [&[name.len() as u8][..], name, b"S", &length, &value].concat();
        let writer = FrameWriter::new(out, HEADER, channel).bytes(&payload[..PREAMBLE_BYTES]);
        writer.bytes(&ONLY_HEADERS).long(&table).end();
        true
    }
}

/// The routing key, if the payload of a method frame is a `basic.deliver`.
fn delivery_key(payload: &[u8]) -> Option<&[u8]> {
    let mut rest = payload.strip_prefix(&MethodId::DELIVER.to_bytes())?;
    let _consumer = take_short(&mut rest)?;
    let _tag_and_flag = rest.split_off(..9)?;
    let _exchange = take_short(&mut rest)?;
    take_short(&mut rest).filter(|_| rest.is_empty())
}

/// A publisher's own header named [`WRAPPED`] is wrapped too, so that it chooses no routing key.
fn is_readable(header: &[u8]) -> bool {
    ContentHeader::parse(header).is_ok_and(|mut fields| {
        fields.all(|(_, value)| match value.kind {
            Kind::Text => is_text(value.bytes),
            Kind::Table => {
                value.validate().is_ok()
                    && value.fields().all(|(name, inner)| {
                        name != WRAPPED.as_bytes() && check_readable(name, inner).is_ok()
                    })
            }
            _ => true,
        })
    })
}
