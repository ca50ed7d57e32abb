"""The event-time window functions, and their meaning in DuckDB's SQL."""

from ..choices import Choices
from ..sql import TIMESTAMP, Column, listing, reference, seconds, sql
from . import expressions
from .builder import Builder
from .relation import Relation, Window


def random_window(random: Choices) -> Window:
    kind = random.choice(["TUMBLE", "TUMBLE", "HOP", "CUMULATE", "SESSION"])
    step = random.choice([2, 3, 5])
    size = step * random.choice([1, 2, 3]) if kind == "CUMULATE" else random.choice([1, 4, 6, 10])
    offset = 0 if kind == "SESSION" else random.choice([0, 0, 0, 1, -2])
    return Window(kind, size, step, offset)


def duck_bounds(window: Window, time: str) -> str:
    """Each row of `{0}` once for each of its windows, from `_from` to `_to` in milliseconds. `{2}` lists a session's keys."""
    size = window.size * 1000
    step = window.step * 1000
    offset = window.offset * 1000
    now = f"epoch_ms({time})"
    if window.kind == "TUMBLE":
        return f"SELECT *, align({now}, {size}, {offset}) AS _from, _from + {size} AS _to FROM {{0}}"
    if window.kind == "HOP":
        starts = f"SELECT *, unnest(range(align({now}, {step}, {offset}), {now} - {size}, -{step})) AS _from FROM {{0}}"
        return f"SELECT *, _from + {size} AS _to FROM ({starts})"
    if window.kind == "CUMULATE":
        starts = f"SELECT *, align({now}, {size}, {offset}) AS _from FROM {{0}}"
        return f"SELECT *, unnest(range(_from + {size}, {now}, -{step})) AS _to FROM ({starts})"
    by_time = f"OVER (PARTITION BY {{2}}true ORDER BY {time})"
    by_session = "OVER (PARTITION BY {2}_session)"
    gaps = f"SELECT *, {now} - lag({now}) {by_time} AS _gap FROM {{0}}"
    sessions = f"SELECT *, count(*) FILTER (_gap > {size}) {by_time} AS _session FROM ({gaps})"
    return f"SELECT *, min({now}) {by_session} AS _from, max({now}) {by_session} + {size} AS _to FROM ({sessions})"


def windowed(builder: Builder, data: Relation, window: Window | None = None) -> Relation:
    """A window function over a relation that has an event time."""
    assert data.time
    window = window or random_window(builder.random)
    kept = tuple(column for column in data.columns if not column.name.startswith("window_"))
    keys = []
    if window.kind == "SESSION":
        keys = expressions.keys(builder.random, [reference(None, column) for column in kept], 0, 2)
    lengths = [window.size] if window.kind in ("TUMBLE", "SESSION") else [window.step, window.size]
    if window.offset:
        lengths.append(window.offset)
    source = sql(
        f"TABLE({window.kind}(TABLE {{0}}{{1}}, DESCRIPTOR({{3}}), {', '.join(map(seconds, lengths))}))",
        data.source,
        listing(keys, " PARTITION BY ({0})", fixed=True),
        listing(keys, "{0}, ", fixed=True),
        reference(None, data.time),
        duck="(SELECT COLUMNS(lambda c: NOT starts_with(c, 'window_')), "
        "epoch_ms(_from) AS window_start, epoch_ms(_to) AS window_end, epoch_ms(_to - 1) AS window_time "
        f"FROM ({duck_bounds(window, data.time.name)}))",
        feature=f"window: {window.kind}",
    )
    added = tuple(Column(name, TIMESTAMP) for name in ("window_start", "window_end", "window_time"))
    return Relation(
        source,
        kept + added,
        appends=True,
        time=added[-1],
        ordered=data.ordered and not data.window,
        window=window,
        session_keys=tuple(key.uses for key in keys if key.uses),
        sorted_by_key=data.sorted_by_key and window.kind != "SESSION",
    )


def maybe_windowed(builder: Builder, depth: int, probability: float) -> Relation:
    if builder.random.chance(probability):
        return windowed(builder, builder.timed_relation(depth))
    return builder.relation(depth)
