"""The brokers. RabbitMQ starts slowly, so tests share it, and keep apart by their `name`."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import pytest
from clients import PASSWORD, USER, Amqp, Bridge, Far, Mqtt
from harness.brokers import Broker
from harness.peers import Mosquitto, RabbitMq, Rumqttd, issue_certificate
from pytest import TempPathFactory

NUMBERS = itertools.count()
LOGIN = (USER, PASSWORD)


@pytest.fixture(scope="session")
def tls(tmp_path_factory: TempPathFactory) -> Path:
    return issue_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory: TempPathFactory, tls: Path) -> Iterator[RabbitMq]:
    with RabbitMq(tmp_path_factory.mktemp("rabbitmq"), tls, LOGIN) as peer:
        yield peer


@pytest.fixture
def mosquitto(tmp_path_factory: TempPathFactory, tls: Path) -> Iterator[Mosquitto]:
    with Mosquitto(tmp_path_factory.mktemp("mosquitto"), tls, LOGIN) as peer:
        yield peer


@pytest.fixture
def rumqttd(tmp_path_factory: TempPathFactory) -> Iterator[Rumqttd]:
    with Rumqttd(tmp_path_factory.mktemp("rumqttd")) as peer:
        yield peer


@pytest.fixture
def braidmq() -> Iterator[Broker]:
    with Broker("amqp") as broker:
        yield broker


@pytest.fixture
def near() -> Iterator[Broker]:
    """The BraidMQ that has the bridge."""
    with Broker("amqp") as broker:
        yield broker


@pytest.fixture
def far(request: pytest.FixtureRequest) -> Far:
    """Its parameter is a broker's fixture and a protocol, such as `mosquitto:mqtt-3`."""
    kind, protocol = request.param.split(":")
    ports, scheme = request.getfixturevalue(kind).ports, protocol[:4]
    login = LOGIN if kind in ("rabbitmq", "mosquitto") else None
    side = (Amqp if scheme == "amqp" else Mqtt)(ports[scheme], login)
    settings = {"mqtt_version": "3.1.1"} if protocol == "mqtt-3" else {}
    return Far(side, ports.get(protocol, ports[scheme]), ports.get(f"{scheme}-tls"), settings)


@pytest.fixture
def here(near: Broker, far: Far) -> Amqp | Mqtt:
    """Clients of the near broker, in the protocol of the far one."""
    return type(far.side)(near.ports[far.side.scheme])


@pytest.fixture
def name() -> str:
    return f"test{next(NUMBERS)}"


@pytest.fixture
def bridge(near: Broker, name: str) -> Bridge:
    return Bridge(near, name)
