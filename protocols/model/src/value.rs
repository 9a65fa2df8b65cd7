//! Typed property values.
//!
//! AMQP has the richest types of the three protocols, so its field encoding serves as the neutral
//! one: numbers are big-endian, and tables and arrays nest as `kind, value` fields.

use std::borrow::Cow;

use crate::limits;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $tag:literal, $width:expr;)*) => {
        /// The type of a [`Value`]. The discriminant is the stored tag.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Kind { $($(#[$doc])* $name = $tag,)* }

        impl Kind {
            /// The kind that `tag` stands for.
            #[inline]
            pub fn from_tag(tag: u8) -> Option<Self> {
                match tag { $($tag => Some(Self::$name),)* _ => None }
            }

            /// The size of its values, unless they carry a length.
            #[inline]
            pub fn width(self) -> Option<usize> {
                match self { $(Self::$name => $width,)* }
            }
        }
    };
}

kinds! {
    /// False if zero.
    Bool = b't', Some(1);
    /// A signed byte.
    I8 = b'b', Some(1);
    /// An unsigned byte.
    U8 = b'B', Some(1);
    /// A signed 16-bit integer.
    I16 = b's', Some(2);
    /// [`I16`](Self::I16) under the tag of the AMQP specification, which few clients use.
    StrictI16 = b'U', Some(2);
    /// An unsigned 16-bit integer.
    U16 = b'u', Some(2);
    /// A signed 32-bit integer.
    I32 = b'I', Some(4);
    /// An unsigned 32-bit integer.
    U32 = b'i', Some(4);
    /// A signed 64-bit integer.
    I64 = b'l', Some(8);
    /// [`I64`](Self::I64) under the tag of the AMQP specification, which few clients use.
    StrictI64 = b'L', Some(8);
    /// A single-precision float.
    F32 = b'f', Some(4);
    /// A double-precision float.
    F64 = b'd', Some(8);
    /// A count of decimal places, then a signed 32-bit integer.
    Decimal = b'D', Some(5);
    /// Seconds since the Unix epoch.
    Time = b'T', Some(8);
    /// No value.
    Void = b'V', Some(0);
    /// Text. From an AMQP client it need not be UTF-8.
    Text = b'S', None;
    /// Bytes.
    Binary = b'x', None;
    /// Fields, one after another.
    Array = b'A', None;
    /// Fields, each after its name and the name's one-byte length.
    Table = b'F', None;
}

/// A borrowed, typed value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value<'a> {
    /// Its type.
    pub kind: Kind,
    /// Its encoding, with no tag or length.
    pub bytes: &'a [u8],
}

/// Why a nested value is not well formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    /// A field runs past the end of its table or array.
    #[error("a field is cut short")]
    Truncated,
    /// A field has a tag that no [`Kind`] has.
    #[error("field type {0:#04x} is unknown")]
    UnknownKind(u8),
    /// Tables and arrays nest deeper than [`limits::NESTING_DEPTH`].
    #[error("tables nest more than {} deep", limits::NESTING_DEPTH)]
    TooDeep,
}

impl<'a> Value<'a> {
    /// A value of any kind.
    #[inline]
    pub fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    /// A text value.
    #[inline]
    pub fn text(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::new(Kind::Text, text.as_ref())
    }

    /// The value, if it is an integer of any width or a time.
    #[inline]
    pub fn as_integer(self) -> Option<i64> {
        let bytes = self.bytes;
        Some(match self.kind {
            Kind::I8 => i8::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::U8 => u8::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::I16 | Kind::StrictI16 => i16::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::U16 => u16::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::I32 => i32::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::U32 => u32::from_be_bytes(bytes.try_into().ok()?).into(),
            Kind::I64 | Kind::StrictI64 | Kind::Time => i64::from_be_bytes(bytes.try_into().ok()?),
            _ => return None,
        })
    }

    /// The value, if it is a float or a decimal.
    pub fn as_float(self) -> Option<f64> {
        match self.kind {
            Kind::F32 => Some(f32::from_be_bytes(self.bytes.try_into().ok()?).into()),
            Kind::F64 => Some(f64::from_be_bytes(self.bytes.try_into().ok()?)),
            Kind::Decimal => {
                let (&places, digits) = self.bytes.split_first()?;
                let digits = i32::from_be_bytes(digits.try_into().ok()?);
                Some(f64::from(digits) / 10f64.powi(places.into()))
            }
            _ => None,
        }
    }

    /// The value, if it is a boolean.
    pub fn as_bool(self) -> Option<bool> {
        (self.kind == Kind::Bool).then(|| self.bytes != [0])
    }

    /// A scalar as text, the form in which it crosses to a protocol that has no types.
    /// Bytes that are not UTF-8, nested values and [`Kind::Void`] have none.
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        let owned = match self.kind {
            Kind::Text | Kind::Binary => return str::from_utf8(self.bytes).ok().map(Cow::Borrowed),
            Kind::Bool => self.as_bool()?.to_string(),
            Kind::F32 => (self.as_float()? as f32).to_string(),
            Kind::F64 | Kind::Decimal => self.as_float()?.to_string(),
            _ => self.as_integer()?.to_string(),
        };
        Some(Cow::Owned(owned))
    }

    /// Takes a field (a tag, then a value) off the front of `input`, without looking inside it.
    #[inline]
    pub fn take_field(input: &mut &'a [u8]) -> Result<Self, BadValue> {
        let tag = *input.split_off_first().ok_or(BadValue::Truncated)?;
        let kind = Kind::from_tag(tag).ok_or(BadValue::UnknownKind(tag))?;
        let length = match kind.width() {
            Some(width) => width,
            None => {
                let (length, rest) = input.split_first_chunk().ok_or(BadValue::Truncated)?;
                *input = rest;
                u32::from_be_bytes(*length) as usize
            }
        };
        Ok(Self::new(kind, input.split_off(..length).ok_or(BadValue::Truncated)?))
    }

    /// Takes a table's name and field off the front of `input`.
    #[inline]
    pub fn take_named(input: &mut &'a [u8]) -> Result<(&'a [u8], Self), BadValue> {
        let length = *input.split_off_first().ok_or(BadValue::Truncated)?;
        let name = input.split_off(..usize::from(length)).ok_or(BadValue::Truncated)?;
        Ok((name, Self::take_field(input)?))
    }

    /// Appends the value as a field of an array.
    #[inline]
    pub fn put_field(self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        if self.kind.width().is_none() {
            out.extend_from_slice(&(self.bytes.len() as u32).to_be_bytes());
        }
        out.extend_from_slice(self.bytes);
    }

    /// Appends the value as a field of a table.
    ///
    /// # Panics
    /// If `name` is longer than 255 bytes.
    #[inline]
    pub fn put_named(self, name: &[u8], out: &mut Vec<u8>) {
        out.push(u8::try_from(name.len()).expect("a table's names fit 255 bytes"));
        out.extend_from_slice(name);
        self.put_field(out);
    }

    /// The items of an array. Any other kind has none.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = if self.kind == Kind::Array { self.bytes } else { &[] };
        std::iter::from_fn(move || Self::take_field(&mut rest).ok())
    }

    /// The names and values of a table. Any other kind has none.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut rest = if self.kind == Kind::Table { self.bytes } else { &[] };
        std::iter::from_fn(move || Self::take_named(&mut rest).ok())
    }

    /// Checks all that is nested in the value. Front-ends call it on entry.
    pub fn validate(self) -> Result<(), BadValue> {
        self.validate_within(limits::NESTING_DEPTH)
    }

    fn validate_within(self, depth: usize) -> Result<(), BadValue> {
        if !matches!(self.kind, Kind::Array | Kind::Table) {
            return Ok(());
        }
        let depth = depth.checked_sub(1).ok_or(BadValue::TooDeep)?;
        let mut rest = self.bytes;
        while !rest.is_empty() {
            let inner = match self.kind {
                Kind::Array => Self::take_field(&mut rest)?,
                _ => Self::take_named(&mut rest)?.1,
            };
            inner.validate_within(depth)?;
        }
        Ok(())
    }
}
