//! The first row of each key, with no sort and in bounded memory.
//!
//! One pass groups only keys and ordering values, to learn which rows lose. A second gives the others in arrival
//! order, so input that was nearly in date order still is. Input that cannot be read twice is put aside in between.

mod logical;

use std::num::NonZeroU32;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, filter_record_batch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::{Distribution, ExecutionPlan, PlanProperties};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

pub use self::logical::{Latest, LatestPlanner, row_number};
use super::{Node, Operator, Plan};
use crate::scan::{Batches, Formula, properties};
use crate::write::{KeySet, Keys, Resources, Rows, Spool, compute, in_parallel};
use crate::{Error, Result};

/// Past this many bytes, keys are split into slices that are grouped in parallel.
const MAX_SLICE_BYTES: usize = 128 << 20;
/// A row's place is its partition, and then this many bits for its number there.
const ROW_BITS: u32 = 44;

pub struct Ranking {
    /// The input's columns, and then the row number.
    pub schema: SchemaRef,
    pub key: Vec<Formula>,
    pub order: Vec<(Formula, SortOptions)>,
    /// The key, if each partition is to have whole keys and be ranked by itself.
    pub partitioned_by: Option<Vec<Arc<dyn PhysicalExpr>>>,
    pub resources: Arc<Resources>,
}

impl Ranking {
    async fn first_rows(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        asked: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (input, preview) = (&inputs[0], inputs.get(1));
        let partitions = input.properties().partitioning.partition_count();
        if preview.is_some_and(|preview| preview.properties().partitioning.partition_count() != partitions) {
            return Err(read_differently());
        }
        let (first, partitions) = if self.partitioned_by.is_some() { (asked, 1) } else { (0, partitions) };
        let ranks = Arc::new(Mutex::new(Spool::new(&self.resources)));
        let mut passes = Vec::new();
        for partition in 0..partitions {
            let rows = preview.unwrap_or(input).execute(first + partition, context.clone())?;
            passes.push(self.clone().rank(rows, partition, ranks.clone(), preview.is_none()).boxed());
        }
        let passes: Vec<_> = in_parallel(passes, partitions).try_collect().await?;
        let ranks = std::mem::replace(&mut *ranks.lock(), Spool::new(&self.resources));
        let kept = self.winners(ranks, passes.iter().map(|(rows, _)| *rows).collect()).await?;

        let mut output = RecordBatchReceiverStreamBuilder::new(input.schema(), 2 * partitions);
        for (partition, ((_, mut aside), kept)) in passes.into_iter().zip(kept).enumerate() {
            let rows: Batches = match preview {
                Some(_) => input.execute(first + partition, context.clone())?.err_into().boxed(),
                None => stream::iter((0..aside.len()).map(move |at| aside.take(at))).boxed(),
            };
            let sender = output.tx();
            output.spawn(async move { Ok(send_kept(rows, kept, sender).await?) });
        }
        Ok(output.build().err_into().boxed())
    }

    /// Adds one partition's ranking columns to `ranks`. Returns its row count and, if asked to keep them, its rows.
    async fn rank(
        self: Arc<Self>,
        mut rows: SendableRecordBatchStream,
        partition: usize,
        ranks: Arc<Mutex<Spool>>,
        keep: bool,
    ) -> Result<(usize, Spool)> {
        let (mut count, mut aside) = (0, Spool::new(&self.resources));
        while let Some(batch) = rows.try_next().await? {
            let columns = self.rank_columns(&batch, (partition as u64) << ROW_BITS | count as u64)?;
            ranks.lock().push(columns)?;
            count += batch.num_rows();
            if keep {
                aside.push(batch)?;
            }
        }
        Ok((count, aside))
    }

    /// For each partition, which of its rows come first in their key.
    async fn winners(self: &Arc<Self>, ranks: Spool, counts: Vec<usize>) -> Result<Vec<BooleanArray>> {
        let (this, cores) = (self.clone(), self.resources.cores);
        let max_bytes = self.resources.core_memory().min(MAX_SLICE_BYTES);
        let slices = compute(move || ranks.into_slices(max_bytes, &|ranks| this.keys(ranks))).await?;
        let losers = stream::iter(slices).map(|slice| {
            let this = self.clone();
            compute(move || this.losers(&slice.load()?))
        });
        let mut kept = counts.iter().map(|&count| BooleanBufferBuilder::new(count)).collect_vec();
        kept.iter_mut().zip(counts).for_each(|(kept, count)| kept.append_n(count, true));
        let mut losers = losers.buffer_unordered(cores);
        while let Some(losers) = losers.try_next().await? {
            for place in losers {
                kept[(place >> ROW_BITS) as usize].set_bit((place % (1 << ROW_BITS)) as usize, false);
            }
        }
        Ok(kept.iter_mut().map(|kept| BooleanArray::new(kept.finish(), None)).collect())
    }

    /// The key's parts, then the ordering values, then each row's place in the input.
    fn rank_columns(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let formulas = self.key.iter().chain(self.order.iter().map(|(formula, _)| formula));
        let mut columns: Vec<_> = formulas.map(|formula| formula.evaluate(batch)).try_collect()?;
        columns.push(Arc::new(UInt64Array::from_iter_values(first_row..first_row + batch.num_rows() as u64)));
        Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|column| ("", column, true)))?)
    }

    fn keys(&self, ranks: &Rows) -> Result<Keys> {
        Keys::new(&(0..self.key.len()).map(|part| ranks.column(part)).collect::<Result<Vec<_>>>()?)
    }

    /// The places of the rows that another row with the same key comes before.
    fn losers(&self, ranks: &Rows) -> Result<Vec<u64>> {
        if ranks.len == 0 {
            return Ok(Vec::new());
        }
        // Only rows that share a key need their ordering values. Each meets its key's best row so far.
        let KeySet { leaders, .. } = KeySet::new(self.keys(ranks)?);
        let (mut contenders, mut duels, mut seats) = (Vec::new(), Vec::new(), vec![None; leaders.len()]);
        for (leader, row) in leaders.into_iter().zip(0..).filter(|(leader, row)| leader != row) {
            let seat = *seats[leader as usize].get_or_insert_with(|| {
                contenders.push(leader);
                NonZeroU32::MIN.saturating_add(contenders.len() as u32 - 1)
            });
            duels.push((seat.get() - 1, contenders.len() as u32));
            contenders.push(row);
        }
        if duels.is_empty() {
            return Ok(Vec::new());
        }
        let columns = (self.key.len()..=self.key.len() + self.order.len()).collect_vec();
        let values = ranks.gather(&columns, &contenders)?;
        let order = self.order.iter().zip(&values);
        let order = order.map(|((_, options), values)| SortColumn { values: values.clone(), options: Some(*options) });
        let order = LexicographicalComparator::try_new(&order.collect_vec())?;
        let places = values[self.order.len()].as_primitive::<UInt64Type>().values();
        let mut best = (0..contenders.len() as u32).collect_vec();
        let losers = duels.into_iter().map(|(seat, challenger)| {
            let holder = &mut best[seat as usize];
            let wins = order.compare(challenger as usize, *holder as usize).is_lt();
            places[if wins { std::mem::replace(holder, challenger) } else { challenger } as usize]
        });
        Ok(losers.collect())
    }
}

async fn send_kept(mut rows: Batches, kept: BooleanArray, sender: Sender<DfResult<RecordBatch>>) -> Result<()> {
    let mut seen = 0;
    while let Some(batch) = rows.try_next().await? {
        if seen + batch.num_rows() > kept.len() {
            return Err(read_differently());
        }
        let first = filter_record_batch(&batch, &kept.slice(seen, batch.num_rows()))?;
        seen += batch.num_rows();
        if sender.send(Ok(first)).await.is_err() {
            return Ok(());
        }
    }
    if seen == kept.len() { Ok(()) } else { Err(read_differently()) }
}

fn read_differently() -> Error {
    Error::internal("two reads of one input gave different rows")
}

/// Its inputs are the rows and then, if they can be read twice, just their ranking columns.
impl Operator for Ranking {
    const NAME: &str = "LatestExec";

    fn properties(&self, inputs: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        let count = self.partitioned_by.as_ref().map_or(1, |_| inputs[0].properties().partitioning.partition_count());
        Ok(properties(EquivalenceProperties::new(self.schema.clone()), count, EmissionType::Final))
    }

    fn distribution(&self) -> Distribution {
        self.partitioned_by.clone().map_or(Distribution::UnspecifiedDistribution, Distribution::KeyPartitioned)
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (rows, schema) = (node.operator.clone().first_rows(node.inputs.clone(), partition, context), node.schema());
        let numbered = stream::once(rows).try_flatten().map(move |batch| {
            let batch = batch?;
            let numbers: ArrayRef = Arc::new(UInt64Array::from_value(1, batch.num_rows()));
            Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[numbers]].concat())?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), numbered)))
    }
}
