//! The frames that a client sends on an open channel.

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm, tx};
use braidmq_model::{Command, ConsumerRequest, Request, Settle, TransactionRequest, Turn, Verdict};

use super::topology::exchange_method;
use super::{Answer, Ask, Channel, DONE, Link, Mode};
use crate::fault::{Code, Fault};
use crate::frame::{self, Frame};
use crate::method::{Method, MethodId};

impl Channel {
    /// Handles `frame`, and takes a publish's content off `rest` if all of it is there.
    /// Returns false, having done nothing, if the frame is better offered again with more input.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        frame: Frame<'a>,
        rest: &mut &'a [u8],
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<bool, Fault> {
        if let Some(incoming) = self.take_incoming(link) {
            return self.continue_publish(incoming, frame, link, turn).map(|()| true);
        }
        if frame.kind != frame::METHOD {
            let text = "expected method frame, got non method frame instead";
            return Err(Fault::new(Code::UnexpectedFrame, text));
        }
        let method = Method::new(frame.payload)?;
        match method.id {
            MethodId::PUBLISH => self.publish(frame.payload, rest, link, turn),
            MethodId::ACK | MethodId::NACK | MethodId::REJECT => {
                self.settle(method, turn).map(|()| true)
            }
            _ => self.control(method, link, turn).map(|()| true),
        }
        .map_err(|fault| fault.during(method.id))
    }

    #[inline]
    fn settle(&mut self, method: Method<'_>, turn: &mut Turn<'_>) -> Result<(), Fault> {
        let Some((tag, [bits])) = method.fields().split_first_chunk() else {
            return Err(method.malformed());
        };
        let (first, second) = (bits & 1 != 0, bits & 2 != 0);
        let mut failed = |requeue| {
            self.negative = method.id;
            if requeue { Verdict::Retry } else { Verdict::Reject }
        };
        let (multiple, verdict) = match method.id {
            MethodId::ACK => (first, Verdict::Acknowledge),
            MethodId::NACK => (first, failed(second)),
            _ => (false, failed(first)),
        };
        let (tag, staged) = (u64::from_be_bytes(*tag), self.mode == Mode::Transaction);
        turn.command(Command::Settle(Settle { channel: self.id, tag, multiple, verdict, staged }));
        Ok(())
    }

    #[inline(never)]
    fn control(
        &mut self,
        method: Method<'_>,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<(), Fault> {
        use channel::AMQPMethod::{Close, CloseOk, Flow, FlowOk, Open};
        // The reason for closing is of no use here, and need not be well formed.
        if method.id == MethodId::CHANNEL_CLOSE {
            self.close(Answer::Left, link, turn);
            return Ok(());
        }
        let ask = match method.parse()? {
            AMQPClass::Channel(Open(_)) => {
                return Err(Fault::new(Code::ChannelError, "second 'channel.open' seen"));
            }
            AMQPClass::Channel(Flow(flow)) if flow.active => Ask::in_order(Answer::Fixed(&[1])),
            AMQPClass::Channel(Flow(_)) => {
                return Err(Fault::new(Code::NotImplemented, "active=false"));
            }
            AMQPClass::Channel(Close(_) | CloseOk(_) | FlowOk(_))
            | AMQPClass::Basic(basic::AMQPMethod::CancelOk(_)) => return Ok(()),
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                Ask::in_order(Answer::Fixed(&[0, 1]))
            }
            AMQPClass::Exchange(parsed) => exchange_method(method, parsed)?,
            AMQPClass::Queue(parsed) => self.queue_method(method, parsed, link, turn)?,
            AMQPClass::Basic(parsed) => self.basic_method(method, parsed, link, turn)?,
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                self.select(Mode::Confirm)?.nowait(select.nowait)
            }
            AMQPClass::Tx(tx::AMQPMethod::Select(_)) => self.select(Mode::Transaction)?,
            AMQPClass::Tx(tx::AMQPMethod::Commit(_)) => self.decide(TransactionRequest::Commit)?,
            AMQPClass::Tx(tx::AMQPMethod::Rollback(_)) => {
                self.decide(TransactionRequest::Rollback)?
            }
            _ => return Err(method.out_of_place()),
        };
        self.ask(method.id, ask, link, turn);
        Ok(())
    }

    fn basic_method(
        &mut self,
        method: Method<'_>,
        parsed: basic::AMQPMethod,
        link: &mut Link,
        turn: &mut Turn<'_>,
    ) -> Result<Ask, Fault> {
        use basic::AMQPMethod::{Cancel, Consume, Get, Qos, Recover, RecoverAsync};
        let ask = |request, answer| Ask::new(Request::Consumer(request), answer);
        Ok(match parsed {
            Qos(qos) => {
                // The parser skips this field.
                let size = method.fields().first_chunk().copied().map_or(0, u32::from_be_bytes);
                if size != 0 {
                    let text = format!("prefetch_size!=0 ({size})");
                    return Err(Fault::new(Code::NotImplemented, text));
                }
                let count = qos.prefetch_count.into();
                ask(ConsumerRequest::Prefetch { count, shared: qos.global }, DONE)
            }
            Consume(consume) => self.consume(method.id, &consume, link, turn)?,
            Cancel(cancel) => self.cancel(cancel),
            Get(get) => {
                let queue = self.queue_name(&get.queue)?;
                ask(ConsumerRequest::Get { queue, no_ack: get.no_ack }, Answer::Got)
            }
            Recover(basic::Recover { requeue: true }) => ask(ConsumerRequest::Recover, DONE),
            RecoverAsync(basic::RecoverAsync { requeue: true }) => {
                ask(ConsumerRequest::Recover, DONE).nowait(true)
            }
            Recover(_) | RecoverAsync(_) => {
                return Err(Fault::new(Code::NotImplemented, "requeue=false"));
            }
            _ => return Err(method.out_of_place()),
        })
    }

    fn select(&mut self, mode: Mode) -> Result<Ask, Fault> {
        match (self.mode, mode) {
            (Mode::Transaction, Mode::Confirm) => {
                Err(Fault::precondition("cannot switch from tx to confirm mode"))
            }
            (Mode::Confirm, Mode::Transaction) => {
                Err(Fault::precondition("cannot switch from confirm to tx mode"))
            }
            _ => {
                self.mode = mode;
                Ok(Ask::in_order(DONE))
            }
        }
    }

    fn decide(&self, decision: TransactionRequest) -> Result<Ask, Fault> {
        if self.mode != Mode::Transaction {
            return Err(Fault::precondition("channel is not transactional"));
        }
        Ok(Ask::new(Request::Transaction(decision), DONE))
    }
}
