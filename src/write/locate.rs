//! Finds the stored rows that have any of a set of keys, reading nothing but key columns.
//!
//! Files are ruled out by their key ranges, and then rows by the key index. Neither assumes that a key stays in its
//! date, and every row that is left is checked against its real key.

use std::sync::Arc;

use arrow::array::{ArrayAccessor, ArrayIter};
use futures::{FutureExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::index_probe::probe;
use super::keys::KeyColumn;
use super::matches::Matches;
use super::{Key, KeySet, Resources, in_parallel};
use crate::Result;
use crate::scan::{Dataset, ScanFile, Zones};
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
    let positions = if only_columns && deleted.len() < file.rows / 2 { positions } else { positions - &deleted };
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
        let possible = match (values, &KeyColumn::new(&zones.min)?, &KeyColumn::new(&zones.max)?) {
            (KeyColumn::Int(values), KeyColumn::Int(min), KeyColumn::Int(max)) => ranges_hit(values, min, max, &zones),
            (KeyColumn::Wide(values), KeyColumn::Wide(min), KeyColumn::Wide(max)) => {
                ranges_hit(values, min, max, &zones)
            }
            (KeyColumn::Bytes(values), KeyColumn::Bytes(min), KeyColumn::Bytes(max)) => {
                ranges_hit(values, min, max, &zones)
            }
            _ => continue,
        };
        files = files.selected(&possible);
    }
    Ok(files)
}

/// Tests every value, since the batch's overall range would cover all of history as soon as one old key turned up.
fn ranges_hit<A: ArrayAccessor<Item: Ord + Copy> + Copy>(values: A, min: A, max: A, zones: &Zones) -> Vec<bool> {
    let ranges: Vec<_> = ArrayIter::new(min).zip(ArrayIter::new(max)).map(|(min, max)| min.zip(max)).collect();
    // The ranges' ends cut all values into slots: odd ones for the ends themselves, and even ones between.
    let mut ends: Vec<_> = ranges.iter().flatten().flat_map(|(min, max)| [*min, *max]).collect();
    ends.sort_unstable();
    ends.dedup();
    let slot = |value: &A::Item| ends.binary_search(value).map_or_else(|gap| 2 * gap, |end| 2 * end + 1);
    let spans: Vec<_> = ranges.iter().map(|range| range.map(|(min, max)| slot(&min)..=slot(&max))).collect();
    let mut marked = vec![false; 2 * ends.len() + 1];
    let hit = |marked: &[bool], zone: usize| {
        spans[zone].clone().is_none_or(|span| marked.get(span).is_none_or(|slots| slots.contains(&true)))
    };
    let mut gap = 0;
    for (row, value) in ArrayIter::new(values).flatten().enumerate() {
        let in_last_gap = (gap == 0 || ends[gap - 1] < value) && ends.get(gap).is_none_or(|end| value < *end);
        let at = if in_last_gap { 2 * gap } else { slot(&value) };
        (marked[at], gap) = (true, at / 2);
        // Random or scattered keys soon reach every file.
        if row % 65_536 == 1024 && (0..spans.len()).all(|zone| hit(&marked, zone)) {
            break;
        }
    }
    let by_null = |zone: usize| values.null_count() > 0 && zones.may_have_null(zone);
    (0..spans.len()).map(|zone| by_null(zone) || (zones.may_have_value(zone) && hit(&marked, zone))).collect()
}
