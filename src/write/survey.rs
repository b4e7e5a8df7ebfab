//! What replacing stored rows by key would do, judged from keys alone.
//!
//! Often that is all an upsert needs to know, so its rows can go straight to the writer without being staged.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::matches::Matches;
use super::{Key, KeySet, Keys, Rows, Spool, Stored, compute};
use crate::Result;
use incx_storage::format::RowCounts;

/// What an upsert does, besides writing rows.
#[derive(Default)]
pub struct Changes {
    /// The stored rows that leave, by file.
    pub hidden: HashMap<String, RoaringBitmap>,
    pub counts: RowCounts,
    /// Whether some key of the batch comes twice.
    pub repeated_key: bool,
    /// Whether some key of the batch is wholly NULL.
    pub null_key: bool,
    /// Whether some row of the batch was merged into several stored rows.
    pub shared_key: bool,
}

impl Changes {
    pub fn note_keys(&mut self, set: &KeySet) {
        self.repeated_key |= set.distinct < set.keys.len;
        self.null_key |= set.keys.first_null().is_some();
    }

    pub fn hide(&mut self, found: &Matches, positions: RoaringBitmap) {
        if !positions.is_empty() {
            *self.hidden.entry(found.file.path()).or_default() |= positions;
        }
    }

    /// Sets each key's stored rows beside its batch rows, in order. Stored rows that are left over are deleted.
    pub fn pair_off(&mut self, matches: &mut [Matches], set: &KeySet) {
        if matches.is_empty() {
            return;
        }
        let next = if set.distinct < set.keys.len { set.successors() } else { Vec::new() };
        let mut unpaired: Vec<u32> = (0..set.keys.len as u32).collect();
        for found in matches {
            let (mut paired, mut left_over) = (0, RoaringBitmap::new());
            for at in 0..found.rows.len() {
                let (position, leader) = (found.positions[at], found.rows[at] as usize);
                match unpaired[leader] {
                    u32::MAX => drop(left_over.insert(position)),
                    row => {
                        unpaired[leader] = next.get(row as usize).copied().unwrap_or(u32::MAX);
                        (found.positions[paired], found.rows[paired]) = (position, row);
                        paired += 1;
                    }
                }
            }
            found.positions.truncate(paired);
            found.rows.truncate(paired);
            self.counts.deleted += left_over.len();
            self.hide(found, left_over);
        }
    }
}

/// Gathers a batch's key columns, to find the stored rows that the batch replaces.
pub struct Survey {
    table: Stored,
    key: Key,
    columns: Vec<usize>,
    keys: Spool,
}

impl Survey {
    pub fn new(table: &Stored, key: &Key) -> Self {
        Self { keys: Spool::new(&table.resources), columns: key.columns(), table: table.clone(), key: key.clone() }
    }

    /// Takes rows that have the table's columns.
    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        self.push_keys(rows.project(&self.columns)?)
    }

    /// Takes rows that have just the key's columns.
    pub fn push_keys(&mut self, keys: RecordBatch) -> Result<()> {
        self.keys.push(keys)
    }

    /// The effect of a `delete+insert` that writes every row.
    pub async fn finish(self) -> Result<Changes> {
        let Self { table, key, keys, .. } = self;
        let mut changes = Changes::default();
        changes.counts.inserted = keys.rows as u64;
        let (max_bytes, slicer) = (table.resources.step_memory() / 4, key.clone());
        for slice in compute(move || keys.into_slices(max_bytes, &|rows| keys_of(&slicer, rows))).await? {
            let own = key.clone();
            let set = Arc::new(compute(move || Ok(KeySet::new(keys_of(&own, &slice.load()?)?))).await?);
            let mut matches = table.locate(&table.dataset, &key, &set).await?;
            changes.note_keys(&set);
            changes.pair_off(&mut matches, &set);
            let replaced =
                move || matches.into_par_iter().map(|found| Ok((found.bitmap()?, found))).collect::<Result<Vec<_>>>();
            for (positions, found) in compute(replaced).await? {
                changes.counts.updated += positions.len();
                changes.hide(&found, positions);
            }
        }
        changes.counts.inserted -= changes.counts.updated;
        Ok(changes)
    }
}

fn keys_of(key: &Key, rows: &Rows) -> Result<Keys> {
    key.join(&rows.batches.iter().map(|batch| key.parts_of_projected(batch)).collect::<Result<Vec<_>>>()?)
}
