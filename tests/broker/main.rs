//! Tests of the `braidmq` binary through real clients, with a module for each topic.

pub mod harness;
