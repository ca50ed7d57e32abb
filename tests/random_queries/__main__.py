"""Runs random composed queries on sakia, and compares each result with DuckDB's.

A query depends on its seed alone, so `--seed N --count 1 --shrink 60` repeats a fault and makes it smaller.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from .generate import FAMILIES
from .runner import Binaries
from .summary import Summary
from .trial import Options, run_trial


def existing_file(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_file():
        raise argparse.ArgumentTypeError(f"there is no file at {path}")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.random_queries", description=__doc__)
    parser.add_argument("--sakia", type=existing_file, required=True, metavar="BINARY")
    parser.add_argument("--previous", type=existing_file, metavar="BINARY", help="an earlier release, to begin each resumed run")
    parser.add_argument("--seed", type=int, default=0, help="that of the first query; the others count on from it")
    parser.add_argument("--count", type=int, default=200, help="the number of queries")
    parser.add_argument("--only", choices=FAMILIES, help="makes every query end with an operator of this family")
    parser.add_argument("--jobs", type=int, default=1, help="the number of queries to check at once")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="the most to spend on shrinking a fault")
    default_folder = Path(tempfile.gettempdir(), "sakia-random-queries")
    parser.add_argument("--faults", type=Path, default=default_folder, metavar="FOLDER", help="where faults are saved")
    arguments = parser.parse_args()

    options = Options(Binaries(arguments.sakia, arguments.previous), arguments.faults, arguments.shrink, arguments.only)
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    summary = Summary()
    # DuckDB and Arrow start threads, which a forked process would lack.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for trial in pool.map(partial(run_trial, options), seeds):
            summary.add(trial)
            if trial.fault:
                print(trial.fault, flush=True)
    summary.print()
    return 0 if summary.passed else 1


if __name__ == "__main__":
    sys.exit(main())
