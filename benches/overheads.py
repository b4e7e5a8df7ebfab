#!/usr/bin/env python3
"""What data tests, `--atomic`, the notices and the Delta log each add to an `events` run.

Each has its own table, a clone of one first build, and all take the same loads in turn.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from race.measure import add_shared_flags, positive, run

MODEL = """{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='event_id',
    cluster_by=['event_date']) }}
select *, event_timestamp::date as event_date from read_parquet('raw/*.parquet')
{% if is_incremental() %} where event_date >= (select max(event_date) from {{ this }}) - interval '3 days' {% endif %}
"""
TESTS = "models: [{name: events, columns: [{name: event_id, data_tests: [unique, not_null]}]}]"
# The command and the switches of each.
VARIANTS = {
    "default": ("run", ""),
    "tests": ("build", ""),
    "atomic_tests": ("build --atomic", ""),
    "no_notices": ("run", "notices=off"),
    "no_delta_log": ("run", "delta_log=off"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=positive, default=100)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="a day")
    parser.add_argument("--runs", type=positive, default=15)
    parser.add_argument("--keys", choices=["integer", "uuid"], default="integer")
    add_shared_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        root = Path(scratch)
        (root / "models").mkdir()
        (root / "models" / "events.sql").write_text(MODEL)
        (root / "models" / "tests.yml").write_text(TESTS)
        (root / "dbt_project.yml").write_text("name: bench\nprofile: bench\n")
        outputs = ", ".join(f"{name}: {{type: incx, schema: {name}}}" for name in VARIANTS)
        (root / "profiles.yml").write_text(f"bench: {{target: default, outputs: {{{outputs}}}}}\n")
        incx = [flags.incx, "--project-dir", root]
        generate = [*incx, "generate", root / "raw", "--rows", flags.rows, "--keys", flags.keys]
        run([*generate, "--days", flags.days])
        run([*incx, "run"])
        for name in list(VARIANTS)[1:]:
            run([*incx, "clone", "--from-target", "default", "--target", name])
        seconds: dict[str, list[float]] = {name: [] for name in VARIANTS}
        for at in range(flags.runs):
            run([*generate, "--first-day", flags.days + at])
            # Whoever goes first describes the new file for the others, so they take turns.
            turn = at % len(VARIANTS)
            for name in [*VARIANTS][turn:] + [*VARIANTS][:turn]:
                command, switches = VARIANTS[name]
                env = {"INCX_TUNING": switches} if switches else None
                seconds[name].append(run([*incx, *command.split(), "--target", name], env).seconds)
    for name, times in seconds.items():
        ratio = median(own / base for own, base in zip(times, seconds["default"], strict=True))
        print(f"{name:13} {median(times):.3f} s, {ratio:.3f} of the default")


if __name__ == "__main__":
    main()
