//! What the client speaks and takes, and the writing of control packets to suit it.
//!
//! No packet leaves that is larger than the client's Maximum Packet Size (MQTT-3.1.2-24). A Reason
//! String goes first, and then the packet itself (MQTT-3.1.2-25).

use crate::fault::{Fault, Reason, Result};
use crate::properties::{Block, Id, Ids};
use crate::wire::{self, Reader, kind};
use crate::{limits, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V3_1,
    V3_1_1,
    V5,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    /// 3.1.1 until a CONNECT says otherwise.
    pub version: Version,
    /// Whether it is a Mosquitto bridge, which marks itself with the top bit of its version.
    pub is_bridge: bool,
    /// Its Request Problem Information.
    pub wants_problems: bool,
    /// Its Maximum Packet Size.
    pub packet_bytes: u32,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            version: Version::V3_1_1,
            is_bridge: false,
            wants_problems: true,
            packet_bytes: wire::LARGEST_PACKET_BYTES,
        }
    }
}

impl Peer {
    #[inline]
    pub fn is_v5(self) -> bool {
        self.version == Version::V5
    }

    /// Takes a packet's properties, if the version has them.
    #[inline]
    pub fn properties<'a>(self, reader: &mut Reader<'a>, allowed: Ids) -> Result<Block<'a>> {
        if self.is_v5() { Block::read(reader, allowed) } else { Ok(Block::default()) }
    }

    /// Takes the rest of an acknowledgement or DISCONNECT: a reason code and properties, either of
    /// which may be missing from the end (3.4.2.1, 3.14.2.1).
    #[inline]
    pub fn ending<'a>(self, mut reader: Reader<'a>, allowed: Ids) -> Result<(Reason, Block<'a>)> {
        let mut ending = (Reason::SUCCESS, Block::default());
        if self.is_v5() && !reader.is_empty() {
            ending.0 = Reason(reader.byte()?);
            if !reader.is_empty() {
                ending.1 = Block::read(&mut reader, allowed)?;
            }
        }
        reader.finish()?;
        Ok(ending)
    }

    /// Whether the client takes a packet of this Remaining Length.
    #[inline]
    pub fn takes(self, remaining: usize) -> bool {
        1 + wire::variable_bytes(remaining) + remaining <= self.packet_bytes as usize
    }

    /// Whether the client takes a version 5 packet with these sizes of properties and other fields.
    pub fn takes_properties(self, properties: usize, others: usize) -> bool {
        self.takes(wire::variable_bytes(properties) + properties + others)
    }

    /// Writes a packet: `head`, then `properties` if it has a place for them, then `tail`.
    pub fn put(
        self,
        kind: u8,
        head: &[u8],
        properties: Option<&[u8]>,
        tail: &[u8],
        out: &mut Vec<u8>,
    ) {
        let properties = properties.filter(|_| self.is_v5());
        let block_bytes = properties.map_or(0, |all| wire::variable_bytes(all.len()) + all.len());
        let remaining = head.len() + block_bytes + tail.len();
        if !self.takes(remaining) {
            return;
        }
        out.push(kind | kind::fixed_flags(kind));
        wire::put_variable(remaining, out);
        out.extend_from_slice(head);
        if let Some(properties) = properties {
            wire::put_variable(properties.len(), out);
            out.extend_from_slice(properties);
        }
        out.extend_from_slice(tail);
    }

    /// Writes a packet with `why` as its Reason String, if the client wants one and has room.
    pub fn put_explained(self, kind: u8, head: &[u8], why: &str, tail: &[u8], out: &mut Vec<u8>) {
        // MQTT-3.1.2-29
        let wanted = self.wants_problems || matches!(kind, kind::CONNACK | kind::DISCONNECT);
        let mut properties = Vec::new();
        if self.is_v5() && wanted && !why.is_empty() {
            let why = why[..why.floor_char_boundary(limits::REASON_BYTES)]
                .replace(text::is_forbidden, "?");
            Id::ReasonString.put_bytes(why.as_bytes(), &mut properties);
            if !self.takes_properties(properties.len(), head.len() + tail.len()) {
                properties.clear();
            }
        }
        let required = matches!(kind, kind::CONNACK | kind::SUBACK | kind::UNSUBACK);
        let properties = (required || !properties.is_empty()).then_some(&properties[..]);
        self.put(kind, head, properties, tail, out);
    }

    /// Writes a PUBACK, PUBREC, PUBREL or PUBCOMP. The client took a CONNACK, so this fits.
    #[inline]
    pub fn put_acknowledgement(self, kind: u8, id: u16, reason: Reason, out: &mut Vec<u8>) {
        let (first, [high, low]) = (kind | kind::fixed_flags(kind), id.to_be_bytes());
        if reason == Reason::SUCCESS || !self.is_v5() {
            out.extend_from_slice(&[first, 2, high, low]);
        } else {
            out.extend_from_slice(&[first, 3, high, low, reason.0]);
        }
    }

    /// Writes a CONNACK that refuses, if the version has a code for `fault` (3.2.2.2).
    pub fn put_connect_refusal(self, fault: &Fault, out: &mut Vec<u8>) {
        let code = if self.is_v5() { Some(fault.reason.0) } else { fault.reason.return_code() };
        if let Some(code) = code {
            self.put_explained(kind::CONNACK, &[0, code], &fault.text, &[], out);
        }
    }
}
