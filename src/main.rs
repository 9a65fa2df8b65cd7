//! The `braidmq` command.

fn main() {}
