//! The first row of each key, with no sort and in bounded memory.
//!
//! The rows are put aside as they come. Only their keys and ordering values are grouped, to learn which rows lose.
//! The others are then given in arrival order, so input that was nearly in date order still is.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, filter_record_batch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::Result;
use crate::scan::Formula;
use crate::write::{KeySet, Keys, Resources, Rows, Spool, compute};

/// Past this, keys are split into slices that are grouped in parallel.
const MAX_SLICE_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub struct Ranking {
    pub key: Vec<Formula>,
    pub order: Vec<(Formula, SortOptions)>,
    pub resources: Arc<Resources>,
}

#[derive(Debug)]
pub struct LatestExec {
    input: Arc<dyn ExecutionPlan>,
    ranking: Arc<Ranking>,
    properties: Arc<PlanProperties>,
}

impl LatestExec {
    /// `schema` is the input's, and then the row number.
    pub fn new(input: Arc<dyn ExecutionPlan>, schema: SchemaRef, ranking: Arc<Ranking>) -> Self {
        let one = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(EquivalenceProperties::new(schema), one, EmissionType::Final, Boundedness::Bounded);
        Self { input, ranking, properties: Arc::new(properties) }
    }
}

impl Ranking {
    async fn first_rows(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        schema: SchemaRef,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (mut rows, mut ranks) = (Spool::new(&self.resources), Spool::new(&self.resources));
        while let Some(batch) = input.try_next().await? {
            ranks.push(self.rank_columns(&batch, rows.rows as u64)?)?;
            rows.push(batch)?;
        }
        let (this, cores) = (self.clone(), self.resources.cores);
        let max_bytes = (self.resources.step_memory() / cores).clamp(1, MAX_SLICE_BYTES);
        let slices = compute(move || ranks.into_slices(max_bytes, &|ranks| this.keys(ranks))).await?;
        let losers = stream::iter(slices).map(|slice| {
            let this = self.clone();
            compute(move || this.losers(&slice.load()?))
        });
        let (mut losers, mut kept) = (losers.buffer_unordered(cores), BooleanBufferBuilder::new(rows.rows));
        kept.append_n(rows.rows, true);
        while let Some(losers) = losers.try_next().await? {
            losers.into_iter().for_each(|row| kept.set_bit(row as usize, false));
        }

        let (kept, mut seen) = (BooleanArray::new(kept.finish(), None), 0);
        let replay = (0..rows.len()).map(move |at| {
            let batch = rows.take(at)?;
            let first = filter_record_batch(&batch, &kept.slice(seen, batch.num_rows()))?;
            seen += batch.num_rows();
            let numbers: ArrayRef = Arc::new(UInt64Array::from_value(1, first.num_rows()));
            Ok(RecordBatch::try_new(schema.clone(), [first.columns(), &[numbers]].concat())?)
        });
        Ok(stream::iter(replay).boxed())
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
        let KeySet { leaders, distinct, .. } = KeySet::new(self.keys(ranks)?);
        let order = self.order.iter().zip(self.key.len()..);
        let order =
            order.map(|((_, options), at)| Ok(SortColumn { values: ranks.column(at)?, options: Some(*options) }));
        let order = LexicographicalComparator::try_new(&order.collect::<Result<Vec<_>>>()?)?;
        let places = ranks.column(self.key.len() + self.order.len())?;
        let places = places.as_primitive::<UInt64Type>().values();
        // A leader's own entry is free to hold its group's best row so far.
        let (mut best, mut losers) = (leaders, Vec::with_capacity(ranks.len - distinct));
        for row in 0..best.len() {
            let leader = best[row] as usize;
            if leader != row {
                let rival = best[leader] as usize;
                let wins = order.compare(row, rival).is_lt();
                best[leader] = if wins { row } else { rival } as u32;
                losers.push(places[if wins { rival } else { row }]);
            }
        }
        Ok(losers)
    }
}

impl DisplayAs for LatestExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for LatestExec {
    fn name(&self) -> &str {
        "LatestExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.schema(), self.ranking.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let rows = self.ranking.clone().first_rows(execute_stream(self.input.clone(), context)?, self.schema());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(rows).try_flatten().map_err(Into::into))))
    }
}
