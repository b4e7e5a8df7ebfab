"""Models over a table that another library writes, and what they must hold after each of its changes."""

import os
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
from conftest import tuples

SEEDS = range(int(os.environ.get("INCX_HISTORIES", "3")))
STEPS = 16
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "day": pa.date32(),
        "kind": pa.string(),
        "amount": pa.decimal128(9, 2),
        "seen": pa.timestamp("us"),
        "revision": pa.int64(),
    }
)
KINDS = ["a", "b c", "é/%=", None]
MAINTAINED = {
    "copied": "select * from t",
    "totals": "select day, kind, count(*) as n, sum(amount) as total, max(seen) as last from t group by all",
    "recent": "select id, amount from t where day >= date '2025-01-03' and kind = 'b c' and amount > 2.5",
    "paired": "select a.id, b.kind from t a join t b on a.id = b.id + 1",
}
# Revisions rise with each write, and an incremental model keeps the rows that its source deletes.
INCREMENTAL = """select id, amount, revision from {source}
{{% if is_incremental() %}} where revision >= (select coalesce(max(revision), 0) from {{{{ this }}}}) {{% endif %}}"""


def rows(draw, ids, revision, schema=SCHEMA):
    day = date(2025, 1, 1) + timedelta(days=revision // 3)
    records = [
        {
            "id": id,
            "day": day - timedelta(days=draw.randrange(2)),
            "kind": draw.choice(KINDS),
            "amount": draw.choice([None, Decimal(draw.randrange(1000)) / 100]),
            "seen": datetime(2025, 1, 1) + timedelta(microseconds=draw.randrange(10**9)),
            "revision": revision,
            **{name: draw.randrange(9) for name in schema.names if name.startswith("extra")},
        }
        for id in ids
    ]
    return pa.Table.from_pylist(records, schema)


class Follower:
    def __init__(self, project, source):
        self.project, self.latest = project, {}
        for name, sql in MAINTAINED.items():
            project.model(name, f"with t as (select * from {source}) {sql}")
        project.model("latest", INCREMENTAL.format(source=source), "materialized='incremental', unique_key='id'")

    def check(self, t):
        """Builds, and compares with `t`, the library's own read. Gives what the build said."""
        said = self.project.run("build")
        for name, sql in MAINTAINED.items():
            expected = duckdb.connect().register("t", t).sql(sql).to_arrow_table()
            assert self.project.rows(f"select * from {name}") == tuples(expected), (name, said)
        self.latest |= {row[0]: row for row in tuples(t.select(["id", "amount", "revision"]))}
        assert self.project.rows("select * from latest") == sorted(self.latest.values(), key=repr), said
        return said


def line(said, model):
    return next(text for text in said.splitlines() if text.split()[1:2] == [model])
