//! One form for a date, a time or a timestamp of any type, for work that goes row by row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int16Array, Int64Array};
use arrow::datatypes::{DataType, Int16Type, Int64Type};

use super::civil::out_of_range;
use super::convert::{days, micros};
use super::nanos::{pack, unpack};
use super::{Kind, MICROS_PER_DAY, MICROS_PER_SECOND, WITH_OFFSET, has_nanos, is_finite};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// Microseconds since 1970, which for a zoned type is in UTC. A time of day is on the first day.
    pub micros: i64,
    /// The nanoseconds after `micros`.
    pub nanos: u16,
    /// The seconds that the value's clock is ahead of UTC, if its type keeps an offset.
    pub offset: i32,
}

impl Time {
    pub fn of_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    pub fn of_nanos(nanos: i128) -> Result<Self> {
        let micros = i64::try_from(nanos.div_euclid(1_000)).ok().filter(|micros| is_finite(*micros));
        Ok(Self { micros: micros.ok_or_else(out_of_range)?, nanos: nanos.rem_euclid(1_000) as u16, offset: 0 })
    }

    pub fn is_finite(self) -> bool {
        is_finite(self.micros)
    }

    pub fn total_nanos(self) -> i128 {
        i128::from(self.micros) * 1_000 + i128::from(self.nanos)
    }

    pub fn plus_micros(self, step: i64) -> Result<Self> {
        let micros = self.micros.checked_add(step).filter(|micros| is_finite(*micros));
        Ok(Self { micros: micros.ok_or_else(out_of_range)?, ..self })
    }

    pub fn plus_seconds(self, seconds: i32) -> Result<Self> {
        self.plus_micros(i64::from(seconds) * MICROS_PER_SECOND)
    }
}

/// The values of an array.
pub struct Times {
    /// Packed nanoseconds or microseconds.
    counts: Int64Array,
    is_packed: bool,
    offsets: Option<Int16Array>,
}

impl Times {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let is_packed = has_nanos(array.data_type());
        let counts = if is_packed { counts(array)? } else { micros(array)? };
        Ok(Self { counts, is_packed, offsets: (*array.data_type() == WITH_OFFSET).then(|| offsets(array)) })
    }

    /// The value in a row. An array of one value has it in every row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<Time> {
        let row = row.min(self.counts.len() - 1);
        let count = self.counts.is_valid(row).then(|| self.counts.value(row))?;
        let (micros, nanos) = if self.is_packed { unpack(count) } else { (count, 0) };
        Some(Time {
            micros,
            nanos,
            offset: self.offsets.as_ref().map_or(0, |minutes| i32::from(minutes.value(row)) * 60),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<Time>> {
        (0..self.counts.len()).map(|row| self.get(row))
    }

    /// An array of the type `to`, with each finite value changed.
    pub fn map(&self, to: &DataType, mut change: impl FnMut(Time) -> Result<Time>) -> Result<ArrayRef> {
        let mut changed = |time: Time| if time.is_finite() { change(time) } else { Ok(time) };
        collect(self.iter().map(|time| time.map(&mut changed).transpose()), to)
    }
}

/// An array of a type. A date drops the time of day, and a time of day the date, but no type drops nanoseconds.
pub fn collect(times: impl Iterator<Item = Result<Option<Time>>>, to: &DataType) -> Result<ArrayRef> {
    let (kind, is_packed) = (Kind::of(to), has_nanos(to));
    let count = |Time { micros, nanos, .. }: Time| {
        let micros = match kind {
            Some(Kind::TimeOfDay) if !is_finite(micros) => return Err(Error::data("infinity has no time of day")),
            Some(Kind::TimeOfDay) => micros.rem_euclid(MICROS_PER_DAY),
            _ => micros,
        };
        match nanos {
            _ if is_packed => pack(micros, nanos),
            1.. if kind != Some(Kind::Date) => Err(Error::data("a time has nanoseconds, and its type microseconds")
                .with_hint("cast it to `timestamp_ns` to keep them, or to `timestamp(6)` to drop them")),
            _ => Ok(micros),
        }
    };
    let mut counts = Int64Array::builder(times.size_hint().0);
    let mut minutes = (kind == Some(Kind::WithOffset)).then(Vec::new);
    for time in times {
        let time = time?;
        counts.append_option(time.map(count).transpose()?);
        minutes.iter_mut().for_each(|minutes| minutes.push(time.map_or(0, |time| (time.offset / 60) as i16)));
    }
    let counts = counts.finish();
    match minutes {
        Some(minutes) => joined(&counts, &minutes),
        None if kind == Some(Kind::Date) => Ok(Arc::new(days(&counts))),
        None => Ok(arrow::compute::cast(&counts, to)?),
    }
}

/// The integers of times and timestamps, in their own unit.
pub fn counts(array: &ArrayRef) -> Result<Int64Array> {
    if *array.data_type() != WITH_OFFSET {
        return Ok(arrow::compute::cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone());
    }
    let counts = records(array).iter().map(|[instant @ .., _, _]| i64::from_be_bytes(*instant) ^ i64::MIN);
    Ok(Int64Array::new(counts.collect(), array.nulls().cloned()))
}

/// The minutes that each timestamp with an offset is ahead of UTC.
pub fn offsets(array: &ArrayRef) -> Int16Array {
    let minutes = records(array).iter().map(|[.., high, low]| i16::from_be_bytes([*high, *low]) ^ i16::MIN);
    Int16Array::new(minutes.collect(), array.nulls().cloned())
}

/// The instants of timestamps in nanoseconds, with other offsets.
pub fn with_offsets(array: &ArrayRef, minutes: &ArrayRef) -> Result<ArrayRef> {
    let minutes = minutes.as_primitive_opt::<Int16Type>().ok_or_else(|| Error::damaged("offsets have another type"))?;
    joined(&counts(array)?, minutes.values())
}

fn records(array: &ArrayRef) -> &[[u8; 10]] {
    &array.as_fixed_size_binary().value_data().as_chunks().0[..array.len()]
}

pub(super) fn joined(counts: &Int64Array, minutes: &[i16]) -> Result<ArrayRef> {
    let mut bytes = Vec::with_capacity(10 * counts.len());
    for (count, minutes) in counts.values().iter().zip(minutes) {
        bytes.extend((count ^ i64::MIN).to_be_bytes());
        bytes.extend((minutes ^ i16::MIN).to_be_bytes());
    }
    Ok(Arc::new(FixedSizeBinaryArray::try_new(10, bytes.into(), counts.nulls().cloned())?))
}
