"""Tables as files, and the statements that declare them."""

import os
from bisect import bisect_left
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from .sql import STRING, Column
from .tables import Table

INPUTS = "inputs"
WATCHED = "watched"
# A watched folder never ends. So a last row, which the query does not see, moves its watermark past every window.
CLOSING_ROWS = "closing"
CLOSING_TIME = datetime(2100, 1, 1)


def definition(table: Table, watched: bool) -> str:
    """The SQL that declares a table. If `watched`, the table monitors a folder, and a view hides its closing row."""
    columns = [f"{column.name} {'INT' if column.name == 'k' else column.type.value}" for column in table.columns]
    if table.watermark_delay is not None:
        columns.append(f"WATERMARK FOR ts AS ts - INTERVAL '{table.watermark_delay}' SECOND")
    options = {"connector": "filesystem", "path": f"{WATCHED if watched else INPUTS}/{table.name}", "format": table.format}
    if table.format == "csv":
        options |= {"csv.null-literal": "~", "csv.header": "false"}
    if watched:
        options["source.monitor-interval"] = "1s"
    option_list = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    declaration = f"({', '.join(columns)})\nWITH ({option_list});\n"
    if not watched or table.watermark_delay is None:
        return f"CREATE TABLE {table.name} {declaration}"
    view = f"CREATE VIEW {table.name} AS SELECT * FROM {table.name}_files WHERE ts < TIMESTAMP '{CLOSING_TIME}';\n"
    return f"CREATE TABLE {table.name}_files {declaration}{view}"


def input_paths(table: Table) -> list[str]:
    return [f"{INPUTS}/{table.name}/{number:03}" for number in range(len(table.file_starts))]


def closing_path(table: Table) -> str:
    return f"{CLOSING_ROWS}/{table.name}/999"


def csv_field(column: Column) -> str:
    """DuckDB's expression for a column as a CSV field, with `~` for null."""
    text = f"""'"' || replace({column.name}, '"', '""') || '"'""" if column.type == STRING else f"{column.name}::VARCHAR"
    return f"coalesce({text}, '~')"


def lines_query(table: Table) -> str:
    """A query over the table `input` for the position and the text of each line."""
    record = f"struct_pack({', '.join(column.name for column in table.columns)})"
    if table.format == "csv":
        return f"SELECT _arrival, concat_ws(',', {', '.join(map(csv_field, table.columns))}) FROM input"
    if table.format == "json":
        return f"SELECT _arrival, to_json({record}) FROM input"
    return f"""
        WITH records AS (SELECT _arrival, _retraction, {record} AS record FROM input)
        SELECT coalesce(new._arrival, old._retraction) AS position, to_json(struct_pack(
          before := old.record,
          after := new.record,
          op := CASE WHEN old._arrival IS NULL THEN 'c' WHEN new._arrival IS NULL THEN 'd' ELSE 'u' END))
        FROM records AS new FULL JOIN (FROM records WHERE _retraction IS NOT NULL) AS old ON old._retraction = new._arrival
        ORDER BY position"""


def file_ranges(table: Table, positions: list[int]) -> list[slice]:
    """For each file, which of the records at these positions it holds."""
    cuts = [bisect_left(positions, start) for start in table.file_starts]
    return [slice(start, end) for start, end in pairwise([*cuts, len(positions)])]


def encode(table: Table, duck: duckdb.DuckDBPyConnection) -> list[bytes]:
    """The contents of each file."""
    if table.format != "parquet":
        duck.register("input", table.rows)
        query = f"SELECT position, line || chr(10) AS line FROM ({lines_query(table)}) AS lines (position, line)"
        records = duck.execute(query).fetchnumpy()
        return ["".join(records["line"][part]).encode() for part in file_ranges(table, records["position"].tolist())]
    rows = table.rows.select([column.name for column in table.columns])
    contents = []
    for part in file_ranges(table, table.rows["_arrival"].to_numpy().tolist()):
        sink = pa.BufferOutputStream()
        pq.write_table(rows[part], sink, row_group_size=table.row_group_size)
        contents.append(sink.getvalue().to_pybytes())
    return contents


def write(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    os.utime(path, (1e9, 1e9))  # An old time, because a watched folder waits before it reads a recent file.


def write_inputs(folder: Path, table: Table, duck: duckdb.DuckDBPyConnection) -> None:
    for path, contents in zip(input_paths(table), encode(table, duck), strict=True):
        write(folder / path, contents)


def write_closing_row(folder: Path, table: Table, duck: duckdb.DuckDBPyConnection) -> None:
    """Writes the file whose one row moves a watched table's watermark past every window."""
    row = pa.Table.from_pylist([{"ts": CLOSING_TIME, "_arrival": 0}], table.rows.schema)
    write(folder / closing_path(table), encode(replace(table.with_rows(row), file_starts=(0,)), duck)[0])
