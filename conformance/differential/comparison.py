"""Plays a sequence to both brokers, finds where they differ, and cuts the sequence down."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field
from itertools import chain

from .player import QUEUES, ChannelState, Outcome, Player
from .steps import is_comparable, parts_ways
from .wire import Address, Command

# RabbitMQ's queues work behind its replies, so it is given these pauses to come to agree.
PAUSES_S = [0, 0.002, 0.01, 0.05, 0.2]
# A difference counts if it shows so often in a row, with this pause after every step.
REPEATS = 3
SLOW_PAUSE_S = 0.02


@dataclass
class Difference:
    """Steps, the last of which has two outcomes."""

    steps: list[Command]
    braidmq: Outcome
    rabbitmq: Outcome

    def places(self) -> list[str]:
        keys = self.braidmq.keys() | self.rabbitmq.keys()
        return sorted(key for key in keys if self.braidmq.get(key) != self.rabbitmq.get(key))


@dataclass
class Brokers:
    braidmq: Address
    rabbitmq: Address
    # How often the two gave each method alike.
    agreed: Counter[str] = field(default_factory=Counter)

    def compare(
        self, steps: Callable[[dict[int, ChannelState]], Iterable[Command]], pause_s: float = 0
    ) -> Difference | None:
        played = []
        with closing(Player(self.braidmq)) as ours, closing(Player(self.rabbitmq)) as theirs:
            for step in steps(ours.states):
                if not is_comparable(step, ours.states):
                    continue
                played.append(step)
                state = copy(ours.states[step.channel])
                ours.play(step)
                theirs.play(step)
                if parts_ways(step, state, ours.outcome, theirs.outcome):
                    break
                for further_s in PAUSES_S:
                    time.sleep(pause_s + further_s)
                    if ours.observe() == theirs.observe():
                        break
                else:
                    return Difference(played, ours.outcome, theirs.outcome)
                self.count(ours.outcome)
        return None

    def count(self, outcome: Outcome) -> None:
        for line in chain(*(lines for place, lines in outcome.items() if place not in QUEUES)):
            self.agreed["dead letters" if "x-death" in line else line.split()[0]] += 1

    def replay(self, steps: list[Command], pause_s: float = 0) -> Difference | None:
        return self.compare(lambda _: steps, pause_s)

    def is_steady(self, difference: Difference) -> bool:
        """Whether it is more than a race, such as that of two queues' dead letters to a third."""
        replays = (self.replay(difference.steps, SLOW_PAUSE_S) for _ in range(REPEATS))
        return all(replay == difference for replay in replays)

    def shorten(self, difference: Difference) -> Difference:
        """Leaves out ever shorter runs of steps, as long as the last step differs in like way."""
        shortest, run = difference, len(difference.steps)
        while run := run // 2:
            for end in range(len(shortest.steps) - 1, 0, -run):
                steps = shortest.steps[: max(end - run, 0)] + shortest.steps[end:]
                found = self.replay(steps)
                if found and found.steps == steps and found.places() == difference.places():
                    shortest = found
        return shortest if self.is_steady(shortest) else difference
