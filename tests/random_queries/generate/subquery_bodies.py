"""The inside of a subquery. It reads the relation `b`, and is mostly correlated with the outer relation `a`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

from ..case import Comparison, Pairing
from ..sql import INT, NOTHING, Column, Sql, Type, listing, reference, sql, where
from .aggregates import aggregate
from .builder import Builder
from .expressions import conditions, keys, order, value
from .matching import JoinCondition, JoinSides, comparisons, equalities, random_match, term


class SubqueryUse(Enum):
    """What the outer query takes from a subquery."""

    EXISTENCE = "whether it has a row"
    SET = "its values"
    VALUE = "its one value, so that it may have at most one row"


@dataclass(frozen=True)
class Subquery:
    text: Sql
    type: Type  # Of its one column
    pairing: Pairing


def correlation(builder: Builder, sides: JoinSides) -> JoinCondition:
    """The terms of a subquery's WHERE, which mostly refer to the outer row."""
    random = builder.random
    if random.chance(0.12):
        return JoinCondition(conditions(random, sides.right.scope("b"), 0.5), [])
    if random.chance(0.3):
        return random_match(builder, sides.left, sides.right)
    equal = equalities(builder, sides.left.scope("a"), sides.right.scope("b"), random.choice([1, 1, 1, 2]))
    terms = [term(builder, comparison) for comparison in equal]
    return JoinCondition(terms + conditions(random, sides.right.scope("b"), 0.2), equal)


def inner_aggregate(builder: Builder, scope: list[Sql]) -> Sql:
    """An aggregate, with COUNT more often than elsewhere, as it alone is not null for no rows."""
    return sql("COUNT(*)", type=INT) if builder.random.chance(0.35) else aggregate(builder, scope)


def having(builder: Builder, scope: list[Sql], probability: float) -> Sql:
    random = builder.random
    if not random.chance(probability):
        return NOTHING
    if random.chance(0.5):
        terms = [sql(f"COUNT(*) {random.choice(['= 0', '= 1', '> 1', '< 2'])}")]
    else:
        terms = conditions(random, [aggregate(builder, scope)], 1)
    return replace(listing(terms, " HAVING {0}"), feature="in a subquery: HAVING")


def select(sides: JoinSides, item: Sql, match: JoinCondition, head: str, tail: Sql, feature: str | None) -> Subquery:
    text = sql(f"{head} {{0}} FROM {{1}} AS b{{2}}{{3}}", item, sides.right.source, where(match.terms), tail, feature=feature)
    return Subquery(text, item.type or INT, sides.pairing(match.equalities))


def plain(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery that selects one column."""
    random = builder.random
    member = keys(random, sides.right.scope("b"), 1, 1)[0]
    if random.chance(0.15):
        member = value(random, sides.left.scalars("a") + sides.right.scalars("b"))
    head = "SELECT DISTINCT" if random.chance(0.2) else "SELECT"
    tail = sql(" ORDER BY 1") if random.chance(0.05) and use == SubqueryUse.EXISTENCE else NOTHING
    return select(sides, member, correlation(builder, sides), head, tail, None)


def lookup(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A scalar subquery with no aggregate and no LIMIT. Only the data make it return at most one row."""
    match = correlation(builder, sides)
    if not match.equalities:
        return total(builder, sides, use)
    return select(sides, match.equalities[0].right, match, "SELECT DISTINCT", NOTHING, "in a subquery: no aggregate")


def total(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with an aggregate and no GROUP BY."""
    scope = sides.right.scope("b")
    item = inner_aggregate(builder, scope)
    tail = having(builder, scope, 0.7 if use == SubqueryUse.EXISTENCE else 0.25)
    return select(sides, item, correlation(builder, sides), "SELECT", tail, "in a subquery: aggregate with no key")


def grouped(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with GROUP BY."""
    scope = sides.right.scope("b")
    match = correlation(builder, sides)
    # A column that is equal to an outer value has at most one group.
    fixed_columns = [equality.right for equality in match.equalities]
    if use == SubqueryUse.VALUE and not fixed_columns:
        return total(builder, sides, use)
    if use == SubqueryUse.VALUE or (fixed_columns and builder.random.chance(0.4)):
        group_keys = fixed_columns
    else:
        group_keys = keys(builder.random, scope, 1, 2)
    item = group_keys[0] if builder.random.chance(0.25) else inner_aggregate(builder, scope)
    tail = sql("{0}{1}", listing(group_keys, " GROUP BY {0}", fixed=True), having(builder, scope, 0.4))
    return select(sides, item, match, "SELECT", tail, "in a subquery: GROUP BY")


def limited(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with LIMIT."""
    random = builder.random
    member = keys(random, sides.right.scope("b"), 1, 1)[0]
    count = 1 if use == SubqueryUse.VALUE else random.choice([0, 1, 1, 1, 2, 3])
    limit = f" LIMIT {count}{random.choice(['', '', ' OFFSET 1', ' OFFSET 2'])}"
    if use == SubqueryUse.EXISTENCE and random.chance(0.7):
        tail = sql(limit)
    else:
        tail = sql(f" ORDER BY {{0}}{limit}", order(random, [member]))
    return select(sides, member, correlation(builder, sides), "SELECT", tail, "in a subquery: LIMIT")


def union(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with a set operation."""
    random = builder.random
    first = plain(builder, sides, SubqueryUse.SET)
    member = value(random, sides.right.scalars("b"), first.type)
    second = select(sides, member, correlation(builder, sides), "SELECT", NOTHING, None)
    operation = random.choice(["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"])
    text = sql(f"{{0}} {operation} {{1}}", first.text, second.text, feature="in a subquery: set operation")
    return Subquery(text, first.type, sides.pairing([]))


def joined(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A join with a third relation `c`. The correlation is below the join, in its condition, or above it."""
    random = builder.random
    third = builder.relation(0)
    scope = sides.right.scalars("b") + third.scalars("c")
    join_keys: list[Comparison] = comparisons(builder, third.scope("c"), sides.right.scope("b"), ["="], 1)
    on = term(builder, join_keys[0]) if join_keys else sql("TRUE")
    correlated = correlation(builder, sides).terms
    item = inner_aggregate(builder, scope) if use == SubqueryUse.VALUE else keys(random, scope, 1, 1)[0]
    place = random.choice(["below", "in", "above"])
    right = sides.right.source
    filter = conditions(random, scope, 0.3)
    if place == "below":
        right = sql("(SELECT * FROM {0} AS b{1})", right, where(correlated))
    elif place == "in":
        on = sql("{0}{1}", on, listing(correlated, " AND {0}", " AND "))
    else:
        filter += correlated
    kind = random.choice(["LEFT", "LEFT", "RIGHT", "FULL", "INNER"])
    template = f"SELECT {{0}} FROM {{1}} AS c {kind} JOIN {{2}} AS b ON {{3}}{{4}}"
    text = sql(template, item, third.source, right, on, where(filter), feature="in a subquery: join")
    return Subquery(text, item.type or INT, replace(sides.pairing([]), cost=builder.size))


def derived(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """An aggregate over a correlated subquery in FROM."""
    inner = random_body(builder, sides, SubqueryUse.SET)
    item = inner_aggregate(builder, [reference("w", Column("z", inner.type))])
    text = sql("SELECT {0} FROM ({1}) AS w (z)", item, inner.text, feature="in a subquery: a subquery in FROM")
    return Subquery(text, item.type or INT, inner.pairing)


def ranked(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with OVER, which sees only the rows that meet the correlation."""
    random = builder.random
    member = keys(random, sides.right.scope("b"), 1, 1)[0]
    match = correlation(builder, sides)
    partition = listing(keys(random, sides.right.scope("b"), 0, 1), "PARTITION BY {0} ")
    function = random.choice(["ROW_NUMBER()", "ROW_NUMBER()", "RANK()", "DENSE_RANK()", "COUNT(*)"])
    call = sql(f"{function} OVER ({{0}}ORDER BY {{1}})", partition, order(random, [member]))
    test = random.choice(["= 1", "= 2", "<= 2", "> 1"])
    template = f"SELECT z FROM (SELECT {{0}} AS z, {{1}} AS place FROM {{2}} AS b{{3}}) AS w WHERE place {test}"
    text = sql(template, member, call, sides.right.source, where(match.terms), feature="in a subquery: OVER")
    return Subquery(text, member.type or INT, sides.pairing(match.equalities))


def listed(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """VALUES that read the outer row."""
    random = builder.random
    scope = sides.left.scalars("a")
    first = random.choice(scope)
    rows = [first, value(random, scope, first.type)]
    text = sql("SELECT z FROM (VALUES ({0}), ({1})) AS w (z)", *rows, feature="in a subquery: VALUES")
    return Subquery(text, first.type or INT, Pairing(sides.left.source, sql("(SELECT 1)")))


def nested(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    """A subquery with another one over a table `c`, which may read both `a` and `b`: in WHERE, or as a LATERAL table."""
    random = builder.random
    third = builder.relation(0)
    scope = sides.right.scalars("b")
    terms = []
    for outer in random.some([sides.left.scope("a"), scope], 1, 2):
        terms += [term(builder, pair) for pair in comparisons(builder, outer, third.scope("c"), ["=", "=", "<", "<>"], 1)]
    member = keys(random, third.scope("c"), 1, 1)[0]
    rows = sql("FROM {0} AS c{1}", third.source, where(terms))
    subject = value(random, scope, member.type)
    tests = [
        sql(f"{random.choice(['', 'NOT '])}EXISTS (SELECT 1 {{0}})", rows),
        sql(f"{{0}} {random.choice(['IN', 'NOT IN', '< ANY', '>= ALL'])} (SELECT {{1}} {{2}})", subject, member, rows),
        sql("{0} <= (SELECT MAX({1}) {2})", subject, member, rows),
        sql("(SELECT COUNT(*) {0}) < 2", rows),
    ]
    correlated = correlation(builder, sides).terms
    source = sql("{0} AS b", sides.right.source)
    feature = "in a subquery: another subquery"
    if random.chance(0.3):
        template = f"{{0}} {random.choice(['INNER', 'LEFT'])} JOIN LATERAL (SELECT {{1}} AS e {{2}}{{3}}) AS n ON TRUE"
        source = sql(template, source, member, rows, sql(random.choice(["", " ORDER BY 1 DESC LIMIT 2"])))
        scope = [*scope, reference("n", Column("e", member.type or INT))]
        feature = "in a subquery: LATERAL"
    else:
        correlated.append(random.choice(tests))
    item = inner_aggregate(builder, scope) if use == SubqueryUse.VALUE else random.choice([scope[-1], *keys(random, scope, 1, 1)])
    text = sql("SELECT {0} FROM {1}{2}", item, source, where(correlated), feature=feature)
    return Subquery(text, item.type or INT, replace(sides.pairing([]), cost=builder.size))


def random_body(builder: Builder, sides: JoinSides, use: SubqueryUse) -> Subquery:
    forms: dict[Callable[[Builder, JoinSides, SubqueryUse], Subquery], float] = {total: 4, grouped: 3, limited: 2, derived: 1.5}
    if use == SubqueryUse.VALUE:
        forms[lookup] = 1.5
    else:
        forms |= {plain: 4, ranked: 1.5, listed: 0.7}
    if use != SubqueryUse.VALUE and not builder.large:
        forms[union] = 1.5
    if builder.tiny:
        forms |= {joined: 2.5, nested: 5}
    return builder.random.weighted(forms)(builder, sides, use)
