"""An AMQP consumer of what MQTT devices publish.

    python examples/read_sensors.py [AMQP_PORT]
    mosquitto_pub -q 1 -i kitchen-probe -t sensors/kitchen/temperature -m 21.5
"""

import sys

import pika

port = int(sys.argv[1]) if len(sys.argv) > 1 else 5672
channel = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port)).channel()

# MQTT topics are the routing keys of `amq.topic`, with dots for slashes.
channel.queue_declare("readings", durable=True)
channel.queue_bind("readings", "amq.topic", "sensors.#")
print("waiting for readings", flush=True)

for delivery, properties, body in channel.consume("readings"):
    device = (properties.headers or {}).get("x-mqtt-client-id")
    print(f"{device}: {delivery.routing_key} = {body.decode(errors='replace')}", flush=True)
    channel.basic_ack(delivery.delivery_tag)
