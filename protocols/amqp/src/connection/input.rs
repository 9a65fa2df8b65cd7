//! Hands each frame to its channel, and opens and forgets channels.

use braidmq_model::{ChannelId, Turn};

use super::{Connection, Phase};
use crate::channel::Channel;
use crate::fault::{Code, Fault};
use crate::frame::{self, Frame, FrameWriter};
use crate::method::{Method, MethodId};

impl Connection {
    /// Takes a frame, or a whole publish, off the front of `input`. Returns whether to go on.
    #[inline]
    pub(super) fn step(&mut self, input: &mut &[u8], turn: &mut Turn<'_>) -> bool {
        if self.unframed {
            *input = &[];
            return false;
        }
        if let Phase::Greeting = self.phase {
            return self.greet(input, turn);
        }
        let mut rest = *input;
        let frame = match Frame::take(&mut rest, self.link.frame_max) {
            Ok(Some(frame)) => frame,
            Ok(None) => return false,
            Err(bad) => {
                self.unframed = true;
                self.fail(bad.fault(self.link.frame_max), turn);
                return true;
            }
        };
        let taken = match (&self.phase, self.find(frame.channel)) {
            (Phase::Open, Ok(place))
                if self.channels[place].is_open() && frame.kind != frame::HEARTBEAT =>
            {
                let channel = &mut self.channels[place];
                match channel.receive(frame, &mut rest, &mut self.link, turn) {
                    Err(fault) if fault.is_soft() => {
                        channel.fail(fault, &mut self.link, turn);
                        Ok(true)
                    }
                    result => result,
                }
            }
            _ => self.receive_rare(frame, turn),
        };
        match taken {
            Ok(false) => return false,
            Ok(true) => {}
            Err(fault) => self.fail(fault, turn),
        }
        *input = rest;
        true
    }

    /// Handles a frame that is not for an open channel. Returns whether it was taken.
    #[inline(never)]
    fn receive_rare(&mut self, frame: Frame<'_>, turn: &mut Turn<'_>) -> Result<bool, Fault> {
        let on_connection = frame.channel == ChannelId::CONNECTION;
        let method = (frame.kind == frame::METHOD).then(|| Method::new(frame.payload));
        match self.phase {
            Phase::Open => {}
            Phase::Failed(_) => {
                if let Some(Ok(method)) = method.filter(|_| on_connection) {
                    self.receive_while_failed(method.id, turn);
                }
                return Ok(true);
            }
            _ => self.spend_login_bytes(frame)?,
        }
        let id = frame.channel.0;
        match method.transpose()? {
            None if frame.kind == frame::HEARTBEAT && on_connection => {}
            None if frame.kind == frame::HEARTBEAT => {
                let text = format!("a heartbeat on channel {id}");
                return Err(Fault::new(Code::FrameError, text));
            }
            Some(method) if on_connection => self.connection_method(method, turn)?,
            Some(method) if matches!(self.phase, Phase::Open) => {
                return self.channel_method(frame.channel, method, turn);
            }
            Some(method) => return Err(method.out_of_place()),
            None if self.find(frame.channel).is_ok() => {}
            None => {
                let text = format!("content on channel {id}, which is not open");
                return Err(Fault::new(Code::ChannelError, text));
            }
        }
        Ok(true)
    }

    /// Handles a method for a channel that is closed or closing. Returns whether it was taken.
    fn channel_method(
        &mut self,
        id: ChannelId,
        method: Method<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<bool, Fault> {
        let fault = |code, text: &str| Err(Fault::new(code, text).during(method.id));
        match (self.find(id), method.id) {
            (
                Ok(place),
                MethodId::CHANNEL_OPEN | MethodId::CHANNEL_CLOSE | MethodId::CHANNEL_CLOSE_OK,
            ) if self.channels[place].is_waiting() => {
                self.stalled = true;
                return Ok(false);
            }
            // When two closes cross, each side answers the other's (`channel.close`).
            (Ok(place), MethodId::CHANNEL_CLOSE) => {
                self.channels.remove(place);
                FrameWriter::method(turn.output, id, MethodId::CHANNEL_CLOSE_OK).end();
            }
            (Ok(place), MethodId::CHANNEL_CLOSE_OK) => drop(self.channels.remove(place)),
            (Ok(_), MethodId::CHANNEL_OPEN) => {
                return fault(Code::ChannelError, "expected 'channel.close-ok'");
            }
            (Ok(_), _) | (Err(_), MethodId::CHANNEL_CLOSE_OK) => {}
            (Err(_), MethodId::CHANNEL_OPEN) if self.channels.len() >= self.channel_max.into() => {
                let text = format!("the limit of {} open channels is reached", self.channel_max);
                return fault(Code::NotAllowed, &text);
            }
            (Err(place), MethodId::CHANNEL_OPEN) => {
                // Most connections have one channel for life.
                if self.channels.is_empty() {
                    self.channels.reserve_exact(1);
                }
                self.channels.insert(place, Channel::open(id, &mut self.link, turn));
            }
            (Err(_), _) => return fault(Code::ChannelError, "expected 'channel.open'"),
        }
        Ok(true)
    }
}
