"""What the tests of Iceberg need around sakia: a relay in front of the catalog, and commits that pyiceberg has no call for."""

import json
import threading
import urllib.error
import urllib.parse
import urllib.request
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import _dataframe_to_data_files, schema_to_pyarrow
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update.snapshot import _FastAppendFiles, _OverwriteFiles
from pyiceberg.typedef import Record
from pyroaring import BitMap64


class Relay(ThreadingHTTPServer):
    """Passes requests on to a catalog, and mistreats commits as `faults` says.

    It also lets only one commit through at a time. SeaweedFS 4.18 may accept two that arrive together, and keep one.
    """

    def __init__(self, catalog_url):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.catalog_url = catalog_url
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.commit_lock = threading.Lock()
        # For each of the next commits: "lost request", "lost answer", "gateway error", "repeated", or a function to call first.
        self.faults = []
        # How many of the next requests to read get the answer 503.
        self.unavailable_reads = 0
        # If set, a client must get a token with this "id:secret", and each token serves for three requests.
        self.credential = None
        self.token_uses = {}
        # Added to the configuration that comes with a table.
        self.table_config = {}

    def handle_error(self, request, client_address):
        """A client that was killed has closed its connection, which is no error."""


class RelayHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.server.unavailable_reads:
            self.server.unavailable_reads -= 1
            self.answer(503, b"{}")
        elif self.is_authorized():
            status, answer = self.forward(None)
            if status == 200 and "/tables/" in self.path:
                answer = json.dumps(json.loads(answer) | {"config": self.server.table_config}).encode()
            self.answer(status, answer)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/oauth/tokens"):
            self.issue_token(dict(urllib.parse.parse_qsl(body.decode())))
        elif self.is_authorized():
            with self.server.commit_lock:
                self.commit(body, self.server.faults.pop(0) if self.server.faults and "/tables/" in self.path else None)

    def commit(self, body, fault):
        if callable(fault):
            fault()
        if fault == "lost request":
            return
        status, answer = self.forward(body)
        if fault == "repeated":
            status, answer = self.forward(body)
        if fault != "lost answer":
            self.answer(504 if fault == "gateway error" else status, answer)

    def issue_token(self, form):
        if f"{form['client_id']}:{form['client_secret']}" != self.server.credential:
            return self.answer(401, json.dumps(form).encode())
        token = uuid.uuid4().hex
        self.server.token_uses[f"Bearer {token}"] = 0
        self.answer(200, json.dumps({"access_token": token, "token_type": "bearer"}).encode())

    def is_authorized(self):
        if self.server.credential is None:
            return True
        token = self.headers["Authorization"]
        if self.server.token_uses.get(token, 3) >= 3:
            self.answer(401, b"{}")
            return False
        self.server.token_uses[token] += 1
        return True

    def forward(self, body):
        request = urllib.request.Request(self.server.catalog_url + self.path, body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Compaction(_OverwriteFiles):
    """Replaces files in a snapshot whose operation is `replace`, as Spark's `rewrite_data_files` does."""

    def _summary(self, snapshot_properties):
        return Summary(Operation.REPLACE, **super()._summary(snapshot_properties).additional_properties)


def compact(table):
    """Rewrites all the rows of a table into new files."""
    scan = table.refresh().scan()
    with table.transaction() as transaction, Compaction(Operation.OVERWRITE, transaction, table.io) as compaction:
        for task in scan.plan_files():
            compaction.delete_data_file(task.file)
        for data_file in _dataframe_to_data_files(table.metadata, scan.to_arrow(), table.io):
            compaction.append_data_file(data_file)


def delete_nothing(table):
    """Commits a snapshot whose operation is `delete`, and that changes no file, as a `DELETE` that matches no row can."""
    with table.transaction() as transaction:
        _FastAppendFiles(Operation.DELETE, transaction, table.io).commit()


class DeleteManifestWriter(ManifestWriterV2):
    """Writes a manifest of delete files, whose entries have the fields of a deletion vector too."""

    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}

    def _with_partition(self, format_version):
        return super()._with_partition(3)


class RowDelta(_FastAppendFiles):
    """Adds delete files and data files in one snapshot, as Flink's upsert sink does."""

    delete_files = ()

    def _process_manifests(self, manifests):
        output = self.new_manifest_output()
        spec = self._transaction.table_metadata.spec()
        with DeleteManifestWriter(spec, self.schema(), output, self._snapshot_id, self._compression) as writer:
            for file in self.delete_files:
                writer.add(
                    ManifestEntry.from_args(3, status=ManifestEntryStatus.ADDED, snapshot_id=self._snapshot_id, data_file=file)
                )
        return [*manifests, writer.to_manifest_file()]


def commit_deletes(table, delete_files, new_rows=None):
    with table.transaction() as transaction, RowDelta(Operation.OVERWRITE, transaction, table.io) as delta:
        delta.delete_files = delete_files
        for data_file in _dataframe_to_data_files(table.metadata, new_rows, table.io) if new_rows else ():
            delta.append_data_file(data_file)


def delete_file(table, location, contents, partition, **fields):
    with table.io.new_output(location).create(overwrite=True) as output:
        output.write(contents)
    fields = {"file_format": FileFormat.PARQUET, "content": DataFileContent.POSITION_DELETES} | fields
    assert fields.keys() <= {field.name for field in DATA_FILE_TYPE[3].fields}
    return DataFile.from_args(3, file_path=location, file_size_in_bytes=len(contents), partition=Record(*partition), **fields)


def parquet_delete_file(table, rows, partition, **fields):
    contents = pa.BufferOutputStream()
    pq.write_table(rows, contents)
    location = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    return delete_file(table, location, contents.getvalue().to_pybytes(), partition, record_count=len(rows), **fields)


def position_deletes(table, partition, positions):
    """A file that deletes the rows at `positions`, each of which is the location of a data file and a row's number."""
    columns = [("file_path", pa.string(), "2147483546"), ("pos", pa.int64(), "2147483545")]
    schema = pa.schema([pa.field(name, kind, False, {"PARQUET:field_id": field_id}) for name, kind, field_id in columns])
    return parquet_delete_file(table, pa.table(list(zip(*sorted(positions), strict=True)), schema=schema), partition)


def equality_deletes(table, partition, keys):
    """A file that deletes the rows with any of `keys`, which maps the names of columns to their values."""
    schema = table.schema().select(*keys)
    rows = pa.table(keys, schema=schema_to_pyarrow(schema))
    key_ids = [field.field_id for field in schema.fields]
    return parquet_delete_file(table, rows, partition, content=DataFileContent.EQUALITY_DELETES, equality_ids=key_ids)


def deletion_vector(table, location, data_file, positions):
    """A Puffin file at `location` that deletes rows of `data_file`."""
    bitmap = BitMap64(positions)
    bitmap.run_optimize()
    vector = bytes.fromhex("d1d33964") + bitmap.serialize()
    blob = len(vector).to_bytes(4, "big") + vector + zlib.crc32(vector).to_bytes(4, "big")
    properties = {"referenced-data-file": data_file.file_path, "cardinality": str(len(positions))}
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "properties": properties}
    footer = json.dumps({"blobs": [entry | {"offset": 4, "length": len(blob)}]}).encode()
    puffin = b"PFA1" + blob + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
    place = {"referenced_data_file": data_file.file_path, "content_offset": 4, "content_size_in_bytes": len(blob)}
    partition = [data_file.partition[index] for index in range(len(data_file.partition))]
    return delete_file(table, location, puffin, partition, file_format=FileFormat.PUFFIN, record_count=len(positions), **place)
