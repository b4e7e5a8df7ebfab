//! Plans a query so that no two partitions of an operator share any state.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{Distribution, replace_children_if_necessary};

use super::Plan;
use crate::analysis::scans;
use crate::engine::execute::physical;
use crate::engine::optimizer::buckets::UseBuckets;
use crate::scan::{Dataset, Spread};
use crate::{Result, Tuning};

/// The scheduler keeps a record for each pair of tasks on the two sides of a shuffle.
const MAX_TASKS: u64 = 1024;
/// Every task holds its own copy of a join's side that is smaller than this.
const BROADCAST_BYTES: usize = 32 << 20;
const BROADCAST_ROWS: usize = 1 << 20;

/// The rows in the files that a plan's filters do not rule out.
pub fn rows_to_read(state: &SessionState, plan: &LogicalPlan) -> Result<u64> {
    let mut rows = 0;
    for scan in scans(plan) {
        if let Some(dataset) = Dataset::behind(&scan.source) {
            rows += dataset.passing(state, &scan.filters)?.0.live_rows();
        }
    }
    Ok(rows)
}

/// The rows of a task that is large enough to fill files, and small enough to repeat.
pub fn usual_task_rows(tuning: &Tuning) -> u64 {
    4 * tuning.file_rows as u64
}

/// How many tasks a stage has. A small job gets a few, and a middling one gets two a core if they can fill files.
pub fn task_count(rows: u64, cores: usize, tuning: &Tuning) -> usize {
    let few = (rows / tuning.own_file_rows() as u64).clamp(2, 4);
    let for_cores = (2 * rows / tuning.file_rows as u64).min(2 * cores as u64);
    let usual = (rows / usual_task_rows(tuning)).next_multiple_of(cores.max(1) as u64);
    few.max(for_cores).max(usual).min(MAX_TASKS.max(cores as u64)) as usize
}

/// A query's operators, and whether they nest so deeply that running them needs a guard on the stack.
pub async fn plan(state: &SessionState, plan: &LogicalPlan, tasks: usize, tuning: &Tuning) -> Result<(Plan, bool)> {
    let spread = Spread { task_rows: tuning.own_file_rows() as u64 };
    let mut config = state.config().clone().with_extension(Arc::new(spread)).with_target_partitions(tasks);
    let options = &mut config.options_mut().optimizer;
    options.hash_join_single_partition_threshold = BROADCAST_BYTES.min(16 * tuning.file_rows);
    options.hash_join_single_partition_threshold_rows = BROADCAST_ROWS.min(tuning.file_rows / 2);
    options.repartition_file_scans = false;

    let mut rules = Vec::new();
    for rule in state.physical_optimizers() {
        if rule.name() == "EnsureRequirements" {
            rules.push(Arc::new(SeparateJoins) as _);
        }
        let is_local = rule.name() == UseBuckets::InProcess.name();
        rules.push(if is_local { Arc::new(UseBuckets::OnCluster) } else { rule.clone() });
    }
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    let mut spread = builder.with_config(config).with_physical_optimizer_rules(rules).build();
    spread.execution_props_mut().query_execution_start_time = state.execution_props().query_execution_start_time;
    physical(&spread, plan).await
}

/// Whether a join's partitions must know which rows of its left side the others have matched.
pub fn shares_matches(plan: &Plan) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let join_type = match (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>()) {
        (Some(join), _) if join.null_aware => return true,
        (Some(join), _) if *join.partition_mode() == PartitionMode::CollectLeft => join.join_type(),
        (_, Some(join)) => join.join_type(),
        _ => return false,
    };
    !matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

/// Gives each partition of a join that [shares matches](shares_matches) its own left rows or, failing that, gives the
/// join one partition.
#[derive(Debug)]
struct SeparateJoins;

impl PhysicalOptimizerRule for SeparateJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        let separated = plan.transform_up(|node| {
            if !shares_matches(&node) {
                return Ok(Transformed::no(node));
            }
            if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
                let partitioned = join.builder().with_partition_mode(PartitionMode::Partitioned).recompute_properties();
                return partitioned.build_exec().map(Transformed::yes);
            }
            let (left, right) = (node.children()[0].clone(), node.children()[1].clone());
            let single = Arc::new(OutputRequirementExec::new(right, None, Distribution::SinglePartition, None));
            replace_children_if_necessary(node, vec![left, single]).map(Transformed::yes)
        });
        Ok(separated?.data)
    }

    fn name(&self) -> &str {
        "SeparateJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
