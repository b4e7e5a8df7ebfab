//! Drops the columns that nothing reads.
//!
//! DataFusion's rule also drops a group key that it believes another to determine. It goes on believing so past an outer
//! join, a grouping set or an `unnest`, and then merges groups. So no aggregate's input shows it any keys.

use std::sync::Arc;

use datafusion::common::FunctionalDependencies;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Projection};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerConfig, OptimizerRule};

use super::Rule;

pub(super) const RULE: Rule = Rule("unused_columns", None, rewrite);

/// Runs this rule alone.
pub fn drop_unused_columns(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    Optimizer::with_rules(vec![Arc::new(RULE)]).optimize(plan, config, |_, _| {})
}

fn rewrite(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    plan.transform_down_with_subqueries(hide_keys)?
        .transform_data(|plan| OptimizeProjections::new().rewrite(plan, config))
}

/// The projection that this adds is itself dropped as needless.
fn hide_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Aggregate(mut groups) if !groups.input.schema().functional_dependencies().is_empty() => {
            let keyless = groups.input.schema().as_ref().clone();
            let keyless = keyless.with_functional_dependencies(FunctionalDependencies::empty())?;
            groups.input = Arc::new(LogicalPlan::Projection(Projection::new_from_schema(groups.input, keyless.into())));
            Ok(Transformed::yes(LogicalPlan::Aggregate(groups)))
        }
        other => Ok(Transformed::no(other)),
    }
}
