#!/usr/bin/env python3
"""Times Nexmark q0 into a Delta table and an Iceberg table, each against plain Parquet files in the same store.

The binary must be built with the `iceberg` feature. SeaweedFS is the catalog and the S3 store, and shares the cores.
The files that deltalake and pyiceberg find in the tables must have the rows of the input.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.fs
from deltalake import DeltaTable
from engines import STREAMING, nexmark_job
from pyiceberg.catalog.rest import RestCatalog
from seaweedfs import ACCESS_KEY, PLAIN_BUCKET, SECRET_KEY, SeaweedFs, start_seaweedfs

CHECKED_COLUMNS = ["auction", "bidder", "dateTime"]


@dataclass(frozen=True)
class Destination:
    """A kind of sink. Each run writes a new table, which the functions get the name of."""

    store: str
    title: str
    options: Callable[[str], dict[str, str]]
    read: Callable[[str], pyarrow.Table]


def destinations(server: SeaweedFs, work: Path) -> list[Destination]:
    """The sinks to time. Each table format comes after plain Parquet in its store."""
    catalog = RestCatalog("bench", **server.iceberg_options())
    s3 = pyarrow.fs.S3FileSystem(
        access_key=ACCESS_KEY, secret_key=SECRET_KEY, region="us-east-1", endpoint_override=server.s3_url
    )
    iceberg = {"connector": "iceberg", "catalog-type": "rest", "catalog-database": "bench"} | server.iceberg_options()
    return [
        Destination(
            "Local disk",
            "Parquet files",
            lambda name: {"path": str(work / name), "format": "parquet"},
            lambda name: pyarrow.dataset.dataset(work / name).to_table(CHECKED_COLUMNS),
        ),
        Destination(
            "Local disk",
            "Delta table",
            lambda name: {"connector": "delta", "table-path": str(work / name)},
            lambda name: pyarrow.dataset.dataset(DeltaTable(work / name).file_uris()).to_table(CHECKED_COLUMNS),
        ),
        Destination(
            "S3 on loopback",
            "Parquet files",
            lambda name: {"path": f"s3://{PLAIN_BUCKET}/{name}", "format": "parquet"},
            lambda name: pyarrow.dataset.dataset(f"{PLAIN_BUCKET}/{name}", filesystem=s3).to_table(CHECKED_COLUMNS),
        ),
        Destination(
            "S3 on loopback",
            "Iceberg table",
            lambda name: iceberg | {"catalog-table": name},
            lambda name: catalog.load_table(("bench", name)).scan(selected_fields=tuple(CHECKED_COLUMNS)).to_arrow(),
        ),
    ]


def summary(rows: pyarrow.Table) -> list[object]:
    """A few values that differ if rows are lost, repeated or changed."""
    sums = [pyarrow.compute.sum(rows[column]).as_py() for column in ("auction", "bidder")]
    return [rows.num_rows, *sums, pyarrow.compute.min_max(rows["dateTime"]).as_py()]


def time_job(sakia: Path, data: Path, options: dict[str, str]) -> float:
    """The seconds from the launch of sakia to its exit."""
    sink = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    command = [str(sakia), "run", "--var", f"DATA={data}", *STREAMING, "-e", f"\n{nexmark_job('q0').script(sink)}"]
    started = time.perf_counter()
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        sys.exit(process.stderr)
    return time.perf_counter() - started


def print_table(sakia: Path, work: Path, sinks: list[Destination], runs: int) -> None:
    data = work / "input"
    expected = summary(pyarrow.dataset.dataset(data / "bid").to_table(CHECKED_COLUMNS))
    seconds: list[list[float]] = [[] for _ in sinks]
    # The sinks take turns, so noise affects them equally. The first round is checked, and is not timed.
    for run in range(runs + 1):
        for index, sink in enumerate(sinks):
            name = f"table_{index}_{run}"
            seconds[index].append(time_job(sakia, data, sink.options(name)))
            if run == 0 and summary(sink.read(name)) != expected:
                sys.exit(f"{sink.title}, {sink.store}: the rows differ from the input")
            shutil.rmtree(work / name, ignore_errors=True)

    print(f"| Store | Nexmark q0, {expected[0]:,} bids, into | Seconds | Against Parquet files |")
    print("|---|---|---|---|")
    plain_seconds: dict[str, float] = {}
    for sink, times in zip(sinks, seconds, strict=True):
        median = statistics.median(times[1:])
        print(f"| {sink.store} | {sink.title} | {median:.2f} | {median / plain_seconds.setdefault(sink.store, median):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sakia", type=Path, required=True, metavar="BINARY")
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet from nexmark_data.py")
    parser.add_argument("--files", type=int, help="read only this many of the files of bids (default: all)")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, start_seaweedfs() as server:
        work = Path(folder)
        (work / "input/bid").mkdir(parents=True)
        for file in sorted((args.data.resolve() / "bid").glob("*.parquet"))[: args.files]:
            (work / "input/bid" / file.name).symlink_to(file)
        os.environ.update(server.s3_environment(), AWS_EC2_METADATA_DISABLED="true")
        print_table(args.sakia.resolve(), work, destinations(server, work), args.runs)


if __name__ == "__main__":
    main()
