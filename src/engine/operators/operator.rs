//! The adapter that makes each operator of ours a DataFusion plan node.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::buckets::Bucket;
use crate::Error;
use crate::scan::Batches;
use crate::write::{Resources, in_parallel};

pub type Plan = Arc<dyn ExecutionPlan>;
/// Streams of a node's rows, each for whichever partition asks first.
type Queue = Shared<BoxFuture<'static, crate::Result<Arc<Mutex<VecDeque<Batches>>>>>>;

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
    /// The queue of the latest run, and the partitions that have joined that run.
    run: Mutex<Option<(Queue, HashSet<usize>)>>,
}

impl<O: Operator> Node<O> {
    #[cfg(feature = "cluster")]
    pub fn leaf(operator: O, properties: Arc<PlanProperties>) -> Plan {
        Arc::new(Self { operator: Arc::new(operator), inputs: Vec::new(), properties, run: Mutex::default() })
    }

    fn plan(operator: Arc<O>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { properties: operator.properties(&inputs)?, operator, inputs, run: Mutex::default() }))
    }

    /// A partition's rows, where all partitions share the work of the streams that `prepare` makes once.
    pub fn share<F>(&self, partition: usize, prepare: impl FnOnce() -> Result<F>) -> Result<SendableRecordBatchStream>
    where
        F: Future<Output = crate::Result<Vec<Batches>>> + Send + 'static,
    {
        let mut run = self.run.lock();
        // A partition that is asked for again starts another run.
        let (queue, mut joined) = match run.take().filter(|(_, joined)| !joined.contains(&partition)) {
            Some(current) => current,
            None => (prepare()?.map(|all| Ok(Arc::new(Mutex::new(all?.into())))).boxed().shared(), HashSet::new()),
        };
        joined.insert(partition);
        // The streams own the queue once all have it, so that dropping them stops the work.
        *run = (joined.len() < self.properties.partitioning.partition_count()).then(|| (queue.clone(), joined));
        let rows = stream::once(queue)
            .map_ok(|queue| stream::iter(std::iter::from_fn(move || queue.lock().pop_front())).flatten());
        Ok(adapted(self.schema(), rows.try_flatten().boxed()))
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

pub fn adapted(schema: SchemaRef, rows: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.err_into()))
}

pub fn resources(context: &TaskContext) -> crate::Result<Arc<Resources>> {
    context.session_config().get_extension().ok_or_else(|| Error::internal("the session belongs to no engine"))
}

/// Starts every partition of an input.
pub fn partitions(input: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let count = input.properties().partitioning.partition_count();
    (0..count).map(|partition| Ok(input.execute(partition, context.clone())?.err_into().boxed())).collect()
}

/// All of an input's rows, in the order of its partitions.
pub fn collect(input: &Plan, context: &Arc<TaskContext>) -> Result<BoxFuture<'static, crate::Result<Bucket>>> {
    let resources = resources(context)?;
    let each = partitions(input, context)?.into_iter().map(|rows| Bucket::collect(rows, resources.clone()).boxed());
    Ok(all_at_once(each.collect()).map(|all| all.map(Bucket::joined)).boxed())
}

/// Runs a job for each partition of an input. None may wait for its turn, since partitions can wait for each other.
pub fn all_at_once<T: Send + 'static>(
    jobs: Vec<BoxFuture<'static, crate::Result<T>>>,
) -> BoxFuture<'static, crate::Result<Vec<T>>> {
    let count = jobs.len().max(1);
    in_parallel(jobs, count).try_collect().boxed()
}

pub fn column_of(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

pub fn evaluate(exprs: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> crate::Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| Ok(expr.evaluate(rows)?.into_array(rows.num_rows())?)).collect()
}
