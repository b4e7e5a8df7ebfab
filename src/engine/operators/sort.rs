//! Sorts any number of rows of any width. A sample divides the keys into ranges, and each range is sorted by itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, concat_batches};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::buckets::{Bucket, Dealer, RUN_ROWS, Route, sliced, taken};
use super::operator::{adapted, all_at_once, collect, resources};
use super::sort_keys::{Grouped, SortKeys, encoder, prefix};
use super::{Node, Operator, Plan};
use crate::Result;
use crate::engine::Engine;
use crate::scan::Batches;
use crate::write::{Resources, detach};

/// Each has a bucket for the rows that equal it, and one for those below it.
const SPLITTERS: usize = 127;
const SAMPLE_ROWS: usize = 4096;
const SAMPLE_BATCHES: usize = 256;

#[derive(Clone)]
pub struct Order(pub Arc<[PhysicalSortExpr]>);

pub struct Sort {
    order: Order,
    properties: Arc<PlanProperties>,
}

impl Sort {
    /// Takes the place of a sort of all rows that has no limit. DataFusion's merges wide rows in unbounded memory.
    pub fn replace(plan: Plan) -> DfResult<Transformed<Plan>> {
        let merge = plan.downcast_ref::<SortPreservingMergeExec>();
        let sort = merge.map_or(&plan, |merge| merge.input()).downcast_ref::<SortExec>();
        let is_whole = plan.output_partitioning().partition_count() == 1 && plan.fetch().is_none();
        let Some(sort) = sort.filter(|sort| is_whole && sort.fetch().is_none()) else {
            return Ok(Transformed::no(plan));
        };
        let order = Order(sort.expr().iter().cloned().collect());
        Self { order, properties: plan.properties().clone() }
            .over(vec![uncoalesced(sort.input())])
            .map(Transformed::yes)
    }
}

/// The partitions that a plan puts together, or else the plan.
pub fn uncoalesced(plan: &Plan) -> Plan {
    let coalesce = plan.downcast_ref::<CoalescePartitionsExec>().filter(|_| plan.fetch().is_none());
    coalesce.map_or(plan, CoalescePartitionsExec::input).clone()
}

impl Operator for Sort {
    const NAME: &str = "RangeSortExec";

    fn properties(&self, _: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        Ok(self.properties.clone())
    }

    fn execute(node: &Node<Self>, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (order, resources) = (node.operator.order.clone(), resources(&context)?);
        Ok(adapted(node.schema(), order.sorted(collect(&node.inputs[0], &context)?, resources)))
    }
}

impl Order {
    pub fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|key| Ok(key.expr.evaluate(rows)?.into_array(rows.num_rows())?)).collect()
    }

    pub fn directions(&self) -> Vec<SortOptions> {
        self.0.iter().map(|key| key.options).collect()
    }

    pub fn keys(&self, rows: &RecordBatch) -> Result<SortKeys> {
        SortKeys::new(&self.columns(rows)?, &self.directions(), rows.num_rows())
    }

    pub fn sorted(
        self,
        rows: impl Future<Output = Result<Bucket>> + Send + 'static,
        resources: Arc<Resources>,
    ) -> Batches {
        stream::once(async { self.sort(rows.await?, resources).await }).try_flatten().boxed()
    }

    fn sort(self, rows: Bucket, resources: Arc<Resources>) -> BoxFuture<'static, Result<Batches>> {
        async move {
            if rows.rows <= 1 {
                return Ok(rows.batches());
            }
            if rows.rows <= 2 * RUN_ROWS && rows.fits(&resources) {
                let pieces: Vec<_> = rows.pieces().try_collect()?;
                let rows = concat_batches(pieces[0].schema_ref(), &pieces)?;
                let mut all = Grouped::adjacent(vec![0, rows.num_rows() as u32]);
                all.sort(&self.keys(&rows)?);
                return Ok(sliced(taken(&rows, &all.places.into())?));
            }
            let (route, cores) = (self.by_range(&rows)?, resources.cores);
            let deal = |rows| Dealer::new(&route, &resources).deal_all(stream::iter(rows).boxed()).boxed();
            let dealers = all_at_once(rows.stretches(cores).into_iter().map(deal).collect()).await?;
            let ranges = Dealer::buckets(dealers)?.into_iter().zip([false, true].into_iter().cycle());
            let ranges = ranges.filter(|(rows, _)| rows.rows > 0).coalesce(|one, next| {
                match one.0.is_small_with(&next.0, &resources) {
                    true => Ok((Bucket::joined([one.0, next.0]), false)),
                    false => Err((one, next)),
                }
            });
            let sorted = stream::iter(ranges.collect_vec()).map(move |(rows, are_equal)| match are_equal {
                true => SpawnedTask::spawn(async { Ok(rows.batches()) }),
                false => SpawnedTask::spawn(self.clone().sort(rows, resources.clone())),
            });
            Ok(sorted.buffered(cores).map(|joined| joined?).try_flatten().boxed())
        }
        .boxed()
    }

    /// Sends the rows that equal the splitter `n` to the bucket `2n + 1`, and the others to those between.
    fn by_range(&self, rows: &Bucket) -> Result<Route> {
        let sample = rows.sample(SAMPLE_BATCHES).map(|batch| {
            let batch = batch?;
            let step = batch.num_rows().div_ceil(SAMPLE_ROWS / SAMPLE_BATCHES);
            let some = taken(&batch, &UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(step)))?;
            detach(&RecordBatch::try_from_iter_with_nullable(
                self.columns(&some)?.into_iter().map(|key| ("", key, true)),
            )?)
        });
        let sample: Vec<_> = sample.try_collect()?;
        let sample = concat_batches(sample[0].schema_ref(), &sample)?;
        let encoder = encoder(sample.columns(), &self.directions())?;
        let sample = encoder.convert_columns(sample.columns())?;
        let splitters = sample.iter().sorted().step_by(sample.num_rows().div_ceil(SPLITTERS)).dedup();
        let splitters = splitters.map(|key| key.data().to_vec()).collect_vec();
        let (prefixes, order) = (splitters.iter().map(|key| prefix(key)).collect_vec(), self.clone());
        Ok(Arc::new(move |rows, _| {
            let bucket = |key: &[u8]| {
                let below = prefixes.partition_point(|other| *other < prefix(key));
                if prefixes.get(below) != Some(&prefix(key)) {
                    return 2 * below;
                }
                splitters
                    .binary_search_by(|other| other[..].cmp(key))
                    .map_or_else(|below| 2 * below, |equal| 2 * equal + 1)
            };
            Ok(encoder.convert_columns(&order.columns(rows)?)?.iter().map(|key| bucket(key.data()) as u8).collect())
        }))
    }
}

impl Engine {
    /// The rows in the order of the columns at these positions, if any.
    pub(crate) fn sorted(&self, rows: SendableRecordBatchStream, keys: &[usize]) -> Result<SendableRecordBatchStream> {
        if keys.is_empty() {
            return Ok(rows);
        }
        let (schema, resources) = (rows.schema(), self.resources.clone());
        let key = |&at: &usize| PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at)));
        let (order, rows) = (Order(keys.iter().map(key).collect()), rows.err_into().boxed());
        Ok(adapted(schema, order.sorted(Bucket::collect(rows, resources.clone()), resources)))
    }
}
