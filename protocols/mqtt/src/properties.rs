//! MQTT 5's properties (2.2.2). A [`Block`] is checked once, and then read where it lies.

use crate::fault::{Fault, Reason, Result};
use crate::text;
use crate::wire::{self, Reader};

#[derive(Clone, Copy)]
enum Type {
    Byte,
    TwoBytes,
    FourBytes,
    Variable,
    Binary,
    String,
    Pair,
}

macro_rules! identifiers {
    ($($name:ident = $code:literal, $type:ident;)*) => {
        /// The properties that the broker reads or writes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Id { $($name = $code,)* }

        impl Id {
            #[inline]
            fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$name),)* _ => None }
            }

            #[inline]
            fn value_type(self) -> Type {
                match self { $(Self::$name => Type::$type,)* }
            }
        }
    };
}

identifiers! {
    PayloadFormatIndicator = 0x01, Byte;
    MessageExpiryInterval = 0x02, FourBytes;
    ContentType = 0x03, String;
    ResponseTopic = 0x08, String;
    CorrelationData = 0x09, Binary;
    SubscriptionIdentifier = 0x0B, Variable;
    SessionExpiryInterval = 0x11, FourBytes;
    AssignedClientIdentifier = 0x12, String;
    ServerKeepAlive = 0x13, TwoBytes;
    AuthenticationMethod = 0x15, String;
    AuthenticationData = 0x16, Binary;
    RequestProblemInformation = 0x17, Byte;
    WillDelayInterval = 0x18, FourBytes;
    RequestResponseInformation = 0x19, Byte;
    ResponseInformation = 0x1A, String;
    ServerReference = 0x1C, String;
    ReasonString = 0x1F, String;
    ReceiveMaximum = 0x21, TwoBytes;
    TopicAliasMaximum = 0x22, TwoBytes;
    TopicAlias = 0x23, TwoBytes;
    UserProperty = 0x26, Pair;
    MaximumPacketSize = 0x27, FourBytes;
}

impl Id {
    /// Appends this property, whose value is a number that fits its type.
    #[inline]
    pub fn put_number(self, value: u32, out: &mut Vec<u8>) {
        out.push(self as u8);
        match self.value_type() {
            Type::Byte => out.push(value as u8),
            Type::TwoBytes => out.extend_from_slice(&(value as u16).to_be_bytes()),
            Type::Variable => wire::put_variable(value as usize, out),
            _ => out.extend_from_slice(&value.to_be_bytes()),
        }
    }

    /// Appends this property, whose value is a valid string or binary data.
    #[inline]
    pub fn put_bytes(self, value: &[u8], out: &mut Vec<u8>) {
        out.push(self as u8);
        wire::put_counted(value, out);
    }
}

/// A set of properties.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ids(u64);

impl Ids {
    /// User properties alone, which every packet with properties may have.
    pub const USER: Self = Self(1 << Id::UserProperty as u8);

    #[inline]
    pub const fn and(self, id: Id) -> Self {
        Self(self.0 | 1 << id as u8)
    }

    #[inline]
    fn has(self, id: Id) -> bool {
        self.0 & 1 << id as u8 != 0
    }
}

/// One property.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub id: Id,
    /// Its value, if that is a number.
    pub number: u32,
    /// A user property's name.
    pub name: &'a [u8],
    /// Its value, if that is a string or binary data.
    pub bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>, allowed: Ids) -> Result<Self> {
        let code = reader.byte()?;
        let id = Id::from_code(code).filter(|&id| allowed.has(id)).ok_or_else(|| {
            Fault::malformed(format!("property {code:#04x} is not valid in this packet")) // 2.2.2.2
        })?;
        let mut entry = Self { id, number: 0, name: &[], bytes: &[] };
        match id.value_type() {
            Type::Byte => entry.number = reader.byte()?.into(),
            Type::TwoBytes => entry.number = reader.two_bytes()?.into(),
            Type::FourBytes => entry.number = reader.four_bytes()?,
            Type::Variable => entry.number = reader.variable()?,
            Type::Binary | Type::String => entry.bytes = reader.counted()?,
            Type::Pair => (entry.name, entry.bytes) = (reader.counted()?, reader.counted()?),
        }
        Ok(entry)
    }

    #[inline]
    fn check(self) -> Result<()> {
        let Self { id, number, name, bytes } = self;
        match (id, id.value_type()) {
            (_, Type::String | Type::Pair) if !text::is_string(name) || !text::is_string(bytes) => {
                Err(wire::bad_string(&format!("{id:?}")))
            }
            (_, Type::Byte) if number > 1 => Err(Fault::protocol(format!("{id:?} is not 0 or 1"))),
            // 3.1.2.11.3, 3.1.2.11.4, 3.8.2.1.2
            (Id::ReceiveMaximum | Id::MaximumPacketSize | Id::SubscriptionIdentifier, _)
                if number == 0 =>
            {
                Err(Fault::protocol(format!("{id:?} is zero")))
            }
            // MQTT-3.3.2-8
            (Id::TopicAlias, _) if number == 0 => {
                Err(Fault::new(Reason::TOPIC_ALIAS_INVALID, "TopicAlias is zero"))
            }
            // MQTT-3.3.2-14
            (Id::ResponseTopic, _) if !text::is_topic_name(bytes) => {
                Err(Fault::protocol("ResponseTopic is empty or holds a wildcard"))
            }
            _ => Ok(()),
        }
    }
}

/// The valid properties of one packet or will. Before version 5 it is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Block<'a> {
    encoded: Reader<'a>,
    present: Ids,
}

impl<'a> Block<'a> {
    /// Takes a length and that many bytes of properties, of which only `allowed` are valid.
    #[inline]
    pub fn read(reader: &mut Reader<'a>, allowed: Ids) -> Result<Self> {
        match reader.variable()? {
            0 => Ok(Self::default()),
            length => Self::check(Reader(reader.take(length as usize)?), allowed),
        }
    }

    fn check(encoded: Reader<'a>, allowed: Ids) -> Result<Self> {
        let (mut rest, mut present) = (encoded, Ids::default());
        while !rest.is_empty() {
            let entry = Entry::read(&mut rest, allowed)?;
            entry.check()?;
            if present.has(entry.id) && entry.id != Id::UserProperty {
                return Err(Fault::protocol(format!("{:?} is given twice", entry.id)));
            }
            present = present.and(entry.id);
        }
        Ok(Self { encoded, present })
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.encoded.is_empty()
    }

    #[inline]
    pub fn has(self, id: Id) -> bool {
        self.present.has(id)
    }

    /// The value of a property that is a string or binary data.
    pub fn bytes(self, id: Id) -> Option<&'a [u8]> {
        self.entries().find(|entry| entry.id == id).map(|entry| entry.bytes)
    }

    #[inline]
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || {
            if rest.is_empty() { None } else { Entry::read(&mut rest, self.present).ok() }
        })
    }

    #[inline]
    pub fn number(self, id: Id) -> Option<u32> {
        if !self.has(id) {
            return None;
        }
        self.entries().find(|entry| entry.id == id).map(|entry| entry.number)
    }

    /// The values of the user properties called `name`.
    pub fn user_values(self, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        self.entries().filter(move |entry| entry.name == name).map(|entry| entry.bytes)
    }
}

/// The user properties that mean something to the broker.
pub(crate) mod user {
    /// On a PUBLISH: its delay in milliseconds.
    pub const DELAY: &[u8] = b"x-delay";
    /// On a PUBLISH: its message key.
    pub const KEY: &[u8] = b"x-key";
    /// On a PUBLISH: its tag.
    pub const TAG: &[u8] = b"x-tag";
    /// On a SUBSCRIBE: an SQL92 condition on the messages.
    pub const FILTER: &[u8] = b"x-filter";
}
