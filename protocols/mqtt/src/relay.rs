//! The front-end's rules for messages, for a caller that is a client of another broker.

use braidmq_model::limits::PROPERTIES_BYTES;
use braidmq_model::{Message, Qos, Timestamp};

use crate::deliver::Outgoing;
use crate::fault::{Fault, Reason};
use crate::peer::{Peer, Version};
use crate::properties::{Id, Ids};
use crate::publish::{Draft, MESSAGE_PROPERTIES};
use crate::topic;
use crate::wire::{Header, LARGEST_PACKET_BYTES, Reader, kind};

/// What the other broker speaks and takes.
#[derive(Clone, Copy, Debug)]
pub struct Dialect(Peer);

/// A packet from the other broker.
#[derive(Debug)]
pub enum Incoming<'a> {
    /// A PUBLISH.
    Publish(Publication<'a>),
    /// A PUBREL, with its PUBCOMP.
    Released(Answer),
    /// A PUBACK, with its packet id.
    Acknowledged(u16, Ending<'a>),
    /// A DISCONNECT.
    Dismissed(Ending<'a>),
    /// A CONNACK, still to be read.
    Connected,
    /// A SUBACK, still to be read.
    Subscribed,
    /// A PINGRESP or an UNSUBACK.
    Other,
}

/// A reason code, and what the sender says of it.
#[derive(Clone, Copy, Debug)]
pub struct Ending<'a> {
    /// The code, which is zero before version 5.
    pub code: u8,
    /// The Reason String, or nothing.
    pub text: &'a [u8],
}

/// A PUBLISH whose topic and properties are yet to be checked.
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    /// Its PUBACK or PUBREC, unless it has QoS 0.
    pub answer: Option<Answer>,
    /// Its topic.
    pub topic: &'a [u8],
    /// Its properties and payload.
    rest: &'a [u8],
    retain: bool,
}

/// An acknowledgement that is owed to the other broker.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    kind: u8,
    id: u16,
}

fn words(fault: Fault) -> String {
    fault.text.into_owned()
}

/// The size of the packet at the front of `input`, once its fixed header is there.
#[inline]
pub fn packet_bytes(input: &[u8]) -> Result<Option<usize>, String> {
    Ok(Header::peek(input).map_err(words)?.map(|header| header.packet_bytes))
}

impl Dialect {
    /// Version 5 or 3.1.1, with a Maximum Packet Size if the broker gave one.
    pub fn new(is_v5: bool, packet_bytes: Option<u32>) -> Self {
        let version = if is_v5 { Version::V5 } else { Version::V3_1_1 };
        let packet_bytes = packet_bytes.unwrap_or(LARGEST_PACKET_BYTES);
        Self(Peer { version, packet_bytes, ..Peer::default() })
    }

    /// Appends a PUBLISH at QoS 1, unless it is larger than the broker takes.
    #[inline]
    pub fn put_publish(
        self,
        message: Message<'_>,
        (id, retain): (u16, bool),
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> bool {
        let first = kind::PUBLISH | (Qos::AtLeastOnce as u8) << 1 | u8::from(retain);
        let (outgoing, start) =
            (Outgoing { first, id: Some(id), message, identifiers: &[] }, out.len());
        let fits = outgoing.put(self.0, None, now, out);
        if !fits {
            out.truncate(start);
        }
        fits
    }

    /// Appends an acknowledgement.
    #[inline]
    pub fn put_answer(self, Answer { kind, id }: Answer, out: &mut Vec<u8>) {
        self.0.put_acknowledgement(kind, id, Reason::SUCCESS, out);
    }

    /// Reads one whole packet. An error ends the connection.
    #[inline]
    pub fn read(self, packet: &[u8]) -> Result<Incoming<'_>, String> {
        self.parse(packet).map_err(words)
    }

    #[inline]
    fn parse(self, packet: &[u8]) -> Result<Incoming<'_>, Fault> {
        let header = Header::peek(packet)?.ok_or_else(|| Fault::malformed("a packet is empty"))?;
        let mut reader = Reader(&packet[header.header_bytes..]);
        Ok(match header.kind {
            kind::PUBLISH => {
                let topic = reader.counted()?;
                let answer = match header.flags >> 1 & 3 {
                    0 => None,
                    1 => Some(Answer { kind: kind::PUBACK, id: reader.packet_id()? }),
                    // A session that was taken over from another client may hold these.
                    2 => Some(Answer { kind: kind::PUBREC, id: reader.packet_id()? }),
                    _ => return Err(Fault::malformed("QoS is 3")),
                };
                let retain = header.flags & 1 != 0;
                Incoming::Publish(Publication { answer, topic, rest: reader.0, retain })
            }
            kind::PUBACK => Incoming::Acknowledged(reader.packet_id()?, self.ending(reader)?),
            kind::PUBREL => {
                Incoming::Released(Answer { kind: kind::PUBCOMP, id: reader.packet_id()? })
            }
            kind::DISCONNECT => Incoming::Dismissed(self.ending(reader)?),
            kind::CONNACK => Incoming::Connected,
            kind::SUBACK => Incoming::Subscribed,
            kind::PINGRESP | kind::UNSUBACK => Incoming::Other,
            other => return Err(Fault::protocol(format!("packet type {} is unasked", other >> 4))),
        })
    }

    #[inline]
    fn ending(self, reader: Reader<'_>) -> Result<Ending<'_>, Fault> {
        const ALLOWED: Ids =
            Ids::USER.and(Id::ReasonString).and(Id::ServerReference).and(Id::SessionExpiryInterval);
        let (reason, properties) = self.0.ending(reader, ALLOWED)?;
        Ok(Ending { code: reason.0, text: properties.bytes(Id::ReasonString).unwrap_or_default() })
    }

    /// The unread properties and the payload of a PUBLISH that cannot be stored. If the two cannot
    /// be told apart, all is payload.
    pub fn split<'a>(self, publication: Publication<'a>) -> (&'a [u8], &'a [u8]) {
        let mut reader = Reader(publication.rest);
        let length = reader.variable().ok().map(|length| length as usize);
        let length = length.filter(|&length| self.0.is_v5() && length <= PROPERTIES_BYTES / 2);
        let parts = length.and_then(|length| reader.0.split_at_checked(length));
        parts.unwrap_or((&[], publication.rest))
    }

    /// Appends the stored form of a PUBLISH. An error appends nothing, and is what a client of this
    /// broker would have been told.
    #[inline]
    pub fn store(
        self,
        publication: Publication<'_>,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        const ALLOWED: Ids = MESSAGE_PROPERTIES.and(Id::SubscriptionIdentifier);
        let Publication { answer, topic, rest, retain } = publication;
        let (mut reader, start) = (Reader(rest), out.len());
        topic::check_name(topic).map_err(words)?;
        let properties = self.0.properties(&mut reader, ALLOWED).map_err(words)?;
        let qos = if answer.is_none() { Qos::AtMostOnce } else { Qos::AtLeastOnce };
        let draft = Draft { topic, qos, retain, properties, payload: reader.0 };
        draft.write("", now, out).map_err(words).inspect_err(|_| out.truncate(start))
    }
}
