//! Rows as plain files for other tools. An export is drafted out of sight, and appears only when it is whole.

mod csv;
mod held;
mod json;
mod partition;
mod rows;
mod xlsx;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;

use self::partition::Partitioning;
use self::rows::Purpose;
pub use self::rows::{RowFormat, RowWriter};
use crate::engine::Engine;
use crate::{Error, Result};
use incx_storage::store::{Delivery, Existing};

/// How [`Engine::export`] writes.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// The default is what the destination's extension implies, else Parquet.
    pub format: Option<RowFormat>,
    /// Columns whose values name Hive folders, and are left out of the files.
    pub partition_by: Vec<String>,
    /// Replace a file, or a folder that holds nothing but an earlier export.
    pub overwrite: bool,
}

/// What an export wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exported {
    /// The rows in all files.
    pub rows: u64,
    /// The number of files: at least one, even with no rows.
    pub files: u64,
}

impl Engine {
    /// Writes rows to a path or a URL. That is one file if it has a format's extension and nothing is
    /// partitioned, and else a folder.
    pub async fn export(
        &self,
        rows: SendableRecordBatchStream,
        destination: &str,
        options: &ExportOptions,
    ) -> Result<Exported> {
        let implied = RowFormat::of_file(Path::new(destination)).filter(|_| !destination.ends_with('/'));
        let format = options.format.or(implied).unwrap_or(RowFormat::Parquet);
        let partitioning = Partitioning::new(&rows.schema(), &options.partition_by)?;
        let is_folder = implied.is_none() || !partitioning.keys.is_empty();
        if let Some(name) = rows.schema().fields().iter().map(|field| field.name()).duplicates().next() {
            return Err(Error::query(format!("two columns are named `{name}`")).with_hint("rename one with `as`"));
        }
        let existing = if options.overwrite { Existing::Replace(is_part) } else { Existing::Keep };
        let delivery = Delivery::begin(self.lake.root(), destination, is_folder, existing).await?;
        let schema = Arc::new(rows.schema().project(&partitioning.kept)?);
        let mut files =
            Files { root: delivery.draft(), is_folder, format, schema, open: None, made: Exported::default() };

        let mut rows = self.sorted(rows, &partitioning.keys)?;
        while let Some(batch) = rows.try_next().await? {
            let kept = batch.project(&partitioning.kept)?;
            for (folder, run) in partitioning.runs(&batch)? {
                files.write(folder, kept.slice(run.start, run.len())).map_err(|error| delivery.failed(&error))?;
            }
        }
        let exported = files.finish().map_err(|error| delivery.failed(&error))?;
        delivery.finish().await.map(|()| exported)
    }
}

fn is_part(name: &str) -> bool {
    let stem = name.rsplit_once('.').and_then(|(stem, _)| stem.strip_prefix("incx-part-"));
    stem.is_some_and(|number| number.parse::<u64>().is_ok())
}

/// The files of an export. A new one starts whenever the rows' folder changes.
struct Files {
    root: PathBuf,
    is_folder: bool,
    format: RowFormat,
    schema: SchemaRef,
    open: Option<(PathBuf, RowWriter<File>)>,
    made: Exported,
}

impl Files {
    fn write(&mut self, folder: PathBuf, rows: RecordBatch) -> io::Result<()> {
        self.made.rows += rows.num_rows() as u64;
        if let Some((_, writer)) = self.open.take_if(|(open, _)| *open != folder) {
            writer.finish()?;
        }
        let mut writer = match self.open.take() {
            Some((_, writer)) => writer,
            None => self.create(&folder)?,
        };
        writer.write(rows)?;
        self.open = Some((folder, writer));
        Ok(())
    }

    fn create(&mut self, folder: &Path) -> io::Result<RowWriter<File>> {
        let mut path = self.root.clone();
        if self.is_folder {
            path.push(folder);
            fs::create_dir_all(&path)?;
            path.push(format!("incx-part-{:05}.{}", self.made.files, self.format.extension()));
        }
        self.made.files += 1;
        RowWriter::for_purpose(Purpose::Export, self.format, self.schema.clone(), File::create_new(path)?)
    }

    fn finish(mut self) -> io::Result<Exported> {
        match self.open.take() {
            Some((_, writer)) => writer.finish()?,
            None => self.create(Path::new(""))?.finish()?,
        }
        Ok(self.made)
    }
}
