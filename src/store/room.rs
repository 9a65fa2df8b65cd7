//! How much room the store has left, and what is set aside of it.

/// The room for the log, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// What the disk and the store's spare files still take.
    pub free: u64,
    /// How much of that publishers must leave for acknowledgements, checkpoints and compaction.
    pub reserved: u64,
    /// What the log takes now.
    pub used: u64,
}
