//! Lengths of time between timestamps, and moves between time zones.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::try_binary;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::{Kernel, convert, micros, overflow};
use crate::format::Dialect;
use crate::sql::dialect::date_part::{DatePart, MICROS_PER_DAY};
use crate::{Error, Result};

pub(super) fn civil(micros: i64) -> Result<NaiveDateTime> {
    let time = DateTime::from_timestamp_micros(micros).ok_or_else(|| Error::data("a timestamp is out of range"))?;
    Ok(time.naive_utc())
}

/// The whole units from the start of 1970 to a timestamp. Two of these differ by the boundaries between them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) struct UnitsSinceEpoch(pub DatePart);

impl Kernel for UnitsSinceEpoch {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let (times, unit) = (micros(&args[0])?, self.0.unit()?);
        let units: Int64Array = if unit.months > 0 {
            times.try_unary(|time| {
                let date = civil(time)?;
                Ok::<_, Error>(i64::from(((date.year() - 1970) * 12 + date.month0() as i32).div_euclid(unit.months)))
            })?
        } else if self.0 == DatePart::Week {
            // Weeks start on Monday, and 1970 started on a Thursday.
            times.unary(|time| (time.div_euclid(MICROS_PER_DAY) + 3).div_euclid(7))
        } else {
            let length = i64::from(unit.days) * MICROS_PER_DAY + unit.nanoseconds / 1_000;
            times.unary(|time| time.div_euclid(length))
        };
        Ok(Arc::new(units))
    }
}

/// What Arrow's own interval arithmetic lacks.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) enum Intervals {
    /// An interval times a bigint.
    Multiply,
    /// A bigint of microseconds as days and a time of day.
    FromMicros,
    /// A decimal of microseconds, with 30 days to a month: the length by which intervals compare.
    Length,
    /// A double of seconds, with 30 days to a month and 365.25 to a year.
    Epoch,
}

pub(super) fn multiply_interval(interval: IntervalMonthDayNano, times: i64) -> Option<IntervalMonthDayNano> {
    let narrow = |count: i32| i32::try_from(i64::from(count).checked_mul(times)?).ok();
    let nanoseconds = interval.nanoseconds.checked_mul(times)?;
    Some(IntervalMonthDayNano::new(narrow(interval.months)?, narrow(interval.days)?, nanoseconds))
}

impl Kernel for Intervals {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let intervals = || args[0].as_primitive::<IntervalMonthDayNanoType>();
        Ok(match self {
            Self::Multiply => {
                let products: Result<IntervalMonthDayNanoArray, _> =
                    try_binary(intervals(), args[1].as_primitive::<Int64Type>(), |interval, times| {
                        multiply_interval(interval, times).ok_or(ArrowError::ArithmeticOverflow(String::new()))
                    });
                Arc::new(products.map_err(|_| overflow(returns))?)
            }
            Self::FromMicros => Arc::new(micros(&args[0])?.unary::<_, IntervalMonthDayNanoType>(|micros| {
                IntervalMonthDayNano::new(0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1_000)
            })),
            Self::Epoch => Arc::new(intervals().unary::<_, Float64Type>(|interval| {
                let days = f64::from(interval.months / 12) * 365.25
                    + f64::from(interval.months % 12 * 30)
                    + f64::from(interval.days);
                days * 86_400.0 + interval.nanoseconds as f64 / 1e9
            })),
            Self::Length => {
                let lengths = intervals().unary::<_, Decimal128Type>(|interval| {
                    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
                    days * i128::from(MICROS_PER_DAY) + i128::from(interval.nanoseconds / 1_000)
                });
                Arc::new(lengths.with_data_type(returns.clone()))
            }
        })
    }
}

/// Moves timestamps between UTC and the wall clock of the zone that the second argument names.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) enum Zone {
    ToWallClock,
    FromWallClock(Dialect),
}

pub(super) fn time_zone(name: &str) -> Result<Tz> {
    // Arrow also takes an offset, whose sign means the opposite in some warehouses.
    name.parse().ok().filter(|_| !name.starts_with(['+', '-'])).ok_or_else(|| {
        Error::data(format!("unknown time zone '{name}'")).with_hint("use a name such as 'America/New_York'")
    })
}

/// A time that the clocks skip has the offset from before the change. Of a time that they repeat, Snowflake takes the
/// first and DuckDB the second.
pub(super) fn utc_offset_of_wall_clock(zone: Tz, time: NaiveDateTime, dialect: Dialect) -> i64 {
    let offsets = zone.offset_from_local_datetime(&time);
    let offset = if dialect == Dialect::Snowflake { offsets.earliest() } else { offsets.latest() };
    let day_before = || zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time));
    i64::from(offset.unwrap_or_else(day_before).fix().local_minus_utc()) * 1_000_000
}

impl Kernel for Zone {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let mut last: Option<(&str, Tz)> = None;
        let times = micros(&args[0])?;
        let moved = times.iter().zip(args[1].as_string_view()).map(|row| {
            let (Some(time), Some(name)) = row else { return Ok(None) };
            let zone = match last {
                Some((known, zone)) if known == name => zone,
                _ => last.insert((name, time_zone(name)?)).1,
            };
            Ok(Some(match self {
                Self::ToWallClock => {
                    time + i64::from(zone.offset_from_utc_datetime(&civil(time)?).fix().local_minus_utc()) * 1_000_000
                }
                Self::FromWallClock(dialect) => time - utc_offset_of_wall_clock(zone, civil(time)?, *dialect),
            }))
        });
        convert(&moved.collect::<Result<Int64Array>>()?, returns)
    }
}
