//! What a verification found.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::NaiveDate;
use itertools::Itertools;
use serde::Serialize;

use super::drift::{Drift, differences};
use super::terms::Terms;
use crate::write::{Day, show_value};
use crate::{Error, Result};
use incx_storage::format::RowCounts;

/// How many sample rows are kept of each kind of drift.
const SAMPLES: usize = 5;
const VALUE_CHARS: usize = 80;

/// How a model's table compares with a full refresh.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    /// The version that was compared.
    pub version: u64,
    /// The rows that a full refresh gives, within `since`.
    pub rows_expected: u64,
    /// The stored rows, within `since`.
    pub rows_stored: u64,
    /// The drift, before any repair.
    #[serde(flatten)]
    pub drift: DriftCounts,
    /// The column or expression that dates rows, if one does.
    pub dated_by: Option<String>,
    /// The drift of each date that has any, in order. A row that moved counts at its right date.
    pub dates: Vec<DateDrift>,
    /// For each column that differs, the rows in which it does.
    pub columns: BTreeMap<String, u64>,
    /// A few rows of each kind.
    pub samples: Vec<DriftedRow>,
    /// The columns that were not compared.
    pub left_out: Vec<LeftOut>,
    /// What else bears on the result: inputs that have changed, and differences that may be no drift.
    pub notes: Vec<String>,
    /// The commit that fixed the drift.
    pub repaired: Option<Repaired>,
    /// Why a repair that was asked for was not made.
    #[serde(skip)]
    pub refusal: Option<Error>,
}

/// Rows by the way in which they have drifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DriftCounts {
    /// Rows that only a full refresh has.
    pub missing: u64,
    /// Rows that only the table has.
    pub extra: u64,
    /// Rows that both have, with other values.
    pub different: u64,
}

/// The drift of one date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DateDrift {
    /// The date, or `None` for NULL.
    pub date: Option<NaiveDate>,
    /// The date's drifted rows.
    #[serde(flatten)]
    pub rows: DriftCounts,
}

/// A sample of the drift.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DriftedRow {
    /// `missing`, `extra` or `different`.
    pub kind: &'static str,
    /// The row's key or, in a model with none, its values.
    pub key: String,
    /// The row's date.
    pub date: Option<NaiveDate>,
    /// In a different row, the values that differ.
    pub values: Vec<DriftedValue>,
}

/// One value on both sides. Long ones are cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DriftedValue {
    /// The value's column.
    pub column: String,
    /// What the table has.
    pub stored: String,
    /// What a full refresh gives.
    pub expected: String,
}

/// A column that is meant to differ, or that one side lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LeftOut {
    /// The column's name.
    pub column: String,
    /// Why the column was left out, as a clause.
    pub reason: String,
}

/// The commit of a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Repaired {
    /// The version that the repair made.
    pub version: u64,
    /// What the repair did to rows.
    pub rows: RowCounts,
    /// The size of the repair's new data files.
    pub bytes_written: u64,
}

impl Verification {
    /// Whether the table now equals a full refresh, as far as it was compared.
    pub fn is_right(&self) -> bool {
        self.repaired.map_or(self.drift == DriftCounts::default(), |repair| repair.rows.deleted == self.drift.extra)
    }

    pub(super) fn tally(&mut self, terms: &Terms, drift: &Drift) -> Result<()> {
        let [missing, extra, different] = [&drift.missing, &drift.extra, &drift.changed[0]].map(|all| all.rows as u64);
        self.drift = DriftCounts { missing, extra, different };
        let mut dates = BTreeMap::<Day, [u64; 3]>::new();
        let kinds = [("missing", &drift.missing), ("extra", &drift.extra), ("different", &drift.changed[0])];
        for (at, (kind, spool)) in kinds.into_iter().enumerate() {
            let first = self.samples.len();
            for rows in spool.batches() {
                let rows = rows?;
                let days = terms.days(&rows)?;
                for run in days.chunk_by(|a, b| a == b) {
                    dates.entry(run[0]).or_default()[at] += run.len() as u64;
                }
                for (row, day) in days.iter().enumerate().take(first + SAMPLES - self.samples.len()) {
                    let key = name_of(terms, &rows.slice(row, 1))?;
                    self.samples.push(DriftedRow {
                        kind,
                        key,
                        date: NaiveDate::from_epoch_days(*day),
                        values: Vec::new(),
                    });
                }
            }
        }
        let mut samples = self.samples.iter_mut().filter(|sample| sample.kind == "different");
        for pair in drift.pairs() {
            let pair = pair?;
            let columns = differences(terms, &pair, true)?;
            for (at, differs) in columns.iter().filter(|(_, differs)| differs.count_set_bits() > 0) {
                *self.columns.entry(terms.table.columns[*at].name.clone()).or_default() +=
                    differs.count_set_bits() as u64;
            }
            for (row, sample) in (0..pair[0].num_rows()).zip(&mut samples) {
                for (at, _) in columns.iter().filter(|(_, differs)| differs.value(row)) {
                    let (expected, stored) = (show(pair[0].column(*at), row)?, show(pair[1].column(*at), row)?);
                    let column = terms.table.columns[*at].name.clone();
                    sample.values.push(DriftedValue { column, stored, expected });
                }
            }
        }
        let dated = dates.into_iter().filter(|_| terms.date.is_some()).map(|(day, [missing, extra, different])| {
            DateDrift { date: NaiveDate::from_epoch_days(day), rows: DriftCounts { missing, extra, different } }
        });
        self.dates = dated.collect();
        Ok(())
    }
}

fn show(values: &ArrayRef, row: usize) -> Result<String> {
    let text = show_value(values, row)?;
    Ok(text.char_indices().nth(VALUE_CHARS).map_or_else(|| text.clone(), |(end, _)| format!("{}...", &text[..end])))
}

fn name_of(terms: &Terms, row: &RecordBatch) -> Result<String> {
    if let Some(key) = &terms.key {
        return key.show(row);
    }
    let compared = terms.exact.iter().chain(terms.inexact.iter().map(|(at, _)| at)).sorted();
    let values: Vec<_> = compared.map(|&at| show(row.column(at), 0)).try_collect()?;
    Ok(format!("({})", values.join(", ")))
}
