//! A message's typed properties, borrowed.

use std::fmt;

use super::field::{message, property};
use super::protobuf::{Fields, Malformed, put_delimited, put_double};
use super::{put_bytes, put_nested, put_varint_field};

/// The value of a property.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    /// No value.
    #[default]
    Null,
    /// Text.
    Text(&'a str),
    /// A whole number.
    Integer(i64),
    /// A floating-point number.
    Real(f64),
    /// True or false.
    Boolean(bool),
    /// Bytes.
    Binary(&'a [u8]),
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(
    &'a str => Text, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Real,
    bool => Boolean, &'a [u8] => Binary
);

/// A named, typed value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Property<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its value.
    pub value: Value<'a>,
}

impl<'a> Property<'a> {
    /// A property whose type follows from that of `value`.
    pub fn new(name: &'a str, value: impl Into<Value<'a>>) -> Self {
        Self { name, value: value.into() }
    }

    #[inline]
    pub(super) fn read(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let mut read = Self::default();
        for field in Fields::new(encoded) {
            let field = field?;
            match field.number {
                property::NAME => read.name = field.text()?,
                property::TEXT => read.value = Value::Text(field.text()?),
                property::INTEGER => {
                    let zigzag = field.varint()?;
                    read.value = Value::Integer((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
                }
                property::REAL => read.value = Value::Real(field.double()?),
                property::BOOLEAN => read.value = Value::Boolean(field.varint()? != 0),
                property::BINARY => read.value = Value::Binary(field.bytes()?),
                _ => {}
            }
        }
        Ok(read)
    }

    /// Appends it as a field of a message.
    #[inline]
    pub(crate) fn put(self, out: &mut Vec<u8>) {
        put_nested(out, message::PROPERTIES, 0, |out| {
            put_bytes(out, property::NAME, self.name.as_bytes());
            match self.value {
                Value::Null => {}
                Value::Text(text) => put_delimited(out, property::TEXT, text.as_bytes()),
                Value::Integer(n) => {
                    put_varint_field(out, property::INTEGER, ((n << 1) ^ (n >> 63)) as u64);
                }
                Value::Real(real) => put_double(out, property::REAL, real),
                Value::Boolean(truth) => put_varint_field(out, property::BOOLEAN, truth.into()),
                Value::Binary(bytes) => put_delimited(out, property::BINARY, bytes),
            }
        });
    }
}

/// The properties of a message, in order.
#[derive(Clone, Copy)]
pub struct Properties<'a>(Source<'a>);

#[derive(Clone, Copy)]
enum Source<'a> {
    Listed(&'a [Property<'a>]),
    /// A whole message whose properties have been checked.
    Encoded(&'a [u8]),
}

impl<'a> Properties<'a> {
    #[inline]
    pub(super) fn of_message(encoded: &'a [u8]) -> Self {
        Self(Source::Encoded(encoded))
    }

    /// Each property in turn.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let (listed, encoded) = match self.0 {
            Source::Listed(listed) => (listed, &[][..]),
            Source::Encoded(encoded) => (&[][..], encoded),
        };
        let encoded = Fields::new(encoded).repeated(message::PROPERTIES);
        listed.iter().copied().chain(encoded.map_while(|bytes| Property::read(bytes).ok()))
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        matches!(self.0, Source::Listed([]))
    }

    /// The first value named `name`.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.iter().find(|property| property.name == name).map(|property| property.value)
    }
}

impl Default for Properties<'_> {
    #[inline]
    fn default() -> Self {
        Self(Source::Listed(&[]))
    }
}

impl<'a> From<&'a [Property<'a>]> for Properties<'a> {
    fn from(listed: &'a [Property<'a>]) -> Self {
        Self(Source::Listed(listed))
    }
}

impl PartialEq for Properties<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter().map(|p| (p.name, p.value))).finish()
    }
}
