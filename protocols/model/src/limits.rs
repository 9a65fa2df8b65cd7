//! Limits that hold in every protocol.

/// The largest message body.
pub const BODY_BYTES: usize = 64 << 20;

/// The most that a message's properties may take, once encoded.
pub const PROPERTIES_BYTES: usize = 1 << 20;

/// The deepest nesting of tables and arrays in a property.
pub const NESTING_DEPTH: usize = 64;

/// The most that a client may send before it has logged in.
pub const LOGIN_BYTES: usize = 64 << 10;

/// The longest password or token.
pub const CREDENTIALS_BYTES: usize = 16 << 10;

/// How long a client may take to log in.
pub const LOGIN_MS: u64 = 10_000;

/// The longest delay: ten years.
pub const DELAY_MS: u64 = 3653 * 24 * 3_600_000;

/// The most steps in a [`Ladder`](crate::Ladder).
pub const LADDER_STEPS: usize = 64;

/// The [credit](crate::Command::Credit) that a connection starts with.
pub const INITIAL_CREDIT_BYTES: u32 = 64 << 10;
