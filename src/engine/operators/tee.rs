//! Passes rows on, and keeps a copy of them unless there are too many.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::DFSchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::{Node, Operator, Plan};
use crate::write::{Resources, Spool};

/// Clones share one copy.
#[derive(Clone)]
pub struct Tee(Arc<Mutex<Copied>>);

struct Copied {
    /// `None` once there were too many.
    rows: Option<Spool>,
    most_rows: usize,
    started: HashSet<usize>,
    ended: usize,
    partitions: usize,
}

impl Tee {
    pub fn new(resources: &Arc<Resources>, most_rows: usize) -> Self {
        let rows = Some(Spool::new(resources));
        Self(Arc::new(Mutex::new(Copied { rows, most_rows, started: HashSet::new(), ended: 0, partitions: 1 })))
    }

    pub fn on(&self, input: LogicalPlan) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Teed { input, tee: self.clone() }) })
    }

    /// The copy, if the input was read once and to its end.
    pub fn take(&self) -> Option<Spool> {
        let mut copied = self.0.lock();
        copied.rows.take().filter(|_| copied.ended == copied.partitions)
    }
}

impl Operator for Tee {
    const NAME: &str = "TeeExec";

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (tee, mut copied) = (node.operator.0.clone(), node.operator.0.lock());
        copied.partitions = node.inputs[0].output_partitioning().partition_count();
        if !copied.started.insert(partition) {
            copied.rows = None;
        }
        drop(copied);
        let rows = node.inputs[0].execute(partition, context)?.map(Some).chain(stream::iter([None]));
        let rows = rows.filter_map(move |batch| {
            let copied = &mut *tee.lock();
            let is_kept = match (&batch, &mut copied.rows) {
                (None, _) => {
                    copied.ended += 1;
                    true
                }
                (Some(Ok(batch)), Some(rows)) => {
                    rows.rows + batch.num_rows() <= copied.most_rows && rows.push(batch.clone()).is_ok()
                }
                _ => false,
            };
            copied.rows.take_if(|_| !is_kept);
            std::future::ready(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), rows)))
    }
}

impl fmt::Debug for Tee {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tee")
    }
}

impl PartialEq for Tee {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Tee {}

impl PartialOrd for Tee {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl Hash for Tee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Teed {
    input: LogicalPlan,
    tee: Tee,
}

impl UserDefinedLogicalNodeCore for Teed {
    fn name(&self) -> &str {
        "Tee"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Tee")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.remove(0), tee: self.tee.clone() })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}

pub struct TeePlanner;

#[async_trait]
impl ExtensionPlanner for TeePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        node.as_any().downcast_ref::<Teed>().map(|teed| teed.tee.clone().over(inputs.to_vec())).transpose()
    }
}
