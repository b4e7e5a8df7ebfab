//! A table and data tests that read the model, so that skips, joins and proved passes meet each of its histories.

use std::collections::HashMap;

use incx::run::Outcome;
use incx::{Action, Tuning};
use itertools::{Itertools, iproduct};

use super::reference::{Row, Table};
use super::{Seen, cells};
use crate::sandbox::Session;
use crate::{Checked, same};

/// A failed test would skip `pairs`, so the tests only warn.
pub const FILES: [(&str, &str); 2] = [
    (
        "models/pairs.sql",
        "{{ config(materialized='table') }}
        select a.seq, b.id from {{ ref('m') }} a
        join {{ ref('m') }} b on a.id = b.region
        join (select distinct id from {{ ref('m') }} where region = 1) c on c.id = b.id",
    ),
    (
        "models/tests.yml",
        "models:
        - name: m
          columns:
          - {name: id, tests: [{unique: {config: {severity: warn}}}, {not_null: {config: {severity: warn}}}]}",
    ),
];

/// `table` is what the model must hold.
pub fn check(
    session: &Session,
    outcomes: &HashMap<String, Outcome>,
    table: &Table,
    tuning: &Tuning,
    seen: &mut Seen,
) -> Checked {
    let Some(Outcome::Built(built)) = outcomes.get("pairs") else { return Err(format!("got {outcomes:?}").into()) };
    let was_skipped = matches!(built.action, Action::Current);
    same(was_skipped && !tuning.skip_current, false)?;
    seen.skipped_current += u32::from(was_skipped);
    let stored = cells::table(&session.query("select * from pairs")?)?.rows;
    same(stored.into_iter().sorted().collect_vec(), pairs(&table.rows))?;

    let ids = table.rows.iter().filter_map(|row| row.get("id")).collect_vec();
    let counts = [("unique_m_id", ids.iter().duplicates().count()), ("not_null_m_id", table.rows.len() - ids.len())];
    for (test, expected) in counts {
        let Some(Outcome::Tested { failures, files, .. }) = outcomes.get(test) else {
            return Err(format!("got {outcomes:?}").into());
        };
        same((test, *failures), (test, expected as u64))?;
        seen.proved_passes += u32::from(test == "unique_m_id" && files.is_some_and(|files| files.read < files.total));
    }
    Ok(())
}

fn pairs(rows: &[Row]) -> Vec<Row> {
    let is_wanted = |id: &i64| rows.iter().any(|row| row.get("id") == Some(id) && row.get("region") == Some(&1));
    let wanted = rows.iter().filter(|b| b.contains_key("region") && b.get("id").is_some_and(is_wanted));
    let joined = iproduct!(wanted, rows).filter(|(b, a)| a.get("id") == b.get("region"));
    joined.map(|(b, a)| Row::from([("seq", a["seq"]), ("id", b["id"])])).sorted().collect()
}
