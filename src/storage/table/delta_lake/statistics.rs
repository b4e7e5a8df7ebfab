//! A file's statistics as Delta has them. Readers skip files by these, so what is not certain is left out.

use std::collections::BTreeMap;

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::format::{Bound, ColumnType, DataFile, TableSchema};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Statistics<'a> {
    /// Deleted rows included.
    num_records: u64,
    min_values: BTreeMap<&'a str, Box<RawValue>>,
    max_values: BTreeMap<&'a str, Box<RawValue>>,
    null_count: BTreeMap<&'a str, u64>,
    /// Never true: bounds cover deleted rows, and are rounded outwards.
    tight_bounds: bool,
}

pub fn describe(file: &DataFile, schema: &TableSchema) -> Option<String> {
    let mut all = Statistics { num_records: file.rows, ..Statistics::default() };
    for column in &schema.columns {
        let (name, kind) = (column.name.as_str(), &column.kind.in_unit(false));
        let is_nested = matches!(kind, ColumnType::List(_) | ColumnType::Struct(_) | ColumnType::Map(..));
        let Some(stats) = file.stats.get(&column.id).filter(|_| !is_nested) else { continue };
        all.null_count.extend(stats.nulls.map(|nulls| (name, nulls)));
        let is_certain = match kind {
            ColumnType::Float32 | ColumnType::Float64 => stats.nans == Some(0),
            _ => !stats.loose_min && !stats.loose_max,
        };
        let min = stats.min.as_ref().and_then(|min| value(min, kind, false));
        let max = stats.max.as_ref().and_then(|max| value(max, kind, true));
        if let (true, Some(min), Some(max)) = (is_certain, min, max) {
            all.min_values.insert(name, min);
            all.max_values.insert(name, max);
        }
    }
    serde_json::to_string(&all).ok()
}

fn value(bound: &Bound, kind: &ColumnType, is_upper: bool) -> Option<Box<RawValue>> {
    let time = |millis: i64, format: &str| {
        let time = DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
        to_raw_value(&time.format(format).to_string()).ok()
    };
    let millis = |micros: i64| micros.div_euclid(1000) + i64::from(is_upper && micros % 1000 != 0);
    match (kind, bound) {
        (ColumnType::Date, Bound::Int(days)) => time(days.checked_mul(86_400_000)?, "%Y-%m-%d"),
        (ColumnType::Timestamp, Bound::Int(micros)) => time(millis(*micros), "%Y-%m-%dT%H:%M:%S%.3f"),
        (ColumnType::TimestampTz, Bound::Int(micros)) => time(millis(*micros), "%Y-%m-%dT%H:%M:%S%.3fZ"),
        (ColumnType::Decimal(digits, scale), Bound::Int(unscaled)) => {
            RawValue::from_string(Decimal128Type::format_decimal(i128::from(*unscaled), *digits, *scale)).ok()
        }
        (ColumnType::Float32 | ColumnType::Float64 | ColumnType::Text, _) => to_raw_value(bound).ok(),
        _ => kind.integer_digits().and_then(|_| to_raw_value(bound).ok()),
    }
}
