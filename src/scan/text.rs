//! CSV and JSON Lines sources. Types come from the whole file, so no late value can misfit.

use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array};
use arrow::datatypes::SchemaRef;
use csv::StringRecord;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;

use super::quotes::CheckedQuotes;
use super::{FileFormat, adapt};
use crate::format::{ColumnStats, ColumnType, find_name};
use crate::store::Listed;
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;
const SEPARATORS: [u8; 4] = *b"|\t;,";

type Description = (Vec<(String, ColumnType)>, u64, Vec<ColumnStats>);
type Input = BufReader<Box<dyn Read + Send>>;
type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

#[derive(Clone, Debug)]
pub enum TextFormat {
    /// Without a delimiter, the header's commonest separator is used.
    Csv {
        delimiter: Option<u8>,
    },
    JsonLines,
}

impl TextFormat {
    /// `None` for Parquet. An option that we would have to ignore is refused.
    pub fn new(format: FileFormat, options: &[(String, String)]) -> Result<Option<Self>> {
        let mut delimiter = None;
        for (name, value) in options {
            match (format, name.as_str(), value.to_lowercase().as_bytes()) {
                (FileFormat::Csv, "delim" | "sep" | "delimiter", [byte]) => delimiter = Some(*byte),
                (FileFormat::Csv, "delim" | "sep" | "delimiter", b"\\t") => delimiter = Some(b'\t'),
                (FileFormat::Csv, "header", b"true" | b"1")
                | (FileFormat::Json, "format", b"newline_delimited")
                | (_, "union_by_name" | "auto_detect", b"true" | b"1") => {}
                _ => return Err(Error::query(format!("the file option `{name} = {value}` is not supported"))),
            }
        }
        Ok(match format {
            FileFormat::Parquet => None,
            FileFormat::Csv => Some(Self::Csv { delimiter }),
            FileFormat::Json => Some(Self::JsonLines),
        })
    }

    pub async fn describe(&self, file: &Listed) -> Result<Description> {
        let (format, listed) = (self.clone(), file.clone());
        let describe = move || match format {
            Self::Csv { delimiter } => Csv::open(open(&listed)?, delimiter)?.describe(),
            Self::JsonLines => describe_json(open(&listed)?),
        };
        tokio::task::spawn_blocking(describe).await?.map_err(|error| error.context(format!("in `{}`", file.place)))
    }

    pub fn read(&self, file: &Listed, schema: SchemaRef) -> BoxStream<'static, Result<RecordBatch>> {
        let (format, file) = (self.clone(), file.clone());
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let (batches, place) = (open(&file).and_then(|input| format.batches(input, schema)), &file.place);
            for batch in batches.unwrap_or_else(|error| Box::new([Err(error)].into_iter())) {
                if sender.blocking_send(batch.map_err(|error| error.context(format!("in `{place}`")))).is_err() {
                    break;
                }
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }

    fn batches(&self, input: Input, schema: SchemaRef) -> Result<Batches> {
        Ok(match self {
            Self::Csv { delimiter } => {
                let mut csv = Csv::open(input, *delimiter)?;
                Box::new(std::iter::from_fn(move || csv.next_batch(&schema).transpose()))
            }
            Self::JsonLines => {
                let reader = arrow::json::ReaderBuilder::new(schema).with_coerce_primitive(true).build(input)?;
                Box::new(reader.map(|batch| Ok(batch?)))
            }
        })
    }
}

impl fmt::Display for TextFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Csv { delimiter: Some(byte) } => write!(f, "CSV split on {}", byte.escape_ascii()),
            Self::Csv { delimiter: None } => f.write_str("CSV"),
            Self::JsonLines => f.write_str("JSON Lines"),
        }
    }
}

/// The file's text, decompressed as its name says.
fn open(file: &Listed) -> Result<Input> {
    let compression = match file.place.name().to_lowercase().rsplit('.').next() {
        Some("gz") => FileCompressionType::GZIP,
        Some("zst") => FileCompressionType::ZSTD,
        Some("bz2") => FileCompressionType::BZIP2,
        Some("xz") => FileCompressionType::XZ,
        _ => FileCompressionType::UNCOMPRESSED,
    };
    Ok(BufReader::new(compression.convert_read(file.reader()?)?))
}

fn unreadable(error: &io::Error) -> Error {
    let ours = error.get_ref().and_then(|cause| cause.downcast_ref().cloned());
    ours.unwrap_or_else(|| Error::storage(error.to_string()))
}

fn describe_json(input: Input) -> Result<Description> {
    let (schema, rows) = arrow::json::reader::infer_json_schema(input, None)?;
    let columns = schema.fields().iter().map(|field| Ok((field.name().clone(), ColumnType::of_field(field)?)));
    let stats = schema.fields().iter().map(|field| match field.data_type().is_null() {
        true => ColumnStats::all_null(rows as u64),
        false => ColumnStats::default(),
    });
    Ok((columns.collect::<Result<_>>()?, rows as u64, stats.collect()))
}

struct Csv {
    names: Vec<String>,
    records: csv::StringRecordsIntoIter<CheckedQuotes<io::Chain<Cursor<Vec<u8>>, Input>>>,
}

impl Csv {
    fn open(mut input: Input, delimiter: Option<u8>) -> Result<Self> {
        let mut header = Vec::new();
        while input.read_until(b'\n', &mut header).map_err(|error| unreadable(&error))? > 0
            && header.trim_ascii_start().is_empty()
        {}
        let header = header.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&header).to_vec();
        let commonest = SEPARATORS.into_iter().max_by_key(|mark| header.iter().filter(|byte| *byte == mark).count());
        let delimiter = delimiter.or(commonest).unwrap_or(b',');
        let input = CheckedQuotes::new(Cursor::new(header).chain(input), delimiter);
        let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(input);
        let names: Vec<_> = reader.headers().map_err(malformed)?.iter().map(|name| name.trim().to_owned()).collect();
        if names.iter().any(String::is_empty) || !names.iter().map(|name| name.to_lowercase()).all_unique() {
            return Err(Error::data("the first line must give each column a name of its own")
                .with_hint("remove any title above the header"));
        }
        Ok(Self { names, records: reader.into_records() })
    }

    fn next_rows(&mut self) -> Result<Vec<StringRecord>> {
        let filled = self.records.by_ref().filter_ok(|record| record.len() == 1 || !record.as_slice().is_empty());
        filled.take(BATCH_ROWS).try_collect().map_err(malformed)
    }

    fn describe(mut self) -> Result<Description> {
        use ColumnType::{Boolean, Date, Decimal, Float64, Int64, Text, Timestamp, TimestampTz};
        let order = vec![Int64, Decimal(38, 0), Float64, Date, Timestamp, TimestampTz, Boolean];
        let (mut candidates, mut nulls, mut rows) = (vec![order; self.names.len()], vec![0; self.names.len()], 0);
        loop {
            let records = self.next_rows()?;
            if records.is_empty() {
                break;
            }
            rows += records.len() as u64;
            for (column, kinds) in candidates.iter_mut().enumerate() {
                let text = cells(&records, column);
                nulls[column] += text.null_count() as u64;
                let values = || records.iter().map(|record| &record[column]).filter(|cell| !cell.is_empty());
                kinds.retain(|kind| values().all(|cell| looks_like(cell, kind)) && adapt(&text, &kind.arrow()).is_ok());
            }
        }
        let kinds = candidates.into_iter().zip(&nulls);
        let kinds = kinds.map(|(kinds, &nulls)| kinds.into_iter().next().filter(|_| nulls < rows).unwrap_or(Text));
        let stats = nulls.iter().map(|&nulls| ColumnStats { nulls: Some(nulls), ..ColumnStats::default() });
        Ok((self.names.into_iter().zip(kinds).collect(), rows, stats.collect()))
    }

    fn next_batch(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let records = self.next_rows()?;
        let columns =
            schema.fields().iter().map(|field| match find_name(self.names.iter().map(String::as_str), field.name()) {
                Some(column) => adapt(&cells(&records, column), field.data_type()),
                None => Ok(new_null_array(field.data_type(), records.len())),
            });
        let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns.try_collect()?, &options)?;
        Ok((!records.is_empty()).then_some(batch))
    }
}

fn cells(records: &[StringRecord], column: usize) -> ArrayRef {
    let cells = records.iter().map(|record| Some(&record[column]).filter(|cell| !cell.is_empty()));
    Arc::new(cells.collect::<StringViewArray>())
}

/// Rules out what Arrow's casts would accept with a loss: leading zeros, a fraction, a time, a zone.
fn looks_like(cell: &str, kind: &ColumnType) -> bool {
    let digits = cell.trim_start_matches(['-', '+']).as_bytes();
    let is_code = matches!(digits, [b'0', b'0'..=b'9', ..]);
    let is_dated = cell.find('-') == Some(4);
    match kind {
        ColumnType::Int64 | ColumnType::Decimal(..) => !is_code && digits.iter().all(u8::is_ascii_digit),
        ColumnType::Float64 => !is_code && digits.iter().any(u8::is_ascii_digit),
        ColumnType::Date => is_dated && cell.len() <= 10,
        ColumnType::Timestamp => is_dated && cell.bytes().skip(11).all(|byte| matches!(byte, b'0'..=b':' | b'.')),
        ColumnType::Boolean => ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word)),
        _ => is_dated,
    }
}

fn malformed(error: csv::Error) -> Error {
    let line = error.position().map_or(1, csv::Position::line);
    match error.kind() {
        csv::ErrorKind::UnequalLengths { expected_len, len, .. } => {
            Error::data(format!("line {line} has {len} field(s), but the header has {expected_len}"))
                .with_hint("quote values that contain the separator, and remove any title above the header")
        }
        csv::ErrorKind::Utf8 { .. } => Error::data(format!("line {line} is not UTF-8 text"))
            .with_hint("save the file as \"CSV UTF-8\"; a compressed one must end in .gz, .zst, .bz2 or .xz"),
        csv::ErrorKind::Io(cause) => unreadable(cause),
        _ => Error::storage(error.to_string()),
    }
}
