//! BraidMQ's native gRPC protocol.
