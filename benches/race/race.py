#!/usr/bin/env python3
"""Builds the same dbt models from the same files with incx, DuckDB and delta-rs, and compares times and results.

incx is timed as a whole process, and each peer from opening its database to closing it.
The exit code is 1 if the engines' tables differ.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any

from measure import add_shared_flags, file_sizes, positive, query_integers, run
from workloads import PROJECT, WORKLOADS

PEERS = Path(__file__).resolve().parent / "peers.py"


@dataclass
class Figures:
    """One engine's results. Times and peaks start with the first build's."""

    seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    first_bytes: int = 0
    last_bytes: int = 0
    checksum: list[int] = field(default_factory=list)


class Race:
    """One workload, in a scratch folder."""

    def __init__(self, name: str, flags: argparse.Namespace, scratch: Path) -> None:
        self.name, self.flags, self.scratch = name, flags, scratch
        self.workload = WORKLOADS[name]
        given = {key: getattr(flags, key) for key in asdict(self.workload.size) if getattr(flags, key)}
        self.size = replace(self.workload.size, **given)
        self.history, self.batch = self.size.days * self.size.rows, self.size.batch or self.size.rows
        engines = [engine for engine in self.workload.engines if engine in flags.engines]
        self.figures = {engine: Figures() for engine in engines}

    def ask_peers(self, step: str, **details: object) -> tuple[Any, int]:
        """A step's answer and its peak memory."""
        job = {"workload": self.name, "raw": str(self.scratch / "raw"), **details}
        finished = run([sys.executable, PEERS, step, json.dumps(job)])
        return json.loads(finished.output.splitlines()[-1]), finished.peak_bytes

    def land(self, start: int, end: int, file_rows: int) -> None:
        """Adds the rows with these numbers to the source."""
        shape = {"per_day": self.size.rows, "history": self.history, "seed": self.flags.seed}
        self.ask_peers("land", shape=shape, files=[(first, file_rows) for first in range(start, end, file_rows)])

    def build(self, engine: str, step: str) -> None:
        """Times a first build or a run."""
        store, figures = self.scratch / engine, self.figures[engine]
        store.mkdir(exist_ok=True)
        if engine == "incx":
            limit = ["--memory-limit", self.flags.memory_limit] if self.flags.memory_limit else []
            command = [self.flags.incx, "build", "--project-dir", PROJECT, "--lake", store, *limit]
            finished = run([*command, "--select", self.workload.model], {"RACE_RAW": str(self.scratch / "raw")})
            seconds, peak = finished.seconds, finished.peak_bytes
            if self.flags.verbose:
                print(finished.output, end="", file=sys.stderr)
        else:
            seconds, peak = self.ask_peers(step, engine=engine, store=str(store))
        figures.seconds.append(seconds)
        figures.peak_bytes.append(peak)
        figures.last_bytes = sum(file_sizes(store).values())
        figures.first_bytes = figures.first_bytes or figures.last_bytes

    def contest(self) -> None:
        """The engines take turns at each step, so that a drift in the machine's speed hits them all."""
        self.land(0, self.history, self.size.rows)
        for engine in self.figures:
            self.build(engine, "first_build")
        for first in range(self.history, self.history + self.size.runs * self.batch, self.batch):
            self.land(first, first + self.batch, self.batch)
            for engine in self.figures:
                self.build(engine, "run")
        sql, _ = self.ask_peers("checksum_query")
        for engine, figures in self.figures.items():
            store = self.scratch / engine
            if engine == "incx":
                figures.checksum = query_integers(self.flags.incx, store, sql)
            else:
                figures.checksum, _ = self.ask_peers("checksum", engine=engine, store=str(store), sql=sql)

    def report(self) -> bool:
        """Prints the figures, and says whether the engines agree."""
        print(f"{self.name}: {self.history:,} rows, then {self.size.runs} runs of {self.batch:,}")
        print(f"{'':13}{'first build':-^25} {'incremental run':-^41} {'disk MB':-^16}")
        titles = ("s", "x incx", "peak MB", "mean s", "x incx", "min s", "max s", "peak MB", "first", "a run")
        line = "{:13}{:>8}{:>8}{:>9} {:>8}{:>8}{:>8}{:>8}{:>9} {:>8}{:>8}"
        print(line.format("engine", *titles))
        ours = self.figures.get("incx")
        for engine, figures in self.figures.items():
            first, *runs = figures.seconds
            cells = [
                f"{first:.2f}",
                f"{first / ours.seconds[0]:.2f}" if ours else "",
                f"{figures.peak_bytes[0] / 1e6:.0f}",
                f"{mean(runs):.3f}",  # Not the median: upkeep counts, whichever run does it.
                f"{mean(runs) / mean(ours.seconds[1:]):.2f}" if ours else "",
                f"{min(runs):.3f}",
                f"{max(runs):.3f}",
                f"{max(figures.peak_bytes[1:]) / 1e6:.0f}",
                f"{figures.first_bytes / 1e6:.0f}",
                f"{(figures.last_bytes - figures.first_bytes) / len(runs) / 1e6:.1f}",
            ]
            print(line.format(engine, *cells))
        checksums = {tuple(figures.checksum) for figures in self.figures.values()}
        if len(checksums) > 1:
            print("THE TABLES DIFFER:", *(f"{name}: {got.checksum}" for name, got in self.figures.items()), sep="\n")
            return False
        verdict = "the checksums agree" if len(self.figures) > 1 else "one engine, so nothing was compared"
        print(f"{checksums.pop()[0]:,} rows; {verdict}\n", flush=True)
        return True


def parse_flags() -> argparse.Namespace:
    """The command line."""
    engines = WORKLOADS["events"].engines
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=[*WORKLOADS, "all"], metavar="WORKLOAD", help="%(choices)s")
    parser.add_argument("--days", type=positive, help="days of history; each workload has its own default sizes")
    parser.add_argument("--rows", type=positive, help="rows in a day of history")
    parser.add_argument("--runs", type=positive, help="incremental runs")
    parser.add_argument("--batch", type=positive, help="rows that arrive before each run")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=engines, help=",".join(engines))
    parser.add_argument("--verbose", action="store_true", help="show what incx prints")
    add_shared_flags(parser)
    flags = parser.parse_args()
    if "all" in flags.workloads:
        flags.workloads = list(WORKLOADS)
    if unknown := set(flags.engines) - set(engines):
        parser.error(f"unknown engine {unknown.pop()}; choose from {','.join(engines)}")
    for name in flags.workloads:
        if not set(flags.engines) & set(WORKLOADS[name].engines):
            parser.error(f"{name} runs only on {','.join(WORKLOADS[name].engines)}")
    return flags


def main() -> int:
    """Races each workload in turn."""
    flags, results, agreed = parse_flags(), {}, True
    for name in flags.workloads:
        with tempfile.TemporaryDirectory(prefix="incx-race-", dir=flags.dir) as scratch:
            race = Race(name, flags, Path(scratch).resolve())
            race.contest()
        agreed &= race.report()
        results[name] = asdict(race.size) | {engine: asdict(figures) for engine, figures in race.figures.items()}
        if flags.json:
            flags.json.write_text(json.dumps(results, indent=2) + "\n")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
