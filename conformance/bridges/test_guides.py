"""Follows the migration guides: runs the commands that they show, and plays the clients."""

import os
import re
import subprocess

from clients import PASSWORD, USER, Amqp, Mqtt, wait_until
from harness.brokers import PATIENCE_S
from harness.running import ROOT

LOGIN = (USER, PASSWORD)


class Guide:
    """The blocks of shell in a page. `places` has what stands here for its hosts and folders."""

    def __init__(self, page, folder, near, environment, places):
        text = (ROOT.parent / "docs" / page).read_text()
        self.blocks = re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        self.folder, self.environment, self.places = folder, environment, places
        self.preamble = f'braidmq() {{ "$BRAIDMQ" "$@" --http 127.0.0.1:{near.ports["http"]}; }}\n'

    def run_next(self):
        return self.run(self.blocks.pop(0))

    def run(self, script):
        script = re.sub("|".join(map(re.escape, self.places)), lambda m: self.places[m[0]], script)
        assert not re.search(r"\.example|\s/etc/|\s/run/", script)
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", self.preamble + script],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == 0, script + done.stdout + done.stderr
        return done.stdout


def bodies(side, name, last):
    return [message.body for message in side.take(name, last)]


def test_migrating_from_rabbitmq(rabbitmq, near, tmp_path):
    old, new = Amqp(rabbitmq.ports["amqp"], LOGIN), Amqp(near.ports["amqp"], LOGIN)
    environment = rabbitmq.environment | {"BRAIDMQ_PASSWORD": PASSWORD}
    places = {"@old.example": f"@127.0.0.1:{old.port}"}
    guide = Guide("from-rabbitmq.md", tmp_path, near, environment, places)
    old.keep("orders", kind="quorum")
    old.publish("orders/new", [b"1", b"2"])

    assert re.search(r"^orders +quorum", guide.run_next(), re.MULTILINE)

    assert "orders" in guide.run_next()
    old.publish("orders/new", [b"3"])
    assert bodies(new, "orders", last=b"3") == [b"1", b"2", b"3"]

    new.publish("orders/new", [b"4"])
    assert "orders" in guide.run_next()

    guide.run_next()
    assert bodies(old, "orders", last=b"4") == [b"4"]
    assert not guide.blocks


def test_migrating_from_mosquitto(mosquitto, near, tmp_path):
    old, new = Mqtt(mosquitto.ports["mqtt"], LOGIN), Mqtt(near.ports["mqtt"], LOGIN)
    environment = mosquitto.environment | {"BRAIDMQ_PASSWORD": os.urandom(8).hex()}
    places = {
        "@old.example": f"@127.0.0.1:{old.port}",
        "-h old.example": f"-h 127.0.0.1 -p {old.port}",
        "-h new.example": f"-h 127.0.0.1 -p {new.port}",
        "/etc/mosquitto": str(mosquitto.folder),
        "/run/mosquitto": str(mosquitto.folder),
    }
    environment["PASSWORD"] = PASSWORD
    guide = Guide("from-mosquitto.md", tmp_path, near, environment, places)
    guide.run("""
        printenv BRAIDMQ_PASSWORD | braidmq users set admin --tags administrator --password-stdin
        braidmq permissions set admin '.*' '.*' '.*' --user admin
        mosquitto_pub -h old.example -u ann -P "$PASSWORD" -q 1 -t hall/lamp -m on --retain
    """)

    guide.run_next()
    new.keep("hall")
    guide.run_next()
    assert guide.run_next() == "open\n"
    assert b"on" in bodies(new, "hall", last=b"open")
    kept = 'mosquitto_sub -h new.example -u ann -P "$PASSWORD" -t hall/lamp -C 1 -F "%r %p"'
    assert guide.run(kept) == "1 on\n"

    old.keep("yard")
    new.publish("yard/gate", [b"shut"])
    assert bodies(old, "yard", last=b"shut") == [b"shut"]

    guide.run_next()
    wait_until(lambda: guide.run("braidmq bridges list --user admin --json").strip() == "[]")
    assert not guide.blocks
