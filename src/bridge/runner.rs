//! One bridge at work: it joins two ends by a window for each direction, and never gives up.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::time::{Duration, Instant};

use braidmq_model::Message;
use braidmq_native::service::Engine;
use bytes::Bytes;
use futures_util::future::OptionFuture;
use rustls::ClientConfig;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::board::{Figures, LastError, Notice, State};
use super::echoes::Echoes;
use super::ends::{self, Arrival, End, Failure, Order, Report, Verdict};
use super::passage::{Crossing, Direction, Passage, Sibling};
use super::remote::{Protocol, Remote};
use super::window::{Intake, Parcel, Window};
use super::{Leg, StoredBridge, Target, dead_letter_name};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long a bridge that stops waits for the answers to what it has sent.
const FINISHING: Duration = Duration::from_secs(1);
const ERROR_BYTES: usize = 1024;
/// The number of no message, for the parts of a dead letter before its last.
const UNNUMBERED: u64 = u64::MAX >> 2;

/// What a runner and its ends work from.
pub struct Job {
    pub engine: Arc<dyn Engine>,
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub stored: Arc<StoredBridge>,
    pub siblings: Vec<Sibling>,
    pub notice: Notice,
    /// How many deliveries an AMQP broker is asked for: the window, unless they have proved large.
    pub prefetch: AtomicU16,
}

impl Job {
    pub fn tls(&self) -> Result<Arc<ClientConfig>, String> {
        self.stored.definition.tls.clone().unwrap_or_default().config()
    }

    /// Shows `text` as the last error, and logs it unless it was that already.
    pub fn complain(&self, mut text: String) {
        text.truncate(text.floor_char_boundary(ERROR_BYTES));
        let error = LastError { time: self.engine.now().0, text: text.clone() };
        let before = self.notice.edit().last_error.replace(error);
        if before.is_none_or(|before| before.text != text) {
            tracing::warn!(vhost = &*self.vhost, bridge = &*self.name, "{text}");
        }
    }
}

/// What a publish to this broker is, with its number in its window.
pub enum Token {
    Message(u64),
    DeadLetter(Direction, u64),
}

impl Token {
    fn write(self) -> u64 {
        match self {
            Self::Message(number) => number << 2,
            Self::DeadLetter(Direction::Out, number) => number << 2 | 1,
            Self::DeadLetter(Direction::In, number) => number << 2 | 2,
        }
    }

    pub fn read(token: u64) -> Self {
        match token & 3 {
            0 => Self::Message(token >> 2),
            1 => Self::DeadLetter(Direction::Out, token >> 2),
            _ => Self::DeadLetter(Direction::In, token >> 2),
        }
    }
}

/// Pauses that double, and are spread so that a fleet does not return all at once.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    fn next(&mut self) -> Duration {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.0));
        self.0 = (self.0 + 1).min(8);
        FIRST_PAUSE.max(pause.mul_f64(1.0 - fastrand::f64() / 2.0))
    }
}

/// Runs a bridge until `stop` is dropped.
pub async fn run(job: Arc<Job>, mut stop: oneshot::Receiver<()>) {
    let mut backoff = Backoff::default();
    loop {
        let (begun, mut runner) = match Runner::new(job.clone()) {
            Ok(runner) => (Instant::now(), runner),
            Err(fault) => return job.complain(fault),
        };
        let ended = runner.work(&mut stop).await;
        let is_stopped = runner.finish_by.is_some();
        runner.close().await;
        match ended {
            Err(cause) if !is_stopped => job.complain(format!("this broker: {cause}")),
            _ => return,
        }
        if begun.elapsed() > LONGEST_PAUSE {
            backoff = Backoff::default();
        }
        tokio::select! {
            () = tokio::time::sleep(backoff.next()) => {}
            _ = &mut stop => return,
        }
    }
}

/// One direction.
struct Flow {
    passage: Passage,
    window: Window,
}

/// A connection to the other broker, or an attempt at one.
struct Far {
    end: End,
    ready_since: Option<Instant>,
    backlog: u64,
    is_held: bool,
}

/// It lasts as long as its connection to this broker, which holds the leases of what goes out.
struct Runner {
    job: Arc<Job>,
    local: End,
    is_consuming: bool,
    is_held: bool,
    far: Option<Far>,
    remotes: Vec<Remote>,
    /// The address in use or next in turn, and how many have failed since the last pause.
    turn: usize,
    failed_in_round: usize,
    subscribed_at: Option<usize>,
    connect_at: Option<Instant>,
    backoff: Backoff,
    out: Option<Flow>,
    inward: Option<Flow>,
    echoes: Option<Echoes>,
    finish_by: Option<Instant>,
}

impl Runner {
    fn new(job: Arc<Job>) -> Result<Self, String> {
        let definition = &job.stored.definition;
        let flow = |leg: &Option<Leg>, direction| {
            let Some(leg) = leg else { return Ok::<_, String>(None) };
            let patience = definition.give_up_after_ms.map(Duration::from_millis);
            let window = Window::new(definition.window.into(), patience);
            Ok(Some(Flow { passage: Passage::new(&job, leg, direction)?, window }))
        };
        let echoes = match (&definition.out, &definition.inward) {
            (Some(out), Some(inward)) if definition.speaks_v3() && !inward.consumes() => {
                let echoes = Echoes::new(inward.subjects.clone(), Instant::now());
                (out.target() == Target::Subjects).then_some(echoes)
            }
            _ => None,
        };
        Ok(Self {
            out: flow(&definition.out, Direction::Out)?,
            inward: flow(&definition.inward, Direction::In)?,
            remotes: definition.remotes()?,
            local: End::start(|port| ends::local::serve(job.clone(), port)),
            job,
            is_consuming: false,
            is_held: false,
            far: None,
            turn: 0,
            failed_in_round: 0,
            subscribed_at: None,
            connect_at: None,
            backoff: Backoff::default(),
            echoes,
            finish_by: None,
        })
    }

    /// Returns once it has been stopped, or with the reason why this broker ended its connection.
    async fn work(&mut self, stop: &mut oneshot::Receiver<()>) -> Result<(), String> {
        loop {
            let alarm = OptionFuture::from(self.next_alarm().map(|at| sleep_until(at.into())));
            let far = OptionFuture::from(self.far.as_mut().map(|far| far.end.report()));
            tokio::select! {
                report = self.local.report() => self.hear_local(report, Instant::now())?,
                Some(report) = far => self.hear_far(report, Instant::now()),
                Some(()) = alarm => {}
                _ = &mut *stop, if self.finish_by.is_none() => {
                    self.finish_by = Some(Instant::now() + FINISHING);
                }
            }
            let now = Instant::now();
            self.advance(now);
            self.post_status();
            let mut flows = self.out.iter().chain(&self.inward);
            if let Some(deadline) = self.finish_by
                && (now >= deadline || !flows.any(|flow| flow.window.awaits_answers()))
            {
                return Ok(());
            }
        }
    }

    fn is_connected(&self) -> bool {
        self.far.as_ref().is_some_and(|far| far.ready_since.is_some())
    }

    fn next_alarm(&self) -> Option<Instant> {
        let flows = self.out.iter().filter(|_| self.is_connected()).chain(&self.inward);
        let retries = flows.filter_map(|flow| flow.window.next_retry());
        self.finish_by.or_else(|| retries.chain(self.connect_at).min())
    }

    fn flow(&mut self, direction: Direction) -> Option<&mut Flow> {
        if direction == Direction::Out { self.out.as_mut() } else { self.inward.as_mut() }
    }

    fn hear_local(&mut self, report: Report, now: Instant) -> Result<(), String> {
        match report {
            Report::Ready(_) => self.connect_at = Some(now),
            Report::Arrived(arrivals) => self.admit(Direction::Out, arrivals, now),
            Report::Verdicts(verdicts) => {
                for (token, verdict) in verdicts {
                    match (Token::read(token), verdict) {
                        (Token::Message(number), verdict) if let Some(flow) = &mut self.inward => {
                            flow.window.judge(number, verdict, now);
                        }
                        (Token::Message(_), _) => {}
                        (Token::DeadLetter(direction, number), Verdict::Taken) => {
                            self.flow(direction).into_iter().for_each(|it| it.window.bury(number));
                        }
                        (_, Verdict::Later(_, reason) | Verdict::Refused(reason)) => {
                            return Err(format!("a dead letter was refused ({reason})"));
                        }
                    }
                }
            }
            Report::Held(reason) => {
                self.is_held = reason.is_some();
                reason.into_iter().for_each(|it| self.job.complain(format!("this broker: {it}")));
            }
            Report::Reached | Report::Backlog(_) => {}
            Report::Ended(failure) => return Err(failure.text),
        }
        Ok(())
    }

    fn hear_far(&mut self, report: Report, now: Instant) {
        let Some(far) = &mut self.far else { return };
        match report {
            Report::Reached => self.subscribed_at = None,
            Report::Ready(most) => {
                (far.ready_since, self.subscribed_at) = (Some(now), Some(self.turn));
                self.out.iter_mut().for_each(|flow| flow.window.narrow(most));
                // Until there is somewhere to send them, the messages are left to other consumers.
                if !std::mem::replace(&mut self.is_consuming, true) {
                    self.local.order(Order::Start);
                }
                let (job, remote) = (&self.job, &self.remotes[self.turn]);
                tracing::info!(vhost = &*job.vhost, bridge = &*job.name, "connected to {remote}");
                let mut status = job.notice.edit();
                (status.connects, status.remote) = (status.connects + 1, Some(remote.to_string()));
            }
            Report::Arrived(arrivals) => self.admit(Direction::In, arrivals, now),
            Report::Verdicts(verdicts) => {
                let Some(flow) = &mut self.out else { return };
                for (number, verdict) in verdicts {
                    flow.window.judge(number, verdict, now);
                }
            }
            Report::Held(reason) => {
                far.is_held = reason.is_some();
                reason.into_iter().for_each(|it| self.complain(&format!("it is blocked: {it}")));
            }
            Report::Backlog(count) => far.backlog = count,
            Report::Ended(failure) => self.lose_far(&failure, now),
        }
    }

    fn complain(&self, text: &str) {
        let remote = &self.remotes[self.turn];
        self.job.complain(format!("{remote}: {}", remote.redact(text)));
    }

    /// A broker that was there is tried again first, so one bad message does not cause a failover.
    fn lose_far(&mut self, Failure { text, blame }: &Failure, now: Instant) {
        self.complain(text);
        self.out.iter_mut().for_each(|flow| flow.window.lose_sink(*blame, text, now));
        self.inward.iter_mut().for_each(|flow| flow.window.lose_source());
        let pause = if let Some(since) = self.far.take().and_then(|far| far.ready_since) {
            if now - since > LONGEST_PAUSE {
                self.backoff = Backoff::default();
            }
            self.failed_in_round = 0;
            // If the other broker recovers during a pause, the oldest message is to be the first.
            let probes = self.out.as_ref().is_some_and(|flow| flow.window.has_probe());
            if probes { Duration::ZERO } else { self.backoff.next() }
        } else {
            self.turn = (self.turn + 1) % self.remotes.len();
            self.failed_in_round = (self.failed_in_round + 1) % self.remotes.len();
            if self.failed_in_round == 0 { self.backoff.next() } else { Duration::ZERO }
        };
        self.connect_at = Some(now + pause);
    }

    fn connect(&mut self) {
        let (job, remote) = (self.job.clone(), self.remotes[self.turn].clone());
        let has_subscribed = self.subscribed_at == Some(self.turn);
        let end = match remote.protocol {
            Protocol::Amqp => End::start(|port| ends::amqp::serve(job, remote, port)),
            Protocol::Mqtt => {
                End::start(|port| ends::mqtt::serve(job, remote, has_subscribed, port))
            }
        };
        self.far = Some(Far { end, ready_since: None, backlog: 0, is_held: false });
    }

    /// Copies what a source gave into one buffer, as the other side is to get it.
    fn admit(&mut self, direction: Direction, arrivals: Vec<Arrival>, now: Instant) {
        let flow = if direction == Direction::Out { &mut self.out } else { &mut self.inward };
        let Some(Flow { passage, window }) = flow else { return };
        self.echoes.iter_mut().for_each(|echoes| echoes.age(now));
        let mut bytes = Vec::with_capacity(arrivals.iter().map(|it| ends::cost(&it.message)).sum());
        let written = arrivals.into_iter().map(|Arrival { message: original, mut unfit }| {
            let (message, start) = (Message::new(&original), bytes.len());
            let mut echoes = self.echoes.as_mut();
            let is_echo =
                direction == Direction::In && echoes.as_mut().is_some_and(|it| it.take(message));
            match (unfit.is_none() && !is_echo).then(|| passage.carry(message, &mut bytes)) {
                Some(Crossing::Carried) if direction == Direction::Out => {
                    echoes.into_iter().for_each(|it| it.expect(Message::new(&bytes[start..])));
                }
                Some(Crossing::Impossible(reason)) => unfit = Some(reason.into()),
                _ => {}
            }
            if unfit.is_some() {
                bytes.extend_from_slice(&original);
            }
            let subject = if bytes.len() > start { message.subject() } else { &[] };
            bytes.extend_from_slice(subject);
            (start..bytes.len(), subject.len() as u16, unfit, ends::cost(&original))
        });
        let written: Vec<_> = written.collect();
        let bytes = Bytes::from(bytes);
        for (range, subject_bytes, unfit, cost) in written {
            let parcel = Parcel { bytes: bytes.slice(range), subject_bytes };
            let intake = match unfit {
                Some(reason) => Intake::Unfit(parcel, reason),
                None if parcel.bytes.is_empty() => Intake::Skipped,
                None => Intake::Carried(parcel),
            };
            window.push(intake, cost);
        }
    }

    /// Gives the ends the orders that are due.
    fn advance(&mut self, now: Instant) {
        let sends = self.finish_by.is_none();
        if sends && self.connect_at.take_if(|at| *at <= now).is_some() {
            self.connect();
        }
        let (far, is_connected) = (self.far.as_ref().map(|far| &far.end), self.is_connected());
        let sink = far.filter(|_| is_connected);
        let flows = [
            (Direction::Out, &mut self.out, Some(&self.local), sink),
            (Direction::In, &mut self.inward, far, Some(&self.local)),
        ];
        for (direction, flow, source, sink) in flows {
            let Some(Flow { passage, window }) = flow else { continue };
            for (number, parcel, reason) in window.take_condemned() {
                let reason = self.remotes[self.turn].redact(&reason);
                let (topic, time) = (dead_letter_name(&self.job.name), self.job.engine.now());
                let mut parts =
                    passage.dead_letter(parcel.parts(), &reason, &topic, time).peekable();
                while let Some(part) = parts.next() {
                    let number = if parts.peek().is_none() { number } else { UNNUMBERED };
                    let token = Token::DeadLetter(direction, number).write();
                    self.local.send(vec![(token, part.into())]);
                }
                self.job.complain(format!("a message went to '{topic}': {reason}"));
            }
            if let ((count, bytes), Some(source)) = (window.take_settled(), source)
                && count + bytes > 0
            {
                source.order(Order::Settle { count, bytes });
            }
            if let Some(sink) = sink.filter(|_| sends) {
                let mut due = window.take_due(now);
                if direction == Direction::In {
                    due.iter_mut().for_each(|it| it.0 = Token::Message(it.0).write());
                }
                sink.send(due);
            }
        }
    }

    fn post_status(&mut self) {
        let mut flows = self.out.iter().chain(&self.inward);
        let obstacle = flows.find_map(|flow| flow.window.obstacle());
        let state = match self.far.as_ref().filter(|_| self.is_connected()) {
            None => State::Connecting,
            Some(far) if far.is_held || self.is_held || obstacle.is_some() => State::Blocked,
            Some(_) => State::Running,
        };
        let was_blocked = self.job.notice.edit().state == State::Blocked;
        if let Some(reason) = obstacle.filter(|_| state == State::Blocked && !was_blocked) {
            let reason = self.remotes[self.turn].redact(reason);
            self.job.complain(format!("a message waits: {reason}"));
        }
        let status = &mut *self.job.notice.edit();
        status.enter(state, self.job.engine.now());
        status.remote.take_if(|_| state == State::Connecting);
        let backlog = self.far.as_ref().map_or(0, |far| far.backlog);
        for (flow, figures) in
            [(&mut self.out, &mut status.out), (&mut self.inward, &mut status.inward)]
        {
            let Some(flow) = flow else { continue };
            let (new, sum) = (flow.window.take_tally(), figures.unwrap_or_default());
            // Only a connection that moves messages earns short pauses again.
            if new.forwarded + new.dead_lettered > 0 {
                self.backoff = Backoff::default();
            }
            *figures = Some(Figures {
                lag: new.lag + backlog,
                forwarded: sum.forwarded + new.forwarded,
                skipped: sum.skipped + new.skipped,
                dead_lettered: sum.dead_lettered + new.dead_lettered,
            });
        }
    }

    async fn close(self) {
        tokio::join!(self.local.close(), OptionFuture::from(self.far.map(|far| far.end.close())));
        let mut status = self.job.notice.edit();
        status.enter(State::Connecting, self.job.engine.now());
        status.remote = None;
        status.inward.iter_mut().for_each(|figures| figures.lag = 0);
    }
}
