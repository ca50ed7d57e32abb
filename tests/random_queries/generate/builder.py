"""The state of a query that is being drawn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from ..case import Needs, Pairing, View
from ..choices import Choices
from ..sql import ARRIVAL, OPEN_TIE, Column, Sql, read, scalars
from ..tables import MOST_TINY_ROWS, Table
from .relation import Output, Relation, Window

# Adds a view whose inputs have at most the given number of levels of operators.
Operator = Callable[["Builder", int], Relation]


@dataclass(frozen=True)
class Made:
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
        self.tiny = self.size <= MOST_TINY_ROWS
        self.large = self.size > 600  # Pairing all the rows of two tables would cost too much.
        self.allows_open_ties = random.chance(0.12)
        self.fresh_names = (f"c{number}" for number in count(1))
        self.views: list[View] = []
        self.made: list[Made] = []

    def relation(self, depth: int) -> Relation:
        if depth <= 0:
            return self.random.choice(self.tables)
        reusable = [made.relation for made in self.made if made.depth <= depth]
        if reusable and self.random.chance(0.2):
            return reusable[-1]
        operator = self.random.weighted(self.operators)
        relation = operator(self, depth - 1)
        self.made.append(Made(depth, relation))
        return relation

    def relation_that(self, depth: int, fits: Callable[[Relation], bool]) -> Relation:
        """Draws relations until one fits, and less deep ones if few do. The first table must fit."""
        while True:
            made_before = len(self.made)
            relation = self.relation(depth)
            if fits(relation):
                return relation
            del self.made[made_before:]
            if self.random.chance(0.15):
                depth -= 1

    def timed(self, depth: int) -> Relation:
        """An appending relation with an event time."""
        return self.relation_that(depth, lambda relation: relation.appends and relation.time is not None)

    def arrival(self, data: Relation, within_windows: bool = False) -> Sql | None:
        """What breaks ties in DuckDB as arrival does in sakia, or None if the query must have no ties."""
        if data.ordered and (within_windows or not data.window):
            return ARRIVAL
        return OPEN_TIE if self.allows_open_ties else None

    def row_order(self, data: Relation, within_windows: bool) -> Sql | None:
        """The same for an aggregate that takes its rows in order. After some steps the manual promises no order."""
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

    def output(self, values: Iterable[Sql] = ()) -> Output:
        return Output(self.fresh_names, values)

    def next_view_name(self) -> str:
        return f"v{len(self.views) + 1}"

    def view(
        self,
        body: Sql,
        output: Output,
        *,
        appends: bool,
        time: Column | None = None,
        ordered: bool = False,
        sorted_by_key: bool = False,
        window: Window | None = None,
        pairings: Iterable[Pairing] = (),
        needs: Needs = Needs.NOTHING,
    ) -> Relation:
        view = View(self.next_view_name(), body, tuple(output.columns.values()), tuple(pairings), needs)
        self.views.append(view)
        return Relation(read(view.name), view.columns, appends, time, ordered, window, sorted_by_key=sorted_by_key)
