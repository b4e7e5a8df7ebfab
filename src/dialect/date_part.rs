//! The units and fields of dates and times, by each dialect's names for them.

use arrow::datatypes::IntervalMonthDayNano;

use crate::{Error, Result};
use incx_storage::format::Dialect;
pub(super) use incx_storage::time::{MICROS_PER_DAY, MICROS_PER_SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DatePart {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    YearWeek,
    Era,
    Julian,
    /// The offset from UTC, in seconds.
    Offset,
    OffsetHour,
    OffsetMinute,
    Epoch,
    EpochMillisecond,
    EpochMicrosecond,
    EpochNanosecond,
}

/// A part, the names that both dialects have for it, Snowflake's further ones, and DuckDB's.
const NAMES: &[(DatePart, &str, &str, &str)] = &[
    (DatePart::Millennium, "", "", "millennium millennia millenniums millenium mil mils"),
    (DatePart::Century, "", "", "century centuries cent c"),
    (DatePart::Decade, "", "", "decade decades dec decs"),
    (DatePart::Year, "year years y yr yrs", "yy yyy yyyy", ""),
    (DatePart::Quarter, "quarter quarters", "q qtr qtrs", ""),
    (DatePart::Month, "month months mon mons", "mm", ""),
    (DatePart::Week, "week weeks w weekofyear", "wk woy wy weekiso week_iso isoweek weekofyeariso weekofyear_iso", ""),
    (DatePart::Day, "day days d dayofmonth", "dd", ""),
    (DatePart::Hour, "hour hours h hr hrs", "hh", ""),
    (DatePart::Minute, "minute minutes m min mins", "mi", ""),
    (DatePart::Second, "second seconds s sec secs", "", ""),
    (DatePart::Millisecond, "millisecond milliseconds ms msec msecs", "", "msecond mseconds"),
    (DatePart::Microsecond, "microsecond microseconds us usec usecs", "", "usecond useconds"),
    (DatePart::Nanosecond, "nanosecond", "nanoseconds ns nsec nanosec nsecond nanosecs nseconds", ""),
    (DatePart::DayOfWeek, "dow dayofweek weekday", "dw", ""),
    (DatePart::IsoDayOfWeek, "isodow", "dayofweekiso dayofweek_iso weekday_iso dow_iso dw_iso", ""),
    (DatePart::DayOfYear, "doy dayofyear", "yearday dy", ""),
    (DatePart::IsoYear, "isoyear", "yearofweek yearofweekiso", ""),
    (DatePart::YearWeek, "", "", "yearweek"),
    (DatePart::Era, "", "", "era"),
    (DatePart::Julian, "", "", "julian jd"),
    (DatePart::Offset, "", "", "timezone"),
    (DatePart::OffsetHour, "timezone_hour", "tzh", ""),
    (DatePart::OffsetMinute, "timezone_minute", "tzm", ""),
    (DatePart::Epoch, "epoch", "epoch_second epoch_seconds", ""),
    (DatePart::EpochMillisecond, "epoch_ms", "epoch_millisecond epoch_milliseconds", ""),
    (DatePart::EpochMicrosecond, "epoch_us", "epoch_microsecond epoch_microseconds", ""),
    (DatePart::EpochNanosecond, "epoch_ns", "epoch_nanosecond epoch_nanoseconds", ""),
];

impl DatePart {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(part, ..)| *part)
    }

    pub(super) fn parse(name: &str, dialect: Dialect) -> Result<Self> {
        let names = NAMES.iter().flat_map(|(part, shared, snowflake, duckdb)| {
            let own = if dialect == Dialect::Snowflake { snowflake } else { duckdb };
            shared.split_terminator(' ').chain(own.split_terminator(' ')).map(|name| (*part, name))
        });
        match names.clone().find(|(_, known)| known.eq_ignore_ascii_case(name)) {
            Some((part, _)) => Ok(part),
            None => Err(Error::query(format!("unknown date part `{name}`"))
                .with_suggestion(name, names.map(|(_, known)| known))),
        }
    }

    /// A name that DuckDB has, and Snowflake too if it has the part.
    pub(super) fn name(self) -> &'static str {
        let names = NAMES.iter().filter(|(part, ..)| *part == self);
        names
            .flat_map(|(_, shared, _, duckdb)| shared.split_terminator(' ').chain(duckdb.split(' ')))
            .next()
            .unwrap_or("")
    }

    /// Whether a date alone decides the part, with no time of day.
    pub(super) fn is_of_day(self) -> bool {
        use DatePart::*;
        matches!(self, Millennium | Century | Decade | Year | Quarter | Month | Week | Day)
            || matches!(self, DayOfWeek | IsoDayOfWeek | DayOfYear | IsoYear | YearWeek | Era)
    }

    /// The unit that DuckDB takes a field for, where it needs a unit.
    pub(super) fn counted_in(self, dialect: Dialect) -> Self {
        match self {
            _ if dialect == Dialect::Snowflake => self,
            Self::DayOfWeek | Self::IsoDayOfWeek | Self::DayOfYear | Self::Julian => Self::Day,
            Self::YearWeek => Self::Week,
            Self::Epoch => Self::Second,
            _ => self,
        }
    }

    /// The interval of one such unit, if the part is a length of time.
    pub(super) fn unit(self) -> Result<IntervalMonthDayNano> {
        let (months, days, micros) = match self {
            Self::Millennium => (12_000, 0, 0),
            Self::Century => (1_200, 0, 0),
            Self::Decade => (120, 0, 0),
            Self::Year => (12, 0, 0),
            Self::Quarter => (3, 0, 0),
            Self::Month => (1, 0, 0),
            Self::Week => (0, 7, 0),
            Self::Day => (0, 1, 0),
            Self::Hour => (0, 0, 3_600 * MICROS_PER_SECOND),
            Self::Minute => (0, 0, 60 * MICROS_PER_SECOND),
            Self::Second => (0, 0, MICROS_PER_SECOND),
            Self::Millisecond => (0, 0, 1_000),
            Self::Microsecond => (0, 0, 1),
            Self::Nanosecond => return Ok(IntervalMonthDayNano::new(0, 0, 1)),
            _ => return Err(Error::query(format!("`{}` is not a length of time", self.name()))),
        };
        Ok(IntervalMonthDayNano::new(months, days, micros * 1_000))
    }
}
