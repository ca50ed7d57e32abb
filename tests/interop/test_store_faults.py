"""A job whose output and checkpoints are on S3 rides out faults, which a relay in front of the server injects."""

import http.client
import os
import socket
import struct
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import boto3
import pytest

ENDPOINT = os.environ.get("SAKIA_TEST_S3_ENDPOINT")
BUCKET = "sakia-test"
KEY = "sakia-test"
SECRET = "sakia-test-secret"

pytestmark = pytest.mark.skipif(not ENDPOINT, reason="needs the server of .ci/s3-server")

REQUESTS = {
    "claim": lambda request: request.command == "PUT" and request.path.endswith("1") and "manifest-" in request.path,
    "manifest": lambda request: request.command == "PUT" and request.path.endswith("2") and "manifest-" in request.path,
    "listing": lambda request: "list-type=2" in request.path,
    "staging": lambda request: request.command == "PUT" and request.path.endswith(".staged"),
    "part": lambda request: "partNumber=" in request.path,
    "completion": lambda request: request.command == "POST" and "uploadId=" in request.path,
    "copy": lambda request: "x-amz-copy-source" in request.headers,
}


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to the S3 server, but spoils the first one of each kind in the server's `faults`."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = next((kind for kind in list(self.server.faults) if REQUESTS[kind](self)), None)
        fault = self.server.faults.pop(kind, None)
        if fault == "hang":
            time.sleep(3)
        if fault in ("hang", "reset"):
            return self.reset()
        if fault == "409":
            return self.answer(409, {}, b"<Error><Code>Unheard</Code></Error>")
        if fault == "400":
            return self.answer(400, {}, b"<Error><Code>RequestTimeout</Code></Error>")

        upstream = http.client.HTTPConnection(urlsplit(ENDPOINT).netloc)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        content = response.read()
        upstream.close()
        if fault == "lost answer":
            return self.reset()
        self.answer(response.status, dict(response.getheaders()), content, is_cut=fault == "cut answer")

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def answer(self, status, headers, content, is_cut=False):
        headers.pop("Transfer-Encoding", None)
        if self.command != "HEAD":
            headers["Content-Length"] = len(content)
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if is_cut else content)
        self.close_connection = is_cut

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def log_message(self, *arguments):
        pass


@pytest.fixture
def relay():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    server.faults = {}
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def run_job(sakia, relay, rows, padding):
    """Writes the numbers up to `rows` through the relay. Returns the log, and the numbers that were published."""
    prefix = uuid.uuid4().hex
    script = f"""
        CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
          'fields.n.start' = '1', 'fields.n.end' = '{rows}', 'rows-per-second' = '100000000');
        CREATE TABLE o WITH ('path' = 's3://{BUCKET}/{prefix}/out', 'format' = 'csv')
          AS SELECT n, REPEAT('x', {padding}) AS padding FROM g"""
    environment = {
        "AWS_ENDPOINT": f"http://127.0.0.1:{relay.server_port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_TIMEOUT": "2s",
    }
    command = [sakia, "run", "-e", script, "-p", "1", "--checkpoint", f"s3://{BUCKET}/{prefix}/checkpoints", "--log", "warn"]
    job = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert job.returncode == 0, job.stderr
    assert SECRET not in job.stderr

    store = boto3.client("s3", endpoint_url=ENDPOINT, aws_access_key_id=KEY, aws_secret_access_key=SECRET)
    numbers = []
    for entry in store.list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}/out/part-")["Contents"]:
        lines = store.get_object(Bucket=BUCKET, Key=entry["Key"])["Body"].read().splitlines()
        numbers += [int(line.split(b",")[0]) for line in lines if not line.startswith(b"n,")]
    return job.stderr, sorted(numbers)


@pytest.mark.parametrize(
    "faults",
    [
        {"listing": "hang", "claim": "409", "staging": "400", "manifest": "reset", "copy": "reset"},
        {"listing": "cut answer", "claim": "lost answer", "staging": "lost answer", "manifest": "409", "copy": "lost answer"},
        {"claim": "400", "manifest": "lost answer", "copy": "cut answer"},
    ],
)
def test_faults_that_pass_do_not_end_a_job(sakia, relay, faults):
    relay.faults.update(faults)
    log, numbers = run_job(sakia, relay, rows=100, padding=1)
    assert numbers == list(range(1, 101))
    assert relay.faults == {}
    assert "retrying a request to the store" in log
    assert "conditional writes" not in log


def test_a_multipart_upload_whose_completion_goes_unanswered_is_accepted(sakia, relay):
    relay.faults.update({"part": "reset", "completion": "lost answer"})
    _, numbers = run_job(sakia, relay, rows=1000, padding=10_000)
    assert numbers == list(range(1, 1001))
    assert relay.faults == {}
