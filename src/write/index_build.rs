//! Keeps the key index up with the table, for keys that file ranges cannot prune.
//!
//! New files become a run, and runs merge by size so that a lookup meets few of them. A file that no run covers is
//! simply scanned, so the index can lag or be dropped at any time.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use rayon::prelude::*;
use uuid::Uuid;

use super::{Key, Resources, Stored, compute, in_parallel};
use crate::Result;
use crate::scan::{Dataset, Formula, ScanFile};
use incx_storage::format::key_index::{self, Entry, Layout, MAX_ROWS, PARTS};
use incx_storage::format::{Bound, IndexRun, IndexedFile, blocks, checksum};
use incx_storage::table::Folder;

const MERGE_READ_ENTRIES: u64 = 1 << 19;

/// The runs that the table should have now. New ones are written, and not yet committed.
pub async fn update_index(table: &Stored, key: &Key) -> Result<Vec<Arc<IndexRun>>> {
    let (runs, fresh) = unindexed(table, key);
    let indexer = Indexer { folder: &table.snapshot.folder, resources: &table.resources, dataset: &table.dataset, key };
    indexer.extend(runs, fresh).await
}

/// The runs that are still of use, and the files that should now join them.
pub fn unindexed(table: &Stored, key: &Key) -> (Vec<Arc<IndexRun>>, Vec<Arc<ScanFile>>) {
    let (tuning, dataset, live) = (&table.resources.tuning, &table.dataset, paths(&table.dataset));
    let runs = table.snapshot.state.index.iter().filter(|run| run.key == key.identity && live_rows(run, &live) > 0);
    let runs: Vec<_> = runs.cloned().collect();

    let covered: HashSet<&String> = runs.iter().flat_map(|run| run.files.iter().map(|file| &file.path)).collect();
    let fresh = dataset
        .keeping(|file| file.rows <= MAX_ROWS && file.stored().is_some_and(|file| !covered.contains(&file.path)));
    let is_due = tuning.key_index
        && fresh.files.iter().map(|file| file.rows).sum::<u64>() >= tuning.index_rows
        && (!runs.is_empty() || is_random(dataset, key, tuning.index_rows));
    (runs, if is_due { fresh.files } else { Vec::new() })
}

fn paths(dataset: &Dataset) -> HashSet<&str> {
    dataset.files.iter().filter_map(|file| Some(file.stored()?.path.as_str())).collect()
}

fn live_rows(run: &IndexRun, live: &HashSet<&str>) -> u64 {
    run.files.iter().filter(|file| live.contains(file.path.as_str())).map(|file| file.rows).sum()
}

/// Writes runs of one table's index.
pub struct Indexer<'a> {
    pub folder: &'a Folder,
    pub resources: &'a Resources,
    /// The table's live files. Entries for any other file are dropped.
    pub dataset: &'a Dataset,
    pub key: &'a Key,
}

impl Indexer<'_> {
    /// Indexes the files, and returns all the table's runs. Small old runs are merged into the new ones.
    pub async fn extend(&self, mut runs: Vec<Arc<IndexRun>>, files: Vec<Arc<ScanFile>>) -> Result<Vec<Arc<IndexRun>>> {
        let capacity = MAX_ROWS.min((self.resources.memory_limit / 3 / size_of::<Entry>()) as u64);
        let (live, mut files) = (paths(self.dataset), files.into_iter().peekable());
        while let Some(first) = files.next() {
            let (mut rows, mut group) = (first.rows, vec![first]);
            while let Some(file) = files.next_if(|file| rows + file.rows <= capacity) {
                rows += file.rows;
                group.push(file);
            }
            let sizes = runs.iter().map(|run| live_rows(run, &live)).collect_vec();
            let merged = runs_to_merge(&sizes, rows, capacity);
            let mut builder = Builder::new(rows + merged.iter().map(|&at| sizes[at]).sum::<u64>());
            for &at in &merged {
                builder.add_run(self.folder, &runs[at], &live).await?;
            }
            builder.add_files(self, group).await?;
            runs = runs.into_iter().enumerate().filter(|(at, _)| !merged.contains(at)).map(|(_, run)| run).collect();
            runs.push(Arc::new(builder.write(self.folder, self.key).await?));
        }
        Ok(runs)
    }
}

/// Whether the table is large, and its files' key ranges overlap so much that they would hardly prune.
fn is_random(table: &Dataset, key: &Key, index_rows: u64) -> bool {
    let total: u64 = table.files.iter().map(|file| file.rows).sum();
    let overlaps_widely = |part: &Formula| {
        let Some(zones) = part.zones(&|column| table.zones(column)) else { return true };
        let (min, max) = (Bound::from_array(&zones.min), Bound::from_array(&zones.max));
        let sample = (0..min.len()).step_by(min.len() / 32 + 1).collect_vec();
        let apart = |a: usize, b: usize| max[a].is_some() && min[b].is_some() && max[a] < min[b];
        let met =
            |a: usize| -> u64 { (0..min.len()).filter(|&b| !apart(a, b) && !apart(b, a)).map(|b| zones.rows[b]).sum() };
        let typical = sample.iter().map(|&at| met(at)).sorted().nth(sample.len() / 2).unwrap_or(0);
        typical >= (total / 8 * 7).min(index_rows.saturating_mul(128))
    };
    total >= index_rows.saturating_mul(16) && key.parts.iter().all(overlaps_widely)
}

/// The most runs, smallest first, that grow about fourfold by merging with the new rows. Each entry is thus rewritten
/// a few times in its life, and each size has at most three runs.
fn runs_to_merge(sizes: &[u64], new: u64, capacity: u64) -> Vec<usize> {
    let mut order: Vec<_> = (0..sizes.len()).sorted_by_key(|&at| sizes[at]).collect();
    let (mut total, mut count) = (new, 0);
    for (taken, &at) in order.iter().enumerate() {
        total += sizes[at];
        if total <= capacity && total * 2 >= sizes[at] * 7 {
            count = taken + 1;
        }
    }
    order.truncate(count);
    order
}

struct Builder {
    parts: Vec<Vec<Entry>>,
    files: Vec<IndexedFile>,
    rows: u32,
}

impl Builder {
    fn new(rows: u64) -> Self {
        let share = rows as usize / PARTS;
        Self { parts: (0..PARTS).map(|_| Vec::with_capacity(share + share / 16)).collect(), files: Vec::new(), rows: 0 }
    }

    /// Gives a file the next row numbers, and returns the first.
    fn number(&mut self, path: &str, rows: u64) -> u32 {
        self.files.push(IndexedFile { path: path.to_owned(), rows });
        self.rows += rows as u32;
        self.rows - rows as u32
    }

    fn push(&mut self, entry: Entry) {
        self.parts[key_index::part(entry.word)].push(entry);
    }

    async fn add_files(&mut self, indexer: &Indexer<'_>, files: Vec<Arc<ScanFile>>) -> Result<()> {
        let Indexer { resources, dataset, key, .. } = *indexer;
        let schema = Arc::new(dataset.schema.project(&key.columns())?);
        let hash_file = |file: Arc<ScanFile>| {
            let (schema, key) = (schema.clone(), key.clone());
            async move {
                let positions = file.positions() - file.deleted().await?;
                let mut batches = file.open(false).await?.read(schema, &positions)?;
                let mut hashes = Vec::with_capacity(positions.len() as usize);
                while let Some(batch) = batches.try_next().await? {
                    hashes.extend(key.of_projected(&batch)?.hashes());
                }
                Ok((file, positions, hashes))
            }
            .boxed()
        };
        let mut hashed = in_parallel(files.into_iter().map(hash_file).collect(), resources.cores + 1);
        while let Some((file, positions, hashes)) = hashed.try_next().await? {
            let first = self.number(file.stored().map_or("", |file| &file.path), file.rows);
            positions.iter().zip(hashes).for_each(|(position, hash)| self.push(Entry::new(hash, first + position)));
        }
        Ok(())
    }

    async fn add_run(&mut self, folder: &Folder, run: &IndexRun, live: &HashSet<&str>) -> Result<()> {
        let (mut old_firsts, mut new_firsts, mut old) = (Vec::new(), Vec::new(), 0);
        for file in &run.files {
            old_firsts.push(old);
            old += file.rows as u32;
            new_firsts.push(live.contains(file.path.as_str()).then(|| self.number(&file.path, file.rows)));
        }
        let (place, layout) = (folder.open_run(run).await?, Layout::of(run.entries));
        for start in (0..run.entries).step_by(MERGE_READ_ENTRIES as usize) {
            let entries = start..run.entries.min(start + MERGE_READ_ENTRIES);
            let bytes = place.get_ranges(&[layout.tags(entries.clone()), layout.words(entries)]).await?;
            for entry in key_index::decode_entries(&bytes[0], &bytes[1]) {
                let at = old_firsts.partition_point(|&first| first <= entry.row()) - 1;
                if let Some(first) = new_firsts[at] {
                    self.push(entry.with_row(first + entry.row() - old_firsts[at]));
                }
            }
        }
        Ok(())
    }

    async fn write(self, folder: &Folder, key: &Key) -> Result<IndexRun> {
        let Self { parts, files, .. } = self;
        let (mut firsts, mut entries) = (Vec::new(), 0);
        for part in &parts {
            firsts.push(entries as u32);
            entries += part.len() as u64;
        }
        let layout = Layout::of(entries);
        let encoded = compute(move || {
            let parts = parts.into_par_iter().zip(firsts).enumerate();
            let encoded = parts.map(|(at, (part, first))| layout.encode_part(at, &part, first).map(Bytes::from));
            Ok(encoded.collect::<Vec<_>>())
        });
        let encoded = encoded.await?;
        let arrays = (0..3).flat_map(|array| encoded.iter().map(move |part| part[array].clone())).collect_vec();
        // With a seed of its own, no other run can pass for this one.
        let (path, seed) = (format!("_incx/index/{}.keys", Uuid::new_v4()), rand::random());
        let table = Bytes::from(blocks::table(&arrays, seed));
        let bytes: object_store::PutPayload = arrays.into_iter().chain([table]).collect();
        let checksum = checksum(&bytes);
        folder.put_draft(&path, bytes).await?;
        Ok(IndexRun { path, key: key.identity.clone(), entries, checksum, files, block_seed: Some(seed) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_loads_leave_few_runs_and_rewrite_each_entry_a_few_times() {
        let (mut sizes, mut written, mut most_small) = (Vec::new(), 0, 0);
        for _ in 0..1000 {
            let merged = runs_to_merge(&sizes, 1, 67);
            let size = 1 + merged.into_iter().sorted().rev().map(|at| sizes.remove(at)).sum::<u64>();
            sizes.push(size);
            written += size;
            most_small = most_small.max(sizes.iter().filter(|&&size| size < 40).count());
        }
        assert!(written <= 4000 && most_small <= 9 && sizes.len() <= 26, "{written} {most_small} {sizes:?}");
    }
}
