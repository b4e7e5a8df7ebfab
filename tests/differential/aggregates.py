"""Random aggregates and window functions, none of which depends on the order in which rows arrive."""

from dice import Dice
from expressions import Scope, expression, fill, keys, ordering
from tables import Kind

ANY_KIND = ["min(<same>)", "max(<same>)"]
AGGREGATES: dict[Kind, list[str]] = {
    "int": ["count(*)", "count(*)", "count(<number>)", "count(<text>)", "sum(<int>)", "sum(<int>)"],
    "decimal": ["sum(<decimal>)"],
    "float": ["sum(<float>)", "avg(<number>)"],
    "bool": ["bool_and(<bool>)", "bool_or(<bool>)"],
}
DISTINCT: dict[Kind, list[str]] = {
    "int": ["count(distinct <number>)", "count(distinct <text>)", "sum(distinct <int>)"],
    "decimal": ["sum(distinct <decimal>)"],
    "float": ["avg(distinct <int>)", "median(<int>)"],
}
RANKS: dict[Kind, list[str]] = {"int": ["rank()", "dense_rank()"], "float": ["percent_rank()", "cume_dist()"]}
NEIGHBOURS = ["lag(<same>)", "lead(<same>)", "lag(<same>, 2, <same>)", "lead(<same> ignore nulls)"]
ENDS = ["first_value(<same>)", "last_value(<same>)", "last_value(<same> ignore nulls)", "nth_value(<same>, 2)"]
OPEN_BOUNDS = [
    "unbounded preceding and current row",
    "current row and unbounded following",
    "unbounded preceding and unbounded following",
    "current row and current row",
]
BOUNDS = [
    *OPEN_BOUNDS,
    "1 preceding and current row",
    "1 preceding and 1 following",
    "2 preceding and 1 preceding",
    "1 following and unbounded following",
]


def aggregate(dice: Dice, scope: Scope, kind: Kind, is_window: bool = False) -> str:
    scope = scope.local()
    templates = AGGREGATES.get(kind, []) + ANY_KIND + ([] if is_window else DISTINCT.get(kind, []))
    call = fill(dice, scope, dice.one("function", templates), kind)
    if not is_window and dice.chance("ordered", 0.3 if kind == "text" else 0.06):
        value = expression(dice / "value", scope, kind)
        function = f"string_agg({value}, '|'" if kind == "text" else f"{dice.one('end', ['first', 'last'])}({value}"
        call = f"{function} {total_order(dice, scope)})"
    return f"{call} filter (where {expression(dice / 'filter', scope, 'bool')})" if dice.chance("if", 0.12) else call


def total_order(dice: Dice, scope: Scope) -> str:
    """An order in which only equal rows tie."""
    return ordering(dice, keys(dice, scope, "sort", 0.4) + [column.sql for column in scope.columns])


def over(dice: Dice, scope: Scope, rest: str) -> str:
    partition = ", ".join(keys(dice, scope, "partition", 0.5))
    return f"over ({f'partition by {partition} ' if partition else ''}{rest})"


def window_of_peers(dice: Dice, scope: Scope, kind: Kind) -> str:
    """A window function that gives rows that tie the same value."""
    terms = keys(dice, scope, "sort", 0.5)
    order = ordering(dice, terms) if terms else ""
    if kind in RANKS and dice.chance("rank", 0.35):
        return f"{dice.one('function', RANKS[kind])} {over(dice, scope, order)}"
    match dice.weighted("frame", {"default": 4, "range": 1, "groups": 1, "offsets": 1}):
        case "range" if terms:
            order += f" range between {dice.one('bounds', OPEN_BOUNDS)}"
        case "groups" if terms:
            order += f" groups between {dice.one('bounds', BOUNDS)}"
        case "offsets" if numbers := [column.sql for column in scope.columns if column.kind in ("int", "decimal")]:
            order = f"{ordering(dice, [dice.among('number', numbers)])} range between {dice.one('bounds', BOUNDS)}"
    return f"{aggregate(dice / 'call', scope, kind, is_window=True)} {over(dice, scope, order)}"


def window_of_rows(dice: Dice, scope: Scope, kind: Kind) -> str:
    """A window function that tells equal rows apart. With two in one select, their values could pair up either way."""
    order, frame = total_order(dice, scope), f" rows between {dice.one('bounds', BOUNDS)}"
    match dice.weighted("form", {"number": 3 if kind == "int" else 0, "neighbour": 2, "end": 2, "aggregate": 2}):
        case "number":
            call, frame = dice.one("function", ["row_number()", "row_number()", "ntile(3)"]), ""
        case "neighbour":
            call, frame = fill(dice, scope.local(), dice.one("function", NEIGHBOURS), kind), ""
        case "end":
            call = fill(dice, scope.local(), dice.one("function", ENDS), kind)
        case _:
            call = aggregate(dice / "call", scope, kind, is_window=True)
    return f"{call} {over(dice, scope, order + frame)}"
