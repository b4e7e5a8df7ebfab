//! One piece of work, with one clock reading and one snapshot of everything that it reads.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::catalog::{Catalog, Locals};
use super::{Engine, Progress, Scope, date_cast, extremes, latest, window_exec};
use crate::Result;
use crate::format::Query;

pub struct Session {
    pub engine: Engine,
    pub scope: Scope,
    pub catalog: Catalog,
    pub state: SessionState,
}

/// A query whose watermarks have been evaluated.
pub struct Planned {
    /// Optimised.
    pub plan: LogicalPlan,
    /// The inputs of scalar subqueries that gave NULL.
    pub null_watermarks: Vec<String>,
}

impl Planned {
    pub fn schema(&self) -> &SchemaRef {
        self.plan.schema().inner()
    }
}

impl Session {
    pub fn new(engine: &Engine, scope: &Scope, progress: Progress) -> Self {
        let mut state = SessionState::clone(&engine.state);
        state.mark_start_execution();
        Self { engine: engine.clone(), scope: scope.clone(), catalog: Catalog::new(engine, progress), state }
    }

    /// Resolves a query's names and types, and reads no rows.
    pub async fn resolve(&mut self, query: &Query) -> Result<LogicalPlan> {
        self.catalog.plan(&self.state, &self.scope, query, Locals::new()).await
    }

    pub async fn plan(&mut self, query: &Query) -> Result<Planned> {
        let (resolved, mut null_watermarks) = (self.resolve(query).await?, Vec::new());
        let folded = self.fold_subqueries(resolved, &mut null_watermarks).await?;
        Ok(Planned { plan: self.state.optimize(&folded)?, null_watermarks })
    }

    /// Starts an optimised plan.
    pub fn execute<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<SendableRecordBatchStream>> {
        async move {
            let resources = &self.engine.resources;
            let plan = plan.clone().transform_up_with_subqueries(|node| match node {
                LogicalPlan::Aggregate(_) => extremes::use_statistics(node),
                LogicalPlan::Filter(_) if resources.tuning.hash_latest => latest::replace_window(node, &self.state),
                _ => Ok(Transformed::no(node)),
            });
            let plan = plan?.data.transform_up_with_subqueries(date_cast::divide)?.data;
            let planner =
                DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(latest::Planner(resources.clone()))]);
            let physical = planner.create_physical_plan(&plan, &self.state).await?;
            let physical = physical.transform_up(window_exec::stream_partitions)?.data;
            Ok(execute_stream(physical, self.state.task_ctx())?)
        }
        .boxed()
    }

    /// Makes later joins sort, which can spill, where they would hash, which cannot. False if they do already.
    pub fn plan_for_little_memory(&mut self) -> bool {
        let options = self.state.config_mut().options_mut();
        // DataFusion only sorts for a join that it runs in partitions.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        std::mem::replace(&mut options.optimizer.prefer_hash_join, false)
    }
}
