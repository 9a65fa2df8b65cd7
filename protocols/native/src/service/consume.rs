//! The consume stream: one member of a consumer group.

use std::collections::VecDeque;

use braidmq_model::limits::INITIAL_CREDIT_BYTES;
use braidmq_model::{
    Command, Consume, ConsumerId, ConsumerRequest, Event, Events, Request, Settle, Source, Turn,
    Verdict,
};
use prost::Message as _;

use super::leases::Leases;
use super::stream::{CHANNEL, Conversation};
use super::{outbound, settings};
use crate::limits::{DEFAULT_PREFETCH, NAME_BYTES, PREFETCH};
use crate::v1::{self, Error, ErrorKind};
use crate::wire::field::consume_response as response;
use crate::wire::put_number;

/// How much may be on its way from the engine to the transport.
const CREDIT_BYTES: u32 = 4 << 20;

/// With this many requests unanswered by the engine, the client's next one waits.
const AWAITED_REQUESTS: usize = 1024;

/// The protocol state of a consume stream.
#[derive(Default)]
pub struct Member {
    /// The group and its topic, in words, once it has asked to join.
    group: Option<String>,
    leases: Leases,
    awaited: VecDeque<Awaited>,
}

enum Awaited {
    Joined,
    Barrier(u64),
    Unreported,
}

impl Conversation for Member {
    fn receive(&mut self, encoded: &[u8], turn: &mut Turn<'_>) -> Result<(), Error> {
        let request = v1::ConsumeRequest::decode(encoded)?;
        match (&self.group, request.join, request.prefetch) {
            (None, None, _) => return Err(Error::invalid("the first request must join a group")),
            (None, Some(join), prefetch) => self.join(join, prefetch, turn)?,
            (Some(_), Some(_), _) => return Err(Error::invalid("the stream has joined already")),
            (Some(_), None, 0) => {}
            (Some(_), None, prefetch) => self.prefetch(prefetch, turn)?,
        }
        for run in request.extend.chunk_by(|a, b| a.lease_ms == b.lease_ms) {
            let tags = run.iter().map(|extension| extension.lease).collect();
            let extend = ConsumerRequest::Extend { tags, lease_ms: run[0].lease_ms };
            self.ask(Request::Consumer(extend), Awaited::Unreported, turn);
        }
        self.settle(&request.retry, Verdict::Retry, turn);
        self.settle(&request.reject, Verdict::Reject, turn);
        self.settle(&request.acknowledge, Verdict::Acknowledge, turn);
        if request.barrier != 0 {
            self.ask(Request::Barrier, Awaited::Barrier(request.barrier), turn);
        }
        Ok(())
    }

    #[inline]
    fn handle(&mut self, event: &Event, events: &Events, turn: &mut Turn<'_>) -> Result<(), Error> {
        match event {
            Event::Delivery(delivery) => {
                self.leases.grant(delivery.tag);
                let message = events.message(delivery.message);
                outbound::put_delivery(turn.output, delivery, message, turn.now);
            }
            Event::Reply(_, reply) => match (&**reply, self.awaited.pop_front()) {
                (Err(refusal), _) => return Err(refusal.clone().into()),
                (_, Some(Awaited::Joined)) => put_number(turn.output, response::JOINED, 1),
                (_, Some(Awaited::Barrier(n))) => put_number(turn.output, response::BARRIER, n),
                (_, Some(Awaited::Unreported) | None) => {}
            },
            Event::Failed(failure) => return Err(failure.refusal.clone().into()),
            Event::Cancelled(..) => {
                let group = self.group.as_deref().unwrap_or_default();
                return Err(Error::new(ErrorKind::NotFound, format!("{group} was deleted")));
            }
            _ => {}
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.awaited.len() < AWAITED_REQUESTS
    }
}

impl Member {
    fn ask(&mut self, request: Request, awaited: Awaited, turn: &mut Turn<'_>) {
        self.awaited.push_back(awaited);
        turn.request(CHANNEL, request);
    }

    fn join(&mut self, join: v1::Join, prefetch: u32, turn: &mut Turn<'_>) -> Result<(), Error> {
        let v1::Join { topic, group, member, filter, start } = join;
        Error::check_size("the member's name", member.len(), NAME_BYTES)?;
        self.prefetch(if prefetch == 0 { DEFAULT_PREFETCH } else { prefetch }, turn)?;
        self.group = Some(format!("group {group:?} of topic {topic:?}"));
        let consume = Consume {
            id: ConsumerId::default(),
            source: Source::Group { topic, group, member },
            no_ack: false,
            exclusive: false,
            priority: 0,
            filter: settings::filter(filter),
            start: Some(settings::start(start)),
        };
        self.ask(Request::Consumer(ConsumerRequest::Consume(consume)), Awaited::Joined, turn);
        turn.command(Command::Credit(CREDIT_BYTES - INITIAL_CREDIT_BYTES));
        Ok(())
    }

    fn prefetch(&mut self, count: u32, turn: &mut Turn<'_>) -> Result<(), Error> {
        if count > PREFETCH {
            return Err(Error::invalid(format!(
                "prefetch is {count}, and the limit is {PREFETCH}"
            )));
        }
        let prefetch = ConsumerRequest::Prefetch { count, shared: false };
        self.ask(Request::Consumer(prefetch), Awaited::Unreported, turn);
        Ok(())
    }

    fn settle(&mut self, ranges: &[v1::Leases], verdict: Verdict, turn: &mut Turn<'_>) {
        for range in ranges {
            let last = if range.last == 0 { range.first } else { range.last };
            self.leases.settle(range.first..last.saturating_add(1), |run, oldest| {
                let multiple = oldest && run.end - run.start > 1;
                for tag in if multiple { run.end - 1..run.end } else { run } {
                    let settle = Settle { channel: CHANNEL, tag, multiple, verdict, staged: false };
                    turn.command(Command::Settle(settle));
                }
            });
        }
    }
}
