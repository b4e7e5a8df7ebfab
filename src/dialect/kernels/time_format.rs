//! Each dialect's formats for dates and times.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::datatypes::DataType;
use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Weekday};

use super::Kernel;
use super::civil::date_time;
use super::fixed_format::FixedFormat;
use super::zones::wall_clock_in;
use crate::dialect::refusal::unsupported;
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::parse::utc_offset;
use incx_storage::time::{Kind, NANOS_PER_SECOND, Style, Time, TimeZone, Times, WrittenTime};

/// Elements, and chrono's for them. Where one starts another, the longer is first.
const SNOWFLAKE: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("UUUU", "%Y"),
    ("YY", "%y"),
    ("Y", "%-y"),
    ("MMMM", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("MO", "%-m"),
    ("DD", "%d"),
    ("DY", "%a"),
    ("D", "%-d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%H"),
    ("H24", "%-H"),
    ("H12", "%-I"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("MI", "%M"),
    ("ME", "%-M"),
    ("SS", "%S"),
    ("S", "%-S"),
];
const SNOWFLAKE_OFFSETS: &[(&str, Offset)] =
    &[("TZH:TZM", Offset::Colon), ("TZHTZM", Offset::Digits), ("TZH", Offset::Hours)];
/// The letters that mean the same after `%` to DuckDB and to chrono.
const SHARED_LETTERS: &str = "aAbBdGhHIjmMpSTuUVwWyY%";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Element {
    Chrono(Vec<Item<'static>>),
    /// The fraction of a second. Snowflake reads any number of digits, and lets it be missing along with its point.
    Fraction {
        digits: usize,
        point: bool,
    },
    Offset(Offset),
    /// The zone's name, which is written only for an instant.
    ZoneName,
}

/// How an offset from UTC is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Offset {
    Colon,
    Digits,
    /// As `Digits`, but `Z` for zero.
    DigitsOrZ,
    Hours,
    /// Hours, and minutes if there are any.
    Short,
}

/// A layout of dates and times. As a kernel, it writes timestamps, and an instant in the zone of its type's label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct TimeFormat {
    elements: Vec<Element>,
    dialect: Dialect,
}

impl TimeFormat {
    pub(in crate::dialect) fn for_writing(format: &str, dialect: Dialect) -> Result<Self> {
        let (mut elements, mut rest) = (Vec::new(), format);
        while !rest.is_empty() {
            let next = match dialect {
                Dialect::Snowflake => snowflake_element(rest),
                Dialect::DuckDb => duckdb_element(rest),
            };
            let (length, element) =
                next.ok_or_else(|| unsupported(format!("'{rest}' in the date format '{format}'")))?;
            match (elements.last_mut(), element) {
                (Some(Element::Chrono(items)), Element::Chrono(more)) => items.extend(more),
                (_, element) => elements.push(element),
            }
            rest = &rest[length..];
        }
        Ok(Self { elements, dialect })
    }

    pub(in crate::dialect) fn for_reading(format: &str, dialect: Dialect) -> Result<Self> {
        let mut layout = Self::for_writing(format, dialect)?;
        // Snowflake reads a month's name in either length, as chrono does for the long one.
        for element in layout.elements.iter_mut().filter(|_| dialect == Dialect::Snowflake) {
            let Element::Chrono(items) = element else { continue };
            let short = items.iter_mut().filter(|item| **item == Item::Fixed(Fixed::ShortMonthName));
            short.for_each(|item| *item = Item::Fixed(Fixed::LongMonthName));
        }
        Ok(layout)
    }

    /// The same layout, followed by an offset as Snowflake's casts write it.
    pub(super) fn and_offset(mut self) -> Self {
        self.elements.extend(chrono(" ").into_iter().chain([Element::Offset(Offset::DigitsOrZ)]));
        self
    }

    pub(in crate::dialect) fn has_fraction(&self) -> bool {
        self.elements.iter().any(|element| matches!(element, Element::Fraction { .. }))
    }

    pub(in crate::dialect) fn has_nanos(&self) -> bool {
        self.elements.iter().any(|element| matches!(element, Element::Fraction { digits: 7.., .. }))
    }

    pub(in crate::dialect) fn has_offset(&self) -> bool {
        self.elements.iter().any(|element| matches!(element, Element::Offset(_) | Element::ZoneName))
    }

    pub(super) fn fixed(&self) -> Option<FixedFormat> {
        let [Element::Chrono(items)] = &self.elements[..] else { return None };
        FixedFormat::of(items)
    }

    fn fields(&self, mut rest: &str) -> Option<(Parsed, Option<TimeZone>)> {
        let (mut fields, mut zone, is_strict) = (Parsed::new(), None, self.dialect == Dialect::DuckDb);
        for element in &self.elements {
            rest = match element {
                Element::Chrono(items) => parse_and_remainder(&mut fields, rest, items.iter()).ok()?,
                Element::Fraction { point: true, .. } if !rest.starts_with('.') => rest,
                Element::Fraction { point, digits: most } => {
                    let digits = &rest[usize::from(*point)..];
                    let count = digits.bytes().take_while(u8::is_ascii_digit).count();
                    let after = &digits[if is_strict { count.min(*most) } else { count }..];
                    let digits = Some(&digits[..digits.len() - after.len()]).filter(|digits| !digits.is_empty())?;
                    fields.set_nanosecond(format!("{digits:0<9.9}").parse().ok()?).ok()?;
                    after
                }
                Element::Offset(_) => {
                    let (seconds, after) = utc_offset(rest.trim_ascii_start())?;
                    let digits = rest[..rest.len() - after.len()].bytes().filter(u8::is_ascii_digit).count();
                    (!is_strict || matches!(digits, 2 | 4 | 6)).then_some(())?;
                    fields.set_offset(seconds.into()).ok()?;
                    after
                }
                Element::ZoneName => {
                    let rest = rest.trim_ascii_start();
                    let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "/_+-".contains(c));
                    zone = Some(rest[..rest.len() - after.len()].parse().ok()?);
                    after
                }
            };
        }
        rest.is_empty().then_some((fields, zone))
    }

    pub(super) fn read(&self, text: &str) -> Option<WrittenTime> {
        if self.dialect == Dialect::DuckDb && text.eq_ignore_ascii_case("epoch") {
            return Some(WrittenTime::EPOCH);
        }
        let (fields, zone) = self.fields(text)?;
        let (first_year, last_century_from) = if self.dialect == Dialect::Snowflake { (1970, 70) } else { (1900, 69) };
        let short_year = fields.year_mod_100().map(|year| year + if year < last_century_from { 2000 } else { 1900 });
        let year = fields.year().or(short_year).unwrap_or(first_year);
        // DuckDB reads no text whose date is counted in two ways.
        let is_iso = fields.isoweek().is_some();
        let weeks = [fields.week_from_sun(), fields.week_from_mon(), fields.isoweek()].iter().flatten().count();
        let has_other_year =
            if is_iso { fields.year().is_some() && fields.day().is_none() } else { fields.isoyear().is_some() };
        if weeks > 1 || (weeks == 1 && (fields.ordinal().is_some() || has_other_year)) {
            return None;
        }
        let date = date_of(&fields, year)?;
        let hour = fields.hour_div_12().unwrap_or(0) * 12 + fields.hour_mod_12().unwrap_or(0);
        let [minute, second, nano] = [fields.minute(), fields.second(), fields.nanosecond()].map(|n| n.unwrap_or(0));
        let time = NaiveTime::from_hms_nano_opt(hour, minute, second, nano)?;
        let clock = Some(i64::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + i64::from(nano));
        let written =
            WrittenTime { day: date.to_epoch_days().into(), clock, utc_offset: fields.offset(), is_count: false };
        zone.map_or(Some(written), |zone| written.in_zone(wall_clock_in(zone, self.dialect)))
    }

    /// `zone` is set for an instant.
    fn write(&self, text: &mut String, time: Time, zone: Option<TimeZone>) -> Result<()> {
        if !time.is_finite() {
            text.push_str(if time.micros < 0 { "-infinity" } else { "infinity" });
            return Ok(());
        }
        let offset = zone.map_or(Ok(time.offset), |zone| zone.offset_at(time.micros))?;
        let wall = date_time(time.plus_seconds(offset)?.micros)?;
        let (sign, hours, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 3_600, offset.abs() / 60 % 60);
        let written = self.elements.iter().try_for_each(|element| match element {
            Element::Chrono(items) => write_items(text, wall, items),
            Element::Fraction { digits: 0, .. } => Ok(()),
            Element::Fraction { digits, point } => {
                let fraction = (wall.nanosecond() + u32::from(time.nanos)) / 10_u32.pow(9 - *digits as u32);
                write!(text, "{}{fraction:0digits$}", if *point { "." } else { "" })
            }
            Element::Offset(Offset::DigitsOrZ) if offset == 0 => text.write_str("Z"),
            Element::Offset(Offset::Digits | Offset::DigitsOrZ) => write!(text, "{sign}{hours:02}{minutes:02}"),
            Element::Offset(Offset::Colon) => write!(text, "{sign}{hours:02}:{minutes:02}"),
            Element::Offset(Offset::Hours) => write!(text, "{sign}{hours:02}"),
            Element::Offset(Offset::Short) => {
                Style::DuckDb.offset(text, offset);
                Ok(())
            }
            Element::ZoneName => zone.map_or(Ok(()), |zone| write!(text, "{zone}")),
        });
        written.map_err(|_| Error::data("a timestamp does not fit its format"))
    }
}

/// A month and a day come before a week. A week with no day is its first, and an ISO week does not go with a plain year.
fn date_of(fields: &Parsed, year: i32) -> Option<NaiveDate> {
    let plain = || NaiveDate::from_ymd_opt(year, fields.month().unwrap_or(1), fields.day().unwrap_or(1));
    let numbered = fields
        .week_from_sun()
        .map(|week| (week, Weekday::Sun))
        .or(fields.week_from_mon().map(|week| (week, Weekday::Mon)));
    let is_iso = fields.isoweek().is_some() || (fields.isoyear().is_some() && fields.year().is_none());
    let ways = [fields.ordinal(), fields.week_from_sun(), fields.week_from_mon()].iter().flatten().count()
        + usize::from(is_iso);
    match (fields.ordinal(), numbered) {
        _ if fields.month().or(fields.day()).is_some() => plain(),
        _ if ways > 1 || (is_iso && fields.year().is_some()) => None,
        (Some(day), _) => NaiveDate::from_yo_opt(year, day),
        (_, Some((week, first))) => {
            let days = (i64::from(week) - 1) * 7 + i64::from(fields.weekday().unwrap_or(first).days_since(first));
            NaiveDate::from_weekday_of_month_opt(year, 1, first, 1)?.checked_add_signed(TimeDelta::days(days))
        }
        _ if is_iso => {
            let (week, day) = (fields.isoweek().unwrap_or(1), fields.weekday().unwrap_or(Weekday::Mon));
            NaiveDate::from_isoywd_opt(fields.isoyear().unwrap_or(year), week, day)
        }
        _ => plain(),
    }
}

/// chrono gives a sign to a year past 9999, and pads one before 0.
fn write_items(text: &mut String, time: NaiveDateTime, items: &[Item<'static>]) -> std::fmt::Result {
    if (0..=9999).contains(&time.year()) {
        return time.format_with_items(items.iter()).write_to(text);
    }
    items.iter().try_for_each(|item| match item {
        Item::Numeric(Numeric::Year, _) => write!(text, "{}", time.year()),
        Item::Numeric(Numeric::YearMod100, _) => write!(text, "{:02}", time.year().abs() % 100),
        other => time.format_with_items(std::iter::once(other)).write_to(text),
    })
}

impl Kernel for TimeFormat {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let own = args[0].data_type();
        let zone = (Kind::of(own) == Some(Kind::Instant)).then(|| TimeZone::of(own));
        let (mut texts, mut text) = (StringViewBuilder::with_capacity(args[0].len()), String::new());
        let mut fixed = self.fixed().filter(|_| zone.is_none());
        for time in Times::of(&args[0])?.iter() {
            let wall = time.filter(|time| time.offset == 0);
            if let Some(text) = fixed.as_mut().zip(wall).and_then(|(fixed, time)| fixed.write(time.micros)) {
                texts.append_value(text);
                continue;
            }
            text.clear();
            time.map(|time| self.write(&mut text, time, zone)).transpose()?;
            texts.append_option(time.map(|_| &text));
        }
        Ok(Arc::new(texts.finish()))
    }
}

fn chrono(strftime: &str) -> Option<Element> {
    StrftimeItems::new(strftime).parse_to_owned().ok().map(Element::Chrono)
}

/// The length and meaning of the element that `rest` starts with.
fn snowflake_element(rest: &str) -> Option<(usize, Element)> {
    let starts = |name: &str| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    if let Some(name) = ["FF", ".FF"].into_iter().find(|name| starts(name)) {
        let digits = rest[name.len()..].chars().next().and_then(|c| c.to_digit(10));
        let fraction = Element::Fraction { digits: digits.unwrap_or(9) as usize, point: name == ".FF" };
        return Some((name.len() + usize::from(digits.is_some()), fraction));
    }
    if let Some((name, offset)) = SNOWFLAKE_OFFSETS.iter().find(|(name, _)| starts(name)) {
        return Some((name.len(), Element::Offset(*offset)));
    }
    if let Some((name, meaning)) = SNOWFLAKE.iter().find(|(name, _)| starts(name)) {
        return Some((name.len(), chrono(meaning)?));
    }
    let (length, literal) = match rest.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').map(|(literal, _)| (literal.len() + 2, literal))?,
        None => {
            let plain = rest.chars().next().filter(|c| !c.is_ascii_alphabetic() || matches!(c, 'T' | 'Z'))?;
            (plain.len_utf8(), &rest[..plain.len_utf8()])
        }
    };
    Some((length, chrono(&literal.replace('%', "%%"))?))
}

fn duckdb_element(rest: &str) -> Option<(usize, Element)> {
    let Some(letters) = rest.strip_prefix("%-").or(rest.strip_prefix('%')) else {
        let length = rest.chars().next()?.len_utf8();
        return Some((length, chrono(&rest[..length])?));
    };
    let length = rest.len() - letters.len() + 1;
    let element = match letters.chars().next()? {
        'g' => Element::Fraction { digits: 3, point: false },
        'f' => Element::Fraction { digits: 6, point: false },
        'n' => Element::Fraction { digits: 9, point: false },
        'z' => Element::Offset(Offset::Short),
        'Z' => Element::ZoneName,
        'c' => chrono("%Y-%m-%d %H:%M:%S")?,
        'x' => chrono("%Y-%m-%d")?,
        'X' => chrono("%H:%M:%S")?,
        letter if SHARED_LETTERS.contains(letter) => chrono(&rest[..length])?,
        _ => return None,
    };
    Some((length, element))
}
