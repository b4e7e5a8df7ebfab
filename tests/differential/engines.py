"""Runs SQL on DuckDB and on the incx binary, and gives their rows in one form."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from threading import Timer
from typing import Literal, NamedTuple

import duckdb
from dice import Dice

Row = tuple[str | None, ...]

SWITCHES = [
    "pruning",
    "skip_unchanged",
    "skip_stored_inputs",
    "skip_current",
    "maintenance",
    "source_cache",
    "key_index",
    "hash_latest",
    "join_order",
    "known_tests",
    "notices",
    "compaction",
    "delta_log",
]
SIZES = {"file_rows": [3, 8, 64], "row_group_rows": [1, 2, 3], "index_rows": [1], "memory_limit": [1, 2000]}
MOST_ROWS = 1000
DUCKDB_SECONDS = 5
INCX_SECONDS = 300
CRASH = re.compile(r"panicked|internal error|a fault in incx|overflowed its stack|timed out|killed by", re.IGNORECASE)
END_OF_ROWS = "end_of_rows"
CSV_FIELD = re.compile(r',(?:"((?:[^"]|"")*)"|([^,]*))')


class Outcome(NamedTuple):
    """How a case went. Only `differs` and `crashed` are failures."""

    verdict: Literal["same", "skipped", "refused", "differs", "crashed"]
    detail: str = ""

    @staticmethod
    def of_error(message: str) -> "Outcome":
        return Outcome("crashed" if CRASH.search(message) else "refused", message.strip())


def tuning(dice: Dice) -> str:
    sizes = [f"{name}={dice.one(name, sizes)}" for name, sizes in SIZES.items() if dice.chance(f"small_{name}", 0.5)]
    # No table here is large enough to be maintained by cost.
    switches = [name for name in SWITCHES if dice.chance(name, 0.15)] + ["cost_choice"] * dice.chance("no_cost", 0.9)
    return ",".join(sizes + [f"{name}=off" for name in switches])


def canonical(text: str | None, type_: str) -> str | None:
    """One spelling for each value of a DuckDB type."""
    if text is None or type_ == "VARCHAR":
        return text
    try:
        if type_ in ("DOUBLE", "FLOAT"):
            # The last digits and the sign of zero are left out. The factor keeps round numbers off a rounding's edge.
            return f"{round(float(text) * 1.00000000003, 11) + 0.0:.9g}"
        if type_.endswith(("INT", "INTEGER")) or type_.startswith("DECIMAL"):
            return f"{Decimal(text):f}".rstrip("0").rstrip(".") if "." in text else text
        return str(datetime.fromisoformat(text)) if type_ == "TIMESTAMP" else text.lower()
    except (ValueError, ArithmeticError):
        return text


@dataclass
class Answer:
    types: list[str]
    rows: list[Row]

    def difference(self, rows: list[Row], is_ordered: bool = False) -> str:
        """Empty if `rows` are the same."""
        ours, theirs = ([tuple(map(canonical, row, self.types)) for row in side] for side in (self.rows, rows))
        lost, stray = (
            list((Counter(ours) - Counter(theirs)).elements()),
            list((Counter(theirs) - Counter(ours)).elements()),
        )
        if lost or stray:
            return f"of DuckDB's {len(ours)} rows, incx lacks {lost[:6]} and adds {stray[:6]}"
        return f"DuckDB's order is {ours[:12]}, and incx's {theirs[:12]}" if is_ordered and ours != theirs else ""


class NoAnswerError(Exception):
    """DuckDB failed, or its answer is too large to be worth comparing."""


class DuckDb:
    def __init__(self, is_optimized: bool = True) -> None:
        self.connection = duckdb.connect(config={"threads": 1, "memory_limit": "500MB", "temp_directory": ""})
        if not is_optimized:
            self.connection.execute("pragma disable_optimizer")

    def run(self, sql: str) -> Answer:
        timer = Timer(DUCKDB_SECONDS, self.connection.interrupt)
        timer.start()
        try:
            rows = self.connection.execute(sql).fetchmany(MOST_ROWS + 1)
        except duckdb.Error as error:
            raise NoAnswerError(f"DuckDB: {error}") from error
        finally:
            timer.cancel()
        if len(rows) > MOST_ROWS:
            raise NoAnswerError("too many rows")
        types = [str(column[1]) for column in self.connection.description or []]
        return Answer(types, [tuple(None if value is None else str(value) for value in row) for row in rows])


def csv_row(line: str) -> Row:
    """Python's reader would take NULL for empty text. No generated value has a line break."""
    fields = CSV_FIELD.finditer("," + line)
    return tuple(field[2] or None if field[1] is None else field[1].replace('""', '"') for field in fields)


@dataclass
class Incx:
    """The binary, and a project's folder with a lake of its own."""

    binary: str
    folder: Path
    # How often a build has maintained a table.
    maintained: int = 0

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def run(self, arguments: list[str], env: Mapping[str, str], script: str = "") -> tuple[str, str]:
        """The output, and what went wrong if anything did."""
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("INCX_", "DBT_"))}
        try:
            done = subprocess.run(
                [self.binary, "--quiet", *arguments],
                cwd=self.folder,
                env={**clean, "NO_COLOR": "1", "RUST_BACKTRACE": "0", **env},
                input=script,
                capture_output=True,
                text=True,
                timeout=INCX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return "", "timed out"
        if done.returncode < 0:
            return done.stdout, f"killed by signal {-done.returncode}: {done.stderr}"
        return done.stdout, (done.stderr or done.stdout) if done.returncode else ""

    def kill_during(self, arguments: list[str], env: Mapping[str, str], commits: int) -> None:
        """Kills a build as soon as it has written a file after this many commits, unless it ends first."""

        def count(pattern: str) -> int:
            return sum(1 for _ in (self.folder / "lake").glob(f"*/*/*/{pattern}"))

        last = count("_incx/log/*") + commits
        quiet = subprocess.DEVNULL
        with subprocess.Popen([self.binary, *arguments], cwd=self.folder, env=env, stdout=quiet, stderr=quiet) as build:
            while build.poll() is None and count("_incx/log/*") < last:
                pass
            files = count("data/*")
            while build.poll() is None and count("data/*") == files:
                pass
            build.kill()

    def execute(self, statements: list[str], tuning: str) -> str:
        """Gives the error, if there is one."""
        return self.run(["query"], {"INCX_TUNING": tuning}, ";\n".join(statements))[1] if statements else ""

    def query(self, queries: list[str], tuning: str) -> list[list[Row] | Outcome]:
        """Each query's rows or error. One process runs them all, but for a new one after each error."""
        results: list[list[Row] | Outcome] = []
        while len(results) < len(queries):
            script = "".join(f"{sql};\nselect 1 as {END_OF_ROWS};\n" for sql in queries[len(results) :])
            output, error = self.run(["query", "--format", "csv"], {"INCX_TUNING": tuning}, script)
            for text in output.split(f"{END_OF_ROWS}\n1\n")[:-1]:
                results.append([csv_row(line) for line in text.splitlines()[1:]])
            if len(results) < len(queries):
                results.append(Outcome.of_error(error))
        return results


@contextmanager
def project(binary: str) -> Iterator[Incx]:
    # Commits are synced, which costs nothing in memory.
    memory = Path("/dev/shm")
    with tempfile.TemporaryDirectory(dir=memory if os.access(memory, os.W_OK) else None) as folder:
        incx = Incx(binary, Path(folder))
        profile = "p: {target: t, outputs: {t: {type: duckdb, database: db, schema: main}}}"
        incx.write({"dbt_project.yml": "name: p\nprofile: p\n", "profiles.yml": profile})
        yield incx
