"""Random queries with given columns. Each has one right answer, as a multiset of rows."""

import re
from dataclasses import replace

from aggregates import aggregate, over, total_order, window_of_peers, window_of_rows
from dice import Dice
from expressions import COMPARISONS, Scope, around, condition, expression, key, keys, link, ordering
from tables import Column, Kind, Relation, family, signature

JOINS = {"join": 6, "left join": 8, "right join": 2, "full join": 3, "cross join": 1, "semi join": 1, "anti join": 1}
SET_OPERATORS = ["union all"] * 4 + ["union", "union", "intersect", "except", "intersect all", "except all"]


def query(dice: Dice, scope: Scope, columns: list[Column]) -> str:
    dice, scope = dice.part("query"), replace(scope, subquery=subquery)
    shapes = {"select": 14, "set": 2, "with": 3, "ordered": 1} if dice.budget > 0 else {"select": 1}
    match dice.weighted("shape", shapes):
        case "set":
            # The right side's numbers and times may be of a narrower kind, which the operator must widen.
            narrower = [Column(c.sql, family(c.kind)[0]) if dice.chance(f"narrow_{c}", 0.2) else c for c in columns]
            left, right = query(dice / "left", scope, columns), query(dice / "right", scope, narrower)
            return f"({left}) {dice.one('operator', SET_OPERATORS)} ({right}){limit(dice, columns)}"
        case "with":
            cte = Relation(f"c{dice.budget}", signature(dice / "cte", 0.5))
            body = query(dice / "cte", replace(scope, outer=[]), cte.columns)
            # With fewer other relations to pick from, the CTE is often read twice.
            relations = [cte, dice.among("other", [other for other in scope.relations if other.sql != cte.sql])]
            return f"with {cte} as ({body}) {select(dice / 'reader', replace(scope, relations=relations), columns)}"
        case "ordered" if not scope.outer:
            return ordered_cte(dice, scope, columns)
        case _:
            return select(dice, scope, columns)


def by_position(dice: Dice, columns: list[Column]) -> str:
    return ordering(dice, [str(position + 1) for position in range(len(columns))])


def limit(dice: Dice, columns: list[Column]) -> str:
    ends = ["", " limit 1", " limit 3", " limit 5", " limit 2 offset 1", " offset 2", " limit 0"]
    return f" {by_position(dice, columns)}{dice.one('limit', ends)}" if dice.chance("sorted", 0.13) else ""


def ordered_cte(dice: Dice, scope: Scope, columns: list[Column]) -> str:
    """A query that relies on the order of the CTE that it reads, as DuckDB's users do."""
    rest = [column.sql for column in columns[1:]]
    first = columns[0]
    order = ordering(dice, [*rest, first.sql])
    match dice.one("reader", ["distinct on", "aggregate", "row_number"]):
        case "distinct on":
            reader = f"select distinct on ({first}) * from o"
        case "row_number" if first.kind == "int":
            reader = f"select {', '.join([f'row_number() over () as {first}', *rest])} from o"
        case _:
            calls = [
                f"string_agg(o.{c}, '|') as {c}"
                if c.kind == "text"
                else f"{dice.one(c.sql, ['first', 'last'])}(o.{c}) as {c}"
                for c in columns
            ]
            is_grouped = dice.chance("grouped", 0.6)
            reader = f"select {', '.join(calls)} from o{f' group by o.{first}' if is_grouped else ''}"
    return f"with o as (select * from ({query(dice / 'cte', scope, columns)}) {order}) {reader}"


def from_item(dice: Dice, scope: Scope, alias: str) -> Relation:
    if dice.budget > 0 and dice.chance("derived", 0.25):
        columns = signature(dice, 0.5)
        relation = Relation(f"({query(dice / 'query', scope, columns)})", columns)
    else:
        relation = dice.among("relation", scope.relations)
    return Relation(f"{relation} {alias}", [Column(f"{alias}.{c}", c.kind) for c in relation.columns])


def joined(dice: Dice, scope: Scope) -> Relation:
    """A `from` clause, and the columns that it gives."""
    suffix = str(scope.level or "")
    closed = scope if dice.chance("deeply_correlated", 0.15) else replace(scope, outer=[])
    sql, columns = from_item(dice / "a", closed, f"a{suffix}")
    is_first = True
    for letter, odds in (("b", 0.2 if scope.level else 0.5), ("c", 0.04 if scope.level else 0.15)):
        if not dice.chance(f"has_{letter}", odds):
            continue
        side, alias = dice / letter, letter + suffix
        join = side.weighted("join", {**JOINS, "using": 2 * is_first, "lateral": 1, "asof": 1})
        if join == "lateral":
            wanted = signature(side, 0.3)
            inner = select(side.part("lateral"), inside(replace(scope, columns=columns), is_correlated=True), wanted)
            sql += f" {side.one('kind', ['join', 'left join'])} lateral ({inner}) {alias} on true"
            columns = columns + [Column(f"{alias}.{c}", c.kind) for c in wanted]
        elif join == "asof":
            # The right side's keys are distinct, so that one row is the nearest.
            counts = f"(select id, count(*) as k from {side.among('relation', scope.relations)} group by id) {alias}"
            nearest = f"{columns[0]} {side.one('operator', ['>=', '>', '<=', '<'])} {alias}.id"
            sql += f" asof {side.one('kind', ['join', 'left join'])} {counts} on {nearest}"
            columns = [*columns, Column(f"{alias}.id", "int"), Column(f"{alias}.k", "int")]
        else:
            right = from_item(side, replace(scope, outer=[]), alias)
            both = replace(scope, columns=columns + right.columns, outer=[])
            if join == "using":
                sql += f" {side.one('kind', list(JOINS)[:4])} {right} using (id)"
                if not scope.level and side.chance("shared", 0.5):
                    return Relation(sql, [Column("id", "int"), *both.columns])
            elif join == "cross join":
                sql += f" {join} {right}"
            else:
                sql += f" {join} {right} on {join_condition(side / 'on', both, columns, right.columns)}"
            columns = columns if join in ("semi join", "anti join") else both.columns
        is_first = False
    return Relation(sql, columns)


def join_condition(dice: Dice, scope: Scope, left: list[Column], right: list[Column]) -> str:
    terms = [link(item, scope, left, right) for item in [dice, *dice.some("link", 1, 0.15)]]
    scope = scope if dice.chance("subqueries", 0.1) else scope.local()
    terms += [expression(item, scope, "bool") for item in dice.some("filter", 1, 0.25)]
    return (" or " if dice.chance("or", 0.08) else " and ").join(terms)


def side_filters(dice: Dice, scope: Scope, joins: str) -> list[str]:
    """Filters that each read one side of a join. Those that let NULL through cannot go below an outer join."""
    aliases = dict.fromkeys(column.sql.partition(".")[0] for column in scope.columns if "." in column.sql)
    if len(aliases) < 2 or not dice.chance("filtered", 0.4):
        return []
    filters = []
    for side in (dice / alias for alias in aliases if dice.chance(alias, 0.8)):
        columns = [column for column in scope.columns if column.sql.startswith(f"{side.name}.")]
        joined_on = [column for column in columns if column.sql in joins]
        column = side.among("column", joined_on if joined_on and side.chance("is_key", 0.7) else columns)
        test = condition(side, replace(scope.local(), columns=columns))
        forms = [test, test, f"({column} is not null)", f"({column} is null)", *[f"({test} or {column} is null)"] * 2]
        filters.append(side.one("lenient", forms))
    return filters


def source(dice: Dice, scope: Scope) -> tuple[str, Scope]:
    """The `from` and `where` clauses, and the scope after them."""
    relation = joined(dice / "from", scope)
    scope = replace(scope, columns=relation.columns)
    filters = side_filters(dice / "side", scope, relation.sql)
    filters += [
        expression(item, scope, "bool") for item in dice.some("where", 2, 0.1 if scope.outer or filters else 0.25)
    ]
    if not scope.level and dice.chance("by_subquery", scope.subquery_odds):
        filters.append(subquery(dice / "by_subquery", scope, "bool"))
    if scope.outer:
        filters += [link(item, scope, scope.columns, scope.outer) for item in dice.some("correlation", 2, 0.55)]
    return f"from {relation}{' where ' if filters else ''}{' and '.join(filters)}", scope


def grouped(dice: Dice, scope: Scope, columns: list[Column]) -> tuple[list[str], str, Scope]:
    """A key or an aggregate for each column, the clauses, and the scope after them."""
    items, groups = [], keys(dice, scope, "hidden", 0.1)
    for column in columns:
        item = dice / column
        found = key(item / "key", scope, column.kind) if item.chance("is_key", 0.5) else None
        groups += [found.sql] if found else []
        items.append(found or Column(aggregate(item, scope, column.kind), column.kind))
    groups = list(dict.fromkeys(groups))
    listed = ", ".join(groups)
    sets = [listed] * 12 + [f"rollup ({listed})", f"cube ({listed})"]
    form = dice.one("sets", [*sets, f"grouping sets (({listed}), ({groups[-1]}), ())"]) if groups else ""
    extra = [Column(aggregate(dice / "extra", scope, "int"), "int")]
    if form != listed and dice.chance("grouping", 0.5):
        extra = [Column(f"grouping({listed})", "int")]
    after = replace(scope.local(), columns=items + extra)
    clauses = f" group by {form}" if groups else ""
    if dice.chance("has_having", 0.25):
        clauses += f" having {expression(dice / 'having', after, 'bool')}"
    return (
        [around(dice / f"over_{c}", after, item, 0.15) for c, item in zip(columns, items, strict=True)],
        clauses,
        after,
    )


def select(dice: Dice, scope: Scope, columns: list[Column]) -> str:
    clauses, scope = source(dice, scope)
    if dice.chance("grouped", 0.25):
        items, grouping, scope = grouped(dice / "group", scope, columns)
        clauses += grouping
    else:
        items = [expression(dice / f"item_{column}", scope, column.kind) for column in columns]
    if dice.chance("windowed", 0.2):
        items, qualify = windowed(dice / "window", scope, columns, items)
        clauses += qualify
    listed = ", ".join(f"{item} as {column}" for item, column in zip(items, columns, strict=True))
    match dice.weighted("distinct", {"": 20, "distinct": 2, "on": 1}):
        case "on":
            return f"select distinct on (1) {listed} {clauses} {by_position(dice, columns)}"
        case word:
            return f"select {word}{word and ' '}{listed} {clauses}{limit(dice, columns)}"


def windowed(dice: Dice, scope: Scope, columns: list[Column], items: list[str]) -> tuple[list[str], str]:
    """The items with window functions in place of some, and any `qualify` clause."""
    use = dice.weighted("use", {"peers": 2, "rows": 3, "latest": 2, "qualify": 1})
    numbered, items = dice.among("numbered", columns), list(items)
    for position, column in enumerate(columns):
        if use == "rows" and column == numbered:
            items[position] = window_of_rows(dice / column, scope, column.kind)
        elif dice.chance(f"has_{column}", 0.6 if use == "peers" else 0.15):
            items[position] = window_of_peers(dice / column, scope, column.kind)
    if use == "latest":
        rank = f"row_number() {over(dice, scope, total_order(dice, scope))}"
        return items, f" qualify {rank} {dice.one('kept', ['= 1', '= 1', '= 1', '<= 2', '> 1'])}"
    if use == "qualify":
        return items, f" qualify {window_of_peers(dice, scope, 'int')} {dice.one('operator', COMPARISONS)} 1"
    return items, ""


def inside(scope: Scope, is_correlated: bool) -> Scope:
    qualified = [column for column in scope.columns + scope.outer if re.fullmatch(r"\w+\.\w+", column.sql)]
    return replace(scope, columns=[], outer=qualified if is_correlated else [], level=scope.level + 1)


def subquery(dice: Dice, scope: Scope, kind: Kind) -> str:
    inner, body = inside(scope, dice.chance("correlated", 0.55)), dice / "body"
    if kind != "bool":
        return scalar(body, inner, kind)
    tested = dice.among("tested", scope.columns)
    left, right = around(dice / "left", scope, tested, 0.15), dice.among("kind", family(tested.kind))
    negation = "not " if dice.chance("not", 0.45) else ""
    operator = dice.one("operator", COMPARISONS[:7])
    match dice.weighted("form", {"exists": 4, "in": 5, "scalar": 2, "quantified": 1}):
        case "exists":
            return f"({negation}exists ({query(body, inner, [Column('id', 'int')])}))"
        case "in":
            return f"({left} {negation}in ({query(body, inner, [Column('k', right)])}))"
        case "scalar":
            return f"({left} {operator} {scalar(body, inner, right)})"
        case _:
            return f"({left} {operator} {'all' if negation else 'any'} ({query(body, inner, [Column('k', right)])}))"


def scalar(dice: Dice, scope: Scope, kind: Kind) -> str:
    dice = dice.part("scalar")
    clauses, scope = source(dice, scope)
    if dice.chance("first", 0.25):
        return f"(select {expression(dice / 'value', scope, kind)} {clauses} {ordering(dice, ['1'])} limit 1)"
    return f"(select {aggregate(dice / 'value', scope, kind)} {clauses})"
