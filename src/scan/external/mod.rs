//! Delta Lake and Iceberg tables, which another program writes. A library reads their metadata, and our scan their files.
//!
//! An open table is one version. Every kind of delete becomes a set of positions, as in our own tables, so two
//! versions are compared by their files alone.

mod changes;
mod delta_lake;
mod iceberg;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::ArrayRef;
use arrow::datatypes::{Fields, Schema};
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

pub use self::changes::Changes;
use super::parquet_file::Mapped;
use super::{Dataset, Digest, Progress, ScanFile};
use crate::{Error, Result, Tuning};
use incx_dbt::project::Attachment;
use incx_storage::format::{Bound, ColumnStats, ColumnType, Input, Moment, envelope};
use incx_storage::store::Place;
use incx_storage::table::Lake;

const REQUESTS_AT_ONCE: usize = 32;

/// What keeps a table's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TableFormat {
    Delta,
    Iceberg,
}

/// Where a table is, and which of its versions is wanted.
pub struct TableAt<'a> {
    pub address: Address<'a>,
    /// The named arguments of `delta_scan` or `iceberg_scan`.
    pub options: &'a [(String, String)],
    /// The `at (...)` after a name in a catalog.
    pub moment: Option<Moment>,
    /// Where relative paths start.
    pub base_dir: &'a Path,
}

pub enum Address<'a> {
    Path(TableFormat, &'a str),
    /// An Iceberg catalog, and a namespace and a name in it.
    Catalog(&'a Attachment, [&'a str; 2]),
}

/// The versions of a table up to the one that is open. All are read with that one's columns.
trait Log: Send + Sync {
    /// A version's files. `None` if it is gone, or had other columns.
    fn files(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Arc<ScanFile>>>>>;

    /// What tells a version from one of the same number in another table or history.
    fn identity(&self, version: i64) -> BoxFuture<'_, Result<Option<String>>>;

    /// The versions that lead from `version` to the open one, if they are known.
    fn steps(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Step>>>>;

    /// What the next run need not read again, if that has grown.
    fn cache(&self) -> Option<Result<Vec<u8>>>;
}

#[derive(Clone, Copy)]
struct Step {
    version: i64,
    /// Set for a compaction, and for whatever else changes no row.
    keeps_rows: bool,
}

struct Opened {
    log: Box<dyn Log>,
    columns: Columns,
    version: i64,
    /// The last version that changed a row.
    state: Input,
    changed_at: Option<DateTime<Utc>>,
}

/// A table's columns, and how its files name them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Columns {
    kinds: Vec<ColumnType>,
    fields: Arc<[Mapped]>,
}

pub struct ExternalTable {
    name: String,
    opened: Opened,
    files: Vec<Arc<ScanFile>>,
    /// By earlier state.
    changes: Mutex<HashMap<String, Option<Arc<Changes>>>>,
    cache: Cache,
    is_saved: AtomicBool,
}

impl TableAt<'_> {
    /// Differs between any two that may give different rows.
    pub fn name(&self) -> String {
        let options: String = self.options.iter().map(|(name, value)| format!(", {name} = {value}")).collect();
        let moment = self.moment.map(|moment| format!(" at {moment}")).unwrap_or_default();
        match &self.address {
            Address::Path(format, path) if path.contains("://") => format!("{path} as {format:?}{options}"),
            Address::Path(format, path) => {
                format!("{} as {format:?}{options}", self.base_dir.join(path).display())
            }
            Address::Catalog(catalog, [namespace, name]) => format!("{}.{namespace}.{name}{moment}", catalog.alias()),
        }
    }
}

impl ExternalTable {
    pub async fn open(table: &TableAt<'_>, lake: &Lake, tuning: &Tuning) -> Result<Self> {
        let name = table.name();
        let cache = Cache(tuning.source_cache.then(|| lake.cache(&format!("{:032x}.json", xxh3_128(name.as_bytes())))));
        let opened = match table.address {
            Address::Path(TableFormat::Delta, path) => delta_lake::open(path, table, lake.root(), &cache).await?,
            _ => iceberg::open(table, lake.root(), &cache).await?,
        };
        let gone = || Error::data(format!("version {} of `{name}` cannot be read", opened.version));
        let files = opened.log.files(opened.version).await?.ok_or_else(gone)?;
        Ok(Self { name, opened, files, changes: Mutex::default(), cache, is_saved: AtomicBool::new(false) })
    }

    /// Whether an Iceberg catalog has a table.
    pub async fn is_in(catalog: &Attachment, name: [&str; 2]) -> Result<bool> {
        Ok(iceberg::rest::load(catalog, name).await?.is_some())
    }

    /// The table's rows, with counts of their own.
    pub fn dataset(self: &Arc<Self>, pruning: bool, progress: Progress) -> Dataset {
        let Columns { kinds, fields } = &self.opened.columns;
        let fields: Fields = kinds.iter().zip(fields.iter()).map(|(kind, field)| kind.field(&field.name)).collect();
        let dataset = Dataset {
            name: self.name.clone(),
            state: Arc::new(self.opened.state.clone()),
            schema: Arc::new(Schema::new(fields)),
            declared: HashMap::new(),
            files: self.files.clone(),
            pruning,
            progress: Progress::default(),
            external: Some(self.clone()),
        };
        Dataset { progress, ..dataset.uncounted() }
    }

    /// When a row last changed, if that is still known.
    pub fn changed_at(&self) -> Option<DateTime<Utc>> {
        self.opened.changed_at
    }

    /// Caches the metadata. A failure costs the next run some time, and nothing else.
    pub async fn remember(self: &Arc<Self>) {
        let Some(place) = self.cache.0.clone().filter(|_| !self.is_saved.swap(true, Relaxed)) else { return };
        let table = self.clone();
        // On a task of its own, so that the commit need not wait for it to be encoded.
        let saved = tokio::spawn(async move {
            let Some(bytes) = table.opened.log.cache() else { return Ok(()) };
            place.put_unsynced(bytes?.into()).await
        });
        if let Err(error) = saved.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!("a source's metadata is not saved: {error}");
        }
    }
}

/// A file of the lake that holds what an earlier run read of a table's metadata.
struct Cache(Option<Place>);

impl Cache {
    /// A release may read metadata differently, so it trusts only its own.
    fn release() -> String {
        Digest::of("external tables").finish()
    }

    async fn load<T: DeserializeOwned>(&self) -> Option<T> {
        let (release, content): (String, T) = envelope::open(&self.0.as_ref()?.get_if_exists().await.ok()??).ok()?;
        (release == Self::release()).then_some(content)
    }

    fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
        envelope::seal(&(Self::release(), content))
    }
}

/// A hash that every release computes alike.
fn hash(value: &impl Serialize) -> String {
    format!("{:032x}", xxh3_128(&serde_json::to_vec(value).unwrap_or_default()))
}

/// A file that a table's metadata names by a path or a URL of its own. A bucket's table has none on this machine.
fn named_by(table: &Place, location: &str, base_dir: &Path) -> Result<Place> {
    let place = table.locate(location, base_dir)?;
    if table.is_remote() && !place.is_remote() {
        return Err(Error::data(format!("`{table}` is in a bucket, and names the local file `{place}`")));
    }
    Ok(place)
}

/// The value that a partition gives a column in each of a file's rows, and its statistics.
fn constant(value: &ArrayRef, rows: u64) -> Result<(ScalarValue, ColumnStats)> {
    let (bound, nulls) = (Bound::from_array(value).pop().flatten(), Some(value.null_count() as u64 * rows));
    let stats = ColumnStats { min: bound.clone(), max: bound, nulls, ..ColumnStats::default() };
    Ok((ScalarValue::try_from_array(value, 0)?, stats))
}

/// A log lists files in no useful order, and the writer sorts least when rows come by date.
fn in_date_order(files: &mut [Arc<ScanFile>], columns: &Columns) {
    let is_time =
        |kind: &ColumnType| matches!(kind, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
    let by = columns.kinds.iter().position(is_time).unwrap_or(0);
    files.sort_by_key(|file| match file.stats.get(by).and_then(|stats| stats.min.as_ref()) {
        Some(Bound::Int(least)) => Some(*least),
        _ => None,
    });
}

fn unsupported(table: &Place, what: impl std::fmt::Display) -> Error {
    Error::query(format!("`{table}` has {what}, which incx does not support"))
}

fn unknown_option(function: &str, (name, value): &(String, String), known: &str) -> Error {
    Error::query(format!("`{function}` does not take `{name} = {value}`")).with_hint(format!("it takes {known}"))
}

/// A time in an option, such as `'2025-03-01 14:30:00'`, with or without a type.
fn moment_of(value: &str) -> Result<Moment> {
    Moment::parse_time(value.split('\'').nth(1).unwrap_or(value))
}
