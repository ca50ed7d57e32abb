#!/usr/bin/env python3
"""Writes the Parquet inputs of the SQL test cases with DuckDB, and removes the files that no case uses.

A case defines each input by a DuckDB query. The file is named after the CRC-32 of that query.
"""

import tomllib
import zlib
from pathlib import Path

import duckdb

CASES = Path(__file__).resolve().parent
INPUTS = CASES / "parquet"


def input_queries() -> set[str]:
    """The DuckDB query of every Parquet input of every case."""
    queries: set[str] = set()
    for file in CASES.glob("*.toml"):
        for case in tomllib.loads(file.read_text())["case"]:
            queries.update(case.get("parquet", {}).values())
    return queries


def main() -> None:
    wanted = {INPUTS / f"{zlib.crc32(query.encode()):08x}.parquet": query for query in input_queries()}
    INPUTS.mkdir(exist_ok=True)
    for unused in set(INPUTS.iterdir()) - wanted.keys():
        unused.unlink()
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        for path, query in wanted.items():
            if not path.exists():
                database.execute(f"COPY ({query}) TO ? (FORMAT parquet)", [str(path)])


if __name__ == "__main__":
    main()
