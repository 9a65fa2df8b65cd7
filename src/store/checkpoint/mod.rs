//! Checkpoints, which bound the replay after a start and say which files are dead.

mod generation;
mod keeper;
mod pins;
mod schedule;

pub(super) use self::generation::{Chosen, Manifest, NAMES};
pub(super) use self::keeper::{Checkpoint, Chore, Keeper};
pub use self::pins::Pins;
pub(super) use self::pins::{PinnedPage, live_entries};
pub(super) use self::schedule::Schedule;
