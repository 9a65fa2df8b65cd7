"""MQTT.js in headless Chromium, over WebSocket. `browser.html` has the scenarios."""

import json
import os
import queue
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from paho.mqtt import publish

PATIENCE_S = 110
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Site(SimpleHTTPRequestHandler):
    reports = queue.Queue()

    def do_POST(self):
        self.reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name its program in the variable CHROMIUM"
    port = int(os.environ["BROKER_PORT"])
    publish.single("browser/from-tcp", "hello", 1, retain=True, hostname="127.0.0.1", port=port)

    site = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("browser.html"), site)
    shutil.copy(os.environ["MQTT_JS"], site)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    if os.geteuid() == 0:  # Chromium's sandbox refuses root.
        flags.append("--no-sandbox")
    page = f"http://127.0.0.1:{server.server_port}/browser.html?port={os.environ['WEBSOCKET_PORT']}"
    process = subprocess.Popen([chromium, *flags, page])
    try:
        return Site.reports.get(timeout=PATIENCE_S)
    finally:
        process.kill()
        process.wait()
        server.shutdown()


def test_each_version_and_qos_comes_back(report):
    assert report["echoes"] == [[f"v{version} é", qos] for version in (4, 5) for qos in (0, 1, 2)]


def test_properties_come_back(report):
    assert report["properties"] == {"contentType": "text/plain", "userProperties": {"room": "7"}}


def test_a_megabyte_comes_back_whole(report):
    is_whole = report["large"] == "0123456789" * 100_000
    assert is_whole, report["large"][:100]


def test_a_retained_message_from_a_tcp_client_arrives(report):
    assert report["fromTcp"] == ["hello", True]


def test_a_dropped_websocket_sends_its_will(report):
    assert report["will"] == "gone"
