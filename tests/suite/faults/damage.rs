//! Harms each file of a table in turn. A query must give the right rows, or an error that names the file.

use std::collections::BTreeSet;
use std::fs;

use arrow::util::pretty::pretty_format_batches;
use incx::Tuning;
use itertools::Itertools;
use libtest_mimic::Trial;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ensure;
use super::processes::setting;
use super::workload::{self, Model};
use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

/// Enough for a checkpoint, and commits after it.
const LOADS: i64 = 12;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("faults::damage_is_named_and_never_loses_rows", each_file),
        Trial::test("faults::damage_can_be_recovered_from", recovery),
        Trial::test("faults::no_flipped_bit_gives_a_wrong_row", flips),
    ]
}

fn built() -> Checked<(Sandbox, Session, Model)> {
    let (sandbox, model) = (Sandbox::with_base_project()?, Model::Merge);
    model.write(&sandbox, "raw")?;
    let session = sandbox.open(&Tuning { compaction: false, ..Tuning::default() })?;
    for number in 1..=LOADS {
        workload::land(&sandbox, number)?;
        session.build(&model.name(), false)?;
    }
    Ok((sandbox, session, model))
}

fn each_file() -> Checked {
    let (sandbox, session, model) = built()?;
    let mut noticed = BTreeSet::new();
    let found: Vec<_> = WalkDir::new(sandbox.path("lake/lake")).into_iter().flatten().collect();
    for file in found.iter().filter(|found| found.file_type().is_file()) {
        let (path, name, sound) = (file.path(), file.file_name().to_string_lossy(), fs::read(file.path())?);
        let middle = sound.len() / 2;
        let mut harms = vec![("lost", None), ("emptied", Some(Vec::new())), ("cut", Some(sound[..middle].to_vec()))];
        harms.push(("changed", Some([&sound[..middle], &[sound[middle] ^ 1], &sound[middle + 1..]].concat())));
        if let Some(rest) = sound.strip_prefix(b"incx 3") {
            harms.push(("newer", Some([b"incx 4", rest].concat())));
        }
        for (harm, bytes) in harms {
            bytes.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes))?;
            match model.load_held(&session) {
                Ok(load) => same((&name, harm, load), (&name, harm, LOADS))?,
                Err(failure) => {
                    let message = failure.message().unwrap_or_default();
                    ensure(
                        message.contains(&*name) && (harm != "newer" || message.contains("upgrade")),
                        (&name, harm, message),
                    )?;
                    noticed.insert((path.extension().unwrap_or_default().to_owned(), harm));
                }
            }
            fs::write(path, &sound)?;
        }
    }
    same(noticed.len(), 4 + 4 + 5)
}

/// The remedies that docs/guarantees.md gives.
fn recovery() -> Checked {
    let (sandbox, session, model) = built()?;
    let table = sandbox.path("lake/lake/main").join(model.name());
    for (lost, pointer, load) in [
        (format!("log/{LOADS:020}"), "last_version", LOADS - 1),
        (format!("checkpoints/{:020}", 10), "last_checkpoint", LOADS),
    ] {
        fs::remove_file(table.join(format!("_incx/{lost}.json")))?;
        ensure(model.load_held(&session).is_err(), lost)?;
        fs::remove_file(table.join(format!("_incx/{pointer}.json")))?;
        same(model.load_held(&session)?, load)?;
        session.build(&model.name(), false)?;
        same(model.load_held(&session)?, LOADS)?;
    }
    fs::remove_dir_all(table.join("data"))?;
    session.build(&model.name(), true)?;
    same(model.load_held(&session)?, LOADS)
}

const KEYED: &str = "{{ config(materialized='incremental', unique_key='k', incremental_strategy='merge') }}
select md5(id::varchar) as k, id, load, id / 7 as share from read_parquet('raw/*.parquet')
{% if is_incremental() %} where load > (select max(load) from {{ this }}) {% endif %}
qualify row_number() over (partition by id order by load desc) = 1";
const TOTALS: &str = "{{ config(materialized='table') }} select id % 50 as part, count(*) as n, avg(load) as mean from {{ ref('keyed') }} group by 1";
const READS: [&str; 3] = [
    "select count(*), count(distinct k), max(k), sum(id * load), sum(share::bigint * id) from keyed",
    "select * from keyed where id in (77, 1500) order by id",
    "select * from totals order by part",
];

/// Flips one bit in a file of each kind in turn, and then reads, builds and compacts. `INCX_FLIPS` says how many.
fn flips() -> Checked {
    let (sandbox, tuning) =
        (Sandbox::with_base_project()?, "index_rows=20,file_rows=1500,row_group_rows=500,cost_choice=off".parse()?);
    sandbox.write("models/keyed.sql", KEYED)?;
    sandbox.write("models/totals.sql", TOTALS)?;
    let land = |session: &Session, load: u32, step: u32| {
        let rows = format!("select range * {step} as id, {load} as load from range({})", 3000 / step + load);
        sandbox.write_parquet(&format!("raw/{load}.parquet"), &session.query(&rows)?, 1000)
    };
    sandbox.write("profiles.yml", "p: {target: t, outputs: {t: {type: incx, dialect: duckdb, atomic: true}}}")?;
    sandbox.write("dbt_project.yml", "{name: p, profile: p}")?;
    let first = sandbox.open(&tuning)?;
    for (load, step) in [(1, 1), (2, 13)] {
        land(&first, load, step)?;
        first.build_all(false)?;
    }
    land(&first, 3, 29)?;
    let files = WalkDir::new(sandbox.path("lake")).into_iter().flatten().filter(|found| found.file_type().is_file());
    let files = files.filter(|file| file.file_name() != "reserve");
    let files: Vec<_> = files.map(|file| fs::read(file.path()).map(|bytes| (file.into_path(), bytes))).try_collect()?;
    // Each answer is there unless an error has come before it.
    let answers = |flip: Option<(usize, usize)>| -> Checked<Vec<Option<String>>> {
        fs::remove_dir_all(sandbox.path("lake"))?;
        for (at, (path, bytes)) in files.iter().enumerate() {
            let mut bytes = bytes.clone();
            flip.iter().filter(|(file, _)| *file == at).for_each(|(_, bit)| bytes[bit / 8] ^= 1 << (bit % 8));
            fs::write(sandbox.place(path)?, bytes)?;
        }
        let session = sandbox.open(&tuning)?;
        let read = |sql: &&str| Some(pretty_format_batches(&[session.query(sql).ok()?]).ok()?.to_string());
        let mut answers = READS.iter().map(read).collect_vec();
        if session.runtime.block_on(session.runner.run(&Default::default(), &mut |_| {}))?.succeeded() {
            for table in session.runtime.block_on(session.engine.tables())? {
                session.runtime.block_on(session.engine.optimize(&table)).ok();
            }
            answers.extend(READS.iter().map(read));
        }
        Ok(answers)
    };
    let kind = |at: &usize| {
        let (path, _) = &files[*at];
        let is_state = path.to_string_lossy().contains("/state-");
        (path.parent().and_then(|folder| folder.file_name()), path.extension(), is_state)
    };
    let kinds = (0..files.len()).into_group_map_by(kind).into_iter().sorted().collect_vec();
    let (expected, mut noticed) = (answers(None)?, BTreeSet::new());
    same(expected.iter().flatten().count(), 2 * READS.len())?;
    for (turn, (kind, members)) in (0..setting("INCX_FLIPS", 72)?).zip(kinds.iter().cycle()) {
        let random = |below: usize, salt| xxh3_64_with_seed(&turn.to_le_bytes(), salt) as usize % below;
        let file = members[random(members.len(), 1)];
        let found = answers(Some((file, random(8 * files[file].1.len(), 2))))?;
        let is_right = found.iter().zip(&expected).all(|(found, expected)| found.is_none() || found == expected);
        ensure(is_right, (turn, &files[file].0, &found))?;
        noticed.extend((found != expected).then_some(kind.1).flatten());
    }
    same(noticed.into_iter().collect_vec(), ["bin", "json", "keys", "parquet"].map(std::ffi::OsStr::new).to_vec())
}
