"""What the TPC-H and TPC-DS benchmarks share: the engines, their tables, and the timing of a set of queries.

incx is timed as a whole process. The peers are timed inside this one, with their tables open.
"""

import argparse
import csv
import json
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

from race.measure import add_shared_flags, positive, run

ENGINES = ["incx", "duckdb-parquet", "duckdb"]
Rows = Sequence[Sequence[Any]]
Engine = Callable[[str], tuple[float, Rows]]


def parser(description: str | None, scale: float) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("queries", nargs="*", type=positive, help="numbers; default: all")
    flags.add_argument("--scale", type=float, default=scale)
    flags.add_argument("--runs", type=positive, default=2, help="the fastest counts")
    flags.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    flags.add_argument("--keep", type=Path, metavar="DIR", help="keep the tables here, and use those that are")
    add_shared_flags(flags)
    return flags


def load(benchmark: str, work: Path, flags: argparse.Namespace) -> dict[str, Engine]:
    """Each engine, with the generator's tables. Those are made once for a folder."""

    def incx(sql: str) -> tuple[float, Rows]:
        done = run([flags.incx, "query", "--lake", work / "lake", "--dialect", "duckdb", "--format", "csv", sql])
        return done.seconds, list(csv.reader(done.output.splitlines()))[1:]

    if not (work / "parquet").exists():
        generator = Path(sys.executable).with_name("tpcgen-cli")
        run([generator, benchmark, "parquet", "-s", flags.scale, "--output-dir", work / "parquet"])
    engines = {"incx": incx, "duckdb-parquet": peer(":memory:"), "duckdb": peer(work / "peer.duckdb")}
    for path in (work / "parquet").glob("*.parquet"):
        for name in flags.engines:
            kind = "view" if name == "duckdb-parquet" else "table"
            engines[name](f"create {kind} if not exists {path.stem} as select * from '{path}'")
    return {name: engines[name] for name in flags.engines}


def peer(database: Path | str) -> Engine:
    db = duckdb.connect(database)

    def engine(sql: str) -> tuple[float, Rows]:
        start = time.perf_counter()
        rows = db.execute(sql).fetchall()
        return time.perf_counter() - start, rows

    return engine


def agrees(ours: Rows, theirs: Rows) -> bool:
    """Exactly, but for the last digits of a float."""

    def same(text: str, value: object) -> bool:
        if isinstance(value, float) and text:
            return math.isclose(float(text), value, rel_tol=1e-9) or text.lower() == str(value)
        return text == ("" if value is None else str(value))

    return len(ours) == len(theirs) and all(all(map(same, a, b)) for a, b in zip(ours, theirs, strict=True))


def compare(engines: Mapping[str, Engine], queries: Mapping[int, str], flags: argparse.Namespace) -> bool:
    """Prints each query's times, and says whether every answer of incx's is DuckDB's."""
    times: dict[str, dict[int, float]] = {name: {} for name in engines}
    wrong = []
    print("query", *(f"{name:>15}" for name in engines))
    for number in flags.queries or queries:
        answers = {}
        for name, engine in engines.items():
            runs = [engine(queries[number]) for _ in range(flags.runs)]
            times[name][number], answers[name] = min(runs, key=lambda done: done[0])
        print(f"{number:5}", *(f"{own[number]:15.2f}" for own in times.values()), flush=True)
        ours = answers.pop("incx", None)
        if ours is not None and answers and not any(agrees(ours, theirs) for theirs in answers.values()):
            wrong.append(number)
    print("total", *(f"{sum(own.values()):15.2f}" for own in times.values()))
    for name in [name for name in times if name != "incx" and "incx" in times]:
        ratio, number = min((times[name][number] / seconds, number) for number, seconds in times["incx"].items())
        total = sum(times[name].values()) / sum(times["incx"].values())
        print(f"against {name}: {total:.2f}x in total, and at worst {ratio:.2f}x, on query {number}")
    if flags.json:
        flags.json.write_text(json.dumps(times))
    if wrong:
        print("not DuckDB's answer:", *wrong)
    return not wrong
