//! Looks a batch's keys up in the key index. A hit is only a candidate; a miss is certain.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use rayon::slice::ParallelSliceMut;
use roaring::RoaringBitmap;

use super::{Key, KeySet, Stored, compute, in_parallel};
use crate::scan::Dataset;
use crate::{Error, Result};
use incx_storage::format::IndexRun;
use incx_storage::format::key_index::{Entry, Layout};
use incx_storage::store::Place;

/// One task covers this many buckets: 2 MB of tags, beside which the fixed cost of its three requests is small.
const BUCKETS_PER_TASK: u64 = 1 << 16;
/// Reading past this many unwanted entries costs less than another request.
const GAP_ENTRIES: u64 = 1024;
const GAP_BUCKETS: u64 = 256;

/// The positions that may hold a wanted key, by their file's path.
type Candidates = HashMap<String, RoaringBitmap>;

/// For each of `files` that the index covers, the only positions that may hold one of the keys.
pub async fn probe(table: &Stored, files: &Dataset, key: &Key, set: &Arc<KeySet>) -> Result<Candidates> {
    let wanted: HashSet<_> = files.files.iter().filter_map(|file| Some(&file.stored()?.path)).collect();
    let useful =
        |run: &&Arc<IndexRun>| run.key == key.identity && run.files.iter().any(|file| wanted.contains(&file.path));
    let runs: Vec<_> = table.snapshot.state.index.iter().filter(useful).collect();
    if runs.is_empty() || !table.resources.tuning.key_index {
        return Ok(HashMap::new());
    }
    let set = set.clone();
    let hashes = compute(move || {
        let mut hashes = set.keys.hashes();
        hashes.par_sort_unstable();
        hashes.dedup();
        Ok(Arc::new(hashes))
    });
    probe_hashes(table, runs, hashes.await?).await
}

/// For each file of the runs, the only positions whose key may have one of the sorted hashes.
pub async fn probe_hashes(table: &Stored, runs: Vec<&Arc<IndexRun>>, hashes: Arc<Vec<u64>>) -> Result<Candidates> {
    let mut tasks = Vec::new();
    for (at, run) in runs.iter().enumerate() {
        let (place, layout) = (table.snapshot.folder.open_run(run).await?, Layout::of(run.entries));
        let first_of = |task: u64| hashes.partition_point(|&hash| layout.bucket(hash) < task * BUCKETS_PER_TASK);
        let shares = (0..=layout.buckets.div_ceil(BUCKETS_PER_TASK)).map(first_of).tuple_windows();
        for (start, end) in shares.filter(|(start, end)| start < end) {
            let (place, hashes) = (place.clone(), hashes.clone());
            tasks.push(async move { Ok((at, probe_run(&place, layout, &hashes[start..end]).await?)) }.boxed());
        }
    }
    let mut hits = vec![Vec::new(); runs.len()];
    let mut results = in_parallel(tasks, 2 * table.resources.cores);
    while let Some((at, rows)) = results.try_next().await? {
        hits[at].extend(rows);
    }

    let mut candidates = HashMap::new();
    for (run, mut rows) in runs.into_iter().zip(hits) {
        rows.par_sort_unstable();
        let (mut rest, mut first) = (&rows[..], 0);
        for file in &run.files {
            let end = first + file.rows as u32;
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|&row| row < end));
            let positions = RoaringBitmap::from_sorted_iter(own.iter().dedup().map(|row| row - first));
            candidates.insert(file.path.clone(), positions.map_err(|error| Error::internal(error.to_string()))?);
            first = end;
        }
    }
    Ok(candidates)
}

/// The rows of one run whose entries match any of the sorted hashes.
async fn probe_run(place: &Place, layout: Layout, hashes: &[u64]) -> Result<Vec<u32>> {
    let damaged = || Error::damaged(format!("`{place}` is damaged"));
    let groups = match hashes.len() as u64 * GAP_BUCKETS >= BUCKETS_PER_TASK {
        true => vec![hashes],
        false => hashes.chunk_by(|&a, &b| layout.bucket(b) - layout.bucket(a) <= GAP_BUCKETS).collect(),
    };
    let buckets = |group: &[u64]| layout.bucket(group[0])..layout.bucket(group[group.len() - 1]) + 1;
    let starts = place.get_ranges(&groups.iter().map(|group| layout.starts(buckets(group))).collect_vec()).await?;
    let starts: Vec<&[[u8; 4]]> = starts.iter().map(|bytes| bytes.as_chunks().0).collect();
    let start = |starts: &[[u8; 4]], at: usize| u64::from(u32::from_le_bytes(starts[at]));
    let spans: Vec<Range<u64>> =
        starts.iter().map(|starts| start(starts, 0)..start(starts, starts.len() - 1)).collect();
    if spans.iter().any(|span| span.start > span.end || span.end > layout.entries) {
        return Err(damaged());
    }
    let tags = place.get_ranges(&spans.iter().map(|span| layout.tags(span.clone())).collect_vec()).await?;

    let mut tagged: Vec<(u64, u64)> = Vec::new();
    for (((group, starts), span), tags) in groups.iter().zip(starts).zip(spans).zip(&tags) {
        let (first_bucket, tags) = (layout.bucket(group[0]), tags.as_chunks::<2>().0);
        for &hash in *group {
            let (bucket, tag) = ((layout.bucket(hash) - first_bucket) as usize, (hash as u16).to_le_bytes());
            let entries = start(starts, bucket)..start(starts, bucket + 1);
            let from = entries.start.wrapping_sub(span.start) as usize;
            let in_bucket = tags.get(from..entries.end.wrapping_sub(span.start) as usize).ok_or_else(damaged)?;
            // A window of fixed size, though it overlaps later buckets, is a few vector instructions with no branch.
            let window = tags[from..].first_chunk::<32>().filter(|window| in_bucket.len() <= window.len());
            if window.is_none_or(|window| window.iter().fold(false, |any, other| any | (*other == tag))) {
                tagged
                    .extend(entries.zip(in_bucket).filter(|(_, other)| **other == tag).map(|(entry, _)| (entry, hash)));
            }
        }
    }

    tagged.sort_unstable();
    let groups: Vec<_> = tagged.chunk_by(|a, b| b.0 - a.0 <= GAP_ENTRIES).collect();
    let ranges = groups.iter().map(|group| layout.words(group[0].0..group[group.len() - 1].0 + 1)).collect_vec();
    let words = if ranges.is_empty() { Vec::new() } else { place.get_ranges(&ranges).await? };
    let rows = groups.iter().zip(&words).flat_map(|(group, words)| {
        group.iter().filter_map(|&(entry, hash)| {
            let word = u64::from_le_bytes(words.as_chunks().0[(entry - group[0].0) as usize]);
            Some(Entry { word, tag: hash as u16 }).filter(|entry| entry.may_be(hash)).map(Entry::row)
        })
    });
    Ok(rows.collect())
}
