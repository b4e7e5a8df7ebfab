#!/usr/bin/env python3
"""Each of the shop's models against its own rebuild, when a share of every source has changed.

The exit code is 1 if a model takes over 1.15 times its rebuild, and 50 ms.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb

from pipeline import PROJECTS, build_incx, land
from race.measure import add_shared_flags, positive

LATER = "updated_at + interval 9 year as updated_at"
# What is sent again in place of some columns, and the column that is in order of time.
SOURCES = {
    "orders": (f"'returned' as status, {LATER}", "order_id"),
    "customers": (f"'lapsed' as segment, {LATER}", "customer_id"),
    "products": (f"'moved' as category, {LATER}", "product_id"),
    "order_items": ("line_number + 10 as line_number", "order_id"),
    "payments": ("-payment_id as payment_id", "payment_id"),
    "events": ("-event_id - 1 as event_id, occurred_at + interval 1 second as occurred_at", "event_id"),
}


def change(raw: Path, percent: float, is_recent: bool) -> None:
    with duckdb.connect() as db:
        for name, (values, key) in SOURCES.items():
            rows, target = f"'{raw / name}/0*.parquet'", raw / name / "change.parquet"
            recent = f"{key} > (select max({key}) from {rows}) * {1 - percent / 100}"
            chosen = recent if is_recent else f"hash({key}) % 100000 < {percent * 1000}"
            first = f"qualify row_number() over (partition by {key}) = 1" if LATER in values else ""
            db.execute(f"copy (select * replace ({values}) from {rows} where {chosen} {first}) to '{target}'")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=positive, default=100)
    parser.add_argument("--orders", type=positive, default=10_000, help="a day")
    parser.add_argument("--percents", type=float, nargs="+", default=[0.1, 1, 10, 50])
    add_shared_flags(parser)
    flags, is_within = parser.parse_args(), True
    marts = sorted(path.stem for path in PROJECTS.glob("shop/project/models/marts/*.sql"))
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        raw, project = Path(scratch, "raw"), shutil.copytree(PROJECTS / "shop/project", Path(scratch, "project"))
        command, lake = [flags.incx, "run", "--project-dir", project, "--threads", 1], project / "lake"
        land(PROJECTS / "shop", raw, range(flags.days), flags.orders, flags.seed)
        build_incx(command, project, {"RAW": str(raw)})
        built = lake.rename(Path(scratch, "built"))
        for percent, is_recent in [(percent, is_recent) for percent in flags.percents for is_recent in (True, False)]:
            change(raw, percent, is_recent)
            times = []
            for more in ([], ["--full-refresh"]):
                shutil.copytree(built, lake)
                times.append(build_incx([*command, *more], project, {"RAW": str(raw)}))
                shutil.rmtree(lake)
            chosen, rebuilt = times
            over = [name for name in marts if chosen[name] > 1.15 * rebuilt[name] + 0.05]
            where, share = "recent" if is_recent else "everywhere", chosen["total"] / rebuilt["total"]
            print(f"{percent}% {where}: {chosen['total']:.2f} s, {share:.2f} of a rebuild", flush=True)
            print("   ", *(f"{name} {chosen[name]:.2f}/{rebuilt[name]:.2f}{'!' * (name in over)}" for name in marts))
            is_within &= not over
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.exit(main())
