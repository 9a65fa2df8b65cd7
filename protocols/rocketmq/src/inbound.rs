//! Checks a message that a producer sends, and writes it in the model's form.

use std::borrow::Cow;
use std::io::Read;

use braidmq_grpc::crossing::{SENDER, override_for_mqtt};
use braidmq_grpc::protobuf::{Fields, Malformed};
use braidmq_model::limits::DELAY_MS;
use braidmq_model::{
    Address, Envelope, Key, MessageWriter, Origin, Property, Qos, Timestamp, Value,
};
use flate2::read::{GzDecoder, ZlibDecoder};
use prost::Message as _;
use ring::digest::{Context, SHA256};

use crate::limits::{BODY_BYTES, MESSAGE_ID_BYTES, NAME_BYTES, PROPERTIES_BYTES};
use crate::names;
use crate::status::{Outcome, check_size};
use crate::v2::system::Encoding;
use crate::v2::{Code, MessageType, Status, Time};

/// The property that holds a message's keys, with spaces between them.
pub const KEYS: &str = "x-keys";
/// Beside [`KEYS`], it shows that the message's key is its group, and not the first of those.
pub const GROUP: &str = "x-message-group";
pub const TRACE_CONTEXT: &str = "x-trace-context";
pub const CONTENT_TYPE: &str = "x-content-type";
/// Shows a subject that is not the topic's own. A message that is sent on does not keep it.
pub const SUBJECT: &str = "x-subject";

/// The schema's field numbers.
mod field {
    pub const TOPIC: u32 = 1;
    pub const PROPERTIES: u32 = 2;
    pub const SYSTEM: u32 = 3;
    pub const BODY: u32 = 4;

    pub const TAG: u32 = 1;
    pub const KEYS: u32 = 2;
    pub const ID: u32 = 3;
    pub const ENCODING: u32 = 5;
    pub const TYPE: u32 = 6;
    pub const DUE: u32 = 11;
    pub const GROUP: u32 = 17;
    pub const TRACE_CONTEXT: u32 = 18;
    pub const CHECK_AFTER: u32 = 19;
}

/// A message that has been checked, and that borrows its parts from the request.
#[derive(Default)]
pub struct Sent<'a> {
    encoded: &'a [u8],
    pub(crate) written_topic: &'a str,
    pub(crate) topic: Cow<'a, str>,
    pub(crate) id: &'a str,
    pub(crate) kind: MessageType,
    pub(crate) check_after_ms: Option<u64>,
    /// All of it but the address and the subject.
    pub(crate) envelope: Envelope<'static>,
    body: Cow<'a, [u8]>,
    is_compressed: bool,
    tag: &'a str,
    group: &'a str,
    keys: Cow<'a, str>,
    trace_context: &'a str,
}

/// The two texts of a resource, or of a map's entry.
#[inline]
fn pair(encoded: &[u8]) -> Result<(&str, &str), Malformed> {
    let mut pair = ("", "");
    for found in Fields::new(encoded) {
        let found = found?;
        match found.number {
            1 => pair.0 = found.text()?,
            2 => pair.1 = found.text()?,
            _ => {}
        }
    }
    Ok(pair)
}

impl<'a> Sent<'a> {
    /// Reads a message. A compressed body takes its size from `room`.
    pub fn read(encoded: &'a [u8], now: Timestamp, room: &mut usize) -> Outcome<Self> {
        let (origin, qos) = (Origin::Native, Qos::AtLeastOnce);
        let envelope = Envelope { origin, qos, time: now, ..Envelope::default() };
        let mut sent = Self { encoded, envelope, ..Self::default() };
        for found in Fields::new(encoded) {
            let found = found?;
            match found.number {
                field::TOPIC => sent.written_topic = pair(found.bytes()?)?.1,
                field::PROPERTIES => sent.check_property(pair(found.bytes()?)?)?,
                field::SYSTEM => sent.read_system(found.bytes()?)?,
                field::BODY => sent.body = found.bytes()?.into(),
                _ => {}
            }
        }
        sent.topic = names::topic(sent.written_topic)?;
        let head_bytes = encoded.len() - sent.body.len();
        check_size(
            Code::MessagePropertiesTooLarge,
            "all but the body",
            head_bytes,
            PROPERTIES_BYTES,
        )?;
        check_size(Code::MessageBodyTooLarge, "the body", sent.body.len(), BODY_BYTES)?;
        check_size(Code::IllegalMessageId, "the message id", sent.id.len(), MESSAGE_ID_BYTES)?;
        check_size(Code::IllegalMessageTag, "the tag", sent.tag.len(), NAME_BYTES)?;
        check_size(Code::IllegalMessageGroup, "the message group", sent.group.len(), NAME_BYTES)?;
        if sent.id.is_empty() {
            return Err(Status::new(Code::IllegalMessageId, "the message has no id"));
        }
        if sent.tag.contains('|') {
            return Err(Status::new(Code::IllegalMessageTag, "a tag cannot contain '|'"));
        }
        if sent.kind == MessageType::Fifo && sent.group.is_empty() {
            return Err(Status::new(Code::IllegalMessageGroup, "a FIFO message needs a group"));
        }
        if sent.is_compressed {
            sent.body = inflate(&sent.body, BODY_BYTES.min(*room))?.into();
            *room -= sent.body.len();
        }
        Ok(sent)
    }

    fn check_property(&mut self, (name, value): (&str, &str)) -> Outcome {
        let code = Code::IllegalMessagePropertyKey;
        if name.is_empty() {
            return Err(Status::new(code, "a property has no name"));
        }
        check_size(code, "a property's name", name.len(), u16::MAX.into())?;
        override_for_mqtt(name, || value, &mut self.envelope)
            .map_err(|text| Status::new(code, text))
    }

    fn read_system(&mut self, encoded: &'a [u8]) -> Outcome {
        for found in Fields::new(encoded) {
            let found = found?;
            match found.number {
                field::TAG => self.tag = found.text()?,
                field::KEYS => self.add_key(found.text()?)?,
                field::ID => self.id = found.text()?,
                field::ENCODING => self.is_compressed = found.varint()? == Encoding::Gzip as u64,
                field::TYPE => {
                    self.kind = MessageType::try_from(found.varint()? as i32).map_err(|_| {
                        let text =
                            "only normal, FIFO, delayed and transactional messages are served";
                        Status::new(Code::Unsupported, text)
                    })?;
                }
                field::DUE => {
                    let due = Timestamp(Time::decode(found.bytes()?)?.ms().unwrap_or(0));
                    self.envelope.delay_ms = due.since(self.envelope.time);
                    if self.envelope.delay_ms > DELAY_MS {
                        let text = "the delivery time is over ten years from now";
                        return Err(Status::new(Code::IllegalDeliveryTime, text));
                    }
                }
                field::GROUP => self.group = found.text()?,
                field::TRACE_CONTEXT => self.trace_context = found.text()?,
                field::CHECK_AFTER => {
                    self.check_after_ms = Time::decode(found.bytes()?)?.ms().filter(|&ms| ms > 0);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_key(&mut self, key: &'a str) -> Outcome {
        check_size(Code::IllegalMessageKey, "a key", key.len(), NAME_BYTES)?;
        match self.keys.is_empty() {
            true => self.keys = key.into(),
            false => self.keys.to_mut().extend([" ", key]),
        }
        Ok(())
    }

    /// The id of its transaction, which only a resend shares. Message ids alone can clash: threads
    /// of one Node.js process each count theirs from zero.
    pub(crate) fn transaction_id(&self, sender: &str) -> String {
        let mut context = Context::new(&SHA256);
        for part in [sender.as_bytes(), self.topic.as_bytes(), &self.body[..]] {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        let digest = context.finish();
        let short =
            digest.as_ref()[..8].iter().fold(0u64, |all, &byte| (all << 8) | u64::from(byte));
        format!("{}:{}:{short:016x}", self.topic, self.id)
    }

    /// Appends it to `out`.
    pub fn put(&self, out: &mut Vec<u8>) {
        let topic = self.topic.as_bytes();
        let tagged = (!self.tag.is_empty()).then(|| [&self.topic, self.tag].join("/"));
        let subject = tagged.as_ref().map_or(topic, String::as_bytes);
        let envelope = Envelope { address: Address::Topic(topic), subject, ..self.envelope };
        let mut writer = MessageWriter::new(out, &envelope);

        let first_key = self.keys.split(' ').next().unwrap_or_default();
        let key = if self.group.is_empty() { first_key } else { self.group };
        let group_beside_keys = if self.keys.is_empty() { "" } else { self.group };
        for property in [
            Property::new(Key::Tag, Value::text(self.tag)),
            Property::new(Key::MessageKey, Value::text(key)),
            Property::new(Key::MessageId, Value::text(self.id)),
            Property::header(KEYS, Value::text(&*self.keys)),
            Property::header(GROUP, Value::text(group_beside_keys)),
            Property::header(TRACE_CONTEXT, Value::text(self.trace_context)),
        ] {
            if !property.value.bytes.is_empty() {
                writer.property(property);
            }
        }
        for (name, value) in Fields::new(self.encoded).repeated(field::PROPERTIES).flat_map(pair) {
            match name {
                SENDER | SUBJECT | KEYS | GROUP => {}
                CONTENT_TYPE => {
                    writer.property(Property::new(Key::ContentType, Value::text(value)))
                }
                _ => writer.property(Property::header(name, Value::text(value))),
            }
        }
        writer.finish(&self.body);
    }
}

/// Other protocols' consumers would not know that a body is compressed. The SDKs call both formats
/// GZIP.
#[cold]
fn inflate(compressed: &[u8], most_bytes: usize) -> Outcome<Vec<u8>> {
    let reader: Box<dyn Read + '_> = match compressed {
        [0x1F, 0x8B, ..] => Box::new(GzDecoder::new(compressed)),
        _ => Box::new(ZlibDecoder::new(compressed)),
    };
    let mut body = Vec::new();
    reader.take(most_bytes as u64 + 1).read_to_end(&mut body).map_err(|cause| {
        Status::new(Code::MessageCorrupted, format!("the body does not inflate: {cause}"))
    })?;
    if body.len() > most_bytes {
        let text = format!("the body inflates to over {most_bytes} bytes");
        return Err(Status::new(Code::MessageBodyTooLarge, text));
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;
    use crate::outbound;
    use crate::v2::{Message, Resource, System};

    const NOW: Timestamp = Timestamp(1_000_000);

    fn stored_and_delivered(encoded: &[u8]) -> Outcome<Message> {
        let (mut stored, mut room) = (Vec::new(), BODY_BYTES);
        let sent = Sent::read(encoded, NOW, &mut room)?;
        sent.put(&mut stored);
        Ok(outbound::message(&stored.into(), Default::default(), sent.written_topic))
    }

    fn generated(random: &mut fastrand::Rng) -> Message {
        let word =
            |random: &mut fastrand::Rng| random.choice(["a", "b", "é/ß"]).unwrap().to_owned();
        let system = System {
            id: word(random),
            tag: random.bool().then(|| word(random)),
            group: random.bool().then(|| word(random)),
            trace_context: random.bool().then(|| word(random)),
            keys: (0..random.u8(..3)).map(|_| word(random)).collect(),
            due: random.bool().then(|| Time::of(NOW.0 + random.u64(1..1 << 30))),
            ..System::default()
        };
        let mut properties: Vec<_> = (0..random.u8(..3)).map(|_| word(random)).collect();
        properties.extend(random.bool().then(|| CONTENT_TYPE.to_owned()));
        Message {
            topic: Some(Resource { name: "t%2E1".into(), ..Resource::default() }),
            properties: properties.into_iter().map(|name| (name, word(random))).collect(),
            system: Some(system),
            body: (0..random.u16(..300)).map(|_| random.u8(..)).collect(),
        }
    }

    #[test]
    fn a_message_is_delivered_as_it_was_sent() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = |Message { topic, properties, system, body }| {
            let System { id, tag, group, trace_context, keys, due, .. } = Option::unwrap(system);
            (topic, properties, body, id, tag, group, trace_context, keys, due)
        };
        for _ in 0..2000 {
            let sent = generated(&mut random);
            assert_eq!(parts(stored_and_delivered(&sent.encode_to_vec()).unwrap()), parts(sent));
        }
    }

    #[test]
    fn both_compressed_formats_inflate_up_to_a_limit() {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&[7; 1000]).and_then(|()| zlib.write_all(&[7; 1000])).unwrap();
        for compressed in [gzip.finish().unwrap(), zlib.finish().unwrap()] {
            assert_eq!(inflate(&compressed, 1000).unwrap(), [7; 1000]);
            assert_eq!(inflate(&compressed, 999).unwrap_err().code(), Code::MessageBodyTooLarge);
        }
        assert_eq!(inflate(b"plain", 1000).unwrap_err().code(), Code::MessageCorrupted);
    }
}
