//! How a model's rows differ from the expected ones, whatever their order.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;
use itertools::Itertools;

use crate::Result;
use crate::scan::adapt;
use incx_storage::time::{has_nanos, in_file, map_batch, map_types, printed};

const SHOWN_ROWS: usize = 20;

/// Each row as text, and how many more times the model gives it than is expected.
#[derive(Default)]
pub struct Difference(HashMap<Vec<Option<String>>, i64>);

impl Difference {
    /// Takes rows whose first column says whether the model gave them.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        // Timestamps of one instant are equal, whatever their offsets.
        let in_utc =
            |values: &ArrayRef| adapt(values, &map_types(values.data_type(), &|leaf| in_file(leaf, has_nanos(leaf))));
        let batch = map_batch(batch, |values| printed(&in_utc(values)?))?;
        let (options, values) = (FormatOptions::new().with_null("NULL"), &batch.columns()[1..]);
        let formatters: Vec<_> = values.iter().map(|column| ArrayFormatter::try_new(column, &options)).try_collect()?;
        for (row, is_actual) in batch.column(0).as_boolean().values().iter().enumerate() {
            let cells = values.iter().zip(&formatters).map(|(column, formatter)| {
                let is_null = column.is_null(row) || column.data_type().is_null();
                (!is_null).then(|| formatter.value(row).try_to_string()).transpose()
            });
            *self.0.entry(cells.try_collect()?).or_default() += if is_actual { 1 } else { -1 };
        }
        Ok(())
    }

    /// How many rows are missing or unexpected.
    pub fn rows(&self) -> u64 {
        self.0.values().map(|surplus| surplus.unsigned_abs()).sum()
    }

    /// A table of those rows. They are sorted, so that a row stands beside the one that it should have been.
    pub fn show(&self, names: &[&str]) -> Result<String> {
        let differing = self.0.iter().filter(|(_, surplus)| **surplus != 0).sorted().collect_vec();
        let shown = &differing[..differing.len().min(SHOWN_ROWS)];
        let marks = shown.iter().map(|&(_, &surplus)| {
            let mark = if surplus > 0 { "+ actual" } else { "- expected" };
            if surplus.abs() > 1 { format!("{mark} x{}", surplus.abs()) } else { mark.to_owned() }
        });
        let cells = |at: usize| StringArray::from_iter_values(shown.iter().map(|(row, _)| cell(row[at].as_deref())));
        let columns = names.iter().enumerate().map(|(at, name)| (*name, cells(at)));
        let columns = [("", StringArray::from_iter_values(marks))].into_iter().chain(columns);
        let table = RecordBatch::try_from_iter(columns.map(|(name, cells)| (name, Arc::new(cells) as ArrayRef)))?;
        let table = pretty_format_batches(&[table])?;
        Ok(match differing.len() - shown.len() {
            0 => table.to_string(),
            more => format!("{table}\nand {more} more"),
        })
    }
}

/// Text is quoted where it could be taken for another value.
fn cell(value: Option<&str>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some(text) if text.is_empty() || text == "NULL" || text.trim() != text => format!("{text:?}"),
        Some(text) => text.to_owned(),
    }
}
