#!/usr/bin/env python3
"""Builds a whole dbt project on incx and on DuckDB, first in full and then day by day.

DuckDB rebuilds each table and runs each test, as dbt-duckdb would, without dbt's own time. incx is timed as a whole
process. The exit code is 1 if any table differs at the end.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb
import jinja2

from race.measure import add_shared_flags, positive, run

PROJECTS = Path(__file__).with_suffix("")
Times = dict[str, float]


def land(home: Path, raw: Path, days: range, orders: int, seed: int) -> None:
    """One file for each source and day."""
    with duckdb.connect() as db:
        db.execute(f"set variable seed = {seed}; set variable orders = {orders}; set variable day = 0")
        db.execute((home / "loads/base.sql").read_text())
        for day in days:
            db.execute(f"set variable day = {day}")
            for load in sorted(path for path in home.glob("loads/*.sql") if path.stem != "base"):
                (raw / load.stem).mkdir(parents=True, exist_ok=True)
                db.execute(f"copy ({load.read_text()}) to '{raw / load.stem}/{day:05}.parquet' (compression zstd)")


def peer_steps(home: Path, raw: Path, marts: list[str]) -> dict[str, str]:
    """DuckDB's statements, parents first."""
    statements, parents = {}, defaultdict[str, list[str]](list)
    for path in home.glob("project/models/*/*.sql"):

        def ref(parent: str, child: str = path.stem) -> str:
            parents[child].append(parent)
            return parent

        sql = jinja2.Template(path.read_text()).render(ref=ref, source=lambda _, name: f"'{raw / name}/*.parquet'")
        statements[path.stem] = f"create or replace {'table' if path.stem in marts else 'view'} {path.stem} as {sql}"
    order = TopologicalSorter({name: parents[name] for name in statements}).static_order()
    return {name: statements[name] for name in order} | {"tests": (home / "tests.sql").read_text()}


def build_peer(db: duckdb.DuckDBPyConnection, steps: dict[str, str]) -> Times:
    times = {}
    for name, sql in steps.items():
        start = time.perf_counter()
        db.execute(sql).fetchall()
        times[name] = time.perf_counter() - start
    return times | {"total": sum(times.values())}


def build_incx(command: list[object], project: Path, env: dict[str, str]) -> Times:
    times = defaultdict(float, total=run(command, env).seconds)
    for result in json.loads((project / "target/run_results.json").read_text())["results"]:
        kind, _, name = result["unique_id"].split(".")[:3]
        times["tests" if kind == "test" else name] += result["execution_time"]
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", default="shop", choices=["shop", "utility"])
    parser.add_argument("--days", type=positive, default=200, help="days of history")
    parser.add_argument("--orders", type=positive, default=15_000, help="a day, or the scale of other loads")
    parser.add_argument("--runs", type=positive, default=3, help="daily runs after the first build")
    parser.add_argument("--marts", default="table", help="the marts' materialization")
    add_shared_flags(parser)
    flags = parser.parse_args()
    home = PROJECTS / flags.project
    marts = [path.stem for path in home.glob("project/models/marts/*.sql")]
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch, duckdb.connect(f"{scratch}/peer.duckdb") as db:
        raw, project = Path(scratch, "raw"), shutil.copytree(home / "project", Path(scratch, "project"))
        env, steps = {"RAW": str(raw), "MARTS": flags.marts}, peer_steps(home, raw, marts)
        limit = ["--memory-limit", flags.memory_limit] if flags.memory_limit else []
        command = [flags.incx, "build", "--project-dir", project, "--threads", 1, *limit]
        builds = []
        for days in [range(flags.days), *(range(day, day + 1) for day in range(flags.days, flags.days + flags.runs))]:
            land(home, raw, days, flags.orders, flags.seed)
            builds.append((build_peer(db, steps), build_incx(command, project, env)))
        wrong, copy = [], Path(scratch, "copy.parquet")
        for name in marts:
            run([flags.incx, "export", "--project-dir", project, name, copy, "--overwrite"], env)
            both = f"(from {name} except all from '{copy}') union all (from '{copy}' except all from {name})"
            if db.sql(f"select 1 from ({both}) limit 1").fetchall():
                wrong.append(name)
    for title, some in (("First build", builds[:1]), ("Daily run", builds[1:])):
        print(f"{title:20}{'DuckDB':>10}{'incx':>10}")
        for step in [*(name for name in steps if name in marts), "tests", "total"]:
            theirs, ours = (statistics.mean(build[engine][step] for build in some) for engine in (0, 1))
            print(f"  {step:18}{theirs:10.2f}{ours:10.2f}{theirs / ours:8.2f}x")
    if flags.json:
        flags.json.write_text(json.dumps([{"duckdb": theirs, "incx": ours} for theirs, ours in builds]))
    if wrong:
        print("not DuckDB's rows:", *wrong)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
