//! A filter that joins its small batches up to a size in bytes. DataFusion's holds 8,192 rows, however wide they are.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{BatchCoalescer, filter_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::operator::adapted;
use super::{Node, Operator, Plan};
use crate::Result;
use crate::scan::{BATCH_BYTES, BATCH_ROWS, Batches, batch_of};
use crate::write::size_of;

/// A batch of more rows than this is passed on as it is.
const SMALL_ROWS: usize = BATCH_ROWS / 4;

pub struct Filter {
    condition: Arc<dyn PhysicalExpr>,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl Filter {
    pub fn replace(plan: Plan) -> DfResult<Transformed<Plan>> {
        let Some(stock) = plan.downcast_ref::<FilterExec>().filter(|_| plan.fetch().is_none()) else {
            return Ok(Transformed::no(plan));
        };
        let all = || (0..plan.schema().fields().len()).collect();
        let columns = stock.projection().as_ref().map_or_else(all, |picked| picked.to_vec());
        let filter = Self { condition: stock.predicate().clone(), columns, properties: plan.properties().clone() };
        filter.over(vec![stock.input().clone()]).map(Transformed::yes)
    }

    fn passing(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let passes = self.condition.evaluate(rows)?.into_array(rows.num_rows())?;
        let columns = self.columns.iter().map(|at| rows.column(*at).clone()).collect();
        let picked = batch_of(self.properties.eq_properties.schema().clone(), columns, rows.num_rows())?;
        // A condition that is no boolean is a bare NULL.
        Ok(passes.as_boolean_opt().map_or(Ok(picked.slice(0, 0)), |passes| filter_record_batch(&picked, passes))?)
    }
}

impl Operator for Filter {
    const NAME: &str = "CoalescingFilterExec";

    fn properties(&self, _: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        Ok(self.properties.clone())
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (this, rows) = (node.operator.clone(), node.inputs[0].execute(partition, context)?);
        Ok(adapted(node.schema(), coalesced(node.schema(), rows.map(move |rows| this.passing(&rows?)).boxed())))
    }
}

/// The same rows, with small batches joined.
pub fn coalesced(schema: SchemaRef, rows: Batches) -> Batches {
    let (mut coalescer, mut bytes) =
        (BatchCoalescer::new(schema, BATCH_ROWS).with_biggest_coalesce_batch_size(Some(SMALL_ROWS)), 0);
    let ready = rows.map(Some).chain(stream::iter([None])).map(move |batch| -> Result<_> {
        let is_last = batch.is_none();
        if let Some(batch) = batch.transpose()? {
            bytes += if batch.num_rows() > SMALL_ROWS { 0 } else { size_of(&batch) };
            coalescer.push_batch(batch)?;
        }
        if is_last || bytes > BATCH_BYTES {
            coalescer.finish_buffered_batch()?;
        }
        bytes *= usize::from(!coalescer.has_completed_batch());
        Ok(stream::iter(std::iter::from_fn(|| coalescer.next_completed_batch()).map(Ok).collect_vec()))
    });
    ready.try_flatten().boxed()
}
