"""Starts SeaweedFS on loopback, as an S3 store with an Iceberg REST catalog. The tests of Iceberg use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TABLE_BUCKET = "lake"
PLAIN_BUCKET = "files"
ACCESS_KEY = "test-key"
SECRET_KEY = "test-secret"
SERVERS = ["master", "volume", "filer", "s3"]
START_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class SeaweedFs:
    """The addresses of a running server."""

    catalog_url: str
    s3_url: str

    def iceberg_options(self) -> dict[str, str]:
        """What a client of the catalog needs. sakia and pyiceberg have the same names for it."""
        return {
            "uri": self.catalog_url,
            "warehouse": f"s3://{TABLE_BUCKET}/",
            "prefix": TABLE_BUCKET,
            "s3.endpoint": self.s3_url,
            "s3.region": "us-east-1",
            "s3.access-key-id": ACCESS_KEY,
            "s3.secret-access-key": SECRET_KEY,
        }

    def s3_environment(self) -> dict[str, str]:
        """The variables with which sakia reaches s3:// paths."""
        return {
            "AWS_ENDPOINT_URL": self.s3_url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }


def find_weed() -> str:
    """The path of SeaweedFS's program: on the PATH, or where .ci/run installs it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    weed = shutil.which("weed") or shutil.which("weed", path=cache / "sakia/seaweedfs/bin")
    if weed is None:
        raise FileNotFoundError("SeaweedFS's `weed` is not on the PATH: install it, or run .ci/run once")
    return weed


def free_ports(names: list[str]) -> dict[str, int]:
    with ExitStack() as sockets:
        return {name: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


def wait_for(url: str, server: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url, timeout=5).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


@contextmanager
def start_seaweedfs() -> Iterator[SeaweedFs]:
    """Runs a server with a bucket for tables and one for plain files, and removes its data afterwards."""
    weed = find_weed()
    ports = free_ports([f"{server}.port{kind}" for server in SERVERS for kind in ("", ".grpc")] + ["s3.port.iceberg"])
    environment = os.environ | {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        log = home / "log"
        command = [weed, "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=64"]
        command += [f"-filer.localSocket={home}/filer.sock", f"-s3.localSocket={home}/s3.sock"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with log.open("w") as output:
            server = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output)
        cleanup.callback(server.wait)
        cleanup.callback(server.kill)

        running = SeaweedFs(f"http://127.0.0.1:{ports['s3.port.iceberg']}", f"http://127.0.0.1:{ports['s3.port']}")
        wait_for(f"{running.catalog_url}/v1/config", server, log)
        addresses = [f"-{name}=127.0.0.1:{ports[f'{name}.port']}.{ports[f'{name}.port.grpc']}" for name in ("master", "filer")]
        buckets = f"s3tables.bucket -create -name {TABLE_BUCKET} -account 000000000000\ns3.bucket.create -name {PLAIN_BUCKET}\n"
        shell = [weed, "shell", *addresses]
        subprocess.run(shell, input=buckets, text=True, cwd=home, capture_output=True, check=True, timeout=START_TIMEOUT_SECONDS)
        yield running
