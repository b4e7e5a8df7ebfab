//! What each partition does by itself: it aggregates its rows for as long as that makes them fewer, and deals out the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{PhysicalGroupBy, evaluate_group_by};
use futures::TryStreamExt;
use itertools::Itertools;

use super::{Aggregate, Expr, Table, unnamed};
use crate::Result;
use crate::engine::operators::buckets::{Dealer, Route};
use crate::engine::operators::operator::evaluate;
use crate::scan::Batches;
use crate::write::{Resources, size_of};

/// A table is emptied when it has this many groups, or this many bytes.
const MAX_GROUPS: usize = 1 << 17;
const MAX_BYTES: usize = 32 << 20;

/// Gives the partition's states, and the rows that are in none of them.
pub async fn deal(
    of: Arc<Aggregate>,
    mut input: Batches,
    route: Route,
    resources: Arc<Resources>,
) -> Result<[Dealer; 2]> {
    let [states, rows] = [(); 2].map(|()| Dealer::new(&route, &resources));
    if of.takes_states {
        return Ok([states.deal_all(input).await?, rows]);
    }
    let count = of.group_by.groups().len();
    let max_bytes = MAX_BYTES.min(resources.core_memory() / count);
    let start = |is_used: bool| Reducer::new(&of, is_used && !of.needs_rows(), max_bytes);
    let mut sets = Sets { of: &of, each: (0..count).map(|_| start(true)).try_collect()?, states, rows };
    // Grouping sets are made from the groups of all their keys, which are often far fewer than the rows.
    let mut finest = start(count > 1)?;
    let keys = of.group_by.expr().iter().map(|(key, _)| key.clone()).collect_vec();
    while let Some(batch) = input.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        let values = evaluate(&of.values, &batch)?;
        if finest.table.is_none() {
            sets.add(evaluate_group_by(&of.group_by, &batch)?, &values, false)?;
            continue;
        }
        let no_set = new_null_array(of.schema.field(keys.len()).data_type(), batch.num_rows());
        if let Some(full) = finest.add(&unnamed([evaluate(&keys, &batch)?, vec![no_set], values].concat())?, false)? {
            sets.add_states(&full)?;
        }
    }
    if let Some(last) = finest.end()? {
        sets.add_states(&last)?;
    }
    let Sets { each, mut states, rows, .. } = sets;
    for last in each.into_iter().map(Reducer::end).chain([of.grand_totals()?.into_any_states()]) {
        last?.map_or(Ok(()), |last| states.push(last))?;
    }
    Ok([states.end()?, rows.end()?])
}

/// A table for each grouping set, and where their rows go.
struct Sets<'a> {
    of: &'a Aggregate,
    each: Vec<Reducer<'a>>,
    states: Dealer,
    rows: Dealer,
}

impl Sets<'_> {
    /// Takes each set's keys, and the arguments or the states that go with them.
    fn add(&mut self, keys: Vec<Vec<ArrayRef>>, values: &[ArrayRef], are_states: bool) -> Result<()> {
        for (keys, set) in keys.into_iter().zip(&mut self.each) {
            let batch = unnamed([&keys, values].concat())?;
            match set.table {
                Some(_) => set.add(&batch, are_states)?.map_or(Ok(()), |full| self.states.push(full))?,
                None if are_states => self.states.push(batch)?,
                None => self.rows.push(batch)?,
            }
        }
        Ok(())
    }

    /// Takes states that have every key.
    fn add_states(&mut self, states: &RecordBatch) -> Result<()> {
        let written = &self.of.group_by;
        let keys = (0..written.expr().len()).map(|at| (Arc::new(Column::new("", at)) as Expr, String::new()));
        let sets = PhysicalGroupBy::new(keys.collect(), written.null_expr().to_vec(), written.groups().to_vec(), true);
        self.add(evaluate_group_by(&sets, states)?, &states.columns()[self.of.keys..], true)
    }
}

struct Reducer<'a> {
    of: &'a Aggregate,
    /// `None` once it has proved to be a waste.
    table: Option<Table<'a>>,
    /// The bytes that have gone into the table.
    taken: usize,
    max_bytes: usize,
}

impl<'a> Reducer<'a> {
    fn new(of: &'a Aggregate, is_used: bool, max_bytes: usize) -> Result<Self> {
        Ok(Self { of, table: is_used.then(|| of.table()).transpose()?, taken: 0, max_bytes })
    }

    /// Gives the table's states if it is now full.
    fn add(&mut self, batch: &RecordBatch, are_states: bool) -> Result<Option<RecordBatch>> {
        let Some(table) = &mut self.table else { return Ok(None) };
        if are_states {
            table.merge(batch)?
        } else {
            table.update(batch)?
        }
        // A sample spares a pass over all the text.
        let sample = batch.slice(0, batch.num_rows().min(64));
        self.taken += size_of(&sample) * batch.num_rows() / sample.num_rows();
        if table.groups.count() <= MAX_GROUPS && table.size() <= self.max_bytes {
            return Ok(None);
        }
        let full = std::mem::replace(table, self.of.table()?).into_states()?;
        if 2 * size_of(&full) > std::mem::take(&mut self.taken) {
            self.table = None;
        }
        Ok(Some(full))
    }

    fn end(self) -> Result<Option<RecordBatch>> {
        self.table.map_or(Ok(None), Table::into_any_states)
    }
}

impl Table<'_> {
    fn into_any_states(self) -> Result<Option<RecordBatch>> {
        (self.groups.count() > 0).then(|| self.into_states()).transpose()
    }
}
