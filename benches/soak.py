#!/usr/bin/env python3
"""The soak: many small runs with late and updated rows, to show that run 1,000 costs what run 10 did.

Each run merges one hour's load. The table is compared, row for row, with one kept in Python. The exit code is 1 if
it is wrong.
"""

import argparse
import json
import random
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from statistics import mean, median

from race.measure import add_shared_flags, file_sizes, positive, run

MODEL = """
{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id', cluster_by=['created_at']) }}

select * from read_parquet('raw/*.parquet')
{% if is_incremental() %}
where loaded_at >= (select max(loaded_at) from {{ this }}) - interval '2 hours'
{% endif %}
qualify row_number() over (partition by id order by loaded_at desc) = 1
"""
FRESH = "{{ config(materialized='table', cluster_by=['created_at']) }} select * from {{ ref('orders') }} order by id"
HEADER = "id,customer,cents,status,created_at,loaded_at"
SCAN = "select sum(id), sum(customer), sum(cents), sum(length(status)), sum(second(created_at) + hour(loaded_at)) from "

START = datetime(2024, 1, 1)
UPDATED_SHARE = 0.1
MEAN_HOURS_LATE = 3
MEAN_HOURS_TO_UPDATE = 12
WARM_UP_RUNS = 10
SCANS = 15
TARGET = 1.2


class Orders:
    """The loads, and the table that they should give: each id's latest line of CSV."""

    def __init__(self, seed: int, rows: int) -> None:
        self.draw, self.rows = random.Random(seed), rows
        self.lines: list[str] = []

    def load(self, hour: int) -> list[str]:
        """New orders, some of them late; changes to recent ones; and one change to any order at all."""
        draw, loaded_at, known = self.draw, START + timedelta(hours=hour), len(self.lines)
        changes = int(self.rows * UPDATED_SHARE) if known else 0
        ages = (int(draw.expovariate(1 / (MEAN_HOURS_TO_UPDATE * self.rows))) for _ in range(changes))
        changed = {known - 1 - age for age in ages if age < known} | ({draw.randrange(known)} if known else set())
        for key in sorted(changed):
            _, customer, _, _, created_at, _ = self.lines[key].split(",")
            status = draw.choice(["paid", "shipped", "refunded"])
            self.lines[key] = f"{key},{customer},{draw.randrange(100_000)},{status},{created_at},{loaded_at}"
        for key in range(known, known + self.rows - len(changed)):
            late = loaded_at - timedelta(seconds=int(draw.expovariate(1 / (MEAN_HOURS_LATE * 3600))))
            self.lines.append(f"{key},{draw.randrange(1_000_000)},{draw.randrange(100_000)},new,{late},{loaded_at}")
        return [self.lines[key] for key in sorted(changed)] + self.lines[known:]


class Soak:
    """A project, its source files and its lake, in a scratch folder."""

    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.flags, self.scratch = flags, scratch
        for folder in ("models", "raw"):
            (scratch / folder).mkdir()
        (scratch / "dbt_project.yml").write_text("name: soak\n")
        (scratch / "models" / "orders.sql").write_text(MODEL)

    def incx(self, *words: object) -> tuple[float, str]:
        """A command's seconds and output."""
        limit = ["--memory-limit", self.flags.memory_limit] if self.flags.memory_limit else []
        place = ["--project-dir", self.scratch, "--lake", self.scratch / "lake"]
        done = run([self.flags.incx, *words, *place, *limit])
        return done.seconds, done.output

    def land(self, hour: int, lines: list[str]) -> None:
        """Adds a load to the source, and removes the one that is no longer to be kept."""
        (self.scratch / "load.csv").write_text("\n".join([HEADER, *lines, ""]))
        self.incx("query", "--output", self.scratch / f"raw/{hour:06}.parquet", "select * from read_csv('load.csv')")
        if hour >= self.flags.keep_loads:
            (self.scratch / f"raw/{hour - self.flags.keep_loads:06}.parquet").unlink()

    def scan_seconds(self) -> tuple[float, float]:
        """A full scan of the soaked table, and of the same rows built at once."""
        (self.scratch / "models" / "fresh.sql").write_text(FRESH)
        self.incx("build", "--select", "fresh")
        pairs = [[self.incx("query", SCAN + table)[0] for table in ("orders", "fresh")] for _ in range(SCANS)]
        return median(soaked for soaked, _ in pairs), median(fresh for _, fresh in pairs)


def compare(what: str, seconds: float, base: str, base_seconds: float) -> None:
    """Prints a ratio beside its target."""
    ratio = seconds / base_seconds
    verdict = "within" if ratio <= TARGET else "OVER"
    print(f"{what}: {seconds * 1e3:.1f} ms; {base}: {base_seconds * 1e3:.1f} ms; {ratio:.2f}x, {verdict} {TARGET}x")


def measure(soak: Soak) -> bool:
    """Prints the figures, and tells whether the table is right."""
    flags, seconds = soak.flags, []
    orders = Orders(flags.seed, flags.rows)
    for hour in range(flags.runs):
        soak.land(hour, orders.load(hour))
        seconds.append(soak.incx("build", "--retention", flags.retention)[0])
    span = flags.runs // 10
    early, late = mean(seconds[WARM_UP_RUNS : WARM_UP_RUNS + span]), mean(seconds[-span:])
    compare(f"last {span} runs", late, f"runs {WARM_UP_RUNS} to {WARM_UP_RUNS + span}", early)
    stored = file_sizes(soak.scratch / "lake")
    soaked, fresh = soak.scan_seconds()
    compare("full scan", soaked, "of a fresh table", fresh)
    print(f"lake: {len(stored)} files, {sum(stored.values()) / 1e6:.0f} MB")

    soak.incx("check")
    _, rows = soak.incx("query", "--format", "csv", "select * from orders order by id")
    is_right = rows.splitlines() == [HEADER, *orders.lines]
    print(f"{len(orders.lines):,} rows, {'equal to' if is_right else 'DIFFERENT FROM'} the reference")
    if flags.json:
        flags.json.write_text(json.dumps({"runs": seconds, "scan": soaked, "fresh_scan": fresh, "right": is_right}))
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=positive, default=1000)
    parser.add_argument("--rows", type=positive, default=2000, help="rows in each load")
    parser.add_argument("--keep-loads", type=positive, default=168, metavar="N", help="source files kept; a week's")
    parser.add_argument("--retention", default="7d", help="0s makes every run expire the one before it")
    add_shared_flags(parser)
    flags = parser.parse_args()
    if flags.runs < 2 * WARM_UP_RUNS:
        parser.error(f"--runs must be at least {2 * WARM_UP_RUNS}")
    with tempfile.TemporaryDirectory(prefix="incx-soak-", dir=flags.dir) as scratch:
        return 0 if measure(Soak(flags, Path(scratch).resolve())) else 1


if __name__ == "__main__":
    sys.exit(main())
