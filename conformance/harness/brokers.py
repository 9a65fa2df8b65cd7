"""The broker under test, on free loopback ports: BraidMQ, or a peer for comparison.

The environment names it, so that a suite's own fixtures can start it too.
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

PATIENCE_S = 60


class BrokerError(Exception):
    """The broker did not start, or did not end well."""


def reserve_port() -> socket.socket:
    """The system hands this port to nobody else while it is held, but a broker may bind it."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


class Broker:
    """A started broker. `ports` has its listeners by the names of BraidMQ's flags."""

    def __init__(self, protocol: str, *flags: str) -> None:
        self.flags = flags
        self.ports: dict[str, int] = {}
        self.reserved = ExitStack()
        self.process: subprocess.Popen[bytes] | None = None
        self.folder = tempfile.TemporaryDirectory(prefix="braidmq-conformance-")
        self.log = Path(self.folder.name, "log")
        try:
            if protocol == "amqp" and (port := os.environ.get("RABBITMQ_PORT")):
                self.ports["amqp"] = int(port)
            elif protocol == "mqtt" and (program := os.environ.get("MOSQUITTO")):
                self.reserve("mqtt")
                self.spawn(program, "-p", str(self.ports["mqtt"]))
                self.wait_for(" running\n")
            else:
                self.reserve(*{"mqtt", "amqp", "native", "http", protocol})
                self.start_braidmq()
        except BaseException:
            if self.process:
                self.process.kill()
            raise

    def reserve(self, *listeners: str) -> None:
        """Their ports stay the broker's until it is stopped, also through a crash."""
        for name in listeners:
            self.ports[name] = self.reserved.enter_context(reserve_port()).getsockname()[1]

    def start_braidmq(self) -> None:
        flags = [f"--{name}=127.0.0.1:{port}" for name, port in self.ports.items()]
        flags += self.flags
        if "mqtt-ws" in self.ports:
            flags.append("--mqtt-ws-origin=http://127.0.0.1:*")
        self.spawn(os.environ["BRAIDMQ"], "serve", f"--data-dir={self.folder.name}/data", *flags)
        self.wait_for("\nready\n")

    def crash(self) -> None:
        """Kills BraidMQ, and starts it again with its data and on its ports."""
        assert self.process
        self.process.kill()
        self.process.wait()
        self.start_braidmq()

    def spawn(self, *command: str) -> None:
        with self.log.open("ab") as log:
            self.logged_before = log.tell()
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while text not in (log := self.log.read_bytes()[self.logged_before :].decode()):
            if not self.process or self.process.poll() is not None or time.monotonic() > deadline:
                raise BrokerError(f"the broker did not start:\n{log}")
            time.sleep(0.01)

    def administer(self, command: str) -> None:
        """Runs one of BraidMQ's commands against it, with `guest` as any password."""
        subprocess.run(
            [os.environ["BRAIDMQ"], *command.split(), f"--http=127.0.0.1:{self.ports['http']}"],
            input=b"guest",
            env=os.environ | {"BRAIDMQ_PASSWORD": "guest"},
            check=True,
        )

    def make_guest_an_administrator(self) -> None:
        """That ends open mode, as the first user that a test adds would."""
        self.administer("users set guest --tags administrator --password-stdin")
        self.administer("permissions set guest .* .* .* --user guest")

    def stop(self) -> str:
        """Ends the broker, checks that it was well to the last, and returns its log."""
        status = 0
        if self.process:
            self.process.terminate()
            try:
                status = self.process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                self.process.kill()
                status = self.process.wait()
        log = self.log.read_text(errors="replace") if self.process else ""
        self.folder.cleanup()
        self.reserved.close()
        if status or "panicked at" in log:
            raise BrokerError(f"the broker ended with status {status}:\n{log[-4000:]}")
        return log

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
