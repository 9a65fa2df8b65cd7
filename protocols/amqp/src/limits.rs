//! Limits of the AMQP front-end. Those of all protocols are in [`braidmq_model::limits`].

/// The largest frame, with its framing. A client may ask for less.
pub const FRAME_BYTES: u32 = 128 << 10;

/// The least `frame_max` that a client may ask for (`frame-min-size`).
pub const LEAST_FRAME_BYTES: u32 = 4096;

/// The most channels that a connection may have open. A client may ask for fewer.
pub const CHANNELS: u16 = 2047;

/// The heartbeat interval that is proposed. The client's choice stands.
pub const HEARTBEAT_S: u16 = 60;

/// The most consumers on one channel.
pub const CONSUMERS: usize = 1 << 17;

/// How many requests may await the engine before a connection's input waits too.
pub const UNANSWERED_REQUESTS: usize = 1024;

/// How many declared streams a connection remembers, so as to show their offsets unasked.
pub const REMEMBERED_STREAMS: usize = 4096;

/// The longest time to live: ten years of 365 days.
pub const TTL_MS: u64 = 315_360_000_000;

/// The latest timestamp in a header: the last second of the year 9999, where Python's dates end.
pub const LATEST_TIME_S: u64 = 253_402_300_799;

/// The largest `timestamp` property. Applications fill it with milliseconds too, and clients cope.
pub const LATEST_TIME_MS: u64 = LATEST_TIME_S * 1000;

/// How long a client has to answer `connection.close`.
pub const CLOSE_MS: u64 = 1000;
