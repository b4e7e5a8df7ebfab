"""Random models and data tests: each as a project's file, and as the statements by which DuckDB gets its rows."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from aggregates import total_order
from dice import Dice
from expressions import Scope
from tables import TYPES, Column, Relation, signature

MATERIALIZATIONS = {"table": 10, "view": 5, "ephemeral": 2, "materialized_view": 4}
STRATEGIES = {"append": 1, "delete+insert": 2, "merge": 2, "insert_overwrite": 1, "microbatch": 3}
KEEPING = STRATEGIES | {"snapshot": 2}
# A microbatch model filters the parents that have an event time. Only this model can be one, so none has.
MICROBATCH_MODEL = "m2"
# NULL while the table is empty.
LOOKBACK = "id >= (select max(id) - 2 from {{ this }}) or id < 9"
WATERMARKS = ["", "id > (select coalesce(max(id), 0) from {{ this }})", LOOKBACK]


class Years(NamedTuple):
    """The range that a build gives to microbatch models."""

    start: str
    end: str


@dataclass
class Model:
    name: str
    # A materialization, or an incremental strategy.
    kind: str
    columns: list[Column]
    dice: Dice

    @property
    def relation(self) -> Relation:
        return Relation(f"{{{{ ref('{self.name}') }}}}", self.columns)

    @property
    def names(self) -> list[str]:
        return [column.sql for column in self.columns]

    @property
    def keeps_rows(self) -> bool:
        return self.kind in KEEPING

    @property
    def key(self) -> list[str]:
        return self.names[:2] if self.kind != "snapshot" and self.dice.chance("wide_key", 0.3) else ["id"]

    @property
    def updated(self) -> list[str]:
        """The columns that a merge updates, or that a snapshot checks."""
        return self.names[-1:] if self.dice.chance("last_column_only", 0.3) else self.names

    @property
    def is_by_timestamp(self) -> bool:
        return self.kind == "snapshot" and Column("d", "timestamp") in self.columns

    @property
    def ends_deleted(self) -> bool:
        return not self.is_by_timestamp and self.dice.chance("hard_deletes", 0.5)

    def config(self) -> dict[str, object]:
        if self.kind == "snapshot":
            strategy: dict[str, object] = {"strategy": "check", "check_cols": self.updated}
            if self.is_by_timestamp:
                strategy = {"strategy": "timestamp", "updated_at": "d"}
            return {"unique_key": "id", **strategy, "hard_deletes": "invalidate" if self.ends_deleted else "ignore"}
        config: dict[str, object] = {"materialized": self.kind}
        if self.kind in STRATEGIES:
            config = {"materialized": "incremental", "incremental_strategy": self.kind}
        match self.kind:
            case "delete+insert":
                config |= {"unique_key": self.key, "null_keys": "match"}
            case "merge":
                config |= {"unique_key": self.key, "null_keys": "match"}
                config |= {"merge_update_columns": self.updated} if self.updated != self.names else {}
            case "insert_overwrite":
                config |= {"partition_by": ["id"]}
            case "microbatch":
                config |= {"event_time": "d", "begin": "2024-01-01", "batch_size": "year"}
        if self.kind not in ("view", "ephemeral") and self.dice.chance("clustered", 0.2):
            config["cluster_by"] = [self.dice.among("cluster", self.names)]
        return config

    def sql(self, query: str) -> str:
        """Stored rows outlive an edit of the query, so their types are fixed. Some strategies need distinct keys."""
        if not self.keeps_rows:
            return query
        casts = ", ".join(f"cast({c} as {TYPES[c.kind][0]}) as {c}" for c in self.columns)
        sql = f"select * from (select {casts} from ({query}))"
        if self.kind == "snapshot":
            sql += " where id is not null" + (" and d is not null" if self.is_by_timestamp else "")
        elif self.kind != "microbatch" and (watermark := self.dice.one("watermark", WATERMARKS)):
            sql += f" {{% if is_incremental() %}} where {watermark} {{% endif %}}"
        if self.kind in ("merge", "snapshot"):
            order = total_order(self.dice / "latest", Scope([], self.columns))
            sql += f" qualify row_number() over (partition by {', '.join(self.key)} {order}) = 1"
        return sql

    def file(self, sql: str) -> dict[str, str]:
        text = f"{{{{ config({', '.join(f'{name}={value!r}' for name, value in self.config().items())}) }}}}\n{sql}"
        if self.kind == "snapshot":
            return {f"snapshots/{self.name}.sql": f"{{% snapshot {self.name} %}}{text}{{% endsnapshot %}}"}
        return {f"models/{self.name}.sql": text}

    def reference(self, sql: str, is_incremental: bool, years: Years) -> list[str]:
        """The statements by which DuckDB builds the table from the rendered SQL."""
        name, window = self.name, f"d >= '{years.start}' and d < '{years.end}'"
        if self.kind == "microbatch":
            sql = f"select * from ({sql}) where {window}"
        if self.kind == "snapshot":
            sql = f"select *, null::date as dbt_valid_to from ({sql})"
        if not is_incremental:
            return [f"create or replace table {name} as {sql}"]

        def same(columns: list[str]) -> str:
            return " and ".join(f"batch.{column} is not distinct from {name}.{column}" for column in columns)

        def in_batch(condition: str) -> str:
            return f"exists (select 1 from batch where {condition})"

        changes, new = [], "true"
        match self.kind:
            case "delete+insert":
                changes = [f"delete from {name} where {in_batch(same(self.key))}"]
            case "insert_overwrite":
                changes = [f"delete from {name} where {in_batch(same(['id']))}"]
            case "microbatch":
                changes = [f"delete from {name} where {window}"]
            case "merge":
                values = ", ".join(f"{column} = batch.{column}" for column in self.updated)
                changes = [f"update {name} set {values} from batch where {same(self.key)}"]
                new = f"not exists (select 1 from {name} where {same(self.key)})"
            case "snapshot":
                changed = f"batch.d > {name}.d" if self.is_by_timestamp else f"not ({same(self.updated)})"
                ended = in_batch(f"{same(['id'])} and {changed}")
                ended += f" or not {in_batch(same(['id']))}" if self.ends_deleted else ""
                changes = [f"update {name} set dbt_valid_to = '2030-01-01' where {ended}"]
                new = f"not exists (select 1 from {name} where {same(['id'])} and {name}.dbt_valid_to is null)"
        return [f"create or replace table batch as {sql}", *changes, f"insert into {name} from batch where {new}"]

    def contents(self) -> str:
        """The query whose rows are compared. A snapshot's times come from the clock, so only their absence is."""
        ended = ", dbt_valid_to is null" if self.kind == "snapshot" else ""
        return f"select {', '.join(self.names)}{ended} from {self.name}"


def model(dice: Dice, only_queries: bool) -> Model:
    columns = signature(dice, 0.5)
    kind = dice.weighted("kind", MATERIALIZATIONS if only_queries else MATERIALIZATIONS | KEEPING)
    if kind == "microbatch" and (dice.name != MICROBATCH_MODEL or columns[-1].sql != "d"):
        kind = "materialized_view"
    return Model(dice.name, kind, columns, dice)


class Test(NamedTuple):
    name: str
    # The query for the failing rows.
    sql: str
    # A generic test's entry in the model's properties. A singular test has a file instead.
    properties: dict[str, object] | None = None


def generic_test(dice: Dice, name: str, tested: Model, parents: list[Relation]) -> Test:
    kind = dice.one("kind", ["not_null", "unique", "accepted_values", "relationships"])
    column = dice.among("column", tested.names) if kind in ("not_null", "unique") else "id"
    where = dice.one("where", ["true", "true", "id > 2", "id is not null"])
    rows = f"(select {column} as x from {tested.relation} where {where})"
    arguments: dict[str, object] = {"column_name": column}
    match kind:
        case "not_null":
            sql = f"select x from {rows} where x is null"
        case "unique":
            sql = f"select x from {rows} where x is not null group by x having count(*) > 1"
        case "accepted_values":
            values = list(range(-1, dice.one("most", [4, 8, 12])))
            arguments |= {"values": values, "quote": False}
            sql = f"select distinct x from {rows} where x not in {tuple(values)}"
        case _:
            parent = dice.among("parent", parents)
            arguments |= {"to": parent.sql.strip("{ }"), "field": "id"}
            sql = f"select x from {rows} anti join {parent} p on p.id = x where x is not null"
    config = {} if where == "true" else {"config": {"where": where}}
    return Test(name, sql, {kind: {"name": name, "arguments": arguments, **config}})


def properties(models: list[Model], tests: dict[str, list[Test]]) -> str:
    """The YAML that applies each model's generic tests."""
    sections: dict[str, list[object]] = {}
    for tested in models:
        if tests[tested.name]:
            entry = {"name": tested.name, "data_tests": [test.properties for test in tests[tested.name]]}
            sections.setdefault("snapshots" if tested.kind == "snapshot" else "models", []).append(entry)
    return json.dumps(sections)
