//! Times as text in the order of ISO 8601, in any year.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::datatypes::Date32Type;

use super::civil::{Civil, split};
use super::{Kind, MICROS_PER_SECOND, Time, TimeZone, Times, map_leaves};
use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// In results and exports: 0, 3, 6 or 9 digits of a second, and an offset such as `-05:00`.
    Printed,
    /// DuckDB's cast: no zero at the end of a fraction, an offset such as `-05`, and `(BC)`.
    DuckDb,
}

/// An array whose dates, times and timestamps are text, at any depth.
pub fn printed(array: &ArrayRef) -> Result<ArrayRef> {
    map_leaves(array, |leaf| Kind::of(leaf).is_some(), &|times| Style::Printed.texts(times))
}

impl Style {
    /// Writes each value. An instant is written in the zone that its type is labelled with.
    pub fn texts(self, array: &ArrayRef) -> Result<ArrayRef> {
        let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
        // Dates reach further than microseconds do.
        if let Some(dates) = array.as_primitive_opt::<Date32Type>() {
            for day in dates {
                text.clear();
                match day {
                    Some(day) if day.unsigned_abs() >= i32::MAX as u32 => text.push_str(infinity(day < 0)),
                    day => self.date(&mut text, day.unwrap_or(0).into()),
                }
                texts.append_option(day.map(|_| &text));
            }
            return Ok(Arc::new(texts.finish()));
        }
        let (kind, zone) = (Kind::of(array.data_type()).unwrap_or(Kind::Naive), TimeZone::of(array.data_type()));
        for time in Times::of(array)?.iter() {
            text.clear();
            match time {
                Some(time) if time.is_finite() => self.time(&mut text, time, kind, zone)?,
                time => text.push_str(infinity(time.is_some_and(|time| time.micros < 0))),
            }
            texts.append_option(time.map(|_| &text));
        }
        Ok(Arc::new(texts.finish()))
    }

    fn time(self, text: &mut String, time: Time, kind: Kind, zone: TimeZone) -> Result<()> {
        let offset = if kind == Kind::Instant { zone.offset_at(time.micros)? } else { time.offset };
        let (day, clock) = split(time.plus_seconds(offset)?.micros);
        if kind != Kind::TimeOfDay {
            self.date(text, day);
            text.push(' ');
        }
        let seconds = clock / MICROS_PER_SECOND;
        pairs(text, &[seconds / 3_600, seconds / 60 % 60, seconds % 60], ':');
        let (mut fraction, mut digits) = (clock % MICROS_PER_SECOND * 1_000 + i64::from(time.nanos), 9);
        let (step, zeros) = if self == Self::DuckDb { (10, 1) } else { (1_000, 3) };
        if fraction != 0 {
            while fraction % step == 0 {
                (fraction, digits) = (fraction / step, digits - zeros);
            }
            write!(text, ".{fraction:0digits$}").ok();
        }
        if kind.is_zoned() {
            self.offset(text, offset);
        }
        Ok(())
    }

    fn date(self, text: &mut String, days: i64) {
        let Civil { year, month, day } = Civil::of(days);
        let is_bc = year < 1 && self == Self::DuckDb;
        match self {
            _ if is_bc => write!(text, "{:04}-", 1 - year),
            Self::Printed if year < 0 => write!(text, "{year:05}-"),
            _ => write!(text, "{year:04}-"),
        }
        .ok();
        pairs(text, &[month, day], '-');
        text.push_str(if is_bc { " (BC)" } else { "" });
    }

    pub fn offset(self, text: &mut String, seconds: i32) {
        text.push(if seconds < 0 { '-' } else { '+' });
        let seconds = i64::from(seconds).abs();
        let fields = [seconds / 3_600, seconds / 60 % 60, seconds % 60];
        let count = match fields {
            [_, 0, 0] if self == Self::DuckDb => 1,
            [_, _, 0] => 2,
            _ => 3,
        };
        pairs(text, &fields[..count], ':');
    }
}

fn infinity(is_negative: bool) -> &'static str {
    if is_negative { "-infinity" } else { "infinity" }
}

/// Numbers of two digits, with a separator between them.
fn pairs(text: &mut String, numbers: &[i64], separator: char) {
    for number in numbers {
        text.extend([char::from(b'0' + (number / 10) as u8), char::from(b'0' + (number % 10) as u8), separator]);
    }
    text.pop();
}
