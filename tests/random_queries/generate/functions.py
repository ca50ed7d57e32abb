"""The literals, scalar functions and predicates that queries are made of."""

from dataclasses import dataclass

from ..sql import ARRAY, ARRAY_OF_ROWS, BOOLEAN, DATE, DECIMAL, DOUBLE, INT, MAP, ROW, STRING, TIMESTAMP, Type

ANY = None  # In a signature: one scalar type, the same wherever it stands


@dataclass(frozen=True)
class Function:
    """A function's signature, and its SQL with `{n}` for the nth argument."""

    result: Type | None
    arguments: tuple[Type | None, ...]
    sakia: str
    duck: str | None = None  # DuckDB's spelling, if it differs


LITERALS = {
    INT: ["0", "0", "1", "1", "2", "3", "4", "7", "(-1)", "10"],
    DECIMAL: ["0.00", "1.00", "2.00", "2.50", "(-0.75)"],
    DOUBLE: ["0e0", "1e0", "2e0", "2.5e-1"],
    STRING: ["''", "'a'", "'b'", "'ab'", "'é'", "'twelve bytes!'"],
    BOOLEAN: ["TRUE", "FALSE"],
    DATE: ["DATE '1970-01-01'", "DATE '1970-01-02'", "DATE '1969-12-31'"],
    TIMESTAMP: ["TIMESTAMP '1970-01-01 00:00:00.000'", "TIMESTAMP '2024-03-01 00:00:00.000'"],
}
COMPARISON_OPERATORS = ["=", "<>", "<", "<=", ">", ">="]

# These choose one of their arguments, which may also be nested.
CONDITIONALS = [
    Function(ANY, (BOOLEAN, ANY, ANY), "CASE WHEN {0} THEN {1} ELSE {2} END"),
    Function(ANY, (BOOLEAN, ANY), "CASE WHEN {0} THEN {1} END"),
    Function(ANY, (BOOLEAN, ANY, ANY), "IF({0}, {1}, {2})"),
    Function(ANY, (ANY, ANY), "COALESCE({0}, {1})"),
]

SCALAR_FUNCTIONS = [
    *CONDITIONALS,
    Function(ANY, (ANY, ANY), "NULLIF({0}, {1})"),
    Function(ANY, (ANY, ANY), "GREATEST({0}, {1})", "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END"),
    Function(INT, (INT, INT), "({0} + {1})"),
    Function(INT, (INT, INT), "({0} - {1})"),
    Function(INT, (INT, INT), "({0} * MOD({1}, 4))"),
    Function(INT, (INT,), "({0} / 2)", "({0} // 2)"),
    Function(INT, (INT, INT), "({0} / NULLIF({1}, 0))", "({0} // NULLIF({1}, 0))"),
    Function(INT, (INT,), "({0} % 3)"),
    Function(INT, (INT,), "ABS({0})"),
    Function(INT, (STRING,), "CHAR_LENGTH({0})", "length({0})"),
    Function(INT, (STRING,), "POSITION('a' IN {0})"),
    Function(INT, (DECIMAL,), "CAST({0} AS BIGINT)", "CAST(trunc({0}) AS BIGINT)"),
    Function(INT, (TIMESTAMP,), "EXTRACT(SECOND FROM {0})"),
    Function(DECIMAL, (DECIMAL, DECIMAL), "({0} + {1})"),
    Function(DECIMAL, (DECIMAL, INT), "({0} - {1})"),
    Function(DECIMAL, (DECIMAL,), "CAST({0} * 1.5 AS DECIMAL(20, 2))"),
    Function(DECIMAL, (DECIMAL,), "(-{0})"),
    Function(DECIMAL, (INT,), "CAST({0} AS DECIMAL(20, 2))"),
    Function(DOUBLE, (DOUBLE, DOUBLE), "({0} + {1})"),
    Function(DOUBLE, (INT,), "CAST(MOD({0}, 100) AS DOUBLE)"),
    Function(STRING, (STRING, STRING), "({0} || {1})"),
    Function(STRING, (STRING, STRING), "CONCAT_WS('-', {0}, {1})"),
    Function(STRING, (STRING,), "UPPER({0})"),
    Function(STRING, (STRING,), "TRIM({0})"),
    Function(STRING, (STRING,), "SUBSTRING({0} FROM 2 FOR 13)"),
    Function(STRING, (STRING,), "REPLACE({0}, 'a', 'ää')"),
    Function(STRING, (INT,), "CAST({0} AS STRING)"),
    Function(DATE, (TIMESTAMP,), "CAST({0} AS DATE)"),
    Function(TIMESTAMP, (TIMESTAMP,), "({0} + INTERVAL '3' SECOND)"),
    Function(TIMESTAMP, (TIMESTAMP,), "FLOOR({0} TO MINUTE)", "date_trunc('minute', {0})"),
]

PREDICATES = [
    *(Function(BOOLEAN, (ANY, ANY), f"({{0}} {operator} {{1}})") for operator in ["<>", *COMPARISON_OPERATORS]),
    Function(BOOLEAN, (ANY, ANY), "({0} IS DISTINCT FROM {1})"),
    Function(BOOLEAN, (ANY, ANY), "({0} IS NOT DISTINCT FROM {1})"),
    Function(BOOLEAN, (ANY,), "({0} IS NULL)"),
    Function(BOOLEAN, (ANY,), "({0} IS NOT NULL)"),
    Function(BOOLEAN, (ANY, ANY, ANY), "({0} NOT BETWEEN {1} AND {2})"),
    Function(BOOLEAN, (INT,), "({0} BETWEEN 0 AND 5)"),
    Function(BOOLEAN, (INT, DECIMAL), "({0} <= {1})"),
    Function(BOOLEAN, (STRING,), "({0} LIKE '%a%')"),
    Function(BOOLEAN, (STRING,), "({0} NOT LIKE '_')"),
    Function(BOOLEAN, (BOOLEAN, BOOLEAN), "({0} AND {1})"),
    Function(BOOLEAN, (BOOLEAN, BOOLEAN), "({0} OR {1})"),
    Function(BOOLEAN, (BOOLEAN, BOOLEAN), "({0} OR {1})"),
    Function(BOOLEAN, (BOOLEAN,), "(NOT {0})"),
    Function(BOOLEAN, (BOOLEAN,), "({0} IS NOT TRUE)"),
    Function(BOOLEAN, (BOOLEAN,), "({0} IS NOT FALSE)"),
]

# The one argument of each of these is a nested column.
ACCESSORS = [
    Function(INT, (ROW,), "{0}.x", "struct_extract({0}, 'x')"),
    Function(STRING, (ROW,), "{0}.y", "struct_extract({0}, 'y')"),
    Function(INT, (ARRAY,), "{0}[1]"),
    Function(INT, (ARRAY,), "{0}[3]"),
    Function(INT, (ARRAY,), "CARDINALITY({0})", "len({0})"),
    Function(INT, (ARRAY,), "ARRAY_MAX({0})", "list_max({0})"),
    Function(BOOLEAN, (ARRAY,), "ARRAY_CONTAINS({0}, 1)", "list_contains({0}, 1)"),
    Function(INT, (MAP,), "{0}['a']"),
    Function(INT, (MAP,), "{0}['é']"),
    Function(INT, (MAP,), "CARDINALITY({0})", "CAST(cardinality({0}) AS BIGINT)"),
    Function(ARRAY, (MAP,), "MAP_VALUES({0})"),
    Function(ROW, (ARRAY_OF_ROWS,), "{0}[2]"),
    Function(INT, (ARRAY_OF_ROWS,), "{0}[1].x", "struct_extract({0}[1], 'x')"),
    *(Function(BOOLEAN, (nested,), "({0} IS NULL)") for nested in (ROW, ARRAY, MAP, ARRAY_OF_ROWS)),
    *(Function(BOOLEAN, (nested,), "({0} IS NOT NULL)") for nested in (ROW, ARRAY)),
]

CONSTRUCTORS = {
    ROW: Function(ROW, (INT, STRING), f"CAST(ROW({{0}}, {{1}}) AS {ROW.value})", "struct_pack(x := {0}::BIGINT, y := {1})"),
    ARRAY: Function(ARRAY, (INT, INT), "ARRAY[CAST({0} AS BIGINT), {1}]"),
    MAP: Function(MAP, (INT, INT), "MAP['a', CAST({0} AS BIGINT), 'b', {1}]", "map(['a', 'b'], [{0}::BIGINT, {1}])"),
    ARRAY_OF_ROWS: Function(ARRAY_OF_ROWS, (ROW, ROW), "ARRAY[{0}, {1}]"),
}
