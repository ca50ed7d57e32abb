#!/usr/bin/env python3
"""Runs the README's job over a year of flights whose months are out of order, and compares the result with DuckDB's.

Usage: flights_year.py NYCFLIGHTS13_FOLDER BINARY
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
from results import CheckResult, report

ROOT = Path(__file__).resolve().parent.parent
# The mean is rounded because a floating-point sum depends on the order of its terms.
COMPARED_COLUMNS = "origin, hour, flights, round(mean_delay, 9), wind_mph, visibility_miles"
EXPECTED_QUERY = """
WITH delays AS (
  SELECT origin, date_trunc('hour', departure) AS hour, count(*) AS flights, avg(dep_delay) AS mean_delay
  FROM '{work}/testdata/flights/*.parquet' GROUP BY ALL),
conditions AS (
  SELECT origin, date_trunc('hour', observed) AS hour, max(wind_speed) AS wind_mph, min(visib) AS visibility_miles
  FROM '{work}/testdata/weather/*.parquet' GROUP BY ALL)
SELECT {columns} FROM delays LEFT JOIN conditions USING (origin, hour) ORDER BY ALL"""
RUN_OPTIONS = [
    ["--parallelism", "1"],
    ["--parallelism", "2"],
    ["--parallelism", "3", "--set", "sakia.micro-batch.max-rows=5000"],
]


def checks(published: str, sakia: Path) -> Iterator[CheckResult]:
    """Converts the published CSV files to Parquet, and runs the job on them once with each of `RUN_OPTIONS`."""
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([sys.executable, ROOT / "testdata/make_flights.py", published, f"{work}/testdata"], check=True)
        expected = duckdb.execute(EXPECTED_QUERY.format(work=work, columns=COMPARED_COLUMNS)).fetchall()
        for options in RUN_OPTIONS:
            command = [str(sakia), "run", str(ROOT / "sql/hourly_delays.sql"), *options]
            subprocess.run(command, cwd=work, check=True, stdout=subprocess.DEVNULL)
            output_query = f"SELECT {COMPARED_COLUMNS} FROM '{work}/out/hourly_delays/*.parquet' ORDER BY ALL"
            actual = duckdb.execute(output_query).fetchall()
            yield CheckResult(f"{len(actual)} of {len(expected)} hours with {' '.join(options)}", actual == expected)


def main(published: str, sakia: str) -> int:
    return report(checks(published, Path(sakia).resolve()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
