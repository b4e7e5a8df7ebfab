//! DataFusion runs parts of a plan as tasks, on whatever stacks the runtime has. Each node of a deep plan is therefore
//! put behind one that makes room for it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};

use super::{Node, Operator, Plan};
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

pub fn guard(physical: Plan) -> Result<Plan> {
    Ok(physical.transform_up(|node| StackGuard.over(vec![node]).map(Transformed::yes))?.data)
}

fn depth(expr: &Expr) -> Result<usize> {
    let mut deepest = 0;
    expr.apply_children(|child| {
        deepest = deepest.max(depth(child)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(deepest + 1)
}

struct StackGuard;

impl Operator for StackGuard {
    const NAME: &str = "StackGuardExec";

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut rows = with_room(|| node.inputs[0].execute(partition, context))?;
        let schema = rows.schema();
        let rows = stream::poll_fn(move |context| with_room(|| rows.poll_next_unpin(context)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}
