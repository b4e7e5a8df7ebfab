//! Subqueries in a join's `on`, where DataFusion plans none. Each is tested in a filter, before or after the join.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;

use super::Binder;
use super::decorrelate::{outer_columns, same_keys, subquery_of};
use super::nodes::{build, column_exprs, joined, project};
use super::rows::Rows;
use crate::Result;
use crate::dialect::exprs::has_part;
use crate::dialect::meaning::Typed;

impl Binder<'_> {
    /// A join on any condition. The plan may have columns beyond those of its sides.
    pub(super) fn join_on(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        condition: Expr,
    ) -> Result<LogicalPlan> {
        let (tests, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition.clone()).into_iter().partition(needs_filter);
        let Some(test) = conjunction(tests) else { return joined(left, right, kind, condition) };
        let plain = conjunction(plain).unwrap_or(lit(true));
        match kind {
            JoinType::Inner => self.filtered(joined(left, right, kind, plain)?, test),
            JoinType::Right => self.join_on(right, left, JoinType::Left, condition),
            JoinType::Full => self.full_join(left, right, condition),
            _ if columns_read(&test, &left).is_empty() => joined(left, self.filtered(right, test)?, kind, plain),
            _ => {
                // The pairs are found for each distinct value of what the condition reads on the left.
                let left = self.repeatable(left)?;
                let read = columns_read(&condition, &left);
                let values = LogicalPlanBuilder::from(left.clone()).project(read.iter().cloned().map(Expr::Column));
                let values = build(values.and_then(LogicalPlanBuilder::distinct))?;
                let keys = read.iter().map(|_| Column::from_name(self.make_up("outer"))).collect_vec();
                let renamed = read.iter().zip(&keys).map(|(own, key)| Expr::Column(own.clone()).alias(&key.name));
                let columns = column_exprs(&right).into_iter().chain(renamed).collect_vec();
                let pairs = self.join_on(values, right, JoinType::Inner, condition)?;
                joined(left, build(LogicalPlanBuilder::from(pairs).project(columns))?, kind, same_keys(&read, &keys))
            }
        }
    }

    /// The left join, and the right rows that it leaves out.
    fn full_join(&self, left: LogicalPlan, right: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (left, right) = (self.repeatable(left)?, self.repeatable(right)?);
        let columns = [left.schema().columns(), right.schema().columns()].concat();
        let names = columns.iter().map(|_| self.make_up("column")).collect_vec();
        let blanks = left.schema().fields().iter().map(|field| Typed::null().plain_cast(field.data_type()).expr);
        let padded = blanks.chain(column_exprs(&right)).collect_vec();
        let paired = self.join_on(left.clone(), right.clone(), JoinType::Left, condition.clone())?;
        let paired = project(paired, columns.iter().cloned().map(Expr::Column), &names)?;
        let alone = project(self.join_on(right, left, JoinType::LeftAnti, condition)?, padded, &names)?;
        let named = names.iter().zip(columns).map(|(name, own)| ident(name).alias_qualified(own.relation, own.name));
        build(LogicalPlanBuilder::from(paired).union(alone).and_then(|rows| rows.project(named.collect_vec())))
    }

    /// The rows that meet a condition, which may have subqueries.
    pub(super) fn filtered(&self, rows: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        Ok(Rows::new(self, &[], rows).filter(condition)?.into_plan())
    }
}

/// Whether a condition has a subquery that must be tested in a filter. A scalar subquery that reads no outer row need
/// not be, since it is computed before the query is.
fn needs_filter(term: &Expr) -> bool {
    has_part(term, |part| match part {
        Expr::ScalarSubquery(own) => !outer_columns(&own.subquery).is_empty(),
        other => subquery_of(other).is_some(),
    })
}

/// The columns of `rows` that a condition or its subqueries read.
fn columns_read(condition: &Expr, rows: &LogicalPlan) -> Vec<Column> {
    let mut read: HashSet<_> = condition.column_refs().into_iter().cloned().collect();
    let _ = condition.apply(|part| {
        read.extend(subquery_of(part).into_iter().flat_map(|inner| outer_columns(&inner.subquery)));
        Ok(TreeNodeRecursion::Continue)
    });
    rows.schema().columns().into_iter().filter(|column| read.contains(column)).collect()
}
