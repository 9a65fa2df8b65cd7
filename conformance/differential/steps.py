"""Random steps: mostly sound ones, on few names, so that they meet each other.

They keep clear of the deliberate differences that docs/amqp.md lists.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, TypeVar

from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection, Exchange, Queue, Tx

from .player import CHANNELS, EXCHANGES, QUEUES, ChannelState, Outcome
from .wire import Command

T = TypeVar("T")

HOUR_MS = 3_600_000
# The brokers drop other messages from a full queue that has priorities or consumers. So only this
# queue may drop its head, and it has neither.
DROPS_HEAD = QUEUES[-1]
KEYS = ["", "a", "b", "a.b", "a.b.c", "a..b", "a/b", *QUEUES]
PATTERNS = ["#", "#", "*", "a.*", "a.#", "#.b", "*.*", "#.#", "a.#.c", "*.#", "differential.*"]
HEADERS: dict[str, list[Any]] = {"h": [1, "1", True, None], "i": ["v", 2], "x-j": ["v"]}
BAD_QUEUE_ARGUMENTS: list[dict[str, Any]] = [
    {"x-message-ttl": -1},
    {"x-message-ttl": "5"},
    {"x-expires": 0},
    {"x-max-length": -1},
    {"x-max-priority": 256},
    {"x-overflow": "other"},
    {"x-queue-type": "other"},
    {"x-dead-letter-exchange": 1},
    {"x-dead-letter-routing-key": "a"},
    {"x-single-active-consumer": "yes"},
]


def is_comparable(step: Command, states: dict[int, ChannelState]) -> bool:
    """Whether the brokers are meant to agree on a step."""
    state = states[step.channel]
    match step.method:
        case Basic.Consume():
            # A second consumer on a channel would race the first for delivery tags.
            return not state.is_consuming
        case Basic.Qos():
            return not (state.is_consuming or state.has_taken and step.method.global_qos)
        case Basic.Get():
            return step.method.no_ack or not state.has_global_prefetch
        case Tx.Commit():
            return state.staged < 2 or not any(each.is_consuming for each in states.values())
        case method if method.NAME.startswith(("Exchange.", "Queue.")):
            return not any(each.staged for each in states.values())
    return True


def parts_ways(step: Command, state: ChannelState, ours: Outcome, theirs: Outcome) -> bool:
    """Whether a commit met a full or deleted queue, after which the brokers hold other messages."""
    replies = ours.get(f"channel {step.channel} replies", []) + theirs.get("channel 0 replies", [])
    is_refused = any(
        line.startswith((Channel.Close.NAME, Connection.Close.NAME)) for line in replies
    )
    return isinstance(step.method, Tx.Commit) and state.staged > 0 and is_refused


class Steps:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.published = 0
        # Each sequence leaves some kinds of step out and dwells on others, which takes it deeper.
        self.leanings: dict[int, int] = defaultdict(lambda: self.pick(0, 1, 1, 4))

    def sequence(self, length: int, states: dict[int, ChannelState]) -> Iterator[Command]:
        """A topology, then `length` steps. Each is chosen when `states` shows the one before."""
        for name in EXCHANGES:
            yield Command(1, self.declare_exchange(name))
        for name in QUEUES:
            yield Command(1, self.declare_queue(name))
        for _ in range(5):
            yield Command(1, self.bind())
        for _ in range(length):
            channel = self.random.choices(CHANNELS, [3, 2, 1])[0]
            yield self.step(channel, states[channel])

    def step(self, channel: int, state: ChannelState) -> Command:
        if self.chance(0.35):
            return self.publish(channel)
        choices: list[tuple[float, Callable[[], Any]]] = [
            (30 if state.unsettled else 0.5, lambda: self.settle(state)),
            (14, lambda: Basic.Get(queue=self.queue(), no_ack=self.chance(0.2))),
            (7, self.consume),
            (2, lambda: Basic.Cancel("c")),
            (4, lambda: Basic.Qos(0, self.pick(0, 1, 1, 2), global_qos=self.chance(0.2))),
            (1, lambda: Basic.Recover(requeue=self.chance(0.9))),
            (3, lambda: self.declare_queue(self.queue())),
            (2, lambda: self.declare_exchange(self.exchange())),
            (4, self.bind),
            (2, lambda: self.bind(Queue.Unbind, Exchange.Unbind)),
            (1, lambda: Queue.Purge(queue=self.queue())),
            (1, lambda: Queue.Delete(0, self.queue(), self.chance(0.4), self.chance(0.4))),
            (1, lambda: Exchange.Delete(0, self.exchange(), self.chance(0.5))),
            (2, Confirm.Select),
            (1, Tx.Select),
            (8 if state.is_transactional else 0.2, self.pick(Tx.Commit, Tx.Commit, Tx.Rollback)),
            (1.5, lambda: self.pick(Channel.Close, Channel.Close, Connection.Close)(200, "", 0, 0)),
        ]
        weights = [weight * self.leanings[kind] + 0.01 for kind, (weight, _) in enumerate(choices)]
        _, make = self.random.choices(choices, weights)[0]
        return Command(channel, make())

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def some(self, share: float, choices: dict[str, list[Any]]) -> dict[str, Any]:
        return {name: self.pick(*values) for name, values in choices.items() if self.chance(share)}

    def queue(self) -> str:
        return "amq.missing" if self.chance(0.02) else self.pick(*QUEUES)

    def exchange(self) -> str:
        return self.pick("", "amq.missing") if self.chance(0.03) else self.pick(*EXCHANGES)

    def declare_exchange(self, name: str) -> Any:
        kinds = ["direct", "fanout", "topic", "headers"]
        return Exchange.Declare(
            exchange=name,
            type="other" if self.chance(0.02) else self.pick(*kinds),
            passive=self.chance(0.03),
            durable=self.chance(0.2),
            auto_delete=self.chance(0.15),
            internal=self.chance(0.05),
            arguments=self.some(0.25, {"alternate-exchange": [*EXCHANGES, ""]}),
        )

    def declare_queue(self, name: str) -> Any:
        arguments = self.some(
            0.15,
            {
                "x-message-ttl": [0, HOUR_MS],
                "x-max-length": [0, 1, 2, 3],
                "x-max-length-bytes": [5, 12],
                "x-max-priority": [1, 3],
                "x-single-active-consumer": [True],
                "x-expires": [HOUR_MS],
                "unknown": [1],
            },
        )
        if name != DROPS_HEAD or "x-max-priority" in arguments or self.chance(0.2):
            arguments["x-overflow"] = self.pick("reject-publish", "reject-publish-dlx")
        if self.chance(0.6):
            arguments["x-dead-letter-exchange"] = self.pick("", "", *EXCHANGES)
            arguments |= self.some(0.6, {"x-dead-letter-routing-key": ["a.b", *QUEUES]})
        if self.chance(0.03):
            arguments = self.pick(*BAD_QUEUE_ARGUMENTS)
            return Queue.Declare(queue="differential.refused", arguments=arguments)
        return Queue.Declare(
            queue=name,
            passive=self.chance(0.03),
            durable=self.chance(0.2),
            exclusive=self.chance(0.1),
            auto_delete=self.chance(0.1),
            arguments=arguments,
        )

    def bind(self, of_queue: Any = Queue.Bind, of_exchange: Any = Exchange.Bind) -> Any:
        arguments = {}
        if self.chance(0.4):
            modes = ["all", "any", "all-with-x", "any-with-x"]
            arguments = self.some(0.5, HEADERS | {"x-match": modes})
        fields = {"routing_key": self.pick(*KEYS, *PATTERNS), "arguments": arguments}
        if self.chance(0.25):
            arguments |= self.some(0.1, {"x-match": ["other"]})
            return of_exchange(source=self.exchange(), destination=self.exchange(), **fields)
        return of_queue(exchange=self.exchange(), queue=self.queue(), **fields)

    def consume(self) -> Any:
        return Basic.Consume(
            queue=self.pick(*(name for name in QUEUES if name != DROPS_HEAD)),
            consumer_tag="c",
            no_ack=self.chance(0.2),
            exclusive=self.chance(0.1),
            arguments=self.some(0.2, {"x-priority": [-1, 5]}),
        )

    def settle(self, state: ChannelState) -> Any:
        is_sound = state.unsettled and self.chance(0.95)
        tag = self.pick(*state.unsettled) if is_sound else self.pick(0, 1, 99)
        multiple, requeue = self.chance(0.3), self.chance(0.4)
        return self.pick(
            Basic.Ack(tag, multiple), Basic.Nack(tag, multiple, requeue), Basic.Reject(tag, requeue)
        )

    def publish(self, channel: int) -> Command:
        fields = self.some(
            0.1,
            {
                "content_type": ["text/plain", ""],
                "delivery_mode": [1, 2],
                "correlation_id": ["7"],
                "reply_to": ["r"],
                "expiration": [str(HOUR_MS)],
                "timestamp": [1_700_000_000],
                "user_id": ["guest"],
            },
        )
        fields |= self.some(0.4, {"priority": [0, 1, 2, 9]})
        route = ("", self.queue()) if self.chance(0.5) else (self.exchange(), self.pick(*KEYS))
        if self.chance(0.5):
            # A blind copy's key is unlike the others, or RabbitMQ reorders them in `x-death`.
            blind = self.pick(*(key for key in KEYS + QUEUES if key != route[1]))
            copies = self.random.sample([key for key in KEYS + QUEUES if key != blind], 2)
            fields["headers"] = self.some(0.5, HEADERS)
            fields["headers"] |= self.some(0.15, {"CC": [copies], "BCC": [[blind]]})
        if self.chance(0.01):
            route = "", self.queue()
            fields |= self.pick({"expiration": "soon"}, {"user_id": "x"}, {"headers": {"CC": "a"}})
        self.published += 1
        method = Basic.Publish(0, *route, mandatory=self.chance(0.3))
        return Command(channel, method, BasicProperties(**fields), b"m%d" % self.published)
