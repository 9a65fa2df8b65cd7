//! BraidMQ: a message broker for MQTT, AMQP and gRPC clients on one synced commit log.
//!
//! `docs/architecture.md` shows the parts and a message's way through them.

pub mod access;
mod admin;
mod bridge;
pub mod cli;
mod cluster;
pub mod engine;
mod policy;
pub mod reports;
pub mod selector;
pub mod server;
pub mod store;
