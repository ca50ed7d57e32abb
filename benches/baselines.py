#!/usr/bin/env python3
"""Times whole jobs with each part of sakia that replaces a library, and with that library in its place.

The binary must be built with the `bench-baselines` feature, which makes it read `SAKIA_BASELINE` (src/baseline.rs).
"""

import argparse
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import duckdb
from engines import BLACKHOLE, PARQUET, STREAMING, Bench, Job, nexmark_csv_tables, nexmark_job

FLIGHTS = Path(__file__).resolve().parent.parent / "testdata/flights/2013-01.parquet"
FLIGHT_COLUMNS = """departure TIMESTAMP(3), origin STRING, dest STRING, carrier STRING, flight INT, tailnum STRING,
  dep_delay INT, arr_delay INT, distance INT"""
FLIGHT_COPIES = 40


@dataclass(frozen=True)
class Comparison:
    """A job that spends much of its time in one component."""

    component: str
    """The value of `SAKIA_BASELINE` that replaces the component with the library."""
    title: str
    job: Job
    sink: str = BLACKHOLE


def write_flights_as_json(path: Path) -> str:
    """Writes about a million flights as JSON lines, and returns the statement that declares them as a table."""
    with duckdb.connect() as database:
        copies = f"SELECT flights.* FROM range({FLIGHT_COPIES}), read_parquet($source) AS flights"
        database.execute(f"COPY ({copies}) TO $target (FORMAT json)", {"source": str(FLIGHTS), "target": str(path)})
    return f"CREATE TABLE flights ({FLIGHT_COLUMNS}) WITH ('path' = '{path}');"


def comparisons(small_data: Path, flights_table: str) -> list[Comparison]:
    json_tables = nexmark_csv_tables().replace("${DATA}/csv/", f"{small_data}/json/").replace("'csv'", "'json'")
    mean_delays = "SELECT origin, AVG(dep_delay) AS delay FROM flights GROUP BY origin"
    return [
        Comparison("parquet-decoder", "tumble", nexmark_job("tumble")),
        Comparison("parquet-decoder", "q2", nexmark_job("q2")),
        Comparison("parquet-encoder", "q0 to Parquet", nexmark_job("q0"), PARQUET),
        Comparison("parquet-encoder", "q20 to Parquet", nexmark_job("q20"), PARQUET),
        Comparison("json-tape", "tumble from JSON", Job(json_tables, nexmark_job("tumble").query)),
        Comparison("json-tape", "q0 from JSON", Job(json_tables, nexmark_job("q0").query)),
        Comparison("json-tape", "Mean delays of flights", Job(flights_table, mean_delays)),
        Comparison("json-tape", "All columns of flights", Job(flights_table, "SELECT * FROM flights")),
        Comparison("key-table", "tumble", nexmark_job("tumble")),
        Comparison("key-table", "q15", nexmark_job("q15")),
    ]


def time_job(bench: Bench, comparison: Comparison, baseline: str) -> float:
    """The seconds that one run takes with `SAKIA_BASELINE` set to `baseline`."""
    with patch.dict(os.environ, SAKIA_BASELINE=baseline):
        return bench.time_sakia(comparison.job, comparison.sink, STREAMING)


def print_table(bench: Bench, flights_table: str) -> None:
    print("| Component | Job | sakia's, s | The library's, s | Speed-up |")
    print("|---|---|---|---|---|")
    for comparison in comparisons(bench.small_data, flights_table):
        sakia_seconds, library_seconds = bench.median_seconds(
            partial(time_job, bench, comparison, ""),
            partial(time_job, bench, comparison, comparison.component),
        )
        times = f"{sakia_seconds:.3f} | {library_seconds:.3f}"
        print(f"| {comparison.component} | {comparison.title} | {times} | {library_seconds / sakia_seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sakia", type=Path, required=True, metavar="BINARY")
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet from nexmark_data.py")
    parser.add_argument("--small", type=Path, required=True, help="the same as JSON, with a tenth of the events")
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    bench = Bench(
        args.sakia.resolve(),
        data=args.data.resolve(),
        small_data=args.small.resolve(),
        runs=args.runs,
        queries=[],
        flink_python=None,
        chart=None,
    )
    with tempfile.TemporaryDirectory() as folder:
        print_table(bench, write_flights_as_json(Path(folder, "flights.json")))


if __name__ == "__main__":
    main()
