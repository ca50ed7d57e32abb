#!/usr/bin/env python3
"""Times whole jobs with each part of sakia that replaces a library, and with that library in its place.

The binary must be built with the `bench-baselines` feature, which makes it read `SAKIA_BASELINE` (src/baseline.rs).
"""

import argparse
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from engines import BLACKHOLE, PARQUET, STREAMING, Bench, Job, nexmark_csv_tables, nexmark_job


@dataclass(frozen=True)
class Comparison:
    """A Nexmark query that spends much of its time in one component."""

    component: str
    """The value of `SAKIA_BASELINE` that replaces the component with the library."""
    query: str
    input_format: str = "parquet"
    sink: str = BLACKHOLE


COMPARISONS = [
    Comparison("parquet-decoder", "tumble"),
    Comparison("parquet-decoder", "q2"),
    Comparison("parquet-encoder", "q0", sink=PARQUET),
    Comparison("parquet-encoder", "q20", sink=PARQUET),
    Comparison("json-tape", "tumble", input_format="json"),
    Comparison("json-tape", "q0", input_format="json"),
    Comparison("csv-splitter", "tumble", input_format="csv"),
    Comparison("csv-splitter", "q0", input_format="csv"),
    Comparison("key-table", "tumble"),
    Comparison("key-table", "q15"),
]


def time_job(bench: Bench, comparison: Comparison, baseline: str) -> float:
    """The seconds that one run takes with `SAKIA_BASELINE` set to `baseline`."""
    job = nexmark_job(comparison.query)
    if comparison.input_format != "parquet":
        tables = nexmark_csv_tables()
        tables = tables.replace("/csv/", f"/{comparison.input_format}/")
        tables = tables.replace("'csv'", f"'{comparison.input_format}'")
        job = Job(tables, job.query)
    with patch.dict(os.environ, SAKIA_BASELINE=baseline):
        return bench.time_sakia(job, comparison.sink, STREAMING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sakia", type=Path, required=True, metavar="BINARY")
    parser.add_argument("--data", type=Path, required=True, help="a folder from nexmark_data.py, in all three formats")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    data = args.data.resolve()
    bench = Bench(args.sakia.resolve(), data=data, small_data=data, runs=args.runs, queries=[], flink_python=None, chart=None)

    print("| Component | Job | sakia's, s | The library's, s | Speed-up |")
    print("|---|---|---|---|---|")
    for comparison in COMPARISONS:
        sakia_seconds, library_seconds = bench.median_seconds(
            partial(time_job, bench, comparison, ""),
            partial(time_job, bench, comparison, comparison.component),
        )
        job = f"{comparison.query} from {comparison.input_format}"
        if comparison.sink == PARQUET:
            job += " to parquet"
        speed_up = library_seconds / sakia_seconds
        print(f"| {comparison.component} | {job} | {sakia_seconds:.3f} | {library_seconds:.3f} | {speed_up:.2f} |", flush=True)


if __name__ == "__main__":
    main()
