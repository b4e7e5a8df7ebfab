//! Errors, limits, and the shapes of plans that pruning relies on. Answers are tested by `tests/facts/`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use itertools::Itertools;

use super::*;
use crate::scan::FileFormat;
use crate::{Position, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

fn session() -> SessionState {
    let mut state = SessionStateBuilder::new().with_default_features().build();
    state.mark_start_execution();
    state
}

/// Plans with one table, `events(Id, ts, day)`.
fn planned(state: &SessionState, sql: &str, dialect: Dialect) -> Result<LogicalPlan> {
    let columns: [(&str, ArrayRef); 3] = [
        ("Id", Arc::new(Int64Array::from(vec![1]))),
        ("ts", Arc::new(TimestampMicrosecondArray::from(vec![0]))),
        ("day", Arc::new(Date32Array::from(vec![0]))),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let events = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap()));
    plan(
        state,
        parse(sql, dialect)?,
        &HashMap::from([(TableRef::Named(vec!["events".into()]), events)]),
        &crate::Scope::default(),
        &mut Vec::new(),
    )
    .map(|bound| bound.plan)
}

/// The rows as text, having checked that their types are those that the plan promised.
async fn answer(state: &SessionState, sql: &str, dialect: Dialect) -> Result<String, String> {
    let plan = planned(state, sql, dialect).map_err(|error| error.to_string())?;
    let physical = state.create_physical_plan(&plan).await.map_err(|error| error.to_string())?;
    let mut rows = Vec::new();
    for batch in collect(physical, state.task_ctx()).await.map_err(|error| error.to_string())? {
        let promised = plan.schema().fields().iter().map(|field| field.data_type());
        assert_eq!(
            batch.columns().iter().map(|column| column.data_type()).collect_vec(),
            promised.collect_vec(),
            "{sql}"
        );
        for row in 0..batch.num_rows() {
            let values = batch.columns().iter().map(|column| match column.is_null(row) {
                true => "null".to_owned(),
                false => array_value_to_string(column, row).unwrap(),
            });
            rows.push(values.format(", ").to_string());
        }
    }
    Ok(rows.join("; "))
}

#[test]
fn tables_leave_out_ctes_that_are_in_scope() {
    let sql = "with a as (select * from a), b as (select * from A, c), c as (select 1)
               select (select 1 from Db.\"s.1\".T) from b, c, read_csv(['x', 'y'], Header = true, delim = ';'), 'p/*.parquet'";
    let named = |parts: &[&str]| TableRef::Named(parts.iter().map(|part| part.to_string()).collect());
    let options = vec![("header".into(), "true".into()), ("delim".into(), ";".into())];
    let expected = [
        named(&["a"]),
        named(&["c"]),
        named(&["Db", "s.1", "T"]),
        TableRef::Files { format: FileFormat::Csv, patterns: vec!["x".into(), "y".into()], options },
        TableRef::Files { format: FileFormat::Parquet, patterns: vec!["p/*.parquet".into()], options: vec![] },
    ];
    for dialect in [DuckDb, Snowflake] {
        let (tables, places): (Vec<_>, Vec<_>) = parse(sql, dialect).unwrap().tables().into_iter().unzip();
        assert_eq!(tables, expected);
        assert_eq!(places[0], Some(Position { line: 1, column: 26 }));
    }
}

#[test]
fn errors_have_a_place_and_a_remedy() {
    for (sql, message, hint, column) in [
        ("select\n  tss from events", "unknown column `tss`", Some("did you mean `ts`?"), 3),
        ("select\n  evnts.ts from events", "unknown table or alias `evnts`", Some("did you mean `events`?"), 3),
        ("select\n  1, coalesc(1)", "unknown function `coalesc`", Some("did you mean `coalesce`?"), 6),
        ("select\n  ts::timestmp from events", "unknown type `timestmp`", Some("did you mean `timestamp`?"), 3),
        ("select\n  dateadd(dya, 1, ts) from events", "unknown date part `dya`", Some("did you mean `day`?"), 11),
        ("select 1\n  from events e f", "syntax error: did not expect `f` here", None, 17),
        ("select 1;\n  select 2", "there is more than one statement", None, 3),
        ("\n  drop table events", "incx does not support `drop` statements", Some("write a `select`"), 3),
    ] {
        let error = planned(&session(), sql, Snowflake).unwrap_err();
        assert_eq!((error.message(), error.hint()), (message, hint));
        assert_eq!(error.sql_position(), Some(Position { line: 2, column }), "{sql}");
    }
}

#[test]
fn plans_keep_the_shapes_that_pruning_needs() {
    let state = session();
    let shown = |sql: &str| planned(&state, sql, Snowflake).unwrap().display_indent().to_string();
    assert_eq!(
        shown("select DBT_INTERNAL_DEST.id, ts::date as D from events as Dbt_Internal_Dest"),
        "Projection: dbt_internal_dest.Id AS id, cast_time::Date32(dbt_internal_dest.ts) AS D\n  \
         SubqueryAlias: dbt_internal_dest\n    TableScan: events"
    );
    let filter = |condition: &str| {
        let plan =
            planned(&state, &format!("select to_date(ts) as d from events where {condition}"), Snowflake).unwrap();
        let plan = state.optimize(&plan).unwrap().display_indent().to_string();
        plan.lines().find_map(|line| line.trim().strip_prefix("Filter: ")).unwrap().to_owned()
    };
    assert_eq!(
        filter("d >= dateadd(day, -3, '2025-01-04'::date)"),
        "cast_time::Date32(events.ts) >= Date32(\"2025-01-01\")"
    );
    assert!(filter("ts > current_timestamp - interval '6 hours'").starts_with("events.ts > TimestampMicrosecond("));
}

#[test]
fn seed_types_follow_the_dialect() {
    assert_eq!(parse_type("FLOAT", Snowflake).unwrap(), DataType::Float64);
    assert_eq!(parse_type("float", DuckDb).unwrap(), DataType::Float32);
    assert_eq!(parse_type("Number(12, 2)", Snowflake).unwrap(), DataType::Decimal128(12, 2));
    assert_eq!(parse_type("timestamp_ntz(9)", Snowflake).unwrap(), DataType::Timestamp(TimeUnit::Nanosecond, None));
    assert_eq!(parse_type("int; drop", DuckDb).unwrap_err().message(), "syntax error: did not expect `;` here");
}

/// Each shape runs at a size that people write, and is refused at a size that would overflow the stack.
#[test]
fn deep_sql_runs_or_is_refused() {
    // Optimised, it must fit tokio's default stack. Unoptimised frames are far larger, so then it gets the binary's.
    let stack = if cfg!(debug_assertions) { 64 << 20 } else { 2 << 20 };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(deep_sql());
    std::thread::Builder::new().stack_size(stack).spawn(run).unwrap().join().unwrap();
}

async fn deep_sql() {
    type Shape = fn(usize) -> String;
    fn ctes(n: usize, body: fn(usize) -> String) -> String {
        let chain = (0..n).map(|i| format!(", c{} as ({})", i + 1, body(i))).join("");
        format!("with c0 as (select id from events){chain} select max(id) from c{n}")
    }
    let shapes: [(usize, Shape); 15] = [
        (6, |n| format!("select {}id{} from events", "case when id > 0 then 1 * ".repeat(n), " end".repeat(n))),
        (60, |n| format!("select {}id{} from events", "nvl(".repeat(n), ", -id)".repeat(n))),
        (3, |n| format!("select {}id{} from events", "nvl(1 * ".repeat(n), ", -id)".repeat(n))),
        (60, |n| format!("select {}1{}", "(".repeat(n), ")".repeat(n))),
        (60, |n| format!("select id from {}events{}", "(select id from ".repeat(n), ")".repeat(n))),
        (60, |n| format!("select id from {}events{}", "(".repeat(n), ")".repeat(n))),
        (100, |n| format!("select id{} from events", " * id".repeat(n))),
        (1_900, |n| {
            format!("select id from events where id < 0{}", (0..n).map(|i| format!(" or id % 7 = {i}")).join(""))
        }),
        (500, |n| {
            format!("select max(id) from (select id from events{})", " union all select id from events".repeat(n))
        }),
        (390, |n| format!("select {}id{} from events", "case when id > 0 then ".repeat(n), " end".repeat(n))),
        (100, |n| format!("select {}id from events", "- - ".repeat(n / 2))),
        (120, |n| ctes(n, |i| format!("select id from c{i} group by id"))),
        (5, |n| ctes(n, |i| format!("select id from c{i} union all select id from c{i}"))),
        (8, |n| {
            format!(
                "select a{n} from (select id as a0{} from events)",
                (0..n).map(|i| format!(", a{i} * a{i} as a{}", i + 1)).join("")
            )
        }),
        (20, |n| {
            format!("select e.id from events e{}", (0..n).map(|i| format!(" join events e{i} using (id)")).join(""))
        }),
    ];
    let state = session();
    for (size, shape) in shapes {
        assert_eq!(answer(&state, &shape(size), Snowflake).await.as_deref(), Ok("1"), "{}", shape(2));
        let refusal = answer(&state, &shape(size * 20), Snowflake).await.unwrap_err();
        assert!(refusal.contains("too deeply") || refusal.contains("parts once"), "{}: {refusal}", shape(2));
    }
}

#[test]
fn the_manual_lists_every_function() {
    let manual = concat!(include_str!("../../docs/functions.md"), include_str!("../../docs/nested.md"));
    let missing = functions::names().filter(|name| !manual.contains(&format!("`{name}`"))).sorted().collect_vec();
    assert_eq!(missing, [""; 0]);
}
