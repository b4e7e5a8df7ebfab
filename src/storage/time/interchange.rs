//! Times on their way from and to other programs, to which nanoseconds are a plain count. They may be at any depth of
//! a list, a struct or a map.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use itertools::Itertools;

use super::nanos::{PLAIN, pack, unpack};
use super::values::counts;
use super::{Kind, WITH_OFFSET, has_nanos, is_finite};
use crate::{Error, Result};

/// Whether a type, or any within it, passes a test.
pub fn holds(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::List(item) | DataType::Map(item, _) => holds(item.data_type(), test),
        DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), test)),
        leaf => test(leaf),
    }
}

/// A type with each of those within it changed.
pub fn map_types(data_type: &DataType, change: &dyn Fn(&DataType) -> DataType) -> DataType {
    let field = |field: &FieldRef| retyped(field, &map_types(field.data_type(), change));
    match data_type {
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        leaf => change(leaf),
    }
}

/// An array with each of those within it changed, if its type is `wanted`.
pub fn map_leaves(
    array: &ArrayRef,
    wanted: fn(&DataType) -> bool,
    change: &dyn Fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let inner = |values: &ArrayRef| map_leaves(values, wanted, change);
    let members = |array: &StructArray| -> Result<StructArray> {
        let columns: Vec<_> = array.columns().iter().map(inner).try_collect()?;
        let fields: Fields =
            array.fields().iter().zip(&columns).map(|(own, new)| retyped(own, new.data_type())).collect();
        Ok(StructArray::try_new(fields, columns, array.nulls().cloned())?)
    };
    Ok(match array.data_type() {
        other if !holds(other, wanted) => array.clone(),
        DataType::List(_) => {
            let (item, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = inner(&values)?;
            Arc::new(ListArray::try_new(retyped(&item, values.data_type()), offsets, values, nulls)?)
        }
        DataType::Map(..) => {
            let (entry, offsets, entries, nulls, sorted) = array.as_map().clone().into_parts();
            let entries = members(&entries)?;
            Arc::new(MapArray::try_new(retyped(&entry, entries.data_type()), offsets, entries, nulls, sorted)?)
        }
        DataType::Struct(_) => Arc::new(members(array.as_struct())?),
        _ => change(array)?,
    })
}

/// Rows with each column changed, under its own name.
pub fn map_batch(batch: &RecordBatch, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<RecordBatch> {
    let columns: Vec<_> = batch.columns().iter().map(change).try_collect()?;
    let fields = batch.schema_ref().fields().iter().zip(&columns).map(|(own, new)| retyped(own, new.data_type()));
    let (schema, rows) = (Schema::new(fields.collect::<Fields>()), Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.into(), columns, &RecordBatchOptions::new().with_row_count(rows))?)
}

fn retyped(field: &FieldRef, data_type: &DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type.clone()))
}

/// Whether no time in an array has digits past the sixth of a second.
pub fn fits_micros(array: &ArrayRef) -> bool {
    match array.data_type() {
        other if !holds(other, has_nanos) => true,
        DataType::List(_) => fits_micros(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns().iter().all(fits_micros),
        DataType::Struct(_) => array.as_struct().columns().iter().all(fits_micros),
        _ => counts(array).is_ok_and(|counts| counts.iter().flatten().all(|packed| unpack(packed).1 == 0)),
    }
}

fn is_nano_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// Changes the finite counts that packing does not leave alone.
fn recount(array: &ArrayRef, to: &DataType, change: fn(i64) -> Result<i64>) -> Result<ArrayRef> {
    let mut counts = counts(array)?;
    if !counts.values().iter().all(|count| PLAIN.contains(count)) {
        let far = |count| if PLAIN.contains(&count) || !is_finite(count) { Ok(count) } else { change(count) };
        counts = Int64Array::try_unary(&counts, far)?;
    }
    Ok(arrow::compute::cast(&counts, to)?)
}

/// Packs the timestamps in nanoseconds that another program wrote.
pub fn from_arrow(array: &ArrayRef) -> Result<ArrayRef> {
    let packed = |nanos: i64| pack(nanos.div_euclid(1_000), nanos.rem_euclid(1_000) as u16);
    map_leaves(array, is_nano_timestamp, &|times| recount(times, times.data_type(), packed))
}

/// Times as any program reads them, with an instant for one that keeps an offset. It fails on a year that Arrow's
/// nanoseconds cannot hold.
pub fn to_arrow(array: &ArrayRef) -> Result<ArrayRef> {
    let plain = |packed: i64| {
        let (micros, nanos) = unpack(packed);
        micros.checked_mul(1_000).and_then(|whole| whole.checked_add(nanos.into())).ok_or_else(|| {
            Error::data("a timestamp in nanoseconds is outside the years 1678 to 2261, which are all that others read")
                .with_hint("cast it to `timestamp(6)`, or to text")
        })
    };
    map_leaves(array, has_nanos, &|times| match times.data_type() {
        &WITH_OFFSET => recount(times, &Kind::Instant.data_type(true), plain),
        own => recount(times, own, plain),
    })
}
