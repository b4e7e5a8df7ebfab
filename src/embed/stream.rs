//! Rows on their way into a lake, or out of it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{BoxStream, Fuse};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::write::Spool;
use crate::{Connection, Dialect, Engine, Error, Result, Scope};
use incx_storage::time::{map_batch, to_arrow};

/// Arrow batches of one schema, which are computed as they are read. Dropping it stops the work.
///
/// Reads give one and writes take one. It converts from a batch, and to and from DataFusion's stream.
#[must_use = "rows are not computed until they are read"]
pub struct RowStream {
    schema: SchemaRef,
    batches: Fuse<BoxStream<'static, Result<RecordBatch>>>,
}

impl RowStream {
    /// Takes any stream of batches that have this schema. An error in it fails the write that reads it.
    pub fn new<E: Into<Error>>(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>> + Send + 'static,
    ) -> Self {
        Self { schema, batches: batches.map(|batch| batch.map_err(Into::into)).boxed().fuse() }
    }

    /// Takes a reader, which may block: it is called on tokio's threads for blocking work.
    pub fn from_reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        let batches = stream::try_unfold(reader, |mut reader| async move {
            let (batch, reader) = tokio::task::spawn_blocking(move || (reader.next(), reader)).await?;
            Ok::<_, Error>(batch.transpose()?.map(|batch| (batch, reader)))
        });
        Self::new(schema, batches)
    }

    pub(super) fn replay(schema: SchemaRef, staged: Arc<Spool>) -> Self {
        Self::new(schema, stream::iter((0..staged.len()).map(move |at| staged.get(at))))
    }

    /// The same rows, with their times as Arrow means them.
    pub(super) fn with_plain_times(self) -> Self {
        Self::new(plain_times(&self.schema), self.batches.map(|batch| map_batch(&batch?, to_arrow)))
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The next batch, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.batches.try_next().await
    }

    /// All the remaining rows, in memory.
    pub async fn into_batch(self) -> Result<RecordBatch> {
        Ok(concat_batches(&self.schema, &self.batches.try_collect::<Vec<_>>().await?)?)
    }
}

/// The columns that a program sees.
pub(super) fn plain_times(schema: &SchemaRef) -> SchemaRef {
    map_batch(&RecordBatch::new_empty(schema.clone()), to_arrow).map_or_else(|_| schema.clone(), |none| none.schema())
}

impl Stream for RowStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for RowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl From<RecordBatch> for RowStream {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), stream::iter([Ok::<_, Error>(batch)]))
    }
}

impl From<SendableRecordBatchStream> for RowStream {
    fn from(rows: SendableRecordBatchStream) -> Self {
        Self::new(rows.schema(), rows)
    }
}

impl From<RowStream> for SendableRecordBatchStream {
    fn from(rows: RowStream) -> Self {
        Box::pin(RecordBatchStreamAdapter::new(rows.schema, rows.batches.map_err(Into::into)))
    }
}

impl Engine {
    /// A connection on which a bare name means the lake's only table of that name. [`Connection::new`] takes a schema.
    pub fn connect(&self, dialect: Dialect) -> Connection {
        Connection::new(self, &Scope { dialect, ..Scope::default() })
    }
}

impl Connection {
    /// Runs the statements of a text, and gives the last one's rows. One that is not a query has no columns.
    pub async fn query(&self, sql: &str) -> Result<RowStream> {
        let none = || RowStream::new(Arc::new(Schema::empty()), stream::empty::<Result<RecordBatch>>());
        Ok(self.execute(&sql.into()).await?.rows.map_or_else(none, RowStream::from).with_plain_times())
    }
}
