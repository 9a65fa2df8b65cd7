//! AMQP 0-9-1, through `lapin`.

pub(crate) mod client;
mod connections;
mod consuming;
mod dead_letters;
mod declaring;
mod expiry;
mod publishing;
mod queues;
mod restarts;
mod routing;
mod streams;
mod transactions;
