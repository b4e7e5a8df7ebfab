//! A seed: rows that are in memory replace whatever was there.

use arrow::row::{RowConverter, SortField};
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::Xxh3;

use crate::Result;
use crate::build::model::inputs::identity;
use crate::commit::{Columns, TableWrite, write_rows};
use crate::engine::Session;
use crate::scan::Digest;
use crate::write::{Conform, Destination};
use incx_storage::format::{Computed, Operation, TableSchema};

/// Gives the same rows each time that it is called.
pub type Rows<'a> = &'a (dyn Fn() -> SendableRecordBatchStream + Sync);

pub struct Seed<'a> {
    rows: Rows<'a>,
    /// A hash of the rows and of the node's config.
    pub identity: String,
}

impl<'a> Seed<'a> {
    pub async fn new(rows: Rows<'a>, fingerprint: &str) -> Result<Self> {
        let (mut batches, mut hash) = (rows(), Xxh3::new());
        let schema = batches.schema();
        let encoder =
            RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        while let Some(batch) = batches.try_next().await? {
            encoder.convert_columns(batch.columns())?.iter().for_each(|row| hash.update(row.as_ref()));
        }
        Ok(Self { rows, identity: identity(&Digest::of(&(schema, hash.digest128())), fingerprint) })
    }

    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        let rows = (self.rows)();
        let columns = Columns::new(session, TableSchema::for_rows(&rows.schema())?, &[]).await?;
        let conform = Conform::new(&rows.schema(), &columns.schema);
        let rows = rows.map(move |batch| conform.apply(&batch?)).boxed();
        let (files, _) = write_rows(rows, write.writer(session, &columns), &Destination::default()).await?;
        columns.replace(write, files);
        write.proofs.computed = Some(Computed { query: self.identity, ..Computed::default() });
        Ok(Operation::Replace)
    }
}
