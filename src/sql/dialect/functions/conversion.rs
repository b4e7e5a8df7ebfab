//! Casts that are written as functions, some with a format.

use arrow::datatypes::DataType::{self, Boolean, Date32, Decimal128, Float64, Int64};

use super::{Binding, Call, DUCKDB, SNOWFLAKE};
use crate::sql::dialect::date_part::MICROS_PER_SECOND;
use crate::sql::dialect::kernels::arithmetic::Checked;
use crate::sql::dialect::kernels::from_text::FromText;
use crate::sql::dialect::kernels::time_format::TimeFormat;
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::arithmetic::{arithmetic, as_timestamp};
use crate::sql::dialect::types::{TEXT, TIME, TIMESTAMP, describe, timestamp_tz};
use crate::{Error, Result};

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "to_date try_to_date date", 1..=2, |call| convert(&call, &Date32)),
    (DUCKDB, "date", 1..=1, |call| convert(&call, &Date32)),
    (SNOWFLAKE, "to_time try_to_time time", 1..=2, |call| convert(&call, &TIME)),
    (SNOWFLAKE, "to_timestamp try_to_timestamp", 1..=2, |call| to_timestamp(&call, &TIMESTAMP)),
    (SNOWFLAKE, "to_timestamp_ntz try_to_timestamp_ntz", 1..=2, |call| to_timestamp(&call, &TIMESTAMP)),
    (SNOWFLAKE, "to_timestamp_tz try_to_timestamp_tz", 1..=2, |call| to_timestamp(&call, &timestamp_tz())),
    (SNOWFLAKE, "to_timestamp_ltz try_to_timestamp_ltz", 1..=2, |call| to_timestamp(&call, &timestamp_tz())),
    (DUCKDB, "to_timestamp", 1..=1, |call| since_epoch(&call, MICROS_PER_SECOND, &timestamp_tz())),
    (DUCKDB, "strptime try_strptime", 2..=2, |call| convert(&call, &TIMESTAMP)),
    (SNOWFLAKE, "to_double try_to_double", 1..=1, |call| convert(&call, &Float64)),
    (SNOWFLAKE, "to_boolean try_to_boolean", 1..=1, |call| convert(&call, &Boolean)),
    (SNOWFLAKE, "to_number to_decimal to_numeric try_to_number try_to_decimal try_to_numeric", 1..=3, to_number),
    (SNOWFLAKE, "to_char to_varchar", 1..=2, |call| if call.has(1) { format(&call, 0, 1) } else { call.text(0) }),
    (DUCKDB, "strftime", 2..=2, |call| match call.args[1].data_type {
        TEXT => format(&call, 0, 1),
        _ => format(&call, 1, 0),
    }),
    (DUCKDB, "typeof", 1..=1, |c| Ok(Typed::text(&describe(&c.args[0].data_type).to_uppercase().replace(", ", ",")))),
];

fn is_try(call: &Call) -> bool {
    call.name.starts_with("try_")
}

fn convert(call: &Call, to: &DataType) -> Result<Typed> {
    if !call.has(1) || call.constant_text(1)?.eq_ignore_ascii_case("auto") {
        return call.arg(0).convert(to, call.dialect, is_try(call));
    }
    let format = Some(TimeFormat::for_reading(call.constant_text(1)?, call.dialect)?);
    call.text(0)?.read(FromText { dialect: call.dialect, or_null: is_try(call), format }, to)
}

fn to_timestamp(call: &Call, to: &DataType) -> Result<Typed> {
    match call.args.get(1).and_then(Typed::as_integer) {
        Some(scale @ 0..=6) => since_epoch(call, 10_i64.pow(6 - scale as u32), to),
        Some(_) => Err(call.not_constant(1, "a scale from 0 to 6")),
        None => convert(call, to),
    }
}

/// The first argument as a count of units since 1970.
pub(super) fn since_epoch(call: &Call, micros_per_unit: i64, to: &DataType) -> Result<Typed> {
    let micros = arithmetic(call.number(0)?, Checked::Multiply, Typed::literal(micros_per_unit), call.dialect)?;
    Ok(micros.cast(&Int64, call.dialect)?.plain_cast(&TIMESTAMP).plain_cast(to))
}

fn to_number(call: Call) -> Result<Typed> {
    let (precision, scale) = (call.constant_integer_or(1, 38_u8)?, call.constant_integer_or(2, 0_u8)?);
    if !(1..=38).contains(&precision) || scale > precision {
        return Err(Error::query("a number has 1 to 38 digits, and a scale no larger"));
    }
    call.arg(0).convert(&Decimal128(precision, scale as i8), call.dialect, is_try(&call))
}

fn format(call: &Call, time: usize, format: usize) -> Result<Typed> {
    let time = if call.args[time].data_type == TIME { call.arg(time) } else { as_timestamp(call.time(time)?) };
    Ok(Typed::kernel(TimeFormat::for_writing(call.constant_text(format)?, call.dialect)?, [time], TEXT))
}
