//! A contract's `not_null` and `check` constraints, tested on each row as it is written.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

use super::Conform;
use crate::scan::Formula;
use crate::{Error, Result};
use incx_storage::format::TableSchema;

/// A message shows this many of a row's columns, and this many characters of each.
const SHOWN: (usize, usize) = (8, 40);

pub struct Checks {
    /// The columns that the conditions read. Rows are matched to them by name.
    pub columns: TableSchema,
    /// Each constraint as a message names it, and a condition that may be NULL but not false.
    pub conditions: Vec<(String, Formula)>,
}

impl Checks {
    pub fn apply(&self, batch: &RecordBatch) -> Result<()> {
        let conform = Conform::new(batch.schema_ref(), &self.columns);
        let batch = conform.apply(batch)?;
        for (constraint, condition) in &self.conditions {
            let met = condition.evaluate(&batch)?;
            let Some(met) = met.as_boolean_opt().filter(|met| met.has_false()) else { continue };
            let row = (0..met.len()).find(|&row| met.is_valid(row) && !met.value(row)).unwrap_or_default();
            let others = (0..batch.num_columns()).filter(|&at| conform.source_of(at).is_some());
            let first = condition.columns.iter().copied().chain(others).unique().take(SHOWN.0);
            let show = |at: usize| -> Result<String> {
                let values = incx_storage::time::printed(batch.column(at))?;
                let values = ArrayFormatter::try_new(&values, &FormatOptions::new().with_null("NULL"))?;
                let value: String = values.value(row).try_to_string()?.chars().take(SHOWN.1).collect();
                Ok(format!("{} = {value}", self.columns.columns[at].name))
            };
            let shown: Vec<_> = first.map(show).try_collect()?;
            return Err(Error::data(format!("a row breaks the constraint {constraint}: {}", shown.join(", ")))
                .with_hint("fix or filter such rows in the model, or change its `constraints`"));
        }
        Ok(())
    }
}
