//! A subquery that reads an outer row, as a join.
//!
//! The distinct outer values that it reads are its domain. The subquery is rewritten to run for the whole domain at
//! once, and to carry the domain's values as key columns, by which the outer rows find their own.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, FetchType, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
    Projection, SkipType, SortExpr, Subquery, Window, binary_expr, ident, lit,
};
use itertools::Itertools;

use super::Binder;
use super::nodes::{build, extend, filter_rows, joined, numbered, project, projection, qualify, union_of};
use super::rows::only_where;
use super::scope::outer_reference;
use crate::Result;
use crate::dialect::limits::check_plan;
use crate::dialect::refusal::{rejected, unsupported};

struct Domain<'a> {
    binder: &'a Binder<'a>,
    outer: &'a LogicalPlan,
    columns: Vec<Column>,
}

/// A plan that has its own columns, the domain's key columns, and maybe more.
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    pub keys: Vec<Column>,
}

impl Binder<'_> {
    /// `right` for all rows of `left` at once, and the condition that pairs them. `left` is computed more than once.
    pub(super) fn lateral_join(&self, left: &LogicalPlan, right: LogicalPlan) -> Result<(Keyed, Expr)> {
        let read = outer_columns(&right);
        let columns = left.schema().columns().into_iter().filter(|column| read.contains(column)).collect_vec();
        if columns.is_empty() {
            return Ok((Keyed { plan: right, keys: Vec::new() }, lit(true)));
        }
        let domain = Domain { binder: self, outer: left, columns };
        let keyed = domain.push(right)?;
        check_plan(&keyed.plan)?;
        let condition = same_keys(&domain.columns, &keyed.keys);
        Ok((keyed, condition))
    }
}

pub(super) fn same_keys(left: &[Column], right: &[Column]) -> Expr {
    let same =
        |(a, b): (&Column, &Column)| binary_expr(a.clone().into(), Operator::IsNotDistinctFrom, b.clone().into());
    left.iter().zip(right).map(same).reduce(Expr::and).unwrap_or(lit(true))
}

/// The columns that a plan reads from the queries around it.
pub(super) fn outer_columns(plan: &LogicalPlan) -> HashSet<Column> {
    let mut found: HashSet<_> = plan.inputs().into_iter().flat_map(outer_columns).collect();
    let is_outer = |column: &Column| !plan.inputs().iter().any(|input| input.schema().has_column(column));
    let _ = plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            match (expr, subquery_of(expr)) {
                (Expr::OuterReferenceColumn(_, column), _) => found.extend([column.clone()]),
                (_, Some(inner)) => found.extend(outer_columns(&inner.subquery).into_iter().filter(is_outer)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    });
    found
}

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        _ => None,
    }
}

impl Domain<'_> {
    fn rows(&self) -> Result<Keyed> {
        let names = self.columns.iter().map(|_| self.binder.make_up("outer")).collect_vec();
        let values = project(self.outer.clone(), self.columns.iter().cloned().map(Expr::Column), &names)?;
        let plan = build(LogicalPlanBuilder::from(values).distinct())?;
        Ok(Keyed { keys: plan.schema().columns(), plan })
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.columns.contains(column))
    }

    fn push(&self, plan: LogicalPlan) -> Result<Keyed> {
        if !self.is_read_by(&plan) {
            let Keyed { plan: rows, keys } = self.rows()?;
            return Ok(Keyed { plan: build(LogicalPlanBuilder::from(plan).cross_join(rows))?, keys });
        }
        match &plan {
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => {
                let sides = union.inputs.iter().map(|side| self.exact(side));
                Ok(self.with_last_keys(union_of(sides.try_collect()?)?))
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                Ok(self.with_last_keys(build(LogicalPlanBuilder::from(self.exact(input)?).distinct())?))
            }
            LogicalPlan::SubqueryAlias(alias) => {
                Ok(self.with_last_keys(qualify(self.exact(&alias.input)?, alias.alias.table())?))
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
                (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => self.limit(&limit.input, skip, fetch),
                _ => Err(unsupported("a computed `limit` in a correlated subquery")),
            },
            LogicalPlan::Sort(sort) => self.push(sort.input.as_ref().clone()),
            _ => match plan.inputs()[..] {
                [input] => self.over(&plan, self.push(input.clone())?),
                _ => Err(unsupported("a recursive CTE that reads an outer row")),
            },
        }
    }

    fn with_last_keys(&self, plan: LogicalPlan) -> Keyed {
        let mut columns = plan.schema().columns();
        Keyed { keys: columns.split_off(columns.len() - self.columns.len()), plan }
    }

    /// The plan with just its own columns, and then the keys.
    fn exact(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let Keyed { plan: pushed, keys } = self.push(plan.clone())?;
        projection(pushed, plan.schema().columns().into_iter().chain(keys).map(Expr::Column).collect())
    }

    /// A node with one input, over that input's keyed form.
    fn over(&self, node: &LogicalPlan, Keyed { plan, keys }: Keyed) -> Result<Keyed> {
        let inside = |expr: &Expr| self.inside(expr.clone(), &keys, &plan, false).map_err(rejected);
        let all = |exprs: &[Expr]| exprs.iter().map(inside).collect::<Result<Vec<_>>>();
        let (input, key_exprs) = (Arc::new(plan.clone()), keys.iter().cloned().map(Expr::Column).collect_vec());
        let plan = match node {
            LogicalPlan::Projection(own) => {
                Projection::try_new([all(&own.expr)?, key_exprs].concat(), input).map(LogicalPlan::Projection)
            }
            LogicalPlan::Filter(own) => Filter::try_new(inside(&own.predicate)?, input).map(LogicalPlan::Filter),
            LogicalPlan::Window(own) => {
                let by_keys = |expr: Expr| match expr {
                    Expr::WindowFunction(mut call) => {
                        call.params.partition_by.extend(key_exprs.clone());
                        Ok(Transformed::yes(Expr::WindowFunction(call)))
                    }
                    other => Ok(Transformed::no(other)),
                };
                let calls = all(&own.window_expr)?.into_iter().map(|call| Ok(call.transform_up(by_keys)?.data));
                calls.collect::<DfResult<_>>().and_then(|calls| Window::try_new(calls, input)).map(LogicalPlan::Window)
            }
            LogicalPlan::Aggregate(own) if own.group_expr.is_empty() => return self.total(own, Keyed { plan, keys }),
            LogicalPlan::Aggregate(own) if !matches!(own.group_expr[0], Expr::GroupingSet(_)) => {
                Aggregate::try_new(input, [all(&own.group_expr)?, key_exprs].concat(), all(&own.aggr_expr)?)
                    .map(LogicalPlan::Aggregate)
            }
            LogicalPlan::Unnest(_) => node.with_new_exprs(Vec::new(), vec![plan.clone()]),
            _ => return Err(unsupported("this kind of correlated subquery").with_hint("write it as a join")),
        };
        Ok(Keyed { plan: plan.map_err(rejected)?, keys })
    }

    /// An aggregate with no `group by` has a row for every key, even one that has no rows.
    fn total(&self, total: &Aggregate, input: Keyed) -> Result<Keyed> {
        let (domain, present) = (self.rows()?, self.binder.make_up("present"));
        let marked = extend(input.plan, [lit(true).alias(&present)])?;
        let rows = joined(domain.plan, marked, JoinType::Left, same_keys(&domain.keys, &input.keys))?;
        let totals = total.aggr_expr.iter().map(|expr| {
            let expr = self.inside(expr.clone(), &domain.keys, &rows, false).map_err(rejected)?;
            only_where(expr, &[ident(&present).is_not_null()])
        });
        let (keys, totals) = (domain.keys.iter().cloned().map(Expr::Column).collect(), totals.try_collect()?);
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), keys, totals).map_err(rejected)?);
        Ok(Keyed { plan, keys: domain.keys })
    }

    /// A `limit` keeps some rows for each key, in the order of the sort under it.
    fn limit(&self, input: &LogicalPlan, skip: usize, fetch: Option<usize>) -> Result<Keyed> {
        let (rows, order): (_, &[SortExpr]) = match input {
            LogicalPlan::Projection(own) if matches!(*own.input, LogicalPlan::Sort(_)) => {
                return self.over(input, self.limit(&own.input, skip, fetch)?);
            }
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), &sort.expr),
            other => (other, &[]),
        };
        let (Keyed { plan, keys }, number) = (self.push(rows.clone())?, self.binder.make_up("row"));
        let plan = numbered(plan, keys.iter().cloned().map(Expr::Column).collect(), order.to_vec(), &number)?;
        let kept = match (skip as u64, fetch.map(|fetch| fetch as u64)) {
            (0, Some(1)) => ident(number).eq(lit(1_u64)),
            (skip, fetch) => ident(number).between(lit(skip + 1), lit(fetch.map_or(u64::MAX, |rows| skip + rows))),
        };
        Ok(Keyed { plan: filter_rows(plan, kept)?, keys })
    }

    fn join(&self, join: &Join) -> Result<Keyed> {
        if matches!(join.join_type, JoinType::Right | JoinType::Full) {
            return Err(unsupported("a right or full join that reads an outer row"));
        }
        let (left, right) = (join.left.as_ref().clone(), join.right.as_ref().clone());
        let (left, right, keys, tie) = match (self.is_read_by(&left), self.is_read_by(&right)) {
            (false, true) if join.join_type == JoinType::Inner => {
                let right = self.push(right)?;
                (left, right.plan, right.keys, None)
            }
            (_, false) => {
                let left = self.push(left)?;
                (left.plan, right, left.keys, None)
            }
            (_, true) => {
                let (left, right) = (self.push(left)?, self.push(right)?);
                let tie = same_keys(&left.keys, &right.keys);
                (left.plan, right.plan, left.keys, Some(tie))
            }
        };
        let keyed = if keys.iter().all(|key| left.schema().has_column(key)) { &left } else { &right };
        let filter = join.filter.clone().map(|filter| self.inside(filter, &keys, keyed, false)).transpose();
        let filter = filter.map_err(rejected)?.into_iter().chain(tie).reduce(Expr::and);
        let Join { on, join_type, join_constraint, null_equality, null_aware, .. } = join.clone();
        let joined =
            Join::try_new(left.into(), right.into(), on, filter, join_type, join_constraint, null_equality, null_aware);
        Ok(Keyed { plan: LogicalPlan::Join(joined.map_err(rejected)?), keys })
    }

    /// An expression that reads the keys where it read the outer row. Within a subquery of the expression, the keys are
    /// still outer columns.
    fn inside(&self, expr: Expr, keys: &[Column], rows: &LogicalPlan, is_nested: bool) -> DfResult<Expr> {
        let replaced = expr.transform_up(|mut expr| {
            let subquery = match &mut expr {
                Expr::OuterReferenceColumn(field, column) => {
                    let Some(at) = self.columns.iter().position(|own| own == column) else {
                        return Ok(Transformed::no(expr));
                    };
                    let key =
                        if is_nested { outer_reference(&keys[at], field.data_type()) } else { keys[at].clone().into() };
                    return Ok(Transformed::yes(key));
                }
                Expr::ScalarSubquery(subquery) => subquery,
                Expr::Exists(test) => &mut test.subquery,
                Expr::InSubquery(test) => &mut test.subquery,
                _ => return Ok(Transformed::no(expr)),
            };
            let is_in_domain = |at: &Column| self.columns.contains(at) && !rows.schema().has_column(at);
            if outer_columns(&subquery.subquery).iter().any(is_in_domain) {
                let plan = subquery.subquery.as_ref().clone().transform_up(|node| {
                    node.map_expressions(|expr| self.inside(expr, keys, rows, true).map(Transformed::yes))
                })?;
                subquery.outer_ref_columns = plan.data.all_out_ref_exprs();
                subquery.subquery = Arc::new(plan.data);
            }
            Ok(Transformed::yes(expr))
        });
        Ok(replaced?.data)
    }
}
