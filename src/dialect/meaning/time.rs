//! Dates and times as typed expressions, in the session's time zone.
//!
//! Snowflake's times have nine digits, but here they are in microseconds unless what they were made from could have
//! more. So the usual table keeps the types that other engines read best.

use arrow::datatypes::DataType::{self, *};
use datafusion::scalar::ScalarValue;

use super::Typed;
use super::arithmetic::arithmetic;
use super::unify::case;
use crate::Result;
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::arithmetic::{Checked, Rounding};
use crate::dialect::kernels::parts::{EPOCH_NANOS, SINCE_EPOCH};
use crate::dialect::kernels::per_row::{PerRow, Row};
use crate::dialect::kernels::shift::Shift;
use crate::dialect::kernels::zones::{CastTime, EXTENT, FINITE_TIME, Fraction, RANGE_KEY, wall_clock_in};
use crate::dialect::types::{JSON, MAX_DIGITS, TEXT, TIMESTAMP, decimal, digits};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{self, Kind, TimeZone, WITH_OFFSET, WallClock, has_nanos, with_nanos};

tokio::task_local! {
    /// The clock of the query being bound. Nearly any cast may need it, so it is not passed down through every
    /// lowering. Kernels take a copy when they are made.
    static CLOCK: WallClock;
}

/// Runs some binding in a session's time zone.
pub(in crate::dialect) fn in_zone<T>(zone: TimeZone, dialect: Dialect, bind: impl FnOnce() -> T) -> T {
    CLOCK.sync_scope(wall_clock_in(zone, dialect), bind)
}

pub(in crate::dialect) fn session_zone() -> TimeZone {
    CLOCK.try_get().unwrap_or_default().zone
}

/// The clock by which a type's values have a date and a time of day. `None` if their integers say it all.
pub(in crate::dialect) fn clock_of(data_type: &DataType) -> Option<WallClock> {
    match Kind::of(data_type)? {
        Kind::WithOffset => Some(WallClock::default()),
        Kind::Instant => CLOCK.try_get().ok().filter(|clock| !clock.zone.is_utc()),
        _ => None,
    }
}

impl Typed {
    pub(in crate::dialect) fn time_kind(&self) -> Option<Kind> {
        Kind::of(&self.data_type)
    }

    /// A kernel of one value, which is run at once on a literal.
    fn folded(self, kernel: impl Kernel, returns: DataType) -> Self {
        let run = |value: &ScalarValue| kernel.run(&[value.to_array().ok()?], &returns).ok();
        match self.expr.as_literal().and_then(run).and_then(|value| ScalarValue::try_from_array(&value, 0).ok()) {
            Some(value) => Self::literal(value),
            None => Self::kernel(kernel, [self], returns),
        }
    }

    /// A cast between two kinds or units of time, which rounds down.
    pub(super) fn cast_time(self, (from, kind): (Kind, Kind), to: &DataType) -> Self {
        let in_session = || clock_of(&Kind::Instant.data_type(false));
        let clock = match (from, kind) {
            (Kind::Instant | Kind::WithOffset, Kind::Instant) => None,
            (Kind::WithOffset, _) => clock_of(&WITH_OFFSET),
            _ => in_session().filter(|_| from.is_zoned() || kind.is_zoned()),
        };
        self.folded(CastTime(clock), to.clone())
    }

    /// A time with at most so many digits of a second.
    pub(in crate::dialect) fn with_fraction(self, digits: u32, dialect: Dialect) -> Self {
        let returns = with_nanos(&self.data_type, digits > 6 && has_nanos(&self.data_type));
        if digits >= 6 && !has_nanos(&self.data_type) {
            return self;
        }
        self.folded(Fraction(digits, dialect), returns)
    }

    /// A time in microseconds, to which DuckDB rounds. One that keeps an offset stays as it is.
    pub(in crate::dialect) fn in_micros(self, dialect: Dialect) -> Self {
        let to = with_nanos(&self.data_type, false);
        if dialect == DuckDb && to != self.data_type { self.with_fraction(6, dialect) } else { self.plain_cast(&to) }
    }

    /// The time that a zoned timestamp's clock shows. Any other value is unchanged, and so is an instant in UTC.
    pub(in crate::dialect) fn wall_clock(self) -> Self {
        let naive = Kind::Naive.data_type(has_nanos(&self.data_type));
        if clock_of(&self.data_type).is_some() { self.plain_cast(&naive) } else { self }
    }

    /// A timestamp without its offset, which is how it compares. Any other value is unchanged.
    pub(in crate::dialect) fn instant(self) -> Self {
        if self.data_type == WITH_OFFSET { self.plain_cast(&Kind::Instant.data_type(true)) } else { self }
    }

    /// A date or a timestamp, with NULL for infinity.
    pub(in crate::dialect) fn finite(self) -> Self {
        let returns = self.data_type.clone();
        self.folded(FINITE_TIME, returns)
    }

    /// A timestamp in microseconds, with NULL where DuckDB's count of nanoseconds has no room for it.
    pub(super) fn within_nanos(self) -> Result<Self> {
        let fits = |row: Row| Ok(!time::is_finite(row.integer(0)) || row.integer(0).checked_mul(1_000).is_some());
        let fits = Self::kernel(PerRow::new("fits_nanos", DuckDb, fits), [self.clone()], Boolean);
        case(None, vec![(fits.expr, self)], Self::null(), DuckDb)
    }

    /// A double that is infinite where a date or a timestamp is.
    pub(in crate::dialect) fn extent(self) -> Self {
        self.folded(EXTENT, Float64)
    }

    /// What a `range` frame with an offset is ordered by, if this is a date or a timestamp.
    pub(in crate::dialect) fn range_key(self) -> Option<Self> {
        let key = time::is_date_or_timestamp(&self.data_type).then(|| self.instant())?;
        let returns = key.data_type.clone();
        Some(Self::kernel(RANGE_KEY, [key], returns))
    }

    /// A mean or a percentile of times, which `of_counts` takes of their micro- or nanoseconds. A date is a timestamp.
    pub(in crate::dialect) fn through_counts(self, of_counts: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let time = as_timestamp(self).instant();
        let (returns, count) = (time.data_type.clone(), decimal(MAX_DIGITS, 0));
        if !has_nanos(&returns) {
            return Ok(of_counts(time.plain_cast(&Int64))?.plain_cast(&Int64).plain_cast(&returns));
        }
        let result = of_counts(Self::kernel(EPOCH_NANOS, [time], decimal(24, 0)))?;
        Ok(Self::kernel(SINCE_EPOCH, [result.plain_cast(&count)], returns))
    }

    /// The value, with the session's zone in the type of any instant in it, for a kernel that writes text.
    pub(in crate::dialect) fn labelled(self) -> Self {
        let to = session_zone().label(&self.data_type);
        self.plain_cast(&to)
    }

    /// The type that Snowflake's `to` is for this value: in nanoseconds if the value may have some.
    pub(in crate::dialect) fn full_precision(&self, to: &DataType, dialect: Dialect) -> DataType {
        if dialect == DuckDb || Kind::of(to).is_none() {
            return to.clone();
        }
        let fine = with_nanos(to, true);
        let may_have_nanos = match &self.data_type {
            &TEXT if self.expr.as_literal().is_some() => {
                let read = self.clone().cast(&fine, dialect).ok();
                let read = read.and_then(|value| value.expr.as_literal()?.to_array().ok());
                // Seven digits that nanoseconds cannot hold are an error, and so is any other text in both types.
                read.map_or(self.as_text().is_some_and(has_seven_places), |value| !time::fits_micros(&value))
            }
            &WITH_OFFSET if self.expr.as_literal().is_some() => {
                self.expr.as_literal().and_then(|value| value.to_array().ok()).is_some_and(|it| !time::fits_micros(&it))
            }
            &TEXT | &JSON => true,
            other => has_nanos(other) || digits(other).is_some_and(|(_, scale)| scale > 6),
        };
        if may_have_nanos { fine } else { with_nanos(to, false) }
    }

    /// A cast as the user wrote it, which in Snowflake keeps all nine digits of a time.
    pub(in crate::dialect) fn convert_in_full(self, to: &DataType, dialect: Dialect, or_null: bool) -> Result<Self> {
        let to = self.full_precision(to, dialect);
        self.convert(&to, dialect, or_null)
    }

    /// The time that is this number of units since 1970 began in UTC. A unit is `10^-scale` seconds, and no
    /// finer than the type's.
    pub(in crate::dialect) fn since_epoch(self, scale: i8, to: &DataType, dialect: Dialect) -> Result<Self> {
        let places = if has_nanos(to) { 9 } else { 6 };
        let per_unit = 10_i64.pow((places - scale.min(places)) as u32);
        let count = if has_nanos(to) && self.data_type.is_integer() { self.plain_cast(&decimal(19, 0)) } else { self };
        let count = arithmetic(count, Checked::Multiply, Self::literal(per_unit), dialect)?;
        if !has_nanos(to) {
            return Ok(count.cast(&Int64, dialect)?.plain_cast(to));
        }
        let count = if dialect == Snowflake { count.round(Rounding::Down, 0) } else { count };
        let counted = if *to == WITH_OFFSET { Kind::Instant.data_type(true) } else { to.clone() };
        Ok(Self::kernel(SINCE_EPOCH, [count.cast(&decimal(MAX_DIGITS, 0), dialect)?], counted).plain_cast(to))
    }
}

fn has_seven_places(text: &str) -> bool {
    text.split_once('.').is_some_and(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() > 6)
}

/// Adds an interval to a date, a timestamp or a time of day, or subtracts it. A date becomes a timestamp.
pub(in crate::dialect) fn shift(time: Typed, op: Checked, interval: Typed) -> Typed {
    let is_fine = matches!(interval.expr.as_literal(),
        Some(ScalarValue::IntervalMonthDayNano(Some(step))) if step.nanoseconds % 1_000 != 0);
    let time = as_timestamp(time);
    let returns = with_nanos(&time.data_type, is_fine || has_nanos(&time.data_type));
    let kernel = Shift { subtracts: op != Checked::Add, clock: clock_of(&returns) };
    Typed::kernel(kernel, [time.plain_cast(&returns), interval], returns)
}

/// A date, or NULL, as a timestamp. Timestamps and times of day stay as they are.
pub(in crate::dialect) fn as_timestamp(time: Typed) -> Typed {
    if matches!(time.time_kind(), None | Some(Kind::Date)) { time.plain_cast(&TIMESTAMP) } else { time }
}
