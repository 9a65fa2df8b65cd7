//! TLS on every listener, client certificates, and reloading.

mod certificates;
mod listeners;
mod reload;
pub(crate) mod rig;
