//! A row for each item of a list.

use std::sync::Arc;

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest, ident};
use indexmap::IndexMap;
use itertools::Itertools;

use super::Binder;
use super::nodes::{extend, project};
use crate::dialect::exprs::{has_part, replace_parts};
use crate::dialect::kernels::Marked;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{refuse_if, rejected};
use crate::engine::plans::any_node;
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
        let mut names_of = IndexMap::new();
        let mut lower = |expr: &Expr| {
            // A random value is drawn for each of the new rows.
            let is_above = (has_unnest(expr) || is_drawn_here(expr)) && !matches!(expr, Expr::Unnest(_));
            let is_below = expr.as_literal().is_none() && !is_above;
            is_below.then(|| ident(&*names_of.entry(expr.clone()).or_insert_with(|| self.make_up("value"))))
        };
        let columns: Vec<_> = columns.into_iter().map(|column| replace_parts(column, &mut lower)).try_collect()?;
        let (mut below, below_names): (Vec<_>, Vec<_>) = names_of.into_iter().unzip();
        let mut lists = Vec::new();
        for (expr, name) in below.iter_mut().zip(&below_names) {
            if let Expr::Unnest(unnest) = expr {
                *expr = unnest.expr.as_ref().clone();
                lists.push(name.clone());
            }
        }
        let is_flattened = |list: &Expr| matches!(list, Expr::ScalarFunction(call) if call.name() == FLATTENED);
        refuse_if(lists.len() > 1 && below.iter().any(is_flattened), "a recursive `unnest` of lists beside another")?;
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
        let mut lists = IndexMap::<Expr, String>::new();
        let keys = keys.iter_mut().map(|key| (key, true));
        for (expr, is_key) in keys.chain(later.into_iter().map(|expr| (expr, false))) {
            *expr = replace_parts(std::mem::take(expr), |part| {
                let Expr::Unnest(own) = part else { return None };
                if is_key {
                    lists.entry(own.expr.as_ref().clone()).or_insert_with(|| self.make_up("item"));
                }
                lists.get(own.expr.as_ref()).map(ident)
            })?;
        }
        let names = lists.values().cloned().collect_vec();
        unnest(extend(rows, lists.into_iter().map(|(list, name)| list.alias(name)))?, &names, false)
    }
}

/// Refuses any `unnest` that no select list has taken up.
pub(super) fn refuse_misplaced(plan: &LogicalPlan) -> Result<()> {
    if any_node(plan, &mut |node| node.expressions().iter().any(has_unnest)) {
        return Err(Error::query("`unnest` cannot be used in a filter, an aggregate or a window")
            .with_hint("unnest in a subquery, or in `from`"));
    }
    Ok(())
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
    has_part(expr, |part| matches!(part, Expr::Unnest(_)))
}

/// Replaces columns of lists by their items, side by side. With `keep_empty`, a row with no items gets one of NULLs.
pub(super) fn unnest(plan: LogicalPlan, lists: &[String], keep_empty: bool) -> Result<LogicalPlan> {
    let handling = if keep_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let (lists, options) =
        (lists.iter().map(Column::from_name).collect(), UnnestOptions::new().with_null_handling(handling));
    Unnest::try_new(Arc::new(plan), lists, options).map(LogicalPlan::Unnest).map_err(rejected)
}
