//! The reference's rows to and from Arrow.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use xxhash_rust::xxh3::xxh3_128;

use super::reference::{Row, Table};
use crate::Checked;

const HOUR_MICROS: i64 = 3_600_000_000;
const COLUMNS: [&str; 9] = ["id", "uid", "region", "at_time", "at_date", "seq", "amount", "note", "extra"];

/// Text that sorts at random, and is longer than a statistic is likely to keep.
fn text(number: i64) -> String {
    format!("{0:032x}{0:032x}é{number}", xxh3_128(&number.to_le_bytes()))
}

pub fn source_batch(rows: &[Row]) -> Checked<RecordBatch> {
    let array = |column| -> ArrayRef {
        let values = rows.iter().map(|row| row.get(column).copied());
        match column {
            "uid" | "note" => Arc::new(values.map(|value| value.map(text)).collect::<StringArray>()),
            "at_time" => Arc::new(values.map(|hour| Some(hour? * HOUR_MICROS)).collect::<TimestampMicrosecondArray>()),
            _ => Arc::new(values.collect::<Int64Array>()),
        }
    };
    let columns = ["id", "uid", "region", "at_time", "seq", "note", "raw_amount"];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|column| (column, array(column), true)))?)
}

pub fn table(batch: &RecordBatch) -> Checked<Table> {
    let mut table = Table { columns: Vec::new(), amount_is_float: false, rows: vec![Row::new(); batch.num_rows()] };
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column =
            COLUMNS.into_iter().find(|name| name.eq_ignore_ascii_case(field.name())).ok_or("a stray column")?;
        table.columns.push(column);
        table.amount_is_float |= column == "amount" && field.data_type().is_floating();
        for (row, value) in table.rows.iter_mut().zip(numbers(column, array)?) {
            row.extend(value.map(|value| (column, value)));
        }
    }
    Ok(table)
}

fn numbers(column: &str, array: &ArrayRef) -> Checked<Vec<Option<i64>>> {
    if matches!(column, "uid" | "note") {
        let number = |found: &str| -> Checked<i64> {
            let number = found.rsplit('é').next().unwrap_or_default().parse()?;
            crate::same(found, &text(number)).map(|()| number)
        };
        return cast(array, &DataType::Utf8)?.as_string::<i32>().iter().map(|v| v.map(number).transpose()).collect();
    }
    let array = if array.data_type().is_temporal() { cast(array, &DataType::Int64)? } else { array.clone() };
    let in_units = |value: f64| match column {
        "amount" => value * 2.0,
        "at_time" => value / HOUR_MICROS as f64,
        _ => value,
    };
    Ok(cast(&array, &DataType::Float64)?
        .as_primitive::<Float64Type>()
        .iter()
        .map(|v| Some(in_units(v?) as i64))
        .collect())
}
