//! The messages that are under way in one direction: what is sent, sent again, settled or given up.
//! It has no socket or clock.
//!
//! - Messages leave in order, and are settled in order once they are done with.
//! - How many may be unanswered starts at one, and doubles with each round trip. Any failure sets
//!   it back to one. So a message that makes the other side hang up soon travels alone, and is known.
//! - While a message is turned away, nothing else is sent but the probes of its [`Trouble`].

#[cfg(test)]
mod tests;
mod trouble;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use braidmq_model::Message;
use bytes::Bytes;

use self::trouble::Trouble;
use super::board::Figures;
use super::ends::{Blame, Doubt, Verdict};

/// How many messages a source gives beyond the window, so that there are some to probe with.
pub const SPARE: usize = 32;

/// How long messages travel one by one after a full queue has taken one again. While it is nearly
/// full, it might refuse one and take the next.
const CALM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Sent,
    /// Its dead letter is not yet on disk.
    Condemned,
    Done,
}

/// A message for the other side, followed by the subject that it came with.
#[derive(Clone, Default)]
pub struct Parcel {
    pub bytes: Bytes,
    pub subject_bytes: u16,
}

impl Parcel {
    fn length(&self) -> usize {
        self.bytes.len() - usize::from(self.subject_bytes)
    }

    pub fn parts(&self) -> (Message<'_>, &[u8]) {
        let (message, subject) = self.bytes.split_at(self.length());
        (Message::new(message), subject)
    }
}

/// What a source gave.
pub enum Intake {
    Carried(Parcel),
    Skipped,
    Unfit(Parcel, String),
}

struct Item {
    parcel: Parcel,
    /// What it uses of its source's budget of bytes.
    cost: usize,
    stage: Stage,
    /// How often it was turned away as a probe.
    failed_probes: u32,
}

pub struct Window {
    items: VecDeque<Item>,
    /// The number of the first item. No number is used twice.
    first: u64,
    /// No item before this one waits.
    next: u64,
    unanswered: usize,
    /// How many may be unanswered now, and at most.
    limit: usize,
    widest: usize,
    /// How far past the first item it sends.
    span: usize,
    calm_until: Option<Instant>,
    trouble: Option<Trouble>,
    patience: Option<Duration>,
    condemned: Vec<(u64, Parcel, String)>,
    freed_bytes: usize,
    tally: Figures,
}

impl Window {
    /// A message that is turned away for longer than `patience` is given up.
    pub fn new(span: usize, patience: Option<Duration>) -> Self {
        Self {
            items: VecDeque::new(),
            first: 0,
            next: 0,
            unanswered: 0,
            limit: 1,
            widest: span,
            span,
            calm_until: None,
            trouble: None,
            patience,
            condemned: Vec::new(),
            freed_bytes: 0,
            tally: Figures::default(),
        }
    }

    /// The other side takes no more than so many unanswered messages.
    pub fn narrow(&mut self, most: usize) {
        self.widest = most.clamp(1, self.span);
    }

    pub fn push(&mut self, intake: Intake, cost: usize) {
        let number = self.first + self.items.len() as u64;
        let mut add = |parcel| {
            self.items.push_back(Item { parcel, cost, stage: Stage::Waiting, failed_probes: 0 });
        };
        match intake {
            Intake::Carried(parcel) => add(parcel),
            Intake::Skipped => {
                add(Parcel::default());
                self.tally.skipped += 1;
                self.finish(number);
            }
            Intake::Unfit(parcel, reason) => {
                add(parcel);
                self.condemn(number, reason);
            }
        }
    }

    fn stage(&self, number: u64) -> Option<Stage> {
        Some(self.items.get(number.checked_sub(self.first)? as usize)?.stage)
    }

    fn item(&mut self, number: u64) -> &mut Item {
        &mut self.items[(number - self.first) as usize]
    }

    fn finish(&mut self, number: u64) {
        let item = self.item(number);
        (item.stage, item.parcel) = (Stage::Done, Parcel::default());
        self.freed_bytes += std::mem::take(&mut self.item(number).cost);
    }

    fn condemn(&mut self, number: u64, reason: String) {
        self.item(number).stage = Stage::Condemned;
        let parcel = std::mem::take(&mut self.item(number).parcel);
        self.condemned.push((number, parcel, reason));
        self.trouble.take_if(|trouble| trouble.suspect == number);
    }

    fn send(&mut self, number: u64) -> (u64, Bytes) {
        self.unanswered += 1;
        let item = self.item(number);
        item.stage = Stage::Sent;
        (number, item.parcel.bytes.slice(..item.parcel.length()))
    }

    /// The messages to send now, each after its number.
    pub fn take_due(&mut self, now: Instant) -> Vec<(u64, Bytes)> {
        if let Some(trouble) = &self.trouble {
            let number = trouble.probe.unwrap_or(trouble.suspect);
            let is_due = self.unanswered == 0 && now >= trouble.due;
            return Vec::from_iter(is_due.then(|| self.send(number)));
        }
        let (end, mut due) = (self.first + self.items.len().min(self.span) as u64, Vec::new());
        while self.next < end && self.unanswered < self.limit {
            if self.stage(self.next) == Some(Stage::Waiting) {
                due.push(self.send(self.next));
            }
            self.next += 1;
        }
        due
    }

    /// When [`take_due`](Self::take_due) has something, even if nothing else happens.
    pub fn next_retry(&self) -> Option<Instant> {
        self.trouble.as_ref().filter(|_| self.unanswered == 0).map(|trouble| trouble.due)
    }

    /// Takes the other side's answer to a message. One that is not awaited changes nothing.
    pub fn judge(&mut self, number: u64, verdict: Verdict, now: Instant) {
        if self.stage(number) != Some(Stage::Sent) {
            return;
        }
        self.unanswered -= 1;
        let was_probe = self.trouble.as_mut().is_some_and(|it| it.end_probe(number, &verdict, now));
        match verdict {
            Verdict::Taken => {
                self.tally.forwarded += 1;
                self.finish(number);
                if let Some(trouble) = self.trouble.take_if(|it| it.suspect == number) {
                    self.calm_until = (trouble.doubt != Doubt::HungUp).then(|| now + CALM);
                }
                if self.trouble.is_none() && self.calm_until.is_none_or(|until| now >= until) {
                    self.limit = self.widest.min(self.limit + 1);
                }
            }
            Verdict::Refused(reason) => self.condemn(number, reason),
            Verdict::Later(doubt, reason) => {
                (self.next, self.limit) = (self.next.min(number), 1);
                self.item(number).stage = Stage::Waiting;
                self.item(number).failed_probes += u32::from(was_probe);
                self.turned_away(number, doubt, reason, now);
            }
        }
    }

    fn turned_away(&mut self, number: u64, doubt: Doubt, reason: String, now: Instant) {
        let mut trouble = match self.trouble.take() {
            Some(trouble) if trouble.suspect < number => return self.trouble = Some(trouble),
            Some(trouble) if trouble.suspect == number => trouble,
            _ => Trouble::new(number, now),
        };
        // However large it is, the source must be able to give others.
        self.freed_bytes += std::mem::take(&mut self.item(number).cost);
        trouble.note_refusal(doubt, reason, now);
        if let Some(reason) = trouble.conviction(self.patience, now) {
            return self.condemn(number, reason);
        }
        // A window of one promises that a full queue changes no order.
        if trouble.wants_probe() && (self.span > 1 || doubt != Doubt::SameSubject) {
            trouble.offer_probe(self.witness(number, &trouble), now);
        }
        self.trouble = Some(trouble);
    }

    /// A later message whose fate would say something of the suspect's.
    fn witness(&self, suspect: u64, trouble: &Trouble) -> Option<u64> {
        let mut later = (self.first..).zip(&self.items).skip((suspect - self.first) as usize);
        let subject = later.next()?.1.parcel.parts().0.subject();
        let fit = later.filter(|(_, item)| {
            item.stage == Stage::Waiting
                && (trouble.doubt != Doubt::SameSubject
                    || item.parcel.parts().0.subject() == subject)
                && (item.failed_probes == 0 || !trouble.has_streak())
        });
        fit.min_by_key(|(_, item)| item.failed_probes).map(|(number, _)| number)
    }

    /// The other side is gone, and what it has not answered is to be sent again.
    pub fn lose_sink(&mut self, blame: Blame, reason: &str, now: Instant) {
        let sent = (self.first..).zip(&self.items).filter(|(_, item)| item.stage == Stage::Sent);
        let sent: Vec<_> = sent.map(|(number, _)| number).collect();
        match (&sent[..], blame) {
            ([], _) => {}
            (&[alone], Blame::Certain) => self.judge(alone, Verdict::Refused(reason.into()), now),
            (&[alone], Blame::Possible) => {
                self.judge(alone, Verdict::Later(Doubt::HungUp, reason.into()), now);
            }
            _ => {
                sent.iter().for_each(|&number| self.item(number).stage = Stage::Waiting);
                (self.next, self.unanswered, self.trouble) = (self.first, 0, None);
            }
        }
        self.limit = 1;
    }

    /// The source is gone, and will give again all that it has not had settled.
    pub fn lose_source(&mut self) {
        let first = self.first + self.items.len() as u64;
        let fresh = Self::new(self.span, self.patience);
        *self = Self { first, next: first, tally: self.tally, ..fresh };
    }

    /// The messages that have been given up since the last call, with their numbers and reasons.
    pub fn take_condemned(&mut self) -> Vec<(u64, Parcel, String)> {
        std::mem::take(&mut self.condemned)
    }

    /// The dead letter of a message is on disk.
    pub fn bury(&mut self, number: u64) {
        if self.stage(number) == Some(Stage::Condemned) {
            self.tally.dead_lettered += 1;
            self.finish(number);
        }
    }

    /// How many more messages the source is to settle, and how many more bytes it may give.
    pub fn take_settled(&mut self) -> (usize, usize) {
        let count = self.items.iter().take_while(|item| item.stage == Stage::Done).count();
        self.items.drain(..count);
        self.first += count as u64;
        self.next = self.next.max(self.first);
        (count, std::mem::take(&mut self.freed_bytes))
    }

    /// The counts since the last call, with all that it holds as the lag.
    pub fn take_tally(&mut self) -> Figures {
        Figures { lag: self.items.len() as u64, ..std::mem::take(&mut self.tally) }
    }

    /// Why the other side takes nothing, if it has said so.
    pub fn obstacle(&self) -> Option<&str> {
        let trouble = self.trouble.as_ref().filter(|trouble| trouble.doubt != Doubt::HungUp);
        trouble.map(|trouble| trouble.reason.as_str())
    }

    /// Whether a probe is to be sent as soon as there is a connection.
    pub fn has_probe(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.probe.is_some())
    }

    pub fn awaits_answers(&self) -> bool {
        self.unanswered > 0 || self.items.iter().any(|item| item.stage == Stage::Condemned)
    }
}
