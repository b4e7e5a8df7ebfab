//! Hive folders: `name=value`, one level for each column. Rows are sorted by them, so one file is open at a time.

use std::ops::Range;
use std::path::PathBuf;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::partition;
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::error::ArrowError;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::rows::texts;
use crate::{Error, Result};
use incx_storage::format::find_name;
use incx_storage::time::printed;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The positions of the columns that name folders, and of those that stay in the files.
pub struct Partitioning {
    pub keys: Vec<usize>,
    pub kept: Vec<usize>,
}

impl Partitioning {
    pub fn new(schema: &Schema, names: &[String]) -> Result<Self> {
        let all = schema.fields().iter().map(|field| field.name().as_str());
        let find = |name: &String| {
            let unknown = || Error::project(format!("there is no column `{name}` to partition by"));
            let at = find_name(all.clone(), name).ok_or_else(|| unknown().with_suggestion(name, all.clone()))?;
            let kind = schema.field(at).data_type();
            if kind.is_nested() || matches!(kind, DataType::Binary | DataType::BinaryView | DataType::LargeBinary) {
                return Err(Error::project(format!("column `{name}` is nested or binary, and cannot name a folder"))
                    .with_hint("partition by a number, a date or text"));
            }
            Ok(at)
        };
        let keys: Vec<_> = names.iter().map(find).process_results(|keys| keys.unique().collect())?;
        let kept: Vec<_> = (0..schema.fields().len()).filter(|at| !keys.contains(at)).collect();
        if kept.is_empty() {
            return Err(Error::project("no column would be left in the files").with_hint("partition by fewer columns"));
        }
        Ok(Self { keys, kept })
    }

    /// The runs of a sorted batch's rows, each with its folder.
    pub fn runs(&self, batch: &RecordBatch) -> Result<Vec<(PathBuf, Range<usize>)>, ArrowError> {
        if self.keys.is_empty() {
            return Ok(vec![(PathBuf::new(), 0..batch.num_rows())]);
        }
        let keys = batch.project(&self.keys)?;
        let folder = |row: usize| -> Result<PathBuf, ArrowError> {
            let level = |(field, values): (&FieldRef, &ArrayRef)| {
                let value = printed(&values.slice(row, 1)).map_err(|error| ArrowError::ExternalError(error.into()))?;
                let value = texts(&value)?.iter().flatten().next().map_or(NULL.to_owned(), escape);
                Ok(format!("{}={value}", utf8_percent_encode(field.name(), ESCAPED)))
            };
            keys.schema_ref().fields().iter().zip(keys.columns()).map(level).collect()
        };
        partition(keys.columns())?.ranges().into_iter().map(|run| Ok((folder(run.start)?, run))).collect()
    }
}

/// Text that readers would take for NULL has its first letter escaped too.
fn escape(value: &str) -> String {
    match value == NULL || value.eq_ignore_ascii_case("null") {
        true => format!("%{:02X}{}", value.as_bytes()[0], &value[1..]),
        false => utf8_percent_encode(value, ESCAPED).to_string(),
    }
}
