//! Arithmetic on intervals.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::compute::try_binary;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use arrow::error::ArrowError;

use super::per_row::Row;
use super::{Kernel, micros, overflow};
use crate::dialect::date_part::MICROS_PER_DAY;
use crate::dialect::types::INTERVAL;
use crate::{Error, Result};

/// The operations that Arrow's own interval arithmetic lacks.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Intervals {
    /// An interval times a bigint.
    Multiply,
    /// A bigint of microseconds as days and a time of day.
    FromMicros,
    /// A decimal of microseconds, with 30 days to a month.
    Length,
    /// The same in nanoseconds: the length by which intervals compare.
    Nanoseconds,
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
            Self::Nanoseconds => {
                Arc::new(intervals().unary::<_, Decimal128Type>(length_in_nanos).with_data_type(returns.clone()))
            }
            Self::Length => Arc::new(intervals().unary::<_, Decimal128Type>(length).with_data_type(returns.clone())),
        })
    }
}

/// An interval's length in microseconds, with 30 days to a month.
pub(super) fn length(interval: IntervalMonthDayNano) -> i128 {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    days * i128::from(MICROS_PER_DAY) + i128::from(interval.nanoseconds / 1_000)
}

fn length_in_nanos(interval: IntervalMonthDayNano) -> i128 {
    length(interval) * 1_000 + i128::from(interval.nanoseconds % 1_000)
}

/// An interval, times one double and divided by another. What is left of a month becomes days, and of a day, time.
pub fn scaled(row: Row) -> Result<IntervalMonthDayNano> {
    let (interval, scale) = (row.interval(0), |amount: f64| amount * row.double(1) / row.double(2));
    let months = scale(f64::from(interval.months));
    let spare_days = (months.fract() * 30e6).round() / 1e6;
    let days = scale(f64::from(interval.days));
    let spare_micros = ((days.fract() + spare_days.fract()) * MICROS_PER_DAY as f64).round();
    let days = days.trunc() + spare_days.trunc() + (spare_micros / MICROS_PER_DAY as f64).trunc();
    let micros = (scale((interval.nanoseconds / 1_000) as f64) + spare_micros % MICROS_PER_DAY as f64).round();
    let fits = months.abs().max(days.abs()) < f64::from(i32::MAX) && micros.abs() < (i64::MAX / 1_000) as f64;
    let result = fits.then(|| IntervalMonthDayNano::new(months as i32, days as i32, micros as i64 * 1_000));
    result.ok_or_else(|| overflow(&INTERVAL))
}

/// Snowflake's text for the interval between two timestamps.
pub fn day_to_second(row: Row) -> Result<String> {
    let interval = row.interval(0);
    if interval.months != 0 {
        return Err(Error::data("incx does not write an interval of months as text"));
    }
    let nanos = length_in_nanos(interval);
    let (sign, seconds, fraction) =
        (if nanos < 0 { '-' } else { '+' }, nanos.abs() / 1_000_000_000, nanos.abs() % 1_000_000_000);
    let [days, hours, minutes, seconds] = [seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60];
    Ok(format!("{sign}{days} {hours:02}:{minutes:02}:{seconds:02}.{fraction:09}"))
}

/// The mean of intervals, from the sums of their months, days and microseconds, and their count.
pub fn mean(row: Row) -> Result<IntervalMonthDayNano> {
    let (count, months) = (i128::from(row.integer(3).max(1)), row.unscaled(0));
    let (days, spare_days) = (row.unscaled(1), months % count * 30);
    let micros = row.unscaled(2) + (days % count + spare_days % count) * i128::from(MICROS_PER_DAY);
    let days = i32::try_from(days / count + spare_days / count).ok();
    let fields = days.zip(i64::try_from(micros / count * 1_000).ok()).ok_or_else(|| overflow(&INTERVAL))?;
    Ok(IntervalMonthDayNano::new((months / count) as i32, fields.0, fields.1))
}

/// An interval, with what is finer than the unit in the second argument dropped.
pub fn truncated(row: Row) -> Result<IntervalMonthDayNano> {
    let (IntervalMonthDayNano { months, days, nanoseconds }, unit) = (row.interval(0), row.interval(1));
    Ok(match (unit.months, unit.days) {
        (1.., _) => IntervalMonthDayNano::new(months - months % unit.months, 0, 0),
        (_, 1..) => IntervalMonthDayNano::new(months, days - days % unit.days, 0),
        _ => IntervalMonthDayNano::new(months, days, nanoseconds - nanoseconds % unit.nanoseconds.max(1)),
    })
}
