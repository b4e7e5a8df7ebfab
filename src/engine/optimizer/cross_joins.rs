//! In `from a, b, c where a.k = c.k and b.k = c.k`, joins `c` before `b`, so that every join has a key.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, binary_expr};
use datafusion::optimizer::OptimizerConfig;

use super::join_conditions::{as_key, key_operator};
use super::push_filters::{filtered, is_movable, push_down};

/// Inner joins that follow one another.
#[derive(Default)]
struct Run<'a> {
    inputs: Vec<&'a LogicalPlan>,
    tests: Vec<Expr>,
    keyless_joins: usize,
}

impl<'a> Run<'a> {
    fn add(&mut self, plan: &'a LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner && join.filter.iter().all(is_movable) => {
                self.add(&join.left);
                self.add(&join.right);
                let keys = join.on.iter().cloned().map(|(left, right)| binary_expr(left, key_operator(join), right));
                self.tests.extend(keys.chain(join.filter.iter().flat_map(split_conjunction).cloned()));
                self.keyless_joins += usize::from(join.on.is_empty());
            }
            input => self.inputs.push(input),
        }
    }
}

/// Joins the inputs in their new order with no tests, and then pushes the tests down, where they become keys.
pub fn avoid(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let mut run = Run::default();
    run.add(&plan);
    if run.keyless_joins == 0 || run.inputs.len() < 3 || run.tests.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let (mut joined, mut keyless_joins) = (run.inputs.remove(0).clone(), 0);
    while !run.inputs.is_empty() {
        let has_key =
            |next: &&LogicalPlan| run.tests.iter().any(|t| as_key(t, joined.schema(), next.schema()).is_some());
        let next = run.inputs.iter().position(has_key);
        keyless_joins += usize::from(next.is_none());
        joined = LogicalPlanBuilder::from(joined).cross_join(run.inputs.remove(next.unwrap_or(0)).clone())?.build()?;
    }
    if keyless_joins >= run.keyless_joins {
        return Ok(Transformed::no(plan));
    }
    let rows = filtered(joined, run.tests)?.transform_down(|node| push_down(node, config))?.data;
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(rows.into(), plan.schema().clone()))))
}
