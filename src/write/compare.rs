//! Sets batch rows beside the stored rows that they replace, to see which differ and to fill in kept columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use itertools::Itertools;

use super::locate::Matches;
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
    schema: SchemaRef,
    compared: Vec<usize>,
    /// Columns whose stored value outlives an update.
    kept: Vec<usize>,
    /// For each compared timestamp column without NULLs, its earliest value in the batch.
    earliest: Vec<(usize, Bound)>,
}

/// What became of one file's matches.
pub struct Compared {
    /// For each match, whether the stored row must be replaced.
    pub changed: Vec<bool>,
    /// When columns are kept, the rows that replace them.
    pub merged: Vec<RecordBatch>,
}

impl Comparison {
    pub fn new(batch: Arc<Rows>, schema: SchemaRef, compared: Vec<usize>, kept: Vec<usize>) -> Self {
        let earliest = |&column: &usize| {
            let minima = batch.batches.iter().map(|rows| {
                let times = Some(rows.column(column)).filter(|times| Kind::of(times.data_type()) > Some(Kind::Date))?;
                arrow::compute::min(&counts(times).ok()?).filter(|_| times.null_count() == 0)
            });
            Some((column, Bound::Int(minima.min()??)))
        };
        Self { earliest: compared.iter().filter_map(earliest).collect(), batch, schema, compared, kept }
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
        let read = compared.iter().chain(&self.kept).copied().collect_vec();
        if read.is_empty() {
            return Ok(Compared { changed: vec![!look_for_equal; matches.rows.len()], merged: Vec::new() });
        }
        let from_batch = match self.kept.is_empty() {
            true => compared.to_vec(),
            false => (0..self.schema.fields().len()).filter(|column| !self.kept.contains(column)).collect(),
        };
        let parquet = matches.file.open(false).await?;
        let mut stored = parquet.read(Arc::new(self.schema.project(&read)?), &matches.bitmap()?)?;
        let mut result = Compared { changed: Vec::with_capacity(matches.rows.len()), merged: Vec::new() };
        while let Some(old) = stored.try_next().await? {
            let rows = &matches.rows[result.changed.len()..][..old.num_rows()];
            let mut columns: Vec<Option<ArrayRef>> = vec![None; self.schema.fields().len()];
            for (&column, values) in from_batch.iter().zip(self.batch.gather(&from_batch, rows)?) {
                columns[column] = Some(values);
            }
            let mut same = BooleanBuffer::collect_bool(rows.len(), |_| look_for_equal);
            for (&column, old) in read.iter().zip(old.columns()) {
                match &columns[column] {
                    Some(new) => same = &same & equal(old, new)?.values(),
                    None => columns[column] = Some(old.clone()),
                }
            }
            let changed = !&same;
            result.changed.extend(&changed);
            if !self.kept.is_empty() {
                let merged = RecordBatch::try_new(self.schema.clone(), columns.into_iter().flatten().collect())?;
                result.merged.push(detach(&filter_record_batch(&merged, &BooleanArray::new(changed, None))?)?);
            }
        }
        Ok(result)
    }
}
