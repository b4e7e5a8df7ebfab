//! An operator that passes rows on unchanged, and hides what DataFusion believes of their order and their constants.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};

use super::{Node, Operator, Plan};

pub struct Barrier;

impl Operator for Barrier {
    const NAME: &str = "BarrierExec";

    /// The rows stay in their partitions. Columns that a join has made equal stay known, which can spare an exchange.
    fn properties(&self, inputs: &[Plan]) -> Result<Arc<PlanProperties>> {
        let input = &inputs[0];
        let (believed, mut kept) = (input.equivalence_properties(), EquivalenceProperties::new(input.schema()));
        let is_plain = |expr: &&Arc<dyn PhysicalExpr>| expr.is::<Column>() && believed.is_expr_constant(expr).is_none();
        for class in believed.eq_group().iter() {
            for pair in class.iter().filter(is_plain).collect::<Vec<_>>().windows(2) {
                kept.add_equal_conditions(pair[0].clone(), pair[1].clone())?;
            }
        }
        Ok(Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(kept)))
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        node.inputs[0].execute(partition, context)
    }
}
