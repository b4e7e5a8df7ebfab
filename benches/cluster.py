#!/usr/bin/env python3
"""A first build on one executor and on two, each pinned to a core, beside one process on the same cores.

The scheduler and the caller share those cores. It needs Linux, and an incx that was built with `--features cluster`.
The exit code is 1 if any table differs from the first.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from race.measure import add_shared_flags, positive, query_integers, run

CONFIG = "{{ config(materialized='incremental', unique_key='event_id', cluster_by=['event_date']) }}\n"
EVENTS = "select *, cast(event_timestamp as date) as event_date from read_parquet('raw/*.parquet')"
MODELS = {
    "events": CONFIG + EVENTS,
    # Every row is shuffled by its key, and then again by its date.
    "deduplicated": CONFIG + EVENTS + " qualify row_number() over (partition by event_id order by event_timestamp) = 1",
}
CHECKSUM = "select count(*), sum(user_id), sum(user_id % 1000 * (event_date - date '2024-01-01')) from {}"
# Each arrangement's cores, and whether each of them has an executor.
ARRANGEMENTS = {
    "1 executor": (1, True),
    "2 executors": (2, True),
    "local, 1 core": (1, False),
    "local, 2 cores": (2, False),
}


def pinned(cores: Sequence[int], command: Sequence[object]) -> list[str]:
    """A command that can run on only these cores."""
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]


@contextmanager
def serving(command: Sequence[str], ready: str) -> Iterator[tuple[int, str]]:
    """A process whose log has matched a pattern: its id, and the pattern's group."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(ready, Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.05)
            yield process.pid, found[1]
        finally:
            process.terminate()


def peak_bytes(process: int) -> int:
    """The most memory that a running process has had."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def build(flags: argparse.Namespace, root: Path, model: str, count: int, *, remote: bool) -> tuple[float, int]:
    """Builds a model in a new lake. Gives the seconds, and the peak memory of the largest process."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    incx = [flags.incx, *(["--memory-limit", flags.memory_limit] if flags.memory_limit else [])]
    command = [*incx, "build", "--project-dir", root, "--select", model]
    shutil.rmtree(root / "lake", ignore_errors=True)
    if not remote:
        finished = run(pinned(cores[:count], command), {"TMPDIR": str(root)})
        return finished.seconds, finished.peak_bytes
    with ExitStack() as stack:
        scheduler = pinned(cores, [*incx, "cluster", "scheduler", "--port", 0])
        _, address = stack.enter_context(serving(scheduler, r"listening on (\S+)\n"))
        executor = [*incx, "cluster", "executor", "--scheduler", address, "--work-dir", root]
        executors = [stack.enter_context(serving(pinned([core], executor), "(joined)"))[0] for core in cores[:count]]
        finished = run(pinned(cores, [*command, "--cluster", address]))
        return finished.seconds, max(finished.peak_bytes, *map(peak_bytes, executors))


def measure(flags: argparse.Namespace, root: Path, model: str) -> dict[str, list[float]]:
    """Takes the arrangements in turn, and prints their medians."""
    seconds: dict[str, list[float]] = {name: [] for name in ARRANGEMENTS}
    notes, checksums = {}, set()
    for _ in range(flags.runs):
        for name, (count, remote) in ARRANGEMENTS.items():
            taken, peak = build(flags, root, model, count, remote=remote)
            seconds[name].append(taken)
            files = len(list((root / "lake").glob(f"*/*/{model}/data/*.parquet")))
            notes[name] = f"{peak / 1e6:6.0f} MB peak{files:6} files"
            checksums.add(tuple(query_integers(flags.incx, root / "lake", CHECKSUM.format(model))))
    print(model)
    for name, (count, _) in ARRANGEMENTS.items():
        taken = median(seconds[name])
        speed, rate = median(seconds["1 executor"]) / taken, flags.days * flags.rows / taken / count / 1e6
        print(f"  {name:15}{taken:8.2f} s{speed:6.2f}x{rate:6.2f}M rows/s a core{notes[name]}", flush=True)
    if len(checksums) > 1:
        sys.exit(f"the tables differ: {checksums}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; default: all")
    parser.add_argument("--days", type=positive, default=100)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="a day")
    parser.add_argument("--runs", type=positive, default=3)
    parser.add_argument("--keys", choices=["integer", "uuid"], default="integer")
    add_shared_flags(parser)
    flags = parser.parse_args()
    if unknown := set(flags.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        root = Path(scratch)
        (root / "models").mkdir()
        (root / "dbt_project.yml").write_text("name: bench\n")
        for name, sql in MODELS.items():
            (root / "models" / f"{name}.sql").write_text(sql)
        size = ["--days", flags.days, "--rows", flags.rows, "--keys", flags.keys, "--seed", flags.seed]
        run([flags.incx, "generate", root / "raw", *size])
        seconds = {model: measure(flags, root, model) for model in flags.models or MODELS}
    if flags.json:
        flags.json.write_text(json.dumps(seconds, indent=2))


if __name__ == "__main__":
    main()
