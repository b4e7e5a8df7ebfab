"""Every step that needs DuckDB or delta-rs. race.py starts this file once a step, and reads its answer as JSON.

A peer is timed from opening its database to closing it: Python's start, imports and Jinja are left out.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import duckdb
import jinja2

from workloads import LOADS, PROJECT, WORKLOADS, Rewrite, Workload

LOOKBACK = timedelta(days=3)


def quoted(path: Path) -> str:
    """A path as a SQL literal."""
    return "'" + str(path).replace("'", "''") + "'"


def render(folder: Path, name: str, **values: object) -> str:
    """The SQL of a template."""
    jinja = jinja2.Environment(loader=jinja2.FileSystemLoader(folder), undefined=jinja2.StrictUndefined)
    return jinja.get_template(f"{name}.sql").render(values)


class Model:
    """The file that incx builds, rendered as dbt would."""

    def __init__(self, workload: Workload, raw: Path) -> None:
        self.name, self.raw = workload.model, raw
        self.config: dict[str, Any] = {}
        self.full = self.sql(incremental=False)
        self.incremental = self.sql(incremental=True)
        # The rewrites filter the source themselves, in a view.
        self.windowed = self.sql(incremental=False, source=lambda _source, _table: "recent")

    def files(self, _source: str, table: str) -> str:
        """dbt's `source()`."""
        return f"read_parquet({quoted(self.raw / table / '*.parquet')})"

    def configure(self, **config: object) -> str:
        """dbt's `config()`."""
        self.config = config
        return ""

    def sql(self, *, incremental: bool, source: Callable[[str, str], str] | None = None) -> str:
        """The query, for one value of `is_incremental()`."""
        calls = {"config": self.configure, "source": source or self.files, "is_incremental": lambda: incremental}
        return render(PROJECT / "models", self.name, this=self.name, **calls)

    def statements(self, strategy: str) -> list[str]:
        """What dbt-duckdb sends to apply the table `batch`. It lacks insert_overwrite, so that one is ours."""
        table, insert = self.name, f"insert into {self.name} select * from batch"
        key = self.config["partition_by" if strategy == "insert_overwrite" else "unique_key"]
        if strategy != "merge":
            return [f"delete from {table} where ({key}) in (select ({key}) from batch)", insert]
        on = " and ".join(f"batch.{part} = {table}.{part}" for part in ([key] if isinstance(key, str) else key))
        changes = ", ".join(f"{column} = batch.{column}" for column in self.config.get("merge_update_columns", []))
        update = f"update set {changes}" if changes else "update by name"
        return [
            f"merge into {table} using batch on {on} when matched then {update} when not matched then insert by name"
        ]


class DuckDb:
    """The model's SQL as written, in a database file."""

    def __init__(self, model: Model, rewrite: Rewrite | None, store: Path) -> None:
        self.model, self.rewrite, self.store = model, rewrite, store

    def open(self) -> duckdb.DuckDBPyConnection:
        """A connection in which the model's name is its table."""
        return duckdb.connect(self.store / "race.duckdb")

    def first_build(self) -> None:
        """Builds the table from the whole history."""
        with self.open() as db:
            db.execute(f"create table {self.model.name} as {self.model.full}")

    def run(self) -> None:
        """Brings the table up to date."""
        with self.open() as db:
            self.apply(db, self.model.incremental, self.model.config["incremental_strategy"])

    def apply(self, db: duckdb.DuckDBPyConnection, batch: str, strategy: str) -> None:
        """Stages a query's rows and applies them, in one transaction."""
        for statement in ["begin", f"create temp table batch as {batch}", *self.model.statements(strategy), "commit"]:
            db.execute(statement)

    def open_window(self, db: duckdb.DuckDBPyConnection) -> str:
        """Makes `recent` the source's rows from a literal time on, which prunes files. Returns that time."""
        assert self.rewrite is not None
        [(latest,)] = db.execute(f"select max({self.rewrite.watermark}) from {self.model.name}").fetchall()
        start, loads = f"'{latest - LOOKBACK}'", self.model.files("raw", "loads")
        db.execute(f"create temp view recent as from {loads} where {self.rewrite.source_column} >= timestamp {start}")
        return start


class DuckDbTuned(DuckDb):
    """An expert's rewrite. For immutable rows it looks for keys only inside the window, and deletes nothing."""

    def run(self) -> None:
        """Brings the table up to date."""
        model = self.model
        with self.open() as db:
            start = self.open_window(db)
            if self.rewrite and self.rewrite.immutable:
                key, [date] = model.config["unique_key"], model.config["cluster_by"]
                stored = f"select {key} from {model.name} where {date} >= date {start}"
                db.execute(f"insert into {model.name} from ({model.windowed}) anti join ({stored}) using ({key})")
            else:
                self.apply(db, model.windowed, "delete+insert")


class DeltaRs(DuckDb):
    """A Delta table with a partition a date. DuckDB runs the query, and the merge matches on the date to prune."""

    def __init__(self, model: Model, rewrite: Rewrite | None, store: Path) -> None:
        super().__init__(model, rewrite, store)
        # Imported here to keep them off the clock, and out of the other peers' memory.
        importlib.import_module("pyarrow")
        self.delta = importlib.import_module("deltalake")

    def open(self) -> duckdb.DuckDBPyConnection:
        """A connection in which the model's name is a view of the table's files."""
        db, files = duckdb.connect(), self.delta.DeltaTable(self.store).file_uris()
        db.read_parquet(files, hive_partitioning=True).create_view(self.model.name)
        return db

    def first_build(self) -> None:
        """Builds the table from the whole history."""
        with duckdb.connect() as db:
            rows = db.sql(self.model.full).to_arrow_reader()
            self.delta.write_deltalake(self.store, rows, partition_by=self.model.config["cluster_by"])

    def run(self) -> None:
        """Brings the table up to date."""
        with self.open() as db:
            self.open_window(db)
            batch = db.sql(self.model.windowed).to_arrow_table()
        columns = [self.model.config["unique_key"], *self.model.config["cluster_by"]]
        on = " and ".join(f"stored.{column} = batch.{column}" for column in columns)
        # Only a batch that is not streamed gives delta-rs the bounds to prune with.
        merge = self.delta.DeltaTable(self.store).merge(
            batch, on, source_alias="batch", target_alias="stored", streamed_exec=False
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()


PEERS = {"duckdb": DuckDb, "duckdb-tuned": DuckDbTuned, "delta-rs": DeltaRs}

# A column of each type as an integer, in SQL that every engine runs.
AS_INTEGER = {
    "BIGINT": "{0}",
    "INTEGER": "{0}::bigint",
    "BOOLEAN": "{0}::bigint",
    "DECIMAL": "({0} * 100)::bigint",
    "DOUBLE": "floor({0} * 100)::bigint",
    "DATE": "datediff('day', date '2000-01-01', {0})",
    "TIMESTAMP": "epoch_us({0})",
    "VARCHAR": "(length({0}) * 29791 + ascii({0}) * 961 + ascii(right({0}, 3)) * 31 + ascii(right({0}, 1)))",
}


def checksum_query(model: Model) -> str:
    """Sums every column but the build's own clock, weighted by the key so that a value in the wrong row shows."""
    columns = duckdb.execute(f"describe {model.full}").fetchall()
    values = {
        name: AS_INTEGER[kind.split("(")[0]].format(name) for name, kind, *_ in columns if name != "dbt_updated_at"
    }
    key = model.config.get("unique_key", columns[0][0])
    weight = " + ".join(values[part] for part in ([key] if isinstance(key, str) else key))
    sums = [
        f"sum(coalesce({value} % 1000003, -1) * (({weight}) % 101 + 1)) as {name}_sum" for name, value in values.items()
    ]
    return f"select count(*) as row_count, {', '.join(sums)} from {model.name}"


def write_source(raw: Path, table: str, template: str, **values: Any) -> None:
    """Adds a file to a source. DuckDB writes it, so that its encodings do not favour incx."""
    (raw / table).mkdir(parents=True, exist_ok=True)
    path = raw / table / f"{values['first']:012}.parquet"
    duckdb.execute(
        f"copy ({render(LOADS, template, **values)}) to {quoted(path)} (compression zstd, compression_level 1)"
    )


def perform(step: str, job: dict[str, Any]) -> object:
    """Does one step, and gives its answer."""
    workload, raw = WORKLOADS[job["workload"]], Path(job["raw"])
    if step == "land":
        if workload.users and not (raw / "users").exists():
            write_source(raw, "users", "users", first=0, count=workload.users, **job["shape"])
        for first, count in job["files"]:
            write_source(raw, "loads", workload.load, first=first, count=count, **job["shape"], **workload.load_options)
        return None
    model = Model(workload, raw)
    if step == "checksum_query":
        return checksum_query(model)
    peer = PEERS[job["engine"]](model, workload.rewrite, Path(job["store"]))
    if step == "checksum":
        with peer.open() as db:
            return [int(value) for value in db.execute(job["sql"]).fetchall()[0]]
    duckdb.connect().execute("select 1").close()  # The library sets itself up off the clock.
    start = time.perf_counter()
    {"first_build": peer.first_build, "run": peer.run}[step]()
    return time.perf_counter() - start


if __name__ == "__main__":
    answer = perform(sys.argv[1], json.loads(sys.argv[2]))
    # DuckDB may have drawn a progress bar on the line before.
    print("\n" + json.dumps(answer))
