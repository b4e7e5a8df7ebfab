//! Fits a query's rows to a table's columns, by name. A value is stored unchanged or not at all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, RecordBatch, new_null_array};
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

use super::compare::equal;
use crate::scan::adapt;
use crate::{Error, Result};
use incx_storage::decimal::Decimal;
use incx_storage::format::{Column, ColumnType, TableSchema, find_name};
use incx_storage::time::{self, Grammar, Kind, Time, WITH_OFFSET, WallClock, WrittenTime, common_time, printed};

#[derive(Clone)]
pub struct Conform {
    schema: SchemaRef,
    /// Each table column, and where the query has it.
    columns: Vec<(Column, Option<usize>)>,
}

impl Conform {
    pub fn new(rows: &Schema, table: &TableSchema) -> Self {
        let names = rows.fields().iter().map(|field| field.name().as_str());
        let columns = table.columns.iter().map(|column| (column.clone(), find_name(names.clone(), &column.name)));
        Self { schema: table.arrow(), columns: columns.collect() }
    }

    /// For rows whose columns from `first` on are those of the table at `places`, whatever they are named.
    pub fn placing(places: &[usize], first: usize, table: &TableSchema) -> Self {
        let source = |at: usize| places.iter().position(|place| *place == at).map(|nth| first + nth);
        let columns = table.columns.iter().enumerate().map(|(at, column)| (column.clone(), source(at)));
        Self { schema: table.arrow(), columns: columns.collect() }
    }

    /// Where the query has a table column.
    pub fn source_of(&self, column: usize) -> Option<usize> {
        self.columns[column].1
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self.columns.iter().zip(self.schema.fields()).map(|((column, at), field)| match at {
            Some(at) => fit(batch.column(*at), column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        Ok(RecordBatch::try_new(self.schema.clone(), arrays.try_collect()?)?)
    }
}

fn fit(values: &ArrayRef, column: &Column, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(values.clone());
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(to, values.len()));
    }
    let own = ColumnType::of(values.data_type());
    if own.as_ref() == Some(&column.kind) || own == ColumnType::of(&ColumnType::with_interval_parts(to)) {
        return adapt(values, to).map_err(|error| error.context(format!("column `{}`", column.name)));
    }
    let misfit = |row: usize| {
        let value =
            printed(values).ok().and_then(|values| array_value_to_string(&values, row).ok()).unwrap_or_default();
        let value: String = value.chars().take(100).collect();
        let Column { name, kind, .. } = column;
        Error::data(format!("column `{name}` is {kind}, which cannot hold the value {value} unchanged")).with_hint(
            "cast it in the model, or retype the column with `--full-refresh` or on_schema_change='sync_all_columns'",
        )
    };
    let first_value = || values.logical_nulls().and_then(|nulls| nulls.valid_indices().next()).unwrap_or(0);
    let own = own.map(|own| own.arrow()).filter(|own| converts(own, to)).ok_or_else(|| misfit(first_value()))?;
    let exact = read_text(&adapt(values, &own)?, to)?;
    let stored = recast(&exact, to)?;
    let kept: BooleanArray = equal(&exact, &recast(&stored, exact.data_type())?)?;
    match (0..values.len()).find(|&row| values.is_valid(row) && (stored.is_null(row) || !kept.value(row))) {
        Some(row) => Err(misfit(row)),
        None => Ok(stored),
    }
}

fn recast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match common_time(values.data_type(), to) {
        Some(_) => time::cast(values, to, WallClock::default()),
        None if values.data_type().is_nested() && time::holds(to, time::has_nanos) => adapt(values, to),
        None => Ok(cast(values, to)?),
    }
}

/// Arrow would turn a number into a time and back, which is no sign that the value is the same.
/// Nor does it spell a timestamp as either dialect does, or know that not all text is JSON.
fn converts(from: &DataType, to: &DataType) -> bool {
    if common_time(from, to).is_some() || *from == WITH_OFFSET || *to == WITH_OFFSET {
        return common_time(from, to).is_some();
    }
    let mixes_number_and_time = (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric());
    let spells_timestamp = matches!(from, DataType::Timestamp(..)) && to.is_string();
    let makes_json = holds_json(to) && !holds_json(from);
    !mixes_number_and_time && !spells_timestamp && !makes_json && can_cast_types(from, to) && can_cast_types(to, from)
}

fn holds_json(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) | DataType::Map(item, _) => holds_json(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_json(field.data_type())),
        other => *other == ColumnType::Json.arrow(),
    }
}

/// Text has many spellings of one time or fraction, so it is judged by the value that it spells. Text that spells
/// none becomes NULL.
fn read_text(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if !values.data_type().is_string() {
        return Ok(values.clone());
    }
    let texts = cast(values, &DataType::Utf8View)?;
    let texts = texts.as_string_view().iter().map(|text| text.map(str::trim));
    match to {
        DataType::Date32 | DataType::Timestamp(..) => {
            let times = texts.map(|text| WrittenTime::parse(text?, Grammar::File)?.in_utc()).collect_vec();
            let has_nanos = times.iter().flatten().any(|time| time.nanos > 0);
            let fits = |time: &Time| !has_nanos || time::pack(time.micros, time.nanos).is_ok();
            time::collect(times.into_iter().map(|time| Ok(time.filter(fits))), &Kind::Naive.data_type(has_nanos))
        }
        DataType::Decimal128(digits, scale) => {
            let numbers: Decimal128Array = texts.map(|text| Decimal::parse(text?)?.exact((*scale).into())).collect();
            Ok(Arc::new(numbers.null_if_overflow_precision(*digits).with_data_type(to.clone())))
        }
        DataType::Float32 | DataType::Float64 => Ok(cast(values, &DataType::Float64)?),
        _ => Ok(values.clone()),
    }
}
