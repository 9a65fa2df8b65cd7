//! BraidMQ's front-end for MQTT 3.1, 3.1.1 and 5.
//!
//! A [`Connection`] turns a client's bytes into commands, and the engine's events back into bytes.
//! It has no socket, clock or store, and holds nothing that outlives the connection: sessions,
//! subscriptions, packets in flight, retained messages and wills belong to the engine.
//!
//! Clause numbers are those of MQTT 5 unless they name another version.

mod acknowledge;
mod alias;
mod connect;
mod connection;
mod deliver;
mod fault;
pub mod limits;
mod login;
mod peer;
mod properties;
mod publish;
pub mod relay;
mod subscribe;
mod text;
mod topic;
mod wire;

pub use connection::Connection;
