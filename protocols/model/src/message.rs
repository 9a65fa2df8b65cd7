//! A message in the one form that it has in a command, in the log and in an event.
//!
//! ```text
//!  0  flags: u8     bits 0-1 QoS, 2 retain, 3-4 origin, 5-6 address kind, 7 timed
//!  1  address length: u8
//!  2  subject length: u16
//!  4  sender length: u16
//!  6  time of entry: u48, in milliseconds
//! 12  properties length: u32
//! 16  if timed: time to live: u64 (all ones for none), delay: u64
//!     address | subject | sender | properties | body             (integers are little-endian)
//! ```
//!
//! All but the body is the message's *head*, and a head alone is a message with an empty body.

use serde::{Deserialize, Serialize};

use crate::{Properties, Property, Timestamp};

const FIXED_BYTES: usize = 16;
const TIMING_BYTES: usize = 16;
const TIMED: u8 = 1 << 7;

/// How hard the broker tries to deliver, in MQTT's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u8)]
pub enum Qos {
    /// QoS 0: it may be dropped.
    #[default]
    AtMostOnce = 0,
    /// QoS 1.
    AtLeastOnce = 1,
    /// QoS 2.
    ExactlyOnce = 2,
}

impl Qos {
    /// The QoS with MQTT's number `level`.
    #[inline]
    pub fn from_level(level: u8) -> Option<Self> {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce].get(usize::from(level)).copied()
    }
}

/// The protocol by which a message came in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Origin {
    /// MQTT.
    #[default]
    Mqtt = 0,
    /// AMQP 0-9-1.
    Amqp = 1,
    /// The native protocol.
    Native = 2,
    /// The broker's own, such as a `$SYS` message.
    Broker = 3,
}

/// Where a message is sent. A name has at most 255 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Address<'a> {
    /// To the virtual host's subjects, which AMQP knows as `amq.topic`.
    #[default]
    Subjects,
    /// To any other exchange. The default exchange has the empty name, and routes to the queue
    /// whose name is the subject's [routing key](crate::subject::swap).
    Exchange(&'a [u8]),
    /// To a native topic, and to the subjects as well.
    Topic(&'a [u8]),
}

/// What routing and delivery need to know of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The protocol by which it came in.
    pub origin: Origin,
    /// Where it is sent.
    pub address: Address<'a>,
    /// Its MQTT topic, or its AMQP routing key with `/` and `.` swapped. At most 65,535 bytes.
    pub subject: &'a [u8],
    /// The MQTT client id of its publisher, else empty. At most 65,535 bytes.
    pub sender: &'a [u8],
    /// The highest QoS at which MQTT subscribers get it.
    pub qos: Qos,
    /// Whether it becomes its subject's retained message.
    pub retain: bool,
    /// When it came in.
    pub time: Timestamp,
    /// How long it may wait in a queue, counted from the end of its delay.
    pub ttl_ms: Option<u64>,
    /// How long after `time` it is routed.
    pub delay_ms: u64,
}

/// Appends one message to a buffer: the envelope, then properties, then the body.
pub struct MessageWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    properties_start: usize,
}

impl<'a> MessageWriter<'a> {
    /// Writes the envelope. To give up later, truncate `out` to its length before this call.
    ///
    /// # Panics
    /// If a name is longer than [`Envelope`] allows.
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>, envelope: &Envelope<'_>) -> Self {
        let (address_kind, address) = match envelope.address {
            Address::Subjects => (0, &[][..]),
            Address::Exchange(name) => (1, name),
            Address::Topic(name) => (2, name),
        };
        let timed = envelope.ttl_ms.is_some() || envelope.delay_ms > 0;
        let length = |name: &[u8]| u16::try_from(name.len()).expect("a name fits").to_le_bytes();
        let mut fixed = [0; FIXED_BYTES];
        fixed[0] = envelope.qos as u8
            | u8::from(envelope.retain) << 2
            | (envelope.origin as u8) << 3
            | address_kind << 5
            | if timed { TIMED } else { 0 };
        fixed[1] = u8::try_from(address.len()).expect("an address fits 255 bytes");
        fixed[2..4].copy_from_slice(&length(envelope.subject));
        fixed[4..6].copy_from_slice(&length(envelope.sender));
        fixed[6..12].copy_from_slice(&envelope.time.0.to_le_bytes()[..6]);

        let start = out.len();
        out.extend_from_slice(&fixed);
        if timed {
            out.extend_from_slice(&envelope.ttl_ms.unwrap_or(u64::MAX).to_le_bytes());
            out.extend_from_slice(&envelope.delay_ms.to_le_bytes());
        }
        for part in [address, envelope.subject, envelope.sender] {
            if !part.is_empty() {
                out.extend_from_slice(part);
            }
        }
        Self { start, properties_start: out.len(), out }
    }

    /// Adds a property.
    #[inline]
    pub fn property(&mut self, property: Property<'_>) {
        property.put(self.out);
    }

    /// Adds properties that are already encoded.
    #[inline]
    pub fn properties(&mut self, properties: &Properties<'_>) {
        self.out.extend_from_slice(properties.as_bytes());
    }

    /// The size of the properties so far.
    #[inline]
    pub fn properties_bytes(&self) -> usize {
        self.out.len() - self.properties_start
    }

    /// Ends the message with `body`, and returns where in the buffer it starts.
    /// Whatever the caller appends next extends the body.
    #[inline(always)]
    pub fn finish(self, body: &[u8]) -> usize {
        let length = self.properties_bytes() as u32;
        self.out[self.start + 12..][..4].copy_from_slice(&length.to_le_bytes());
        self.out.extend_from_slice(body);
        self.start
    }
}

/// A view of an encoded message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    fixed: &'a [u8; FIXED_BYTES],
    bytes: &'a [u8],
}

impl<'a> Message<'a> {
    /// A view of bytes that a [`MessageWriter`] wrote. With other bytes its methods may panic.
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { fixed: bytes.first_chunk().expect("a message has its fixed part"), bytes }
    }

    /// The whole encoding.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// All of the envelope. The single accessors are cheaper.
    pub fn envelope(self) -> Envelope<'a> {
        Envelope {
            origin: self.origin(),
            address: self.address(),
            subject: self.subject(),
            sender: self.sender(),
            qos: self.qos(),
            retain: self.retain(),
            time: self.time(),
            ttl_ms: self.ttl_ms(),
            delay_ms: self.delay_ms(),
        }
    }

    /// See [`Envelope::qos`].
    #[inline]
    pub fn qos(self) -> Qos {
        Qos::from_level(self.fixed[0] & 3).unwrap_or(Qos::ExactlyOnce)
    }

    /// See [`Envelope::retain`].
    #[inline]
    pub fn retain(self) -> bool {
        self.fixed[0] & 4 != 0
    }

    /// See [`Envelope::origin`].
    #[inline]
    pub fn origin(self) -> Origin {
        [Origin::Mqtt, Origin::Amqp, Origin::Native, Origin::Broker]
            [usize::from(self.fixed[0] >> 3 & 3)]
    }

    /// See [`Envelope::address`].
    #[inline]
    pub fn address(self) -> Address<'a> {
        let name = || &self.bytes[self.address_start()..self.subject_start()];
        match self.fixed[0] >> 5 & 3 {
            0 => Address::Subjects,
            1 => Address::Exchange(name()),
            _ => Address::Topic(name()),
        }
    }

    /// See [`Envelope::subject`].
    #[inline]
    pub fn subject(self) -> &'a [u8] {
        &self.bytes[self.subject_start()..self.sender_start()]
    }

    /// See [`Envelope::sender`].
    #[inline]
    pub fn sender(self) -> &'a [u8] {
        &self.bytes[self.sender_start()..self.properties_start()]
    }

    /// See [`Envelope::time`].
    #[inline]
    pub fn time(self) -> Timestamp {
        let mut time = [0; 8];
        time[..6].copy_from_slice(&self.fixed[6..12]);
        Timestamp(u64::from_le_bytes(time))
    }

    /// See [`Envelope::ttl_ms`].
    #[inline]
    pub fn ttl_ms(self) -> Option<u64> {
        self.timing(0).filter(|&ttl| ttl != u64::MAX)
    }

    /// See [`Envelope::delay_ms`].
    #[inline]
    pub fn delay_ms(self) -> u64 {
        self.timing(8).unwrap_or(0)
    }

    /// What is left of its time to live at `now`.
    #[inline]
    pub fn remaining_ms(self, now: Timestamp) -> Option<u64> {
        let ttl = self.ttl_ms()?;
        Some(ttl.saturating_sub(now.since(self.time().after(self.delay_ms()))))
    }

    /// Its properties.
    #[inline]
    pub fn properties(self) -> Properties<'a> {
        Properties::new(&self.bytes[self.properties_start()..self.body_start()])
    }

    /// The encoding of all but the body.
    #[inline]
    pub fn head(self) -> &'a [u8] {
        &self.bytes[..self.body_start()]
    }

    /// Its payload.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.bytes[self.body_start()..]
    }

    #[inline]
    fn timing(self, at: usize) -> Option<u64> {
        if self.fixed[0] & TIMED == 0 {
            return None;
        }
        self.bytes[FIXED_BYTES + at..].first_chunk().copied().map(u64::from_le_bytes)
    }

    #[inline]
    fn address_start(self) -> usize {
        FIXED_BYTES + if self.fixed[0] & TIMED == 0 { 0 } else { TIMING_BYTES }
    }

    #[inline]
    fn subject_start(self) -> usize {
        self.address_start() + usize::from(self.fixed[1])
    }

    #[inline]
    fn sender_start(self) -> usize {
        self.subject_start() + usize::from(u16::from_le_bytes([self.fixed[2], self.fixed[3]]))
    }

    #[inline]
    fn properties_start(self) -> usize {
        self.sender_start() + usize::from(u16::from_le_bytes([self.fixed[4], self.fixed[5]]))
    }

    #[inline]
    fn body_start(self) -> usize {
        let [.., a, b, c, d] = *self.fixed;
        self.properties_start() + u32::from_le_bytes([a, b, c, d]) as usize
    }
}
