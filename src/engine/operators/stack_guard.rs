//! DataFusion runs parts of a plan as tasks, on whatever stacks the runtime has. Each node of a deep plan is therefore
//! put behind one that makes room for it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, stream};

use crate::engine::runtime::with_room;

/// This many levels of nodes and expressions fit tokio's default stack, even unoptimised.
const SHALLOW: usize = 48;

pub fn is_deep(logical: &LogicalPlan) -> Result<bool> {
    let (mut nodes, mut deepest) = (0, 0);
    logical.apply_with_subqueries(|node| {
        nodes += 1;
        node.apply_expressions(|expr| {
            deepest = deepest.max(depth(expr)?);
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(nodes + deepest > SHALLOW)
}

pub fn guard(physical: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(physical
        .transform_up(|node| Ok(Transformed::yes(Arc::new(StackGuardExec(node)) as Arc<dyn ExecutionPlan>)))?
        .data)
}

fn depth(expr: &Expr) -> Result<usize> {
    let mut deepest = 0;
    expr.apply_children(|child| {
        deepest = deepest.max(depth(child)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(deepest + 1)
}

#[derive(Debug)]
struct StackGuardExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for StackGuardExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StackGuardExec {
    fn name(&self) -> &str {
        "StackGuardExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut rows = with_room(|| self.0.execute(partition, context))?;
        let schema = rows.schema();
        let rows = stream::poll_fn(move |context| with_room(|| rows.poll_next_unpin(context)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}
