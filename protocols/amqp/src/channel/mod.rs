//! One channel: its methods on their way to the engine, and the answers on their way back.
//!
//! - Every answer, the channel's own too, waits for the reply to a request, so answers keep the
//!   order of their methods. `pending` has one entry for each request that the engine will answer.
//! - A `nowait` method has an entry like any other, and holds nothing up.
//! - A channel that is not `open` sends the engine nothing more. Its number is used again only
//!   once `pending` is empty, so no event of an old channel reaches a new one.

mod confirms;
mod consumers;
mod events;
mod methods;
mod publish;
mod template;
mod topology;

use std::collections::{HashSet, VecDeque};

use braidmq_model::{ChannelId, ConsumerId, Request, Turn};

use self::confirms::Confirms;
use self::consumers::Consumers;
use self::publish::Incoming;
use self::template::Template;
use crate::fault::Fault;
use crate::login::Capabilities;
use crate::method::MethodId;
use crate::names::Generator;

/// What a connection shares with its channels.
pub(crate) struct Link {
    pub frame_max: usize,
    pub user: Box<[u8]>,
    pub capabilities: Capabilities,
    pub names: Generator,
    /// The streams that were declared on this connection.
    pub streams: HashSet<String>,
    /// The entries in all channels' `pending`.
    pub unanswered: usize,
    /// Whether one of them is a get.
    pub getting: bool,
    /// The size of all partly received messages.
    pub partial_bytes: usize,
    /// Questions after reply queues that await their reply on channel 0.
    pub probes: usize,
    /// Whether the last of them to be answered found its queue.
    pub probe_found: bool,
    template: Template,
}

impl Link {
    pub fn new(frame_max: usize, seed: u64) -> Self {
        Self {
            frame_max,
            user: Box::default(),
            capabilities: Capabilities::default(),
            names: Generator::new(seed),
            streams: HashSet::new(),
            unanswered: 0,
            getting: false,
            partial_bytes: 0,
            probes: 0,
            probe_found: false,
            template: Template::default(),
        }
    }
}

/// How a channel's publishes are assured. A channel leaves `Plain` once and for good.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Plain,
    Confirm,
    Transaction,
}

/// A request that awaits its reply.
struct Pending {
    /// The client's method, which a refusal blames.
    method: MethodId,
    nowait: bool,
    answer: Answer,
}

/// What is done with a reply.
enum Answer {
    /// The method's `-ok` has these fields.
    Fixed(&'static [u8]),
    /// The method's `-ok` has the reply's count.
    Count,
    /// `stream` is unknown after a passive declare.
    Declared {
        name: String,
        stream: Option<bool>,
    },
    /// A declare of direct reply-to's pseudo-queue; or, if `probed`, of a queue behind it.
    ReplyQueue {
        name: String,
        probed: bool,
    },
    Consuming {
        id: ConsumerId,
        queue: String,
    },
    Cancelled {
        id: Option<ConsumerId>,
        tag: String,
    },
    Got,
    /// The client closes the channel.
    Left,
    /// The broker closes the channel.
    Failed(Fault),
}

/// The answer whose method has no fields.
const DONE: Answer = Answer::Fixed(&[]);

pub(crate) struct Channel {
    pub id: ChannelId,
    /// Whether it takes methods.
    open: bool,
    /// Whether `channel.close` was written. Only `close-ok` may follow it.
    close_written: bool,
    mode: Mode,
    pending: VecDeque<Pending>,
    incoming: Option<Box<Incoming>>,
    confirms: Confirms,
    consumers: Consumers,
    /// What an empty queue name stands for.
    last_queue: Option<String>,
    /// If the next delivery answers a get, how many messages still wait.
    got: Option<u32>,
    /// Which of `basic.nack` and `basic.reject` came last. The engine does not tell them apart,
    /// so its refusal of either blames this one.
    negative: MethodId,
}

impl Channel {
    /// Answers `channel.open`.
    pub fn open(id: ChannelId, link: &mut Link, turn: &mut Turn<'_>) -> Self {
        let mut channel = Self {
            id,
            open: true,
            close_written: false,
            mode: Mode::Plain,
            pending: VecDeque::with_capacity(1),
            incoming: None,
            confirms: Confirms::default(),
            consumers: Consumers::default(),
            last_queue: None,
            got: None,
            negative: MethodId::NACK,
        };
        let ask = Ask::new(Request::OpenChannel, Answer::Fixed(&[0; 4]));
        channel.ask(MethodId::CHANNEL_OPEN, ask, link, turn);
        channel
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// Whether the engine has yet to answer a request.
    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Closes the channel for a mistake of the client, once all before it has been answered.
    pub fn fail(&mut self, fault: Fault, link: &mut Link, turn: &mut Turn<'_>) {
        self.close(Answer::Failed(fault), link, turn);
    }

    fn close(&mut self, answer: Answer, link: &mut Link, turn: &mut Turn<'_>) {
        self.stop(link);
        self.ask(MethodId::CHANNEL_CLOSE, Ask::new(Request::CloseChannel, answer), link, turn);
    }

    /// Takes no more input.
    pub fn stop(&mut self, link: &mut Link) {
        self.open = false;
        self.take_incoming(link);
    }

    fn ask(&mut self, method: MethodId, ask: Ask, link: &mut Link, turn: &mut Turn<'_>) {
        link.unanswered += 1;
        link.getting |= matches!(ask.answer, Answer::Got);
        self.pending.push_back(Pending { method, nowait: ask.nowait, answer: ask.answer });
        turn.request(self.id, ask.request);
    }
}

/// A request for the engine, and what to do with its reply.
struct Ask {
    request: Request,
    answer: Answer,
    nowait: bool,
}

impl Ask {
    fn new(request: Request, answer: Answer) -> Self {
        Self { request, answer, nowait: false }
    }

    /// An answer that needs nothing of the engine but its place in line.
    fn in_order(answer: Answer) -> Self {
        Self::new(Request::Barrier, answer)
    }

    fn nowait(self, nowait: bool) -> Self {
        Self { nowait, ..self }
    }
}
