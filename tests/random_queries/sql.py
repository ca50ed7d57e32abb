"""SQL text in sakia's dialect and in DuckDB's, as one tree that can be shrunk."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum


class Type(Enum):
    """The type of an expression, by its name in sakia. `INT` stands for integers of any width."""

    INT = "BIGINT"
    DECIMAL = "DECIMAL(10, 2)"
    DOUBLE = "DOUBLE"
    STRING = "STRING"
    BOOLEAN = "BOOLEAN"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP(3)"
    ROW = "ROW<x BIGINT, y STRING>"
    ARRAY = "ARRAY<BIGINT>"
    MAP = "MAP<STRING, BIGINT>"
    ARRAY_OF_ROWS = "ARRAY<ROW<x BIGINT, y STRING>>"


INT = Type.INT
DECIMAL = Type.DECIMAL
DOUBLE = Type.DOUBLE
STRING = Type.STRING
BOOLEAN = Type.BOOLEAN
DATE = Type.DATE
TIMESTAMP = Type.TIMESTAMP
ROW = Type.ROW
ARRAY = Type.ARRAY
MAP = Type.MAP
ARRAY_OF_ROWS = Type.ARRAY_OF_ROWS
NESTED_TYPES = (ROW, ARRAY, MAP, ARRAY_OF_ROWS)


@dataclass(frozen=True, eq=False)
class Column:
    """One column of one relation. Names repeat, so columns are compared by identity."""

    name: str
    type: Type


@dataclass(frozen=True)
class Sql:
    """A template for each dialect, in which `{n}` stands for the nth part."""

    sakia: str
    duck: str
    parts: tuple[Sql, ...] = ()
    type: Type | None = None  # Set on an expression. The shrinker may replace it with a part of the same type.
    feature: str | None = None  # The summary counts the queries that use each feature.
    uses: Column | None = None  # Set on a reference to a column
    defines: Column | None = None  # Set on an item of a SELECT list
    reads: str | None = None  # Set on the name of a table or view
    separator: str | None = None  # Set on a list: `{0}` is all its parts, and an empty list is no text.
    fixed: bool = False  # Set on a list that the shrinker may shorten only by removing a column

    @property
    def column_name(self) -> str | None:
        return self.uses.name if self.uses else None

    def walk(self) -> Iterator[Sql]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def uses_a_column(self) -> bool:
        return any(part.uses for part in self.walk())

    def sakia_text(self, inline: Mapping[str, Sql]) -> str:
        """The text for sakia, with the views named in `inline` written out as subqueries."""
        if self.reads and self.reads in inline:
            return f"({inline[self.reads].sakia_text(inline)})"
        return self._fill(self.sakia, [part.sakia_text(inline) for part in self.parts])

    def duck_text(self) -> str:
        return self._fill(self.duck, [part.duck_text() for part in self.parts])

    def _fill(self, template: str, parts: list[str]) -> str:
        if self.separator is None:
            return template.format(*parts)
        members = [part for part in parts if part]
        return template.format(self.separator.join(members)) if members else ""

    def swap(self, old: Sql, new: Sql) -> Sql:
        """This tree with every occurrence of `old` replaced by `new`."""
        if self == old:
            return new
        return replace(self, parts=tuple(part.swap(old, new) for part in self.parts))

    def without(self, removed: set[Column]) -> Sql | None:
        """This text without the list members that need a removed column, or None if it needs one itself."""
        if self.uses in removed or self.defines in removed:
            return None
        parts = tuple(rest for part in self.parts if (rest := part.without(removed)))
        if self.separator is None and len(parts) < len(self.parts):
            return None
        return replace(self, parts=parts)


def sql(template: str, *parts: Sql, duck: str | None = None, type: Type | None = None, feature: str | None = None) -> Sql:
    """A node whose text is `template` in both dialects, unless `duck` is a different template for DuckDB."""
    return Sql(template, template if duck is None else duck, parts, type, feature)


def listing(parts: Iterable[Sql], template: str = "{0}", separator: str = ", ", fixed: bool = False) -> Sql:
    """A list of parts inside `template`. An empty list omits the template too."""
    return Sql(template, template, tuple(parts), separator=separator, fixed=fixed)


def conjunction(required: Iterable[Sql], optional: Iterable[Sql], template: str = "{0}") -> Sql:
    """Terms joined by AND, of which the shrinker may drop the optional ones."""
    return listing([*required, listing(optional, separator=" AND ")], template, " AND ", fixed=True)


def where(optional: Iterable[Sql], required: Iterable[Sql] = ()) -> Sql:
    return conjunction(required, optional, " WHERE {0}")


def reference(alias: str | None, column: Column) -> Sql:
    """A reference to a column, qualified by `alias` if there is one."""
    text = f"{alias}.{column.name}" if alias else column.name
    return Sql(text, text, type=column.type, uses=column, feature="nested types" if column.type in NESTED_TYPES else None)


def read(name: str) -> Sql:
    """A reference to a table or view."""
    return Sql(name, name, reads=name)


def seconds(amount: int) -> str:
    return f"INTERVAL '{amount}' SECOND"


def scalars(values: Iterable[Sql]) -> list[Sql]:
    """The values that are not nested. Only those compare and sort alike in both dialects."""
    return [value for value in values if value.type not in NESTED_TYPES]


NOTHING = sql("")

# DuckDB has no arrival order, so its tables carry a column for it.
ARRIVAL = sql("", duck="a._arrival")

# Stands for `ARRIVAL` where the rows have no arrival order. Only sakia's own rules break such a tie,
# so a query that contains this is compared with sakia's answer in one partition.
OPEN_TIE = sql("", duck="0 + 0", feature="ties with no arrival order (against sakia itself)")
