"""pyiceberg's tables, with the commits that it has no call for, and a REST catalog over them."""

import json
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record

TOKEN = "catalog-token"


def catalog(folder, **settings):
    settings = {"warehouse": f"file://{folder}/warehouse", **settings}
    made = SqlCatalog("tests", uri=f"sqlite:///{folder}/catalog.db", **settings)
    made.create_namespace("shop")
    return made


class DeletesWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return {**super()._meta, "content": "deletes"}


def commit(table, operation, files, writer):
    """A snapshot with more files or, if it is a compaction, with only these."""
    parent, id, sequence = table.current_snapshot(), random.getrandbits(62), table.metadata.next_sequence_number()
    manifest_path, list_path = (f"{table.location()}/metadata/{uuid.uuid4()}.avro" for _ in range(2))
    with writer(table.spec(), table.schema(), table.io.new_output(manifest_path), id, "deflate") as manifest:
        for file in files:
            manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=id, data_file=file))
    kept = [] if operation == Operation.REPLACE else parent.manifests(table.io)
    with write_manifest_list(2, table.io.new_output(list_path), id, parent.snapshot_id, sequence, "deflate") as listed:
        listed.add_manifests([manifest.to_manifest_file(), *kept])
    totals = {name: value for name, value in parent.summary.additional_properties.items() if name.startswith("total")}
    snapshot = Snapshot(
        snapshot_id=id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=list_path,
        summary=Summary(operation, **totals),
        schema_id=table.schema().schema_id,
    )
    main = SetSnapshotRefUpdate(snapshot_id=id, ref_name="main", type="branch")
    table._do_commit((AddSnapshotUpdate(snapshot=snapshot), main), ())


def compact(table):
    if len(rows := table.scan().to_arrow()):
        commit(table, Operation.REPLACE, _dataframe_to_data_files(table.metadata, rows, table.io), ManifestWriterV2)


def delete_file(table, columns, partition, **more):
    """`columns` has each one's name, field id and values."""
    fields = [pa.field(name, values.type, metadata={"PARQUET:field_id": str(id)}) for name, id, values in columns]
    path = f"{table.location()}/data/{uuid.uuid4()}.parquet"
    with table.io.new_output(path).create() as file:
        pq.write_table(pa.table([values for _, _, values in columns], schema=pa.schema(fields)), file)
    size, count = len(table.io.new_input(path)), len(columns[0][2])
    facts = {"file_format": FileFormat.PARQUET, "record_count": count, "file_size_in_bytes": size}
    return DataFile.from_args(file_path=path, partition=partition, **facts, **more)


def delete_positions(table, draw):
    files = []
    for task in list(table.scan().plan_files())[::2]:
        positions = sorted(draw.sample(range(task.file.record_count), min(2, task.file.record_count)))
        paths = pa.array([task.file.file_path] * len(positions))
        columns = [("file_path", 2147483546, paths), ("pos", 2147483545, pa.array(positions, pa.int64()))]
        files.append(delete_file(table, columns, task.file.partition, content=DataFileContent.POSITION_DELETES))
    if files:
        commit(table, Operation.DELETE, files, DeletesWriter)


def delete_equal(table, partition=(), **values):
    columns = [(name, table.schema().find_field(name).field_id, column) for name, column in values.items()]
    facts = {"content": DataFileContent.EQUALITY_DELETES, "equality_ids": [id for _, id, _ in columns]}
    commit(table, Operation.DELETE, [delete_file(table, columns, Record(*partition), **facts)], DeletesWriter)


def rest_catalog(tables):
    """Answers the three calls that a reader makes, by Iceberg's REST specification."""

    def answer(request, body):
        path, status = request.path.split("?")[0], 200
        if path == "/v1/oauth/tokens":
            status = 200 if b"client_secret=hunter2" in body else 401
            reply = {"access_token": TOKEN, "token_type": "bearer"}
        elif request.headers.get("authorization") != f"Bearer {TOKEN}":
            said = f"refused {request.headers.get('authorization')}"
            status, reply = 401, {"error": {"message": said, "type": "NotAuthorizedException", "code": 401}}
        elif path == "/v1/config":
            reply = {"defaults": {}, "overrides": {"prefix": "main"}}
        elif tables.table_exists(name := ".".join(path.removeprefix("/v1/main/namespaces/").split("/tables/"))):
            table = tables.load_table(name)
            reply = {
                "metadata-location": table.metadata_location,
                "metadata": json.loads(table.metadata.model_dump_json()),
            }
        else:
            status, reply = 404, {"error": {"message": "no table", "type": "NoSuchTableException", "code": 404}}
        return status, {"content-type": "application/json"}, json.dumps(reply).encode()

    return answer
