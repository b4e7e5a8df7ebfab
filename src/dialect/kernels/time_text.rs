//! The layouts in which each dialect reads dates, times and intervals when it is given no format.

use std::sync::LazyLock;

use arrow::datatypes::IntervalMonthDayNano;
use chrono::Month;
use itertools::iproduct;

use super::civil::{Civil, timestamp};
use super::from_text::scaled_decimal;
use super::intervals::multiply_interval;
use super::time_format::TimeFormat;
use super::zones::wall_clock_in;
use crate::dialect::date_part::{DatePart, MICROS_PER_SECOND};
use incx_storage::format::Dialect;
use incx_storage::time::{Kind, Time, TimeZone, WallClock, moved};

/// A date and a time as they were written.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub day: i64,
    /// Nanoseconds into that day.
    pub clock: i64,
    /// In seconds, if the text says.
    pub utc_offset: Option<i32>,
    /// Set for a count since 1970, which is in UTC though it names no offset.
    pub is_count: bool,
}

impl Moment {
    /// The same date and time, with the offset that a zone has then.
    pub fn in_zone(self, zone: TimeZone, dialect: Dialect) -> Option<Self> {
        let instant = Self { utc_offset: None, ..self }.time(Kind::Instant, wall_clock_in(zone, dialect))?;
        Some(Self { utc_offset: Some(instant.offset), ..self })
    }

    /// The value of a kind of time. Where the text has no offset and the kind needs one, it is that of `clock`.
    pub fn time(self, kind: Kind, clock: WallClock) -> Option<Time> {
        let micros = timestamp(self.day, self.clock / 1_000).ok()?;
        let wall = Time { micros, nanos: (self.clock % 1_000) as u16, offset: 0 };
        match self.utc_offset.filter(|_| kind.is_zoned()) {
            Some(offset) => Time { offset, ..wall }.plus_seconds(-offset).ok(),
            None if self.is_count && kind == Kind::TimeOfDay => {
                Some(Time::of_micros(self.clock / SECOND * MICROS_PER_SECOND))
            }
            None if self.is_count && kind.is_zoned() => moved(wall, Kind::Instant, kind, clock).ok(),
            None => moved(wall, Kind::Naive, kind, clock).ok(),
        }
    }
}

/// Snowflake reads a count since 1970 as seconds below this, and as each finer unit below 1,000 times as much.
const SECONDS_LIMIT: i64 = 31_536_000_000;

pub(super) const SECOND: i64 = 1_000 * MICROS_PER_SECOND;
const HOUR: i64 = 3_600 * SECOND;
const DAY: i64 = 24 * HOUR;

/// The layouts that Snowflake detects and that start with the name of a day.
static NAMED_LAYOUTS: LazyLock<Vec<TimeFormat>> = LazyLock::new(|| {
    let mail = iproduct!(["HH24:MI:SS.FF", "HH12:MI:SS.FF AM"], [" TZHTZM", ""]);
    let layouts = mail.map(|(clock, offset)| format!("DY, DD MON YYYY {clock}{offset}"));
    let layouts = layouts.chain(["DY MON DD HH24:MI:SS TZHTZM YYYY".to_owned()]);
    layouts.filter_map(|layout| TimeFormat::for_reading(&layout, Dialect::Snowflake).ok()).collect()
});

pub(super) fn moment(text: &str, dialect: Dialect) -> Option<Moment> {
    if let (Dialect::Snowflake, Ok(count)) = (dialect, text.parse::<i64>()) {
        let unit = match count.checked_abs()? / SECONDS_LIMIT {
            0 => SECOND,
            1..1_000 => 1_000_000,
            1_000..1_000_000 => 1_000,
            _ => 1,
        };
        let (day, clock) = (count.div_euclid(DAY / unit), count.rem_euclid(DAY / unit) * unit);
        return Some(Moment { day, clock, utc_offset: None, is_count: true });
    }
    let with_names = || {
        let could_be = dialect == Dialect::Snowflake && text.starts_with(|c: char| c.is_ascii_alphabetic());
        could_be.then(|| NAMED_LAYOUTS.iter().find_map(|layout| layout.read(text)))?
    };
    let epoch = (dialect == Dialect::DuckDb && text.eq_ignore_ascii_case("epoch"))
        .then(|| Moment { utc_offset: Some(0), ..Moment::default() });
    numeric_moment(text, dialect).or_else(with_names).or(epoch)
}

fn numeric_moment(text: &str, dialect: Dialect) -> Option<Moment> {
    let mut rest = Rest(text);
    let mut moment = Moment { day: rest.date(dialect)?, ..Moment::default() };
    if rest.skip(&['T', ' ']) {
        rest.0 = rest.0.trim_ascii_start();
        moment.clock = match rest.0.parse::<i64>() {
            Ok(hour @ 0..24) if dialect == Dialect::Snowflake && rest.number(2).is_some() => hour * HOUR,
            _ => rest.clock(dialect).filter(|nanos| *nanos <= DAY)?,
        };
    }
    let utc_offset = match rest.0.trim_ascii_start() {
        "" => None,
        "Z" => Some(0),
        offset if offset.starts_with(['+', '-']) => Some(whole_offset(offset)?),
        name => return moment.in_zone(name.parse().ok()?, dialect),
    };
    Some(Moment { utc_offset, ..moment })
}

/// Whether it is `24:00:00`, which is a time of day in DuckDB.
pub(super) fn is_end_of_day(text: &str) -> bool {
    let mut rest = Rest(text.trim_ascii());
    rest.0.starts_with("24:") && rest.clock(Dialect::DuckDb) == Some(DAY)
}

/// In nanoseconds.
pub(super) fn time_of_day(text: &str, dialect: Dialect) -> Option<i64> {
    let mut rest = Rest(text);
    let nanos = rest.clock(dialect).filter(|nanos| *nanos < DAY)?;
    let of_twelve = dialect == Dialect::Snowflake && (1..=12).contains(&(nanos / HOUR));
    match rest.0.trim_ascii_start() {
        "" => Some(nanos),
        half if of_twelve && half.eq_ignore_ascii_case("am") => Some(nanos % (12 * HOUR)),
        half if of_twelve && half.eq_ignore_ascii_case("pm") => Some(nanos % (12 * HOUR) + 12 * HOUR),
        offset => whole_offset(offset).map(|_| nanos),
    }
}

/// The seconds of an offset such as `Z`, `-8` or `+05:30`, and the text after it.
pub(super) fn utc_offset(text: &str) -> Option<(i32, &str)> {
    if let Some(after) = text.strip_prefix(['Z', 'z']) {
        return Some((0, after));
    }
    let mut rest = Rest(text.strip_prefix(['+', '-'])?);
    let digits = rest.0.bytes().take_while(u8::is_ascii_digit).count();
    let hours = rest.number(if digits == 3 { 1 } else { 2 })?;
    let minutes = if rest.skip(&[':']) || digits > 2 { rest.number(2)? } else { 0 };
    let seconds = ((hours * 60 + minutes) * 60 + if rest.skip(&[':']) { rest.number(2)? } else { 0 }) as i32;
    Some((if text.starts_with('-') { -seconds } else { seconds }, rest.0))
}

fn whole_offset(text: &str) -> Option<i32> {
    utc_offset(text).and_then(|(seconds, after)| after.is_empty().then_some(seconds))
}

/// Amounts and their units, such as `1 day, 2 hours` or `3d 04:30:00`. An amount with no unit is seconds.
pub(super) fn interval(text: &str, dialect: Dialect) -> Option<IntervalMonthDayNano> {
    let mut total = IntervalMonthDayNano::ZERO;
    let mut rest = Rest(text);
    loop {
        let amount = rest.take(|c| c.is_ascii_digit() || matches!(c, '-' | '+' | '.' | ':'));
        rest.take(|c| c == ' ');
        let term = match rest.take(|c| c.is_ascii_alphabetic()) {
            "" if amount.contains(':') => {
                let mut clock = Rest(amount.strip_prefix('-').unwrap_or(amount));
                let micros = clock.clock(dialect).filter(|_| clock.0.is_empty())? / 1_000;
                IntervalMonthDayNano::new(0, 0, micros * if amount.starts_with('-') { -1_000 } else { 1_000 })
            }
            "" => interval_term(amount, DatePart::Second, dialect)?,
            unit => interval_term(amount, DatePart::parse(unit, dialect).ok()?, dialect)?,
        };
        total = total.checked_add(term)?;
        rest.take(|c| c == ' ' || c == ',');
        if rest.0.is_empty() {
            return Some(total);
        }
        if dialect == Dialect::DuckDb && rest.0.eq_ignore_ascii_case("ago") {
            return total.checked_neg();
        }
    }
}

/// A fraction of a month has no exact length. DuckDB takes a month for 30 days, and rounds a part of a quarter to
/// days, and of a year to months.
fn interval_term(amount: &str, part: DatePart, dialect: Dialect) -> Option<IntervalMonthDayNano> {
    const ONE: i128 = 10_i128.pow(15);
    let (unit, amount) = (part.unit().ok()?, scaled_decimal(amount, 15)?);
    let (whole, fraction) = (multiply_interval(unit, i64::try_from(amount / ONE).ok()?)?, amount % ONE);
    if unit.months > 0 && fraction != 0 && dialect != Dialect::DuckDb {
        return None;
    }
    let (months, rounded) =
        (fraction * i128::from(unit.months), |parts: i128| ((parts + parts.signum() * ONE / 2) / ONE) as i32);
    let days = match unit.months {
        0 => unit.days,
        1 => 30,
        3 => return whole.checked_add(IntervalMonthDayNano::new((months / ONE) as i32, rounded(months % ONE * 30), 0)),
        _ => return whole.checked_add(IntervalMonthDayNano::new(rounded(months), 0, 0)),
    };
    let nanos = (fraction * i128::from(i64::from(days) * DAY + unit.nanoseconds) / ONE) as i64;
    // DuckDB rounds to microseconds, but drops a fraction that is written in them.
    let half = if part == DatePart::Microsecond { 0 } else { 500 };
    let nanos = if dialect == Dialect::DuckDb { (nanos + nanos.signum() * half) / 1_000 * 1_000 } else { nanos };
    whole.checked_add(IntervalMonthDayNano::new(0, (nanos / DAY) as i32, nanos % DAY))
}

/// The text that is not yet read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn skip(&mut self, any: &[char]) -> bool {
        self.0.strip_prefix(any).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self, max_digits: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take(max_digits).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.parse().ok()
    }

    /// In days since 1970.
    fn date(&mut self, dialect: Dialect) -> Option<i64> {
        let sign = if dialect == Dialect::DuckDb && self.skip(&['-']) { -1 } else { 1 };
        let first = self.take(|c| c.is_ascii_digit());
        let separator =
            self.0.chars().next().filter(|c| matches!((c, dialect), ('-' | '/', _) | (' ', Dialect::DuckDb)))?;
        self.skip(&[separator]);
        let second = self.take(|c| c.is_ascii_alphanumeric());
        self.skip(&[separator]).then_some(())?;
        let third = self.take(|c| c.is_ascii_digit());
        let (year, month, day) = match (dialect, separator) {
            (Dialect::Snowflake, '/') => (third, first.parse().ok()?, second),
            (Dialect::Snowflake, _) if first.len() <= 2 => {
                (third, second.parse::<Month>().ok()?.number_from_month(), first)
            }
            _ => (first, second.parse().ok()?, third),
        };
        if (year.len() < 2 && dialect == Dialect::Snowflake) || year.len() > 7 || day.len() > 2 {
            return None;
        }
        let mut year = sign * year.parse::<i64>().ok()?;
        if dialect == Dialect::DuckDb
            && year > 0
            && self.0.get(..5).is_some_and(|era| era.eq_ignore_ascii_case(" (BC)"))
        {
            (year, self.0) = (1 - year, &self.0[5..]);
        }
        let date = Civil { year, month: i64::from(month), day: day.parse().ok()? };
        Some(date.days()).filter(|days| Civil::of(*days) == date)
    }

    /// `H:M[:S[.F]]` in nanoseconds. Finer digits are dropped.
    fn clock(&mut self, dialect: Dialect) -> Option<i64> {
        let hours = self.number(6)?;
        self.skip(&[':']).then_some(())?;
        // DuckDB lets the text end after a colon.
        let field = |rest: &mut Self| match rest.0 {
            "" if dialect == Dialect::DuckDb => Some(0),
            _ => rest.number(2).filter(|count| *count < 60),
        };
        let minutes = field(self)?;
        let seconds = if self.skip(&[':']) { field(self)? } else { 0 };
        let fraction = if self.skip(&['.']) { self.take(|c| c.is_ascii_digit()) } else { "" };
        let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
        let nanos = digits.fold(0, |nanos, digit| nanos * 10 + i64::from(digit - b'0'));
        Some(((hours * 60 + minutes) * 60 + seconds) * SECOND + nanos)
    }
}
