//! Messages between AMQP's content frames (4.2.6) and the model's encoding.
//!
//! A content header lists the properties that it has, in the order of [`FIELDS`]:
//!
//! ```text
//! class: u16 | weight: u16 | body size: u64 | flags: u16, first field highest | fields
//! ```
//!
//! What an AMQP client sent comes out byte for byte, save for `BCC`, `x-delay`, `x-mqtt-client-id`
//! and direct reply-to. To that end a header that sets a neutral property stays a header too, and
//! the property is not shown to AMQP consumers a second time.

mod correlation;
mod inbound;
mod outbound;
mod table;

use braidmq_model::{Key, Kind, Value};

pub(crate) use self::inbound::{ContentHeader, PublishMethod, Publisher};
pub(crate) use self::outbound::{Content, Progress, write_body};
pub(crate) use self::table::check_readable;
use crate::fault::Fault;
use crate::limits::LATEST_TIME_S;

pub(crate) const BASIC_CLASS: [u8; 2] = amq_protocol::protocol::basic::CLASS_ID.to_be_bytes();

/// The properties of class `basic`. Text stands for a short string.
pub(crate) const FIELDS: [(Key, Kind); 14] = [
    (Key::ContentType, Kind::Text),
    (Key::ContentEncoding, Kind::Text),
    (Key::HeaderTable, Kind::Table),
    (Key::DeliveryMode, Kind::U8),
    (Key::Priority, Kind::U8),
    (Key::Correlation, Kind::Text),
    (Key::ReplyQueue, Kind::Text),
    (Key::Expiration, Kind::Text),
    (Key::MessageId, Kind::Text),
    (Key::Timestamp, Kind::Time),
    (Key::Type, Kind::Text),
    (Key::UserId, Kind::Text),
    (Key::AppId, Kind::Text),
    (Key::ClusterId, Kind::Text),
];

/// The property flags of a content header, and an iterator over the places in [`FIELDS`] that
/// they name.
#[derive(Clone, Copy, Default)]
struct Flags(u16);

impl Flags {
    /// The flags that stand for no field.
    const UNUSED: u16 = u16::MAX >> FIELDS.len();

    /// The flag of the field that holds `key`, or none.
    #[inline]
    fn of(key: Key) -> u16 {
        const BY_KEY: [u16; 256] = {
            let (mut flags, mut place) = ([0; 256], 0);
            while place < FIELDS.len() {
                flags[FIELDS[place].0 as usize] = 0x8000 >> place;
                place += 1;
            }
            flags
        };
        BY_KEY[key as usize]
    }

    #[inline]
    fn has(self, key: Key) -> bool {
        self.0 & Self::of(key) != 0
    }
}

impl Iterator for Flags {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let place = self.0.leading_zeros() as usize;
        (place < FIELDS.len()).then(|| {
            self.0 &= !(0x8000 >> place);
            place
        })
    }
}

/// Some clients drop the connection on a short string that is not UTF-8. Passing one on would let
/// a publisher block their queue.
#[cold]
fn not_text(what: &str, bytes: &[u8]) -> Fault {
    Fault::precondition(format!("invalid message: {what} '{}' is not UTF-8", bytes.escape_ascii()))
}

/// Why common clients fail to decode a header's scalar value, if they do. They would fail again on
/// each redelivery.
#[inline]
fn unreadable(value: Value<'_>) -> Option<&'static str> {
    match value.kind {
        Kind::Time if !is_time_within(value, LATEST_TIME_S) => {
            Some("a timestamp past the year 9999, as timestamps count seconds")
        }
        Kind::F32 | Kind::F64 if !value.as_float()?.is_finite() => {
            Some("a number that is not finite")
        }
        Kind::StrictI16 => Some("the field type 'U' in place of 's'"),
        _ => None,
    }
}

#[inline]
fn is_time_within(time: Value<'_>, latest: u64) -> bool {
    time.as_integer().is_some_and(|time| time.cast_unsigned() <= latest)
}

/// Bits in the value of [`Key::HeaderTable`]: the properties that a header set, and no field.
mod derived {
    pub const CORRELATION: u8 = 1;
    pub const REPLY_SUBJECT: u8 = 2;
}

/// Headers with a meaning to the broker.
mod header {
    pub const BCC: &[u8] = b"BCC";
    pub const CC: &[u8] = b"CC";
    pub const CLIENT_ID: &[u8] = b"x-mqtt-client-id";
    pub const CORRELATION: &[u8] = b"x-correlation-id";
    pub const DELAY: &[u8] = b"x-delay";
    pub const DELIVERY_COUNT: &[u8] = b"x-delivery-count";
    pub const KEY: &[u8] = b"x-key";
    pub const OMITTED: &[u8] = b"x-omitted-count";
    pub const QOS: &[u8] = b"x-mqtt-qos";
    pub const REPLY_TOPIC: &[u8] = braidmq_model::subject::REPLY_HEADER;
    pub const RETAIN: &[u8] = b"x-mqtt-retain";
    pub const STREAM_OFFSET: &[u8] = b"x-stream-offset";
    pub const TAG: &[u8] = b"x-tag";
    pub const TOPIC: &[u8] = b"x-mqtt-topic";
}
