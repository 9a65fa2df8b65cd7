//! What BraidMQ's gRPC front-ends share, so that neither depends on the other.
//!
//! A [`Link`] is a connection to the engine. [`framing`] carries encoded messages, [`protobuf`]
//! reads and writes their fields in place, and [`crossing`] has the rules for messages that come
//! from or go to another protocol.

pub mod crossing;
pub mod framing;
mod link;
pub mod protobuf;

pub use link::{Engine, Link, Node, peer_of, send_on};
