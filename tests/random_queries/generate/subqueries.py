"""Operators that use a subquery: in EXISTS, IN, ANY or ALL, or as a value."""

from dataclasses import replace

from ..case import Comparison
from ..sql import BOOLEAN, INT, Sql, sql, where
from .builder import Builder
from .expressions import condition, conditions, keys, literal, value
from .functions import COMPARISON_OPERATORS
from .matching import JoinForm, random_match, random_sides
from .relation import Relation
from .subquery_bodies import SubqueryUse, random_body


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


def predicate_subquery(builder: Builder, depth: int) -> Relation:
    """EXISTS, IN, ANY or ALL over any form of subquery."""
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    scope = sides.left.scope("a")
    test = random.choice(["EXISTS", "NOT EXISTS", "IN", "NOT IN", "ANY", "ALL"])
    subquery = random_body(builder, sides, SubqueryUse.EXISTENCE if "EXISTS" in test else SubqueryUse.SET)
    feature = f"subquery: {test}"
    if "EXISTS" in test:
        predicate = sql(f"({test} ({{0}}))", subquery.text, feature=feature)
    else:
        operator = test if "IN" in test else f"{random.choice(COMPARISON_OPERATORS)} {test}"
        predicate = sql(f"({{0}} {operator} ({{1}}))", value(random, scope, subquery.type), subquery.text, feature=feature)
    if random.chance(0.1):
        predicate = sql("({0} OR {1})", predicate, condition(random, scope, depth=0))
    elif random.chance(0.1):
        predicate = sql(random.choice(["(NOT {0})", "({0} IS NOT TRUE)"]), predicate)

    output = builder.output(builder.some_columns(scope, 2, 4))
    required: list[Sql] = []
    if random.chance(0.03):
        output.add(replace(predicate, type=BOOLEAN))
    else:
        required.append(predicate)
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), sides.left.source, where(conditions(random, scope, 0.2), required))
    return builder.view(body, output, appends=False, pairings=[subquery.pairing])


def scalar_subquery(builder: Builder, depth: int) -> Relation:
    random = builder.random
    sides = random_sides(builder, depth, JoinForm.REGULAR)
    scope = sides.left.scope("a")
    subquery = random_body(builder, sides, SubqueryUse.VALUE)
    result = sql("({0})", subquery.text, type=subquery.type, feature="subquery: scalar")
    if random.chance(0.25):
        result = sql("COALESCE({0}, {1})", result, literal(random, result.type or INT), type=result.type)
    output = builder.output(builder.some_columns(scope, 1, 4))
    required = []
    if random.chance(0.5):
        output.add(result)
    else:
        required.append(sql(f"{{0}} {random.choice(COMPARISON_OPERATORS)} {{1}}", value(random, scope, result.type), result))
    body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), sides.left.source, where([], required))
    return builder.view(body, output, appends=False, pairings=[subquery.pairing])
