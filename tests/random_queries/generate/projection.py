"""Operators that map, filter, expand or combine rows."""

from dataclasses import replace

from ..sql import (
    ARRAY,
    ARRAY_OF_ROWS,
    ARRIVAL,
    INT,
    MAP,
    NESTED_TYPES,
    STRING,
    Column,
    Sql,
    listing,
    reference,
    sql,
    where,
)
from . import guards
from .builder import Builder
from .expressions import conditions, keys, nested_keys, value
from .grouping import group
from .relation import Relation
from .windows import maybe_windowed


def project(builder: Builder, depth: int) -> Relation:
    random = builder.random
    data = maybe_windowed(builder, depth, 0.2)
    scope = data.scope("a")
    output = builder.output(data.bounds("a") + builder.some_columns(scope, 2, 5) + data.event_time("a"))
    for _ in range(random.randint(0, 2)):
        output.add(value(random, scope, depth=2))
    if random.chance(0.25):
        output.add(value(random, scope, random.choice(NESTED_TYPES)))
    # Sessions of different keys may have the same bounds, and then no order among them.
    ordered = data.ordered and not data.session_keys
    items = output.sql(ARRIVAL) if ordered else output.sql()
    body = sql("SELECT {0} FROM {1} AS a{2}", items, data.source, where(conditions(random, scope, 0.7)))
    time = output.column_of(data.event_time("a"))
    return builder.view(
        body, output, appends=data.appends, time=time, ordered=ordered, window=data.window, sorted_by_key=data.sorted_by_key
    )


def guarded_view(builder: Builder, depth: int) -> Relation:
    """A view whose WHERE guards its SELECT list, or the WHERE of a query around it."""
    random = builder.random
    data = builder.relation(depth)
    scope = data.scope("a")
    guard = guards.random_guard(random, scope)
    if guard is None:
        return project(builder, depth)
    output = builder.output(builder.some_columns(scope, 1, 2) + data.event_time("a"))
    output.add(sql("{0}", guard.value, type=INT))
    if random.chance(0.5):
        template = "SELECT {0} FROM {1} AS a WHERE {2}"
    else:
        template = "SELECT {0} FROM (SELECT * FROM {1} AS a WHERE {2}) AS a WHERE {3}"
    body = sql(template, output.sql(), data.source, guard.safe, guards.value_test(random, guard), feature="guard: view")
    return builder.view(body, output, appends=data.appends, time=output.column_of(data.event_time("a")))


def unnest(builder: Builder, depth: int) -> Relation:
    random = builder.random
    # The keys of a grouping are unique before UNNEST and not after it, which matters to a DISTINCT.
    data = group(builder, depth - 1) if depth > 0 and random.chance(0.3) else builder.relation(depth)
    head = "SELECT DISTINCT" if random.chance(0.25) else "SELECT"
    times = data.event_time("a") if head == "SELECT" else []
    scope = data.scope("a")
    collections = [column for column in scope if column.type in (ARRAY, MAP, ARRAY_OF_ROWS)]
    if collections and random.chance(0.9):
        collection = random.choice(collections)
        member_types = {ARRAY: [INT], MAP: [STRING, INT], ARRAY_OF_ROWS: [INT, STRING]}[collection.type or ARRAY]
    else:
        first = random.choice(data.scalars("a"))
        collection = sql("ARRAY[{0}, {1}]", first, value(random, scope, first.type))
        member_types = [first.type or INT]
    columns = [Column(next(builder.fresh_names), type) for type in member_types]
    members = [reference("u", column) for column in columns]
    names = ", ".join(column.name for column in columns)
    duck_members = {
        MAP: "unnest(map_keys({0})), unnest(map_values({0}))",
        ARRAY_OF_ROWS: "unnest({0}, recursive := true)",
    }.get(collection.type or ARRAY, "unnest({0})")
    source = sql(f"UNNEST({{0}}) AS u ({names})", collection, duck=f"(SELECT {duck_members}) AS u ({names})")
    join = sql(random.choice(["CROSS JOIN {0}", "CROSS JOIN {0}", "LEFT JOIN {0} ON TRUE"]), source)
    selected = builder.some_columns(scope, 1, 3) if head == "SELECT" else keys(random, scope, 1, 2)
    output = builder.output(random.some(members, 0, 2) + selected + times)
    filter = where(conditions(random, scope + members, 0.3))
    body = sql(head + " {0} FROM {1} AS a {2}{3}", output.sql(), data.source, join, filter, feature="UNNEST")
    return builder.view(body, output, appends=data.appends, time=output.column_of(times))


def set_operation(builder: Builder, depth: int) -> Relation:
    random = builder.random
    operation = random.choice(["UNION ALL"] * 3 + ["UNION", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"])
    timed = operation == "UNION ALL" and random.chance(0.5)
    random_input = builder.timed_relation if timed else builder.relation
    depths = random.sample([depth, random.randint(0, depth)], 2)
    left = random_input(depths[0])
    right = random_input(depths[1])
    times = left.event_time("a") if timed else []
    output = builder.output(times + keys(random, left.scope("a"), 1, 4 if timed else 2) + nested_keys(random, left.scope("a")))
    time = output.column_of(times)
    right_values: dict[Column, Sql] = {}
    for column in output.columns.values():
        right_values[column] = right.event_time("b")[0] if column is time else value(random, right.scope("b"), column.type)
    if "UNION" in operation and random.chance(0.3):  # A later filter on this label switches a branch off.
        label = sql("'a'", type=STRING)
        output.add(label)
        right_values[output.columns[label]] = sql("'b'")
    right_items = [replace(sql(f"{{0}} AS {column.name}", item), defines=column) for column, item in right_values.items()]
    body = sql(
        f"SELECT {{0}} FROM {{1}} AS a {operation} SELECT {{2}} FROM {{3}} AS b{{4}}",
        output.sql(),
        left.source,
        listing(right_items, fixed=True),
        right.source,
        where(conditions(random, right.scope("b"), 0.3)),
        feature="set operation",
    )
    return builder.view(body, output, appends="UNION" in operation and left.appends and right.appends, time=time)
