//! Listeners and connections: what joins the front-ends, the engine and the store.

mod clock;
pub mod native;
mod port;

pub use clock::{Clock, Moment};
pub use port::{Arrival, EnginePort, FromEngine, ToEngine};
