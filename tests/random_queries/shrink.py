"""Makes a faulty case smaller, for as long as it fails in the same way."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from .case import Case, Nesting, View
from .check import Outcome
from .run_config import RunConfig
from .sql import Column, Sql, read
from .tables import Table


def with_table(case: Case, table: Table) -> Case:
    return replace(case, tables=tuple(table if old.name == table.name else old for old in case.tables))


def with_text(case: Case, old: Sql, new: Sql) -> Case:
    return replace(case, views=tuple(replace(view, body=view.body.swap(old, new)) for view in case.views)).pruned()


def defined_columns(views: Iterable[View]) -> Counter[Column]:
    return Counter(part.defines for view in views for part in view.body.walk() if part.defines)


def without_column(case: Case, column: Column) -> Case | None:
    """The case without a column and all that depends on it, unless a whole view does."""
    removed = {column}
    while True:
        views = []
        for view in case.views:
            body = view.body.without(removed)
            if body is None:
                return None
            views.append(replace(view, body=body, columns=tuple(kept for kept in view.columns if kept not in removed)))
        lost = set(defined_columns(case.views) - defined_columns(views))
        if lost <= removed:
            break
        removed |= lost
    tables = [replace(table, columns=tuple(kept for kept in table.columns if kept not in removed)) for table in case.tables]
    if not all(view.columns for view in views) or not all(table.columns for table in tables):
        return None
    return replace(case, tables=tuple(tables), views=tuple(views)).pruned()


def fewer_operators(case: Case) -> Iterator[Case]:
    """Variants of a case that end at an earlier view, or replace a view with one of its inputs."""
    for end, view in enumerate(case.views[:-1], 1):
        if not view.versioned:
            yield replace(case, views=case.views[:end]).pruned()
    for view in case.views[:-1]:
        for part in dict.fromkeys(view.body.walk()):
            if part.reads and not view.versioned:
                yield with_text(case, read(view.name), part)


def fewer_rows(case: Case) -> Iterator[Case]:
    """Variants of a case without a range of one table's rows, longest ranges first."""
    for table in case.tables:
        total = len(table.rows)
        length = total
        while length > total // 16:
            for start in range(0, total, length):
                yield with_table(case, table.with_rows(pa.concat_tables([table.rows[:start], table.rows[start + length :]])))
            length //= 2


def fewer_columns(case: Case) -> Iterator[Case]:
    """Variants of a case without one column."""
    columns = [column for view in reversed(case.views) for column in view.columns]
    for table in case.tables:
        columns += [column for column in table.columns if column.name != "ts" or table.watermark_delay is None]
    for column in columns:
        if smaller := without_column(case, column):
            yield smaller


def simpler_text(case: Case) -> Iterator[Case]:
    """Variants of a case without one list member, or with an expression replaced by one of its operands."""
    for node in dict.fromkeys(case.parts()):
        if node.separator is not None and not node.fixed:
            for index in range(len(node.parts)):
                yield with_text(case, node, replace(node, parts=node.parts[:index] + node.parts[index + 1 :]))
        for part in node.parts:
            if node.type and part.type == node.type and part.uses_a_column():
                yield with_text(case, node, part)


def plainer_script(case: Case) -> Iterator[Case]:
    """Variants of a case with plain views, JSON input, one file for a table, or no watermark."""
    if case.nesting != Nesting.VIEWS:
        yield replace(case, nesting=Nesting.VIEWS)
    for table in case.tables:
        if table.format != "json":
            yield with_table(case, replace(table.with_rows(table.live_rows()), format="json"))
        if len(table.file_starts) > 1:
            yield with_table(case, replace(table, file_starts=(0,)))
        if table.watermark_delay is not None:
            yield with_table(case, replace(table, watermark_delay=None))


class Shrinker:
    """Greedily replaces a faulty case with simpler ones that fail in the same way, until none does or time runs out."""

    def __init__(
        self, case: Case, outcome: Outcome, check: Callable[[Case, RunConfig], Outcome | None], seconds: float
    ) -> None:
        self.case = case
        self.outcome = outcome
        self.check = check
        self.deadline = time.monotonic() + seconds

    def accept(self, case: Case, config: RunConfig) -> bool:
        """Adopts this case and configuration if they fail in the same way, and returns whether they did."""
        if time.monotonic() > self.deadline:
            return False
        outcome = self.check(case, config)
        if outcome is None or outcome.verdict != self.outcome.verdict or outcome.reason != self.outcome.reason:
            return False
        self.case = case
        self.outcome = outcome
        return True

    def simplify_config(self) -> None:
        simplifications: list[Callable[[RunConfig], RunConfig]] = [
            lambda config: replace(config, parallelisms=(1,), begins_on_previous=False),
            lambda config: replace(config, memory_limit=None),
            lambda config: replace(config, max_rows=None),
            lambda config: replace(config, optimized=True),
            lambda config: config if config.resumes or self.case.has_late_rows else replace(config, mode="batch"),
        ]
        for simplify in simplifications:
            simpler = simplify(self.outcome.config)
            if simpler != self.outcome.config:
                self.accept(self.case, simpler)

    def try_candidates(self, simplify: Callable[[Case], Iterator[Case]]) -> None:
        """Tries each simpler case once. Candidates before an accepted one are left for the next round."""
        candidates = list(simplify(self.case))
        index = 0
        while index < len(candidates):
            if self.accept(candidates[index], self.outcome.config):
                candidates = list(simplify(self.case))
            else:
                index += 1

    def shrink(self) -> None:
        while time.monotonic() < self.deadline:
            before = self.outcome
            self.simplify_config()
            for simplify in (fewer_operators, fewer_rows, fewer_columns, simpler_text, plainer_script):
                self.try_candidates(simplify)
            if self.outcome is before:
                return
