//! Dates and times from their parts, buckets of time, and lengths of time in months.

use arrow::datatypes::IntervalMonthDayNano;

use super::civil::{Civil, out_of_range, split, timestamp, weekday};
use super::intervals::length;
use super::per_row::Row;
use crate::dialect::date_part::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::{Error, Result};
use incx_storage::time::is_finite;

/// The start of Monday 3 January 2000.
pub const DEFAULT_ORIGIN: i64 = 10_959 * MICROS_PER_DAY;

/// An integer that is small enough for the calendar's arithmetic.
fn count(row: Row, index: usize) -> Result<i64> {
    i32::try_from(row.integer(index)).map(i64::from).map_err(|_| out_of_range())
}

fn date_and_clock(row: Row, index: usize) -> (Civil, i64) {
    let (days, clock) = split(row.integer(index));
    (Civil::of(days), clock)
}

fn written_date(row: Row) -> Result<Civil> {
    Ok(Civil { year: count(row, 0)?, month: count(row, 1)?, day: count(row, 2)? })
}

/// A year, a month and a day that carry over, as days.
pub fn date_from_parts(row: Row) -> Result<i64> {
    Ok(timestamp(written_date(row)?.days(), 0)? / MICROS_PER_DAY)
}

/// A year, a month and a day that exist, as days.
pub fn make_date(row: Row) -> Result<i64> {
    let days = date_from_parts(row)?;
    if written_date(row)?.is_valid() { Ok(days) } else { Err(out_of_range()) }
}

/// Hours, minutes and seconds, from the argument `first`.
fn carried_clock(row: Row, first: usize) -> Result<i64> {
    let seconds = (count(row, first)? * 60 + count(row, first + 1)?) * 60 + count(row, first + 2)?;
    Ok(seconds * MICROS_PER_SECOND)
}

pub fn time_from_parts(row: Row) -> Result<i64> {
    Ok(split(carried_clock(row, 0)?).1)
}

pub fn timestamp_from_parts(row: Row) -> Result<i64> {
    timestamp(date_from_parts(row)?, carried_clock(row, 3)?)
}

/// Hours, minutes and a double of seconds, from the argument `first`.
fn exact_clock(row: Row, first: usize) -> Result<i64> {
    match (row.integer(first), row.integer(first + 1), row.double(first + 2)) {
        (hour @ 0..24, minute @ 0..60, seconds @ 0.0..=60.0) => {
            Ok((hour * 60 + minute) * 60 * MICROS_PER_SECOND + (seconds * 1e6).round() as i64)
        }
        _ => Err(out_of_range()),
    }
}

pub fn make_time(row: Row) -> Result<i64> {
    exact_clock(row, 0).and_then(|clock| if clock < MICROS_PER_DAY { Ok(clock) } else { Err(out_of_range()) })
}

pub fn make_timestamp(row: Row) -> Result<i64> {
    timestamp(make_date(row)?, exact_clock(row, 3)?)
}

/// The fields of DuckDB's `make_timestamptz` carry over, and its year -1 is 1 BC.
pub fn make_carried_timestamp(row: Row) -> Result<i64> {
    let date = written_date(row)?;
    let seconds = Some(row.double(5)).filter(|seconds| seconds.abs() < f64::from(i32::MAX)).ok_or_else(out_of_range)?;
    let clock = (count(row, 3)? * 60 + count(row, 4)?) * 60 * MICROS_PER_SECOND + (seconds * 1e6).round() as i64;
    timestamp(Civil { year: date.year + i64::from(date.year < 0), ..date }.days(), clock)
}

/// A time of day in nanoseconds, as an interval.
pub fn since_midnight(row: Row) -> Result<IntervalMonthDayNano> {
    Ok(IntervalMonthDayNano::new(0, 0, row.integer(0)))
}

/// The interval from a date to the same day some months on. The last day of a month stays the last.
pub fn add_months(row: Row) -> Result<IntervalMonthDayNano> {
    let date = Civil::of(row.integer(0));
    let day = if date.is_month_end() { 31 } else { date.day };
    let days = Civil { day, ..date }.add_months(count(row, 1)?).days() - row.integer(0);
    Ok(IntervalMonthDayNano::new(0, days.try_into().map_err(|_| out_of_range())?, 0))
}

/// The result is whole between equal days of the month, or between last days. Otherwise a month has 31 days.
pub fn months_between(row: Row) -> Result<f64> {
    let ((to, to_clock), (from, from_clock)) = (date_and_clock(row, 0), date_and_clock(row, 1));
    let is_whole = to.day == from.day || (to.is_month_end() && from.is_month_end());
    let rest = if is_whole { 0 } else { (to.day - from.day) * MICROS_PER_DAY + to_clock - from_clock };
    Ok((to.months() - from.months()) as f64 + rest as f64 / (31 * MICROS_PER_DAY) as f64)
}

/// Only the first two letters of a day's name count.
fn named_weekday(name: &str) -> Result<i64> {
    let start = name.trim_start().get(..2).unwrap_or_default();
    let day = ["mo", "tu", "we", "th", "fr", "sa", "su"].iter().position(|day| day.eq_ignore_ascii_case(start));
    day.map(|day| day as i64).ok_or_else(|| Error::data(format!("'{name}' is not a day of the week")))
}

pub fn next_day(row: Row) -> Result<i64> {
    let days = row.integer(0);
    Ok(days + 7 - (weekday(days) - named_weekday(row.text(1))?).rem_euclid(7))
}

pub fn previous_day(row: Row) -> Result<i64> {
    let days = row.integer(0);
    Ok(days - 7 + (named_weekday(row.text(1))? - weekday(days)).rem_euclid(7))
}

/// Takes a width, a timestamp, and perhaps an origin. DuckDB's default origin is the first month of 2000, or its first
/// Monday.
pub fn bucket(row: Row) -> Result<Option<i64>> {
    let origin = row.integer_or(2, DEFAULT_ORIGIN);
    is_finite(origin).then(|| bucket_from(row.interval(0), row.integer(1), origin)).transpose()
}

fn bucket_from(width: IntervalMonthDayNano, time: i64, origin: i64) -> Result<i64> {
    if !is_finite(time) {
        return Ok(time);
    }
    let floor = |value: i128, origin: i128, width: i128| {
        i64::try_from(value - (value - origin).rem_euclid(width)).map_err(|_| out_of_range())
    };
    match width {
        IntervalMonthDayNano { months: months @ 1.., days: 0, nanoseconds: 0 } => {
            let month = |time| i128::from(Civil::of(split(time).0).months());
            timestamp(Civil::of_month(floor(month(time), month(origin), months.into())?).days(), 0)
        }
        IntervalMonthDayNano { months: 0, .. } if length(width) > 0 => floor(time.into(), origin.into(), length(width)),
        _ => Err(Error::data("the width of a bucket must be above zero, and either in months or without them")),
    }
}

/// The timestamps from the argument `first` in order, and the sign of the second less the first.
fn ordered(row: Row, first: usize) -> ((Civil, i64), (Civil, i64), i64) {
    let (a, b) = (date_and_clock(row, first), date_and_clock(row, first + 1));
    if row.integer(first) <= row.integer(first + 1) { (a, b, 1) } else { (b, a, -1) }
}

/// The whole units, which an interval gives, from one timestamp to another.
pub fn whole_units(row: Row) -> Result<i64> {
    let (unit, ((from, from_clock), (to, to_clock), sign)) = (row.interval(0), ordered(row, 1));
    if unit.months == 0 {
        let micros = row.integer(2).checked_sub(row.integer(1)).ok_or_else(out_of_range)?;
        return Ok(micros / (length(unit) as i64).max(1));
    }
    let months = to.months() - from.months();
    let falls_short = (from.add_months(months).day, from_clock) > (to.day, to_clock);
    Ok(sign * (months - i64::from(falls_short)) / i64::from(unit.months))
}

/// The first timestamp less the second, field by field. Days are borrowed from the earlier one's month.
pub fn age(row: Row) -> Result<IntervalMonthDayNano> {
    let ((from, from_clock), (to, to_clock), sign) = ordered(row, 0);
    let (borrowed, clock) = split(to_clock - from_clock);
    let (months, days) = match (to.months() - from.months(), to.day - from.day + borrowed) {
        (months, days @ ..0) => (months - 1, days + from.month_length()),
        whole => whole,
    };
    Ok(IntervalMonthDayNano::new((-sign * months) as i32, (-sign * days) as i32, -sign * clock * 1_000))
}
