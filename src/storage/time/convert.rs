//! Casts between dates, times and timestamps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Int64Array};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use chrono::{DateTime, Utc};

use super::civil::out_of_range;
use super::nanos::{pack, unpack};
use super::values::{counts, joined};
use super::{INFINITY, Kind, MICROS_PER_DAY, MICROS_PER_SECOND, Time, Times, WallClock, has_nanos, is_finite};
use crate::{Error, Result};

/// The whole microseconds of each value since 1970, which for a zoned type is in UTC. Integers count as microseconds.
pub fn micros(array: &ArrayRef) -> Result<Int64Array> {
    let scaled = |count: i64, unit: i64| count.checked_mul(unit).ok_or_else(out_of_range);
    let unit = match array.data_type() {
        DataType::Date32 => {
            return array.as_primitive::<Date32Type>().try_unary(|day| match day.unsigned_abs() < i32::MAX as u32 {
                true => scaled(day.into(), MICROS_PER_DAY),
                false => Ok(i64::from(day.signum()) * INFINITY),
            });
        }
        DataType::Timestamp(TimeUnit::Second, _) => MICROS_PER_SECOND,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000,
        fine if has_nanos(fine) => return Ok(counts(array)?.unary(|packed| unpack(packed).0)),
        _ => return counts(array),
    };
    counts(array)?.try_unary(|count| if is_finite(count) { scaled(count, unit) } else { Ok(count) })
}

/// Dates or timestamps as instants, with one that has no zone taken to be in UTC. Infinity is `None`, as NULL is.
pub fn date_times(array: &ArrayRef) -> Result<Vec<Option<DateTime<Utc>>>> {
    Ok(micros(array)?.iter().map(|micros| DateTime::from_timestamp_micros(micros?)).collect())
}

/// The dates of microseconds since 1970.
pub fn days(micros: &Int64Array) -> Date32Array {
    micros.unary(|micros| match is_finite(micros) {
        true => micros.div_euclid(MICROS_PER_DAY) as i32,
        false => micros.signum() as i32 * i32::MAX,
    })
}

/// Casts to a type, rounding down to its unit. `clock` is where an instant has a date and a time of day.
pub fn cast(array: &ArrayRef, to: &DataType, clock: WallClock) -> Result<ArrayRef> {
    let Some((from, kind)) = Kind::of(array.data_type()).zip(Kind::of(to)) else {
        return Err(Error::internal(format!("{} to {to} is no cast between times", array.data_type())));
    };
    let keeps_count = match (from, kind) {
        _ if array.data_type() == to => return Ok(array.clone()),
        (Kind::TimeOfDay, Kind::TimeOfDay) | (Kind::Instant | Kind::WithOffset, Kind::Instant) => true,
        (Kind::WithOffset, _) | (_, Kind::TimeOfDay) => false,
        _ => clock.zone.is_utc() || !(from.is_zoned() || kind.is_zoned()),
    };
    if !keeps_count {
        let unit = |time: Time| if has_nanos(to) { time } else { Time { nanos: 0, ..time } };
        return Times::of(array)?.map(to, |time| moved(unit(time), from, kind, clock));
    }
    let counts = match (has_nanos(array.data_type()), has_nanos(to)) {
        (true, true) => counts(array)?,
        (false, true) => micros(array)?.try_unary(|micros| pack(micros, 0))?,
        (_, false) => micros(array)?,
    };
    match kind {
        Kind::Date => Ok(Arc::new(days(&counts))),
        Kind::WithOffset => joined(&counts, &vec![0; counts.len()]),
        _ => Ok(arrow::compute::cast(&counts, to)?),
    }
}

/// A cast in UTC that fails rather than drop nanoseconds.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if !has_nanos(to) && !super::fits_micros(array) {
        return Err(Error::data("a time has nanoseconds, which microseconds cannot hold")
            .with_hint("give its column the type `timestamp_ns`"));
    }
    cast(array, to, WallClock::default())
}

/// A finite value of one kind as one of another.
pub fn moved(time: Time, from: Kind, to: Kind, clock: WallClock) -> Result<Time> {
    let offset = match from {
        Kind::WithOffset => time.offset,
        Kind::Instant => clock.zone.offset_at(time.micros)?,
        _ if to.is_zoned() => clock.offset_of(time.micros)?,
        _ => 0,
    };
    // An offset is kept in minutes, though some had seconds before there were standard zones.
    let offset = if to == Kind::WithOffset { offset / 60 * 60 } else { offset };
    match (from.is_zoned(), to.is_zoned()) {
        (true, false) => Time { offset: 0, ..time }.plus_seconds(offset),
        (false, true) => Time { offset, ..time }.plus_seconds(-offset),
        _ => Ok(Time { offset, ..time }),
    }
}
