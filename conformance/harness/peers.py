"""Other brokers, as the far ends of bridges: getting them, and starting them on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .brokers import PATIENCE_S, BrokerError, reserve_port
from .running import ROOT, Result, Run
from .sources import DOWNLOADS, call

PACKAGES = ("rabbitmq-server=4.2.5", "mosquitto=2.0.20")
PREFIX = DOWNLOADS / "peers"
RUMQTTD = ROOT / "target/debug/examples/rumqttd"
# RabbitMQ and Mosquitto are set to take no larger message.
LARGEST_BYTES = 65536


class Programs:
    """RabbitMQ and Mosquitto, from conda-forge."""

    def fetch(self) -> None:
        installed, wanted = PREFIX / "installed", " ".join(PACKAGES)
        if not installed.exists() or installed.read_text() != wanted:
            if not shutil.which("micromamba"):
                raise SystemExit("the suite `bridges` needs micromamba, to install its brokers")
            shutil.rmtree(PREFIX, ignore_errors=True)
            create = "micromamba create --yes --override-channels --channel conda-forge"
            call(ROOT, *create.split(), f"--prefix={PREFIX}", *PACKAGES)
            installed.write_text(wanted)


def bridges(run: Run) -> list[Result]:
    call(ROOT, "cargo", "build", "--locked", "--example=rumqttd", "--target-dir=target")
    return run.pytest(ROOT / "bridges", f"--basetemp={run.folder / 'brokers'}")


def issue_certificate(folder: Path) -> Path:
    """Writes `ca.pem`, and `cert.pem` with `key.pem` for 127.0.0.1."""
    new = "openssl req -x509 -config /dev/null -days 1 -nodes"
    new += " -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    authority = "-subj /CN=authority -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.pem"
    broker = "-subj /CN=far -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    call(folder, *f"{new} {authority}".split())
    call(folder, *f"{new} {broker} -CA ca.pem -CAkey ca.key".split())
    return folder


class Peer:
    """A broker that runs within a `with`. `ports` has its listeners by BraidMQ's names for them.

    `environment` is what it and its command-line tools need to find each other.
    """

    def __init__(self, folder: Path, *listeners: str) -> None:
        self.folder = folder
        self.reserved = {name: reserve_port() for name in listeners}
        self.ports = {name: held.getsockname()[1] for name, held in self.reserved.items()}
        self.environment = os.environ | {"PATH": f"{os.environ['PATH']}:{PREFIX / 'bin'}"}
        self.commands: list[list[str | Path]] = []
        self.processes: list[subprocess.Popen[bytes]] = []

    def write(self, name: str, *lines: str) -> str:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return str(self.folder / name)

    def __enter__(self) -> Self:
        log = self.folder / "output.log"
        with ExitStack() as on_failure, log.open("ab") as output:
            on_failure.push(self)
            for command in self.commands:
                self.processes.append(
                    subprocess.Popen(
                        command, cwd=self.folder, env=self.environment, stdout=output, stderr=output
                    )
                )
            deadline = time.monotonic() + 2 * PATIENCE_S
            while not all(map(is_listening, self.ports.values())):
                has_ended = any(process.poll() is not None for process in self.processes)
                if has_ended or time.monotonic() > deadline:
                    raise BrokerError(f"{type(self).__name__} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()
        for held in self.reserved.values():
            held.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class RabbitMq(Peer):
    """With one user, and a port mapper of its own. `tls` has `cert.pem` and `key.pem`."""

    def __init__(self, folder: Path, tls: Path, login: tuple[str, str]) -> None:
        super().__init__(folder, "amqp", "amqp-tls", "epmd", "erlang")
        settings = self.write(
            "rabbitmq.conf",
            f"listeners.tcp.1 = 127.0.0.1:{self.ports['amqp']}",
            f"listeners.ssl.1 = 127.0.0.1:{self.ports['amqp-tls']}",
            f"ssl_options.certfile = {tls}/cert.pem",
            f"ssl_options.keyfile = {tls}/key.pem",
            "ssl_options.verify = verify_none",
            "ssl_options.fail_if_no_peer_cert = false",
            f"max_message_size = {LARGEST_BYTES}",
            f"default_user = {login[0]}",
            f"default_pass = {login[1]}",
        )
        erlang = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
        erlang += " +S 1 +sbwt none +sbwtdcpu none +sbwtdio none"
        self.environment |= {
            "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.ports["epmd"]),
            "RABBITMQ_NODENAME": "far@localhost",
            "RABBITMQ_DIST_PORT": str(self.ports["erlang"]),
            "RABBITMQ_CONFIG_FILE": settings,
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.write("plugins", "[]."),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": erlang,
            "RABBITMQ_CTL_ERL_ARGS": erlang,
            # The script then becomes the broker, and leaves no child behind when it is killed.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        self.commands = [[PREFIX / "bin/epmd"], [PREFIX / "lib/rabbitmq/sbin/rabbitmq-server"]]


class Mosquitto(Peer):
    """With one user, who may use all topics but `forbidden/#`."""

    def __init__(self, folder: Path, tls: Path, login: tuple[str, str]) -> None:
        super().__init__(folder, "mqtt", "mqtt-tls")
        call(folder, str(PREFIX / "bin/mosquitto_passwd"), "-c", "-b", "passwd", *login)
        self.write("acl", f"user {login[0]}", "topic readwrite #", "topic deny forbidden/#")
        file = self.write(
            "mosquitto.conf",
            # Run as root, it would otherwise become a user who cannot read its files.
            "user root",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            f"max_packet_size {LARGEST_BYTES}",
            f"password_file {folder}/passwd",
            f"acl_file {folder}/acl",
            f"pid_file {folder}/mosquitto.pid",
            f"listener {self.ports['mqtt']} 127.0.0.1",
            f"listener {self.ports['mqtt-tls']} 127.0.0.1",
            f"certfile {tls}/cert.pem",
            f"keyfile {tls}/key.pem",
        )
        self.commands = [[PREFIX / "sbin/mosquitto", "-c", file]]


class Rumqttd(Peer):
    """It has a listener for each version of MQTT."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "mqtt-3", "mqtt")
        self.commands = [[RUMQTTD, *(f"127.0.0.1:{port}" for port in self.ports.values())]]
