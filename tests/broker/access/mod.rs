//! Logins and permissions, in every protocol.

mod amqp;
mod changes;
pub(crate) mod inside;
mod logins;
mod mqtt;
mod native;
mod open_mode;
mod rescue;
mod revoking;
pub(crate) mod rig;
mod scram;
mod tokens;
