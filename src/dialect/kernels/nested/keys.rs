//! Bytes that compare as nested values and variants do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int16Array, make_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use arrow::row::{RowConverter, Rows, SortField};

use super::json::{Json, Shape};
use crate::Result;
use crate::dialect::date_part::MICROS_PER_DAY;
use crate::dialect::kernels::Kernel;
use incx_storage::time::{WITH_OFFSET, with_offsets};

pub(super) fn row_keys(columns: &[ArrayRef], orders: &[SortOptions]) -> Result<Rows> {
    let fields = columns.iter().zip(orders);
    let fields = fields.map(|(column, order)| SortField::new_with_options(column.data_type().clone(), *order));
    let columns: Vec<_> = columns.iter().map(comparable).collect::<Result<_>>()?;
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}

/// The values with one form for those that are equal: zeros, NaNs, intervals of one length, and timestamps of one instant.
fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => {
            let floats = values.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        DataType::Float64 => {
            let floats = values.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            Arc::new(values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, IntervalMonthDayNanoType>(|value| {
                const DAY: i64 = MICROS_PER_DAY * 1000;
                let days = i64::from(value.days) + value.nanoseconds.div_euclid(DAY);
                let months = value.months.saturating_add(days.div_euclid(30) as i32);
                IntervalMonthDayNano::new(months, days.rem_euclid(30) as i32, value.nanoseconds.rem_euclid(DAY))
            }))
        }
        &WITH_OFFSET => with_offsets(values, &(Arc::new(Int16Array::from_value(0, values.len())) as ArrayRef))?,
        nested if nested.is_nested() => {
            let data = values.to_data();
            let parts = data.child_data().iter().map(|part| Ok(comparable(&make_array(part.clone()))?.to_data()));
            let parts = parts.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(parts).build()?)
        }
        _ => values.clone(),
    })
}

/// Makes one key of its arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum SortKey {
    /// The key of one value, which is NULL if the value is. Within a value, NULLs are equal to each other and larger
    /// than all else.
    Value,
    /// The key of several values, each in its own order.
    Ordered(Vec<SortOptions>),
}

impl Kernel for SortKey {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let (keys, nulls) = match self {
            Self::Value => {
                (row_keys(args, &[SortOptions { descending: false, nulls_first: false }])?, args[0].logical_nulls())
            }
            Self::Ordered(orders) => (row_keys(args, orders)?, None),
        };
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let keys = keys.iter().enumerate().map(|(row, key)| is_valid(row).then(|| key.data()));
        Ok(Arc::new(keys.collect::<BinaryViewArray>()))
    }
}

/// A variant's key: numbers by value, strings by their characters, arrays item by item, and unlike kinds by kind.
pub(in crate::dialect) fn variant_key(json: Json) -> Vec<u8> {
    let mut key = Vec::new();
    if json.shape() == Shape::Array {
        key.push(Shape::Array as u8);
        json.items().for_each(|item| push_key(item, &mut key));
    } else {
        push_key(json, &mut key);
    }
    key
}

fn push_key(json: Json, key: &mut Vec<u8>) {
    key.push(json.shape() as u8);
    let Some(number) = json.only(Shape::Number).and_then(|number| number.0.parse::<f64>().ok()) else {
        return key.extend(json.text().bytes().chain([0]));
    };
    // Adding zero takes the sign off a zero.
    let bits = (number + 0.0).to_bits();
    key.extend((if number < 0.0 { !bits } else { bits | 1 << 63 }).to_be_bytes());
    // Exact numbers can differ by less than a double shows. Those of one double have whole parts of one length.
    let digits = json.0.trim_start_matches(['-', '0', '.']);
    if !json.is_double() && digits.len() > 15 {
        key.extend(digits.bytes().map(|digit| if number < 0.0 { !digit } else { digit }));
    }
    key.push(if number < 0.0 { u8::MAX } else { 0 });
}
