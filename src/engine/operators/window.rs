//! Windows over whole partitions, in the memory of the largest partition.
//!
//! DataFusion holds all of such a window's input before it gives a row. That input is sorted by the partition key,
//! so we cut it between keys and evaluate one stretch at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat, concat_batches};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::evaluate_partition_ranges;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

use super::{Node, Operator, Plan};

struct StreamedWindow(WindowAggExec);

pub fn stream_partitions(plan: Plan) -> Result<Transformed<Plan>> {
    Ok(match plan.downcast_ref::<WindowAggExec>() {
        Some(window) if !window.partition_by_sort_keys()?.is_empty() => {
            Transformed::yes(StreamedWindow(window.clone()).over(vec![window.input().clone()])?)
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

impl Operator for StreamedWindow {
    const NAME: &str = "StreamedWindowExec";

    fn properties(&self, _: &[Plan]) -> Result<Arc<PlanProperties>> {
        Ok(self.0.properties().clone())
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = Some(node.inputs[0].execute(partition, context)?);
        let stretches = Stretches { window: node.operator.0.clone(), input, held: Vec::new() };
        let results = stream::try_unfold(stretches, |mut stretches| async move {
            let Some(rows) = stretches.next().await? else { return Ok(None) };
            Ok(Some((stretches.evaluate(&rows)?, stretches)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), results)))
    }
}
