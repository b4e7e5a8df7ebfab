//! Subqueries in expressions.
//!
//! DataFusion turns `in` and `exists` into joins that only tell true from not true, and only in filters. That is
//! enough under the `and` and `or` of a filter. Anywhere else they are answered by counting rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::Spans;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, ident, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::expr::terms;
use super::rows::forbid_aggregates;
use super::scope::Scope;
use super::{Binder, build, project, values_of};
use crate::sql::dialect::kernels::Opaque;
use crate::sql::dialect::limits::check_plan;
use crate::sql::dialect::meaning::compare::comparable;
use crate::sql::dialect::meaning::unify::case;
use crate::sql::dialect::meaning::{Typed, chain};
use crate::sql::dialect::refusal::{locate, refuse_present, rejected, unsupported};
use crate::{Error, Result};

impl Binder<'_> {
    /// The condition of a filter, where NULL is as good as false.
    pub(super) fn predicate(&self, written: &ast::Expr, scope: &Scope) -> Result<Expr> {
        match written {
            ast::Expr::Nested(inner) => self.predicate(inner, scope),
            ast::Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let terms = terms(written, op).into_iter().map(|term| self.predicate(term, scope).map(Typed::boolean));
                let operator = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
                Ok(chain(terms.collect::<Result<_>>()?, operator).expr)
            }
            ast::Expr::Exists { subquery, negated } => {
                Ok(Expr::Exists(Exists::new(for_join(self.query(subquery, Some(scope))?.plan)?, *negated)))
            }
            ast::Expr::InSubquery { expr, subquery, negated } => self.in_filter(expr, subquery, *negated, scope),
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => match expr.as_ref() {
                ast::Expr::InSubquery { expr, subquery, negated } => self.in_filter(expr, subquery, !negated, scope),
                _ => self.condition(written, scope),
            },
            _ => self.condition(written, scope),
        }
        .map_err(|error| locate(error, written))
    }

    pub(super) fn scalar_subquery(&self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let plan = self.one_column(query, scope)?;
        let field = plan.schema().field(0).clone();
        let value = Typed::new(for_value(plan)?, field.data_type().clone()).canonical();
        // With no rows it is NULL, whatever DataFusion concludes from its column.
        let data_type = value.data_type.clone();
        Ok(if field.is_nullable() { value } else { Typed::kernel(Opaque, [value], data_type) })
    }

    pub(super) fn exists(&self, query: &ast::Query, scope: &Scope) -> Result<Expr> {
        Ok(self.count(self.query(query, Some(scope))?.plan, lit(1_i64))?.gt(lit(0_i64)))
    }

    /// `in`, with SQL's three answers.
    pub(super) fn is_in(&self, value: &ast::Expr, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let (value, list) = self.value_and_list(value, query, scope)?;
        forbid_aggregates(&value, "the value before `in (select ...)` outside a filter")?;
        let item = Expr::Column(list.schema().columns().remove(0));
        let outside = self.seen_from_subquery(value.clone(), scope)?;
        let matches = build(LogicalPlanBuilder::from(list.clone()).filter(item.eq(outside)))?;
        let found = self.count(matches, lit(1_i64))?.gt(lit(0_i64));
        let branches = vec![(found, Typed::literal(true)), (self.has_no_unknowns(value, list)?, Typed::literal(false))];
        case(None, branches, Typed::null(), self.dialect)
    }

    fn in_filter(&self, value: &ast::Expr, query: &ast::Query, negated: bool, scope: &Scope) -> Result<Expr> {
        let (value, list) = self.value_and_list(value, query, scope)?;
        let found =
            |value, list| Ok::<_, Error>(Expr::InSubquery(InSubquery::new(Box::new(value), for_join(list)?, negated)));
        if !negated {
            return found(value, list);
        }
        // Under this `or`, the join only marks the rows that have a match, and the counts decide about NULLs.
        let is_empty = self.count(list.clone(), lit(1_i64))?.eq(lit(0_i64));
        Ok(found(value.clone(), list.clone())?.and(self.has_no_unknowns(value, list)?).or(is_empty))
    }

    /// Whether no comparison of the value with the list is NULL.
    fn has_no_unknowns(&self, value: Expr, list: LogicalPlan) -> Result<Expr> {
        let item = Expr::Column(list.schema().columns().remove(0));
        let (rows, known) = (self.count(list.clone(), lit(1_i64))?, self.count(list, item)?);
        Ok(rows.clone().eq(lit(0_i64)).or(value.is_not_null().and(rows.eq(known))))
    }

    /// Both sides of `in`, in one type.
    fn value_and_list(&self, value: &ast::Expr, query: &ast::Query, scope: &Scope) -> Result<(Expr, LogicalPlan)> {
        let (value, list) = (self.expr(value, scope)?, self.one_column(query, scope)?);
        let (value, item) = comparable(value, values_of(&list), self.dialect)?;
        Ok((value, project(list, item, &[self.make_up("item")])?))
    }

    fn one_column(&self, query: &ast::Query, scope: &Scope) -> Result<LogicalPlan> {
        let relation = self.query(query, Some(scope))?;
        match relation.names.len() {
            1 => Ok(relation.plan),
            columns => Err(Error::query(format!("the subquery has {columns} columns, where one is needed"))),
        }
    }

    fn count(&self, rows: LogicalPlan, counted: Expr) -> Result<Expr> {
        refuse_correlated_total(&rows)?;
        let name = self.make_up("count");
        let total = build(LogicalPlanBuilder::from(rows).aggregate(Vec::<Expr>::new(), [count(counted).alias(&name)]))?;
        for_value(project(total, [ident(&name)], &[name])?)
    }

    fn seen_from_subquery(&self, value: Expr, scope: &Scope) -> Result<Expr> {
        let outside =
            value.transform_up(|expr| match (scope.inputs.iter().find(|input| input.value.expr == expr), expr) {
                (input, Expr::Column(column)) => {
                    let data_type = input.map_or(DataType::Null, |input| input.value.data_type.clone());
                    Ok(Transformed::yes(Expr::OuterReferenceColumn(
                        Arc::new(Field::new(&column.name, data_type, true)),
                        column,
                    )))
                }
                (_, other) => Ok(Transformed::no(other)),
            });
        Ok(outside.map_err(rejected)?.data)
    }
}

fn as_subquery(plan: LogicalPlan) -> Result<Subquery> {
    check_plan(&plan)?;
    Ok(Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() })
}

fn for_join(plan: LogicalPlan) -> Result<Subquery> {
    let subquery = as_subquery(plan)?;
    refuse_correlated_total(&subquery.subquery)?;
    Ok(subquery)
}

/// A total has a row even when nothing matches, and DataFusion's join loses that row.
fn refuse_correlated_total(plan: &LogicalPlan) -> Result<()> {
    let is_total = |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(total) if total.group_expr.is_empty());
    let found = plan.exists(|node| Ok(is_total(node) && !node.all_out_ref_exprs().is_empty())).map_err(rejected)?;
    refuse_present(&[(found, "`in` or `exists` over a correlated aggregate that has no `group by`")])
}

/// DataFusion computes a correlated value by grouping on the columns that tie it to the outer row.
fn for_value(plan: LogicalPlan) -> Result<Expr> {
    let subquery = as_subquery(plan)?;
    let is_loose =
        |term: &Expr| term.contains_outer() && !matches!(term, Expr::BinaryExpr(tie) if tie.op == Operator::Eq);
    let has_loose_tie = subquery.subquery.exists(|node| {
        Ok(matches!(node, LogicalPlan::Filter(filter) if split_conjunction(&filter.predicate).into_iter().any(is_loose)))
    });
    if has_loose_tie.map_err(rejected)? {
        return Err(unsupported("a subquery here that is tied to the outer query by anything but `=`")
            .with_hint("write it as a join"));
    }
    Ok(Expr::ScalarSubquery(subquery))
}
