//! Finds the stored rows that have any of a set of keys, reading nothing but key columns.
//!
//! Files are ruled out by their key ranges, and then rows by the key index. Neither assumes that a key stays in its
//! date, and every row that is left is checked against its real key.

use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::index_probe::probe;
use super::matches::Matches;
use super::{Key, KeySet, Resources, in_parallel};
use crate::Result;
use crate::scan::{Dataset, ScanFile};
use incx_storage::table::Snapshot;

/// The table that a write is made to.
#[derive(Clone)]
pub struct Stored {
    pub snapshot: Snapshot,
    pub dataset: Dataset,
    pub resources: Arc<Resources>,
}

impl Stored {
    /// Searches `files`, which are some of the table's. A stored row is matched with the first batch row of its key.
    pub async fn locate(&self, files: &Dataset, key: &Key, set: &Arc<KeySet>) -> Result<Vec<Matches>> {
        let files = within_range(files, key, set)?;
        let mut narrowed = probe(self, &files, key, set).await?;
        let schema = Arc::new(files.schema.project(&key.columns())?);
        let searches = files.files.into_iter().filter_map(|file| {
            let positions = narrowed.remove(&file.stored()?.path).unwrap_or_else(|| file.positions());
            let (key, set, schema) = (key.clone(), set.clone(), schema.clone());
            (!positions.is_empty()).then(|| search(file, positions, schema, key, set).boxed())
        });
        let found = in_parallel(searches.collect(), 2 * self.resources.cores);
        found.try_filter(|matches| std::future::ready(!matches.rows.is_empty())).try_collect().await
    }
}

async fn search(
    file: Arc<ScanFile>,
    positions: RoaringBitmap,
    schema: arrow::datatypes::SchemaRef,
    key: Key,
    set: Arc<KeySet>,
) -> Result<Matches> {
    let (parquet, deleted) = futures::try_join!(file.open(false), file.deleted())?;
    // Skipping scattered deleted rows costs more than decoding them. But an expression might fail on one.
    let only_columns = key.parts.iter().all(|part| part.plain.is_some());
    let is_whole = positions.len() == file.rows && deleted.len() < file.rows / 2;
    let positions = if only_columns && is_whole { positions } else { positions - &deleted };
    let listed: Option<Vec<u32>> = (positions.len() < file.rows).then(|| positions.iter().collect());
    let (mut batches, mut matches, mut seen) = (parquet.read(schema, &positions)?, Matches::none(file), 0);
    let mut deleted = deleted.into_iter().peekable();
    while let Some(batch) = batches.try_next().await? {
        set.find(&key.of_projected(&batch)?, &mut |row, leader| {
            let position = listed.as_ref().map_or((seen + row) as u32, |listed| listed[seen + row]);
            while deleted.next_if(|&gone| gone < position).is_some() {}
            if deleted.peek() != Some(&position) {
                matches.push(position, leader);
            }
        });
        seen += batch.num_rows();
    }
    Ok(matches)
}

/// The files whose range, in every part of the key, holds a value from the set.
fn within_range(files: &Dataset, key: &Key, set: &KeySet) -> Result<Dataset> {
    let mut files = if set.distinct == 0 { files.selected(&[]) } else { files.clone() };
    for (part, values) in key.parts.iter().zip(&set.keys.columns) {
        if !files.pruning || part.data_type.is_floating() {
            continue;
        }
        let Some(zones) = part.zones(&|column| files.zones(column)) else { continue };
        if let Some(possible) = zones.may_hold_any(values) {
            files = files.selected(&possible);
        }
    }
    Ok(files)
}
