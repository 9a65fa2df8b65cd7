//! Frames (4.2.3).
//!
//! ```text
//! kind: u8 | channel: u16 | size: u32 | payload | 0xCE             (integers are big-endian)
//! ```

use braidmq_model::{ChannelId, subject};

use crate::fault::{Code, Fault};
use crate::method::MethodId;

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;

/// What a frame takes beyond its payload.
pub(crate) const FRAMING_BYTES: usize = PREFIX_BYTES + 1;

/// The most that a short string holds.
pub(crate) const SHORT_BYTES: usize = u8::MAX as usize;

const PREFIX_BYTES: usize = 7;
const END: u8 = 0xCE;

/// A whole frame, borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub channel: ChannelId,
    pub payload: &'a [u8],
}

/// Why the bytes at hand are no frame. Where the next one starts is then unknown.
#[derive(Clone, Copy)]
pub(crate) enum BadFrame {
    Kind(u8),
    Size(u32),
    End(u8),
}

impl<'a> Frame<'a> {
    /// Takes a frame off the front of `input`, if all of it has come. Its size is judged first.
    #[inline(always)]
    pub fn take(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>, BadFrame> {
        let Some((&[kind, high, low, ref size @ ..], rest)) =
            input.split_first_chunk::<PREFIX_BYTES>()
        else {
            return Ok(None);
        };
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(BadFrame::Kind(kind));
        }
        let size = u32::from_be_bytes(*size);
        // Some clients apply the limit to the payload alone, which RabbitMQ lets pass.
        if size as usize > frame_max {
            return Err(BadFrame::Size(size));
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [END, rest @ ..])) => {
                *input = rest;
                let channel = ChannelId(u16::from_be_bytes([high, low]));
                Ok(Some(Self { kind, channel, payload }))
            }
            Some((_, [end, ..])) => Err(BadFrame::End(*end)),
            _ => Ok(None),
        }
    }
}

impl BadFrame {
    pub fn fault(self, frame_max: usize) -> Fault {
        let text = match self {
            Self::Kind(kind) => format!("frame type {kind} is unknown"),
            Self::Size(size) => format!("frame_too_large: {size} bytes, the limit is {frame_max}"),
            Self::End(end) => format!("a frame ends with {end:#04x} in place of {END:#04x}"),
        };
        Fault::new(Code::FrameError, text)
    }
}

/// Takes a short string off the front of `input`.
#[inline]
pub(crate) fn take_short<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = *input.split_off_first()?;
    input.split_off(..usize::from(length))
}

/// Whether every client can decode `bytes` as a short string.
#[inline]
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

/// Takes a long string or a table off the front of `input`.
#[inline]
pub(crate) fn take_long<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = input.split_first_chunk()?;
    *input = rest;
    input.split_off(..u32::from_be_bytes(*length) as usize)
}

/// Appends one frame to a buffer.
#[must_use = "a frame must be ended"]
pub(crate) struct FrameWriter<'a> {
    pub out: &'a mut Vec<u8>,
    payload_start: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>, kind: u8, channel: ChannelId) -> Self {
        let [high, low] = channel.0.to_be_bytes();
        out.extend_from_slice(&[kind, high, low, 0, 0, 0, 0]);
        Self { payload_start: out.len(), out }
    }

    #[inline(always)]
    pub fn method(out: &'a mut Vec<u8>, channel: ChannelId, method: MethodId) -> Self {
        Self::new(out, METHOD, channel).bytes(&method.to_bytes())
    }

    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.out.extend_from_slice(bytes);
        self
    }

    /// Adds a short string, cut to fit.
    #[inline(always)]
    pub fn short(self, text: &[u8]) -> Self {
        let text = cut_short(text);
        self.bytes(&[text.len() as u8]).bytes(text)
    }

    /// Adds the routing key of a subject, cut to fit.
    #[inline(always)]
    pub fn routing_key(self, subject: &[u8]) -> Self {
        let subject = cut_short(subject);
        self.out.push(subject.len() as u8);
        subject::put_swapped(subject, self.out);
        self
    }

    /// Adds a long string, or the fields of a table.
    pub fn long(self, bytes: &[u8]) -> Self {
        self.bytes(&(bytes.len() as u32).to_be_bytes()).bytes(bytes)
    }

    /// The size of the frame if it ended now.
    #[inline]
    pub fn frame_bytes(&self) -> usize {
        self.out.len() - self.payload_start + FRAMING_BYTES
    }

    #[inline(always)]
    pub fn end(self) {
        let size = (self.out.len() - self.payload_start) as u32;
        self.out[self.payload_start - 4..self.payload_start].copy_from_slice(&size.to_be_bytes());
        self.out.push(END);
    }
}

/// As many whole characters of `text` as a short string holds.
#[inline]
pub(crate) fn cut_short(text: &[u8]) -> &[u8] {
    if text.len() <= SHORT_BYTES {
        return text;
    }
    let starts_character = |byte: &u8| byte & 0xC0 != 0x80;
    &text[..text[..=SHORT_BYTES].iter().rposition(starts_character).unwrap_or(SHORT_BYTES)]
}
