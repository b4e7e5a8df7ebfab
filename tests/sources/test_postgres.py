"""An attached PostgreSQL database. Expected rows are the server's own answers."""

import json
import re
import time
from urllib.parse import quote

import pytest
from conftest import PASSWORD


def attach(project, path, **more):
    project.profile(attach=[{"path": path, "type": "postgres", "alias": "app"}], **more)


@pytest.fixture
def app(project, postgres):
    project.env["DBT_ENV_SECRET_APP"] = quote(PASSWORD, safe="")
    attach(project, "postgresql://reader:{{ env_var('DBT_ENV_SECRET_APP') }}" + f"@127.0.0.1:{postgres.port}/postgres")
    return postgres


def copies(postgres, work):
    """The queries that the server was asked to copy during some work."""
    start = postgres.log.stat().st_size
    work()
    return re.findall(r"copy \((.*)\) to stdout", postgres.log.read_bytes()[start:].decode())


def test_types_are_exact(project, app):
    app.sql("""create type mood as enum ('sad', 'ok'); create domain cents as numeric(9, 2);
        create type pair as (a int, b text);
        create table t (flag bool, small int2, big int8, real float4, double float8, exact numeric(38, 10),
            hundreds numeric(5, -2), free numeric, fine numeric, price cents, name text, bytes bytea, id uuid,
            day date, clock time, seen timestamp, instant timestamptz, feeling mood, numbers int[], grid int8[][],
            words text[], amounts numeric(5, 2)[], "Odd "" name" varchar(9));
        insert into t values (true, -32768, 9223372036854775807, 1.5, -1e300, -1234567890123456789012345678.0123456789,
            1234500, 0.0001, 1 / 3.0, 0.1, 'é"\\', '\\x00ff', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '0001-01-01',
            '23:59:59.999999', '1969-12-31 23:59:59.000001', '2025-03-30 02:30:00+05:45', 'ok', '{1,null}',
            '{{1,2},{3,4}}', '{}', '{-1.5,100}', ''); insert into t default values""")
    expected = [(*row[:12], row[12] and str(row[12]), *row[13:]) for row in app.sql("select * from t")]
    found = project.rows("select * replace (id::varchar as id) from app.public.t")
    assert found == expected
    app.sql("""create table u as select 'infinity'::timestamptz as a, '-infinity'::date as b,
        '-infinity'::timestamp as c, '{"k": [1.10]}'::jsonb as d, '10.0.0.1/8'::inet as e, (1, null)::pair as f,
        'x'::char(3) as g, '{ok}'::mood[] as h,
        interval '1 month -2 days 3 seconds' as i, 'NaN'::float8 as j, 1e50::numeric as k, 1.25::money as l""")
    texts = "a::varchar, b::varchar, c::varchar, d->>'$.k[0]', e, f, g, h[1], i::varchar, j > 1e308, k, l = 1.25"
    expected = ["infinity", "-infinity", "-infinity", "1.1", "10.0.0.1/8", "(1,)", "x", "ok"]
    expected += ["1 month -2 days 00:00:03", True, "1" + "0" * 50, True]
    assert project.rows(f"select {texts} from app.u") == [tuple(expected)]


@pytest.mark.parametrize(
    "table",
    [
        "select 'NaN'::numeric(5, 2) as x",
        "select '{{1}}'::int[] as x",
        "select case when i > 10000 then 1e-12 else 1 end as x from generate_series(1, 10001) i",
    ],
)
def test_a_value_that_does_not_fit_is_an_error(project, app, table):
    app.sql(f"create table t as {table}")
    assert "column `x` is read as" in project.run("query", "from app.public.t", fails=True)


# A filter, and whether the server can apply it exactly.
FILTERS = [
    ("id > 90", True),
    ("id in (3, 5, 1000) or id between 50 and 52", True),
    ("amount <= 0.125 and id is not null", True),
    ("amount is null", True),
    ("day >= date '2025-03-01'", True),
    ("seen > timestamp '2025-01-03 05:00:00'", True),
    ("seen::date = date '2025-01-02'", False),
    ("instant < timestamptz '2025-01-02 00:00:00+00'", True),
    ("date_trunc('month', day) >= date '2025-04-01'", False),
    ("name = 'a''\\1' or name in ('B2', 'é3')", True),
    ("flag", True),
    ("name > 'a' collate \"C\"", False),
    ("real > 0.5 or real <> real", False),
    ("id + 0.5 > 99 and not flag", False),
]


def test_filters_are_pushed_only_where_they_mean_the_same(project, app):
    app.sql("""create table t as select i as id, (nullif(i % 9, 0) / 8.0)::numeric(6, 3) as amount,
        case i when 1 then 'infinity' when 2 then '-infinity' when 3 then '9999-01-01'
            else date '2025-01-01' + i end as day,
        case i when 1 then 'infinity' when 2 then '0001-01-01'
            else timestamp '2025-01-01' + i * interval '1 hour' end as seen,
        timestamptz '2025-01-01 00:00+00' + i * interval '1 hour' as instant, i % 2 = 0 as flag,
        ((array['a''\\', 'B', 'é', null])[(i - 1) % 4 + 1] || i) collate "en-x-icu" as name,
        case i % 5 when 0 then 'NaN' else i / 100.0 end::float8 as real from generate_series(1, 100) i""")
    for condition, is_exact in FILTERS:
        expected, ours = app.sql(f"select id from t where {condition}"), condition.replace(' collate "C"', "")

        def compare(expected=expected, ours=ours):
            assert project.rows(f"select id from app.public.t where {ours}") == expected, ours

        [sent] = copies(app, compare)
        assert not is_exact or app.sql(f"select count(*) from ({sent}) sent") == [(len(expected),)], sent
        assert '"real" >' not in sent and '"name" >' not in sent


def test_a_watermark_transfers_only_new_rows_and_their_columns(project, app):
    insert = "insert into t select i, timestamp '2025-01-01' + i * interval '1 s', 'x' from generate_series({}, {}) i"
    app.sql(f"create table t (id int, updated_at timestamptz, secret text); {insert.format(1, 1000)}")
    freshness = {"loaded_at_field": "updated_at", "freshness": {"warn_after": {"count": 1, "period": "day"}}}
    source = {"name": "app", "database": "app", "schema": "public", "tables": [{"name": "t", "config": freshness}]}
    project.write("models/sources.yml", json.dumps({"sources": [source]}))
    sql = """select {{ adapter.get_columns_in_relation(source('app', 't'))[0].name }}, updated_at
        from {{ source('app', 't') }}
        {% if is_incremental() %} where updated_at > (select max(updated_at) from {{ this }}) {% endif %}"""
    project.model("m", sql, "materialized='incremental', unique_key='id'")
    project.run("build")
    app.sql(insert.format(1001, 1007))
    [sent] = copies(app, lambda: project.run("build"))
    assert len(app.sql(sent)) == 7 and "secret" not in sent
    assert project.rows("select count(*) from m") == [(1007,)]
    assert "WARN" in project.run("source", "freshness")
    assert "only selects from" in project.run("query", "delete from app.public.t", fails=True)
    assert "no table or view `public.absent`" in project.run("query", "from app.public.absent", fails=True)
    project.run("report")
    written = [path for folder in ["lake", "target"] for path in (project.root / folder).rglob("*") if path.is_file()]
    assert not [path for path in written if b"hunter2" in path.read_bytes()]


def test_nothing_that_reads_postgres_counts_as_current(project, app):
    app.sql("create table t as select 1 as id, 'a' as v")
    tables = [{"name": "t", "columns": [{"name": "id", "data_tests": ["unique"]}]}]
    source = {"name": "app", "database": "app", "schema": "public", "tables": tables}
    project.write("models/sources.yml", json.dumps({"sources": [source]}))
    project.model("staged", "from {{ source('app', 't') }}", "materialized='view'")
    project.model("m", "select v, count(*) as n from {{ ref('staged') }} group by v")
    config = "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    project.write("snapshots/s.sql", f"{{% snapshot s %}} {config} from {{{{ ref('staged') }}}} {{% endsnapshot %}}")
    project.run("build")
    app.sql("update t set v = 'b'")
    project.run("plan")
    assert "reads Postgres" in project.run("build")
    assert project.rows("from m") == [("b", 1)] and project.rows("select v from s") == [("a",), ("b",)]
    app.sql("insert into t values (1, 'c')")
    project.run("test", fails=True)


def wait_for_lock(postgres):
    for _ in range(600):
        if postgres.sql("select 1 from pg_stat_activity where application_name = 'incx' and wait_event_type = 'Lock'"):
            return
        time.sleep(0.05)
    raise AssertionError("incx never came to the locked table")


def test_ranges_and_tables_share_one_snapshot(project, app):
    app.sql("""create table a (id int, pad text) partition by hash (id); create table b as select 1 as id;
        create table a0 partition of a for values with (modulus 2, remainder 0);
        create table a1 partition of a for values with (modulus 2, remainder 1);
        insert into a select i, repeat('x', 1000) from generate_series(1, 40000) i; create table c as select 1 as id""")
    project.model("first", "select count(*) as n from app.public.b")
    project.model("second", "-- {{ ref('first') }}\nselect count(*) as n, sum(id) as total from app.public.a")
    project.model("third", "-- {{ ref('first') }}\nfrom app.public.c")

    def build():
        with app.connect() as other:
            other.execute("lock table b")
            process = project.start("build")
            wait_for_lock(app)
            other.execute("insert into b values (2); delete from a where id > 9; truncate c; insert into c values (1)")
        assert "`c` was truncated or rewritten" in process.communicate()[0]

    ranges = [sent for sent in copies(app, build) if "ctid" in sent]
    assert project.rows("from first") == [(1,)] and project.rows("from second") == [(40000, 800020000)]
    assert len(ranges) > 1


def test_rows_longer_than_a_read_arrive_whole_among_notices(project, app):
    app.sql("""create function noisy(i int) returns text language plpgsql
        as $$ begin raise notice 'row %', i; return repeat('é' || i, 100000 * (i % 4)); end $$;
        create view v as select i, noisy(i) as long from generate_series(1, 20) i""")
    assert project.rows("select i, md5(long) from app.public.v") == app.sql("select i, md5(long) from v")


def test_a_lost_connection_leaves_the_table_as_it_was(project, app):
    view = "create or replace view v as select i, {} as ok from generate_series(1, 50000) i"
    app.sql(view.format("true"))
    project.model("m", "from app.public.v")
    project.run("build")
    app.sql(view.format("case when i = 40000 then pg_terminate_backend(pg_backend_pid()) end"))
    assert "cannot read the Postgres database `app`" in project.run("build", fails=True)
    assert project.rows("select count(ok) from m") == [(50000,)]


def test_tls_and_variables_are_as_in_libpq(project, postgres):
    postgres.sql("create view me as select ssl from pg_stat_ssl where pid = pg_backend_pid()")
    postgres.sql("grant pg_read_all_stats to reader")
    files = {name: str(postgres.folder / name) for name in ["root.crt", "stranger.crt", "client.crt", "client.key"]}
    base = {**project.env, "PGHOST": "localhost", "PGHOSTADDR": "127.0.0.1", "PGPORT": str(postgres.port)}
    base |= {"PGDATABASE": "postgres", "PGUSER": "reader", "PGPASSWORD": PASSWORD}
    full = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": files["root.crt"]}
    for path, env, expected in [
        ("", {}, "true"),
        ("sslmode=disable", {"PGSSLMODE": "require"}, "false"),
        ("sslmode=allow", {}, "false"),
        ("sslmode=allow user=tls_only", {}, "true"),
        ("sslmode=disable user=tls_only", {}, "no pg_hba.conf entry"),
        ("", full, "true"),
        ("host=elsewhere", full, "not valid for name"),
        ("host=elsewhere sslmode=verify-ca", full, "true"),
        ("sslmode=require", {"PGSSLROOTCERT": files["stranger.crt"]}, "UnknownIssuer"),
        ("sslmode=verify-ca", {}, "needs a root certificate"),
        ("user=certified", {"PGSSLCERT": files["client.crt"], "PGSSLKEY": files["client.key"]}, "true"),
        ("channel_binding=require", {}, "true"),
        ("sslmode=require", {"PGHOST": ""}, "true"),
        ("sslmode=require user=admin", {"PGHOST": str(postgres.folder), "PGHOSTADDR": ""}, "false"),
        (f"host={project.root},127.0.0.1", {"PGHOSTADDR": ""}, "true"),
        ("target_session_attrs=read-write", {}, "true"),
        ("target_session_attrs=read-only", {}, "not as `target_session_attrs` asks"),
        ("port=1,2", {}, "different numbers of servers"),
        ("password=hunter2", {}, "password authentication failed"),
        ("service=app", {"PGPASSWORD": "", "PGUSER": "nobody"}, "false"),
    ]:
        project.write(".pg_service.conf", "[other]\nuser=other\n[app]\nuser=reader\nsslmode=disable\n")
        project.write(".pgpass", f"*:*:*:other:wrong\nlocalhost:*:postgres:reader:{PASSWORD}\n")
        (project.root / ".pgpass").chmod(0o600)
        project.env = base | env
        attach(project, path)
        said = project.run("query", "--format", "csv", "from app.me", fails=expected not in ("true", "false"))
        assert expected in said and "hunter2" not in said, (path, said)
