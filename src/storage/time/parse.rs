//! The one parser of dates and times that are written as numbers, such as `2025-03-01 14:30:00.5+01`.

use chrono::{Month, Offset, TimeZone as _};
use chrono_tz::Tz;

use super::civil::{Civil, date_time, timestamp};
use super::{INFINITY, Kind, MICROS_PER_SECOND, NANOS_PER_DAY, NANOS_PER_SECOND, Time, TimeZone, WallClock, moved};
use Grammar::{DuckDb, File, Snowflake};

const HOUR: i64 = 3_600 * NANOS_PER_SECOND;
/// The day that stands for infinity in a date.
const INFINITE_DAY: i64 = i32::MAX as i64;

/// Which spellings are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grammar {
    /// Those of DuckDB's casts.
    DuckDb,
    /// Those of Snowflake's casts.
    Snowflake,
    /// Those of text that nobody has cast, such as a file's: ISO 8601, and only such variants as have one meaning.
    File,
}

impl Grammar {
    /// Of a time that the clocks show twice, Snowflake takes the first and DuckDB the second.
    pub fn wall_clock_in(self, zone: TimeZone) -> WallClock {
        WallClock { zone, takes_first: self == Snowflake && !zone.is_utc() }
    }
}

/// A date and a time as they were written, before a type is chosen for them.
#[derive(Clone, Copy, Debug, Default)]
pub struct WrittenTime {
    /// In days since 1970.
    pub day: i64,
    /// The nanoseconds into that day, if the text has a time of day.
    pub clock: Option<i64>,
    /// In seconds, if the text has an offset or a zone.
    pub utc_offset: Option<i32>,
    /// Set for a count since 1970, which is in UTC though it names no offset.
    pub is_count: bool,
}

impl WrittenTime {
    /// The start of 1970 in UTC.
    pub const EPOCH: Self = Self { day: 0, clock: None, utc_offset: Some(0), is_count: false };

    /// A date, then perhaps a time of day, and then perhaps an offset or a zone.
    #[inline]
    pub fn parse(text: &str, grammar: Grammar) -> Option<Self> {
        Self::canonical(text.as_bytes()).or_else(|| Self::parse_any(text, grammar))
    }

    /// `2025-03-01` or `2025-03-01 14:30:00`, which every grammar reads alike, and most text is.
    #[inline]
    fn canonical(text: &[u8]) -> Option<Self> {
        let (&[a, b, c, d, b'-', e, f, b'-', g, h], rest) = text.split_first_chunk()? else { return None };
        let date = Civil { year: number(&[a, b, c, d])?, month: number(&[e, f])?, day: number(&[g, h])? };
        match *rest {
            [] => Self::of_fields(date, [0; 3]).map(|time| Self { clock: None, ..time }),
            [b' ' | b'T', a, b, b':', c, d, b':', e, f] => {
                Self::of_fields(date, [number(&[a, b])?, number(&[c, d])?, number(&[e, f])?])
            }
            _ => None,
        }
    }

    /// A date and its hours, minutes and seconds, if all are in their usual ranges.
    #[inline]
    pub fn of_fields(date: Civil, [hours, minutes, seconds]: [i64; 3]) -> Option<Self> {
        let clock = Some(hours * HOUR + (minutes * 60 + seconds) * NANOS_PER_SECOND);
        let is_valid = date.is_valid() && hours < 24 && minutes < 60 && seconds < 60;
        is_valid.then(|| Self { day: date.days(), clock, ..Self::default() })
    }

    fn parse_any(text: &str, grammar: Grammar) -> Option<Self> {
        let mut rest = Cursor(text);
        let Some(day) = rest.date(grammar) else { return Self::infinite(text).filter(|_| grammar == File) };
        let has_clock = rest.skip(if grammar == File { b"T t," } else { b"T " });
        let clock = if has_clock { Some(rest.clock_after_date(grammar)?) } else { None };
        let time = Self { day, clock, ..Self::default() };
        let utc_offset = match (rest.0.trim_ascii_start(), grammar) {
            ("", _) => return Some(time),
            (_, File) if !has_clock => return None,
            ("Z", _) | ("z", File) => 0,
            (offset, File) if offset.starts_with(['+', '-']) => iso_offset(offset)?,
            (offset, _) if offset.starts_with(['+', '-']) => whole_offset(offset)?,
            (name, File) => match in_half_of_day(clock?, name).filter(|_| !text.contains('.')) {
                Some(clock) => return Some(Self { clock: Some(clock), ..time }),
                None => time.only_offset_in(name.parse().ok()?)?,
            },
            (name, _) => return time.in_zone(grammar.wall_clock_in(name.parse().ok()?)),
        };
        Some(Self { utc_offset: Some(utc_offset), ..time })
    }

    /// Either infinity, by DuckDB's names for it.
    pub fn infinite(text: &str) -> Option<Self> {
        let (sign, word) = text.strip_prefix('-').map_or((1, text), |word| (-1, word));
        let is_named = word.eq_ignore_ascii_case("infinity") || word.eq_ignore_ascii_case("inf");
        is_named.then(|| Self { day: sign * INFINITE_DAY, ..Self::default() })
    }

    pub fn is_infinite(self) -> bool {
        self.day.abs() == INFINITE_DAY
    }

    /// The same date and time, with the offset that a zone has then.
    pub fn in_zone(self, clock: WallClock) -> Option<Self> {
        let instant = Self { utc_offset: None, ..self }.time(Kind::Instant, clock)?;
        Some(Self { utc_offset: Some(instant.offset), ..self })
    }

    /// The offset that a zone has at this time, unless its clocks skip the time or show it twice.
    fn only_offset_in(self, zone: Tz) -> Option<i32> {
        // No clock changes in the years that are past chrono's range.
        let wall = date_time(self.wall()?.micros.clamp(-INFINITY / 2, INFINITY / 2)).ok()?;
        let offsets = zone.offset_from_local_datetime(&wall);
        Some(offsets.single()?.fix().local_minus_utc())
    }

    #[inline]
    fn wall(self) -> Option<Time> {
        let clock = self.clock.unwrap_or(0);
        match self.is_infinite() {
            true => Some(Time::of_micros(self.day.signum() * INFINITY)),
            false => {
                let micros = timestamp(self.day, clock / 1_000).ok()?;
                Some(Time { micros, nanos: (clock % 1_000) as u16, offset: 0 })
            }
        }
    }

    /// The instant, where a time that has no offset is in UTC.
    #[inline]
    pub fn in_utc(self) -> Option<Time> {
        self.utc_offset.map_or(self.wall(), |offset| Time { offset, ..self.wall()? }.plus_seconds(-offset).ok())
    }

    /// The value of a kind of time. Where the text has no offset and the kind needs one, it is that of `clock`.
    #[inline]
    pub fn time(self, kind: Kind, clock: WallClock) -> Option<Time> {
        match kind.is_zoned() {
            false if self.is_count && kind == Kind::TimeOfDay => {
                Some(Time::of_micros(self.clock? / NANOS_PER_SECOND * MICROS_PER_SECOND))
            }
            true if self.utc_offset.is_some() || self.is_infinite() => self.in_utc(),
            true => moved(self.wall()?, if self.is_count { Kind::Instant } else { Kind::Naive }, kind, clock).ok(),
            false => self.wall(),
        }
    }
}

/// The value of a few bytes, if all are digits.
#[inline]
pub fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))
}

/// The nanoseconds since midnight. A cast ignores an offset after them. A file's 12-hour times have no fraction.
pub fn time_of_day(text: &str, grammar: Grammar) -> Option<i64> {
    let mut rest = Cursor(text);
    let nanos = rest.clock(grammar).filter(|nanos| *nanos < NANOS_PER_DAY || grammar == File)?;
    match rest.0.trim_ascii_start() {
        "" => Some(nanos),
        after if grammar != File && whole_offset(after).is_some() => Some(nanos),
        half => {
            in_half_of_day(nanos, half).filter(|_| grammar == Snowflake || (grammar == File && !text.contains('.')))
        }
    }
}

/// The time of day for a time on a 12-hour clock, and `am` or `pm`.
fn in_half_of_day(nanos: i64, half: &str) -> Option<i64> {
    let halves = ["am", "pm"].iter().position(|name| name.eq_ignore_ascii_case(half))? as i64;
    (1..=12).contains(&(nanos / HOUR)).then_some(nanos % (12 * HOUR) + halves * 12 * HOUR)
}

/// The seconds of an offset such as `Z`, `-8` or `+05:30`, and the text after it.
pub fn utc_offset(text: &str) -> Option<(i32, &str)> {
    if let Some(after) = text.strip_prefix(['Z', 'z']) {
        return Some((0, after));
    }
    let mut rest = Cursor(text.strip_prefix(['+', '-'])?);
    let digits = rest.0.bytes().take_while(u8::is_ascii_digit).count();
    let hours = rest.number(if digits == 3 { 1 } else { 2 })?;
    let minutes = if rest.skip(b":") || digits > 2 { rest.number(2)? } else { 0 };
    let seconds = ((hours * 60 + minutes) * 60 + if rest.skip(b":") { rest.number(2)? } else { 0 }) as i32;
    Some((if text.starts_with('-') { -seconds } else { seconds }, rest.0))
}

fn whole_offset(text: &str) -> Option<i32> {
    utc_offset(text).and_then(|(seconds, after)| after.is_empty().then_some(seconds))
}

/// An offset of less than a day, as `+05`, `+0530` or `+05:30`.
fn iso_offset(text: &str) -> Option<i32> {
    let is_padded = matches!(text.as_bytes(), [_, _, _] | [_, _, b'0'..=b'9', b'0'..=b'9', _] | [_, _, _, b':', _, _]);
    whole_offset(text).filter(|seconds| is_padded && seconds.abs() < 86_400)
}

/// The text that is not yet read.
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Reads for as long as the bytes are `wanted`, which must be ASCII.
    pub fn take(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take_while(wanted).count());
        self.0 = rest;
        taken
    }

    /// Reads the next byte if it is one of `any`.
    #[inline]
    fn skip(&mut self, any: &[u8]) -> bool {
        let is_next = self.0.bytes().next().is_some_and(|next| any.contains(&next));
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    /// The value of the next digits, up to `most` of them, and their count.
    #[inline]
    fn digits(&mut self, most: usize) -> (i64, usize) {
        let digits = self.0.bytes().take(most).take_while(u8::is_ascii_digit);
        let (value, count) =
            digits.fold((0, 0), |(value, count), byte| (value * 10 + i64::from(byte - b'0'), count + 1));
        self.0 = &self.0[count..];
        (value, count)
    }

    #[inline]
    fn number(&mut self, max_digits: usize) -> Option<i64> {
        let (value, count) = self.digits(max_digits);
        (count > 0).then_some(value)
    }

    /// A date, in days since 1970.
    #[inline]
    fn date(&mut self, grammar: Grammar) -> Option<i64> {
        let is_negative = grammar != Snowflake && self.skip(b"-");
        let is_signed = is_negative || (grammar == File && self.skip(b"+"));
        let first = self.digits(7);
        let separator = self.0.bytes().next().filter(|_| first.1 > 0)?;
        let is_separator = matches!((separator, grammar), (b'-', _) | (b'/', DuckDb | Snowflake) | (b' ', DuckDb));
        (is_separator && self.skip(&[separator])).then_some(())?;
        let is_day_first = grammar == Snowflake && separator == b'-' && first.1 <= 2;
        let second = match is_day_first {
            true => (self.take(u8::is_ascii_alphabetic).parse::<Month>().ok()?.number_from_month().into(), 0),
            false => self.digits(if grammar == File { 2 } else { 9 }),
        };
        self.skip(&[separator]).then_some(())?;
        let third = self.digits(8);
        let ((year, year_digits), (month, month_digits), (day, day_digits)) = match (grammar, separator) {
            (Snowflake, b'/') => (third, first, second),
            _ if is_day_first => (third, second, first),
            _ => (first, second, third),
        };
        let mut year = if is_negative { -year } else { year };
        if grammar == DuckDb && year > 0 && self.0.get(..5).is_some_and(|era| era.eq_ignore_ascii_case(" (BC)")) {
            (year, self.0) = (1 - year, &self.0[5..]);
        }
        let is_year = match (grammar, year) {
            (DuckDb, _) => true,
            (Snowflake, _) => (2..=7).contains(&year_digits),
            // Other spellings of an early year are more often codes, such as `0001-2-3`.
            (File, 0..1_000) => !is_signed && (year_digits, month_digits, day_digits) == (4, 2, 2),
            (File, 1_000..10_000) => !is_signed && year_digits == 4,
            (File, _) => year_digits >= 4,
        };
        let date = Civil { year, month, day };
        (is_year && day_digits <= 2 && date.is_valid()).then(|| date.days()).filter(|days| days.abs() < INFINITE_DAY)
    }

    /// The time of day in a timestamp. Snowflake also reads an hour alone, and ISO 8601 has `HHMMSS`.
    #[inline]
    fn clock_after_date(&mut self, grammar: Grammar) -> Option<i64> {
        let start = self.0.trim_ascii_start();
        self.0 = start;
        if let Some(nanos) = self.clock(grammar) {
            return (nanos <= NANOS_PER_DAY || grammar == File).then_some(nanos);
        }
        self.0 = start;
        match (self.digits(6), grammar) {
            ((hour @ 0..24, 1..=2), Snowflake) if self.0.is_empty() => Some(hour * HOUR),
            ((packed, 6), File) => {
                let (hours, minutes, seconds) = (packed / 10_000, packed / 100 % 100, packed % 100);
                let is_valid = hours < 24 && minutes < 60 && seconds <= 60;
                is_valid.then_some(hours * HOUR + (minutes * 60 + seconds) * NANOS_PER_SECOND)
            }
            _ => None,
        }
    }

    /// `H:M[:S[.F]]` in nanoseconds. Finer digits are dropped. A file's hours end at 23, and it may have a leap second.
    #[inline]
    pub fn clock(&mut self, grammar: Grammar) -> Option<i64> {
        let hours = if grammar == File { self.number(2).filter(|hours| *hours < 24)? } else { self.number(6)? };
        self.skip(b":").then_some(())?;
        // DuckDB lets the text end after a colon.
        let field = |rest: &mut Self, most: i64| match rest.0 {
            "" if grammar == DuckDb => Some(0),
            _ => rest.number(2).filter(|count| *count <= most),
        };
        let minutes = field(self, 59)?;
        let has_seconds = self.skip(b":");
        let seconds = if has_seconds { field(self, if grammar == File { 60 } else { 59 })? } else { 0 };
        let mut nanos = 0;
        if self.skip(b".") {
            let (fraction, digits) = self.digits(9);
            (grammar != File || (has_seconds && digits > 0)).then_some(())?;
            self.take(u8::is_ascii_digit);
            nanos = fraction * 10_i64.pow(9 - digits as u32);
        }
        Some(hours * HOUR + (minutes * 60 + seconds) * NANOS_PER_SECOND + nanos)
    }
}
