//! What has passed through the engine since it started.

use std::collections::BTreeMap;

use braidmq_model::Limit;

/// Why a message was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// Nothing wanted it.
    Unrouted,
    /// Its time to live ran out.
    Expired,
    /// A queue or a subscription's backlog was at its limit.
    Overflowed,
    /// A consumer rejected it, and it had nowhere to go.
    Rejected,
    /// It failed too often, and had nowhere to go.
    TooManyFailures,
    /// A topic that drops unread messages outgrew its retention.
    Retention,
    /// It was purged, or its queue was deleted.
    Purged,
    /// It was QoS 0, and its subscriber was too far behind.
    SlowSubscriber,
    /// It was larger than its subscriber takes.
    TooLarge,
    /// It was damaged on disk.
    Damaged,
    /// The disk had no room for it, and it was QoS 0 or its publisher left before it was answered.
    DiskFull,
    /// The same, for lack of memory.
    MemoryFull,
    /// The same, for a rate limit or a quota.
    OverLimit,
}

impl DropReason {
    /// Every reason, with its name.
    pub const ALL: [(Self, &str); 13] = [
        (Self::Unrouted, "unrouted"),
        (Self::Expired, "expired"),
        (Self::Overflowed, "overflowed"),
        (Self::Rejected, "rejected"),
        (Self::TooManyFailures, "too_many_failures"),
        (Self::Retention, "retention"),
        (Self::Purged, "purged"),
        (Self::SlowSubscriber, "slow_subscriber"),
        (Self::TooLarge, "too_large"),
        (Self::Damaged, "damaged"),
        (Self::DiskFull, "disk_full"),
        (Self::MemoryFull, "memory_full"),
        (Self::OverLimit, "over_limit"),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// Totals since the start.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Messages from clients.
    pub received: u64,
    /// Their size as stored.
    pub received_bytes: u64,
    /// Deliveries.
    pub sent: u64,
    /// Their size as stored.
    pub sent_bytes: u64,
    /// MQTT clients that are connected now.
    pub connected_sessions: u64,
    /// The most that ever were.
    pub most_connected_sessions: u64,
    /// MQTT connects that were accepted.
    pub connects: u64,
    /// MQTT sessions that ended because their client stayed away.
    pub expired_sessions: u64,
    /// How often limits were met: by the kind of thing that had one, the limit, and whether it
    /// refused.
    pub limit_hits: BTreeMap<(&'static str, Limit, bool), u64>,
    dropped: [u64; DropReason::ALL.len()],
}

impl Counters {
    /// How many messages were dropped for `reason`.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.dropped[reason as usize]
    }

    /// How many messages were dropped for any reason.
    pub fn all_dropped(&self) -> u64 {
        self.dropped.iter().sum()
    }

    #[inline]
    pub(super) fn count_drops(&mut self, reason: DropReason, count: u64) {
        self.dropped[reason as usize] += count;
    }
}
