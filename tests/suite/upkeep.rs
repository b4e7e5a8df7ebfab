//! The promises of maintenance that a script cannot reach: damage to files with random names, and exact races.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt};
use incx::run::Outcome;
use incx::{Access, Built, Connection, ErrorKind, Moment, RelationName, Scope, Tuning};
use itertools::Itertools;
use libtest_mimic::Trial;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use walkdir::WalkDir;

use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

const TABLE: &str = "lake/lake/main/m";

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("upkeep::tiny_runs_leave_few_files_and_a_short_log", tiny_runs),
        Trial::test("upkeep::check_names_each_damaged_file", damage),
        Trial::test("upkeep::a_time_gives_the_version_of_that_time", times),
        Trial::test("upkeep::a_builds_expiry_spares_restored_and_cloned_files", spared),
        Trial::test("upkeep::a_reader_that_a_vacuum_overtakes_gets_an_error", overtaken_reader),
        Trial::test("upkeep::a_failed_run_removes_its_files", failed_run),
        Trial::test("upkeep::in_a_bucket_clones_pin_the_first_origin_until_they_let_go", pins),
    ]
}

fn name(table: &str) -> RelationName {
    RelationName::new("lake", "main", table)
}

fn forgetful() -> Tuning {
    Tuning { retention: Some(Duration::ZERO), ..Tuning::default() }
}

/// Merges keys that no range can prune, each with the value `value`.
fn load(sandbox: &Sandbox, tuning: &Tuning, keys: (u32, u32), value: &str) -> Checked<Built> {
    let config = "{{ config(materialized='incremental', unique_key='k') }}";
    let (first, last) = keys;
    let select = format!("select md5(n::text) as k, {value} as v from generate_series({first}, {last}) t(n)");
    sandbox.write("models/m.sql", &format!("{config} {select}"))?;
    // Each load is other SQL, which a notice would point out.
    match sandbox.open(&Tuning { notices: false, ..tuning.clone() })?.build("m", false)? {
        Outcome::Built(built) if built.notices.is_empty() => Ok(built),
        other => Err(format!("{other:?}").into()),
    }
}

fn number(session: &Session, sql: &str) -> Checked<i64> {
    Ok(session.query(&format!("select ({sql})::bigint"))?.column(0).as_primitive::<Int64Type>().value(0))
}

/// All but those of a Delta log within the folder, which is a copy and has no checksums.
fn files(folder: &Path) -> BTreeSet<PathBuf> {
    let entries =
        WalkDir::new(folder).into_iter().filter_entry(|at| at.depth() == 0 || at.file_name() != "_delta_log").flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn problems(session: &Session, table: &str) -> Checked<String> {
    Ok(session.runtime.block_on(session.engine.check(&name(table)))?.problems.iter().join("\n"))
}

fn tiny_runs() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    for run in 0..60 {
        let built = load(&sandbox, &forgetful(), (run * 2, run * 2 + 2), &run.to_string())?;
        same(built.table_files.total <= 6, true)?;
        same(files(&sandbox.path(TABLE)).len() <= 20, true)?;
        same(files(&sandbox.path(TABLE).join("_delta_log")).len() <= 24, true)?;
    }
    let session = sandbox.open(&Tuning::default())?;
    same(number(&session, "select sum(v) from m")?, (0..60).sum::<i64>() * 2 + 59)?;
    same(problems(&session, "m")?, String::new())
}

fn damage() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    let tuning = Tuning { file_rows: 16, index_rows: 1, ..Tuning::default() };
    load(&sandbox, &tuning, (1, 64), "0")?;
    for run in 1..=10 {
        load(&sandbox, &tuning, (run * 5, run * 5), "1")?;
    }
    let session = sandbox.open(&tuning)?;
    same(problems(&session, "m")?, String::new())?;
    let mut kinds = BTreeSet::new();
    for path in files(&sandbox.path(TABLE)).iter().filter(|path| !path.to_string_lossy().contains("last_")) {
        let (whole, file) = (fs::read(path)?, path.file_name().unwrap_or_default().to_string_lossy());
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped[..], &whole[..whole.len() - 1]] {
            fs::write(path, damaged)?;
            same((problems(&session, "m")?.contains(&*file), &file), (true, &file))?;
        }
        if path.extension().is_some_and(|extension| extension != "json") {
            fs::remove_file(path)?;
            same(problems(&session, "m")?.contains(&format!("{file}` is missing")), true)?;
        }
        fs::write(path, whole)?;
        kinds.insert(path.with_file_name(path.extension().unwrap_or_default()));
    }
    // Data, deletion vectors, the index, the log and checkpoints.
    same(kinds.len(), 5)
}

fn times() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    for run in 1..=12 {
        load(&sandbox, &Tuning::default(), (1, 1), &run.to_string())?;
    }
    fs::remove_dir_all(sandbox.path(TABLE).join("_incx/checkpoints"))?;
    fs::remove_file(sandbox.path(TABLE).join("_incx/last_checkpoint.json"))?;
    let session = sandbox.open(&Tuning::default())?;
    for change in &session.runtime.block_on(session.engine.history(&name("m")))?[1..] {
        let at = |time| number(&session, &format!("select v from m at (timestamp => '{time:?}')"));
        let version = change.version as i64;
        same((at(change.time - Duration::from_micros(1))?, at(change.time)?), (version - 1, version))?;
    }
    Ok(())
}

/// One build expires too few versions to reach the restore, so it must spare the files that come back there.
fn spared() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    let session = sandbox.open(&Tuning::default())?;
    for run in 1..=45 {
        load(&sandbox, &Tuning::default(), (1, 1), &run.to_string())?;
        if run == 2 {
            session.runtime.block_on(session.engine.clone_table(&name("m"), &name("copy"), false))?;
        }
    }
    session.runtime.block_on(session.engine.restore(&name("m"), Moment::Version(1)))?;
    load(&sandbox, &forgetful(), (2, 2), "100")?;
    same(session.runtime.block_on(session.engine.history(&name("m")))?[0].version, 41)?;
    same(files(&sandbox.path(TABLE).join("data")).len(), 7)?;
    same((number(&session, "select sum(v) from m")?, number(&session, "select sum(v) from copy")?), (101, 2))
}

fn overtaken_reader() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    let tuning = Tuning { file_rows: 1, ..forgetful() };
    load(&sandbox, &tuning, (1, 20), "1")?;
    let session = sandbox.open(&tuning)?;
    let rows = session.runtime.block_on(session.engine.query(&Scope::default(), &"select * from m".into()))?;
    load(&sandbox, &tuning, (1, 20), "2")?;
    let error = incx::Error::from(session.runtime.block_on(rows.try_collect::<Vec<_>>()).err().ok_or("it read on")?);
    same((error.kind(), error.message().ends_with(".parquet` is missing")), (ErrorKind::Damaged, true))
}

fn failed_run() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    let tuning = Tuning { file_rows: 1000, ..Tuning::default() };
    // The last batch fails, after earlier ones have filled files.
    same(load(&sandbox, &tuning, (1, 20_000), "1 / (20000 - n)").is_err(), true)?;
    // An upload that was in flight may land after the run has tidied up.
    let (data, in_flight) = (sandbox.path(TABLE).join("data"), 3 + std::thread::available_parallelism()?.get() / 2);
    same((data.exists(), files(&data).len() <= in_flight), (true, true))
}

fn pins() -> Checked {
    let (sandbox, store) = (Sandbox::with_base_project()?, Arc::new(InMemory::new()));
    let access = Access { env: Some([("INCX_CACHE_MB".into(), "0".into())].into()), store: Some(store.clone()) };
    let session = sandbox.open_lake(Some("s3://bucket/lake"), &forgetful(), access)?;
    let Session { engine, runtime, runner } = &session;
    let connection = Connection::new(engine, &runner.project().target().into());
    // Gives the numbers of the origin's pins and data files after a vacuum.
    let run = |sql: &str| -> Checked<[usize; 2]> {
        runtime.block_on(connection.execute(&sql.into()))?;
        runtime.block_on(engine.vacuum(&name("m"), false))?;
        let count = |folder| runtime.block_on(store.list(Some(&format!("{TABLE}/{folder}").into())).count());
        Ok(["_incx/pins", "data"].map(count))
    };
    same(
        run(&["create table m as select 1 as v;", &"create or replace table copy clone m;".repeat(3)].concat())?,
        [1, 1],
    )?;
    same(run("create table second clone copy; drop table copy; create or replace table m as select 2 as v")?, [1, 2])?;
    same((number(&session, "select v from second")?, problems(&session, "second")?), (1, String::new()))?;
    let entry = "lake/lake/main/second/_delta_log/00000000000000000001.json".into();
    let entry = runtime.block_on(async { store.get(&entry).await?.bytes().await })?;
    same(String::from_utf8_lossy(&entry).contains(r#""path":"s3://bucket/lake/lake/main/m/data/"#), true)?;
    same(run("drop table second")?, [0, 1])
}
