"""Runs scripts on Apache Flink within this process, listening on loopback only.

Each line of the input is a script as a JSON string, whose last statement is a job. Each line of the output is
the seconds for which that job ran, without the JVM's start or planning. The jobs share one JVM, and so its
compiled code.
"""

import json
import os
import sys

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

ADDRESS_SETTINGS = ["rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host"]
SETTINGS = {
    **dict.fromkeys(ADDRESS_SETTINGS, "127.0.0.1"),
    "parallelism.default": str(len(os.sched_getaffinity(0))),
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
    # These trade latency for throughput, as micro-batches do.
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.distinct-agg.split.enabled": "true",
    "pipeline.object-reuse": "true",
}


def time_script(script: str) -> float:
    """Runs a script's statements, and returns the seconds for which the job of the last one ran."""
    settings = Configuration()
    for key, value in SETTINGS.items():
        settings.set_string(key, value)
    flink = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(settings).build())
    results = [flink.execute_sql(statement) for statement in script.split(";")]
    job_result = results[-1].get_job_client().get_job_execution_result().result()
    return float(job_result.get_net_runtime()) / 1000


if __name__ == "__main__":
    # State is on the heap, which is Flink's fastest place for it.
    os.environ.setdefault("JVM_ARGS", "-Xmx12g")
    for line in sys.stdin:
        print(time_script(json.loads(line)), flush=True)
