#!/usr/bin/env python3
"""Times `create table ... as` for each query of a file, on incx and on DuckDB, each from its own stored table.

incx is timed as a whole process, and DuckDB inside this one. With --check, the exit code is 1 if their rows differ.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from race.measure import add_shared_flags, positive, run

SHAPES = Path(__file__).with_suffix("")
# SQL lets these columns break ties either way.
OPEN_COLUMNS = {"ntile": "a", "min_by_and_mode": "c"}


def load(work: Path, rows: int, incx: list[object]) -> duckdb.DuckDBPyConnection:
    """Each engine's table `t`, made once for a folder."""
    is_new, db = not (work / "lake").exists(), duckdb.connect(work / "peer.duckdb")
    db.execute("set timezone = 'UTC'")
    if is_new:
        db.execute(f"create table t as {(SHAPES / 'table.sql').read_text().format(rows=rows)}")
        db.execute(f"copy t to '{work}/t.parquet'")
        run([*incx, f"create table t as select * from '{work}/t.parquet'"])
        (work / "t.parquet").unlink()
    return db


def digest(db: duckdb.DuckDBPyConnection, table: str, name: str) -> object:
    """Equal for tables with the same rows, but for a float's last digits."""
    columns = [column[:2] for column in db.sql("describe result").fetchall() if column[0] != OPEN_COLUMNS.get(name)]
    values = [f'"{column}"::{kind}' for column, kind in columns]
    # The factor keeps round numbers off a rounding's edge.
    values = [
        f"round({value} * 1.0000003, 3) + 0.0" if value.endswith("DOUBLE") else value.replace("DOUBLE[]", "FLOAT[]")
        for value in values
    ]
    return db.sql(f"select count(*), sum(hash({', '.join(values)})) from {table}").fetchall()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these shapes")
    parser.add_argument("--file", type=Path, default=SHAPES / "common.sql")
    parser.add_argument("--rows", type=positive, default=10_000_000)
    parser.add_argument("--check", action="store_true", help="also compare the two results")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the tables here, and use those that are")
    add_shared_flags(parser)
    flags = parser.parse_args()
    shapes = dict(re.findall(r"-- name: (\w+)\n(.*?);\n", flags.file.read_text(), re.DOTALL))
    ratios, wrong = {}, []
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        work = (flags.keep or Path(scratch)).resolve()
        lake, limit = ["--lake", work / "lake"], ["--memory-limit", flags.memory_limit] if flags.memory_limit else []
        incx = [flags.incx, "query", *lake, *limit, "--dialect", "duckdb"]
        db = load(work, flags.rows, incx)
        for name in [name for name in shapes if name in flags.names or not flags.names]:
            sql, start = f"create or replace table result as {shapes[name]}", time.perf_counter()
            db.execute(sql)
            theirs, ours = time.perf_counter() - start, run([*incx, sql]).seconds
            ratios[name] = theirs / ours
            print(f"{name:24} DuckDB {theirs:6.2f}  incx {ours:6.2f}  {ratios[name]:5.2f}x", flush=True)
            if flags.check:
                run([flags.incx, "export", *lake, "result", work / "result.parquet", "--overwrite"])
                if digest(db, "result", name) != digest(db, f"'{work}/result.parquet'", name):
                    wrong.append(name)
        db.close()
    if flags.json:
        flags.json.write_text(json.dumps(ratios))
    print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x, worst {min(ratios.values()):.2f}x")
    if wrong:
        print("not DuckDB's rows:", *wrong)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
