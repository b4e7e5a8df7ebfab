"""Random tables. They draw their columns from a few names, and their values from a few awkward ones."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dice import Dice

Kind = Literal["int", "decimal", "float", "text", "bool", "date", "timestamp"]
NUMBERS: list[Kind] = ["int", "decimal", "float"]
TIMES: list[Kind] = ["date", "timestamp"]

KINDS_BY_NAME: dict[str, list[Kind]] = {
    "k": ["int", "int", *NUMBERS],
    "v": [*NUMBERS, "float"],
    "s": ["text"],
    "u": ["text", "text", "bool"],
    "d": TIMES,
}
# The first type of a kind holds any value of the others.
TYPES: dict[Kind, list[str]] = {
    "int": ["bigint", "integer", "integer", "smallint"],
    "decimal": ["decimal(18, 3)", "decimal(9, 2)"],
    "float": ["double"],
    "text": ["varchar"],
    "bool": ["boolean"],
    "date": ["date"],
    "timestamp": ["timestamp"],
}
# Floats are multiples of a quarter, so that their sums do not depend on the order of the rows.
FLOATS = ["1", "0", "-0.0", "2", "0.5", "-1.25", "3", "nan", "-nan", "inf", "-inf"]
DAYS = ["2025-01-01", "2025-01-02", "2024-12-31", "2024-02-29", "2025-01-31", "1969-12-31"]
MOMENTS = [*DAYS[:3], "2025-01-01 12:30:00", "2024-12-31 23:59:59.999999", "1969-12-31 23:59:59.5"]
VALUES: dict[Kind, list[str]] = {
    "int": ["1", "0", "2", "3", "1", "2", "4", "(-1)", "7"],
    "decimal": ["1.0", "0.00", "2.00", "0.5", "1.25", "2.5", "(-0.5)", "0.10", "3.0"],
    "float": [f"'{value}'::double" for value in FLOATS],
    "text": ["'a'", "'A'", "''", "'b'", "'B'", "'ab'", "'Ab'", "'a '", "'1'", "'02'", "'é'", "'%'"],
    "bool": ["true", "false"],
    "date": [f"date '{day}'" for day in DAYS],
    "timestamp": [f"timestamp '{moment}'" for moment in MOMENTS],
}
EXTREMES = {
    "smallint": ["32767", "-32768"],
    "integer": ["2147483647", "-2147483648", "16777217"],
    "bigint": ["9223372036854775807", "-9223372036854775808", "9007199254740993", "9007199254740992", "4294967297"],
    "decimal(9, 2)": ["9999999.99", "-9999999.99"],
    "decimal(18, 3)": ["999999999999999.999", "-999999999999999.999"],
}


class Column(NamedTuple):
    # A name, or any expression that a query can use as one.
    sql: str
    kind: Kind

    def __str__(self) -> str:
        return self.sql


class Relation(NamedTuple):
    sql: str
    columns: list[Column]

    def __str__(self) -> str:
        return self.sql


def family(kind: Kind) -> list[Kind]:
    """The kinds that an implicit cast compares with this one."""
    return next((kinds for kinds in (NUMBERS, TIMES) if kind in kinds), [kind])


def signature(dice: Dice, odds: float) -> list[Column]:
    """The columns of a table or a query. The first is always the integer `id`."""
    names = [name for name in KINDS_BY_NAME if dice.chance(f"has_{name}", odds)]
    return [Column("id", "int"), *(Column(name, dice.one(f"kind_{name}", KINDS_BY_NAME[name])) for name in names)]


def common_value(dice: Dice, kind: Kind) -> str:
    """The first few come most often, so that joins and filters find matches."""
    return dice.one("value", VALUES[kind][:3] * 2 + VALUES[kind])


def literal(dice: Dice, kind: Kind) -> str:
    return f"null::{TYPES[kind][-1]}" if dice.chance("null", 0.05) else common_value(dice, kind)


@dataclass
class Table:
    name: str
    columns: list[Column]
    types: list[str]
    has_extremes: bool
    # Set when `id` is distinct and rises, as a key does. Otherwise it repeats, and may be NULL.
    is_keyed: bool

    def create(self) -> str:
        columns = ", ".join(f"{column} {type_}" for column, type_ in zip(self.columns, self.types, strict=True))
        return f"create table {self.name} ({columns})"

    def insert(self, dice: Dice, load: int) -> list[str]:
        """A statement that writes one more file, unless the load is empty."""
        rows = []
        for row in dice.some("row", 4, 0.8):
            values = [self.value(row / column, column, t) for column, t in zip(self.columns, self.types, strict=True)]
            if self.is_keyed:
                values[0] = str(load * 4 + int(row.name[-1]))
            rows.append(f"({', '.join(values)})")
        return [f"insert into {self.name} values {', '.join(rows)}"] if rows else []

    def value(self, dice: Dice, column: Column, type_: str) -> str:
        if not dice.chance("present", 0.85):
            return "null"
        if self.has_extremes and type_ in EXTREMES and dice.chance("extreme", 0.2):
            return dice.one("which", EXTREMES[type_])
        return common_value(dice, column.kind)

    def setup(self, dice: Dice) -> list[str]:
        loads = dice.some("load", 3, 0.85) if dice.chance("filled", 0.97) else []
        return [self.create(), *(sql for load in loads for sql in self.insert(load, int(load.name[-1])))]


def table(dice: Dice, extreme_odds: float) -> Table:
    columns = signature(dice, 0.7)
    types = [dice.one(f"type_{column}", TYPES[column.kind]) for column in columns]
    return Table(dice.name, columns, types, dice.chance("extremes", extreme_odds), dice.chance("keyed", 0.35))
