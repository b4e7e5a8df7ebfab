"""Delta tables, as deltalake writes and reads them."""

import json
import random
import shutil
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import minio_settings, tuples
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from histories import SCHEMA, SEEDS, STEPS, Follower, line, rows


def read(path, options=None):
    table = DeltaTable(path, storage_options=options)
    found = pa.table(QueryBuilder().register("t", table).execute("select * from t").read_all())
    return found.cast(pa.schema(table.schema().to_arrow()))


def vacuum(table):
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_models_follow_a_random_history(project, seed):
    draw, path, options = random.Random(seed), str(project.root / "the table"), None
    if seed % 3 == 2:
        path, options = f"s3://incx-tests/{uuid.uuid4()}", minio_settings()
        project.env |= options
    follower, schema, count = Follower(project, f"delta_scan('{path}')"), SCHEMA, 30
    partitions = [None, ["day", "kind"], ["kind"]][seed % 3]
    write_deltalake(path, rows(draw, range(count), 0), partition_by=partitions, storage_options=options)
    for revision in range(1, STEPS):
        table = DeltaTable(path, storage_options=options)
        step = draw.choice(["append", "append", "delete", "update", "column", "compact", "vacuum", "checkpoint"])
        if step == "column":
            schema = schema.append(pa.field(f"extra{revision}", pa.int32()))
        if step in ("append", "column"):
            new, count = rows(draw, range(count, count + 10), revision, schema), count + 10
            write_deltalake(table, new, mode="append", schema_mode="merge")
        elif step == "delete":
            table.delete(draw.choice(["kind = 'a'", f"id % 7 = {draw.randrange(7)}"]))
        elif step == "update":
            table.update({"kind": "'b c'", "revision": str(revision)}, predicate=f"id % 5 = {draw.randrange(5)}")
        elif step == "compact":
            table.optimize.compact()
        elif step == "vacuum":
            vacuum(table)
        else:
            table.create_checkpoint()
        if draw.random() < 0.5:
            follower.check(read(path, options))
    follower.check(read(path, options))


@pytest.fixture
def days(project):
    """A table with a file for each of four days, and models that have read it."""
    draw, path = random.Random(0), project.root / "t"

    def append(at):
        write_deltalake(path, rows(draw, range(at * 10, at * 10 + 10), at * 9), mode="append")

    for at in range(4):
        append(at)
    follower = Follower(project, "delta_scan('t')")
    follower.check(read(path))
    return path, append, follower


def test_a_run_reads_what_changed_and_compaction_is_no_change(project, days):
    path, append, follower = days
    append(4)
    said = follower.check(read(path))
    assert "maintained: 10 inserted, 0 updated, 0 deleted" in line(said, "copied")
    assert "read 1 of 5 input files" in line(said, "copied") and "read 1 of 5 input" in line(said, "latest")
    DeltaTable(path).optimize.compact()
    vacuum(DeltaTable(path))
    assert "current" in line(follower.check(read(path)), "totals")
    append(5)
    assert "read 1 of 2 input files" in line(follower.check(read(path)), "copied")
    append(6)
    DeltaTable(path).optimize.compact()
    assert "maintained: 10 inserted, 0 updated, 0 deleted" in line(follower.check(read(path)), "copied")
    DeltaTable(path).delete("id = 3")
    assert "as it was then" in project.run("verify", "--select", "latest")
    vacuum(DeltaTable(path))
    assert "full" in line(follower.check(read(path)), "totals")


def test_statistics_prune_and_earlier_versions_are_read(project, days):
    path, _, _ = days
    project.model("pruned", "select * from delta_scan('t') where id between 12 and 14")
    assert "read 1 of 4 input files" in project.run("build", "--select", "pruned")
    for seen in read(path)["seen"].to_pylist()[:3]:
        assert project.rows(f"select count(*) from delta_scan('t') where seen = '{seen}'") == [(1,)]
    assert project.rows("select count(*) from delta_scan('t', version = 1)") == [(20,)]
    assert project.rows("select max(id) from delta_scan('t', timestamp = '2999-01-01')") == [(39,)]
    assert "version" in project.run("query", "from delta_scan('t', version = 9)", fails=True)
    assert "does not take `pin = true`" in project.run("query", "from delta_scan('t', pin = true)", fails=True)
    assert "not a Delta table" in project.run("query", "from delta_scan('models')", fails=True)


def test_another_history_with_the_same_numbers_is_noticed(project, days):
    path, append, follower = days
    shutil.copytree(path, project.root / "backup")
    append(4)
    project.run("build", "--exclude", "latest")
    shutil.rmtree(path)
    shutil.move(project.root / "backup", path)
    append(5)
    follower.check(read(path))


def test_freshness_notices_and_the_plugin(project, days):
    path, _, _ = days
    config = {"freshness": {"error_after": {"count": 1, "period": "hour"}}}
    tables = [
        {"name": "t", "config": config, "meta": {"external_location": "delta_scan('t')"}},
        {"name": "early", "meta": {"plugin": "delta", "delta_table_path": "t", "as_of_version": 0}},
    ]
    project.write("models/sources.yml", json.dumps({"sources": [{"name": "raw", "tables": tables}]}))
    project.model("early", "select * from {{ source('raw', 'early') }}")
    project.run("source", "freshness")
    write_deltalake(path, rows(random.Random(1), [99], 1), mode="append")
    said = project.run("build")
    assert "1 newly landed row" in said and "10 inserted" in line(said, "early"), said


def test_deletion_vectors_are_read_and_followed(project):
    project.run("query", "create table own as select range as id from range(1000); delete from own where id % 3 = 0")
    path = next(project.root.glob("lake/*/*/own"))
    project.model("m", f"select * from delta_scan('{path}')")
    project.run("build")
    project.run("query", "delete from own where id = 1")
    assert "maintained: 0 inserted, 0 updated, 1 deleted" in project.run("build")
    assert project.rows("from m") == tuples(read(path)) and len(read(path)) == 665


def commit(path, version, *actions):
    (path / "_delta_log").mkdir(parents=True, exist_ok=True)
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_keep_their_values_through_renames(project, mode):
    def field(name, id, kind="long"):
        mapping = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": f"col-{id}"}
        return {"name": name, "type": kind, "nullable": True, "metadata": mapping}

    def metadata(first, second, inner):
        fields = [first, second, field("s", 3, {"type": "struct", "fields": [inner]})]
        settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
        rest = {"id": "1", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
        schema = json.dumps({"type": "struct", "fields": fields})
        return {"metaData": {"schemaString": schema, "configuration": settings, **rest}}

    def stored(id, kind):
        return pa.field(f"col-{id}" if mode == "name" else f"other{id}", kind, metadata={"PARQUET:field_id": str(id)})

    path = project.root / "t"
    schema = pa.schema([stored(1, pa.int64()), stored(2, pa.int64()), stored(3, pa.struct([stored(4, pa.int64())]))])
    path.mkdir()
    pq.write_table(pa.table([[1], [2], [(4,)]], schema=schema), path / "a.parquet")
    add = {"path": "a.parquet", "size": (path / "a.parquet").stat().st_size, "partitionValues": {}}
    add |= {"modificationTime": 0, "dataChange": True}
    protocol = {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}
    commit(path, 0, protocol, metadata(field("a", 1), field("b", 2), field("x", 4)), {"add": add})
    project.model("m", "select a, b, s.x from delta_scan('t')")
    project.run("build")
    assert project.rows("from m") == [(1, 2, 4)]
    # Two columns swap names, and a member is dropped and added again.
    commit(path, 1, metadata(field("b", 1), field("a", 2), field("x", 5)))
    project.run("build")
    assert project.rows("from m") == [(2, 1, None)]
    features = {"readerFeatures": ["teleporting"], "writerFeatures": ["teleporting"]}
    commit(path, 2, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert "teleporting" in project.run("build", fails=True)


def test_a_build_reads_one_version(project):
    project.run("query", "create table own as select 1 as id")
    source = f"delta_scan('{next(project.root.glob('lake/*/*/own'))}')"
    project.model("first", f"from {source}", "materialized='table', post_hook='insert into own values (2)'")
    project.model("second", f"-- {{{{ ref('first') }}}}\nfrom {source}")
    project.run("build")
    assert project.rows("from second") == [(1,)] and project.rows(f"from {source}") == [(1,), (2,)]
