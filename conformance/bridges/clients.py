"""Stock clients on either side of a bridge, and BraidMQ's HTTP API."""

import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import quote

import pika
import requests
from harness.brokers import PATIENCE_S, Broker
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

USER, PASSWORD = "ann", "s3cret/@:word"


def wait_until(condition: Callable[[], object], describe: Callable[[], object] = str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.02)


def call(broker: Broker, method: str, path: str, body: object = None) -> Any:
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://127.0.0.1:{broker.ports['http']}/api/{path}"
        answer = session.request(method, url, json=body, timeout=PATIENCE_S)
    assert answer.ok, answer.text
    return answer.json() if answer.content else None


class Bridge:
    """The bridge of that name on a BraidMQ."""

    def __init__(self, broker: Broker, name: str) -> None:
        self.broker, self.name, self.path = broker, name, f"bridges/%2F/{name}"

    def put(self, definition: dict[str, object]) -> None:
        call(self.broker, "PUT", self.path, definition)

    def status(self) -> Any:
        return call(self.broker, "GET", self.path)["status"]

    def wait_for(self, condition: Callable[[Any], object]) -> Any:
        wait_until(lambda: condition(self.status()), self.status)
        return self.status()

    def wait_until_running(self) -> None:
        self.wait_for(lambda status: status["state"] == "running")


@dataclass(frozen=True)
class Message:
    subject: str
    body: bytes
    content_type: str | None
    headers: dict[str, object]


@dataclass(frozen=True)
class Side:
    """One listener of a broker. Each call is a connection of its own, so restarts do no harm."""

    scheme: ClassVar[str]
    port: int
    login: tuple[str, str] | None = None

    def address(self, port: int | None = None) -> str:
        login = f"{self.login[0]}:{quote(self.login[1], safe='')}@" if self.login else ""
        return f"{self.scheme}://{login}127.0.0.1:{port or self.port}"


class Amqp(Side):
    """What is kept of `NAME/#` lies in the queue `NAME`."""

    scheme = "amqp"

    @contextmanager
    def channel(self) -> Iterator[Any]:
        with closing(pika.BlockingConnection(pika.URLParameters(self.address()))) as link:
            yield link.channel()

    def keep(self, name: str, kind: str = "classic") -> None:
        with self.channel() as channel:
            channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
            channel.queue_bind(name, "amq.topic", f"{name}.#")

    def publish(self, subject: str, bodies: list[bytes], **headers: str) -> None:
        """Returns once the broker has acknowledged all."""
        properties = pika.BasicProperties("text/plain", delivery_mode=2, headers=headers)
        with self.channel() as channel:
            channel.tx_select()
            for body in bodies:
                channel.basic_publish("amq.topic", subject.replace("/", "."), body, properties)
            channel.tx_commit()

    def take(self, name: str, last: bytes) -> list[Message]:
        """What is kept, up to the first message with that body."""
        taken: list[Message] = []
        with self.channel() as channel:
            for how, about, body in channel.consume(name, inactivity_timeout=PATIENCE_S):
                assert how, f"no {last!r} after {len(taken)} messages: {taken[-1:]}"
                subject = how.routing_key.replace(".", "/")
                taken.append(Message(subject, body, about.content_type, about.headers or {}))
                channel.basic_ack(how.delivery_tag)
                if body == last:
                    break
        return taken


class Mqtt(Side):
    """What is kept of `NAME/#` lies in the session `NAME`."""

    scheme = "mqtt"

    @contextmanager
    def client(self, session: str | None = None, **callbacks: object) -> Iterator[Any]:
        version, name = paho.CallbackAPIVersion.VERSION2, session or uuid.uuid4().hex
        client = paho.Client(version, name, protocol=paho.MQTTv5, manual_ack=True)
        if self.login:
            client.username_pw_set(*self.login)
        answers: queue.Queue[Any] = queue.Queue()
        client.on_connect = lambda _client, _data, _flags, code, _more: answers.put(code)
        for event, callback in callbacks.items():
            setattr(client, event, callback)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600 if session else 0
        client.connect("127.0.0.1", self.port, clean_start=not session, properties=properties)
        client.loop_start()
        try:
            assert not answers.get(timeout=PATIENCE_S).is_failure
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def keep(self, name: str) -> None:
        granted = threading.Event()
        with self.client(name, on_subscribe=lambda *_: granted.set()) as client:
            client.subscribe(f"{name}/#", qos=1)
            assert granted.wait(PATIENCE_S)

    def publish(self, subject: str, bodies: list[bytes], **headers: str) -> None:
        """Returns once the broker has acknowledged all."""
        properties = Properties(PacketTypes.PUBLISH)
        # rumqttd panics when it has to send any property over MQTT 3.1.1.
        if headers:
            properties.ContentType = "text/plain"
        for header in headers.items():
            properties.UserProperty = header
        codes: queue.Queue[Any] = queue.Queue()
        with self.client(on_publish=lambda _c, _d, _id, code, _more: codes.put(code)) as client:
            for body in bodies:
                client.publish(subject, body, qos=1, properties=properties)
            assert not any(codes.get(timeout=PATIENCE_S).is_failure for _ in bodies)

    def take(self, name: str, last: bytes) -> list[Message]:
        """What is kept, up to the first message with that body."""
        taken: list[Message] = []
        arrivals: queue.Queue[Any] = queue.Queue()
        with self.client(name, on_message=lambda _c, _d, it: arrivals.put(it)) as client:
            while not taken or taken[-1].body != last:
                try:
                    it = arrivals.get(timeout=PATIENCE_S)
                except queue.Empty:
                    raise AssertionError(f"no {last!r} after {len(taken)}: {taken[-1:]}") from None
                client.ack(it.mid, it.qos)
                headers = dict(getattr(it.properties, "UserProperty", []))
                content_type = getattr(it.properties, "ContentType", None)
                taken.append(Message(it.topic, it.payload, content_type, headers))
        return taken


@dataclass(frozen=True)
class Far:
    """A far broker: how a test's clients reach it, and how a bridge does."""

    side: Amqp | Mqtt
    port: int
    tls_port: int | None
    settings: dict[str, str]

    def definition(self, *ports: int) -> dict[str, object]:
        remote = [self.side.address(port) for port in ports or [self.port]]
        return {"remote": remote, **self.settings}
