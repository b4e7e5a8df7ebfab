//! The first rows of an order, from those that are stored and the input's change.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{LogicalPlan, Projection, Sort, lit};
use itertools::Itertools;

use super::keys::KeyValues;
use super::lookup::Ask;
use super::patch::Edit;
use super::plans::columns;
use super::rows::{Era, Part, Rows, count, then};
use super::rules::Change;
use super::tree::Node;
use super::{Outcome, Propagation};
use crate::write::Multiset;

const NEW: i64 = 0;
const KEPT: i64 = 1;
const GONE: i64 = 2;

impl Propagation<'_> {
    /// Every other row of the input comes after the stored ones. So if enough rows are known that come no later than
    /// the last of those, they are the first. If not, the whole input is sorted again.
    pub(super) async fn merge_first_rows(&mut self, node: &Node, sort: &Sort, stored: &Node) -> Outcome<Edit> {
        let (input, like, wanted) = (&node.inputs[0], node.plan.schema(), sort.fetch.unwrap_or(usize::MAX));
        let change = self.change(input).await?;
        let change = self.exact(input, change).await?;
        let change = self.net(change).await?;
        if !change.differ() {
            return Ok(Edit::default());
        }
        let old = self.lookup(stored, &KeyValues::default(), Ask::NEW).await?.kept;
        let old = self.batches(old).await?;
        let (mut removed, mut kept, mut gone) =
            (Multiset::new(self.batches(change.old).await?)?, Vec::new(), Vec::new());
        for batch in &old {
            let struck = removed.strike(batch)?;
            kept.push(filter_record_batch(batch, &arrow::compute::not(&struck)?)?);
            gone.push(filter_record_batch(batch, &struck)?);
        }
        let new = then(&change.new, |rows| node.apply(Era::New, vec![rows]))?.map(Part::paid);
        let mut all = Vec::new();
        for (rows, mark) in [(new, NEW), (Part::held(kept, like)?, KEPT), (Part::held(gone, like)?, GONE)] {
            all.push(then(&rows, |rows| {
                let values = columns(&rows).into_iter().chain([lit(mark).alias("__mark")]).collect();
                Ok(LogicalPlan::Projection(Projection::try_new(values, Arc::new(rows))?))
            })?);
        }
        let Some(marked) = all.iter().flatten().next().map(|first| first.plan.schema().clone()) else {
            return Ok(Edit::default());
        };
        let sorted = then(&Part::all(&all, &marked)?, |rows| {
            Ok(LogicalPlan::Sort(Sort { expr: sort.expr.clone(), input: Arc::new(rows), fetch: None }))
        })?;
        let (sorted, width) = (self.batches(sorted).await?, like.fields().len());
        let marks = sorted
            .iter()
            .flat_map(|batch| batch.column(width).as_primitive::<Int64Type>().values().to_vec())
            .collect_vec();
        let known = marks.iter().rposition(|mark| *mark != NEW).map_or(0, |last| last + 1);
        if count(&old) >= wanted as u64 && marks[..known].iter().filter(|mark| **mark != GONE).count() < wanted {
            return Ok(Change::Touched(KeyValues::default()).into());
        }
        let (mut marks, mut room, mut first) = (marks.into_iter(), 0..wanted, Vec::new());
        for batch in &sorted {
            let is_first = marks.by_ref().take(batch.num_rows()).map(|mark| mark != GONE && room.next().is_some());
            first
                .push(filter_record_batch(&batch.project(&(0..width).collect_vec())?, &is_first.collect_vec().into())?);
        }
        Ok(Change::Exact(Rows::change(Part::held(old, like)?, Part::held(first, like)?)).into())
    }
}
