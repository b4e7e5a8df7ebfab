"""Random histories of a dbt project: a few builds, with edits of its data, SQL, variables and tuning between them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import engines
from dice import Dice, Trace
from expressions import Scope, expression
from models import Model, Test, Years, generic_test, model, properties
from queries import query
from tables import Column, Kind, Relation, Table, literal, table

YEARS = [Years("2024-01-01", "2026-01-01"), Years("2025-01-01", "2026-01-01"), Years("2024-01-01", "2025-01-01")]
MISHAPS = {"none": 6, "kill": 2, "lost_state": 1, "parents_only": 1, "upkeep": 1, "held_back": 2}
VARIABLE = re.compile(r"\{\{ (?:env_)?var\('(\w+)'\) \}\}")


@dataclass
class Build:
    # What changes the sources first.
    statements: list[str]
    # Each model's SQL, with its Jinja.
    sql: dict[str, str]
    tests: list[Test]
    files: dict[str, str]
    # Values for both `var` and `env_var`.
    variables: dict[str, str]
    tuning: str
    is_full_refresh: bool
    years: Years
    # What happens between the sources' changes and the build, and a number to go with it.
    mishap: tuple[str, int] = ("none", 0)
    is_atomic: bool = False

    def render(self, sql: str, this: str = "", is_incremental: bool = False) -> str:
        sql = re.sub(r"\{% if is_incremental\(\) %\}(.*?)\{% endif %\}", r"\1" if is_incremental else "", sql)
        sql = re.sub(r"\{\{ (?:ref\(|source\('raw', )'(\w+)'\) \}\}", r"\1", sql).replace("{{ this }}", this)
        return VARIABLE.sub(lambda match: self.variables[match[1]], sql)

    def arguments(self) -> list[str]:
        arguments = ["build", *(["--full-refresh"] if self.is_full_refresh else []), *["--atomic"] * self.is_atomic]
        if any("microbatch" in text for text in self.files.values()):
            arguments += ["--event-time-start", self.years.start, "--event-time-end", self.years.end]
        values = {name: value for name, value in self.variables.items() if name.islower()}
        return arguments + (["--vars", json.dumps(values)] if values else [])

    def env(self) -> dict[str, str]:
        return {"INCX_TUNING": self.tuning} | {name: value for name, value in self.variables.items() if name.isupper()}


@dataclass
class History:
    models: list[Model]
    # The sources that are folders of Parquet files. The others are tables in the lake.
    external: list[str]
    builds: list[Build] = field(default_factory=list)

    def __str__(self) -> str:
        lines: list[str] = []
        files: dict[str, str] = {}
        for build in self.builds:
            lines += [f"{sql};" for sql in build.statements]
            lines += [f"-- {path}\n{text}" for path, text in build.files.items() if files.get(path) != text]
            lines += [f"-- first: {build.mishap}"] * (build.mishap[0] != "none")
            env = " ".join(f"{name}={value!r}" for name, value in build.env().items() if value)
            lines.append(f"$ {env} incx {' '.join(build.arguments())}\n")
            files = build.files
        return "\n".join(lines)


def constants(revision: str, used: dict[str, Kind]) -> Callable[[Dice, Kind], str]:
    """Makes a node's constants. Some are variables, which are noted in `used`, and some change with its revision."""

    def constant(dice: Dice, kind: Kind) -> str:
        match dice.weighted("constant", {"fixed": 3, "edited": 3, "var": 2, "env_var": 2}):
            case "fixed":
                return literal(dice, kind)
            case "edited":
                return literal(dice / revision, kind)
            case function:
                name = f"x_{kind}" if function == "var" else f"X_{kind.upper()}"
                used[name] = kind
                return f"{{{{ {function}('{name}') }}}}"

    return constant


def change(dice: Dice, changed: Table, load: int) -> list[str]:
    scope = Scope([], changed.columns)
    where = expression((dice / "where").with_budget(1), scope, "bool")
    match dice.weighted("statement", {"insert": 3, "update": 2, "delete": 2}):
        case "insert":
            return changed.insert(dice, load)
        case "update":
            column, type_ = dice.among("column", zip(changed.columns, changed.types, strict=True))
            return [f"update {changed.name} set {column} = {changed.value(dice / 'to', column, type_)} where {where}"]
        case _:
            return [f"delete from {changed.name} where {where}"]


def changes_data(step: Dice) -> bool:
    """Only a build whose data is as it was can skip work."""
    return step.chance("changes_data", 0.65)


def latest(steps: list[Dice], edit: str, odds: float) -> str:
    """The name of the last step that made this edit."""
    return next((step.name for step in reversed(steps) if step.chance(edit, odds)), "first")


def build(dice: Dice, steps: list[Dice], models: list[Model], sources: list[Relation]) -> Build:
    """The project as it is after these steps, but for its sources."""
    # Only a build whose SQL is as it was can maintain a model.
    edits = [step for step in steps if not changes_data(step) or step.chance("edits_too", 0.35)]
    used: dict[str, Kind] = {}
    files: dict[str, str] = {}
    relations, sql = list(sources), {}

    def written(node: Dice, columns: list[Column]) -> str:
        constant = constants(latest(edits, f"edit_{node.name}", 0.2), used)
        scope = Scope(list(relations), constant=constant, subquery_odds=dice.one("subqueries", [0.05, 0.6]))
        text = node / latest(edits, f"rewrite_{node.name}", 0.06)
        return query(text.with_budget(node.one("budget", [1, 1, 2, 3])), scope, columns)

    generic: dict[str, list[Test]] = {}
    for node in models:
        sql[node.name] = node.sql(written(node.dice, node.columns))
        files |= node.file(sql[node.name])
        slots = node.dice.some("test", 2, 0.25)
        generic[node.name] = [generic_test(slot, f"{node.name}_{slot.name}", node, relations) for slot in slots]
        relations.append(node.relation)
    singular = [Test(slot.name, written(slot, [Column("id", "int")])) for slot in dice.some("test", 2, 0.4)]
    files |= {f"tests/{test.name}.sql": test.sql for test in singular}
    tests = [test for tests in generic.values() for test in tests]
    files |= {"models/tests.yml": properties(models, generic)} if tests else {}
    variables = {name: literal(dice / name / latest(edits, f"set_{name}", 0.4), kind) for name, kind in used.items()}
    tuning = engines.tuning(dice / "tuning" / latest(steps, "retune", 0.25))
    is_full_refresh = bool(steps) and steps[-1].chance("full_refresh", 0.06)
    years = steps[-1].one("years", YEARS) if steps else YEARS[0]
    return Build([], sql, tests + singular, files, variables, tuning, is_full_refresh, years)


def generate(seed: int, trace: Trace) -> History:
    dice = Dice(trace, f"history{seed}")
    # Where every table equals its query, a build may be repeated or broken off, and the next has one right result.
    only_queries = dice.chance("only_queries", 0.5)
    models = [model(slot, only_queries) for slot in dice.some("m", 5, 0.8)]
    steps = dice.some("step", 5 if only_queries else 3, 0.85)
    tables = [table(dice / f"t{number}", extreme_odds=0.03) for number in range(2)]
    sources = [Relation(f"{{{{ source('raw', '{t.name}') }}}}", t.columns) for t in tables]
    builds = [build(dice, steps[:count], models, sources) for count in range(len(steps) + 1)]
    texts = "".join(text for each in builds for text in each.files.values())
    tables = [t for t in tables if f"'{t.name}'" in texts]
    history = History(models, [t.name for t in tables if dice.chance(f"{t.name}/external", 0.3)])
    location = {"meta": {"external_location": "raw/{name}/*.parquet"}}
    listed = [{"name": t.name, **(location if t.name in history.external else {})} for t in tables]
    declared = {"models/sources.yml": json.dumps({"sources": [{"name": "raw", "schema": "main", "tables": listed}]})}
    scripts = [[sql for t in tables for sql in t.setup(dice / t.name)]]
    for step in steps:
        odds = 0.45 if changes_data(step) else 0
        slots = [(slot, t) for t in tables for slot in (step / t.name).some("change", 2, odds)]
        loads = [3 + 2 * int(step.name[-1]) + int(slot.name[-1]) for slot, _ in slots]
        scripts.append([sql for (slot, t), load in zip(slots, loads, strict=True) for sql in change(slot, t, load)])
    for number, (each, script) in enumerate(zip(builds, scripts, strict=True)):
        slot = dice / f"mishap{number}"
        mishap = (slot.weighted("kind", MISHAPS) if only_queries else "none", slot.one("when", range(len(models) + 1)))
        each = replace(each, mishap=mishap, is_atomic=slot.chance("atomic", 0.35))
        history.builds.append(replace(each, statements=script, files=declared | each.files))
    return history
