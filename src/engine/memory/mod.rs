//! Keeps the broker within its memory budget, by holding back or refusing what makes it grow.
//!
//! | Used of the budget | Pressure |
//! |---|---|
//! | 70% | low: the largest users are named |
//! | 85% | short: the largest do not grow |
//! | all | full: nor does anything else that outlives its connection |
//!
//! A backlog lives on disk, so a plain publish never waits here. One that does wait has its channel
//! behind it, and a timer may be years off; so when a shortage lasts, it is refused instead.

mod census;

use std::fmt::Debug;
use std::sync::Arc;

use braidmq_model::{Address, Message, Publish, RefusalKind, Timestamp};
use bytesize::ByteSize;

use self::census::Share;
pub use self::census::Usage;
use super::answer::{Caller, Refusable, refuse};
use super::holding::Lack;
use super::room::{Pressure, Warnings};
use super::state::VhostId;
use super::{Core, limits};

/// Pressure eases only with this margin, so that publishers are not stopped and started all the time.
const MARGIN_PERCENT: u64 = 5;
/// How often, under pressure, freed memory is given back and its users are counted.
const REVIEW_INTERVAL_MS: u64 = 1_000;
/// A broker that has had no command for so long gives back what it has freed, if it has grown by
/// so much since it last did.
const IDLE_MS: u64 = 500;
const GROWTH_BYTES: u64 = 2 << 20;
/// And once more after so long, grown or not, when the store has let go of its caches.
const RESTING_MS: u64 = 5_000;
/// A user is among the largest if it has a quarter of the very largest, and this part of the budget.
const LARGE_DIVISOR: u64 = 16;
const NAMED_USERS: usize = 5;
/// A transaction with less than this staged may always go on to its commit, which frees it.
const SMALL_STAGING_BYTES: usize = 1 << 20;

/// Tells the engine how much memory the broker uses.
pub trait MemoryGauge: Debug + Send + Sync {
    /// What the process takes now.
    fn used_bytes(&self) -> u64;

    /// Gives freed memory back, so that it no longer counts as used.
    fn give_back(&self);
}

/// How much memory the broker may use.
#[derive(Clone, Debug)]
pub struct MemoryBudget {
    /// The budget.
    pub bytes: u64,
    /// What is compared with it.
    pub gauge: Arc<dyn MemoryGauge>,
}

/// The memory as it was last measured.
#[derive(Clone, Debug, Default)]
pub struct MemoryFacts {
    /// What the broker uses.
    pub used_bytes: u64,
    /// What it may use, or zero if it has no budget.
    pub budget_bytes: u64,
    /// Whether anything may be held back or refused for lack of it.
    pub alarm: bool,
    /// Once it is low, its largest users in words, with about how many bytes.
    pub users: Vec<(String, u64)>,
}

#[derive(Default)]
pub struct Memory {
    used_bytes: u64,
    /// The least that was used since memory was last given back.
    least_bytes: u64,
    given_back_at: Timestamp,
    /// When the latest command came.
    pub busy_at: Timestamp,
    pub pressure: Pressure,
    short_since: Option<Timestamp>,
    reviewed_at: Timestamp,
    /// The largest first.
    shares: Vec<Share>,
    /// How many of those are large.
    large: usize,
    warnings: Warnings,
}

impl Memory {
    fn is_large(&self, vhost: VhostId, usage: Usage) -> bool {
        self.shares[..self.large].iter().any(|it| (it.vhost, it.usage) == (vhost, usage))
    }

    fn bars(&self, vhost: VhostId, usage: Usage) -> bool {
        // Consumers need connections, which must not suffer for what others have piled up.
        (self.pressure == Pressure::Full && usage.is_lasting())
            || (self.pressure >= Pressure::Short && self.is_large(vhost, usage))
    }
}

fn pressure_at(percent: u64) -> Pressure {
    match percent {
        ..70 => Pressure::Calm,
        70..85 => Pressure::Low,
        85..100 => Pressure::Short,
        100.. => Pressure::Full,
    }
}

impl Core {
    pub fn measure_memory(&mut self) {
        let Some(MemoryBudget { bytes: budget, gauge }) = self.settings.memory.clone() else {
            return;
        };
        let before = self.memory.pressure;
        let judge = |used: u64| {
            let percent = used.saturating_mul(100) / budget.max(1);
            before.clamp(pressure_at(percent), pressure_at(percent.saturating_add(MARGIN_PERCENT)))
        };
        let mut used = gauge.used_bytes();
        let is_due = self.now.0.abs_diff(self.memory.reviewed_at.0) >= REVIEW_INTERVAL_MS;
        let reviews = judge(used) > before || (is_due && before > Pressure::Calm);
        let is_idle = self.now.0.abs_diff(self.memory.busy_at.0) >= IDLE_MS;
        let has_grown = used >= self.memory.least_bytes + GROWTH_BYTES;
        let resting_from = self.memory.busy_at.after(RESTING_MS);
        let begins_rest = self.memory.given_back_at < resting_from && resting_from <= self.now;
        if reviews || (is_idle && has_grown) || begins_rest {
            gauge.give_back();
            used = gauge.used_bytes();
            (self.memory.least_bytes, self.memory.given_back_at) = (used, self.now);
        }
        self.memory.least_bytes = self.memory.least_bytes.min(used);
        if reviews {
            self.memory.reviewed_at = self.now;
        }
        let pressure = judge(used);
        if pressure == Pressure::Calm {
            (self.memory.shares, self.memory.large) = (Vec::new(), 0);
        } else if reviews {
            let shares = self.memory_shares();
            let least = (shares.first().map_or(0, |it| it.bytes) / 4).max(budget / LARGE_DIVISOR);
            self.memory.large = shares.partition_point(|share| share.bytes >= least);
            self.memory.shares = shares;
        }
        let (memory, is_short) = (&mut self.memory, pressure >= Pressure::Short);
        (memory.used_bytes, memory.pressure) = (used, pressure);
        memory.short_since = memory.short_since.or(Some(self.now)).filter(|_| is_short);
        if !is_short && before >= Pressure::Short {
            tracing::info!("there is memory again, and publishers go on");
        }
        if memory.warnings.are_due(pressure, self.now) {
            self.warn_of_memory();
        }
    }

    /// Refuses a request that would take more memory, if that is short.
    pub fn check_memory(&self, vhost: VhostId, usage: Usage) -> Refusable {
        match self.memory.bars(vhost, usage) {
            true => refuse(RefusalKind::Limit, self.explain_memory(vhost, usage)),
            false => Ok(()),
        }
    }

    /// Whether a publish would take memory that there is not.
    pub fn lack_of_memory(
        &self,
        Caller { connection, channel, vhost }: Caller,
        publish: &Publish,
        message: Message<'_>,
    ) -> Option<Lack> {
        let has_lasted = self.now.since(self.memory.short_since?) >= limits::MEMORY_WAIT_MS;
        let lack = |usage, refuses| {
            self.memory.bars(vhost, usage).then_some(Lack::Memory { vhost, usage, refuses })
        };
        let is_newly_retained = message.retain()
            && !message.body().is_empty()
            && !matches!(message.address(), Address::Exchange(_))
            && !self.state.vhosts[vhost].retained.messages.contains_key(message.subject());
        let staging =
            self.connections[connection].channel(channel).map_or(0, |it| it.staging.bytes());
        let for_staging = match publish.staged.then_some(staging) {
            Some(0) => lack(Usage::Staging, has_lasted),
            // Waiting would keep its commit back, and so the memory that it has.
            Some(SMALL_STAGING_BYTES..) if self.memory.pressure == Pressure::Full => {
                lack(Usage::Staging, true)
            }
            _ => None,
        };
        let lasting =
            [(message.delay_ms() > 0, Usage::Timers), (is_newly_retained, Usage::Retained)];
        let mut lasting = lasting.into_iter().filter(|&(grows, _)| grows);
        for_staging.or_else(|| lasting.find_map(|(_, usage)| lack(usage, has_lasted)))
    }

    pub fn explain_memory(&self, vhost: VhostId, usage: Usage) -> String {
        match self.memory.is_large(vhost, usage) {
            true => {
                let user = self.name_usage(vhost, usage);
                format!("memory is short, and {user} are among its largest users")
            }
            false => format!("the memory budget is used up, so no {usage} are added"),
        }
    }

    pub fn memory_facts(&self) -> MemoryFacts {
        let named = self.memory.shares.iter().take(NAMED_USERS);
        MemoryFacts {
            used_bytes: self.memory.used_bytes,
            budget_bytes: self.settings.memory.as_ref().map_or(0, |budget| budget.bytes),
            alarm: self.memory.pressure >= Pressure::Short,
            users: named.map(|it| (self.name_usage(it.vhost, it.usage), it.bytes)).collect(),
        }
    }

    fn name_usage(&self, vhost: VhostId, usage: Usage) -> String {
        format!("the {usage} in vhost {:?}", self.state.vhosts[vhost].name)
    }

    fn warn_of_memory(&self) {
        let MemoryFacts { used_bytes, budget_bytes, users, .. } = self.memory_facts();
        let named = users.into_iter().map(|(name, bytes)| format!("{name} ({})", ByteSize(bytes)));
        let consequence = match self.memory.pressure {
            Pressure::Full => "all that would keep more is held back",
            Pressure::Short => "what feeds the largest is held back",
            Pressure::Low | Pressure::Calm => "publishers may soon be held back",
        };
        let (used, budget) = (ByteSize(used_bytes), ByteSize(budget_bytes));
        let named = Vec::from_iter(named).join(", ");
        tracing::warn!(
            "{used} of the memory budget of {budget} are used, so {consequence}; the largest are: {named}"
        );
    }
}
