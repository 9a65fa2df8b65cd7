"""A link to a broker that a test can break or slow down."""

import contextlib
import socket
import threading
import time
from typing import Self


class Relay:
    """Passes each connection to its `port` on to a port of loopback."""

    def __init__(self, target: int, delay_s: float = 0) -> None:
        self.target = target
        self.delay_s = delay_s
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.lock = threading.Lock()
        self.sockets: list[socket.socket] = []
        self.is_cut = False
        self.is_losing = {"out": False, "back": False}
        self.lost_bytes = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def lose(self, way: str) -> None:
        """From now on swallows what goes `out` to the target, or what comes `back`."""
        self.lost_bytes = 0
        self.is_losing[way] = True

    def cut(self) -> None:
        """Ends all connections, and each new one until `mend`."""
        with self.lock:
            self.is_cut = True
            end(*self.sockets)
            self.sockets.clear()

    def mend(self) -> None:
        with self.lock:
            self.is_cut = False
            self.is_losing = dict.fromkeys(self.is_losing, False)

    def accept(self) -> None:
        with contextlib.suppress(OSError), self.listener:
            while True:
                self.join(self.listener.accept()[0])

    def join(self, near: socket.socket) -> None:
        with self.lock:
            if self.is_cut:
                return near.close()
            far = socket.create_connection(("127.0.0.1", self.target))
            self.sockets += near, far
            # A connection that has lost bytes stays that way, whatever later ones do.
            for way, source, sink in ("out", near, far), ("back", far, near):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = (way, self.is_losing, source, sink)
                threading.Thread(target=self.copy, args=arguments, daemon=True).start()

    def copy(
        self, way: str, is_losing: dict[str, bool], source: socket.socket, sink: socket.socket
    ) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if is_losing[way]:
                    self.lost_bytes += len(data)
                else:
                    time.sleep(self.delay_s)
                    sink.sendall(data)
        end(source, sink)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        end(self.listener)


def end(*sockets: socket.socket) -> None:
    """Unlike closing, this wakes the threads that wait on them."""
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
