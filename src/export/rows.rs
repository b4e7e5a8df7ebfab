//! Rows to bytes, a batch at a time, in each format.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeStringArray, LargeStringBuilder, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_options;
use itertools::Itertools;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::held::Held;
use super::xlsx::Sheet;
use super::{csv, json};
use incx_storage::format::leaves;
use incx_storage::time::{map_batch, printed};

const TEXT: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
const SHOWN: FormatOptions<'static> = TEXT.with_null("NULL");
/// A table's columns are as wide as their values, so a long result is printed as several tables.
const TABLE_PAGE_ROWS: usize = 10_000;
/// A row group is held in memory, so wide rows end it early.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// How rows are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum RowFormat {
    /// Aligned columns, for reading
    Table,
    /// A header, then rows; NULL is an empty field and empty text is ""
    Csv,
    /// One JSON object a line
    Json,
    /// A Parquet file
    Parquet,
    /// An Excel workbook of one sheet
    Xlsx,
}

impl RowFormat {
    /// The format that a file's name implies.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "xlsx" => Some(Self::Xlsx),
            _ => None,
        }
    }

    /// Whether it is text, of which a terminal can show one result after another.
    pub fn is_text(self) -> bool {
        !matches!(self, Self::Parquet | Self::Xlsx)
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Table => "txt",
            Self::Csv => "csv",
            Self::Json => "jsonl",
            Self::Parquet => "parquet",
            Self::Xlsx => "xlsx",
        }
    }
}

/// Encodes into memory and writes from there, so that a failed write reaches the caller as its own `io::Error`.
pub struct RowWriter<W> {
    out: W,
    schema: SchemaRef,
    state: State,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A query's answer, which a person may read.
    Answer,
    /// A file from which other tools, or `incx load`, must get the same values back.
    Export,
}

enum State {
    Table {
        page: Vec<RecordBatch>,
        printed: bool,
    },
    Csv {
        has_header: bool,
    },
    Json,
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    /// Parquet whose types wait for its last row.
    Held(Box<Held>),
    Xlsx(Box<Sheet>),
}

impl<W: Write> RowWriter<W> {
    /// Starts a text or a file of rows with this schema.
    pub fn new(format: impl Into<RowFormat>, schema: SchemaRef, out: W) -> io::Result<Self> {
        Self::for_purpose(Purpose::Answer, format.into(), schema, out)
    }

    pub(super) fn for_purpose(purpose: Purpose, format: RowFormat, schema: SchemaRef, out: W) -> io::Result<Self> {
        let state = match format {
            RowFormat::Table => State::Table { page: Vec::new(), printed: false },
            RowFormat::Csv => State::Csv { has_header: false },
            RowFormat::Json => State::Json,
            RowFormat::Xlsx => State::Xlsx(Box::new(Sheet::new(&schema)?)),
            RowFormat::Parquet if Held::is_needed(&schema) => {
                State::Held(Box::new(Held::new(&schema).map_err(io::Error::other)?))
            }
            RowFormat::Parquet => State::Parquet(Box::new(parquet_writer(&schema, purpose)?)),
        };
        Ok(Self { out, schema, state, purpose })
    }

    /// Adds rows.
    pub fn write(&mut self, batch: RecordBatch) -> io::Result<()> {
        let is_printed = !matches!(self.state, State::Parquet(_) | State::Held(_));
        let batch = if is_printed { map_batch(&batch, printed).map_err(io::Error::other)? } else { batch };
        let bytes = match &mut self.state {
            State::Table { page, printed: has_printed } => {
                page.push(batch);
                if page.iter().map(RecordBatch::num_rows).sum::<usize>() < TABLE_PAGE_ROWS {
                    return Ok(());
                }
                *has_printed = true;
                table(&std::mem::take(page))
            }
            State::Csv { has_header } => csv::encode(&batch, !std::mem::replace(has_header, true), self.purpose),
            State::Json => json::encode(&batch, self.purpose),
            State::Xlsx(sheet) => return sheet.push(&batch),
            State::Held(held) => return held.push(&batch).map_err(io::Error::other),
            State::Parquet(writer) => {
                writer.write(&batch)?;
                if writer.in_progress_size() >= ROW_GROUP_BYTES {
                    writer.flush()?;
                }
                Ok(std::mem::take(writer.inner_mut()))
            }
        };
        self.out.write_all(&bytes.map_err(io::Error::other)?)
    }

    /// Writes what is left, without which the output is not whole.
    pub fn finish(mut self) -> io::Result<()> {
        let no_rows = RecordBatch::new_empty(self.schema);
        let bytes = match self.state {
            State::Table { page, .. } if !page.is_empty() => table(&page),
            State::Table { printed: false, .. } => table(&[no_rows]),
            State::Csv { has_header } => csv::encode(&no_rows, !has_header, self.purpose),
            State::Table { .. } | State::Json => Ok(Vec::new()),
            State::Parquet(writer) => Ok(writer.into_inner()?),
            State::Xlsx(sheet) => Ok(sheet.finish().map_err(io::Error::other)?),
            State::Held(held) => {
                let (schema, batches) = held.release().map_err(io::Error::other)?;
                let state = State::Parquet(Box::new(parquet_writer(&schema, self.purpose)?));
                let mut writer = Self { out: self.out, schema, state, purpose: self.purpose };
                for batch in batches {
                    writer.write(batch.map_err(io::Error::other)?)?;
                }
                return writer.finish();
            }
        };
        self.out.write_all(&bytes.map_err(io::Error::other)?)?;
        self.out.flush()
    }
}

fn table(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    // The table is given text, since it panics on a value that it cannot write.
    let as_text = |batch: &RecordBatch| {
        let fields =
            batch.schema_ref().fields().iter().map(|field| Field::new(field.name(), DataType::LargeUtf8, true));
        let columns = batch.columns().iter().map(|values| Ok(Arc::new(written(values, &SHOWN)?) as ArrayRef));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
        RecordBatch::try_new_with_options(schema, columns.collect::<Result<_, ArrowError>>()?, &options)
    };
    let batches: Vec<_> = batches.iter().map(as_text).try_collect()?;
    Ok(format!("{}\n", pretty_format_batches_with_options(&batches, &SHOWN)?).into_bytes())
}

/// Values as text, in CSV, JSON and the names of folders.
pub(super) fn texts(values: &dyn Array) -> Result<LargeStringArray, ArrowError> {
    written(values, &TEXT)
}

fn written<'a>(values: &'a dyn Array, options: &FormatOptions<'a>) -> Result<LargeStringArray, ArrowError> {
    let (formatter, nulls) = (ArrayFormatter::try_new(values, options)?, values.logical_nulls());
    let mut texts = LargeStringBuilder::new();
    for row in 0..values.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
        } else {
            formatter.value(row).write(&mut texts)?;
            texts.append_value("");
        }
    }
    Ok(texts.finish())
}

fn parquet_writer(schema: &SchemaRef, purpose: Purpose) -> io::Result<ArrowWriter<Vec<u8>>> {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    // Polars takes JSON for binary unless Arrow's schema says that it is text. Many tools lack Arrow's view types.
    if purpose == Purpose::Export && leaves::json_leaves(schema).contains(&true) {
        let fields = leaves::retyped(schema.fields(), &mut |leaf| match leaf {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            other => other.clone(),
        });
        add_encoded_arrow_schema_to_metadata(&Schema::new(fields), &mut properties);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_parquet_schema(leaves::parquet_schema(schema)?);
    let options = options.with_skip_arrow_metadata(purpose == Purpose::Export);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?)
}
