//! Tests of the `braidmq` binary through real clients, with a module for each topic.

mod access;
mod admin;
mod amqp;
mod bench;
mod bridge;
mod cluster;
pub mod harness;

mod crash;
mod crossing;
mod history;
mod limits;
mod mqtt;
mod native;
mod reports;
mod rocketmq;
mod serve;
mod settings;
mod storage;
mod tls;
