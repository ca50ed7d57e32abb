"""Regular, interval, window and temporal joins."""

from ..case import Comparison, Pairing, View
from ..sql import NOTHING, TIMESTAMP, conjunction, listing, read, reference, sql, where
from .aggregates import aggregate
from .builder import Builder
from .expressions import conditions, value
from .matching import JoinForm, random_match, random_sides
from .relation import Relation, SelectList


def add_window_bounds(output: SelectList, left: Relation, right: Relation, kind: str) -> None:
    """Selects the bounds of a window join from a side that is never padded with nulls."""
    for a, b in zip(left.bounds("a"), right.bounds("b"), strict=True):
        if kind == "FULL":
            output.add(sql("COALESCE({0}, {1})", a, b, type=TIMESTAMP), a.column_name)
        else:
            output.add(b if kind == "RIGHT" else a, a.column_name)


def join(builder: Builder, depth: int) -> Relation:
    """A regular, interval or window join."""
    random = builder.random
    sides = random_sides(builder, depth, random.weighted({JoinForm.REGULAR: 5, JoinForm.INTERVAL: 2, JoinForm.WINDOW: 2}))
    left = sides.left
    right = sides.right
    kind = random.choice(["INNER", "INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "FULL"])
    match = random_match(builder, left, right)
    scope = left.scope("a") + right.scope("b")

    times = []
    if sides.form == JoinForm.INTERVAL and kind != "FULL":
        from_left = kind == "LEFT" or (kind == "INNER" and random.chance(0.5))
        times = left.event_time("a") if from_left else right.event_time("b")
    output = builder.output()
    if sides.form == JoinForm.WINDOW:
        add_window_bounds(output, left, right, kind)
    for column in times + builder.some_columns(left.scope("a"), 1, 3) + builder.some_columns(right.scope("b"), 1, 3):
        output.add(column)
    if random.chance(0.3):
        output.add(value(random, scope, depth=2))
    appends = sides.form != JoinForm.REGULAR or (kind == "INNER" and left.appends and right.appends)

    third_side = NOTHING
    if sides.form == JoinForm.REGULAR and random.chance(0.15):  # An optimizer may reorder three sides.
        third = builder.relation(0)
        total = aggregate(builder, third.scope("c"))
        third_side = sql(" CROSS JOIN (SELECT {0} AS total FROM {1} AS c) AS c", total, third.source, feature="join: three sides")
        output.add(sql("c.total", type=total.type))
        appends = False

    has_condition = bool(sides.time_terms or match.terms)
    filter = conditions(random, scope, 0.3)
    if kind == "INNER" and (not has_condition or random.chance(0.2)):
        template = "SELECT {0} FROM {1} AS a CROSS JOIN {2} AS b{3}{4}"
        clauses = [where(match.terms + filter, sides.time_terms)]
    else:
        template = f"SELECT {{0}} FROM {{1}} AS a {kind} JOIN {{2}} AS b ON {{5}}{{3}}{{4}}"
        clauses = [where(filter), conjunction(sides.time_terms, match.terms) if has_condition else sql("TRUE")]
    body = sql(template, output.sql(), left.source, right.source, third_side, *clauses, feature=f"join: {sides.form.value}")
    return builder.view(
        body,
        output,
        appends=appends,
        time=output.column_of(times),
        window=left.window if sides.form == JoinForm.WINDOW else None,
        pairings=[sides.pairing(match.equalities)],
    )


def temporal_join(builder: Builder, depth: int) -> Relation:
    """A join with the version of each key that was valid at the left row's event time."""
    random = builder.random
    left = builder.timed_relation(depth)
    table = builder.timed_relation(0)
    candidates = [Comparison(a, "=", b) for a in left.scalars("a") for b in table.scalars("b") if a.type == b.type]
    key_names = ("id", "k") if builder.large else ("k", "s", "b")
    key = random.choice([candidate for candidate in candidates if candidate.right.column_name in key_names] or candidates)
    assert key.right.uses

    # For sakia this is the last row of each key. For DuckDB it is every row, with the time until which it holds.
    latest = sql(
        "SELECT {0} FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY {2} ORDER BY {3} DESC) AS place FROM {1} AS a) AS a"
        " WHERE place = 1",
        listing(table.scope("a"), fixed=True),
        table.source,
        reference("a", key.right.uses),
        *table.event_time("a"),
        duck="SELECT {0}, lead({3}, 1, TIMESTAMP 'infinity') OVER (PARTITION BY {2} ORDER BY {3}, _arrival) AS _until"
        " FROM {1} AS a",
    )
    versions = View(builder.next_view_name(), latest, table.columns, versioned=True)
    builder.views.append(versions)

    scope = left.scope("a") + table.scope("b")
    times = left.event_time("a")
    output = builder.output(times + random.some(left.scope("a"), 1, 3) + random.some(table.scope("b"), 1, 3))
    head = f"SELECT {{0}} FROM {{1}} AS a {random.choice(['INNER', 'LEFT'])} JOIN {{2}}"
    body = sql(
        f"{head} FOR SYSTEM_TIME AS OF {{3}} AS b ON {{4}} = {{5}}{{6}}{{7}}",
        output.sql(),
        left.source,
        read(versions.name),
        *times,
        key.left,
        key.right,
        listing(conditions(random, scope, 0.3), " AND {0}"),
        where(conditions(random, scope, 0.2)),
        duck=f"{head} AS b ON b.ts <= {{3}} AND {{3}} < b._until AND {{4}} = {{5}}{{6}}{{7}}",
        feature="join: temporal",
    )
    pairing = Pairing(left.source, table.source, (key,))
    return builder.view(body, output, appends=True, time=output.column_of(times), pairings=[pairing])
