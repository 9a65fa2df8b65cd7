//! Compaction: the few live messages of sparse segments move to packs, and positions stay.
//!
//! After each checkpoint a [`Survey`] of its pins makes a [`Plan`]. A [`Rewrite`] carries that out
//! after the next checkpoint, when the surveyed one is the older of the two. A message that was
//! dead then is dead in both, since a reference is only ever copied from a live one.
//!
//! The pace is set by the checkpoints: each is followed by a bounded amount of copying.

mod rewrite;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::rewrite::Rewrite;
pub(super) use self::survey::{Survey, sparse_pages};
use super::Location;

/// The live messages of the segments that are worth rewriting, by sequence.
pub(super) type Plan = BTreeMap<u64, BTreeSet<Location>>;
