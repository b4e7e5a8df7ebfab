//! Stored rows, each paired with the new row that is to replace it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::Rows;
use crate::scan::{Formula, Pruner, ScanFile};
use crate::{Error, Result};

/// Live rows of one file, by rising position, each with a row of the batch. A position comes once for each batch row
/// that it matches.
#[derive(Clone)]
pub struct Matches {
    pub file: Arc<ScanFile>,
    pub positions: Vec<u32>,
    pub rows: Vec<u32>,
}

/// The values of consecutive matches: columns of the stored rows, and columns of the batch rows beside them.
pub struct Pairs {
    /// The number of the first match.
    pub first: usize,
    pub len: usize,
    pub stored: Vec<ArrayRef>,
    pub new: Vec<ArrayRef>,
}

impl Matches {
    pub fn none(file: Arc<ScanFile>) -> Self {
        Self { file, positions: Vec::new(), rows: Vec::new() }
    }

    pub fn push(&mut self, position: u32, row: u32) {
        self.positions.push(position);
        self.rows.push(row);
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32)> {
        self.positions.iter().copied().zip(self.rows.iter().copied())
    }

    pub fn bitmap(&self) -> Result<RoaringBitmap> {
        let positions = RoaringBitmap::from_sorted_iter(self.positions.iter().copied().dedup());
        positions.map_err(|error| Error::internal(error.to_string()))
    }

    /// Reads the columns `stored` at the matched positions, and sets the columns `new` of the batch beside them.
    pub async fn read<'a>(
        &'a self,
        stored: SchemaRef,
        batch: &'a Rows,
        new: &'a [usize],
    ) -> Result<BoxStream<'a, Result<Pairs>>> {
        let positions = self.bitmap()?;
        let (has_repeats, mut first) = (positions.len() < self.positions.len() as u64, 0);
        let pair = move |read: Result<RecordBatch>| {
            let (_, mut stored, mut len) = read?.into_parts();
            if has_repeats {
                let repeats = self.positions[first..].chunk_by(|a, b| a == b).take(len);
                let picks = repeats.zip(0_u32..).flat_map(|(same, row)| std::iter::repeat_n(row, same.len()));
                let picks = UInt32Array::from_iter_values(picks);
                (stored, len) = (take_arrays(&stored, &picks, None)?, picks.len());
            }
            let rows = self.rows.get(first..first + len).ok_or_else(|| Error::internal("a file gave too many rows"))?;
            let pairs = Pairs { first, len, stored, new: batch.gather(new, rows)? };
            first += len;
            Ok(pairs)
        };
        Ok(self.file.open(false).await?.read(stored, &positions)?.map(pair).boxed())
    }
}

/// `incremental_predicates`: conditions that a stored row, and the batch row beside it, must meet to match.
#[derive(Clone, Debug)]
pub struct Predicates {
    /// All the predicates as one formula, over the table's columns followed by the batch's.
    pub condition: Formula,
    /// Rules out files by the predicates that read only the table.
    pub pruner: Pruner,
}

impl Predicates {
    /// The matches that meet the condition. A position may come several times, with different batch rows.
    pub async fn filter(&self, matches: Matches, batch: &Rows) -> Result<Matches> {
        let schema = batch.batches[0].schema();
        let width = schema.fields().len();
        let (stored, sent): (Vec<_>, Vec<_>) = self.condition.columns.iter().partition(|&&column| column < width);
        let sent = sent.into_iter().map(|column: usize| column - width).collect_vec();
        let mut pairs = matches.read(Arc::new(schema.project(&stored)?), batch, &sent).await?;
        let mut kept = Matches::none(matches.file.clone());
        while let Some(Pairs { first, len, stored, new }) = pairs.try_next().await? {
            let columns = [stored, new].concat();
            let column = |at: usize| columns[self.condition.columns.partition_point(|&other| other < at)].clone();
            let met = self.condition.evaluate_with(len, &column)?;
            for at in (0..len).filter(|&at| met.is_valid(at) && met.as_boolean().value(at)) {
                kept.push(matches.positions[first + at], matches.rows[first + at]);
            }
        }
        Ok(kept)
    }
}
