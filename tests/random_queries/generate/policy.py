"""The policy windows TUMBLE_BY and SLIDE_BY. DuckDB gets their firings from `policy_model`."""

import json
from dataclasses import asdict, replace

from ..case import Requirement
from ..policy_model import Policy
from ..sql import ARRIVAL, TIMESTAMP, Sql, listing, reference, scalars, seconds, sql, where
from .aggregates import aggregate
from .builder import Builder
from .expressions import condition, conditions, keys, order
from .relation import Relation

# `{0}` is the input, `{1}` lists the keys, `{2}` is what DELTA measures, and `{3}` is the punctuation's condition.
DUCK_ROWS = (
    "SELECT _arrival, [_arrival, dense_rank() OVER (ORDER BY {1}0 + 0), {2}, CAST({3} IS TRUE AS BIGINT)] AS fields FROM {0} AS a"
)
MILLISECONDS = 1000  # DELTA measures both seconds and ids in thousandths, so that one amount fits either.


def random_policy(builder: Builder, can_measure: bool, has_keys: bool) -> Policy:
    random = builder.random
    count = random.choice([1, 2, 3, 5] if builder.tiny else [1, 2, 3, 5, 63, 65, 300])
    delta = random.choice([0, 1, 4, 10]) * MILLISECONDS
    slides = random.chance(0.5)
    policy = Policy(partial=random.chance(0.5))
    if can_measure and random.chance(0.35):
        policy = replace(policy, size_delta=delta)
    elif slides or random.chance(0.7):
        policy = replace(policy, size_count=count)
    if slides and can_measure and random.chance(0.3):
        policy = replace(policy, every_delta=random.choice([0, 2, 5]) * MILLISECONDS)
    elif slides:
        policy = replace(policy, every_count=random.choice([1, 2, 3]) * max(1, count // 4))
    if has_keys and random.chance(0.35):
        if random.chance(0.5):
            policy = replace(policy, partition_count=random.choice([1, 2, 3, 70]))
        else:
            policy = replace(policy, tuple_count=random.choice([2, 5, 8, 300]))
        policy = replace(policy, emit_evicted=not slides and random.chance(0.5))
    return policy


def arguments(policy: Policy, measured: Sql | None) -> str:
    """The named arguments for sakia, in which `{5}` is the column of DELTA and `{3}` the punctuation's condition."""

    def delta(amount: int) -> str:
        assert measured
        units = amount // MILLISECONDS
        return f"DELTA({{5}}, {seconds(units) if measured.type == TIMESTAMP else units})"

    named = {"size": "PUNCTUATION({3})"}
    if policy.size_count is not None:
        named["size"] = f"ROW_COUNT({policy.size_count})"
    if policy.size_delta is not None:
        named["size"] = delta(policy.size_delta)
    if policy.every_count is not None:
        named["every"] = f"ROW_COUNT({policy.every_count})"
    if policy.every_delta is not None:
        named["every"] = delta(policy.every_delta)
    named["partial"] = str(policy.partial).upper()
    if policy.partition_count is not None:
        named["partition_count"] = str(policy.partition_count)
    if policy.tuple_count is not None:
        named["tuple_count"] = str(policy.tuple_count)
    if policy.emit_evicted:
        named["emit_evicted"] = "TRUE"
    return ", ".join(f"{name} => {text}" for name, text in named.items())


def window_function(builder: Builder, data: Relation, policy: Policy, partition_keys: list[Sql], measured: Sql | None) -> Sql:
    """A call of TUMBLE_BY or SLIDE_BY. DuckDB's version joins the input with the firings of the model."""
    marker = sql("FALSE")
    if policy.size_count is None and policy.size_delta is None:
        marker = condition(builder.random, [reference(None, column) for column in data.columns], depth=0)
    if measured is None or (policy.size_delta is None and policy.every_delta is None):
        measured = sql("0")
    amount = sql("epoch_ms({0})" if measured.type == TIMESTAMP else f"{{0}} * {MILLISECONDS}", measured)
    policy_json = json.dumps(asdict(policy)).replace("{", "{{").replace("}", "}}")
    firings = f"SELECT unnest(policy_firings('{policy_json}', list(fields ORDER BY _arrival))) AS firing FROM ({DUCK_ROWS})"
    numbered = f"SELECT firing, row_number() OVER () AS window_id FROM ({firings})"
    function = "SLIDE_BY" if policy.slides else "TUMBLE_BY"
    return sql(
        f"TABLE({function}(TABLE {{0}}{{4}}, {arguments(policy, measured)}))",
        data.source,
        listing(partition_keys, "{0}, ", fixed=True),
        amount,
        marker,
        listing(partition_keys, " PARTITION BY ({0})", fixed=True),
        measured,
        duck=f"(FROM {{0}} JOIN (SELECT unnest(firing) AS _arrival, window_id FROM ({numbered})) USING (_arrival))",
        feature=f"policy window: {function}",
    )


def policy_window(builder: Builder, depth: int) -> Relation:
    """The rows of a policy window, their aggregates, or their top two rows. `window_id` is never selected, as its values vary."""
    random = builder.random
    data = builder.relation_that(min(depth, 1), lambda relation: relation.ordered and not relation.window)
    columns = [reference(None, column) for column in data.columns]
    partition_keys = keys(random, columns, 0, 2)
    # DELTA takes no nulls. A sliding DELTA over times could hold most of a large table.
    measurable = [column for column in columns if column.column_name in (("id",) if builder.large else ("id", "ts"))]
    measured = random.choice(measurable) if measurable else None
    policy = random_policy(builder, can_measure=measured is not None, has_keys=bool(partition_keys))
    source = window_function(builder, data, policy, partition_keys, measured)

    scope = data.scope("a")
    filter = where(conditions(random, scope, 0.25))
    form = random.weighted({"aggregates": 6, "rows": 2, "top rows": 1})
    if form == "aggregates":
        group_keys = [reference("a", key.uses) for key in partition_keys if key.uses and random.chance(0.8)]
        if random.chance(0.15):
            group_keys = keys(random, scope, 1, 2)
        output = builder.output(group_keys)
        for _ in range(random.randint(1, 3)):
            output.add(aggregate(builder, scope, ARRIVAL))
        grouping = listing([sql("a.window_id"), *group_keys], fixed=True)
        body = sql("SELECT {0} FROM {1} AS a{2} GROUP BY {3}", output.sql(), source, filter, grouping)
    elif form == "rows":
        output = builder.output(builder.some_columns(scope, 2, 4))
        body = sql("SELECT {0} FROM {1} AS a{2}", output.sql(), source, filter)
    else:
        selected = random.some(scalars(scope), 1, 3)
        output = builder.output(selected)
        ranks = "SELECT *, ROW_NUMBER() OVER (PARTITION BY a.window_id ORDER BY {3}) AS place FROM {1} AS a{2}"
        body = sql(f"SELECT {{0}} FROM ({ranks}) AS a WHERE place <= 2", output.sql(), source, filter, order(random, selected))
    needs = Requirement.END_OF_INPUT if policy.partial and not policy.slides else Requirement.NOTHING
    return builder.view(body, output, appends=True, needs=needs)
