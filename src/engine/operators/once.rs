//! Rows that are computed once however often they are read, because computing them again could give others.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryFutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use crate::Result;
use crate::engine::execute::{execute, resources};
use crate::engine::runtime::roomy;
use crate::write::Spool;

/// A table of the rows of a plan, whose columns have distinct names. The first read computes and stages them.
pub fn computed_once(state: &SessionState, plan: LogicalPlan) -> Result<Arc<dyn TableSource>> {
    let schema = plan.schema().inner().clone();
    let rows = Once(Arc::new(Shared { state: state.clone(), plan, rows: OnceCell::new() }));
    Ok(provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?)))
}

struct Once(Arc<Shared>);

struct Shared {
    state: SessionState,
    plan: LogicalPlan,
    rows: OnceCell<Arc<Spool>>,
}

impl Shared {
    async fn stage(&self) -> Result<Arc<Spool>> {
        stage(&self.state, &self.state.optimize(&self.plan)?).await
    }
}

/// The rows of an optimised plan.
pub(crate) async fn stage(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<Spool>> {
    let mut staged = Spool::new(&resources(state)?);
    let mut rows = execute(state, plan).await?;
    while let Some(batch) = rows.try_next().await? {
        staged.push(batch)?;
    }
    Ok(Arc::new(staged))
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        self.0.plan.schema().inner()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let shared = self.0.clone();
        let rows = async move {
            let staged = shared.rows.get_or_try_init(|| roomy(shared.stage())).await?.clone();
            Ok(stream::iter((0..staged.len()).map(move |at| staged.get(at))))
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), rows.try_flatten_stream().map_err(Into::into)))
    }
}
