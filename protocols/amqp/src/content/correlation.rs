//! Correlation data of any bytes, as a `correlation_id` that every client can decode.
//!
//! Data that is not plain text travels as [`PREFIX`] and its base64url. A worker copies that into
//! its answer like any other id, and it becomes the same bytes again. Each id stands for one value,
//! and each value has one id.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::frame::SHORT_BYTES;

const PREFIX: &[u8] = b"amq.base64.";

/// Room for an id, or for the data that one stands for.
pub(super) type Buffer = [u8; SHORT_BYTES];

/// Whether `data` is its own id.
pub(super) fn is_plain(data: &[u8]) -> bool {
    data.len() <= SHORT_BYTES
        && !data.starts_with(PREFIX)
        && !data.contains(&0)
        && str::from_utf8(data).is_ok()
}

/// The id of data that is not plain, if it fits a short string.
pub(super) fn escape<'a>(data: &[u8], buffer: &'a mut Buffer) -> Option<&'a [u8]> {
    let (prefix, rest) = buffer.split_at_mut(PREFIX.len());
    prefix.copy_from_slice(PREFIX);
    let length = BASE64_URL_SAFE_NO_PAD.encode_slice(data, rest).ok()?;
    Some(&buffer[..PREFIX.len() + length])
}

/// The data that `id` stands for, if [`escape`] could have made it.
pub(super) fn unescape<'a>(id: &[u8], buffer: &'a mut Buffer) -> Option<&'a [u8]> {
    let length = BASE64_URL_SAFE_NO_PAD.decode_slice(id.strip_prefix(PREFIX)?, buffer).ok()?;
    Some(&buffer[..length]).filter(|data| !is_plain(data))
}
