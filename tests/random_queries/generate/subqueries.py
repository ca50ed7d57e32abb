"""Operators that use a subquery: in each clause of a SELECT, or as a LATERAL table."""

from dataclasses import replace

from ..case import Comparison, Pairing
from ..sql import INT, Column, listing, reference, sql, where
from .builder import Builder
from .expressions import condition, conditions, keys, order, value
from .matching import JoinForm, JoinSides, comparisons, random_match, random_sides, term
from .relation import Relation
from .subquery_bodies import SubqueryUse, random_body
from .subquery_values import any_condition, any_value


def semi_join(builder: Builder, depth: int) -> Relation:
    """A plain EXISTS or IN, which may be bounded by time or by windows as a join is."""
    random = builder.random
    sides = random_sides(builder, depth, random.weighted({JoinForm.REGULAR: 3, JoinForm.INTERVAL: 2, JoinForm.WINDOW: 2}))
    left = sides.left
    right = sides.right
    scope = left.scope("a")
    test = random.choice(["EXISTS", "NOT EXISTS", "IN", "NOT IN"])
    match = random_match(builder, left, right)
    if "EXISTS" in test:
        predicate = sql(f"{test} (SELECT 1 FROM {{0}} AS b{{1}})", right.source, where(match.terms, sides.time_terms))
        equalities = match.equalities
    else:
        correlated = random.chance(0.3)
        member = keys(random, right.scope("b"), 1, 1)[0]
        subject = value(random, scope, member.type)
        filter = where(match.terms if correlated else [], sides.time_terms)
        predicate = sql(f"{{0}} {test} (SELECT {{1}} FROM {{2}} AS b{{3}})", subject, member, right.source, filter)
        equalities = list(match.equalities) if correlated else []
        if test == "IN":
            equalities.append(Comparison(subject, "=", member))
    output = builder.output(left.bounds("a") + builder.some_columns(scope, 2, 5) + left.event_time("a"))
    filter = where(conditions(random, scope, 0.2), [replace(predicate, feature=f"subquery: {test}")])
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), left.source, filter)
    retracts = test == "NOT IN" or (test == "NOT EXISTS" and sides.form == JoinForm.REGULAR)
    return builder.view(
        body,
        output,
        appends=left.appends and right.appends and not retracts,
        time=output.column_of(left.event_time("a")) if sides.form == JoinForm.INTERVAL else None,
        window=left.window if sides.form == JoinForm.WINDOW else None,
        pairings=[sides.pairing(equalities)],
    )


def in_where(builder: Builder, depth: int) -> Relation:
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    scope = sides.left.scope("a")
    test = any_condition(builder, sides, scope)
    output = builder.output(builder.some_columns(scope, 2, 4))
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), sides.left.source, where(conditions(random, scope, 0.2), [test.text]))
    return builder.view(body, output, appends=False, pairings=[test.pairing])


def in_select(builder: Builder, depth: int) -> Relation:
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    results = [any_value(builder, sides) for _ in range(builder.random.choice([1, 1, 1, 2]))]
    output = builder.output(builder.some_columns(sides.left.scope("a"), 1, 4) + [result.text for result in results])
    body = sql("SELECT {0} FROM {1} AS a", output.sql(), sides.left.source, feature="subquery in: SELECT")
    return builder.view(body, output, appends=False, pairings=[result.pairing for result in results])


def in_aggregate(builder: Builder, depth: int) -> Relation:
    """Two subqueries as the arguments of equal aggregates, or as the keys of GROUP BY."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    results = [any_value(builder, sides) for _ in range(2)]
    values = list(dict.fromkeys(result.text for result in results))
    if random.chance(0.6):
        group_keys = keys(random, sides.left.scope("a"), 0, 1)
        function = random.choice(["MIN", "MAX", "COUNT"])
        calls = [sql(f"{function}({{0}})", text, type=INT if function == "COUNT" else text.type) for text in values]
        feature = "subquery in: an aggregate"
    else:
        group_keys = values
        calls = [sql("COUNT(*)", type=INT)]
        feature = "subquery in: GROUP BY"
    output = builder.output(group_keys + calls)
    group_by = sql("{0}", listing(group_keys, " GROUP BY {0}", fixed=True), duck=" GROUP BY ALL")
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), sides.left.source, group_by, feature=feature)
    return builder.view(body, output, appends=False, pairings=[result.pairing for result in results])


def in_having(builder: Builder, depth: int) -> Relation:
    """A subquery that reads the keys of GROUP BY, and may be compared with an aggregate."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    group_keys = keys(random, sides.left.scope("a"), 1, 2)
    groups = Relation(sides.left.source, tuple(key.uses for key in group_keys if key.uses), appends=False)
    count = sql("COUNT(*)", type=INT)
    test = any_condition(builder, JoinSides(groups, sides.right), [*group_keys, count])
    output = builder.output([*group_keys, count])
    template = "SELECT {0} FROM {1} AS a GROUP BY {2} HAVING {3}"
    clauses = [sides.left.source, listing(group_keys, fixed=True), sql("{0}", test.text)]
    body = sql(template, output.sql(), *clauses, feature="subquery in: HAVING")
    return builder.view(body, output, appends=False, pairings=[test.pairing])


def in_order_by(builder: Builder, depth: int) -> Relation:
    """A subquery as the first sort key of a LIMIT. It may read columns that are not selected."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    key = any_value(builder, sides)
    selected = random.some(sides.left.scalars("a"), 1, 3)
    output = builder.output(selected)
    template = f"SELECT {{0}} FROM {{1}} AS a ORDER BY {{2}} LIMIT {random.choice([1, 3, 8])}"
    body = sql(template, output.sql(), sides.left.source, order(random, [key.text, *selected]), feature="subquery in: ORDER BY")
    return builder.view(body, output, appends=False, pairings=[key.pairing])


def in_join_condition(builder: Builder, depth: int) -> Relation:
    """A join of `a` with a table `d`, on a subquery that reads `a` and is compared with a value of either."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    left = sides.left.scope("a")
    table = builder.relation(0)
    test = any_condition(builder, sides, table.scope("d") + random.choice([[], left]))
    equal = comparisons(builder, left, table.scope("d"), ["="], random.choice([0, 1, 1]))
    on = listing([*(term(builder, comparison) for comparison in equal), sql("{0}", test.text)], separator=" AND ", fixed=True)
    output = builder.output(builder.some_columns(left, 1, 2) + builder.some_columns(table.scope("d"), 1, 2))

    # DuckDB takes such a condition only in an inner join, so the padded rows are added apart.
    kind = random.choice(["INNER", "LEFT", "LEFT", "RIGHT", "FULL"])
    duck = "SELECT {0} FROM {1} AS a, {2} AS d WHERE {3}"
    for padded_kinds, kept, other in [("LEFT", "{1} AS a", "{2} AS d"), ("RIGHT", "{2} AS d", "{1} AS a")]:
        if kind in (padded_kinds, "FULL"):
            unmatched = f"(FROM {kept} WHERE NOT EXISTS (SELECT 1 FROM {other} WHERE {{3}})) AS {kept[-1]}"
            duck += f" UNION ALL SELECT {{0}} FROM {unmatched} LEFT JOIN {other} ON FALSE"
    template = f"SELECT {{0}} FROM {{1}} AS a {kind} JOIN {{2}} AS d ON {{3}}"
    body = sql(template, output.sql(), sides.left.source, table.source, on, duck=duck, feature="subquery in: ON")
    pairings = [Pairing(sides.left.source, table.source), replace(test.pairing, cost=test.pairing.cost * builder.size)]
    return builder.view(body, output, appends=False, pairings=pairings)


def lateral(builder: Builder, depth: int) -> Relation:
    """An inner or left join with a LATERAL subquery `l` of one column, and perhaps with a second that reads both."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    subquery = random_body(builder, sides, SubqueryUse.SET)
    result = reference("l", Column("x", subquery.type))
    scope = [*sides.left.scope("a"), result]
    output = builder.output([*builder.some_columns(sides.left.scope("a"), 1, 3), result])

    on = condition(random, scope) if random.chance(0.4) else sql("TRUE")
    kind = random.choice(["COMMA", "CROSS", "INNER", "LEFT", "LEFT"])
    if kind in ("COMMA", "CROSS"):
        join = sql(f"{',' if kind == 'COMMA' else ' CROSS JOIN'} LATERAL ({{0}}) AS l (x)", subquery.text)
    else:
        duck = f" {kind} JOIN LATERAL (SELECT * FROM ({{0}}) AS l (x) WHERE {{1}}) AS l ON TRUE"
        join = sql(f" {kind} JOIN LATERAL ({{0}}) AS l (x) ON {{1}}", subquery.text, on, duck=duck)
    if random.chance(0.25):
        computed = value(random, scope)
        join = sql("{0}, LATERAL (SELECT {1} AS y) AS m", join, computed, feature="LATERAL: no FROM")
        output.add(reference("m", Column("y", computed.type or INT)))
    filter = where(conditions(random, scope, 0.2))
    feature = f"LATERAL: {'left' if kind == 'LEFT' else 'inner'}"
    body = sql("SELECT {0} FROM {1} AS a{2}{3}", output.sql(), sides.left.source, join, filter, feature=feature)
    return builder.view(body, output, appends=False, pairings=[subquery.pairing])
