//! The key of a table's rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rows::Rows;
use crate::Result;
use crate::scan::{Formula, KeyColumn, Keys};
use incx_storage::format::{FieldId, TableSchema};
use incx_storage::time;

/// A `unique_key` or a `partition_by`, over a table's columns.
#[derive(Clone, Debug)]
pub struct Key {
    pub parts: Arc<[Formula]>,
    /// Differs between any two keys whose values may differ.
    pub identity: String,
}

impl Key {
    pub fn new(parts: Vec<Formula>) -> Self {
        Self { identity: parts.iter().map(|part| part.identity.as_str()).join(", "), parts: parts.into() }
    }

    /// The columns that the key reads.
    pub fn columns(&self) -> Vec<usize> {
        self.parts.iter().flat_map(|part| part.columns.iter().copied()).sorted().dedup().collect()
    }

    /// The key's column, if the key is just one column.
    pub fn field(&self, table: &TableSchema) -> Option<FieldId> {
        Some(table.columns[self.parts.iter().exactly_one().ok()?.plain?].id)
    }

    pub fn of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|part| part.evaluate(batch)).collect()
    }

    /// The keys of a batch that has just [`Self::columns`].
    pub fn of_projected(&self, batch: &RecordBatch) -> Result<Keys> {
        Keys::new(&self.parts_of_projected(batch)?)
    }

    pub fn parts_of_projected(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = self.columns();
        let column = |at: usize| batch.column(columns.partition_point(|&other| other < at)).clone();
        self.parts.iter().map(|part| part.evaluate_with(batch.num_rows(), &column)).collect()
    }

    pub fn of_rows(&self, rows: &Rows) -> Result<Keys> {
        self.join(&rows.batches.iter().map(|batch| self.of(batch)).collect::<Result<Vec<_>>>()?)
    }

    /// The keys of several batches, one after another.
    pub fn join(&self, batches: &[Vec<ArrayRef>]) -> Result<Keys> {
        Keys::new(&self.concat(batches)?)
    }

    /// The keys of several batches, as one array for each part.
    pub fn concat(&self, batches: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let whole = |(at, part): (usize, &Formula)| match batches {
            [] => Ok(new_empty_array(&part.data_type)),
            _ => concat(&batches.iter().map(|parts| parts[at].as_ref()).collect::<Vec<_>>()),
        };
        Ok(self.parts.iter().enumerate().map(whole).try_collect()?)
    }

    /// One row's key, for a message.
    pub fn show(&self, row: &RecordBatch) -> Result<String> {
        let parts: Vec<_> = self.of(row)?.iter().map(|part| show_value(part, 0)).try_collect()?;
        Ok(if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) })
    }
}

/// One value, for a message.
pub fn show_value(values: &ArrayRef, row: usize) -> Result<String> {
    match values.is_null(row) {
        true => Ok("NULL".to_owned()),
        false => Ok(array_value_to_string(&time::printed(&values.slice(row, 1))?, 0)?),
    }
}

/// Proves, almost for free, that a stream's keys are distinct when they arrive in rising runs, as ids usually do.
#[derive(Default, Serialize, Deserialize)]
pub struct AscendingKeys {
    runs: Vec<(i64, i64)>,
    disproved: bool,
}

impl AscendingKeys {
    pub fn observe(&mut self, key: &Key, batch: &RecordBatch) -> Result<()> {
        if self.disproved {
            return Ok(());
        }
        match &Keys::new(&key.of(batch)?)?.columns[..] {
            [KeyColumn::Int(ids), ..] if ids.null_count() == 0 => {
                let runs = ids.values().chunk_by(|a, b| a < b).map(|run| (run[0], run[run.len() - 1]));
                let before = self.runs.len();
                self.runs.extend(runs);
                self.disproved = self.runs.len() - before > 16;
            }
            _ => self.disproved = true,
        }
        Ok(())
    }

    /// The same proof in less space, for a stream whose keys no other stream's fall among.
    pub fn condensed(self) -> Self {
        let runs = self.runs.into_iter().coalesce(|a, b| if a.1 < b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
        Self { runs: runs.collect(), ..self }
    }

    /// Adds what was seen of another stream.
    pub fn absorb(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.disproved |= other.disproved;
    }

    pub fn are_distinct(mut self) -> bool {
        self.runs.sort_unstable();
        !self.disproved && self.runs.is_sorted_by(|a, b| a.1 < b.0)
    }
}
