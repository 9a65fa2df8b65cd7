//! MQTT's own limits. Those of [`braidmq_model::limits`] hold as well.

use braidmq_model::limits::{BODY_BYTES, PROPERTIES_BYTES};

/// The largest PUBLISH, advertised as Maximum Packet Size: a body, properties and a topic.
pub const PUBLISH_BYTES: usize = BODY_BYTES + PROPERTIES_BYTES + (128 << 10);

/// The largest packet of any other type, once logged in.
pub const CONTROL_BYTES: usize = 1 << 20;

/// The most levels in a topic name or filter.
pub const LEVELS: usize = 256;

/// The most filters in one SUBSCRIBE or UNSUBSCRIBE.
pub const FILTERS: usize = 10_000;

/// The most that an `x-filter` may take, counted once for each filter of its SUBSCRIBE.
pub const SELECTOR_BYTES: usize = 1 << 20;

/// The longest name of a queue, a group or a native topic.
pub const NAME_BYTES: usize = 255;

/// The highest topic alias that a client may set, advertised as Topic Alias Maximum.
pub const INBOUND_ALIASES: u16 = 64;

/// The most that the topics behind a client's aliases may take together.
pub const INBOUND_ALIAS_BYTES: usize = 128 << 10;

/// The most aliases that the broker sets towards one client.
pub const OUTBOUND_ALIASES: u16 = 32;

/// The longest topic that the broker gives an alias.
pub const OUTBOUND_ALIAS_BYTES: usize = 512;

/// The longest Reason String.
pub const REASON_BYTES: usize = 512;

/// How many pings, subscribes and refusals may await their answers before input is paused.
pub const UNANSWERED_REQUESTS: usize = 256;

/// By how much the messages made from one read may outgrow it before input is paused. Each message
/// carries its topic and client id in full, however short its packet was.
pub const EXPANSION_BYTES: usize = 4 << 20;
