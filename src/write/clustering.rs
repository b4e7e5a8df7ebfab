//! The order in which a table's rows are kept.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortColumn, concat, lexsort_to_indices};
use arrow::datatypes::Date32Type;
use itertools::Itertools;

use super::rows::Rows;
use crate::Result;
use crate::scan::Formula;
use incx_storage::time::{MICROS_PER_DAY, days, is_date_or_timestamp, micros};

/// Days since 1970. NULL is a day of its own, which infinity shares.
pub type Day = i32;
const NULL_DAY: Day = i32::MAX;

/// The UTC date of a timestamp.
pub fn day_of(micros: i64) -> Day {
    micros.div_euclid(MICROS_PER_DAY) as Day
}

/// The dates of dates or timestamps.
pub fn days_of(values: &ArrayRef) -> Result<Vec<Day>> {
    let mut days: Vec<Day> = match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => dates.values().to_vec(),
        None => days(&micros(values)?).values().to_vec(),
    };
    if let Some(nulls) = values.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| days[row] = NULL_DAY);
    }
    Ok(days)
}

/// A table's `cluster_by`. With no parts, rows keep their arrival order.
#[derive(Clone, Debug, Default)]
pub struct Clustering {
    pub parts: Arc<[Formula]>,
}

impl Clustering {
    /// Whether the first part is a date or a timestamp.
    pub fn is_by_date(&self) -> bool {
        self.parts.first().is_some_and(|part| is_date_or_timestamp(&part.data_type))
    }

    /// Each row's date, if the clustering is by date.
    pub fn days(&self, batch: &RecordBatch) -> Result<Option<Vec<Day>>> {
        self.is_by_date().then(|| days_of(&self.parts[0].evaluate(batch)?)).transpose()
    }

    /// What rows are ordered by: the parts, with the first as a date if it is a time.
    pub fn sort_keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut keys: Vec<_> = self.parts.iter().map(|part| part.evaluate(batch)).try_collect()?;
        if let Some(days) = self.days(batch)? {
            keys[0] = Arc::new(arrow::array::Date32Array::from(days));
        }
        Ok(keys)
    }

    /// The rows' numbers in clustering order, and each row's date if there is one.
    pub fn order(&self, rows: &Rows) -> Result<(Vec<u32>, Option<Vec<Day>>)> {
        let batches: Vec<_> = rows.batches.iter().map(|batch| self.sort_keys(batch)).try_collect()?;
        let whole = |part: usize| concat(&batches.iter().map(|keys| keys[part].as_ref()).collect_vec());
        let keys: Vec<_> = (0..self.parts.len()).map(whole).try_collect()?;
        let days = keys[0].as_primitive_opt::<Date32Type>().map(|days| days.values().to_vec());
        let order = match &days {
            // Rows of one date keep their order, in which ids and times are usually cheapest to encode.
            Some(days) if keys.len() == 1 => (0..rows.len as u32).sorted_by_key(|&row| days[row as usize]).collect(),
            _ => {
                let columns = keys.into_iter().map(|values| SortColumn { values, options: None }).collect_vec();
                lexsort_to_indices(&columns, None)?.values().to_vec()
            }
        };
        Ok((order, days))
    }
}
