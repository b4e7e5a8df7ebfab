//! Sets batch rows beside the stored rows that they replace, to see which differ and to fill in kept columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{SortOptions, filter_record_batch};
use futures::TryStreamExt;

use super::Update;
use super::matches::{Matches, Pairs};
use super::rows::{Rows, detach};
use crate::Result;
use crate::scan::ScanFile;
use incx_storage::format::Bound;
use incx_storage::time::{Kind, counts};

/// Row by row, whether two arrays hold the same value. NULL equals NULL, and floats go by their bits.
pub fn equal(a: &ArrayRef, b: &ArrayRef) -> Result<BooleanArray> {
    if !a.data_type().is_nested() {
        return Ok(not_distinct(a, b)?);
    }
    let order = make_comparator(a, b, SortOptions::default())?;
    Ok(BooleanArray::new(BooleanBuffer::collect_bool(a.len(), |row| order(row, row).is_eq()), None))
}

pub struct Comparison {
    batch: Arc<Rows>,
    update: Update,
    /// The columns in which a batch row may differ from its match: those that the update gives, but for the key's.
    compared: Vec<usize>,
    /// For each compared timestamp column without NULLs, its earliest value in the batch.
    earliest: Vec<(usize, Bound)>,
}

/// The result of comparing one file's matches.
pub struct Compared {
    /// For each match, whether the stored row must be replaced.
    pub changed: Vec<bool>,
    /// The updated rows to write, if the update keeps columns. Otherwise the batch's own rows are written.
    pub merged: Vec<RecordBatch>,
}

impl Comparison {
    pub fn new(batch: Arc<Rows>, update: Update, compared: Vec<usize>) -> Self {
        let earliest = |&column: &usize| {
            let minima = batch.batches.iter().map(|rows| {
                let times = Some(rows.column(column)).filter(|times| Kind::of(times.data_type()) > Some(Kind::Date))?;
                arrow::compute::min(&counts(times).ok()?).filter(|_| times.null_count() == 0)
            });
            Some((column, Bound::Int(minima.min()??)))
        };
        Self { earliest: compared.iter().filter_map(earliest).collect(), batch, update, compared }
    }

    /// Whether statistics show every row to differ, as they do when a column records the time of the run.
    pub fn all_differ(&self, file: &ScanFile) -> bool {
        self.earliest
            .iter()
            .any(|(column, earliest)| file.stats[*column].max.as_ref().is_some_and(|max| max < earliest))
    }

    /// Without `look_for_equal`, every match counts as changed.
    pub async fn run(&self, matches: &Matches, look_for_equal: bool) -> Result<Compared> {
        let compared = if look_for_equal { &self.compared[..] } else { &[] };
        let Update { schema, kept, given } = &self.update;
        let read = [&kept[..], compared].concat();
        if read.is_empty() {
            return Ok(Compared { changed: vec![!look_for_equal; matches.rows.len()], merged: Vec::new() });
        }
        let from_batch = if kept.is_empty() { compared } else { &given[..] };
        let mut pairs = matches.read(Arc::new(schema.project(&read)?), &self.batch, from_batch).await?;
        let mut result = Compared { changed: Vec::with_capacity(matches.rows.len()), merged: Vec::new() };
        while let Some(Pairs { len, stored, new, .. }) = pairs.try_next().await? {
            let (kept_values, compared_values) = stored.split_at(kept.len());
            let mut same = BooleanBuffer::collect_bool(len, |_| look_for_equal);
            for (column, old) in compared.iter().zip(compared_values) {
                same = &same & equal(old, &new[from_batch.partition_point(|other| other < column)])?.values();
            }
            let changed = !&same;
            result.changed.extend(&changed);
            if !kept.is_empty() {
                let merged = self.update.join(kept_values, &new)?;
                result.merged.push(detach(&filter_record_batch(&merged, &BooleanArray::new(changed, None))?)?);
            }
        }
        Ok(result)
    }
}
