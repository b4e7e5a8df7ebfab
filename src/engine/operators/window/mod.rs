//! Window functions, a bucket of partitions at a time.
//!
//! Rows are dealt to buckets by their partition key. In each, only positions are sorted, and then each function is
//! computed for all the bucket's partitions at once.

mod calls;
mod frames;
mod large;
pub(crate) mod portable;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties, WindowExpr};
use futures::FutureExt;
use itertools::Itertools;

use self::calls::Call;
use self::frames::Sorted;
use super::aggregate::Groups;
use super::buckets::{Bucket, Dealer, Work, by_hash, lazily, sliced, taken};
use super::operator::{all_at_once, collect, evaluate, partitions, resources};
use super::sort::Order;
use super::sort_keys::Grouped;
use super::{Node, Operator, Plan};
use crate::Result;
use crate::scan::{Batches, batch_of, properties};

/// Adds the columns of windows that have one partition key.
#[derive(Clone)]
pub struct Window {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    input: SchemaRef,
    stages: Vec<Stage>,
}

/// The calls that share an order.
#[derive(Clone)]
struct Stage {
    order: Order,
    calls: Vec<Arc<Call>>,
    /// The columns after these calls.
    schema: SchemaRef,
}

impl Window {
    /// `input` with the values of `calls`. `None` if DataFusion can stream them, or if a key differs each time it is read.
    pub fn plan(calls: &[Arc<dyn WindowExpr>], mut input: Plan) -> Result<Option<Plan>> {
        let streams = |call: &Arc<dyn WindowExpr>| {
            call.partition_by().is_empty() && call.order_by().is_empty() && call.uses_bounded_memory()
        };
        if calls.iter().all(streams) || calls.iter().flat_map(|call| call.partition_by()).any(is_volatile) {
            return Ok(None);
        }
        for alike in calls.chunk_by(|a, b| a.partition_by() == b.partition_by() && a.order_by() == b.order_by()) {
            let (keys, before) = (alike[0].partition_by().to_vec(), input.schema());
            let added: Vec<_> = alike.iter().map(|call| call.field()).try_collect()?;
            let stage = Stage {
                order: Order(alike[0].order_by().into()),
                calls: alike.iter().map(|call| Call::new(call, &before).map(Arc::new)).try_collect()?,
                schema: Arc::new(Schema::new_with_metadata(
                    [before.fields(), &added[..]].concat(),
                    before.metadata.clone(),
                )),
            };
            let (mut window, rows) = match Self::of(&input).filter(|earlier| earlier.keys == keys) {
                Some(earlier) => (earlier.clone(), input.children()[0].clone()),
                None => (Self { keys, input: before, stages: Vec::new() }, input),
            };
            window.stages.push(stage);
            input = window.over(vec![rows])?;
        }
        Ok(Some(input))
    }

    fn in_bucket(self: &Arc<Self>, rows: Bucket, context: &Arc<TaskContext>) -> Result<Batches> {
        if rows.rows == 0 {
            return Ok(rows.batches());
        }
        if rows.bytes > resources(context)?.step_memory()
            && let Some(streamed) = self.streamed(&rows, context)?
        {
            return Ok(streamed);
        }
        let mut rows = rows.load(&self.input)?;
        let mut partitions = match &evaluate(&self.keys, &rows)?[..] {
            [] => Grouped::adjacent(vec![0, rows.num_rows() as u32]),
            keys => {
                let mut groups = Groups::new(keys.iter().map(|key| key.data_type().clone()))?;
                groups.add(keys)?;
                Grouped::new(groups.of_rows.iter().copied(), groups.count())
            }
        };
        for Stage { order, calls, schema } in &self.stages {
            let keys = order.keys(&rows)?;
            partitions.sort(&keys);
            if !partitions.places.is_sorted() {
                rows = taken(&rows, &partitions.indices())?;
            }
            let (sorted, mut columns) = (Sorted::new(&rows, &partitions, &keys, order), rows.columns().to_vec());
            for call in calls {
                columns.push(call.evaluate(&sorted)?);
            }
            rows = batch_of(schema.clone(), columns, rows.num_rows())?;
            partitions = Grouped::adjacent(partitions.starts);
        }
        Ok(sliced(rows))
    }

    fn schema(&self) -> &SchemaRef {
        self.stages.last().map_or(&self.input, |stage| &stage.schema)
    }
}

impl Operator for Window {
    const NAME: &str = "BucketWindowExec";

    fn properties(&self, inputs: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        let count = if self.keys.is_empty() { 1 } else { inputs[0].output_partitioning().partition_count() };
        Ok(properties(EquivalenceProperties::new(self.schema().clone()), count, EmissionType::Final))
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (this, input) = (node.operator.clone(), &node.inputs[0]);
        if this.keys.is_empty() {
            return node.share(partition, || {
                let rows = collect(input, &context)?;
                Ok(rows.map(|rows| Ok(vec![lazily(move || this.in_bucket(rows?, &context))])))
            });
        }
        node.share(partition, || {
            let (keys, resources) = (this.keys.clone(), resources(&context)?);
            let route = by_hash(move |rows: &RecordBatch| evaluate(&keys, rows));
            let deal = |rows| Dealer::new(&route, &resources).deal_all(rows).boxed();
            let dealt = all_at_once(partitions(input, &context)?.into_iter().map(deal).collect());
            let on_bucket = Box::new(move |[rows]: [Bucket; 1]| this.in_bucket(rows, &context));
            let work = Arc::new(Work { routes: [route], held: 1, resources, on_bucket });
            Ok(async move { work.over([dealt.await?]) })
        })
    }
}
