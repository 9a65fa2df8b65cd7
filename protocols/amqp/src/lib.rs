//! BraidMQ's AMQP 0-9-1 front-end, with RabbitMQ's extensions.
//!
//! A [`Connection`] turns one client's bytes into commands for the engine, and the engine's events
//! into bytes. It has no socket, clock or store. Control methods are parsed by `amq-protocol`;
//! the frames that come with every message are read and written in place.

mod arguments;
mod channel;
mod connection;
mod content;
mod fault;
mod frame;
pub mod limits;
mod login;
pub mod management;
mod method;
mod names;
pub mod relay;

pub use connection::Connection;
