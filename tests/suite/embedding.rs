//! The Rust API, on the runtimes that programs really have: tokio's default stacks, with one thread or several.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, DictionaryArray, LargeListArray, LargeStringArray, RecordBatch, RecordBatchIterator, UInt8Array,
    record_batch,
};
use arrow::datatypes::{self as arrow_schema, Int8Type, Int32Type};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use futures::future::try_join_all;
use incx::project::{Project, ProjectOptions};
use incx::run::{Event, Outcome, Report, RunOptions, Runner};
use incx::{Dialect, Engine, Moment, NullKeys, OnSchemaChange, RelationName, RowStream, Script, Table, Write};
use itertools::Itertools;
use libtest_mimic::Trial;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use walkdir::WalkDir;

use crate::sandbox::Sandbox;
use crate::{Checked, same};

/// Small enough for a few thousand rows to have many files, and an index.
const TUNING: &str = "file_rows=500,row_group_rows=100,index_rows=100";

pub fn trials() -> Vec<Trial> {
    let tests = [
        on_each_runtime("each_write_has_its_strategys_rules", writes),
        on_each_runtime("a_bad_write_changes_nothing", bad_writes),
        on_each_runtime("other_arrow_forms_keep_their_values", arrow_forms),
        on_each_runtime("racing_readers_are_each_applied_once", races),
        on_each_runtime("changes_are_net", changes),
        on_each_runtime("a_lookup_opens_one_file", lookups),
        on_each_runtime("a_catalog_reads_and_never_writes", catalog),
        on_each_runtime("deep_sql_fits", deep_sql),
        on_each_runtime("jinja_queries_work_or_are_refused", jinja_queries),
        on_each_runtime("a_cancelled_build_stops_and_tidies_up", cancel),
    ];
    let typing = Trial::test("embedding::a_typed_statement_is_complete_at_its_semicolon", typing);
    tests.into_iter().flatten().chain([typing]).collect()
}

fn typing() -> Checked {
    for dialect in [Dialect::DuckDb, Dialect::Snowflake] {
        let open = ["select 1", "select 1; select", "select ';", "select \";", "select $$;", "select 1; /* ;"];
        same(open.map(|text| Script::is_complete(text, dialect)), [false; 6])?;
        let complete = ["select 1;", "select ';'; -- done", "select ) 1;"];
        same(complete.map(|text| Script::is_complete(text, dialect)), [true; 3])?;
    }
    Ok(())
}

fn on_each_runtime<F: Future<Output = Checked> + 'static>(name: &str, test: fn(Site) -> F) -> [Trial; 2] {
    [("one_thread", Builder::new_current_thread as fn() -> Builder), ("threads", Builder::new_multi_thread)].map(
        |(flavour, builder)| {
            let run = move || builder().enable_all().build()?.block_on(test(Site::new(TUNING)?));
            Trial::test(format!("embedding::{name}::{flavour}"), move || {
                std::thread::Builder::new().stack_size(2 << 20).spawn(run)?.join().map_err(|_| "it panicked")?
            })
        },
    )
}

struct Site {
    sandbox: Sandbox,
    engine: Engine,
}

impl Site {
    fn new(tuning: &str) -> Checked<Self> {
        let sandbox = Sandbox::with_base_project()?;
        Ok(Self { engine: Engine::open(&sandbox.path("lake").to_string_lossy(), tuning.parse()?)?, sandbox })
    }

    async fn sql(&self, sql: &str) -> Checked<RowStream> {
        Ok(self.engine.connect(Dialect::DuckDb).query(sql).await?)
    }

    async fn shown(&self, sql: &str) -> Checked<String> {
        shown(self.sql(sql).await?).await
    }

    /// The table `t`, with a query's rows.
    async fn table(&self, sql: &str, cluster_by: &[&str]) -> Checked<Table> {
        let rows = self.sql(sql).await?;
        let table = self.engine.create_table(&RelationName::new("db", "s", "t"), &rows.schema(), cluster_by).await?;
        table.append(rows).await?;
        Ok(table)
    }

    fn runner(&self) -> Checked<Runner> {
        let (project_dir, env) = (Some(self.sandbox.path("")), Some(HashMap::new()));
        Ok(Runner::new(Project::load(&ProjectOptions { project_dir, env, ..Default::default() })?, self.engine.clone()))
    }
}

/// The rows in order, as `1,a 2,b`.
async fn shown(rows: impl Into<RowStream>) -> Checked<String> {
    let rows = rows.into().into_batch().await?;
    let line =
        |row| rows.columns().iter().map(|column| array_value_to_string(column, row)).collect::<Result<Vec<_>, _>>();
    let lines: Vec<_> = (0..rows.num_rows()).map(line).try_collect()?;
    Ok(lines.iter().map(|line| line.join(",")).sorted().join(" "))
}

fn values(rows: &str) -> String {
    format!("select * from (values {rows}) v(id, part, n)")
}

fn refused<T>(outcome: incx::Result<T>, words: &str) -> Checked {
    match outcome {
        Err(error) if error.to_string().contains(words) => Ok(()),
        other => Err(format!("expected an error with `{words}`, and got {:?}", other.err()).into()),
    }
}

async fn writes(site: Site) -> Checked {
    let table = site.table(&values("(1, 'a', 1), (2, 'b', 2)"), &["part"]).await?;
    let steps = [
        (Write::merge(&["id"]), "(2, 'b', 3), (3, 'b', 3)", "1,a,1 2,b,3 3,b,3"),
        (Write::merge_columns(&["id"], &["n"]), "(1, 'z', 9)", "1,a,9 2,b,3 3,b,3"),
        (Write::delete_insert(&["id"]), "(3, 'c', 4), (3, 'c', 5)", "1,a,9 2,b,3 3,c,4 3,c,5"),
        (Write::overwrite_partitions(&["part"]), "(4, 'c', 6)", "1,a,9 2,b,3 4,c,6"),
        (Write::overwrite(), "(null, 'd', 7), (5, 'd', 7)", ",d,7 5,d,7"),
        (Write::merge(&["id"]).null_keys(NullKeys::Match), "(null, 'd', 8)", ",d,8 5,d,7"),
    ];
    for ((how, rows, expected), version) in steps.into_iter().zip(3..) {
        same(table.write(site.sql(&values(rows)).await?, &how).await?.version >= version, true)?;
        same(&*shown(table.latest().await?.scan().await?).await?, expected)?;
    }
    let before = table.latest().await?.version();
    let again = table.upsert(site.sql(&values("(5, 'd', 7)")).await?, &["id"]).await?;
    same((again.version, again.rows.unchanged, again.files_written), (before, 1, 0))?;
    let wider = Write::append().on_schema_change(OnSchemaChange::AppendNewColumns);
    table.write(site.sql("select 6 as ID, true as extra").await?, &wider).await?;
    same(&*site.shown("select * from t where id > 4").await?, "5,d,7, 6,,,true")?;
    same(&*shown(table.at(Moment::Version(2)).await?.scan().await?).await?, "1,a,1 2,b,2")
}

async fn bad_writes(site: Site) -> Checked {
    let table = site.table(&values("(1, 'a', 1), (null, 'b', 2)"), &[]).await?;
    let cases = [
        (Write::merge(&["id"]), values("(1, 'a', 2), (1, 'a', 3)"), "key"),
        (Write::merge(&["id"]), values("(null, 'a', 2)"), "NULL"),
        (Write::merge(&[]), values("(1, 'a', 2)"), "at least one column"),
        (Write::merge(&["nothing"]), values("(1, 'a', 2)"), "nothing"),
        (Write::overwrite_partitions(&[]), values("(1, 'a', 2)"), "at least one column"),
        (Write::overwrite(), values("(1, 'a', 2.5)"), "cannot hold the value 2.5"),
        (Write::append(), "select 1 as id".to_owned(), "the rows lack the table's column(s) `part`, `n`"),
        (Write::append(), "select *, 1 as more from t".to_owned(), "the table lacks the rows' column(s) `more`"),
    ];
    for (how, sql, words) in cases {
        refused(table.write(site.sql(&sql).await?, &how).await, words)?;
    }
    let good = site.sql("select * from t").await?.into_batch().await?;
    let reader = |last| RowStream::from_reader(RecordBatchIterator::new([Ok(good.clone()), last], good.schema()));
    refused(table.append(reader(Err(ArrowError::ParseError("torn".to_owned())))).await, "torn")?;
    refused(table.append(reader(good.project(&[2, 1, 0]))).await, "other columns")?;
    refused(site.engine.create_table(table.name(), &good.schema(), &[]).await, "exists already")?;
    refused(site.engine.table(&RelationName::new("db", "s", "u")).await, "no table")?;
    same(table.latest().await?.version(), 2)
}

async fn arrow_forms(site: Site) -> Checked {
    let rows = RecordBatch::try_from_iter([
        ("small", Arc::new(UInt8Array::from(vec![255])) as ArrayRef),
        ("large", Arc::new(LargeStringArray::from(vec!["no json"]))),
        ("coded", Arc::new(DictionaryArray::<Int8Type>::from_iter(["red"]))),
        ("list", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]))),
    ])?;
    let table = site.engine.create_table(&RelationName::new("db", "s", "t"), &rows.schema(), &[]).await?;
    table.upsert(rows, &["large"]).await?;
    same(&*site.shown("select small, upper(large), coded, list[1] from t").await?, "255,NO JSON,red,1")?;

    // Within incx, nanoseconds past 2249 have other integers than they do in Arrow.
    let late = ScalarValue::TimestampNanosecond(Some(9_000_000_000_000_000_000), None);
    let rows = RecordBatch::try_from_iter([("at", late.to_array()?)])?;
    let times = site.engine.create_table(&RelationName::new("db", "s", "times"), &rows.schema(), &[]).await?;
    times.append(rows).await?;
    same(&*site.shown(r#"select "at", year("at") from times"#).await?, "2255-03-14T16:00:00,2255")?;
    same(&*shown(times.latest().await?.scan().await?).await?, "2255-03-14T16:00:00")?;
    same(&*shown(times.latest().await?.lookup(&[("at", late)]).await?).await?, "2255-03-14T16:00:00")?;

    site.sql("create table db.s.notes (body json)").await.map(drop)?;
    let notes = site.engine.table(&RelationName::new("db", "s", "notes")).await?;
    notes.append(record_batch!(("body", Utf8, [r#"{"a": 1}"#]))?).await?;
    refused(notes.append(record_batch!(("body", LargeUtf8, ["{"]))?).await, "not JSON")?;
    same(&*site.shown("select body->>'a' from notes").await?, "1")
}

async fn races(site: Site) -> Checked {
    let table = site.table("select 0::bigint as id", &[]).await?;
    let write = |id: i64| {
        let rows = record_batch!(("id", Int64, [id]));
        table.append(RowStream::from_reader(RecordBatchIterator::new([rows], Arc::new(id_schema()))))
    };
    try_join_all((1..8).map(write)).await?;
    same(&*site.shown("select * from t").await?, "0 1 2 3 4 5 6 7")
}

fn id_schema() -> arrow_schema::Schema {
    arrow_schema::Schema::new(vec![arrow_schema::Field::new("id", arrow_schema::DataType::Int64, true)])
}

async fn changes(_: Site) -> Checked {
    // So little memory that the changes are netted in slices.
    let site = Site::new(&format!("{TUNING},memory_limit=40000"))?;
    let table = site.table("select range as id, range as n from range(2000)", &[]).await?;
    let edits =
        "update t set n = -1 where id = 7; insert into t values (5000, 0), (8, 8); delete from t where id in (9, 5000)";
    site.sql(edits).await.map(drop)?;
    site.engine.optimize(table.name()).await?;
    table.write(site.sql("select * from t").await?, &Write::overwrite()).await?;
    let now = table.latest().await?;
    let changes = now.changes_since(2).await?;
    same((&*shown(changes.added).await?, &*shown(changes.removed).await?), ("7,-1 8,8", "7,7 9,9"))?;
    let none = now.changes_since(now.version()).await?;
    same(shown(none.added).await? + &shown(none.removed).await?, String::new())?;
    refused(now.changes_since(99).await, "has no version 99")?;
    site.sql("alter table t drop column n").await.map(drop)?;
    refused(table.latest().await?.changes_since(2).await, "dropped or retyped")
}

async fn lookups(site: Site) -> Checked {
    let table =
        site.table("select range as id, md5(range::text) as hash, range % 3 as n from range(5000)", &[]).await?;
    site.sql("delete from t where id = 11").await.map(drop)?;
    let hash = site.shown("select hash from t where id = 4321").await?;
    table.index(&["hash", "n"]).await?;
    let keys = [vec![("ID", ScalarValue::from(4321))], vec![("n", 1.into()), ("hash", hash.as_str().into())]];
    for key in keys {
        let open = table.latest().await?;
        same((shown(open.lookup(&key).await?).await?, open.files().read), (format!("4321,{hash},1"), 1))?;
    }
    let open = table.latest().await?;
    for absent in [11.into(), 5000.into(), ScalarValue::Null] {
        same(open.lookup(&[("id", absent)]).await?.num_rows(), 0)?;
    }
    same(open.lookup(&[("n", 0.into())]).await?.num_rows(), 1667)?;
    refused(open.lookup(&[("id", 1.5.into())]).await, "cannot hold")?;
    refused(open.lookup(&[("ix", 1.into())]).await, "did you mean `id`")
}

async fn catalog(site: Site) -> Checked {
    let context = SessionContext::new();
    context.register_catalog("db", site.engine.catalog("db").await?);
    site.table(&values("(1, 'a', 1), (2, 'a', 2), (3, 'b', 3), (4, 'b', 4)"), &[]).await?;
    let view =
        "select id, part, n / 2 as half from db.s.t qualify row_number() over (partition by part order by n desc) = 1";
    site.sql(&format!("delete from t where id = 4; create view db.s.v as {view}")).await.map(drop)?;
    let ask = async |sql: &str| shown(context.sql(sql).await?.execute_stream().await?).await;
    same(&*ask("select id, half, n / 2 from db.s.v join db.s.t using (id)").await?, "2,1.0,1 3,1.5,1")?;
    same(&*ask("select half from db.s.v where id in (1, 3) and upper(part) = 'B'").await?, "1.5")?;
    same(&*ask("select count(*) from db.s.v").await?, "2")?;
    let writes = [
        "insert into db.s.t values (9, 'z', 9)",
        "update db.s.t set n = 0",
        "delete from db.s.t",
        "truncate table db.s.t",
        "drop table db.s.t",
        "create table db.s.u as values (1)",
    ];
    for sql in writes {
        same((sql, ask(sql).await.is_err()), (sql, true))?;
    }
    same(&*ask("select count(*) from db.s.t").await?, "3")
}

async fn deep_sql(site: Site) -> Checked {
    site.table("select 1 as id", &[]).await?;
    let cases = format!("select {}id{} as id from db.s.t", "case when id > 0 then ".repeat(390), " end".repeat(390));
    let chain = (0..120).map(|at| format!(", c{} as (select id from c{at} group by id)", at + 1)).join("");
    for sql in [cases, format!("with c0 as (select id from db.s.t){chain} select max(id) as id from c120")] {
        // Each side of a union is a task.
        let sql = format!("({sql}) union all select id + 1 from db.s.t");
        same(&*site.shown(&sql).await?, "1 2")?;
        site.sandbox.write("models/deep.sql", &format!("{{{{ config(materialized='table') }}}} {sql}"))?;
        let report = site.runner()?.run(&RunOptions::default(), &mut |_| {}).await?;
        same(report.succeeded(), true).map_err(|_| format!("{report:?}"))?;
    }
    Ok(())
}

async fn jinja_queries(site: Site) -> Checked {
    site.sandbox.write("models/asks.sql", "select {{ run_query('select 7')[0][0] if execute }} as n")?;
    let Report { results, .. } = site.runner()?.run(&RunOptions::default(), &mut |_| {}).await?;
    match (&results[0].outcome, Handle::current().runtime_flavor()) {
        (Outcome::Error(error), RuntimeFlavor::CurrentThread) => refused::<()>(Err(error.clone()), "multi-threaded"),
        _ => same(&*site.shown("select n from asks").await?, "7"),
    }
}

async fn cancel(site: Site) -> Checked {
    let model = |name: &str, sql: &str| {
        site.sandbox.write(&format!("models/{name}.sql"), &format!("{{{{ config(materialized='table') }}}} {sql}"))
    };
    model("first", "select 1 as n")?;
    model("long", "select e.* from generate_events(0, 50000, 1000, 1, 'integer') e -- {{ ref('first') }}")?;
    model("last", "select count(*) as n from {{ ref('long') }}")?;
    let (runner, options) = (site.runner()?, RunOptions::default());
    let (token, lake) = (options.cancel.clone(), site.sandbox.path("lake"));
    let mut on_event = |event: Event<'_>| {
        if let Event::Started { node, progress } = event
            && node.name == "long"
        {
            let (token, progress) = (token.clone(), progress.clone());
            tokio::spawn(async move {
                while progress.rows_written() < 2000 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                token.cancel();
            });
        }
    };
    let report = runner.run(&options, &mut on_event).await?;
    let summaries = report.results.iter().map(|result| matches!(result.outcome, Outcome::Cancelled));
    same(summaries.collect_vec(), vec![false, true, true])?;
    let all_stopped = async {
        while Handle::current().metrics().num_alive_tasks() > 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), all_stopped).await?;
    same(&*site.shown("select table_name from information_schema.tables").await?, "first")?;
    let is_left = |entry: &walkdir::DirEntry| entry.path().to_string_lossy().contains("/long/data/");
    // An upload that was under way may still land.
    same(WalkDir::new(lake).into_iter().flatten().filter(is_left).count() < 4, true)
}
