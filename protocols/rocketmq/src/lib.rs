//! Apache RocketMQ 5's gRPC messaging API, for its own SDKs. `docs/rocketmq.md` is the manual.
//!
//! The API is made of single calls, and the engine knows connections. So each client has a session,
//! which is one connection to the engine, and its calls share that. All that lasts is the engine's:
//! a session can be lost at any time, and the client's next call makes another.

mod caller;
mod connection;
mod inbound;
mod leases;
mod limits;
mod names;
mod outbound;
mod producing;
mod receiving;
mod service;
mod sessions;
mod shortcut;
mod status;
mod telemetry;
mod time;

pub use braidmq_grpc::protobuf::Frame;
pub use inbound::Sent;
pub use outbound::message as delivered;
pub use service::Service;
pub use shortcut::Shortcut;

/// The schema's messages and stubs. The stubs pass each request as a [`Frame`].
pub mod v2 {
    #![allow(missing_docs, reason = "the generator leaves some of its items undocumented")]
    tonic::include_proto!("apache.rocketmq.v2");
}
