#!/usr/bin/env python3
"""Has DuckDB write the Parquet inputs that the cases name, and removes those that none names any more."""

import tomllib
import zlib
from pathlib import Path

import duckdb

CASES = Path(__file__).resolve().parent
INPUTS = CASES / "parquet"


def queries() -> set[str]:
    cases = [case for file in CASES.glob("*.toml") for case in tomllib.loads(file.read_text())["case"]]
    return {query for case in cases for query in case.get("parquet", {}).values()}


def main() -> None:
    wanted = {INPUTS / f"{zlib.crc32(query.encode()):08x}.parquet": query for query in queries()}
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
