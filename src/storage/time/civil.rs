//! The Gregorian calendar in integers, for every year that a timestamp can hold. Days count from the start of 1970.
//!
//! chrono cannot replace this: its years end at 262,142, where DuckDB's timestamps reach 294,246 and its dates
//! 5,881,580. Speed alone would not be a reason. On random dates chrono takes 1.8 times as long to find a year and
//! 5.6 times to find a weekday, but from 0.85 to 1.15 times for the other operations here.

use chrono::{DateTime, NaiveDateTime};

use super::{MICROS_PER_DAY, is_finite};
use crate::{Error, Result};

const DAYS_PER_400_YEARS: i64 = 146_097;
/// The days from 1 March of the year 0 to 1970. Years that start in March have their leap day last.
const DAYS_BEFORE_1970: i64 = 719_468;

/// A date. A month or a day past the end of its range carries over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    #[inline]
    pub fn of(days: i64) -> Self {
        let days = days + DAYS_BEFORE_1970;
        let quarter_days = 4 * days.rem_euclid(DAYS_PER_400_YEARS) as u32 + 3;
        let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
        let (year, in_year) = (century * 100 + in_century / 1_461, in_century % 1_461 / 4);
        let from_march = (5 * in_year + 2) / 153;
        Self {
            year: days.div_euclid(DAYS_PER_400_YEARS) * 400 + i64::from(year + u32::from(from_march >= 10)),
            month: i64::from(if from_march < 10 { from_march + 3 } else { from_march - 9 }),
            day: i64::from(in_year - (153 * from_march + 2) / 5 + 1),
        }
    }

    /// The first day of a month, which is counted from the start of the year 0.
    #[inline]
    pub fn of_month(months: i64) -> Self {
        Self { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: 1 }
    }

    #[inline]
    pub fn months(self) -> i64 {
        self.year * 12 + self.month - 1
    }

    #[inline]
    pub fn days(self) -> i64 {
        let (era, in_era) = ((self.months() - 2).div_euclid(4_800), (self.months() - 2).rem_euclid(4_800) as u32);
        let (year, from_march) = (in_era / 12, in_era % 12);
        let first = year * 365 + year / 4 - year / 100 + (153 * from_march + 2) / 5;
        era * DAYS_PER_400_YEARS + i64::from(first) + self.day - 1 - DAYS_BEFORE_1970
    }

    /// The month must be from 1 to 12.
    #[inline]
    pub fn month_length(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            month => 30 + ((month + month / 8) & 1),
        }
    }

    /// Whether nothing carries over.
    #[inline]
    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && (1..=self.month_length()).contains(&self.day)
    }

    pub fn is_month_end(self) -> bool {
        self.day == self.month_length()
    }

    /// The same day of another month, or its last.
    pub fn add_months(self, count: i64) -> Self {
        let first = Self::of_month(self.months() + count);
        Self { day: self.day.min(first.month_length()), ..first }
    }
}

pub fn new_year(year: i64) -> i64 {
    Civil { year, month: 1, day: 1 }.days()
}

/// The day of the week, from 0 on Monday. 1970 started on a Thursday.
#[inline]
pub fn weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

/// A week belongs to the year of its Thursday.
pub fn iso_year_and_week(days: i64) -> (i64, i64) {
    let thursday = days - weekday(days) + 3;
    let year = Civil::of(thursday).year;
    (year, (thursday - new_year(year)) / 7 + 1)
}

/// A timestamp's day, and its microseconds into that day.
#[inline]
pub fn split(micros: i64) -> (i64, i64) {
    (micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY))
}

#[inline]
pub fn timestamp(days: i64, micros: i64) -> Result<i64> {
    let time = days.checked_mul(MICROS_PER_DAY).and_then(|start| start.checked_add(micros));
    time.filter(|time| is_finite(*time)).ok_or_else(out_of_range)
}

pub fn date_time(micros: i64) -> Result<NaiveDateTime> {
    Ok(DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?.naive_utc())
}

pub fn out_of_range() -> Error {
    Error::data("a date or time is out of range")
}
