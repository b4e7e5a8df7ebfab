//! The fields of dates and times, and the starts of their units.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Int64Array};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::scalar::ScalarValue;

use super::civil::{Civil, iso_year_and_week, new_year, out_of_range, split, timestamp, weekday};
use super::zones::{name_with, order_with, without_infinities};
use super::{Kernel, Stateless, convert, intervals, overflow, stateless};
use crate::dialect::date_part::DatePart::{self, *};
use crate::scan::Order;
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{self, Kind, MICROS_PER_DAY, MICROS_PER_SECOND, Time, Times, WallClock, micros};

/// A field of a date, a timestamp, a time or an interval, as a bigint. Infinity has none.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Extract(pub DatePart, pub Dialect);

impl Kernel for Extract {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        if let Some(intervals) = args[0].as_primitive_opt::<IntervalMonthDayNanoType>() {
            let fields: Int64Array = intervals.try_unary(|it| self.of_interval(it).ok_or_else(|| overflow(returns)))?;
            return Ok(Arc::new(fields));
        }
        let times = &without_infinities(&args[0])?;
        let fields: Int64Array = match (times.data_type(), self.0) {
            (DataType::Date32, Year) => times.as_primitive::<Date32Type>().unary(|day| Civil::of(day.into()).year),
            (DataType::Date32, _) => times.as_primitive::<Date32Type>().unary(|day| self.of_day(day.into())),
            (_, part) if part.is_of_day() => micros(times)?.unary(|time| self.of_day(split(time).0)),
            (_, EpochNanosecond) => {
                let nanos = |time: Time| i64::try_from(time.total_nanos()).map_err(|_| overflow(returns));
                Times::of(times)?.iter().map(|time| time.map(nanos).transpose()).collect::<Result<_>>()?
            }
            (_, Nanosecond) => {
                let nanos = |time: Time| self.of_clock(split(time.micros).1) + i64::from(time.nanos);
                Times::of(times)?.iter().map(|time| time.map(nanos)).collect()
            }
            (DataType::Timestamp(..), EpochMillisecond) if self.1 == DuckDb => {
                micros(times)?.unary(|time| time / 1_000 + time % 1_000 / 500)
            }
            (_, Epoch) => micros(times)?.unary(|time| time.div_euclid(MICROS_PER_SECOND)),
            (_, EpochMillisecond) => micros(times)?.unary(|time| time.div_euclid(1_000)),
            (_, EpochMicrosecond) => micros(times)?,
            _ => micros(times)?.unary(|time| self.of_clock(split(time).1)),
        };
        Ok(Arc::new(fields))
    }

    /// A year keeps order but is NULL at infinity, which [`Order::Kept`] rules out.
    fn order(&self, _: &DataType) -> Option<Order> {
        (self.0 == Year).then_some(Order::Local)
    }

    /// A range of years would take in DuckDB's infinities.
    fn preimage(&self, argument: &DataType, result: &ScalarValue) -> Option<Range<ScalarValue>> {
        let (Self(Year, Snowflake), ScalarValue::Int64(Some(year @ 1..=9999))) = (self, result) else { return None };
        let start = |year| match argument {
            DataType::Date32 => Some(ScalarValue::Date32(Some(new_year(year) as i32))),
            DataType::Timestamp(_, zone) if !time::has_nanos(argument) => {
                Some(ScalarValue::TimestampMicrosecond(Some(new_year(year) * MICROS_PER_DAY), zone.clone()))
            }
            _ => None,
        };
        Some(start(*year)?..start(year + 1)?)
    }
}

impl Extract {
    fn of_day(&self, days: i64) -> i64 {
        let Civil { year, month, day } = Civil::of(days);
        let ordinal = |years: i64| if year > 0 { (year - 1) / years + 1 } else { year / years - 1 };
        match self.0 {
            Millennium => ordinal(1_000),
            Century => ordinal(100),
            Decade => year / 10,
            Year => year,
            Quarter => (month + 2) / 3,
            Month => month,
            Day => day,
            Era => i64::from(year > 0),
            DayOfWeek => (weekday(days) + 1) % 7,
            IsoDayOfWeek => weekday(days) + 1,
            DayOfYear => days - new_year(year) + 1,
            Week => iso_year_and_week(days).1,
            IsoYear => iso_year_and_week(days).0,
            _ => {
                let (year, week) = iso_year_and_week(days);
                year * 100 + if year > 0 { week } else { -week }
            }
        }
    }

    /// DuckDB's parts of a second include the seconds.
    fn of_clock(&self, micros: i64) -> i64 {
        let in_minute = micros % (60 * MICROS_PER_SECOND);
        match self.0 {
            Hour => micros / (3_600 * MICROS_PER_SECOND),
            Minute => micros / (60 * MICROS_PER_SECOND) % 60,
            Second => in_minute / MICROS_PER_SECOND,
            Millisecond => in_minute / 1_000,
            Microsecond => in_minute,
            Nanosecond if self.1 == Snowflake => micros % MICROS_PER_SECOND * 1_000,
            Nanosecond => in_minute * 1_000,
            _ => 0,
        }
    }

    fn of_interval(&self, interval: IntervalMonthDayNano) -> Option<i64> {
        let months = i64::from(interval.months);
        Some(match self.0 {
            Millennium | Century | Decade | Year => months / i64::from(self.0.unit().ok()?.months),
            Quarter => months % 12 / 3 + 1,
            Month => months % 12,
            Day => interval.days.into(),
            EpochMillisecond => (intervals::length(interval) / 1_000).try_into().ok()?,
            EpochMicrosecond => intervals::length(interval).try_into().ok()?,
            EpochNanosecond => (intervals::length(interval) * 1_000).try_into().ok()?,
            Nanosecond => self.of_clock(interval.nanoseconds / 1_000) + interval.nanoseconds % 1_000,
            _ => self.of_clock(interval.nanoseconds / 1_000),
        })
    }
}

/// The year or decade of DuckDB's `timestamptz`, which counts up again before the year 1.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct YearOfEra(pub DatePart);

impl Kernel for YearOfEra {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let years = micros(&Extract(Year, DuckDb).run(args, returns)?)?;
        let fields: Int64Array = years.try_unary(|year| match self.0 {
            Year if year >= 0 => Ok(year.max(1)),
            // Scans rely on a year that never falls as the time rises.
            Year => Err(Error::data("incx does not support the year of a `timestamptz` before 1 BC")
                .with_hint("cast it to `timestamp`")),
            _ => Ok(year.max(1 - year) / 10),
        })?;
        Ok(Arc::new(fields))
    }

    fn order(&self, _: &DataType) -> Option<Order> {
        (self.0 == Year).then_some(Order::Local)
    }
}

/// The microseconds in a unit that is no longer than a week, and at least 1.
fn micros_in(unit: IntervalMonthDayNano) -> i64 {
    (intervals::length(unit) as i64).max(1)
}

/// Takes the name of a part, and a date, a timestamp or a time, whose type the result keeps. Infinity stays.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DateTrunc(pub Option<WallClock>);

impl Kernel for DateTrunc {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let part = DatePart::parse(args[0].as_string_view().value(0), DuckDb)?;
        let unit = if part == IsoYear { Year.unit()? } else { part.unit()? };
        let first_day = |days: i64| match (part, i64::from(unit.months)) {
            (IsoYear, _) => days - weekday(days) - (iso_year_and_week(days).1 - 1) * 7,
            (Week, _) => days - weekday(days),
            (_, 0) => days,
            (_, months @ ..=12) => Civil::of_month(Civil::of(days).months().div_euclid(months) * months).days(),
            (_, months) => new_year(Civil::of(days).year / (months / 12) * (months / 12)),
        };
        // Neighbouring rows mostly have one date.
        let (length, last) = (micros_in(unit), Cell::new((0, first_day(0))));
        let first_day = |days: i64| {
            if last.get().0 != days {
                last.set((days, first_day(days)));
            }
            last.get().1
        };
        let start = |time: i64| match unit.nanoseconds {
            _ if !time::is_finite(time) => Ok(time),
            0 => timestamp(first_day(split(time).0), 0),
            _ => time.checked_sub(time.rem_euclid(length)).ok_or_else(out_of_range),
        };
        let Some(clock) = self.0 else {
            let starts: Int64Array = micros(&args[1])?.try_unary(start)?;
            return if *returns == DataType::Date32 {
                Ok(Arc::new(time::days(&starts)))
            } else {
                convert(&starts, returns)
            };
        };
        // DuckDB finds the offset anew for an hour, and so may go from the first of a repeated hour to the second.
        let is_short = unit.nanoseconds != 0 && (part != Hour || clock.takes_first);
        let is_instant = Kind::of(returns) == Some(Kind::Instant);
        Times::of(&args[1])?.map(returns, |time| {
            let offset = if is_instant { clock.zone.offset_at(time.micros)? } else { time.offset };
            let wall = Time { micros: start(time.plus_seconds(offset)?.micros)?, nanos: 0, ..time };
            wall.plus_seconds(-if is_instant && !is_short { clock.offset_of(wall.micros)? } else { offset })
        })
    }

    /// The part and the type are left out of the name, since the arguments show them.
    fn name(&self, _: &DataType) -> String {
        name_with("date_trunc", self.0)
    }

    fn order(&self, _: &DataType) -> Option<Order> {
        Some(order_with(self.0))
    }
}

/// The whole units from a fixed start to a timestamp. Two such counts differ by the boundaries between their times.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct UnitsElapsed(pub DatePart);

impl Kernel for UnitsElapsed {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let (times, unit) = (micros(&without_infinities(&args[0])?)?, self.0.unit()?);
        let units: Int64Array = if unit.months > 0 {
            times.unary(|time| Civil::of(split(time).0).months().div_euclid(unit.months.into()))
        } else if unit == IntervalMonthDayNano::new(0, 1, 0) {
            // Dividing by a constant is several times as fast.
            times.unary(|time| split(time).0)
        } else if self.0 == Week {
            times.unary(|time| (split(time).0 + 3).div_euclid(7))
        } else {
            let length = micros_in(unit);
            times.unary(|time| time.div_euclid(length))
        };
        Ok(Arc::new(units))
    }
}

/// A decimal of nanoseconds since 1970, as a timestamp or a time of day in nanoseconds.
pub const SINCE_EPOCH: Stateless = stateless("SinceEpoch", |args, returns| {
    let counts = args[0].as_primitive::<Decimal128Type>();
    time::collect(counts.iter().map(|nanos| nanos.map(Time::of_nanos).transpose()), returns)
});

/// The reverse: a time as a decimal of nanoseconds, which has room for any year. Infinity is an error.
pub const EPOCH_NANOS: Stateless = stateless("EpochNanos", |args, returns| {
    let nanos = |time: Time| if time.is_finite() { Ok(time.total_nanos()) } else { Err(out_of_range()) };
    let counts =
        Times::of(&args[0])?.iter().map(|time| time.map(nanos).transpose()).collect::<Result<Decimal128Array>>();
    Ok(Arc::new(counts?.with_data_type(returns.clone())))
});
