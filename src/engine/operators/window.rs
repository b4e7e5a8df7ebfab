//! Windows over whole partitions, in the memory of the largest partition.
//!
//! DataFusion holds all of such a window's input before it gives a row. That input is sorted by the partition key,
//! so we cut it between keys and evaluate one stretch at a time.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat, concat_batches};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::utils::evaluate_partition_ranges;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

#[derive(Debug)]
struct StreamedWindowExec(WindowAggExec);

pub fn stream_partitions(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    Ok(match plan.downcast_ref::<WindowAggExec>() {
        Some(window) if !window.partition_by_sort_keys()?.is_empty() => {
            Transformed::yes(Arc::new(StreamedWindowExec(window.clone())))
        }
        _ => Transformed::no(plan),
    })
}

struct Stretches {
    window: WindowAggExec,
    input: Option<SendableRecordBatchStream>,
    /// Rows whose last key may go on in the next batch.
    held: Vec<RecordBatch>,
}

impl Stretches {
    /// The next rows that end with the last row of a key.
    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        while let Some(input) = &mut self.input {
            let Some(batch) = input.try_next().await? else { break };
            if batch.num_rows() == 0 {
                continue;
            }
            match self.last_key_start(&batch)? {
                Some(cut) => {
                    self.held.push(batch.slice(0, cut));
                    return Ok(Some(std::mem::replace(&mut self.held, vec![batch.slice(cut, batch.num_rows() - cut)])));
                }
                None => self.held.push(batch),
            }
        }
        self.input = None;
        Ok(Some(std::mem::take(&mut self.held)).filter(|rest| !rest.is_empty()))
    }

    /// Where the batch's last key starts, unless it goes on from the held rows.
    fn last_key_start(&self, batch: &RecordBatch) -> Result<Option<usize>> {
        let last_start = |rows: &RecordBatch| self.keys(rows).map(|keys| keys.last().map_or(0, |key| key.start));
        match (last_start(batch)?, self.held.last()) {
            (0, None) => Ok(None),
            (0, Some(held)) => {
                let seam =
                    concat_batches(batch.schema_ref(), [&held.slice(held.num_rows() - 1, 1), &batch.slice(0, 1)])?;
                Ok((last_start(&seam)? == 1).then_some(0))
            }
            (start, _) => Ok(Some(start)),
        }
    }

    fn evaluate(&self, rows: &[RecordBatch]) -> Result<RecordBatch> {
        let rows = concat_batches(&self.window.input().schema(), rows)?;
        let keys = self.keys(&rows)?;
        let mut columns = rows.columns().to_vec();
        for function in self.window.window_expr() {
            let values = keys.iter().map(|key| function.evaluate(&rows.slice(key.start, key.len())));
            let values = values.collect::<Result<Vec<_>>>()?;
            columns.push(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        Ok(RecordBatch::try_new(self.window.schema(), columns)?)
    }

    /// The rows of each key.
    fn keys(&self, rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
        let keys = self.window.partition_by_sort_keys()?;
        let columns = keys.iter().map(|key| key.evaluate_to_sort_column(rows)).collect::<Result<Vec<_>>>()?;
        evaluate_partition_ranges(rows.num_rows(), &columns)
    }
}

impl DisplayAs for StreamedWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for StreamedWindowExec {
    fn name(&self) -> &str {
        "StreamedWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(WindowAggExec::try_new(self.0.window_expr().to_vec(), children.swap_remove(0), true)?)))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(f)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = Some(self.0.input().execute(partition, context)?);
        let stretches = Stretches { window: self.0.clone(), input, held: Vec::new() };
        let results = stream::try_unfold(stretches, |mut stretches| async move {
            let Some(rows) = stretches.next().await? else { return Ok(None) };
            Ok(Some((stretches.evaluate(&rows)?, stretches)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), results)))
    }
}
