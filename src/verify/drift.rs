//! The second pass of a verification. The suspect rows of both sides are staged, cut into slices by identity, and
//! paired slice by slice, so memory stays bounded even when every row differs.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;

use super::sides::Reader;
use super::terms::{Terms, doubles};
use crate::engine::runtime::blocking;
use crate::scan::Dataset;
use crate::write::{BATCH_ROWS, Keys, Resources, Rows, Spool, detach, equal};
use crate::{Result, Tuning};

/// A verification stages rows as if the memory limit were at most this.
const MEMORY: usize = 1 << 30;

/// Says which rows, given their identities, need the second pass.
pub type Suspects = Arc<dyn Fn(&Terms, &RecordBatch, &[u64]) -> Result<Vec<bool>> + Send + Sync>;

/// The rows in which a table and its query differ. They have the table's columns, and then their place in the table,
/// which is NULL in the query's.
pub struct Drift {
    pub resources: Arc<Resources>,
    pub missing: Spool,
    pub extra: Spool,
    /// The rows that differ, as the query gives them and as they are stored, in the same batches.
    pub changed: [Spool; 2],
    /// Rows that differ only by one step of a rounded aggregate.
    pub at_boundary: u64,
}

impl Drift {
    pub fn none(engine: &Resources) -> Self {
        let memory_limit = Some(engine.memory_limit.min(MEMORY));
        let resources = Arc::new(Resources::new(Tuning { memory_limit, ..engine.tuning.clone() }));
        let spool = || Spool::new(&resources);
        Self { missing: spool(), extra: spool(), changed: [spool(), spool()], at_boundary: 0, resources }
    }

    pub async fn among(reader: Reader<'_>, sides: [&[LogicalPlan]; 2], suspects: Suspects) -> Result<Self> {
        let (mut drift, terms) = (Self::none(&reader.session.engine.resources), reader.terms);
        let place = Arc::new(Field::new(Dataset::PLACE_COLUMN, DataType::Int64, true));
        let schema = Arc::new(Schema::new(terms.table.arrow().fields().iter().cloned().chain([place]).collect_vec()));
        let keep = Arc::new(move |terms: &Terms, rows: RecordBatch| {
            let mut columns = rows.columns().to_vec();
            columns.resize_with(schema.fields().len(), || new_null_array(&DataType::Int64, rows.num_rows()));
            let kept = suspects(terms, &rows, &terms.identities(&rows)?)?;
            detach(&filter_record_batch(&RecordBatch::try_new(schema.clone(), columns)?, &kept.into())?)
        });
        let mut staged = Spool::new(&drift.resources);
        for plans in sides {
            let mut batches = reader.each(plans, keep.clone());
            while let Some(batch) = batches.try_next().await? {
                staged.push(batch)?;
            }
        }
        blocking(|| {
            let keys = |rows: &Rows| {
                let identities = gathered(rows, &|batch| terms.identities(batch))?.into_iter().map(|hash| hash as i64);
                Keys::new(&[Arc::new(Int64Array::from_iter_values(identities)) as ArrayRef])
            };
            for slice in staged.into_slices(drift.resources.step_memory(), &keys)? {
                drift.pair(terms, &slice.load()?)?;
            }
            Ok(drift)
        })
    }

    /// First strikes off equal rows, and then pairs what is left by identity.
    fn pair(&mut self, terms: &Terms, rows: &Rows) -> Result<()> {
        if rows.len == 0 {
            return Ok(());
        }
        let (identities, contents) =
            (gathered(rows, &|batch| terms.identities(batch))?, gathered(rows, &|batch| terms.contents(batch))?);
        let numbers: Vec<_> = terms.inexact.iter().map(|(at, _)| doubles(&rows.column(*at)?)).try_collect()?;
        let exact = |row: u32| (identities[row as usize], contents[row as usize]);
        let by_value = |a: u32, b: u32| {
            let orders = numbers.iter().map(|column| match (number(column, a), number(column, b)) {
                (Some(a), Some(b)) => a.total_cmp(&b),
                (a, b) => a.is_some().cmp(&b.is_some()),
            });
            orders.fold(exact(a).cmp(&exact(b)), Ordering::then)
        };
        let is_equal = |a: u32, b: u32| {
            let mut columns = numbers.iter().zip(&terms.inexact);
            exact(a) == exact(b)
                && columns.all(|(column, (_, by))| by.allows(number(column, a), number(column, b), 0.0))
        };
        let places = rows.column(terms.table.columns.len())?;
        let mut order = (0..rows.len as u32).map(|row| (exact(row), row)).collect_vec();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| by_value(a.1, b.1)).then(a.1.cmp(&b.1)));
        let (query, stored) = order.into_iter().map(|(_, row)| row).partition(|row| places.is_null(*row as usize));
        let (_, left) = merge([query, stored], &|a, b| if is_equal(a, b) { Ordering::Equal } else { by_value(a, b) });
        let ([new, old], [missing, extra]) = merge(left, &|a, b| exact(a).0.cmp(&exact(b).0));
        for (spool, mut numbers) in [(&mut self.missing, missing), (&mut self.extra, extra)] {
            numbers.sort_unstable();
            numbers.chunks(BATCH_ROWS).try_for_each(|some| spool.push(detach(&rows.take(some)?)?))?;
        }
        let (new, old): (Vec<_>, Vec<_>) = new.into_iter().zip(old).sorted_unstable().unzip();
        for (new, old) in new.chunks(BATCH_ROWS).zip(old.chunks(BATCH_ROWS)) {
            let pair = [rows.take(new)?, rows.take(old)?];
            let any = |rounding: bool| {
                let columns = differences(terms, &pair, rounding)?.into_iter();
                Ok::<_, crate::Error>(columns.fold(BooleanBuffer::new_unset(new.len()), |any, (_, more)| &any | &more))
            };
            let real = any(true)?;
            self.at_boundary += (any(false)?.count_set_bits() - real.count_set_bits()) as u64;
            self.add_changed(&pair, &BooleanArray::new(real, None))?;
        }
        Ok(())
    }

    pub fn add_changed(&mut self, pair: &[RecordBatch; 2], which: &BooleanArray) -> Result<()> {
        let mut sides = self.changed.iter_mut().zip(pair);
        sides.try_for_each(|(spool, rows)| spool.push(detach(&filter_record_batch(rows, which)?)?))
    }

    pub fn pairs(&self) -> impl Iterator<Item = Result<[RecordBatch; 2]>> {
        (0..self.changed[0].len()).map(|at| Ok([self.changed[0].get(at)?, self.changed[1].get(at)?]))
    }
}

/// For each compared column, the pairs that differ in it. With `rounding`, one step of a rounded aggregate is allowed.
pub fn differences(
    terms: &Terms,
    [new, old]: &[RecordBatch; 2],
    rounding: bool,
) -> Result<Vec<(usize, BooleanBuffer)>> {
    let mut columns = Vec::new();
    for &at in &terms.exact {
        columns.push((at, !equal(new.column(at), old.column(at))?.values()));
    }
    for &(at, by) in &terms.inexact {
        let (a, b, slack) = (doubles(new.column(at))?, doubles(old.column(at))?, if rounding { by.step } else { 0.0 });
        columns.push((at, a.iter().zip(&b).map(|(a, b)| !by.allows(a, b, slack)).collect()));
    }
    columns.sort_by_key(|(at, _)| *at);
    Ok(columns)
}

fn number(column: &Float64Array, row: u32) -> Option<f64> {
    column.is_valid(row as usize).then(|| column.value(row as usize))
}

fn gathered(rows: &Rows, hashes: &dyn Fn(&RecordBatch) -> Result<Vec<u64>>) -> Result<Vec<u64>> {
    rows.batches.iter().map(hashes).flatten_ok().collect()
}

/// Walks two sorted lists, and gives each one's rows that have a partner, in step, and those that have none.
fn merge(sides: [Vec<u32>; 2], order: &dyn Fn(u32, u32) -> Ordering) -> ([Vec<u32>; 2], [Vec<u32>; 2]) {
    let ([left, right], mut paired, mut alone) = (sides, [Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for found in left.into_iter().merge_join_by(right, |a, b| order(*a, *b)) {
        let lists = if found.is_both() { &mut paired } else { &mut alone };
        let (a, b) = found.left_and_right();
        lists[0].extend(a);
        lists[1].extend(b);
    }
    (paired, alone)
}
