//! Dates and times as files spell them.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike, Utc};

use incx_storage::time::civil::{new_year, timestamp};
use incx_storage::time::{MICROS_PER_DAY, Time};

/// The spellings of a date, besides ISO 8601's, that are recognised without being asked for.
pub const LOCAL_FORMATS: [&str; 14] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%y-%m-%d",
];
const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// A date or a time, and how much of it was written.
#[derive(Clone, Copy)]
pub struct Instant {
    /// In UTC, if it has a zone.
    pub micros: i64,
    /// After those.
    pub nanos: u16,
    /// The microseconds by which its zone is ahead of UTC.
    pub offset: i64,
    pub has_time: bool,
    pub has_zone: bool,
}

impl Instant {
    fn naive(date: NaiveDate, time: Option<NaiveTime>) -> Self {
        Self { has_time: time.is_some(), ..Self::at(date.and_time(time.unwrap_or_default()).and_utc()) }
    }

    fn at(time: DateTime<Utc>) -> Self {
        let nanos = (time.nanosecond() % 1_000) as u16;
        Self { micros: time.timestamp_micros(), nanos, offset: 0, has_time: true, has_zone: false }
    }

    /// Infinity, or a year that has other than four digits. The calendar repeats every 400 years.
    fn far(text: &str) -> Option<Self> {
        if let Some(Time { micros, .. }) = Time::infinite(text) {
            return Some(Self { micros, nanos: 0, offset: 0, has_time: false, has_zone: false });
        }
        let end = text.bytes().take(8).skip(1).position(|byte| byte == b'-').filter(|digits| *digits >= 4)? + 1;
        let year: i64 = text[..end].parse().ok().filter(|year| !(0..=9999).contains(year))?;
        let twin = 2000 + year.rem_euclid(400);
        let time = Self::iso(&format!("{twin}{}", &text[end..]))?;
        let days = time.micros.div_euclid(MICROS_PER_DAY) + new_year(year) - new_year(twin);
        Some(Self { micros: timestamp(days, time.micros.rem_euclid(MICROS_PER_DAY)).ok()?, ..time })
    }

    /// The time as it is written, whatever its zone.
    pub fn wall_clock(self) -> i64 {
        self.micros + self.offset
    }

    /// The same time on the clock of a zone such as `Z`, `-0800` or `Europe/Oslo`.
    fn in_zone(self, zone: &str) -> Option<Self> {
        let zone: Tz = if matches!(zone, "Z" | "z") { "+00" } else { zone }.parse().ok()?;
        let clock = DateTime::from_timestamp_micros(self.micros)?.naive_utc();
        let offset = i64::from(zone.offset_from_local_datetime(&clock).single()?.fix().local_minus_utc()) * 1_000_000;
        self.has_time.then_some(Self { micros: self.micros - offset, offset, has_zone: true, ..self })
    }

    pub fn iso(text: &str) -> Option<Self> {
        // chrono would take `1-2-3` for a date in the year 1.
        if text.as_bytes().get(4) != Some(&b'-') || !text.starts_with(|c: char| c.is_ascii_digit()) {
            return Self::far(text);
        }
        let plain = |text: &str| match string_to_datetime(&Utc, text) {
            Ok(time) => Some(Self { has_time: text.len() > 10, ..Self::at(time) }),
            Err(_) => Self::local(text, "%Y-%m-%d"),
        };
        let Some(end) = text.bytes().skip(11).position(|byte| !matches!(byte, b'0'..=b':' | b'.')) else {
            return plain(text);
        };
        let (time, zone) = text.split_at_checked(11 + end)?;
        plain(time).and_then(|time| time.in_zone(zone.trim_start())).or_else(|| Self::local(text, "%Y-%m-%d"))
    }

    /// `epoch`, which DuckDB reads as the start of 1970 in UTC.
    pub fn epoch(text: &str) -> Option<Self> {
        (text == "epoch").then_some(Self { micros: 0, nanos: 0, offset: 0, has_time: false, has_zone: true })
    }

    /// A date whose year has four digits, or two for `%y`, and any time of day after it.
    pub fn local(text: &str, format: &str) -> Option<Self> {
        let (date, time) = date_and_time(text, format).filter(|(date, _)| (1000..=9999).contains(&date.year()))?;
        if !format.contains("%y") {
            return Some(Self::naive(date, time));
        }
        // chrono would take one digit for a year, and 69 for 2069.
        let year = text.split(|c: char| !c.is_ascii_digit()).nth(if format.starts_with("%y") { 0 } else { 2 })?;
        let date = if year == "69" { date.with_year(1969)? } else { date };
        (year.len() == 2).then(|| Self::naive(date, time))
    }

    /// By a format that the user gave.
    pub fn formatted(text: &str, format: &str) -> Option<Self> {
        if format.contains("%#z") {
            let time = DateTime::parse_from_str(text, format).ok()?;
            let offset = i64::from(time.offset().local_minus_utc()) * 1_000_000;
            return Some(Self { offset, has_zone: true, ..Self::at(time.to_utc()) });
        }
        let (date, time) = match NaiveDateTime::parse_from_str(text, format) {
            Ok(time) => (time.date(), Some(time.time())),
            Err(_) if format.contains("%H") || format.contains("%I") => return None,
            Err(_) => (NaiveDate::parse_from_str(text, format).ok()?, None),
        };
        // `%Y` would take `24` for the year 24.
        (date.year() >= 100 || text.contains(&format!("{:04}", date.year()))).then(|| Self::naive(date, time))
    }
}

/// The nanoseconds since midnight. A ratio such as `16:9` is no time.
pub fn time_of_day(text: &str) -> Option<i64> {
    let colon = text.bytes().take(3).position(|byte| byte == b':')?;
    text.as_bytes().get(colon + 2).filter(|byte| byte.is_ascii_digit())?;
    let time = clock(text).filter(|time| time.nanosecond() < 1_000_000_000)?;
    Some(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond()))
}

fn clock(text: &str) -> Option<NaiveTime> {
    CLOCK_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok())
}

/// Whether `text` is a date in some spelling, even one with a two-digit year.
pub fn is_date_somewhere(text: &str) -> bool {
    let fits = |format: &&str| (text.len() >= 8 || text.contains('/')) && date_and_time(text, format).is_some();
    Instant::iso(text).is_some() || LOCAL_FORMATS.iter().any(fits)
}

fn date_and_time(text: &str, format: &str) -> Option<(NaiveDate, Option<NaiveTime>)> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    if rest.is_empty() {
        return Some((date, None));
    }
    Some((date, Some(clock(rest.strip_prefix([' ', 'T', ','])?.trim_start())?)))
}
