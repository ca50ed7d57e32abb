"""Random expressions over a scope, which is a list of the values that they may use."""

from collections.abc import Iterable

from ..choices import Choices
from ..sql import BOOLEAN, INT, MAP, NESTED_TYPES, TIMESTAMP, Sql, Type, listing, scalars, sql
from . import guards
from .functions import ACCESSORS, ANY, CONDITIONALS, CONSTRUCTORS, LITERALS, PREDICATES, SCALAR_FUNCTIONS, Function


def call(function: Function, arguments: Iterable[Sql], type: Type) -> Sql:
    feature = "nested types" if type in NESTED_TYPES else None
    return sql(function.sakia, *arguments, duck=function.duck, type=type, feature=feature)


def literal(random: Choices, type: Type) -> Sql:
    return sql(random.choice(LITERALS[type]), type=type)


def scalar_type(random: Choices, scope: list[Sql]) -> Type:
    return random.choice(scalars(scope)).type or INT


def accessors(scope: list[Sql], type: Type) -> list[Sql]:
    """The values of a type that lie within the scope's nested columns."""
    nested = [column for column in scope if column.uses and column.type in NESTED_TYPES]
    functions = [function for function in ACCESSORS if function.result == type]
    return [call(function, [column], type) for column in nested for function in functions if column.type in function.arguments]


def value(random: Choices, scope: list[Sql], type: Type | None = None, depth: int = 1) -> Sql:
    """An expression of the given type, or else of any scalar one."""
    type = type or scalar_type(random, scope)
    if random.chance(0.3) and (members := accessors(scope, type)):
        return random.choice(members)
    if type in NESTED_TYPES:
        return nested_value(random, scope, type, depth)
    if type == BOOLEAN and depth > 0 and random.chance(0.7):
        return condition(random, scope, depth - 1)
    if type == INT and depth > 0 and random.chance(0.06) and (guard := guards.random_guard(random, scope)):
        return guards.guarded_value(random, guard)
    columns = [column for column in scope if column.type == type]
    if depth > 0 and random.chance(0.3 if columns else 0.8):
        function = random.choice([function for function in SCALAR_FUNCTIONS if function.result in (type, ANY)])
        return call(function, (value(random, scope, argument or type, depth - 1) for argument in function.arguments), type)
    if columns and random.chance(0.85):
        return random.choice(columns)
    if random.chance(0.07):
        return sql(f"CAST(NULL AS {type.value})", duck=f"CAST(NULL AS {type.value.removesuffix('(3)')})", type=type)
    return literal(random, type)


def nested_value(random: Choices, scope: list[Sql], type: Type, depth: int) -> Sql:
    columns = [column for column in scope if column.type == type]
    if depth > 0 and random.chance(0.5):
        function = random.choice(CONDITIONALS)
    elif columns and random.chance(0.85):
        return random.choice(columns)
    else:
        function = CONSTRUCTORS[type]
    return call(function, (value(random, scope, argument or type, depth - 1) for argument in function.arguments), type)


def condition(random: Choices, scope: list[Sql], depth: int = 1) -> Sql:
    """A boolean expression."""
    if random.chance(0.02):
        return sql(random.choice(["(1 = 0)", "(1 = 1)", "(1 = NULLIF(1, 1))"]), type=BOOLEAN, feature="constant condition")
    if random.chance(0.08) and (guard := guards.random_guard(random, scope)):
        return guards.guarded_condition(random, guard)
    if random.chance(0.15) and (tests := accessors(scope, BOOLEAN)):
        return random.choice(tests)
    subject = random.choice(scalars(scope))
    if random.chance(0.15):
        return in_lists(random, scope, subject)
    types = {column.type for column in scope} | {ANY, BOOLEAN}
    predicate = random.choice([predicate for predicate in PREDICATES if predicate.arguments[0] in types])
    arguments = [value(random, scope, argument or subject.type, depth) for argument in predicate.arguments]
    if predicate.arguments[0] is ANY and random.chance(0.7):
        arguments[0] = subject
    if len(set(arguments)) < len(arguments) and random.chance(0.9):
        arguments[-1] = literal(random, arguments[-1].type or INT)
    return call(predicate, arguments, BOOLEAN)


def conditions(random: Choices, scope: list[Sql], probability: float) -> list[Sql]:
    """One condition, or none."""
    return [condition(random, scope)] if random.chance(probability) else []


def in_lists(random: Choices, scope: list[Sql], subject: Sql) -> Sql:
    """One IN list, or two about the same value, which an optimizer may try to merge."""
    if random.chance(0.1):
        subject = literal(random, subject.type or INT)
    first = in_list(random, scope, subject)
    if random.chance(0.55):
        return first
    return sql(f"({{0}} {random.choice(['AND', 'OR'])} {{1}})", first, in_list(random, scope, subject), type=BOOLEAN)


def in_list(random: Choices, scope: list[Sql], subject: Sql) -> Sql:
    type = subject.type or INT
    members = [literal(random, type) for _ in range(random.choice([1, 1, 2, 3, 4, 6]))]
    if random.chance(0.4):
        members.append(value(random, scope, type))
    if random.chance(0.15):
        members.append(sql("NULL"))
    random.shuffle(members)
    # The first member stands apart, so that the shrinker cannot leave the list empty.
    template = f"({{0}} {random.choice(['IN', 'NOT IN'])} ({{1}}{{2}}))"
    return sql(template, subject, sql("{0}", members[0]), listing(members[1:], ", {0}"), type=BOOLEAN, feature="IN list")


def keys(random: Choices, scope: list[Sql], least: int, most: int) -> list[Sql]:
    """Scalar columns to group or partition by, mostly those whose values repeat."""
    candidates = scalars(scope)
    repeating = [column for column in candidates if column.type != TIMESTAMP and column.column_name not in ("id", "d", "n")]
    return random.some(repeating if repeating and random.chance(0.8) else candidates, least, most)


def nested_keys(random: Choices, scope: list[Sql]) -> list[Sql]:
    """Now and then, a row or an array to group by."""
    candidates = [column for column in scope if column.type in NESTED_TYPES and column.type != MAP]
    return random.some(candidates, 1, 1) if random.chance(0.25) else []


def order(random: Choices, values: Iterable[Sql]) -> Sql:
    """An ORDER BY list of the values, each with a random direction."""
    directions = ["", "", " DESC", " DESC", " NULLS LAST", " DESC NULLS FIRST"]
    return listing((sql("{0}" + random.choice(directions), key) for key in values), fixed=True)
