//! Stored rows, each paired with the new row that is to replace it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::Rows;
use crate::scan::ScanFile;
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
