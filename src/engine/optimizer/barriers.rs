//! Keeps DataFusion from acting on what it infers about constants and order.
//!
//! It leaves keys out of sorts, and groups rows as they come, when it believes that a column is constant or sorted. But it
//! keeps a constant through the outer join that pads it with NULLs, takes two inputs of a union to share one, and moves
//! a sort below an `offset`. A barrier passes rows on unchanged, and hides those beliefs from the operator above it.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use crate::engine::operators::{Barrier, Operator, Plan};

/// This rule runs before sorts are placed.
#[derive(Debug)]
pub struct AddBarriers;

impl PhysicalOptimizerRule for AddBarriers {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let guarded = plan.transform_down(sink_offset)?.data.transform_up(|node| {
            let inputs =
                node.children().into_iter().enumerate().map(|(side, input)| match needs_barrier(&node, side) {
                    true => Barrier.over(vec![input.clone()]),
                    false => Ok(input.clone()),
                });
            let inputs = inputs.collect::<Result<_>>()?;
            replace_children_if_necessary(node, inputs).map(Transformed::yes)
        });
        Ok(guarded?.data)
    }

    fn name(&self) -> &str {
        "AddBarriers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Moves an `offset` next to its sort. DataFusion drops a sort whose keys a projection has hidden from the offset.
fn sink_offset(node: Plan) -> Result<Transformed<Plan>> {
    let offset = node.downcast_ref::<GlobalLimitExec>().filter(|limit| limit.fetch().is_none());
    let Some(list) = offset.map(GlobalLimitExec::input).filter(|input| input.is::<ProjectionExec>()).cloned() else {
        return Ok(Transformed::no(node));
    };
    let offset = replace_children_if_necessary(node, vec![list.children()[0].clone()])?;
    replace_children_if_necessary(list, vec![offset]).map(Transformed::yes)
}

fn needs_barrier(node: &Plan, side: usize) -> bool {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let is_grouped = !aggregate.group_expr().is_empty();
        let is_ordered = aggregate.aggr_expr().iter().any(|call| !call.order_bys().is_empty());
        return aggregate.mode().input_mode() == AggregateInputMode::Raw && (is_grouped || is_ordered);
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return pads(*join.join_type(), side);
    }
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        return pads(*join.join_type(), side);
    }
    if is_window(node) {
        // Windows in a row share a sort.
        return !is_window(under_projections(node.children()[side], |expr| expr.is::<Column>()));
    }
    // The order that a leaf declares, as `range` does, is no inference.
    let is_leaf = || under_projections(node.children()[side], |_| true).children().is_empty();
    node.is::<SortExec>() || (node.is::<SortMergeJoinExec>() && !is_leaf())
}

fn pads(join_type: JoinType, side: usize) -> bool {
    matches!((join_type, side), (JoinType::Full, _) | (JoinType::Left, 1) | (JoinType::Right, 0))
}

fn is_window(node: &Plan) -> bool {
    node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>()
}

/// The node under any projections that compute only allowed expressions.
fn under_projections(node: &Plan, is_allowed: fn(&Arc<dyn PhysicalExpr>) -> bool) -> &Plan {
    match node.downcast_ref::<ProjectionExec>() {
        Some(list) if list.expr().iter().all(|item| is_allowed(&item.expr)) => {
            under_projections(list.input(), is_allowed)
        }
        _ => node,
    }
}
