//! Each dialect's formats for dates and times, as chrono's.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::datatypes::DataType;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime};

use super::calendar::civil;
use super::time_text::Moment;
use super::{Kernel, micros};
use crate::format::Dialect;
use crate::sql::dialect::date_part::MICROS_PER_SECOND;
use crate::sql::dialect::refusal::unsupported;
use crate::{Error, Result};

/// Elements, and chrono's for writing them. Where one starts another, the longer is first.
const SNOWFLAKE: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MMMM", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("DY", "%a"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%H"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("MI", "%M"),
    ("SS", "%S"),
    (".FF3", "%.3f"),
    (".FF6", "%.6f"),
    (".FF9", "%.9f"),
    (".FF", "%.9f"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("TZH:TZM", "%:z"),
    ("TZHTZM", "%z"),
    ("T", "T"),
];
const DUCKDB: &[(&str, &str)] = &[(".%f", "%.6f"), (".%g", "%.3f"), ("%f", "%6f"), ("%g", "%3f")];
/// The letters that mean the same after `%` to DuckDB and to chrono.
const SHARED_LETTERS: &str = "aAbBdGHIjmMpSuUVwWyY%";

/// A layout of dates and times. As a kernel, it writes timestamps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) struct TimeFormat {
    items: Vec<Item<'static>>,
    dialect: Dialect,
}

impl TimeFormat {
    pub(in crate::sql::dialect) fn for_writing(format: &str, dialect: Dialect) -> Result<Self> {
        Self::new(&translate(format, dialect)?, dialect)
    }

    /// A fraction of a second is read whatever its number of digits.
    pub(in crate::sql::dialect) fn for_reading(format: &str, dialect: Dialect) -> Result<Self> {
        let fixed = ["%.3f", "%.6f", "%.9f"];
        Self::new(&fixed.iter().fold(translate(format, dialect)?, |text, fixed| text.replace(fixed, "%.f")), dialect)
    }

    fn new(strftime: &str, dialect: Dialect) -> Result<Self> {
        let items = StrftimeItems::new(strftime).parse_to_owned().map_err(|_| unsupported("this date format"))?;
        Ok(Self { items, dialect })
    }

    pub(super) fn read(&self, text: &str) -> Option<Moment> {
        let mut fields = Parsed::new();
        chrono::format::parse(&mut fields, text, self.items.iter()).ok()?;
        let (first_year, last_century_from) = if self.dialect == Dialect::Snowflake { (1970, 70) } else { (1900, 69) };
        let short_year = fields.year_mod_100().map(|year| year + if year < last_century_from { 2000 } else { 1900 });
        let year = fields.year().or(short_year).unwrap_or(first_year);
        let by_week = fields.isoweek().or(fields.week_from_mon()).or(fields.week_from_sun()).is_some();
        let date = match fields.ordinal() {
            _ if by_week => fields.to_naive_date().ok()?,
            Some(day) => NaiveDate::from_yo_opt(year, day)?,
            None => NaiveDate::from_ymd_opt(year, fields.month().unwrap_or(1), fields.day().unwrap_or(1))?,
        };
        let hour = fields.hour_div_12().unwrap_or(0) * 12 + fields.hour_mod_12().unwrap_or(0);
        let [minute, second, nano] = [fields.minute(), fields.second(), fields.nanosecond()].map(|n| n.unwrap_or(0));
        let time = NaiveTime::from_hms_nano_opt(hour, minute, second, nano)?;
        Some(Moment {
            wall_clock: date.and_time(time).and_utc().timestamp_micros(),
            utc_offset: i64::from(fields.offset().unwrap_or(0)) * MICROS_PER_SECOND,
        })
    }
}

impl Kernel for TimeFormat {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let mut texts = StringViewBuilder::with_capacity(args[0].len());
        let mut text = String::new();
        for time in &micros(&args[0])? {
            text.clear();
            if let Some(time) = time {
                let formatted = civil(time)?.and_utc().format_with_items(self.items.iter());
                formatted.write_to(&mut text).map_err(|_| Error::data("a timestamp does not fit its format"))?;
            }
            texts.append_option(time.map(|_| &text));
        }
        Ok(Arc::new(texts.finish()))
    }
}

fn translate(format: &str, dialect: Dialect) -> Result<String> {
    let mut strftime = String::new();
    let mut rest = format;
    while !rest.is_empty() {
        let element = match dialect {
            Dialect::Snowflake => snowflake_element(rest),
            Dialect::DuckDb => duckdb_element(rest),
        };
        let (length, meaning) =
            element.ok_or_else(|| unsupported(format!("'{rest}' in the date format '{format}'")))?;
        strftime.push_str(&meaning);
        rest = &rest[length..];
    }
    Ok(strftime)
}

/// The length and meaning of the element that `rest` starts with.
fn snowflake_element(rest: &str) -> Option<(usize, String)> {
    let starts = |name: &str| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    if let Some((name, meaning)) = SNOWFLAKE.iter().find(|(name, _)| starts(name)) {
        let more_digits = name.contains("FF") && rest[name.len()..].starts_with(|c: char| c.is_ascii_digit());
        return (!more_digits).then(|| (name.len(), (*meaning).to_owned()));
    }
    let (length, literal) = match rest.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').map(|(literal, _)| (literal.len() + 2, literal))?,
        None => {
            rest.chars().next().filter(|c| !c.is_ascii_alphabetic()).map(|c| (c.len_utf8(), &rest[..c.len_utf8()]))?
        }
    };
    Some((length, literal.replace('%', "%%")))
}

fn duckdb_element(rest: &str) -> Option<(usize, String)> {
    if let Some((name, meaning)) = DUCKDB.iter().find(|(name, _)| rest.starts_with(name)) {
        return Some((name.len(), (*meaning).to_owned()));
    }
    let length = match rest.strip_prefix("%-").or(rest.strip_prefix('%')) {
        Some(letters) => letters.starts_with(|c| SHARED_LETTERS.contains(c)).then(|| rest.len() - letters.len() + 1)?,
        None => rest.chars().next()?.len_utf8(),
    };
    Some((length, rest[..length].to_owned()))
}
