//! Sorts a stream of rows within the engine's memory limit.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use parking_lot::Mutex;

use crate::Result;
use crate::engine::Engine;

impl Engine {
    /// The rows in the order of the columns at these positions, if any.
    pub(crate) fn sorted(&self, rows: SendableRecordBatchStream, keys: &[usize]) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let key = |&at: &usize| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at)));
        let Some(order) = LexOrdering::new(keys.iter().map(key)) else { return Ok(rows) };
        let given = Arc::new(Given { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
        let input = StreamingTableExec::try_new(schema, vec![given], None, None, false, None)?;
        Ok(SortExec::new(order, Arc::new(input)).execute(0, self.state.task_ctx())?)
    }
}

/// A stream as the input of a plan, which reads it once.
struct Given {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Given")
    }
}

impl PartitionStream for Given {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(self.schema.clone())))
    }
}
