"""Generates a query of one to four levels of operators.

An operator is a function that asks the `builder.Builder` for its inputs and adds one view. To add an operator, write
such a function and list it in `OPERATORS`. To add a scalar function, list it in `functions`.

Queries stay where sakia and DuckDB agree: no overflow, no division by zero outside a guard, only doubles whose sums
are exact, and no order or comparison of nested values.
"""

from ..case import Case, Nesting
from ..choices import Choices
from ..tables import Table
from . import grouping, joins, over, policy, projection, ranking, subqueries
from .builder import Builder, Operator

OPERATORS: dict[Operator, float] = {
    projection.project: 3,
    projection.guarded_view: 1.5,
    projection.unnest: 2,
    projection.set_operation: 3,
    grouping.group: 6,
    grouping.labelled_totals: 0.5,
    grouping.distinct: 1,
    joins.join: 6,
    joins.temporal_join: 1,
    subqueries.semi_join: 1.5,
    subqueries.predicate_subquery: 3,
    subqueries.scalar_subquery: 1.5,
    ranking.top: 3,
    ranking.deduplicate: 1,
    ranking.limit: 1.5,
    over.over: 3,
    policy.policy_window: 2,
}


def random_case(random: Choices, tables: tuple[Table, ...]) -> Case:
    builder = Builder(random, tables, OPERATORS)
    builder.relation(random.choice([1, 2, 2, 2, 3] if builder.large else [1, 2, 2, 2, 3, 3, 4]))
    return Case(tables, tuple(builder.views), random.choice(list(Nesting))).pruned()
