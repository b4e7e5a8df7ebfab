//! Dates and times as files spell them: in ISO 8601, in a local order, or in a format that the user gives.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use incx_storage::time::{Grammar, NANOS_PER_SECOND, WrittenTime, parse};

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

/// DuckDB reads this word as the start of 1970 in UTC.
pub const EPOCH: &str = "epoch";

/// A date or a timestamp in ISO 8601, in the range of timestamps.
pub fn iso(text: &str) -> Option<WrittenTime> {
    WrittenTime::parse(text, Grammar::File).filter(|time| time.in_utc().is_some())
}

/// A date whose year has four digits, or two for `%y`, and any time of day after it.
pub fn local(text: &str, format: &str) -> Option<WrittenTime> {
    let (date, clock) = date_and_clock(text, format).filter(|(date, _)| (1000..=9999).contains(&date.year()))?;
    if !format.contains("%y") {
        return Some(written(date, clock));
    }
    // chrono would take one digit for a year, and 69 for 2069.
    let year = text.split(|c: char| !c.is_ascii_digit()).nth(if format.starts_with("%y") { 0 } else { 2 })?;
    let date = if year == "69" { date.with_year(1969)? } else { date };
    (year.len() == 2).then(|| written(date, clock))
}

/// A date or a timestamp in a format that the user gave.
pub fn formatted(text: &str, format: &str) -> Option<WrittenTime> {
    if format.contains("%#z") {
        let time = DateTime::parse_from_str(text, format).ok()?;
        let utc_offset = Some(time.offset().local_minus_utc());
        return Some(WrittenTime { utc_offset, ..written(time.date_naive(), Some(nanos(time.time()))) });
    }
    let (date, clock) = match NaiveDateTime::parse_from_str(text, format) {
        Ok(time) => (time.date(), Some(nanos(time.time()))),
        Err(_) if format.contains("%H") || format.contains("%I") => return None,
        Err(_) => (NaiveDate::parse_from_str(text, format).ok()?, None),
    };
    // `%Y` would take `24` for the year 24.
    (date.year() >= 100 || text.contains(&format!("{:04}", date.year()))).then(|| written(date, clock))
}

fn written(date: NaiveDate, clock: Option<i64>) -> WrittenTime {
    WrittenTime { day: date.to_epoch_days().into(), clock, ..WrittenTime::default() }
}

fn nanos(time: NaiveTime) -> i64 {
    i64::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + i64::from(time.nanosecond())
}

/// The nanoseconds since midnight. A ratio such as `16:9` is no time, and a leap second needs a date.
pub fn time_of_day(text: &str) -> Option<i64> {
    let colon = text.bytes().take(3).position(|byte| byte == b':')?;
    text.as_bytes().get(colon + 2).filter(|byte| byte.is_ascii_digit())?;
    parse::time_of_day(text, Grammar::File).filter(|_| text.get(colon + 3..colon + 6) != Some(":60"))
}

/// Whether `text` is a date in some spelling, even one with a two-digit year.
pub fn is_date_somewhere(text: &str) -> bool {
    let fits = |format: &&str| (text.len() >= 8 || text.contains('/')) && date_and_clock(text, format).is_some();
    iso(text).is_some() || LOCAL_FORMATS.iter().any(fits)
}

fn date_and_clock(text: &str, format: &str) -> Option<(NaiveDate, Option<i64>)> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    if rest.is_empty() {
        return Some((date, None));
    }
    Some((date, Some(parse::time_of_day(rest.strip_prefix([' ', 'T', ','])?.trim_start(), Grammar::File)?)))
}
