//! The engine's events for a channel, as frames.

use braidmq_model::{
    Cause, ConsumerId, Delivery, Failure, Message, Receipt, Refusal, RefusalKind, Reply, Turn,
    Verdict,
};

use super::template::Template;
use super::{Answer, Channel, Link, Pending};
use crate::content::{Content, Progress, write_body};
use crate::fault::{Code, Fault, NOT_NOW};
use crate::frame::FrameWriter;
use crate::limits;
use crate::method::MethodId;

const NO_ROUTE: u16 = 312;

/// How many entries `pending` keeps room for when it is empty.
const IDLE_PENDING: usize = 4;

impl Channel {
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &Delivery,
        message: Message<'_>,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) {
        if self.close_written {
            return;
        }
        let progress = Progress { stream_offset: None, failures: delivery.failures };
        let mut content = Content { message, progress, now: turn.now };
        let (tag, redelivered) = (delivery.tag.to_be_bytes(), [delivery.redelivered.into()]);
        let out = &mut *turn.output;
        if let Some(remaining) = self.got.take() {
            let method = FrameWriter::method(out, self.id, MethodId::GET_OK);
            let method = content.route(method.bytes(&tag).bytes(&redelivered));
            method.bytes(&remaining.to_be_bytes()).end();
            content.write_header(self.id, link.frame_max, out);
        } else if let Some(consumer) = self.consumers.get(delivery.consumer) {
            let is_plain = !consumer.shows_offsets && Template::suits(delivery, message);
            let (name, start) = (consumer.tag.as_bytes(), out.len());
            if !(is_plain && link.template.write(delivery, name, message, out)) {
                content.progress.stream_offset = consumer.shows_offsets.then_some(delivery.offset);
                let method = FrameWriter::method(out, self.id, MethodId::DELIVER);
                content.route(method.short(name).bytes(&tag).bytes(&redelivered)).end();
                content.write_header(self.id, link.frame_max, out);
                if is_plain {
                    link.template.keep(self.id, message, &out[start..]);
                }
            }
        } else {
            return;
        }
        write_body(message.body(), self.id, link.frame_max, out);
    }

    /// Gives a mandatory message back.
    pub fn give_back(&mut self, message: Message<'_>, link: &Link, turn: &mut Turn<'_>) {
        if self.close_written {
            return;
        }
        // A client takes a return to be for its oldest unconfirmed publish.
        self.flush(turn);
        let content = Content { message, progress: Progress::default(), now: turn.now };
        let method = FrameWriter::method(turn.output, self.id, MethodId::RETURN);
        content.route(method.bytes(&NO_ROUTE.to_be_bytes()).short(b"NO_ROUTE")).end();
        content.write(self.id, link.frame_max, turn.output);
    }

    /// Takes a receipt. Its confirm may wait for [`flush`](Self::flush).
    #[inline]
    pub fn confirm(&mut self, receipt: &Receipt, turn: &mut Turn<'_>) {
        if !self.close_written {
            self.confirms.receive(receipt, turn.output);
        }
    }

    #[inline]
    pub fn flush(&mut self, turn: &mut Turn<'_>) {
        self.confirms.flush(self.id, turn.output);
    }

    /// Tells of a consumer whose queue is gone.
    pub fn cancelled(&mut self, id: ConsumerId, link: &Link, turn: &mut Turn<'_>) {
        if let Some(tag) = self.consumers.end(id)
            && link.capabilities.cancel_notices
            && !self.close_written
        {
            let method = FrameWriter::method(turn.output, self.id, MethodId::CANCEL);
            method.short(tag.as_bytes()).bytes(&[1]).end();
        }
    }

    /// Takes the refusal of a publish or a settle. A fault is the connection's to deal with.
    pub fn failed(
        &mut self,
        failure: &Failure,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<(), Fault> {
        let method = match failure.cause {
            Cause::Publish(_) => MethodId::PUBLISH,
            Cause::Settle(settle) if settle.verdict == Verdict::Acknowledge => MethodId::ACK,
            Cause::Settle(_) => self.negative,
            Cause::Timeout => MethodId::NONE,
        };
        let fault = match (method, &failure.refusal) {
            (MethodId::PUBLISH, Refusal { kind: RefusalKind::Limit, text }) => {
                Fault::precondition(format!("{NOT_NOW}{text}"))
            }
            (_, refusal) => Fault::refused(refusal),
        };
        self.refused(fault.during(method), link, turn)
    }

    /// Takes the reply to the oldest request. Returns whether the channel is over.
    /// A fault is the connection's to deal with.
    pub fn replied(
        &mut self,
        reply: &Result<Reply, Refusal>,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<bool, Fault> {
        let Some(pending) = self.pending.pop_front() else { return Ok(false) };
        pending.retire(link);
        if self.pending.is_empty() {
            self.pending.shrink_to(IDLE_PENDING);
        }
        self.flush(turn);
        match (&pending.answer, reply) {
            (Answer::Left, _) => {
                FrameWriter::method(turn.output, self.id, MethodId::CHANNEL_CLOSE_OK).end();
                return Ok(true);
            }
            (Answer::Failed(fault), _) => self.write_close(fault, turn),
            // As in RabbitMQ, one channel too many ends the connection.
            (_, Err(refusal)) if pending.method == MethodId::CHANNEL_OPEN => {
                let fault = Fault::new(Code::NotAllowed, &refusal.text).during(pending.method);
                self.refused(fault, link, turn)?;
            }
            (_, Err(refusal)) => {
                self.refused(Fault::refused(refusal).during(pending.method), link, turn)?;
            }
            (Answer::ReplyQueue { name, probed: true }, _) if !link.probe_found => {
                let fault = Fault::new(Code::NotFound, format!("no queue '{name}'"));
                let fault = fault.during(pending.method);
                self.write_close(&fault, turn);
                if self.open {
                    self.fail(fault, link, turn);
                }
            }
            (_, Ok(reply)) => self.answer(pending, reply, link, turn),
        }
        Ok(false)
    }

    fn answer(&mut self, pending: Pending, reply: &Reply, link: &mut Link, turn: &mut Turn<'_>) {
        let (count, consumers) = match *reply {
            Reply::Queue { messages, consumers } => (messages, consumers),
            Reply::Count(count) | Reply::Got { remaining: count } => (count, 0),
            _ => (0, 0),
        };
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let mut silent = pending.nowait || self.close_written;
        let method = match pending.answer {
            Answer::Got => MethodId::GET_EMPTY,
            _ => pending.method.ok(),
        };
        let start = turn.output.len();
        let frame = FrameWriter::method(turn.output, self.id, method);
        let frame = match pending.answer {
            Answer::Fixed(fields) => frame.bytes(fields),
            Answer::Count => frame.bytes(&count.to_be_bytes()),
            Answer::Declared { name, stream } => {
                let frame = frame.short(name.as_bytes());
                match stream {
                    Some(true) if link.streams.len() < limits::REMEMBERED_STREAMS => {
                        link.streams.insert(name);
                    }
                    Some(false) => drop(link.streams.remove(&name)),
                    _ => {}
                }
                frame.bytes(&count.to_be_bytes()).bytes(&consumers.to_be_bytes())
            }
            Answer::ReplyQueue { name, .. } => {
                frame.short(name.as_bytes()).bytes(&0u32.to_be_bytes()).bytes(&1u32.to_be_bytes())
            }
            Answer::Consuming { id, queue } => match self.consumers.get(id) {
                Some(consumer) => {
                    consumer.shows_offsets |= link.streams.contains(&queue);
                    frame.short(consumer.tag.as_bytes())
                }
                None => frame.short(&[]),
            },
            Answer::Cancelled { id, tag } => {
                if let Some(id) = id {
                    self.consumers.release_id(id);
                }
                frame.short(tag.as_bytes())
            }
            Answer::Got => {
                self.got = matches!(reply, Reply::Got { .. }).then_some(count);
                silent |= self.got.is_some();
                frame.short(&[])
            }
            Answer::Left | Answer::Failed(_) => frame,
        };
        frame.end();
        if silent {
            turn.output.truncate(start);
        }
    }

    /// The engine has closed the channel, and will answer no request but one to close it.
    fn refused(&mut self, fault: Fault, link: &mut Link, turn: &mut Turn<'_>) -> Result<(), Fault> {
        self.stop(link);
        self.pending.retain(|pending| {
            let closes = matches!(pending.answer, Answer::Left | Answer::Failed(_));
            if !closes {
                pending.retire(link);
            }
            closes
        });
        if !fault.is_soft() {
            return Err(fault);
        }
        self.write_close(&fault, turn);
        Ok(())
    }

    /// Writes `channel.close`, for the first fault only.
    fn write_close(&mut self, fault: &Fault, turn: &mut Turn<'_>) {
        if !self.close_written {
            self.flush(turn);
            fault.write(self.id, turn.output);
            self.close_written = true;
        }
    }
}

impl Pending {
    /// Takes it out of the connection's counts.
    fn retire(&self, link: &mut Link) {
        link.unanswered -= 1;
        link.getting &= !matches!(self.answer, Answer::Got);
    }
}
