//! From a Delta log's `add` actions to files for our scan, with their partition values, statistics and deleted rows.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use roaring::RoaringBitmap;
use serde::Deserialize;
use serde_json::Value as Json;

use super::actions::{Add, Definition, Listing, Vector};
use super::kernel::{Stored, find_vector, partition_value};
use crate::scan::dataset::{FileKind, SOURCE_FOOTER_BYTES};
use crate::scan::external::{REQUESTS_AT_ONCE, constant, in_date_order, named_by};
use crate::scan::{ParquetFile, ScanFile, adapt};
use crate::{Error, Result};
use incx_storage::format::{Bound, ColumnStats, ColumnType, deletion_vector};
use incx_storage::store::Place;

/// Writers cut timestamps to milliseconds.
const MICROS_CUT: i64 = 1000;
/// Some write a decimal as a double, which keeps this many digits.
const DOUBLE_DIGITS: u8 = 15;

/// A file is known by its path and its deletion vector.
type Key = (String, Option<Vector>);

pub struct Files {
    table: Place,
    definition: Arc<Definition>,
    known: Mutex<HashMap<Key, Arc<ScanFile>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stats {
    num_records: Option<u64>,
    min_values: Json,
    max_values: Json,
    null_count: Json,
}

impl Files {
    pub fn new(table: Place, definition: Arc<Definition>) -> Self {
        Self { table, definition, known: Mutex::default() }
    }

    pub async fn of(&self, listing: &Listing) -> Result<Vec<Arc<ScanFile>>> {
        let files = listing.files.values().map(|add| self.file(add).boxed()).collect_vec();
        let mut files: Vec<_> = stream::iter(files).buffered(REQUESTS_AT_ONCE).boxed().try_collect().await?;
        in_date_order(&mut files, &self.definition.columns);
        Ok(files)
    }

    async fn file(&self, add: &Add) -> Result<Arc<ScanFile>> {
        let key = (add.path.clone(), add.deletion_vector.clone());
        if let Some(known) = self.known.lock().get(&key) {
            return Ok(known.clone());
        }
        let (place, size) = (self.place(&add.path)?, add.size.unwrap_or_default());
        let written: Stats = add.stats.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let rows = match written.num_records {
            Some(rows) => rows,
            None => ParquetFile::open(&place, size, SOURCE_FOOTER_BYTES, false).await?.rows(),
        };
        let Definition { columns, physical_names, partitioned_by, is_mapped, .. } = &*self.definition;
        let stats = columns.kinds.iter().zip(physical_names).map(|(kind, name)| written.of(name, kind));
        let (mut stats, mut constants) = (stats.collect_vec(), Vec::new());
        for &at in partitioned_by {
            let (kind, name) = (&columns.kinds[at], &columns.fields[at].name);
            let text = add.partition_values.as_ref().and_then(|values| values.get(&physical_names[at])?.as_deref());
            let value = partition_value(text.unwrap_or_default(), kind).map_err(|error| {
                Error::data(format!("`{place}` has a partition value that `{name}` cannot hold: {error}"))
            })?;
            let own;
            (own, stats[at]) = constant(&adapt(&value, &kind.arrow())?, rows)?;
            constants.push((name.clone(), own));
        }
        let left_out = match &add.deletion_vector {
            Some(vector) => self.deleted(vector).await?,
            None => RoaringBitmap::new(),
        };
        let mapping = is_mapped.then(|| columns.fields.clone());
        let kind = FileKind::external(place, (size, rows), left_out, mapping)?;
        let file = ScanFile::new(rows, stats, kind, constants.into());
        Ok(self.known.lock().entry(key).or_insert(file).clone())
    }

    fn place(&self, uri: &str) -> Result<Place> {
        let path = percent_decode_str(uri).decode_utf8_lossy();
        match uri.starts_with('/') || uri.contains(":/") {
            true => named_by(&self.table, &path, Path::new("/")),
            false => self.table.below(&path),
        }
    }

    async fn deleted(&self, vector: &Vector) -> Result<RoaringBitmap> {
        let place = match find_vector(&self.table, vector)? {
            Stored::Inline(positions) => return Ok(positions),
            Stored::InFile(uri) => self.place(&uri)?,
        };
        let start = u64::from(vector.offset.unwrap_or(1).unsigned_abs());
        let length = u64::from(vector.size_in_bytes.unsigned_abs()) + deletion_vector::FRAME;
        let decoded = deletion_vector::decode(&place.get_range(start..start + length).await?);
        decoded.map_err(|error| error.context(format!("cannot read `{place}`")))
    }
}

impl Stats {
    /// Bounds that hold whatever the writer has rounded or cut.
    fn of(&self, column: &str, kind: &ColumnType) -> ColumnStats {
        let bound = |value: &Json, is_max: bool| {
            let outwards = if is_max { 1 } else { -1 };
            Some(match kind {
                ColumnType::Int8 | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64 => {
                    Bound::Int(value.as_i64()?)
                }
                ColumnType::Decimal(digits, scale) if *digits <= DOUBLE_DIGITS => {
                    let unscaled = (value.as_f64()? * 10_f64.powi((*scale).into())).round();
                    Bound::Int((unscaled as i64).checked_add(outwards)?)
                }
                ColumnType::Date => Bound::Int(value.as_str()?.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
                ColumnType::Timestamp | ColumnType::TimestampTz => {
                    Bound::Int(micros(value.as_str()?)? + outwards * MICROS_CUT)
                }
                ColumnType::Text if is_max => {
                    Bound::Text(format!("{}{}", value.as_str()?.trim_end_matches(['\u{7f}', '\u{fffd}']), char::MAX))
                }
                ColumnType::Text => Bound::Text(value.as_str()?.to_owned()),
                _ => return None,
            })
        };
        ColumnStats {
            min: bound(&self.min_values[column], false),
            max: bound(&self.max_values[column], true),
            loose_min: true,
            loose_max: true,
            nulls: self.null_count[column].as_u64().filter(|_| !kind.arrow().is_nested()),
            ..ColumnStats::default()
        }
    }
}

fn micros(text: &str) -> Option<i64> {
    let text = text.replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_rfc3339(&text).map(|time| time.naive_utc());
    Some(zoned.or_else(|_| text.parse::<NaiveDateTime>()).ok()?.and_utc().timestamp_micros())
}
