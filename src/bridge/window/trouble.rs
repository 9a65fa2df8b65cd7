//! Tells a message that the other side will never take from one that meets a full queue.
//!
//! Both get the same answer, so the suspect takes turns with later messages, the *probes*. Each
//! probe follows a refusal at once and the suspect follows a pause, so room that comes up in a full
//! queue goes to the suspect. Only if the other side keeps telling them apart is it the message's fault.

use std::time::{Duration, Instant};

use crate::bridge::ends::{Doubt, Verdict};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause while probes are being taken.
const BRISK_PAUSE: Duration = Duration::from_millis(50);

/// What it takes to give a message up.
struct Proof {
    /// Refusals before the first probe.
    tries: u32,
    /// Probes that were taken in a row.
    streak: u32,
    /// Refusals since that streak began; or as many probes taken in all.
    refusals: u32,
}

/// A message that is being turned away.
pub struct Trouble {
    pub suspect: u64,
    pub doubt: Doubt,
    pub reason: String,
    /// What is sent next, or is under way, in place of the suspect.
    pub probe: Option<u64>,
    pub due: Instant,
    since: Instant,
    tries: u32,
    streak: u32,
    tries_in_streak: u32,
    probes_taken: u32,
}

impl Trouble {
    pub fn new(suspect: u64, now: Instant) -> Self {
        Self {
            suspect,
            doubt: Doubt::Passing,
            reason: String::new(),
            probe: None,
            due: now,
            since: now,
            tries: 0,
            streak: 0,
            tries_in_streak: 0,
            probes_taken: 0,
        }
    }

    fn proof(&self) -> Option<Proof> {
        match self.doubt {
            Doubt::Passing => None,
            // Others may fill the queue too, and then chance decides who gets in.
            Doubt::SameSubject => Some(Proof { tries: 5, streak: 3, refusals: 20 }),
            Doubt::AnySubject => Some(Proof { tries: 5, streak: 3, refusals: 10 }),
            Doubt::HungUp => Some(Proof { tries: 3, streak: 1, refusals: 3 }),
        }
    }

    fn pause(&self) -> Duration {
        match self.has_streak() {
            true => BRISK_PAUSE,
            false => LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.tries.min(10)) / 2),
        }
    }

    pub fn has_streak(&self) -> bool {
        self.streak > 0
    }

    pub fn note_refusal(&mut self, doubt: Doubt, reason: String, now: Instant) {
        // What was learnt of another kind of refusal says nothing of this one.
        if doubt != self.doubt {
            *self = Self { doubt, since: self.since, ..Self::new(self.suspect, now) };
        }
        self.reason = reason;
        self.tries = self.tries.saturating_add(1);
        self.tries_in_streak = self.tries_in_streak.saturating_add(self.has_streak().into());
        self.due = now + self.pause();
    }

    pub fn wants_probe(&self) -> bool {
        self.proof().is_some_and(|proof| self.tries >= proof.tries)
    }

    pub fn offer_probe(&mut self, probe: Option<u64>, now: Instant) {
        self.probe = probe;
        if probe.is_some() {
            self.due = now;
        } else if self.proof().is_some_and(|proof| self.streak < proof.streak) {
            // Nothing can be proven until more messages come.
            self.due = self.due.max(now + LONGEST_PAUSE.min(FIRST_PAUSE * self.tries));
        }
    }

    /// Returns whether `number` was the probe.
    pub fn end_probe(&mut self, number: u64, verdict: &Verdict, now: Instant) -> bool {
        if self.probe.take_if(|probe| *probe == number).is_none() {
            return false;
        }
        match verdict {
            Verdict::Taken => {
                self.streak += 1;
                self.probes_taken += 1;
            }
            Verdict::Later(..) => (self.streak, self.tries_in_streak) = (0, 0),
            Verdict::Refused(_) => {}
        }
        self.due = now + self.pause();
        true
    }

    /// The reason for its dead letter, if it is to be given up.
    pub fn conviction(&self, patience: Option<Duration>, now: Instant) -> Option<String> {
        let Self { reason, tries, .. } = self;
        let is_proven = self.proof().is_some_and(|proof| {
            (self.streak >= proof.streak && self.tries_in_streak >= proof.refusals)
                || self.probes_taken >= proof.refusals
        });
        if is_proven {
            return Some(format!("{reason}; that happened {tries} times, while others were taken"));
        }
        let patience = patience.filter(|&patience| now - self.since >= patience)?;
        Some(format!("{reason}; that went on for over {} ms", patience.as_millis()))
    }
}
