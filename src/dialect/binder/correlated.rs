//! Correlated subqueries that give a value. DataFusion plans the simple ones, and the rest are joined in here.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Projection, ident, lit,
};
use itertools::Itertools;

use super::Binder;
use super::decorrelate::{Keyed, outer_columns, subquery_of};
use super::nodes::{build, joined};
use crate::Result;
use crate::dialect::exprs::has_part;
use crate::dialect::kernels::{Stateless, stateless};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{refuse_if, rejected};
use crate::engine::optimizer::more_than_one_row;
use crate::engine::plans::has_subquery;

/// Where an expression is computed.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// In a filter or a select list.
    Row,
    /// In a group's key, an aggregate or a window, where DataFusion plans no correlated subquery.
    Total,
}

impl Binder<'_> {
    /// Joins to `rows` each subquery that DataFusion cannot plan, and has the expressions read its column.
    pub(super) fn join_subqueries(&self, rows: &mut LogicalPlan, exprs: Vec<&mut Expr>, place: Place) -> Result<()> {
        let needs_join = |expr: &Expr| match (expr, place) {
            (Expr::ScalarSubquery(own), Place::Row) => !is_simple(&own.subquery),
            (Expr::ScalarSubquery(own), Place::Total) => !outer_columns(&own.subquery).is_empty(),
            _ => false,
        };
        let (mut outer, mut done) = (None, Vec::<(Expr, Expr)>::new());
        for expr in exprs.into_iter().filter(|expr| has_part(expr, needs_join)) {
            if outer.is_none() {
                *rows = self.repeatable(rows.clone())?;
            }
            let outer = outer.get_or_insert_with(|| rows.clone());
            let replaced = std::mem::take(expr).transform_up(|part| {
                let Some(subquery) = subquery_of(&part).filter(|_| needs_join(&part)) else {
                    return Ok(Transformed::no(part));
                };
                if let Some((_, value)) = done.iter().find(|(known, _)| *known == part) {
                    return Ok(Transformed::yes(value.clone()));
                }
                let value = self.join_value(rows, outer, &subquery.subquery)?;
                done.push((part, value.clone()));
                Ok(Transformed::yes(value))
            });
            *expr = replaced?.data;
        }
        Ok(())
    }

    fn join_value(&self, rows: &mut LogicalPlan, outer: &LogicalPlan, subquery: &LogicalPlan) -> Result<Expr> {
        // Outer rows with the same values share one result.
        let is_drawn = subquery.expressions().iter().any(Expr::is_volatile);
        refuse_if(is_drawn, "a random value as the result of a correlated subquery")?;
        let (Keyed { plan, keys }, condition) = self.lateral_join(outer, subquery.clone())?;
        let (own, kind) = (Expr::Column(subquery.schema().columns().remove(0)), subquery.schema().field(0).data_type());
        let (keys, name) = (keys.into_iter().map(Expr::Column).collect_vec(), self.make_up("value"));
        let (values, value) = if subquery.max_rows().is_some_and(|rows| rows <= 1) {
            (build(LogicalPlanBuilder::from(plan).project(keys.into_iter().chain([own.alias(&name)])))?, ident(name))
        } else {
            let copies = self.make_up("count");
            let totals = vec![first_value(own, Vec::new()).alias(&name), count(lit(1_i64)).alias(&copies)];
            let args = [Typed::new(ident(name), kind.clone()), Typed::new(ident(copies), DataType::Int64)];
            let totals = Aggregate::try_new(Arc::new(plan), keys, totals).map_err(rejected)?;
            (LogicalPlan::Aggregate(totals), Typed::kernel(ONLY_ROW, args, kind.clone()).expr)
        };
        *rows = joined(rows.clone(), values, JoinType::Left, condition)?;
        Ok(value)
    }
}

/// DataFusion computes a total for all outer rows by grouping on the columns that `=` ties to them.
fn is_simple(subquery: &LogicalPlan) -> bool {
    let is_tie = |term: &Expr| match term {
        Expr::BinaryExpr(tie) if tie.op == Operator::Eq => [(&tie.left, &tie.right), (&tie.right, &tie.left)]
            .iter()
            .any(|(own, outer)| matches!(***own, Expr::Column(_)) && !outer.any_column_refs()),
        _ => false,
    };
    match subquery {
        _ if outer_columns(subquery).is_empty() => true,
        LogicalPlan::Projection(own) if !reads_outer_itself(subquery) => is_simple(&own.input),
        LogicalPlan::Aggregate(own) if own.group_expr.is_empty() && !reads_outer_itself(subquery) => {
            is_tied_by_filters(&own.input, &is_tie)
        }
        _ => false,
    }
}

/// Whether the outer row is read only by `=` conditions, in filters that can be lifted into a join.
pub(super) fn is_tied_by_filters(plan: &LogicalPlan, is_tie: &dyn Fn(&Expr) -> bool) -> bool {
    match plan {
        _ if outer_columns(plan).is_empty() => true,
        LogicalPlan::Filter(own) => {
            let ties = split_conjunction(&own.predicate).into_iter().filter(|term| term.contains_outer());
            let reaches_past = |part: &Expr| {
                let read = subquery_of(part).map(|inner| outer_columns(&inner.subquery)).unwrap_or_default();
                read.iter().any(|column| !own.input.schema().has_column(column))
            };
            // DataFusion gives one qualifier to all the columns that such conditions read, and would take `a.id` and
            // `b.id` for the same.
            let read = ties.clone().flat_map(Expr::column_refs).unique();
            read.map(|column| &column.name).all_unique()
                && ties.into_iter().all(|term| is_tie(term) && !has_subquery(term))
                && !has_part(&own.predicate, reaches_past)
                && is_tied_by_filters(&own.input, is_tie)
        }
        LogicalPlan::Projection(own) => {
            !reads_outer_itself(plan) && !shadows_tie(own) && is_tied_by_filters(&own.input, is_tie)
        }
        _ => false,
    }
}

/// Whether a select list gives another value the name of a column that is compared with the outer row. DataFusion would
/// add that column to the list, and then find its name ambiguous.
fn shadows_tie(list: &Projection) -> bool {
    let is_shadowed = |column: &Column| {
        list.schema.iter().any(|(table, field)| *field.name() == column.name && table != column.relation.as_ref())
    };
    let has_shadowed_tie = |node: &LogicalPlan| {
        let LogicalPlan::Filter(own) = node else { return Ok(false) };
        let ties = split_conjunction(&own.predicate).into_iter().filter(|term| term.contains_outer());
        Ok(ties.flat_map(Expr::column_refs).any(is_shadowed))
    };
    list.input.exists(has_shadowed_tie).unwrap_or(true)
}

fn reads_outer_itself(node: &LogicalPlan) -> bool {
    let reads = |part: &Expr| {
        let is_correlated = subquery_of(part).is_some_and(|inner| !outer_columns(&inner.subquery).is_empty());
        is_correlated || matches!(part, Expr::OuterReferenceColumn(..))
    };
    node.expressions().iter().any(|expr| has_part(expr, reads))
}

/// A kernel that gives its first argument, and fails if the second counts more than one row.
const ONLY_ROW: Stateless = stateless("OnlyRow", |args, _| {
    if args[1].as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
        return Err(more_than_one_row());
    }
    Ok(args[0].clone())
});
