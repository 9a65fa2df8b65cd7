//! Publishing to the other broker, with confirms.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use braidmq_amqp::relay;
use braidmq_model::{Message, subject};
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions};
use lapin::{Channel, Confirmation, Event, ExchangeKind};
use tokio::time::{Interval, interval};

use super::connection::Connection;
use crate::bridge::ends::{Doubt, Failure, Report, Reports, Verdict};
use crate::bridge::remote::Remote;
use crate::bridge::runner::Job;
use crate::bridge::{Leg, Target};

/// How often an idle channel is checked for an end that lapin tells nobody of.
const CHECKING: Duration = Duration::from_secs(1);

struct Flight {
    number: u64,
    message: Bytes,
    confirm: BoxFuture<'static, lapin::Result<Confirmation>>,
}

pub struct Outbound<'a> {
    job: &'a Job,
    leg: &'a Leg,
    pub connection: Connection,
    channel: Arc<Channel>,
    events: BoxStream<'static, Event>,
    checks: Interval,
    flights: VecDeque<Flight>,
    /// lapin hands a returned message to the next confirm, which may be that of an earlier one.
    returned: Vec<BasicReturnMessage>,
    scratch: Vec<u8>,
}

impl<'a> Outbound<'a> {
    pub async fn open(job: &'a Job, leg: &'a Leg, remote: &Remote) -> Result<Self, Failure> {
        let connection = Connection::open(job, remote, "out").await?;
        let channel = match leg.target() {
            Target::Queue(queue) => connection.channel_with(queue).await?,
            _ => connection.lapin.create_channel().await?,
        };
        if let Target::Exchange(name) = leg.target() {
            let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
            let kind = ExchangeKind::Direct;
            channel.exchange_declare(name.into(), kind, options, Default::default()).await?;
        }
        channel.confirm_select(Default::default()).await?;
        let mut events = connection.lapin.events_listener().boxed();
        // A queue that had to be declared has left an error there.
        while let Some(Some(_)) = events.next().now_or_never() {}
        let (channel, checks) = (Arc::new(channel), interval(CHECKING));
        let (flights, returned, scratch) = Default::default();
        Ok(Self { job, leg, connection, channel, events, checks, flights, returned, scratch })
    }

    fn frame_max(&self) -> usize {
        match self.connection.lapin.configuration().frame_max() {
            0 => u32::MAX as usize,
            bytes => bytes.max(braidmq_amqp::limits::LEAST_FRAME_BYTES) as usize,
        }
    }

    pub fn send(&mut self, batch: Vec<(u64, Bytes)>, reports: &Reports) {
        let exchange = match self.leg.target() {
            Target::Subjects => subject::EXCHANGE,
            Target::Exchange(name) => name,
            Target::Queue(_) => "",
        };
        let options = BasicPublishOptions { mandatory: self.leg.needs_route(), immediate: false };
        let (now, frame_max, mut refused) = (self.job.engine.now(), self.frame_max(), Vec::new());
        for (number, message) in batch {
            let converted =
                relay::to_publish(Message::new(&message), frame_max, now, &mut self.scratch);
            let (key, properties) = match converted {
                Ok(converted) => converted,
                Err(reason) => {
                    refused.push((number, Verdict::Refused(reason.into())));
                    continue;
                }
            };
            let (channel, exchange, bytes) =
                (self.channel.clone(), exchange.into(), message.clone());
            let mut confirm = async move {
                let body = Message::new(&bytes).body();
                channel.basic_publish(exchange, key.into(), options, body, properties).await?.await
            }
            .boxed();
            // lapin queues the frames at the first poll, so they leave in this order.
            if let Some(early) = (&mut confirm).now_or_never() {
                confirm = std::future::ready(early).boxed();
            }
            self.flights.push_back(Flight { number, message, confirm });
        }
        reports.send(Report::Verdicts(refused));
    }

    /// Waits for confirms, and reports all that have come in order. It may be cancelled.
    pub async fn step(&mut self, reports: &Reports) -> Result<(), Failure> {
        let oldest = OptionFuture::from(self.flights.front_mut().map(|it| &mut it.confirm));
        let first = tokio::select! {
            biased;
            Some(confirmation) = oldest => confirmation,
            Some(event) = self.events.next() => {
                match event {
                    Event::Error(error) => return Err(error.into()),
                    Event::ConnectionBlocked(why) => reports.send(Report::Held(Some(why))),
                    Event::ConnectionUnblocked => reports.send(Report::Held(None)),
                    _ => {}
                }
                return Ok(());
            }
            _ = self.checks.tick() => {
                let is_closed = self.flights.is_empty() && !self.channel.status().connected();
                return if is_closed { Err(Failure::innocent("it closed the channel")) } else { Ok(()) };
            }
        };
        let mut verdicts = Vec::new();
        let judged = self.judge_all(first, &mut verdicts);
        reports.send(Report::Verdicts(verdicts));
        judged
    }

    fn judge_all(
        &mut self,
        first: lapin::Result<Confirmation>,
        verdicts: &mut Vec<(u64, Verdict)>,
    ) -> Result<(), Failure> {
        let mut next = Some(first);
        while let Some(confirmation) = next {
            let flight = self.flights.pop_front().expect("a confirm has its flight");
            let confirmation = confirmation.map_err(|error| self.cause_of(error))?;
            verdicts.push((flight.number, self.judge(&flight.message, confirmation)?));
            next = self.flights.front_mut().and_then(|it| (&mut it.confirm).now_or_never());
        }
        if self.flights.is_empty() {
            self.returned.clear();
        }
        Ok(())
    }

    /// A publish on a channel that has just been closed says only that it is closed.
    fn cause_of(&mut self, error: lapin::Error) -> Failure {
        let mut events = std::iter::from_fn(|| self.events.next().now_or_never().flatten());
        let told = events.find_map(|event| match event {
            Event::Error(error) => Some(error),
            _ => None,
        });
        told.filter(|_| !error.is_amqp_error()).unwrap_or(error).into()
    }

    fn judge(&mut self, message: &[u8], confirmation: Confirmation) -> Result<Verdict, Failure> {
        let is_taken = confirmation.is_ack();
        self.returned.extend(confirmation.take_message());
        if !self.returned.is_empty() {
            if let Target::Queue(name) = self.leg.target() {
                // The next connection declares it again.
                return Err(Failure::innocent(format_args!("queue '{name}' was deleted")));
            }
            if let Some(returned) = self.take_returned(Message::new(message)) {
                let BasicReturnMessage { reply_code, reply_text, .. } = returned;
                return Ok(Verdict::Refused(format!("it has no route: {reply_code} {reply_text}")));
            }
        }
        let nack = || Verdict::Later(Doubt::SameSubject, "basic.nack, as from a full queue".into());
        Ok(if is_taken { Verdict::Taken } else { nack() })
    }

    /// Messages that agree in all that an exchange routes by have the same fate.
    fn take_returned(&mut self, message: Message<'_>) -> Option<BasicReturnMessage> {
        let (now, frame_max) = (self.job.engine.now(), self.frame_max());
        let (key, sent) = relay::to_publish(message, frame_max, now, &mut self.scratch).ok()?;
        let place = self.returned.iter().position(|BasicReturnMessage { delivery, .. }| {
            let back = delivery.properties.headers().as_ref().map(|table| table.inner());
            let mut headers = sent.headers().iter().flat_map(|table| table.inner());
            delivery.routing_key.as_str() == key
                && delivery.data == message.body()
                // A broker may add headers, and BraidMQ drops the sender's.
                && headers.all(|(name, value)| {
                    name.as_str() == "x-mqtt-client-id"
                        || back.is_some_and(|back| back.get(name) == Some(value))
                })
        })?;
        Some(self.returned.remove(place))
    }
}
