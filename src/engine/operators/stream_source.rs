//! The leaf of a plan whose rows come from a function, and not from files.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::TableSource;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{Stream, TryStreamExt};

use crate::Result;

pub struct StreamSource {
    schema: SchemaRef,
    open: Box<dyn Fn() -> SendableRecordBatchStream + Send + Sync>,
}

impl StreamSource {
    /// `open` is called for each read.
    pub fn new<S, E>(schema: SchemaRef, open: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<RecordBatch, E>> + Send + 'static,
        E: Into<DataFusionError> + 'static,
    {
        let columns = schema.clone();
        let open = move || -> SendableRecordBatchStream {
            Box::pin(RecordBatchStreamAdapter::new(columns.clone(), open().err_into()))
        };
        Self { schema, open: Box::new(open) }
    }

    pub fn into_table(self) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self)])?)))
    }
}

impl fmt::Debug for StreamSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StreamSource")
    }
}

impl PartitionStream for StreamSource {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        (self.open)()
    }
}
