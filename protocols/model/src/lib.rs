//! Messages, commands and events: all that BraidMQ's front-ends and engine share.
//!
//! A [`Frontend`] turns a client's bytes into [`Command`]s, and the engine's [`Event`]s back into
//! bytes. Both travel in batches. Commands of one connection are executed in order, and its events
//! arrive in order, each only once the state that it vouches for is on disk.

mod access;
mod bridges;
mod command;
mod consuming;
mod event;
mod frontend;
mod ids;
pub mod limits;
mod login;
mod message;
mod oversight;
mod policies;
mod properties;
mod quotas;
mod refusal;
mod request;
mod session;
pub mod subject;
mod topics;
mod topology;
mod trace;
mod transactions;
mod value;

pub use access::*;
pub use bridges::*;
pub use command::*;
pub use consuming::*;
pub use event::*;
pub use frontend::*;
pub use ids::*;
pub use login::*;
pub use message::*;
pub use oversight::*;
pub use policies::*;
pub use properties::*;
pub use quotas::*;
pub use refusal::*;
pub use request::*;
pub use session::*;
pub use topics::*;
pub use topology::*;
pub use trace::*;
pub use transactions::*;
pub use value::*;
