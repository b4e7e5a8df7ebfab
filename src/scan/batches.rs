//! The batches in which rows are read, and passed on.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;

use crate::Result;

pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 4 << 20;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A batch that may have no columns, and so must be told its number of rows.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// How many rows of so many bytes each make a batch.
pub fn rows_per_batch(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS)
}
