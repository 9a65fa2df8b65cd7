"""Plays steps to one broker, and writes down what a client can see of the outcome."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pika import spec

from .wire import Address, Command, Connection

QUEUES = ["differential.a", "differential.b", "differential.c"]
EXCHANGES = ["differential.x", "differential.y", "differential.z"]

# The last channel is on a second connection, which the first one's exclusive queues lock out.
CHANNELS = [1, 2, 3]
OBSERVER = 9

# What a step led to, in order, for each channel and each queue.
Outcome = dict[str, list[str]]


@dataclass
class ChannelState:
    """What the next step needs to know of a channel."""

    is_consuming: bool = False
    is_transactional: bool = False
    has_global_prefetch: bool = False
    has_taken: bool = False
    staged: int = 0
    unsettled: list[int] = field(default_factory=list)


class Player:
    """Starts with none of the test's queues and exchanges, and leaves none behind."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.connections = [Connection(address), Connection(address)]
        self.states: dict[int, ChannelState] = defaultdict(ChannelState)
        self.outcome: Outcome = {}
        self.delete_everything()

    def close(self) -> None:
        self.connections[1].close()
        self.delete_everything()
        self.connections[0].close()

    def delete_everything(self) -> None:
        for queue in QUEUES:
            self.connection(OBSERVER).call(OBSERVER, spec.Queue.Delete(queue=queue))
        for exchange in EXCHANGES:
            self.connection(OBSERVER).call(OBSERVER, spec.Exchange.Delete(exchange=exchange))

    def connection(self, channel: int) -> Connection:
        index = int(channel == CHANNELS[-1])
        if not self.connections[index].is_open:
            self.connections[index].close()
            self.connections[index] = Connection(self.address)
        return self.connections[index]

    def play(self, step: Command) -> None:
        self.outcome = {}
        connection = self.connection(step.channel)
        if isinstance(step.method, spec.Connection.Close):
            connection.close()
        elif step.method.synchronous:
            connection.received.append(connection.call(step.channel, step.method))
        else:
            connection.send(step)
            connection.flush(step.channel)
        self.take_received()
        state = self.states[step.channel]
        state.has_global_prefetch |= getattr(step.method, "global_qos", False)
        state.staged += state.is_transactional and not step.method.synchronous
        if tag := getattr(step.method, "delivery_tag", None):
            multiple = getattr(step.method, "multiple", False)
            state.unsettled = [
                it for it in state.unsettled if it > tag or it < tag and not multiple
            ]

    def observe(self) -> Outcome:
        """All that the latest step has led to so far."""
        for queue in QUEUES:
            probe = spec.Queue.Declare(queue=queue, passive=True)
            self.outcome[queue] = [describe(self.connection(OBSERVER).call(OBSERVER, probe))]
        for channel in CHANNELS:
            self.connection(channel).flush(channel)
            self.take_received()
        return {key: list(lines) for key, lines in self.outcome.items()}

    def take_received(self) -> None:
        for connection in self.connections:
            for command in connection.received:
                # The answer to a step and the deliveries that the step causes may race.
                kind = "deliveries" if isinstance(command.method, spec.Basic.Deliver) else "replies"
                key = f"channel {command.channel} {kind}"
                self.outcome.setdefault(key, []).append(describe(command))
                self.note(command)
            connection.received.clear()
        for channel in CHANNELS:
            connection = self.connections[channel == CHANNELS[-1]]
            if not connection.is_open or channel not in connection.channels:
                self.states.pop(channel, None)

    def note(self, command: Command) -> None:
        state = self.states[command.channel]
        match command.method:
            case spec.Basic.Deliver() | spec.Basic.GetOk():
                state.unsettled.append(command.method.delivery_tag)
                state.has_taken = True
            case spec.Basic.ConsumeOk():
                state.is_consuming = True
            case spec.Basic.CancelOk() | spec.Basic.Cancel():
                state.is_consuming = False
            case spec.Tx.SelectOk():
                state.is_transactional = True
            case spec.Tx.CommitOk() | spec.Tx.RollbackOk():
                state.staged = 0
            case spec.Basic.RecoverOk():
                state.unsettled.clear()


def describe(command: Command) -> str:
    """One line with all that two brokers must agree on."""
    fields = dict(vars(command.method))
    if "reply_text" in fields:
        fields["reply_text"] = fields["reply_text"].partition(" - ")[0]
    if isinstance(command.method, spec.Basic.Ack | spec.Basic.Nack):
        fields = {"delivery_tag": fields["delivery_tag"]}
    if command.properties is not None:
        fields |= vars(command.properties) | {"body": command.body}
    shown = (f"{name}={plain(value)!r}" for name, value in fields.items() if value is not None)
    return " ".join([command.method.NAME, *(it for it in shown if not it.startswith("_"))])


def plain(value: Any) -> Any:
    """A field without what may differ: the order of a table, and a reading of the clock."""
    match value:
        case dict():
            return {name: plain(value[name]) for name in sorted(value)}
        case list():
            return [plain(item) for item in value]
        case datetime():
            return "a time"
    return value
