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
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;

use self::calls::Call;
use self::frames::Sorted;
use super::aggregate::Groups;
use super::buckets::{Bucket, Dealer, Work, by_hash, lazily, sliced, taken};
use super::operator::{adapted, all_at_once, collect, column_of, evaluate, partitions, resources};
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
    /// Input columns among the keys whose equal values arrive adjacent, in one partition.
    adjacent: Option<Vec<usize>>,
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
                None => (Self { keys, input: before, stages: Vec::new(), adjacent: None }, input),
            };
            window.stages.push(stage);
            input = window.over(vec![rows])?;
        }
        Ok(Some(input))
    }

    /// The columns whose equal values leave adjacent, in one partition.
    pub fn adjacent_columns(&self) -> Option<Vec<usize>> {
        // Floats and nested values have several forms of one value, which a sort may part.
        let is_exact = |at: &usize| {
            let kind = self.input.field(*at).data_type();
            !kind.is_floating() && !kind.is_nested()
        };
        let columns = self.keys.iter().map(|key| column_of(key).filter(is_exact)).collect::<Option<Vec<_>>>();
        columns.filter(|columns| !columns.is_empty() && self.totals().is_none())
    }

    /// The same without dealing, if the input's `adjacent` columns are among the keys.
    pub fn over_adjacent(&self, adjacent: &[usize]) -> Option<Self> {
        let is_key = |at: &usize| self.keys.iter().any(|key| column_of(key) == Some(*at));
        adjacent.iter().all(is_key).then(|| Self { adjacent: Some(adjacent.to_vec()), ..self.clone() })
    }

    fn work(self: Arc<Self>, context: Arc<TaskContext>) -> Result<Arc<Work<1>>> {
        let (keys, resources) = (self.keys.clone(), resources(&context)?);
        let routes = [by_hash(move |rows: &RecordBatch| evaluate(&keys, rows))];
        let on_bucket = Box::new(move |[rows]: [Bucket; 1]| self.in_bucket(rows, &context));
        Ok(Arc::new(Work { routes, held: 1, resources, on_bucket }))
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
        let work = this.clone().work(context.clone())?;
        if let Some(columns) = this.adjacent.clone() {
            let rows = input.execute(partition, context)?.err_into().boxed();
            return Ok(adapted(this.schema().clone(), work.over_adjacent(rows, columns)));
        }
        node.share(partition, || {
            let deal = |rows| Dealer::new(&work.routes[0], &work.resources).deal_all(rows).boxed();
            let dealt = all_at_once(partitions(input, &context)?.into_iter().map(deal).collect());
            Ok(async move { work.over([dealt.await?]) })
        })
    }
}
