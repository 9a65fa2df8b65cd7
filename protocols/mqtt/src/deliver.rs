//! From any stored message to a valid PUBLISH (3.3).
//!
//! This cannot fail: a topic is escaped, and a property that MQTT cannot express is left out. An
//! alias is set only by a packet that is really sent.

use std::borrow::Cow;

use braidmq_model::subject::QUEUE_PREFIX;
use braidmq_model::{
    Command, Delivery, Events, Key, Kind, Message, Origin, Packet, Qos, Step, Timestamp, Turn,
    Value,
};

use crate::connection::{Connection, Phase};
use crate::peer::Peer;
use crate::properties::{Id, user};
use crate::text::{self, Percent};
use crate::wire::{self, DUP, kind};
use crate::{alias, topic};

/// The size of a Topic Alias property.
const ALIAS_BYTES: usize = 3;

impl Connection {
    #[inline]
    pub(crate) fn deliver(&mut self, delivery: &Delivery, events: &Events, turn: &mut Turn<'_>) {
        let message = events.message(delivery.message);
        let id = (delivery.qos != Qos::AtMostOnce).then_some(delivery.tag as u16);
        // MQTT-3.8.3-3
        if delivery.no_local && message.sender() == self.client_id.as_bytes() {
            if let Some(id) = id {
                self.report_unsent(id, Step::Skip, turn);
            }
            return;
        }
        let first = kind::PUBLISH
            | if delivery.redelivered && id.is_some() { DUP } else { 0 } // MQTT-3.3.1-2
            | (delivery.qos as u8) << 1
            | u8::from(delivery.retain);
        let out = &mut *turn.output;
        if !self.peer.is_v5() && topic::is_verbatim(message) {
            put_plain(first, id, message, out);
            return;
        }
        let (start, now) = (out.len(), turn.now);
        let outgoing = Outgoing { first, id, message, identifiers: events.identifiers(delivery) };
        let mut aliases = self.outbound_aliases.as_deref_mut();
        // An alias is longer than the shortest topics, so a packet may fit only without it.
        while !outgoing.put(self.peer, aliases.as_deref_mut(), now, out) {
            out.truncate(start);
            if aliases.take().is_none() {
                return self.report_unsent(id.unwrap_or(0), Step::TooLarge, turn); // MQTT-3.1.2-25
            }
        }
    }

    fn report_unsent(&self, id: u16, step: Step, turn: &mut Turn<'_>) {
        if self.phase != Phase::Closing {
            turn.command(Command::Packet(Packet { id, step }));
        }
    }
}

/// A PUBLISH to write.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    /// The packet's first byte.
    pub first: u8,
    pub id: Option<u16>,
    pub message: Message<'a>,
    pub identifiers: &'a [u32],
}

impl Outgoing<'_> {
    /// Writes it, or a part of it and returns false if the client does not take its size.
    pub fn put(
        self,
        peer: Peer,
        aliases: Option<&mut alias::Outbound>,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> bool {
        let Self { first, id, message, identifiers } = self;
        let body = message.body();
        out.extend_from_slice(&[first, 0]);
        let head = out.len();
        topic::put_name(message, out);
        let name = head + 2..out.len();
        let mut alias = aliases.as_ref().and_then(|all| all.find(&out[name.clone()]));
        if alias.is_some() {
            out.truncate(head);
            wire::put_counted(&[], out);
        }
        if let Some(id) = id {
            out.extend_from_slice(&id.to_be_bytes());
        }
        if peer.is_v5() {
            let others = out.len() - head + body.len();
            out.push(0);
            let block = out.len();
            put_properties(message, identifiers, now, out);
            if let Some(aliases) = aliases
                && alias.is_none()
                && peer.takes_properties(out.len() - block + ALIAS_BYTES, others)
            {
                alias = aliases.assign(&out[name]);
            }
            if let Some(alias) = alias {
                Id::TopicAlias.put_number(alias.into(), out);
            }
            wire::patch_variable(out.len() - block, block - 1, out);
        }
        let remaining = out.len() - head + body.len();
        if !peer.takes(remaining) {
            return false;
        }
        wire::patch_variable(remaining, head - 1, out);
        out.extend_from_slice(body);
        true
    }
}

/// Writes a PUBLISH of 3.1 or 3.1.1 whose topic is the subject, and so whose size is known.
#[inline]
fn put_plain(first: u8, id: Option<u16>, message: Message<'_>, out: &mut Vec<u8>) {
    let (subject, body) = (message.subject(), message.body());
    out.push(first);
    wire::put_variable(2 + subject.len() + id.map_or(0, |_| 2) + body.len(), out);
    wire::put_counted(subject, out);
    if let Some(id) = id {
        out.extend_from_slice(&id.to_be_bytes());
    }
    out.extend_from_slice(body);
}

fn put_properties(message: Message<'_>, identifiers: &[u32], now: Timestamp, out: &mut Vec<u8>) {
    if !message.properties().as_bytes().is_empty() {
        put_stored_properties(message, out);
    }
    for &identifier in identifiers.iter().filter(|&&identifier| identifier != 0) {
        Id::SubscriptionIdentifier.put_number(identifier, out);
    }
    // MQTT-3.3.2-6
    if let Some(remaining_ms) = message.remaining_ms(now) {
        let seconds = u32::try_from(remaining_ms.div_ceil(1000)).unwrap_or(u32::MAX);
        Id::MessageExpiryInterval.put_number(seconds, out);
    }
}

fn put_stored_properties(message: Message<'_>, out: &mut Vec<u8>) {
    // Stored properties may repeat, but MQTT allows that only of user properties.
    let mut written = 0u64;
    let mut is_first = |id: Id| {
        let before = written;
        written |= 1 << id as u8;
        written != before
    };
    // Another protocol may keep a key or tag as a header too, and it is shown once.
    let is_shown =
        |key| message.origin() != Origin::Mqtt && message.properties().get(key).is_some();
    let (shows_key, shows_tag) = (is_shown(Key::MessageKey), is_shown(Key::Tag));

    for property in message.properties() {
        let (value, bytes) = (property.value, property.value.bytes);
        match property.key {
            Key::Header => match property.name {
                user::DELAY => {}
                user::KEY if shows_key => {}
                user::TAG if shows_tag => {}
                name => put_user_property(name, value, out),
            },
            Key::MessageKey => put_user_property(user::KEY, value, out),
            Key::Tag => put_user_property(user::TAG, value, out),
            Key::PayloadFormat
                if matches!(bytes, [0 | 1]) && is_first(Id::PayloadFormatIndicator) =>
            {
                Id::PayloadFormatIndicator.put_number(bytes[0].into(), out);
            }
            Key::ContentType if text::is_string(bytes) && is_first(Id::ContentType) => {
                Id::ContentType.put_bytes(bytes, out);
            }
            Key::Correlation
                if bytes.len() <= text::STRING_BYTES && is_first(Id::CorrelationData) =>
            {
                Id::CorrelationData.put_bytes(bytes, out);
            }
            Key::ReplySubject if !bytes.is_empty() && is_first(Id::ResponseTopic) => {
                out.push(Id::ResponseTopic as u8);
                topic::put_subject(bytes, out);
            }
            Key::ReplyQueue if !bytes.is_empty() && is_first(Id::ResponseTopic) => {
                out.push(Id::ResponseTopic as u8);
                topic::put_prefixed(QUEUE_PREFIX, bytes, Percent::Escaped, out);
            }
            _ => {}
        }
    }
}

fn put_user_property(name: &[u8], value: Value<'_>, out: &mut Vec<u8>) {
    let scalar: Option<Cow<'_, str>>;
    let bytes = if value.kind == Kind::Text {
        value.bytes
    } else {
        scalar = value.to_text();
        let Some(text) = &scalar else { return };
        text.as_bytes()
    };
    if text::is_string(name) && text::is_string(bytes) {
        Id::UserProperty.put_bytes(name, out);
        wire::put_counted(bytes, out);
    }
}
