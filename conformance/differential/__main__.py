"""Sends the same random AMQP methods to BraidMQ and RabbitMQ, and compares all that comes back.

It logs in as guest, and makes and deletes queues and exchanges named `differential.*`.
"""

import argparse
import ipaddress
import random
import sys
from functools import partial

from .comparison import Brokers, Difference
from .steps import Steps
from .wire import Address, Command


def loopback(text: str) -> Address:
    host, _, port = text.rpartition(":")
    try:
        address = ipaddress.ip_address(host.strip("[]"))
        if address.is_loopback and 0 < int(port) < 1 << 16:
            return str(address), int(port)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is no loopback address such as 127.0.0.1:5672")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conformance/run differential", description=__doc__)
    add = parser.add_argument
    add("braidmq", type=loopback, help="BraidMQ's AMQP address")
    add("rabbitmq", type=loopback, help="RabbitMQ's")
    add("--seed", type=int, default=random.randrange(10**9), help="the first sequence's seed")
    add("--sequences", type=int, default=100, metavar="N", help="default: 100")
    add("--steps", type=int, default=40, metavar="N", help="in each sequence (default: 40)")
    add("--whole", action="store_true", help="do not shorten a sequence that differs")
    return parser.parse_args()


def spell(step: Command) -> str:
    fields = {name: value for name, value in vars(step.method).items() if value}
    if step.properties is not None:
        fields |= {
            name: value for name, value in vars(step.properties).items() if value is not None
        }
        fields["body"] = step.body
    shown = (f"{name}={value!r}" for name, value in fields.items())
    return " ".join([f"channel {step.channel}:", step.method.NAME, *shown])


def report(seed: int, difference: Difference) -> None:
    print(f"\nSeed {seed} differs after these steps:")
    for step in difference.steps:
        print(f"  {spell(step)}")
    for key in difference.places():
        print(f"{key}:")
        for name, outcome in ("BraidMQ ", difference.braidmq), ("RabbitMQ", difference.rabbitmq):
            for line in outcome.get(key, ["nothing"]):
                print(f"  {name} {line}", flush=True)


def main() -> int:
    arguments = parse_arguments()
    brokers = Brokers(arguments.braidmq, arguments.rabbitmq)
    print(f"Starting at seed {arguments.seed}.", flush=True)
    differing = unsteady = 0
    for seed in range(arguments.seed, arguments.seed + arguments.sequences):
        try:
            difference = brokers.compare(partial(Steps(seed).sequence, arguments.steps))
            if difference and brokers.is_steady(difference):
                differing += 1
                report(seed, difference if arguments.whole else brokers.shorten(difference))
            elif difference:
                unsteady += 1
                print(f"Seed {seed} differed, but not alike on each replay.", flush=True)
        except OSError as error:
            print(f"Seed {seed} was cut short: {error}", file=sys.stderr)
            return 2
    counts = (f"{count} {name}" for name, count in brokers.agreed.most_common())
    print(f"\nThe brokers agreed on {', '.join(counts)}.")
    print(f"Of {arguments.sequences} sequences, {differing} differ and {unsteady} raced.")
    return 1 if differing else 0


sys.exit(main())
