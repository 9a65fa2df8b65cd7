//! The front-end in memory: bytes in and commands out, events in and bytes out.

mod allocation;
mod connecting;
mod delivering;
mod ending;
mod generated;
mod packets;
mod publishing;
mod rig;
mod subscribing;
