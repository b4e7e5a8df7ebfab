//! Subqueries in expressions.
//!
//! DataFusion turns `in` and `exists` into joins that only tell true from not true, and only in filters. That is
//! enough under the `and` and `or` of a filter. Anywhere else they are answered by counting rows. A correlated
//! subquery that DataFusion would refuse or get wrong is joined in by `correlated`.

use std::iter::zip;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Spans;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::{max, min};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Limit, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Subquery, binary_expr, ident, lit,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use itertools::Itertools;

use super::arguments::parts;
use super::correlated::is_tied_by_filters;
use super::expr::terms;
use super::grouping::Groups;
use super::nodes::{build, column_exprs, filter_rows, project};
use super::rows::{Rows, forbid_aggregates, has_aggregate};
use super::scope::{Scope, outer_reference};
use super::{Binder, Relation, values_of};
use crate::dialect::exprs::replace_parts;
use crate::dialect::functions::Clauses;
use crate::dialect::functions::conditional::coalesce;
use crate::dialect::kernels::OPAQUE;
use crate::dialect::limits::check_plan;
use crate::dialect::meaning::compare::comparable;
use crate::dialect::meaning::unify::case;
use crate::dialect::meaning::{Typed, chain};
use crate::dialect::refusal::{locate, rejected, unsupported};
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    /// The condition of a filter, where NULL is as good as false.
    pub(super) fn predicate(&self, written: &ast::Expr, scope: &Scope) -> Result<Expr> {
        // A term with `columns` must hold for each of them.
        if !matches!(written, ast::Expr::Nested(_) | ast::Expr::BinaryOp { op: BinaryOperator::And, .. })
            && let Some(tests) = self.each_column(written, None, scope)?
        {
            let tests = tests.into_iter().map(|test| test.value.cast(&DataType::Boolean, self.dialect));
            return Ok(chain(tests.try_collect()?, Operator::And).expr);
        }
        match written {
            ast::Expr::Nested(inner) => self.predicate(inner, scope),
            ast::Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let terms = terms(written, op).into_iter().map(|term| self.predicate(term, scope).map(Typed::boolean));
                let operator = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
                Ok(chain(terms.collect::<Result<_>>()?, operator).expr)
            }
            ast::Expr::Exists { subquery, negated } => self.has_rows(self.query(subquery, Some(scope))?.plan, *negated),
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
        only_value(with_columns(self.query(query, Some(scope))?, 1)?)
    }

    /// DuckDB's `array(select ...)`, in the order of its `order by`.
    pub(super) fn list_subquery(&self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let (rows, order) = with_order(with_columns(self.query(query, Some(scope))?, 1)?);
        let typed = |key: SortExpr| key.expr.get_type(rows.schema()).map(|kind| (key, kind)).map_err(rejected);
        let clauses = Clauses { order_by: order.into_iter().map(typed).try_collect()?, ..Clauses::default() };
        let list = self.apply_with("list", vec![values_of(&rows).swap_remove(0)], clauses)?;
        let total = Rows::new(self, &[], rows).group(&Groups::default(), std::iter::once(&list.expr))?;
        let list = only_value(total.project(vec![list.expr], &[self.make_up("list")])?)?;
        coalesce(vec![list, Typed::list(Vec::new(), self.dialect)?], self.dialect)
    }

    pub(super) fn exists(&self, query: &ast::Query, scope: &Scope) -> Result<Expr> {
        Ok(self.count(self.query(query, Some(scope))?.plan)?.gt(lit(0_i64)))
    }

    /// `exists` in a filter.
    fn has_rows(&self, rows: LogicalPlan, negated: bool) -> Result<Expr> {
        if is_tied_by_filters(&rows, &|_| true) {
            return Ok(Expr::Exists(Exists::new(as_subquery(rows)?, negated)));
        }
        let count = self.count(rows)?;
        Ok(if negated { count.eq(lit(0_i64)) } else { count.gt(lit(0_i64)) })
    }

    /// A comparison holds for all of a subquery's rows unless its opposite holds for any.
    pub(super) fn is_all(&self, value: &ast::Expr, op: Operator, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let opposite = op.negate().ok_or_else(|| Error::internal("a comparison has no opposite"))?;
        Ok(Typed::boolean(Expr::Not(Box::new(self.is_any(value, opposite, query, scope)?.expr))))
    }

    /// A comparison with `any` of a subquery's rows, such as `in`, with SQL's three answers.
    pub(super) fn is_any(&self, value: &ast::Expr, op: Operator, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let (values, list) = self.values_and_list(value, query, scope)?;
        let place = "the value before `in (select ...)` outside a filter";
        values.iter().try_for_each(|value| forbid_aggregates(value, place))?;
        let (items, outside) = (column_exprs(&list), seen_from_subquery(&values, scope)?);
        let has_row = |test| self.count(filter_rows(list.clone(), test)?).map(|rows| rows.gt(lit(0_i64)));
        let equal = all_equal(&items, &outside);
        let (found, is_certain) = match (&values[..], op) {
            ([value], Operator::Eq) => (has_row(equal)?, self.has_no_unknowns(value.clone(), list.clone())?),
            ([value], _) => {
                // The comparison holds for some row exactly when it holds for the least or the greatest.
                let ends = [min(items[0].clone()), max(items[0].clone())].map(|end| self.total_of(list.clone(), end));
                let [least, greatest] = ends.map(|end| end.map(|end| binary_expr(value.clone(), op, end)));
                (least?.or(greatest?), self.has_no_unknowns(value.clone(), list.clone())?)
            }
            (_, Operator::Eq) => {
                // Only a row with a NULL in it, on one side or the other, can leave the answer unknown.
                let [listed, own] = [&items, &outside].map(|row| {
                    let has_null = row.iter().cloned().map(Expr::is_null).reduce(Expr::or).unwrap_or(lit(false));
                    has_row(has_null.and(equal.clone().is_null()))
                });
                (has_row(equal)?, Expr::Not(Box::new(listed?.or(own?))))
            }
            (_, Operator::NotEq) => (has_row(!equal.clone())?, !has_row(equal.is_null())?),
            // DuckDB orders rows as it does structs, in which NULL is the largest value.
            _ if self.dialect == Dialect::DuckDb => {
                let types = || list.schema().fields().iter().map(|field| field.data_type().clone());
                let key = |row: &[Expr]| {
                    Typed::tuple(zip(row, types()).map(|(at, kind)| Typed::new(at.clone(), kind)).collect())
                };
                (has_row(binary_expr(key(&outside)?.key().expr, op, key(&items)?.key().expr))?, lit(true))
            }
            _ => return Err(unsupported("comparing a row with `any` or `all`")),
        };
        let answers = vec![(found, Typed::literal(true)), (is_certain, Typed::literal(false))];
        case(None, answers, Typed::null(), self.dialect)
    }

    fn in_filter(&self, value: &ast::Expr, query: &ast::Query, negated: bool, scope: &Scope) -> Result<Expr> {
        let (mut values, list) = self.values_and_list(value, query, scope)?;
        if values.len() > 1 && !negated && !values.iter().any(has_aggregate) {
            let equal = all_equal(&column_exprs(&list), &seen_from_subquery(&values, scope)?);
            return self.has_rows(filter_rows(list, equal)?, false);
        }
        if values.len() > 1 || !is_tied_by_filters(&list, &|_| true) {
            return Ok(self.is_any(value, Operator::Eq, query, scope)?.expr.eq(lit(!negated)));
        }
        let value = values.remove(0);
        let found = InSubquery::new(Box::new(value.clone()), as_subquery(list.clone())?, negated);
        if !negated {
            return Ok(Expr::InSubquery(found));
        }
        // Under this `or`, the join only marks the rows that have a match, and the counts decide about NULLs.
        let is_empty = self.count(list.clone())?.eq(lit(0_i64));
        Ok(Expr::InSubquery(found).and(self.has_no_unknowns(value, list)?).or(is_empty))
    }

    /// Whether no comparison of the value with the list is NULL.
    fn has_no_unknowns(&self, value: Expr, list: LogicalPlan) -> Result<Expr> {
        let item = Expr::Column(list.schema().columns().remove(0));
        let (rows, known) = (self.count(list.clone())?, self.total_of(list, count(item))?);
        Ok(rows.clone().eq(lit(0_i64)).or(value.is_not_null().and(rows.eq(known))))
    }

    /// Both sides of `in`, in one type.
    fn values_and_list(&self, row: &ast::Expr, query: &ast::Query, scope: &Scope) -> Result<(Vec<Expr>, LogicalPlan)> {
        let (row, collation) = self.collation(row);
        let (mut values, mut list) = (self.exprs(parts(row), scope)?, self.query(query, Some(scope))?);
        if let Some(collation) = collation {
            values = values.into_iter().map(|value| self.collated(value, collation)).try_collect()?;
            let items = list.values().into_iter().map(|item| self.collated(item, collation).map(|item| item.expr));
            list.plan = project(list.plan.clone(), items.collect::<Result<Vec<_>>>()?, &list.names)?;
        }
        if self.dialect == Dialect::DuckDb {
            values = match (&values[..], list.names.len()) {
                ([row], 2..) if !row.fields().is_empty() => row.fields().into_iter().map(|(_, field)| field).collect(),
                ([_, _, ..], 1) => vec![Typed::tuple(values)?],
                _ => values,
            };
        }
        let list = with_columns(list, values.len())?;
        let pairs =
            values.into_iter().zip(values_of(&list)).map(|(value, item)| comparable(value, vec![item], self.dialect));
        let (values, items): (Vec<_>, Vec<_>) = pairs.collect::<Result<_>>()?;
        let names = values.iter().map(|_| self.make_up("item")).collect_vec();
        Ok((values, project(list, items.concat(), &names)?))
    }

    fn count(&self, rows: LogicalPlan) -> Result<Expr> {
        self.total_of(rows, count(lit(1_i64)))
    }

    fn total_of(&self, rows: LogicalPlan, aggregate: Expr) -> Result<Expr> {
        let name = self.make_up("total");
        let total = build(LogicalPlanBuilder::from(rows).aggregate(Vec::<Expr>::new(), [aggregate.alias(&name)]))?;
        as_subquery(project(total, [ident(&name)], &[name])?).map(Expr::ScalarSubquery)
    }
}

fn with_columns(relation: Relation, needed: usize) -> Result<LogicalPlan> {
    match (relation.names.len(), needed) {
        (columns, _) if columns == needed => Ok(relation.plan),
        (columns, 1) => Err(Error::query(format!("the subquery has {columns} columns, where one is needed"))),
        (columns, _) => Err(Error::query(format!("the subquery has {columns} columns, where {needed} are needed"))),
    }
}

fn only_value(plan: LogicalPlan) -> Result<Typed> {
    let field = plan.schema().field(0).clone();
    let value = Typed::new(Expr::ScalarSubquery(as_subquery(plan)?), field.data_type().clone()).settled();
    // A subquery with no rows is NULL, whatever DataFusion concludes from its column.
    let data_type = value.data_type.clone();
    Ok(if field.is_nullable() { value } else { Typed::kernel(OPAQUE, [value], data_type) })
}

/// A query's rows, with the keys of its `order by` kept after its own columns, and those keys.
fn with_order(plan: LogicalPlan) -> (LogicalPlan, Vec<SortExpr>) {
    match plan {
        LogicalPlan::Sort(ref sort) => {
            let keys = sort.expr.clone();
            (plan, keys)
        }
        LogicalPlan::Projection(own) if matches!(*own.input, LogicalPlan::Sort(_)) => {
            with_order(Arc::unwrap_or_clone(own.input))
        }
        LogicalPlan::Limit(limit) => {
            let (rows, keys) = with_order(Arc::unwrap_or_clone(limit.input));
            (LogicalPlan::Limit(Limit { input: Arc::new(rows), ..limit }), keys)
        }
        other => (other, Vec::new()),
    }
}

fn as_subquery(plan: LogicalPlan) -> Result<Subquery> {
    check_plan(&plan)?;
    Ok(Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() })
}

fn all_equal(left: &[Expr], right: &[Expr]) -> Expr {
    left.iter().zip(right).map(|(a, b)| a.clone().eq(b.clone())).reduce(Expr::and).unwrap_or(lit(true))
}

fn seen_from_subquery(values: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
    let from_outside = |part: &Expr| {
        let input = scope.inputs.iter().find(|input| input.value.expr == *part);
        Some(outer_reference(part.try_as_col()?, input.map_or(&DataType::Null, |input| &input.value.data_type)))
    };
    values.iter().map(|value| replace_parts(value.clone(), from_outside)).collect()
}
