#!/usr/bin/env python3
"""The billion-row run: a first build of generated events, then daily runs, checked against the generator.

With integer keys, the history is read from Parquet files. With UUID keys or --shuffled, it is streamed from
generate_events() so that it is not stored twice, and the first build's time includes making the rows.
The exit code is 1 if the table is wrong.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean

from race.measure import add_shared_flags, file_sizes, positive, query_integers, run

MODEL = """
{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='event_id',
          cluster_by=['event_date']) }}

select *, cast(event_timestamp as date) as event_date
{% if is_incremental() %}
from read_parquet('raw/*.parquet')
where event_date >= (select max(event_date) from {{ this }}) - interval 3 day
{% else %}
from HISTORY
{% endif %}
"""

# The lookback reaches into four days' files.
DAYS_ON_DISK = 5

# Bytes that a row takes, rounded up. A shuffled first build spills its rows uncompressed.
STORED_BYTES = {"integer": 16, "uuid": 38}
INDEX_BYTES = {"integer": 0, "uuid": 12}
SPILLED_BYTES = {"integer": 125, "uuid": 170}
SPARE_BYTES = 500_000_000


@dataclass(frozen=True)
class Build:
    """What one `incx build` cost."""

    seconds: float
    peak_bytes: int
    written_bytes: int  # Every file that is new in the lake: data, deletion vectors, index and log.
    data_bytes: int  # The Parquet files among them.


class Bench:
    """A project, its source files and its lake, in a scratch folder."""

    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.flags, self.scratch, self.lake = flags, scratch, scratch / "lake"
        self.streams = flags.keys == "uuid" or flags.shuffled
        self.history_files = min(flags.days, DAYS_ON_DISK) if self.streams else flags.days

    def check_disk(self) -> None:
        """Exits unless the whole run should fit."""
        flags = self.flags
        per_day = STORED_BYTES[flags.keys] + INDEX_BYTES[flags.keys] + flags.shuffled * SPILLED_BYTES[flags.keys]
        source = STORED_BYTES[flags.keys] * (self.history_files + flags.runs)
        needed = SPARE_BYTES + flags.rows * (per_day * (flags.days + flags.runs) + source)
        free = shutil.disk_usage(self.scratch).free
        if needed > free:
            sys.exit(
                f"this needs about {needed / 1e9:.1f} GB, and {self.scratch.parent} has {free / 1e9:.1f} GB free;"
                " lower --days, or choose another --dir"
            )

    def generated(self, days: int, *, shuffled: bool = False) -> str:
        """The SQL for the first so many days."""
        order = ", 'shuffled'" if shuffled else ""
        return f"generate_events(0, {days}, {self.flags.rows}, {self.flags.seed}, '{self.flags.keys}'{order})"

    def write_project(self) -> None:
        """Makes a project with one model."""
        streamed = self.generated(self.flags.days, shuffled=self.flags.shuffled)
        files = {
            "dbt_project.yml": "name: billion\nprofile: billion\n",
            "profiles.yml": "billion: {target: dev, outputs: {dev: {type: incx, dialect: duckdb}}}\n",
            "models/events.sql": MODEL.replace("HISTORY", streamed if self.streams else "'raw/*.parquet'"),
        }
        (self.scratch / "models").mkdir()
        for name, text in files.items():
            (self.scratch / name).write_text(text)

    def land(self, first_day: int, days: int) -> float:
        """Adds days to the source, and gives the seconds that it took."""
        flags = self.flags
        command = [flags.incx, "generate", self.scratch / "raw", "--first-day", first_day, "--days", days]
        return run([*command, "--rows", flags.rows, "--seed", flags.seed, "--keys", flags.keys]).seconds

    def source_bytes(self) -> int:
        """The size of the source's files."""
        return sum(file_sizes(self.scratch / "raw").values())

    def build(self, label: str) -> Build:
        """Runs `incx build` once. It spills to the disk that was checked."""
        before = file_sizes(self.lake)
        limit = ["--memory-limit", self.flags.memory_limit] if self.flags.memory_limit else []
        command = [self.flags.incx, "build", "--project-dir", self.scratch, "--lake", self.lake, *limit]
        finished = run(command, {"TMPDIR": str(self.scratch)})
        new = {path: size for path, size in file_sizes(self.lake).items() if path not in before}
        data = sum(size for path, size in new.items() if path.suffix == ".parquet")
        build = Build(finished.seconds, finished.peak_bytes, sum(new.values()), data)
        memory, written = build.peak_bytes / 1e6, build.written_bytes / 1e6
        print(f"{label:12}{build.seconds:9.3f} s{memory:7.0f} MB peak{written:11.3f} MB written", flush=True)
        return build

    def checksum(self, rows: str, date: str) -> list[int]:
        """Sums each column, weighted by the key so that a value in the wrong row shows."""
        key = "event_id" if self.flags.keys == "integer" else "(ascii(event_id) * 31 + ascii(right(event_id, 1)))"
        values = [
            key,
            "user_id",
            "length(event_name) * 128 + ascii(event_name)",
            "length(event_properties) * 128 + ascii(right(event_properties, 2))",
            "epoch_us(event_timestamp)",
            "epoch_us(_loaded_at)",
            f"datediff('day', date '2000-01-01', {date})",
        ]
        sums = ", ".join(f"sum(({value}) % 100003 * ({key} % 101 + 1)) as s{at}" for at, value in enumerate(values))
        return query_integers(self.flags.incx, self.lake, f"select count(*) as n, {sums} from {rows}")


def measure(bench: Bench) -> bool:
    """Does the whole run, prints its figures, and says whether the table is right."""
    flags = bench.flags
    origin = ("shuffled, " if flags.shuffled else "") + ("streamed" if bench.streams else "from files")
    print(
        f"{flags.days * flags.rows:,} events with {flags.keys} keys, {origin}; then {flags.runs} runs of {flags.rows:,}"
    )
    seconds = bench.land(flags.days - bench.history_files, bench.history_files)
    print(f"generated {bench.history_files} days of source files in {seconds:.1f} s", flush=True)
    history_bytes = bench.source_bytes()
    first, runs = bench.build("first build"), []
    for number in range(flags.runs):
        bench.land(flags.days + number, 1)
        runs.append(bench.build(f"run {number + 1}"))
    idle = bench.build("nothing new")

    times, written = [build.seconds for build in runs], mean(build.written_bytes for build in runs)
    # The source's files have the table's encodings, and their size does not depend on what the runs did.
    day_bytes = (bench.source_bytes() - history_bytes) / flags.runs
    data, table_bytes = mean(build.data_bytes for build in runs), sum(file_sizes(bench.lake).values())
    days = flags.days + flags.runs
    print(
        f"\nfirst build  {first.seconds:.1f} s, peak {first.peak_bytes / 1e6:.0f} MB",
        f"run          mean {mean(times):.3f} s, min {min(times):.3f} s, max {max(times):.3f} s,"
        f" peak {max(build.peak_bytes for build in runs) / 1e6:.0f} MB",
        f"written      {written / 1e6:.1f} MB a run, {data / 1e6:.1f} MB of it data:"
        f" {written / day_bytes:.2f} times the new rows' source file",
        f"nothing new  {idle.seconds:.3f} s, peak {idle.peak_bytes / 1e6:.0f} MB, {idle.data_bytes} bytes of data",
        f"table        {table_bytes / 1e9:.2f} GB, {table_bytes / (days * flags.rows):.1f} bytes a row",
        sep="\n",
        flush=True,
    )

    stored = bench.checksum("events", "event_date")
    expected = bench.checksum(bench.generated(days), "cast(event_timestamp as date)")
    is_right = stored == expected
    verdict = f"agrees with the generator on {stored[0]:,} rows" if is_right else f"IS {stored}, NOT {expected}"
    print(f"checksum     {verdict}")
    if flags.json:
        builds = {"first": asdict(first), "runs": [asdict(build) for build in runs], "nothing_new": asdict(idle)}
        totals = {"new_rows_bytes": day_bytes, "table_bytes": table_bytes, "is_right": is_right}
        flags.json.write_text(json.dumps(builds | totals, indent=2) + "\n")
    return is_right


def main() -> int:
    """Runs in a scratch folder that is removed afterwards."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=positive, default=1000, help="days of history; default: %(default)s")
    parser.add_argument("--rows", type=positive, default=1_000_000, help="rows in a day; default: %(default)s")
    parser.add_argument("--runs", type=positive, default=20, help="runs, each of one new day; default: %(default)s")
    parser.add_argument("--keys", choices=STORED_BYTES, default="integer")
    parser.add_argument("--shuffled", action="store_true", help="mix all dates in the first build's input")
    add_shared_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="incx-billion-", dir=flags.dir) as scratch:
        bench = Bench(flags, Path(scratch).resolve())
        bench.check_disk()
        bench.write_project()
        return 0 if measure(bench) else 1


if __name__ == "__main__":
    sys.exit(main())
