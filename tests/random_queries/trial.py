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
from .run_config import RunConfig, random_configs
from .runner import Binaries, Runner
from .shrink import Shrinker
from .tables import Table, random_tables


@dataclass(frozen=True)
class Options:
    binaries: Binaries
    faults_folder: Path
    shrink_seconds: float
    family: str | None  # See `generate.FAMILIES`.


@dataclass(frozen=True)
class Run:
    """What the summary needs to know of one run."""

    kind: str  # See `RunConfig.kind`.
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Trial:
    """The results of all runs of one seed."""

    seed: int
    features: set[str]
    runs: list[Run]
    fault: str | None = None  # What to tell the user

    @property
    def verdict(self) -> Verdict:
        """The verdict of the fault, if there is one. A query is refused if no optimized run accepts it."""
        verdicts = {run.verdict for run in self.runs if run.verdict != Verdict.RIGHT or run.kind != "unoptimized"}
        return next(verdict for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.RIGHT, Verdict.REFUSED) if verdict in verdicts)


@dataclass(frozen=True)
class SolvedCase:
    """A case with its expected result."""

    case: Case
    expected: Expected


@cache
def process_oracle() -> Oracle:
    """The one oracle of this worker process."""
    return Oracle()


def without_most_unused_columns(random: Choices, case: Case) -> Case:
    """Drops most table columns that the query does not read, as they cost time to write and test little."""
    used = {part.uses for part in case.parts()}
    tables: list[Table] = []
    for table in case.tables:
        columns = tuple(column for column in table.columns if column in used or column.name == "ts" or random.chance(0.25))
        tables.append(replace(table, columns=columns))
    return replace(case, tables=tuple(tables))


def random_solved_case(random: Choices, oracle: Oracle, family: str | None) -> SolvedCase:
    """A case that DuckDB can answer. Most of those whose answer is empty are skipped."""
    tables = random_tables(random)
    while True:
        case = random_case(random, tables, family)
        expected = oracle.expected(case)
        if expected and (expected.answer or random.chance(0.25)):
            return SolvedCase(without_most_unused_columns(random, case), expected)


def report_fault(options: Options, seed: int, case: Case, outcome: Outcome) -> str:
    """Shrinks and saves a fault, and describes it."""
    oracle = process_oracle()

    def check(smaller: Case, config: RunConfig) -> Outcome | None:
        expected = oracle.expected(smaller, bound_pairs=False)
        if expected is None:
            return None
        with TemporaryDirectory() as scratch:
            runner = Runner(options.binaries, smaller, Path(scratch), oracle.duck)
            return Checker(runner, oracle, expected).check(config)

    shrinker = Shrinker(case, outcome, check, options.shrink_seconds)
    shrinker.shrink()
    outcome = shrinker.outcome
    folder = options.faults_folder / f"seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    save_fault(Runner(options.binaries, shrinker.case, folder, oracle.duck), outcome)
    detail = "".join(f"\n    {line[:300]}" for line in outcome.detail.splitlines()[:6])
    return f"seed {seed}: {outcome.verdict.value} ({outcome.config.kind}), saved in {folder}{detail}"


def run_trial(options: Options, seed: int) -> Trial:
    """Generates the case of a seed, and checks it in each configuration until one has a fault."""
    oracle = process_oracle()
    random = Choices(seed)
    solved = random_solved_case(random, oracle, options.family)
    case = solved.case
    runs = []
    with TemporaryDirectory() as scratch:
        checker = Checker(Runner(options.binaries, case, Path(scratch), oracle.duck), oracle, solved.expected)
        for config in random_configs(random, case, solved.expected.all_pairs_are_few):
            begins_on_previous = config.resumes and options.binaries.previous is not None
            outcome = checker.check(replace(config, begins_on_previous=begins_on_previous))
            runs.append(Run(outcome.config.kind, outcome.verdict, outcome.reason))
            if outcome.is_fault:
                return Trial(seed, case.features(), runs, report_fault(options, seed, case, outcome))
    return Trial(seed, case.features(), runs)
