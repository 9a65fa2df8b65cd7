//! The native protocol, through its Rust client.

mod crashes;
mod crossing;
mod delays;
mod filters;
mod groups;
mod messages;
mod producers;
pub(crate) mod relay;
mod retries;
pub(crate) mod rig;
mod service;
mod shell;
mod topics;
mod transactions;
