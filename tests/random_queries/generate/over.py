"""Functions with OVER."""

from enum import Enum

from ..case import Requirement
from ..sql import INT, Sql, listing, seconds, sql, where
from .aggregates import aggregate
from .builder import Builder
from .expressions import conditions, keys, order, value
from .relation import Relation
from .windows import windowed


class OverExtent(Enum):
    """What a partition holds, which decides the orders, frames and functions that it takes."""

    STREAM = "on a stream"
    WINDOW = "within windows"
    BATCH = "in batch mode"


def over(builder: Builder, depth: int) -> Relation:
    """One to three OVER calls with the same ordering."""
    random = builder.random
    extent = random.weighted({OverExtent.STREAM: 6, OverExtent.WINDOW: 2, OverExtent.BATCH: 2})
    data = builder.relation(depth) if extent == OverExtent.BATCH else builder.timed_relation(depth)
    if extent == OverExtent.WINDOW and not data.window:
        data = windowed(builder, data)
    bounds = data.bounds("a") if extent == OverExtent.WINDOW else []
    times = data.event_time("a") if extent == OverExtent.STREAM else []
    scope = list(dict.fromkeys(bounds + times + builder.some_columns(data.scalars("a"), 2, 5)))

    by_rows = random.chance(0.5)
    arrival = builder.arrival(data)
    if by_rows and times and arrival and random.chance(0.5):
        ordering = sql("{0}", *times, arrival, duck="{0}, {1}")
    elif by_rows:  # Rows that tie are equal in every column that the query uses.
        ordering = listing([*times, order(random, [column for column in scope if column not in times])], fixed=True)
    else:
        ordering = times[0] if times else order(random, random.some(scope, 1, 2))

    output = builder.output(scope)
    partition_keys = keys(random, scope, 0, 2)
    for _ in range(random.randint(1, 3)):
        if not by_rows and random.chance(0.4):
            partition_keys = keys(random, scope, 0, 2)
        partition = listing([*bounds, listing(partition_keys)], "PARTITION BY {0} ", fixed=True)
        output.add(over_call(builder, scope, sql("{0}ORDER BY {1}", partition, ordering), by_rows, extent))
    filter = where(conditions(random, scope, 0.2))
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), data.source, filter, feature=f"OVER {extent.value}")
    return builder.view(
        body,
        output,
        appends=data.appends,
        time=output.column_of(times),
        window=data.window if bounds else None,
        needs=Requirement.BATCH_MODE if extent == OverExtent.BATCH else Requirement.NOTHING,
    )


def over_call(builder: Builder, scope: list[Sql], window: Sql, by_rows: bool, extent: OverExtent) -> Sql:
    """One call over the partition and ordering in `window`, with a ROWS frame if `by_rows`, or else a RANGE frame."""
    random = builder.random
    if by_rows:
        starts = ["UNBOUNDED PRECEDING", "1 PRECEDING", "3 PRECEDING"]
        ends = ["CURRENT ROW"] * 3 + ["1 PRECEDING"]
        functions = ["ROW_NUMBER()", "LAG({0})", "LAG({0}, 2)", "FIRST_VALUE({0})", "LAST_VALUE({0})"]
        if extent != OverExtent.STREAM:
            ends += ["2 FOLLOWING", "UNBOUNDED FOLLOWING"]
            functions += ["LEAD({0})", "NTILE(3)"]
    elif extent == OverExtent.STREAM:
        starts = ["UNBOUNDED PRECEDING", f"{seconds(2)} PRECEDING", f"{seconds(10)} PRECEDING"]
        ends = ["CURRENT ROW"] * 3 + [f"{seconds(1)} PRECEDING"]
        functions = []
    else:
        starts = ["UNBOUNDED PRECEDING", "CURRENT ROW"]
        ends = ["CURRENT ROW", "UNBOUNDED FOLLOWING"]
        functions = ["RANK()", "DENSE_RANK()"]
    frame = f" {'ROWS' if by_rows else 'RANGE'} BETWEEN {random.choice(starts)} AND {random.choice(ends)}"
    if not functions or random.chance(0.6):
        if not by_rows and random.chance(0.2):
            frame = ""
        return aggregate(builder, scope, over=sql(f" OVER ({{0}}{frame})", window))
    function = random.choice(functions)
    if "VALUE" not in function:
        frame = ""
    argument = value(random, scope)
    template = f"{function} OVER ({{1}}{frame})"
    duck = template.replace("_VALUE({0})", "_VALUE({0} IGNORE NULLS)")
    return sql(template, argument, window, duck=duck, type=argument.type if "{0}" in function else INT)
