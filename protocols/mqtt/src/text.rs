//! What MQTT allows in a string, and the percent-escapes for what it does not.
//!
//! Besides NUL and ill-formed UTF-8 (MQTT-1.5.4-1, -2), control characters and non-characters are
//! forbidden. Receivers may refuse them, so passing one on would let a publisher disconnect
//! subscribers (5.4.9).

/// The longest string or run of binary data (1.5.4, 1.5.6).
pub(crate) const STRING_BYTES: usize = u16::MAX as usize;

const UNUSUAL: u8 = 1;
const WILDCARD: u8 = 2;

/// The class of each byte. Printable ASCII other than the wildcards has none.
static CLASSES: [u8; 256] = {
    let mut classes = [UNUSUAL; 256];
    let mut byte = b' ';
    while byte <= b'~' {
        classes[byte as usize] = if matches!(byte, b'+' | b'#') { WILDCARD } else { 0 };
        byte += 1;
    }
    classes
};

#[inline]
fn classes(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |seen, &byte| seen | CLASSES[usize::from(byte)])
}

pub(crate) fn is_forbidden(character: char) -> bool {
    let code = u32::from(character);
    character.is_control() || (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE
}

fn is_allowed_unicode(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.contains(is_forbidden))
}

/// Whether `bytes` can be an MQTT string.
#[inline]
pub(crate) fn is_string(bytes: &[u8]) -> bool {
    bytes.len() <= STRING_BYTES && (classes(bytes) & UNUSUAL == 0 || is_allowed_unicode(bytes))
}

/// Whether `bytes`, which are no longer than a string, can be a topic name (4.7.3).
#[inline]
pub(crate) fn is_topic_name(bytes: &[u8]) -> bool {
    match classes(bytes) {
        0 => !bytes.is_empty(),
        UNUSUAL => is_allowed_unicode(bytes),
        _ => false,
    }
}

/// Whether `%` itself is escaped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Percent {
    /// No: a valid topic stays as it is.
    Kept,
    /// Yes: [`unescape`] gives the name back.
    Escaped,
}

/// Appends `name` with all that a topic name cannot hold percent-escaped. It stops at the first
/// character that would take more than `room` bytes in all.
pub(crate) fn put_escaped(name: &[u8], percent: Percent, room: usize, out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let end = out.len() + room;
    let mut put = |bytes: &[u8], escape: bool| {
        if out.len() + bytes.len() * if escape { 3 } else { 1 } > end {
            return None;
        }
        for &byte in bytes {
            if escape {
                out.extend([b'%', DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
            } else {
                out.push(byte);
            }
        }
        Some(())
    };
    name.utf8_chunks().try_for_each(|chunk| {
        for character in chunk.valid().chars() {
            let escape = is_forbidden(character)
                || matches!(character, '+' | '#')
                || character == '%' && percent == Percent::Escaped;
            put(character.encode_utf8(&mut [0; 4]).as_bytes(), escape)?;
        }
        put(chunk.invalid(), true)
    });
}

/// Undoes percent-escapes into `buffer`. Fails if one is broken or the result does not fit.
pub(crate) fn unescape<'a>(mut name: &[u8], buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let digit = |name: &mut &[u8]| char::from(*name.split_off_first()?).to_digit(16);
    let mut length = 0;
    while let Some(&byte) = name.split_off_first() {
        *buffer.get_mut(length)? = match byte {
            b'%' => (digit(&mut name)? << 4 | digit(&mut name)?) as u8,
            _ => byte,
        };
        length += 1;
    }
    Some(&mut buffer[..length])
}
