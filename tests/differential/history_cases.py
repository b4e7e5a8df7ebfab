"""Plays a history on both engines. After each build, every table and every test's count must be DuckDB's."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import engines
from engines import Answer, DuckDb, Incx, NoAnswerError, Outcome, Row
from histories import Build, History
from models import LOOKBACK, Model

SEEDS_PER_BATCH = 1
ROWS_PER_FILE = 4
# A test that fails would skip the models after it.
PROJECT = "name: p\nprofile: p\ndata_tests: {+severity: warn}\n"


@dataclass
class Expected:
    tables: dict[str, Answer]
    failures: dict[str, int]

    def agrees_with(self, other: "Expected") -> bool:
        differences = (answer.difference(other.tables[name].rows) for name, answer in self.tables.items())
        return self.failures == other.failures and not any(differences)


def built(duck: DuckDb, build: Build, model: Model, is_incremental: bool) -> Answer:
    sql = build.render(build.sql[model.name], model.name, is_incremental)
    for statement in model.reference(sql, is_incremental, build.years):
        duck.run(statement)
    return duck.run(model.contents())


def reference(duck: DuckDb, history: History) -> Iterator[Expected]:
    """Makes each build in DuckDB."""
    for number, build in enumerate(history.builds):
        for sql in build.statements:
            duck.run(sql)
        tables = {}
        for model in history.models:
            is_incremental = model.keeps_rows and number > 0 and (model.kind == "snapshot" or not build.is_full_refresh)
            tables[model.name] = built(duck, build, model, is_incremental)
            # Where a NULL watermark would keep a table empty for ever, incx departs from dbt and builds it afresh.
            if is_incremental and LOOKBACK in build.sql[model.name] and not tables[model.name].rows:
                tables[model.name] = built(duck, build, model, is_incremental=False)
        yield Expected(tables, {test.name: len(duck.run(build.render(test.sql)).rows) for test in build.tests})


def is_settled(history: History, number: int, expected: Expected) -> bool:
    """Whether DuckDB gives the same for this build without its optimizer."""
    builds = reference(DuckDb(is_optimized=False), history)
    try:
        return expected.agrees_with(next(each for count, each in enumerate(builds) if count == number))
    except NoAnswerError:
        return True


def land(duck: DuckDb, table: str, folder: Path, landed: dict[Path, list[Row]]) -> None:
    """Keeps a folder of Parquet files equal to DuckDB's table. Only the files whose rows changed are touched."""
    folder.mkdir(parents=True, exist_ok=True)
    # The first file stays when it is empty, since a source needs one.
    parts: dict[Path, list[Row]] = {folder / "0.parquet": []}
    for part, *row in duck.run(f"select rowid // {ROWS_PER_FILE}, * from {table}").rows:
        parts.setdefault(folder / f"{part}.parquet", []).append(tuple(row))
    for path in set(folder.iterdir()) - set(parts):
        path.unlink()
    for path, rows in parts.items():
        if not path.exists() or landed[path] != rows:
            duck.run(f"copy (from {table} where rowid // {ROWS_PER_FILE} = {path.stem}) to '{path}'")
    landed |= parts


def befall(incx: Incx, build: Build) -> None:
    kind, number = build.mishap
    if kind == "kill":
        incx.kill_during(build.arguments(), build.env(), number)
    elif kind == "lost_state":
        for path in sorted(incx.folder.glob("lake/*/*/*/data/state-*"))[number % 2 :: 2]:
            path.unlink()
    elif kind == "parents_only":
        incx.run([*build.arguments(), "--select", f"+m{number}"], build.env())
    elif kind == "held_back":
        # The versions that it stages get their numbers again, with other files.
        incx.write({"dbt_project.yml": PROJECT + "on-run-end: select no_such_column\n"})
        staged = replace(build, is_atomic=True, is_full_refresh=number % 2 == 0)
        incx.run(staged.arguments(), build.env())
        incx.write({"dbt_project.yml": PROJECT})
    elif kind == "upkeep":
        incx.run(["optimize"], build.env())
        incx.run(["vacuum", "--retention", "0s"], build.env())


def check(incx: Incx, history: History, build: Build, expected: Expected) -> Outcome | None:
    """Makes one build in incx, and says what is wrong with it."""
    in_lake = [sql for sql in build.statements if re.findall(r"\bt\d\b", sql)[0] not in history.external]
    if error := incx.execute(in_lake, build.tuning):
        return Outcome.of_error(error)
    incx.write(build.files)
    befall(incx, build)
    error = incx.run(build.arguments(), build.env())[1]
    artifact = incx.folder / "target/run_results.json"
    if engines.CRASH.search(error) or not artifact.exists():
        return Outcome("crashed", error)
    results = {result["unique_id"].split(".")[2]: result for result in json.loads(artifact.read_text())["results"]}
    incx.maintained += sum(" maintained:" in (result["message"] or "") for result in results.values())
    stored = [model for model in history.models if results.get(model.name, {}).get("status") == "success"]
    for model, rows in zip(stored, incx.query([model.contents() for model in stored], build.tuning), strict=True):
        if isinstance(rows, Outcome):
            return rows
        if difference := expected.tables[model.name].difference(rows):
            return Outcome("differs", f"{model.name} ({results[model.name]['message']}): {difference}")
    if error:
        failed = (result for result in results.values() if result["status"] in ("error", "partial success"))
        return Outcome.of_error(next((result["message"] for result in failed), error))
    for name, failures in expected.failures.items():
        verdict = (results[name]["status"], results[name]["failures"])
        if verdict != ("warn" if failures else "pass", failures):
            return Outcome("differs", f"{name} has {failures} failing rows in DuckDB, and incx says {verdict}")
    return None


def play(binary: str, history: History) -> Outcome:
    duck = DuckDb()
    landed: dict[Path, list[Row]] = {}
    with engines.project(binary) as incx:
        incx.write({"dbt_project.yml": PROJECT})
        try:
            for number, expected in enumerate(reference(duck, history)):
                for table in history.external:
                    land(duck, table, incx.folder / "raw" / table, landed)
                if outcome := check(incx, history, history.builds[number], expected):
                    if outcome.verdict != "differs":
                        return outcome
                    if not is_settled(history, number, expected):
                        return Outcome("skipped", "DuckDB disagrees with itself")
                    return Outcome("differs", f"after build {number + 1}, {outcome.detail}")
        except NoAnswerError as error:
            return Outcome("skipped", str(error))
    return Outcome("same", "with a table maintained" if incx.maintained else "with no table maintained")


def compare(binary: str, histories: list[History]) -> list[Outcome]:
    return [play(binary, history) for history in histories]
