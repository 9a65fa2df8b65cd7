//! Gathers a publish from its frames: a method, a content header, and body frames (4.2.6).
//!
//! A message whose frames are all at hand goes straight into the engine's batch. So does one of a
//! single body frame, which is left in the input until it is whole; a look at it costs three frame
//! prefixes. Any other message is taken frame by frame into a buffer that grows with the data.
//!
//! Publishers send runs to one exchange and key, and often with the same properties. A run's method
//! is parsed once, and a head that repeats is copied.

use braidmq_model::{Assurance, Command, Publish, Turn};

use super::{Channel, Link, Mode};
use crate::content::{ContentHeader, PublishMethod, Publisher};
use crate::fault::{Code, Fault};
use crate::frame::{self, Frame};
use crate::method::{Method, MethodId};

/// From this size a gathered message becomes the batch's buffer, if that is empty.
const HAND_OVER_BYTES: usize = 1 << 20;

/// A publish that is partly received.
pub(super) struct Incoming {
    /// The method's payload until the header comes, and then the message so far.
    bytes: Vec<u8>,
    /// How much of the body is still to come, once the header has told.
    missing_bytes: Option<usize>,
    mandatory: bool,
}

/// How much of a publish's content follows its method.
enum Ahead<'a> {
    /// The header, the body frames, and what follows them.
    Whole(ContentHeader<'a>, &'a [u8], &'a [u8]),
    /// The input ends before the first body frame does.
    Little,
    /// Part of a long body, another channel's frame, or a mistake.
    Other,
}

impl Channel {
    /// See [`Channel::receive`].
    #[inline]
    pub(super) fn publish(
        &mut self,
        payload: &[u8],
        rest: &mut &[u8],
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<bool, Fault> {
        let method = PublishMethod::parse(Method::new(payload)?)?;
        match self.look_ahead(rest, link.frame_max) {
            Ahead::Whole(mut header, mut body_frames, mut after) => {
                let (mut head, mut is_alike) = (0..0, false);
                loop {
                    *rest = after;
                    let publisher = self.publisher(link, turn);
                    let messages = &mut turn.commands.messages;
                    let start = messages.len();
                    if is_alike {
                        messages.extend_from_within(head.clone());
                    } else {
                        header.store(method, publisher, messages)?;
                        head = start..messages.len();
                    }
                    while let Ok(Some(frame)) = Frame::take(&mut body_frames, link.frame_max) {
                        messages.extend_from_slice(frame.payload);
                    }
                    self.submit(start, method.mandatory, turn);
                    let Some(next) = self.repeat(payload, after, link.frame_max) else { break };
                    is_alike = next.0.has_properties_of(header);
                    (header, body_frames, after) = next;
                }
            }
            Ahead::Little => return Ok(false),
            Ahead::Other => {
                let (bytes, mandatory) = (payload.to_vec(), method.mandatory);
                self.hold(Box::new(Incoming { bytes, missing_bytes: None, mandatory }), link);
            }
        }
        Ok(true)
    }

    /// The content of the publish at the front of `input`, if it is whole and its method has this
    /// `payload` too.
    #[inline(always)]
    fn repeat<'a>(
        &self,
        payload: &[u8],
        mut input: &'a [u8],
        frame_max: usize,
    ) -> Option<(ContentHeader<'a>, &'a [u8], &'a [u8])> {
        let frame = Frame::take(&mut input, frame_max).ok()??;
        if (frame.kind, frame.channel) != (frame::METHOD, self.id) || frame.payload != payload {
            return None;
        }
        match self.look_ahead(input, frame_max) {
            Ahead::Whole(header, body_frames, after) => Some((header, body_frames, after)),
            Ahead::Little | Ahead::Other => None,
        }
    }

    #[inline(always)]
    fn look_ahead<'a>(&self, mut input: &'a [u8], frame_max: usize) -> Ahead<'a> {
        let is = |frame: Frame<'_>, kind| frame.kind == kind && frame.channel == self.id;
        let header = match Frame::take(&mut input, frame_max) {
            Ok(Some(frame)) if is(frame, frame::HEADER) => ContentHeader::parse(frame.payload),
            Ok(None) => return Ahead::Little,
            _ => return Ahead::Other,
        };
        let Ok(header) = header else { return Ahead::Other };
        let (body_frames, mut missing_bytes) = (input, header.body_bytes);
        while missing_bytes > 0 {
            match Frame::take(&mut input, frame_max) {
                Ok(Some(frame))
                    if is(frame, frame::BODY) && frame.payload.len() <= missing_bytes =>
                {
                    missing_bytes -= frame.payload.len();
                }
                Ok(None) if input.len() == body_frames.len() => return Ahead::Little,
                _ => return Ahead::Other,
            }
        }
        Ahead::Whole(header, &body_frames[..body_frames.len() - input.len()], input)
    }

    /// Adds the channel's next frame to a partly received publish.
    pub(super) fn continue_publish(
        &mut self,
        mut incoming: Box<Incoming>,
        frame: Frame<'_>,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<(), Fault> {
        let missing_bytes = incoming
            .add(frame, self.publisher(link, turn))
            .map_err(|fault| fault.during(MethodId::PUBLISH))?;
        if missing_bytes > 0 {
            incoming.missing_bytes = Some(missing_bytes);
            self.hold(incoming, link);
            return Ok(());
        }
        let messages = &mut turn.commands.messages;
        let start = messages.len();
        if start == 0 && incoming.bytes.len() >= HAND_OVER_BYTES {
            *messages = incoming.bytes;
        } else {
            messages.extend_from_slice(&incoming.bytes);
        }
        self.submit(start, incoming.mandatory, turn);
        Ok(())
    }

    fn hold(&mut self, incoming: Box<Incoming>, link: &mut Link) {
        link.partial_bytes += incoming.bytes.len();
        self.incoming = Some(incoming);
    }

    #[inline]
    pub(super) fn take_incoming(&mut self, link: &mut Link) -> Option<Box<Incoming>> {
        self.incoming.take().inspect(|incoming| link.partial_bytes -= incoming.bytes.len())
    }

    #[inline]
    fn publisher<'a>(&'a self, link: &'a Link, turn: &Turn<'_>) -> Publisher<'a> {
        Publisher { user: &link.user, reply_queue: self.consumers.reply_queue(), now: turn.now }
    }

    /// Publishes the batch's last message, which begins at `start`.
    #[inline(always)]
    fn submit(&mut self, start: usize, mandatory: bool, turn: &mut Turn<'_>) {
        let (assurance, token) = match self.mode {
            Mode::Confirm => (Assurance::Receipt, self.confirms.next_token()),
            Mode::Plain | Mode::Transaction => (Assurance::None, 0),
        };
        turn.command(Command::Publish(Publish {
            channel: self.id,
            start: start as u32,
            length: (turn.commands.messages.len() - start) as u32,
            token,
            assurance,
            mandatory,
            staged: self.mode == Mode::Transaction,
        }));
    }
}

impl Incoming {
    /// Returns how much of the body is still missing.
    fn add(&mut self, frame: Frame<'_>, publisher: Publisher<'_>) -> Result<usize, Fault> {
        let unexpected = |expected| {
            let text = format!("expected content {expected}, got a frame of type {}", frame.kind);
            Err(Fault::new(Code::UnexpectedFrame, text))
        };
        match (self.missing_bytes, frame.kind) {
            (None, frame::HEADER) => {
                let header = ContentHeader::parse(frame.payload)?;
                let payload = std::mem::take(&mut self.bytes);
                let method = PublishMethod::parse(Method::new(&payload)?)?;
                header.store(method, publisher, &mut self.bytes)?;
                Ok(header.body_bytes)
            }
            (None, _) => unexpected("header"),
            (Some(missing_bytes), frame::BODY) => {
                let size = frame.payload.len();
                if size > missing_bytes {
                    let text = format!("a body frame has {size} bytes, {missing_bytes} were left");
                    return Err(Fault::new(Code::FrameError, text));
                }
                // The buffer doubles, but never past the message's end.
                if self.bytes.capacity() - self.bytes.len() < size {
                    self.bytes.reserve_exact(self.bytes.len().clamp(size, missing_bytes));
                }
                self.bytes.extend_from_slice(frame.payload);
                Ok(missing_bytes - size)
            }
            (Some(_), _) => unexpected("body"),
        }
    }
}
