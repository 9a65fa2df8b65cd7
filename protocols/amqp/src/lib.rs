//! BraidMQ's AMQP 0-9-1 front-end.
