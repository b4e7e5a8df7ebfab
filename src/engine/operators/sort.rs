//! Sorts a stream of rows within the engine's memory limit.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::StreamSource;
use crate::Result;
use crate::engine::Engine;

impl Engine {
    /// The rows in the order of the columns at these positions, if any.
    pub(crate) fn sorted(&self, rows: SendableRecordBatchStream, keys: &[usize]) -> Result<SendableRecordBatchStream> {
        let schema = rows.schema();
        let key = |&at: &usize| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at)));
        let Some(order) = LexOrdering::new(keys.iter().map(key)) else { return Ok(rows) };
        let unread = Mutex::new(Some(rows));
        let given = Arc::new(StreamSource::new(schema.clone(), move || stream::iter(unread.lock().take()).flatten()));
        let input = StreamingTableExec::try_new(schema, vec![given], None, None, false, None)?;
        Ok(SortExec::new(order, Arc::new(input)).execute(0, self.state.task_ctx())?)
    }
}
