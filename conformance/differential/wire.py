"""An AMQP connection that sends any method at any time, and keeps all that comes back.

It uses pika's codec alone, because pika's connections refuse to make most mistakes.
"""

import socket
from dataclasses import dataclass
from typing import Any

from pika import frame, spec

PATIENCE_S = 30

Address = tuple[str, int]

Basic = spec.Basic
UNASKED = (Basic.Deliver, Basic.Return, Basic.Cancel, Basic.Ack, Basic.Nack)


@dataclass
class Command:
    """A method on a channel, with its content if it has any."""

    channel: int
    method: Any
    properties: Any = None
    body: bytes = b""

    def encode(self) -> bytes:
        frames = [frame.Method(self.channel, self.method)]
        if self.properties is not None:
            frames.append(frame.Header(self.channel, len(self.body), self.properties))
        if self.body:
            frames.append(frame.Body(self.channel, self.body))
        return b"".join(each.marshal() for each in frames)


class Connection:
    """A connection as `guest`. A channel is opened when it is first used, and after an error."""

    def __init__(self, address: Address) -> None:
        self.socket = socket.create_connection(address, PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = b""
        self.channels: set[int] = set()
        self.received: list[Command] = []
        self.is_open = True
        self.socket.sendall(frame.ProtocolHeader().marshal())
        self.read_command()
        client = {"capabilities": {"consumer_cancel_notify": True}}
        tune = self.call(0, spec.Connection.StartOk(client, response="\0guest\0guest")).method
        self.send(Command(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0)))
        self.call(0, spec.Connection.Open())

    def send(self, command: Command) -> None:
        if command.channel and command.channel not in self.channels:
            self.channels.add(command.channel)
            self.call(command.channel, spec.Channel.Open())
        self.socket.sendall(command.encode())

    def call(self, channel: int, method: Any) -> Command:
        """Returns the method's answer, or the error that comes in its place."""
        self.send(Command(channel, method))
        answer = self.read_answer(channel)
        if isinstance(method, spec.Channel.Close):
            self.channels.discard(channel)
        return answer

    def flush(self, channel: int) -> None:
        """Reads what the broker has for an open channel so far."""
        if self.is_open and channel in self.channels:
            answer = self.call(channel, spec.Channel.Flow(active=True))
            if not isinstance(answer.method, spec.Channel.FlowOk):
                self.received.append(answer)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.send(Command(0, spec.Connection.Close(200, "OK", 0, 0)))
            while not isinstance(self.read_command().method, spec.Connection.CloseOk):
                pass
        self.socket.close()

    def read_answer(self, channel: int) -> Command:
        while True:
            command = self.read_command()
            method, is_ours = command.method, command.channel == channel
            if isinstance(method, spec.Connection.Close):
                self.send(Command(0, spec.Connection.CloseOk()))
                self.is_open = False
                return command
            if isinstance(method, spec.Channel.Close):
                self.send(Command(command.channel, spec.Channel.CloseOk()))
                self.channels.discard(command.channel)
                if is_ours:
                    return command
            elif is_ours and not isinstance(method, UNASKED):
                return command
            self.received.append(command)

    def read_command(self) -> Command:
        first = self.read_frame()
        command = Command(first.channel_number, first.method)
        if spec.has_content(first.method.INDEX):
            header = self.read_frame()
            command.properties = header.properties
            while len(command.body) < header.body_size:
                command.body += self.read_frame().fragment
        return command

    def read_frame(self) -> Any:
        while True:
            length, decoded = frame.decode_frame(self.input)
            if decoded:
                self.input = self.input[length:]
                return decoded
            if not (data := self.socket.recv(1 << 16)):
                raise ConnectionError("the broker closed the socket")
            self.input += data
