"""GROUP BY and DISTINCT."""

from dataclasses import replace

from ..sql import INT, STRING, Column, conjunction, listing, reference, sql, where
from .aggregates import aggregate, array_aggregate
from .builder import Builder
from .expressions import conditions, keys, nested_keys, value
from .relation import Relation
from .windows import maybe_windowed

GROUPING_SETS = ["ROLLUP ({0})", "CUBE ({0})", "GROUPING SETS (({0}), ())", "GROUPING SETS (({0}), ({1}))"]


def group(builder: Builder, depth: int) -> Relation:
    """GROUP BY, sometimes with windows, grouping sets or HAVING."""
    random = builder.random
    data = maybe_windowed(builder, depth, 0.4)
    scope = data.scope("a")
    bounds = data.bounds("a") if random.chance(0.9) else []
    times = [time for time in data.event_time("a") if bounds and time.column_name == "window_time"]
    session_keys = [reference("a", key) for key in data.session_keys if random.chance(0.9)]
    window_keys = bounds + times + session_keys
    arrival = builder.row_order(data, within_windows=bool(bounds) and len(session_keys) == len(data.session_keys))

    own_keys = keys(random, [column for column in scope if column not in window_keys], 0, 2)
    has_sets = bool(own_keys) and random.chance(0.2)
    if own_keys and not has_sets:
        computed = value(random, own_keys, depth=2)
        if random.chance(0.25) and computed.uses_a_column() and computed not in own_keys:
            own_keys[0] = computed
        own_keys += nested_keys(random, scope)

    output = builder.output(window_keys + [key for key in own_keys if random.chance(0.9)])
    for _ in range(random.randint(1, 3)):
        output.add(aggregate(builder, scope, arrival))
    if not builder.large and random.chance(0.12):
        output.add(array_aggregate(builder, scope))

    grouping = listing((replace(sql("{0}", key), defines=output.columns.get(key)) for key in own_keys), fixed=True)
    required_having = []
    if has_sets:
        grouping = sql(random.choice(GROUPING_SETS), grouping, own_keys[0], feature="grouping sets")
        # As in Flink, and unlike in DuckDB, the empty grouping set emits no row for empty input.
        required_having.append(sql("", duck="COUNT(*) > 0"))
        if random.chance(0.4):
            output.add(sql("GROUPING({0})", sql("{0}", own_keys[-1]), type=INT))
    having = conditions(random, [aggregate(builder, scope)], 0.25)
    body = sql(
        "SELECT {0} FROM {1} AS a{2}{3}{4}",
        output.sql(),
        data.source,
        where(conditions(random, scope, 0.25)),
        listing([*window_keys, grouping], " GROUP BY {0}", fixed=True),
        conjunction(required_having, having, " HAVING {0}"),
        feature="aggregate with keys" if own_keys or session_keys else "aggregate with no key",
    )
    window = data.window if bounds else None
    return builder.view(body, output, appends=bool(bounds), time=output.column_of(times), window=window, sorted_by_key=True)


def labelled_totals(builder: Builder, depth: int) -> Relation:
    """Two aggregates with no key, each under a label, and a filter that may switch one of them off."""
    random = builder.random
    left = builder.relation(depth)
    right = builder.relation(0)
    label = Column(next(builder.fresh_names), STRING)
    total = Column(next(builder.fresh_names), INT)
    branches = []
    for text, data in {"a": left, "b": right}.items():
        counted = sql("COUNT({0})", value(random, data.scope("a")))
        branches.append(sql(f"SELECT '{text}' AS {label.name}, {{0}} AS {total.name} FROM {{1}} AS a", counted, data.source))
    scope = [reference("a", label), reference("a", total)]
    output = builder.output(scope)
    filter = where(conditions(random, random.choice([scope, scope[:1]]), 1))
    template = "SELECT {0} FROM ({1} UNION ALL {2}) AS a{3}"
    return builder.view(sql(template, output.sql(), *branches, filter, feature="aggregate with no key"), output, appends=False)


def distinct(builder: Builder, depth: int) -> Relation:
    data = maybe_windowed(builder, depth, 0.2)
    scope = data.scope("a")
    output = builder.output(data.bounds("a") + keys(builder.random, scope, 1, 3) + nested_keys(builder.random, scope))
    body = sql("SELECT DISTINCT {0} FROM {1} AS a", output.sql(), data.source, feature="DISTINCT")
    return builder.view(body, output, appends=data.appends, window=data.window, sorted_by_key=True)
