//! This broker, through a connection to its engine that has the owner's permissions.

use std::sync::Arc;

use braidmq_model::{
    Assurance, Cause, ChannelId, Command, Commands, Consume, ConsumerId, ConsumerRequest, Event,
    Events, Outcome, Publish, RefusalKind, Request, Settle, Source,
};
use braidmq_native::service::Link;

use super::{Arrival, Doubt, Failure, HELD_BYTES, Order, Port, Report, Verdict};
use crate::bridge::runner::{Job, Token};
use crate::bridge::window::SPARE;
use crate::bridge::{Target, buffer_name};

/// It consumes here, and publishes on the connection itself, which a refusal does not end.
const CHANNEL: ChannelId = ChannelId(1);

fn stopping() -> Failure {
    Failure::innocent("the broker is stopping")
}

pub async fn serve(job: Arc<Job>, port: Port) -> Result<(), Failure> {
    let link = job.engine.link().ok_or_else(stopping)?;
    let mut end = Local { job, link, port, settled: 0 };
    let ended = end.relay().await;
    end.link.close("the bridge has ended").await;
    ended
}

struct Local {
    job: Arc<Job>,
    link: Link,
    port: Port,
    /// The last delivery tag that was settled.
    settled: u64,
}

impl Local {
    async fn relay(&mut self) -> Result<(), Failure> {
        let Job { vhost, name, stored, .. } = &*self.job;
        let bridge = Some((name.to_string(), stored.revision));
        let count = u32::from(stored.definition.window) + SPARE as u32;
        let entry = self.link.ask_all([
            (ChannelId::CONNECTION, Request::OpenAsBridge { vhost: vhost.to_string(), bridge }),
            (CHANNEL, Request::OpenChannel),
            (CHANNEL, Request::Consumer(ConsumerRequest::Prefetch { count, shared: false })),
        ]);
        let Some(entry) = self.port.unless_closed(entry).await else { return Ok(()) };
        entry.ok_or_else(stopping)?.map_err(Failure::innocent)?;
        self.port.reports.send(Report::Ready(usize::MAX));
        loop {
            tokio::select! {
                order = self.port.orders.recv() => {
                    let (Some(order), mut commands) = (order, Commands::default()) else {
                        return Ok(());
                    };
                    self.obey(order, &mut commands);
                    while commands.messages.len() < HELD_BYTES
                        && let Ok(order) = self.port.orders.try_recv()
                    {
                        self.obey(order, &mut commands);
                    }
                    self.link.send(commands).await.ok_or_else(stopping)?;
                }
                events = self.link.events.recv() => self.handle(events.ok_or_else(stopping)?)?,
            }
        }
    }

    fn obey(&mut self, order: Order, Commands { list, messages }: &mut Commands) {
        let mut add = |command| list.push((self.link.connection, command));
        match order {
            Order::Start => {
                let Some(leg) = &self.job.stored.definition.out else { return };
                let own = buffer_name(&self.job.name);
                let source = match leg.topic.clone() {
                    Some(topic) => Source::Group { topic, group: own, member: String::new() },
                    None => Source::Queue(leg.queue.clone().unwrap_or(own)),
                };
                let consume = ConsumerRequest::Consume(Consume {
                    id: ConsumerId(0),
                    source,
                    no_ack: false,
                    exclusive: false,
                    priority: 0,
                    filter: None,
                    start: None,
                });
                add(Command::Credit(HELD_BYTES as u32));
                add(Command::Request(CHANNEL, Box::new(Request::Consumer(consume))));
            }
            Order::Send(batch) => {
                for (token, message) in batch {
                    add(Command::Publish(Publish {
                        start: messages.len() as u32,
                        length: message.len() as u32,
                        token,
                        assurance: Assurance::Receipt,
                        ..Publish::default()
                    }));
                    messages.extend_from_slice(&message);
                }
            }
            Order::Settle { count, bytes } => {
                if count > 0 {
                    self.settled += count as u64;
                    add(Command::Settle(Settle {
                        channel: CHANNEL,
                        tag: self.settled,
                        multiple: true,
                        verdict: braidmq_model::Verdict::Acknowledge,
                        staged: false,
                    }));
                }
                add(Command::Credit(bytes as u32));
            }
        }
    }

    fn handle(&self, events: Events) -> Result<(), Failure> {
        let (mut arrivals, mut verdicts) = (Vec::new(), Vec::new());
        let handled = events.list.iter().try_for_each(|(_, event)| {
            match event {
                Event::Delivery(delivery) => {
                    let chunk = &events.chunks[delivery.message.chunk as usize];
                    let message = chunk.slice_ref(events.message(delivery.message).as_bytes());
                    arrivals.push(Arrival { message, unfit: None });
                }
                Event::Receipt(receipt) => {
                    verdicts.push((receipt.token, self.verdict(receipt.token, receipt.outcome)?));
                }
                Event::Failed(failure) => {
                    let text = format!("this broker: {}", failure.refusal);
                    verdicts.push(match (failure.cause, failure.refusal.kind) {
                        (Cause::Publish(token), RefusalKind::Limit) => {
                            (token, Verdict::Later(Doubt::Passing, text))
                        }
                        (Cause::Publish(token), kind) if kind != RefusalKind::NotFound => {
                            (token, Verdict::Refused(text))
                        }
                        _ => return Err(Failure::innocent(&failure.refusal)),
                    });
                }
                Event::Reply(_, reply) => drop(reply.as_ref().as_ref().map_err(Failure::innocent)?),
                Event::Held(hold) => {
                    let hold = hold.as_ref().filter(|hold| !hold.is_pace);
                    self.port.reports.send(Report::Held(hold.map(|hold| hold.reason.clone())));
                }
                Event::Revoked(refusal) => return Err(Failure::innocent(refusal)),
                Event::Cancelled(..) => {
                    return Err(Failure::innocent("what 'out' reads was deleted"));
                }
                _ => {}
            }
            Ok(())
        });
        self.port.reports.send(Report::Arrived(arrivals));
        self.port.reports.send(Report::Verdicts(verdicts));
        handled
    }

    /// A queue or topic that is missing ends the connection, since the next one declares it.
    fn verdict(&self, token: u64, outcome: Outcome) -> Result<Verdict, Failure> {
        let leg = self.job.stored.definition.inward.as_ref();
        let leg = leg.filter(|_| matches!(Token::read(token), Token::Message(_)));
        Ok(match (outcome, leg) {
            (Outcome::Accepted | Outcome::Duplicate, _) => Verdict::Taken,
            (Outcome::Full, _) => {
                Verdict::Later(Doubt::Passing, "this broker: a queue is full".into())
            }
            (Outcome::Unrouted, None) => {
                return Err(Failure::innocent("the dead-letter topic was deleted"));
            }
            (Outcome::Unrouted, Some(leg)) => match leg.target() {
                Target::Queue(name) => {
                    return Err(Failure::innocent(format_args!("queue '{name}' was deleted")));
                }
                _ if leg.needs_route() => {
                    Verdict::Refused("this broker has no route for it".into())
                }
                _ => Verdict::Taken,
            },
        })
    }
}
