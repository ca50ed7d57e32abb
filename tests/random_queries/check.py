"""Judges the runs of one case."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum

from . import answers
from .answers import Answer, BadChangelog, PrintedRows
from .oracle import Expected, Oracle
from .runner import Exit, Runner
from .shapes import Shape, reference_shape

INVALID_SCRIPT = 2  # sakia's exit status when it has read no row
# A refusal by name says which construct sakia does not take. Any other error at planning is a fault.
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
    shape: Shape
    verdict: Verdict
    detail: str = ""
    expected: Answer = field(default_factory=Answer)
    actual: Answer = field(default_factory=Answer)

    @property
    def is_fault(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.FAILED)

    @property
    def reason(self) -> str:
        """The first line of the error, less its names and numbers."""
        errors = [line for line in self.detail.splitlines() if line.startswith("error: ") or "panicked" in line]
        if not errors:
            return ""
        return re.sub(r"'[^']*'|\"[^\"]*\"|\b[a-z]?\d+", "_", errors[0].removeprefix("error: "))[:160]


def verdict_of_error(shape: Shape, exit: Exit) -> Verdict:
    if exit.status != INVALID_SCRIPT or CRASH.search(exit.message) or exit.start > 0:
        return Verdict.FAILED
    # Some queries can be planned only after they are rewritten.
    if REFUSAL.search(exit.message) or not shape.optimized:
        return Verdict.REFUSED
    return Verdict.FAILED


class Checker:
    def __init__(self, runner: Runner, oracle: Oracle, expected: Expected) -> None:
        self.runner = runner
        self.oracle = oracle
        self.expected = expected
        self.case = runner.case
        self.right_rows: PrintedRows | None = None  # Those of an earlier run that was right

    def rows(self, shape: Shape) -> PrintedRows | Outcome:
        """The rows that a run leaves, or why there are none."""
        exit = self.runner.run(shape)
        if shape.memory_limit and OVER_MEMORY_LIMIT in exit.message:
            return self.rows(replace(shape, memory_limit=None))
        if exit.status != 0 or CRASH.search(exit.message):
            return Outcome(shape, verdict_of_error(shape, exit), f"{exit.message.strip()}\nexit status {exit.status}")
        try:
            return answers.apply_changelog(exit.printed, may_retract=shape.mode == "streaming")
        except BadChangelog as error:
            return Outcome(shape, Verdict.WRONG, str(error))

    def check(self, shape: Shape) -> Outcome:
        outcome = self.check_run(shape)
        if shape.begins_on_previous and outcome.verdict != Verdict.RIGHT and not self.previous_is_right(shape):
            return self.check_run(replace(shape, begins_on_previous=False))
        return outcome

    def previous_is_right(self, shape: Shape) -> bool:
        """Whether the previous release gets the query right by itself. If not, its checkpoint promises nothing."""
        binaries = self.runner.binaries
        assert binaries.previous
        self.runner.binaries = replace(binaries, sakia=binaries.previous)
        outcome = self.check_run(shape)
        self.runner.binaries = binaries
        return outcome.verdict == Verdict.RIGHT

    def check_run(self, shape: Shape) -> Outcome:
        reference = reference_shape(self.case)
        if reference and self.right_rows is None:
            reference_rows = self.rows(reference)
            if isinstance(reference_rows, Outcome):
                return reference_rows
            self.right_rows = reference_rows
        rows = self.rows(shape)
        if isinstance(rows, Outcome):
            return rows
        if rows == self.right_rows:
            return Outcome(shape, Verdict.RIGHT)
        columns = self.case.query.columns
        actual = answers.parse(rows, columns)
        expected = self.expected.answer if self.right_rows is None else answers.parse(self.right_rows, columns)
        if actual == expected or (self.right_rows is None and self.is_second_opinion(actual)):
            self.right_rows = rows
            return Outcome(shape, Verdict.RIGHT)
        return Outcome(shape, Verdict.WRONG, answers.difference(expected, actual), expected, actual)

    def is_second_opinion(self, actual: Answer) -> bool:
        return self.expected.all_pairs_are_few and actual == self.oracle.second_opinion(self.case)
