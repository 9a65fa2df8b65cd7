"""The suites' archives: fetched with the machine's own package clients, and pinned by checksum."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DOWNLOADS = Path(__file__).parent.parent / "downloads"
DEBIAN_RELEASE = "trixie"
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Source:
    """One archive, and how to get it into a folder."""

    download: Callable[[str, Path], None]
    package: str
    archive: str
    sha256: str

    def fetch(self) -> None:
        """Downloads the archive, unless it is here already."""
        if (DOWNLOADS / self.archive).exists():
            return
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
            self.download(self.package, Path(folder))
            archive = Path(folder, self.archive)
            if not archive.exists():
                raise SystemExit(f"the registry's {self.package} no longer has {self.archive}")
            sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
            if sha256 != self.sha256:
                raise SystemExit(f"{self.archive} has SHA-256 {sha256}, not {self.sha256}")
            archive.rename(DOWNLOADS / self.archive)

    def unpack(self, folder: Path) -> Path:
        """Unpacks the archive into a folder, and returns the archive's top folder there."""
        with tarfile.open(DOWNLOADS / self.archive) as archive:
            archive.extractall(folder, filter="data")
            return folder / Path(archive.getnames()[0]).parts[0]


def call(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def from_pypi(package: str, folder: Path) -> None:
    name = package.partition("==")[0]
    call(folder, sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name, package)


def from_npm(package: str, folder: Path) -> None:
    call(folder, "npm", "pack", package)


def from_debian(package: str, folder: Path) -> None:
    """Uses the system's mirror with a private apt configuration, so it needs no root."""
    mirrors = call(
        folder, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"
    ).split()
    if not mirrors:
        raise SystemExit("apt knows no Debian mirror: run `apt-get update` on a Debian system")
    state = DOWNLOADS / "apt"
    for part in ("lists/partial", "cache/archives/partial", "parts"):
        (state / part).mkdir(parents=True, exist_ok=True)
    line = f"deb-src [signed-by={DEBIAN_KEYRING}] {mirrors[0]} {DEBIAN_RELEASE} main\n"
    (state / "sources.list").write_text(line)
    apt = (
        "apt-get",
        f"-oDir::Etc::SourceList={state}/sources.list",
        f"-oDir::Etc::SourceParts={state}/parts",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::Cache={state}/cache",
        "-oAcquire::Retries=3",
    )
    call(folder, *apt, "update")
    call(folder, *apt, "source", "--tar-only", "--download-only", package)


MOSQUITTO = Source(
    from_debian,
    "mosquitto",
    "mosquitto_2.0.21.orig.tar.gz",
    "551daff96cd0675faf888f8881536177934424ecc45924fecf94cffe207f6e81",
)
PIKA = Source(
    from_debian,
    "python-pika",
    "python-pika_1.3.2.orig.tar.gz",
    "5eb71b9a0047c77d99378e525a2041fc50aae4a177b060f9825b3e2fdcc96fc4",
)
PAHO = Source(
    from_pypi,
    "paho-mqtt==2.2.0",
    "paho_mqtt-2.2.0.tar.gz",
    "bcf706f03f1f49e0fc3ae166dc7b67ee35463496f8bdfd7c9c36181f6ba635c9",
)
AIO_PIKA = Source(
    from_pypi,
    "aio-pika==10.2.1",
    "aio_pika-10.2.1.tar.gz",
    "e4f77afd9179a3cca5a904c3b0a1190256a36d9f90650db908b1b2245eb27487",
)
KOMBU = Source(
    from_pypi,
    "kombu==5.7.0",
    "kombu-5.7.0.tar.gz",
    "31e62fdfd2381caa3422f8e02b84a491d9a2180ddda74507b57f4cb1e1c2c2c9",
)
PY_AMQP = Source(
    from_pypi,
    "amqp==5.4.2",
    "amqp-5.4.2.tar.gz",
    "9362660c4a31150cf18e78cae2ce8aa1e929fc6c6739e69f6dd5dbea9c3edc82",
)
AMQPSTORM = Source(
    from_pypi,
    "amqpstorm==3.1.4",
    "amqpstorm-3.1.4.tar.gz",
    "8c4c81430b3e3f06c88474a8ed883b48a62068f14490e339d6e0fc3329f030d3",
)
MQTT_JS = Source(
    from_npm,
    "mqtt@5.18.1",
    "mqtt-5.18.1.tgz",
    "f60709e21237c4721c03ff97e452cd862043307ef7d4bf8a0399c1590d1ceb6e",
)
