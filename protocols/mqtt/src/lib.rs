//! BraidMQ's MQTT front-end.
