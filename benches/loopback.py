"""Starts a cluster of two workers on loopback, and times an empty micro-batch on it."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

# A processing-time window runs every stage in every micro-batch, with rows or without.
IDLE_JOB = """CREATE TABLE t (k STRING, pt AS PROCTIME())
WITH ('path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '1s');
CREATE TABLE sink WITH ('connector' = 'blackhole')
AS SELECT k, COUNT(*) AS n FROM t GROUP BY k, TUMBLE(pt, INTERVAL '1' SECOND)"""


@contextmanager
def start_workers(sakia: Path) -> Iterator[list[str]]:
    """Starts two workers on one core each, and yields the options that run a job on them. The driver shares their cores."""
    with ExitStack() as cleanup:
        urls = []
        for core in sorted(os.sched_getaffinity(0))[:2]:
            log = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "log")
            pin_to_core = partial(os.sched_setaffinity, 0, [core])
            with log.open("w") as errors:
                worker = subprocess.Popen([sakia, "worker", "--listen", "0"], stderr=errors, preexec_fn=pin_to_core)
            cleanup.callback(worker.wait)
            cleanup.callback(worker.terminate)
            # A worker's first line of output ends with its URL.
            while not log.read_text().endswith("\n"):
                time.sleep(0.01)
            urls.append(log.read_text().split()[-1])
        yield ["--workers", ",".join(urls)]


def empty_micro_batch_seconds(sakia: Path, options: list[str]) -> float:
    """The mean time of a micro-batch with no rows, over three seconds. The driver begins at most one a millisecond."""
    with tempfile.TemporaryDirectory() as work:
        Path(work, "in").mkdir()
        command = [str(sakia), "run", "-e", IDLE_JOB, "--set", "sakia.micro-batch.max-wait=1ms", "--report", "report", *options]
        with subprocess.Popen(command, cwd=work, stderr=subprocess.DEVNULL) as job:
            time.sleep(3)
            job.send_signal(signal.SIGTERM)
        report = json.loads(Path(work, "report").read_text())
        return float(report["seconds"] / report["micro_batches"])
