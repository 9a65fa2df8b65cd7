"""The AMQP suites: what each runs, leaves out and adapts."""

import shutil

from . import sources
from .brokers import Broker
from .relay import Relay
from .running import ROOT, Result, Run, edit

# The other files repeat these through a reconnecting client, or test the client alone.
AIO_PIKA_IN_CI = ("amqp", "consumer_publish_errors", "json_rpc", "master", "nowait", "rpc")
# These look at the client just after `close()`. Over loopback that races against the channels'
# callbacks, which run a turn later if `close-ok` comes at once. So they get a link with a delay.
AIO_PIKA_DELAYED = ("tests/test_memory_leak.py", "tests/test_reconnect_channel_snapshot.py")


def pika(run: Run) -> list[Result]:
    top = sources.PIKA.unpack(run.folder)
    # `io_services_tests.py` resolves a public name, and needs no broker.
    files = sorted({file.name for file in top.glob("tests/acceptance/*_test*.py")})
    tests = [f"tests/acceptance/{file}" for file in files if file != "io_services_tests.py"]
    with Broker("amqp") as broker:
        port = broker.ports["amqp"]
        edit(top / "tests/acceptance/blocking_adapter_test.py", "': 5672", f"': {port}")
        edit(top / "tests/base/async_test_base.py", "port=5672", f"port={port}")
        return run.pytest(top, *tests, BROKER_PORT=port)


def aio_pika(run: Run) -> list[Result]:
    top = sources.AIO_PIKA.unpack(run.folder)
    shutil.copy(ROOT / "fixtures/aio_pika_docker.py", top / "tests/docker_client.py")
    # These need TLS, or restart a container.
    tests = ["tests", "--ignore=tests/test_amqps.py", "--ignore=tests/test_robust_recovery.py"]
    tests += [f"--ignore={file}" for file in AIO_PIKA_DELAYED]
    if run.is_ci:
        tests = [f"tests/test_{name}.py" for name in AIO_PIKA_IN_CI]
    tests += ["-k", "not test_connection_refused"]  # It dials port 9999.
    options = ("-p", "aiomisc_pytest", "-o", "log_cli=false")
    with Broker("amqp") as broker, Relay(broker.ports["amqp"], delay_s=0.01) as link:
        results = run.pytest(top, *options, *tests, BROKER_PORT=broker.ports["amqp"])
        if not run.is_ci:
            results += run.pytest(top, *options, *AIO_PIKA_DELAYED, BROKER_PORT=link.port)
        return results


def run_integration_tests(run: Run, source: sources.Source, *tests: str) -> list[Result]:
    """kombu and py-amqp read the broker's address from the environment."""
    top = source.unpack(run.folder)
    with Broker("amqp") as broker:
        port = broker.ports["amqp"]
        address = {"RABBITMQ_HOST": "127.0.0.1", "RABBITMQ_5672_TCP": port, "BROKER_PORT": port}
        return run.pytest(top, "-p", "pytest_rerunfailures", *tests, **address)


def kombu(run: Run) -> list[Result]:
    # The tests that are left out dial port 12345.
    tests = ("t/integration/test_py_amqp.py", "-k", "not Failover and not test_failed_")
    return run_integration_tests(run, sources.KOMBU, *tests)


def py_amqp(run: Run) -> list[Result]:
    # Some of the TLS tests dial a public host.
    return run_integration_tests(run, sources.PY_AMQP, "t/integration/test_rmq.py", "-k", "not tls")


def amqpstorm(run: Run) -> list[Result]:
    top = sources.AMQPSTORM.unpack(run.folder)
    folder = "amqpstorm/tests/functional"
    tests = [folder, f"--ignore={folder}/ssl"]
    if run.is_ci:
        tests = [f"{folder}/management", f"{folder}/test_web_based.py"]
    tests += ["-k", "not inaccessible and not ssl"]  # They dial a private address, and HTTPS.
    with Broker("amqp") as broker:
        port, http = broker.ports["amqp"], f"127.0.0.1:{broker.ports['http']}"
        broker.make_guest_an_administrator()
        edit(top / "amqpstorm/connection.py", "port: int = 5672", f"port: int = {port}")
        # Without these the suite goes to its author's own broker.
        return run.pytest(
            top,
            *tests,
            AMQP_HOST="127.0.0.1",
            AMQP_USERNAME="guest",
            AMQP_PASSWORD="guest",
            AMQP_URI=f"amqp://guest:guest@127.0.0.1:{port}/%2F",
            AMQP_HTTP_URL=f"http://{http}",
            NO_PROXY="127.0.0.1",
            BROKER_PORT=port,
        )


def celery(run: Run) -> list[Result]:
    with Broker("amqp") as broker:
        return run.pytest(ROOT / "checks", "test_celery.py", BROKER_PORT=broker.ports["amqp"])
