//! Puts our own operators in place of DataFusion's windows and grouped aggregates.
//!
//! In one process that is done before sorts and exchanges are placed, since ours need none. A cluster's plan keeps
//! DataFusion's nodes, which it can serialise, and each task replaces them once the rows have been exchanged.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::engine::operators::{Aggregate, Operator, Plan, Window, column_of};

#[derive(Debug)]
pub enum UseBuckets {
    InProcess,
    /// An aggregate that a partial one would not shrink gets its rows themselves from the exchange.
    OnCluster,
}

impl PhysicalOptimizerRule for UseBuckets {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewrite = if matches!(self, Self::InProcess) { replace } else { exchange_rows };
        Ok(plan.transform_up(rewrite)?.data)
    }

    fn name(&self) -> &str {
        "UseBuckets"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Replaces a node of a cluster's task. It has one partition, and a window's input has been sorted for it.
pub fn replace_in_task(plan: Plan) -> Result<Transformed<Plan>> {
    let is_single = |plan: &&Plan| plan.output_partitioning().partition_count() == 1;
    if plan.children().iter().all(is_single) { replace(plan) } else { Ok(Transformed::no(plan)) }
}

/// Spares a window or an aggregate its dealing, where a window below has brought its keys' rows together.
pub fn reuse(plan: Plan) -> Result<Transformed<Plan>> {
    let [input] = plan.children()[..] else { return Ok(Transformed::no(plan)) };
    let reusing = adjacent_columns(input).and_then(|columns| match Window::of(&plan) {
        Some(window) => Some(window.over_adjacent(&columns)?.over(vec![input.clone()])),
        None => Some(Aggregate::of(&plan)?.over_adjacent(&columns)?.over(vec![input.clone()])),
    });
    Ok(reusing.transpose()?.map_or(Transformed::no(plan), Transformed::yes))
}

/// Columns whose equal values a plan gives adjacent, in one partition.
fn adjacent_columns(plan: &Plan) -> Option<Vec<usize>> {
    let sources: Vec<_> = match (plan.downcast_ref::<ProjectionExec>(), plan.downcast_ref::<FilterExec>()) {
        (Some(projection), _) => projection.expr().iter().map(|output| column_of(&output.expr)).collect(),
        (_, Some(filter)) => match filter.projection() {
            Some(picked) => picked.iter().copied().map(Some).collect(),
            None => return adjacent_columns(filter.input()),
        },
        _ => return Window::of(plan)?.adjacent_columns(),
    };
    adjacent_columns(plan.children()[0])?
        .into_iter()
        .map(|at| sources.iter().position(|from| *from == Some(at)))
        .collect()
}

fn replace(plan: Plan) -> Result<Transformed<Plan>> {
    let whole = plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let replaced = match whole.or(plan.downcast_ref().map(BoundedWindowAggExec::window_expr)) {
        Some(calls) => {
            // The window's own sort is needless, but one with a limit chooses the rows.
            let input = plan.children()[0];
            let sort = input.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none());
            let is_keyed = calls.iter().all(|call| !call.partition_by().is_empty() || !call.order_by().is_empty());
            Window::plan(calls, sort.filter(|_| is_keyed).map_or(input, SortExec::input).clone())?
        }
        None => aggregate(&plan)?.map(|(own, stock)| own.over(vec![stock.input().clone()])).transpose()?,
    };
    Ok(replaced.map_or(Transformed::no(plan), Transformed::yes))
}

/// Our operator for a final aggregate, and the node whose input it reads: the partial one, where it can do its job too.
fn aggregate(plan: &Plan) -> Result<Option<(Aggregate, &AggregateExec)>> {
    let last =
        plan.downcast_ref::<AggregateExec>().filter(|last| last.mode().output_mode() == AggregateOutputMode::Final);
    let Some(last) = last.filter(|last| last.limit_options().is_none()) else { return Ok(None) };
    let first = last.input().downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial);
    for stock in first.into_iter().chain([last]) {
        if let Some(own) = Aggregate::like(stock, last.schema())? {
            return Ok(Some((own, stock)));
        }
    }
    Ok(None)
}

fn exchange_rows(plan: Plan) -> Result<Transformed<Plan>> {
    let Some((_, first)) =
        aggregate(&plan)?.filter(|(own, stock)| own.needs_rows() && *stock.mode() == AggregateMode::Partial)
    else {
        return Ok(Transformed::no(plan));
    };
    let (keys, calls, filters) = (first.group_expr().clone(), first.aggr_expr().to_vec(), first.filter_expr().to_vec());
    let single = AggregateExec::try_new(
        AggregateMode::SinglePartitioned,
        keys,
        calls,
        filters,
        first.input().clone(),
        first.input_schema(),
    )?;
    Ok(Transformed::yes(Arc::new(single)))
}
