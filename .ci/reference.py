#!/usr/bin/env python3
"""Reproduces GeaFlow's and Storm's reference outputs with the example programs.

Usage: reference.py DATA_DIR, with the folder of the built examples in the variable EXAMPLES.
"""

import csv
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from results import print_totals

Rows = list[tuple[str, ...]]

# The lines in each micro-batch of the `union_sum` example.
UNION_SUM_BATCH_LINES = 5000
# For each of GeaFlow's output files: the example that reproduces it, and that example's first arguments.
GEAFLOW_COMMANDS: dict[str, list[str]] = {
    "wordcount": ["running_count"],
    "count2": ["source_windows", "count"],
    "agg": ["source_windows", "total"],
    "agg3": ["source_windows", "last"],
    "agg4": ["source_windows", "last-of-all"],
}


@dataclass(frozen=True)
class Outputs:
    """The rows that an example printed, and the reference rows. Their order does not matter."""

    actual: Rows
    expected: Rows


Check = Callable[[], Outputs]


def run_example(example: str, *arguments: str) -> list[str]:
    """Runs a built example, and returns the lines that it printed."""
    program = Path(os.environ.get("EXAMPLES", "target/debug/examples")) / example
    process = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=300, check=False)
    if process.returncode != 0:
        raise RuntimeError(f"{example} ended with status {process.returncode}: {process.stderr.strip()}")
    return process.stdout.splitlines()


def parse_tuples(lines: list[str]) -> Rows:
    """Parses lines such as `(a,1)`, GeaFlow's output format."""
    return [tuple(line.strip("()").split(",")) for line in lines if line]


def geaflow_outputs(folder: Path, name: str) -> Outputs:
    printed = run_example(*GEAFLOW_COMMANDS[name], str(folder / "email_edge"))
    reference = (folder / name).read_text().splitlines()
    return Outputs(parse_tuples(printed), parse_tuples(reference))


def union_sum_outputs(edges: Path) -> Outputs:
    """GeaFlow has no reference output for `union_sum`, so a plain loop computes the expected rows."""
    lines = edges.read_text().split()
    expected: Rows = []
    sums: Counter[int] = Counter()
    for start in range(0, len(lines), UNION_SUM_BATCH_LINES):
        batch = lines[start : start + UNION_SUM_BATCH_LINES]
        union = batch + batch
        numbers = [int(number) for line in union for number in line.split(",")]
        for number in numbers:
            sums[number] += number
        expected += [(str(number), str(sums[number])) for number in set(numbers)]
    actual = [tuple(line.split(",")) for line in run_example("union_sum", str(edges))]
    return Outputs(actual, expected)


def storm_outputs(folder: Path, case: str) -> Outputs:
    """Runs one of Storm's join cases, which is a line of cases.jsonl. Nulls become empty strings, as in the reference CSV."""
    actual = []
    for line in run_example("json_join", str(folder), case):
        actual.append(tuple("" if value is None else str(value) for value in json.loads(line)))
    expected_path = folder / json.loads(case)["expected"]
    with expected_path.open(newline="") as file:
        rows_with_header = [tuple(row) for row in csv.reader(file)]
    return Outputs(actual, rows_with_header[1:])


def checks(data: Path) -> dict[str, Check]:
    """Every check, by its printed name."""
    by_name: dict[str, Check] = {}
    for name in GEAFLOW_COMMANDS:
        by_name[f"geaflow {name}"] = partial(geaflow_outputs, data / "geaflow", name)
    by_name["union_sum"] = partial(union_sum_outputs, data / "geaflow/email_edge")
    for case in (data / "storm/cases.jsonl").read_text().splitlines():
        by_name[f"storm {json.loads(case)['case']}"] = partial(storm_outputs, data / "storm", case)
    return by_name


def check_error(check: Check) -> str | None:
    """Runs a check, and returns what went wrong, or None if it passed."""
    try:
        outputs = check()
    except (OSError, RuntimeError, ValueError, subprocess.TimeoutExpired) as error:
        return str(error)
    actual = Counter(outputs.actual)
    expected = Counter(outputs.expected)
    if actual == expected:
        return None
    return f"missing {list(expected - actual)[:3]}, unexpected {list(actual - expected)[:3]}"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    errors = {name: check_error(check) for name, check in checks(Path(sys.argv[1])).items()}
    for name, error in errors.items():
        print(f"ok    {name}" if error is None else f"FAIL  {name}: {error}")
    failed = sum(error is not None for error in errors.values())
    print_totals(len(errors) - failed, failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
