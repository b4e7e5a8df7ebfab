//! Windows over a partition that is too large to hold.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Window;
use super::calls::Aggregation;
use crate::Result;
use crate::engine::operators::StreamSource;
use crate::engine::operators::aggregate::Groups;
use crate::engine::operators::buckets::Bucket;
use crate::engine::operators::operator::{evaluate, resources};
use crate::engine::operators::sort::Order;
use crate::scan::{Batches, batch_of};

impl Window {
    /// `None` if some call needs all of a partition's rows at once.
    pub(super) fn streamed(self: &Arc<Self>, rows: &Bucket, context: &Arc<TaskContext>) -> Result<Option<Batches>> {
        let calls = || self.stages.iter().flat_map(|stage| &stage.calls);
        if let Some(totals) = self.totals() {
            return self.with_totals(rows.clone(), &totals).map(Some);
        }
        if !calls().all(|call| call.stock.uses_bounded_memory()) {
            return Ok(None);
        }
        let (mut rows, mut schema, resources) = (rows.clone().batches(), self.input.clone(), resources(context)?);
        for stage in &self.stages {
            let keys = self.keys.iter().cloned().map(PhysicalSortExpr::new_default);
            let order = Order(keys.chain(stage.order.0.iter().cloned()).collect());
            let ordering = LexOrdering::new(order.0.iter().cloned());
            if ordering.is_some() {
                rows = order.sorted(Bucket::collect(rows, resources.clone()), resources.clone());
            }
            let unread = Mutex::new(Some(rows));
            let source =
                Arc::new(StreamSource::new(schema.clone(), move || stream::iter(unread.lock().take()).flatten()));
            let input = Arc::new(StreamingTableExec::try_new(schema, vec![source], None, ordering, false, None)?);
            let calls = stage.calls.iter().map(|call| call.stock.clone()).collect();
            let window = BoundedWindowAggExec::try_new(calls, input, InputOrderMode::Sorted, false)?;
            (rows, schema) = (window.execute(0, context.clone())?.err_into().boxed(), stage.schema.clone());
        }
        Ok(Some(rows))
    }

    /// The calls, if each aggregates a whole partition.
    pub(super) fn totals(&self) -> Option<Vec<&Aggregation>> {
        self.stages.iter().exactly_one().ok()?.calls.iter().map(|call| call.total()).collect()
    }

    /// Reads the rows once to aggregate each partition, and once more to give each row its partition's totals.
    fn with_totals(self: &Arc<Self>, rows: Bucket, totals: &[&Aggregation]) -> Result<Batches> {
        let types: Vec<_> = self.keys.iter().map(|key| key.data_type(&self.input)).try_collect()?;
        let (this, mut groups) = (self.clone(), (!types.is_empty()).then(|| Groups::new(types)).transpose()?);
        let mut number = move |batch: &RecordBatch| -> Result<(Vec<usize>, usize)> {
            let Some(groups) = &mut groups else { return Ok((vec![0; batch.num_rows()], 1)) };
            groups.add(&evaluate(&this.keys, batch)?)?;
            Ok((groups.of_rows.clone(), groups.count()))
        };
        let mut accumulators: Vec<_> = totals.iter().map(|total| total.function.start()).try_collect()?;
        for batch in rows.sample(usize::MAX) {
            let batch = batch?;
            let (groups, count) = number(&batch)?;
            for (total, accumulating) in totals.iter().zip(&mut accumulators) {
                let (args, filter) = total.arguments(&batch)?;
                accumulating.update(&args, &groups, filter.as_ref(), count)?;
            }
        }
        let totals: Vec<_> = accumulators.into_iter().map(|accumulating| accumulating.finish()).try_collect()?;
        let schema = self.schema().clone();
        let extended = rows.batches().map(move |batch| {
            let batch = batch?;
            let groups = UInt32Array::from_iter_values(number(&batch)?.0.into_iter().map(|group| group as u32));
            let added: Vec<_> = totals.iter().map(|total| take(total, &groups, None)).try_collect()?;
            batch_of(schema.clone(), [batch.columns(), &added].concat(), batch.num_rows())
        });
        Ok(extended.boxed())
    }
}
