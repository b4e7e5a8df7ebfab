//! CSV and JSON files, and seeds. Each is read twice: for a profile of its columns, and then for typed rows.

mod csv_records;
mod dates;
mod fault;
mod json;
mod json_records;
mod layout;
mod number;
mod profile;
mod quotes;
mod reading;
mod sheet;

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use self::json_records::Records;
use super::adapt::absent_column;
use super::dataset::Constants;
use super::{BATCH_ROWS, Batches, batch_of};
use crate::{Error, Position, Result};
pub use fault::Fault;
use incx_storage::format::find_name;
use incx_storage::store::Listed;
pub use json_records::{JSON_NULL, is_json};
pub use layout::{Findings, Layout, is_number_or_boolean};
pub use number::is_held;
pub use profile::{Profile, Spelling};
pub use reading::{ChosenBy, Reading};
pub use sheet::Sheet;

type Input = Box<dyn BufRead + Send>;

/// How files are split into rows and values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parser {
    /// The layout of CSV files. `None` for JSON.
    pub csv: Option<Layout>,
    pub spelling: Spelling,
    /// The compression that the user gave, as a file's name would end. Without one, the name tells.
    pub compression: Option<String>,
}

/// How one file of a source is read.
#[derive(Clone, Debug)]
pub struct TextFormat {
    pub parser: Arc<Parser>,
    /// The columns that any of the source's files holds.
    pub columns: Arc<[(String, Reading)]>,
    pub constants: Constants,
}

impl Parser {
    /// A file's row count, and a profile whose fields are its columns. It blocks.
    pub fn describe(&self, file: &Listed) -> Result<(u64, Profile)> {
        let describe = || match &self.csv {
            Some(layout) => self.describe_csv(file, layout),
            None => json::describe(Records::new(self.open(file)?)?, &self.spelling),
        };
        describe().map_err(|fault| self.placed(file, fault))
    }

    /// Backslashes escape quotes only in a file that cannot be read otherwise, since a value may end in one.
    fn describe_csv(&self, file: &Listed, layout: &Layout) -> Result<(u64, Profile), Fault> {
        let describe = |layout| Sheet::open(self.open(file)?, layout, &self.spelling)?.describe();
        let findings = Findings { has_backslashes: true, ..Findings::default() };
        let escaped = Layout { findings, ..layout.clone() };
        describe(layout).or_else(|fault| match (fault.offset(), layout.escape) {
            (Some(_), None) => describe(&escaped).map_err(|other| fault.or_later(other)),
            _ => Err(fault),
        })
    }

    /// The parser for one file that has been described.
    pub fn for_file(self: &Arc<Self>, findings: Findings) -> Arc<Self> {
        if !findings.has_backslashes {
            return self.clone();
        }
        let csv = self.csv.clone().map(|layout| Layout { findings, ..layout });
        Arc::new(Self { csv, ..Self::clone(self) })
    }

    /// A hash of a file's bytes, decompressed. It blocks.
    pub fn digest(&self, file: &Listed) -> Result<String> {
        let (mut input, mut hasher) = (self.open(file)?, Xxh3::new());
        loop {
            let chunk = input.fill_buf().map_err(|error| self.placed(file, error.into()))?;
            let count = chunk.len();
            if count == 0 {
                return Ok(format!("{:032x}", hasher.digest128()));
            }
            hasher.update(chunk);
            input.consume(count);
        }
    }

    fn open(&self, file: &Listed) -> Result<Input> {
        let name = self.compression.clone().unwrap_or_else(|| file.place.name().to_lowercase());
        let compression = match name.rsplit('.').next() {
            Some("gz") => FileCompressionType::GZIP,
            Some("zst") => FileCompressionType::ZSTD,
            Some("bz2") => FileCompressionType::BZIP2,
            Some("xz") => FileCompressionType::XZ,
            _ => FileCompressionType::UNCOMPRESSED,
        };
        Ok(Box::new(BufReader::with_capacity(1 << 16, compression.convert_read(file.reader()?)?)))
    }

    /// The place goes in the message, since the error's own location will be that of the SQL which read the file.
    fn placed(&self, file: &Listed, fault: Fault) -> Error {
        match self.open(file).ok().and_then(|input| fault.position(input)) {
            Some(Position { line, column }) => {
                fault.error.context(format!("in `{}`, line {line}, column {column}", file.place))
            }
            None => fault.error.context(format!("in `{}`", file.place)),
        }
    }
}

impl TextFormat {
    pub fn read(&self, file: &Listed, schema: SchemaRef) -> Batches {
        let (format, file) = (self.clone(), file.clone());
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            if let Err(fault) = format.send_all(&file, &schema, &|batch| sender.blocking_send(Ok(batch)).is_ok()) {
                sender.blocking_send(Err(format.parser.placed(&file, fault))).ok();
            }
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }

    /// Sends a file's rows in batches, until `send` returns false.
    fn send_all(&self, file: &Listed, schema: &SchemaRef, send: &dyn Fn(RecordBatch) -> bool) -> Result<(), Fault> {
        let (input, spelling) = (self.parser.open(file)?, &self.parser.spelling);
        if let Some(layout) = &self.parser.csv {
            let mut sheet = Sheet::open(input, layout, spelling)?;
            while let rows @ 1.. = sheet.advance()? {
                let batch = self.batch(schema, rows, &|_, name, reading| {
                    let column = find_name(sheet.names.iter().map(|(_, name)| name.as_str()), name)?;
                    Some(sheet.column(column, reading, &|value| reading.misfit(name, value)))
                });
                if !send(batch?) {
                    break;
                }
            }
            return Ok(());
        }
        let (mut records, names) =
            (Records::new(input)?, schema.fields().iter().map(|f| f.name().as_str()).collect_vec());
        while let Some(objects) = records.next_batch()? {
            let reader = json::Reader { batch: &objects, spelling };
            let values = reader.fields(&objects.records().map(Some).collect_vec(), &names)?;
            let rows = objects.records().len();
            if !send(self.batch(schema, rows, &|at, name, reading| Some(reader.column(name, &values[at], reading)))?) {
                break;
            }
        }
        Ok(())
    }

    /// `column` gives the values for a place in `schema`, if the file has them.
    fn batch(&self, schema: &SchemaRef, rows: usize, column: &ColumnOfFile<'_>) -> Result<RecordBatch, Fault> {
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let is_constant = self.constants.iter().any(|(name, _)| name == field.name());
            let reading = self.columns.iter().find(|(name, _)| name == field.name()).filter(|_| !is_constant);
            let values = reading.and_then(|(name, reading)| column(at, name, reading));
            values.unwrap_or_else(|| Ok(absent_column(field, &self.constants, rows)?))
        });
        Ok(batch_of(schema.clone(), columns.try_collect()?, rows)?)
    }
}

type ColumnOfFile<'a> = dyn Fn(usize, &str, &Reading) -> Option<Result<ArrayRef, Fault>> + 'a;
