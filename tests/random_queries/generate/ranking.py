"""Top-N, deduplication and LIMIT."""

from ..sql import ARRIVAL, INT, TIMESTAMP, Column, Sql, listing, reference, scalars, sql, where
from ..tables import THRESHOLDS
from .builder import Builder
from .expressions import conditions, keys, order
from .relation import Relation, SelectList
from .windows import maybe_windowed

RANK_TESTS = ["= 1", "<= 1", "<= 2", "<= 3", "< 3", "= 2", "BETWEEN 2 AND 4"]


def ranked(data: Relation, output: SelectList, rank: Column, call: Sql, test: str, filter: list[Sql]) -> Sql:
    """The Top-N pattern: a subquery that computes `rank` with `call`, and a WHERE that applies `test` to it."""
    template = f"SELECT {{0}} FROM (SELECT *, {{1}} AS {rank.name} FROM {{2}} AS a) AS a{{3}}"
    return sql(template, output.sql(), call, data.source, where(filter, [sql(f"{rank.name} {test}")]))


def top(builder: Builder, depth: int) -> Relation:
    """A Top-N with ROW_NUMBER, RANK or DENSE_RANK."""
    random = builder.random
    data = maybe_windowed(builder, depth, 0.3)
    bounds = data.bounds("a") if random.chance(0.9) else []
    scope = [column for column in data.scope("a") if column not in bounds]
    if not scalars(scope):
        scope = data.scope("a")
    partition_keys = [reference("a", key) for key in data.session_keys] or keys(random, scope, 0, 2)
    function = random.choice(["ROW_NUMBER"] * 3 + ["RANK", "DENSE_RANK"])
    arrival = builder.arrival(data, within_windows=bool(bounds))
    # An order by time alone would be a deduplication, which breaks ties in another way.
    timeless = [column for column in scalars(scope) if column.type != TIMESTAMP]
    if function != "ROW_NUMBER":
        ordering = order(random, random.some(scalars(scope), 1, 2))
    elif arrival and timeless and random.chance(0.5):
        ordering = sql("{0}", order(random, random.some(timeless, 1, 2)), arrival, duck="{0}, {1}")
    else:  # Rows that tie are equal in every column that the query uses.
        scope = scalars(scope)
        ordering = order(random, random.sample(scope, len(scope)))
    partition = listing([*bounds, listing(partition_keys)], "PARTITION BY {0} ", fixed=True)
    call = sql(f"{function}() OVER ({{0}}ORDER BY {{1}})", partition, ordering, feature="Top-N")
    rank = Column(next(builder.fresh_names), INT)
    output = builder.output(bounds + builder.some_columns(scope, 2, 5) + random.maybe(0.5, reference("a", rank)))
    test = random.choice([*RANK_TESTS, "<= 70" if builder.large else "> 1"])
    body = ranked(data, output, rank, call, test, conditions(random, scope, 0.15))
    return builder.view(body, output, appends=bool(bounds), window=data.window if bounds else None, sorted_by_key=True)


def deduplicate(builder: Builder, depth: int) -> Relation:
    """The first or the last row of each key by event time."""
    random = builder.random
    data = builder.timed_relation(depth)
    times = data.event_time("a")
    partition_keys = keys(random, data.scope("a"), 0, 2)
    partition = listing(partition_keys, "PARTITION BY {0} ", fixed=True)
    keeps_first = random.chance(0.5)
    direction = "ASC" if keeps_first else "DESC"
    arrival = None if data.window else builder.arrival(data)
    head = f"ROW_NUMBER() OVER ({{0}}ORDER BY {{1}} {direction}"
    if arrival:
        call = sql(f"{head})", partition, *times, arrival, duck=f"{head}, {{2}} {direction})", feature="deduplication")
        selected = partition_keys + times + builder.some_columns(data.scope("a"), 1, 4)
    else:  # Only the keys and the time are the same whichever row wins a tie.
        call = sql(f"{head})", partition, *times, feature="deduplication")
        selected = partition_keys + times
    output = builder.output(selected)
    rank = Column(next(builder.fresh_names), INT)
    body = ranked(data, output, rank, call, "= 1", conditions(random, selected, 0.15))
    time = output.column_of(times) if keeps_first else None
    return builder.view(body, output, appends=keeps_first, time=time, sorted_by_key=True)


def limit(builder: Builder, depth: int) -> Relation:
    random = builder.random
    data = builder.relation(depth)
    count = random.choice([1, 3, 8, *(rows + 6 for rows in THRESHOLDS if rows < builder.size)])
    tail = f"LIMIT {count}{random.choice(['', '', ' OFFSET 2'])}"
    selected = random.some(data.scalars("a"), 1, 4)
    output = builder.output(selected)
    head = "SELECT {0} FROM {1} AS a"
    if data.ordered and not data.window and random.chance(0.4):
        body = sql(f"{head} {tail}", output.sql(), data.source, ARRIVAL, duck=f"{head} ORDER BY {{2}} {tail}", feature="LIMIT")
    else:
        body = sql(f"{head} ORDER BY {{2}} {tail}", output.sql(), data.source, order(random, selected), feature="ORDER BY, LIMIT")
    return builder.view(body, output, appends=False)
