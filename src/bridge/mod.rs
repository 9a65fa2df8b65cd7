//! Bridges: messages to and from other brokers. `docs/bridges.md` is the manual.
//!
//! ```text
//!              out: passage --> window
//! engine <--> local end                   far end <--> another broker
//!               in: window <-- passage
//! ```
//!
//! - The engine stores each [`Definition`], and makes the queues and bindings that it needs.
//! - The [`supervisor`] runs beside an engine that leads, and keeps one [`runner`] for each bridge.
//! - All [`ends`] take the same orders and give the same reports, so one [`window`] decides for
//!   every protocol and both directions what is sent, sent again, settled or given up.
//! - A message is settled at its source only once the other end has it, or its dead letter is on
//!   disk.

mod board;
mod definition;
mod echoes;
mod ends;
pub mod file;
mod passage;
mod remote;
mod runner;
pub mod shovel;
mod stored;
mod supervisor;
mod window;

pub use self::board::{Board, Figures, State, Status};
pub use self::definition::{Definition, Leg, Target};
pub use self::stored::{StoredBridge, buffer_name, check_name, dead_letter_name};
pub use self::supervisor::Supervisor;
