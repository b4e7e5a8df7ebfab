"""Checks that deltalake and Polars read incx's tables in place, and get incx's rows.

Usage: check.py INCX, in an environment with requirements.txt installed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl  # type: ignore[import-not-found, unused-ignore]
import pyarrow as pa  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pyarrow.parquet as pq  # type: ignore[import-not-found, import-untyped, unused-ignore]
from deltalake import DeltaTable, QueryBuilder, write_deltalake  # type: ignore[import-not-found, unused-ignore]

# A condition as SQL and for Polars.
Filter = tuple[str, Any]

STRATEGIES = {
    "by_append": "incremental_strategy='append'",
    "by_merge": "incremental_strategy='merge', unique_key='id'",
    "by_delete_insert": "incremental_strategy='delete+insert', unique_key='id'",
    "by_overwrite": "incremental_strategy='insert_overwrite', partition_by='day'",
}
LOAD = """select i as id, date '2025-01-01' + (i // 10)::int as day, i * {{ var('n') }} as amount,
    {{ var('more', "'x' as label") }} from range({{ var('n') }} * 15 - 15, {{ var('n') }} * 15 + 5) t(i)"""
BY_ID: list[Filter] = [("id >= 17", pl.col("id") >= 17), ("id = 16", pl.col("id") == 16)]
EVERY_TYPE = """select i as id, i % 2 = 0 as flag, i::tinyint as i8, i::smallint as i16, i::int as i32,
    9223372036854775807 - i as i64, (i / 10)::real as f32, if(i = 5, 'nan'::double, i / 10) as f64,
    (i * 1.25 - 3)::decimal(9, 2) as small, (1234567890123456.01 + i * 0.01)::decimal(18, 2) as exact,
    (12345678901234567890123.5 + i)::decimal(38, 4) as wide, if(i = 2, null, 'é"' || i) as "some text",
    repeat('z', 70) || i as long, ('{"a": ' || i || '}')::json as doc, ('b' || i)::blob as bytes,
    date '1969-12-28' + i::int as day, make_timestamp(i * 700 - 2000) as at,
    make_timestamp(i * 700)::timestamptz as utc,
    [i, null] as list, {'x': i, 'y': ['a']} as record, map(['k'], [i]) as pairs, null::int as "a.b" """
BY_TYPE: list[Filter] = [
    ("flag", pl.col("flag")),
    ("i8 > 6", pl.col("i8") > 6),
    ("i64 = 9223372036854775804", pl.col("i64") == 9223372036854775804),
    ("f32 >= 0.5", pl.col("f32") >= 0.5),
    ("f64 < 0.35", pl.col("f64") < 0.35),
    ("f64 > 100", pl.col("f64") > 100),
    ("small < -0.5", pl.col("small") < Decimal("-0.5")),
    ("exact = '1234567890123456.04'::decimal(18, 2)", pl.col("exact") == Decimal("1234567890123456.04")),
    ('"some text" is null', pl.col("some text").is_null()),
    ('"some text" = \'é"7\'', pl.col("some text") == 'é"7'),
    (f"long > '{'z' * 70}6'", pl.col("long") > "z" * 70 + "6"),
    ("day <= date '1969-12-31'", pl.col("day") <= date(1969, 12, 31)),
    ("\"at\" > timestamp '1970-01-01 00:00:00.00005'", pl.col("at") > datetime(1970, 1, 1, 0, 0, 0, 50)),
    ("\"at\" < timestamp '1969-12-31 23:59:59.9988'", pl.col("at") < datetime(1969, 12, 31, 23, 59, 59, 998800)),
    ("utc > '1970-01-01 00:00:00.00205+00:00'", pl.col("utc") > datetime(1970, 1, 1, 0, 0, 0, 2050, UTC)),
    ('"a.b" is null', pl.col("a.b").is_null()),
]


def canonical(rows: Any) -> list[str]:
    """Rows as sorted text, in which NaN equals itself and zones of the same offset are alike."""
    return sorted(str({name: str(value) for name, value in row.items()}) for row in pa.table(rows).to_pylist())


class Project:
    def __init__(self, incx: str, folder: Path) -> None:
        self.incx, self.folder = incx, folder
        (folder / "models").mkdir()
        (folder / "dbt_project.yml").write_text("name: p\nprofile: p\n")
        (folder / "profiles.yml").write_text("p: {target: t, outputs: {t: {type: duckdb, database: db}}}")

    def run(self, *arguments: str, tuning: str = "", code: int = 0) -> str:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("INCX_", "DBT_"))}
        env["INCX_TUNING"] = f"compaction=off,grace=0s,{tuning}"
        done = subprocess.run([self.incx, *arguments], cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == code, (arguments, done.stdout, done.stderr)
        return done.stdout + done.stderr

    def sql(self, sql: str) -> str:
        return self.run("query", sql)

    def table(self, name: str) -> Path:
        return self.folder / "lake/db/main" / name

    def own_rows(self, sql: str, *arguments: str) -> list[str]:
        self.run("export", "--query", sql, "rows.parquet", "--overwrite", *arguments)
        return canonical(pq.read_table(self.folder / "rows.parquet"))

    def agree(self, name: str, filters: list[Filter] = BY_ID, version: int | None = None) -> None:
        path, when = str(self.table(name)), [] if version is None else ["--version", str(version)]
        reader = QueryBuilder().register(name, DeltaTable(path, version=version))
        for condition, predicate in [("true", pl.lit(True)), *filters]:
            sql = f"select * from {name} where {condition}"
            expected = self.own_rows(sql, *when)
            assert expected or not filters, f"no row has {condition}"
            by_polars = pl.scan_delta(path, version=version).filter(predicate).collect().to_arrow()
            for engine, rows in [("deltalake", reader.execute(sql).read_all()), ("Polars", by_polars)]:
                assert canonical(rows) == expected, (engine, sql, canonical(rows), expected)


def strategies_and_upkeep(project: Project) -> None:
    def build(number: int, *arguments: str, more: str = "") -> None:
        project.run("run", "--vars", f"{{n: {number}, {more}}}", *arguments)

    for name, config in STRATEGIES.items():
        header = f"{{{{ config(materialized='incremental', on_schema_change='sync_all_columns', {config}) }}}}"
        (project.folder / f"models/{name}.sql").write_text(f"{header}\n{LOAD}")
    for number in [1, 2]:
        build(number)
    for name in STRATEGIES:
        project.agree(name, [("id >= 17", pl.col("id") >= 17)])
    assert list(project.table("by_merge").glob("data/deletion_vector_*")), "no deletion vector was read"
    project.agree("by_merge", version=1)
    steps: list[Callable[[], object]] = [
        lambda: build(3, "-s", "by_merge", more="more: 1.5 as other"),
        lambda: build(4, "-s", "by_merge", more="more: 7 as label"),
        lambda: project.run("optimize", "by_merge"),
        lambda: project.run("restore", "by_merge", "--version", "2"),
        lambda: project.run("vacuum", "--retention", "0s"),
        lambda: build(2, "-s", "by_merge", "--full-refresh", more="more: true as label"),
    ]
    for step in steps:
        step()
        project.agree("by_merge")


def microbatches_and_snapshots(project: Project) -> None:
    config = "materialized='incremental', incremental_strategy='microbatch', batch_size='day', begin='2025-01-01'"
    rows = """select i as id, timestamp '2025-01-01' + to_hours(i) as happened, {{ var('n') }} * (i % 2) as n
        from range(40) t(i)"""
    (project.folder / "models/raw.sql").write_text("{{ config(materialized='table', event_time='happened') }}" + rows)
    (project.folder / "models/daily.sql").write_text(
        f"{{{{ config({config}, event_time='happened') }}}} select * from {{{{ ref('raw') }}}}"
    )
    (project.folder / "snapshots").mkdir()
    (project.folder / "snapshots/s.yml").write_text(
        "snapshots: [{name: kept, relation: ref('raw'), config: {unique_key: id, strategy: check, check_cols: all}}]"
    )
    for number in [1, 2]:
        window = ["--event-time-start", "2025-01-01", "--event-time-end", "2025-01-03"]
        project.run("build", "--vars", f"{{n: {number}}}", *window)
    for name in ["raw", "daily", "kept"]:
        project.agree(name)


def every_type(project: Project) -> None:
    project.sql(f"create table t as {EVERY_TYPE} from range(4) r(i); insert into t {EVERY_TYPE} from range(4, 9) r(i)")
    project.sql("insert into t (id) values (9); delete from t where id in (0, 8)")
    project.agree("t", BY_TYPE)


def schema_changes(project: Project) -> None:
    project.sql("create table t as select i as id, i as a, 'old' as b from range(20) r(i); delete from t where id = 18")
    for change, filters in [
        (
            "alter table t add column c int; insert into t values (20, 1, 'new', 5)",
            [("c is null", pl.col("c").is_null())],
        ),
        ("alter table t drop column b", BY_ID),
        ("alter table t add column b int", [("b is null", pl.col("b").is_null())]),
        ("alter table t alter column a type text", [("a = '7'", pl.col("a") == "7")]),
        ('alter table t rename column a to "A"', [("\"A\" = '7'", pl.col("A") == "7")]),
        ("alter table t rename column c to d", [("d = 5", pl.col("d") == 5)]),
        ("truncate table t", []),
        ("drop table t; create table t as select 'again' as id", []),
    ]:
        project.sql(change)
        project.agree("t", filters)


def checkpoints_and_crashes(project: Project) -> None:
    log = project.table("t") / "_delta_log"
    project.sql("create table t as select i as id, 0 as n from range(40) r(i)")
    project.sql(";".join(f"update t set n = 1 where id = {at}" for at in range(2, 23)))
    assert sorted(int(file.name[:20]) for file in log.glob("*.parquet")) == [10, 20]
    project.agree("t")
    crashes: list[Callable[[], object]] = [
        lambda: max(log.glob("*.json")).unlink(),
        lambda: max(log.glob("*.json")).write_text(""),
        lambda: max(log.glob("*.parquet")).write_text(""),
        lambda: shutil.rmtree(log),
    ]
    for at, crash in enumerate(crashes):
        crash()
        project.sql(f"delete from t where id = {at}")
        project.agree("t", [])
    with ThreadPoolExecutor(4) as racers:
        list(racers.map(project.sql, [f"update t set n = n + 1 where id = {at}" for at in range(25, 37)]))
    project.agree("t")


def clones(project: Project) -> None:
    project.sql("create table t as select i as id from range(20) r(i)")
    project.sql("create table u as select i + 10 as id from range(20) r(i); delete from t where id = 18")
    project.run("clone", "t", "copy")
    project.sql("alter table t rename to renamed")
    project.run("query", "--dialect", "snowflake", "alter table u swap with copy")
    project.run("vacuum", "--retention", "0s")
    for name in ["copy", "renamed", "u"]:
        project.agree(name)
        table = DeltaTable(project.table(name))
        pointer = json.loads((project.table(name) / "_delta_log/_last_checkpoint").read_text())
        assert (table.metadata().name, pointer["version"]) == (name, table.version())
        assert table.metadata().configuration["delta.deletedFileRetentionDuration"] == "interval 36500 days"


def atomic_builds(project: Project) -> None:
    (project.folder / "models/m.sql").write_text(f"{{{{ config(materialized='incremental') }}}}\n{LOAD}")
    (project.folder / "tests").mkdir()
    (project.folder / "tests/few.sql").write_text("select * from {{ ref('m') }} where id > 40")
    for number, code in [(1, 0), (3, 1), (2, 0)]:
        project.run("build", "--atomic", "--vars", f"{{n: {number}}}", code=code)
        project.agree("m")


def other_writers(project: Project) -> None:
    project.sql("create table t as select i as id from range(20) r(i); create or replace table t as select * from t")
    path = project.table("t")
    before = set(path.glob("_*/**/*")) | set(path.glob("data/*"))
    writes: list[Callable[[], object]] = [
        lambda: write_deltalake(path, pa.table({"id": [1]}), mode="append"),
        lambda: write_deltalake(path, pa.table({"id": [1]}), mode="overwrite"),
        lambda: DeltaTable(path).delete("id = 1"),
        lambda: DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True),
    ]
    for write in writes:
        try:
            write()
        except Exception as refusal:
            assert "incxReadOnly" in str(refusal), refusal
        else:
            raise AssertionError("another writer was let in")
    assert before == set(path.glob("_*/**/*")) | set(path.glob("data/*"))
    project.agree("t")


def main() -> None:
    incx = str(Path(sys.argv[1]).resolve())
    cases = [strategies_and_upkeep, microbatches_and_snapshots, every_type, schema_changes]
    for case in [*cases, checkpoints_and_crashes, clones, atomic_builds, other_writers]:
        with tempfile.TemporaryDirectory() as folder:
            case(Project(incx, Path(folder)))
        print(f"ok: {case.__name__}")


if __name__ == "__main__":
    main()
