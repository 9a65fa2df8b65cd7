//! The neutral encoding of a message's properties: typed, ordered, and open to duplicates.
//!
//! ```text
//! key: u8 | kind: u8 | name length: u16, name (only for Key::Header) | length | value
//! length: one byte below 255, or 255 and then a u32           (lengths are little-endian)
//! ```

use crate::{Kind, Value};

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// What a [`Property`] means. The discriminant is stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Key { $($(#[$doc])* $name = $code,)* }

        impl Key {
            #[inline]
            fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$name),)* _ => None }
            }
        }
    };
}

keys! {
    /// The user's own, under a name: an AMQP header, an MQTT user property, a native property.
    Header = 0,
    /// The AMQP message had a header table, though perhaps an empty one. It is void, or a byte that
    /// tells which other properties were derived from that table.
    HeaderTable = 1,
    /// Text: the body's media type.
    ContentType = 2,
    /// Text: AMQP's `content_encoding`.
    ContentEncoding = 3,
    /// A byte: AMQP's `delivery_mode`, as it was sent.
    DeliveryMode = 4,
    /// A byte: the lane in a priority queue.
    Priority = 5,
    /// Bytes that match a reply to its request.
    Correlation = 6,
    /// Text: the queue that awaits the reply.
    ReplyQueue = 7,
    /// Text: the subject on which the reply is awaited.
    ReplySubject = 8,
    /// Text: AMQP's `expiration`, as it was sent. The time to live is in the envelope.
    Expiration = 9,
    /// Text: the publisher's own id for the message.
    MessageId = 10,
    /// A time: AMQP's `timestamp`.
    Timestamp = 11,
    /// Text: AMQP's `type`.
    Type = 12,
    /// Text: AMQP's `user_id`.
    UserId = 13,
    /// Text: AMQP's `app_id`.
    AppId = 14,
    /// Text: AMQP's `cluster_id`.
    ClusterId = 15,
    /// A byte: MQTT's Payload Format Indicator.
    PayloadFormat = 16,
    /// Text: picks the topic's queue, orders deliveries in ordered groups, and finds the message.
    MessageKey = 17,
    /// Text: what tag filters select by.
    Tag = 18,
    /// An array of text: more routing keys, as subjects, from AMQP's `CC` and `BCC`.
    /// It is never shown to a consumer.
    ExtraSubjects = 19,
}

/// One property, borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Property<'a> {
    /// Its meaning.
    pub key: Key,
    /// Its name, of at most 65,535 bytes. Empty unless the key is [`Key::Header`].
    pub name: &'a [u8],
    /// Its value.
    pub value: Value<'a>,
}

const LONG: u8 = u8::MAX;

impl<'a> Property<'a> {
    /// A property with a fixed meaning.
    #[inline]
    pub fn new(key: Key, value: Value<'a>) -> Self {
        Self { key, name: &[], value }
    }

    /// A property of the user's own.
    #[inline]
    pub fn header(name: &'a (impl AsRef<[u8]> + ?Sized), value: Value<'a>) -> Self {
        Self { key: Key::Header, name: name.as_ref(), value }
    }

    /// Appends its encoding.
    #[inline(always)]
    pub fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[self.key as u8, self.value.kind as u8]);
        if self.key == Key::Header {
            let length = u16::try_from(self.name.len()).expect("a name fits 65,535 bytes");
            out.extend_from_slice(&length.to_le_bytes());
            out.extend_from_slice(self.name);
        }
        match u8::try_from(self.value.bytes.len()) {
            Ok(length) if length != LONG => out.push(length),
            _ => {
                out.push(LONG);
                out.extend_from_slice(&(self.value.bytes.len() as u32).to_le_bytes());
            }
        }
        out.extend_from_slice(self.value.bytes);
    }
}

/// A view of encoded properties, and an iterator over them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// A view of bytes that [`Property::put`] wrote.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The encoding of the properties not yet iterated over.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// The first value under `key`.
    #[inline]
    pub fn get(&self, key: Key) -> Option<Value<'a>> {
        self.clone().find(|property| property.key == key).map(|property| property.value)
    }

    /// The first of the user's values named `name`.
    #[inline]
    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.clone()
            .find(|property| property.key == Key::Header && property.name == name.as_ref())
            .map(|property| property.value)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }
}

impl<'a> Iterator for Properties<'a> {
    type Item = Property<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Property<'a>> {
        let [key, kind] = self.take()?;
        let (key, kind) = (Key::from_code(key)?, Kind::from_tag(kind)?);
        let name_length = if key == Key::Header { u16::from_le_bytes(self.take()?) } else { 0 };
        let name = self.0.split_off(..usize::from(name_length))?;
        let length = match self.take()? {
            [LONG] => u32::from_le_bytes(self.take()?) as usize,
            [short] => short.into(),
        };
        Some(Property { key, name, value: Value::new(kind, self.0.split_off(..length)?) })
    }
}
