"""Compares BraidMQ with RabbitMQ on random sequences of AMQP methods."""
