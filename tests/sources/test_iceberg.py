"""Iceberg tables, as pyiceberg writes and reads them."""

import random
import shutil
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import iceberg_tables as tables
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import minio_settings, tuples
from histories import SCHEMA, SEEDS, STEPS, Follower, line, rows
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import IntegerType, LongType, StringType


@pytest.mark.parametrize("seed", SEEDS)
def test_models_follow_a_random_history(project, seed):
    draw, settings = random.Random(seed), {}
    if seed % 3 == 2:
        project.env |= (env := minio_settings())
        settings = {"warehouse": f"s3://incx-tests/{uuid.uuid4()}", "s3.endpoint": env["AWS_ENDPOINT_URL"]}
        settings |= {"s3.access-key-id": env["AWS_ACCESS_KEY_ID"], "s3.region": env["AWS_REGION"]}
        settings |= {"s3.secret-access-key": env["AWS_SECRET_ACCESS_KEY"]}
    table, count = tables.catalog(project.root, **settings).create_table("shop.t", SCHEMA), 30
    if seed % 3:
        table.update_spec().add_identity("kind").add_field("id", BucketTransform(2), "bucket").commit()
    follower = Follower(project, f"iceberg_scan('{table.location()}')")
    follower.check(table.scan().to_arrow())
    table.append(rows(draw, range(count), 0))
    for revision in range(1, STEPS):
        step = draw.choice(["append", "append", "delete", "positions", "update", "column", "compact", "expire"])
        extras = [name for name in table.schema().column_names if name.startswith("extra")]
        if step == "column" and extras and draw.random() < 0.7:
            table.update_schema().rename_column(extras[0], f"extra{revision}").commit()
            table.update_schema().update_column(f"extra{revision}", LongType()).commit()
            if draw.random() < 0.5:
                table.update_schema().delete_column(f"extra{revision}").commit()
        elif step == "column":
            table.update_schema().add_column(f"extra{revision}", IntegerType()).commit()
        elif step == "append":
            table.append(rows(draw, range(count, count + 10), revision, table.schema().as_arrow()))
            count += 10
        elif step == "delete":
            table.delete(draw.choice(["kind = 'a'", f"id = {draw.randrange(count)}"]))
        elif step == "positions":
            tables.delete_positions(table, draw)
        elif step == "update":
            ids = draw.sample(range(count), 4)
            table.overwrite(rows(draw, ids, revision, table.schema().as_arrow()), f"id in {tuple(ids)}")
        elif step == "compact":
            tables.compact(table)
        else:
            table.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()
        if draw.random() < 0.5:
            follower.check(table.scan().to_arrow())
    follower.check(table.scan().to_arrow())


@pytest.fixture
def days(project):
    """A table with a file for each of four days."""
    draw, catalog = random.Random(0), tables.catalog(project.root)
    table = catalog.create_table("shop.t", SCHEMA)

    def append(at):
        table.append(rows(draw, range(at * 10, at * 10 + 10), at * 9))

    for at in range(4):
        append(at)
    return catalog, table, append


def test_a_run_reads_what_changed_and_compaction_is_no_change(project, days):
    _, table, append = days
    follower = Follower(project, "iceberg_scan('warehouse/shop/t')")
    follower.check(table.scan().to_arrow())
    append(4)
    said = follower.check(table.scan().to_arrow())
    assert "read 1 of 5 input files" in line(said, "copied") and "read 1 of 5 input" in line(said, "latest")
    tables.compact(table)
    assert "current" in line(follower.check(table.scan().to_arrow()), "totals")
    append(5)
    tables.compact(table)
    assert "maintained: 10 inserted, 0 updated, 0 deleted" in line(follower.check(table.scan().to_arrow()), "copied")
    tables.delete_positions(table, random.Random(0))
    assert "maintained: 0 inserted, 0 updated, 2 deleted" in line(follower.check(table.scan().to_arrow()), "copied")
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[1].snapshot_id).commit()
    follower.check(table.scan().to_arrow())


def test_equality_deletes_take_only_earlier_rows_of_their_partition(project):
    def append(*records):
        table.append(pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in records], schema))

    schema = pa.schema({"id": pa.int64(), "v": pa.string(), "part": pa.string()})
    table = tables.catalog(project.root).create_table("shop.t", schema)
    table.update_spec().add_identity("part").commit()
    project.model("m", "from iceberg_scan('warehouse/shop/t')")
    append((1, "old", "p"), (2, None, "p"), (3, "x", "p"), (1, "other", "q"))
    project.run("build")
    tables.delete_equal(table, ["p"], id=pa.array([1, 9]))
    append((1, "new", "p"))
    tables.delete_equal(table, ["p"], id=pa.array([2, 3]), v=pa.array([None, "y"], pa.string()))
    assert "maintained: 1 inserted, 0 updated, 2 deleted" in project.run("build")
    assert project.rows("from m") == [(1, "new", "p"), (1, "other", "q"), (3, "x", "p")]
    table.update_schema().delete_column("v").commit()
    project.run("build")
    assert project.rows("from m") == [(1, "p"), (1, "q"), (3, "p")]


def test_types_and_nested_renames(project):
    values = {
        "flag": pa.array([True, None]),
        "real": pa.array([1.5, None], pa.float32()),
        "wide": pa.array([Decimal("-12345678901234567890.123"), None]),
        "day": pa.array([date(1969, 12, 31), None]),
        "clock": pa.array([time(1, 2, 3, 4), None]),
        "at": pa.array([datetime(2025, 1, 1, 0, 0, 0, 1, UTC), None]),
        "bytes": pa.array([b"\x00\xff", None]),
        "list": pa.array([[{"a": 1, "b": 2}], None]),
        "pairs": pa.array([[("k", {"c": 3})], None], pa.map_(pa.string(), pa.struct({"c": pa.int64()}))),
    }
    table = tables.catalog(project.root).create_table("shop.t", pa.table(values).schema)
    table.append(pa.table(values))
    with table.update_spec() as spec:
        for name in ["flag", "wide", "day", "at"]:
            spec.add_identity(name)
    table.append(pa.table(values))
    table.update_schema().rename_column(("list", "a"), "z").delete_column(("list", "b")).commit()
    table.update_schema().add_column(("list", "b"), StringType()).rename_column(("pairs", "c"), "d").commit()
    assert project.rows("from iceberg_scan('warehouse/shop/t')") == tuples(table.scan().to_arrow())


def test_files_without_ids_go_by_the_name_mapping(project):
    rows = pa.table({"a": [1], "b": ["x"]})
    pq.write_table(rows, project.root / "plain.parquet")
    table = tables.catalog(project.root).create_table("shop.t", rows.schema)
    table.add_files([str(project.root / "plain.parquet")])
    table.update_schema().rename_column("a", "c").commit()
    assert project.rows("select c, b from iceberg_scan('warehouse/shop/t')") == [(1, "x")]


def test_versions_pruning_and_moved_tables(project, days):
    _, table, append = days
    second, file = table.snapshots()[1], table.metadata_location
    append(4)

    def count(arguments):
        return project.rows(f"select count(*) from iceberg_scan({arguments})")[0][0]

    at = datetime.fromtimestamp((second.timestamp_ms + 0.5) / 1000, UTC)
    assert count(f"'{file}'") == count("'warehouse/shop/t', version = '4'") == 40
    assert count(f"'{file}', snapshot_from_id = {second.snapshot_id}") == 20
    assert count(f"'{file}', snapshot_from_timestamp = timestamp '{at}'") == 20
    project.model("pruned", "from iceberg_scan('warehouse/shop/t') where id between 12 and 14")
    assert "read 1 of 5 input files" in project.run("build")
    shutil.move(project.root / "warehouse/shop/t", project.root / "moved")
    assert count("'moved', allow_moved_paths = true") == 50
    last = max((project.root / "moved/metadata").glob("*.json"))
    shutil.copy(last, last.with_name(f"{last.name[:5]}-rival.metadata.json"))
    assert "may be the current metadata" in project.run("query", "from iceberg_scan('moved')", fails=True)


def test_a_rest_catalog_is_attached(project, days, serve):
    catalog, table, append = days

    def attach(**options):
        options["endpoint"] = serve(tables.rest_catalog(catalog))
        project.profile(attach=[{"path": "warehouse", "type": "iceberg", "alias": "ice", "options": options}])

    attach(client_id="me", client_secret="hunter2")
    follower = Follower(project, "ice.shop.t")
    follower.check(table.scan().to_arrow())
    append(4)
    assert "read 1 of 5 input files" in line(follower.check(table.scan().to_arrow()), "copied")
    assert project.rows(f"select count(*) from ice.shop.t at (version => {table.snapshots()[0].snapshot_id})") == [
        (10,)
    ]
    assert "has no table `shop.absent`" in project.run("query", "from ice.shop.absent", fails=True)
    attach(token="hunter2")
    said = project.run("query", "from ice.shop.t", fails=True)
    assert "status 401" in said and "hunter2" not in said
