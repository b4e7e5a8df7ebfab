//! The units and fields of dates and times, by each dialect's names for them.

use arrow::datatypes::IntervalMonthDayNano;

use crate::format::Dialect;
use crate::{Error, Result};

pub(super) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(super) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DatePart {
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
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
    EpochMillisecond,
    EpochMicrosecond,
}

/// A part, the names that both dialects have for it, and Snowflake's further ones. The first name is DataFusion's.
const NAMES: &[(DatePart, &str, &str)] = &[
    (DatePart::Year, "year years y yr yrs", "yy yyy yyyy"),
    (DatePart::Quarter, "quarter quarters", "q qtr qtrs"),
    (DatePart::Month, "month months mon mons", "mm"),
    (DatePart::Week, "week weeks w weekofyear", "wk woy wy weekiso week_iso isoweek"),
    (DatePart::Day, "day days d dayofmonth", "dd"),
    (DatePart::Hour, "hour hours h hr hrs", "hh"),
    (DatePart::Minute, "minute minutes m min mins", "mi"),
    (DatePart::Second, "second seconds s sec secs", ""),
    (DatePart::Millisecond, "millisecond milliseconds ms msec msecs", ""),
    (DatePart::Microsecond, "microsecond microseconds us usec usecs", ""),
    (DatePart::DayOfWeek, "dow dayofweek weekday", "dw"),
    (DatePart::IsoDayOfWeek, "isodow", "dayofweekiso dayofweek_iso weekday_iso dow_iso dw_iso"),
    (DatePart::DayOfYear, "doy dayofyear", "yearday dy"),
    (DatePart::IsoYear, "isoyear", "yearofweek yearofweekiso"),
    (DatePart::Epoch, "epoch", "epoch_second epoch_seconds"),
    (DatePart::EpochMillisecond, "epoch_ms", "epoch_millisecond epoch_milliseconds"),
    (DatePart::EpochMicrosecond, "epoch_us", "epoch_microsecond epoch_microseconds"),
];

impl DatePart {
    pub(super) fn parse(name: &str, dialect: Dialect) -> Result<Self> {
        let names = NAMES.iter().flat_map(|(part, shared, snowflake)| {
            let own = if dialect == Dialect::Snowflake { snowflake } else { "" };
            shared.split(' ').chain(own.split_terminator(' ')).map(|name| (*part, name))
        });
        match names.clone().find(|(_, known)| known.eq_ignore_ascii_case(name)) {
            Some((part, _)) => Ok(part),
            None => Err(Error::query(format!("unknown date part `{name}`"))
                .with_suggestion(name, names.map(|(_, known)| known))),
        }
    }

    pub(super) fn name(self) -> &'static str {
        NAMES.iter().find(|(part, ..)| *part == self).and_then(|(_, names, _)| names.split(' ').next()).unwrap_or("")
    }

    /// One of this part, if it is a length of time.
    pub(super) fn unit(self) -> Result<IntervalMonthDayNano> {
        let (months, days, micros) = match self {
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
            _ => return Err(Error::query(format!("`{}` is not a length of time", self.name()))),
        };
        Ok(IntervalMonthDayNano::new(months, days, micros * 1_000))
    }
}
