//! An operator that passes rows on unchanged, and hides what DataFusion believes of their order and their constants.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct BarrierExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl BarrierExec {
    /// The rows stay in their partitions. Columns that a join has made equal stay known, which can spare an exchange.
    pub fn plan(input: Plan) -> Result<Plan> {
        let (believed, mut kept) = (input.equivalence_properties(), EquivalenceProperties::new(input.schema()));
        let is_plain = |expr: &&Arc<dyn PhysicalExpr>| expr.is::<Column>() && believed.is_expr_constant(expr).is_none();
        for class in believed.eq_group().iter() {
            for pair in class.iter().filter(is_plain).collect::<Vec<_>>().windows(2) {
                kept.add_equal_conditions(pair[0].clone(), pair[1].clone())?;
            }
        }
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(kept));
        Ok(Arc::new(Self { input, properties }))
    }
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Self::plan(children.swap_remove(0))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
