//! `apply_changes`: each key ends as its latest change leaves it, in whatever order and batches the changes come.
//!
//! A stored row has its own sequence, and a delete leaves a tombstone with its. A change that is not later than both
//! is ignored, so a batch can be repeated.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, Rows as Encoded, SortField};
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::matches::{Matches, Pairs};
use super::{BATCH_ROWS, Changes, Conform, Key, KeySet, Rows, Spool, Stored, TableWriter, compute, equal};
use crate::scan::Formula;
use crate::{Error, Result};

/// A key and a sequence, over some table's columns.
#[derive(Clone)]
pub struct Sequenced {
    pub key: Key,
    pub sequence: Key,
}

pub struct ChangeFeed {
    pub rows: (Stored, Sequenced),
    pub tombstones: (Stored, Sequenced),
    /// From the table's columns to the tombstones'.
    pub to_tombstone: Conform,
    pub is_delete: Option<Formula>,
    /// The columns in which two copies of one change are equal.
    pub compared: Vec<usize>,
}

/// Some keys' changes.
struct Slice {
    rows: Rows,
    set: Arc<KeySet>,
    order: RowConverter,
    sequences: Encoded,
    is_delete: BooleanBuffer,
    /// By a key's first row, its latest, for as long as nothing stored is known to be as late.
    latest: Vec<Option<u32>>,
}

impl ChangeFeed {
    pub async fn run(&self, batch: Spool, rows: &mut TableWriter, tombstones: &mut TableWriter) -> Result<Changes> {
        let (key, max_bytes) = (self.rows.1.key.clone(), self.rows.0.resources.step_memory());
        let mut changes = Changes::default();
        for slice in compute(move || batch.into_slices(max_bytes, &|rows| key.of_rows(rows))).await? {
            let loaded = slice.load()?;
            if loaded.len == 0 {
                continue;
            }
            let mut slice = self.slice(loaded)?;
            let (stored, buried) = futures::try_join!(locate(&self.rows, &slice), locate(&self.tombstones, &slice))?;
            let (latest, mut stale) = (slice.latest.clone(), Vec::new());
            for found in &buried {
                let ties = slice.outdated(found, &self.tombstones, &mut stale).await?;
                self.refuse(&slice, ties.rows.into_iter().find(|&row| !slice.is_delete.value(row as usize)))?;
            }
            for found in &stored {
                let ties = slice.outdated(found, &self.rows, &mut stale).await?;
                self.refuse(&slice, self.differing_from_stored(&slice, &ties).await?)?;
            }
            stale.into_iter().for_each(|leader| slice.latest[leader as usize] = None);
            changes.counts.unchanged +=
                (latest.iter().flatten().count() - slice.latest.iter().flatten().count()) as u64;
            slice.hide(&stored, &mut changes);
            self.write(&slice, rows, tombstones).await?;
        }
        Ok(changes)
    }

    /// Finds each key's latest change.
    fn slice(&self, rows: Rows) -> Result<Slice> {
        let Sequenced { key, sequence } = &self.rows.1;
        let set = KeySet::new(key.of_rows(&rows)?);
        if set.keys.first_null().is_some() {
            return Err(Error::data("a change has a NULL `unique_key`")
                .with_hint("take a delete's key from its old row, or filter it out"));
        }
        let order =
            RowConverter::new(sequence.parts.iter().map(|part| SortField::new(part.data_type.clone())).collect())?;
        let (mut sequences, mut is_delete) = (order.empty_rows(rows.len, 0), Vec::with_capacity(rows.len));
        for batch in &rows.batches {
            let parts = sequence.of(batch)?;
            if let Some(row) = parts.iter().find_map(|part| part.logical_nulls()?.iter().position(|is_valid| !is_valid))
            {
                let message =
                    format!("a change to the key {} has a NULL `sequence_by`", key.show(&batch.slice(row, 1))?);
                return Err(Error::data(message).with_hint("give it one with coalesce(), or filter it out"));
            }
            order.append(&mut sequences, &parts)?;
            match &self.is_delete {
                Some(condition) => {
                    is_delete.extend(condition.evaluate(batch)?.as_boolean().iter().map(|is| is == Some(true)))
                }
                None => is_delete.resize(is_delete.len() + batch.num_rows(), false),
            }
        }
        let mut latest = set.leaders.iter().zip(0..).map(|(&leader, row)| (leader == row).then_some(row)).collect_vec();
        let mut shared = set
            .leaders
            .iter()
            .zip(0_u32..)
            .filter(|(leader, row)| *leader != row)
            .flat_map(|(&leader, row)| [leader, row])
            .collect_vec();
        let place = |row: &u32| (set.leaders[*row as usize], sequences.row(*row as usize));
        shared.sort_unstable_by_key(|row| (place(row), *row));
        shared.dedup();
        shared.iter().for_each(|&row| latest[set.leaders[row as usize] as usize] = Some(row));
        let ties = shared.iter().copied().tuple_windows().filter(|(a, b)| place(a) == place(b)).collect_vec();
        let slice = Slice { rows, set: Arc::new(set), order, sequences, is_delete: is_delete.into(), latest };
        ties.chunks(BATCH_ROWS).try_for_each(|ties| self.refuse(&slice, self.differing(&slice, ties)?))?;
        Ok(slice)
    }

    /// A row that is not a copy of the one that it ties with. Deletes are alike whatever else they hold.
    fn differing(&self, Slice { rows, is_delete, .. }: &Slice, ties: &[(u32, u32)]) -> Result<Option<u32>> {
        let (first, second): (Vec<_>, Vec<_>) = ties.iter().copied().unzip();
        let same =
            all_equal(&rows.gather(&self.compared, &first)?, &rows.gather(&self.compared, &second)?, ties.len())?;
        let differs = |(at, (a, b)): &(usize, &(u32, u32))| match [a, b].map(|row| is_delete.value(*row as usize)) {
            [false, false] => !same.value(*at),
            [a, b] => a != b,
        };
        Ok(ties.iter().enumerate().find(differs).map(|(_, (row, _))| *row))
    }

    /// The same for stored rows. A file is not asked for a column that was added after it.
    async fn differing_from_stored(&self, slice: &Slice, ties: &Matches) -> Result<Option<u32>> {
        let deletes = ties.rows.iter().find(|&&row| slice.is_delete.value(row as usize));
        if ties.rows.is_empty() || deletes.is_some() {
            return Ok(deletes.copied());
        }
        let Stored { snapshot, dataset, .. } = &self.rows.0;
        let is_held = |&at: &usize| {
            let (table, file) = (snapshot.state.schema(), ties.file.stored());
            table.zip(file).is_some_and(|(table, file)| file.stats.contains_key(&table.columns[at].id))
        };
        let compared = self.compared.iter().copied().filter(is_held).collect_vec();
        let mut pairs = ties.read(Arc::new(dataset.schema.project(&compared)?), &slice.rows, &compared).await?;
        while let Some(Pairs { first, len, stored, new }) = pairs.try_next().await? {
            if let Some(at) = all_equal(&stored, &new, len)?.iter().position(|is_same| !is_same) {
                return Ok(Some(ties.rows[first + at]));
            }
        }
        Ok(None)
    }

    fn refuse(&self, slice: &Slice, conflicting: Option<u32>) -> Result<()> {
        let Some(row) = conflicting else { return Ok(()) };
        let (Sequenced { key, sequence }, row) = (&self.rows.1, slice.rows.take(&[row])?);
        Err(Error::data(format!(
            "two different changes have the key {} and the sequence {}",
            key.show(&row)?,
            sequence.show(&row)?
        ))
        .with_hint("add what tells them apart to `sequence_by`; if the model's SQL has changed, use `--full-refresh`"))
    }

    async fn write(&self, slice: &Slice, rows: &mut TableWriter, tombstones: &mut TableWriter) -> Result<()> {
        let (mut is_applied, mut start) = (vec![false; slice.rows.len], 0);
        slice.latest.iter().flatten().for_each(|&row| is_applied[row as usize] = true);
        let is_applied = BooleanBuffer::from(is_applied);
        for batch in &slice.rows.batches {
            let [applied, deletes] = [&is_applied, &slice.is_delete].map(|flags| flags.slice(start, batch.num_rows()));
            let picked = |rows: &RecordBatch, flags| filter_record_batch(rows, &BooleanArray::new(flags, None));
            rows.write(picked(batch, &applied & &!&deletes)?).await?;
            tombstones.write(picked(&self.to_tombstone.apply(batch)?, &applied & &deletes)?).await?;
            start += batch.num_rows();
        }
        Ok(())
    }
}

async fn locate((table, by): &(Stored, Sequenced), slice: &Slice) -> Result<Vec<Matches>> {
    table.locate(&table.dataset, &by.key, &slice.set).await
}

impl Slice {
    /// Adds to `stale` the keys whose stored sequence is not earlier than their latest change. Gives the stored rows
    /// that tie, each with that change.
    async fn outdated(
        &self,
        found: &Matches,
        (table, by): &(Stored, Sequenced),
        stale: &mut Vec<u32>,
    ) -> Result<Matches> {
        let schema = Arc::new(table.dataset.schema.project(&by.sequence.columns())?);
        let (mut pairs, mut ties) =
            (found.read(schema.clone(), &self.rows, &[]).await?, Matches::none(found.file.clone()));
        while let Some(Pairs { first, stored, .. }) = pairs.try_next().await? {
            let stored = self
                .order
                .convert_columns(&by.sequence.parts_of_projected(&RecordBatch::try_new(schema.clone(), stored)?)?)?;
            for (at, stored) in (first..).zip(&stored) {
                let Some(row) = self.latest[found.rows[at] as usize] else { continue };
                match stored.cmp(&self.sequences.row(row as usize)) {
                    Ordering::Less => continue,
                    Ordering::Equal => ties.push(found.positions[at], row),
                    Ordering::Greater => {}
                }
                stale.push(found.rows[at]);
            }
        }
        Ok(ties)
    }

    /// Hides the stored rows of the keys that change, and counts what happens to each key.
    fn hide(&self, stored: &[Matches], changes: &mut Changes) {
        let mut is_new =
            self.latest.iter().map(|row| row.is_some_and(|row| !self.is_delete.value(row as usize))).collect_vec();
        for found in stored {
            let mut hidden = RoaringBitmap::new();
            for (position, leader) in found.pairs().filter(|(_, leader)| self.latest[*leader as usize].is_some()) {
                hidden.insert(position);
                match std::mem::take(&mut is_new[leader as usize]) {
                    true => changes.counts.updated += 1,
                    false => changes.counts.deleted += 1,
                }
            }
            changes.hide(found, hidden);
        }
        changes.counts.inserted += is_new.into_iter().filter(|is_new| *is_new).count() as u64;
    }
}

fn all_equal(a: &[ArrayRef], b: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    a.iter().zip(b).try_fold(BooleanBuffer::new_set(rows), |same, (a, b)| Ok(&same & equal(a, b)?.values()))
}
