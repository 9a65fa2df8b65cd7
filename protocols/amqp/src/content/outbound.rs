//! Any stored message as content frames. This cannot fail: what AMQP has no room for is left out,
//! and counted in a header.

use std::cmp::Reverse;
use std::io::Write;
use std::ops::Range;

use braidmq_model::subject::{self, REPLY_PREFIX};
use braidmq_model::{Address, ChannelId, Key, Kind, Message, Origin, Qos, Timestamp, Value};

use super::{BASIC_CLASS, FIELDS, Flags, correlation, derived, header, unreadable};
use crate::frame::{self, FRAMING_BYTES, FrameWriter, SHORT_BYTES};

/// A message on its way to an AMQP client.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    pub message: Message<'a>,
    pub progress: Progress,
    pub now: Timestamp,
}

/// What a delivery shows of its queue's state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub stream_offset: Option<u64>,
    pub failures: u8,
}

impl Content<'_> {
    /// Adds the exchange and the routing key to a method.
    #[inline(always)]
    pub fn route<'a>(&self, method: FrameWriter<'a>) -> FrameWriter<'a> {
        let exchange = match self.message.address() {
            Address::Exchange(name) => name,
            Address::Subjects | Address::Topic(_) => subject::EXCHANGE.as_bytes(),
        };
        method.short(exchange).routing_key(self.message.subject())
    }

    /// Writes the header and body frames, none larger than `frame_max`.
    pub fn write(&self, channel: ChannelId, frame_max: usize, out: &mut Vec<u8>) {
        self.write_header(channel, frame_max, out);
        write_body(self.message.body(), channel, frame_max, out);
    }

    /// Writes the header frame, no larger than `frame_max`.
    #[inline(never)]
    pub fn write_header(&self, channel: ChannelId, frame_max: usize, out: &mut Vec<u8>) {
        let frame = FrameWriter::new(out, frame::HEADER, channel)
            .bytes(&[BASIC_CLASS[0], BASIC_CLASS[1], 0, 0])
            .bytes(&(self.message.body().len() as u64).to_be_bytes());
        let mut fields = Fields::default();
        fields.gather(self);
        self.write_fields(&fields, frame, frame_max);
    }

    #[inline(always)]
    fn write_fields(&self, fields: &Fields<'_>, frame: FrameWriter<'_>, frame_max: usize) {
        let mut frame = frame.bytes(&fields.flags.0.to_be_bytes());
        let mut table = None;
        for place in fields.flags {
            let bytes = fields.values[place];
            frame = match FIELDS[place] {
                (Key::HeaderTable, _) => {
                    let start = frame.out.len() + 4;
                    let omitted = self.write_table(fields, frame.out);
                    table = Some((start..frame.out.len(), omitted));
                    frame
                }
                (Key::Correlation, _) if fields.escaped_correlation => {
                    let mut buffer = [0; SHORT_BYTES];
                    frame.short(correlation::escape(bytes, &mut buffer).unwrap_or_default())
                }
                (Key::ReplyQueue, _) if fields.replies_to_subject => {
                    let length = (REPLY_PREFIX.len() + bytes.len()) as u8;
                    let frame = frame.bytes(&[length]).bytes(REPLY_PREFIX.as_bytes());
                    subject::put_swapped(bytes, frame.out);
                    frame
                }
                (Key::Expiration, _) if let Some(remaining_ms) = fields.remaining_ms => {
                    let start = frame.out.len();
                    write!(frame.out, "\0{remaining_ms}").expect("a vector takes any write");
                    frame.out[start] = (frame.out.len() - start - 1) as u8;
                    frame
                }
                (_, Kind::Text) => frame.short(bytes),
                _ => frame.bytes(bytes),
            };
        }
        if let Some((table, omitted)) = table {
            let excess = frame.frame_bytes().saturating_sub(frame_max);
            if excess > 0 || omitted > 0 {
                let room = (table.len() + frame_max).saturating_sub(frame.frame_bytes());
                shrink(frame.out, table, room, omitted);
            }
        }
        frame.end();
    }

    /// Writes the header table with its length. Returns how many properties have no AMQP form.
    fn write_table(&self, fields: &Fields<'_>, out: &mut Vec<u8>) -> u32 {
        let Self { message, progress, .. } = *self;
        let foreign = message.origin() != Origin::Amqp;
        let offset = progress.stream_offset.map(u64::to_be_bytes);
        let failures = u64::from(progress.failures).to_be_bytes();
        let delay = message.delay_ms().wrapping_neg().to_be_bytes();
        let number = |bytes| Value::new(Kind::I64, bytes);
        let (sender, topic) = (message.sender(), message.subject());
        // The broker's own headers. Each takes the place of the publisher's of that name.
        let own = [
            (header::CLIENT_ID, (!sender.is_empty()).then_some(Value::text(sender))),
            (header::TOPIC, (topic.len() > SHORT_BYTES).then_some(Value::text(topic))),
            (header::KEY, fields.key.map(Value::text)),
            (header::TAG, fields.tag.map(Value::text)),
            (header::CORRELATION, fields.correlation.map(|data| Value::new(Kind::Binary, data))),
            (header::DELAY, (foreign && message.delay_ms() > 0).then_some(number(&delay))),
            (header::DELIVERY_COUNT, (progress.failures > 0).then_some(number(&failures))),
            (header::STREAM_OFFSET, offset.as_ref().map(|offset| number(offset))),
            (header::REPLY_TOPIC, fields.reply_subject.map(Value::text)),
        ];
        let is_taken = |name: &[u8]| {
            name == header::CLIENT_ID || own.iter().any(|own| own.1.is_some() && own.0 == name)
        };

        out.extend_from_slice(&[0; 4]);
        let start = out.len();
        let mut omitted = fields.omitted;
        for property in message.properties().filter(|property| property.key == Key::Header) {
            if property.name.len() > SHORT_BYTES
                || (foreign && unreadable(property.value).is_some())
            {
                omitted += 1;
            } else if !is_taken(property.name) {
                property.value.put_named(property.name, out);
            }
        }
        for (name, value) in own {
            let Some(value) = value else { continue };
            value.put_named(name, out);
            if name == header::REPLY_TOPIC {
                let key_start = out.len() - value.bytes.len();
                out[key_start..].iter_mut().for_each(|byte| *byte = subject::swap(*byte));
            }
        }
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        omitted
    }
}

/// Writes the frames of a body, none larger than `frame_max`.
#[inline(always)]
pub(crate) fn write_body(body: &[u8], channel: ChannelId, frame_max: usize, out: &mut Vec<u8>) {
    if body.len() > frame_max {
        out.reserve(body.len() + body.len().div_ceil(frame_max - FRAMING_BYTES) * FRAMING_BYTES);
    }
    for part in body.chunks(frame_max - FRAMING_BYTES) {
        FrameWriter::new(out, frame::BODY, channel).bytes(part).end();
    }
}

/// A message's properties, sorted into AMQP's fields.
#[derive(Default)]
struct Fields<'a> {
    flags: Flags,
    /// By place in [`FIELDS`]. Each fits its field.
    values: [&'a [u8]; FIELDS.len()],
    /// Whether the value for `correlation_id` is still to be escaped.
    escaped_correlation: bool,
    /// Whether the value for `reply_to` is a subject.
    replies_to_subject: bool,
    /// What `expiration` shows in place of a value.
    remaining_ms: Option<u64>,
    /// How many properties fit no field.
    omitted: u32,
    // What shows as headers.
    key: Option<&'a [u8]>,
    tag: Option<&'a [u8]>,
    correlation: Option<&'a [u8]>,
    reply_subject: Option<&'a [u8]>,
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn gather(&mut self, content: &Content<'a>) {
        let Content { message, progress, now } = *content;
        let foreign = message.origin() != Origin::Amqp;
        let (mut correlation, mut reply_subject, mut derived_bits) = (None, None, 0);
        let mut has_table = false;
        for property in message.properties() {
            let bytes = property.value.bytes;
            match property.key {
                Key::Header => has_table = true,
                Key::HeaderTable => {
                    has_table = true;
                    derived_bits = bytes.first().copied().unwrap_or(0);
                }
                Key::Correlation => correlation = Some(property.value),
                Key::ReplySubject => reply_subject = Some(bytes),
                Key::MessageKey if foreign => self.key = Some(bytes),
                Key::Tag if foreign => self.tag = Some(bytes),
                key => self.set(key, bytes),
            }
        }
        if let Some(value) = correlation.filter(|_| derived_bits & derived::CORRELATION == 0) {
            self.set_correlation(value, foreign);
        }
        if let Some(subject) = reply_subject.filter(|_| derived_bits & derived::REPLY_SUBJECT == 0)
        {
            // A key that was cut would send the reply elsewhere, so then only the header has it.
            if !self.flags.has(Key::ReplyQueue) && REPLY_PREFIX.len() + subject.len() <= SHORT_BYTES
            {
                self.set(Key::ReplyQueue, subject);
                self.replies_to_subject = true;
            }
            self.reply_subject = (foreign || !self.replies_to_subject).then_some(subject);
        }
        if foreign {
            if !self.flags.has(Key::DeliveryMode) {
                self.set(
                    Key::DeliveryMode,
                    if message.qos() == Qos::AtMostOnce { &[1] } else { &[2] },
                );
            }
            self.remaining_ms = message.remaining_ms(now);
            if self.remaining_ms.is_some() {
                self.set(Key::Expiration, &[]);
            }
            has_table |= self.key.is_some() || self.tag.is_some() || message.delay_ms() > 0;
        }
        if has_table
            || self.omitted > 0
            || self.correlation.is_some()
            || self.reply_subject.is_some()
            || progress.failures > 0
            || progress.stream_offset.is_some()
            || !message.sender().is_empty()
            || message.subject().len() > SHORT_BYTES
        {
            self.flags.0 |= Flags::of(Key::HeaderTable);
        }
    }

    /// Fills the field that holds `key`, if there is one.
    #[inline(always)]
    fn set(&mut self, key: Key, bytes: &'a [u8]) {
        let flag = Flags::of(key);
        let Some(place) = Flags(flag).next() else { return };
        let fits = FIELDS[place].1.width().map_or(bytes.len() <= SHORT_BYTES, |w| w == bytes.len());
        if fits {
            self.flags.0 |= flag;
            self.values[place] = bytes;
        } else {
            self.omitted += 1;
        }
    }

    fn set_correlation(&mut self, value: Value<'a>, foreign: bool) {
        let as_sent = !foreign && value.kind == Kind::Text;
        if as_sent || correlation::is_plain(value.bytes) {
            return self.set(Key::Correlation, value.bytes);
        }
        self.escaped_correlation =
            correlation::escape(value.bytes, &mut [0; SHORT_BYTES]).is_some();
        if self.escaped_correlation {
            self.set(Key::Correlation, value.bytes);
        }
        self.correlation = (foreign || !self.escaped_correlation).then_some(value.bytes);
    }
}

/// Rewrites the fields of the table at `table` to take at most `room` bytes. The largest go first,
/// and a last header counts them, on top of those `omitted` already.
///
/// The other properties take under 3,000 bytes, so the least `frame_max` leaves room for the count.
#[cold]
fn shrink(out: &mut Vec<u8>, table: Range<usize>, room: usize, mut omitted: u32) {
    const COUNT_BYTES: usize = 1 + header::OMITTED.len() + 1 + 8;
    let mut fields = Vec::new();
    let mut rest = &out[table.clone()];
    while let (before, Ok(_)) = (rest, Value::take_named(&mut rest)) {
        fields.push((fields.len(), &before[..before.len() - rest.len()]));
    }
    fields.sort_by_key(|&(_, field)| Reverse(field.len()));
    let mut size: usize = fields.iter().map(|(_, field)| field.len()).sum();
    fields.retain(|(_, field)| {
        let fits = size + COUNT_BYTES <= room;
        if !fits {
            size -= field.len();
            omitted += 1;
        }
        fits
    });
    fields.sort_unstable_by_key(|&(place, _)| place);

    let mut kept = ((size + COUNT_BYTES) as u32).to_be_bytes().to_vec();
    fields.iter().for_each(|(_, field)| kept.extend_from_slice(field));
    Value::new(Kind::I64, &u64::from(omitted).to_be_bytes()).put_named(header::OMITTED, &mut kept);
    out.splice(table.start - 4..table.end, kept);
}
