"""No acknowledged message goes missing or out of order, whatever befalls the link or the bridge."""

import itertools

import pytest
from clients import wait_until
from harness.relay import Relay

BATCH = 100
BACKLOG = 1000
# Smaller than a batch, so that a fault finds messages both under way and waiting.
WINDOW = 64


class Flow:
    """Numbered messages from one broker to another. `sent` has those that were acknowledged."""

    def __init__(self, source, destination, name):
        self.source, self.destination, self.name = source, destination, name
        self.sent = []

    def send(self, count):
        bodies = [b"%d" % number for number in range(len(self.sent), len(self.sent) + count)]
        self.source.publish(f"{self.name}/data", bodies)
        self.sent += bodies

    def check(self):
        """A message may come again, but its first copy has its place."""
        taken = self.destination.take(self.name, last=self.sent[-1])
        assert list(dict.fromkeys(message.body for message in taken)) == self.sent


def is_idle(status):
    return status["state"] == "running" and status["out"]["lag"] == status["in"]["lag"] == 0


def survive_outages(bridge, relay, flows):
    def send(count):
        for flow in flows:
            flow.send(count)

    bridge.wait_until_running()
    send(BATCH)
    # Losing one way swallows the messages of one flow, and the acknowledgements of the other.
    for way, is_killed in itertools.product(("out", "back"), (False, True)):
        bridge.wait_for(is_idle)
        relay.lose(way)
        send(BATCH)
        wait_until(lambda: relay.lost_bytes)
        if is_killed:
            bridge.broker.process.kill()
        relay.cut()
        if is_killed:
            bridge.broker.crash()
        bridge.wait_for(lambda status: status["state"] == "connecting" and status["last_error"])
        send(BATCH)
        assert bridge.status()["out"]["lag"] >= 2 * BATCH
        relay.mend()

    # Then a kill with the link intact, while two backlogs cross at full speed.
    bridge.wait_for(is_idle)
    relay.cut()
    send(BACKLOG)
    before = bridge.status()["out"]["forwarded"]
    relay.mend()
    bridge.wait_for(lambda status: status["out"]["forwarded"] > before)
    bridge.broker.crash()
    send(1)

    for flow in flows:
        flow.check()
    bridge.wait_for(is_idle)


@pytest.mark.parametrize(
    "far",
    [
        "rabbitmq:amqp",
        "mosquitto:mqtt",
        "mosquitto:mqtt-3",
        "rumqttd:mqtt",
        "rumqttd:mqtt-3",
        "braidmq:amqp",
        "braidmq:mqtt",
    ],
    indirect=True,
)
def test_subjects_cross_both_ways_through_cuts_and_kills(far, here, bridge, name):
    up, down = f"{name}-up", f"{name}-down"
    far.side.keep(up)
    here.keep(down)
    with Relay(far.port) as relay:
        ways = {"out": {"subjects": [f"{up}/#"]}, "in": {"subjects": [f"{down}/#"]}}
        bridge.put(far.definition(relay.port) | ways | {"window": WINDOW})
        flows = [Flow(here, far.side, up), Flow(far.side, here, down)]
        survive_outages(bridge, relay, flows)


@pytest.mark.parametrize("far", ["rabbitmq:amqp"], indirect=True)
def test_quorum_queues_cross_both_ways_through_cuts_and_kills(far, here, bridge, name):
    up, down = f"{name}-up", f"{name}-down"
    for side, queue in itertools.product((here, far.side), (up, down)):
        side.keep(queue, kind="quorum")
    with Relay(far.port) as relay:
        ways = {"out": {"queue": up, "to_queue": up}, "in": {"queue": down, "to_queue": down}}
        bridge.put(far.definition(relay.port) | ways | {"window": WINDOW})
        flows = [Flow(here, far.side, up), Flow(far.side, here, down)]
        survive_outages(bridge, relay, flows)
