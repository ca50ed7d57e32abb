"""The Delta connector against `deltalake`: each reads what the other wrote.

SAKIA_TEST_ROUNDS sets the number of kills, and SAKIA_TEST_SEED their timing. The tests on S3 need `.ci/s3-server`.
"""

import json
import os
import random
import shutil
import subprocess
import time
import uuid
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_log import RawTable, column, mapped, struct_type
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import TableNotFoundError

KILLS = int(os.environ.get("SAKIA_TEST_ROUNDS", "3"))
SEED = int(os.environ.get("SAKIA_TEST_SEED", "1"))
S3_ENDPOINT = os.environ.get("SAKIA_TEST_S3_ENDPOINT")
S3_OPTIONS = {
    "AWS_ENDPOINT": S3_ENDPOINT or "http://127.0.0.1:1",
    "AWS_ACCESS_KEY_ID": "sakia-test",
    "AWS_SECRET_ACCESS_KEY": "sakia-test-secret",
    "AWS_REGION": "us-east-1",
    "AWS_ALLOW_HTTP": "true",
}
ENVIRONMENT = {**os.environ, **S3_OPTIONS}
CHANGE_FEED = {"delta.enableChangeDataFeed": "true"}
STREAMING = {"mode": "streaming", "updateCheckIntervalMillis": "20"}


class Lake:
    """A Delta table and a checkpoint folder, and the commands that use them."""

    def __init__(self, sakia, root):
        self.sakia = sakia
        self.root = str(root)
        self.url = f"{root}/table"
        self.folder = Path(self.url)
        self.storage = S3_OPTIONS if self.url.startswith("s3:") else None
        self.arguments = []

    def declare(self, columns="", name="t", **options):
        pairs = {"connector": "delta", "table-path": self.url, **options}
        return f"CREATE TABLE {name} {columns} WITH ({', '.join(f'{k!r} = {v!r}' for k, v in pairs.items())});"

    def command(self, sql, *arguments):
        return [self.sakia, "run", "-e", sql, "--format", "json", *self.arguments, *arguments]

    def attempt(self, sql, *arguments):
        command = self.command(sql, *arguments)
        return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=120, check=False)

    def run(self, sql, *arguments):
        result = self.attempt(sql, *arguments)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refusal(self, sql, *arguments):
        result = self.attempt(sql, *arguments)
        assert result.returncode in (1, 2), result.stderr
        assert "panicked" not in result.stderr
        return result.stderr

    def once(self, name="checkpoint"):
        return ["--checkpoint", f"{self.root}/{name}", "--once"]

    def ids(self, where="TRUE", arguments=(), **options):
        rows = self.run(f"{self.declare(**options)} SELECT id FROM t WHERE {where}", *arguments)
        return sorted(row["id"] for row in rows)

    def table(self):
        return DeltaTable(self.url, storage_options=self.storage)

    def version(self):
        try:
            return self.table().version()
        except TableNotFoundError:
            return -1

    def their_rows(self, query="SELECT * FROM t"):
        return pa.table(QueryBuilder().register("t", self.table()).execute(query).read_all()).to_pylist()

    def their_ids(self, where="TRUE"):
        return sorted(row["id"] for row in self.their_rows(f"SELECT id FROM t WHERE {where}"))

    def append(self, ids, mode="append", **options):
        rows = pa.table({"id": pa.array(ids, pa.int64()), "k": [f"k {i % 3}" for i in ids], "v": [0 for _ in ids]})
        write_deltalake(self.url, rows, mode=mode, storage_options=self.storage, **options)


@pytest.fixture
def lake(sakia, tmp_path):
    return Lake(sakia, tmp_path)


@pytest.fixture(scope="module")
def workers(sakia):
    command = [sakia, "worker", "--listen", "0"]
    started = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) for _ in range(2)]
    try:
        yield ["--workers", ",".join(worker.stderr.readline().split()[-1] for worker in started)]
    finally:
        for worker in started:
            worker.kill()
            worker.wait()


@pytest.fixture(params=["local", "s3", "workers"])
def any_lake(request, sakia, tmp_path):
    if request.param == "s3":
        if not S3_ENDPOINT:
            pytest.skip("needs the server of .ci/s3-server")
        return Lake(sakia, f"s3://sakia-test/{uuid.uuid4()}")
    lake = Lake(sakia, tmp_path)
    if request.param == "workers":
        lake.arguments = request.getfixturevalue("workers")
    return lake


def apply_changes(table, changes):
    """Applies a changelog to the Counter `table`. No row may be retracted that is not there."""
    for change in changes:
        row = tuple(value for name, value in change.items() if name != "_op")
        table[row] += 1 if change["_op"].startswith("+") else -1
        assert table[row] >= 0, change
    return +table


def kill_repeatedly(lake, sql, after_kill):
    """Kills a job a moment after it has committed, again and again, and then lets it finish."""
    rng = random.Random(SEED)
    checkpoints = ["--checkpoint", f"{lake.root}/checkpoint", "--set", "execution.checkpointing.interval=30ms"]
    kills = 0
    for _ in range(KILLS):
        version = max(lake.version(), 0)
        command = lake.command(sql, *checkpoints, "-p", str(rng.randint(1, 4)))
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as job:
            deadline = time.monotonic() + 60
            while job.poll() is None and lake.version() <= version and time.monotonic() < deadline:
                time.sleep(0.03)
            time.sleep(rng.random() * 0.1)
            job.kill()
            assert job.wait() <= 0, job.stderr.read()
            kills += job.returncode < 0
        after_kill()
    assert kills > 0
    lake.run(sql, *checkpoints, "-p", "2")


def test_deltalake_reads_each_row_once_after_kills_rescaling_and_rival_commits(any_lake):
    lake = any_lake
    count = 600 * KILLS
    sink = lake.declare("(id BIGINT, k STRING, v BIGINT) PARTITIONED BY (k)", **{"sink.rolling-policy.rollover-interval": "0"})
    sql = f"""
        CREATE TABLE ids (id BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '2000',
          'fields.id.kind' = 'sequence', 'fields.id.start' = '0', 'fields.id.end' = '{count - 1}');
        SET 'execution.runtime-mode' = 'streaming';
        {sink} INSERT INTO t SELECT id, 'k ' || CAST(MOD(id, 3) AS STRING), 0 FROM ids"""
    rival_ids = []

    def check_and_interfere():
        ids = lake.their_ids("id >= 0")
        assert ids == list(range(len(ids)))
        rival_ids.insert(0, -1 - len(rival_ids))
        lake.append(rival_ids[:1])
        lake.table().optimize.compact()

    kill_repeatedly(lake, sql, check_and_interfere)
    assert lake.their_ids() == rival_ids + list(range(count))
    assert lake.their_ids("k = 'k 1' AND id >= 0") == list(range(1, count, 3))
    assert lake.ids() == rival_ids + list(range(count))


def test_a_copy_of_one_table_into_another_survives_kills(lake):
    source = Lake(lake.sakia, f"{lake.root}/source")
    for start in range(0, 400 * KILLS, 400):
        source.append(range(start, start + 400), partition_by=["k"])
    sql = f"""
        SET 'sakia.micro-batch.max-rows' = '3'; SET 'execution.runtime-mode' = 'streaming';
        {source.declare(name="s")} {lake.declare(**{"sink.rolling-policy.rollover-interval": "0"})}
        INSERT INTO t SELECT * FROM s"""
    expected = source.their_ids()
    # The job stays with the version at which it began, whose files a compaction leaves in place.
    kill_repeatedly(lake, sql, lambda: (source.append([-1]), source.table().optimize.compact()))
    assert lake.their_ids() == expected


ALL_TYPES = {
    "b": ("TRUE", True),
    "i8": ("CAST(-8 AS TINYINT)", -8),
    "i16": ("CAST(16 AS SMALLINT)", 16),
    "i32": ("32", 32),
    "i64": ("9007199254740993", 9007199254740993),
    "f": ("CAST(1.5 AS FLOAT)", 1.5),
    "d": ("CAST(-0.1 AS DOUBLE)", -0.1),
    "n": ("CAST(-12.30 AS DECIMAL(6, 2))", Decimal("-12.30")),
    "wide": ("CAST(-123456789012345678901.5 AS DECIMAL(30, 1))", Decimal("-123456789012345678901.5")),
    "s": ("'a/b %é:='", "a/b %é:="),
    "dt": ("DATE '1969-12-31'", date(1969, 12, 31)),
    "ntz": ("TIMESTAMP '2024-02-29 01:02:03.456789'", datetime.fromisoformat("2024-02-29 01:02:03.456789")),
    "ltz": ("TO_TIMESTAMP_LTZ(1700000000123, 3)", datetime(2023, 11, 14, 22, 13, 20, 123000, UTC)),
}
NESTED_TYPES = {
    "bytes": ("x'00ff'", b"\x00\xff"),
    "list": ("ARRAY[1, 2]", [1, 2]),
    "pairs": ("MAP['a', 1]", [("a", 1)]),
    "point": ("CAST(ROW(1, 'x') AS ROW<a INT, b STRING>)", {"a": 1, "b": "x"}),
}


def select_values(columns):
    return "SELECT " + ", ".join(f"{sql} AS `{name}`" for name, (sql, _) in columns.items())


@pytest.mark.parametrize("layout", ["plain", "partitioned", "mapped"])
def test_every_type_reaches_deltalake_and_comes_back(lake, layout):
    columns = ALL_TYPES | NESTED_TYPES
    partitioning = f"PARTITIONED BY ({', '.join(ALL_TYPES)})" if layout == "partitioned" else ""
    options = {"delta.columnMapping.mode": "name"} if layout == "mapped" else {}
    zone = "SET 'table.local-time-zone' = 'Asia/Tokyo';"
    lake.run(f"{zone} {lake.declare(partitioning, **options)} INSERT INTO t {select_values(columns)}")
    assert lake.their_rows() == [{name: value for name, (_, value) in columns.items()}]

    # Each comparison passes only if no statistic or partition value rules the file out.
    matches = " AND ".join(f"`{name}` = {sql}" for name, (sql, _) in ALL_TYPES.items())
    assert lake.run(f"{zone} SELECT COUNT(*) AS n FROM '{lake.url}' WHERE {matches}") == [{"n": 1}]
    as_written = lake.run(f"{zone} SELECT * FROM '{lake.url}'")[0]
    assert {name: as_written[name] for name in NESTED_TYPES} == lake.run(select_values(NESTED_TYPES))[0]


def test_files_have_statistics_microseconds_and_plain_encodings(lake):
    lake.run(f"""{lake.declare()} INSERT INTO t
        SELECT CAST(i AS BIGINT) AS id, TO_TIMESTAMP_LTZ(i * 1000, 3) AS ts, NULLIF(s, 'c') AS s, CAST(i AS DECIMAL(5, 1)) AS n
        FROM (VALUES (1, 'b'), (2, 'a'), (3, 'c')) AS v (i, s)""", "-p", "1")
    protocol = lake.table().protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)
    [file] = pa.table(lake.table().get_add_actions(flatten=True)).to_pylist()
    expected = {"num_records": 3, "min.id": 1, "max.id": 3, "min.s": "a", "max.s": "b", "null_count.s": 1}
    expected |= {"max.n": Decimal(3), "min.ts": datetime.fromtimestamp(1, UTC)}
    assert {key: file[key] for key in expected} == expected
    parquet = pq.ParquetFile(lake.folder / file["path"])
    assert parquet.schema_arrow.field("ts").type == pa.timestamp("us", "UTC")
    group = parquet.metadata.row_group(0)
    encodings = {encoding for index in range(group.num_columns) for encoding in group.column(index).encodings}
    assert encodings <= {"PLAIN", "RLE", "RLE_DICTIONARY"}


def test_a_table_with_an_old_protocol_is_appended_to_checkpointed_and_overwritten(lake):
    lake.append([0], configuration=CHANGE_FEED | {"delta.checkpointInterval": "2"})
    protocol = lake.table().protocol()
    inserts = "".join(f"INSERT INTO t VALUES ({i}, 'k', 0);" for i in range(1, 4))
    lake.run(f"{lake.declare()} {inserts} INSERT OVERWRITE t SELECT id + 10, k, v FROM t WHERE id > 1")
    assert lake.version() == 4
    changes = pa.table(lake.table().load_cdf(starting_version=4).read_all()).to_pylist()
    assert sorted((row["id"], row["_change_type"]) for row in changes) == [
        *((i, "delete") for i in range(4)),
        (12, "insert"),
        (13, "insert"),
    ]
    # Only a checkpoint of ours can stand in for the first commits.
    for version in range(3):
        (lake.folder / f"_delta_log/{version:020}.json").unlink()
    assert lake.their_ids() == [12, 13]
    assert lake.table().protocol() == protocol


def test_a_sink_refuses_what_it_cannot_honour_and_writes_nothing(lake):
    def assert_refused(statement, words):
        files = sorted(lake.folder.rglob("*"))
        assert words in lake.refusal(f"{lake.declare()} {statement}")
        assert sorted(lake.folder.rglob("*")) == files

    lake.append([1], configuration={"delta.appendOnly": "true"})
    assert_refused("INSERT OVERWRITE t VALUES (2, 'k', 0)", "delta.appendOnly")
    lake.table().alter.add_constraint({"positive": "id > 0"})
    assert_refused("INSERT INTO t VALUES (2, 'k', 0)", "CHECK constraint positive")
    lake.table().alter.drop_constraint("positive")
    lake.run(f"{lake.declare()} INSERT INTO t VALUES (2, 'k', 0)")
    assert lake.their_ids() == [1, 2]

    raw = RawTable(lake.folder)
    raw.commit(raw.protocol(writer_only=["futureWriting"]))
    assert_refused("INSERT INTO t VALUES (3, 'k', 0)", "futureWriting")
    assert lake.ids() == [1, 2]
    raw.commit(raw.protocol("futureReading"))
    assert_refused("SELECT * FROM t", "futureReading")


def test_every_version_reads_as_deltalake_left_it(any_lake):
    lake = any_lake
    steps = [
        lambda: lake.append(range(30), partition_by=["k"]),
        lambda: lake.append(range(30, 50)),
        lambda: lake.table().delete("id % 7 = 0"),
        lambda: lake.table().create_checkpoint() or lake.table().update({"id": "id + 100"}, predicate="id < 9"),
        lambda: lake.append(range(50, 53)),
        lambda: lake.table().optimize.compact(),
        lambda: lake.append([7, 8], mode="overwrite"),
    ]
    history = {}
    for step in steps:
        step()
        history[lake.version()] = lake.their_ids()
    assert len(history) == len(steps)
    scans = [f"SELECT {v} AS v, id FROM '{lake.url}' /*+ OPTIONS('versionAsOf' = '{v}') */" for v in history]
    rows = lake.run(" UNION ALL ".join(scans))
    assert {v: sorted(row["id"] for row in rows if row["v"] == v) for v in history} == history

    lake.table().vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    assert lake.ids() == [7, 8]
    assert "expired" in lake.refusal(f"{lake.declare(versionAsOf='1')} SELECT * FROM t")


def test_a_time_picks_the_version(lake):
    for version in range(3):
        lake.append([version])
    for version in range(3):
        committed = datetime(2024, 1, 1 + version, tzinfo=UTC).timestamp()
        os.utime(lake.folder / f"_delta_log/{version:020}.json", (committed, committed))
    assert lake.ids(timestampAsOf="2024-01-02 23:59:59") == [0, 1]
    assert lake.ids(timestampAsOf="2024-01-02T08:00:00+09:00") == [0]
    assert lake.ids(arguments=lake.once(), startingTimestamp="2024-01-01 12:00:00", **STREAMING) == [1, 2]
    assert lake.ids(arguments=lake.once("other"), startingTimestamp="2020-01-01", **STREAMING) == [0, 1, 2]


def test_files_that_a_filter_rules_out_are_not_opened(lake):
    for day in (1, 2, 3):
        times = pa.array([datetime(2024, 1, day, 0, 0, 0, micros, UTC) for micros in (100, 900)])
        rows = {"id": [10 * day, 10 * day + 1], "ts": times, "s": [f"s{day}"] * 2, "dt": [date(2024, 1, day)] * 2}
        write_deltalake(lake.url, pa.table(rows), mode="append", partition_by=["dt"])
    for day in (1, 3):
        shutil.rmtree(lake.folder / f"dt=2024-01-0{day}")
    filters = [
        "dt = DATE '2024-01-02'",
        "dt > '2024-01-01' AND dt < '2024-01-03'",
        "id BETWEEN 12 AND 29",
        "id IN (20, 21, 22, 23, 24)",
        "s = 's2' OR s IS NULL",
        "ts = TIMESTAMP '2024-01-02 00:00:00'",
    ]
    columns = "(id BIGINT, ts TIMESTAMP_LTZ(3), s STRING, dt DATE)"
    queries = "".join(f"SELECT SUM(id) AS total FROM t WHERE {condition};" for condition in filters)
    assert lake.run(lake.declare(columns) + queries) == [{"total": 41}] * len(filters)
    assert lake.ids("ts > TIMESTAMP '2024-01-02 00:00:00.0005' AND id < 30") == [21]
    assert "is gone" in lake.refusal(f"{lake.declare()} SELECT * FROM t")


def test_a_stream_reads_each_append_once_and_stops_at_a_deletion(any_lake):
    lake = any_lake

    def new_ids(**options):
        return lake.ids(arguments=lake.once(), **STREAMING, **options)

    def refusal(**options):
        return lake.refusal(f"{lake.declare(**STREAMING, **options)} SELECT id FROM t WHERE TRUE", *lake.once())

    lake.append(range(6), partition_by=["k"])
    assert new_ids() == list(range(6))
    lake.append(range(6, 9))
    lake.table().optimize.compact()
    lake.append([9])
    assert new_ids() == [6, 7, 8, 9]
    lake.table().delete("k = 'k 0'")
    lake.append([10])
    assert "version 4 deletes rows" in refusal()
    assert new_ids(ignoreDeletes="true") == [10]
    lake.table().update({"v": "1"}, predicate="id = 1")
    lake.append([11])
    assert "version 6 updates" in refusal(ignoreDeletes="true")
    assert new_ids(skipChangeCommits="true") == [11]


def test_a_running_stream_gets_new_commits(lake):
    lake.append([0])
    command = lake.command(f"{lake.declare(**STREAMING)} SELECT id FROM t")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            for expected in range(3):
                assert json.loads(job.stdout.readline()) == {"id": expected}
                lake.table().optimize.compact()
                wider = pa.table({"id": [expected + 1], f"new{expected}": [1]})
                write_deltalake(lake.url, wider, mode="append", schema_mode="merge")
            assert json.loads(job.stdout.readline()) == {"id": 3}
            write_deltalake(lake.url, pa.table({"other": [1]}), mode="overwrite", schema_mode="overwrite")
            assert job.wait(60) == 1
            assert "has no column id" in job.stderr.read()
        finally:
            job.kill()


def test_expired_history_and_a_new_table_stop_a_stream(lake):
    query = f"{lake.declare(**STREAMING)} SELECT id FROM t"
    lake.append([0])
    lake.run(query, *lake.once())
    for number in (1, 2, 3):
        lake.append([number])
    lake.table().create_checkpoint()
    for version in range(3):
        (lake.folder / f"_delta_log/{version:020}.json").unlink()
    assert "version 1 has expired" in lake.refusal(query, *lake.once())
    assert "version 1 has expired" in lake.refusal(f"{lake.declare(versionAsOf='1')} SELECT id FROM t")
    assert "expired" in lake.refusal(f"{lake.declare(startingTimestamp='2020-01-01', **STREAMING)} SELECT id FROM t")
    shutil.rmtree(lake.folder)
    for number in (5, 6):
        lake.append([number])
    assert "created again" in lake.refusal(query, *lake.once())


def test_the_change_feed_adds_up_to_the_table(any_lake):
    lake = any_lake

    def merge():
        source = pa.table({"id": [2, 3, 100], "k": ["k 0"] * 3, "v": [5, 6, 7]})
        merger = lake.table().merge(source, "t.id = s.id", source_alias="s", target_alias="t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    rounds = [
        [lambda: lake.append(range(20), partition_by=["k"], configuration=CHANGE_FEED)],
        [lambda: lake.table().update({"v": "v + 1"}, predicate="id < 9"), lambda: lake.table().delete("id % 5 = 0"), merge],
        [lambda: lake.append([30]), lambda: lake.table().optimize.compact(), lambda: lake.table().delete("k = 'k 1'")],
        [lambda: lake.append([2, 40], mode="overwrite")],
    ]
    query = f"{lake.declare(readChangeFeed='true', **STREAMING)} SELECT id, k, v FROM t"
    state = Counter()
    kinds = set()
    for steps in rounds:
        for step in steps:
            step()
        changes = lake.run(query, *lake.once(), "-p", "1")
        kinds |= {change["_op"] for change in changes}
        state = apply_changes(state, changes)
        assert state == Counter((row["id"], row["k"], row["v"]) for row in lake.their_rows())
    assert kinds == {"+I", "-U", "+U", "-D"}
    whole_feed = lake.declare(readChangeFeed="true", startingVersion="0")
    totals = lake.run(f"{whole_feed} SELECT COUNT(*), SUM(id) FROM t")
    assert list(totals[-1].values())[-2:] == [2, 42]


@pytest.mark.parametrize("on_workers", [False, True])
def test_deletion_vectors(lake, on_workers, request):
    if on_workers:
        lake.arguments = request.getfixturevalue("workers")
    raw = RawTable(lake.folder)
    whole = raw.add(pa.table({"id": range(30_000)}), row_group_size=20_000)
    metadata = raw.metadata([column("id", "long")], enableDeletionVectors="true", enableChangeDataFeed="true")
    raw.commit(raw.protocol("deletionVectors", writer_only=["changeDataFeed"]), metadata, whole)
    deleted = {0, 8191, 8192, 19_999, 20_000, 29_999, *random.Random(SEED).sample(range(100, 30_000), 500)}
    first = raw.with_deleted_rows(whole, deleted)
    raw.commit(raw.remove(whole), first)
    assert lake.ids() == lake.their_ids() == sorted(set(range(30_000)) - deleted)

    # The next vector deletes two more rows, and restores one.
    raw.commit(raw.remove(first), raw.with_deleted_rows(whole, (deleted | {1, 2}) - {0}))
    feed = lake.declare(readChangeFeed="true", startingVersion="2", **STREAMING)
    changes = lake.run(f"{feed} SELECT id FROM t", *lake.once())
    assert [(change["_op"], change["id"]) for change in changes] == [("-D", 1), ("-D", 2), ("+I", 0)]
    assert "version 1 deletes rows" in lake.refusal(f"{lake.declare(startingVersion='1', **STREAMING)} SELECT id FROM t")

    lake.run(f"{lake.declare()} INSERT OVERWRITE t VALUES (-1)")
    assert lake.their_ids() == [-1]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_dropped_and_added_columns(lake, mode):
    def physical(number, data_type):
        # A reader by id must not depend on the names in the file.
        name = f"col-{number}" if mode == "name" else f"unrelated-{number}"
        return pa.field(name, data_type, metadata={"PARQUET:field_id": str(number)})

    def metadata(columns, partition):
        mapping = {"columnMapping.mode": mode, "columnMapping.maxColumnId": "9"}
        return raw.metadata([*columns, mapped(partition, "string", 6)], [partition], **mapping)

    def points(x_name, y_name):
        point = struct_type(mapped(x_name, "long", 4), mapped(y_name, "long", 5))
        return mapped("points", {"type": "array", "elementType": point, "containsNull": True}, 3)

    raw = RawTable(lake.folder)
    point = pa.struct([physical(4, pa.int64()), physical(5, pa.int64())])
    schema = pa.schema([physical(1, pa.int64()), physical(2, pa.int64()), physical(3, pa.list_(point))])
    added = raw.add(pa.table([[1], [2], [[(4, 5)]]], schema=schema), {"col-6": "p"})
    first_columns = [mapped("a", "long", 1), mapped("b", "long", 2), points("x", "y")]
    raw.commit(raw.protocol("columnMapping"), metadata(first_columns, "k"), added)
    # `a` becomes `b`, the old `b` is dropped, a new `a` is added, and `x` and `y` swap their names.
    raw.commit(metadata([mapped("b", "long", 1), mapped("a", "long", 7), points("y", "x")], "part"))

    before = {"a": 1, "b": 2, "points": [{"x": 4, "y": 5}], "k": "p"}
    after = {"b": 1, "a": None, "points": [{"y": 4, "x": 5}], "part": "p"}
    assert lake.run(f"{lake.declare(versionAsOf='0')} SELECT * FROM t") == [before]
    assert lake.run(f"SELECT * FROM '{lake.url}' WHERE part = 'p'") == [after]
    lake.run(f"{lake.declare()} INSERT INTO t SELECT b + 1, 7, points, 'q' FROM t")
    assert lake.run(f"SELECT * FROM '{lake.url}' WHERE b = 2") == [after | {"b": 2, "a": 7, "part": "q"}]


def test_widened_types_and_unmarked_instants(lake):
    raw = RawTable(lake.folder)
    noon = pa.array([datetime.fromisoformat("2024-01-01 12:00:00")])
    rows = pa.table({"i": pa.array([1], pa.int16()), "f": pa.array([0.5], pa.float32()), "d": [date(2024, 1, 1)], "ts": noon})
    columns = [column("i", "decimal(12,1)"), column("f", "double"), column("d", "timestamp_ntz"), column("ts", "timestamp")]
    files = [raw.add(rows), raw.add(rows, use_deprecated_int96_timestamps=True)]
    raw.commit(raw.protocol("typeWidening", "timestampNtz"), raw.metadata(columns, enableTypeWidening="true"), *files)
    matches = "i = 1 AND f = 0.5 AND d = TIMESTAMP '2024-01-01 00:00:00' AND ts = TO_TIMESTAMP_LTZ(1704110400, 0)"
    query = f"SET 'table.local-time-zone' = 'Asia/Tokyo'; SELECT COUNT(*) AS n FROM '{lake.url}' WHERE {matches}"
    assert lake.run(query) == [{"n": 2}]


def test_a_stream_does_not_resume_on_another_column_of_the_same_name(lake):
    def metadata(v_number, unread_number):
        columns = [mapped("id", "long", 1), mapped("v", "long", v_number), mapped("unread", "long", unread_number)]
        mapping = {"columnMapping.mode": "name", "columnMapping.maxColumnId": "9"}
        return raw.metadata(columns, enableChangeDataFeed="true", **mapping)

    raw = RawTable(lake.folder)
    first, second = (raw.add(pa.table({"col-1": [i], "col-2": [5], "col-3": [6]})) for i in (1, 2))
    raw.commit(raw.protocol("columnMapping", writer_only=["changeDataFeed"]), metadata(2, 3), first)
    query = f"{lake.declare(readChangeFeed='true', **STREAMING)} SELECT id, v FROM t"
    assert lake.run(query, *lake.once()) == [{"_op": "+I", "id": 1, "v": 5}]
    raw.commit(metadata(2, 4), second)
    assert lake.run(query, *lake.once()) == [{"_op": "+I", "id": 2, "v": 5}]
    raw.commit(metadata(5, 4))
    raw.commit(raw.remove(first))
    assert "column v was dropped or renamed" in lake.refusal(query, *lake.once())


def test_empty_and_widened_partition_values(lake):
    raw = RawTable(lake.folder)
    columns = [column("id", "long"), column("s", "string"), column("b", "binary"), column("n", "decimal(8,2)")]
    partitions = [("", "", ""), (None, None, None), ("a", "a", "1.5"), ("b", "b", "-7")]
    files = [raw.add(pa.table({"id": [i]}), dict(zip("sbn", values, strict=True))) for i, values in enumerate(partitions)]
    raw.commit(raw.protocol("typeWidening"), raw.metadata(columns, ["s", "b", "n"]), *files)
    assert lake.ids("s IS NULL") == lake.ids("b IS NULL") == [0, 1]
    assert lake.ids("n * 2 IN (3, -14)") == [2, 3]


def test_a_stream_resumes_after_an_empty_partition_value(lake):
    source = Lake(lake.sakia, f"{lake.root}/source")

    def append(key, second):
        rows = pa.table({"k": [key], "ts": [datetime.fromtimestamp(second, UTC)]})
        write_deltalake(source.url, rows, mode="append")

    def job(key):
        return f"""{source.declare("(k STRING, ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS ts)", "s", **STREAMING)}
            {lake.declare("(n BIGINT, k STRING) PARTITIONED BY (k)")}
            INSERT INTO t SELECT COUNT(*), {key} FROM TABLE(TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '10' SECOND))
            GROUP BY k, window_start, window_end"""

    append("", 1)
    lake.run(job("k"), *lake.once())
    append("a", 20)
    assert "NULLIF(k, '')" in lake.refusal(job("k"), *lake.once())
    lake.run(job("NULLIF(k, '')"), *lake.once())
    assert lake.their_rows() == [{"n": 1, "k": None}]


@pytest.mark.parametrize(
    ("properties", "versions"),
    [({"delta.checkpointInterval": "1"}, (1, 2)), (CHANGE_FEED, (1, 7)), ({"delta.enableDeletionVectors": "true"}, (3, 7))],
)
def test_a_new_table_gets_the_lowest_protocol_that_fits(lake, properties, versions):
    lake.run(f"{lake.declare('(id BIGINT, k STRING, v BIGINT)', **properties)} INSERT INTO t VALUES (1, 'k', 0)")
    lake.append([2])
    protocol = lake.table().protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == versions
    assert lake.ids() == lake.their_ids() == [1, 2]


def test_a_refused_property_creates_no_table(lake):
    refused = [
        ("delta.checkpointInterval", "often", "not a valid table property"),
        ("delta.dataSkippingNumIndexedCols", "all", "not a valid table property"),
        ("delta.setTransactionRetentionDuration", "interval 1 day", "could write rows twice"),
        ("delta.enableIcebergCompatV2", "true", "icebergCompatV2"),
    ]
    for key, value, words in refused:
        assert words in lake.refusal(f"{lake.declare(**{key: value})} INSERT INTO t SELECT 1 AS id")
        assert not lake.folder.exists()


def test_a_column_name_that_needs_mapping_is_refused_in_plain_words(lake):
    message = lake.refusal(f"{lake.declare()} INSERT INTO t SELECT 1 AS `a b`")
    assert "delta.columnMapping.mode" in message
    assert "kernel" not in message


def test_the_example_appends_one_commit_for_each_run(sakia, tmp_path):
    root = Path(__file__).parents[2]
    (tmp_path / "testdata").symlink_to(root / "testdata")
    for _ in range(2):
        output = subprocess.check_output([sakia, "run", root / "sql/delta_flights.sql"], cwd=tmp_path, text=True)
    rows = [json.loads(line) for line in output.splitlines()]
    assert [row["origin"] for row in rows] == ["EWR", "JFK", "LGA"]
    assert all(row["flights"] == 2 * row["after_first_run"] for row in rows)
    flights = Lake(sakia, tmp_path)
    flights.url = str(tmp_path / "out/flights_delta")
    assert len(flights.their_rows("SELECT dest FROM t")) == 2 * len(pq.read_table(root / "testdata/flights"))
