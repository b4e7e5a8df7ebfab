//! Proves from a fresh key index that no two rows of a table share a key.

use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;

use super::index_probe::probe_hashes;
use super::{Key, KeySet, Stored, in_parallel};
use crate::Result;
use incx_storage::format::key_index::{self, Layout, PARTS};
use incx_storage::store::Place;

/// Different keys share the 54 bits that the index keeps about 30 times in a billion rows.
const MAX_CLASHES: usize = 10_000;

/// Whether the table's keys are certainly distinct and not NULL. The table must have no deleted rows.
pub async fn keys_are_distinct(table: &Stored, key: &Key) -> Result<bool> {
    let (state, files) = (&table.snapshot.state, &table.dataset.files);
    let runs = state.index.iter().filter(|run| run.key == key.identity).collect_vec();
    let never_null = |column: usize| files.iter().all(|file| file.stats[column].nulls == Some(0));
    let covered = runs.iter().map(|run| run.entries).sum::<u64>() == state.live_rows();
    // So many rows would clash too often, and each part of their index would take gigabytes.
    let is_vast = (state.live_rows() as f64).powi(2) / 2_f64.powi(55) > MAX_CLASHES as f64;
    if runs.is_empty() || !covered || is_vast || !key.parts.iter().any(|part| part.plain.is_some_and(never_null)) {
        return Ok(false);
    }

    let mut layouts = Vec::new();
    for run in &runs {
        layouts.push((table.snapshot.folder.open_run(run).await?, Layout::of(run.entries)));
    }
    let layouts: Arc<[_]> = layouts.into();
    let parts = (0..PARTS as u64).map(|part| clashes_in(layouts.clone(), part).boxed());
    let (mut parts, mut clashes) = (in_parallel(parts.collect(), table.resources.cores + 1), Vec::new());
    while let Some(more) = parts.try_next().await? {
        clashes.extend(more);
        if clashes.len() > MAX_CLASHES {
            return Ok(false);
        }
    }

    clashes.sort_unstable();
    let suspects = probe_hashes(table, runs, Arc::new(clashes)).await?;
    let (schema, mut keys) = (Arc::new(table.dataset.schema.project(&key.columns())?), Vec::new());
    for file in files {
        if let Some(positions) = file.stored().and_then(|file| suspects.get(&file.path)).filter(|rows| !rows.is_empty())
        {
            let mut batches = file.open(false).await?.read(schema.clone(), positions)?;
            while let Some(batch) = batches.try_next().await? {
                keys.push(key.parts_of_projected(&batch)?);
            }
        }
    }
    let suspects = KeySet::new(key.join(&keys)?);
    Ok(suspects.distinct == suspects.keys.len)
}

/// The hashes that one part of the index has more than once.
async fn clashes_in(runs: Arc<[(Place, Layout)]>, part: u64) -> Result<Vec<u64>> {
    let mut arrays = Vec::new();
    for (place, layout) in runs.iter() {
        let first = |part: u64| layout.buckets / PARTS as u64 * part;
        let ends = place.get_ranges(&[part, part + 1].map(|part| layout.starts(first(part)..first(part)))).await?;
        let [start, end] = [0, 1].map(|at| u64::from(u32::from_le_bytes(ends[at].as_chunks().0[0])));
        if start < end {
            arrays.push(place.get_ranges(&[layout.tags(start..end), layout.words(start..end)]).await?);
        }
    }
    // Slots are in hash order, as each run's entries nearly are, so this walks through memory.
    let entries: usize = arrays.iter().map(|bytes| bytes[0].len() / 2).sum();
    let (mut slots, mut clashes) = (vec![u64::MAX; 2 * entries + 1], Vec::new());
    for entry in arrays.iter().flat_map(|bytes| key_index::decode_entries(&bytes[0], &bytes[1])) {
        let hash = entry.hash();
        let mut at = ((((hash << 8) >> 32) * slots.len() as u64) >> 32) as usize;
        while slots[at] != u64::MAX && slots[at] != hash {
            at = if at + 1 == slots.len() { 0 } else { at + 1 };
        }
        if std::mem::replace(&mut slots[at], hash) == hash {
            clashes.push(hash);
        }
    }
    Ok(clashes)
}
