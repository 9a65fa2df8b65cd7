//! One client's connection.
//!
//! - [`Command::Close`](braidmq_model::Command::Close) is sent once, on entering `Phase::Ended`.
//! - `connection.close` and `close-ok` are the last frames written, and follow every answer to
//!   what the client sent before.
//! - Input is taken in whole frames, and no frame is gathered that is larger than was agreed.

mod closing;
mod handshake;
mod input;

use braidmq_model::limits::{LOGIN_BYTES, LOGIN_MS};
use braidmq_model::{
    ChannelId, Event, Events, Frontend, Interruption, Refusal, RefusalKind, Reply, Status,
    Timestamp, Turn,
};

use self::closing::LastWord;
use crate::channel::{Channel, Link};
use crate::fault::{Code, Fault};
use crate::frame::{self, FrameWriter};
use crate::limits;
use crate::method::MethodId;

/// Where a connection stands (2.2.4).
enum Phase {
    /// It awaits the protocol header.
    Greeting,
    /// It awaits `start-ok`.
    Starting,
    /// The engine has yet to judge its login by this mechanism.
    LoggingIn(&'static str),
    /// It awaits `tune-ok`.
    Tuning,
    /// It awaits `connection.open`.
    Tuned,
    /// The engine has yet to admit it.
    Opening,
    Open,
    /// It will write `connection.close` when the engine has answered all before.
    Failing(Fault),
    /// It wrote `connection.close` for this reason, and awaits `close-ok`.
    Failed(String),
    /// It has left the engine, and awaits its last event.
    Ended(LastWord),
}

/// The protocol state of one AMQP 0-9-1 client.
pub struct Connection {
    phase: Phase,
    link: Link,
    /// Sorted by id.
    channels: Vec<Channel>,
    channel_max: u16,
    /// The lowest and highest channel that may hold back confirms.
    unflushed: Option<(ChannelId, ChannelId)>,
    /// Whether the next frame is for a channel that the engine is still closing.
    stalled: bool,
    /// Whether the engine has yet to judge a new secret.
    renewing: bool,
    /// Whether its login runs out, so that `update-secret` has something to renew.
    expiring: bool,
    /// Whether the bounds of frames are lost, so that all further input is dropped.
    unframed: bool,
    /// Whether the client was told that its publishes are held back.
    blocked: bool,
    /// Whether the client has shown a certificate.
    is_certified: bool,
    /// How much more the client may send before it is admitted.
    login_bytes: usize,
    /// When the handshake, opening or closing, must be over.
    deadline: Timestamp,
    /// Zero for none.
    heartbeat_ms: u64,
    heartbeat_written: Timestamp,
}

impl Connection {
    /// A connection accepted at `now`. `seed` makes its generated queue names and consumer tags,
    /// and should be random.
    pub fn new(now: Timestamp, seed: u64) -> Self {
        Self {
            phase: Phase::Greeting,
            link: Link::new(LOGIN_BYTES, seed),
            channels: Vec::new(),
            channel_max: limits::CHANNELS,
            unflushed: None,
            stalled: false,
            renewing: false,
            expiring: false,
            unframed: false,
            blocked: false,
            is_certified: false,
            login_bytes: LOGIN_BYTES,
            deadline: now.after(LOGIN_MS),
            heartbeat_ms: 0,
            heartbeat_written: now,
        }
    }

    /// Says whether TLS has verified a certificate of the client, by which it may then log in.
    pub fn with_certificate(mut self, is_certified: bool) -> Self {
        self.is_certified = is_certified;
        self
    }

    /// Says why the client's publishes are held back, or with `None` that they no longer are.
    /// Only a change is written, and only to a client that understands `connection.blocked`.
    fn set_blocked(&mut self, reason: Option<&str>, turn: &mut Turn<'_>) {
        let listens = matches!(self.phase, Phase::Open) && self.link.capabilities.blocked_notices;
        if !listens || self.blocked == reason.is_some() {
            return;
        }
        self.blocked = reason.is_some();
        let method = |out, id| FrameWriter::method(out, ChannelId::CONNECTION, id);
        match reason {
            Some(reason) => method(turn.output, MethodId::BLOCKED).short(reason.as_bytes()).end(),
            None => method(turn.output, MethodId::UNBLOCKED).end(),
        }
    }

    /// The place of a channel, or where it would go.
    #[inline]
    fn find(&self, id: ChannelId) -> Result<usize, usize> {
        // Most clients number their channels from 1.
        let guess = usize::from(id.0.wrapping_sub(1));
        match self.channels.get(guess) {
            Some(channel) if channel.id == id => Ok(guess),
            _ => self.channels.binary_search_by_key(&id, |channel| channel.id),
        }
    }

    fn replied(&mut self, id: ChannelId, reply: &Result<Reply, Refusal>, turn: &mut Turn<'_>) {
        self.stalled = false;
        if id != ChannelId::CONNECTION {
            let Ok(place) = self.find(id) else { return };
            match self.channels[place].replied(reply, &mut self.link, turn) {
                Ok(true) => drop(self.channels.remove(place)),
                Ok(false) => {}
                Err(fault) => self.fail(fault, turn),
            }
        } else if self.link.probes > 0 {
            self.link.probes -= 1;
            self.link.probe_found =
                reply.as_ref().err().is_none_or(|refusal| refusal.kind == RefusalKind::Locked);
        } else if let Phase::LoggingIn(mechanism) = self.phase {
            self.logged_in(mechanism, reply, turn);
        } else if std::mem::take(&mut self.renewing) && matches!(self.phase, Phase::Open) {
            self.renewed(reply, turn);
        } else if let Phase::Opening = self.phase {
            self.admitted(reply, turn);
        } else {
            self.caught_up(turn);
        }
    }

    #[inline(never)]
    fn handle_rare(&mut self, event: &Event, events: &Events, turn: &mut Turn<'_>) {
        match event {
            Event::Reply(id, reply) => self.replied(*id, reply, turn),
            Event::Returned(id, span) => {
                if let Ok(place) = self.find(*id) {
                    self.channels[place].give_back(events.message(*span), &self.link, turn);
                }
            }
            Event::Cancelled(id, consumer) => {
                if let Ok(place) = self.find(*id) {
                    self.channels[place].cancelled(*consumer, &self.link, turn);
                }
            }
            Event::Failed(failure) => {
                self.stalled = false;
                if let Ok(place) = self.find(failure.channel)
                    && let Err(fault) = self.channels[place].failed(failure, &mut self.link, turn)
                {
                    self.fail(fault, turn);
                }
            }
            Event::Held(hold) => self.set_blocked(hold.as_ref().map(|hold| &*hold.reason), turn),
            Event::Evicted => {
                self.abort(Fault::new(Code::ConnectionForced, "closed by the broker"), turn);
            }
            Event::Revoked(refusal) => {
                self.dismiss(Fault::new(Code::ConnectionForced, &refusal.text), turn);
            }
            Event::Released => self.released(turn),
            Event::Delivery(_) | Event::Receipt(_) | Event::Packet(_) | Event::Check(..) => {}
        }
    }
}

impl Frontend for Connection {
    fn receive(&mut self, input: &[u8], turn: &mut Turn<'_>) -> usize {
        let mut rest = input;
        while self.status() == Status::Reading && self.step(&mut rest, turn) {}
        input.len() - rest.len()
    }

    #[inline]
    fn handle(&mut self, event: &Event, events: &Events, turn: &mut Turn<'_>) {
        match event {
            Event::Delivery(delivery) => {
                if let Ok(place) = self.find(delivery.channel) {
                    let message = events.message(delivery.message);
                    self.channels[place].deliver(delivery, message, &mut self.link, turn);
                }
            }
            Event::Receipt(receipt) => {
                if let Ok(place) = self.find(receipt.channel) {
                    self.channels[place].confirm(receipt, turn);
                    let id = receipt.channel;
                    let (low, high) = self.unflushed.unwrap_or((id, id));
                    self.unflushed = Some((low.min(id), high.max(id)));
                }
            }
            _ => self.handle_rare(event, events, turn),
        }
    }

    fn flush(&mut self, turn: &mut Turn<'_>) {
        let Some((low, high)) = self.unflushed.take() else { return };
        let (Ok(first) | Err(first)) = self.find(low);
        for channel in self.channels[first..].iter_mut().take_while(|channel| channel.id <= high) {
            channel.flush(turn);
        }
    }

    fn tick(&mut self, heard: Timestamp, turn: &mut Turn<'_>) {
        match self.phase {
            Phase::Ended(_) => return,
            Phase::Failed(_) if turn.now >= self.deadline => return self.hang_up("", turn),
            Phase::Failed(_) => return,
            Phase::Opening | Phase::Open | Phase::Failing(_) => {}
            _ if turn.now >= self.deadline => return self.hang_up("login timed out", turn),
            _ => {}
        }
        if self.heartbeat_ms == 0 {
            return;
        }
        // After two silent intervals the socket is closed with no handshake (4.2.7).
        if turn.now.since(heard) > 2 * self.heartbeat_ms {
            self.hang_up("missed heartbeats", turn);
        } else if turn.now.0.abs_diff(self.heartbeat_written.0) >= self.heartbeat_ms / 2 {
            self.heartbeat_written = turn.now;
            FrameWriter::new(turn.output, frame::HEARTBEAT, ChannelId::CONNECTION).end();
        }
    }

    fn interrupt(&mut self, why: Interruption, turn: &mut Turn<'_>) {
        let (code, text) = match why {
            Interruption::Lost => return self.hang_up("connection lost", turn),
            Interruption::Shutdown => (Code::ConnectionForced, "broker shutdown"),
            Interruption::Overdue => {
                (Code::ResourceError, "partly sent input took too long or too much memory")
            }
        };
        self.abort(Fault::new(code, text), turn);
    }

    #[inline]
    fn status(&self) -> Status {
        let Link { getting, unanswered, .. } = self.link;
        match self.phase {
            Phase::Open if self.stalled || getting || unanswered >= limits::UNANSWERED_REQUESTS => {
                Status::Paused
            }
            Phase::Open if self.renewing => Status::Paused,
            Phase::LoggingIn(_) | Phase::Opening | Phase::Failing(_) => Status::Paused,
            Phase::Ended(_) => Status::Closing,
            _ => Status::Reading,
        }
    }

    fn partial_bytes(&self) -> usize {
        self.link.partial_bytes
    }
}
