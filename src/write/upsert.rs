//! `merge` and `delete+insert`: find the stored rows with a batch's keys, hide those that changed, and write the rest.
//!
//! Keys never affect one another, so a batch too large for memory is split by key and each slice is done in turn.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::compare::{Compared, Comparison};
use super::matches::Matches;
use super::rows::{BATCH_ROWS, Rows};
use super::{Changes, Key, KeySet, Predicates, Spool, Stored, TableWriter, Update, compute, in_parallel};

use crate::{Error, Result};
use incx_dbt::project::NullKeys;
use incx_storage::format::DataFile;
use incx_storage::time::WITH_OFFSET;

/// Comparing a row decodes its whole page. That is worth it up to this many rows a match, and a fixed allowance.
const ROWS_DECODED_PER_MATCH: u64 = 64;
const ROWS_DECODED_FREELY: u64 = 1 << 20;
const PAGE_ROWS: u32 = 2 * BATCH_ROWS as u32;

#[derive(Clone, Debug)]
pub enum Rule {
    /// All stored rows with a key give way to all batch rows with it.
    DeleteInsert,
    /// Each stored row takes the values of the one batch row with its key, but for the `kept` columns.
    Merge { kept: Vec<usize> },
}

pub struct Upsert {
    pub table: Stored,
    pub key: Key,
    pub rule: Rule,
    pub null_keys: NullKeys,
    pub predicates: Option<Predicates>,
}

/// A batch, and the stored rows that have its keys.
struct Located {
    batch: Arc<Rows>,
    set: Arc<KeySet>,
    matches: Vec<Matches>,
}

impl Upsert {
    pub async fn run(&self, batch: Spool, writer: &mut TableWriter) -> Result<Changes> {
        let (key, max_bytes) = (self.key.clone(), self.table.resources.step_memory());
        let mut changes = Changes::default();
        for slice in compute(move || batch.into_slices(max_bytes, &|rows| key.of_rows(rows))).await? {
            self.apply(self.locate(&slice).await?, writer, &mut changes).await?;
        }
        Ok(changes)
    }

    /// Marks the files that the upsert wrote if each of their keys now has just one row, which spares `unique` tests a
    /// search.
    pub fn certify(&self, files: Vec<DataFile>, changes: &Changes) -> Vec<DataFile> {
        let is_proven = self.predicates.is_none() && !changes.repeated_key && !changes.shared_key;
        let distinct = self.table.snapshot.state.schema().filter(|_| is_proven).and_then(|table| self.key.field(table));
        files.into_iter().map(|file| DataFile { distinct, ..file }).collect()
    }

    async fn locate(&self, batch: &Spool) -> Result<Located> {
        let batch = Arc::new(batch.load()?);
        let (key, rows) = (self.key.clone(), batch.clone());
        let set = Arc::new(compute(move || Ok(KeySet::new(key.of_rows(&rows)?))).await?);
        let files = match &self.predicates {
            Some(predicates) => self.table.dataset.pruned(&predicates.pruner),
            None => self.table.dataset.clone(),
        };
        let mut matches = self.table.locate(&files, &self.key, &set).await?;
        let null = set.keys.first_null();
        if let Some(null) = null.filter(|_| self.null_keys == NullKeys::Insert) {
            for found in &mut matches {
                (found.positions, found.rows) = found.pairs().filter(|(_, row)| *row != null).unzip();
            }
        }
        if matches!(self.rule, Rule::Merge { .. }) && set.distinct < batch.len {
            let next = set.successors();
            // Without predicates to choose among them, two rows are enough to show the fault.
            let most = if self.predicates.is_some() { usize::MAX } else { 2 };
            for found in &mut matches {
                let members = |leader| {
                    std::iter::successors(Some(leader), |&row| Some(next[row as usize]).filter(|&row| row != u32::MAX))
                };
                let each = |(position, leader)| members(leader).take(most).map(move |row| (position, row));
                (found.positions, found.rows) = found.pairs().flat_map(each).unzip();
            }
        }
        if let Some(predicates) = &self.predicates {
            let filters = matches.into_iter().map(|found| {
                let (predicates, batch) = (predicates.clone(), batch.clone());
                async move { predicates.filter(found, &batch).await }.boxed()
            });
            matches = in_parallel(filters.collect(), self.table.resources.cores).try_collect().await?;
        }
        matches.retain(|found| !found.rows.is_empty());
        let located = Located { batch, set, matches };
        self.refuse_ambiguity(&located, null)?;
        Ok(located)
    }

    fn refuse_ambiguity(&self, Located { batch, set, matches }: &Located, null: Option<u32>) -> Result<()> {
        let is_null = |row: &u32| Some(set.leaders[*row as usize]) == null;
        let is_refused = self.null_keys == NullKeys::Refuse && null.is_some();
        if is_refused && matches.iter().flat_map(|found| &found.rows).any(is_null) {
            return Err(Error::data("both the new rows and the table have a row whose `unique_key` is NULL").with_hint(
                "filter such rows out, or set null_keys='match' to replace the stored ones or null_keys='insert' to add to them",
            ));
        }
        if set.distinct == batch.len {
            return Ok(());
        }
        let repeats = matches.iter().flat_map(|found| found.pairs().tuple_windows().filter(|(a, b)| a.0 == b.0));
        let repeated: Vec<_> = repeats.map(|((_, row), _)| set.leaders[row as usize]).unique().take(6).collect();
        if repeated.is_empty() {
            return Ok(());
        }
        let shown: Vec<_> = repeated.iter().take(5).map(|&row| self.key.show(&batch.take(&[row])?)).try_collect()?;
        let more = if repeated.len() > shown.len() { " and more" } else { "" };
        Err(Error::data(format!("merge found duplicate new rows for a stored row, with key {}{more}", shown.join(", ")))
            .with_hint("keep one row for each key, for example with `qualify row_number() over (partition by ... order by ...) = 1`"))
    }

    async fn apply(&self, located: Located, writer: &mut TableWriter, changes: &mut Changes) -> Result<()> {
        let Located { batch, set, mut matches } = located;
        changes.note_keys(&set);
        let kept = match &self.rule {
            Rule::Merge { kept } => kept.iter().copied().filter(|&column| !self.is_key(column)).collect(),
            Rule::DeleteInsert => {
                changes.pair_off(&mut matches, &set);
                Vec::new()
            }
        };
        drop(set);
        // How many times each batch row is written as it is.
        let mut copies = vec![1_u32; batch.len];
        for &row in matches.iter().flat_map(|found| &found.rows) {
            changes.shared_key |= std::mem::take(&mut copies[row as usize]) == 0;
        }
        changes.counts.inserted += copies.iter().map(|&count| u64::from(count)).sum::<u64>();

        let written_whole = kept.is_empty();
        let mut outcomes = in_parallel(self.comparisons(&batch, matches, kept), self.table.resources.cores + 1);
        while let Some((found, compared)) = outcomes.try_next().await? {
            let changed =
                || found.pairs().zip(&compared.changed).filter(|(_, changed)| **changed).map(|(pair, _)| pair);
            let hidden = RoaringBitmap::from_sorted_iter(changed().map(|(position, _)| position));
            let hidden = hidden.map_err(|error| Error::internal(error.to_string()))?;
            changes.counts.updated += hidden.len();
            changes.counts.unchanged += found.rows.len() as u64 - hidden.len();
            changes.hide(&found, hidden);
            changed().filter(|_| written_whole).for_each(|(_, row)| copies[row as usize] += 1);
            for rows in compared.merged {
                writer.write(rows).await?;
            }
        }
        write_copies(&batch, &copies, writer).await
    }

    /// Whether a match shows that a column's values are equal. It does not for floats, whose zero has two signs.
    fn is_key(&self, column: usize) -> bool {
        // Zeros of two signs are one key, and so are timestamps of one instant.
        let is_exact = |kind: &DataType| !kind.is_floating() && *kind != WITH_OFFSET;
        self.key.parts.iter().any(|part| part.plain == Some(column) && is_exact(&part.data_type))
    }

    fn comparisons(
        &self,
        batch: &Arc<Rows>,
        matches: Vec<Matches>,
        kept: Vec<usize>,
    ) -> Vec<BoxFuture<'static, Result<(Matches, Compared)>>> {
        if matches.is_empty() {
            return Vec::new();
        }
        let update = Update::keeping(&kept, self.table.dataset.schema.clone());
        let compared = update.given.iter().copied().filter(|&column| !self.is_key(column)).collect();
        let must_open = !kept.is_empty();
        let comparison = Arc::new(Comparison::new(batch.clone(), update, compared));
        let mut allowance = ROWS_DECODED_FREELY;
        let jobs = matches.into_iter().map(|found| {
            let mut look = self.table.resources.tuning.skip_unchanged && !comparison.all_differ(&found.file);
            if look && !must_open {
                // A few rows scattered over all of history are cheaper to write again than to compare.
                let pages = found.positions.iter().map(|position| position / PAGE_ROWS).dedup().count() as u64;
                let decoded = (pages * u64::from(PAGE_ROWS)).min(found.file.rows);
                let excess = decoded.saturating_sub(found.rows.len() as u64 * ROWS_DECODED_PER_MATCH);
                look = excess <= allowance;
                allowance -= if look { excess } else { 0 };
            }
            let comparison = comparison.clone();
            async move { comparison.run(&found, look).await.map(|compared| (found, compared)) }.boxed()
        });
        jobs.collect()
    }
}

async fn write_copies(batch: &Rows, mut copies: &[u32], writer: &mut TableWriter) -> Result<()> {
    for rows in &batch.batches {
        let counts;
        (counts, copies) = copies.split_at(rows.num_rows());
        for round in 0..counts.iter().copied().max().unwrap_or(0) {
            let wanted = BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > round);
            writer.write(filter_record_batch(rows, &BooleanArray::new(wanted, None))?).await?;
        }
    }
    Ok(())
}
