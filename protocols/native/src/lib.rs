//! BraidMQ's native gRPC protocol, `braidmq.v1`.
//!
//! [`v1`] is generated from the schema in `proto/`. [`wire`] reads and writes the per-message
//! parts of it in place. [`service`] serves it, and knows the engine only through the model.

pub mod authorization;
mod error;
pub mod limits;
pub mod service;
mod shorthands;
pub mod wire;

/// The schema's messages and stubs. The two streams pass their batches as [`wire::Frame`]s.
pub mod v1 {
    #![allow(missing_docs, reason = "the generator leaves some of its items undocumented")]
    tonic::include_proto!("braidmq.v1");
}

/// The path of the call `Messaging.Produce`.
pub const PRODUCE_PATH: &str = "/braidmq.v1.Messaging/Produce";

/// The path of the call `Messaging.Consume`.
pub const CONSUME_PATH: &str = "/braidmq.v1.Messaging/Consume";

/// The key under which a call's metadata names its virtual host.
pub const VHOST_KEY: &str = "braidmq-vhost";
