//! Recognises `row_number() over (partition by ... order by ...) = 1`, which needs only each key's first row.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Extension, LogicalPlan, Operator, Projection, Window};
use itertools::Itertools;

use super::drop_unused_columns;
use crate::engine::execute::is_spread;
use crate::engine::operators::latest::{Latest, row_number};
use crate::engine::plans::{any_node, inline, under_projections};
use crate::scan::Dataset;

/// Replaces the window under a filter that keeps only its first rows. The filter stays, with its other conditions.
pub fn replace_window(plan: LogicalPlan, state: &SessionState) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let Some((LogicalPlan::Window(window), columns)) = under_projections(&filter.input) else {
        return Ok(Transformed::no(plan));
    };
    let keeps_first = inline(&filter.predicate, filter.input.schema(), &columns)
        .is_some_and(|kept| split_conjunction(&kept).into_iter().any(|condition| keeps_only_first(condition, window)));
    let Some(call) = row_number(window).filter(|_| keeps_first) else { return Ok(Transformed::no(plan)) };
    let has_preview = can_read_twice(&window.input) && !is_spread(state.config());
    let preview = has_preview.then(|| preview(window, &call, state)).transpose()?;
    let node = Arc::new(Latest { window: window.clone(), preview: preview.filter(can_read_twice) });
    plan.transform_down(|plan| match plan {
        LogicalPlan::Window(_) => Ok(Transformed::new(
            LogicalPlan::Extension(Extension { node: node.clone() }),
            true,
            TreeNodeRecursion::Stop,
        )),
        above => Ok(Transformed::no(above)),
    })
    .map(|replaced| Transformed::yes(replaced.data))
}

/// Whether each run of the plan gives the same rows, in the same order, in the same partitions.
fn can_read_twice(plan: &LogicalPlan) -> bool {
    !any_node(plan, &mut |node| match node {
        LogicalPlan::TableScan(scan) => Dataset::behind(&scan.source).is_none() || scan.fetch.is_some(),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            node.expressions().iter().any(Expr::is_volatile)
        }
        _ => true,
    })
}

fn preview(window: &Window, call: &WindowFunction, state: &SessionState) -> Result<LogicalPlan> {
    let ranking = call.params.partition_by.iter().chain(call.params.order_by.iter().map(|sort| &sort.expr));
    let columns = ranking.flat_map(Expr::column_refs).unique().sorted().cloned().map(Expr::Column).collect();
    let narrow = LogicalPlan::Projection(Projection::try_new(columns, window.input.clone())?);
    // No other rule may run: one that pruned differently would put rows in other partitions.
    drop_unused_columns(narrow, state)
}

fn keeps_only_first(condition: &Expr, window: &Window) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return false };
    let (number, op, limit) = match left.as_literal() {
        Some(limit) => (right, op.swap(), Some(limit)),
        None => (left, Some(*op), right.as_literal()),
    };
    let number = if let Expr::Cast(cast) = &**number { &cast.expr } else { number };
    let position = number.try_as_col().and_then(|column| window.schema.index_of_column(column).ok());
    let limit = match limit {
        Some(ScalarValue::UInt64(Some(limit))) => i128::from(*limit),
        Some(ScalarValue::Int64(Some(limit))) => i128::from(*limit),
        _ => return false,
    };
    position == Some(window.input.schema().fields().len())
        && matches!((op, limit), (Some(Operator::Eq | Operator::LtEq), 1) | (Some(Operator::Lt), 2))
}
