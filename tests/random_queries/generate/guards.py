"""Expressions that would fail on some rows, behind a test that rules those rows out.

sakia must never compute the expression for such a row. DuckDB makes no such promise, so its version returns null there.
The parts of a guard have no `Sql.type`, which keeps the shrinker from taking the expression out from behind its test.
"""

from dataclasses import dataclass

from ..choices import Choices
from ..sql import BOOLEAN, INT, STRING, Sql, sql


@dataclass(frozen=True)
class Guard:
    """An expression that can fail, and the conditions that tell where it cannot."""

    safe: Sql  # True where `value` can be computed. Where it is null, `value` is null too.
    unsafe: Sql  # The negation of `safe`
    value: Sql  # An integer


def random_guard(random: Choices, scope: list[Sql]) -> Guard | None:
    """A guarded division or cast, unless the scope has no column for one."""
    integers = [column for column in scope if column.type == INT]
    strings = [column for column in scope if column.type == STRING]
    if strings and (not integers or random.chance(0.3)):
        return cast_guard(random.choice(strings))
    if not integers:
        return None
    dividend = random.choice([*integers, sql("100")])
    first = random.choice(integers)
    second = random.choice(integers)
    if first != second and random.chance(0.25):
        divisor = sql("({0} - {1})", first, second)
        safe = sql("{0} <> {1}", first, second)
        unsafe = sql("{0} = {1}", first, second)
    else:
        divisor = first
        safe = sql(random.choice(["{0} <> 0", "{0} <> 0", "{0} > 0", "{0} NOT IN (0, 3)"]), first)
        unsafe = sql("{0} = 0", first) if random.chance(0.7) else sql("NOT ({0})", safe)
    if random.chance(0.25):
        value = sql("MOD({0}, {1})", dividend, divisor, duck="({0} % NULLIF({1}, 0))", feature="guard: division")
    else:
        value = sql("({0} / {1})", dividend, divisor, duck="({0} // NULLIF({1}, 0))", feature="guard: division")
    return Guard(safe, unsafe, value)


def cast_guard(text: Sql) -> Guard:
    safe = sql("REGEXP({0}, '^[0-9][0-9]?[0-9]?$')", text, duck="regexp_matches({0}, '^[0-9][0-9]?[0-9]?$')")
    value = sql("CAST({0} AS INT)", text, duck="TRY_CAST({0} AS INT)", feature="guard: cast")
    return Guard(safe, sql("NOT {0}", safe), value)


def value_test(random: Choices, guard: Guard) -> Sql:
    """A condition on the guarded value, which is not yet behind its test."""
    return sql(f"{{0}} {random.choice(['> 1', '<= 7', '<> 0', 'IN (0, 1, 7, 12)', 'IS NOT NULL'])}", guard.value)


def guarded_condition(random: Choices, guard: Guard) -> Sql:
    forms = [
        "({0} AND {2})",
        "({0} AND {2})",
        "({1} OR {2})",
        "(NOT ({1} OR {2}))",
        "IF({0}, {2}, FALSE)",
        "CASE WHEN {0} THEN {2} ELSE FALSE END",
        "CASE WHEN {1} THEN TRUE ELSE {2} END",
    ]
    return sql(random.choice(forms), guard.safe, guard.unsafe, value_test(random, guard), type=BOOLEAN)


def guarded_value(random: Choices, guard: Guard) -> Sql:
    forms = [
        "CASE WHEN {0} THEN {2} END",
        "CASE WHEN {1} THEN -1 ELSE {2} END",
        "CASE WHEN {1} THEN 0 WHEN {2} > 1 THEN {2} ELSE 1 END",
        "IF({0}, {2}, 0)",
        "COALESCE(CASE WHEN {1} THEN 0 END, {2})",
    ]
    return sql(random.choice(forms), guard.safe, guard.unsafe, guard.value, type=INT)
