//! Rows that are computed once however often they are read, because computing them again could give others.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use futures::{TryFutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::StreamSource;
use crate::Result;
use crate::engine::execute::{execute, resources};
use crate::engine::runtime::roomy;
use crate::write::Spool;

/// A table of the rows of a plan, whose columns have distinct names. The first read computes and stages them.
pub fn computed_once(state: &SessionState, plan: LogicalPlan) -> Result<Arc<dyn TableSource>> {
    let schema = plan.schema().inner().clone();
    let shared = Arc::new((state.clone(), plan, OnceCell::new()));
    let read = move || {
        let shared = shared.clone();
        let rows = async move {
            let (state, plan, rows) = &*shared;
            let compute = || roomy(async { stage(state, &state.optimize(plan)?).await });
            let staged = Arc::clone(rows.get_or_try_init(compute).await?);
            Ok(stream::iter((0..staged.len()).map(move |at| staged.get(at))))
        };
        rows.try_flatten_stream()
    };
    StreamSource::new(schema, read).into_table()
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
