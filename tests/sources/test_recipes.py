"""Runs each recipe in docs/recipes.md. A block whose first line is a comment with a path is that file."""

import json
import random
import re
from pathlib import Path

import iceberg_tables as tables
from conftest import PASSWORD
from deltalake import DeltaTable, write_deltalake
from histories import SCHEMA, rows

RECIPES = (Path(__file__).parents[2] / "docs/recipes.md").read_text()


def follow(project, heading):
    section = RECIPES.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    files = re.findall(r"```\w+\n(?:#|--) (\S+)\n(.*?)```", section, re.DOTALL)
    assert files
    for path, text in files:
        project.write(path, text)


def test_postgres(project, postgres):
    follow(project, "Postgres")
    project.env |= {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGPASSWORD": PASSWORD, "APP_DB": "postgres"}
    postgres.sql(
        "create table orders as select i as id, 'new' as status, now() as updated_at from generate_series(1, 3) i"
    )
    project.run("build")
    postgres.sql("update orders set status = 'paid', updated_at = now() where id = 2")
    assert "1 updated" in project.run("build")
    assert project.rows("from orders") == postgres.sql("select * from orders")


def test_debezium(project):
    def land(name, *changes):
        events = [
            {"before": before, "after": after, "op": op, "source": {"lsn": lsn}} for lsn, op, before, after in changes
        ]
        project.write(f"landing/customers/{name}.jsonl", "\n".join(map(json.dumps, events)))

    follow(project, "Debezium files")
    land(1, (1, "r", None, {"id": 1, "email": "a@example.com"}), (2, "c", None, {"id": 2, "email": "b@example.com"}))
    project.run("load", "raw.customers", "landing/customers/*.jsonl", "--option", "filename=true")
    project.run("build")
    land(3, (5, "d", {"id": 2}, None))
    land(2, (4, "u", None, {"id": 1, "email": "c@example.com"}), (3, "u", None, {"id": 2, "email": "d@example.com"}))
    project.run("load", "raw.customers", "landing/customers/*.jsonl", "--option", "filename=true")
    assert "read 1 of 2 input files" in project.run("build")
    assert project.rows("select id, email from customers") == [(1, "c@example.com")]


def test_delta_lake(project):
    follow(project, "Delta Lake")
    path = project.root / "warehouse/payments"
    write_deltalake(path, rows(random.Random(0), range(20), 0))
    project.run("build")
    DeltaTable(path).delete("id < 5")
    assert "maintained" in project.run("build")
    assert project.rows("select sum(payments)::int from daily_payments") == [(15,)]


def test_iceberg(project, serve):
    follow(project, "Iceberg")
    catalog = tables.catalog(project.root)
    table = catalog.create_table("shop.payments", SCHEMA)
    project.env |= {"CATALOG_URL": serve(tables.rest_catalog(catalog)), "CATALOG_TOKEN": tables.TOKEN}
    for at in range(2):
        table.append(rows(random.Random(at), range(20), at))
        said = project.run("build")
    assert "maintained" in said and project.rows("select sum(payments)::int from daily_payments") == [(40,)]
