#!/usr/bin/env python3
"""Compares the matches of random MATCH_RECOGNIZE patterns in sakia with those in Apache Flink.

Run it with an interpreter that has apache-flink. Flink runs within this process and listens on loopback only.
The script prints each query whose answers differ.

With `?` or a reluctant quantifier, one row can start several matches that are complete before any is emitted. Flink
then emits whichever its priority queue has on top, so a few such patterns differ. The script exits with 1 if more than
a tenth of them do, or any other pattern.

Without WITHIN, Flink never emits the matches that wait for an undecided start at the end of the input. Batch mode does,
so there it may have more matches than Flink.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

KEYS = 12
ROWS = 360
# The patterns that share one job, since starting a Flink job takes longer than running it.
PATTERNS_PER_JOB = 10
VARIABLES = "ABCD"
QUANTIFIERS = ["", "", "", "+", "+", "*", "?", "{2}", "{2,}", "{1,3}", "{0,2}", "+?", "*?", "{2,}?", "{1,3}?", "{0,2}?"]
OPTIONAL_QUANTIFIERS = {"*", "?", "{0,2}", "*?", "{0,2}?"}
GREEDY_QUANTIFIERS = {"+", "*", "{2,}", "{1,3}", "{0,2}"}
ADDRESS_SETTINGS = ["rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host"]

# The watermark stays behind all rows, because Flink's moves by the clock.
TABLE = """CREATE TABLE t (id INT, k INT, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' DAY)
WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'json')"""

# For each pattern's number, its matches as sorted JSON texts.
Answers = dict[int, list[str]]


@dataclass(frozen=True)
class Pattern:
    """A random query. Its first column is `number`, and all patterns have columns of the same types."""

    number: int
    sql: str
    is_ambiguous: bool  # Whether one row can start several matches
    has_within: bool


def random_rows(rng: random.Random) -> str:
    """JSON lines that are a little out of order, with ties in time and a few null values."""
    lines = []
    for row in range(ROWS):
        second = max(0, row // 4 - rng.randrange(3))
        value = None if rng.random() < 0.04 else rng.randrange(10)
        time = f"2024-01-01 00:{second // 60:02}:{second % 60:02}"
        lines.append(json.dumps({"id": row, "k": rng.randrange(KEYS), "v": value, "ts": time}))
    return "\n".join(lines) + "\n"


def random_condition(rng: random.Random, own: str, variables: str) -> str:
    """A condition of the variable `own`, which may read the rows of any variable up to it."""
    other = rng.choice(variables[: variables.index(own) + 1])
    compare = rng.choice(["<", "<=", ">", ">="])
    bound = rng.randrange(2, 8)
    return rng.choice(
        [
            f"{own}.v {compare} {bound}",
            f"{own}.v {compare} {bound}",
            f"v {compare} {bound}",
            f"MOD({own}.v, 3) <> {bound % 3}",
            f"{own}.v {compare} {other}.v",
            f"{own}.v {compare} FIRST({other}.v)",
            f"LAST({own}.v, 1) IS NULL OR {own}.v {compare} LAST({own}.v, 1)",
            f"v {compare} COALESCE(LAST(v, {rng.randrange(1, 3)}), {bound})",
            f"{own}.v > 0 AND COALESCE(FIRST({other}.v, 1), {bound}) {compare} {own}.v",
            f"SUM({own}.v) < {3 * bound}",
            f"COUNT({other}.v) < 3 AND {own}.v {compare} {bound}",
            f"{own}.v {compare} AVG({other}.v)",
            f"MAX(v) - MIN(v) <= {bound}",
        ]
    )


def random_quantifiers(rng: random.Random, count: int) -> list[str]:
    """Quantifiers that Flink accepts: not all are optional, and a greedy one is neither last nor before `*` or `?`."""
    while True:
        quantifiers = rng.choices(QUANTIFIERS, k=count)
        successors = {after for before, after in pairwise([*quantifiers, "end"]) if before in GREEDY_QUANTIFIERS}
        if successors.isdisjoint({"end", "*", "*?", "?"}) and not OPTIONAL_QUANTIFIERS.issuperset(quantifiers):
            return quantifiers


def random_pattern(rng: random.Random, number: int) -> Pattern:
    variables = VARIABLES[: rng.choice([1, 2, 2, 3, 3, 3, 4])]
    quantified = list(zip(variables, random_quantifiers(rng, len(variables)), strict=True))
    required = [variable for variable, quantifier in quantified if quantifier not in OPTIONAL_QUANTIFIERS]
    skips = ["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW"]
    # Skipping to a variable fails if it has no row, or has the match's first one.
    skips += [f"TO {rng.choice(['FIRST ', 'LAST ', ''])}{variable}" for variable in required[1:]]
    skip = f"AFTER MATCH SKIP {rng.choice(skips)}" if rng.random() < 0.9 else ""
    within = f"WITHIN INTERVAL '{rng.randrange(3, 20)}' SECOND" if rng.random() < 0.4 else ""
    # The time of a match that waited for another to time out depends on Flink's watermark.
    time = "LAST(ts)" if within else "MATCH_ROWTIME()"
    defined = [variable for variable in variables if rng.random() < 0.85] or [variables[-1]]
    conditions = ", ".join(f"{variable} AS {random_condition(rng, variable, variables)}" for variable in defined)
    counts = " + ".join(f"{100**place} * COUNT({variable}.id)" for place, variable in enumerate(reversed(variables)))
    sql = f"""SELECT {number} AS pattern_id, first_id, counts, total, earlier, CAST(seen AS STRING) AS seen
FROM t MATCH_RECOGNIZE (
  {"PARTITION BY k" if rng.random() < 0.8 else ""} ORDER BY ts{rng.choice(["", ", id DESC", ", v, id"])}
  MEASURES FIRST(id) AS first_id, {counts} AS counts, SUM({rng.choice(variables)}.v) AS total,
    LAST({rng.choice(variables)}.id, {rng.randrange(2)}) AS earlier, {time} AS seen
  {skip} PATTERN ({" ".join(variable + quantifier for variable, quantifier in quantified)}) {within}
  DEFINE {conditions})"""
    return Pattern(number, sql, any("?" in quantifier for _, quantifier in quantified), bool(within))


def jobs(patterns: list[Pattern]) -> list[str]:
    """Queries that together give the matches of all patterns."""
    groups = [patterns[start : start + PATTERNS_PER_JOB] for start in range(0, len(patterns), PATTERNS_PER_JOB)]
    return ["\nUNION ALL\n".join(pattern.sql for pattern in group) for group in groups]


def by_pattern(rows: list[list[object]]) -> Answers:
    answers: Answers = defaultdict(list)
    for row in rows:
        answers[int(str(row[0]))].append(json.dumps(row[1:]))
    return {number: sorted(matches) for number, matches in answers.items()}


def flink_rows(table: str, queries: list[str]) -> list[list[object]]:
    settings = Configuration()
    for key, value in {**dict.fromkeys(ADDRESS_SETTINGS, "127.0.0.1"), "parallelism.default": "1"}.items():
        settings.set_string(key, value)
    flink = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(settings).build())
    flink.execute_sql(table)
    rows: list[list[object]] = []
    for query in queries:
        # The rows go through a file, because passing them to Python is slow.
        texts = f"SELECT JSON_ARRAY(pattern_id, first_id, counts, total, earlier, seen NULL ON NULL) FROM ({query})"
        with tempfile.TemporaryDirectory() as output:
            flink.execute_sql(
                f"CREATE TABLE answer (line STRING) WITH ('connector' = 'filesystem', 'path' = '{output}', 'format' = 'raw')"
            )
            flink.execute_sql(f"INSERT INTO answer {texts}").wait()
            flink.execute_sql("DROP TABLE answer")
            for file in Path(output).glob("part-*"):
                rows.extend(json.loads(line) for line in file.read_text().splitlines())
    return rows


def sakia_rows(sakia: Path, table: str, queries: list[str], options: list[str]) -> list[list[object]]:
    rows = []
    for query in queries:
        command = [str(sakia), "run", "--format", "json", *options, "-e", f"{table}; {query}"]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if process.returncode != 0:
            sys.exit(process.stderr)
        rows.extend([list(json.loads(line).values()) for line in process.stdout.splitlines()])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sakia", type=Path, required=True, metavar="BINARY")
    parser.add_argument("--patterns", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--answers", type=Path, metavar="FILE", help="keeps Flink's answers for a run with the same seed")
    args = parser.parse_args()

    rng = random.Random(args.seed)
    differing = set()
    with tempfile.TemporaryDirectory() as work:
        Path(work, "t.json").write_text(random_rows(rng))
        table = TABLE.format(path=Path(work, "t.json"))
        patterns = [random_pattern(rng, number) for number in range(args.patterns)]
        answers_file = args.answers or Path(work, "answers.json")
        if not answers_file.exists():
            answers_file.write_text(json.dumps(flink_rows(table, jobs(patterns))))
        expected = by_pattern(json.loads(answers_file.read_text()))

        for mode in ("streaming", "batch"):
            actual = by_pattern(sakia_rows(args.sakia, table, jobs(patterns), ["--set", f"execution.runtime-mode={mode}"]))
            for pattern in patterns:
                in_flink = expected.get(pattern.number, [])
                in_sakia = actual.get(pattern.number, [])
                if mode == "batch" and not pattern.has_within and set(in_flink) <= set(in_sakia):
                    continue
                if in_flink != in_sakia:
                    differing.add(pattern.number)
                    print(f"In {mode} mode, Flink has {len(in_flink)} matches and sakia {len(in_sakia)}:\n{pattern.sql}")
                    print("  only in Flink:", *sorted(set(in_flink) - set(in_sakia))[:3])
                    print("  only in sakia:", *sorted(set(in_sakia) - set(in_flink))[:3])
    matches = sum(len(matches) for matches in expected.values())
    ambiguous = {pattern.number for pattern in patterns if pattern.is_ambiguous}
    print(f"Flink found {matches} matches, of {len(expected)} of the {len(patterns)} patterns.")
    print(f"{len(differing & ambiguous)} of {len(ambiguous)} ambiguous patterns differ, and {len(differing - ambiguous)} others.")
    return 1 if differing - ambiguous or 10 * len(differing) > len(ambiguous) else 0


if __name__ == "__main__":
    sys.exit(main())
