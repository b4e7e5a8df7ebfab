//! Rules for the keys of a `group by`: `distinct` becomes one, and a key that is computed from the others is dropped.

use datafusion::common::ExprSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

/// Equal floats can give two results, as 0.0 and -0.0 do in `signbit`, so a key that is made from one stays.
pub fn drop_derived_keys(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(groups) = &plan else { return Ok(Transformed::no(plan)) };
    let is_float = |column| groups.input.schema().data_type(column).is_ok_and(|own| own.is_floating());
    let derived = groups.group_expr.iter().filter(|key| !matches!(key, Expr::Column(_)));
    let reads_float = derived.flat_map(Expr::column_refs).any(is_float);
    if reads_float { Ok(Transformed::no(plan)) } else { EliminateGroupByConstant::new().rewrite(plan, config) }
}

pub fn group_distinct_rows(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::All(rows)) = plan else { return Ok(Transformed::no(plan)) };
    let keys = rows.schema().columns().into_iter().map(Expr::Column).collect();
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(rows, keys, Vec::new())?)))
}
