//! Updates stored rows while keeping some of their columns, for a merge, an `update` and a repair alike.
//!
//! No file is changed. The stored row is hidden, and a row of its kept columns and the new values is written. Kept
//! columns are read last, and only for the rows that are updated.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::matches::Matches;
use super::{Rows, TableWriter};
use crate::Result;
use crate::scan::Dataset;

/// Which of a table's columns an update takes from the stored row, and which from the new one.
pub struct Update {
    pub(super) schema: SchemaRef,
    /// The columns whose stored value outlives the update, in the table's order.
    pub(super) kept: Vec<usize>,
    /// The other columns, in the table's order.
    pub(super) given: Vec<usize>,
}

impl Update {
    pub fn keeping(kept: &[usize], schema: SchemaRef) -> Self {
        let (kept, given) = (0..schema.fields().len()).partition(|column| kept.contains(column));
        Self { schema, kept, given }
    }

    /// Updated rows, from the kept columns of stored rows and the given columns of new ones.
    pub(super) fn join(&self, kept: &[ArrayRef], given: &[ArrayRef]) -> Result<RecordBatch> {
        let columns = self.kept.iter().zip(kept).merge_by(self.given.iter().zip(given), |a, b| a.0 < b.0);
        Ok(RecordBatch::try_new(self.schema.clone(), columns.map(|(_, values)| values.clone()).collect())?)
    }

    /// Updated rows, from stored and new rows that are both in memory and start with the table's columns.
    pub fn apply(&self, stored: &RecordBatch, new: &RecordBatch) -> Result<RecordBatch> {
        self.join(stored.project(&self.kept)?.columns(), new.project(&self.given)?.columns())
    }

    /// Writes the rows of `table` that are at `places`, each updated by its row of `new`, in their stored order.
    pub async fn write(&self, table: &Dataset, places: &[i64], new: &Rows, writer: &mut TableWriter) -> Result<()> {
        let order = (0..places.len() as u32).sorted_unstable_by_key(|&row| places[row as usize]).collect_vec();
        let place_of = |row: u32| Dataset::split_place(places[row as usize]);
        let kept = Arc::new(self.schema.project(&self.kept)?);
        for rows in order.chunk_by(|a, b| place_of(*a).0 == place_of(*b).0).collect_vec() {
            let mut matches = Matches::none(table.files[place_of(rows[0]).0].clone());
            rows.iter().for_each(|&row| matches.push(place_of(row).1, row));
            let pairs = matches.read(kept.clone(), new, &self.given).await?;
            writer.write_all(pairs.map(|pairs| pairs.and_then(|pairs| self.join(&pairs.stored, &pairs.new)))).await?;
        }
        Ok(())
    }
}

/// A set of a table's rows, gathered from values of [`Dataset::PLACE_COLUMN`].
pub struct Places {
    /// The positions in each of the table's files.
    positions: Vec<RoaringBitmap>,
}

impl Places {
    pub fn none(table: &Dataset) -> Self {
        Self { positions: vec![RoaringBitmap::new(); table.files.len()] }
    }

    /// Returns whether every one of the places was new to the set.
    pub fn insert(&mut self, places: &[i64]) -> bool {
        let split = places.iter().copied().map(Dataset::split_place);
        split.fold(true, |are_new, (file, position)| are_new & self.positions[file].insert(position))
    }

    pub fn contains_any(&self, places: &[i64]) -> bool {
        places.iter().copied().map(Dataset::split_place).any(|(file, position)| self.positions[file].contains(position))
    }

    pub fn count(&self) -> u64 {
        self.positions.iter().map(RoaringBitmap::len).sum()
    }

    pub fn union(self, other: Self) -> Self {
        Self { positions: self.positions.into_iter().zip(other.positions).map(|(own, more)| own | more).collect() }
    }

    /// The positions by their file's path, which is how a transaction hides rows.
    pub fn by_path(self, table: &Dataset) -> HashMap<String, RoaringBitmap> {
        let files = table.files.iter().zip(self.positions).filter(|(_, positions)| !positions.is_empty());
        files.map(|(file, positions)| (file.path(), positions)).collect()
    }
}
