//! Functions that take the name of a date part, or are named after one. Weeks start on Monday.

use arrow::datatypes::DataType::{self, Date32, Float64, Int64};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::scalar::ScalarValue;

use super::conversion::since_epoch;
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE, numeric};
use crate::Result;
use crate::dialect::date_part::DatePart::{self, *};
use crate::dialect::date_part::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::dialect::kernels::arithmetic::{Checked, Rounding};
use crate::dialect::kernels::intervals::{self, Intervals};
use crate::dialect::kernels::parts::{DateTrunc, EPOCH_NANOS, Extract, UnitsElapsed, YearOfEra};
use crate::dialect::kernels::zones::UtcOffset;
use crate::dialect::kernels::{FAIL, calendar};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::{arithmetic, units};
use crate::dialect::meaning::time::{as_timestamp, clock_of, session_zone, shift};
use crate::dialect::meaning::unify::case;
use crate::dialect::types::{INTERVAL, MAX_DIGITS, TEXT, TIMESTAMP, decimal};
use incx_storage::format::Dialect::{DuckDb, Snowflake};
use incx_storage::time::{Kind, has_nanos, with_nanos};

/// The Julian day with which 1970 starts.
const JULIAN_1970: f64 = 2_440_588.0;

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "year quarter month week weekofyear day dayofmonth dayofweek dayofyear", 1..=1, named_part),
    (BOTH, "hour minute second", 1..=1, named_part),
    (SNOWFLAKE, "weekiso dayofweekiso yearofweek yearofweekiso", 1..=1, named_part),
    (DUCKDB, "millennium century decade era isodow isoyear weekday yearweek julian", 1..=1, named_part),
    (DUCKDB, "millisecond microsecond nanosecond epoch epoch_us epoch_ns", 1..=1, named_part),
    (DUCKDB, "timezone_hour timezone_minute", 1..=1, named_part),
    (DUCKDB, "epoch_ms", 1..=1, |call| match call.args[0].data_type.is_numeric() {
        true => since_epoch(&call, 3, &TIMESTAMP),
        false => named_part(call),
    }),
    (DUCKDB, "to_millennia to_centuries to_decades to_years to_quarters to_months to_weeks", 1..=1, to_interval),
    (DUCKDB, "to_days to_hours to_minutes to_seconds to_milliseconds to_microseconds", 1..=1, to_interval),
    (DUCKDB, "last_day", 1..=1, |call| last_day(&call, Month)),
    (DUCKDB, "days_in_month", 1..=1, |call| Ok(Typed::kernel(Extract(Day, DuckDb), [last_day(&call, Month)?], Int64))),
];

pub(super) const PART_FIRST: &[Binding] = &[
    (BOTH, "dateadd", 3..=3, |call| with_part(&call, date_add)),
    (SNOWFLAKE, "timeadd timestampadd", 3..=3, |call| with_part(&call, date_add)),
    (BOTH, "datediff", 3..=3, |call| with_part(&call, date_diff)),
    (SNOWFLAKE, "timediff timestampdiff", 3..=3, |call| with_part(&call, date_diff)),
    (DUCKDB, "date_diff", 3..=3, |call| with_part(&call, date_diff)),
    (DUCKDB, "date_sub datesub", 3..=3, |call| with_part(&call, date_sub)),
    (BOTH, "date_part", 2..=2, date_part),
    (DUCKDB, "datepart", 2..=2, date_part),
    (BOTH, "date_trunc", 2..=2, |call| with_part(&call, |call, part| date_trunc(call, part, 1))),
    (DUCKDB, "datetrunc", 2..=2, |call| with_part(&call, |call, part| date_trunc(call, part, 1))),
];

pub(super) const PART_SECOND: &[Binding] = &[
    (SNOWFLAKE, "last_day", 1..=2, |call| last_day(&call, if call.has(1) { call.date_part(1)? } else { Month })),
    (SNOWFLAKE, "trunc truncate", 1..=2, |call| match call.args[0].time_kind() {
        Some(_) => date_trunc(&call, call.date_part(1)?, 0),
        None => numeric::truncate(call),
    }),
];

/// Lowers a call for the part in its first argument. In DuckDB each row can name its own.
fn with_part(call: &Call, lower: fn(&Call, DatePart) -> Result<Typed>) -> Result<Typed> {
    if call.dialect == Snowflake || call.args[0].as_text().is_some() {
        return lower(call, call.date_part(0)?);
    }
    let returns = lower(call, Hour)?.data_type;
    let name = call.compute(vec![call.text(0)?], |row| Ok(DatePart::parse(row.text(0), DuckDb)?.name().to_owned()));
    let branches = DatePart::all().filter_map(|part| Some((Typed::text(part.name()).expr, lower(call, part).ok()?)));
    let refusal = Typed::text(&format!("`{}` does not take the part ", call.name));
    let refusal = Typed::kernel(FAIL, [refusal.operate(Operator::StringConcat, call.text(0)?, TEXT)], returns);
    case(Some(name.expr), branches.collect(), refusal, DuckDb)
}

/// The second and third arguments, as two timestamps or two times of day. Both are zoned if either is.
fn pair(call: &Call) -> Result<[Typed; 2]> {
    let times = [call.time_or_clock(1)?, call.time_or_clock(2)?].map(as_timestamp);
    let is_zoned = times.iter().any(|time| time.time_kind().is_some_and(Kind::is_zoned));
    Ok(times.map(|time| match time.time_kind() {
        Some(Kind::Naive) if is_zoned => {
            let to = Kind::Instant.data_type(has_nanos(&time.data_type));
            time.plain_cast(&to)
        }
        _ => time,
    }))
}

/// A date stays a date, unless the part is shorter than a day.
fn date_add(call: &Call, part: DatePart) -> Result<Typed> {
    let (time, step) = (call.time_or_clock(2)?, units(part, call.arg(1), call.dialect)?);
    match time.time_kind() {
        Some(Kind::TimeOfDay) if part.is_of_day() => Err(call.mismatch()),
        Some(Kind::Date) if part.is_of_day() => Ok(shift(time, Checked::Add, step).plain_cast(&Date32)),
        _ if part == Nanosecond => {
            let time = as_timestamp(time);
            let to = with_nanos(&time.data_type, true);
            Ok(shift(time.plain_cast(&to), Checked::Add, step))
        }
        _ => Ok(shift(time, Checked::Add, step)),
    }
}

/// Counts the boundaries that are crossed, but DuckDB counts weeks as sevens of days. The boundaries of days are on the
/// wall clock, and shorter units are counted as they pass.
fn date_diff(call: &Call, part: DatePart) -> Result<Typed> {
    let crossed = |part: DatePart| -> Result<Typed> {
        let count = |time: Typed| {
            // DuckDB rounds away the nanoseconds only of a time with no zone.
            let rounding = if time.time_kind() == Some(Kind::Instant) { Snowflake } else { call.dialect };
            let time = match time.in_micros(rounding) {
                time if part.is_of_day() => time.wall_clock(),
                time if clock_of(&time.data_type).is_some() => start_of(part, time),
                time => time,
            };
            match part {
                IsoYear | Era => Ok(Typed::kernel(Extract(part, call.dialect), [time], Int64)),
                _ => part.unit().map(|_| Typed::kernel(UnitsElapsed(part), [time], Int64)),
            }
        };
        let [start, end] = pair(call)?;
        Ok(Typed::kernel(Checked::Subtract, [count(end)?, count(start)?], Int64))
    };
    Ok(match part.counted_in(call.dialect) {
        Week if call.dialect == DuckDb => {
            Typed::kernel(Checked::Quotient, [crossed(Day)?, Typed::literal(7_i64)], Int64)
        }
        Nanosecond => {
            let [start, end] =
                pair(call)?.map(|time| Typed::kernel(EPOCH_NANOS, [time.finite()], decimal(MAX_DIGITS, 0)));
            arithmetic(end, Checked::Subtract, start, call.dialect)?.plain_cast(&Int64)
        }
        part => crossed(part)?,
    })
}

fn date_sub(call: &Call, part: DatePart) -> Result<Typed> {
    let part = match part.counted_in(DuckDb) {
        Nanosecond => return Err(call.mismatch()),
        IsoYear => Year,
        part => part,
    };
    let unit = Typed::literal(ScalarValue::IntervalMonthDayNano(Some(part.unit()?)));
    let times = pair(call)?.map(|time| if part.is_of_day() { time.wall_clock() } else { time.instant() });
    let [start, end] = times.map(|time| time.in_micros(DuckDb).finite());
    Ok(Call { name: "whole_units", ..call.clone() }.compute(vec![unit, start, end], calendar::whole_units))
}

/// One part of a time, or a struct of parts for a list of them.
fn date_part(call: Call) -> Result<Typed> {
    let Some(names) = call.written_list(0) else { return with_part(&call, |call, part| extract(call, part, 1)) };
    let member = |name: &Typed| {
        let name = name.as_text().ok_or_else(|| call.not_constant(0, "a list of names in quotes"))?;
        Ok((name.to_owned(), extract(&call, DatePart::parse(name, call.dialect)?, 1)?))
    };
    Typed::structure(names.iter().map(member).collect::<Result<_>>()?, Some(call.arg(1)))
}

fn named_part(call: Call) -> Result<Typed> {
    extract(&call, DatePart::parse(call.name, call.dialect)?, 0)
}

pub(super) fn extract(call: &Call, part: DatePart, index: usize) -> Result<Typed> {
    let is_clock = call.args[index].time_kind() == Some(Kind::TimeOfDay);
    let time = match (&call.args[index].data_type, part) {
        (&INTERVAL, Epoch) => return Ok(Typed::kernel(Intervals::Epoch, [call.arg(index)], Float64)),
        (&INTERVAL, Millennium | Century | Decade | Year | Quarter | Month | Day) => call.arg(index),
        (own, _) if (is_clock || *own == INTERVAL) && (part.is_of_day() || part == Julian) => {
            return Err(call.mismatch());
        }
        (&INTERVAL, _) => call.arg(index),
        (_, Offset | OffsetHour | OffsetMinute) => return Ok(utc_offset(call.time_or_clock(index)?, part)),
        _ if part.is_of_day() => call.time(index)?.in_micros(call.dialect).wall_clock(),
        (_, Epoch | EpochMillisecond | EpochMicrosecond | EpochNanosecond) => as_timestamp(call.time_or_clock(index)?),
        _ => as_timestamp(call.time_or_clock(index)?).wall_clock(),
    };
    let field = |part| Typed::kernel(Extract(part, call.dialect), [time.clone()], Int64);
    let fractional = |micros: i64| {
        field(EpochMicrosecond).plain_cast(&Float64).operate(Operator::Divide, Typed::literal(micros as f64), Float64)
    };
    Ok(match part {
        Epoch if call.dialect == DuckDb => fractional(MICROS_PER_SECOND),
        Year | Decade if call.dialect == DuckDb && call.args[index].time_kind().is_some_and(Kind::is_zoned) => {
            Typed::kernel(YearOfEra(part), [time.clone()], Int64)
        }
        Julian => fractional(MICROS_PER_DAY).operate(Operator::Plus, Typed::literal(JULIAN_1970), Float64),
        _ => field(part),
    })
}

fn utc_offset(time: Typed, part: DatePart) -> Typed {
    let seconds = Typed::kernel(UtcOffset(session_zone()), [time], Int64);
    let by = |value: Typed, op: Checked, count: i64| Typed::kernel(op, [value, Typed::literal(count)], Int64);
    match part {
        OffsetHour => by(seconds, Checked::Quotient, 3_600),
        OffsetMinute => by(by(seconds, Checked::Quotient, 60), Checked::Remainder, 60),
        _ => seconds,
    }
}

/// The start of a unit, for a time in microseconds or one that keeps an offset.
fn start_of(part: DatePart, time: Typed) -> Typed {
    let returns = time.data_type.clone();
    Typed::kernel(DateTrunc(clock_of(&returns)), [Typed::text(part.name()), time], returns)
}

/// The date of a date or a timestamp, in UTC.
pub(crate) fn utc_date(time: Expr, data_type: DataType) -> Expr {
    Typed::new(time, data_type).instant().plain_cast(&Date32).expr
}

/// The start of the `hour`, `day` or other unit of a date or a timestamp, in UTC.
pub(crate) fn start_of_unit(unit: &str, time: Expr, data_type: DataType) -> Expr {
    let time = Typed::new(time, data_type).instant().plain_cast(&TIMESTAMP);
    Typed::kernel(DateTrunc(None), [Typed::text(unit), time], TIMESTAMP).expr
}

/// Snowflake keeps a date a date, and DuckDB makes it a timestamp.
fn date_trunc(call: &Call, part: DatePart, index: usize) -> Result<Typed> {
    let part = part.counted_in(call.dialect);
    let unit = if part == IsoYear { Year.unit()? } else { part.unit()? };
    if call.args[index].data_type == INTERVAL && call.dialect == DuckDb {
        let unit = Typed::literal(ScalarValue::IntervalMonthDayNano(Some(unit)));
        return Ok(call.compute(vec![call.arg(index), unit], intervals::truncated));
    }
    let time = call.time_or_clock(index)?;
    match time.time_kind() {
        Some(Kind::TimeOfDay) if part.is_of_day() => Err(call.mismatch()),
        Some(Kind::Date) if call.dialect == DuckDb => Ok(as_timestamp(start_of(part, time))),
        _ if part == Nanosecond => Ok(time),
        _ => Ok(start_of(part, time.in_micros(call.dialect))),
    }
}

fn last_day(call: &Call, part: DatePart) -> Result<Typed> {
    if !matches!(part, Year | Quarter | Month | Week) {
        return Err(call.not_constant(1, "`year`, `quarter`, `month` or `week`"));
    }
    let mut length = part.unit()?;
    length.days -= 1;
    let first = start_of(part, call.time(0)?.cast(&Date32, call.dialect)?.finite());
    Ok(shift(first, Checked::Add, Typed::literal(ScalarValue::IntervalMonthDayNano(Some(length)))).plain_cast(&Date32))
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
