//! Bridges between two brokers, and to a mock that refuses.

mod access;
mod crossing;
mod importing;
mod managing;
mod mock;
mod outages;
mod refusals;
mod rig;
mod sessions;
mod shovels;
mod unreadable;
