//! An optimised plan to a stream of rows, through the rewrites that decide how it is evaluated.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Function;
use super::operators::latest::LatestPlanner;
use super::operators::tee::TeePlanner;
use super::operators::{Filter, Join, Sort, portable, stack_guard};
use super::optimizer::{
    buckets, common_subplans, conjunctions, date_bounds, distinct, drop_repeated_keys, joins, latest, min_max,
};
use super::runtime::roomy;
use crate::scan::Spread;
use crate::write::Resources;
use crate::{Error, Result};

/// The resources of the engine that made a state.
pub fn resources(state: &SessionState) -> Result<Arc<Resources>> {
    state.config().get_extension().ok_or_else(|| Error::internal("the session belongs to no engine"))
}

pub fn execute<'a>(state: &'a SessionState, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<SendableRecordBatchStream>> {
    roomy(async move {
        let (physical, is_deep) = physical(state, plan).await?;
        Ok(execute_stream(fit_for_process(physical, is_deep, state)?, state.task_ctx())?)
    })
    .boxed()
}

/// Chooses the operators, and says whether they need more than a thread's usual stack.
pub async fn physical(state: &SessionState, plan: &LogicalPlan) -> Result<(Arc<dyn ExecutionPlan>, bool)> {
    let resources = resources(state)?;
    let plan = plan.clone().transform_up_with_subqueries(date_bounds::compare_dates)?.data;
    let plan = match state.config_options().optimizer.prefer_hash_join {
        true => plan.transform_up_with_subqueries(distinct::group_twice_if_alone)?.data,
        false => plan.transform_up_with_subqueries(distinct::group_twice)?.data,
    };
    let (plan, state) = joins::arrange(plan, state, &resources.tuning)?;
    // On a cluster, each reader computes its own copy.
    let plan = if is_spread(state.config()) { plan } else { common_subplans::share(plan, &state)? };
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(_) => min_max::use_statistics(node),
        LogicalPlan::Filter(_) if resources.tuning.hash_latest => latest::replace_window(node, &state),
        _ => Ok(Transformed::no(node)),
    });
    let plan = plan?.data.transform_up_with_subqueries(conjunctions::compare_at_once)?.data;
    let plan = plan.transform_up_with_subqueries(conjunctions::guard_in_turn)?.data;
    let plan = plan.transform_up_with_subqueries(drop_repeated_keys)?.data;
    let plan = plan.transform_up_with_subqueries(portable::make_portable)?.data;
    let planner =
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(LatestPlanner(resources)), Arc::new(TeePlanner)]);
    Ok((planner.create_physical_plan(&plan, state.as_ref()).await?, stack_guard::is_deep(&plan)?))
}

/// Adds the nodes that work only among operators that share a process.
pub fn fit_for_process(
    plan: Arc<dyn ExecutionPlan>,
    is_deep: bool,
    state: &SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    let Resources { tuning, .. } = &*resources(state)?;
    let plan = if tuning.join_order && tuning.pruning { joins::pass_keys(plan, state)? } else { plan };
    let plan = plan.transform_up(buckets::replace_in_task)?.data.transform_up(buckets::reuse)?.data;
    let plan = plan.transform_down(Sort::replace)?.data.transform_up(Join::replace)?.data;
    let plan = plan.transform_up(Filter::replace)?.data;
    Ok(if is_deep { stack_guard::guard(plan)? } else { plan })
}

/// The functions that the rewrites in [`physical`] bring into a plan.
pub fn own_functions() -> [Function; 1] {
    [Function::Scalar(Arc::clone(&conjunctions::ALL))]
}

/// Whether a state's plans are for a cluster.
pub fn is_spread(config: &SessionConfig) -> bool {
    config.get_extension::<Spread>().is_some()
}
