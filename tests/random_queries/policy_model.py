"""Policy windows, a row at a time, by the rules of docs/policy-windows.md. DuckDB calls this as a function."""

import json
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Policy:
    """The arguments of TUMBLE_BY or SLIDE_BY. Those that read a clock are left out, as they have no one answer.

    With neither `size_count` nor `size_delta`, the size is a punctuation.
    With neither `every_count` nor `every_delta`, the window tumbles.
    """

    partial: bool
    size_count: int | None = None
    size_delta: int | None = None
    every_count: int | None = None
    every_delta: int | None = None
    partition_count: int | None = None
    tuple_count: int | None = None
    emit_evicted: bool = False

    @property
    def slides(self) -> bool:
        return self.every_count is not None or self.every_delta is not None


class Row(NamedTuple):
    arrival: int
    key: int
    value: int  # What DELTA measures
    marker: bool


@dataclass
class Partition:
    """The rows that the window holds for one key."""

    base: int  # The value from which a delta trigger measures
    rows: list[Row] = field(default_factory=list)
    inserts: int = 0
    full: bool = False


class PolicyWindow:
    """A row-at-a-time model of one policy window, which records the rows of each firing."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.partitions: OrderedDict[int, Partition] = OrderedDict()  # The least recently inserted into comes first.
        self.held_rows = 0
        self.firings: list[list[int]] = []

    def fire(self, partition: Partition) -> None:
        if partition.rows:
            self.firings.append([row.arrival for row in partition.rows])

    def remove(self, key: int) -> Partition:
        partition = self.partitions.pop(key)
        self.held_rows -= len(partition.rows)
        return partition

    def flush_all(self) -> None:
        for key in list(self.partitions):
            self.fire(self.remove(key))

    def partition_of(self, row: Row) -> Partition:
        if row.key not in self.partitions:
            self.partitions[row.key] = Partition(base=row.value)
        return self.partitions[row.key]

    def over_a_limit(self) -> bool:
        if self.policy.partition_count is not None:
            return len(self.partitions) > self.policy.partition_count
        return self.policy.tuple_count is not None and self.held_rows > self.policy.tuple_count

    def insert(self, row: Row) -> None:
        """Adds the row, and then evicts partitions, perhaps the row's own."""
        partition = self.partition_of(row)
        partition.rows.append(row)
        partition.inserts += 1
        self.held_rows += 1
        self.partitions.move_to_end(row.key)
        while self.over_a_limit():
            victim = self.remove(next(iter(self.partitions)))
            if self.policy.emit_evicted:
                self.fire(victim)

    def tumble(self, row: Row) -> None:
        if row.marker:
            self.flush_all()
            return
        delta = self.policy.size_delta
        if delta is not None and row.key in self.partitions and row.value - self.partitions[row.key].rows[0].value > delta:
            self.fire(self.remove(row.key))
        self.insert(row)
        if row.key in self.partitions and len(self.partitions[row.key].rows) == self.policy.size_count:
            self.fire(self.remove(row.key))

    def slide(self, row: Row) -> None:
        policy = self.policy
        partition = self.partition_of(row)
        if policy.every_delta is not None and row.value - partition.base > policy.every_delta:
            partition.base = row.value
            self.trigger(partition)
        self.evict_before_insert(row, partition)
        self.insert(row)
        if partition.inserts == policy.size_count:
            partition.full = True
        if policy.every_count is not None and row.key in self.partitions and partition.inserts % policy.every_count == 0:
            self.trigger(partition)

    def evict_before_insert(self, row: Row, partition: Partition) -> None:
        held = len(partition.rows)
        delta = self.policy.size_delta
        if delta is not None:
            partition.rows = [old for old in partition.rows if row.value - old.value <= delta]
        elif held == self.policy.size_count:
            del partition.rows[0]
        if len(partition.rows) < held:
            partition.full = True
            self.held_rows -= held - len(partition.rows)

    def trigger(self, partition: Partition) -> None:
        if partition.full or self.policy.partial:
            self.fire(partition)


def policy_firings(policy_json: str, rows: list[Any]) -> list[list[int]]:
    """For each firing, the arrival positions of its rows. Each of `rows` lists the fields of a `Row`."""
    policy = Policy(**json.loads(policy_json))
    window = PolicyWindow(policy)
    process_row = window.slide if policy.slides else window.tumble
    for fields in rows:
        process_row(Row(*fields))
    if policy.partial and not policy.slides:
        window.flush_all()
    return window.firings
