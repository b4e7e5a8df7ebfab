//! Values as another program wrote them, in the one Arrow form that we use for their type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, ListArray, MapArray, StringViewArray, StructArray,
    new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Fields, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use uuid::Uuid;

use super::text::is_held;
use crate::{Error, Result};
use incx_storage::format::{ColumnType, find_name};
use incx_storage::time::{cast_exactly, is_date_or_timestamp};

/// Casts, failing on a value that does not fit.
pub fn adapt(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let array: ArrayRef = match (array.data_type(), to) {
        (DataType::Float64, DataType::Float64) => return Ok(with_one_nan::<Float64Type>(array, f64::NAN)),
        (DataType::Float32, DataType::Float32) => return Ok(with_one_nan::<Float32Type>(array, f32::NAN)),
        (DataType::Float32, DataType::Float64) => with_one_nan::<Float32Type>(array, f32::NAN),
        (from, to) if from == to => return Ok(array.clone()),
        _ if array.logical_null_count() == array.len() => return Ok(new_null_array(to, array.len())),
        (from, to) if is_date_or_timestamp(from) && is_date_or_timestamp(to) => return cast_exactly(array, to),
        (DataType::Time64(_), DataType::Time64(_)) => return cast_exactly(array, to),
        (DataType::FixedSizeBinary(16), DataType::Utf8View | DataType::Utf8) => {
            let ids = array.as_fixed_size_binary().iter().map(|id| Some(Uuid::from_slice(id?).ok()?.to_string()));
            Arc::new(ids.collect::<StringViewArray>())
        }
        (DataType::FixedSizeBinary(12), DataType::Interval(_)) => {
            let intervals = array.as_fixed_size_binary().iter().map(|bytes| parquet_interval(bytes?));
            Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
        }
        (DataType::Interval(_), DataType::Struct(parts)) => return interval_parts(array, parts),
        (parts, DataType::Interval(_)) if ColumnType::of(parts) == Some(ColumnType::interval_parts()) => {
            from_parts(array.as_struct())
        }
        (DataType::Int64, DataType::Float64) => {
            let is_rounded = |&whole: &i64| whole as f64 as i128 != i128::from(whole);
            match array.as_primitive::<Int64Type>().iter().flatten().find(is_rounded) {
                Some(whole) => return Err(Error::data(format!("a double cannot hold {whole} unchanged"))),
                None => array.clone(),
            }
        }
        (DataType::Decimal128(16.., _), DataType::Float64) => {
            let texts = cast(array, &DataType::Utf8View)?;
            let is_rounded = |text: &&str| !text.parse::<f64>().is_ok_and(|value| is_held(text, value));
            match texts.as_string_view().iter().flatten().find(is_rounded) {
                Some(number) => return Err(Error::data(format!("a double cannot hold {number} unchanged"))),
                None => texts,
            }
        }
        (DataType::Struct(_), DataType::Struct(fields)) => return by_name(array.as_struct(), fields),
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            return Ok(Arc::new(ListArray::try_new(item.clone(), offsets, adapt(&values, item.data_type())?, nulls)?));
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), entry.data_type()) else { return Ok(array.clone()) };
            // Writers name a map's two fields as they like.
            let parts = map.entries().columns().iter().zip(pair).map(|(part, field)| adapt(part, field.data_type()));
            let entries = StructArray::try_new(pair.clone(), parts.try_collect()?, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            return Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?));
        }
        _ => array.clone(),
    };
    Ok(cast_with_options(&array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Programs write NaN with either sign, and Arrow would put a negative one below every number.
fn with_one_nan<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> ArrayRef {
    let (floats, is_nan) = (array.as_primitive::<T>(), |value: T::Native| value.partial_cmp(&value).is_none());
    match floats.values().iter().fold(false, |found, value| found | is_nan(*value)) {
        true => Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })),
        false => array.clone(),
    }
}

fn interval_parts(intervals: &ArrayRef, parts: &Fields) -> Result<ArrayRef> {
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(intervals.unary::<_, Int32Type>(|interval| interval.months)),
        Arc::new(intervals.unary::<_, Int32Type>(|interval| interval.days)),
        Arc::new(intervals.unary::<_, Int64Type>(|interval| interval.nanoseconds)),
    ];
    Ok(Arc::new(StructArray::try_new(parts.clone(), columns, intervals.nulls().cloned())?))
}

fn from_parts(parts: &StructArray) -> ArrayRef {
    let [months, days] = [0, 1].map(|at| parts.column(at).as_primitive::<Int32Type>().values());
    let all = itertools::izip!(months, days, parts.column(2).as_primitive::<Int64Type>().values());
    let intervals = all.map(|(months, days, nanos)| IntervalMonthDayNano::new(*months, *days, *nanos));
    Arc::new(IntervalMonthDayNanoArray::new(intervals.collect(), parts.nulls().cloned()))
}

/// Months, days and milliseconds.
fn parquet_interval(bytes: &[u8]) -> Option<IntervalMonthDayNano> {
    let ([months, days, millis], _) = bytes.as_chunks::<4>() else { return None };
    let nanos = i64::from(u32::from_le_bytes(*millis)) * 1_000_000;
    Some(IntervalMonthDayNano::new(i32::from_le_bytes(*months), i32::from_le_bytes(*days), nanos))
}

/// A struct gains fields over time, as a file gains columns.
fn by_name(array: &StructArray, fields: &Fields) -> Result<ArrayRef> {
    let names = array.column_names();
    let columns = fields.iter().map(|field| match find_name(names.iter().copied(), field.name()) {
        Some(at) => adapt(array.column(at), field.data_type()),
        None => Ok(new_null_array(field.data_type(), array.len())),
    });
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns.try_collect()?, array.nulls().cloned())?))
}

/// The values of a column that a file does not hold.
pub(super) fn absent_column(field: &Field, constants: &[(String, ScalarValue)], rows: usize) -> Result<ArrayRef> {
    match constants.iter().find(|(name, _)| name == field.name()) {
        Some((_, value)) => adapt(&value.to_array_of_size(rows)?, field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows)),
    }
}
