"""The native protocol from Python, on stubs that are generated from the schema.

    python -m grpc_tools.protoc -I protocols/native/proto --python_out=. --grpc_python_out=. \\
        protocols/native/proto/braidmq/v1/*.proto
    PYTHONPATH=. python examples/invoices.py [NATIVE_PORT]
"""

import queue
import sys

import grpc
from braidmq.v1 import admin_pb2, admin_pb2_grpc, messaging_pb2, messaging_pb2_grpc, types_pb2

port = int(sys.argv[1]) if len(sys.argv) > 1 else 8081
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
messaging = messaging_pb2_grpc.MessagingStub(channel)

# One batch on a produce stream. A receipt means that its message is on disk.
invoices = [
    types_pb2.Message(
        topic="invoices",
        body=f"invoice for {total}".encode(),
        properties=[types_pb2.Property(name="total", integer=total)],
    )
    for total in (40, 2500, 90)
]
responses = messaging.Produce(iter([messaging_pb2.ProduceRequest(messages=invoices)]))
print(f"stored {sum(len(response.receipts) for response in responses)} invoices")

# A consume stream joins a group, and then carries the acknowledgements.
large = types_pb2.Filter(sql="total > 1000")
join = messaging_pb2.Join(topic="invoices", group="audit", filter=large)
requests: queue.SimpleQueue[object] = queue.SimpleQueue()
requests.put(messaging_pb2.ConsumeRequest(join=join))
for response in messaging.Consume(iter(requests.get, None)):
    for delivery in response.deliveries:
        print(f"auditing {delivery.message.body.decode()}")
        done = messaging_pb2.Leases(first=delivery.lease)
        requests.put(messaging_pb2.ConsumeRequest(acknowledge=[done], barrier=1))
    if response.barrier:  # The acknowledgement is on disk, so end the stream.
        requests.put(None)

name = admin_pb2.GroupName(topic="invoices", group="audit")
print(f"{admin_pb2_grpc.AdminStub(channel).GetGroup(name).lag} left to audit")
