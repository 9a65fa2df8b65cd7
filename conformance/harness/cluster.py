"""Three nodes of BraidMQ on free loopback ports."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

from .brokers import Broker, reserve_port


class Cluster:
    """A cluster that serves. No node does before the others have started, so all start at once."""

    def __init__(self, protocol: str) -> None:
        with ExitStack() as started:
            held = [started.enter_context(reserve_port()) for _ in range(3)]
            addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in held]
            shared = [f"--peers={','.join(addresses)}", f"--cluster-secret={secrets.token_hex()}"]
            with ThreadPoolExecutor() as pool:
                starting = [
                    pool.submit(Broker, protocol, f"--cluster={own}", *shared) for own in addresses
                ]
            for node in starting:
                if not node.exception():
                    started.enter_context(node.result())
            self.nodes = [node.result() for node in starting]
            self.started = started.pop_all()

    def crash(self) -> None:
        """Kills every node, and starts it again with its data and on its ports."""
        for node in self.nodes:
            assert node.process
            node.process.kill()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.crash, self.nodes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.started.close()
