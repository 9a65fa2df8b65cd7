//! Framing and the data types of the wire (1.5, 2.1). Reading borrows and never allocates.

use crate::fault::{Fault, Result};
use crate::text;

/// Packet types: the high four bits of a packet's first byte (2.1.2).
pub(crate) mod kind {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    pub const PUBREL: u8 = 0x60;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBSCRIBE: u8 = 0x80;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBSCRIBE: u8 = 0xA0;
    pub const UNSUBACK: u8 = 0xB0;
    pub const PINGREQ: u8 = 0xC0;
    pub const PINGRESP: u8 = 0xD0;
    pub const DISCONNECT: u8 = 0xE0;
    pub const AUTH: u8 = 0xF0;

    /// The flags that every packet of a type but PUBLISH must have (2.1.3).
    #[inline]
    pub fn fixed_flags(kind: u8) -> u8 {
        if matches!(kind, PUBREL | SUBSCRIBE | UNSUBSCRIBE) { 0b0010 } else { 0 }
    }
}

/// The DUP flag in a packet's first byte.
pub(crate) const DUP: u8 = 0b1000;

/// The largest packet that the framing can express.
pub(crate) const LARGEST_PACKET_BYTES: u32 = (1 << 28) + 4;

/// A packet's fixed header.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub kind: u8,
    pub flags: u8,
    /// The size of the header itself.
    pub header_bytes: usize,
    /// The size of the whole packet.
    pub packet_bytes: usize,
}

impl Header {
    /// The header at the front of `input`, or none if more bytes are needed.
    #[inline]
    pub fn peek(input: &[u8]) -> Result<Option<Self>> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        Ok(peek_variable(rest)?.map(|(remaining, width)| Self {
            kind: first & 0xF0,
            flags: first & 0x0F,
            header_bytes: 1 + width,
            packet_bytes: 1 + width + remaining as usize,
        }))
    }

    /// Whether the length takes more bytes than it needs, which only version 5 forbids.
    #[inline]
    pub fn is_padded(self) -> bool {
        self.header_bytes - 1 != variable_bytes(self.packet_bytes - self.header_bytes)
    }
}

/// A Variable Byte Integer and its width, or none if more bytes are needed (1.5.5).
#[inline]
fn peek_variable(input: &[u8]) -> Result<Option<(u32, usize)>> {
    let mut value = 0;
    for index in 0..4 {
        let Some(&byte) = input.get(index) else { return Ok(None) };
        value |= u32::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(Fault::malformed("a variable byte integer has more than four bytes"))
}

/// The width of `value` as a Variable Byte Integer.
#[inline]
pub(crate) fn variable_bytes(value: usize) -> usize {
    1 + usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14) + usize::from(value >= 1 << 21)
}

#[inline]
pub(crate) fn put_variable(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes a Variable Byte Integer where one byte was kept for it, and moves what follows if it
/// needs more.
#[inline]
pub(crate) fn patch_variable(value: usize, at: usize, out: &mut Vec<u8>) {
    if value < 0x80 {
        out[at] = value as u8;
        return;
    }
    let (width, end) = (variable_bytes(value), out.len());
    out.resize(end + width - 1, 0);
    out.copy_within(at + 1..end, at + width);
    for (index, byte) in out[at..at + width].iter_mut().enumerate() {
        *byte = (value >> (7 * index)) as u8 & 0x7F | u8::from(index + 1 < width) << 7;
    }
}

/// Appends a string or binary data, of at most [`text::STRING_BYTES`], after its length.
#[inline]
pub(crate) fn put_counted(bytes: &[u8], out: &mut Vec<u8>) {
    debug_assert!(bytes.len() <= text::STRING_BYTES);
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// What is left to read of one packet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn two_bytes(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn four_bytes(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn variable(&mut self) -> Result<u32> {
        let (value, width) = peek_variable(self.0)?.ok_or_else(cut_short)?;
        self.0 = &self.0[width..];
        if width != variable_bytes(value as usize) {
            return Err(padded());
        }
        Ok(value)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<u16> {
        match self.two_bytes()? {
            0 => Err(Fault::protocol("the packet identifier is zero")), // MQTT-2.2.1-3
            id => Ok(id),
        }
    }

    /// Binary data, or a string that is yet to be checked.
    #[inline]
    pub fn counted(&mut self) -> Result<&'a [u8]> {
        let length = self.two_bytes()?;
        self.take(length.into())
    }

    /// A string, which an error calls `what`.
    pub fn string(&mut self, what: &str) -> Result<&'a str> {
        let text = str::from_utf8(self.counted()?).ok();
        text.filter(|text| text::is_string(text.as_bytes())).ok_or_else(|| bad_string(what))
    }

    #[inline]
    pub fn finish(self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Fault::malformed("bytes follow the last field")) }
    }
}

fn cut_short() -> Fault {
    Fault::malformed("the packet ends in the middle of a field")
}

/// MQTT-1.5.5-1.
pub(crate) fn padded() -> Fault {
    Fault::malformed("a variable byte integer has more bytes than it needs")
}

#[cold]
pub(crate) fn bad_string(what: &str) -> Fault {
    Fault::malformed(format!("{what} is not UTF-8, or holds a control character or non-character"))
}
