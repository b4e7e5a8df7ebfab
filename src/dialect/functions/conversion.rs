//! Casts that are written as functions, some with a format.

use arrow::datatypes::DataType::{self, BinaryView, Boolean, Date32, Decimal128, Float64};

use super::conditional::coalesce;
use super::encoding::binary_as_text;
use super::{Binding, Call, DUCKDB, SNOWFLAKE};
use crate::dialect::kernels::from_text::FromText;
use crate::dialect::kernels::number_format::{Layout, NumberFormat};
use crate::dialect::kernels::time_format::TimeFormat;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::time::{as_timestamp, session_zone};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{MAX_DIGITS, TEXT, TIME, TIMESTAMP, decimal, digits, is_date_or_timestamp, timestamp_tz};
use crate::{Error, Result};
use incx_storage::time::{WITH_OFFSET, with_nanos};

pub(super) const FALLIBLE: &[Binding] = &[
    (SNOWFLAKE, "to_date", 1..=2, |call| convert(&call, &Date32)),
    (SNOWFLAKE, "to_time", 1..=2, |call| convert(&call, &TIME)),
    (SNOWFLAKE, "to_timestamp to_timestamp_ntz", 1..=2, |call| to_timestamp(&call, &TIMESTAMP)),
    (SNOWFLAKE, "to_timestamp_tz", 1..=2, |call| to_timestamp(&call, &WITH_OFFSET)),
    (SNOWFLAKE, "to_timestamp_ltz", 1..=2, |call| to_timestamp(&call, &timestamp_tz())),
    (DUCKDB, "strptime", 2..=2, strptime),
    (SNOWFLAKE, "to_double", 1..=2, |call| read_number(&call, call.has(1), &Float64)),
    (SNOWFLAKE, "to_boolean", 1..=1, |call| convert(&call, &Boolean)),
    (SNOWFLAKE, "to_number to_decimal to_numeric", 1..=4, to_number),
];

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "date", 1..=2, |call| convert(&call, &Date32)),
    (DUCKDB, "date", 1..=1, |call| convert(&call, &Date32)),
    (SNOWFLAKE, "time", 1..=2, |call| convert(&call, &TIME)),
    (DUCKDB, "to_timestamp", 1..=1, |call| since_epoch(&call, 0, &timestamp_tz())),
    (SNOWFLAKE, "to_char to_varchar", 1..=2, to_char),
    (DUCKDB, "strftime", 2..=2, |call| match call.args[1].data_type {
        DataType::Null => call.text(1),
        TEXT => format(&call, 0, 1),
        _ => format(&call, 1, 0),
    }),
];

fn convert(call: &Call, to: &DataType) -> Result<Typed> {
    if !call.has(1) || call.constant_text(1)?.eq_ignore_ascii_case("auto") {
        return call.arg(0).convert_in_full(to, call.dialect, call.or_null);
    }
    let format = TimeFormat::for_reading(call.constant_text(1)?, call.dialect)?;
    if is_date_or_timestamp(&call.args[0].data_type) {
        return call.arg(0).convert_in_full(to, call.dialect, false);
    }
    let to = with_nanos(to, format.has_fraction());
    call.text(0)?.read(FromText { dialect: call.dialect, or_null: call.or_null, format: Some(format) }, &to)
}

/// Reads text with the first format that fits. The result has a time zone if any format has an offset.
fn strptime(call: Call) -> Result<Typed> {
    let written = call.written_list(1).filter(|formats| !formats.is_empty()).unwrap_or_else(|| vec![call.arg(1)]);
    let format = |written: &Typed| {
        TimeFormat::for_reading(written.as_text().ok_or_else(|| call.not_constant(1, "text in quotes"))?, call.dialect)
    };
    let formats = written.iter().map(format).collect::<Result<Vec<_>>>()?;
    let to = if formats.iter().any(TimeFormat::has_offset) { timestamp_tz() } else { TIMESTAMP };
    let to = with_nanos(&to, formats.iter().any(TimeFormat::has_nanos));
    let attempts = formats.into_iter().zip(1..).map(|(format, number)| {
        let or_null = call.or_null || number < written.len();
        let reader = FromText { dialect: call.dialect, or_null, format: Some(format) };
        Ok(Typed::kernel(reader, [call.text(0)?], session_zone().label(&to)).plain_cast(&to))
    });
    coalesce(attempts.collect::<Result<_>>()?, call.dialect)
}

fn to_timestamp(call: &Call, to: &DataType) -> Result<Typed> {
    match call.args.get(1).and_then(Typed::as_integer) {
        Some(scale @ 0..=9) => {
            let places = digits(&call.number(0)?.data_type).map_or(0, |(_, places)| places);
            since_epoch(call, scale as i8, &with_nanos(to, scale + i64::from(places) > 6))
        }
        Some(_) => Err(call.not_constant(1, "a scale from 0 to 9")),
        None => convert(call, to),
    }
}

/// The first argument as a count since 1970, of units of `10^-scale` seconds.
pub(super) fn since_epoch(call: &Call, scale: i8, to: &DataType) -> Result<Typed> {
    call.number(0)?.since_epoch(scale, to, call.dialect)
}

fn to_number(call: Call) -> Result<Typed> {
    let has_format = call.arg(1).data_type == TEXT;
    let first = 1 + usize::from(has_format);
    let (precision, scale) = (call.constant_integer_or(first, 38_u8)?, call.constant_integer_or(first + 1, 0_u8)?);
    if !(1..=38).contains(&precision) || scale > precision || call.has(first + 2) {
        return Err(Error::query("a number has 1 to 38 digits, and a scale no larger"));
    }
    read_number(&call, has_format, &Decimal128(precision, scale as i8))
}

fn read_number(call: &Call, has_format: bool, to: &DataType) -> Result<Typed> {
    let mut value = call.arg(0);
    if has_format && !call.constant_text(1)?.eq_ignore_ascii_case("auto") {
        let layout = Layout::Read { format: NumberFormat::new(call.constant_text(1)?)?, or_null: call.or_null };
        value = Typed::kernel(layout, [call.text(0)?], TEXT);
    }
    value.convert(to, call.dialect, call.or_null)
}

fn to_char(call: Call) -> Result<Typed> {
    let data_type = &call.args[0].data_type;
    match data_type {
        BinaryView => binary_as_text(&call),
        _ if !call.has(1) || data_type.is_null() => call.text(0),
        _ if data_type.is_numeric() => {
            let format = NumberFormat::new(call.constant_text(1)?)?;
            let number = match format.places()? {
                Some(places) => call.cast(0, &decimal(MAX_DIGITS, places.min(37) as i8))?,
                None if data_type.is_floating() => return Err(unsupported("'TM9' as the format of a float")),
                None => call.arg(0),
            };
            Ok(Typed::kernel(Layout::Write(format), [number.cast(&TEXT, call.dialect)?], TEXT))
        }
        _ => format(&call, 0, 1),
    }
}

fn format(call: &Call, time: usize, format: usize) -> Result<Typed> {
    let (time, format) =
        (call.time_or_clock(time)?, TimeFormat::for_writing(call.constant_text(format)?, call.dialect)?);
    Ok(Typed::kernel(format, [as_timestamp(time).labelled()], TEXT))
}
