#!/usr/bin/env python3
"""Copies each of the Parquet format's own test files through sakia, and checks that pyarrow reads both alike.

Usage: parquet_files.py FOLDER BINARY
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from results import print_totals

COPY_SCRIPT = "CREATE TABLE copy WITH ('path' = '${TO}', 'format' = 'parquet') AS SELECT * FROM '${FROM}'"
NANOS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# The last value in int96_from_spark.parquet: 30 December of the year 290000. It overflows when pyarrow reads the original.
LAST_SPARK_TIMESTAMP = 9089380393200000000 * NANOS_PER_UNIT["us"]


def comparable(value: Any) -> Any:
    """An Arrow scalar as a Python value that does not depend on its type's width, and equals itself even if NaN.

    Timestamps become nanoseconds, because some lie beyond the years of `datetime`.
    """
    if not value.is_valid:
        return None
    if pa.types.is_timestamp(value.type):
        return value.value * NANOS_PER_UNIT[value.type.unit]
    if pa.types.is_struct(value.type):
        return {name: comparable(member) for name, member in value.items()}
    if pa.types.is_nested(value.type):
        return [comparable(member) for member in value.values]
    python_value = value.as_py()
    if isinstance(python_value, float) and math.isnan(python_value):
        return "NaN"
    return python_value


def read_columns(path: Path) -> dict[str, list[Any]]:
    table = pq.read_table(path, coerce_int96_timestamp_unit="us")
    return {name: [comparable(value) for value in table[name]] for name in table.column_names}


def copy_error(file: Path, sakia: str) -> str | None:
    """Copies a file through sakia, and returns what went wrong, or None if the copy has the same values."""
    with tempfile.TemporaryDirectory() as copy:
        command = [sakia, "run", "-e", COPY_SCRIPT, "-p", "1", "--var", f"FROM={file}", "--var", f"TO={copy}"]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode != 0:
            return process.stderr.strip()
        actual = read_columns(Path(copy))
        expected = read_columns(file)
    if file.name == "int96_from_spark.parquet":
        expected["a"][-1] = LAST_SPARK_TIMESTAMP
    differing = [name for name in actual | expected if actual.get(name) != expected.get(name)]
    return f"these columns differ: {differing}" if differing else None


def main(folder: str, sakia: str) -> int:
    errors = {file.name: copy_error(file, sakia) for file in sorted(Path(folder).glob("*.parquet"))}
    failed = {name: error for name, error in errors.items() if error}
    for name, error in failed.items():
        print(f"FAIL  {name}: {error}")
    print_totals(len(errors) - len(failed), len(failed))
    return 1 if failed or not errors else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
