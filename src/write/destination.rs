//! What is done to each row of a query on its way into a table's files, in whichever process writes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::overwrite::distinct;
use super::{AscendingKeys, Checks, Clustering, Key};
use crate::Result;
use crate::scan::Formula;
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
