//! Drops the keys that an aggregate's `order by` has twice. DataFusion's `first` and `last` panic on them.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

/// Two names can turn out to be one column, so this comes after the other rewrites.
pub fn drop_repeated_keys(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(node));
    }
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let rewritten = expr.transform_down(|part| match part {
            Expr::AggregateFunction(mut call) if !call.params.order_by.iter().map(|key| &key.expr).all_unique() => {
                call.params.order_by = call.params.order_by.into_iter().unique_by(|key| key.expr.clone()).collect();
                Ok(Transformed::yes(Expr::AggregateFunction(call)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(rewritten?.update_data(|expr| name.restore(expr)))
    })
}
