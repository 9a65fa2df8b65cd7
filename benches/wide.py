#!/usr/bin/env python3
"""Loads BraidMQ and running peers in many shapes, and prints a table with the worst gap first.

Start the peers yourself, pinned to the broker's cores. BraidMQ is started anew for each shape.
Each run's rate, or why it failed, goes to standard error.
"""

import argparse
import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

PROTOCOLS = ("mqtt", "amqp", "native")
PAIRS = "--topics 8 --publishers 8 --subscribers 8"
WILDCARDS = "--wildcards --publishers 8 --subscribers 8"
DELAYED = f"{PAIRS} --delay 100ms --mqtt-version 5"
BOTH = ("mqtt", "amqp")
# Each is a protocol and then a shape's condition.
PEER_OPTIONS = {
    "mqtt": "a peer's MQTT listener",
    "amqp": "a peer's AMQP listener",
    "mqtt-tls": "its MQTT listener for TLS, with the certificate of --tls-cert",
    "amqp-tls": "the same for AMQP",
    "mqtt-ws": "its WebSocket listener, followed by the path",
    "amqp-slow": "the AMQP listener of an instance that runs under --print-slow-prefix",
    "mqtt-all-cores": "the MQTT listener of an instance that is not pinned",
    "amqp-all-cores": "the same for AMQP",
}


@dataclass(frozen=True)
class Shape:
    name: str
    options: str
    publish: str
    consume: str
    # What differs from a plain connection to a pinned broker; see PEER_OPTIONS.
    condition: str = ""
    # Whether a peer can do the same, with AMQP in place of the native protocol.
    is_common: bool = True


def alike(
    name: str, options: str, protocols: tuple[str, ...] = PROTOCOLS, condition: str = ""
) -> list[Shape]:
    return [Shape(name, options, protocol, protocol, condition) for protocol in protocols]


SHAPES = [
    *(Shape("8 pairs", PAIRS, publish, consume) for publish in PROTOCOLS for consume in PROTOCOLS),
    *alike("16 B", f"{PAIRS} --size 16"),
    *alike("64 KiB", f"{PAIRS} --size 65536 --window 32 --prefetch 32"),
    *alike("1 MiB", f"{PAIRS} --size 1048576 --window 4 --prefetch 4"),
    *alike("8 properties", f"{PAIRS} --properties 8 --mqtt-version 5"),
    *alike("one in flight", "--window 1 --prefetch 1"),
    *alike("one pair, 5,000 in flight", "--window 5000 --prefetch 5000"),
    *alike("1,000 publishers", "--publishers 1000 --window 4"),
    *alike("15,000 publishers", "--publishers 15000 --window 1", ("mqtt",)),
    *alike("one to 100", "--subscribers 100 --window 200"),
    *alike("shared by 50", "--publishers 4 --subscribers 50 --shared"),
    *alike("1,000 wildcards", f"{WILDCARDS} --topics 1000", ("mqtt",)),
    # Each filter has a queue, which takes a peer long to make.
    *alike("200 wildcards", f"{WILDCARDS} --topics 200", ("amqp",)),
    *alike("QoS 0", f"{PAIRS} --qos 0 --ahead 2000", BOTH),
    *alike("QoS 2", f"{PAIRS} --qos 2", ("mqtt",)),
    *alike("transactions of 10", f"{PAIRS} --transaction 10", ("amqp", "native")),
    *(Shape("delayed", DELAYED, each, each, is_common=False) for each in PROTOCOLS),
    Shape("SQL filter", "--filter sql --matching 50", "native", "native", is_common=False),
    *alike("TLS", PAIRS, condition="-tls"),
    *alike("WebSocket", PAIRS, ("mqtt",), "-ws"),
    *alike("slow syncs", PAIRS, condition="-slow"),
    *alike("all cores", PAIRS, condition="-all-cores"),
    # These come last, since a peer may remember every topic.
    *alike("8,000 retained", f"{PAIRS} --retain --subtopics 1000", ("mqtt",)),
    *alike("a million topics", f"{PAIRS} --subtopics 125000", BOTH),
]


def slow_prefix(given: argparse.Namespace) -> list[str]:
    """What goes before a command to delay the return of each of its syncs."""
    # strace stops a thread at every system call until it has made a traced one. Each thread of a
    # glibc program begins with set_robust_list.
    calls, delay_us = "fsync,fdatasync", given.slow_ms * 1000
    tracing = ["strace", "-fqq", "--seccomp-bpf", "-o", os.devnull]
    return [*tracing, f"-etrace={calls},set_robust_list", f"-einject={calls}:delay_exit={delay_us}"]


@contextlib.contextmanager
def braidmq(given: argparse.Namespace, shape: Shape) -> Iterator[dict[str, str]]:
    """Runs a new broker, and gives its addresses by the names of PEER_OPTIONS."""
    with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
        command = [] if shape.condition == "-all-cores" else ["taskset", "-c", given.broker_cores]
        command += slow_prefix(given) if shape.condition == "-slow" else []
        command += [given.binary, "serve", "--log-level=warn", "--data-dir", folder]
        command += [f"--{name}=127.0.0.1:0" for name in (*PROTOCOLS, "http")]
        if shape.condition == "-tls":
            command += ["--tls-cert", given.tls_cert]
        if shape.condition in ("-tls", "-ws"):
            command += [f"--{shape.publish}{shape.condition}=127.0.0.1:0"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as broker:
            try:
                assert broker.stdout
                addresses: dict[str, str] = {}
                while " listening on " in (line := broker.stdout.readline()):
                    name, address = line.strip().split(" listening on ")
                    addresses[name] = address
                    addresses.setdefault(name + shape.condition, address)
                yield addresses
            finally:
                os.killpg(broker.pid, signal.SIGKILL)
                # Under strace the broker is a grandchild, and has ended once its output has.
                broker.communicate()


def rate(given: argparse.Namespace, shape: Shape, broker: str, addresses: dict[str, str]) -> int:
    """Deliveries a second, or 0 if the broker lacks a listener, fails or loses a message."""
    offered = {each: addresses.get(each + shape.condition, "") for each in PROTOCOLS}
    ends = [shape.publish, shape.consume]
    ends = ["amqp" if each == "native" and not offered[each] else each for each in ends]
    if not all(offered[each] for each in ends):
        return 0
    options = ["--in", ends[0], "--out", ends[1], "--persistent", *shape.options.split()]
    for each in set(ends):
        address, _, path = offered[each].partition("/")
        options += [f"--{each}={address}"]
        options += [f"--websocket=/{path}"] if shape.condition == "-ws" else []
    if shape.condition == "-tls":
        options += ["--tls-ca", given.tls_cert]
    if "amqp" in ends and "--qos 0" not in shape.options:
        options += ["--queue-type", "quorum"]
    if "--mqtt-version" not in options:
        options += ["--mqtt-version", "3.1.1"]
    command = ["taskset", "-c", given.load_cores, given.binary, "bench", "--json", *options]
    command += ["--duration", given.duration, "--timeout", "3s"]
    try:
        done = subprocess.run(
            command, capture_output=True, check=False, text=True, timeout=given.limit
        )
    except subprocess.TimeoutExpired:
        print(f"    {broker}: error: it took longer than --limit", file=sys.stderr)
        return 0
    per_second, notes = 0, done.stderr.splitlines()
    if done.returncode == 0:
        report = json.loads(done.stdout)
        per_second, busy = report["delivered"]["per_second"], report["tool_busy_percent"]
        notes.insert(0, f"{per_second:,}/s, with the tool {busy}% busy")
    print(f"    {broker}: {'; '.join(notes) or f'exit status {done.returncode}'}", file=sys.stderr)
    return per_second


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the shapes whose names hold one")
    parser.add_argument("--binary", default="target/release/braidmq")
    parser.add_argument("--scratch", help="where BraidMQ's data folders are made")
    for name, text in PEER_OPTIONS.items():
        parser.add_argument(
            f"--{name}", dest=name, action="append", default=[], metavar="PEER=HOST:PORT", help=text
        )
    parser.add_argument(
        "--tls-cert", help="a PEM file with a self-signed certificate for 127.0.0.1, and its key"
    )
    parser.add_argument("--slow-ms", type=int, default=5, help="what is added to a slow sync")
    parser.add_argument(
        "--print-slow-prefix", action="store_true", help="print what makes a command's syncs slow"
    )
    parser.add_argument("--duration", default="2s", help="how long each run publishes")
    parser.add_argument("--limit", type=float, default=30, help="the most seconds for one run")
    parser.add_argument("--broker-cores", default="0")
    parser.add_argument("--load-cores", default="1")
    return parser.parse_args()


def main() -> int:
    given = arguments()
    if given.print_slow_prefix:
        print(*slow_prefix(given))
        return 0
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peers: dict[str, dict[str, str]] = {}
    for option in PEER_OPTIONS:
        for peer, _, address in (text.partition("=") for text in getattr(given, option)):
            peers.setdefault(peer, {})[option] = address

    rows, has_failed = [], False
    for shape in SHAPES:
        name = f"{shape.publish} to {shape.consume}, {shape.name}"
        if given.words and not any(word in name for word in given.words):
            continue
        if shape.condition == "-tls" and not given.tls_cert:
            print(f"{name}: left out, for lack of --tls-cert", file=sys.stderr)
            continue
        print(name, file=sys.stderr)
        with braidmq(given, shape) as addresses:
            ours = rate(given, shape, "BraidMQ", addresses)
        has_failed |= ours == 0
        rivals = peers.items() if shape.is_common else ()
        rates = [(rate(given, shape, peer, theirs), peer) for peer, theirs in rivals]
        best, peer = max(rates, default=(0, ""))
        beside = f"{best:,} | {peer} | {ours / best:.2f}" if best else "| |"
        rows.append((ours / best if best else float("inf"), f"| {name} | {ours:,} | {beside} |"))

    print("\n| Shape | BraidMQ | Fastest peer | | Ratio |\n|---|--:|--:|---|--:|")
    print("\n".join(row for _, row in sorted(rows)))
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
