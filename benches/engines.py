"""Times one job on sakia, DuckDB or Polars."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import nexmark_polars

BENCHES_FOLDER = Path(__file__).resolve().parent
CORES = sorted(os.sched_getaffinity(0))
DUCKDB_ROW_GROUP_ROWS = 122_880

# Command-line options of `sakia run`.
STREAMING = ["--set", "execution.runtime-mode=streaming"]
CHECKPOINTED = [*STREAMING, "--checkpoint", "checkpoints"]
BATCH = ["--set", "execution.runtime-mode=batch"]

# `WITH` options of a sink table.
BLACKHOLE = "'connector' = 'blackhole'"
PARQUET = "'path' = 'out', 'format' = 'parquet', 'parquet.compression' = 'snappy'"


@dataclass(frozen=True)
class Job:
    """A query and the CREATE TABLE statements of its sources, in which `${DATA}` stands for the input folder."""

    tables: str
    query: str

    def script(self, sink: str) -> str:
        """The SQL that writes the query's result to a table with the `WITH` options `sink`."""
        return f"{self.tables} CREATE TABLE sink WITH ({sink}) AS {self.query}"


def nexmark_job(name: str) -> Job:
    """The job in sql/nexmark/NAME.sql, whose last statement is the query."""
    script = (BENCHES_FOLDER.parent / f"sql/nexmark/{name}.sql").read_text()
    tables, _, query = script.rstrip(";\n").rpartition(";")
    return Job(f"{tables};", query)


def nexmark_csv_tables() -> str:
    """The CREATE TABLE statements that read the Nexmark tables from CSV instead of Parquet."""
    return (BENCHES_FOLDER / "nexmark_csv.sql").read_text()


@dataclass(frozen=True)
class Measurement:
    """The cost of one sakia process, from launch to exit."""

    seconds: float
    peak_mb: float  # Peak resident memory
    report: dict[str, float]  # The totals that `sakia run --report` writes


def summarize(runs: list[Measurement]) -> Measurement:
    """Combines repeated runs into their median time, their highest peak memory and the last run's report."""
    return Measurement(
        seconds=statistics.median(run.seconds for run in runs),
        peak_mb=max(run.peak_mb for run in runs),
        report=runs[-1].report,
    )


@dataclass(frozen=True)
class Bench:
    """The settings of a benchmark session, and the methods that time a job on each engine."""

    sakia: Path  # The binary
    data: Path  # A folder from nexmark_data.py
    small_data: Path  # The same with a tenth of the events
    runs: int  # How often each job is repeated
    queries: list[str]  # The Nexmark queries to compare with other engines
    flink_python: Path | None  # An interpreter that has apache-flink
    chart: Path | None  # Where to write the chart of the streaming benchmark

    def run_sakia(
        self, job: Job, sink: str, options: list[str], data: Path | None = None, cores: list[int] = CORES
    ) -> Measurement:
        """Runs a job once, pinned to `cores`, over `data` or else the full data set. Exits if the job fails."""
        with tempfile.TemporaryDirectory() as work:
            command = [str(self.sakia), "run", "--var", f"DATA={data or self.data}", "--report", "report", *options]
            # GNU time measures peak memory, because a direct child of this process would inherit this process's peak.
            timed_command = ["time", "--format", "%M", "--output", "peak", *command, "-e", f"\n{job.script(sink)}"]
            os.sched_setaffinity(0, cores)
            started = time.perf_counter()
            process = subprocess.run(
                timed_command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
            )
            seconds = time.perf_counter() - started
            os.sched_setaffinity(0, CORES)
            if process.returncode != 0:
                sys.exit(process.stderr)
            peak_kb = int(Path(work, "peak").read_text())
            report = json.loads(Path(work, "report").read_text())
            return Measurement(seconds, peak_kb / 1024, report)

    def time_sakia(self, job: Job, sink: str, options: list[str]) -> float:
        """The seconds that one run of a job takes on sakia."""
        return self.run_sakia(job, sink, options).seconds

    def time_duckdb(self, query: str, to_parquet: bool) -> float:
        """The seconds that DuckDB takes to write a query's result as Parquet, or else to stream and discard it."""
        config: dict[str, str | bool | int | float | list[str]] = {"threads": len(CORES)}
        with closing(duckdb.connect(config=config)) as database, tempfile.TemporaryDirectory() as work:
            database.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
            database.execute("CREATE MACRO split_index(s, d, i) AS split_part(s, d, i + 1)")
            for table in ("person", "auction", "bid"):
                database.read_parquet(f"{self.data}/{table}/*.parquet").create_view(table)
            started = time.perf_counter()
            if to_parquet:
                database.execute(f"COPY ({query}) TO '{work}/out.parquet'")
            else:
                for _ in database.sql(query).to_arrow_reader(DUCKDB_ROW_GROUP_ROWS):
                    pass
            return time.perf_counter() - started

    def time_polars(self, name: str, to_parquet: bool) -> float:
        """The seconds that Polars takes to write a Nexmark query's result as Parquet, or else to stream and discard it."""
        frame = nexmark_polars.queries(self.data)[name]
        with tempfile.TemporaryDirectory() as work:
            started = time.perf_counter()
            if to_parquet:
                frame.sink_parquet(f"{work}/out.parquet", compression="snappy", maintain_order=False, engine="streaming")
            else:
                frame.sink_batches(lambda _: None, maintain_order=False, engine="streaming")
            return time.perf_counter() - started

    def repeat(self, run: Callable[[], Measurement]) -> Measurement:
        """Calls `run` `self.runs` times and summarizes the results."""
        return summarize([run() for _ in range(self.runs)])

    def interleave(self, *variants: Callable[[], Measurement]) -> list[Measurement]:
        """Summarizes `self.runs` runs of each variant. The variants take turns, so noise affects them equally."""
        rounds = [[variant() for variant in variants] for _ in range(self.runs)]
        return [summarize(list(runs)) for runs in zip(*rounds, strict=True)]

    def median_seconds(self, *timers: Callable[[], float]) -> list[float]:
        """The median of `self.runs` results of each timer. The timers take turns, as in `interleave`."""
        rounds = [[timer() for timer in timers] for _ in range(self.runs)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]
