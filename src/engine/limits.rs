//! The engine's limits.

/// The most subscriptions of one MQTT session.
pub const SUBSCRIPTIONS: u32 = 10_000;
/// The most bytes that their filters have together.
pub const FILTER_BYTES: u32 = 4 << 20;
/// The most unacknowledged deliveries to an MQTT client, whatever its Receive Maximum.
pub const PACKETS_IN_FLIGHT: usize = 8192;
/// The most QoS 0 traffic that waits behind a session's retained messages.
pub const HELD_BYTES: usize = 1 << 20;
/// How long after a start the clients that the broker cut off have to return, before their wills.
pub const WILL_GRACE_MS: u64 = 10_000;

/// The most unsettled deliveries on one channel.
pub const LEASES: usize = 1 << 20;
/// How many entries an ordered group looks past while their keys are held up.
pub const BLOCKED_ENTRIES: usize = 1 << 20;
/// How many of the messages that expire behind a live one a queue watches, for each priority.
pub const EARLY_EXPIRIES: usize = 1 << 16;

/// The longest name of a native topic.
pub const TOPIC_NAME_BYTES: usize = 127;
/// The longest name of a group. With these two, a dead-letter topic's name fits 255 bytes.
pub const GROUP_NAME_BYTES: usize = 120;
/// The most queues of a topic.
pub const TOPIC_QUEUES: u16 = 255;
/// The most filters that a topic captures.
pub const CAPTURES: usize = 256;
/// The most items in one page of a list or a look-up.
pub const PAGE_ITEMS: u32 = 1000;
/// A look-up ends once it has found this much.
pub const FOUND_BYTES: usize = 16 << 20;
/// The most dead letters that one request sends back.
pub const REDRIVEN: u64 = 100_000;

/// The most messages in one transaction, and the most that a prepared one acknowledges. What a
/// channel has staged of acknowledgements counts among its [`LEASES`].
pub const TRANSACTION_ITEMS: usize = 100_000;
/// The most memory that one transaction's headers may take.
pub const TRANSACTION_BYTES: usize = 128 << 20;
/// The most undecided transactions in a virtual host.
pub const OPEN_TRANSACTIONS: usize = 1_000_000;
/// The most memory that their headers may take.
pub const OPEN_TRANSACTION_BYTES: usize = 256 << 20;
/// How long a transaction may be undecided before its producers are asked.
pub const FIRST_CHECK_MS: u64 = 6_000;
/// How long they have to answer before they are asked again.
pub const NEXT_CHECK_MS: u64 = 30_000;
/// How often they are asked before the transaction is parked.
pub const TRANSACTION_CHECKS: u32 = 15;
/// At least this many of a virtual host's latest decisions are remembered.
pub const REMEMBERED_DECISIONS: usize = 500_000;
/// The most producers whose sequence numbers are kept.
pub const PRODUCERS: usize = 1_000_000;
/// How many runs of a producer's messages that were turned away are remembered: a full window.
pub const TURNED_AWAY_RUNS: usize = 1 << 16;
/// How long an unused producer's sequence number is kept.
pub const PRODUCER_IDLE_MS: u64 = 7 * 24 * 3_600_000;

/// A client is no longer read once so much of its input waits for room, memory or a limit.
pub const WAITING_BYTES: usize = 4 << 20;
/// Nor is any client whose input waits, once all together have so much, or an eighth of the memory
/// budget.
pub const ALL_WAITING_BYTES: usize = 64 << 20;
/// A client's QoS 0 waits for a rate limit while less than this of its input does.
pub const PACED_QOS_0_BYTES: usize = 1 << 20;
/// Once memory has been short for so long, what would wait for it is refused.
pub const MEMORY_WAIT_MS: u64 = 60_000;
/// The most virtual hosts, users, clients and topics that have limits.
pub const LIMITED: usize = 10_000;

/// The most tags of a user.
pub const USER_TAGS: usize = 32;
/// The most subject rules of one user in one virtual host.
pub const SUBJECT_RULES: usize = 1000;

/// The most policies of a virtual host, with its operator policies.
pub const POLICIES: usize = 1000;
/// The most bridges of all virtual hosts together.
pub const BRIDGES: usize = 1000;
/// The most entries that the audit trail keeps about each kind of thing.
pub const AUDIT_ENTRIES: usize = 2000;
/// The most bytes of names and values that those have together.
pub const AUDIT_BYTES: usize = 1 << 20;
/// The longest value before or after a change that an entry shows.
pub const AUDIT_VALUE_BYTES: usize = 16 << 10;

/// Commands wait while events of this size are on their way to workers.
pub(super) const EVENT_BYTES: usize = 16 << 20;
/// Commands wait while this much of the log is unsynced.
pub(super) const UNSYNCED_BYTES: usize = 32 << 20;
/// A group or a session sends so many before it lets others run. It is more than the commands of a
/// turn can add, so that a consumer with room never falls behind its publishers.
pub(super) const SLICE_DELIVERIES: usize = 128 << 10;
/// Any other task looks at so many entries before it lets others run.
pub(super) const SLICE_ENTRIES: usize = 8192;
