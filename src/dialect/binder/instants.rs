//! Timestamps that keep an offset are equal when their instants are, and intervals when their lengths are, but DataFusion
//! would go by their bytes. So where it tells rows apart it is given a key, and one of each group's values stands for it.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr};

use super::nodes::build;
use super::rows::Rows;
use super::{Binder, Relation, values_of};
use crate::Result;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::sort_key;
use crate::dialect::types::INTERVAL;
use incx_storage::time::WITH_OFFSET;

pub(super) fn needs_key(data_type: &DataType) -> bool {
    *data_type == WITH_OFFSET || *data_type == INTERVAL
}

pub(super) fn needs_keys(plan: &LogicalPlan) -> bool {
    plan.schema().fields().iter().any(|field| needs_key(field.data_type()))
}

/// What each column is compared by.
fn row_keys(plan: &LogicalPlan) -> Vec<Expr> {
    let key = |value: Typed| if needs_key(&value.data_type) { sort_key(value) } else { value.expr };
    values_of(plan).into_iter().map(key).collect()
}

/// The rows of `left` that are in `right`, or that are not, as `how` says.
pub(super) fn matching_rows(left: LogicalPlan, right: LogicalPlan, how: JoinType) -> Result<LogicalPlan> {
    let pairs = row_keys(&left).into_iter().zip(row_keys(&right));
    let on = pairs.map(|(own, other)| binary_expr(own, Operator::IsNotDistinctFrom, other));
    build(LogicalPlanBuilder::from(left).join_on(right, how, on))
}

impl Binder<'_> {
    pub(super) fn distinct(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !needs_keys(&plan) {
            return build(LogicalPlanBuilder::from(plan).distinct());
        }
        let rows = Relation::of(plan);
        let columns: Vec<_> = rows.values().into_iter().map(|value| value.expr).collect();
        let groups = Rows::new(self, &[], rows.plan).group(&columns.clone().into(), std::iter::empty())?;
        groups.project(columns, &rows.names)
    }
}
