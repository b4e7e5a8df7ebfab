#!/usr/bin/env python3
"""A first copy of a Postgres table, beside DuckDB's Postgres extension, and then a run with a watermark.

It makes and drops the table `incx_bench` in the database that the PG* variables name, with `psql`. It needs
`pip install duckdb==1.5.5 duckdb-extension-postgres-scanner==1.5.5`.
"""

import argparse
import json
import sys
import sysconfig
import tempfile
from pathlib import Path
from statistics import median

from race.measure import Finished, add_shared_flags, positive, query_integers, run

TABLE = """create table incx_bench (id bigint, customer_id int, status text, email text, amount numeric(12, 2),
    is_gift boolean, ordered_on date, updated_at timestamptz)"""
ROWS = """insert into incx_bench select i, i * 7919 % 1000000, (array['new', 'paid', 'shipped', 'returned'])[i % 4 + 1],
    'user' || i * 7919 % 1000000 || '@example.com', i * 31 % 100000 / 100.0, i % 20 = 0,
    date '2025-01-01' + (i / 86400)::int, timestamptz '2025-01-01' + i * interval '1 second'
    from generate_series({}::bigint, {}) i"""
MODEL = """{{ config(materialized='incremental', unique_key='id') }} select * from app.public.incx_bench
{% if is_incremental() %} where updated_at > (select max(updated_at) from {{ this }}) {% endif %}"""
PROFILE = "bench: {target: t, outputs: {t: {type: duckdb, attach: [{path: '', type: postgres, alias: app}]}}}"
DUCKDB = """import duckdb, sys
with duckdb.connect(sys.argv[1]) as own:
    own.load_extension(sys.argv[2])
    own.sql("attach '' as app (type postgres); create or replace table copied as from app.public.incx_bench")
"""


def psql(sql: str) -> None:
    run(["psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--command", sql])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=positive, default=10_000_000)
    parser.add_argument("--runs", type=positive, default=3)
    add_shared_flags(parser)
    flags = parser.parse_args()
    [extension] = Path(sysconfig.get_path("purelib")).rglob("postgres_scanner.duckdb_extension")
    psql(TABLE)
    try:
        psql(f"{ROWS.format(1, flags.rows)}; create index on incx_bench (updated_at)")
        psql("vacuum analyze incx_bench")
        runs: dict[str, list[Finished]] = {"DuckDB": [], "incx": [], "incx, 1% more": []}
        with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
            root = Path(scratch)
            (root / "models").mkdir()
            (root / "models/copied.sql").write_text(MODEL)
            (root / "dbt_project.yml").write_text("name: bench\nprofile: bench\n")
            (root / "profiles.yml").write_text(PROFILE)
            limit = ["--memory-limit", flags.memory_limit] if flags.memory_limit else []
            build = [flags.incx, "build", "--project-dir", root, *limit]
            for at in range(flags.runs):
                runs["DuckDB"].append(run([sys.executable, "-c", DUCKDB, root / f"{at}.duckdb", extension]))
                runs["incx"].append(run([*build, "--full-refresh"]))
            last = flags.rows + flags.rows // 100
            psql(ROWS.format(flags.rows + 1, last))
            runs["incx, 1% more"].append(run(build))
            if query_integers(flags.incx, root / "lake", "select sum(id) from copied") != [last * (last + 1) // 2]:
                raise SystemExit("the copy has the wrong rows")
    finally:
        psql("drop table incx_bench")
    seconds = {name: median(one.seconds for one in done) for name, done in runs.items()}
    for name, done in runs.items():
        print(f"{name:14} {seconds[name]:6.2f} s, peak {max(one.peak_bytes for one in done) / 1e6:.0f} MB")
    print(f"DuckDB takes {seconds['DuckDB'] / seconds['incx']:.2f} times as long")
    if flags.json:
        flags.json.write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
