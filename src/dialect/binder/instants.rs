//! Timestamps that keep an offset are equal when their instants are, and intervals when their lengths are, but DataFusion
//! would go by their bytes. So where it tells rows apart it is given a key, and one of each group's values stands for it.

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, ident};

use super::{Binder, build, project, values_of};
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
    values_of(plan)
        .into_iter()
        .map(|value| if needs_key(&value.data_type) { sort_key(value) } else { value.expr })
        .collect()
}

/// For a value that is not compared by its bytes: the key to group by, and the aggregate that gives one value back.
pub(super) fn key_and_sample(value: Typed) -> (Expr, Expr) {
    (sort_key(value.clone()), min(value.expr))
}

/// The rows of `left` that are in `right`, or that are not, as `how` says.
pub(super) fn matching_rows(
    left: LogicalPlan,
    right: LogicalPlan,
    how: JoinType,
) -> datafusion::error::Result<LogicalPlan> {
    let pairs = row_keys(&left).into_iter().zip(row_keys(&right));
    let on = pairs.map(|(own, other)| binary_expr(own, Operator::IsNotDistinctFrom, other));
    LogicalPlanBuilder::from(left).join_on(right, how, on)?.build()
}

impl Binder<'_> {
    pub(super) fn distinct(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !needs_keys(&plan) {
            return build(LogicalPlanBuilder::from(plan).distinct());
        }
        let (mut keys, mut samples, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for Typed { expr, data_type } in values_of(&plan) {
            if needs_key(&data_type) {
                let ((key, sample), name) = (key_and_sample(Typed::new(expr, data_type)), self.make_up("aggregate"));
                keys.push(key.alias(self.make_up("group")));
                samples.push(sample.alias(&name));
                columns.push(ident(name));
            } else {
                keys.push(expr.clone());
                columns.push(expr);
            }
        }
        let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        project(build(LogicalPlanBuilder::from(plan).aggregate(keys, samples))?, columns, &names)
    }
}
