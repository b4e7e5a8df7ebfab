#!/usr/bin/env python3
"""A build after a 1% append to a Delta or an Iceberg source, against the same rows as plain files.

All three read the very same Parquet files, so the difference is the cost of their metadata. It needs the packages of
tests/sources/requirements.txt.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq  # type: ignore[import-not-found, import-untyped, unused-ignore]
from deltalake import DeltaTable, write_deltalake  # type: ignore[import-not-found, unused-ignore]
from pyiceberg.catalog.sql import SqlCatalog  # type: ignore[import-not-found, unused-ignore]

from race.measure import add_shared_flags, positive, query_integers, run

SOURCES = {
    "files": "read_parquet('../plain/*.parquet')",
    "delta": "delta_scan('../delta')",
    "iceberg": "iceberg_scan('../warehouse/bench/events')",
}
MODELS = {
    "table": """{{ config(materialized='table') }}
        select event_timestamp::date as day, event_name, count(*) as n from SOURCE group by all""",
    "incremental": """{{ config(materialized='incremental', unique_key='event_id', cluster_by=['day']) }}
        select *, event_timestamp::date as day from SOURCE
        {% if is_incremental() %} where day >= (select max(day) from {{ this }}) - 3 {% endif %}""",
}
TOTALS = 'select (select sum(n) from "table"), (select count(*) from incremental)'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=positive, default=100)
    parser.add_argument("--rows", type=positive, default=500_000, help="a day")
    parser.add_argument("--runs", type=positive, default=7)
    add_shared_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        root = Path(scratch)
        (root / "plain").mkdir()
        catalog = SqlCatalog("bench", uri=f"sqlite:///{root}/catalog.db", warehouse=f"file://{root}/warehouse")
        catalog.create_namespace("bench")

        def land(day: int) -> None:
            run([flags.incx, "generate", root / "new", "--rows", flags.rows, "--first-day", day])
            [made] = (root / "new").iterdir()
            rows = pq.read_table(made)
            made.unlink()
            write_deltalake(root / "delta", rows, mode="append")
            table = catalog.create_table_if_not_exists("bench.events", rows.schema)
            files = [Path(file.removeprefix("file://")) for file in DeltaTable(root / "delta").file_uris()]
            new = [file for file in files if not any((root / "plain").glob(f"*-{file.name}"))]
            for file in new:
                (root / "plain" / f"{day:04}-{file.name}").hardlink_to(file)
            table.add_files([str(file) for file in new], check_duplicate_files=False)

        for day in range(flags.days):
            land(day)
        for name, source in SOURCES.items():
            project = root / f"on_{name}"
            (project / "models").mkdir(parents=True)
            (project / "dbt_project.yml").write_text("name: bench\n")
            for model, sql in MODELS.items():
                (project / "models" / f"{model}.sql").write_text(sql.replace("SOURCE", source))
            print(f"{name:8} first build {run([flags.incx, 'build', '--project-dir', project]).seconds:.1f} s")
        seconds: dict[str, list[float]] = {f"{model} on {name}": [] for model in MODELS for name in SOURCES}
        for day in range(flags.days, flags.days + flags.runs):
            land(day)
            for case, times in seconds.items():
                model, _, name = case.split()
                times.append(run([flags.incx, "build", "--project-dir", root / f"on_{name}", "-s", model]).seconds)
        for name in SOURCES:
            if (
                query_integers(flags.incx, root / f"on_{name}/lake", TOTALS)
                != [(flags.days + flags.runs) * flags.rows] * 2
            ):
                raise SystemExit(f"the tables on {name} have the wrong rows")
    for case, times in seconds.items():
        ratio = median(times) / median(seconds[f"{case.split()[0]} on files"])
        print(f"{case:24} {median(times):.3f} s, {ratio:.2f} of plain files")
    if flags.json:
        flags.json.write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
