//! The limits that the schema states.

use braidmq_model::limits;

/// The largest message body.
pub const BODY_BYTES: usize = limits::BODY_BYTES;

/// The largest produce request: one message at every limit.
pub const BATCH_BYTES: usize = BODY_BYTES + 2 * limits::PROPERTIES_BYTES;

/// The most messages, transactions, acknowledgements and decisions in one produce request.
pub const BATCH_ENTRIES: usize = 1 << 14;

/// The largest request of any other kind.
pub const REQUEST_BYTES: usize = 1 << 20;

/// The size at which a batch takes no further entry. It keeps a batch within a core's cache.
pub const FULL_BATCH_BYTES: usize = 256 << 10;

/// How many messages, transactions and decisions of one stream may be unanswered.
pub const WINDOW_ENTRIES: usize = 1 << 16;

/// How large the requests that hold them may be, together.
pub const WINDOW_BYTES: usize = 16 << 20;

/// The longest key, tag, member, producer id, producer group or transaction id.
pub const NAME_BYTES: usize = 255;

/// The most deliveries that a member may ask to hold.
pub const PREFETCH: u32 = 1 << 16;

/// How many deliveries a member holds unless it says otherwise.
pub const DEFAULT_PREFETCH: u32 = 256;

/// HTTP/2's window for a stream. A small one would cap the rate at a window per round trip.
pub const HTTP2_WINDOW_BYTES: u32 = 4 << 20;

/// HTTP/2's largest frame, which holds a full batch.
pub const HTTP2_FRAME_BYTES: u32 = 2 * FULL_BATCH_BYTES as u32;
