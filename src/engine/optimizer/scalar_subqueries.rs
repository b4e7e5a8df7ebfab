//! Evaluates uncorrelated scalar subqueries, such as watermarks, ahead of planning, since only a literal can prune.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, TableType, scalar_subquery};
use futures::TryStreamExt;

use crate::engine::Session;
use crate::engine::plans::{any_node, scans, under_projections};
use crate::engine::session::Watermark;
use crate::scan::Dataset;
use crate::{Error, Result};

impl Session {
    /// Replaces subqueries by their values, the inner ones first, and adds each to `watermarks`.
    /// Where `known` has a value's text, in that order, the subquery is not run.
    pub(in crate::engine) async fn fold_subqueries(
        &self,
        mut plan: LogicalPlan,
        watermarks: &mut Vec<Watermark>,
        known: &[Option<String>],
    ) -> Result<LogicalPlan> {
        plan = plan.transform_up_with_subqueries(join_as_subqueries)?.data;
        loop {
            let mut ready = Vec::new();
            plan = replace_ready(plan, &mut |subquery| {
                ready.push(subquery.subquery.clone());
                None
            })?;
            if ready.is_empty() {
                return Ok(plan);
            }
            let mut values: Vec<ScalarValue> = Vec::new();
            for subquery in &ready {
                let value = match ready.iter().zip(&values).find(|(earlier, _)| is_same(earlier, subquery)) {
                    Some((_, value)) => value.clone(),
                    None => match known.get(watermarks.len()) {
                        Some(text) => {
                            ScalarValue::Utf8(text.clone()).cast_to(subquery.schema().field(0).data_type())?
                        }
                        None => self.evaluate(subquery).await?,
                    },
                };
                let inputs = scans(subquery).into_iter();
                let inputs = inputs.filter_map(|scan| Some(Dataset::behind(&scan.source)?.name.clone())).collect();
                watermarks.push(Watermark { inputs, value: value.clone() });
                values.push(value);
            }
            let mut values = values.into_iter();
            plan = replace_ready(plan, &mut |_| values.next())?;
        }
    }

    async fn evaluate(&self, subquery: &LogicalPlan) -> Result<ScalarValue> {
        let mut batches = self.execute(&self.state.optimize(subquery)?).await?;
        let mut value = None;
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                if value.replace(ScalarValue::try_from_array(batch.column(0), row)?).is_some() {
                    return Err(more_than_one_row());
                }
            }
        }
        let kind = subquery.schema().field(0).data_type();
        Ok(value.unwrap_or(ScalarValue::Null).cast_to(kind)?)
    }
}

/// Equal plans may still scan different files under one name.
fn is_same(one: &LogicalPlan, other: &LogicalPlan) -> bool {
    one == other && scans(one).iter().zip(&scans(other)).all(|(one, other)| Arc::ptr_eq(&one.source, &other.source))
}

pub fn more_than_one_row() -> Error {
    Error::data("a subquery that is used as a value gave more than one row")
        .with_hint("aggregate it, for example with `max`")
}

/// A watermark is often a one-row CTE that is joined in. Its columns become scalar subqueries, to be folded like any.
fn join_as_subqueries(plan: LogicalPlan) -> DfResult<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
    let (rows, watermark) = match join.join_type {
        JoinType::Inner if is_watermark(&join.right) => (&join.left, &join.right),
        JoinType::Inner if is_watermark(&join.left) => (&join.right, &join.left),
        _ => return Ok(Transformed::no(plan)),
    };
    if !join.on.is_empty() || any_node(watermark, &mut varies) {
        return Ok(Transformed::no(plan));
    }
    let columns = join.schema.columns().into_iter().map(|column| {
        if !watermark.schema().has_column(&column) {
            return Ok(Expr::Column(column));
        }
        let value = LogicalPlanBuilder::from(watermark.clone()).project([Expr::Column(column.clone())])?.build()?;
        Ok(scalar_subquery(value.into()).alias_qualified(column.relation, column.name))
    });
    let joined = LogicalPlanBuilder::from(rows.clone()).project(columns.collect::<DfResult<Vec<_>>>()?)?;
    let joined = match &join.filter {
        Some(condition) => joined.filter(condition.clone())?,
        None => joined,
    };
    joined.build().map(Transformed::yes)
}

/// Whether the plan is one row of minima and maxima, which are cheap to evaluate one at a time.
fn is_watermark(plan: &LogicalPlan) -> bool {
    let Some((LogicalPlan::Aggregate(aggregate), _)) = under_projections(plan) else { return false };
    let is_extreme = |expr: &Expr| matches!(expr.clone().unalias_nested().data, Expr::AggregateFunction(call) if matches!(call.func.name(), "min" | "max"));
    aggregate.group_expr.is_empty()
        && aggregate.aggr_expr.iter().all(is_extreme)
        && (plan.schema().fields().len() == 1
            || matches!(under_projections(&aggregate.input), Some((LogicalPlan::TableScan(_), _))))
}

/// Whether a node reads an outer row, a recursive CTE's rows, or a random number.
pub(super) fn varies(node: &LogicalPlan) -> bool {
    let is_work_table =
        matches!(node, LogicalPlan::TableScan(scan) if scan.source.table_type() == TableType::Temporary);
    is_work_table || node.contains_outer_reference() || node.expressions().iter().any(Expr::is_volatile)
}

/// Whether a subquery has one value for the whole query.
fn stands_alone(subquery: &Subquery) -> bool {
    subquery.outer_ref_columns.is_empty()
        && subquery.subquery.schema().fields().len() == 1
        && !any_node(&subquery.subquery, &mut varies)
}

/// Offers each subquery that stands alone, and has no such subquery inside it, to `value`. The order is always the same.
fn replace_ready(plan: LogicalPlan, value: &mut dyn FnMut(&Subquery) -> Option<ScalarValue>) -> Result<LogicalPlan> {
    // Going down, a subquery is judged before any inside it has been replaced.
    let replaced = plan.transform_down_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            if !contains_foldable(&expr) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let folded = expr.transform_down(|expr| match &expr {
                Expr::ScalarSubquery(subquery) if stands_alone(subquery) && !has_foldable(&subquery.subquery) => {
                    Ok(value(subquery)
                        .map_or(Transformed::no(expr), |value| Transformed::yes(Expr::Literal(value, None))))
                }
                _ => Ok(Transformed::no(expr)),
            })?;
            Ok(folded.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(replaced?.data)
}

fn contains_foldable(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::ScalarSubquery(subquery) if stands_alone(subquery)))).unwrap_or(false)
}

fn has_foldable(plan: &LogicalPlan) -> bool {
    any_node(plan, &mut |node| node.expressions().iter().any(contains_foldable))
}
