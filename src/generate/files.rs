//! Events as one Parquet file a day. A file appears only when it is whole, and never in place of another.

use std::fmt::Display;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow::datatypes::Schema;
use chrono::{DateTime, TimeDelta};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::Result as ParquetResult;
use parquet::file::properties::WriterProperties;
use rayon::prelude::*;

use super::events::{Events, Slot, pieces};
use super::rows::{BATCH_ROWS, Column, DAY_ZERO};
use crate::{Error, Result};

const ROW_GROUP_ROWS: u64 = 16 * BATCH_ROWS;

impl Events {
    /// Writes `events_<date>.parquet` for each day, on every core, and returns the files' total size.
    ///
    /// Nothing is written if one of the files exists. `on_file` is called as each is finished.
    pub fn write(&self, folder: &Path, on_file: &(dyn Fn() + Sync)) -> Result<u64> {
        let files = self.days.clone().map(|day| (day, file_of(day, folder))).collect_vec();
        if let Some((_, taken)) = files.iter().find(|(_, path)| path.symlink_metadata().is_ok()) {
            return Err(Error::project(format!("`{}` exists already", taken.display()))
                .with_hint("start at a later `--first-day`, or choose another folder"));
        }
        fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
        let sizes = files.par_iter().map(|(day, path)| {
            self.write_day(*day, folder, path).inspect(|_| on_file()).map_err(|error| cannot_write(path, error))
        });
        sizes.sum()
    }

    fn write_day(&self, day: u64, folder: &Path, path: &Path) -> Result<u64, Box<dyn std::error::Error>> {
        let draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
        let schema = self.schema(&Column::ALL);
        let options = ArrowWriterOptions::new().with_properties(properties(&schema)?).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(draft.as_file(), schema, options)?;
        let (mut writer, factory) = writer.into_serialized_writer()?;
        // A few row groups for each core at a time, so that memory does not grow with the day.
        for wave in pieces(0..self.rows_per_day, ROW_GROUP_ROWS * 4 * rayon::current_num_threads() as u64) {
            let groups = pieces(wave, ROW_GROUP_ROWS).collect_vec().into_par_iter();
            for chunks in groups.map(|rows| self.encode(day, rows, &factory)).collect::<Result<Vec<_>>>()? {
                let mut group = writer.next_row_group()?;
                chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
                group.close()?;
            }
        }
        writer.close()?;
        draft.as_file().sync_all()?;
        Ok(draft.persist_noclobber(path)?.metadata()?.len())
    }

    fn encode(
        &self,
        day: u64,
        rows: Range<u64>,
        factory: &ArrowRowGroupWriterFactory,
    ) -> Result<Vec<ArrowColumnChunk>> {
        let mut writers = factory.create_column_writers(0)?;
        for rows in pieces(rows, BATCH_ROWS) {
            let batch = self.batch(&rows.map(|row| Slot { day, row }).collect_vec(), &Column::ALL)?;
            for (at, writer) in writers.iter_mut().enumerate() {
                let leaves = compute_leaves(batch.schema_ref().field(at), batch.column(at))?;
                leaves.iter().try_for_each(|leaf| writer.write(leaf))?;
            }
        }
        Ok(writers.into_iter().map(|writer| writer.close()).try_collect()?)
    }
}

fn properties(schema: &Schema) -> ParquetResult<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_write_batch_size(BATCH_ROWS as usize)
        .set_dictionary_enabled(false)
        .set_column_dictionary_enabled("event_name".into(), true);
    for field in schema.fields() {
        let is_text = field.data_type().is_string();
        let encoding = if is_text { Encoding::DELTA_LENGTH_BYTE_ARRAY } else { Encoding::DELTA_BINARY_PACKED };
        properties = properties.set_column_encoding(field.name().as_str().into(), encoding);
    }
    Ok(properties.build())
}

fn file_of(day: u64, folder: &Path) -> PathBuf {
    let date = (DateTime::UNIX_EPOCH + TimeDelta::days((DAY_ZERO + day) as i64)).date_naive();
    folder.join(format!("events_{date}.parquet"))
}

fn cannot_write(path: &Path, error: impl Display) -> Error {
    Error::storage(format!("cannot write `{}`: {error}", path.display()))
}
