//! Files that another program wrote, as a dataset.

mod catalog;
mod found;
mod options;
mod shape;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use self::catalog::Catalog;
use self::found::is_url;
use self::options::Options;
use self::shape::Shape;
use super::dataset::FileKind;
use super::text::Reading;
use super::{Batches, Dataset, Progress};
use crate::{Result, TimeZone, Tuning};
pub use found::Found;
use incx_storage::format::{ColumnStats, ColumnType, DECLARED_TYPE, Input, TableSchema, envelope};
use incx_storage::store::Place;
use incx_storage::table::Lake;

/// What kind of file holds rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileFormat {
    /// Parquet.
    Parquet,
    /// Text with a separator between fields.
    Csv,
    /// Objects, one after another or in an array.
    Json,
}

impl FileFormat {
    /// The format that a path's ending names, before any that names a compression.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        match path.to_lowercase().rsplit('.').find(|ending| !matches!(*ending, "gz" | "zst" | "bz2" | "xz"))? {
            "parquet" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }
}

/// Some files, and how to read them.
pub struct FileSet<'a> {
    pub format: FileFormat,
    pub patterns: &'a [String],
    /// Each option has a lower-case name, and a value that is a text or the SQL of another literal.
    pub options: &'a [(String, String)],
    /// Where relative patterns start.
    pub base_dir: &'a Path,
    /// Reads the type names in options.
    pub parse_type: fn(&str) -> Result<DataType>,
    /// The zone of text that is read as an instant and has no offset.
    pub time_zone: TimeZone,
    /// Whether text with offsets from UTC is taken for Snowflake's `timestamp_tz`.
    pub keeps_offsets: bool,
}

impl FileSet<'_> {
    /// Differs between any two sets that may give different rows.
    fn name(&self) -> String {
        let in_full =
            |path: &String| if is_url(path) { path.clone() } else { self.base_dir.join(path).display().to_string() };
        let format = match self.format {
            FileFormat::Parquet => "",
            FileFormat::Csv => " as CSV",
            FileFormat::Json => " as JSON Lines",
        };
        let options = self.options.iter().map(|(name, value)| format!(", {name} = {value:?}"));
        format!("{}{format}{}", self.patterns.iter().map(in_full).join(", "), options.format(""))
    }

    /// A hash of the content of each of some files, however it is compressed.
    pub async fn digests(&self, files: Vec<Found>) -> Result<Vec<String>> {
        let parser = Arc::new(Options::new(self)?.parser);
        let digests = stream::iter(files).map(move |Found { file, .. }| {
            let parser = parser.clone();
            let digest = move || parser.digest(&file).and_then(|digest| file.check_unchanged().and(Ok(digest)));
            async { tokio::task::spawn_blocking(digest).await? }
        });
        digests.buffered(8).boxed().try_collect().await
    }
}

/// An opened source.
pub struct Source {
    pub dataset: Dataset,
    /// The files that had to be opened to learn what they hold.
    pub described: u64,
    /// What a user may not expect of how the files are read.
    pub notices: Vec<String>,
    /// How the columns of text files are read.
    pub readings: Arc<[(String, Reading)]>,
    /// The statistics of files that are gone, by path and identity.
    departed: HashMap<(String, String), Vec<ColumnStats>>,
    /// The cache's place and new content, if it is out of date.
    stale_cache: Option<(Place, Arc<Catalog>)>,
}

impl Source {
    /// Opens all the files of a set.
    pub async fn find(files: &FileSet<'_>, lake: &Lake, tuning: &Tuning, progress: Progress) -> Result<Self> {
        let options = Options::new(files)?;
        let cache =
            tuning.source_cache.then(|| lake.cache(&format!("{:032x}.json", xxh3_128(files.name().as_bytes()))));
        let (found, mut catalog) = futures::try_join!(
            Found::all(files.patterns, files.base_dir, lake),
            Catalog::load(cache.as_ref()).map(Ok)
        )?;
        let known = catalog.files.len();
        let mut source = Self::open(files, &options, &found, &mut catalog, None).await?;
        (source.dataset.pruning, source.dataset.progress) = (tuning.pruning, progress);
        let is_stale = source.described > 0 || known != catalog.files.len();
        Ok(Self { stale_cache: cache.filter(|_| is_stale).map(|place| (place, Arc::new(catalog))), ..source })
    }

    /// A Delta or an Iceberg table, which needs nothing but its dataset.
    pub fn of_table(dataset: Dataset) -> Self {
        let (described, notices, readings, departed, stale_cache) = Default::default();
        Self { dataset, described, notices, readings, departed, stale_cache }
    }

    /// Opens some files of a set, to be loaded. Text is read as the types of the table's columns, if there is one.
    pub async fn for_table(files: &FileSet<'_>, found: &[Found], table: Option<&TableSchema>) -> Result<Self> {
        let (none, mut options) = (TableSchema::default(), Options::new(files)?);
        options.parser.spelling.is_load = true;
        Self::open(files, &options, found, &mut Catalog::default(), table.or(Some(&none))).await
    }

    async fn open(
        files: &FileSet<'_>,
        options: &Options,
        found: &[Found],
        catalog: &mut Catalog,
        table: Option<&TableSchema>,
    ) -> Result<Self> {
        let parser = (files.format != FileFormat::Parquet).then(|| Arc::new(options.parser.clone()));
        let described = catalog.refresh(found, parser.as_ref()).await?;
        let shape = Shape::new(catalog, found, options, table)?;
        let departed = shape.departed(catalog);
        let identities = catalog.files.iter().map(|(path, file)| (path.clone(), file.identity.clone()));
        let field = |(name, kind): &(String, ColumnType)| match (kind, table) {
            (ColumnType::Uuid, Some(_)) => {
                kind.field(name).with_metadata([(DECLARED_TYPE.to_owned(), "UUID".to_owned())].into())
            }
            _ => kind.field(name),
        };
        let fields: Fields = shape.columns.iter().map(field).collect();
        let dataset = Dataset {
            name: files.name(),
            state: Arc::new(Input::Files(identities.collect())),
            schema: Arc::new(Schema::new(fields)),
            declared: Default::default(),
            files: shape.files(catalog, found, parser.as_ref())?,
            pruning: false,
            progress: Progress::default(),
            external: None,
        };
        let notices = shape.notices.iter().map(|notice| format!("in `{}`, {notice}", files.patterns[0])).collect();
        Ok(Self { dataset, described, notices, readings: shape.readings, departed, stale_cache: None })
    }

    /// For each file of an earlier state that has been removed or rewritten, what is still known of its columns.
    pub fn lost(&self, earlier: &Input) -> Vec<Vec<ColumnStats>> {
        let (Input::Files(then), Input::Files(now)) = (earlier, &*self.dataset.state) else { return Vec::new() };
        let lost = then.iter().filter(|(path, identity)| now.get(*path) != Some(identity));
        lost.map(|(path, identity)| self.departed.get(&(path.clone(), identity.clone())).cloned().unwrap_or_default())
            .collect()
    }

    /// All the rows of one of the source's files, in their order.
    pub async fn rows_of(&self, file: usize) -> Result<Batches> {
        let (file, schema) = (&self.dataset.files[file], self.dataset.schema.clone());
        match &file.kind {
            FileKind::Source { file, text: Some(format) } => Ok(format.read(file, schema)),
            _ => file.open(false).await?.read(schema, &file.positions()),
        }
    }

    /// Caches the descriptions of the files. A failure costs the next run some time, and nothing else.
    pub async fn remember(&self) {
        if let Some(table) = &self.dataset.external {
            return table.remember().await;
        }
        let Some((place, catalog)) = self.stale_cache.clone() else { return };
        // On a task of its own, so that the commit need not wait for it to be encoded.
        let saved = tokio::spawn(async move { place.put_unsynced(envelope::seal(&catalog)?.into()).await });
        if let Err(error) = saved.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!("source statistics are not saved: {error}");
        }
    }
}
