"""Builds on a cluster, from each kind of source."""

import random
from urllib.parse import quote

import iceberg_tables as tables
import pyarrow as pa
import pytest
from conftest import PASSWORD, tuples
from deltalake import write_deltalake
from histories import SCHEMA, rows


@pytest.fixture
def build(project):
    """Builds a model of a query on a scheduler and an executor, and gives what was said."""

    def after(process, text):
        return next(line for line in process.stdout if text in line).split(text)[1].strip()

    processes = [project.start("cluster", "scheduler", "--port", "0")]
    try:
        address = after(processes[0], "listening on ")
        processes.append(project.start("cluster", "executor", "--scheduler", address))
        after(processes[1], "joined the scheduler")

        def run(sql):
            project.model("m", sql)
            return project.run("build", "--full-refresh", "--cluster", address)

        yield run
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_executors_read_a_partitioned_delta_table(project, build):
    written = rows(random.Random(0), range(50), 0)
    write_deltalake(project.root / "t", written, partition_by=["kind"])
    assert "written by 1 executor" in build("select * from delta_scan('t')")
    assert project.rows("select * from m") == tuples(written)


def test_deleted_iceberg_rows_stay_out(project, build):
    draw, table = random.Random(0), tables.catalog(project.root).create_table("shop.t", SCHEMA)
    table.append(rows(draw, range(50), 0))
    tables.delete_positions(table, draw)
    left = tuples(table.scan().to_arrow())
    tables.delete_equal(table, id=pa.array([left[0][0]]))
    assert "written by 1 executor" in build(f"select * from iceberg_scan('{table.location()}')")
    assert project.rows("select * from m") == left[1:]


def test_postgres_rows_reach_the_table(project, postgres, build):
    postgres.sql("create table t as select generate_series(1, 3) as id")
    path = f"postgresql://reader:{quote(PASSWORD, safe='')}@127.0.0.1:{postgres.port}/postgres"
    project.profile(attach=[{"path": path, "type": "postgres", "alias": "app"}])
    assert "hunter2" not in build("select * from app.public.t")
    assert project.rows("select * from m") == [(1,), (2,), (3,)]
