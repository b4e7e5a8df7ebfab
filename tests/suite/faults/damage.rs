//! Harms each file of a table in turn. A query must give the right rows, or an error that names the file.

use std::collections::BTreeSet;
use std::fs;

use incx::Tuning;
use libtest_mimic::Trial;
use walkdir::WalkDir;

use super::ensure;
use super::workload::{self, Model};
use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

/// Enough for a checkpoint, and commits after it.
const LOADS: i64 = 12;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("faults::damage_is_named_and_never_loses_rows", each_file),
        Trial::test("faults::damage_can_be_recovered_from", recovery),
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
        // Only `incx check` reads a data file whole, as its checksum needs.
        if !name.ends_with(".parquet") {
            harms.push(("changed", Some([&sound[..middle], &[sound[middle] ^ 1], &sound[middle + 1..]].concat())));
        }
        if let Some(rest) = sound.strip_prefix(b"incx 2") {
            harms.push(("newer", Some([b"incx 3", rest].concat())));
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
    same(noticed.len(), 3 + 4 + 5)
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
