"""Values and names keep their meaning from PostgreSQL into sakia and back."""

import json

import pytest
from postgres_support import checkpoints

pytest_plugins = ["postgres_fixtures"]

# For each type, values at its edges.
VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "0"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "real": ["0.1", "NaN", "-Infinity", "1e-45"],
    "double precision": ["0.30000000000000004", "-0", "Infinity", "5e-324"],
    "numeric(38, 0)": ["-" + "9" * 38, "10000", "0"],
    "numeric(38, 37)": ["9." + "9" * 37, "-1e-37"],
    "numeric(9, 3)": ["-0.001", "100000.5", "0"],
    "numeric(60, 10)": ["1e45", "NaN"],
    "text": ["", "tab\t \"quote\" \\ 'é' 😀\n", "NULL"],
    "varchar(5)": ["five!"],
    "char(4)": ["a"],
    "bytea": ["\\x", "\\x00ff5c"],
    "date": ["1969-12-31", "0044-03-15 BC", "12345-01-01"],
    "time(3)": ["23:59:59.999"],
    "time": ["00:00:00.000001"],
    "timestamp(3)": ["1969-12-31 23:59:59.999"],
    "timestamp": ["0001-01-01 00:00:00.000001 BC", "2024-02-29 12:00:00.5"],
    "timestamptz": ["1800-01-01 00:00:00+05", "2024-10-27 02:30:00.123456+01"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ['{"a":  [1]}'],
    "jsonb": ['{"b": null, "a": "é"}'],
    "inet": ["10.0.0.1", "::1/64"],
    "interval": ["1 year -2 days 03:00:00.5"],
    "bit(3)": ["101"],
    "int4range": ["[1,5)"],
    "mood": ["so so"],
    "positive": ["7"],
    "pair": ["(,)", '(1,"a b")'],
    "integer[]": ["{}", "{1,NULL,-3}"],
    "text[]": ['{"a,b","NULL",NULL,"","q\\"\\\\","{"}'],
    "numeric(5, 2)[]": ["{1.5,-0.01}"],
    "timestamptz[]": ['{"2024-01-01 10:00:00+02"}'],
    "bytea[]": ['{"\\\\x00ff"}'],
    "boolean[]": ["{t,f}"],
    "mood[]": ['{"so so",good}'],
}


def test_every_common_type_is_read_and_written_back_unchanged(db, start):
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(VALUES))
    db.run(f"""CREATE TYPE mood AS ENUM ('good', 'so so'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TYPE pair AS (a int, b text); CREATE TABLE t (id int PRIMARY KEY, {columns});
        CREATE TABLE scanned (LIKE t); CREATE TABLE looked_up (LIKE t); CREATE TABLE followed (LIKE t INCLUDING ALL)""")
    with db.server.connect(db.name) as connection:
        for row in range(5):
            values = [values[row] if row < len(values) else None for values in VALUES.values()]
            connection.execute(f"INSERT INTO t VALUES ({row}{', %s' * len(values)})", values)

    zone = "SET 'table.local-time-zone' = 'Europe/Berlin';"
    start(f"""{zone} CREATE TABLE t {db.jdbc("t")}; CREATE TABLE scanned {db.jdbc("scanned")};
        CREATE TABLE looked_up {db.jdbc("looked_up")}; CREATE TABLE ids (id INT, now AS PROCTIME()) {db.jdbc("t")};
        INSERT INTO scanned SELECT * FROM t;
        INSERT INTO looked_up SELECT t.* FROM ids JOIN t FOR SYSTEM_TIME AS OF ids.now ON ids.id = t.id""").succeeds()
    assert db.count_differences("scanned", "TABLE t") == db.count_differences("looked_up", "TABLE t") == 0

    # The table `scanned` has no key, so each of its changes must find the snapshot's row by all its values.
    db.run("ALTER TABLE scanned REPLICA IDENTITY FULL; CREATE TABLE keyless (LIKE t INCLUDING ALL)")
    follow = f"""{zone} CREATE TABLE t {db.cdc("t")}; CREATE TABLE followed {db.jdbc("followed")};
        CREATE TABLE scanned {db.cdc("scanned")}; CREATE TABLE keyless {db.jdbc("keyless")};
        EXECUTE STATEMENT SET BEGIN INSERT INTO followed SELECT * FROM t; INSERT INTO keyless SELECT * FROM scanned; END"""
    for change in ["SELECT 1", "UPDATE t SET id = id + 10; UPDATE scanned SET id = id + 10"]:
        db.run(change)
        start(follow, *checkpoints(), "--once").succeeds()
        assert db.count_differences("followed", "TABLE t") == db.count_differences("keyless", "TABLE t") == 0


def test_the_snapshot_and_the_log_give_the_values_that_the_declared_types_ask_for(db, start):
    cases = [
        ("numeric", "2.345", "DECIMAL(5, 2)", 2.35),
        ("numeric", "12.00", "BIGINT", 12),
        ("numeric", "0.1", "DOUBLE", 0.1),
        ("real", "0.5", "DOUBLE", 0.5),
        ("smallint", "-7", "TINYINT", -7),
        ("integer", "7", "DECIMAL(3, 1)", 7),
        ("boolean", "true", "STRING", "t"),
        ("inet", "10.0.0.1", "STRING", "10.0.0.1"),
        ("char(3)", "a", "STRING", "a  "),
        ("date", "2024-02-29", "DATE", "2024-02-29"),
        ("timestamptz", "2024-07-01 10:00:00.1239Z", "TIMESTAMP(3)", "2024-07-01 12:00:00.123"),
        ("integer[]", "[0:1]={5,6}", "ARRAY<BIGINT>", [5, 6]),
    ]
    stored = ", ".join(f"c{index} {case[0]} DEFAULT '{case[1]}'" for index, case in enumerate(cases))
    declared = ", ".join(f"c{index} {case[2]}" for index, case in enumerate(cases))
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, {stored})")
    script = f"""SET 'table.local-time-zone' = 'Europe/Berlin';
        CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, {declared}) {db.cdc("t")}; SELECT * FROM t"""
    for row in range(2):
        db.run(f"INSERT INTO t VALUES ({row})")
        read = json.loads(start(script, *checkpoints(), "--once", "--format", "json").succeeds())
        assert [read[f"c{index}"] for index in range(len(cases))] == [case[3] for case in cases]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "GMT+02:00"])
def test_a_timestamp_is_written_to_a_column_with_a_zone_in_the_sessions_zone(db, start, zone):
    db.run("CREATE TABLE t (ts timestamptz)")
    start(f"""SET 'table.local-time-zone' = '{zone}'; CREATE TABLE t (ts TIMESTAMP(3)) {db.jdbc("t")};
        INSERT INTO t VALUES (TIMESTAMP '2024-07-01 12:00:00')""").succeeds()
    assert db.value("SELECT ts::text FROM t") == "2024-07-01 10:00:00+00"


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        ("'NaN'::numeric", "DECIMAL(5, 2)"),
        ("1000.0", "DECIMAL(5, 2)"),
        ("1.5", "INT"),
        ("3000000000", "INT"),
        ("'infinity'::date", "DATE"),
        ("'-infinity'::timestamp", "TIMESTAMP(3)"),
        ("'{{1},{2}}'::int[]", "ARRAY<INT>"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_with_its_place(db, start, value, declared):
    db.run(f"CREATE TABLE t AS SELECT {value} AS c")
    errors = start(f"CREATE TABLE t (c {declared}) {db.jdbc('t')}; SELECT * FROM t").fails()
    assert "cannot read" in errors and "t, row 1, column c" in errors


def test_names_are_never_taken_for_sql(db, start):
    schema, source, column, publication = 'we"ird.', "t'; DROP TABLE victim; --", 'c") --\\ $1 é', "p'u\"b, x"

    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    tables = [f"{quoted(schema)}.{quoted(name)}" for name in (source, source + "2", source + "3")]
    db.run(f"""CREATE TABLE victim (); CREATE SCHEMA {quoted(schema)};
        CREATE TABLE {tables[0]} ({quoted(column)} text PRIMARY KEY, "Select" text, "select" text);
        CREATE TABLE {tables[1]} (LIKE {tables[0]} INCLUDING ALL); CREATE TABLE {tables[2]} (LIKE {tables[0]});
        INSERT INTO {tables[0]} VALUES ('''); DROP TABLE victim; --', 'upper', 'lower')""")
    names = {"schema-name": schema, "slot.name": db.slot("t"), "debezium.publication.name": publication}
    follow = f"""CREATE TABLE a {db.cdc(source, names)}; CREATE TABLE b {db.jdbc(tables[1])};
        INSERT INTO b SELECT * FROM a"""
    for change in ["SELECT 1", f"UPDATE {tables[0]} SET {quoted(column)} = 'moved'"]:
        db.run(change)
        start(follow, *checkpoints(), "--once").succeeds()
        assert db.count_differences(tables[1], f"TABLE {tables[0]}") == 0

    start(
        f"""CREATE TABLE b {db.jdbc(tables[1])}; CREATE TABLE c {db.jdbc(tables[2])};
        INSERT INTO c SELECT r.* FROM (SELECT *, PROCTIME() AS now FROM b) l
            JOIN b FOR SYSTEM_TIME AS OF l.now r ON l.`{column}` = r.`{column}`""",
        *("--checkpoint", "other"),
    ).succeeds()
    assert db.count_differences(tables[2], f"TABLE {tables[0]}") == 0
    assert db.run("TABLE victim") == []
