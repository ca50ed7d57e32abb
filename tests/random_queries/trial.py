"""Takes one seed from its tables to its verdict."""

import shutil
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from .case import Case
from .check import Checker, Outcome, Verdict
from .choices import Choices
from .fault import save_fault
from .generate import random_case
from .oracle import Expected, Oracle
from .runner import Binaries, Runner
from .shapes import Shape, random_shapes
from .shrink import Shrinker
from .tables import Table, random_tables


@dataclass(frozen=True)
class Options:
    binaries: Binaries
    faults_folder: Path
    shrink_seconds: float


@dataclass(frozen=True)
class Run:
    kind: str  # Of its shape
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Trial:
    seed: int
    features: set[str]
    runs: list[Run]
    fault: str | None = None  # What to tell the user

    @property
    def verdict(self) -> Verdict:
        """That of the fault, if there is one. A query is refused if no optimized run takes it."""
        verdicts = {run.verdict for run in self.runs if run.verdict != Verdict.RIGHT or run.kind != "unoptimized"}
        return next(verdict for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.RIGHT, Verdict.REFUSED) if verdict in verdicts)


@dataclass(frozen=True)
class Question:
    case: Case
    expected: Expected


@cache
def process_oracle() -> Oracle:
    return Oracle()


def without_most_unused_columns(random: Choices, case: Case) -> Case:
    """Columns that the query does not read cost time to write, and test little."""
    used = {part.uses for part in case.parts()}
    tables: list[Table] = []
    for table in case.tables:
        columns = tuple(column for column in table.columns if column in used or column.name == "ts" or random.chance(0.25))
        tables.append(replace(table, columns=columns))
    return replace(case, tables=tuple(tables))


def draw(random: Choices, oracle: Oracle) -> Question:
    """A case that DuckDB can answer. Most of those whose answer is empty are passed over."""
    tables = random_tables(random)
    while True:
        case = random_case(random, tables)
        expected = oracle.expected(case)
        if expected and (expected.answer or random.chance(0.25)):
            return Question(without_most_unused_columns(random, case), expected)


def report_fault(options: Options, seed: int, case: Case, outcome: Outcome) -> str:
    """Shrinks and saves a fault, and describes it."""
    oracle = process_oracle()

    def check(smaller: Case, shape: Shape) -> Outcome | None:
        expected = oracle.expected(smaller, bound_pairs=False)
        if expected is None:
            return None
        with TemporaryDirectory() as scratch:
            return Checker(Runner(options.binaries, smaller, Path(scratch), oracle.duck), oracle, expected).check(shape)

    shrinker = Shrinker(case, outcome, check, options.shrink_seconds)
    shrinker.shrink()
    outcome = shrinker.outcome
    folder = options.faults_folder / f"seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    save_fault(Runner(options.binaries, shrinker.case, folder, oracle.duck), outcome)
    detail = "".join(f"\n    {line[:300]}" for line in outcome.detail.splitlines()[:6])
    return f"seed {seed}: {outcome.verdict.value} ({outcome.shape.kind}), saved in {folder}{detail}"


def run_trial(options: Options, seed: int) -> Trial:
    oracle = process_oracle()
    random = Choices(seed)
    question = draw(random, oracle)
    case = question.case
    runs = []
    with TemporaryDirectory() as scratch:
        checker = Checker(Runner(options.binaries, case, Path(scratch), oracle.duck), oracle, question.expected)
        for shape in random_shapes(random, case, question.expected.all_pairs_are_few):
            outcome = checker.check(replace(shape, begins_on_previous=shape.resumes and options.binaries.previous is not None))
            runs.append(Run(outcome.shape.kind, outcome.verdict, outcome.reason))
            if outcome.is_fault:
                return Trial(seed, case.features(), runs, report_fault(options, seed, case, outcome))
    return Trial(seed, case.features(), runs)
