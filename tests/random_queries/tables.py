"""Random tables, made a column at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .choices import Choices
from .sql import ARRAY, ARRAY_OF_ROWS, BOOLEAN, DATE, DECIMAL, DOUBLE, INT, MAP, NESTED_TYPES, ROW, STRING, TIMESTAMP, Column

# The numbers of rows at which the engine takes another path.
THRESHOLDS = (64, 256, 1024, 8192, 32768)
MAX_TABLE_ROWS = 40_000
MAX_TINY_ROWS = 40
# How often the largest table of a case is tiny (0), or is near a threshold. Large cases cost the most.
SCALE_WEIGHTS = {0: 53, 64: 16, 256: 13, 1024: 10, 8192: 5, 32768: 3}

COLUMN_TYPES = {
    "id": INT, "k": INT, "n": INT, "d": DECIMAL, "f": DOUBLE, "s": STRING, "b": BOOLEAN, "dt": DATE, "ts": TIMESTAMP,
    "r": ROW, "xs": ARRAY, "m": MAP, "rs": ARRAY_OF_ROWS,
}  # fmt: skip
STRINGS = [
    "a", "b", "", "ab", "A", " a ", "NULL", 'x,"y"', "é", "日本語", "7", "12", "twelve bytes", "twelve bytes!",
    "a long text that ends in 1", "a long text that ends in 2", "🙂 ñ" * 30,
]  # fmt: skip
# Event times cross a leap day's end, or the start of 1970.
EPOCHS = [datetime(2024, 2, 29, 23, 59, 45), datetime(1969, 12, 31, 23, 59, 45)]


@dataclass(frozen=True, eq=False)
class Table:
    """A table and how it is stored.

    Besides the columns, `rows` has `_arrival`, the row's position in the input, and `_retraction`, the position
    at which a changelog retracts the row. A position that has both a retraction and an arrival is an update.
    """

    name: str
    columns: tuple[Column, ...]
    size: int  # The number of positions
    make_rows: Callable[[], pa.Table]  # Rows are made on demand, as most queries leave some table unread.
    format: str
    file_starts: tuple[int, ...]  # The position at which each file begins
    row_group_size: int
    watermark_delay: int | None  # In seconds. Any but 0 is enough for no row to be late.

    @property
    def rows(self) -> pa.Table:
        return self.make_rows()

    def with_rows(self, rows: pa.Table) -> Table:
        return replace(self, size=len(rows), make_rows=lambda: rows)

    @property
    def appends(self) -> bool:
        """Whether the table is append-only."""
        return self.format != "debezium-json"

    def live_rows(self) -> pa.Table:
        """The rows that are never retracted."""
        return self.rows if self.appends else self.rows.filter(self.rows["_retraction"].is_null())


class ColumnMaker:
    """Makes the columns of one table, with the same share of nulls and the same spread of keys."""

    def __init__(self, random: Choices, size: int) -> None:
        # Unlike numpy's newer generators, RandomState gives the same numbers in every release.
        self.numbers = np.random.RandomState(random.getrandbits(32))
        self.size = size
        self.null_share = random.choice([0, 0.1, 0.1, 0.3])
        self.spread = random.choice([1, 2, 4, 4, 8, 8] if size <= MAX_TINY_ROWS else [1, 5, 50, 1000, 5000])
        self.string_pool = random.sample(STRINGS, random.choice([2, 4, len(STRINGS)]))
        if self.spread == 1 and random.chance(0.5):
            self.null_share = 0  # Every row has the same key.

    def flags(self, share: float, count: int) -> np.ndarray:
        """Booleans, of which about `share` are true."""
        return self.numbers.random_sample(count) < share

    def nulls(self, count: int) -> pa.Array:
        return pa.array(self.flags(self.null_share, count))

    def with_nulls(self, values: pa.Array) -> pa.Array:
        return pc.if_else(self.nulls(len(values)), None, values)

    def keys(self, count: int) -> np.ndarray:
        """Integers within the spread, most of them near zero."""
        magnitudes = (self.spread * self.numbers.random_sample(count) ** 2).astype(np.int64)
        return np.where(self.flags(0.25, count), -magnitudes, magnitudes)

    def integers(self, count: int) -> pa.Array:
        values = np.where(self.flags(0.4, count), self.keys(count), self.numbers.randint(-9, 21, count))
        beyond_32_bits = self.numbers.randint(-3, 8, count).astype(np.int64) << 33
        return self.with_nulls(pa.array(np.where(self.flags(0.15, count), beyond_32_bits, values)))

    def decimals(self) -> pa.Array:
        cents = np.where(self.flags(0.5, self.size), self.keys(self.size) * 100, self.numbers.randint(-500, 2000, self.size))
        exact = pc.multiply(pa.array(cents).cast(pa.decimal128(19, 0)), Decimal("0.01"))
        return self.with_nulls(exact.cast(pa.decimal128(10, 2)))

    def strings(self, count: int) -> pa.Array:
        values = pa.array(self.string_pool).take(self.numbers.randint(0, len(self.string_pool), count))
        if self.spread >= 50:
            values = pc.binary_join_element_wise(values, pa.array(self.keys(count)).cast(pa.string()), "")
        return self.with_nulls(values)

    def times(self, epoch: datetime, disorder: int) -> pa.Array:
        """Times that mostly rise. None is a second more than `disorder` behind an earlier one."""
        clock = np.cumsum(self.numbers.choice([0, 0, 1, 1, 1, 2, 3, 9], self.size))
        if self.size > 100 and self.numbers.random_sample() < 0.5:
            clock //= self.size // 20  # A few windows hold all the rows.
        behind = self.numbers.randint(0, disorder + 1, self.size) * 1000 + self.numbers.choice([0, 0, 0, 1, -1, 500], self.size)
        return pa.array(np.datetime64(epoch, "ms") + clock * 1000 - behind).cast(pa.timestamp("us"))

    def structs(self, count: int) -> pa.Array:
        return pa.StructArray.from_arrays([self.integers(count), self.strings(count)], ["x", "y"], mask=self.nulls(count))

    def offsets(self) -> np.ndarray:
        """Where each of the table's collections begins, and where the last ends. Each has up to three members."""
        return np.cumsum(np.append(0, self.numbers.randint(0, 4, self.size))).astype(np.int32)

    def nested_columns(self) -> dict[str, pa.Array]:
        columns = {"r": self.structs(self.size)}
        offsets = self.offsets()
        columns["xs"] = self.with_nulls(pa.ListArray.from_arrays(offsets, self.integers(offsets[-1])))
        offsets = self.offsets()
        columns["rs"] = self.with_nulls(pa.ListArray.from_arrays(offsets, self.structs(offsets[-1])))
        offsets = self.offsets()
        map_keys = pa.array(["a", "b", "é"]).take(np.arange(offsets[-1]) % 3)
        columns["m"] = self.with_nulls(pa.MapArray.from_arrays(offsets, map_keys, self.integers(offsets[-1])))
        return columns

    def scalar_columns(self, epoch: datetime, disorder: int) -> dict[str, pa.Array]:
        return {
            "id": pa.array(np.arange(self.size)),
            "k": self.with_nulls(pa.array(self.keys(self.size), pa.int32())),
            "n": self.integers(self.size),
            "d": self.decimals(),
            # Sums of quarters are exact in any order.
            "f": self.with_nulls(pa.array(self.numbers.randint(-8, 13, self.size) / 4)),
            "s": self.strings(self.size),
            "b": self.with_nulls(pa.array(self.flags(0.6, self.size))),
            "dt": self.with_nulls(pa.array(self.keys(self.size), pa.int32()).cast(pa.date32())),
            "ts": self.times(epoch, disorder),
        }

    def append_only_rows(self, columns: dict[str, pa.Array]) -> pa.Table:
        """The rows in order, a tenth of them repeating the row before."""
        positions = np.arange(self.size)
        originals = np.maximum.accumulate(np.where(self.flags(0.1, self.size), 0, positions))
        rows = pa.table(columns).take(originals)
        rows = rows.append_column("_arrival", pa.array(positions))
        return rows.append_column("_retraction", pa.nulls(self.size, pa.int64()))

    def changelog(self, columns: dict[str, pa.Array]) -> pa.Table:
        """The rows in order, with updates and deletes of earlier ones."""
        positions = np.arange(self.size)
        retracted_rows = (positions * self.numbers.random_sample(self.size)).astype(np.int64)
        retracting = self.flags(0.45, self.size) & (positions > 0)
        retractions = np.zeros(self.size, np.int64)
        np.maximum.at(retractions, retracted_rows[retracting], positions[retracting])
        updated = {}
        for name, values in columns.items():
            unchanged = retracting & self.flags(0.6, self.size)
            updated[name] = values.take(np.where(unchanged, retracted_rows, positions))
        updated["_arrival"] = pa.array(positions)
        updated["_retraction"] = pa.array(retractions, mask=retractions == 0)
        deleting = retracting & self.flags(0.4, self.size)
        return pa.table(updated).filter(pa.array(~deleting))


def size_near(random: Choices, threshold: int) -> int:
    """A number of rows at the threshold, or on either side of it. The threshold 0 stands for a tiny table."""
    if threshold == 0:
        return random.choice([0, 1, 3, 6, 10, 10, 16, 16, 25, 25, MAX_TINY_ROWS, MAX_TINY_ROWS])
    if random.chance(0.4):
        return threshold + random.choice([-1, 0, 1])
    return random.randint(threshold * 25 // 32, min(threshold * 2, MAX_TABLE_ROWS))


def random_file_starts(random: Choices, size: int) -> tuple[int, ...]:
    """Cuts the input into uneven files: of a few rows, of about a threshold, or of any length."""
    files = random.weighted({1: 3, 2: 4, 3: 4, 6: 2, 30: 0.3})
    starts = [0]
    while len(starts) < files:
        rest = size - starts[-1]
        lengths = [random.randint(0, 5), random.randint(0, rest)]
        fitting = [threshold for threshold in THRESHOLDS if threshold < rest]
        if fitting:
            lengths.append(random.choice(fitting) + random.choice([-1, 0, 1]))
        starts.append(starts[-1] + min(random.choice(lengths), rest))
    return tuple(starts)


def random_table(random: Choices, name: str, size: int, epoch: datetime, timed: bool, late: bool) -> Table:
    """A table of `size` positions. If `timed`, it has a watermark. If `late`, a watermark that it has allows no delay."""
    format = random.weighted({"parquet": 4, "csv": 1.5, "json": 2, "debezium-json": 0 if timed else 4})
    appends = format != "debezium-json"
    nested = format != "csv" and random.chance(0.4)
    disorder = random.choice([0, 2, 7])
    rows_seed = random.getrandbits(32)

    @cache
    def make_rows() -> pa.Table:
        maker = ColumnMaker(Choices(rows_seed), size)
        values = maker.scalar_columns(epoch, disorder)
        if nested:
            values |= maker.nested_columns()
        return maker.append_only_rows(values) if appends else maker.changelog(values)

    delay = None
    if appends and (timed or random.chance(0.5)):
        delay = 0 if late else disorder + 1
    return Table(
        name,
        tuple(Column(column, type) for column, type in COLUMN_TYPES.items() if nested or type not in NESTED_TYPES),
        size,
        make_rows,
        format,
        file_starts=random_file_starts(random, size),
        row_group_size=random.choice([rows for rows in (2, 5, 63, 100, 257, 1000, 8193, 50_000) if rows * 25 >= size]),
        watermark_delay=delay,
    )


def random_tables(random: Choices) -> tuple[Table, ...]:
    """Three tables. The first is of the largest scale, only appends, and has a watermark."""
    scale = random.weighted(SCALE_WEIGHTS)
    epoch = random.choice(EPOCHS)
    late = random.chance(0.08)
    scales = [other for other in SCALE_WEIGHTS if other <= scale]
    return (
        random_table(random, "t1", size_near(random, scale), epoch, timed=True, late=late),
        random_table(random, "t2", size_near(random, random.choice(scales[-2:])), epoch, timed=False, late=late),
        random_table(random, "t3", size_near(random, random.choice(scales)), epoch, timed=False, late=late),
    )
