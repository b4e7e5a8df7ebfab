//! A timestamp plus an interval, and the interval between two timestamps. Months and days go by the wall clock, so a
//! day is not 24 hours where the clocks change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::civil::{Civil, out_of_range, split, timestamp};
use super::zones::{name_with, order_with};
use super::{Kernel, convert, row_count};
use crate::scan::Order;
use crate::{Error, Result};
use incx_storage::time::{self, Kind, MICROS_PER_DAY, Time, Times, WallClock};

/// Adds an interval to a timestamp or a time of day, or subtracts it. Infinity stays.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Shift {
    pub subtracts: bool,
    pub clock: Option<WallClock>,
}

impl Kernel for Shift {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (steps, sign) = (args[1].as_primitive::<IntervalMonthDayNanoType>(), if self.subtracts { -1 } else { 1 });
        if let (DataType::Timestamp(..), false, None) = (returns, time::has_nanos(returns), self.clock)
            && let Some(step) = constant_micros(steps).and_then(|micros| micros.checked_mul(sign))
        {
            let moved = |micros| Time::of_micros(micros).plus_micros(step).map(|time| time.micros);
            let moved = |micros| if time::is_finite(micros) { moved(micros) } else { Ok(micros) };
            return convert(&time::micros(&args[0])?.try_unary::<_, Int64Type, _>(moved)?, returns);
        }
        let (times, calendar) = (Times::of(&args[0])?, Calendar::of(returns, self.clock));
        let is_clock = Kind::of(returns) == Some(Kind::TimeOfDay);
        let moved = (0..row_count(args)).map(|row| {
            let at = row.min(steps.len() - 1);
            let (Some(time), true) = (times.get(row), steps.is_valid(at)) else { return Ok(None) };
            let IntervalMonthDayNano { months, days, nanoseconds } = steps.value(at);
            let (months, days) = if is_clock { (0, 0) } else { (i64::from(months) * sign, i64::from(days) * sign) };
            calendar.add(time, months, days, i128::from(nanoseconds) * i128::from(sign)).map(Some)
        });
        time::collect(moved, returns)
    }

    fn name(&self, _: &DataType) -> String {
        name_with(if self.subtracts { "subtract_interval" } else { "add_interval" }, self.clock)
    }

    fn order(&self, _: &DataType) -> Option<Order> {
        Some(order_with(self.clock))
    }
}

/// The length of an interval that is the same in every row, if it is whole microseconds and has no months.
fn constant_micros(steps: &IntervalMonthDayNanoArray) -> Option<i64> {
    let step =
        steps.iter().next()?.filter(|step| steps.len() == 1 && step.months == 0 && step.nanoseconds % 1_000 == 0)?;
    i64::from(step.days).checked_mul(MICROS_PER_DAY)?.checked_add(step.nanoseconds / 1_000)
}

/// Steps through months and days. Instants go by a zone's clocks, and other times by their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Calendar(pub Option<WallClock>);

impl Calendar {
    fn of(data_type: &DataType, clock: Option<WallClock>) -> Self {
        Self(clock.filter(|_| Kind::of(data_type) == Some(Kind::Instant)))
    }

    /// The longest unit goes first, but in a zone a step back starts with its time, as it does in DuckDB.
    pub fn add(self, time: Time, months: i64, days: i64, nanos: i128) -> Result<Time> {
        let elapse = |time: Time| match nanos {
            0 => Ok(time),
            _ => Ok::<_, Error>(Time { offset: time.offset, ..Time::of_nanos(time.total_nanos() + nanos)? }),
        };
        if !time.is_finite() {
            Ok(time)
        } else if self.0.is_some() && (months < 0 || days < 0 || nanos < 0) {
            self.add_days(self.add_months(elapse(time)?, months)?, days)
        } else {
            elapse(self.add_days(self.add_months(time, months)?, days)?)
        }
    }

    fn offset_at(self, time: Time) -> Result<i32> {
        self.0.map_or(Ok(time.offset), |clock| clock.zone.offset_at(time.micros))
    }

    fn shown_at(self, wall: Time) -> Result<Time> {
        wall.plus_seconds(-self.0.map_or(Ok(wall.offset), |clock| clock.offset_of(wall.micros))?)
    }

    fn add_months(self, time: Time, months: i64) -> Result<Time> {
        if months == 0 {
            return Ok(time);
        }
        let (day, clock) = split(time.plus_seconds(self.offset_at(time)?)?.micros);
        self.shown_at(Time { micros: timestamp(Civil::of(day).add_months(months).days(), clock)?, ..time })
    }

    /// Where the clocks show the result twice, it keeps the offset that `time` has.
    fn add_days(self, time: Time, days: i64) -> Result<Time> {
        let later = time.plus_micros(days.checked_mul(MICROS_PER_DAY).ok_or_else(out_of_range)?)?;
        match self.offset_at(time)? {
            offset if offset == self.offset_at(later)? => Ok(later),
            offset => self.shown_at(later.plus_seconds(offset)?),
        }
    }
}

/// The first timestamp less the second, as days and the rest.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Difference(pub Calendar);

impl Kernel for Difference {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let (ends, starts) = (Times::of(&args[0])?, Times::of(&args[1])?);
        let between = |(start, end): (Time, Time)| match end.total_nanos() < start.total_nanos() {
            _ if !start.is_finite() || !end.is_finite() => Err(Error::data("cannot subtract infinite timestamps")),
            true => self.between(end, start).map(IntervalMonthDayNano::wrapping_neg),
            false => self.between(start, end),
        };
        let intervals = starts.iter().zip(ends.iter()).map(|(start, end)| start.zip(end).map(between).transpose());
        Ok(Arc::new(intervals.collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}

impl Difference {
    fn between(&self, start: Time, end: Time) -> Result<IntervalMonthDayNano> {
        // A day can be shorter than 24 hours, so the first guess is one more than fit.
        let mut days = end.micros.checked_sub(start.micros).ok_or_else(out_of_range)? / MICROS_PER_DAY + 1;
        loop {
            match end.total_nanos() - self.0.add_days(start, days)?.total_nanos() {
                rest if rest >= 0 || days == 0 => return Ok(IntervalMonthDayNano::new(0, days as i32, rest as i64)),
                _ => days -= 1,
            }
        }
    }
}
