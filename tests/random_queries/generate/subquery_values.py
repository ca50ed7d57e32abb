"""Expressions that use a subquery: EXISTS, IN, ANY and ALL of a value or a row, and scalar subqueries."""

from dataclasses import replace

from ..sql import BOOLEAN, INT, Sql, sql, where
from .builder import Builder
from .expressions import condition, keys, literal, value
from .functions import COMPARISON_OPERATORS
from .matching import JoinSides
from .subquery_bodies import Subquery, SubqueryUse, correlation, random_body

# How DuckDB compares the row ({0}, {1}) with the row (p, q). Its own comparison of rows treats nulls otherwise.
ROW_COMPARISONS = {
    "=": "{0} = p AND {1} = q",
    "<>": "{0} <> p OR {1} <> q",
    "<": "{0} < p OR ({0} = p AND {1} < q)",
    "<=": "{0} < p OR ({0} = p AND {1} <= q)",
    ">": "{0} > p OR ({0} = p AND {1} > q)",
    ">=": "{0} > p OR ({0} = p AND {1} >= q)",
}


def value_test(builder: Builder, sides: JoinSides, scope: list[Sql]) -> Subquery:
    """EXISTS, or IN, ANY or ALL of a value of `scope`, over any form of subquery."""
    random = builder.random
    test = random.choice(["EXISTS", "NOT EXISTS", "IN", "NOT IN", "ANY", "ALL"])
    body = random_body(builder, sides, SubqueryUse.EXISTENCE if "EXISTS" in test else SubqueryUse.SET)
    feature = f"subquery: {test}"
    if "EXISTS" in test:
        text = sql(f"({test} ({{0}}))", body.text, feature=feature)
    else:
        operator = test if "IN" in test else f"{random.choice(COMPARISON_OPERATORS)} {test}"
        text = sql(f"({{0}} {operator} ({{1}}))", value(random, scope, body.type), body.text, feature=feature)
    return Subquery(text, BOOLEAN, body.pairing)


def row_test(builder: Builder, sides: JoinSides, scope: list[Sql]) -> Subquery:
    """IN, ANY or ALL of a row of two values of `scope`."""
    random = builder.random
    members = [keys(random, sides.right.scope("b"), 1, 1)[0] for _ in range(2)]
    fields = [value(random, scope, member.type) for member in members]
    match = correlation(builder, sides)
    terms = match.terms if random.chance(0.5) else []
    tail = random.choice(["", "", "", " GROUP BY 1, 2", " ORDER BY 1, 2 DESC LIMIT 3"])
    body = sql(f"SELECT {{0}} AS p, {{1}} AS q FROM {{2}} AS b{{3}}{tail}", *members, sides.right.source, where(terms))

    test = random.choice(["IN", "IN", "NOT IN", "NOT IN", "ANY", "ALL"])
    operator = "=" if "IN" in test else random.choice(list(ROW_COMPARISONS))
    comparison = f"NOT ({ROW_COMPARISONS[operator]})" if test == "ALL" else ROW_COMPARISONS[operator]
    some_row = "EXISTS (SELECT 1 FROM ({2}) AS s WHERE "
    holds = f"CASE WHEN {some_row}{comparison}) THEN TRUE WHEN {some_row}({comparison}) IS NULL) THEN NULL ELSE FALSE END"
    duck = f"(NOT {holds})" if test in ("NOT IN", "ALL") else f"({holds})"
    written = test if "IN" in test else f"{operator} {test}"
    text = sql(f"(({{0}}, {{1}}) {written} ({{2}}))", *fields, body, duck=duck, feature=f"subquery: a row and {test}")
    return Subquery(text, BOOLEAN, sides.pairing(match.equalities if terms else []))


def predicate(builder: Builder, sides: JoinSides, scope: list[Sql]) -> Subquery:
    """A condition with a subquery. Its other operands are values of `scope`."""
    random = builder.random
    test = (row_test if random.chance(0.25) else value_test)(builder, sides, scope)
    text = test.text
    if random.chance(0.1):
        text = sql("({0} OR {1})", text, condition(random, scope, depth=0))
    elif random.chance(0.1):
        text = sql(random.choice(["(NOT {0})", "({0} IS NOT TRUE)"]), text)
    return replace(test, text=replace(text, type=BOOLEAN))


def scalar(builder: Builder, sides: JoinSides) -> Subquery:
    """A subquery that stands for one value."""
    random = builder.random
    body = random_body(builder, sides, SubqueryUse.VALUE)
    text = sql("({0})", body.text, type=body.type, feature="subquery: scalar")
    if random.chance(0.25):
        text = sql("COALESCE({0}, {1})", text, literal(random, text.type or INT), type=text.type)
    return replace(body, text=text)


def scalar_comparison(builder: Builder, sides: JoinSides, scope: list[Sql]) -> Subquery:
    """A comparison of a value of `scope` with a scalar subquery."""
    random = builder.random
    result = scalar(builder, sides)
    subject = value(random, scope, result.type)
    if random.chance(0.2):
        template = f"({{0}} {random.choice(['IN', 'NOT IN'])} ({{1}}, {{2}}))"
        text = sql(template, subject, result.text, literal(random, result.type), type=BOOLEAN, feature="subquery: in an IN list")
    else:
        text = sql(f"({{0}} {random.choice(COMPARISON_OPERATORS)} {{1}})", subject, result.text, type=BOOLEAN)
    return Subquery(text, BOOLEAN, result.pairing)


def any_condition(builder: Builder, sides: JoinSides, scope: list[Sql]) -> Subquery:
    return (predicate if builder.random.chance(0.7) else scalar_comparison)(builder, sides, scope)


def any_value(builder: Builder, sides: JoinSides) -> Subquery:
    return predicate(builder, sides, sides.left.scope("a")) if builder.random.chance(0.5) else scalar(builder, sides)
