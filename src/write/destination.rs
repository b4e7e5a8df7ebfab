//! What is done to each row of a query on its way into a table's files, in whichever process writes them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

use super::overwrite::distinct;
use super::{AscendingKeys, Clustering, Conform, Key};
use crate::scan::Formula;
use crate::{Error, Result};
use incx_storage::format::TableSchema;

#[derive(Clone, Default)]
pub struct Destination {
    pub table: TableSchema,
    pub clustering: Clustering,
    pub checks: Option<Arc<Checks>>,
    /// Rows for which this condition is not true are left out.
    pub condition: Option<Formula>,
    /// A key to prove distinct.
    pub unique_key: Option<Key>,
    /// A key whose values are gathered.
    pub partition_by: Option<Key>,
}

/// What a [`Destination`] has learnt from the rows that it admitted.
#[derive(Default)]
pub struct Tally {
    pub left_out: u64,
    pub unique_keys: AscendingKeys,
    /// Batches of values of `partition_by`.
    pub partitions: Vec<Vec<ArrayRef>>,
}

impl Destination {
    /// Takes rows that have the table's columns, and gives those that are to be written.
    pub fn admit(&self, mut rows: RecordBatch, tally: &mut Tally) -> Result<RecordBatch> {
        if let Some(condition) = &self.condition {
            let kept = filter_record_batch(&rows, condition.evaluate(&rows)?.as_boolean())?;
            tally.left_out += (rows.num_rows() - kept.num_rows()) as u64;
            rows = kept;
        }
        if let Some(key) = &self.unique_key {
            tally.unique_keys.observe(key, &rows)?;
        }
        if let Some(key) = &self.partition_by {
            tally.partitions.push(distinct(&key.of(&rows)?)?);
        }
        Ok(rows)
    }
}

/// A message shows this many of a row's columns, and this many characters of each.
const SHOWN: (usize, usize) = (8, 40);

/// A contract's `not_null` and `check` constraints, tested on each row as it is written.
pub struct Checks {
    /// The columns that the conditions read. Rows are matched to them by name.
    pub columns: TableSchema,
    /// Each constraint as a message names it, and a condition that may be NULL but not false.
    pub conditions: Vec<(String, Formula)>,
}

impl Checks {
    pub fn apply(&self, batch: &RecordBatch) -> Result<()> {
        let conform = Conform::new(batch.schema_ref(), &self.columns);
        let batch = conform.apply(batch)?;
        for (constraint, condition) in &self.conditions {
            let met = condition.evaluate(&batch)?;
            let Some(met) = met.as_boolean_opt().filter(|met| met.has_false()) else { continue };
            let row = (0..met.len()).find(|&row| met.is_valid(row) && !met.value(row)).unwrap_or_default();
            let others = (0..batch.num_columns()).filter(|&at| conform.source_of(at).is_some());
            let first = condition.columns.iter().copied().chain(others).unique().take(SHOWN.0);
            let show = |at: usize| -> Result<String> {
                let values = incx_storage::time::printed(batch.column(at))?;
                let values = ArrayFormatter::try_new(&values, &FormatOptions::new().with_null("NULL"))?;
                let value: String = values.value(row).try_to_string()?.chars().take(SHOWN.1).collect();
                Ok(format!("{} = {value}", self.columns.columns[at].name))
            };
            let shown: Vec<_> = first.map(show).try_collect()?;
            return Err(Error::data(format!("a row breaks the constraint {constraint}: {}", shown.join(", ")))
                .with_hint("fix or filter such rows in the model, or change its `constraints`"));
        }
        Ok(())
    }
}
