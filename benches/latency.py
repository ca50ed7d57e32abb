"""Measures window latency: from the row that closes a window, written to stdin, to the window's last result on stdout."""

import os
import select
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

RUN_SECONDS = 30
ROWS_PER_MILLI = 100
# Not a multiple of the wait between micro-batches, so windows close at every moment of that wait.
WINDOW_MILLIS = 37
# Windows before this time are ignored, because their rows wait for the process to start.
WARM_UP_MILLIS = 1000
JOB = f"""
CREATE TABLE t (k INT, milli INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND)
WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv', 'csv.header' = 'false');
SELECT MAX(milli) + 1 AS closed_by, k, COUNT(*) AS n
FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.{WINDOW_MILLIS:03}' SECOND) GROUP BY k, window_start, window_end"""


@dataclass(frozen=True)
class OutputChunk:
    """The bytes of one read from the job's stdout. They may end in the middle of a line."""

    arrival_seconds: float  # Since the first row was due
    content: bytes


def input_rows(milli: int) -> bytes:
    """The CSV rows whose event time is this millisecond: one for each key."""
    event_time = datetime(1970, 1, 1) + timedelta(milliseconds=milli)
    timestamp = event_time.isoformat(" ", "milliseconds")
    return "".join(f"{key},{milli},{timestamp}\n" for key in range(ROWS_PER_MILLI)).encode()


def run_job(sakia: Path) -> list[OutputChunk]:
    """Feeds the job its rows in real time, and records when its output arrives. Exits if the job fails."""
    blocks = [input_rows(milli) for milli in range(1000 * RUN_SECONDS)]
    options = ["--format", "csv", "--checkpoint", "checkpoints", "--set", "execution.checkpointing.interval=1s"]
    chunks = []
    with tempfile.TemporaryDirectory() as work:
        pipe = subprocess.PIPE
        job = subprocess.Popen([sakia, "run", *options, "-e", JOB], cwd=work, stdin=pipe, stdout=pipe, stderr=pipe)
        assert job.stdin and job.stdout
        started = time.perf_counter()
        for milli, block in enumerate(blocks):
            due = started + milli / 1000
            while (wait := due - time.perf_counter()) > 0:
                readable, _, _ = select.select([job.stdout], [], [], wait)
                if readable:
                    content = os.read(job.stdout.fileno(), 1 << 16)
                    chunks.append(OutputChunk(time.perf_counter() - started, content))
            if job.poll() is not None:
                break
            job.stdin.write(block)
            job.stdin.flush()
        remaining_output, errors = job.communicate()
        chunks.append(OutputChunk(time.perf_counter() - started, remaining_output))
    if job.returncode != 0:
        sys.exit(errors.decode())
    return chunks


def measure(sakia: Path) -> list[float]:
    """Each window's latency in seconds. It counts from when the closing row was due, so it includes backpressure."""
    # Both are keyed by the millisecond that closes the window.
    result_counts: Counter[int] = Counter()
    latencies = {}
    partial_line = b""
    for chunk in run_job(sakia):
        lines = (partial_line + chunk.content).split(b"\n")
        partial_line = lines.pop()
        for line in lines:
            if not line[:1].isdigit():  # The CSV header
                continue
            closed_by = int(line.split(b",")[0])
            result_counts[closed_by] += 1
            latencies[closed_by] = chunk.arrival_seconds - closed_by / 1000
    window_ends = [milli for milli in range(0, 1000 * RUN_SECONDS, WINDOW_MILLIS) if milli >= WARM_UP_MILLIS]
    if any(result_counts[milli] != ROWS_PER_MILLI for milli in window_ends):
        sys.exit("a window did not emit one result for each key")
    return [latencies[milli] for milli in window_ends]
