"""The state of a query that is being generated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from ..case import Pairing, Requirement, View
from ..choices import Choices
from ..sql import ARRIVAL, OPEN_TIE, Column, Sql, read, scalars
from ..tables import MAX_TINY_ROWS, Table
from .relation import Relation, SelectList, Window

# Adds a view whose inputs have at most the given number of levels of operators.
Operator = Callable[["Builder", int], Relation]


@dataclass(frozen=True)
class BuiltRelation:
    """The output of an operator, kept so that a later operator can read it again."""

    depth: int
    relation: Relation


def table_relation(table: Table) -> Relation:
    time = None
    if table.watermark_delay is not None:
        time = next(column for column in table.columns if column.name == "ts")
    return Relation(read(table.name), table.columns, table.appends, time, ordered=table.appends)


class Builder:
    """Builds a query from the top down. Each operator is a view, which any later one may read again."""

    def __init__(self, random: Choices, tables: Sequence[Table], operators: Mapping[Operator, float]) -> None:
        self.random = random
        self.operators = operators
        self.tables = [table_relation(table) for table in tables]
        self.size = max(table.size for table in tables)
        self.tiny = self.size <= MAX_TINY_ROWS
        self.large = self.size > 600  # Pairing all the rows of two tables would cost too much.
        self.allows_open_ties = random.chance(0.12)
        self.fresh_names = (f"c{number}" for number in count(1))
        self.views: list[View] = []
        self.built: list[BuiltRelation] = []

    def relation(self, depth: int) -> Relation:
        """A table, an earlier view or a new one, with at most `depth` levels of operators."""
        if depth <= 0:
            return self.random.choice(self.tables)
        reusable = [built.relation for built in self.built if built.depth <= depth]
        if reusable and self.random.chance(0.2):
            return reusable[-1]
        operator = self.random.weighted(self.operators)
        relation = operator(self, depth - 1)
        self.built.append(BuiltRelation(depth, relation))
        return relation

    def relation_that(self, depth: int, fits: Callable[[Relation], bool]) -> Relation:
        """Generates relations until one fits, lowering the depth now and then. The first table must fit."""
        while True:
            built_before = len(self.built)
            relation = self.relation(depth)
            if fits(relation):
                return relation
            del self.built[built_before:]
            if self.random.chance(0.15):
                depth -= 1

    def timed_relation(self, depth: int) -> Relation:
        """An appending relation with an event time."""
        return self.relation_that(depth, lambda relation: relation.appends and relation.time is not None)

    def arrival(self, data: Relation, within_windows: bool = False) -> Sql | None:
        """What breaks ties in DuckDB as arrival does in sakia, or None if the query must have no ties."""
        if data.ordered and (within_windows or not data.window):
            return ARRIVAL
        return OPEN_TIE if self.allows_open_ties else None

    def row_order(self, data: Relation, within_windows: bool) -> Sql | None:
        """Like `arrival`, for an order-sensitive aggregate. After some operators the manual promises no order."""
        if data.sorted_by_key:
            return OPEN_TIE if self.allows_open_ties else None
        arrival = self.arrival(data, within_windows)
        return arrival if arrival == ARRIVAL else None

    def some_columns(self, scope: list[Sql], least: int, most: int) -> list[Sql]:
        """Columns to pass on, of which at least one is scalar. Many rows need their `id` to be joined cheaply."""
        chosen = self.random.some(scope, least, most)
        if not scalars(chosen):
            chosen.append(self.random.choice(scalars(scope)))
        if self.large and self.random.chance(0.5):
            chosen += [value for value in scope if value.column_name == "id" and value not in chosen]
        return chosen

    def output(self, values: Iterable[Sql] = ()) -> SelectList:
        return SelectList(self.fresh_names, values)

    def next_view_name(self) -> str:
        return f"v{len(self.views) + 1}"

    def view(
        self,
        body: Sql,
        output: SelectList,
        *,
        appends: bool,
        time: Column | None = None,
        ordered: bool = False,
        sorted_by_key: bool = False,
        window: Window | None = None,
        pairings: Iterable[Pairing] = (),
        needs: Requirement = Requirement.NOTHING,
    ) -> Relation:
        """Adds a view to the query, and returns it as a relation. `Relation` and `View` explain the arguments."""
        view = View(self.next_view_name(), body, tuple(output.columns.values()), tuple(pairings), needs)
        self.views.append(view)
        return Relation(read(view.name), view.columns, appends, time, ordered, window, sorted_by_key=sorted_by_key)
