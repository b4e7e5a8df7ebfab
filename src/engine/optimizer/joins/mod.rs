//! Chooses the order of joins, and the side of each that is held in memory, from the tables' statistics.
//!
//! DataFusion joins in the order that is written, and hashes its left input.

mod estimate;
mod order;
mod sideways;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Projection};

pub use self::sideways::pass_keys;

pub use self::estimate::estimate;
use super::drop_unused_columns;
use crate::Tuning;
use crate::engine::execute::is_spread;
use crate::engine::plans::any_node;

/// A join of fewer rows than this takes about as long as starting any query.
const FEW_ROWS: f64 = 1e5;

/// The plan with its joins arranged, and the settings that keep DataFusion from arranging them again.
pub fn arrange<'a>(
    plan: LogicalPlan,
    state: &'a SessionState,
    tuning: &Tuning,
) -> Result<(LogicalPlan, Cow<'a, SessionState>)> {
    let hashes = state.config_options().optimizer.prefer_hash_join;
    if !tuning.join_order || !hashes || !any_node(&plan, &mut |node| matches!(node, LogicalPlan::Join(_))) {
        return Ok((plan, Cow::Borrowed(state)));
    }
    let plan = order::reorder(plan.transform_down(sink_semi_join)?.data)?;
    let plan = plan.transform_up(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let (left, right) = (estimate(&join.left), estimate(&join.right));
        let swaps = right.cost() < left.cost() && !join.null_aware;
        Ok(swaps.then(|| swapped(join).ok()).flatten().map_or(Transformed::no(node), Transformed::yes))
    })?;
    let plan = drop_unused_columns(plan.data, state)?;
    let (is_spread, mut state) = (is_spread(state.config()), state.clone());
    let options = &mut state.config_mut().options_mut().optimizer;
    (options.join_reordering, options.repartition_joins) = (false, is_spread);
    Ok((plan, Cow::Owned(state)))
}

pub fn with_inputs(join: &Join, left: Arc<LogicalPlan>, right: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let Join { on, filter, join_type, join_constraint, null_equality, null_aware, .. } = join.clone();
    Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware).map(LogicalPlan::Join)
}

/// `plan`, with the columns of `like` in their order.
pub fn with_columns_of(plan: LogicalPlan, like: &LogicalPlan) -> Result<LogicalPlan> {
    let columns = like.schema().columns().into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}

pub fn swapped(join: &Join) -> Result<LogicalPlan> {
    let on = join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect();
    let mirrored = Join { on, join_type: join.join_type.swap(), ..join.clone() };
    with_columns_of(with_inputs(&mirrored, join.right.clone(), join.left.clone())?, &LogicalPlan::Join(join.clone()))
}

/// The node under any projections that only pick columns.
pub fn under_picks(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(picks) if picks.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            under_picks(&picks.input)
        }
        other => other,
    }
}

/// An `in` or an `exists` on one side of an inner join is tested before it, unless that side has more rows.
fn sink_semi_join(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(semi @ Join { join_type: JoinType::LeftSemi | JoinType::LeftAnti, .. }) = &node else {
        return Ok(Transformed::no(node));
    };
    let LogicalPlan::Join(inner @ Join { join_type: JoinType::Inner, .. }) = under_picks(&semi.left) else {
        return Ok(Transformed::no(node));
    };
    let used = semi.on.iter().map(|(left, _)| left).chain(&semi.filter).flat_map(Expr::column_refs);
    let used: Vec<_> = used.filter(|column| semi.left.schema().has_column(column)).collect();
    let joined = estimate(&semi.left).rows;
    let takes = |side: &LogicalPlan| {
        used.iter().all(|column| side.schema().has_column(column)) && estimate(side).rows <= joined * 1.01
    };
    let tested = |side: &Arc<LogicalPlan>| with_inputs(semi, side.clone(), semi.right.clone()).map(Arc::new);
    let sunk = if takes(&inner.left) {
        tested(&inner.left).and_then(|left| with_inputs(inner, left, inner.right.clone()))
    } else if takes(&inner.right) {
        tested(&inner.right).and_then(|right| with_inputs(inner, inner.left.clone(), right))
    } else {
        return Ok(Transformed::no(node));
    };
    // Columns that a projection had dropped can clash by name.
    Ok(sunk.and_then(|sunk| with_columns_of(sunk, &node)).map_or(Transformed::no(node), Transformed::yes))
}
