//! Dates and times to and from text.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, Timelike};

use super::datetime::{Temporal, Zone};
use crate::{Error, Result};

impl Temporal {
    pub fn strftime(&self, format: &str) -> Result<String> {
        let (offset, name) = match self {
            Self::Moment(at, Some((offset, zone))) => (offset.to_string().replace(':', ""), zone.abbreviation(at)),
            _ => Default::default(),
        };
        let own = |part: &str| part.replace("%f", "%6f").replace("%z", &offset).replace("%Z", &name);
        let translated = format.split("%%").map(own).collect::<Vec<_>>().join("%%");
        let mut out = String::new();
        let written = self.naive().and_then(|at| write!(out, "{}", at.format(&translated)).ok());
        written
            .map(|()| out)
            .ok_or_else(|| Error::query(format!("cannot write `{}` with the format `{format}`", self.spell(" "))))
    }

    /// ISO 8601, with `separator` between the date and the time.
    pub fn spell(&self, separator: &str) -> String {
        let clock = |time: &NaiveTime| time.format(if time.nanosecond() == 0 { "%T" } else { "%T%.6f" }).to_string();
        match self {
            Self::Date(date) => date.to_string(),
            Self::Time(time) => clock(time),
            Self::Moment(at, zone) => {
                let offset = zone.map(|(offset, _)| offset.to_string()).unwrap_or_default();
                format!("{}{separator}{}{offset}", at.date(), clock(&at.time()))
            }
            Self::Zone(Zone::Named(zone)) => zone.to_string(),
            Self::Zone(Zone::Fixed(offset)) => format!("UTC{offset}"),
            Self::Span(span) => {
                let (days, rest) = days_and_rest(*span);
                let clock = clock(&(NaiveTime::MIN + rest));
                let clock = clock.strip_prefix('0').unwrap_or(&clock);
                match days {
                    0 => clock.to_owned(),
                    _ => format!("{days} day{}, {clock}", if days.abs() == 1 { "" } else { "s" }),
                }
            }
        }
    }
}

/// Whole days, rounded down, and the time that is left.
pub(super) fn days_and_rest(span: TimeDelta) -> (i64, TimeDelta) {
    let days = span.num_days() - i64::from(span < TimeDelta::days(span.num_days()));
    (days, span - TimeDelta::days(days))
}

fn with_offset(at: NaiveDateTime, offset: Option<FixedOffset>) -> Temporal {
    Temporal::Moment(at, offset.map(|offset| (offset, Zone::Fixed(offset))))
}

pub(super) fn strptime(text: &str, format: &str) -> Result<Temporal> {
    let read = || {
        let mut parsed = Parsed::new();
        parse(&mut parsed, text, StrftimeItems::new(&format.replace(".%f", "%.f").replace("%z", "%#z"))).ok()?;
        let year = parsed.year().or(parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 }));
        let date = match parsed.ordinal() {
            Some(day) => NaiveDate::from_yo_opt(year.unwrap_or(1900), day),
            None => {
                NaiveDate::from_ymd_opt(year.unwrap_or(1900), parsed.month().unwrap_or(1), parsed.day().unwrap_or(1))
            }
        };
        let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
        let [minute, second, nano] =
            [parsed.minute(), parsed.second(), parsed.nanosecond()].map(Option::unwrap_or_default);
        let at = parsed.to_naive_date().ok().or(date)?.and_hms_nano_opt(hour, minute, second, nano)?;
        Some(with_offset(at, parsed.offset().and_then(FixedOffset::east_opt)))
    };
    read().ok_or_else(|| Error::query(format!("`{text}` does not match the format `{format}`")))
}

/// Python's `fromisoformat`.
pub(super) fn from_iso(text: &str) -> Result<Temporal> {
    let spaced = text.replacen('T', " ", 1);
    let formats = ["%F %T.%f", "%F %R", "%F %H", "%F", "%Y%m%d", "%F %T.%f%z", "%F %R%z", "%T.%f", "%R"];
    let exact =
        DateTime::parse_from_rfc3339(text).ok().map(|at| with_offset(at.naive_local(), Some(at.offset().fix())));
    let read = exact.or_else(|| formats.into_iter().find_map(|format| strptime(&spaced, format).ok()));
    read.ok_or_else(|| Error::query(format!("`{text}` is not a date or a time in ISO 8601")))
}
