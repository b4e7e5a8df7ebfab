//! Whether a table already holds what its query would give, so that the query need not run.

use arrow::row::{RowConverter, SortField};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use xxhash_rust::xxh3::Xxh3;

use crate::Result;
use crate::commit::write::Job;
use crate::scan::Digest;

/// A hash of everything but its inputs' rows that decides what a query puts in the job's table.
pub fn identity(job: &Job, query: &Digest) -> String {
    query.clone().and(job.fingerprint()).finish()
}

/// The same for a seed.
pub async fn identity_of_rows(job: &Job, mut rows: SendableRecordBatchStream) -> Result<String> {
    let (schema, mut hash) = (rows.schema(), Xxh3::new());
    let encoder =
        RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
    while let Some(batch) = rows.try_next().await? {
        encoder.convert_columns(batch.columns())?.iter().for_each(|row| hash.update(row.as_ref()));
    }
    Ok(identity(job, &Digest::of(&(schema, hash.digest128()))))
}

/// The query must give the same rows whenever it has the same inputs, and have been resolved.
pub fn is_current(job: &Job, query: &str) -> bool {
    let Some(table) = job.existing.as_ref().filter(|_| job.session.engine.resources.tuning.skip_current) else {
        return false;
    };
    table.state.origin.computed.as_ref().is_some_and(|computed| computed.query == query)
        && job.session.catalog.datasets().all(|input| table.state.inputs.0.get(&input.name) == Some(&*input.state))
}
