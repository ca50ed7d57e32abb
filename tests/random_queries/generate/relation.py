"""What an operator reads, and the SELECT list that it outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..sql import Column, Sql, listing, reference, scalars, sql


@dataclass(frozen=True)
class Window:
    """An event-time window. Its lengths are in seconds."""

    kind: str
    size: int  # For a session, the gap
    step: int
    offset: int


@dataclass(frozen=True)
class Relation:
    """Something to put after FROM, and what the manual promises of it. It has at least one scalar column."""

    source: Sql
    columns: tuple[Column, ...]
    appends: bool
    time: Column | None = None  # An event time attribute
    ordered: bool = False  # Its rows have one arrival order, within each window if it has windows.
    window: Window | None = None  # It has the `window_start` and `window_end` of this window.
    session_keys: tuple[Column, ...] = ()
    sorted_by_key: bool = False  # An aggregate such as LISTAGG takes its rows in the order of their keys.

    def scope(self, alias: str) -> list[Sql]:
        """A reference to each column."""
        return [reference(alias, column) for column in self.columns]

    def scalars(self, alias: str) -> list[Sql]:
        return scalars(self.scope(alias))

    def bounds(self, alias: str) -> list[Sql]:
        """References to `window_start` and `window_end`, if the relation has windows."""
        if not self.window:
            return []
        return [reference(alias, column) for column in self.columns if column.name in ("window_start", "window_end")]

    def event_time(self, alias: str) -> list[Sql]:
        """The event time attribute, if there is one."""
        return [reference(alias, self.time)] if self.time else []


class SelectList:
    """A SELECT list. A column that passes through keeps its name where it can."""

    def __init__(self, fresh_names: Iterator[str], values: Iterable[Sql]) -> None:
        self.fresh_names = fresh_names
        self.items: list[Sql] = []
        self.columns: dict[Sql, Column] = {}
        for value in values:
            self.add(value)

    def add(self, value: Sql, name: str | None = None) -> None:
        assert value.type
        if value in self.columns:
            return
        name = name or value.column_name
        if name is None or any(name == column.name for column in self.columns.values()):
            name = next(self.fresh_names)
        self.columns[value] = Column(name, value.type)
        template = "{0}" if name == value.column_name else f"{{0}} AS {name}"
        self.items.append(replace(sql(template, value), defines=self.columns[value]))

    def column_of(self, values: list[Sql]) -> Column | None:
        """The column that holds the first of the values, if there is one."""
        return self.columns.get(values[0]) if values else None

    def sql(self, *more: Sql) -> Sql:
        return listing([*self.items, *more], fixed=True)
