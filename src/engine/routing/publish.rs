//! A client's publish, and what the client is told of it.

use braidmq_model::{
    Assurance, Cause, ConnectionId, Event, Message, MessageId, Outcome, Publish, Receipt,
};
use bytes::Bytes;

use super::{Body, Placed};
use crate::engine::answer::{Caller, Fault, Refusable};
use crate::engine::outbox::OPEN_BATCH;
use crate::engine::state::{Record, SessionRecord};
use crate::engine::{Core, Stored};
use crate::store::Position;

const DUPLICATE: Placed =
    Placed { outcome: Outcome::Duplicate, id: MessageId(0), durable: true, hasty: false };

impl Core {
    #[inline(always)]
    pub fn publish(
        &mut self,
        connection: ConnectionId,
        publish: &Publish,
        input: &Bytes,
    ) -> Stored {
        let channel = publish.channel;
        let Some(Caller { vhost, .. }) = self.connections.caller(connection, channel) else {
            return Ok(());
        };
        // These are made anew for each use: a copy would wait for all earlier writes to reach the cache.
        let caller = || Caller { connection, channel, vhost };
        let bytes = &input[publish.start as usize..][..publish.length as usize];
        let message = || Message::new(bytes);
        self.observe_publish(connection);
        self.counters.received += 1;
        self.counters.received_bytes += u64::from(publish.length);
        let result = match publish.staged {
            _ if let Err(refusal) = self.authorize_publish(caller(), message()) => {
                Err(refusal.into())
            }
            true => self.stage(caller(), message(), publish.mandatory),
            false => self.take_message(caller(), publish, message(), input),
        };
        match result {
            Ok(()) => Ok(()),
            Err(Fault::Refused(refusal)) => {
                self.observe_refusal(connection);
                self.fail(caller(), Cause::Publish(publish.token), *refusal)
            }
            Err(Fault::Store(error)) => Err(error),
        }
    }

    #[inline(always)]
    fn take_message(
        &mut self,
        caller: Caller,
        publish: &Publish,
        message: Message<'_>,
        input: &Bytes,
    ) -> Refusable {
        let Caller { connection, channel, vhost } = caller;
        let once = publish.assurance == Assurance::Once;
        let Placed { outcome, id, durable, hasty } =
            match once && self.is_repeat(caller, publish.token)? {
                true => DUPLICATE,
                false => self.accept(vhost, message, Body::Fresh(input))?,
            };
        let mut wait = self.journal.vouched;
        if durable {
            wait = self.journal.last;
            self.connections[connection].unsynced = wait;
            if outcome != Outcome::Duplicate {
                self.observe_unsynced(connection);
            }
        }
        if outcome == Outcome::Full {
            self.observe_refusal(connection);
        }
        if once {
            let remembered = self.remember(caller, publish.token, outcome)?;
            // A producer's sequence number is lost only with its message. A session is always synced.
            if durable || !hasty || self.connections[connection].session.is_some() {
                wait = wait.max(remembered);
            }
        }
        if publish.mandatory && outcome == Outcome::Unrouted {
            self.emit_with(connection, message.as_bytes(), input, |span| {
                Event::Returned(channel, span)
            });
        }
        if publish.assurance != Assurance::None {
            let outcome = match outcome {
                Outcome::Duplicate => self.outcome_of_repeat(caller, publish.token),
                first => first,
            };
            let receipt = Receipt { channel, token: publish.token, id, outcome };
            self.emit(connection, wait, Event::Receipt(receipt));
        }
        Ok(())
    }

    /// Whether the message with this packet id or sequence number was taken before.
    pub fn is_repeat(&mut self, caller: Caller, token: u64) -> Refusable<bool> {
        match self.connections[caller.connection].session {
            Some(session) => Ok(self.state.sessions[session].inbound.contains(&(token as u16))),
            None => Ok(token <= self.last_sequence(caller)?),
        }
    }

    /// Records that it was taken, and returns what its receipt must wait for.
    fn remember(&mut self, caller: Caller, token: u64, outcome: Outcome) -> Stored<Position> {
        let Some(session) = self.connections[caller.connection].session else {
            if outcome != Outcome::Duplicate {
                self.advance_sequence(caller, token, outcome)?;
            }
            return Ok(OPEN_BATCH);
        };
        if matches!(outcome, Outcome::Accepted | Outcome::Unrouted) {
            self.write(Record::Session(SessionRecord::Inbound(session, token as u16, true)))?;
        }
        Ok(self.session_wait(session))
    }
}
