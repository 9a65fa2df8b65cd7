//! AMQP 0-9-1, on one channel and through `amq.topic`. `amq-protocol` encodes and decodes all but
//! the messages themselves, which are copied from templates and read in place.

mod methods;

use std::collections::BTreeSet;

use amq_protocol::frame::FRAME_HEADER_SIZE;
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_METHOD};
use amq_protocol::protocol::{AMQPClass, basic, confirm, queue, tx};
use amq_protocol::types::AMQPValue;
use braidmq_model::subject::EXCHANGE;

pub use self::methods::{Delivery, call, close, connect, method, publish, receive, send};
use self::methods::{
    decode_method, encode_message, encode_method, frame_length, table, text, unexpected,
};
use super::plan::{Phase, Protocol};
use super::stamp::{self, Stamp, Template};
use super::wire::Wire;
use super::{Client, Plan, Result, Run, Sink, Source};

pub(super) struct Amqp;

impl Client for Amqp {
    async fn publish(plan: &Plan, source: &mut Source) -> Result {
        let (mut wire, frame_max) = connect(plan).await?;
        if let Some(messages) = plan.transaction {
            call(&mut wire, method!(Tx, tx::Select {})).await?;
            // Commit is synchronous, so one transaction is open at a time.
            source.limit_window(messages);
        } else if plan.qos > 0 {
            call(&mut wire, method!(Confirm, confirm::Select { nowait: false })).await?;
        }
        let templates = source
            .prepare(|topic, wanted| template(plan, frame_max, source.index, topic, wanted))?;
        let commit = encode_method(method!(Tx, tx::Commit {}))?;
        source.ready().await;

        let mut confirms = Confirms::default();
        loop {
            if wire.output.is_empty() {
                let taken = source.take(&templates, |template, stamp| {
                    template.put(plan, stamp, &mut wire.output);
                });
                if taken > 0 && plan.transaction.is_some() {
                    wire.output.extend_from_slice(&commit);
                }
            }
            if source.is_done() {
                return close(wire).await;
            }
            tokio::select! {
                exchanged = wire.exchange() => exchanged?,
                () = source.alarm() => {}
            }
            let mut acknowledged = 0;
            wire.frames(frame_length, |frame, _| {
                acknowledged += match decode_method(frame)? {
                    AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) => confirms.add(&ack),
                    AMQPClass::Tx(tx::AMQPMethod::CommitOk(_)) => plan.burst(),
                    other => return Err(unexpected(&other)),
                };
                Ok(())
            })?;
            source.acknowledge(acknowledged)?;
        }
    }

    async fn subscribe(plan: &Plan, sink: &mut Sink) -> Result {
        let (mut wire, _) = connect(plan).await?;
        if plan.phase != Some(Phase::Drain) {
            for subscription in plan.subscriptions_of(sink.index) {
                declare(plan, &mut wire, subscription).await?;
                sink.note_step();
            }
        }
        if plan.phase == Some(Phase::Fill) {
            sink.ready();
            return close(wire).await;
        }
        let prefetch = method!(Basic, basic::Qos { prefetch_count: plan.prefetch, global: false });
        call(&mut wire, prefetch).await?;

        // A backlog starts to flow at once, so the replies are read among the deliveries.
        let mut subscriptions = plan.subscriptions_of(sink.index);
        let mut replied = true;
        let mut reader = Reader::default();
        loop {
            if std::mem::take(&mut replied) {
                sink.note_step();
                match subscriptions.next() {
                    Some(subscription) => send(&mut wire, consume(plan, subscription))?,
                    None => sink.ready(),
                }
            }
            tokio::select! {
                exchanged = wire.exchange() => exchanged?,
                () = sink.stopped() => return close(wire).await,
            }
            sink.begin_batch();
            wire.frames(frame_length, |frame, _| {
                if reader.read(frame, sink).is_none() {
                    match decode_method(frame)? {
                        AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_)) => replied = true,
                        other => return Err(unexpected(&other)),
                    }
                }
                Ok(())
            })?;
            if let Some(delivery_tag) = reader.unacknowledged.take().filter(|_| plan.qos > 0) {
                send(&mut wire, method!(Basic, basic::Ack { delivery_tag, multiple: true }))?;
            }
        }
    }

    async fn clean_up(run: &Run) -> Result {
        let plan = &run.plan;
        if !plan.persistent || plan.output() != Protocol::Amqp {
            return Ok(());
        }
        let (mut wire, _) = connect(plan).await?;
        for audience in 0..plan.audiences() {
            let queue = plan.audience_name(audience).into();
            call(&mut wire, method!(Queue, queue::Delete { queue, ..Default::default() })).await?;
            run.note_step();
        }
        close(wire).await
    }
}

/// The confirms so far, which may come in any order.
#[derive(Default)]
struct Confirms {
    all_up_to: u64,
    above: BTreeSet<u64>,
}

impl Confirms {
    /// Returns how many messages `ack` is the first to confirm.
    fn add(&mut self, ack: &basic::Ack) -> u64 {
        let before = self.count();
        if ack.multiple || ack.delivery_tag.saturating_sub(1) <= self.all_up_to {
            self.all_up_to = self.all_up_to.max(ack.delivery_tag);
        } else {
            self.above.insert(ack.delivery_tag);
        }
        while let Some(&tag) = self.above.first().filter(|&&tag| tag - 1 <= self.all_up_to) {
            self.all_up_to = self.all_up_to.max(tag);
            self.above.pop_first();
        }
        self.count() - before
    }

    fn count(&self) -> u64 {
        self.all_up_to + self.above.len() as u64
    }
}

/// Follows the method, header and body frames of deliveries (4.2.6).
#[derive(Default)]
struct Reader {
    delivery_tag: u64,
    body_bytes: u64,
    missing_bytes: u64,
    stamp: Option<Stamp>,
    /// The tag of the last whole delivery.
    unacknowledged: Option<u64>,
}

impl Reader {
    /// `None` if the frame is no part of a delivery.
    #[inline]
    fn read(&mut self, frame: &[u8], sink: &mut Sink) -> Option<()> {
        let number_at =
            |bytes: &[u8], at: usize| Some(u64::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        match (frame[0], &frame[FRAME_HEADER_SIZE..frame.len() - 1]) {
            // basic.deliver is class 60, method 60.
            (FRAME_METHOD, [0, 60, 0, 60, consumer_tag_length, rest @ ..]) => {
                self.delivery_tag = number_at(rest, (*consumer_tag_length).into())?;
                return Some(());
            }
            (FRAME_HEADER, header) => {
                self.body_bytes = number_at(header, 4)?;
                (self.missing_bytes, self.stamp) = (self.body_bytes, None);
            }
            (FRAME_BODY, part) => {
                if self.missing_bytes == self.body_bytes {
                    self.stamp = Stamp::read(part);
                }
                self.missing_bytes = self.missing_bytes.checked_sub(part.len() as u64)?;
            }
            _ => return None,
        }
        if self.missing_bytes == 0 {
            sink.receive(self.stamp);
            self.unacknowledged = Some(self.delivery_tag);
        }
        Some(())
    }
}

async fn declare(plan: &Plan, wire: &mut Wire, subscription: u32) -> Result {
    let queue = plan.audience_name(subscription);
    let kind = plan.queue_type.iter().map(|kind| ("x-queue-type".into(), text(kind)));
    let priorities =
        plan.priorities.map(|most| ("x-max-priority".into(), AMQPValue::LongInt(most.into())));
    // RabbitMQ is phasing out queues that are neither durable nor exclusive.
    let exclusive = !plan.persistent && !plan.shared;
    let declare = method!(
        Queue,
        queue::Declare {
            queue: queue.as_str().into(),
            durable: !exclusive,
            exclusive,
            auto_delete: !plan.persistent,
            arguments: table(kind.chain(priorities)),
            ..Default::default()
        }
    );
    call(wire, declare).await?;
    let bind = method!(
        Queue,
        queue::Bind {
            queue: queue.into(),
            exchange: EXCHANGE.into(),
            routing_key: key(&plan.filter_name(plan.topic_of(subscription))).into(),
            ..Default::default()
        }
    );
    call(wire, bind).await.map(drop)
}

fn consume(plan: &Plan, subscription: u32) -> AMQPClass {
    method!(
        Basic,
        basic::Consume {
            queue: plan.audience_name(subscription).into(),
            consumer_tag: subscription.to_string().into(),
            no_ack: plan.qos == 0,
            ..Default::default()
        }
    )
}

fn template(
    plan: &Plan,
    frame_max: usize,
    publisher: u32,
    topic: &str,
    wanted: bool,
) -> Result<Template> {
    let mut properties = basic::AMQPProperties::default();
    if plan.persistent {
        properties = properties.with_delivery_mode(2);
    }
    if let Some(levels) = plan.priorities {
        properties = properties.with_priority((publisher % u32::from(levels)) as u8 + 1);
    }
    let delay = plan.delay_ms().map(|ms| ("x-delay".into(), AMQPValue::LongLongInt(ms as i64)));
    let own = plan.user_properties(wanted).into_iter().map(|(name, value)| (name, text(&value)));
    let headers = table(own.chain(delay));
    if !headers.inner().is_empty() {
        properties = properties.with_headers(headers);
    }
    encode_message((EXCHANGE, &key(topic)), properties, &stamp::body(plan), frame_max)
}

/// The routing key or pattern that stands for an MQTT topic or filter of a plan.
pub fn key(topic: &str) -> String {
    topic.replace('/', ".").replace('+', "*")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_is_confirmed_once_in_any_order() {
        let mut confirms = Confirms::default();
        let acks =
            [(3, false), (1, false), (6, false), (4, true), (3, false), (5, false), (8, true)];
        let news = acks
            .map(|(delivery_tag, multiple)| confirms.add(&basic::Ack { delivery_tag, multiple }));
        assert_eq!(news, [1, 1, 1, 2, 0, 1, 2]);
    }
}
