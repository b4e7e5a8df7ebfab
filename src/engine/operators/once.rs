//! Rows that are computed once however often they are read: to save work, or because they are random.

use std::sync::Arc;

use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use super::StreamSource;
use crate::Result;
use crate::engine::execute::{execute, resources};
use crate::engine::runtime::roomy;
use crate::write::Spool;

/// A table of the rows of a plan, whose columns have distinct names. The first read computes and stages them.
pub fn computed_once(state: &SessionState, plan: LogicalPlan) -> Result<Arc<dyn TableSource>> {
    staged_table(state, plan, 1, SessionState::optimize)
}

/// The same for a plan that is optimised already, and whose rows are read on all cores.
pub fn computed_in_parallel(state: &SessionState, plan: LogicalPlan) -> Result<Arc<dyn TableSource>> {
    staged_table(state, plan, state.config().target_partitions(), |_, plan| Ok(plan.clone()))
}

fn staged_table(
    state: &SessionState,
    plan: LogicalPlan,
    partitions: usize,
    prepare: fn(&SessionState, &LogicalPlan) -> datafusion::error::Result<LogicalPlan>,
) -> Result<Arc<dyn TableSource>> {
    let (schema, state) = (plan.schema().inner().clone(), state.clone());
    let staged = async move { roomy(async { stage(&state, &prepare(&state, &plan)?).await }).await };
    // Whichever reader is polled drives the work, so one that is held up holds up no other.
    let staged = staged.boxed().shared();
    let source = |partition: usize| {
        let staged = staged.clone();
        let read = move || {
            let rows = staged.clone().map_ok(move |rows| {
                let [start, end] = [partition, partition + 1].map(|at| rows.len() * at / partitions);
                stream::iter((start..end).map(move |at| rows.get(at)))
            });
            rows.try_flatten_stream()
        };
        Arc::new(StreamSource::new(schema.clone(), read)) as _
    };
    Ok(provider_as_source(Arc::new(StreamingTable::try_new(schema.clone(), (0..partitions).map(source).collect())?)))
}

/// Runs an optimised plan, and keeps its rows.
pub(super) async fn stage(state: &SessionState, plan: &LogicalPlan) -> Result<Arc<Spool>> {
    let mut staged = Spool::new(&resources(state)?);
    let mut rows = execute(state, plan).await?;
    while let Some(batch) = rows.try_next().await? {
        staged.push(batch)?;
    }
    Ok(Arc::new(staged))
}
