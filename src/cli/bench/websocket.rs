//! The client's end of a WebSocket for MQTT (RFC 6455; MQTT 5, 6), as a stream of bytes.
//!
//! All that is ready to go becomes one frame. A data frame's payload is passed on as it comes.

use std::io::Cursor;

use bytes::{Buf, BufMut, BytesMut};
use tungstenite::ClientRequestBuilder;
use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::client::{Response, generate_request};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::http::StatusCode;
use tungstenite::http::header::SEC_WEBSOCKET_ACCEPT;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::Result;

const LARGEST_CONTROL_BYTES: u64 = 125;
const LARGEST_ANSWER_BYTES: usize = 64 << 10;
const NOT_WEBSOCKET: &str = "the broker's reply is not a WebSocket's";

/// The request for a WebSocket, and the key that its answer must prove.
pub(super) fn request(address: &str, path: &str) -> Result<(Vec<u8>, String)> {
    let request = ClientRequestBuilder::new(format!("ws://{address}{path}").parse()?);
    Ok(generate_request(request.with_sub_protocol("mqtt").into_client_request()?)?)
}

/// The length of the answer at the start of `bytes`, once it is whole.
pub(super) fn answer_length(bytes: &[u8]) -> Result<Option<usize>> {
    match Response::try_parse(bytes) {
        Ok(Some((length, _))) => Ok(Some(length)),
        Ok(None) if bytes.len() < LARGEST_ANSWER_BYTES => Ok(None),
        _ => Err(NOT_WEBSOCKET.into()),
    }
}

/// The frames of an open WebSocket.
pub(super) struct WebSocket {
    pub received: BytesMut,
    pub unsent: BytesMut,
    /// What has yet to come of a data frame's payload.
    missing_bytes: u64,
}

impl WebSocket {
    /// Judges the answer to a [`request`]. `received` is what came after it.
    pub fn open(answer: &[u8], key: &str, received: BytesMut) -> Result<Self> {
        let (_, answer) = Response::try_parse(answer)?.ok_or(NOT_WEBSOCKET)?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(format!("the broker refused a WebSocket: {}", answer.status()).into());
        }
        let proof = answer.headers().get(SEC_WEBSOCKET_ACCEPT);
        if proof.is_none_or(|proof| *proof != derive_accept_key(key.as_bytes())) {
            return Err(NOT_WEBSOCKET.into());
        }
        Ok(Self { received, unsent: BytesMut::new(), missing_bytes: 0 })
    }

    /// Moves `output` into a frame, once those before it have gone.
    pub fn encode(&mut self, output: &mut BytesMut) {
        if self.unsent.is_empty() && !output.is_empty() {
            self.put(OpCode::Data(Data::Binary), output);
            output.clear();
        }
    }

    /// Adds the last of the output, and the closing frame.
    pub fn finish(&mut self, output: &[u8]) {
        self.put(OpCode::Data(Data::Binary), output);
        self.put(OpCode::Control(Control::Close), &[]);
    }

    /// Moves the payloads that have come to `input`, and answers control frames.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result {
        loop {
            let length = self.missing_bytes.min(self.received.len() as u64) as usize;
            input.extend_from_slice(&self.received[..length]);
            self.received.advance(length);
            self.missing_bytes -= length as u64;

            let mut cursor = Cursor::new(&self.received);
            let Some((header, length)) = FrameHeader::parse(&mut cursor)? else { return Ok(()) };
            let start = cursor.position() as usize;
            match header.opcode {
                OpCode::Data(_) => {
                    self.received.advance(start);
                    self.missing_bytes = length;
                }
                _ if length > LARGEST_CONTROL_BYTES => return Err(NOT_WEBSOCKET.into()),
                _ if start + length as usize > self.received.len() => return Ok(()),
                OpCode::Control(control) => {
                    let payload = &self.received.split_to(start + length as usize)[start..];
                    match control {
                        Control::Ping => self.put(OpCode::Control(Control::Pong), payload),
                        // The broker then hangs up (7.1.1).
                        Control::Close => self.put(header.opcode, payload),
                        Control::Pong | Control::Reserved(_) => {}
                    }
                }
            }
        }
    }

    fn put(&mut self, opcode: OpCode, payload: &[u8]) {
        let mask = fastrand::u32(..);
        let header = FrameHeader { opcode, mask: Some(mask.to_ne_bytes()), ..Default::default() };
        let written = header.format(payload.len() as u64, &mut (&mut self.unsent).writer());
        written.expect("a buffer takes every write");
        let start = self.unsent.len();
        self.unsent.extend_from_slice(payload);
        let (words, rest) = self.unsent[start..].as_chunks_mut::<4>();
        words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
        rest.iter_mut().zip(mask.to_ne_bytes()).for_each(|(byte, mask)| *byte ^= mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_come_out_and_a_ping_is_answered_however_reads_are_cut() {
        let stream = [&b"\x02\x02ab\x89\x03who\x80\x00\x82\x7e\x01\x00"[..], &[b'c'; 256]].concat();
        for read_bytes in 1..20 {
            let [received, unsent, mut input] = Default::default();
            let mut client = WebSocket { received, unsent, missing_bytes: 0 };
            for read in stream.chunks(read_bytes) {
                client.received.extend_from_slice(read);
                client.decode(&mut input).unwrap();
            }
            assert_eq!(input, [&b"ab"[..], &[b'c'; 256]].concat());
            let [0x8a, 0x83, rest @ ..] = &client.unsent[..] else { panic!("no pong") };
            let payload = rest[4..].iter().zip(rest).map(|(byte, mask)| byte ^ mask);
            assert!(payload.eq(*b"who"));
        }
    }
}
