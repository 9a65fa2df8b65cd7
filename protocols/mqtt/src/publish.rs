//! From a PUBLISH, or a will, to a stored message (3.3).
//!
//! All that is stored has been checked, and is copied once: from the input into the batch.

use braidmq_model::limits::{BODY_BYTES, DELAY_MS, PROPERTIES_BYTES};
use braidmq_model::{
    Assurance, ChannelId, Command, Envelope, Key, Kind, MessageWriter, Origin, Property, Publish,
    Qos, Timestamp, Turn, Value,
};

use crate::acknowledge::Token;
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::limits::NAME_BYTES;
use crate::properties::{Block, Id, Ids, user};
use crate::topic::{self, Target};
use crate::wire::{DUP, Reader};

/// The properties that a PUBLISH and a will share.
pub(crate) const MESSAGE_PROPERTIES: Ids = Ids::USER
    .and(Id::PayloadFormatIndicator)
    .and(Id::MessageExpiryInterval)
    .and(Id::ContentType)
    .and(Id::ResponseTopic)
    .and(Id::CorrelationData);

const PUBLISH_PROPERTIES: Ids =
    MESSAGE_PROPERTIES.and(Id::TopicAlias).and(Id::SubscriptionIdentifier);

impl Connection {
    #[inline(always)]
    pub(crate) fn receive_publish(
        &mut self,
        flags: u8,
        mut reader: Reader<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let qos = Qos::from_level(flags >> 1 & 3).ok_or_else(|| Fault::malformed("QoS is 3"))?;
        let mut topic = reader.counted()?;
        let id = match qos {
            // MQTT-3.3.1-2
            Qos::AtMostOnce if flags & DUP != 0 => return Err(Fault::malformed("QoS 0 has DUP")),
            Qos::AtMostOnce => 0,
            _ => reader.packet_id()?,
        };
        let properties = self.peer.properties(&mut reader, PUBLISH_PROPERTIES)?;
        // MQTT-3.3.4-6
        if properties.has(Id::SubscriptionIdentifier) {
            return Err(Fault::protocol("a client's PUBLISH has a SubscriptionIdentifier"));
        }
        let alias = properties.number(Id::TopicAlias);
        if alias.is_none() || !topic.is_empty() {
            topic::check_name(topic)?;
        }
        if qos != Qos::AtMostOnce {
            self.take_quota()?;
        }
        if let Some(alias) = alias {
            topic = self.inbound_aliases.get_or_insert_default().resolve(alias as u16, topic)?;
        }

        let draft = Draft { topic, qos, retain: flags & 1 != 0, properties, payload: reader.0 };
        let token = Token::new(qos, id);
        let messages = &mut turn.commands.messages;
        let start = messages.len();
        if let Err(fault) = draft.write(&self.client_id, turn.now, messages) {
            messages.truncate(start);
            return self.refuse_in_turn(token, fault, turn);
        }
        let publish = Publish {
            channel: ChannelId::CONNECTION,
            start: start as u32,
            length: (messages.len() - start) as u32,
            token: token.0,
            assurance: match qos {
                Qos::AtMostOnce => Assurance::None,
                Qos::AtLeastOnce => Assurance::Receipt,
                Qos::ExactlyOnce => Assurance::Once,
            },
            mandatory: false,
            staged: false,
        };
        turn.command(Command::Publish(publish));
        Ok(())
    }
}

/// A well-formed message from a client, which may yet be refused.
pub(crate) struct Draft<'a> {
    pub topic: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    pub properties: Block<'a>,
    pub payload: &'a [u8],
}

impl Draft<'_> {
    /// Appends the stored form. After an error, `out` may hold a part of it.
    #[inline(always)]
    pub fn write(&self, sender: &str, now: Timestamp, out: &mut Vec<u8>) -> Result<()> {
        if self.payload.len() > BODY_BYTES {
            let text = format!("the payload is larger than {BODY_BYTES} bytes");
            return Err(Fault::new(Reason::QUOTA_EXCEEDED, text));
        }
        let envelope = Envelope {
            origin: Origin::Mqtt,
            subject: self.topic,
            sender: sender.as_bytes(),
            qos: self.qos,
            retain: self.retain,
            time: now,
            ..Envelope::default()
        };
        if self.properties.is_empty() && !self.topic.starts_with(b"$") {
            MessageWriter::new(out, &envelope).finish(self.payload);
            return Ok(());
        }
        self.write_in_full(envelope, out)
    }

    fn write_in_full(&self, plain: Envelope<'_>, out: &mut Vec<u8>) -> Result<()> {
        let mut buffer;
        let target = if self.topic.starts_with(b"$") {
            buffer = [0; NAME_BYTES];
            Target::parse(self.topic, &mut buffer)?
        } else {
            Target::plain(self.topic)
        };
        let Target { address, subject, delay_ms } = target;
        let mut envelope = Envelope { address, subject, delay_ms, ..plain };
        self.apply_properties(&mut envelope)?;
        let mut writer = MessageWriter::new(out, &envelope);
        self.write_properties(&mut writer)?;
        writer.finish(self.payload);
        Ok(())
    }

    /// Acts on the properties that speak to the broker.
    fn apply_properties(&self, envelope: &mut Envelope<'_>) -> Result<()> {
        let refused = |text| Fault::new(Reason::IMPLEMENTATION_SPECIFIC, text);
        for entry in self.properties.entries() {
            match entry.id {
                Id::MessageExpiryInterval => envelope.ttl_ms = Some(u64::from(entry.number) * 1000),
                // 3.3.2.3.2
                Id::PayloadFormatIndicator
                    if entry.number == 1 && str::from_utf8(self.payload).is_err() =>
                {
                    let text = "the payload is marked as UTF-8, but is not";
                    return Err(Fault::new(Reason::PAYLOAD_FORMAT_INVALID, text));
                }
                Id::UserProperty if entry.name == user::DELAY => {
                    let delay_ms = str::from_utf8(entry.bytes)
                        .ok()
                        .and_then(|text| text.parse::<i64>().ok())
                        .ok_or_else(|| refused("x-delay is not a whole number of milliseconds"))?;
                    // AMQP brokers negate the delay of a message that has served it.
                    envelope.delay_ms = envelope.delay_ms.max(delay_ms.try_into().unwrap_or(0));
                }
                _ => {}
            }
        }
        if envelope.delay_ms > DELAY_MS {
            return Err(refused("the delay is longer than ten years"));
        }
        Ok(())
    }

    /// Stores the properties that travel with the message, in their order (MQTT-3.3.2-18).
    fn write_properties(&self, writer: &mut MessageWriter<'_>) -> Result<()> {
        let (mut has_key, mut has_tag) = (false, false);
        let is_first = |seen: &mut bool| !std::mem::replace(seen, true);
        for entry in self.properties.entries() {
            let (text, byte) = (Value::text(entry.bytes), [entry.number as u8]);
            writer.property(match entry.id {
                Id::PayloadFormatIndicator => {
                    Property::new(Key::PayloadFormat, Value::new(Kind::U8, &byte))
                }
                Id::ContentType => Property::new(Key::ContentType, text),
                Id::ResponseTopic => Property::new(Key::ReplySubject, text),
                Id::CorrelationData => {
                    Property::new(Key::Correlation, Value::new(Kind::Binary, entry.bytes))
                }
                Id::UserProperty => match entry.name {
                    user::DELAY => continue,
                    user::KEY if is_first(&mut has_key) => Property::new(Key::MessageKey, text),
                    user::TAG if is_first(&mut has_tag) => Property::new(Key::Tag, text),
                    name => Property::header(name, text),
                },
                _ => continue,
            });
            if writer.properties_bytes() > PROPERTIES_BYTES {
                let text = format!("the properties take more than {PROPERTIES_BYTES} bytes");
                return Err(Fault::new(Reason::QUOTA_EXCEEDED, text));
            }
        }
        Ok(())
    }
}
