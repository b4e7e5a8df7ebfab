//! Casts between dates, times and timestamps, and moves between time zones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Date32Type};

use super::civil::new_year;
use super::time_text::grammar;
use super::{Kernel, Stateless, row_count, stateless};
use crate::scan::Order;
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::{self, Kind, MICROS_PER_DAY, Time, TimeZone, Times, WallClock};

pub fn wall_clock_in(zone: TimeZone, dialect: Dialect) -> WallClock {
    grammar(dialect).wall_clock_in(zone)
}

/// The name of a function of times. `clock` is set if its result depends on a zone's clocks, or on each value's offset.
pub(super) fn name_with(function: &str, clock: Option<WallClock>) -> String {
    clock.map_or(function.to_owned(), |WallClock { zone, takes_first }| format!("{function}({zone}, {takes_first})"))
}

/// The order that a function keeps if it goes by `clock`.
pub(super) fn order_with(clock: Option<WallClock>) -> Order {
    if clock.is_some() { Order::Local } else { Order::Kept }
}

/// Casts to the result's type, rounding down to its unit.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CastTime(pub Option<WallClock>);

impl Kernel for CastTime {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        time::cast(&args[0], returns, self.0.unwrap_or_default())
    }

    fn name(&self, returns: &DataType) -> String {
        format!("{}::{returns}", name_with("cast_time", self.0))
    }

    fn order(&self, returns: &DataType) -> Option<Order> {
        (Kind::of(returns) != Some(Kind::TimeOfDay)).then(|| order_with(self.0))
    }
}

/// The same cast, in the zone that the second argument names.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CastInZone(pub Dialect);

impl Kernel for CastInZone {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (times, names) = (Times::of(&args[0])?, args[1].as_string_view());
        let [from, to] = [args[0].data_type(), returns].map(|own| Kind::of(own).unwrap_or(Kind::Naive));
        let mut last: Option<(&str, WallClock)> = None;
        let moved = (0..row_count(args)).map(|row| {
            let at = row.min(names.len() - 1);
            let (Some(time), true) = (times.get(row), names.is_valid(at)) else { return Ok(None) };
            let clock = match last {
                Some((known, clock)) if known == names.value(at) => clock,
                _ => last.insert((names.value(at), wall_clock_in(names.value(at).parse()?, self.0))).1,
            };
            if time.is_finite() { time::moved(time, from, to, clock).map(Some) } else { Ok(Some(time)) }
        });
        time::collect(moved, returns)
    }
}

/// Keeps some digits of a second. DuckDB rounds, with halves away from 1970, and Snowflake drops the rest.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Fraction(pub u32, pub Dialect);

impl Kernel for Fraction {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let unit = 10_i128.pow(9 - self.0);
        Times::of(&args[0])?.map(returns, |time| {
            let nanos = time.total_nanos();
            let kept = match self.1 {
                Dialect::DuckDb => (nanos + nanos.signum() * unit / 2) / unit * unit,
                Dialect::Snowflake => nanos - nanos.rem_euclid(unit),
            };
            Ok(Time { offset: time.offset, ..Time::of_nanos(kept)? })
        })
    }

    fn order(&self, returns: &DataType) -> Option<Order> {
        (Kind::of(returns) != Some(Kind::TimeOfDay)).then_some(Order::Kept)
    }
}

/// The seconds that a timestamp's clock is ahead of UTC. An instant's is that of the zone.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct UtcOffset(pub TimeZone);

impl Kernel for UtcOffset {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let is_instant = Kind::of(args[0].data_type()) == Some(Kind::Instant);
        let offset = |time: Time| if is_instant { self.0.offset_at(time.micros) } else { Ok(time.offset) };
        let times = Times::of(&args[0])?;
        let seconds = times.iter().map(|time| time.filter(|time| time.is_finite()).map(offset).transpose());
        Ok(Arc::new(seconds.map(|seconds| Ok(seconds?.map(i64::from))).collect::<Result<Int64Array>>()?))
    }
}

/// A date or a timestamp, with NULL in place of either infinity.
pub const FINITE_TIME: Stateless = stateless("FiniteTime", |args, _| without_infinities(&args[0]));

/// A double that is infinite where a date or a timestamp is, and elsewhere zero.
pub const EXTENT: Stateless = stateless("Extent", |args, _| {
    let finite = without_infinities(&args[0])?;
    let extents = (0..finite.len()).map(|row| if finite.is_valid(row) { 0.0 } else { f64::INFINITY });
    Ok(Arc::new(Float64Array::new(extents.collect(), args[0].nulls().cloned())))
});

/// The key of a `range` frame, to which DataFusion adds intervals with Arrow's arithmetic. That knows neither infinity,
/// for which a far year stands, nor packed nanoseconds.
pub const RANGE_KEY: Stateless = stateless("RangeKey", |args, returns| {
    let (has_nanos, times) = (time::has_nanos(returns), time::micros(&args[0])?);
    let far = new_year(250_000) * MICROS_PER_DAY;
    let (reach, years) =
        if has_nanos { (time::EXACT_YEARS, "1680 to 2249") } else { (-far / 2..far / 2, "-120000 to 120000") };
    match times.iter().flatten().find(|micros| !reach.contains(micros) && (has_nanos || time::is_finite(*micros))) {
        Some(_) => Err(Error::data(format!("a `range` frame's key is outside the years {years}"))
            .with_hint("filter out such rows, or cast the key to `timestamp(6)`")),
        None if has_nanos => Ok(args[0].clone()),
        None => time::collect(
            times.iter().map(|micros| Ok(micros.map(|micros| Time::of_micros(micros.clamp(-far, far))))),
            returns,
        ),
    }
});

pub(super) fn without_infinities(times: &ArrayRef) -> Result<ArrayRef> {
    let is_infinite = match times.as_primitive_opt::<Date32Type>() {
        Some(dates) => BooleanArray::from_unary(dates, |day| day.unsigned_abs() >= i32::MAX as u32),
        None => BooleanArray::from_unary(&time::micros(times)?, |micros| !time::is_finite(micros)),
    };
    Ok(if is_infinite.has_true() { nullif(times, &is_infinite)? } else { times.clone() })
}
