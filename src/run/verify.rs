//! `verify`: compares models' tables with a full refresh, and repairs them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::invocation::arguments;
use super::task::Task;
use super::{RunOptions, Runner};
use crate::engine::runtime::roomy;
use crate::verify::{Verification, VerifyOptions};
use crate::{Error, Result};
use incx_dbt::project::{Materialization, NodeId, NodeKind};

/// The outcome of verifying one model.
#[derive(Clone, Debug)]
pub struct Verified {
    /// The model.
    pub node: NodeId,
    /// An error means that it could not be compared, and was not changed.
    pub outcome: Result<Verification>,
    /// How long it took.
    pub elapsed: Duration,
}

impl Runner {
    /// Verifies the chosen `incremental` and `materialized_view` models, one at a time and parents first. No hook
    /// runs. Each result also goes to `on_result` as it comes.
    pub async fn verify(
        &self,
        options: &RunOptions,
        wanted: &VerifyOptions,
        warn: &mut (dyn FnMut(&Error) + Send),
        on_result: &mut (dyn FnMut(&Verified) + Send),
    ) -> Result<Vec<Verified>> {
        use Materialization::{Incremental, Maintained};
        let project = self.project();
        let mut chosen = options.select(project, warn)?;
        chosen.retain(|&id| match &project.node(id).kind {
            NodeKind::Model(Ok(materialization)) => matches!(materialization, Incremental(_) | Maintained(_)),
            other => matches!(other, NodeKind::Model(_)),
        });
        if chosen.is_empty() {
            let nothing = Error::project("nothing to do: no incremental or materialized_view model is selected");
            options.weigh(project, &nothing.named("NothingToDo"), warn)?;
        }
        let runner = self.prepared(options, &chosen, Some(&chosen), arguments(options, None)).await?;
        let (options, mut results) = (Arc::new(options.clone()), Vec::new());
        for node in chosen {
            let began = Instant::now();
            let outcome = match runner.check_inputs(project.node(node), &[]).await {
                Ok(()) => roomy(Task::verify(&runner, node, &options, wanted)).await,
                Err(error) => Err(project.locate(node, error)),
            };
            let result = Verified { node, outcome, elapsed: began.elapsed() };
            on_result(&result);
            results.push(result);
        }
        Ok(results)
    }
}
