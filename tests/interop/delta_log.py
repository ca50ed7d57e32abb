"""Writes the commits that `deltalake` cannot: deletion vectors, renamed columns and widened types."""

import json
import struct
import uuid
import zlib

import pyarrow.parquet as pq

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data):
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def column(name, data_type, **metadata):
    return {"name": name, "type": data_type, "nullable": True, "metadata": metadata}


def mapped(name, data_type, number):
    """A column under column mapping, whose id is `number`."""
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return column(name, data_type, **mapping)


def struct_type(*columns):
    return {"type": "struct", "fields": list(columns)}


class RawTable:
    """A local Delta table that is written action by action."""

    def __init__(self, folder):
        self.folder = folder
        self.id = str(uuid.uuid4())
        (folder / "_delta_log").mkdir(parents=True, exist_ok=True)

    def commit(self, *actions):
        log = self.folder / "_delta_log"
        draft = self.folder / ".draft"
        draft.write_text("".join(json.dumps(action) + "\n" for action in actions))
        draft.rename(log / f"{len(list(log.glob('*.json'))):020}.json")

    @staticmethod
    def protocol(*features, writer_only=()):
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        return {"protocol": {**versions, "readerFeatures": features, "writerFeatures": [*features, *writer_only]}}

    def metadata(self, columns, partitioned_by=(), **configuration):
        return {
            "metaData": {
                "id": self.id,
                "format": {"provider": "parquet", "options": {}},
                "schemaString": json.dumps(struct_type(*columns)),
                "partitionColumns": partitioned_by,
                "configuration": {f"delta.{key}": value for key, value in configuration.items()},
                "createdTime": 0,
            }
        }

    def add(self, rows, partition=None, **writer_options):
        """Writes the pyarrow table `rows` as a data file, and returns the action that adds it."""
        path = self.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, path, **writer_options)
        file = {"path": path.name, "size": path.stat().st_size, "partitionValues": partition or {}}
        statistics = json.dumps({"numRecords": len(rows)})
        return {"add": {**file, "modificationTime": 0, "dataChange": True, "stats": statistics}}

    @staticmethod
    def remove(added):
        return {"remove": {**added["add"], "deletionTimestamp": 0, "extendedFileMetadata": True}}

    def with_deleted_rows(self, added, positions):
        """The action `added` with a deletion vector of up to 4,096 positions below 65,536."""
        container = struct.pack(f"<IIHHI{len(positions)}H", 12346, 1, 0, len(positions) - 1, 16, *sorted(positions))
        bitmap = struct.pack("<IQI", 1681511377, 1, 0) + container
        name = uuid.uuid4()
        stored = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (self.folder / f"deletion_vector_{name}.bin").write_bytes(stored)
        place = {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
        vector = {**place, "sizeInBytes": len(bitmap), "cardinality": len(positions)}
        return {"add": {**added["add"], "deletionVector": vector}}
