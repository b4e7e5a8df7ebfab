//! A hash join that spills, and that searches within a key for an inequality.
//!
//! The first input is built into one table, which every partition of the second probes. If it proves too large, both
//! are dealt to buckets by key, and each bucket is joined by itself.

mod band;
mod table;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result as DfResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, PlanProperties};
use futures::{FutureExt, StreamExt, stream};

use self::band::Band;
use self::table::Table;
use super::buckets::{Bucket, Dealer, Work, by_hash};
use super::operator::{all_at_once, collect, evaluate, partitions, resources};
use super::sort::uncoalesced;
use super::{Node, Operator, Plan};
use crate::Result;
use crate::scan::Batches;
use crate::write::{Keys, detach};

/// What a built row takes beside its values.
const ROW_BYTES: usize = 24;

/// DataFusion's left side is the built one, and comes first in each pair.
#[derive(Clone)]
pub struct Join {
    kind: JoinType,
    keys: [Vec<Arc<dyn PhysicalExpr>>; 2],
    nulls_match: bool,
    /// Set for `not in`, which gives no row if the built side has a NULL.
    is_not_in: bool,
    filter: Option<JoinFilter>,
    band: Option<Band>,
    inputs: [SchemaRef; 2],
    columns: Vec<ColumnIndex>,
    schema: SchemaRef,
    properties: Arc<PlanProperties>,
}

impl Join {
    /// Takes the place of a hash join, or of a nested loop that has an inequality to search by.
    pub fn replace(plan: Plan) -> DfResult<Transformed<Plan>> {
        let Some(join) = Self::like(&plan) else { return Ok(Transformed::no(plan)) };
        let inputs = vec![uncoalesced(plan.children()[0]), plan.children()[1].clone()];
        let replaced = match join.is_not_in {
            true => join.mirrored().over(inputs.into_iter().rev().collect()),
            false => join.over(inputs),
        };
        replaced.map(Transformed::yes)
    }

    fn like(plan: &Plan) -> Option<Self> {
        let (hash, nested) = (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>());
        let (kind, on, filter, picked) = match (hash, nested) {
            (Some(join), _) => (join.join_type, join.on(), join.filter(), &join.projection),
            (_, Some(join)) => (*join.join_type(), &[][..], join.filter(), join.projection()),
            _ => return None,
        };
        let (inputs, band) = ([0, 1].map(|side| plan.children()[side].schema()), filter.and_then(Band::of));
        let is_key = |(own, other): &(Arc<dyn PhysicalExpr>, Arc<dyn PhysicalExpr>)| {
            let types = own.data_type(&inputs[0]).ok().zip(other.data_type(&inputs[1]).ok());
            types.is_some_and(|(own, other)| own == other && Keys::supports(&own))
        };
        let is_not_in = hash.is_some_and(|join| join.null_aware);
        // Any partition may give any row, so none may be expected to have certain keys.
        let is_divided = matches!(plan.output_partitioning(), Partitioning::Hash(_, 2..));
        let is_plain = !is_not_in || (kind == JoinType::LeftAnti && filter.is_none() && on.len() == 1);
        if !on.iter().all(is_key)
            || (on.is_empty() && band.is_none())
            || is_divided
            || !is_plain
            || plan.fetch().is_some()
        {
            return None;
        }
        let (_, all) = build_join_schema(&inputs[0], &inputs[1], &kind);
        Some(Self {
            kind,
            keys: on.iter().cloned().unzip::<_, _, Vec<_>, Vec<_>>().into(),
            nulls_match: hash.is_some_and(|join| join.null_equality() == NullEquality::NullEqualsNull),
            is_not_in,
            filter: filter.cloned(),
            band,
            inputs,
            columns: picked.as_ref().map(|picked| picked.iter().map(|&at| all[at].clone()).collect()).unwrap_or(all),
            schema: plan.schema(),
            properties: plan.properties().clone(),
        })
    }

    /// The same join, with the other side built.
    fn mirrored(&self) -> Self {
        let mut join =
            Self { kind: self.kind.swap(), filter: self.filter.as_ref().map(JoinFilter::swap), ..self.clone() };
        join.keys.reverse();
        join.inputs.reverse();
        join.columns.iter_mut().for_each(|column| column.side = column.side.negate());
        Self { band: join.filter.as_ref().and_then(Band::of), ..join }
    }

    async fn start(self: Arc<Self>, built: Bucket, probing: Plan, context: Arc<TaskContext>) -> Result<Vec<Batches>> {
        let (resources, mut probing) = (resources(&context)?, partitions(&probing, &context)?);
        if self.is_not_in && built.rows > 0 {
            for batch in built.sample(usize::MAX) {
                if evaluate(&self.keys[0], &batch?)?[0].null_count() > 0 {
                    return Ok(Vec::new());
                }
            }
            probing = probing.into_iter().map(|rows| self.clone().without_null_keys(rows)).collect();
        }
        if built.rows == 0
            && !matches!(self.kind.swap(), JoinType::Left | JoinType::Full | JoinType::LeftAnti | JoinType::LeftMark)
        {
            return Ok(Vec::new());
        }
        let (memory, size) =
            (MemoryConsumer::new("join").register(context.memory_pool()), built.bytes + ROW_BYTES * built.rows);
        let fits = size <= resources.step_memory() && built.rows < i32::MAX as usize && memory.try_grow(size).is_ok();
        if fits || self.keys[0].is_empty() {
            memory.try_resize(size)?;
            let rows = detach(&built.load(&self.inputs[0])?)?;
            return Ok(Table::new(self, rows, Some(memory))?.probe(probing));
        }
        let routes = self.keys.clone().map(|keys| {
            by_hash(move |rows| {
                Ok(Keys::new(&evaluate(&keys, rows)?)?
                    .columns
                    .iter()
                    .map(|key| key.array().slice(0, rows.num_rows()))
                    .collect())
            })
        });
        let built = built.stretches(resources.cores).into_iter().map(|rows| stream::iter(rows).boxed()).collect();
        let mut dealers = [Vec::new(), Vec::new()];
        for (side, inputs) in [built, probing].into_iter().enumerate() {
            let deal = |rows| Dealer::new(&routes[side], &resources).deal_all(rows).boxed();
            dealers[side] = all_at_once(inputs.into_iter().map(deal).collect()).await?;
        }
        let (joins, limits) = ([Arc::new(self.mirrored()), self], resources.clone());
        let on_bucket = Box::new(move |[built, probing]: [Bucket; 2]| {
            // A hot key can leave too many rows on the built side, and few on the other.
            let (join, built, probing) = match built.fits(&limits) || built.bytes <= probing.bytes {
                true => (&joins[1], built, probing),
                false => (&joins[0], probing, built),
            };
            let table = Table::new(join.clone(), built.load(&join.inputs[0])?, None)?;
            Ok(stream::iter(table.probe(vec![probing.batches()])).flatten().boxed())
        });
        Arc::new(Work { routes, held: 1, resources, on_bucket }).over(dealers)
    }

    fn without_null_keys(self: Arc<Self>, rows: Batches) -> Batches {
        let present = move |rows: RecordBatch| {
            Ok(filter_record_batch(&rows, &is_not_null(&evaluate(&self.keys[1], &rows)?[0])?)?)
        };
        rows.map(move |rows| present(rows?)).boxed()
    }
}

impl Operator for Join {
    const NAME: &str = "SpillingJoinExec";

    fn properties(&self, _: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        Ok(self.properties.clone())
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        node.share(partition, || {
            let (this, built, probing) =
                (node.operator.clone(), collect(&node.inputs[0], &context)?, node.inputs[1].clone());
            Ok(async move { this.start(built.await?, probing, context).await })
        })
    }
}
