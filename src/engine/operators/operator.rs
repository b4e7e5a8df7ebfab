//! The adapter that makes each operator of ours a DataFusion plan node.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};

pub type Plan = Arc<dyn ExecutionPlan>;

pub trait Operator: Send + Sync + Sized + 'static {
    const NAME: &str;

    /// What is known of the node's rows. By default that is what is known of its first input's.
    fn properties(&self, inputs: &[Plan]) -> Result<Arc<PlanProperties>> {
        Ok(inputs[0].properties().clone())
    }

    /// How each input's rows must be divided among its partitions.
    fn distribution(&self) -> Distribution {
        Distribution::UnspecifiedDistribution
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream>;

    fn over(self, inputs: Vec<Plan>) -> Result<Plan> {
        Node::plan(Arc::new(self), inputs)
    }

    /// The operator of a plan's root, if it is of this type.
    fn of(plan: &Plan) -> Option<&Self> {
        Some(&plan.downcast_ref::<Node<Self>>()?.operator)
    }
}

pub struct Node<O> {
    pub operator: Arc<O>,
    pub inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl<O: Operator> Node<O> {
    #[cfg(feature = "cluster")]
    pub fn leaf(operator: O, properties: Arc<PlanProperties>) -> Plan {
        Arc::new(Self { operator: Arc::new(operator), inputs: Vec::new(), properties })
    }

    fn plan(operator: Arc<O>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { properties: operator.properties(&inputs)?, operator, inputs }))
    }
}

impl<O: Operator> fmt::Debug for Node<O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(O::NAME)
    }
}

impl<O: Operator> DisplayAs for Node<O> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(O::NAME)
    }
}

impl<O: Operator> ExecutionPlan for Node<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![self.operator.distribution(); self.inputs.len()])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![!matches!(self.operator.distribution(), Distribution::UnspecifiedDistribution); self.inputs.len()]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        if inputs.is_empty() { Ok(self) } else { Self::plan(self.operator.clone(), inputs) }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        O::execute(self, partition, context)
    }
}
