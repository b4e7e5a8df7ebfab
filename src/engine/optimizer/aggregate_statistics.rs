//! Answers a total such as `count(*)` from statistics.
//!
//! DataFusion's rule looks past a total that has a `filter`, and answers it with any other total that lies below.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

#[derive(Debug)]
pub struct FromStatistics;

impl PhysicalOptimizerRule for FromStatistics {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let is_filtered =
            |total: &AggregateExec| total.group_expr().is_empty() && total.filter_expr().iter().any(Option::is_some);
        match plan.exists(|node| Ok(node.downcast_ref::<AggregateExec>().is_some_and(is_filtered)))? {
            true => Ok(plan),
            false => AggregateStatistics::new().optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        "aggregate_statistics"
    }

    fn schema_check(&self) -> bool {
        AggregateStatistics::new().schema_check()
    }
}
