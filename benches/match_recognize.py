#!/usr/bin/env python3
"""Times MATCH_RECOGNIZE on card payments in sakia and Flink, and checks that both find the same matches.

Both read one CSV file and write their matches as CSV. sakia is timed from launch to exit, with checkpoints. Flink is
timed without the JVM's start or planning, after a first run of the same job on a tenth of the rows.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
from engines import BENCHES_FOLDER, CHECKPOINTED

PAYMENTS_PER_CARD = 50


@dataclass(frozen=True)
class Rule:
    """A pattern over the table `payments`, whose measures are `first_id` and `payments`."""

    title: str
    clauses: str


RULES = [
    Rule(
        "Small payments, then a large one",
        """PATTERN (probe{2,} hit) WITHIN INTERVAL '10' MINUTE
        DEFINE probe AS probe.amount < 200, hit AS hit.amount > 800""",
    ),
    Rule(
        "Rising payments, then a fall",
        """PATTERN (rise{3,} fall) WITHIN INTERVAL '10' MINUTE
        DEFINE rise AS LAST(rise.amount, 1) IS NULL OR rise.amount > LAST(rise.amount, 1),
          fall AS fall.amount < AVG(rise.amount)""",
    ),
]


def write_payments(path: Path, rows: int) -> None:
    """Writes a payment for each millisecond, with a random card and a random amount below 1,000."""
    cards = max(1, rows // PAYMENTS_PER_CARD)
    payments = f"""SELECT id, hash(id) % {cards}, hash(id, 'amount') % 1000,
      strftime(TIMESTAMP '2024-01-01' + to_milliseconds(id), '%Y-%m-%d %H:%M:%S.%g') FROM range({rows}) AS ids(id)"""
    with duckdb.connect() as database:
        database.execute(f"COPY ({payments}) TO $target (FORMAT csv, HEADER false)", {"target": str(path)})


def script(rule: Rule, payments: Path, output: Path) -> str:
    return f"""CREATE TABLE payments (id BIGINT, card BIGINT, amount INT, ts TIMESTAMP(3),
      WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
    WITH ('connector' = 'filesystem', 'path' = '{payments}', 'format' = 'csv');
    CREATE TABLE alerts (card BIGINT, first_id BIGINT, payments BIGINT)
    WITH ('connector' = 'filesystem', 'path' = '{output}', 'format' = 'csv');
    INSERT INTO alerts SELECT * FROM payments MATCH_RECOGNIZE (
      PARTITION BY card ORDER BY ts MEASURES FIRST(id) AS first_id, COUNT(id) AS payments
      AFTER MATCH SKIP PAST LAST ROW {rule.clauses})"""


def read_matches(output: Path) -> list[str]:
    """The sorted lines of a sink's files, without any header."""
    lines = [line for file in output.glob("part-*") for line in file.read_text().splitlines()]
    return sorted(line for line in lines if line[:1].isdigit())


def run_sakia(sakia: Path, rule: Rule, payments: Path) -> tuple[float, list[str]]:
    """The seconds that one run takes, and its matches."""
    with tempfile.TemporaryDirectory() as work:
        command = [str(sakia), "run", *CHECKPOINTED, "-e", script(rule, payments, Path(work, "out"))]
        started = time.perf_counter()
        process = subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
        if process.returncode != 0:
            sys.exit(process.stderr)
        return seconds, read_matches(Path(work, "out"))


def run_flink(flink: "subprocess.Popen[str]", rule: Rule, payments: Path) -> tuple[float, list[str]]:
    """Like `run_sakia`, in a process that runs flink.py."""
    assert flink.stdin and flink.stdout
    with tempfile.TemporaryDirectory() as work:
        print(json.dumps(script(rule, payments, Path(work, "out"))), file=flink.stdin, flush=True)
        reply = flink.stdout.readline()
        if not reply:
            sys.exit(f"Flink failed on: {rule.title}")
        return float(reply), read_matches(Path(work, "out"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sakia", type=Path, required=True, metavar="BINARY")
    parser.add_argument("--flink", type=Path, required=True, metavar="PYTHON", help="an interpreter that has apache-flink")
    parser.add_argument("--data", type=Path, metavar="DIR", help="where to write the input, in a temporary folder")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=5, help="how often sakia runs each rule. Flink runs it once.")
    args = parser.parse_args()

    print("| Rule | Matches | sakia, s | Flink, s | Speed against Flink |\n|---|---|---|---|---|")
    command = [args.flink, BENCHES_FOLDER / "flink.py"]
    with (
        tempfile.TemporaryDirectory(dir=args.data) as data,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as flink,
    ):
        payments = Path(data, "payments.csv").resolve()
        warm_up = Path(data, "warm-up.csv").resolve()
        write_payments(payments, args.rows)
        write_payments(warm_up, args.rows // 10)
        for rule in RULES:
            run_flink(flink, rule, warm_up)
            runs = [run_sakia(args.sakia.resolve(), rule, payments) for _ in range(args.runs)]
            flink_seconds, flink_matches = run_flink(flink, rule, payments)
            if any(matches != flink_matches for _, matches in runs):
                sys.exit(f"sakia and Flink disagree on: {rule.title}")
            seconds = statistics.median(seconds for seconds, _ in runs)
            speed = flink_seconds / seconds
            print(f"| {rule.title} | {len(flink_matches):,} | {seconds:.3f} | {flink_seconds:.1f} | {speed:.1f} |", flush=True)


if __name__ == "__main__":
    main()
