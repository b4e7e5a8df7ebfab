//! Functions of dates and times. The session's time zone is UTC, and weeks start on Monday.

use arrow::datatypes::DataType::{Date32, Float64, Int32, Int64, Timestamp};
use arrow::datatypes::TimeUnit;
use datafusion::functions::datetime;
use datafusion::logical_expr::Operator;

use super::conversion::since_epoch;
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE, numeric};
use crate::Result;
use crate::format::Dialect::{self, DuckDb, Snowflake};
use crate::sql::dialect::date_part::DatePart::{self, *};
use crate::sql::dialect::date_part::MICROS_PER_SECOND;
use crate::sql::dialect::kernels::arithmetic::{Checked, Rounding};
use crate::sql::dialect::kernels::calendar::{Intervals, UnitsSinceEpoch, Zone};
use crate::sql::dialect::kernels::time_format::TimeFormat;
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::arithmetic::{arithmetic, as_timestamp, shift, units};
use crate::sql::dialect::meaning::unify::case;
use crate::sql::dialect::types::{INTERVAL, TEXT, TIME, TIMESTAMP, timestamp_tz};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "current_timestamp", 0..=0, |_| Ok(now())),
    (SNOWFLAKE, "localtimestamp getdate systimestamp", 0..=0, |_| Ok(now())),
    (DUCKDB, "now get_current_timestamp transaction_timestamp", 0..=0, |_| Ok(now())),
    (SNOWFLAKE, "sysdate", 0..=0, |_| Ok(now().plain_cast(&TIMESTAMP))),
    (DUCKDB, "localtimestamp", 0..=0, |_| Ok(now().plain_cast(&TIMESTAMP))),
    (BOTH, "current_date", 0..=0, |_| Ok(now().plain_cast(&Date32))),
    (DUCKDB, "today", 0..=0, |_| Ok(now().plain_cast(&Date32))),
    (
        BOTH,
        "year quarter month week weekofyear day dayofmonth dayofweek dayofyear hour minute second",
        1..=1,
        named_part,
    ),
    (SNOWFLAKE, "weekiso dayofweekiso yearofweek yearofweekiso", 1..=1, named_part),
    (DUCKDB, "isodow isoyear weekday millisecond microsecond epoch epoch_us", 1..=1, named_part),
    (DUCKDB, "epoch_ms", 1..=1, |call| match call.args[0].data_type.is_numeric() {
        true => since_epoch(&call, 1_000, &TIMESTAMP),
        false => named_part(call),
    }),
    (SNOWFLAKE, "dayname", 1..=1, |call| formatted(&call, "DY")),
    (SNOWFLAKE, "monthname", 1..=1, |call| formatted(&call, "MON")),
    (DUCKDB, "dayname", 1..=1, |call| formatted(&call, "%A")),
    (DUCKDB, "monthname", 1..=1, |call| formatted(&call, "%B")),
    (DUCKDB, "date_add", 2..=2, |call| arithmetic(call.time(0)?, Checked::Add, call.arg(1), call.dialect)),
    (DUCKDB, "to_years to_months to_weeks to_days to_hours to_minutes", 1..=1, to_interval),
    (DUCKDB, "to_seconds to_milliseconds to_microseconds", 1..=1, to_interval),
    (DUCKDB, "last_day", 1..=1, |call| last_day(&call, Month)),
    (DUCKDB, "make_date", 3..=3, |call| call.builtin_of(&Int32, datetime::make_date())),
    (SNOWFLAKE, "date_from_parts datefromparts", 3..=3, date_from_parts),
    (SNOWFLAKE, "convert_timezone", 3..=3, convert_timezone),
    (DUCKDB, "timezone", 2..=2, at_time_zone),
];

pub(super) const PART_FIRST: &[Binding] = &[
    (BOTH, "dateadd", 3..=3, date_add),
    (SNOWFLAKE, "timeadd timestampadd", 3..=3, date_add),
    (BOTH, "datediff", 3..=3, date_diff),
    (SNOWFLAKE, "timediff timestampdiff", 3..=3, date_diff),
    (DUCKDB, "date_diff", 3..=3, date_diff),
    (BOTH, "date_part", 2..=2, |call| extract(&call, call.date_part(0)?, 1)),
    (DUCKDB, "datepart", 2..=2, |call| extract(&call, call.date_part(0)?, 1)),
    (BOTH, "date_trunc", 2..=2, |call| date_trunc(&call, call.date_part(0)?, 1)),
    (DUCKDB, "datetrunc", 2..=2, |call| date_trunc(&call, call.date_part(0)?, 1)),
];

pub(super) const PART_SECOND: &[Binding] = &[
    (SNOWFLAKE, "last_day", 1..=2, |call| last_day(&call, if call.has(1) { call.date_part(1)? } else { Month })),
    (SNOWFLAKE, "trunc truncate", 1..=2, |call| match call.args[0].data_type {
        Date32 | Timestamp(..) => date_trunc(&call, call.date_part(1)?, 0),
        _ => numeric::truncate(call),
    }),
];

fn now() -> Typed {
    let now = Typed::new(datetime::expr_fn::now(), Timestamp(TimeUnit::Nanosecond, None));
    now.plain_cast(&TIMESTAMP).plain_cast(&timestamp_tz())
}

/// A date stays a date, unless the part is shorter than a day.
fn date_add(call: Call) -> Result<Typed> {
    let (part, time) = (call.date_part(0)?, call.time(2)?);
    let stays_date = time.data_type == Date32 && part.unit()?.nanoseconds == 0;
    let shifted = shift(time, Checked::Add, units(part, call.arg(1), call.dialect)?);
    Ok(if stays_date { shifted.plain_cast(&Date32) } else { shifted })
}

/// The boundaries that are crossed, but DuckDB counts weeks as sevens of days.
fn date_diff(call: Call) -> Result<Typed> {
    let part = call.date_part(0)?;
    part.unit()?;
    let sevens = part == Week && call.dialect == DuckDb;
    let count = |index: usize| -> Result<Typed> {
        let time = if call.args[index].data_type == TIME { call.arg(index) } else { as_timestamp(call.time(index)?) };
        Ok(Typed::kernel(UnitsSinceEpoch(if sevens { Day } else { part }), [time], Int64))
    };
    let difference = Typed::kernel(Checked::Subtract, [count(2)?, count(1)?], Int64);
    Ok(if sevens { Typed::kernel(Checked::Quotient, [difference, Typed::literal(7_i64)], Int64) } else { difference })
}

fn named_part(call: Call) -> Result<Typed> {
    extract(&call, DatePart::parse(call.name, call.dialect)?, 0)
}

fn extract(call: &Call, part: DatePart, index: usize) -> Result<Typed> {
    let time = match (&call.args[index].data_type, part) {
        (&INTERVAL, Epoch) => return Ok(Typed::kernel(Intervals::Epoch, [call.arg(index)], Float64)),
        (&INTERVAL, Year | Month | Day | Hour | Minute | Second) | (&TIME, _) => call.arg(index),
        _ => call.time(index)?,
    };
    let count = |unit| {
        let time = if time.data_type == TIME { time.clone() } else { as_timestamp(time.clone()) };
        Typed::kernel(UnitsSinceEpoch(unit), [time], Int64)
    };
    match part {
        Epoch if call.dialect == DuckDb => {
            let second = Typed::literal(MICROS_PER_SECOND as f64);
            Ok(count(Microsecond).plain_cast(&Float64).operate(Operator::Divide, second, Float64))
        }
        Epoch => Ok(count(Second)),
        EpochMillisecond => Ok(count(Millisecond)),
        EpochMicrosecond => Ok(count(Microsecond)),
        IsoDayOfWeek => {
            let from_sunday = extract(call, DayOfWeek, index)?;
            let is_sunday = from_sunday.expr.clone().eq(Typed::literal(0_i64).expr);
            case(None, vec![(is_sunday, Typed::literal(7_i64))], from_sunday, call.dialect)
        }
        _ => Ok(Typed::builtin(datetime::date_part(), vec![Typed::literal(part.name()), time])?.plain_cast(&Int64)),
    }
}

/// Snowflake keeps a date a date, and DuckDB makes it a timestamp.
fn date_trunc(call: &Call, part: DatePart, index: usize) -> Result<Typed> {
    let time = call.time(index)?;
    let stays_date = time.data_type == Date32 && call.dialect == Snowflake;
    part.unit()?;
    let start = Typed::builtin(datetime::date_trunc(), vec![Typed::literal(part.name()), as_timestamp(time)])?;
    Ok(if stays_date { start.plain_cast(&Date32) } else { start })
}

fn add(time: Typed, part: DatePart, count: Typed, dialect: Dialect) -> Result<Typed> {
    Ok(shift(time, Checked::Add, units(part, count, dialect)?))
}

fn last_day(call: &Call, part: DatePart) -> Result<Typed> {
    // Units count from the first day of 1970, and weeks from the Monday before it.
    let origin = Typed::literal(if part == Week { -3 } else { 0 }).plain_cast(&Date32);
    let elapsed = Typed::kernel(UnitsSinceEpoch(part), [as_timestamp(call.time(0)?)], Int64);
    let next = add(add(origin, part, elapsed, call.dialect)?, part, Typed::literal(1), call.dialect)?;
    Ok(add(next, Day, Typed::literal(-1), call.dialect)?.plain_cast(&Date32))
}

/// Months and days past the ends of their ranges carry over.
fn date_from_parts(call: Call) -> Result<Typed> {
    let mut date = Typed::literal(0_i32).plain_cast(&Date32);
    for (index, (part, first)) in [(Year, 1970_i64), (Month, 1), (Day, 1)].into_iter().enumerate() {
        let count = Typed::kernel(Checked::Subtract, [call.integer(index)?, Typed::literal(first)], Int64);
        date = add(date, part, count, call.dialect)?;
    }
    Ok(date.plain_cast(&Date32))
}

fn to_interval(call: Call) -> Result<Typed> {
    let part = DatePart::parse(call.name.trim_start_matches("to_"), call.dialect)?;
    let count = call.number(0)?;
    match part {
        Second | Millisecond => {
            let micros = Typed::literal(part.unit()?.nanoseconds / 1_000);
            units(Microsecond, arithmetic(count, Checked::Multiply, micros, call.dialect)?, call.dialect)
        }
        _ => units(part, count.round(Rounding::TowardZero, 0), call.dialect),
    }
}

fn formatted(call: &Call, format: &str) -> Result<Typed> {
    Ok(Typed::kernel(TimeFormat::for_writing(format, call.dialect)?, [as_timestamp(call.time(0)?)], TEXT))
}

fn convert_timezone(call: Call) -> Result<Typed> {
    let utc = Typed::kernel(Zone::FromWallClock(call.dialect), [as_timestamp(call.time(2)?), call.text(0)?], TIMESTAMP);
    Ok(Typed::kernel(Zone::ToWallClock, [utc, call.text(1)?], TIMESTAMP))
}

fn at_time_zone(call: Call) -> Result<Typed> {
    match call.args[1].data_type {
        TIMESTAMP => Ok(Typed::kernel(Zone::FromWallClock(call.dialect), [call.arg(1), call.text(0)?], timestamp_tz())),
        Timestamp(..) => Ok(Typed::kernel(Zone::ToWallClock, [call.arg(1), call.text(0)?], TIMESTAMP)),
        _ => Err(call.mismatch()),
    }
}
