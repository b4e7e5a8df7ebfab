//! Runs the SQL facts in `tests/facts`, whose README gives their form. Each file is one test.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use libtest_mimic::Trial;
use regex::Regex;

use crate::Checked;
use crate::sandbox::{Sandbox, repository};

pub fn trials() -> Checked<Vec<Trial>> {
    let mut trials = Vec::new();
    for dialect in ["duckdb", "snowflake"] {
        let folder = repository().join("tests/facts").join(dialect);
        for path in fs::read_dir(folder)?.map_ok(|at| at.path()).collect::<Result<Vec<_>, _>>()?.into_iter().sorted() {
            let name = format!("facts::{dialect}::{}", path.file_stem().unwrap_or_default().display());
            if path.ends_with("large.facts") {
                let path = path.clone();
                trials.push(Trial::test(format!("{name}_spilled"), move || {
                    check(&path, dialect, "memory_limit=8000000")
                }));
            }
            trials.push(Trial::test(name, move || check(&path, dialect, "")));
        }
    }
    Ok(trials)
}

fn check(path: &Path, dialect: &str, tuning: &str) -> Checked {
    let (sandbox, mut failures) = (Sandbox::empty()?, Vec::new());
    let is_whole = Regex::new(r"^(select|with|from|pivot|unpivot|values)\b")?;
    let cell = Regex::new(r#"("(?:[^"]|"")*"|[^,\n]*)([,\n])"#)?;
    for fact in fs::read_to_string(path)?.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let (query, expected) = fact.rsplit_once(" ==>").map_or((fact, "true"), |(query, rows)| (query, rows.trim()));
        let sql = if is_whole.is_match(query) { query.to_owned() } else { format!("select {query}") };
        let words = ["query", "--dialect", dialect, "--format", "csv", &sql];
        let done = sandbox.incx().env("INCX_TUNING", tuning).args(words).output()?;
        let (rows, said) = (rows(&String::from_utf8(done.stdout)?, &cell), String::from_utf8(done.stderr)?);
        let holds = match expected.strip_prefix("error: ").or(expected.strip_prefix("refused: ")) {
            // The rest of the message quotes the query.
            Some(words) => done.status.code() == Some(1) && said.lines().next().is_some_and(|at| at.contains(words)),
            None => done.status.success() && rows.trim() == expected,
        };
        failures.extend((!holds).then(|| format!("{fact}\n    got {rows}{}", said.lines().take(2).join(" "))));
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

/// CSV with a header, as a fact writes it.
fn rows(csv: &str, cell: &Regex) -> String {
    let (mut rows, mut row) = (Vec::new(), Vec::new());
    for (_, [text, end]) in cell.captures_iter(csv).map(|found| found.extract()) {
        row.push(match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\"\"", "\"").replace('\n', "\\n"),
            None if text.is_empty() => "null".to_owned(),
            None => text.to_owned(),
        });
        if end == "\n" {
            rows.push(row.drain(..).join(", "));
        }
    }
    rows.iter().skip(1).join("; ")
}
