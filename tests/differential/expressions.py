"""Random scalar expressions of a wanted kind."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import cast

from dice import Dice
from tables import Column, Kind, Relation, family, literal

COMPARISONS = ["=", "<>", "<>", "<", "<=", ">", ">=", "is not distinct from", "is distinct from"]

# In a template, <int> and its kin are expressions, <same> has the wanted kind, and <number> is any number.
ANY_KIND = [
    "coalesce(<same>, <same>)",
    "coalesce(<same>, <same>)",
    "case when <bool> then <same> else <same> end",
    "case when <bool> then <same> when <bool> then <same> end",
    "case <int> when 1 then <same> when <number> then <same> else <same> end",
    "nullif(<same>, <same>)",
    "greatest(<same>, <same>)",
    "least(<same>, <same>)",
]
ARITHMETIC = ["(<same> + <same>)", "(<same> - <int>)", "(<same> * <int>)", "(- <same>)", "abs(<same>)"]
TEMPLATES: dict[Kind, list[str]] = {
    "int": [
        *ARITHMETIC,
        "(<int> + 1)",
        "(<int> % 2)",
        "(<int> // 2)",
        "(<int> % nullif(<int>, 0))",
        "cast(<int> as bigint)",
        "try_cast(<number> as integer)",
        "try_cast(<text> as integer)",
        "cast(<bool> as integer)",
        "length(<text>)",
        "year(<date>)",
        "day(<timestamp>)",
        "datediff('day', <date>, <date>)",
    ],
    "decimal": [
        *ARITHMETIC,
        "(<int> * 0.5)",
        "round(<decimal>, 1)",
        "floor(<decimal>)",
        "try_cast(<number> as decimal(9, 1))",
        "coalesce(<decimal>, <int>)",
    ],
    "float": [
        *ARITHMETIC,
        "(<int> / <int>)",
        # The sign of a float's zero is undetermined after a `distinct` or a `min`, so nothing is divided by one.
        "(<number> / nullif(<float>, 0))",
        "(<float> * <float>)",
        "cast(<number> as double)",
        "round(<float>)",
        "ceil(<float>)",
        "coalesce(<float>, <number>)",
    ],
    "text": [
        "lower(<text>)",
        "lower(<text>)",
        "upper(<text>)",
        "trim(<text>)",
        "(<text> || <text>)",
        "concat(<text>, <int>)",
        "left(<text>, 1)",
        "substr(<text>, 2)",
        "replace(<text>, 'a', '')",
        "cast(<int> as varchar)",
        "cast(<decimal> as varchar)",
        "cast(<date> as varchar)",
    ],
    "bool": [
        "(<bool> and <bool>)",
        "(<bool> and <bool>)",
        "(<bool> or <bool>)",
        "(<bool> or <bool>)",
        "((<bool> and <bool>) or (<bool> and <bool>))",
        "(not <bool>)",
        "(not <bool>)",
        "(<bool> is not true)",
        "(<bool> is false)",
        "(<text> like 'a%')",
        "(<text> not like '_')",
        "(<text> ilike <text>)",
        "contains(<text>, <text>)",
        "isnan(<float>)",
    ],
    "date": ["(<date> + 1)", "cast(<timestamp> as date)", "last_day(<date>)"],
    "timestamp": [
        "(<timestamp> + interval 1 day)",
        "(<date> - interval 1 month)",
        "cast(<date> as timestamp)",
        "date_trunc('day', <timestamp>)",
        "date_trunc('month', <timestamp>)",
    ],
}


@dataclass(frozen=True)
class Scope:
    """What an expression can use."""

    relations: list[Relation]
    columns: list[Column] = field(default_factory=list)
    # The columns of the queries around a correlated subquery.
    outer: list[Column] = field(default_factory=list)
    constant: Callable[[Dice, Kind], str] = literal
    subquery: Callable[[Dice, "Scope", Kind], str] | None = None
    # How many correlated queries lie around this one. It keeps their aliases apart.
    level: int = 0
    # The chance that a select also filters by a subquery. Some cases dwell on those.
    subquery_odds: float = 0.05

    def local(self) -> "Scope":
        """For keys and for the arguments of aggregates, which take neither outer columns nor subqueries."""
        return replace(self, outer=[], subquery=None)


def fill(dice: Dice, scope: Scope, template: str, same: Kind) -> str:
    slots = count()

    def operand(match: re.Match[str]) -> str:
        slot, word = dice / next(slots), match[1]
        if word == "number":
            return expression(slot, scope, slot.one("kind", family("int")))
        return expression(slot, scope, same if word == "same" else cast(Kind, word))

    return re.sub(r"<(\w+)>", operand, template)


def leaf(dice: Dice, scope: Scope, kind: Kind) -> str:
    columns = scope.outer if scope.outer and dice.chance("outer", 0.15) else scope.columns
    fitting = [column for column in columns if column.kind == kind]
    if fitting and dice.chance("is_column", 0.85):
        return dice.among("column", fitting).sql
    return scope.constant(dice, kind)


def expression(dice: Dice, scope: Scope, kind: Kind, odds: float = 0.3) -> str:
    """`odds` is the chance of anything more than a column or a constant."""
    dice = dice.part(kind)
    if scope.subquery and dice.budget > 0 and dice.chance("subquery", 0.22 if kind == "bool" else 0.03):
        return scope.subquery(dice, scope, kind)
    if dice.budget >= 0 and dice.chance("compound", odds):
        return fill(dice, scope, dice.one("template", TEMPLATES[kind] * 2 + ANY_KIND), kind)
    if kind == "bool" and scope.columns and dice.chance("test", 0.92):
        return condition(dice, scope)
    return leaf(dice, scope, kind)


def around(dice: Dice, scope: Scope, column: Column, odds: float) -> str:
    """The column, or an expression of its kind that mostly reads it."""
    if not dice.chance("computed", odds):
        return column.sql
    return expression(dice.with_budget(1), replace(scope.local(), columns=[column]), column.kind, odds=1)


def condition(dice: Dice, scope: Scope) -> str:
    column = dice.among("tested", scope.columns)
    left, kind = around(dice / "left", scope, column, 0.2), dice.among("kind", family(column.kind))
    negation = "not " if dice.chance("not", 0.55) else ""
    match dice.weighted("form", {"null": 3, "constant": 5, "compare": 3, "between": 1, "in": 2}):
        case "null":
            return f"({left} is {negation}null)"
        case "constant":
            return f"({left} {dice.one('operator', COMPARISONS)} {scope.constant(dice / 'right', kind)})"
        case "compare":
            return f"({left} {dice.one('operator', COMPARISONS)} {expression(dice / 'right', scope, kind)})"
        case "between":
            low, high = (leaf(dice / end, scope, kind) for end in ("low", "high"))
            return f"({left} {negation}between {low} and {high})"
        case _:
            items = [scope.constant(item, kind) for item in dice.some("item", 4, 0.6)]
            return f"({left} {negation}in ({', '.join([leaf(dice / 'first', scope, column.kind), *items])}))"


def link(dice: Dice, scope: Scope, left: list[Column], right: list[Column]) -> str:
    """A comparison of two sides, as in a join or a correlation. It is mostly an equality of namesakes."""
    pairs = [(a, b) for a in left for b in right if b.kind in family(a.kind)]
    namesakes = [(a, b) for a, b in pairs if a.sql.rpartition(".")[2] == b.sql.rpartition(".")[2]]
    if not pairs:
        return "true"
    a, b = dice.among("pair", pairs if dice.chance("any_pair", 0.3) or not namesakes else namesakes)
    operator = dice.one("operator", ["="] * 14 + ["is not distinct from"] * 2 + COMPARISONS)
    return f"({around(dice / 'left', scope, a, 0.25)} {operator} {around(dice / 'right', scope, b, 0.25)})"


def key(dice: Dice, scope: Scope, kind: Kind | None = None) -> Column | None:
    """An expression to group or sort by. A constant would be read as a position, so there may be none."""
    kind = kind or dice.among("like", scope.columns).kind
    sql = expression(dice, scope.local(), kind, odds=0.2)
    return Column(sql, kind) if any(column.sql in sql for column in scope.columns) else None


def keys(dice: Dice, scope: Scope, name: str, odds: float) -> list[str]:
    return [found.sql for item in dice.some(name, 2, odds) if (found := key(item, scope))]


def ordering(dice: Dice, terms: list[str]) -> str:
    directions = ["", "", "", " desc", " desc", " nulls first", " desc nulls first"]
    return "order by " + ", ".join(term + dice.one(f"by {term}", directions) for term in dict.fromkeys(terms))
