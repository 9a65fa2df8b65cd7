#!/usr/bin/env python3
"""Loads BraidMQ and running peers in many shapes, and prints a table with the worst gap first.

Start the peers yourself, pinned to the broker's cores. BraidMQ is started anew for each shape.
"""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

PROTOCOLS = ("mqtt", "amqp", "native")
PAIRS = "--topics 8 --publishers 8 --subscribers 8"
DELAYED = f"{PAIRS} --delay 100ms --mqtt-version 5"
BOTH = ("mqtt", "amqp")


@dataclass(frozen=True)
class Shape:
    name: str
    options: str
    publish: str
    consume: str
    # Whether a peer can do the same, with AMQP in place of the native protocol.
    is_common: bool = True


def alike(name: str, options: str, protocols: tuple[str, ...] = PROTOCOLS) -> list[Shape]:
    return [Shape(name, options, protocol, protocol) for protocol in protocols]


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
    *alike("wildcards", "--wildcards --topics 1000 --publishers 8 --subscribers 8", BOTH),
    *alike("QoS 0", f"{PAIRS} --qos 0", BOTH),
    *alike("QoS 2", f"{PAIRS} --qos 2", ("mqtt",)),
    *alike("transactions of 10", f"{PAIRS} --transaction 10", ("amqp", "native")),
    *(Shape("delayed", DELAYED, each, each, False) for each in PROTOCOLS),
    Shape("SQL filter", "--filter sql --matching 50", "native", "native", False),
]


@contextlib.contextmanager
def braidmq(given: argparse.Namespace) -> Iterator[dict[str, str]]:
    """Runs a new broker, and gives its addresses by protocol."""
    with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
        command = ["taskset", "-c", given.broker_cores, given.binary, "serve", "--log-level=warn"]
        command += [f"--{name}=127.0.0.1:0" for name in (*PROTOCOLS, "http")]
        command += ["--data-dir", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
            assert broker.stdout
            addresses = {}
            while " listening on " in (line := broker.stdout.readline()):
                name, address = line.strip().split(" listening on ")
                addresses[name] = address
            try:
                yield addresses
            finally:
                broker.kill()


def rate(given: argparse.Namespace, shape: Shape, addresses: dict[str, str]) -> int | None:
    """Deliveries a second, or None if the broker lacks a protocol, fails or loses a message."""
    ends = [each if each in addresses else "amqp" for each in (shape.publish, shape.consume)]
    if any(each not in addresses for each in ends):
        return None
    options = ["--in", ends[0], "--out", ends[1], "--persistent", *shape.options.split()]
    options += [f"--{each}={addresses[each]}" for each in set(ends)]
    if "amqp" in ends and "--qos 0" not in shape.options:
        options += ["--queue-type", "quorum"]
    if "--mqtt-version" not in options:
        options += ["--mqtt-version", "3.1.1"]
    command = ["taskset", "-c", given.load_cores, given.binary, "bench", "--json", *options]
    command += ["--duration", given.duration, "--timeout", "3s"]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=given.limit)
    except subprocess.SubprocessError:
        return None
    return round(json.loads(done.stdout)["delivered"]["per_second"])


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the shapes whose names hold one")
    parser.add_argument("--binary", default="target/release/braidmq")
    parser.add_argument("--scratch", help="where BraidMQ's data folders are made")
    for protocol in BOTH:
        parser.add_argument(f"--{protocol}", action="append", default=[], metavar="PEER=HOST:PORT")
    parser.add_argument("--duration", default="2s", help="how long each run publishes")
    parser.add_argument("--limit", type=float, default=30, help="the most seconds for one run")
    parser.add_argument("--broker-cores", default="0")
    parser.add_argument("--load-cores", default="1")
    return parser.parse_args()


def main() -> int:
    given = arguments()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peers: dict[str, dict[str, str]] = {}
    for protocol in BOTH:
        for peer, _, address in (text.partition("=") for text in getattr(given, protocol)):
            peers.setdefault(peer, {})[protocol] = address

    rows, has_failed = [], False
    for shape in SHAPES:
        name = f"{shape.publish} to {shape.consume}, {shape.name}"
        if given.words and not any(word in name for word in given.words):
            continue
        with braidmq(given) as addresses:
            ours = rate(given, shape, addresses) or 0
        has_failed |= ours == 0
        rivals = peers.items() if shape.is_common else ()
        rates = [(rate(given, shape, theirs) or 0, peer) for peer, theirs in rivals]
        best, peer = max(rates, default=(0, ""))
        beside = f"{best:,} | {peer} | {ours / best:.2f}" if best else "| |"
        rows.append((ours / best if best else float("inf"), f"| {name} | {ours:,} | {beside} |"))
        print(rows[-1][1], file=sys.stderr)

    print("\n| Shape | BraidMQ | Fastest peer | | Ratio |\n|---|--:|--:|---|--:|")
    print("\n".join(row for _, row in sorted(rows)))
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
