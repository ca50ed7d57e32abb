"""Compares the result of each run of a case with the expected one."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum

from . import answers
from .answers import Answer, BadChangelog, PrintedRows
from .oracle import Expected, Oracle
from .run_config import RunConfig, reference_config
from .runner import RunExit, Runner

INVALID_SCRIPT = 2  # sakia's exit status when it has read no row
# A refusal is an error that names an unsupported construct. Any other error at planning is a fault.
REFUSAL = re.compile(r"is not supported|are not supported|a temporal join must equate")
CRASH = re.compile(r"panicked|internal error|this is a bug", re.IGNORECASE)
# As the manual says, some state cannot spill, and a job that has too much of it stops.
OVER_MEMORY_LIMIT = "of state cannot go to disk"


class Verdict(Enum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "wrong"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    """The verdict on one run, with the evidence if it is a fault."""

    config: RunConfig
    verdict: Verdict
    detail: str = ""
    expected: Answer = field(default_factory=Answer)
    actual: Answer = field(default_factory=Answer)

    @property
    def is_fault(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.FAILED)

    @property
    def reason(self) -> str:
        """The first line of the error, with its names and numbers replaced by `_`."""
        errors = [line for line in self.detail.splitlines() if line.startswith("error: ") or "panicked" in line]
        if not errors:
            return ""
        return re.sub(r"'[^']*'|\"[^\"]*\"|\b[a-z]?\d+", "_", errors[0].removeprefix("error: "))[:160]


def verdict_of_error(config: RunConfig, exit: RunExit) -> Verdict:
    """Tells an unsupported query from a failure, for a run that ended with an error."""
    if exit.status != INVALID_SCRIPT or CRASH.search(exit.message) or exit.start > 0:
        return Verdict.FAILED
    # Some queries can be planned only after they are rewritten.
    if REFUSAL.search(exit.message) or not config.optimized:
        return Verdict.REFUSED
    return Verdict.FAILED


class Checker:
    """Runs one case in any configuration, and checks the result."""

    def __init__(self, runner: Runner, oracle: Oracle, expected: Expected) -> None:
        self.runner = runner
        self.oracle = oracle
        self.expected = expected
        self.case = runner.case
        self.right_rows: PrintedRows | None = None  # The rows of an earlier run that was right

    def run_to_rows(self, config: RunConfig) -> PrintedRows | Outcome:
        """Runs the case, and returns the rows that its changelog leaves, or the outcome of a run that has none."""
        exit = self.runner.run(config)
        if config.memory_limit and OVER_MEMORY_LIMIT in exit.message:
            return self.run_to_rows(replace(config, memory_limit=None))
        if exit.status != 0 or CRASH.search(exit.message):
            return Outcome(config, verdict_of_error(config, exit), f"{exit.message.strip()}\nexit status {exit.status}")
        try:
            return answers.apply_changelog(exit.printed, may_retract=config.mode == "streaming")
        except BadChangelog as error:
            return Outcome(config, Verdict.WRONG, str(error))

    def check(self, config: RunConfig) -> Outcome:
        """Checks one configuration. A fault of the previous release is not counted: the run is repeated without it."""
        outcome = self.check_run(config)
        if config.begins_on_previous and outcome.verdict != Verdict.RIGHT and not self.previous_is_right(config):
            return self.check_run(replace(config, begins_on_previous=False))
        return outcome

    def previous_is_right(self, config: RunConfig) -> bool:
        """Whether the previous release gets the query right by itself. If not, its checkpoint promises nothing."""
        binaries = self.runner.binaries
        assert binaries.previous
        self.runner.binaries = replace(binaries, sakia=binaries.previous)
        outcome = self.check_run(config)
        self.runner.binaries = binaries
        return outcome.verdict == Verdict.RIGHT

    def check_run(self, config: RunConfig) -> Outcome:
        """Runs the case once, and compares its rows with DuckDB's, or with those of sakia's reference run."""
        reference = reference_config(self.case)
        if reference and self.right_rows is None:
            reference_rows = self.run_to_rows(reference)
            if isinstance(reference_rows, Outcome):
                return reference_rows
            self.right_rows = reference_rows
        rows = self.run_to_rows(config)
        if isinstance(rows, Outcome):
            return rows
        if rows == self.right_rows:
            return Outcome(config, Verdict.RIGHT)
        columns = self.case.query.columns
        actual = answers.parse(rows, columns)
        expected = self.expected.answer if self.right_rows is None else answers.parse(self.right_rows, columns)
        if actual == expected or (self.right_rows is None and self.matches_unoptimized_duckdb(actual)):
            self.right_rows = rows
            return Outcome(config, Verdict.RIGHT)
        return Outcome(config, Verdict.WRONG, answers.difference(expected, actual), expected, actual)

    def matches_unoptimized_duckdb(self, actual: Answer) -> bool:
        return self.expected.all_pairs_are_few and actual == self.oracle.second_opinion(self.case)
