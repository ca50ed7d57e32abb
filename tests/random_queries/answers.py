"""Query results as multisets of rows, from DuckDB's values or from what sakia prints."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from .sql import ARRAY, ARRAY_OF_ROWS, DATE, DOUBLE, MAP, ROW, TIMESTAMP, Column, Type

Answer = Counter[tuple[Any, ...]]
# The rows that a changelog leaves, each as sakia's JSON text. Two runs are compared in this form, without parsing.
PrintedRows = Counter[str]

OPERATION_PREFIX = '{"_op":"'
OPERATION_LENGTH = len('{"_op":"+I",')


class BadChangelog(Exception):
    """sakia printed a retraction that is not valid."""


def row_value(row: dict[str, Any] | None) -> tuple[Any, ...] | None:
    return None if row is None else (row["x"], row["y"])


# For each type whose values differ between JSON and DuckDB, or cannot be hashed: a conversion to a form that they share.
COMPARABLE: dict[Type, Callable[[Any], Any]] = {
    DOUBLE: float,
    DATE: lambda value: date.fromisoformat(value) if isinstance(value, str) else value,
    TIMESTAMP: lambda value: datetime.fromisoformat(value) if isinstance(value, str) else value,
    ROW: row_value,
    ARRAY: tuple,
    MAP: lambda entries: tuple(sorted(entries.items())),
    ARRAY_OF_ROWS: lambda rows: tuple(map(row_value, rows)),
}


def answer_of(values_by_column: Iterable[Sequence[Any]], columns: Sequence[Column]) -> Answer:
    """Builds a result from the values of each column."""
    converted = []
    for values, column in zip(values_by_column, columns, strict=False):  # An answer with no rows has no values.
        if convert := COMPARABLE.get(column.type):
            values = [None if value is None else convert(value) for value in values]
        converted.append(values)
    return Counter(zip(*converted, strict=True))


def apply_changelog(printed: str, may_retract: bool) -> PrintedRows:
    """The rows that remain after applying the inserts and retractions in sakia's JSON output."""
    lines = printed.split("\n")[:-1]
    if not printed.startswith(OPERATION_PREFIX):
        return Counter(lines)
    rows: PrintedRows = Counter()
    for line in lines:
        row = "{" + line[OPERATION_LENGTH:]
        if line[len(OPERATION_PREFIX)] == "+":
            rows[row] += 1
        elif not may_retract:
            raise BadChangelog(f"{line} retracts a row in batch mode")
        elif rows[row] == 0:
            raise BadChangelog(f"{line} retracts a row that is not there")
        else:
            rows[row] -= 1
    return +rows


def parse(rows: PrintedRows, columns: Sequence[Column]) -> Answer:
    records = json.loads(f"[{','.join(rows.elements())}]", parse_float=Decimal)
    return answer_of(([record[column.name] for record in records] for column in columns), columns)


def lines_of(answer: Answer) -> list[str]:
    """One JSON array for each row, sorted."""

    def to_json_value(value: Any) -> Any:
        return float(value) if isinstance(value, Decimal) else str(value)

    return sorted(json.dumps(row, default=to_json_value, ensure_ascii=False) for row in answer.elements())


def difference(expected: Answer, actual: Answer) -> str:
    """Describes the first few missing and extra rows."""
    def first_rows(answer: Answer) -> str:
        return f"{answer.total()} rows " + " ".join(lines_of(answer)[:5])[:600]

    return f"missing: {first_rows(expected - actual)}\nextra: {first_rows(actual - expected)}"
