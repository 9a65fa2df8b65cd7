//! Another broker over MQTT. Both directions share one connection, which No Local depends on.
//!
//! It uses rumqttc's codec and not its event loop, which makes a system call for each packet, and
//! sends again in the order of packet ids. Messages are converted by the front-end's own code.
//!
//! While `in` holds all that it may, reading stops. But the answers that `out` needs are behind the
//! unread messages, and `in` may be waiting for the very room that they would free. So after
//! [`STALL`] messages are passed over unacknowledged, and a new connection fetches them again.

mod packets;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use braidmq_model::{Message, Timestamp};
use braidmq_mqtt::relay::{self, Answer, Dialect, Ending, Incoming, Publication};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tokio_rustls::TlsConnector;

use super::{Arrivals, Blame, Doubt, Failure, Order, Port, Report, Verdict};
use super::{FAREWELL, GREETING, HELD_BYTES, SILENCE, cost, ungreeted};
use crate::bridge::Target;
use crate::bridge::remote::Remote;
use crate::bridge::runner::Job;

const READ_BYTES: usize = 256 << 10;
const PACKET_IDS: u64 = u16::MAX as u64;
const TICK: Duration = Duration::from_millis(500);
const STALL: Duration = Duration::from_secs(2);
/// Messages that are skipped hold no bytes, and yet wait to be settled in their turn.
const MOST_UNSETTLED: usize = 1 << 16;

/// `has_subscribed` tells that this runner has been granted its subscriptions at this address, and
/// that no connection since then can have made a session without them.
pub async fn serve(
    job: Arc<Job>,
    remote: Remote,
    has_subscribed: bool,
    mut port: Port,
) -> Result<(), Failure> {
    let connecting = async { remote.connect().await.map_err(Failure::innocent) };
    let Some(socket) = port.greet(connecting).await? else { return Ok(()) };
    port.reports.send(Report::Reached);
    let mut session = Session::new(job.clone(), &remote, has_subscribed, port);
    if !remote.is_secure {
        return session.relay(socket).await;
    }
    let name = ServerName::try_from(remote.host().to_owned()).map_err(Failure::innocent)?;
    let connector = TlsConnector::from(job.tls().map_err(Failure::innocent)?);
    let securing = async { connector.connect(name, socket).await.map_err(Failure::innocent) };
    let Some(stream) = session.port.greet(securing).await? else { return Ok(()) };
    session.relay(stream).await
}

#[derive(PartialEq)]
enum Phase {
    Connecting,
    Subscribing,
    Open,
}

struct Session {
    job: Arc<Job>,
    port: Port,
    has_subscribed: bool,
    phase: Phase,
    dialect: Dialect,
    terms: packets::Terms,
    output: Vec<u8>,
    /// The highest number that was sent. A packet id stands for the nearest number below it.
    highest: u64,
    /// How many that were sent have had no PUBACK.
    unanswered: usize,
    /// What is owed for the messages that it gave and that are not settled.
    unsettled: VecDeque<Option<Answer>>,
    held_bytes: usize,
    /// When `in` last had room, or gained some.
    had_room: Instant,
    /// It reads though `in` has no room.
    skims: bool,
    /// A message was passed over, so all later ones are too.
    has_passed_over: bool,
    arrivals: Arrivals,
    verdicts: Vec<(u64, Verdict)>,
}

impl Session {
    fn new(job: Arc<Job>, remote: &Remote, has_subscribed: bool, port: Port) -> Self {
        let mut output = Vec::new();
        packets::put_connect(&job.stored, remote, &mut output);
        Self {
            dialect: Dialect::new(!job.stored.definition.speaks_v3(), None),
            job,
            port,
            has_subscribed,
            phase: Phase::Connecting,
            terms: packets::Terms::default(),
            output,
            highest: 0,
            unanswered: 0,
            unsettled: VecDeque::new(),
            held_bytes: 0,
            had_room: Instant::now(),
            skims: false,
            has_passed_over: false,
            arrivals: Arrivals::default(),
            verdicts: Vec::new(),
        }
    }

    async fn relay(&mut self, stream: impl AsyncRead + AsyncWrite) -> Result<(), Failure> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (mut input, mut written, mut is_flushed) = (Vec::new(), 0, true);
        let (mut heard, mut pinged, mut ticks) = (Instant::now(), Instant::now(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // If a write fails, what is still to be read may say why.
        let mut write_error = None;
        let ended = loop {
            if self.has_passed_over && self.unsettled.is_empty() {
                break Err(Failure::innocent(
                    "'in' has room again, and fetches what it left there",
                ));
            }
            input.reserve(READ_BYTES);
            let reads = self.has_room() || self.skims || self.has_passed_over;
            let unwritten = &self.output[written..];
            let writes = write_error.is_none() && !(unwritten.is_empty() && is_flushed);
            let write = async {
                match unwritten {
                    [] => writer.flush().await.map(|()| 0),
                    bytes => writer.write(bytes).await,
                }
            };
            tokio::select! {
                count = reader.read_buf(&mut input), if reads => {
                    match count {
                        Ok(0) => return Err(self.cut("it closed the connection")),
                        Ok(_) => heard = Instant::now(),
                        Err(error) => return Err(self.cut(error)),
                    }
                    let used = self.receive(&input);
                    self.report();
                    input.drain(..used?);
                    if input.is_empty() {
                        input.shrink_to(2 * READ_BYTES);
                    }
                }
                count = write, if writes => match count {
                    Err(error) => write_error = Some((error, Instant::now())),
                    Ok(count) => {
                        (written, is_flushed) = (written + count, count == 0);
                        if written < self.output.len() {
                            // A large message on a slow link is a sign of life too.
                            heard = Instant::now();
                        }
                        if written > self.output.len() / 2 {
                            self.output.drain(..std::mem::take(&mut written));
                            self.output.shrink_to(HELD_BYTES / 4);
                        }
                    }
                },
                order = self.port.orders.recv() => {
                    let Some(order) = order else { break Ok(()) };
                    self.obey(order);
                    while let Ok(order) = self.port.orders.try_recv() {
                        self.obey(order);
                    }
                    self.report();
                }
                now = ticks.tick() => {
                    if let Some((error, _)) = write_error.take_if(|(_, at)| at.elapsed() > TICK) {
                        return Err(self.cut(error));
                    }
                    heard = if reads { heard } else { now };
                    self.keep_alive(heard.elapsed(), &mut pinged)?;
                    self.had_room = if self.has_room() { now } else { self.had_room };
                    let is_awaited = self.skims || self.unanswered > 0 || self.phase != Phase::Open;
                    self.skims = is_awaited && self.had_room.elapsed() > STALL;
                }
            }
        };
        self.output.extend_from_slice(&packets::DISCONNECT);
        // To close with input unread would reset the connection, and lose the last PUBACKs.
        let farewell = async {
            writer.write_all(&self.output[written..]).await?;
            writer.shutdown().await?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        };
        if self.phase != Phase::Connecting {
            // The bridge leaves whether or not the other broker hears of it.
            let _ = timeout(FAREWELL, farewell).await;
        }
        ended
    }

    fn has_room(&self) -> bool {
        self.held_bytes < HELD_BYTES && self.unsettled.len() < MOST_UNSETTLED
    }

    fn cut(&self, cause: impl std::fmt::Display) -> Failure {
        let is_v5 = !self.job.stored.definition.speaks_v3();
        match self.phase {
            Phase::Connecting if is_v5 => Failure::innocent(format_args!(
                "{cause}, before a CONNACK; if it lacks MQTT 5, set 'mqtt_version'"
            )),
            _ => Failure::new(Blame::Possible, cause),
        }
    }

    fn keep_alive(&mut self, silence: Duration, pinged: &mut Instant) -> Result<(), Failure> {
        let granted = self.terms.keep_alive_s.filter(|&seconds| seconds > 0);
        let seconds = granted.unwrap_or(u16::MAX).min(packets::KEEP_ALIVE_S);
        if self.phase != Phase::Open && silence > GREETING {
            return Err(ungreeted());
        } else if silence > SILENCE {
            return Err(Failure::innocent(format_args!("silent for {} s", SILENCE.as_secs())));
        } else if pinged.elapsed() >= Duration::from_secs(seconds.into()) / 2 {
            self.output.extend_from_slice(&packets::PINGREQ);
            *pinged = Instant::now();
        }
        Ok(())
    }

    fn report(&mut self) {
        let arrivals = self.arrivals.take();
        self.held_bytes += arrivals.iter().map(|arrival| cost(&arrival.message)).sum::<usize>();
        self.port.reports.send(Report::Arrived(arrivals));
        self.port.reports.send(Report::Verdicts(std::mem::take(&mut self.verdicts)));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Start => {}
            Order::Send(batch) => {
                let now = self.job.engine.now();
                for (number, bytes) in batch {
                    let message = Message::new(&bytes);
                    let id = (number % PACKET_IDS + 1) as u16;
                    let retain = message.retain() && !self.terms.lacks_retain;
                    self.highest = self.highest.max(number);
                    if self.dialect.put_publish(message, (id, retain), now, &mut self.output) {
                        self.unanswered += 1;
                    } else {
                        let most = self.terms.packet_bytes.unwrap_or_default();
                        let reason = format!("too large: the other broker takes {most} bytes");
                        self.verdicts.push((number, Verdict::Refused(reason)));
                    }
                }
            }
            Order::Settle { count, bytes } => {
                self.held_bytes -= bytes;
                if count > 0 {
                    (self.had_room, self.skims) = (Instant::now(), false);
                }
                for answer in self.unsettled.drain(..count).flatten() {
                    self.dialect.put_answer(answer, &mut self.output);
                }
            }
        }
    }

    /// Handles the whole packets at the front of `input`, and returns how many bytes they took.
    fn receive(&mut self, input: &[u8]) -> Result<usize, Failure> {
        const CONNACK: u8 = 0x20;
        if self.phase == Phase::Connecting && input.first() != Some(&CONNACK) {
            return Err(Failure::innocent("it does not answer in MQTT; check the port, and TLS"));
        }
        let (now, mut rest) = (self.job.engine.now(), input);
        while let Some(length) = relay::packet_bytes(rest).map_err(Failure::innocent)? {
            let Some(packet) = rest.split_off(..length) else { break };
            match self.dialect.read(packet).map_err(Failure::innocent)? {
                Incoming::Publish(publication) => self.take(publication, now)?,
                Incoming::Released(answer) => self.dialect.put_answer(answer, &mut self.output),
                Incoming::Acknowledged(id, ending) => {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    let back = (self.highest + PACKET_IDS + 1 - u64::from(id)) % PACKET_IDS;
                    let number = self.highest.checked_sub(back);
                    self.verdicts.extend(number.zip(Some(self.verdict(ending))));
                }
                Incoming::Dismissed(ending) => return Err(dismissal(ending)),
                Incoming::Connected => self.connected(packet).map_err(Failure::innocent)?,
                Incoming::Subscribed => self.subscribed(packet).map_err(Failure::innocent)?,
                Incoming::Other => {}
            }
        }
        Ok(input.len() - rest.len())
    }

    fn connected(&mut self, packet: &[u8]) -> Result<(), String> {
        if self.phase != Phase::Connecting {
            return Err("it sent a second CONNACK".into());
        }
        let (bridge, is_v3) = (&*self.job.stored, self.job.stored.definition.speaks_v3());
        self.terms = packets::read_connack(bridge, packet)?;
        self.dialect = Dialect::new(!is_v3, self.terms.packet_bytes);
        // In 3.1.1 each SUBSCRIBE brings all retained messages again.
        let is_known = is_v3 && self.has_subscribed && self.terms.has_session;
        let Some(leg) = bridge.definition.inward.as_ref().filter(|_| !is_known) else {
            self.open();
            return Ok(());
        };
        if self.terms.has_session {
            packets::put_unsubscribe(bridge, &mut self.output);
        } else if self.has_subscribed {
            let text = "the other broker has lost the bridge's session, and what waited in it";
            self.job.complain(text.into());
        }
        packets::put_subscribe(bridge, leg, &mut self.output);
        self.phase = Phase::Subscribing;
        Ok(())
    }

    fn subscribed(&mut self, packet: &[u8]) -> Result<(), String> {
        let leg = self.job.stored.definition.inward.as_ref();
        let leg = leg.filter(|_| self.phase == Phase::Subscribing).ok_or("a SUBACK is unasked")?;
        packets::read_suback(&self.job.stored, leg, packet)?;
        self.open();
        Ok(())
    }

    fn open(&mut self) {
        self.phase = Phase::Open;
        self.port
            .reports
            .send(Report::Ready(self.terms.receive_maximum.unwrap_or(u16::MAX).into()));
    }

    fn take(&mut self, publication: Publication<'_>, now: Timestamp) -> Result<(), Failure> {
        if self.job.stored.definition.inward.is_none() {
            return Err(Failure::innocent("it sent a message, though nothing is subscribed to"));
        }
        if self.has_passed_over || (self.skims && !self.has_room()) {
            self.has_passed_over |= publication.answer.is_some();
            return Ok(());
        }
        if let Err(reason) = self.arrivals.add(|out| self.dialect.store(publication, now, out)) {
            let (properties, payload) = self.dialect.split(publication);
            self.arrivals.add_unfit([publication.topic, properties, payload], reason, now);
        }
        self.unsettled.push_back(publication.answer);
        Ok(())
    }

    fn verdict(&self, ending: Ending<'_>) -> Verdict {
        let reason = || describe("PUBACK", ending);
        match (ending.code, &self.job.stored.definition.out) {
            (0x10, Some(leg)) if leg.needs_route() => match leg.target() {
                Target::Queue(name) => Verdict::Later(
                    Doubt::Passing,
                    format!("the other broker has no queue '{name}'"),
                ),
                _ => Verdict::Refused(reason()),
            },
            (..0x80, _) => Verdict::Taken,
            (0x87 | 0x90 | 0x95 | 0x99, _) => Verdict::Refused(reason()),
            (0x97, _) => Verdict::Later(Doubt::SameSubject, reason()),
            _ => Verdict::Later(Doubt::AnySubject, reason()),
        }
    }
}

fn dismissal(ending: Ending<'_>) -> Failure {
    let blame = match ending.code {
        0x90 | 0x95 | 0x99 | 0x9A => Blame::Certain,
        0x80..=0x83 | 0x87 => Blame::Possible,
        _ => Blame::Innocent,
    };
    Failure::new(blame, describe("DISCONNECT", ending))
}

fn describe(packet: &str, Ending { code, text }: Ending<'_>) -> String {
    let meaning = match code {
        0x10 => ", no matching subscribers",
        0x87 => ", not authorized",
        0x8B => ", shutting down",
        0x8E => ", another client has the same id",
        0x90 => ", topic name invalid",
        0x95 => ", too large",
        0x97 => ", quota exceeded",
        0x99 => ", payload format invalid",
        _ => "",
    };
    let colon = if text.is_empty() { "" } else { ": " };
    format!("{packet} {code:#04X}{meaning}{colon}{}", String::from_utf8_lossy(text))
}
