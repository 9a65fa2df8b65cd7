"""Runs other people's clients and test suites, each against a fresh broker."""

import argparse
import os
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import amqp, mqtt, peers, rocketmq, sources, verdict
from .brokers import BrokerError
from .running import ROOT, Result, Run, SuiteError


@dataclass(frozen=True)
class Suite:
    protocol: str
    run: Callable[[Run], list[Result]]
    source: sources.Source | rocketmq.NodePackages | peers.Programs | None


# The longest come first, so that suites run side by side end together.
SUITES = {
    "aio-pika": Suite("amqp", amqp.aio_pika, sources.AIO_PIKA),
    "bridges": Suite("all", peers.bridges, peers.Programs()),
    "paho": Suite("mqtt", mqtt.paho, sources.PAHO),
    "rocketmq": Suite("native", rocketmq.on_one_node, rocketmq.NodePackages()),
    "rocketmq-cluster": Suite("native", rocketmq.on_cluster, rocketmq.NodePackages()),
    "pika": Suite("amqp", amqp.pika, sources.PIKA),
    "mosquitto-scripts": Suite("mqtt", mqtt.mosquitto_scripts, sources.MOSQUITTO),
    "amqpstorm": Suite("http", amqp.amqpstorm, sources.AMQPSTORM),
    "kombu": Suite("amqp", amqp.kombu, sources.KOMBU),
    "celery": Suite("amqp", amqp.celery, None),
    "mosquitto-sequences": Suite("mqtt", mqtt.mosquitto_sequences, sources.MOSQUITTO),
    "py-amqp": Suite("amqp", amqp.py_amqp, sources.PY_AMQP),
    "browser": Suite("mqtt-ws", mqtt.browser, sources.MQTT_JS),
    "harness": Suite("none", lambda run: run.pytest(ROOT / "checks", "test_harness.py"), None),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conformance/run", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--ci", action="store_true", help="a fixed subset, with a second try for each suite")
    add("--jobs", type=int, default=2, metavar="N", help="suites at once (default: 2)")
    add("--download", action="store_true", help="download the suites, and run nothing")
    add = parser.add_mutually_exclusive_group().add_argument
    binary = ROOT.parent / "target/debug/braidmq"
    add("--binary", type=Path, default=binary, help="default: target/debug/braidmq")
    add("--mosquitto", type=Path, metavar="PROGRAM", help="count Mosquitto's passes instead")
    add("--rabbitmq", type=int, metavar="PORT", help="count those of a RabbitMQ on 127.0.0.1")
    arguments = parser.parse_args()

    peer = "mqtt" if arguments.mosquitto else "amqp" if arguments.rabbitmq else None
    offered = [name for name, suite in SUITES.items() if peer in (None, suite.protocol)]
    for name in set(arguments.suites) - set(offered):
        parser.error(f"no suite {name!r} for this broker: choose from {', '.join(offered)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    program = arguments.mosquitto or arguments.binary
    if not (program.is_file() or arguments.rabbitmq or arguments.download):
        parser.error(f"{program} does not exist; `cargo build` makes BraidMQ's binary")
    arguments.suites = list(dict.fromkeys(arguments.suites)) or offered
    arguments.is_peer = peer is not None
    return arguments


def run_suite(name: str, arguments: argparse.Namespace) -> bool:
    """Prints the suite's counts and complaints, and says whether it is as expected."""
    folder = sources.DOWNLOADS / "runs" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    began = time.monotonic()
    try:
        results = SUITES[name].run(Run(folder, arguments.ci))
        expected = {} if arguments.is_peer else verdict.expected_failures(name)
        complaints = verdict.complaints(results, expected, is_whole=not arguments.ci)
    except (BrokerError, SuiteError) as error:
        results, complaints = [], [str(error)]
    count = Counter(result.outcome for result in results)
    lines = [
        f"{name:20} {count['passed']:5} passed {count['failed']:4} failed "
        f"{count['skipped']:3} skipped {time.monotonic() - began:4.0f} s  "
        + (f"NOT AS EXPECTED, see {folder}" if complaints else "as expected")
    ]
    lines += [textwrap.indent(complaint, "    ") for complaint in complaints]
    print("\n".join(lines), flush=True)
    return not complaints


def main() -> int:
    arguments = parse_arguments()
    for name in arguments.suites:
        if source := SUITES[name].source:
            source.fetch()
    if arguments.download:
        return 0
    os.environ["BRAIDMQ"] = str(arguments.binary.resolve())
    os.environ["MOSQUITTO"] = str(arguments.mosquitto.resolve()) if arguments.mosquitto else ""
    os.environ["RABBITMQ_PORT"] = str(arguments.rabbitmq or "")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda name: run_suite(name, arguments), arguments.suites))
    failed = [name for name, is_good in zip(arguments.suites, verdicts, strict=True) if not is_good]
    if arguments.ci and failed:
        # Many of the tests wait only a second or two, which a busy machine can miss.
        print(f"Once more, one at a time: {', '.join(failed)}", flush=True)
        failed = [name for name in failed if not run_suite(name, arguments)]
    return 1 if failed else 0


sys.exit(main())
