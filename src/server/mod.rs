//! Listeners and connections: what joins the front-ends, the engine and the store.
//!
//! ```text
//! listener --Newcomer--> worker --Commands--> driver --> engine --> store
//!                          ^-------Events-------'
//! ```
//!
//! Each part is one task, and they exchange whole batches. With one core they share a thread.

mod check;
mod clock;
mod clustered;
mod config;
mod desk;
mod driver;
mod front;
mod gateway;
mod http;
mod lifecycle;
mod listener;
mod lookout;
mod memory;
mod native;
mod port;
mod threads;
pub mod tls;
mod transport;
mod worker;

pub use check::check;
pub use clock::{Clock, Moment};
pub use config::{Config, Endpoint, Security, Service};
pub use desk::{Desk, Visit};
pub use driver::drive;
pub use lifecycle::{ServeError, run};
pub use listener::Origin;
pub use lookout::{Look, Lookout};
pub use memory::memory_budget;
pub use port::{Arrival, EnginePort, FromEngine, ToEngine};
pub use transport::WebSocket;
