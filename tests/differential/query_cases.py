"""Compares queries. Neighbouring seeds share their tables, so that one process of incx can run them all."""

import re
from dataclasses import dataclass

import engines
from dice import Dice, Trace
from engines import Answer, DuckDb, NoAnswerError, Outcome
from expressions import Scope
from queries import by_position, query
from tables import Relation, signature, table

SEEDS_PER_BATCH = 50


@dataclass
class Case:
    tuning: str
    # The statements that make each table that the query reads.
    tables: dict[str, list[str]]
    sql: str
    is_ordered: bool

    def __str__(self) -> str:
        statements = [sql for setup in self.tables.values() for sql in setup]
        return f"-- INCX_TUNING={self.tuning}\n" + "".join(f"{sql};\n" for sql in [*statements, self.sql])


def generate(seed: int, trace: Trace) -> Case:
    shared, dice = Dice(trace, f"tables{seed // SEEDS_PER_BATCH}"), Dice(trace, f"query{seed}")
    tables = [table(shared / f"t{number}", extreme_odds=0.15) for number in range(4)]
    columns = signature(dice, 0.45)
    scope = Scope([Relation(t.name, t.columns) for t in tables])
    sql = query((dice / "query").with_budget(dice.one("budget", [2, 3, 3, 4])), scope, columns)
    is_ordered = dice.chance("ordered", 0.1)
    if is_ordered:
        sql = f"select * from ({sql}) {by_position(dice, columns)}"
    read = [t for t in tables if re.search(rf"\b{t.name}\b", sql)]
    setups = {t.name: t.setup(shared / t.name) for t in read}
    for name, setup in setups.items():
        if shared.chance(f"{name}/deletes", 0.25):
            setup.append(f"delete from {name} where id = 2")
    return Case(engines.tuning(shared / "tuning"), setups, sql, is_ordered)


def loaded(statements: list[str], is_optimized: bool = True) -> DuckDb:
    duck = DuckDb(is_optimized)
    duck.connection.execute(";".join(statements))
    return duck


def is_settled(case: Case, answer: Answer) -> bool:
    """Whether DuckDB gives the same answer without its optimizer, and with each table's rows reversed."""
    reverse = "create or replace table {0} as select * from {0} order by rowid desc"
    statements = [sql for name, setup in case.tables.items() for sql in [*setup, reverse.format(name)]]
    try:
        return not answer.difference(loaded(statements, is_optimized=False).run(case.sql).rows, case.is_ordered)
    except NoAnswerError:
        return True


def compare(binary: str, cases: list[Case]) -> list[Outcome]:
    """The cases are of one batch."""
    tables = {name: setup for case in cases for name, setup in case.tables.items()}
    statements = [sql for setup in tables.values() for sql in setup]
    duck, answers, outcomes = loaded(statements), {}, {}
    for number, case in enumerate(cases):
        try:
            answers[number] = duck.run(case.sql)
        except NoAnswerError as error:
            outcomes[number] = Outcome("skipped", str(error))
            if "INTERNAL" in str(error):
                duck = loaded(statements)
    with engines.project(binary) as incx:
        if failure := incx.execute(statements, cases[0].tuning):
            return [Outcome("crashed", failure)] * len(cases)
        results = incx.query([cases[number].sql for number in answers], cases[0].tuning)
    for (number, answer), result in zip(answers.items(), results, strict=True):
        if isinstance(result, Outcome):
            outcomes[number] = result
        elif not (difference := answer.difference(result, cases[number].is_ordered)):
            outcomes[number] = Outcome("same", "with rows" if result else "with no rows")
        elif is_settled(cases[number], answer):
            outcomes[number] = Outcome("differs", difference)
        else:
            outcomes[number] = Outcome("skipped", "DuckDB disagrees with itself")
    return [outcomes[number] for number in range(len(cases))]
