"""The two sides of a join or a subquery, called `a` and `b`, and the conditions that match their rows."""

from dataclasses import dataclass
from enum import Enum

from ..case import Comparison, Pairing
from ..sql import BOOLEAN, DECIMAL, INT, Sql, seconds, sql
from . import guards
from .builder import Builder
from .expressions import conditions, keys, value
from .relation import Relation
from .windows import windowed

NULL_SAFE_EQUALS = "IS NOT DISTINCT FROM"


class JoinForm(Enum):
    REGULAR = "regular"
    INTERVAL = "interval"
    WINDOW = "window"


@dataclass(frozen=True)
class JoinSides:
    """The two inputs of a join or a subquery."""

    left: Relation
    right: Relation
    form: JoinForm = JoinForm.REGULAR
    time_terms: tuple[Sql, ...] = ()  # The terms that make it an interval or a window join
    time_keys: tuple[Comparison, ...] = ()  # Those of them that are equalities

    def pairing(self, equalities: list[Comparison]) -> Pairing:
        return Pairing(self.left.source, self.right.source, (*self.time_keys, *equalities))


@dataclass(frozen=True)
class JoinCondition:
    """The terms of a join condition, apart from those on time."""

    terms: list[Sql]
    equalities: list[Comparison]  # Those of the terms by which a hash join can find a row's partners


def random_sides(builder: Builder, depth: int, form: JoinForm) -> JoinSides:
    random = builder.random
    depths = random.sample([depth, random.randint(0, depth)], 2)
    if form == JoinForm.REGULAR:
        return JoinSides(builder.relation(depths[0]), builder.relation(depths[1]))
    if form == JoinForm.INTERVAL:
        left = builder.timed_relation(depths[0])
        right = builder.timed_relation(depths[1])
        return JoinSides(left, right, form, (time_bound(builder, left, right),))
    left = builder.relation(depths[0])
    if not left.window:
        left = windowed(builder, builder.timed_relation(depths[0]))
    same_window = [built.relation for built in builder.built if built.relation.window == left.window]
    if same_window and random.chance(0.5):
        right = same_window[-1]
    else:
        right = windowed(builder, builder.timed_relation(depths[1]), left.window)
    bounds = tuple(Comparison(a, "=", b) for a, b in zip(left.bounds("a"), right.bounds("b"), strict=True))
    return JoinSides(left, right, form, tuple(sql("{0} = {1}", bound.left, bound.right) for bound in bounds), bounds)


def time_bound(builder: Builder, left: Relation, right: Relation) -> Sql:
    """The condition of an interval join."""
    def shifted(amount: int) -> str:
        return f"{{0}} {'-' if amount < 0 else '+'} {seconds(abs(amount))}"

    low = builder.random.randint(-6, 2)
    high = low + builder.random.choice([0, 2, 5, 10])
    forms = [f"{{1}} BETWEEN {shifted(low)} AND {shifted(high)}", f"{{1}} > {shifted(low)} AND {shifted(high)} > {{1}}"]
    return sql(builder.random.choice(forms), *left.event_time("a"), *right.event_time("b"))


def comparisons(builder: Builder, left: list[Sql], right: list[Sql], operators: list[str], count: int) -> list[Comparison]:
    """Up to `count` comparisons of a value on the left with a column on the right."""
    random = builder.random
    candidates = []
    for a in keys(random, left, 3, 6):
        for b in right:
            if a.type == b.type or ({a.type, b.type} == {INT, DECIMAL} and random.chance(0.3)):
                candidates.append(Comparison(a, "", b))
    chosen = []
    for candidate in random.some(candidates, count, count):
        a = value(random, [candidate.left]) if random.chance(0.15) else candidate.left
        chosen.append(Comparison(a, random.choice(operators), candidate.right))
    return chosen


def equalities(builder: Builder, left: list[Sql], right: list[Sql], count: int) -> list[Comparison]:
    """Equalities between the sides. With many rows, one is mostly on `id`, so that each row has few partners."""
    random = builder.random
    operators = ["="] * 4 + [NULL_SAFE_EQUALS]
    found = comparisons(builder, left, right, operators, count)
    if builder.large and random.chance(0.7):
        integers = [Comparison(a, "", b) for a in left for b in right if a.type == b.type == INT]
        on_id = [pair for pair in integers if "id" in (pair.left.column_name, pair.right.column_name)]
        for pair in random.some(on_id, 1, 1):
            found = [Comparison(pair.left, random.choice(operators), pair.right), *found[1:]]
    return found


def term(builder: Builder, comparison: Comparison) -> Sql:
    """A comparison as SQL, with its operands in random order."""
    operands = [sql("{0}", comparison.left), sql("{0}", comparison.right)]
    builder.random.shuffle(operands)
    feature = "null-safe join" if comparison.operator == NULL_SAFE_EQUALS else None
    return sql(f"({{0}} {comparison.operator} {{1}})", *operands, type=BOOLEAN, feature=feature)


def random_match(builder: Builder, left: Relation, right: Relation) -> JoinCondition:
    random = builder.random
    a = left.scope("a")
    b = right.scope("b")
    equal = equalities(builder, a, b, random.choice([0, 1, 1, 1, 1, 1, 2]))
    unequal = comparisons(builder, a, b, ["<", ">=", "<>"], 1) if random.chance(0.25) else []
    terms = [term(builder, comparison) for comparison in equal + unequal]
    terms += conditions(random, random.choice([a, b, a + b]), 0.3)
    if random.chance(0.12) and (guard := guards.random_guard(random, random.choice([a, b, a + b]))):
        # The guarded value may be compared with a column, and so look like a key of the join.
        tests = [sql("{0} = {1}", column, guard.value) for column in a + b if column.type == INT]
        test = random.choice(tests) if tests and random.chance(0.4) else guards.value_test(random, guard)
        terms.append(sql("{0} AND {1}", guard.safe, test, feature="guard: join condition"))
    return JoinCondition(terms, equal)
