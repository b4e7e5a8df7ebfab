//! A row for each item of a list.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Unnest, ident};
use itertools::Itertools;

use super::{Binder, project};
use crate::dialect::kernels::Marked;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{refuse_present, rejected};
use crate::{Error, Result};

impl Binder<'_> {
    /// Computes a select list that may have `unnest` in it. `compute` computes the expressions that have none.
    pub(super) fn unnesting(
        &self,
        columns: Vec<Expr>,
        names: &[String],
        compute: impl FnOnce(Vec<Expr>, &[String]) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        if !columns.iter().any(has_unnest) {
            return compute(columns, names);
        }
        // The lists, and the values beside them, are computed first.
        let (mut below, mut below_names, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        let mut lower = |expr: Expr| {
            // A random value is drawn for each of the new rows.
            let is_above = (has_unnest(&expr) || is_drawn_here(&expr)) && !matches!(expr, Expr::Unnest(_));
            if expr.as_literal().is_some() || is_above {
                return Ok(Transformed::no(expr));
            }
            let place = below.iter().position(|known| *known == expr).unwrap_or_else(|| {
                below_names.push(self.make_up("value"));
                below.push(expr);
                below.len() - 1
            });
            Ok(Transformed::new(ident(&below_names[place]), true, TreeNodeRecursion::Jump))
        };
        let columns = columns.into_iter().map(|column| Ok(column.transform_down(&mut lower).map_err(rejected)?.data));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for (expr, name) in below.iter_mut().zip(&below_names) {
            if let Expr::Unnest(unnest) = expr {
                *expr = unnest.expr.as_ref().clone();
                lists.push(name.clone());
            }
        }
        let is_flattened = |list: &Expr| matches!(list, Expr::ScalarFunction(call) if call.name() == FLATTENED);
        refuse_present(&[(
            lists.len() > 1 && below.iter().any(is_flattened),
            "a recursive `unnest` of lists beside another",
        )])?;
        if below.iter().any(has_unnest) {
            return Err(Error::query("`unnest` cannot be used within another").with_hint("add `recursive := true`"));
        }
        project(unnest(compute(below, &below_names)?, &lists, false)?, columns, names)
    }

    /// Gives `rows` a row for each item of the lists that a group's keys unnest, and has all expressions read that item.
    pub(super) fn unnest_keys(
        &self,
        rows: LogicalPlan,
        keys: &mut [Expr],
        later: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        let mut lists: Vec<(Expr, String)> = Vec::new();
        let keys = keys.iter_mut().map(|key| (key, true));
        for (expr, is_key) in keys.chain(later.into_iter().map(|expr| (expr, false))) {
            let replaced = std::mem::take(expr).transform_down(|part| {
                let Expr::Unnest(own) = &part else { return Ok(Transformed::no(part)) };
                if is_key && lists.iter().all(|(list, _)| *list != *own.expr) {
                    lists.push((own.expr.as_ref().clone(), self.make_up("item")));
                }
                let item = lists.iter().find(|(list, _)| *list == *own.expr).map(|(_, name)| ident(name));
                Ok(item.map_or(Transformed::no(part), Transformed::yes))
            });
            *expr = replaced.map_err(rejected)?.data;
        }
        let names = lists.iter().map(|(_, name)| name.clone()).collect_vec();
        unnest(extend(rows, lists.into_iter().map(|(list, name)| list.alias(name)))?, &names, false)
    }
}

/// Refuses any `unnest` that no select list has taken up.
pub(super) fn refuse_misplaced(plan: &LogicalPlan) -> Result<()> {
    let stop_at_unnest =
        |expr: &Expr| Ok(if has_unnest(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    match plan.apply_with_subqueries(|node| node.apply_expressions(stop_at_unnest)).map_err(rejected)? {
        TreeNodeRecursion::Stop => Err(Error::query("`unnest` cannot be used in a filter, an aggregate or a window")
            .with_hint("unnest in a subquery, or in `from`")),
        _ => Ok(()),
    }
}

/// Marks a list that a recursive `unnest` has flattened. DuckDB pairs its items with another's level by level.
pub(super) fn flattened(list: Typed) -> Typed {
    let returns = list.data_type.clone();
    Typed::kernel(Marked(FLATTENED.to_owned()), [list], returns)
}

const FLATTENED: &str = "flattened";

/// Whether an expression has a random value outside any aggregate or window function.
fn is_drawn_here(expr: &Expr) -> bool {
    expr.is_volatile() && !matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_))
}

pub(super) fn has_unnest(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::Unnest(_)))).unwrap_or(false)
}

/// The plan's columns, and more.
pub(super) fn extend(plan: LogicalPlan, more: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().map(Expr::Column).chain(more).collect();
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection).map_err(rejected)
}

/// Replaces columns of lists by their items, side by side. With `keep_empty`, a row with no items gets one of NULLs.
pub(super) fn unnest(plan: LogicalPlan, lists: &[String], keep_empty: bool) -> Result<LogicalPlan> {
    let handling = if keep_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let (lists, options) =
        (lists.iter().map(Column::from_name).collect(), UnnestOptions::new().with_null_handling(handling));
    Unnest::try_new(Arc::new(plan), lists, options).map(LogicalPlan::Unnest).map_err(rejected)
}
